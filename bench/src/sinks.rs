//! A sink beside a bare loop on the same client library, which sends the same messages with as many unconfirmed at a time.
//!
//! The loop has its events in memory, and keeps no order and no record. A sink is timed from `apply` until it has no lag.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use async_nats::jetstream;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};
use serde_json::json;
use uuid::Uuid;

use crate::contenders::Http;
use crate::data::Log;
use crate::report::{Goal, Row};
use crate::servers::{self, Server};
use crate::{Args, work};

const SINK: &str = "Annals sink";
const RESHAPING: &str = "Annals sink with a handler";
const BARE: &str = "Bare loop";
const DESTINATION: &str = "orders";
const JSON: &str = "application/json";

enum Receiver {
    Nats(jetstream::Context),
    RabbitMq(Channel, #[expect(dead_code, reason = "it keeps the channel open")] Connection),
    Webhook(String),
}

struct Message {
    id: String,
    event_type: &'static str,
    headers: [(&'static str, String); 6],
    body: Bytes,
}

pub async fn measure(args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for name in ["sink-nats", "sink-rabbitmq", "sink-webhook"].into_iter().filter(|name| args.wants_row(name))
    {
        rows.push(measure_one(args, name).await?);
    }
    Ok(rows)
}

async fn measure_one(args: &Args, name: &str) -> Result<Row> {
    let (folder, log) = (servers::scratch(args)?, Log::of(args.events / 10, 20));
    let (far, data) = (folder.path().join("far"), folder.path().join("annals"));
    let (_servers, url, receiver) = match name {
        "sink-nats" => {
            let server = Server::nats(args, &far)?;
            let url = format!("nats://127.0.0.1:{}", server.port);
            let context = jetstream::new(async_nats::connect(&url).await?);
            (vec![server], url, Receiver::Nats(context))
        }
        "sink-rabbitmq" => {
            let servers = Server::rabbitmq(args, &far)?;
            let url = format!("amqp://guest:guest@127.0.0.1:{}", servers[0].port);
            let connection = Connection::connect(&url, Default::default()).await?;
            let channel = connection.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            (servers.into(), url, Receiver::RabbitMq(channel, connection))
        }
        _ => {
            let server = Server::own("webhook")?;
            let url = format!("http://127.0.0.1:{}/", server.port);
            (vec![server], url.clone(), Receiver::Webhook(url))
        }
    };
    let destination =
        if name == "sink-webhook" { String::new() } else { format!("destination = '{DESTINATION}'") };
    let annals =
        Server::annals_with_config(args, &data, &format!("[connections.far]\nurl = '{url}'\n{destination}"))?;
    let (http, mut row) = (Http::plain(annals.port, data), Row::new(name, "messages/s"));
    work::load(&http, log).await?;

    for _ in 0..args.rounds {
        for contender in [SINK, BARE, RESHAPING].into_iter().filter(|name| args.wants_contender(name)) {
            receiver.open().await?;
            let messages = if contender == BARE { messages(log) } else { Vec::new() };
            rustix::fs::sync();
            let started = Instant::now();
            if contender == BARE {
                let room = if name == "sink-webhook" { 32 } else { 1000 };
                receiver.send_all(messages, room).await?;
            } else {
                let on = if contender == SINK {
                    ""
                } else {
                    "on: { $any: (out, { type, data }) => out.send(type, data) }"
                };
                let text = format!(
                    "export default {{ connection: 'far', start: 'beginning', mode: 'binary', {on} }}"
                );
                http.text("/v1/definitions".into(), Some(json!({"files": {"s.sink.js": text}}))).await?;
                // A request that waits for the position would be woken at each step that the sink takes.
                let mut open = http.open().await?;
                while open.get::<serde_json::Value>("/v1/consumers/sink/s".into()).await?["lag"] != 0 {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            }
            row.record(contender, log.events() as f64 / started.elapsed().as_secs_f64());
            ensure!(receiver.close().await? == log.events(), "{contender} did not deliver each once");
            if contender != BARE {
                http.delete("/v1/definitions/sink/s".into()).await?;
            }
        }
    }
    row.hold(SINK, &[BARE], Goal::AtLeast(0.8));
    row.hold(RESHAPING, &[BARE], Goal::None);
    Ok(row)
}

fn messages(log: Log) -> Vec<Message> {
    let message = |event: crate::data::Loaded| {
        let (id, event_type) = (Uuid::new_v4().to_string(), event.sample.event_type());
        let values = ["1.0", &id, "/annals/s", event_type, &event.stream, "2027-01-02T10:00:00.123456789Z"]
            .map(str::to_owned);
        let mut names =
            ["ce-specversion", "ce-id", "ce-source", "ce-type", "ce-subject", "ce-time"].into_iter();
        let headers = values.map(|value| (names.next().expect("there are as many"), value));
        Message { id, event_type, headers, body: Bytes::from_static(event.sample.data().as_bytes()) }
    };
    (0..log.events()).map(|n| message(log.event(n))).collect()
}

impl Receiver {
    async fn open(&self) -> Result<()> {
        match self {
            Self::Nats(context) => drop(context.create_stream(DESTINATION).await?),
            Self::RabbitMq(channel, _) => {
                let durable = QueueDeclareOptions { durable: true, ..Default::default() };
                channel.queue_declare(DESTINATION.into(), durable, FieldTable::default()).await?;
            }
            Self::Webhook(_) => {}
        }
        Ok(())
    }

    /// Returns how many messages it had.
    async fn close(&self) -> Result<u64> {
        Ok(match self {
            Self::Nats(context) => {
                let count = context.get_stream(DESTINATION).await?.cached_info().state.messages;
                context.delete_stream(DESTINATION).await.map(|_| count)?
            }
            Self::RabbitMq(channel, _) => {
                channel.queue_delete(DESTINATION.into(), Default::default()).await?.into()
            }
            Self::Webhook(url) => {
                let answer = Client::builder(TokioExecutor::new())
                    .build_http::<Full<Bytes>>()
                    .get(url.parse()?)
                    .await?;
                str::from_utf8(&answer.collect().await?.to_bytes())?.parse()?
            }
        })
    }

    async fn send_all(&self, messages: Vec<Message>, room: usize) -> Result<()> {
        let mut connector = hyper_util::client::legacy::connect::HttpConnector::new();
        connector.set_nodelay(true);
        let client = &Client::builder(TokioExecutor::new()).build(connector);
        let send = async |Message { id, event_type, headers, body }| {
            match self {
                Self::Nats(context) => {
                    let mut map = async_nats::HeaderMap::new();
                    headers.into_iter().for_each(|(name, value)| map.insert(name, value));
                    map.insert("ce-datacontenttype", JSON);
                    map.insert(async_nats::header::NATS_MESSAGE_ID, id);
                    context.publish_with_headers(DESTINATION, map, body).await?.await?;
                }
                Self::RabbitMq(channel, _) => {
                    let mut table = FieldTable::default();
                    for (name, value) in headers {
                        table.insert(name.into(), AMQPValue::LongString(value.into()));
                    }
                    let properties = BasicProperties::default()
                        .with_delivery_mode(2)
                        .with_message_id(id.into())
                        .with_headers(table);
                    let properties = properties.with_content_type(JSON.into()).with_type(event_type.into());
                    let options = BasicPublishOptions { mandatory: true, immediate: false };
                    ensure!(
                        channel
                            .basic_publish("".into(), DESTINATION.into(), options, &body, properties)
                            .await?
                            .await?
                            .is_ack()
                    );
                }
                Self::Webhook(url) => {
                    let request = http::Request::post(url)
                        .header("content-type", JSON)
                        .header("webhook-id", id)
                        .header("webhook-timestamp", "1798884000");
                    let request = headers
                        .into_iter()
                        .fold(request, |request, (name, value)| request.header(name, value));
                    ensure!(client.request(request.body(Full::new(body))?).await?.status().is_success());
                }
            }
            Ok(())
        };
        stream::iter(messages).map(send).buffer_unordered(room).try_collect().await
    }
}

/// Counts each POST, and answers a GET with the count since the last.
pub fn serve_webhook(port: u16) -> Result<()> {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    static COUNT: AtomicU64 = AtomicU64::new(0);

    let answer = async |request: http::Request<hyper::body::Incoming>| {
        let is_post = request.method() == http::Method::POST;
        request.collect().await?;
        let text = if is_post {
            COUNT.fetch_add(1, Relaxed);
            String::new()
        } else {
            COUNT.swap(0, Relaxed).to_string()
        };
        Ok::<_, hyper::Error>(http::Response::new(text))
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
        loop {
            let socket = hyper_util::rt::TokioIo::new(listener.accept().await?.0);
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(socket, hyper::service::service_fn(answer)),
            );
        }
    })
}
