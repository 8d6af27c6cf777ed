//! A consumer group beside a NATS JetStream pull consumer, both with explicit acknowledgements.
//!
//! Each round makes a new group, reads a stored backlog through it with the same number of events in flight, and
//! ends when the server says that every event is acknowledged.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::{self, stream};
use futures_util::TryStreamExt;
use kurrentdb::{PersistentSubscriptionOptions, StreamPosition, SubscribeToPersistentSubscriptionOptions};
use serde_json::Value;

use crate::Args;
use crate::contenders::{Grpc, Http, Reading};
use crate::data::{Log, Tally};
use crate::report::{Goal, Row};
use crate::servers::{self, Server};
use crate::work;

const EACH: &str = "Annals gRPC";
const BATCHED: &str = "Annals gRPC batched acks";
const HTTP: &str = "Annals HTTP";
const NATS: &str = "NATS JetStream";
/// The category that the loaded streams are in.
const SOURCE: &str = "$ce-order";
/// JetStream's default for unacknowledged messages.
const IN_FLIGHT: usize = 1000;

pub async fn measure(args: &Args) -> Result<Vec<Row>> {
    let (folder, log) = (servers::scratch(args)?, Log::of(args.events / 4, 20));
    let (annals, nats) = (
        Server::annals(args, &folder.path().join("annals"))?,
        Server::nats(args, &folder.path().join("nats"))?,
    );
    let http = Http {
        port: annals.port,
        folder: folder.path().join("annals"),
        reading: Reading::Fields,
        login: None,
    };
    let grpc = Grpc::open(annals.port, None, false).await?;
    eprintln!("Loading {} events into Annals and NATS", log.events());
    work::load(&http, log).await?;
    let stream = load_nats(nats.port, log).await?;

    let (mut row, whole) = (Row::new("group", "acked events/s"), Tally::of(0..log.events()));
    for round in 0..=args.rounds {
        for (n, name) in
            [EACH, BATCHED, HTTP, NATS].into_iter().enumerate().filter(|(_, name)| args.wants_contender(name))
        {
            let group = format!("g{round}-{n}");
            rustix::fs::sync();
            let started = Instant::now();
            let tally = match name {
                NATS => over_nats(&stream, &group, log.events()).await?,
                _ => {
                    let options = PersistentSubscriptionOptions::default()
                        .resolve_link_tos(true)
                        .start_from(StreamPosition::Start);
                    grpc.client.create_persistent_subscription(SOURCE, &group, &options).await?;
                    match name {
                        HTTP => http.consume(SOURCE, &group, log.events(), IN_FLIGHT).await?,
                        _ => {
                            over_grpc(&grpc, &http, &group, log.events(), if name == EACH { 1 } else { 100 })
                                .await?
                        }
                    }
                }
            };
            let rate = log.events() as f64 / started.elapsed().as_secs_f64();
            ensure!(tally == whole, "{name} did not deliver what was loaded");
            if name != NATS {
                let shown = show(&http, &group).await?;
                ensure!(
                    shown["lag"] == 0 && shown["parked"] == 0 && shown["sent"] == log.events(),
                    "{name} left work undone"
                );
            }
            // The first round only warms caches.
            if round > 0 {
                row.record(name, rate);
            }
        }
    }
    for (name, goal) in [(EACH, Goal::AtLeast(2.0)), (BATCHED, Goal::None), (HTTP, Goal::None)] {
        row.hold(name, &[NATS], goal);
    }
    Ok(vec![row])
}

async fn show(http: &Http, group: &str) -> Result<Value> {
    http.get_json(format!("/v1/groups/{SOURCE}/{group}")).await
}

async fn over_grpc(grpc: &Grpc, http: &Http, group: &str, events: u64, acks_at_once: usize) -> Result<Tally> {
    let options = SubscribeToPersistentSubscriptionOptions::default().buffer_size(IN_FLIGHT);
    let mut subscription = grpc.client.subscribe_to_persistent_subscription(SOURCE, group, &options).await?;
    let (mut tally, mut ids) = (Tally::default(), Vec::new());
    while tally.events < events {
        let resolved = subscription.next().await?;
        let event = resolved.event.as_ref().context("a link has no target")?;
        tally.add(&event.event_type, &event.data);
        ids.push(resolved.get_original_event().id);
        if ids.len() == acks_at_once || tally.events == events {
            subscription.ack_ids(ids.drain(..)).await?;
        }
    }
    while show(http, group).await?["lag"] != 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(tally)
}

/// An event's type is its subject's last word, so that no header has to be parsed.
async fn load_nats(port: u16, log: Log) -> Result<stream::Stream> {
    let context = jetstream::new(async_nats::connect(format!("127.0.0.1:{port}")).await?);
    let config =
        stream::Config { name: "events".into(), subjects: vec!["events.*".into()], ..Default::default() };
    let stream = context.create_stream(config).await?;
    for start in (0..log.events()).step_by(1000) {
        let mut stored = Vec::new();
        for sample in (start..log.events().min(start + 1000)).map(|n| log.event(n).sample) {
            stored.push(
                context.publish(format!("events.{}", sample.event_type()), sample.data().into()).await?,
            );
        }
        for each in stored {
            each.await?;
        }
    }
    Ok(stream)
}

async fn over_nats(stream: &stream::Stream, name: &str, events: u64) -> Result<Tally> {
    let config = pull::Config {
        durable_name: Some(name.to_owned()),
        ack_policy: AckPolicy::Explicit,
        max_ack_pending: IN_FLIGHT as i64,
        ..Default::default()
    };
    let mut consumer = stream.create_consumer(config).await?;
    let mut messages = consumer.stream().max_messages_per_batch(IN_FLIGHT).messages().await?;
    let mut tally = Tally::default();
    while tally.events < events {
        let message = messages.try_next().await?.context("the consumer ended")?;
        tally.add(&message.subject["events.".len()..], &message.payload);
        message.ack().await.map_err(|error| anyhow!(error))?;
    }
    while consumer.info().await?.num_ack_pending > 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(tally)
}
