//! The rows that set Annals beside its peers, on a log of the usual size.

use std::rc::Rc;
use std::time::Duration;

use annals_store::Store;
use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::contenders::{Check, Contender, Grpc, Http, Library, Postgres, Reading, UmaDb};
use crate::data::{Log, Tally};
use crate::report::Goal::{self, AtLeast, AtMost};
use crate::report::Row;
use crate::servers::{self, Server};
use crate::work::{self, Appends};
use crate::{Args, ceiling};

const LIBRARY: &str = "Annals library";
const HTTP: &str = "Annals HTTP";
const PARSED: &str = "Annals HTTP parsed";
const ARROW: &str = "Annals HTTP Arrow";
const GRPC: &str = "Annals gRPC";
const BATCH: &str = "Annals BatchAppend";
/// Each contender that is also run with TLS and a login, and its name then.
const WITH_TLS: [(&str, &str); 3] =
    [(HTTP, HTTP_TLS), (GRPC, "Annals gRPC TLS"), (BATCH, "Annals BatchAppend TLS")];
const HTTP_TLS: &str = "Annals HTTP TLS";
const UMADB: &str = "UmaDB";
const POSTGRES: &str = "PostgreSQL";
const CEILING: &str = "gRPC ceiling";
const BATCH_CEILING: &str = "BatchAppend ceiling";
const DISK: &str = "Disk syncs";
const PEERS: &[&str] = &[UMADB, POSTGRES];

