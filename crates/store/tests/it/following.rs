//! Followers, against real threads.

use std::thread;

use annals_store::{Append, Expected, Follower, Position, ReadError, Revision, Selector, Start, Store};
use tempfile::TempDir;

use crate::support::{append, everything, ids};

fn drain(follower: &mut Follower) -> Vec<u128> {
    std::iter::from_fn(|| follower.try_next().unwrap()).flat_map(|batch| ids(&batch.events)).collect()
}

#[test]
fn followers_that_join_under_load_miss_and_repeat_nothing() {
    const EACH: u128 = 1500;
    let folder = TempDir::new().unwrap();
    let store = &Store::open(folder.path()).unwrap();
    let follow = |mut follower: Follower| {
        let mut positions = Vec::new();
        while positions.len() < 4 * EACH as usize {
            positions.extend(follower.next_blocking().unwrap().events.iter().map(|event| event.position()));
        }
        positions
    };
    let followed: Vec<_> = thread::scope(|threads| {
        for writer in 0..4 {
            threads.spawn(move || {
                (1..=EACH).for_each(|id| drop(append(store, &format!("a-{writer}"), Expected::Any, [id])))
            });
        }
        let mut followers = Vec::new();
        for joins_at in [0, 1000, 3000] {
            while store.head().0 < joins_at {
                thread::yield_now();
            }
            followers
                .push(threads.spawn(|| follow(store.follow(Selector::default(), Start::Beginning).unwrap())));
            followers.push(threads.spawn(|| follow(store.follow_stream("$ce-a", Start::Beginning).unwrap())));
        }
        followers.into_iter().map(|follower| follower.join().unwrap()).collect()
    });
    let all: Vec<_> = everything(store).iter().map(|event| event.position()).collect();
    assert!(followed.iter().all(|positions| *positions == all));
}

#[test]
fn a_start_is_exclusive_and_one_beyond_the_head_is_refused() {
    let store = Store::in_memory().unwrap();
    append(&store, "a", Expected::Any, [1, 2]);
    let mut followers = [
        (store.follow_stream("a", Start::Beginning).unwrap(), vec![1, 2, 3]),
        (store.follow_stream("a", Start::After(Revision(0))).unwrap(), vec![2, 3]),
        (store.follow_stream("a", Start::Now).unwrap(), vec![3]),
        (store.follow(Selector::default(), Start::After(Position(1))).unwrap(), vec![2, 3]),
        (store.follow(Selector::default(), Start::Now).unwrap(), vec![3]),
    ];
    assert!(matches!(
        store.follow(Selector::default(), Start::After(Position(3))),
        Err(ReadError::BeyondHead(_))
    ));
    assert!(matches!(
        store.follow_stream("a", Start::After(Revision(2))),
        Err(ReadError::BeyondStream { .. })
    ));
    append(&store, "a", Expected::Any, [3]);
    for (follower, wanted) in &mut followers {
        assert_eq!(drain(follower), *wanted);
    }
}

#[test]
fn catching_up_is_told_once_and_again_after_falling_behind() {
    let store = Store::in_memory().unwrap();
    let mut follower = store.follow_stream("a", Start::Beginning).unwrap();
    let mut told = || {
        std::iter::from_fn(|| follower.try_next().unwrap()).map(|batch| batch.caught_up).collect::<Vec<_>>()
    };
    assert_eq!(told(), [true]);
    append(&store, "a", Expected::Any, [1]);
    assert_eq!(told(), [false]);
    append(&store, "a", Expected::Any, 2..1000);
    assert_eq!(told(), [false, true]);
}

#[test]
fn a_follower_skips_what_was_hidden_before_it_and_nothing_that_came_after() {
    let store = Store::in_memory().unwrap();
    store.append(Append::metadata("a", Expected::Any, r#"{"$maxCount":1}"#).unwrap()).unwrap();
    append(&store, "a", Expected::Any, [1, 2]);
    let mut of_stream = store.follow_stream("a", Start::Beginning).unwrap();
    let mut of_log = store.follow(Selector::default(), Start::Beginning).unwrap();
    assert_eq!((drain(&mut of_stream), drain(&mut of_log)), (vec![2], vec![2]));
    append(&store, "a", Expected::Any, [3, 4, 5]);
    store.append(Append::delete("a", Expected::Any).unwrap()).unwrap();
    assert_eq!((drain(&mut of_stream), drain(&mut of_log)), (vec![3, 4, 5], vec![3, 4, 5]));
}

#[test]
fn a_tombstone_is_delivered_and_then_ends_the_follower() {
    let store = Store::in_memory().unwrap();
    let mut follower = store.follow_stream("a", Start::Beginning).unwrap();
    store.append(Append::tombstone("a", Expected::Any).unwrap()).unwrap();
    let tombstone = follower.next_blocking().unwrap().events.remove(0);
    assert_eq!((tombstone.event_type(), tombstone.revision()), ("$streamDeleted", Revision::DELETED));
    assert!(matches!(follower.next_blocking(), Err(ReadError::Tombstoned { .. })));
    assert!(matches!(store.follow_stream("a", Start::Now), Err(ReadError::Tombstoned { .. })));
}

#[test]
fn closing_the_store_wakes_its_followers() {
    let store = Store::in_memory().unwrap();
    let mut follower = store.follow_stream("a", Start::Now).unwrap();
    follower.next_blocking().unwrap();
    let waiting = thread::spawn(move || follower.next_blocking());
    drop(store);
    assert!(matches!(waiting.join().unwrap(), Err(ReadError::Closed)));
}
