use std::collections::BTreeSet;
use std::iter::repeat_n;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use annals_consumers::{
    Backoff, Batch, Checkpointing, Consumer, Control, Failure, Handler, Mark, Plan, Source, State, WaitError,
    WhenExhausted,
};
use annals_store::{Append, NewEvent, ReadError, Selector};

use crate::support::*;

/// A database, and what goes wrong with it.
#[derive(Default)]
struct Target {
    rows: Vec<u64>,
    mark: Option<Mark>,
    poison: BTreeSet<u64>,
    /// Its next calls fail for this long.
    outage: u32,
    /// Its next commit is made, and reported as failed.
    loses_answer: bool,
    poison_tries: u32,
}

/// Copies each event's revision: to the stream `copies`, or to the target.
#[derive(Clone)]
struct Copier {
    in_log: bool,
    target: Arc<Mutex<Target>>,
}

impl Handler for Copier {
    fn begin(&mut self) -> Result<Checkpointing, Failure> {
        Ok(if self.in_log {
            Checkpointing::InLog
        } else {
            Checkpointing::InTarget(self.target.lock().unwrap().mark)
        })
    }

    async fn handle(&mut self, batch: &Batch, out: &mut Append) -> Result<usize, Failure> {
        let events = &batch.events()[..batch.events().len().min(5)];
        let target = &mut *self.target.lock().unwrap();
        if target.outage > 0 {
            target.outage -= 1;
            return Err(Failure::Unavailable("the database is down".into()));
        }
        let revisions = events.iter().map(|event| event.revision().0);
        if revisions.clone().any(|revision| target.poison.contains(&revision)) {
            target.poison_tries += u32::from(batch.events().len() == 1);
            return Err(Failure::Event { index: None, reason: "it is poison".into() });
        }
        if self.in_log {
            revisions.for_each(|revision| out.push("copies", &NewEvent::new(revision.to_string())).unwrap());
        } else {
            target.rows.extend(revisions);
            target.mark = Some(batch.mark_after(events.len()));
        }
        if std::mem::take(&mut target.loses_answer) {
            Err(Failure::Unavailable("no answer".into()))
        } else {
            Ok(events.len())
        }
    }
}

fn plan(when_exhausted: WhenExhausted) -> Plan {
    Plan {
        source: Source::Log(vec![Selector::default().category("in")]),
        run: 0,
        suffix: "",
        first: 1,
        last: None,
        paused: false,
        resolve_links: false,
        retries: 2,
        backoff: Backoff { first: Duration::from_millis(1), longest: Duration::from_millis(4) },
        when_exhausted,
    }
}

impl Copier {
    fn both() -> [Self; 2] {
        [true, false].map(|in_log| Self { in_log, target: Arc::default() })
    }

    fn start(&self, world: &World, when_exhausted: WhenExhausted) -> Consumer {
        world.consumers.start("copier", "c", plan(when_exhausted), self.clone()).unwrap()
    }

    fn copies(&self, world: &World) -> Vec<u64> {
        match world.store.read_stream("copies", Default::default()) {
            Err(ReadError::NotFound { .. }) => self.set(|target| target.rows.clone()),
            reader => reader.unwrap().map(|event| event.unwrap().event_type().parse().unwrap()).collect(),
        }
    }

    fn set<T>(&self, change: impl FnOnce(&mut Target) -> T) -> T {
        change(&mut self.target.lock().unwrap())
    }
}

#[test]
fn an_event_at_fault_stops_its_consumer_there_until_it_is_resumed() {
    run(async {
        for copier in Copier::both() {
            let world = World::new();
            let end = world.append(repeat_n("in-1", 10));
            copier.set(|target| target.poison.insert(6));
            let consumer = copier.start(&world, WhenExhausted::FaultUnless([].into()));
            let Err(WaitError::Faulted(stopped)) = consumer.wait_for(end).await else { panic!() };
            assert_eq!(
                (stopped.position, stopped.error.unwrap()),
                (6, "event 6 of in-1, at position 7: it is poison".to_owned())
            );
            assert_eq!(
                (copier.copies(&world), copier.set(|target| target.poison_tries)),
                ((0..6).collect(), 3)
            );

            copier.set(|target| target.poison.clear());
            consumer.control(Control::Resume).await.unwrap();
            assert_eq!(consumer.wait_for(end).await.unwrap().error, None);
            assert_eq!(copier.copies(&world), (0..10).collect::<Vec<_>>());
        }
    });
}

