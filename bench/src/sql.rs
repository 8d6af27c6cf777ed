//! SQL, beside PostgreSQL with the same events as `jsonb`, and DuckDB on them as JSON Lines.
//!
//! All three read from memory: PostgreSQL from its buffers, and the others from the kernel's cache.

use std::collections::BTreeMap;
use std::path::Path;
use std::pin::pin;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tokio_postgres::Client;

use crate::contenders::{Check, Contender, Http, Postgres, Stream, postgres_client};
use crate::data::{Log, Sample, Tally};
use crate::report::{Goal, Row};
use crate::servers::{self, Server};
use crate::{Args, peer, work};

const ANNALS: &str = "Annals";
const OVER_HTTP: &str = "Annals HTTP";
const POSTGRES: &str = "PostgreSQL";
const DUCKDB: &str = "DuckDB";
const SMALL: &str = "A hundredth of the size";
const LARGE: &str = "Full size";

/// A query whose rows are a text, a count and a sum.
struct Grouping {
    name: &'static str,
    goal: Goal,
    /// The key and what is summed.
    sql: [&'static str; 2],
    /// The same for DuckDB, and the fields that it has to parse for them.
    duck: [&'static str; 3],
    of: fn(&Value) -> (&Value, i64),
}

const GROUPINGS: [Grouping; 3] = [
    Grouping {
        name: "sql-group-count",
        goal: Goal::AtLeast(2.0),
        sql: ["data->>'customer'", "0"],
        duck: ["data.customer", "0", "customer varchar"],
        of: |data| (&data["customer"], 0),
    },
    Grouping {
        name: "sql-group-sum",
        goal: Goal::AtLeast(2.0),
        sql: ["data->>'customer'", "100 * sum((data->'items'->0->>'price')::numeric)"],
        duck: [
            "data.customer",
            "100 * sum(data.items[1].price)",
            "customer varchar, items struct(price decimal(18,2))[]",
        ],
        of: |data| {
            (
                &data["customer"],
                data["items"][0]["price"].as_f64().map_or(0, |price| (price * 100.0).round() as i64),
            )
        },
    },
    Grouping {
        name: "sql-group-late-field",
        goal: Goal::AtLeast(2.0),
        sql: ["data->>'currency'", "0"],
        duck: ["data.currency", "0", "currency varchar"],
        of: |data| (&data["currency"], 0),
    },
];

struct Annals {
    _server: Server,
    http: Http,
    sql: Client,
    log: Log,
}

impl Annals {
    async fn load(args: &Args, folder: &Path, events: u64) -> Result<Self> {
        let (log, port) = (Log::of(events, 20), servers::free_port()?);
        let server = Server::annals_with_config(args, folder, &format!("sql_listen = '{port}'"))?;
        let http = Http::plain(server.port, folder.into());
        eprintln!("Loading {} events in {} streams", log.events(), log.streams);
        work::load(&http, log).await?;
        Ok(Self { _server: server, http, sql: postgres_client(port).await?, log })
    }

    async fn rows(&self, query: &str) -> Result<Vec<Value>> {
        let answer = self.http.text("/v1/sql".into(), Some(json!({ "query": query }))).await?;
        Ok(serde_json::from_value(serde_json::from_str::<Value>(&answer)?["rows"].take())?)
    }
}

pub async fn measure(args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let wants = |names: &[&str]| names.iter().any(|name| args.wants_row(name));
    if wants(&GROUPINGS.map(|it| it.name)) || wants(&["sql-rows", "sql-appends"]) {
        let folder = servers::scratch(args)?;
        let annals = Annals::load(args, &folder.path().join("annals"), args.events * 5 / 2).await?;
        rows.extend(beside_peers(args, &annals, folder.path()).await?);
        if args.wants_row("sql-appends") {
            rows.extend(appends(args, &annals).await?);
        }
    }
    if args.wants_row("sql-look-up") {
        rows.extend(look_ups(args).await?);
    }
    Ok(rows)
}

async fn beside_peers(args: &Args, annals: &Annals, folder: &Path) -> Result<Vec<Row>> {
    let (events, file) = (annals.log.events(), folder.join("events.jsonl"));
    let server = Server::postgres(args, &folder.join("postgres"))?;
    let postgres = postgres_client(server.port).await?;
    if args.wants_contender(POSTGRES) {
        let table = Postgres::open(server.port).await?;
        work::load(&table, annals.log).await?;
        postgres
            .batch_execute(
                "alter table events alter data type jsonb using data::jsonb; create extension pg_prewarm",
            )
            .await?;
        table.settle().await?;
        postgres.batch_execute("select pg_prewarm('events')").await?;
    }
    if args.wants_contender(DUCKDB) {
        let mut export = Command::new(&args.annals);
        export.args(["export", "--url", &format!("127.0.0.1:{}", annals.http.port), "--to"]).arg(&file);
        ensure!(export.stdout(Stdio::null()).status()?.success(), "the export failed");
    }
    rustix::fs::sync();

    let mut rows = Vec::new();
    for Grouping { name, goal, sql, duck, of } in GROUPINGS.into_iter().filter(|it| args.wants_row(it.name)) {
        let (mut expected, mut parsed) = (BTreeMap::<String, (i64, i64)>::new(), BTreeMap::new());
        for data in (0..events).map(|n| Sample(n).data()) {
            let (key, amount) =
                of(parsed.entry(data.as_ptr()).or_insert_with(|| data.parse().unwrap_or(Value::Null)));
            let (count, sum) =
                expected.entry(key.as_str().context("a key is no text")?.to_owned()).or_default();
            (*count, *sum) = (*count + 1, *sum + amount);
        }
        let query =
            |key, sum, from| format!("select {key}, count(*), ({sum})::bigint from {from} group by 1");
        let lines = format!("read_ndjson('{}', columns = {{data: 'struct({})'}})", file.display(), duck[2]);
        let mut row = Row::new(name, "events/s");
        for name in
            (0..args.rounds).flat_map(|_| [ANNALS, POSTGRES, DUCKDB]).filter(|it| args.wants_contender(it))
        {
            let (started, client) = (Instant::now(), if name == ANNALS { &annals.sql } else { &postgres });
            let (seconds, found): (_, Vec<(String, i64, i64)>) = match name {
                DUCKDB => peer::run(peer::python(args, "duck.py").arg(query(duck[0], duck[1], &*lines)))?,
                _ => {
                    let found = client.query(&query(sql[0], sql[1], "events"), &[]).await?;
                    (
                        started.elapsed().as_secs_f64(),
                        found.iter().map(|it| (it.get(0), it.get(1), it.get(2))).collect(),
                    )
                }
            };
            let found: BTreeMap<_, _> =
                found.into_iter().map(|(key, count, sum)| (key, (count, sum))).collect();
            ensure!(found == expected, "{name} has the wrong groups");
            row.record(name, events as f64 / seconds);
        }
        row.hold(ANNALS, &[POSTGRES, DUCKDB], goal);
        rows.push(row);
    }
    if args.wants_row("sql-rows") {
        rows.push(many_rows(args, annals, &postgres).await?);
    }
    Ok(rows)
}

/// A fifth of the events, sent to the client in order.
async fn many_rows(args: &Args, annals: &Annals, postgres: &Client) -> Result<Row> {
    let (count, mut row) = (annals.log.events() / 5, Row::new("sql-rows", "rows/s"));
    let query = format!(
        "select type, data->>'order' as data, position, stream, recorded from events order by position limit {count}"
    );
    let mut expected = Tally::default();
    (0..count)
        .map(Sample)
        .for_each(|it| expected.add(it.event_type(), &it.data().as_bytes()[10..26].repeat(2)));
    for name in
        (0..args.rounds).flat_map(|_| [ANNALS, POSTGRES, OVER_HTTP]).filter(|it| args.wants_contender(it))
    {
        let (started, mut tally) = (Instant::now(), Tally::default());
        let mut add = |event_type: &str, order: &str| tally.add(event_type, order.repeat(2).as_bytes());
        if name == OVER_HTTP {
            #[derive(serde::Deserialize)]
            struct Line<'a> {
                r#type: &'a str,
                data: &'a str,
            }

            let answer = annals.http.text("/v1/sql".into(), Some(json!({ "query": query }))).await?;
            for line in answer.lines().filter_map(|line| line.strip_prefix([' ', ','])) {
                let Line { r#type, data } = serde_json::from_str(line)?;
                add(r#type, data);
            }
        } else {
            let mut rows =
                pin!(if name == ANNALS { &annals.sql } else { postgres }.query_raw(&query, [""; 0]).await?);
            while let Some(row) = rows.try_next().await? {
                add(row.get(0), row.get(1));
            }
        }
        ensure!(tally == expected, "{name} has the wrong rows");
        row.record(name, count as f64 / started.elapsed().as_secs_f64());
    }
    [ANNALS, OVER_HTTP].into_iter().for_each(|name| row.hold(name, &[POSTGRES], Goal::None));
    Ok(row)
}

/// One writer's appends, a millisecond apart, with the server otherwise idle and while it scans on every core.
async fn appends(args: &Args, annals: &Annals) -> Result<[Row; 2]> {
    const ALONE: &str = "Alone";
    const SCANNING: &str = "During full scans";

    let mut rows = [Row::new("sql-appends p50", "ms"), Row::new("sql-appends p99", "ms")];
    let (mut writer, mut stream) =
        (annals.http.connect().await?, Stream { name: "cart-1".into(), len: 0, position: None });
    for name in (0..args.rounds).flat_map(|_| [ALONE, SCANNING]) {
        let end = Instant::now() + args.seconds * 2;
        let scanning = async {
            while name == SCANNING && Instant::now() < end {
                let found =
                    annals.rows("select data->>'currency', count(*) as n from events group by 1").await?;
                ensure!(found[0]["n"].as_u64() >= Some(annals.log.events()), "a scan has missed events");
            }
            Ok(())
        };
        let appending = async {
            let mut times = Vec::new();
            while Instant::now() < end {
                tokio::time::sleep(Duration::from_millis(1)).await;
                let (sample, started) = (stream.len, Instant::now());
                writer.append(&mut stream, sample..sample + 1, Check::Revision).await?;
                times.push(started.elapsed().as_secs_f64() * 1e3);
            }
            Ok(times)
        };
        let ((), times) = tokio::try_join!(scanning, appending)?;
        rows.iter_mut().zip(work::percentiles(times)).for_each(|(row, time)| row.record(name, time));
    }
    rows.iter_mut().for_each(|row| row.hold(SCANNING, &[ALONE], Goal::None));
    Ok(rows)
}

/// The median time for the events of a random stream, and for the last events of the log.
async fn look_ups(args: &Args) -> Result<[Row; 2]> {
    let folder = servers::scratch(args)?;
    let small = Annals::load(args, &folder.path().join("small"), args.events / 10).await?;
    let large = Annals::load(args, &folder.path().join("large"), args.events * 10).await?;
    rustix::fs::sync();
    let mut rows = [Row::new("sql-look-up stream", "ms"), Row::new("sql-look-up latest", "ms")];
    for (name, annals) in (0..args.rounds).flat_map(|_| [(SMALL, &small), (LARGE, &large)]) {
        for (row, is_of_stream) in rows.iter_mut().zip([true, false]) {
            let (end, mut times) = (Instant::now() + args.seconds, Vec::new());
            while Instant::now() < end {
                let (stream, events) = (fastrand::u64(..annals.log.streams), annals.log.events());
                let (rest, expected) = match is_of_stream {
                    true => (format!("where stream = '{}'", Log::name(stream)), annals.log.tally_of(stream)),
                    false => {
                        ("order by position desc limit 20".to_owned(), Tally::of((events - 20..events).rev()))
                    }
                };
                let (started, mut tally) = (Instant::now(), Tally::default());
                let found =
                    annals.rows(&format!("select type, data::text as data from events {rest}")).await?;
                times.push(started.elapsed().as_secs_f64() * 1e3);
                for [event_type, data] in
                    found.iter().map(|it| ["type", "data"].map(|key| it[key].as_str().unwrap_or_default()))
                {
                    tally.add(event_type, data.as_bytes());
                }
                ensure!(tally == expected, "a look-up has the wrong events");
            }
            row.record(name, work::percentiles(times)[0]);
        }
    }
    rows.iter_mut().for_each(|row| row.hold(LARGE, &[SMALL], Goal::AtMost(1.25)));
    Ok(rows)
}
