//! A partitioned JavaScript fold as a projection, beside the same script in Node over the official client.
//!
//! Each round folds a stored log from its start. A projection's time runs from the request that makes it until its
//! last state is durable. Node keeps its states in memory only, and its start-up is not counted.

use std::collections::HashMap;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use crate::Args;
use crate::contenders::{Http, Reading};
use crate::data::Log;
use crate::report::{Goal, Row};
use crate::servers::{self, Server};
use crate::work;

const PROJECTION: &str = "Annals projection";
const LINKING: &str = "Annals projection that also links";
const ONE_OFF: &str = "Annals one-off query";
const SUBSCRIPTIONS: [&str; 2] = ["Node subscribed to $ce-", "Node subscribed to $all"];
const READ: &str = "Node reading $all";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fold.projection.js");
const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/node/fold-peer.js");

#[derive(Debug, Default, Deserialize, PartialEq)]
struct State {
    events: u64,
    cents: u64,
    last: String,
}

#[derive(Deserialize)]
struct Partition {
    partition: String,
    result: State,
}

pub async fn measure(args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, log) in [("fold-usual", Log::of(args.events / 2, 20)), ("fold-wide", Log::of(args.events, 2))]
    {
        if args.wants_row(name) {
            rows.extend(measure_log(args, name, log).await?);
        }
    }
    Ok(rows)
}

async fn measure_log(args: &Args, name: &str, log: Log) -> Result<[Row; 2]> {
    let folder = servers::scratch(args)?;
    let annals = Server::annals(args, folder.path())?;
    let http =
        Http { port: annals.port, folder: folder.path().into(), reading: Reading::Fields, login: None };
    eprintln!("Loading {} events in {} streams", log.events(), log.streams);
    work::load(&http, log).await?;
    let (expected, head) = (expected(log)?, log.events() + 1);

    let (mut row, mut memory) = (Row::new(name, "events/s"), Row::new(format!("{name} peak memory"), "MB"));
    for round in 0..args.rounds {
        let contenders = [PROJECTION, SUBSCRIPTIONS[0], LINKING, SUBSCRIPTIONS[1], ONE_OFF, READ];
        for (n, name) in contenders.into_iter().enumerate().filter(|(_, name)| args.wants_contender(name)) {
            rustix::fs::sync();
            let (seconds, partitions) = match name {
                PROJECTION | LINKING => {
                    project(&http, &format!("p{round}_{n}"), name == LINKING, head).await?
                }
                ONE_OFF => query(&http).await?,
                READ => in_node(annals.port, log, "read")?,
                _ => in_node(annals.port, log, if name == SUBSCRIPTIONS[0] { "category" } else { "all" })?,
            };
            let states: HashMap<_, _> =
                partitions.into_iter().map(|one| (one.partition, one.result)).collect();
            ensure!(states == expected, "{name} has the wrong states");
            row.record(name, log.events() as f64 / seconds);
            if (round, name) == (0, PROJECTION) {
                memory.record(name, annals.peak_memory()?);
            }
        }
    }
    for (name, goal) in [(PROJECTION, Goal::AtLeast(3.0)), (LINKING, Goal::None), (ONE_OFF, Goal::None)] {
        row.hold(name, &SUBSCRIPTIONS, goal);
    }
    Ok([row, memory])
}

/// What the script computes, worked out without it.
fn expected(log: Log) -> Result<HashMap<String, State>> {
    #[derive(Deserialize)]
    struct Order {
        items: Vec<Item>,
    }
    #[derive(Deserialize)]
    struct Item {
        quantity: u64,
        price: f64,
    }

    let mut states = HashMap::<String, State>::new();
    for event in (0..log.events()).map(|n| log.event(n)) {
        let (state, order) =
            (states.entry(event.stream).or_default(), serde_json::from_str::<Order>(event.sample.data())?);
        state.events += 1;
        state.cents +=
            order.items.iter().map(|item| (item.price * 100.0).round() as u64 * item.quantity).sum::<u64>();
        event.sample.event_type().clone_into(&mut state.last);
    }
    Ok(states)
}

async fn project(http: &Http, name: &str, links: bool, head: u64) -> Result<(f64, Vec<Partition>)> {
    let mut script = std::fs::read_to_string(SCRIPT)?;
    if links {
        script =
            script.replace("state.events += 1;", &format!("state.events += 1; linkTo('{name}', event);"));
    }
    let (started, consumer) = (Instant::now(), format!("/v1/consumers/projection/{name}"));
    http.text("/v1/definitions".into(), Some(json!({"files": {format!("{name}.projection.js"): script}})))
        .await?;
    http.text(format!("{consumer}?position={head}&wait=5m"), None).await?;
    let seconds = started.elapsed().as_secs_f64();
    let results = http.text(format!("/v1/projections/{name}/results"), None).await?;
    http.text(format!("{consumer}/pause"), Some(json!({}))).await?;
    Ok((seconds, results.lines().map(serde_json::from_str).collect::<Result<_, _>>()?))
}

async fn query(http: &Http) -> Result<(f64, Vec<Partition>)> {
    #[derive(Deserialize)]
    struct Answer {
        results: Vec<Partition>,
    }

    let (started, body) = (Instant::now(), json!({"script": std::fs::read_to_string(SCRIPT)?}));
    let answer = http.text("/v1/projections/run".into(), Some(body)).await?;
    Ok((started.elapsed().as_secs_f64(), serde_json::from_str::<Answer>(&answer)?.results))
}

fn in_node(port: u16, log: Log, source: &str) -> Result<(f64, Vec<Partition>)> {
    let ran = Command::new("node")
        .args([PEER, &port.to_string(), SCRIPT, &log.events().to_string(), source])
        .output()?;
    ensure!(ran.status.success(), "Node failed: {}", String::from_utf8_lossy(&ran.stderr));
    let mut lines = str::from_utf8(&ran.stdout)?.lines();
    let seconds = lines.next().context("Node printed nothing")?.parse()?;
    Ok((seconds, lines.map(serde_json::from_str).collect::<Result<_, _>>()?))
}
