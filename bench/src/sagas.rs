//! Sagas of three steps, beside Restate. Clients start one after another for a while, and the time ends when the last is complete.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::Args;
use crate::contenders::Http;
use crate::report::{Goal, Row};
use crate::servers::{self, Server};

const LOCAL: &str = "Annals on aggregates";
const REMOTE: &str = "Annals over HTTP";
const CALLS: &str = "Restate on objects";
const RUNS: &str = "Restate with a journal only";
const COUNTERS: u64 = 1000;

pub async fn measure(args: &Args) -> Result<Vec<Row>> {
    if !args.wants_row("saga") {
        return Ok(Vec::new());
    }
    let mut row = Row::new("saga", "sagas/s");
    for _ in 0..args.rounds {
        for name in [LOCAL, CALLS, REMOTE, RUNS].into_iter().filter(|name| args.wants_contender(name)) {
            // Each has the machine to itself, since Restate works while it is idle.
            let field = Field::start(args, name).await?;
            let (warm, _) = field.run(name, args.seconds).await?;
            rustix::fs::sync();
            let (count, time) = field.run(name, args.seconds * 2).await?;
            field.check(name, warm + count).await?;
            row.record(name, count as f64 / time.as_secs_f64());
        }
    }
    row.hold(LOCAL, &[CALLS, RUNS], Goal::AtLeast(2.0));
    row.hold(REMOTE, &[CALLS, RUNS], Goal::None);
    Ok(vec![row])
}

struct Field {
    http: Http,
    servers: Vec<Server>,
    _folder: tempfile::TempDir,
}

impl Field {
    async fn start(args: &Args, name: &str) -> Result<Self> {
        let folder = servers::scratch(args)?;
        let (data, at) = (folder.path().join("data"), |port| Http::plain(port, folder.path().to_owned()));
        let servers = if [CALLS, RUNS].contains(&name) {
            let (service, (server, admin)) = (Server::node("restate.js")?, Server::restate(&data)?);
            let deployment = json!({"uri": format!("http://127.0.0.1:{}", service.port)}).to_string();
            let (started, register) = (Instant::now(), async || {
                at(admin).open().await?.post("/deployments".into(), None, deployment.clone().into()).await?;
                at(server.port).open().await?.post("/counter/a0/total".into(), None, b"null".into()).await
            });
            while let Err(error) = register().await {
                ensure!(started.elapsed() < Duration::from_secs(60), error);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            vec![server, service]
        } else {
            let service = Server::own("webhook")?;
            let server = Server::annals_with_config(
                args,
                &data,
                &format!("connections.far.url = 'http://127.0.0.1:{}/'", service.port),
            )?;
            let files = json!({"counter.aggregate.js": include_str!("../counter.aggregate.js"), "job.saga.js": include_str!("../job.saga.js")});
            at(server.port).text("/v1/definitions".into(), Some(json!({"files": files}))).await?;
            vec![server, service]
        };
        Ok(Self { http: at(servers[0].port), servers, _folder: folder })
    }

    /// How many it has completed, and in what time.
    async fn run(&self, name: &str, duration: Duration) -> Result<(u64, Duration)> {
        let (started, is_annals) = (Instant::now(), [LOCAL, REMOTE].contains(&name));
        // Restate answers once a saga is complete, so it needs more clients to be kept busy.
        let client = async |_| {
            let (mut open, mut count) = (self.http.open().await?, 0);
            while started.elapsed() < duration {
                let data = json!({"counter": fastrand::u64(..COUNTERS), "amount": 1, "connection": (name == REMOTE).then_some("far")});
                let (path, body) = match name {
                    CALLS => ("/job/calls".to_owned(), data),
                    RUNS => ("/job/runs".to_owned(), data),
                    _ => (
                        format!("/v1/streams/job-{}", uuid::Uuid::new_v4()),
                        json!({"events": [{"type": "Asked", "data": data}]}),
                    ),
                };
                let answer = open.post(path, None, body.to_string().into()).await?;
                ensure!(is_annals || answer == "3", "a saga has another result");
                count += 1;
            }
            anyhow::Ok(count)
        };
        let count = try_join_all((0..if is_annals { 64 } else { 256 }).map(client)).await?.iter().sum();
        if is_annals {
            self.http
                .get_json(format!("/v1/consumers/saga/job?position={}&wait=5m", self.head().await?))
                .await?;
            while self.http.get_json("/v1/sagas/job?status=running&limit=1".into()).await? != json!([]) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Ok((count, started.elapsed()))
    }

    async fn head(&self) -> Result<u64> {
        let last = self.http.get_json("/v1/events?category=job&direction=backwards&limit=1".into()).await?;
        Ok(last["position"].as_u64().unwrap_or_default())
    }

    /// Each step must have taken effect once.
    async fn check(&self, name: &str, sagas: u64) -> Result<()> {
        let (mut open, mut total) = (self.http.open().await?, 0);
        for id in ["a", "b", "c"]
            .iter()
            .flat_map(|step| (0..COUNTERS).map(move |counter| format!("{step}{counter}")))
        {
            total += match name {
                LOCAL => open.get::<Value>(format!("/v1/aggregates/counter/{id}")).await?["state"]["total"]
                    .as_u64()
                    .unwrap_or_default(),
                CALLS => {
                    str::from_utf8(&open.post(format!("/counter/{id}/total"), None, b"null".into()).await?)?
                        .parse::<u64>()?
                }
                // The count starts again once it is read.
                REMOTE if total > 0 => break,
                REMOTE => Http::plain(self.servers[1].port, Default::default())
                    .text("/".into(), None)
                    .await?
                    .parse::<u64>()?,
                _ => return Ok(()),
            };
        }
        ensure!(total == 3 * sagas, "{name} has done {total} steps for {sagas} sagas");
        Ok(())
    }
}
