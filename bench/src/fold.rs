//! A partitioned JavaScript fold as a projection, beside the same script in Node over the official client.
//!
//! Each round folds a stored log from its start. A projection's time runs from the request that makes it until its
//! last state is durable. Node keeps its states in memory only, and its start-up is not counted.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;

use crate::Args;
use crate::contenders::Http;
use crate::data::Log;
use crate::report::{Goal, Row};
use crate::servers::{self, Server};
use crate::totals::{self, IN_NODE, Totals};
use crate::work;

const PROJECTION: &str = "Annals projection";
const LINKING: &str = "Annals projection that also links";
const ONE_OFF: &str = "Annals one-off query";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fold.projection.js");

#[derive(Deserialize)]
struct Partition {
    partition: String,
    result: Totals,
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
    let http = Http::plain(annals.port, folder.path().into());
    eprintln!("Loading {} events in {} streams", log.events(), log.streams);
    work::load(&http, log).await?;
    let (expected, head) = (totals::expected(log), log.events() + 1);
    let peers = IN_NODE.map(|(name, _)| name);

    let (mut row, mut memory) = (Row::new(name, "events/s"), Row::new(format!("{name} peak memory"), "MB"));
    for round in 0..args.rounds {
        let contenders = [PROJECTION, peers[0], LINKING, peers[1], ONE_OFF, peers[2]];
        for (n, name) in contenders.into_iter().enumerate().filter(|(_, name)| args.wants_contender(name)) {
            rustix::fs::sync();
            let (seconds, partitions) = match name {
                PROJECTION | LINKING => {
                    project(&http, &format!("p{round}_{n}"), name == LINKING, head).await?
                }
                ONE_OFF => query(&http).await?,
                _ => totals::in_node(name, ("fold.js", SCRIPT), annals.port, log, folder.path())?,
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
        row.hold(name, &peers[..2], goal);
    }
    Ok([row, memory])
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
