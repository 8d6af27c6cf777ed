//! Append rules that the simulation does not reach: limits, metadata, and real threads.

use std::thread;

use annals_store::{
    Append, AppendError, Condition, Expected, Invalid, NewEvent, Options, Position, Revision, Selector,
    Store, Uuid, limits,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{append, event, everything, ids, sized, stream};

fn refusal(stream: &str, event: NewEvent<'_>) -> Invalid {
    Append::to(stream, Expected::Any, [event]).unwrap_err()
}

#[test]
fn a_retry_is_known_per_stream_after_many_other_events_and_a_restart() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let (a, b) = (append(&store, "a", Expected::Any, [1]), append(&store, "b", Expected::Any, [1]));
    assert_eq!((a.position, b.position, b.replayed), (Position(1), Position(2), false));
    assert_eq!(append(&store, "b", Expected::Any, [1]).position, b.position);
    append(&store, "busy", Expected::Any, [1]);
    for batch in 1..=1000 {
        append(
            &store,
            if batch % 2 == 0 { "busy" } else { "other" },
            Expected::Any,
            batch * 1000..batch * 1000 + 1000,
        );
    }
    drop(store);

    let store = Store::open(folder.path()).unwrap();
    for (name, position) in [("a", 1), ("b", 2), ("busy", 3)] {
        let retry = append(&store, name, Expected::Any, [1]);
        assert_eq!(
            (retry.revision(), retry.position, retry.replayed),
            (Some(Revision(0)), Position(position), true)
        );
    }
    assert_eq!((stream(&store, "a").len(), stream(&store, "b").len()), (1, 1));

    // With the stream's current revision, the same id is a new event.
    assert_eq!(append(&store, "a", Expected::Revision(Revision(0)), [1]).revision(), Some(Revision(1)));
}

#[test]
fn racing_writers_each_win_a_revision_once() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let revisions = sized(500, 20_000);
    let won: Vec<Vec<u64>> = thread::scope(|threads| {
        let race = || {
            let attempts = (0..revisions).filter(|revision: &u64| {
                let expected = revision
                    .checked_sub(1)
                    .map_or(Expected::NoStream, |last| Expected::Revision(Revision(last)));
                match store.append(Append::to("hot", expected, [NewEvent::new("Won")]).unwrap()) {
                    Err(AppendError::Conflict(_)) => false,
                    other => other.unwrap().revision() == Some(Revision(*revision)),
                }
            });
            attempts.collect()
        };
        (0..8)
            .map(|_| threads.spawn(race))
            .collect::<Vec<_>>()
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .collect()
    });
    let mut won = won.concat();
    won.sort();
    assert_eq!(won, (0..revisions).collect::<Vec<_>>());
    assert_eq!(store.head().0, revisions);
}

#[test]
fn writers_see_each_others_appends_while_the_index_is_flushed_all_the_time() {
    let folder = TempDir::new().unwrap();
    let store =
        Store::open_with(folder.path(), Options { index_tail_bytes: 1, ..Options::default() }).unwrap();
    thread::scope(|threads| {
        for writer in 0..8 {
            let store = &store;
            threads.spawn(move || {
                (1..=100).for_each(|n| {
                    drop(append(store, &format!("a-{}", n % 5), Expected::Any, [writer << 8 | n]))
                })
            });
        }
    });
    for name in (0..5).map(|n| format!("a-{n}")) {
        assert!(stream(&store, &name).iter().map(|event| event.revision().0).eq(0..160), "{name}");
    }
}

#[test]
fn closing_commits_what_was_submitted_and_refuses_the_rest() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let submit = |id| store.submit(Append::to("a", Expected::Any, [event(id)]).unwrap());
    drop(submit(1));
    let never_polled = submit(2);
    store.close().unwrap();
    assert_eq!(never_polled.wait().unwrap().position, Position(2));
    assert!(matches!(submit(3).wait(), Err(AppendError::Closed)));
    assert_eq!(ids(&everything(&Store::open(folder.path()).unwrap())), [1, 2]);
}

#[test]
fn a_condition_from_beyond_the_head_is_refused() {
    let mut guarded = Append::to("a", Expected::Any, [event(1)]).unwrap();
    guarded.fail_if(Condition { query: vec![Selector::default().tag("t")], after: Position(1) }).unwrap();
    assert!(matches!(Store::in_memory().unwrap().append(guarded), Err(AppendError::BeyondHead(_))));
}

#[test]
fn each_limit_admits_its_own_size_and_names_itself_beyond_that() {
    let text = |bytes: usize| "x".repeat(bytes);
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    let to_a = |event| Append::to("a", Expected::Any, [event]);
    type OfSize<'a> = &'a dyn Fn(usize) -> Result<Append, Invalid>;
    let cases: [(usize, OfSize); 10] = [
        (limits::EVENT_BYTES, &|n| to_a(NewEvent::new("T").bytes(vec![0; n - 2]))),
        (limits::NAME_BYTES, &|n| Append::to(&text(n), Expected::Any, [event(1)])),
        (limits::NAME_BYTES, &|n| Append::delete(&text(n), Expected::Any)),
        (limits::NAME_BYTES, &|n| to_a(NewEvent::new(text(n)))),
        (limits::NAME_BYTES, &|n| to_a(NewEvent::new("T").correlation(text(n)))),
        (limits::TAG_BYTES, &|n| to_a(NewEvent::new("T").tag(text(n)))),
        (limits::TAGS, &|n| {
            to_a((0..n).map(|i| format!("{i:0256}")).fold(NewEvent::new("T"), NewEvent::tag))
        }),
        (limits::JSON_DEPTH, &|n| to_a(NewEvent::new("T").json(nested(n)))),
        (limits::JSON_DEPTH, &|n| to_a(NewEvent::new("T").metadata(nested(n).into_bytes()))),
        (limits::STREAM_METADATA_BYTES, &|n| {
            Append::metadata("a", Expected::Any, &json!({"k": text(n - 8)}).to_string())
        }),
    ];
    let store = Store::in_memory().unwrap();
    for (limit, make) in cases {
        store.append(make(limit).unwrap()).unwrap();
        let message = make(limit + 1).unwrap_err().to_string();
        assert!(message.contains(&limit.to_string()), "{message}");
    }
    assert_eq!(everything(&store).len(), 10);

    let large = NewEvent::new("T").bytes(vec![0; 15 << 20]);
    let message = Append::to("a", Expected::Any, vec![large; 18]).unwrap_err().to_string();
    assert!(message.contains(&limits::APPEND_BYTES.to_string()), "{message}");
}

