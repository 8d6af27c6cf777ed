//! Where a message broker or a webhook is. The clients that speak to them are the relay's.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use ureq::http::{HeaderMap, Uri};
use url::Url;

use crate::{ConnectionSettings, http, tls};

/// What a broker speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// AMQP 0-9-1, as RabbitMQ does.
    Amqp,
    /// NATS, with JetStream.
    Nats,
    /// STOMP 1.2, as JMS brokers do.
    Stomp,
    /// Kafka's own.
    Kafka,
}

/// A message broker.
#[derive(Clone)]
pub struct Broker {
    /// What it speaks.
    pub protocol: Protocol,
    /// With its login.
    pub url: Url,
    /// Whether its scheme asks for TLS.
    pub has_tls: bool,
    /// The PEM certificates to trust.
    pub ca_file: Option<PathBuf>,
    /// A queue, topic or subject, or with an exchange, a routing key.
    pub destination: Option<String>,
    /// For AMQP.
    pub exchange: Option<String>,
    /// For Kafka, as librdkafka names them.
    pub properties: BTreeMap<String, String>,
}

/// An address that takes messages by POST.
#[derive(Clone)]
pub struct Webhook {
    /// Without its login.
    pub uri: Uri,
    /// Sent with each request.
    pub headers: HeaderMap,
    /// What signs each request.
    pub key: Option<Vec<u8>>,
    /// Whom it trusts.
    pub tls: ClientConfig,
}

impl Broker {
    pub(crate) fn new(
        protocol: Protocol,
        has_tls: bool,
        url: Url,
        settings: &ConnectionSettings,
    ) -> Result<Self, String> {
        let ConnectionSettings { ca_file, destination, exchange, properties, .. } = settings.clone();
        let own = match protocol {
            Protocol::Amqp => "exchange",
            Protocol::Kafka => "properties",
            Protocol::Nats | Protocol::Stomp => "",
        };
        settings.allow_only(&["destination", own, if has_tls { "ca_file" } else { "" }])?;
        url.host_str().ok_or("its url has no host")?;
        if destination.is_none() && exchange.is_none() {
            return Err("it has no `destination`; name a queue, topic or subject".to_owned());
        }
        if destination
            .iter()
            .chain(&exchange)
            .any(|name| name.is_empty() || name.len() > 255 || name.contains(char::is_control))
        {
            return Err("a destination or exchange has 1 to 255 bytes, and no control characters".to_owned());
        }
        ca_file.as_deref().map(tls::certificates).transpose()?;
        Ok(Self { protocol, url, has_tls, ca_file, destination, exchange, properties })
    }

    /// Its name or address.
    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// Its user and password, if it has a user.
    pub fn login(&self) -> Option<(String, Option<String>)> {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some(self.url.username())
            .filter(|user| !user.is_empty())
            .map(|user| (decoded(user), self.url.password().map(decoded)))
    }

    /// Whom it trusts. The error says why that cannot be read.
    pub fn tls(&self) -> Result<ClientConfig, String> {
        tls::client_config(self.ca_file.as_deref())
    }
}

impl Webhook {
    pub(crate) fn new(mut url: Url, settings: &ConnectionSettings) -> Result<Self, String> {
        settings.allow_only(&["headers", "secret", "ca_file"])?;
        let headers = http::headers(&url, settings)?;
        url.set_username("").and(url.set_password(None)).map_err(|()| "its url has no host")?;
        let key = settings.secret.as_ref().map(|secret| {
            let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
            key.filter(|key| key.len() >= 16)
                .ok_or("its secret must be whsec_ and then at least 16 random bytes in base64")
        });
        Ok(Self {
            uri: url.as_str().parse().map_err(|error| format!("its url is malformed ({error})"))?,
            headers,
            key: key.transpose()?,
            tls: tls::client_config(settings.ca_file.as_deref())?,
        })
    }
}
