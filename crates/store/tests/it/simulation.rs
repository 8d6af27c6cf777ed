//! Holds the store to the model while its disk fails and its machine loses power.
//!
//! A failure names its seed. `ANNALS_TEST_SEED=7 cargo test -p annals-store simulation` runs that one alone.

use std::panic::{AssertUnwindSafe, catch_unwind};

use annals_store::{
    Append, AppendError, Appended, Condition, Follower, NewEvent, Options, Position, ReadError, Reader,
    Revision, Selector, Start, Store, StreamSelector, Timestamp, Uuid,
};
use tempfile::TempDir;

use crate::faulty_disk::{Fault, FaultyDisk};
use crate::model::{self, Answer, Model, Read, Refusal, Request, Stored};
use crate::random::Random;
use crate::support::{Clock, everything, sized};

const STEPS: usize = 150;

#[test]
fn the_store_matches_its_model_through_faults_and_crashes() {
    let only = std::env::var("ANNALS_TEST_SEED").ok().map(|seed| seed.parse().unwrap());
    let mut seen = Seen::default();
    for seed in only.map_or(0..sized(60, 1000), |seed| seed..seed + 1) {
        let run = catch_unwind(AssertUnwindSafe(|| Simulation::new(seed, &mut seen).run()));
        assert!(run.is_ok(), "seed {seed} failed");
    }
    // The run means little unless it met each of these.
    let Seen { torn_tails, kept_unacknowledged, lost_unacknowledged, replays, conflicts, failed_conditions } =
        seen;
    let counts =
        [torn_tails, kept_unacknowledged, lost_unacknowledged, replays, conflicts, failed_conditions];
    assert!(only.is_some() || counts.iter().all(|count| *count >= 10), "{counts:?}");
}

#[test]
fn the_simulation_fails_when_syncs_do_nothing() {
    for seed in 0..5 {
        let mut seen = Seen::default();
        let simulation = Simulation::new(seed, &mut seen);
        simulation.disk.ignore_syncs();
        let failure = catch_unwind(AssertUnwindSafe(|| simulation.run())).expect_err("nothing was lost");
        let message = failure.downcast_ref::<String>().unwrap();
        assert!(
            message.contains("an acknowledged append is lost") || message.contains("did not recover"),
            "{message}"
        );
    }
}

#[derive(Default)]
struct Seen {
    torn_tails: u32,
    kept_unacknowledged: u32,
    lost_unacknowledged: u32,
    replays: u32,
    conflicts: u32,
    failed_conditions: u32,
}

struct Simulation<'a> {
    store: Store,
    disk: FaultyDisk,
    options: Options,
    clock: Clock,
    /// The latest time that the store has committed by, which its own clock never goes back from.
    recorded: Timestamp,
    random: Random,
    model: Model,
    following: Following,
    seen: &'a mut Seen,
    index: TempDir,
}

/// One subscriber, which resumes from its position after each restart.
struct Following {
    selector: Selector,
    follower: Follower,
    position: Position,
    received: Vec<Stored>,
}

impl<'a> Simulation<'a> {
    fn new(seed: u64, seen: &'a mut Seen) -> Self {
        let (clock, index, mut random) = (Clock::new(), TempDir::new().unwrap(), Random::new(seed));
        let disk = FaultyDisk::new(seed, seed.is_multiple_of(2).then(|| index.path().join("index")));
        // Upkeep on other threads makes a run harder to repeat, so most seeds do without.
        let options = Options { background: seed % 10 == 8, ..clock.tiny_options() };
        let store = Store::open_on(disk.clone(), options.clone()).unwrap();
        let selector = Selector { system: true, hidden: true, ..random.selector() };
        let follower = store.follow(selector.clone(), Start::Beginning).unwrap();
        let following = Following { selector, follower, position: Position(0), received: Vec::new() };
        let (recorded, model) = (Timestamp::UNIX_EPOCH, Model::default());
        Self { store, disk, options, clock, recorded, random, model, following, seen, index }
    }

