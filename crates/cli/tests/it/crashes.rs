//! A real server, killed again and again under concurrent writers.
//!
//! A plain `kill -9` leaves the kernel's cache intact, and would not notice a missing sync. So most runs preload
//! `unreliable_disk.c`, under which a kill loses all that was not synced.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::server::{Server, sized};

const WRITERS: usize = 8;

static UNRELIABLE_DISK: LazyLock<String> = LazyLock::new(|| {
    let library = format!("{}/unreliable_disk.so", env!("CARGO_TARGET_TMPDIR"));
    let (source, built) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/unreliable_disk.c"),
        format!("{library}.{}", std::process::id()),
    );
    let arguments = ["-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-Werror", "-o", &built, source];
    assert!(Command::new("cc").args(arguments).status().unwrap().success());
    std::fs::rename(built, &library).unwrap();
    library
});

/// The environment under which a kill loses all that was not synced.
pub fn unreliable_disk() -> [(&'static str, &'static str); 1] {
    [("LD_PRELOAD", &UNRELIABLE_DISK)]
}

/// A writer's nth append: a few events, over its own stream and a shared one. It is the same each time it is sent.
fn batch(writer: usize, n: u64) -> Vec<Value> {
    let event = |i: u64| {
        let stream = if i.is_multiple_of(2) { format!("writer-{writer}") } else { "shared-1".to_owned() };
        let id = Uuid::from_u64_pair(writer as u64 + 1, n << 8 | i);
        json!({"stream": stream, "type": "Wrote", "id": id, "data": {"writer": writer, "n": n, "pad": "x".repeat((n * 97 % 900) as usize)}})
    };
    (0..2 + n % 5).map(event).collect()
}

