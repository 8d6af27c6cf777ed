//! The command line's connection to a server.

mod args;

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, anyhow, bail};
use http::{HeaderValue, Method, Request, Response, header};
use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use ureq::{Agent, Body};

pub use args::Args;

pub struct Client {
    agent: Agent,
    base: String,
    authorization: Option<HeaderValue>,
    /// The user and password, if it logs in with those.
    pub login: Option<(String, String)>,
}

/// The server's answer to a request that it did not carry out.
#[derive(Debug, Deserialize)]
pub struct Refusal {
    pub status: u16,
    detail: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Refusal {}

/// A name as one part of a path.
pub fn escaped(name: &str) -> PercentEncode<'_> {
    utf8_percent_encode(name, NON_ALPHANUMERIC)
}

pub fn stream_path(stream: &str) -> String {
    format!("/v1/streams/{}", escaped(stream))
}

/// An object without the options that were not given.
pub fn given(mut object: Value) -> Value {
    object.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
    object
}

impl Client {
    /// Returns the answer's body.
    pub fn post(&self, path: &str, content_type: &str, body: &[u8]) -> Result<String> {
        self.post_with(path, &[("content-type", content_type)], body)
    }

    pub fn post_with(&self, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<String> {
        if body.len() > annals_http::BODY_BYTES {
            bail!("the request is {} bytes, and the limit is {}", body.len(), annals_http::BODY_BYTES);
        }
        let request = headers
            .iter()
            .fold(self.request(Method::POST, path), |request, (name, value)| request.header(*name, *value));
        self.text(self.agent.run(request.body(body)?))
    }

    /// Sends JSON or nothing, and returns the answer's body.
    pub fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<String> {
        let request = self.request(method, path);
        self.text(match body {
            Some(body) => self
                .agent
                .run(request.header(header::CONTENT_TYPE, "application/json").body(body.to_string())?),
            None => self.agent.run(request.body(())?),
        })
    }

    pub fn get(&self, path: &str, accept: &str) -> Result<Lines<'_>> {
        self.lines(self.agent.run(self.request(Method::GET, path).header(header::ACCEPT, accept).body(())?))
    }

    /// Posts JSON, for an answer that may be long.
    #[cfg(feature = "sql")]
    pub fn ask(&self, path: &str, accept: &str, body: &Value) -> Result<Lines<'_>> {
        let request = self.request(Method::POST, path).header(header::ACCEPT, accept);
        self.lines(
            self.agent.run(request.header(header::CONTENT_TYPE, "application/json").body(body.to_string())?),
        )
    }

    fn lines(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<Lines<'_>> {
        let response = self.accepted(sent)?;
        let head =
            response.headers().get("annals-position").and_then(|head| head.to_str().ok()?.parse().ok());
        let reader = BufReader::with_capacity(
            256 << 10,
            Box::new(response.into_body().into_reader()) as Box<dyn Read>,
        );
        Ok(Lines { client: self, reader, line: String::new(), head })
    }

    fn request(&self, method: Method, path: &str) -> http::request::Builder {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        self.authorization.iter().fold(request, |request, value| request.header(header::AUTHORIZATION, value))
    }

    fn text(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<String> {
        std::io::read_to_string(self.accepted(sent)?.into_body().into_reader())
            .map_err(|cause| self.lost(cause))
    }

    fn accepted(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
        let mut response = sent.map_err(|cause| {
            let tls = if let ureq::Error::Io(cause) = &cause {
                cause.get_ref().and_then(|cause| cause.downcast_ref())
            } else {
                None
            };
            let remedy = match (tls, &cause) {
                (Some(rustls::Error::InvalidCertificate(_)), _) => {
                    "give its certificate with --ca-file, and use a name that it is for"
                }
                (Some(_), _) => "if it has no TLS, use http://",
                (_, ureq::Error::Protocol(_)) => "if it has TLS, use https://",
                _ => "start it with `annals serve`, or give --url",
            };
            anyhow!("cannot reach Annals at {} ({cause}); {remedy}", self.base)
        })?;
        if response.status() == 401 && self.authorization.is_none() {
            bail!("{} needs a login; give --user, or set ANNALS_TOKEN", self.base);
        }
        if response.status().is_success() {
            return Ok(response);
        }
        match serde_json::from_str::<Refusal>(&response.body_mut().read_to_string().unwrap_or_default()) {
            Ok(refusal) => Err(refusal.into()),
            Err(_) => {
                bail!("{} answered {}; check that --url names an Annals server", self.base, response.status())
            }
        }
    }

    fn lost(&self, cause: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("the answer from {} broke off: {cause}", self.base)
    }
}

/// An answer, line by line as it arrives.
pub struct Lines<'a> {
    client: &'a Client,
    reader: BufReader<Box<dyn Read>>,
    line: String,
    /// The position that a read of the log goes up to.
    pub head: Option<u64>,
}

impl Lines<'_> {
    pub fn next(&mut self) -> Result<Option<&str>> {
        #[derive(Deserialize)]
        struct Failed {
            error: Refusal,
        }

        self.line.clear();
        if self.reader.read_line(&mut self.line).map_err(|cause| self.client.lost(cause))? == 0 {
            return Ok(None);
        }
        if self.line.starts_with(r#"{"error":"#) {
            return Err(serde_json::from_str::<Failed>(&self.line)?.error.into());
        }
        Ok(Some(self.line.trim_end_matches('\n')))
    }

    /// Whether the next line may have to be waited for.
    pub fn is_drained(&self) -> bool {
        self.reader.buffer().is_empty()
    }
}

/// For an answer that is not lines.
impl Read for Lines<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.reader.read(buffer).map_err(|cause| std::io::Error::other(self.client.lost(cause)))
    }
}

/// A query string of those parameters that are given.
pub fn query<'a>(parameters: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let given = parameters.into_iter().filter_map(|(key, value)| Some((key, value?)));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
}