    fn run(mut self) {
        for _ in 0..STEPS {
            self.clock.advance(self.random.rng.i64(-1..4));
            match self.random.rng.u32(..20) {
                0..12 => drop(self.write_group()),
                12..17 => self.check_reads(),
                17 => self.restart(None),
                _ => self.fail(),
            }
        }
        self.disk.cut_power();
        self.restart(None);
        self.check_reads();
    }

    /// Sends a few requests that share a commit. If that fails, returns what the log would be had it not.
    fn write_group(&mut self) -> Option<Model> {
        let mut after = self.model.clone();
        self.recorded = self.recorded.max(self.clock.now());
        let requests: Vec<_> = (0..self.random.rng.usize(1..4))
            .map(|_| {
                let request = self.random.request(&after);
                (after.apply(&request, self.recorded), request)
            })
            .collect();
        let appends = requests.iter().map(|(_, request)| to_append(request)).collect();
        for (pending, (wanted, request)) in self.store.submit_together(appends).into_iter().zip(requests) {
            let got = match pending.wait() {
                Ok(appended) => to_answer(appended),
                Err(AppendError::ConditionFailed { .. }) => Answer::ConditionFailed,
                Err(AppendError::Conflict(all)) => {
                    Answer::Conflict(all.into_iter().map(|c| (c.stream, c.actual)).collect())
                }
                Err(AppendError::OutcomeUnknown(_)) => return Some(after),
                Err(other) => panic!("{other}"),
            };
            assert_eq!(got, wanted, "{request:#?}");
            self.seen.replays += u32::from(matches!(got, Answer::Stored { replayed: true, .. }));
            self.seen.conflicts += u32::from(matches!(got, Answer::Conflict(_)));
            self.seen.failed_conditions += u32::from(got == Answer::ConditionFailed);
        }
        self.model = after;
        None
    }

    fn schedule_fault(&mut self) {
        let fault = [Fault::Death, Fault::Full, Fault::Glitch][self.random.rng.usize(..3)];
        self.disk.schedule(fault, self.random.rng.u32(..12));
    }

    fn fail(&mut self) {
        self.schedule_fault();
        let unacknowledged = (0..8).find_map(|_| self.write_group());
        if unacknowledged.is_some() {
            assert_eq!(self.store.head().0, self.model.log.len() as u64, "an unsynced event is visible");
            let refused = self.store.append(to_append(&self.random.request(&self.model)));
            assert!(matches!(refused, Err(AppendError::Halted(_))), "{refused:?}");
        }
        self.restart(unacknowledged);
    }

    fn crash(&mut self) {
        if self.random.rng.bool() { self.disk.cut_power() } else { self.disk.kill() }
    }

    fn restart(&mut self, unacknowledged: Option<Model>) {
        if self.random.one_in(4) {
            self.store.close().ok();
        }
        self.crash();
        self.store.close().ok();
        if self.random.one_in(5) {
            std::fs::remove_dir_all(self.index.path().join("index")).ok();
        }
        // Recovery itself is interrupted, too.
        while self.random.one_in(3) {
            self.schedule_fault();
            let opened = Store::open_on(self.disk.clone(), self.options.clone());
            self.crash();
            drop(opened);
        }
        self.store = Store::open_on(self.disk.clone(), self.options.clone())
            .unwrap_or_else(|error| panic!("the store did not recover: {error}"));
        self.seen.torn_tails += u32::from(self.store.torn_tail().is_some());

        let stored: Vec<_> = everything(&self.store).iter().map(Stored::from).collect();
        let acknowledged = self.model.log.len();
        assert!(
            stored.len() >= acknowledged,
            "an acknowledged append is lost: {} < {acknowledged}",
            stored.len()
        );
        match unacknowledged {
            Some(after) if stored.len() > acknowledged => {
                self.seen.kept_unacknowledged += 1;
                self.model = after;
            }
            other => self.seen.lost_unacknowledged += u32::from(other.is_some()),
        }
        assert_eq!(stored.len(), self.model.log.len(), "an append is stored in part");
        stored.iter().zip(&self.model.log).for_each(|(got, wanted)| assert_eq!(got, wanted));
        self.recorded = stored.last().map_or(Timestamp::UNIX_EPOCH, |last| last.recorded);

        let Following { selector, position, .. } = &self.following;
        self.following.follower = self.store.follow(selector.clone(), Start::After(*position)).unwrap();
    }

