use annals_projections::{Query, View};
use annals_store::{Append, Expected, NewEvent, Uuid};
use serde_json::json;

use crate::support::*;

fn shop() -> World {
    let world = World::new();
    world.append(&[
        ("order-1", "Placed", r#"{"n":1,"by":"ola"}"#),
        ("user-1", "Joined", r#"{"n":2}"#),
        ("order-2", "Placed", r#"{"n":3,"by":7}"#),
        ("order-1", "Paid", r#"{"n":4,"by":"ola"}"#),
        ("$hidden", "Placed", r#"{"n":5}"#),
        ("plain", "Joined", r#"{"n":6}"#),
    ]);
    world.append_one("links", NewEvent::new("$>").bytes(&b"0@order-2"[..]));
    world.append_one("links", NewEvent::new("$>").bytes(&b"9@order-2"[..]));
    world.store.append(Append::metadata("order-1", Expected::Any, r#"{"n":7}"#).unwrap()).unwrap();
    world
}

const LIST: &str = "$init: () => [], $any: (s, e) => { s.push(e.data.n); }";

#[test]
fn each_selector_picks_its_events_once_and_in_the_order_of_the_log() {
    let world = shop();
    for (selector, numbers) in [
        ("fromAll()", json!([1, 2, 3, 4, 6])),
        ("options({ $IncludeLinks: true }); fromAll()", json!([1, 2, 3, 4, 6, 3])),
        ("fromStream('order-1')", json!([1, 4])),
        ("fromStream('$hidden')", json!([5])),
        ("fromStream('links')", json!([3])),
        ("fromStream('$$order-1')", json!([7])),
        ("fromStream('$streams')", json!([1, 2, 3, 6, 3])),
        ("fromCategory('order')", json!([1, 3, 4])),
        ("fromCategory('user', 'order')", json!([1, 2, 3, 4])),
        ("fromCategories(['user', 'order'])", json!([1, 2, 3, 4])),
        ("fromStreams('plain', 'order-1')", json!([1, 4, 6])),
        (
            "options({ reorderEvents: true, processingLag: 500 }); fromStreams(['$ce-order', '$et-Joined', '$et-Paid'])",
            json!([1, 2, 3, 4, 6]),
        ),
    ] {
        assert_eq!(world.fold(&format!("{selector}.when({{ {LIST} }})"))[""], numbers, "{selector}");
    }
}

#[test]
fn scripts_run_as_people_write_them() {
    let world = shop();
    for (script, state) in [
        // No `$init`, an implicit global, and a state that is changed and not returned.
        ("fromAll().when({ Placed: function (s, e) { n = e.body.n; s.sum = (s.sum || 0) + n } })", json!({"sum": 4})),
        ("fromAll().whenAny(function (s, e) { return { last: e.data.n } })", json!({"last": 6})),
        (
            "var fromAll = fromAll || require('testing').fromAll; var emit = emit || null; var options = { k: 2 }; var log;
             fromAll().when({ Paid(s, e) { with (options) s.k = k; s.octal = 010; log(s) } })",
            json!({"k": 2, "octal": 8}),
        ),
        ("const options = 1; let log = 2; fromStream('plain').when({ Joined: () => options + log })", json!(3)),
        ("fromCategory('order').when({ $any: (s) => { s.any = 1 + (s.any || 0) }, Paid: (s) => { s.paid = 1 } })", json!({"any": 2, "paid": 1})),
        ("fromAll(); on_event('Paid', (s) => { s.paid = true }); on_any((s) => { s.other = true })", json!({"paid": true, "other": true})),
        ("options({ resultStreamName: '' }); fromAll().when({ $init: { n: 0 }, Paid(s) { s.n++ } })", json!({"n": 1})),
        ("fromStream('order-1')", json!({"n": 4, "by": "ola"})),
        ("fromStream('links').when({ Placed: (s, e) => e.streamId })", json!("order-2")),
        ("fromAll().when({ $metadata: (s, e) => e.streamId })", json!("$$order-1")),
        ("fromAll().when({ Placed: (s, e) => { s.same = e.data === e.body; s.none = e.metadata === null } })", json!({"same": true, "none": true})),
        ("fromStream('plain').when({ Joined: (s, e) => { copyTo('x', e); return 0 } })", json!(0)),
    ] {
        assert_eq!(world.fold(script)[""], state, "{script}");
    }
}

#[test]
fn an_event_has_kurrentdbs_fields() {
    let (world, id) = (World::new(), Uuid::from_u128(7));
    world.append_one(
        "a-1",
        NewEvent::new("T").id(id).json(r#"{"k": 1}"#).metadata(&br#"{"m":2}"#[..]).correlation("c"),
    );
    world.append_one("b-1", NewEvent::new("Raw").bytes(&b"text"[..]).metadata(&b"not json"[..]));
    world.append_one("b-1", NewEvent::new("Blank").declared_json(&b" "[..]));
    world.append_one("b-1", NewEvent::new("Broken").declared_json(&b"{"[..]));
    world.append_one("l", NewEvent::new("$>").bytes(&b"0@a-1"[..]).metadata(&br#"{"via":3}"#[..]));

    let created = format!("{:.7}", world.read("a-1")[0].recorded());
    assert_eq!(
        world.fold("fromStream('l').partitionBy(() => 'key').whenAny((s, e) => e)")["key"],
        json!({
            "streamId": "a-1", "sequenceNumber": 0, "eventType": "T", "eventId": id, "isJson": true,
            "data": {"k": 1}, "body": {"k": 1}, "bodyRaw": r#"{"k": 1}"#,
            "metadata": {"m": 2, "$correlationId": "c"}, "metadataRaw": r#"{"$correlationId":"c","m":2}"#,
            "linkMetadata": {"via": 3}, "linkMetadataRaw": r#"{"via":3}"#,
            "partition": "key", "category": "a", "created": created,
        })
    );
    let script = "fromStream('b-1').whenAny((s, e) => [e.isJson, typeof e.data, e.bodyRaw, e.metadata, e.metadataRaw, e.linkMetadata])";
    assert_eq!(world.fold(script)[""], json!([false, "undefined", "text", null, "not json", null]));
    assert_eq!(world.fold("fromStream('$bc-c').whenAny((s, e) => e.eventType)")[""], "T");
}

#[test]
fn partitions_have_states_of_their_own() {
    let world = shop();
    let by_stream = format!("fromCategory('order').foreachStream().when({{ {LIST} }})");
    assert_eq!(world.fold(&by_stream), json!({"order-1": [1, 4], "order-2": [3]}));
    let by_key = format!("fromAll().partitionBy((e) => e.data.by).when({{ {LIST} }})");
    assert_eq!(world.fold(&by_key), json!({"ola": [1, 4], "7": [3]}));
    let one_initial = "var none = []; fromAll().partitionBy((e) => e.data.n)
        .when({ $init: () => ({ all: none }), $created: (s, e) => s.all.push(e.partition), $any(s, e) { s.all.push(e.data.n) } })";
    assert_eq!(
        world.fold(one_initial),
        [1, 2, 3, 4, 6]
            .map(|n| (n.to_string(), json!({"all": [n.to_string(), n]})))
            .into_iter()
            .collect::<serde_json::Value>()
    );
    let one_returned = "const EMPTY = { n: 0 }; fromCategory('order').foreachStream()
        .when({ Placed: () => EMPTY, Paid(s) { s.n++ } })";
    assert_eq!(world.fold(one_returned), json!({"order-1": {"n": 1}, "order-2": {"n": 0}}));
    let long = world.fold(
        "fromCategory('order').partitionBy((e) => 'x'.repeat(2000) + e.streamId).whenAny((s, e) => e.data.n)",
    );
    assert_eq!(long.as_object().unwrap().values().collect::<Vec<_>>(), [4, 3]);
}

#[test]
fn shared_state_spans_partitions_and_restarts() {
    let world = shop();
    let projection = world.start(
        "p",
        "fromCategory('order').foreachStream().when({
            $init: () => ({ own: 0 }), $initShared: () => ({ all: 0 }),
            Placed([own, shared], e) { own.own += e.data.n; shared.all += e.data.n; own.saw = shared.all },
            Paid: ([own, shared]) => [own, { all: shared.all * 10 }],
        })",
    );
    world.settle(&projection).unwrap();
    let projection = world.resume(projection.spec().clone());
    world.append(&[("order-3", "Placed", r#"{"n":2}"#)]);
    assert_eq!(
        world.results(&projection),
        json!({"order-1": {"own": 1, "saw": 1}, "order-2": {"own": 3, "saw": 4}, "order-3": {"own": 2, "saw": 42}})
    );
    assert_eq!(projection.view(View::State, "").unwrap().unwrap(), r#"{"all":42}"#);
}

#[test]
fn deletions_reach_the_partition_of_their_stream() {
    let world = shop();
    let script = "fromCategory('order').foreachStream()
        .when({ Placed(s) { s.placed = true }, $deleted: (s, e, stream, isSoft) => s.deleted = [e, stream, isSoft] })";
    let projection = world.start("live", script);
    world.settle(&projection).unwrap();
    for deletion in [
        Append::delete("order-1", Expected::Any),
        Append::tombstone("order-2", Expected::Any),
        Append::delete("user-1", Expected::Any),
    ] {
        world.store.append(deletion.unwrap()).unwrap();
    }
    let (soft, hard) = (json!([null, "order-1", true]), json!([null, "order-2", false]));
    assert_eq!(
        world.results(&projection),
        json!({"order-1": {"placed": true, "deleted": soft}, "order-2": {"placed": true, "deleted": hard}})
    );
    assert_eq!(world.fold(script), json!({"order-1": {"deleted": soft}, "order-2": {"deleted": hard}}));
}

#[test]
fn a_script_that_describes_no_projection_says_why() {
    let world = shop();
    for (script, words) in [
        ("", "p.projection.js: it selects no events"),
        ("\nfromAll(.when({})", "p.projection.js:2: SyntaxError"),
        ("\n\nfromStream(7)", "p.projection.js:3: TypeError: fromStream needs a string, and was given 7"),
        ("fromStreams([])", "it selects no events"),
        ("options({ resultStream: 'x' }); fromAll()", "resultStream is not an option"),
        ("fromCategory('a-b')", "is not a category"),
        ("fromStream('$category-a')", "cannot be selected"),
        ("fromAll().when({ $deleted() {} })", "add foreachStream()"),
        ("fromAll().when({ A() {} }).when({ A() {} })", "A has two handlers"),
        ("fromAll(); emit('a', 'b', {})", "outside a handler"),
        ("fromAll().when({ Paid() { fromStream('x') } })", "belongs at the top level"),
        ("fromAll().when({ $initShared: () => ({}), Paid: () => 1 })", "returns [state, shared]"),
        (
            "fromAll().foreachStream().when({ Paid(s) { s.all = []; s.all[1e8] = 1 } })",
            "the state of order-1 cannot be kept: RangeError: a value is more than 16 MiB",
        ),
        ("fromAll().when({ $init: () => ({ add() {} }), Paid: (s) => s.add() })", "a state keeps only data"),
        ("fromAll().when({ Paid() { throw null } })", "it threw null"),
        ("fromAll().when({ async Paid() {} })", "remove `async`"),
        ("fromAll().partitionBy(() => 'x'.repeat(5000)).when({ Paid() {} })", "the limit is 4096"),
    ] {
        let fault = world.fault(script);
        assert!(fault.contains(words), "{script}: {fault}");
    }
}

#[test]
fn a_one_off_query_gives_what_a_projection_does_and_writes_nothing() {
    let world = shop();
    let script = "fromCategory('order').foreachStream()
        .when({ $init: () => ({ sum: 0 }), $any(s, e) { s.sum += e.data.n; linkTo('seen', e); console.log('at', e.data) } })
        .filterBy((s) => s.sum > 3).transformBy((s) => s.sum)";
    let (head, mut query) = (world.store.head(), Query::start(&world.store, "q.js", script.into()).unwrap());
    let answer = std::iter::repeat_with(|| query.step().unwrap()).flatten().next().unwrap();
    assert_eq!(
        (answer.results, answer.emitted, &*answer.log[1]),
        (vec![("order-1".into(), "5".into())], 3, r#"at {"n":3,"by":7}"#)
    );
    assert_eq!(world.store.head(), head);
    assert_eq!(world.fold(script), json!({"order-1": 5}));
}
