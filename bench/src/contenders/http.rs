//! Annals over HTTP/1.1, one connection per writer or reader.

use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_ipc::reader::StreamDecoder;
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream, StreamExt, TryStreamExt};
use http::{HeaderValue, Method, Request, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use uuid::Uuid;

use super::{Check, Connection, Contender, Stream, size_on_disk, tally_of_one};
use crate::data::{EVENT_BYTES, Loaded, Sample, Tally};
use crate::servers::Login;

#[derive(Clone)]
pub struct Http {
    pub port: u16,
    pub folder: PathBuf,
    pub reading: Reading,
    /// With one, it uses TLS.
    pub login: Option<Login>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// Finds each line's type and data, and like the other stores' clients, does not parse the data.
    Fields,
    /// Parses each whole line, data included, with `serde_json`.
    Parsed,
    /// Reads the log as Arrow.
    Arrow,
}

pub struct Open {
    sender: SendRequest<Full<Bytes>>,
    reading: Reading,
    authorization: Option<HeaderValue>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    data: &'a RawValue,
    ack: Option<&'a str>,
}

/// An event's type and data.
fn parse(line: &str) -> Result<(&str, &str)> {
    let event: Event = serde_json::from_str(line)?;
    Ok((event.r#type, event.data.get()))
}

/// The same as [`parse`], for an event with nothing after its data. The tally shows if that is not so.
fn find_fields(line: &str) -> Result<(&str, &str)> {
    static KEYS: LazyLock<[Finder; 2]> = LazyLock::new(|| [r#","type":""#, r#","data":"#].map(Finder::new));

    let after = |key: &Finder| Some(&line[key.find(line.as_bytes())? + key.needle().len()..]);
    let fields = || Some((after(&KEYS[0])?.split_once('"')?.0, after(&KEYS[1])?.strip_suffix('}')?));
    fields().context("a line is not an event")
}

#[async_trait(?Send)]
impl Contender for Http {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.open().await?))
    }

    async fn disk_bytes(&self) -> Result<u64> {
        size_on_disk(self.folder.clone())
    }
}

impl Http {
    pub fn plain(port: u16, folder: PathBuf) -> Self {
        Self { port, folder, reading: Reading::Fields, login: None }
    }

    pub async fn open(&self) -> Result<Open> {
        async fn start(
            socket: impl AsyncRead + AsyncWrite + Unpin + 'static,
        ) -> Result<SendRequest<Full<Bytes>>> {
            let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
            tokio::task::spawn_local(connection);
            Ok(sender)
        }

        let socket = TcpStream::connect(("127.0.0.1", self.port)).await?;
        socket.set_nodelay(true)?;
        let Some(Login { user, password, certificate }) = &self.login else {
            return Ok(Open { sender: start(socket).await?, reading: self.reading, authorization: None });
        };
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(certificate)?)?;
        let tls = TlsConnector::from(Arc::new(
            ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth(),
        ));
        let sender = start(tls.connect("localhost".try_into()?, socket).await?).await?;
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        Ok(Open { sender, reading: self.reading, authorization: Some(authorization.try_into()?) })
    }

    pub async fn get_json(&self, path: String) -> Result<serde_json::Value> {
        self.open().await?.get(path).await
    }

    /// The answer to a GET, or with a body, to a POST.
    pub async fn text(&self, path: String, body: Option<serde_json::Value>) -> Result<String> {
        let (mut open, body) = (self.open().await?, body.map(|body| body.to_string()).unwrap_or_default());
        let answer = open.send(path, "application/json", body.into()).await?.collect().await?;
        Ok(String::from_utf8(answer.to_bytes().into())?)
    }

    pub async fn delete(&self, path: String) -> Result<()> {
        self.open().await?.request(Method::DELETE, path, "*/*", Vec::new()).await.map(drop)
    }

    /// Pulls and acknowledges `events` from a group, one batch after another.
    pub async fn consume(&self, stream: &str, group: &str, events: u64, batch: usize) -> Result<Tally> {
        let (mut open, mut tally, mut lines) = (self.open().await?, Tally::default(), Lines::default());
        while tally.events < events {
            let mut body = open
                .send(format!("/v1/groups/{stream}/{group}/pull?limit={batch}"), "*/*", b"{}".to_vec())
                .await?;
            let mut ack = br#"{"ids":["#.to_vec();
            while let Some(frame) = body.frame().await {
                lines.feed(frame?.data_ref().context("a frame is not data")?, |line| {
                    let event: Event = serde_json::from_str(line)?;
                    tally.add(event.r#type, event.data.get().as_bytes());
                    Ok(write!(ack, r#""{}","#, event.ack.context("an event has no ack")?)?)
                })?;
            }
            open.send(format!("/v1/groups/{stream}/{group}/ack"), "*/*", end_events(ack))
                .await?
                .collect()
                .await?;
        }
        Ok(tally)
    }
}

impl Open {
    pub async fn get<T: DeserializeOwned>(&mut self, path: String) -> Result<T> {
        let answer = self.send(path, "application/json", Vec::new()).await?.collect().await?;
        Ok(serde_json::from_slice(&answer.to_bytes())?)
    }

    /// Posts JSON, with an idempotency key if there is one.
    pub async fn post(&mut self, path: String, key: Option<Uuid>, body: Vec<u8>) -> Result<Bytes> {
        let request =
            Request::post(path).header(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let request =
            key.iter().fold(request, |request, key| request.header("idempotency-key", key.to_string()));
        Ok(self.exchange(request, body).await?.collect().await?.to_bytes())
    }

    async fn send(&mut self, path: String, accept: &'static str, body: Vec<u8>) -> Result<Incoming> {
        self.request(if body.is_empty() { Method::GET } else { Method::POST }, path, accept, body).await
    }

    async fn request(
        &mut self,
        method: Method,
        path: String,
        accept: &'static str,
        body: Vec<u8>,
    ) -> Result<Incoming> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::ACCEPT, HeaderValue::from_static(accept));
        self.exchange(request, body).await
    }

    async fn exchange(&mut self, request: http::request::Builder, body: Vec<u8>) -> Result<Incoming> {
        let request = request.header(header::HOST, HeaderValue::from_static("localhost"));
        let request = self
            .authorization
            .iter()
            .fold(request, |request, value| request.header(header::AUTHORIZATION, value));
        self.sender.ready().await?;
        let response = self.sender.send_request(request.body(body.into())?).await?;
        if !response.status().is_success() {
            bail!("{:?}", response.into_body().collect().await?.to_bytes());
        }
        Ok(response.into_body())
    }

    async fn read_lines(&mut self, path: String) -> Result<Tally> {
        let mut body = self.send(path, "application/x-ndjson", Vec::new()).await?;
        let (mut tally, mut lines) = (Tally::default(), Lines::default());
        while let Some(frame) = body.frame().await {
            lines.feed(frame?.data_ref().context("a frame is not data")?, |line| {
                let (event_type, data) =
                    if self.reading == Reading::Parsed { parse(line) } else { find_fields(line) }?;
                tally.add(event_type, data.as_bytes());
                Ok(())
            })?;
        }
        Ok(tally)
    }
}

/// Writes an event's keys, and the end of its object.
fn write_event(sample: Sample, out: &mut Vec<u8>) {
    let mut id = [0; 36];
    let id: &str = Uuid::new_v4().hyphenated().encode_lower(&mut id);
    for part in [r#""id":""#, id, r#"","type":""#, sample.event_type(), r#"","data":"#, sample.data(), "},"] {
        out.extend_from_slice(part.as_bytes());
    }
}

fn end_events(mut body: Vec<u8>) -> Vec<u8> {
    body.pop();
    body.extend_from_slice(b"]}");
    body
}

#[async_trait(?Send)]
impl Connection for Open {
    async fn append(&mut self, stream: &mut Stream, samples: Range<u64>, check: Check) -> Result<()> {
        #[derive(Deserialize)]
        struct Appended {
            revision: u64,
        }

        let count = samples.end - samples.start;
        let mut body = Vec::with_capacity(64 + count as usize * (EVENT_BYTES + 80));
        match (check, stream.len.checked_sub(1)) {
            (Check::Any, _) => write!(body, r#"{{"expected":"any","events":["#),
            (_, None) => write!(body, r#"{{"expected":"none","events":["#),
            (_, Some(last)) => write!(body, r#"{{"expected":{last},"events":["#),
        }?;
        for sample in samples {
            body.push(b'{');
            write_event(Sample(sample), &mut body);
        }
        let answer =
            self.send(format!("/v1/streams/{}", stream.name), "application/json", end_events(body)).await?;
        let appended: Appended = serde_json::from_slice(&answer.collect().await?.to_bytes())?;
        stream.len += count;
        ensure!(appended.revision == stream.len - 1, "the revision is wrong");
        Ok(())
    }

    async fn read_stream(&mut self, stream: &str) -> Result<Tally> {
        self.read_lines(format!("/v1/streams/{stream}")).await
    }

    async fn read_log(&mut self) -> Result<Tally> {
        if self.reading != Reading::Arrow {
            return self.read_lines("/v1/events".to_owned()).await;
        }
        let mut body =
            self.send("/v1/events".to_owned(), "application/vnd.apache.arrow.stream", Vec::new()).await?;
        let (mut tally, mut decoder) = (Tally::default(), StreamDecoder::new());
        while let Some(frame) = body.frame().await {
            let mut buffer =
                arrow_buffer::Buffer::from(frame?.into_data().ok().context("a frame is not data")?);
            while let Some(batch) = decoder.decode(&mut buffer)? {
                let (types, data) = (batch["type"].as_string::<i32>(), batch["data"].as_string::<i32>());
                (0..batch.num_rows()).for_each(|row| tally.add(types.value(row), data.value(row).as_bytes()));
            }
        }
        decoder.finish()?;
        Ok(tally)
    }

    async fn load(&mut self, events: &[Loaded]) -> Result<()> {
        let mut body = br#"{"events":["#.to_vec();
        for event in events {
            write!(body, r#"{{"stream":"{}","#, event.stream)?;
            write_event(event.sample, &mut body);
        }
        self.send("/v1/events".to_owned(), "application/json", end_events(body)).await?.collect().await?;
        Ok(())
    }

    async fn follow(mut self: Box<Self>, stream: &str) -> Result<LocalBoxStream<'static, Result<Tally>>> {
        let body = self.send(format!("/v1/streams/{stream}"), "text/event-stream", Vec::new()).await?;
        let mut lines = Lines::default();
        let chunks = body.into_data_stream().err_into().and_then(move |chunk| {
            let mut tallies = Vec::new();
            let fed = lines.feed(&chunk, |line| {
                if let Some(json) = line.strip_prefix("data: ") {
                    tallies.push(
                        parse(json).map(|(event_type, data)| tally_of_one(event_type, data.as_bytes())),
                    );
                }
                Ok(())
            });
            std::future::ready(fed.map(|()| stream::iter(tallies)))
        });
        Ok(chunks.try_flatten().boxed_local())
    }
}

/// Finds the lines in chunks that end anywhere.
#[derive(Default)]
struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    fn feed(&mut self, chunk: &[u8], mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', chunk) {
            if self.unfinished.is_empty() {
                visit(str::from_utf8(&chunk[start..end])?)?;
            } else {
                self.unfinished.extend_from_slice(&chunk[start..end]);
                visit(str::from_utf8(&std::mem::take(&mut self.unfinished))?)?;
            }
            start = end + 1;
        }
        self.unfinished.extend_from_slice(&chunk[start..]);
        Ok(())
    }
}
