//! Process analysis, beside pm4py with the log already in a data frame.
//!
//! Annals is timed over HTTP, from the log on disk, and also works out variants, case durations and percentiles.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;

use crate::contenders::Http;
use crate::data::Sample;
use crate::report::{Goal, Row};
use crate::servers::{self, Server};
use crate::{Args, peer};

const ANNALS: &str = "Annals";
const MAP: &str = "Annals with the picture";
const PM4PY: &str = "pm4py";
const PM4PY_ALL: &str = "pm4py with variants and durations";
const ACTIVITIES: u64 = 20;

#[derive(Deserialize)]
struct Edge {
    from: String,
    to: String,
    count: u64,
    mean_seconds: f64,
}

struct Step {
    millisecond: i64,
    case: u64,
    activity: u64,
}

/// Counts and total milliseconds, by the names of two activities.
type Edges = BTreeMap<[String; 2], (u64, i64)>;

fn name(activity: u64) -> String {
    format!("Activity {activity}")
}

/// Cases of about ten steps that mostly go forwards. They overlap, and are in time order.
fn simulate(events: u64) -> (Vec<Step>, Edges) {
    let (mut random, mut steps, mut edges) = (fastrand::Rng::with_seed(1), Vec::new(), Edges::new());
    for case in 0.. {
        let (mut activity, mut millisecond) = (0, 1_700_000_000_000 + 10_000 * case as i64);
        steps.push(Step { millisecond, case, activity });
        while activity < ACTIVITIES - 3 {
            let next =
                if random.u8(..10) == 0 { activity.saturating_sub(1) } else { activity + random.u64(1..4) };
            let wait = random.i64(1..86_400_000);
            let (count, total) = edges.entry([activity, next].map(name)).or_default();
            (*count, *total, activity, millisecond) = (*count + 1, *total + wait, next, millisecond + wait);
            steps.push(Step { millisecond, case, activity });
        }
        if steps.len() as u64 >= events {
            break;
        }
    }
    steps.sort_by_key(|step| step.millisecond);
    (steps, edges)
}

pub async fn measure(args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, events, goal) in [
        ("process-usual", args.events / 2, Goal::AtLeast(5.0)),
        ("process-small", args.events / 200, Goal::None),
    ] {
        if args.wants_row(name) {
            rows.push(measure_log(args, name, events, goal).await?);
        }
    }
    Ok(rows)
}

async fn measure_log(args: &Args, title: &str, events: u64, goal: Goal) -> Result<Row> {
    let (folder, (steps, expected)) = (servers::scratch(args)?, simulate(events));
    let annals = Server::annals(args, &folder.path().join("annals"))?;
    let (http, file) = (Http::plain(annals.port, folder.path().into()), folder.path().join("log.csv"));
    let mut csv = "case:concept:name,concept:name,time:timestamp\n".to_owned();
    for steps in steps.chunks(1000) {
        let mut events = Vec::new();
        for &Step { millisecond, case, activity } in steps {
            writeln!(csv, "case-{case},{},{millisecond}", name(activity))?;
            events.push(json!({
                "stream": format!("order-{case}"), "correlation": format!("case-{case}"), "type": name(activity),
                "time": annals_store::Timestamp::from_millisecond(millisecond)?.to_string(), "data": Sample(case).raw(),
            }));
        }
        http.text("/v1/events".into(), Some(json!({ "events": events }))).await?;
    }
    std::fs::write(&file, csv)?;
    rustix::fs::sync();

    let mut row = Row::new(title, "events/s");
    for name in
        (0..args.rounds).flat_map(|_| [ANNALS, PM4PY, MAP, PM4PY_ALL]).filter(|it| args.wants_contender(it))
    {
        let started = Instant::now();
        let (seconds, edges): (_, Vec<Edge>) = match name {
            ANNALS => {
                let mut answer = http.get_json("/v1/process?category=order".into()).await?;
                (started.elapsed().as_secs_f64(), serde_json::from_value(answer["edges"].take())?)
            }
            MAP => {
                let map = http.text("/v1/process?category=order&format=svg".into(), None).await?;
                row.record(name, steps.len() as f64 / started.elapsed().as_secs_f64());
                ensure!(
                    map.contains(&format!(" of {} paths", expected.len())),
                    "the map has the wrong paths"
                );
                continue;
            }
            _ => peer::run(peer::python(args, "mining.py").arg(&file).arg(if name == PM4PY {
                "map"
            } else {
                "all"
            }))?,
        };
        let total = |edge: &Edge| (edge.mean_seconds * 1e3 * edge.count as f64).round() as i64;
        let found: Edges =
            edges.iter().map(|it| ([it.from.clone(), it.to.clone()], (it.count, total(it)))).collect();
        ensure!(found == expected, "{name} has the wrong edges");
        row.record(name, steps.len() as f64 / seconds);
    }
    row.hold(ANNALS, &[PM4PY], goal);
    row.hold(MAP, &[PM4PY], Goal::None);
    Ok(row)
}