type Target = (&'static str, &'static [&'static str], Goal);

/// The running contenders. Its fields are dropped in this order.
struct Field<'a> {
    args: &'a Args,
    contenders: Vec<(&'static str, Box<dyn Contender>)>,
    _servers: Vec<Server>,
    folder: TempDir,
}

impl<'a> Field<'a> {
    async fn start(args: &'a Args, log: Log) -> Result<Self> {
        let folder = servers::scratch(args)?;
        let at = |name: &str| folder.path().join(name);
        let wanted = |names: &[&str]| names.iter().any(|name| args.wants_contender(name));
        let (mut servers, mut contenders) = (Vec::new(), Vec::<(_, Box<dyn Contender>)>::new());
        let mut run = |server: Server| {
            let port = server.port;
            servers.push(server);
            port
        };
        if wanted(&[LIBRARY]) {
            contenders.push((LIBRARY, Box::new(Library(Store::open(at("library"))?))));
        }
        if wanted(&[HTTP, PARSED, ARROW, GRPC, BATCH]) {
            let port = run(Server::annals(args, &at("annals"))?);
            for (name, reading) in
                [(HTTP, Reading::Fields), (PARSED, Reading::Parsed), (ARROW, Reading::Arrow)]
            {
                contenders.push((name, Box::new(Http { port, folder: at("annals"), reading, login: None })));
            }
            contenders.push((GRPC, Box::new(Grpc::open(port, None, false).await?)));
            contenders.push((BATCH, Box::new(Grpc::open(port, None, true).await?)));
        }
        if wanted(&WITH_TLS.map(|(_, name)| name)) {
            let (server, login) = Server::annals_with_tls(args, &at("annals-tls"))?;
            let (port, [http, grpc, batch]) = (run(server), WITH_TLS.map(|(_, name)| name));
            contenders.push((grpc, Box::new(Grpc::open(port, Some(&login), false).await?)));
            contenders.push((batch, Box::new(Grpc::open(port, Some(&login), true).await?)));
            contenders.push((
                http,
                Box::new(Http {
                    port,
                    folder: at("annals-tls"),
                    reading: Reading::Fields,
                    login: Some(login),
                }),
            ));
        }
        if wanted(&[UMADB]) {
            let port = run(Server::umadb(args, &at("umadb"))?);
            contenders.push((UMADB, Box::new(UmaDb::open(port, at("umadb")).await?)));
        }
        if wanted(&[POSTGRES]) {
            contenders.push((
                POSTGRES,
                Box::new(Postgres::open(run(Server::postgres(args, &at("postgres"))?)).await?),
            ));
        }
        if wanted(&[CEILING, BATCH_CEILING]) {
            let port = run(Server::own("ceiling")?);
            contenders.push((CEILING, Box::new(Grpc::open(port, None, false).await?)));
            contenders.push((BATCH_CEILING, Box::new(Grpc::open(port, None, true).await?)));
        }
        for (name, contender) in
            contenders.iter().filter(|(name, _)| [LIBRARY, HTTP, HTTP_TLS, UMADB, POSTGRES].contains(name))
        {
            eprintln!("Loading {} events into {name}", log.events());
            work::load(&**contender, log).await.context(*name)?;
        }
        Ok(Self { args, contenders, _servers: servers, folder })
    }

    /// Gives each of `names` a turn in each round. `run` returns one figure for each of `rows`.
    async fn rounds<const N: usize>(
        &self,
        mut rows: [Row; N],
        names: &[&'static str],
        targets: &[Target],
        run: impl AsyncFn(&'static str, &dyn Contender, Duration) -> Result<[f64; N]>,
    ) -> Result<Vec<Row>> {
        if !self.args.wants_row(&rows[0].name) {
            return Ok(Vec::new());
        }
        let is_named = |name: &str| {
            names.contains(&name) || WITH_TLS.iter().any(|(plain, tls)| *tls == name && names.contains(plain))
        };
        let running =
            self.contenders.iter().filter(|(name, _)| is_named(name) && self.args.wants_contender(name));
        for round in 0..=self.args.rounds {
            for (name, contender) in running.clone() {
                // The first round only warms caches and connections.
                let duration = if round == 0 { self.args.seconds / 4 } else { self.args.seconds };
                rustix::fs::sync();
                let figures = run(name, &**contender, duration)
                    .await
                    .with_context(|| format!("{}: {name}", rows[0].name))?;
                rows.iter_mut()
                    .zip(figures)
                    .filter(|_| round > 0)
                    .for_each(|(row, figure)| row.record(name, figure));
            }
            if names.contains(&DISK) && round > 0 {
                let (folder, duration) = (self.folder.path(), self.args.seconds);
                let figures = match rows[0].name.starts_with("latency") {
                    true => work::sync_latency(folder, duration).await?.to_vec(),
                    false => vec![work::sync_rate(folder, duration)?],
                };
                rows.iter_mut().zip(figures).for_each(|(row, figure)| row.record(DISK, figure));
            }
        }
        for (_, contender) in running {
            contender.settle().await?;
        }
        for row in &mut rows {
            targets.iter().for_each(|(contender, peers, goal)| row.hold(contender, peers, *goal));
            let goal = if row.name.starts_with("latency") { AtMost(1.25) } else { AtLeast(0.75) };
            WITH_TLS.iter().for_each(|(plain, tls)| row.hold(tls, &[plain], goal));
        }
        Ok(rows.into())
    }
}

pub async fn measure(args: &Args) -> Result<Vec<Row>> {
    if !args.rows.is_empty()
        && args.rows.iter().all(|row| {
            ["scale", "group", "fold", "model", "sink", "command", "saga", "sql", "process"]
                .iter()
                .any(|other| row.starts_with(other))
        })
    {
        return Ok(Vec::new());
    }
    let log = Log::of(args.events, ceiling::STREAM_EVENTS);
    let field = Field::start(args, log).await?;
    // Reads go first, while every log is exactly what was loaded.
    let mut rows = reads(&field, log).await?;
    rows.extend(appends(&field).await?);
    Ok(rows)
}

async fn reads(field: &Field<'_>, log: Log) -> Result<Vec<Row>> {
    let canned = |events| Tally::of((0..events).map(|_| 0));
    let (whole, whole_canned) = (Tally::of(0..log.events()), canned(ceiling::LOG_EVENTS));
    let targets: &[Target] = &[
        (LIBRARY, PEERS, AtLeast(5.0)),
        (ARROW, PEERS, AtLeast(2.0)),
        (HTTP, PEERS, Goal::None),
        (PARSED, PEERS, Goal::None),
        (GRPC, &[CEILING], AtLeast(0.85)),
    ];
    let names = [LIBRARY, HTTP, PARSED, ARROW, GRPC, UMADB, POSTGRES, CEILING];
    let read_log = async |name, contender: &dyn Contender, duration| {
        Ok([work::read_log(contender, if name == CEILING { whole_canned } else { whole }, duration).await?])
    };
    let mut rows = field.rounds([Row::new("log", "events/s")], &names, targets, read_log).await?;

    let half = log.streams / 2;
    for (name, streams) in [("stream-together", 0..half), ("stream-scattered", half..log.streams)] {
        let real: Rc<[_]> = streams.map(|stream| (Log::name(stream), log.tally_of(stream))).collect();
        let idle: Rc<[_]> = [(Log::name(0), canned(ceiling::STREAM_EVENTS))].into();
        let targets: &[Target] = &[
            (LIBRARY, PEERS, Goal::None),
            (HTTP, PEERS, AtLeast(2.0)),
            (PARSED, PEERS, Goal::None),
            (GRPC, &[CEILING], AtLeast(0.85)),
        ];
        let read = async |name, contender: &dyn Contender, duration| {
            Ok([work::read_streams(contender, if name == CEILING { &idle } else { &real }.clone(), duration)
                .await?])
        };
        let names = [LIBRARY, HTTP, PARSED, GRPC, UMADB, POSTGRES, CEILING];
        rows.extend(field.rounds([Row::new(name, "reads/s")], &names, targets, read).await?);
    }

    if field.args.wants_row("disk") {
        let mut row = Row::new("disk", "bytes/event");
        for (name, contender) in
            field.contenders.iter().filter(|(name, _)| [HTTP, UMADB, POSTGRES].contains(name))
        {
            row.record(name, contender.disk_bytes().await? as f64 / log.events() as f64);
        }
        row.hold(HTTP, PEERS, AtMost(0.5));
        rows.push(row);
    }
    Ok(rows)
}

async fn appends(field: &Field<'_>) -> Result<Vec<Row>> {
    let everyone = [LIBRARY, HTTP, GRPC, BATCH, UMADB, POSTGRES, CEILING, BATCH_CEILING];
    let with_disk = [&everyone[..], &[DISK]].concat();
    let one: &[Target] = &[
        (LIBRARY, &[DISK], AtLeast(0.8)),
        (HTTP, &[POSTGRES], AtLeast(1.5)),
        (GRPC, &[UMADB], AtLeast(1.75)),
        (BATCH, &[UMADB], AtLeast(1.75)),
    ];
    let many: &[Target] = &[
        (LIBRARY, PEERS, Goal::None),
        (HTTP, PEERS, AtLeast(3.0)),
        (GRPC, PEERS, AtLeast(1.5)),
        (BATCH, PEERS, AtLeast(5.0)),
    ];
    let batches: &[Target] = &[
        (LIBRARY, PEERS, Goal::None),
        (HTTP, PEERS, AtLeast(2.0)),
        (GRPC, PEERS, Goal::None),
        (BATCH, PEERS, AtLeast(1.3)),
    ];
    let annals = [LIBRARY, HTTP, GRPC, BATCH];
    let table: [(_, _, _, &[_], &[Target]); 5] = [
        ("1-writer", "appends/s", (1, 1, Check::Revision), &with_disk, one),
        ("1-writer-any", "appends/s", (1, 1, Check::Any), &annals, &[]),
        ("64-writers", "appends/s", (64, 1, Check::Revision), &everyone, many),
        ("64-writers-any", "appends/s", (64, 1, Check::Any), &annals, &[]),
        ("batches", "events/s", (8, 100, Check::Revision), &everyone, batches),
    ];

    let latency = async |_, contender: &dyn Contender, duration| work::latency(contender, duration).await;
    let halves = [LIBRARY, HTTP, GRPC, BATCH].map(|name| (name, &[UMADB][..], AtMost(0.5)));
    let percentiles = [Row::new("latency-p50", "ms"), Row::new("latency-p99", "ms")];
    let mut rows =
        field.rounds(percentiles, &[LIBRARY, HTTP, GRPC, BATCH, UMADB, DISK], &halves, latency).await?;
    for (name, unit, (writers, events, check), names, targets) in table {
        let append = async |name, contender: &dyn Contender, duration| {
            let stores = ![CEILING, BATCH_CEILING].contains(&name);
            Ok([Appends { writers, events, check }.run(contender, duration, stores).await?])
        };
        rows.extend(field.rounds([Row::new(name, unit)], names, targets, append).await?);
    }
    Ok(rows)
}