#[test]
fn a_consumer_with_a_last_position_completes_there() {
    run(async {
        for copier in Copier::both() {
            let world = World::new();
            let end = world.append(repeat_n("in-1", 20));
            let plan = Plan { last: Some(12), ..plan(WhenExhausted::FaultUnless([].into())) };
            let consumer = world.consumers.start("copier", "c", plan, copier.clone()).unwrap();
            assert_eq!(consumer.wait_for(end).await.unwrap().state, State::Completed);
            assert_eq!(copier.copies(&world), (0..12).collect::<Vec<_>>());
        }
    });
}

#[test]
fn an_outage_is_waited_out_with_its_error_on_show_and_parks_nothing() {
    run(async {
        for copier in Copier::both() {
            let world = World::new();
            copier.set(|target| target.outage = 5);
            let consumer = copier.start(&world, WhenExhausted::Park);
            let end = world.append(repeat_n("in-1", 3));
            until(|| status(&consumer).error.as_deref() == Some("the database is down")).await;
            assert_eq!(consumer.wait_for(end).await.unwrap().parked, 0);
            assert_eq!(copier.copies(&world), [0, 1, 2]);
        }
    });
}

#[test]
fn a_pause_outlasts_a_crash_and_a_new_run_starts_over() {
    run(async {
        for copier in Copier::both() {
            let mut world = World::new();
            copier.set(|target| target.poison.insert(1));
            let consumer = copier.start(&world, WhenExhausted::Park);
            consumer.wait_for(world.append(repeat_n("in-1", 3))).await.unwrap();
            consumer.control(Control::Pause).await.unwrap();
            let end = world.append(["in-1"]);

            world.crash();
            let consumer = copier.start(&world, WhenExhausted::Park);
            assert_eq!(
                (status(&consumer).state, status(&consumer).parked, copier.copies(&world)),
                (State::Paused, 1, vec![0, 2])
            );
            assert_eq!(consumer.parked(9).unwrap()[0].reason, "it is poison");
            world.consumers.stop("copier", "c").await;
            copier.set(|target| *target = Target::default());
            world
                .store
                .append(Append::metadata("copies", Default::default(), r#"{"$tb":2}"#).unwrap())
                .unwrap();
            let again = Plan { run: 1, paused: true, ..plan(WhenExhausted::Park) };
            let consumer = world.consumers.start("copier", "c", again, copier.clone()).unwrap();
            assert_eq!(status(&consumer).state, State::Paused);
            consumer.control(Control::Resume).await.unwrap();
            assert_eq!(consumer.wait_for(end).await.unwrap().parked, 0);
            assert_eq!(copier.copies(&world), [0, 1, 2, 3]);

            // Passing other events, its own checkpoints among them, writes nothing.
            let head = world.append(["elsewhere"]);
            consumer.wait_for(head).await.unwrap();
            assert_eq!(world.store.head(), head);
        }
    });
}

#[test]
fn each_event_takes_effect_once_through_crashes_lost_answers_parking_and_replays() {
    for (seed, copier) in (0..6).flat_map(|seed| Copier::both().map(|copier| (seed, copier))) {
        run(async {
            let (mut random, mut world, mut written) = (fastrand::Rng::with_seed(seed), World::new(), 0);
            let mut consumer = copier.start(&world, WhenExhausted::Park);
            for _ in 0..200 {
                match random.u32(..10) {
                    0 | 1 => {
                        world.crash();
                        consumer = copier.start(&world, WhenExhausted::Park);
                    }
                    2 => consumer.control(Control::Replay { stop_at: None }).await.unwrap(),
                    3 => copier.set(|target| target.loses_answer = true),
                    4 => copier
                        .set(|target| target.poison = (0..3).map(|_| random.u64(..written + 20)).collect()),
                    5 | 6 => {
                        let count = random.u64(1..5);
                        copier.set(|target| target.poison.insert(written + random.u64(..3 * count)));
                        world.append(repeat_n("in-1", count as usize));
                        written += count;
                    }
                    _ => tokio::time::sleep(Duration::from_millis(random.u64(..4))).await,
                }
            }
            copier.set(|target| target.poison = [written].into());
            consumer.wait_for(world.append(["in-1", "in-1"])).await.unwrap();
            written += 2;
            copier.set(|target| target.poison.clear());
            while status(&consumer).parked > 0 {
                consumer.control(Control::Replay { stop_at: None }).await.unwrap();
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            let mut copies = copier.copies(&world);
            assert!(!copies.is_sorted(), "some must have been parked and replayed");
            copies.sort();
            assert_eq!(
                copies,
                (0..written).collect::<Vec<_>>(),
                "seed {seed}, in the log: {}",
                copier.in_log
            );
        });
    }
}
