use annals_projections::{Spec, View};
use annals_store::{Append, NewEvent};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn no_result_depends_on_batches_or_restarts() {
    // Its state has all that JSON would change.
    const SCRIPT: &str = "fromCategory('in').foreachStream().when({
        $init: () => ({ seen: new Set(), items: [], ratio: 0, byName: [] }),
        T(s, e) {
            s.gap = s.last ? e.data * 1000 - s.last.getTime() : undefined;
            s.last = new Date(e.data * 1000);
            s.seen.add(e.data % 7);
            s.ratio += e.data % 11 === 0 ? undefined : 1;
            if (s.current) s.current.hits++;
            if (e.data % 3 === 0) s.items.push((s.current = { hits: 0, roll: Math.random(), at: Date.now() }));
            s.byName['k' + (e.data % 4)] = e.data;
            emit(OUT, 'Saw', { s, names: Object.keys(s.byName), nan: Number.isNaN(s.ratio) });
            if (e.data % 31 === 0) return null;
        } })";
    for seed in 0..5 {
        let (world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
        let mut broken = world.start("broken", &format!("OUT = 'a'; {SCRIPT}"));
        for _ in 0..60 {
            for _ in 0..random.u32(1..5) {
                world.append(&[(&format!("in-{}", random.u32(..3)), "T", &random.u32(1..500).to_string())]);
            }
            world.settle(&broken).unwrap();
            if random.bool() {
                broken = world.resume(broken.spec().clone());
            }
        }
        let whole = world.start("whole", &format!("OUT = 'b'; {SCRIPT}"));
        assert_eq!(world.results(&broken), world.results(&whole), "seed {seed}");
        assert_eq!(world.texts("a"), world.texts("b"), "seed {seed}");
        assert!(world.texts("a").len() >= 60);
    }
}

#[test]
fn a_large_state_costs_the_log_only_what_changes() {
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(1));
    let mut names = json!({});
    let mut rename = |count: usize| {
        let mut append = Append::new();
        for _ in 0..count {
            let (stream, name) =
                (format!("user-{}", random.u32(..20_000)), json!(random.u64(..).to_string()));
            append.push(&stream, &NewEvent::new("Named").json(name.to_string())).unwrap();
            names[stream] = name;
        }
        world.store.append(append).unwrap();
    };
    rename(10_000);
    let mut projection = world.start("p", "fromAll().when({ $init: () => ({ n: 0, names: {} }), Named(s, e) { s.n++; s.names[e.streamId] = e.data } })");
    for round in 0..150 {
        rename(1);
        world.settle(&projection).unwrap();
        if round % 40 == 0 {
            projection = world.resume(projection.spec().clone());
        }
    }
    let state = projection.view(View::State, "").unwrap().unwrap();
    assert_eq!(serde_json::from_str::<Value>(&state).unwrap(), json!({"n": 10_150, "names": names}));
    let records = world.read("$consumer-state-0-");
    let stored: usize = records.iter().map(|event| event.data().len()).sum();
    assert!(
        records.len() >= 150 && stored < 3 * state.len(),
        "{stored} bytes for a state of {}",
        state.len()
    );
}

#[test]
fn more_partitions_than_stay_in_memory_keep_their_states() {
    const PARTITIONS: u64 = 130_000;
    let world = World::new();
    for chunk in (0..2 * PARTITIONS).collect::<Vec<_>>().chunks(50_000) {
        let mut append = Append::new();
        chunk
            .iter()
            .for_each(|n| append.push("in", &NewEvent::new("T").json((n % PARTITIONS).to_string())).unwrap());
        world.store.append(append).unwrap();
    }
    let projection = world
        .start("p", "fromAll().partitionBy((e) => e.data).when({ $init: () => 0, T: (n, e) => n + e.data })");
    world.settle(&projection).unwrap();
    assert!(projection.cached() < PARTITIONS);
    let views = projection.views(View::State).unwrap().map(Result::unwrap);
    assert!(views.eq((0..PARTITIONS).map(|n| (n.to_string(), (2 * n).to_string()))));
}

#[test]
fn a_fault_deep_in_a_batch_keeps_all_before_it_and_a_fix_goes_on_from_there() {
    let world = World::new();
    let numbers: Vec<_> = (0..5000).map(|n| n.to_string()).collect();
    world.append(&numbers.iter().map(|n| ("in", "T", &**n)).collect::<Vec<_>>());
    for (fault, words) in [
        ("throw new Error('bad')", "p.projection.js:1: Error: bad"),
        ("s.big = 'x'.repeat(17 << 20)", "more than 16 MiB"),
    ] {
        let script = |fault| {
            format!(
                "fromAll().when({{ $init: () => ({{ n: 0 }}), T(s, e) {{ s.n++; if (e.data === 3333) {{ {fault} }} }} }})"
            )
        };
        let projection = world.start("p", &script(fault));
        let error = world.settle(&projection).unwrap_err();
        assert!(
            error.starts_with("event 3333 of in, at position 3334: ") && error.contains(words),
            "{error}"
        );
        assert_eq!(projection.view(View::State, "").unwrap().unwrap(), r#"{"n":3333}"#);
        let fixed = world.resume(Spec { text: script(""), ..projection.spec().clone() });
        assert_eq!(world.results(&fixed)[""], json!({"n": 5000}));
    }
}
