use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat_n;
use std::time::{Duration, Instant};

use annals_consumers::{
    Begin, Control, ControlError, GroupError, Settings, State, Strategy, Verdict, WaitError,
};
use annals_store::{Append, Expected, NewEvent, Selector, Uuid};

use crate::support::*;

const REPLAY: Control = Control::Replay { stop_at: None };

fn eager() -> Settings {
    Settings { checkpoint_after_ms: 0, ..Settings::default() }
}

#[test]
fn a_checkpoint_timer_in_mid_catch_up_skips_nothing() {
    run(async {
        let world = World::new();
        (0..10).for_each(|_| _ = world.append(repeat_n("a", 10_000)));
        let group = world
            .create(
                "a",
                Settings { checkpoint_after_ms: 10, checkpoint_max: u32::MAX, ..Settings::default() },
            )
            .await;
        let (member, mut next, mut live, mut checkpoints) = (join(&group, 200), 0, 0, BTreeSet::new());
        while next < 100_000 + live {
            for message in member.next().await.unwrap() {
                assert_eq!(message.event.revision().0, next);
                answer(&member, &message, Verdict::Done);
                next += 1;
            }
            if next < 100_000 {
                world.append(["a"]);
                live += 1;
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            let checkpoint = group.info().unwrap().checkpoint;
            assert!(checkpoint < Some(next));
            checkpoints.insert(checkpoint);
        }
        assert!(checkpoints.len() > 2, "the timer must have fired on the way");
    });
}

#[test]
fn a_parked_event_holds_back_its_own_stream_and_no_other() {
    run(async {
        let mut world = World::new();
        let streams: Vec<_> = (0..100).map(|n| format!("order-{n}")).collect();
        (0..10).for_each(|_| _ = world.append(&streams));
        let group = world.create("$ce-order", Settings { ordered: true, ..eager() }).await;
        let mut members: Vec<_> = (0..4).map(|_| join(&group, 10)).collect();
        let (mut acked, mut total) = (BTreeMap::<String, u64>::new(), 0);
        while total < 993 {
            for member in &members {
                for message in poll(member).await {
                    let (stream, revision) = place(&message);
                    let next = acked.entry(stream.clone()).or_default();
                    assert_eq!(revision, *next, "{stream}");
                    if (&*stream, revision) == ("order-7", 3) {
                        answer(member, &message, Verdict::Park("the card was declined"));
                    } else {
                        answer(member, &message, Verdict::Done);
                        (*next, total) = (revision + 1, total + 1);
                    }
                }
            }
            if total > 400 && members.len() == 4 {
                members.remove(0);
            }
        }
        assert!(acked.iter().all(|(stream, next)| *next == if stream == "order-7" { 3 } else { 10 }));
        until(|| group.info().unwrap().checkpoint == Some(999)).await;
        let parked = group.consumer().parked(100).unwrap();
        assert_eq!(parked.iter().map(|parked| parked.revision).collect::<Vec<_>>(), [3, 4, 5, 6, 7, 8, 9]);
        assert_eq!(parked[0].reason, "the card was declined");

        // The stream is still held after a crash.
        world.crash();
        let group = world.group("$ce-order");
        let member = join(&group, 10);
        world.append(["order-7", "order-8"]);
        assert_eq!(take(&member, 1, Verdict::Done).await, places("order-8", [10]));
        let partly = group.consumer().control(Control::Replay { stop_at: Some(2) }).await;
        assert!(matches!(partly, Err(ControlError::PartialReplay)));
        group.consumer().control(REPLAY).await.unwrap();
        world.append(["order-7"]);
        assert_eq!(take(&member, 9, Verdict::Done).await, places("order-7", 3..12));
        assert_eq!((status(group.consumer()).parked, group.info().unwrap().counts.held_streams), (0, 0));
    });
}

#[test]
fn a_replayed_event_that_fails_again_holds_back_only_its_own_stream() {
    run(async {
        let world = World::new();
        world.append(["o-a", "o-b"]);
        let group = world.create("$ce-o", Settings { ordered: true, backoff_ms: u32::MAX, ..eager() }).await;
        let member = join(&group, 1);
        take(&member, 2, Verdict::Park("")).await;
        group.consumer().control(REPLAY).await.unwrap();
        assert_eq!(take(&member, 1, Verdict::Retry("")).await, places("o-a", [0]));
        world.append(["o-a", "o-b"]);
        assert_eq!(take(&member, 2, Verdict::Done).await, places("o-b", [0, 1]));
    });
}

#[test]
fn a_group_with_parked_events_cannot_be_made_ordered() {
    run(async {
        let world = World::new();
        world.append(["a"]);
        take(&join(&world.create("a", eager()).await, 1), 1, Verdict::Park("")).await;
        let refused = world.groups.update(id("a"), |old| Ok(Settings { ordered: true, ..old.clone() })).await;
        assert!(refused.err().unwrap().to_string().contains("replay them first"));
    });
}

#[test]
fn a_late_answer_never_finishes_another_event_with_its_id() {
    run(async {
        let (world, twin) = (World::new(), Uuid::new_v4());
        let append = |stream| {
            world
                .store
                .append(Append::to(stream, Expected::Any, [NewEvent::new("T").id(twin)]).unwrap())
                .unwrap()
        };
        append("a");
        let member = join(&world.create("$all", Settings { timeout_ms: 0, ..eager() }).await, 10);
        let timed_out = member.next().await.unwrap().remove(0);
        assert_eq!(take(&member, 1, Verdict::Done).await, places("a", [0]));
        append("b");
        let other = member.next().await.unwrap().remove(0);
        answer(&member, &timed_out, Verdict::Done);
        answer(&member, &other, Verdict::Retry(""));
        assert_eq!(take(&member, 1, Verdict::Done).await, places("b", [0]));
    });
}

#[test]
fn pinned_events_that_wait_for_a_busy_consumer_hold_the_checkpoint() {
    run(async {
        let mut world = World::new();
        world.append((0..3000).map(|n| format!("order-{}", n % 300)));
        let group = world
            .create("$all", Settings { strategy: Strategy::Pinned, timeout_ms: u32::MAX, ..eager() })
            .await;
        let (stuck, working) = (join(&group, 1), join(&group, 1));
        let mut acked: BTreeSet<_> = take(&working, 1000, Verdict::Done).await.into_iter().collect();
        let unanswered = place(&stuck.next().await.unwrap()[0]);
        assert!(!acked.contains(&unanswered));

        world.crash();
        let group = world.group("$all");
        let member = join(&group, 100);
        while acked.len() < 3000 {
            for message in member.next().await.unwrap() {
                answer(&member, &message, Verdict::Done);
                acked.insert(place(&message));
            }
        }
    });
}

#[test]
fn each_strategy_shares_events_out_in_its_own_way() {
    run(async {
        for strategy in [
            Strategy::RoundRobin,
            Strategy::DispatchToSingle,
            Strategy::Pinned,
            Strategy::PinnedByCorrelation,
        ] {
            let world = World::new();
            let group = world.create("$ce-a", Settings { strategy, ..eager() }).await;
            let members = [join(&group, 1000), join(&group, 1000)];
            let mut append = Append::new();
            for n in 0..600 {
                append
                    .push(&format!("a-{}", n % 31), &NewEvent::new("T").correlation((n % 37).to_string()))
                    .unwrap();
            }
            world.store.append(append).unwrap();
            until(|| group.info().unwrap().counts.in_flight == 600).await;

            let got = [poll(&members[0]).await, poll(&members[1]).await];
            let names = |name: fn(&annals_store::Event) -> &str| {
                got.each_ref().map(|got| {
                    got.iter()
                        .map(|message| name(message.event.resolved()).to_owned())
                        .collect::<BTreeSet<_>>()
                })
            };
            let is_split = |[first, second]: [BTreeSet<String>; 2]| {
                !first.is_empty() && !second.is_empty() && first.is_disjoint(&second)
            };
            match strategy {
                Strategy::RoundRobin => {
                    assert!(got[0].iter().map(|message| message.event.revision().0).eq((0..600).step_by(2)))
                }
                Strategy::DispatchToSingle => assert_eq!(got[0].len(), 600),
                Strategy::Pinned => assert!(is_split(names(|event| event.stream()))),
                Strategy::PinnedByCorrelation => {
                    assert!(is_split(names(|event| event.correlation().unwrap())))
                }
            }
        }
    });
}

#[test]
fn a_replayed_event_survives_a_crash_and_the_checkpoint_never_goes_back() {
    run(async {
        let mut world = World::new();
        let group = world.create("a", eager()).await;
        group.consumer().control(REPLAY).await.unwrap();
        let member = join(&group, 50);
        world.append(["a"]);
        take(&member, 1, Verdict::Park("")).await;
        world.append(repeat_n("a", 1000));
        take(&member, 1000, Verdict::Done).await;
        until(|| group.info().unwrap().checkpoint == Some(1000)).await;
        group.consumer().control(REPLAY).await.unwrap();
        assert_eq!(place(&member.next().await.unwrap()[0]), ("a".to_owned(), 0));

        world.crash();
        let group = world.group("a");
        assert_eq!((group.info().unwrap().checkpoint, status(group.consumer()).parked), (Some(1000), 1));
        group.consumer().control(REPLAY).await.unwrap();
        assert_eq!(take(&join(&group, 50), 1, Verdict::Done).await, places("a", [0]));
        until(|| group.consumer().parked(1).unwrap().is_empty()).await;
    });
}

#[test]
fn a_replay_stops_at_a_revision_of_the_parked_stream() {
    run(async {
        let world = World::new();
        world.append(repeat_n("a", 5));
        let group = world.create("a", eager()).await;
        let member = join(&group, 10);
        take(&member, 5, Verdict::Park("")).await;
        for (stop_at, revisions) in [(2, 0..2), (3, 2..3), (99, 3..5)] {
            group.consumer().control(Control::Replay { stop_at: Some(stop_at) }).await.unwrap();
            assert_eq!(
                take(&member, revisions.clone().count(), Verdict::Done).await,
                places("a", revisions.clone())
            );
            assert_eq!(status(group.consumer()).parked, 5 - revisions.end);
        }
    });
}

#[test]
fn an_unanswered_event_comes_again_and_is_parked_in_the_end() {
    run(async {
        let world = World::new();
        world.append(["a"]);
        let group =
            world.create("a", Settings { timeout_ms: 0, retries: 1, backoff_ms: 300, ..eager() }).await;
        let member = join(&group, 1);
        let started = Instant::now();
        assert_eq!(member.next().await.unwrap()[0].retries, 0);
        assert_eq!(member.next().await.unwrap()[0].retries, 1);
        assert!(started.elapsed() >= Duration::from_millis(300));
        until(|| !group.consumer().parked(1).unwrap().is_empty()).await;
        assert_eq!(
            group.consumer().parked(1).unwrap()[0].reason,
            "no consumer answered in time, on delivery 2"
        );
    });
}

#[test]
fn two_events_with_one_id_are_never_out_together() {
    run(async {
        let (world, twin) = (World::new(), Uuid::new_v4());
        for stream in ["a", "b"] {
            world
                .store
                .append(Append::to(stream, Expected::Any, [NewEvent::new("T").id(twin)]).unwrap())
                .unwrap();
        }
        world.append(["c"]);
        let member = join(&world.create("$all", eager()).await, 10);
        let first: Vec<_> = member.next().await.unwrap().iter().map(|message| place(message).0).collect();
        assert_eq!(first, ["a", "c"]);
        member.answer(&[twin, twin], Verdict::Done);
        assert_eq!(take(&member, 1, Verdict::Done).await, places("b", [0]));
    });
}

#[test]
fn a_group_that_starts_at_the_end_keeps_that_place_through_crashes_and_updates() {
    run(async {
        let mut world = World::new();
        world.append(["a"]);
        world.create("a", Settings { start: Begin::End, checkpoint_min: 100, ..eager() }).await;
        world.append(["a"]);
        world.crash();
        let dropped = join(&world.group("a"), 1);
        let group =
            world.groups.update(id("a"), |old| Ok(Settings { retries: 3, ..old.clone() })).await.unwrap();
        assert!(matches!(dropped.next().await, Err(GroupError::Dropped(_))));
        assert_eq!(take(&join(&group, 10), 1, Verdict::Done).await, places("a", [1]));

        // With no checkpoint a new start counts, even one that the stream has not reached.
        let group = world
            .groups
            .update(id("a"), |old| Ok(Settings { start: Begin::At(3), ..old.clone() }))
            .await
            .unwrap();
        world.append(["a", "a"]);
        assert_eq!(take(&join(&group, 10), 1, Verdict::Done).await, places("a", [3]));
    });
}

#[test]
fn a_pause_outlasts_a_crash_and_a_reset_or_a_new_group_of_that_name_starts_over() {
    run(async {
        let mut world = World::new();
        world.append(["a"]);
        let group = world.create("a", eager()).await;
        take(&join(&group, 10), 1, Verdict::Park("")).await;
        group.consumer().control(Control::Pause).await.unwrap();
        let position = world.append(["a"]);

        world.crash();
        let group = world.group("a");
        let (consumer, member) = (group.consumer(), join(&group, 10));
        until(|| group.info().unwrap().counts.buffered == 1).await;
        assert!(poll(&member).await.is_empty());
        assert_eq!(
            (status(consumer).state, status(consumer).lag, status(consumer).position),
            (State::Paused, 1, position.0 - 1)
        );
        consumer.control(Control::Resume).await.unwrap();
        let (reached, taken) = tokio::join!(consumer.wait_for(position), take(&member, 1, Verdict::Done));
        assert_eq!((reached.unwrap().lag, taken), (0, places("a", [1])));
        consumer.wait_for(world.append(["elsewhere"])).await.unwrap();

        consumer.control(Control::Reset).await.unwrap();
        assert_eq!(status(consumer).parked, 0);
        assert_eq!(take(&join(&group, 10), 2, Verdict::Park("")).await, places("a", 0..2));
        world.groups.delete(id("a")).await.unwrap();
        world.crash();
        assert!(world.consumers.list().is_empty());
        let group = world.create("a", eager()).await;
        assert_eq!(status(group.consumer()).parked, 0);
        assert_eq!(take(&join(&group, 10), 2, Verdict::Park("")).await, places("a", 0..2));
        until(|| group.consumer().parked(10).unwrap().len() == 2).await;
    });
}

#[test]
fn a_checkpoint_never_causes_another() {
    run(async {
        let world = World::new();
        let streams = ["$all", "$et-$SubscriptionCheckpoint", "$et-$metadata", "$et-$>"];
        let mut members = Vec::new();
        for stream in streams {
            members.push(join(&world.create(stream, eager()).await, 10));
        }
        world.append(["a"]);
        take(&members[0], 1, Verdict::Park("")).await;
        until(|| !world.group("$all").consumer().parked(1).unwrap().is_empty()).await;
        let head = world.store.head();
        for (stream, member) in streams.iter().zip(&members) {
            world.group(stream).consumer().wait_for(head).await.unwrap();
            assert!(poll(member).await.is_empty());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
        assert_eq!(world.store.head(), head);
        assert_eq!(world.store.read(Selector::everything(), Default::default()).unwrap().count(), 1);
        let own = world.groups.create(id("$persistentsubscription-$all::g-checkpoint"), eager()).await;
        assert!(matches!(own, Err(GroupError::Invalid { .. })));
    });
}

#[test]
fn a_tombstone_stops_the_group_with_the_error_on_show() {
    run(async {
        let world = World::new();
        let group = world.create("a", eager()).await;
        let member = join(&group, 10);
        world.append(["a"]);
        take(&member, 1, Verdict::Done).await;
        let position = world.store.append(Append::tombstone("a", Expected::Any).unwrap()).unwrap().position;
        assert_eq!(member.next().await.unwrap()[0].event.event_type(), "$streamDeleted");
        let Err(WaitError::Faulted(status)) = group.consumer().wait_for(position).await else { panic!() };
        assert_eq!(status.error.unwrap(), "stream a is deleted for good");
    });
}