#[test]
fn brackets_inside_strings_are_not_nesting() {
    let data = json!(["[{\\\"".repeat(200), [[1]]]).to_string();
    Append::to("a", Expected::Any, [NewEvent::new("T").json(data)]).unwrap();
}

#[test]
fn malformed_events_and_reserved_streams_are_refused() {
    assert_eq!(refusal("a", NewEvent::new("T").id(Uuid::nil())), Invalid::NilId);
    assert!(matches!(refusal("a", NewEvent::new("")), Invalid::Empty { what: "event type" }));
    assert!(matches!(refusal("a", NewEvent::new("T").json("{")), Invalid::NotJson { .. }));
    assert!(matches!(refusal("a", NewEvent::new("T").tag("a\nb")), Invalid::BadTag { .. }));
    assert!(matches!(
        refusal("a", NewEvent::new("T").metadata(br#"{"$tags":[1]}"#)),
        Invalid::BadEnvelope { .. }
    ));
    assert!(matches!(
        refusal("a", NewEvent::new("T").metadata(br#"{"$time":"soon"}"#)),
        Invalid::BadEnvelope { .. }
    ));
    for name in ["", "$$"] {
        assert!(matches!(refusal(name, event(1)), Invalid::Empty { what: "stream name" }));
    }
    for (name, wanted) in [("$all", "the store"), ("$et-Foo", "$by_event_type"), ("$ce-a", "$by_category")] {
        assert!(matches!(refusal(name, event(1)), Invalid::ReadOnly { owner, .. } if owner == wanted));
    }
    assert!(matches!(Append::delete("$$a", Expected::Any), Err(Invalid::MetadataUndeletable { .. })));
}

#[test]
fn malformed_stream_metadata_is_refused_and_not_ignored() {
    let deep = format!(r#"{{"k":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    let bad = [
        r#"{"$maxAge":"60"}"#,
        r#"{"$maxCount":1.5}"#,
        r#"{"$acl":"x"}"#,
        r#"{"$acl":{"$r":1}}"#,
        r#"{"$acl":{"r":"a"}}"#,
    ];
    for json in bad.into_iter().chain(["[]", "not json", &deep]) {
        Append::to("$$a", Expected::Any, [NewEvent::new("$metadata").bytes(json.as_bytes())]).unwrap_err();
    }

    let store = Store::in_memory().unwrap();
    let json = r#"{"$maxCount":0,"$maxAge":-1,"$tb":null,"$acl":{"$r":["a"],"$w":"b"},"own":1.10}"#;
    store.append(Append::metadata("a", Expected::NoStream, json).unwrap()).unwrap();
    let metadata = store.metadata("a").unwrap().unwrap();
    assert_eq!((metadata.max_count, metadata.max_age, metadata.truncate_before), (None, None, None));
    assert_eq!(metadata.json, json);
}

#[test]
fn reviving_a_stream_keeps_the_rest_of_its_metadata() {
    let store = Store::in_memory().unwrap();
    append(&store, "a", Expected::Any, [1, 2]);
    let deleting = r#"{"$tb":9223372036854775807,"own":1.10}"#;
    store.append(Append::metadata("a", Expected::Any, deleting).unwrap()).unwrap();
    append(&store, "a", Expected::NoStream, [3]);
    assert_eq!(store.metadata("a").unwrap().unwrap().json, r#"{"$tb":2,"own":1.10}"#);
    assert_eq!(ids(&stream(&store, "a")), [3]);
}

#[test]
fn the_envelope_moves_between_fields_and_metadata() {
    let store = Store::in_memory().unwrap();
    let sent = br#"{ "$time": "2020-01-01T01:00:00+01:00", "$tags": ["a"], "$correlationId": 7, "$causationId": "d" }"#;
    let events = [
        NewEvent::new("FromMetadata").metadata(sent),
        NewEvent::new("FromFields")
            .tag("b")
            .correlation("c")
            .metadata(br#"{"n":1.10,"$correlationId":"old"}"#),
        NewEvent::new("Opaque").correlation("c").metadata(&[255]),
    ];
    store.append(Append::to("a", Expected::Any, events).unwrap()).unwrap();
    let [lifted, given, opaque] = &stream(&store, "a")[..] else { panic!() };

    assert_eq!(lifted.time().to_string(), "2020-01-01T00:00:00Z");
    assert_eq!(
        (lifted.tags().collect(), lifted.correlation(), lifted.causation()),
        (vec!["a"], Some("7"), Some("d"))
    );
    assert_eq!(&*lifted.metadata_with_envelope(), sent);
    let merged = String::from_utf8(given.metadata_with_envelope().to_vec()).unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&merged).unwrap(),
        json!({"n": 1.1, "$correlationId": "c", "$tags": ["b"]})
    );
    assert!(merged.contains("1.10"));
    assert_eq!(&*opaque.metadata_with_envelope(), [255]);
}
