//! Read models: rebuilds beside the same script in Node, an append with a fresh view, and rates of queries.
//!
//! A rebuild's time runs from the request that defines the model until it has committed the log's last event.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::contenders::{Check, Connection, Http, Stream};
use crate::data::Log;
use crate::report::{Goal, Row};
use crate::servers::{self, Server};
use crate::totals::{self, IN_NODE, Order, Totals};
use crate::{Args, work};

const TABLE: &str = "Annals table";
const SEARCHED: &str = "Annals table with search";
const GRAPH: &str = "Annals graph";
const POSTGRES: &str = "Annals into PostgreSQL";
const ALONE: &str = "Append alone";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/orders.model.js");
const READERS: usize = 16;

#[derive(Deserialize)]
struct Answer<T> {
    rows: Vec<T>,
}

#[derive(Deserialize)]
struct Line {
    id: String,
    #[serde(flatten)]
    totals: Totals,
}

pub async fn measure(args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let [_, subscribed, reading] = IN_NODE.map(|(name, _)| name);
    for (name, log, contenders) in [
        ("model-usual", Log::of(args.events / 4, 20), &[TABLE, subscribed, SEARCHED, reading, POSTGRES][..]),
        ("model-wide", Log::of(args.events / 4, 2), &[TABLE, reading, SEARCHED]),
        ("model-graph", Log::of(args.events / 20, 4), &[GRAPH]),
    ] {
        if args.wants_row(name) {
            rows.extend(rebuilds(args, name, log, contenders).await?);
        }
    }
    if args.wants_row("model-fresh") {
        rows.extend(fresh_views(args).await?);
    }
    Ok(rows)
}

/// A server with no models, and the PostgreSQL that it knows as `far`.
struct Site {
    http: Http,
    _servers: [Server; 2],
    folder: tempfile::TempDir,
}

impl Site {
    fn start(args: &Args) -> Result<Self> {
        let folder = servers::scratch(args)?;
        let (postgres, data) =
            (Server::postgres(args, &folder.path().join("postgres"))?, folder.path().join("annals"));
        let config =
            format!("[connections.far]\nurl = 'postgres://postgres@127.0.0.1:{}/postgres'", postgres.port);
        let annals = Server::annals_with_config(args, &data, &config)?;
        Ok(Self { http: Http::plain(annals.port, data), _servers: [annals, postgres], folder })
    }

    /// Returns once the model, whose name is `m`, has caught up.
    async fn define(&self, contender: &str) -> Result<()> {
        let with =
            |key: &str| include_str!("../orders.model.js").replace("  on: {", &format!("  {key},\n  on: {{"));
        let text = match contender {
            SEARCHED => with("search: { orders: ['customer'] }"),
            POSTGRES => with("into: { connection: 'far' }"),
            GRAPH => include_str!("../graph.model.js").to_owned(),
            _ => include_str!("../orders.model.js").to_owned(),
        };
        self.http.text("/v1/definitions".into(), Some(json!({"files": {"m.model.js": text}}))).await?;
        self.http.text("/v1/models/m/views/one?id=&_wait=5m".into(), None).await.map(drop)
    }

    async fn remove(&self) -> Result<()> {
        self.http.delete("/v1/definitions/model/m?output=true".into()).await
    }
}

