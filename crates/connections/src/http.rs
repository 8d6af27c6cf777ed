//! A server that speaks HTTP.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use ureq::Agent;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE};
use ureq::http::{HeaderMap, HeaderValue, Request};
use url::Url;

use crate::{ConnectionSettings, tls};

const ANSWER_BYTES: u64 = 128 << 20;

/// A server that speaks HTTP. Clones share its open connections.
#[derive(Clone)]
pub struct Http {
    agent: Agent,
    base: String,
    headers: Arc<HeaderMap>,
}

/// What it answered.
pub struct HttpAnswer {
    /// The status code.
    pub status: u16,
    /// The body.
    pub body: Vec<u8>,
}

impl Http {
    pub(crate) fn new(url: &Url, has_tls: bool, settings: &ConnectionSettings) -> Result<Self, String> {
        let host = url.host_str().ok_or("its url has no host")?;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let base = format!(
            "http{}://{host}{port}{}",
            if has_tls { "s" } else { "" },
            url.path().trim_end_matches('/')
        );
        settings.allow_only(&["headers", "ca_file"])?;
        let headers = headers(url, settings)?;
        // A redirect or a proxy would take the secrets somewhere that the config file does not name.
        let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        let config =
            if has_tls { config.tls_config(tls::http_tls(settings.ca_file.as_deref())?) } else { config };
        Ok(Self { agent: config.build().into(), base, headers: Arc::new(headers) })
    }

    /// Sends a request, and blocks for at most `patience`. `path` starts with a slash.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        (content_type, body): (&str, &[u8]),
        patience: Duration,
    ) -> Result<HttpAnswer, ureq::Error> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        request.headers_mut().into_iter().for_each(|headers| headers.clone_from(&self.headers));
        let request = request.header(CONTENT_TYPE, content_type).body(body)?;
        let request = self.agent.configure_request(request).timeout_global(Some(patience)).build();
        let mut response = self.agent.run(request)?;
        let body = response.body_mut().with_config().limit(ANSWER_BYTES).read_to_vec()?;
        Ok(HttpAnswer { status: response.status().as_u16(), body })
    }
}

/// Those in the settings, and the login in the url.
pub(crate) fn headers(url: &Url, settings: &ConnectionSettings) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::try_from(
        &settings.headers.clone().into_iter().collect::<std::collections::HashMap<_, _>>(),
    )
    .map_err(|error| format!("one of its headers is malformed: {error}"))?;
    if !url.username().is_empty() {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
        headers
            .insert(AUTHORIZATION, HeaderValue::try_from(format!("Basic {login}")).expect("base64 is ASCII"));
    }
    Ok(headers)
}
