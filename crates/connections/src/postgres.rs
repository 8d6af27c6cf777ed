//! A PostgreSQL database.

use std::error::Error as _;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;

use crate::{is_loopback, tls};

/// A PostgreSQL database. Clones share it.
#[derive(Clone)]
pub struct Postgres(Arc<(Config, MakeRustlsConnect)>);

impl Postgres {
    pub(crate) fn new(url: &mut Url, ca_file: Option<&Path>) -> Result<Self, String> {
        let (modes, others): (Vec<_>, Vec<_>) =
            url.query_pairs().into_owned().partition(|(key, _)| key == "sslmode");
        let query: Vec<_> = others.iter().map(|(key, value)| format!("{key}={}", escaped(value))).collect();
        url.set_query(Some(&*query.join("&")).filter(|query| !query.is_empty()));
        let mut config: Config = url.as_str().parse().map_err(|error| describe(&error))?;

        let is_local =
            config.get_hosts().iter().all(|host| !matches!(host, Host::Tcp(name) if !is_loopback(name)));
        config.ssl_mode(match modes.last().map(|(_, mode)| &**mode) {
            Some("disable") => SslMode::Disable,
            None if is_local && ca_file.is_none() => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(other) => {
                return Err(format!(
                    "sslmode={other} may send secrets in the clear; use verify-full or disable"
                ));
            }
        });
        if config.get_application_name().is_none() {
            config.application_name("annals");
        }
        // So that a server which has vanished is noticed in half a minute, and not in two hours.
        let ten = Duration::from_secs(10);
        config.connect_timeout(ten).keepalives_idle(ten).keepalives_interval(ten).tcp_user_timeout(3 * ten);
        Ok(Self(Arc::new((config, MakeRustlsConnect::new(tls::client_config(ca_file)?)))))
    }

    /// A new session. It ends when the client is dropped.
    pub async fn connect(&self) -> Result<Client, Error> {
        let (config, tls) = &*self.0;
        let (client, connection) = config.connect(tls.clone()).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

fn escaped(value: &str) -> percent_encoding::PercentEncode<'_> {
    percent_encoding::utf8_percent_encode(value, percent_encoding::NON_ALPHANUMERIC)
}

/// An error with its cause, on one line.
pub fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(told), _) => [Some(told.message()), told.detail(), told.hint()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("; "),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