async fn rebuilds(args: &Args, name: &str, log: Log, contenders: &[&'static str]) -> Result<[Row; 2]> {
    let site = Site::start(args)?;
    eprintln!("Loading {} events in {} streams", log.events(), log.streams);
    work::load(&site.http, log).await?;
    let (expected, peers) = (totals::expected(log), IN_NODE.map(|(name, _)| name));

    let mut built = Row::new(format!("{name} rebuild"), "events/s");
    let mut asked = Row::new(format!("{name} queries, {READERS} readers"), "queries/s");
    for _ in 0..args.rounds {
        for contender in contenders.iter().copied().filter(|name| args.wants_contender(name)) {
            rustix::fs::sync();
            let (seconds, lines): (f64, Vec<Line>) = if peers.contains(&contender) {
                totals::in_node(contender, ("model.js", SCRIPT), site.http.port, log, site.folder.path())?
            } else {
                let started = Instant::now();
                site.define(contender).await?;
                let seconds = started.elapsed().as_secs_f64();
                asked.record(contender, queries(args, &site.http, contender, log).await?);
                let all =
                    site.http.text("/v1/models/m/views/all?_limit=1000000&_timeout=1m".into(), None).await?;
                site.remove().await?;
                (seconds, serde_json::from_str::<Answer<Line>>(&all)?.rows)
            };
            let found: HashMap<_, _> = lines.into_iter().map(|line| (line.id, line.totals)).collect();
            ensure!(found == expected, "{contender} has the wrong rows");
            built.record(contender, log.events() as f64 / seconds);
        }
    }
    for (name, goal) in [(TABLE, Goal::AtLeast(2.0)), (SEARCHED, Goal::None), (POSTGRES, Goal::None)] {
        built.hold(name, &peers, goal);
    }
    Ok([built, asked])
}

/// A table is asked for one row, a search for six letters of a customer, and a graph for an order's customer's others.
async fn queries(args: &Args, http: &Http, contender: &'static str, log: Log) -> Result<f64> {
    let mut orders = HashMap::<String, Vec<String>>::new();
    for event in (0..log.events()).map(|n| log.event(n)).filter(|event| event.revision == 0) {
        orders.entry(Order::of(event.sample).customer).or_default().push(event.stream);
    }
    let customers: Vec<_> =
        orders.iter().map(|(customer, orders)| (customer.to_lowercase(), orders.len())).collect();
    let hits = |part: &str| {
        customers.iter().filter(|(customer, _)| customer.contains(part)).map(|(_, count)| count).sum()
    };
    let question = |(customer, orders): (String, Vec<String>)| match contender {
        SEARCHED => (
            format!("/v1/models/m/search?_limit=1000&q={}", &customer[3..9]),
            hits(&customer[3..9].to_lowercase()),
        ),
        GRAPH => (format!("/v1/models/m/views/siblings?id={}", orders[0]), orders.len() - 1),
        _ => (format!("/v1/models/m/views/one?id={}", orders[fastrand::usize(..orders.len())]), 1),
    };
    let questions: Rc<[_]> = orders.into_iter().map(question).collect();
    let connections = try_join_all((0..READERS).map(|_| http.open())).await?;
    let started = Instant::now();
    let readers = connections.into_iter().map(|mut connection| {
        let questions = questions.clone();
        async move {
            let mut count = 0;
            while started.elapsed() < args.seconds {
                let (path, rows) = &questions[fastrand::usize(..questions.len())];
                let answer: Answer<serde::de::IgnoredAny> = connection.get(path.clone()).await?;
                ensure!(answer.rows.len() == *rows, "{path} has {} rows, and not {rows}", answer.rows.len());
                count += 1;
            }
            Ok(count)
        }
    });
    Ok(try_join_all(readers).await?.into_iter().sum::<u32>() as f64 / started.elapsed().as_secs_f64())
}

/// One client appends and then reads that stream's row, with no pause. An append alone is timed with no model there.
async fn fresh_views(args: &Args) -> Result<[Row; 2]> {
    let mut rows = ["p50", "p99"].map(|which| Row::new(format!("model-fresh {which}"), "ms"));
    for _ in 0..args.rounds {
        for contender in
            [ALONE, TABLE, SEARCHED, GRAPH, POSTGRES].into_iter().filter(|name| args.wants_contender(name))
        {
            let site = Site::start(args)?;
            work::load(&site.http, Log::of(20_000, 20)).await?;
            if contender != ALONE {
                site.define(contender).await?;
            }
            rustix::fs::sync();
            let (mut connection, mut times, end) =
                (site.http.open().await?, Vec::new(), Instant::now() + args.seconds);
            while Instant::now() < end {
                let mut stream = Stream { name: format!("order-new{}", times.len()), len: 0, position: None };
                for sample in 0..10 {
                    let started = Instant::now();
                    connection.append(&mut stream, sample..sample + 1, Check::Revision).await?;
                    if contender != ALONE {
                        let answer: Answer<Value> =
                            connection.get(format!("/v1/models/m/views/one?id={}", stream.name)).await?;
                        ensure!(answer.rows == [json!({"events": stream.len})], "the view is stale");
                    }
                    times.push(started.elapsed().as_secs_f64() * 1e3);
                }
            }
            rows.iter_mut().zip(work::percentiles(times)).for_each(|(row, time)| row.record(contender, time));
        }
    }
    rows[0].hold(TABLE, &[ALONE], Goal::AtMost(2.5));
    [SEARCHED, GRAPH, POSTGRES].into_iter().for_each(|name| rows[0].hold(name, &[ALONE], Goal::None));
    Ok(rows)
}