    fn check_reads(&mut self) {
        let (now, head) = (self.clock.now(), self.model.log.len() as u64);
        for _ in 0..3 {
            let (selector, options) =
                (self.random.selector(), self.random.options(&self.model, head, Position));
            let got = collect(self.store.read(selector.clone(), options).unwrap());
            assert_same(&got, &self.model.read(&selector, &options, now), &(selector, options));

            let selector =
                StreamSelector { stream: self.random.readable_stream(), types: self.random.types() };
            let options = self.random.options(&self.model, head / 3, Revision);
            let wanted = self.model.read_stream(&selector.stream, &selector.types, &options, now);
            match (self.store.read_stream(selector.clone(), options), wanted) {
                (Ok(reader), Ok(wanted)) => assert_same(&collect(reader), &wanted, &(selector, options)),
                (Err(ReadError::NotFound { .. }), Err(Refusal::NotFound)) => {}
                (Err(ReadError::Tombstoned { .. }), Err(Refusal::Tombstoned)) => {}
                (got, wanted) => panic!("{selector:?}: {:?}, not {:?}", got.err(), wanted.err()),
            }
        }

        let Following { selector, follower, position, received } = &mut self.following;
        while let Some(batch) = follower.try_next().unwrap() {
            received.extend(batch.events.iter().map(Stored::from));
            *position = batch.position;
        }
        assert_eq!(position.0, head);
        let wanted: Vec<_> =
            self.model.log.iter().filter(|event| model::matches(selector, event)).cloned().collect();
        assert_same(received, &wanted, selector);
    }
}

fn assert_same<T: PartialEq + std::fmt::Debug>(got: &[T], wanted: &[T], about: &impl std::fmt::Debug) {
    for i in 0..got.len().max(wanted.len()) {
        assert_eq!(got.get(i), wanted.get(i), "item {i} of {about:?}");
    }
}

fn collect(reader: Reader) -> Vec<Read> {
    reader.map(Result::unwrap).map(|event| (Stored::from(&event), event.target().map(Stored::from))).collect()
}

fn to_answer(appended: Appended) -> Answer {
    let revisions =
        appended.streams.into_iter().map(|written| (written.stream, written.revision.map(|last| last.0)));
    Answer::Stored {
        position: appended.position.0,
        revisions: revisions.collect(),
        replayed: appended.replayed,
    }
}

fn to_append(request: &Request) -> Append {
    let (events, checks, fail_if) = match request {
        Request::Append { events, checks, fail_if } => (events, checks, fail_if),
        Request::Touch(stream, expected) => return Append::to(stream, *expected, []).unwrap(),
        Request::Delete(stream, expected) => return Append::delete(stream, *expected).unwrap(),
        Request::Tombstone(stream, expected) => return Append::tombstone(stream, *expected).unwrap(),
    };
    let mut append = Append::new();
    for (stream, expected) in checks {
        append.expect(stream, *expected).unwrap();
    }
    for event in events {
        let mut new =
            NewEvent::new(&event.event_type).id(Uuid::from_u128(event.id)).bytes(event.data.as_bytes());
        new = event.tags.iter().fold(new, NewEvent::tag);
        new = event.correlation.iter().fold(new, NewEvent::correlation);
        append.push(&event.stream, &event.time.into_iter().fold(new, NewEvent::time)).unwrap();
    }
    if let Some((query, after)) = fail_if {
        append.fail_if(Condition { query: query.clone(), after: Position(*after) }).unwrap();
    }
    append
}
