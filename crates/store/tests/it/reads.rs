//! Reading rules that the simulation does not reach.

use std::collections::HashSet;

use annals_store::{
    Append, Direction, Expected, Invalid, NewEvent, Position, ReadError, ReadOptions, Revision, Selector,
    Store,
};

use crate::support::{append, ids, stream};

#[test]
fn a_read_ends_at_the_head_that_it_began_with() {
    let store = Store::in_memory().unwrap();
    append(&store, "a-1", Expected::Any, 1..=2000);
    let of_log = store.read(Selector::default().category("a"), ReadOptions::default()).unwrap();
    let of_stream = store.read_stream("a-1", ReadOptions::default()).unwrap();
    append(&store, "a-1", Expected::Any, 2001..=3000);
    assert_eq!((of_log.head(), of_stream.last_revision()), (Position(2000), Some(Revision(1999))));
    assert_eq!((of_log.count(), of_stream.count()), (2000, 2000));
}

#[test]
fn large_events_and_links_to_them_come_in_small_pages_with_none_missed() {
    let store = Store::in_memory().unwrap();
    let large = NewEvent::new("Large").bytes(vec![0; 400 << 10]);
    store.append(Append::to("a-1", Expected::Any, vec![large; 20]).unwrap()).unwrap();
    let links = (0..20).map(|n| NewEvent::new("$>").bytes(format!("{n}@a-1").into_bytes()));
    store.append(Append::to("links-1", Expected::Any, links).unwrap()).unwrap();

    for direction in [Direction::Forwards, Direction::Backwards] {
        let of_stream = |name| {
            store.read_stream(name, ReadOptions { direction, resolve_links: true, ..Default::default() })
        };
        let of_log = store.read(
            Selector::default().stream("links-1"),
            ReadOptions { direction, resolve_links: true, ..Default::default() },
        );
        for mut reader in ["a-1", "links-1", "$ce-a", "$ce-links"]
            .map(of_stream)
            .into_iter()
            .chain([of_log])
            .map(Result::unwrap)
        {
            let mut revisions = Vec::new();
            while let Some(page) = reader.next_page().unwrap() {
                assert!(page.len() <= 3, "{} large events in one page", page.len());
                revisions.extend(
                    page.iter()
                        .map(|event| event.resolved())
                        .filter(|e| e.stream() == "a-1")
                        .map(|e| e.revision().0),
                );
            }
            if direction == Direction::Backwards {
                revisions.reverse();
            }
            assert_eq!(revisions, (0..20).collect::<Vec<_>>());
        }
    }
}

#[test]
fn built_in_links_have_distinct_ids_and_are_not_in_the_log() {
    let store = Store::in_memory().unwrap();
    append(&store, "a-1", Expected::Any, 1..=300);
    let links = [stream(&store, "$ce-a"), stream(&store, "$et-Happened")].concat();
    assert_eq!(ids(&links).into_iter().collect::<HashSet<_>>().len(), 600);
    assert_eq!(store.head(), Position(300));
}

#[test]
fn metadata_on_a_built_in_stream_hides_its_links() {
    let store = Store::in_memory().unwrap();
    append(&store, "a-1", Expected::Any, 1..=5);
    store.append(Append::metadata("$ce-a", Expected::Any, r#"{"$maxCount":2}"#).unwrap()).unwrap();
    assert_eq!(stream(&store, "$ce-a").iter().map(|link| link.revision().0).collect::<Vec<_>>(), [3, 4]);
}

#[test]
fn impossible_reads_are_refused_and_not_answered_with_nothing() {
    let store = Store::in_memory().unwrap();
    let read =
        |selector, after| store.read(selector, ReadOptions { after, ..Default::default() }).err().unwrap();
    assert!(matches!(read(Selector::default(), Some(Position(1))), ReadError::BeyondHead(_)));
    let hyphenated = read(Selector::default().category("a-1"), None);
    assert!(matches!(hyphenated, ReadError::Invalid(Invalid::HyphenInCategory { .. })));
    let built_in = read(Selector::default().stream("$ce-a"), None);
    assert!(matches!(built_in, ReadError::Invalid(Invalid::BuiltInSelected { .. })));
}
