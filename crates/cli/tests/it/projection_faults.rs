//! Projections under bad scripts, and on a server that is killed and loses what it has not synced.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::crashes::unreliable_disk;
use crate::server::{Server, assert_says, each, sized};

#[test]
fn a_bad_script_faults_only_its_own_projection_which_goes_on_once_fixed() {
    let script = |fault| {
        format!(
            "fromAll().when({{\n $init: () => [],\n $any(seen, e) {{ seen.push(e.eventType); if (e.eventType === 'Bad') {{ {fault} }} }} }})"
        )
    };
    let faults = [
        ("loop", "while (true) {}", "more than 250 ms"),
        ("hog", "const all = []; while (true) all.push(new ArrayBuffer(1 << 26))", "256 MiB of memory"),
        // The engine does not look at the time inside such a call.
        ("builtin", "Array.prototype.reverse.call({ length: 2 ** 53 - 1 })", "more than 250 ms"),
        ("stack", "(function deep() { deep() })()", "stack"),
        ("throw", "throw new Error('no such card')", "Error: no such card"),
    ];
    let server = Server::start();
    for (name, fault, _) in [("good", "", "")].iter().chain(&faults) {
        server.write_file(&format!("app/{name}.projection.js"), script(*fault));
    }
    server.run(&["apply", "app", "--wait"]);
    server.append("s", &["First", "Bad", "Last"]);
    let state = |name: &str| server.get(&format!("/projection/{name}/state")).ok();
    for (name, _, cause) in faults {
        let statistics = server.settled(name);
        assert_eq!((&statistics["status"], state(name)), (&json!("Faulted"), json!(["First"])));
        assert_says(
            statistics["stateReason"].as_str().unwrap(),
            &[
                "event 1 of s, at position",
                &format!("{name}.projection.js:{}", if name == "builtin" { " " } else { "3: " }),
                cause,
            ],
        );
    }
    assert_eq!(server.settled("good")["status"], "Running");
    let waited = server.command(&["apply", "app/throw.projection.js", "--wait"]).output().unwrap();
    assert!(!waited.status.success() && String::from_utf8_lossy(&waited.stderr).contains("no such card"));

    faults.iter().for_each(|(name, ..)| server.write_file(&format!("app/{name}.projection.js"), script("")));
    server.run(&["apply", "app", "--wait"]);
    for name in ["good", "loop", "hog", "builtin", "stack", "throw"] {
        assert_eq!(state(name), json!(["First", "Bad", "Last"]), "{name}");
    }
}

const STREAMS: u64 = 37;
/// It dawdles, so that kills and stops find it at work.
const COUNTER: &str = "fromCategory('in').foreachStream().when({
    $init: () => ({ n: 0, sum: 0 }),
    T(s, e) {
        for (let i = 0; i < 2000; i++);
        s.n++; s.sum += e.data;
        emit('out-' + (e.data % 3), 'Counted', { input: e.data, n: s.n });
    } })";

#[test]
fn state_and_output_are_those_of_an_uninterrupted_run_through_stops_and_kills() {
    const EVENTS: u64 = 10_000;
    let (rounds, mut random) = (sized(20, 250), fastrand::Rng::with_seed(20));
    let mut server = Server::start_with(&unreliable_disk());
    server.project("continuous?name=p", COUNTER);
    let (mut shown, mut kills_at_work) = (0, 0);
    for round in 0..rounds {
        let inputs = round * EVENTS / rounds..(round + 1) * EVENTS / rounds;
        for chunk in inputs.collect::<Vec<_>>().chunks(random.usize(5..200)) {
            let events = chunk
                .iter()
                .map(|n| json!({"stream": format!("in-{}", n % STREAMS), "type": "T", "data": n}));
            server.post("/v1/events", json!({"events": events.collect::<Vec<_>>()})).ok();
        }
        match random.u8(..4) {
            0 => ["disable", "enable"].into_iter().for_each(|command| server.order("p", command)),
            1 => {}
            _ => {
                thread::sleep(Duration::from_micros(random.u64(..3000)));
                kills_at_work += u32::from(server.get("/v1/consumers/projection/p").ok()["lag"] != 0);
                server.signal(Signal::KILL);
                assert!(server.restart(&unreliable_disk()));
            }
        }
        let state = serde_json::from_str::<Value>(server.get("/projection/p/state?partition=in-0").text());
        let count = state.map_or(0, |state| state["n"].as_u64().unwrap());
        assert!(count >= shown, "a state went back from {shown} to {count}");
        shown = count;
    }
    assert!(kills_at_work > 0);
    assert_eq!(server.settled("p")["status"], "Running");

    let (mut states, mut emitted) = (BTreeMap::<String, [u64; 2]>::new(), [const { Vec::new() }; 3]);
    for input in 0..EVENTS {
        let [n, sum] = states.entry(format!("in-{}", input % STREAMS)).or_default();
        (*n, *sum) = (*n + 1, *sum + input);
        emitted[input as usize % 3].push(json!({"input": input, "n": n}));
    }
    let results = server.events("/v1/projections/p/results");
    let numbers = |row: &Value| ["n", "sum"].map(|key| row["result"][key].as_u64().unwrap());
    let found: BTreeMap<_, _> =
        results.iter().map(|row| (row["partition"].as_str().unwrap().to_owned(), numbers(row))).collect();
    assert_eq!((results.len(), found), (states.len(), states));
    for (n, expected) in emitted.iter().enumerate() {
        assert!(each(&server.events(&format!("/v1/streams/out-{n}")), "data") == json!(expected), "out-{n}");
    }
}

#[test]
fn a_reset_that_is_killed_halfway_is_finished() {
    const OUTPUTS: u64 = 30_000;
    let mut server = Server::start_with(&unreliable_disk());
    let events: Vec<_> = (0..OUTPUTS).map(|n| json!({"type": "T", "data": n})).collect();
    server.post("/v1/streams/in", json!({"events": events})).ok();
    server.project("continuous?name=p", "fromStream('in').whenAny((s, e) => linkTo('out-' + e.data, e))");
    let shown = |server: &Server| server.events("/v1/events?category=out").len() as u64;
    for _ in 0..sized(1, 10) {
        server.settled("p");
        assert_eq!(shown(&server), OUTPUTS);
        server.order("p", "disable");
        let head = server.head();
        thread::scope(|threads| {
            threads.spawn(|| server.try_send("POST", "/projection/p/command/reset", &[], b"").ok());
            while server.head() == head {}
            server.signal(Signal::KILL);
        });
        assert!(server.restart(&unreliable_disk()));
        assert_eq!(shown(&server), 0);
        server.order("p", "enable");
    }
}