/// Each writer appends from where it left off, until the server fails it or `meanwhile` has stopped the server.
fn write(server: &Server, acknowledged: &[AtomicU64; WRITERS], meanwhile: impl FnOnce()) {
    thread::scope(|threads| {
        for (writer, count) in acknowledged.iter().enumerate() {
            threads.spawn(move || {
                let body = || json!({"events": batch(writer, count.load(Ordering::Relaxed))}).to_string();
                while server
                    .try_send("POST", "/v1/events", &[], body().as_bytes())
                    .is_ok_and(|answer| answer.status == 200)
                {
                    count.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        meanwhile();
    });
}

/// Every acknowledged append is there once, whole and in order. One more from each writer may be, if whole.
fn check(server: &Server, after: u64, acknowledged: &[AtomicU64; WRITERS]) -> Result<(), String> {
    let answer = server
        .try_send("GET", &format!("/v1/events?after={after}"), &[], &[])
        .map_err(|error| error.to_string())?;
    let events = crate::server::json_lines(&answer.body);
    let (mut stored, mut revisions) = ([0; WRITERS], BTreeMap::new());
    let mut rest = &events[..];
    while let Some(first) = rest.first() {
        let writer = first["data"]["writer"].as_u64().ok_or("the log cannot be read")? as usize;
        let wanted = batch(writer, stored[writer]);
        let whole = rest.split_off(..wanted.len()).ok_or("an append is stored in part")?;
        if !whole
            .iter()
            .zip(&wanted)
            .all(|(got, wanted)| ["id", "stream", "data"].iter().all(|key| got[key] == wanted[key]))
        {
            return Err(format!(
                "append {} of writer {writer} is altered, repeated or missing",
                stored[writer]
            ));
        }
        stored[writer] += 1;
    }
    for (event, position) in events.iter().zip(after + 1..) {
        let next: &mut u64 = revisions.entry(event["stream"].to_string()).or_default();
        assert_eq!((&event["position"], &event["revision"]), (&json!(position), &json!(*next)));
        *next += 1;
    }
    for (writer, stored) in stored.into_iter().enumerate() {
        let acknowledged = acknowledged[writer].load(Ordering::Relaxed);
        if !(acknowledged..=acknowledged + 1).contains(&stored) {
            return Err(format!(
                "writer {writer} was told of {acknowledged} appends, and {stored} are stored"
            ));
        }
    }
    let indexed =
        server.get("/v1/streams/$ce-writer?limit=0").header("annals-revision").parse::<usize>().unwrap() + 1;
    assert_eq!(indexed, events.iter().filter(|event| event["stream"] != "shared-1").count());
    Ok(())
}

fn kill_repeatedly(server: &mut Server, environment: &[(&str, &str)], kills: u32) -> Result<(), String> {
    let after = server.get("/v1/events?limit=0").header("annals-position").parse().unwrap();
    let (acknowledged, mut random) =
        (<[AtomicU64; WRITERS]>::default(), fastrand::Rng::with_seed(kills.into()));
    for kill in 1..=kills {
        let total = || acknowledged.iter().map(|count| count.load(Ordering::Relaxed)).sum::<u64>();
        let enough = total() + random.u64(20..400);
        write(server, &acknowledged, || {
            (0..300_000)
                .take_while(|_| total() < enough)
                .for_each(|_| thread::sleep(Duration::from_micros(200)));
            server.signal(Signal::KILL);
        });
        assert!(total() >= enough, "the writers got nowhere");
        if !server.restart(environment) {
            return Err("the server did not come back".to_owned());
        }
        if kill == kills || kill.is_power_of_two() {
            check(server, after, &acknowledged)?;
        }
    }
    Ok(())
}

#[test]
fn every_acknowledged_append_survives_repeated_kills_and_none_is_in_part() {
    kill_repeatedly(&mut Server::start(), &[], sized(10, 100)).unwrap();
}

#[test]
fn every_acknowledged_append_survives_kills_that_lose_unsynced_writes() {
    let environment = unreliable_disk();
    kill_repeatedly(&mut Server::start_with(&environment), &environment, sized(30, 300)).unwrap();
}

#[test]
fn the_kill_test_fails_when_syncs_do_nothing() {
    let mut server = Server::start();
    assert!(server.restart(&[("LD_PRELOAD", &UNRELIABLE_DISK), ("ANNALS_TEST_NO_SYNC", "1")]));
    let fault = kill_repeatedly(&mut server, &[], 1).unwrap_err();
    assert!(fault.contains("are stored"), "{fault}");
}

#[test]
fn a_large_store_that_is_killed_under_load_comes_back_whole() {
    let (mut server, batches) = (Server::start(), sized(30, 1000));
    for n in 0..batches {
        let events: Vec<_> = (0..10_000)
            .map(|i| json!({"stream": format!("old-{}", n * 1000 + i % 1000), "type": "T"}))
            .collect();
        server.post("/v1/events", json!({ "events": events })).ok();
    }
    kill_repeatedly(&mut server, &[], 3).unwrap();
    assert_eq!(
        server.get("/v1/streams/$ce-old?limit=0").header("annals-revision"),
        (batches * 10_000 - 1).to_string()
    );
    assert!(
        (0..batches)
            .all(|n| server.events(&format!("/v1/streams/old-{}", n * 1001 % (batches * 1000))).len() == 10)
    );
}

#[test]
fn a_full_disk_is_reported_and_a_restart_with_room_needs_no_repair() {
    let mut server =
        Server::start_with(&[("LD_PRELOAD", &UNRELIABLE_DISK), ("ANNALS_TEST_DISK_BYTES", "3000000")]);
    let acknowledged = Default::default();
    write(&server, &acknowledged, || {});
    server.post("/v1/streams/a", json!({"events": [{"type": "T"}]})).problem(503, &["No space left", ".log"]);
    server.get("/health/live").problem(503, &["No space left"]);
    check(&server, 1, &acknowledged).unwrap();

    assert!(server.restart(&[]));
    check(&server, 1, &acknowledged).unwrap();
    server.append("a", &["T"]);
}
