use annals_store::{
    Append, AppendError, Expected, Invalid, NewEvent, Owner, ReadError, Selector, Start, Store,
};
use tempfile::TempDir;

use crate::support::*;

fn emit(store: &Store, owner: &Owner, name: &str, id: u128) -> Result<(), AppendError> {
    let mut append = Append::new();
    append.push_owned(owner, name, &event(id)).unwrap();
    store.append(append).map(drop)
}

fn write(store: &Store, name: &str, id: u128) -> Result<(), AppendError> {
    store.append(Append::to(name, Expected::Any, [event(id)]).unwrap()).map(drop)
}

fn retire(store: &Store, owner: &Owner) {
    let mut append = Append::new();
    append.retire(owner).unwrap();
    store.append(append).unwrap();
}

fn clear(store: &Store, owner: &Owner) {
    let claimed = store.claimed_by(owner).unwrap().map(Result::unwrap).collect();
    store.append(Append::clear(owner, claimed)).unwrap();
}

#[track_caller]
fn assert_belongs<T>(outcome: Result<T, AppendError>, to: &str) {
    assert!(matches!(outcome, Err(AppendError::Invalid(Invalid::ReadOnly { owner, .. })) if owner == to));
}

#[test]
fn a_claim_keeps_others_out_through_restarts_and_an_index_rebuild() {
    let (folder, owner) = (TempDir::new().unwrap(), Owner::new("a-b", 7));
    let mut store = Store::open(folder.path()).unwrap();
    emit(&store, &owner, "out", 1).unwrap();
    for round in 0..3 {
        assert_belongs(write(&store, "out", 9), "a-b");
        assert_belongs(emit(&store, &Owner::new("other", 8), "out", 9), "a-b");
        assert_belongs(store.append(Append::delete("out", Expected::Any).unwrap()), "a-b");
        assert_belongs(store.append(Append::tombstone("out", Expected::Any).unwrap()), "a-b");
        let deletion = format!(r#"{{"$tb":{}}}"#, i64::MAX);
        assert_belongs(store.append(Append::metadata("out", Expected::Any, &deletion).unwrap()), "a-b");
        store.append(Append::metadata("out", Expected::Any, r#"{"$maxCount":9}"#).unwrap()).unwrap();
        emit(&store, &owner, "out", 2 + round).unwrap();
        drop(store);
        if round == 1 {
            std::fs::remove_dir_all(folder.path().join("index")).unwrap();
        }
        store = Store::open(folder.path()).unwrap();
    }
    assert_eq!(ids(&stream(&store, "out")), [1, 2, 3, 4]);
    assert!(Append::to("$claims-7-a-b", Expected::Any, []).is_err());
}

#[test]
fn a_stream_with_another_writers_events_cannot_be_claimed_or_hidden() {
    let (store, owner) = (Store::in_memory().unwrap(), Owner::new("p", 1));
    write(&store, "order-1", 1).unwrap();
    let mut hiding = Append::new();
    hiding.push_owned(&owner, "$$order-1", &NewEvent::new("$metadata").json(r#"{"$tb":5}"#)).unwrap();
    for outcome in [emit(&store, &owner, "order-1", 2), store.append(hiding).map(drop)] {
        assert!(matches!(outcome, Err(AppendError::Invalid(Invalid::Taken { .. }))));
    }
    store.append(Append::clear(&owner, vec!["order-1".into()])).unwrap();
    assert_eq!(ids(&stream(&store, "order-1")), [1]);
}

#[test]
fn in_one_commit_the_first_writer_wins() {
    let (store, owner) = (Store::in_memory().unwrap(), Owner::new("p", 1));
    let owned = |name| {
        let mut append = Append::new();
        append.push_owned(&owner, name, &event(1)).map(|()| append).unwrap()
    };
    let plain = |name| Append::to(name, Expected::Any, [event(2)]).unwrap();
    let answers = store.submit_together(vec![owned("a"), plain("a"), plain("b"), owned("b")]);
    assert_eq!(
        answers.into_iter().map(|answer| answer.wait().is_ok()).collect::<Vec<_>>(),
        [true, false, true, false]
    );
}

#[test]
fn clearing_removes_only_what_nobody_else_has_written_since_and_keeps_metadata() {
    let (store, owner) = (Store::in_memory().unwrap(), Owner::new("p", 1));
    for name in ["left", "adopted", "next"] {
        emit(&store, &owner, name, 1).unwrap();
    }
    store.append(Append::metadata("left", Expected::Any, r#"{"$maxCount":9}"#).unwrap()).unwrap();
    retire(&store, &owner);
    write(&store, "adopted", 2).unwrap();
    assert!(emit(&store, &Owner::new("stranger", 3), "next", 3).is_err());
    emit(&store, &Owner::new("p", 2), "next", 2).unwrap();
    clear(&store, &owner);

    assert!(matches!(store.read_stream("left", Default::default()), Err(ReadError::NotFound { .. })));
    assert_eq!(store.metadata("left").unwrap().unwrap().max_count, Some(9));
    assert_eq!([ids(&stream(&store, "adopted")), ids(&stream(&store, "next"))], [vec![1, 2], vec![2]]);
    let head = store.head();
    clear(&store, &owner);
    assert_eq!(store.head(), head);
    emit(&store, &Owner::new("stranger", 3), "left", 4).unwrap();
    assert_eq!(ids(&stream(&store, "left")), [4]);
}

#[test]
fn no_metadata_brings_back_what_was_cleared_or_taken_over() {
    let (folder, first, second) = (TempDir::new().unwrap(), Owner::new("p", 1), Owner::new("p", 2));
    let mut store = Store::open(folder.path()).unwrap();
    for name in ["again", "idle"] {
        emit(&store, &first, name, 1).unwrap();
    }
    clear(&store, &first);
    assert_belongs(write(&store, "idle", 9), "p");
    emit(&store, &first, "again", 2).unwrap();
    emit(&store, &first, "taken", 3).unwrap();
    retire(&store, &first);
    emit(&store, &second, "taken", 4).unwrap();
    for round in 0..3 {
        for name in ["again", "idle", "taken", "idle"] {
            store.append(Append::metadata(name, Expected::Any, "{}").unwrap()).unwrap();
        }
        assert_eq!(
            ["again", "idle", "taken"].map(|name| ids(&stream(&store, name))),
            [vec![2], vec![], vec![4]]
        );
        let shown: Vec<_> =
            store.read(Selector::default(), Default::default()).unwrap().map(Result::unwrap).collect();
        assert_eq!(ids(&shown), [2, 4]);
        drop(store);
        if round == 1 {
            std::fs::remove_dir_all(folder.path().join("index")).unwrap();
        }
        store = Store::open(folder.path()).unwrap();
    }
}

#[test]
fn several_selectors_give_each_event_once_and_in_order() {
    let store = Store::in_memory().unwrap();
    let mut append = Append::new();
    for (id, (name, kind)) in
        (1..).zip([("a-1", "X"), ("b-1", "Y"), ("c-1", "X"), ("a-2", "Y"), ("$s", "X"), ("b-1", "X")])
    {
        append.push(name, &NewEvent::new(kind).id(annals_store::Uuid::from_u128(id))).unwrap();
    }
    store.append(append).unwrap();
    let selectors = vec![Selector::default().category("a"), Selector::default().event_type("X")];
    let batch = store.follow_any(selectors, Start::Beginning).unwrap().next_blocking().unwrap();
    assert_eq!(ids(&batch.events), [1, 3, 4, 6]);
}
