//! Seeded runs in which consumers answer at random, come and go, and the runtime crashes.

use std::collections::{BTreeMap, BTreeSet};

use annals_consumers::{Control, Member, Message, Settings, Strategy, Verdict};

use crate::support::*;

const STRATEGIES: [Strategy; 3] = [Strategy::RoundRobin, Strategy::DispatchToSingle, Strategy::Pinned];

#[derive(Default)]
struct Judge {
    ordered: bool,
    acked: BTreeSet<(String, u64)>,
    written: BTreeMap<String, u64>,
}

impl Judge {
    fn see(&self, message: &Message) {
        let (stream, revision) = place(message);
        let is_in_turn = revision == 0 || self.acked.contains(&(stream.clone(), revision - 1));
        assert!(
            is_in_turn || !self.ordered,
            "{revision}@{stream} came before the one ahead of it was acknowledged"
        );
    }

    fn ack(&mut self, member: &Member, message: &Message) {
        self.acked.insert(place(message));
        answer(member, message, Verdict::Done);
    }
}

async fn play(seed: u64) {
    let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::new());
    let (source, ordered) = (["$all", "$ce-s"][random.usize(..2)], seed.is_multiple_of(2));
    let settings = Settings {
        ordered,
        strategy: STRATEGIES[random.usize(..3)],
        retries: random.u32(..3),
        backoff_ms: random.u32(..3),
        checkpoint_after_ms: random.u32(..5),
        checkpoint_min: random.u32(..20),
        ..Settings::default()
    };
    world.create(source, settings).await;
    let mut judge = Judge { ordered, ..Judge::default() };
    let mut members: Vec<(Member, Vec<Message>)> = Vec::new();
    for _ in 0..600 {
        match random.u32(..100) {
            0 => {
                world.crash();
                members.clear();
            }
            1..4 => world.group(source).consumer().control(Control::Replay { stop_at: None }).await.unwrap(),
            4..6 if !members.is_empty() => drop(members.remove(random.usize(..members.len()))),
            6..20 => {
                let streams: Vec<_> =
                    (0..random.usize(1..6)).map(|_| format!("s-{}", random.usize(..8))).collect();
                world.append(&streams);
                streams.into_iter().for_each(|stream| *judge.written.entry(stream).or_default() += 1);
            }
            roll if members.is_empty() || roll < 23 => {
                members.push((join(&world.group(source), random.usize(1..6)), Vec::new()))
            }
            _ => {
                let index = random.usize(..members.len());
                let (member, held) = &mut members[index];
                if held.is_empty() {
                    *held = poll(member).await;
                    held.iter().for_each(|message| judge.see(message));
                    continue;
                }
                let message = held.swap_remove(random.usize(..held.len()));
                match random.u32(..10) {
                    0 => answer(member, &message, Verdict::Park("")),
                    1 | 2 => answer(member, &message, Verdict::Retry("")),
                    _ => judge.ack(member, &message),
                }
            }
        }
    }

    members.clear();
    let group = world.group(source);
    let member = join(&group, 100);
    while status(group.consumer()).lag + status(group.consumer()).parked > 0 {
        group.consumer().control(Control::Replay { stop_at: None }).await.unwrap();
        for message in poll(&member).await {
            judge.see(&message);
            judge.ack(&member, &message);
        }
    }
    let written: BTreeSet<_> =
        judge.written.iter().flat_map(|(stream, len)| places(stream, 0..*len)).collect();
    assert_eq!(judge.acked, written);
}

#[test]
fn no_event_is_lost_and_an_ordered_group_never_lets_one_overtake() {
    let seeds = match std::env::var("ANNALS_TEST_SEED") {
        Ok(seed) => seed.parse().map(|seed| seed..seed + 1).unwrap(),
        Err(_) => 0..if std::env::var_os("ANNALS_TEST_LONG").is_some() { 200 } else { 16 },
    };
    for seed in seeds {
        println!("ANNALS_TEST_SEED={seed}");
        run(play(seed));
    }
}
