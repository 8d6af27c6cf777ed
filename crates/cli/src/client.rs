//! The command line's connection to a server.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::http::Response;
use ureq::{Agent, Body};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The server's address
    #[arg(long, env = "ANNALS_URL", default_value = "http://127.0.0.1:2113", help_heading = "Connection")]
    url: String,
}

pub struct Client {
    agent: Agent,
    base: String,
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

impl Args {
    pub fn connect(&self) -> Result<Client> {
        // People paste the connection string that their KurrentDB client uses.
        let address = match self.url.split_once("://").unwrap_or(("http", &self.url)) {
            ("http", address) => address,
            ("kurrentdb" | "esdb", address) => address.split('?').next().unwrap_or_default(),
            _ => bail!("cannot connect to {}; give --url like http://127.0.0.1:2113", self.url),
        };
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .timeout_connect(Some(Duration::from_secs(10)));
        Ok(Client { agent: config.build().into(), base: format!("http://{}", address.trim_end_matches('/')) })
    }
}

pub fn stream_path(stream: &str) -> String {
    format!("/v1/streams/{}", utf8_percent_encode(stream, NON_ALPHANUMERIC))
}

impl Client {
    /// Returns the answer's body.
    pub fn post(&self, path: &str, content_type: &str, body: &[u8]) -> Result<String> {
        if body.len() > annals_http::BODY_BYTES {
            bail!("the request is {} bytes, and the limit is {}", body.len(), annals_http::BODY_BYTES);
        }
        let sent = self.agent.post(format!("{}{path}", self.base)).content_type(content_type).send(body);
        self.accepted(sent)?.body_mut().read_to_string().map_err(|cause| self.lost(cause))
    }

    pub fn get(&self, path: &str, accept: &str) -> Result<Lines<'_>> {
        let response =
            self.accepted(self.agent.get(format!("{}{path}", self.base)).header("accept", accept).call())?;
        let head =
            response.headers().get("annals-position").and_then(|head| head.to_str().ok()?.parse().ok());
        let reader = BufReader::with_capacity(
            256 << 10,
            Box::new(response.into_body().into_reader()) as Box<dyn Read>,
        );
        Ok(Lines { client: self, reader, line: String::new(), head })
    }

    fn accepted(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
        let mut response = sent.map_err(|cause| {
            anyhow!(
                "cannot reach Annals at {} ({cause}); start it with `annals serve`, or give --url",
                self.base
            )
        })?;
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
