//! The named connections in the server's config file. A definition can only name one, so no address or secret is
//! ever in the log, and no error here quotes a password.

mod broker;
mod http;
mod mysql;
mod postgres;
mod tls;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use url::Url;

pub use broker::{Broker, Protocol, Webhook};
pub use http::{Http, HttpAnswer};
pub use mysql::MySql;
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
    /// What signs a webhook's requests.
    secret: Option<String>,
    destination: Option<String>,
    exchange: Option<String>,
    #[serde(default)]
    properties: BTreeMap<String, String>,
}

/// Somewhere else that the server can reach.
#[derive(Clone)]
pub enum Connection {
    /// A PostgreSQL database.
    Postgres(Postgres),
    /// An OpenSearch or Elasticsearch cluster.
    OpenSearch(Http),
    /// A MySQL or MariaDB database.
    MySql(MySql),
    /// An address that takes messages by POST.
    Webhook(Arc<Webhook>),
    /// A message broker.
    Broker(Arc<Broker>),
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
        let broker = |protocol, has_tls, url| {
            Broker::new(protocol, has_tls, url, self).map(|broker| Connection::Broker(broker.into()))
        };
        let ca_file = || self.allow_only(&["ca_file"]).map(|()| self.ca_file.as_deref());
        match &*url.scheme().to_owned() {
            "postgres" | "postgresql" => Postgres::new(&mut url, ca_file()?).map(Connection::Postgres),
            "mysql" | "mariadb" => MySql::new(&mut url, ca_file()?).map(Connection::MySql),
            "http" | "https" => Webhook::new(url, self).map(|webhook| Connection::Webhook(webhook.into())),
            scheme @ ("amqp" | "amqps") => broker(Protocol::Amqp, scheme != "amqp", url),
            scheme @ ("nats" | "nats+tls") => broker(Protocol::Nats, scheme != "nats", url),
            scheme @ ("stomp" | "stomp+tls") => broker(Protocol::Stomp, scheme != "stomp", url),
            scheme @ ("kafka" | "kafka+tls") => broker(Protocol::Kafka, scheme != "kafka", url),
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
                "its url starts with {other}://; use http(s), amqp(s), nats(+tls), stomp(+tls), kafka(+tls), postgres, mysql, \
                 opensearch or elasticsearch"
            )),
        }
    }

    /// A key that has no effect must not pass for one that has.
    fn allow_only(&self, allowed: &[&str]) -> Result<(), String> {
        let given = [
            ("headers", !self.headers.is_empty()),
            ("ca_file", self.ca_file.is_some()),
            ("secret", self.secret.is_some()),
            ("destination", self.destination.is_some()),
            ("exchange", self.exchange.is_some()),
            ("properties", !self.properties.is_empty()),
        ];
        match given.iter().find(|(key, is_given)| *is_given && !allowed.contains(key)) {
            Some((key, _)) => {
                Err(format!("`{key}` does not go with its url's scheme; remove it, or change that"))
            }
            None => Ok(()),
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
        // Some clients take no configuration of ours, and would panic in a program that links two providers.
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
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
