//! The named connections in the server's config file. A definition can only name one, so no address or secret is
//! ever in the log, and no error here quotes a password.

mod http;
mod postgres;
mod tls;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use url::Url;

pub use http::{Http, HttpAnswer};
pub use postgres::{Postgres, describe};
pub use tls::{certificates, http_tls};

/// One `[connections.NAME]` table.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConnectionSettings {
    url: String,
    /// Sent with each HTTP request.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// The PEM certificates to trust, in place of the system's.
    ca_file: Option<PathBuf>,
}

/// Somewhere else that the server can reach.
#[derive(Clone)]
pub enum Connection {
    /// A PostgreSQL database.
    Postgres(Postgres),
    /// An OpenSearch or Elasticsearch cluster.
    OpenSearch(Http),
}

/// All of a server's connections.
#[derive(Clone, Default)]
pub struct Connections(BTreeMap<String, Connection>);

/// Why a connection cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum ConnectionError {
    #[error("connection {name} is not valid: {cause}")]
    Invalid { name: String, cause: String },
    #[error(
        "there is no connection named {name}; add [connections.{name}] to the server's config file, and restart it"
    )]
    Unknown { name: String },
}

impl ConnectionSettings {
    /// Takes its paths as relative to `folder`.
    pub fn beside(&mut self, folder: &Path) {
        self.ca_file = self.ca_file.take().map(|file| folder.join(file));
    }

    fn check(&self) -> Result<Connection, String> {
        let mut url = Url::parse(&self.url).map_err(|error| {
            format!("its url is malformed ({error}); percent-encode any / ? # or @ in the password")
        })?;
        match &*url.scheme().to_owned() {
            "postgres" | "postgresql" if !self.headers.is_empty() => Err("only HTTP has headers".to_owned()),
            "postgres" | "postgresql" => {
                Postgres::new(&mut url, self.ca_file.as_deref()).map(Connection::Postgres)
            }
            "opensearch" | "elasticsearch" => {
                Http::new(&url, !is_local(&url) || self.ca_file.is_some(), self).map(Connection::OpenSearch)
            }
            "opensearch+http" | "elasticsearch+http" => {
                Http::new(&url, false, self).map(Connection::OpenSearch)
            }
            "opensearch+https" | "elasticsearch+https" => {
                Http::new(&url, true, self).map(Connection::OpenSearch)
            }
            other => Err(format!(
                "its url starts with {other}://; use postgres://, opensearch:// or elasticsearch://"
            )),
        }
    }
}

/// Whether what is sent there stays on this machine, and so needs no TLS.
fn is_local(url: &Url) -> bool {
    url.host_str().is_some_and(is_loopback)
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host
            .trim_matches(['[', ']'])
            .parse::<std::net::IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

impl Connections {
    /// Checks them all. Nothing is dialled until it is used.
    pub fn new(settings: &BTreeMap<String, ConnectionSettings>) -> Result<Self, ConnectionError> {
        let checked = settings.iter().map(|(name, settings)| {
            let invalid = |cause| ConnectionError::Invalid { name: name.clone(), cause };
            Ok((name.clone(), settings.check().map_err(invalid)?))
        });
        checked.collect::<Result<_, _>>().map(Self)
    }

    /// One of them.
    pub fn get(&self, name: &str) -> Result<&Connection, ConnectionError> {
        self.0.get(name).ok_or_else(|| ConnectionError::Unknown { name: name.to_owned() })
    }
}
