//! Commands on aggregates of 1,000 events, beside reading, folding and appending through UmaDB's client.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::json;

use crate::contenders::{Http, UmaDb};
use crate::data::{Log, Sample};
use crate::report::{Goal, Row};
use crate::servers::{self, Server};
use crate::totals::{self, Totals};
use crate::{Args, work};

const ANNALS: &str = "Annals";
const KEYED: &str = "Annals with keys";
const UMADB: &str = "UmaDB";
const LOG: Log = Log { streams: 512, length: 1000 };
const SCRIPT: &str = include_str!("../order.aggregate.js");

#[derive(Deserialize)]
struct Shown {
    state: Totals,
}

/// What each stream's state must be.
type Expected = RefCell<HashMap<String, Totals>>;

pub async fn measure(args: &Args) -> Result<Vec<Row>> {
    if !args.wants_row("command") {
        return Ok(Vec::new());
    }
    let folder = servers::scratch(args)?;
    let (own, peer) = (folder.path().join("annals"), folder.path().join("umadb"));
    let servers = [Server::annals(args, &own)?, Server::umadb(args, &peer)?];
    let (http, umadb) = (Http::plain(servers[0].port, own), UmaDb::open(servers[1].port, peer).await?);
    work::load(&http, LOG).await?;
    work::load(&umadb, LOG).await?;
    let [in_annals, in_umadb] = [(); 2].map(|()| RefCell::new(totals::expected(LOG)));
    let run = async |name, clients, duration| match name {
        UMADB => {
            each_client(clients, duration, &in_umadb, async |streams| {
                let decide = async |stream: &str, sample| {
                    ensure!(
                        umadb.command(stream, sample).await? == in_umadb.borrow()[stream],
                        "{stream} has another state"
                    );
                    Ok(())
                };
                streams.send(decide).await
            })
            .await
        }
        _ => {
            each_client(clients, duration, &in_annals, async |streams| {
                let mut open = http.open().await?;
                streams
                    .send(async |stream: &str, sample: Sample| {
                        let (path, key) = (
                            format!("/v1/aggregates/{}/commands/Add", stream.replace('-', "/")),
                            (name == KEYED).then(uuid::Uuid::new_v4),
                        );
                        open.post(path, key, sample.data().into()).await.map(drop)
                    })
                    .await
            })
            .await
        }
    };

    // Each aggregate's first command after a change of code, which has no state and no snapshot to go on from.
    let mut rows = vec![Row::new("command-cold", "commands/s")];
    for round in 0..args.rounds {
        http.text(
            "/v1/definitions".into(),
            Some(json!({"files": {"order.aggregate.js": format!("{SCRIPT}// {round}")}})),
        )
        .await?;
        for name in [ANNALS, UMADB] {
            rows[0].record(name, run(name, 64, Duration::ZERO).await?);
        }
    }
    rows[0].hold(ANNALS, &[UMADB], Goal::None);
    for clients in [64, 1] {
        let mut row = Row::new(format!("command-{clients}"), "commands/s");
        for _ in 0..args.rounds {
            for name in [ANNALS, UMADB, KEYED].into_iter().filter(|name| args.wants_contender(name)) {
                rustix::fs::sync();
                row.record(name, run(name, clients, args.seconds).await?);
            }
        }
        [ANNALS, KEYED].into_iter().for_each(|name| row.hold(name, &[UMADB], Goal::AtLeast(10.0)));
        rows.push(row);
    }
    for (stream, expected) in in_annals.take() {
        let shown: Shown =
            http.open().await?.get(format!("/v1/aggregates/{}", stream.replace('-', "/"))).await?;
        ensure!(shown.state == expected, "{stream} has another state");
    }
    Ok(rows)
}

/// One client's share of the streams.
struct Share<'a> {
    streams: Vec<String>,
    end: Instant,
    expected: &'a Expected,
}

impl Share<'_> {
    /// Gives each a command, again and again until the time is up. Returns how many that was.
    async fn send(self, mut command: impl AsyncFnMut(&str, Sample) -> Result<()>) -> Result<usize> {
        let mut count = 0;
        while count < self.streams.len() || Instant::now() < self.end {
            let (stream, sample) = (&self.streams[count % self.streams.len()], Sample(fastrand::u64(..)));
            command(stream, sample).await?;
            self.expected
                .borrow_mut()
                .get_mut(stream)
                .expect("it was loaded")
                .add("ItemAdded", totals::Order::of(sample));
            count += 1;
        }
        Ok(count)
    }
}

/// Commands a second.
async fn each_client<'a>(
    clients: usize,
    duration: Duration,
    expected: &'a Expected,
    work: impl AsyncFn(Share<'a>) -> Result<usize>,
) -> Result<f64> {
    let started = Instant::now();
    let share = |first| Share {
        streams: (first..LOG.streams).step_by(clients).map(Log::name).collect(),
        end: started + duration,
        expected,
    };
    let counts = try_join_all((0..clients as u64).map(|first| work(share(first)))).await?;
    Ok(counts.iter().sum::<usize>() as f64 / started.elapsed().as_secs_f64())
}
