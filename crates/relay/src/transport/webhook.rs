//! HTTP POST, signed as Standard Webhooks if the connection has a secret. Redirects are not followed.

use std::sync::Arc;
use std::time::Duration;

use annals_connections::Webhook;
use async_trait::async_trait;
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderMap, Request, header};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use jiff::Timestamp;

use super::{Outgoing, Transport, Unconfirmed};
use crate::cloudevent::Binding;
use crate::describe;

/// An answer is read this far, so that its connection can be used again.
const ANSWER_BYTES: usize = 64 << 10;
const QUOTED_CHARS: usize = 200;
const LONGEST_REST: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Sender {
    webhook: Arc<Webhook>,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    key: Option<hmac::Key>,
}

impl Sender {
    pub fn new(webhook: Arc<Webhook>) -> Self {
        let mut plain = HttpConnector::new();
        plain.enforce_http(false);
        plain.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(webhook.tls.clone())
            .https_or_http()
            .enable_http1()
            .wrap_connector(plain);
        let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
        Self { key: webhook.key.as_ref().map(|key| hmac::Key::new(hmac::HMAC_SHA256, key)), webhook, client }
    }

    fn request(&self, outgoing: &Outgoing<'_>) -> Result<Request<Full<Bytes>>, http::Error> {
        let (Outgoing { message, mode, key, .. }, mut request) = (outgoing, Request::post(&self.webhook.uri));
        request.headers_mut().into_iter().for_each(|headers| headers.clone_from(&self.webhook.headers));
        request = Binding::Http
            .headers(message, *mode)
            .fold(request, |request, (name, value)| request.header(name, &*value));
        request = mode
            .content_type(message)
            .into_iter()
            .fold(request, |request, given| request.header(header::CONTENT_TYPE, given));
        // Receivers drop repeats by this alone, so it cannot be an id that another sender chose.
        let (id, now, body) = (key.to_string(), Timestamp::now().as_second(), mode.body(message));
        if let Some(key) = &self.key {
            let mut signing = hmac::Context::with_key(key);
            signing.update(format!("{id}.{now}.").as_bytes());
            signing.update(&body);
            request =
                request.header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signing.sign())));
        }
        request.header("webhook-id", id).header("webhook-timestamp", now).body(body.into())
    }
}

#[async_trait]
impl Transport for Sender {
    async fn send(&self, outgoing: Outgoing<'_>) -> Result<(), Unconfirmed> {
        let request = self
            .request(&outgoing)
            .map_err(|error| Unconfirmed::Lasting(format!("it cannot be a request: {error}")))?;
        let answer =
            self.client.request(request).await.map_err(|error| Unconfirmed::Broken(describe(&error)))?;
        let ((head, mut body), mut text) = (answer.into_parts(), Vec::new());
        while text.len() < ANSWER_BYTES
            && let Some(Ok(frame)) = body.frame().await
        {
            text.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
        if head.status.is_success() {
            return Ok(());
        }
        let quoted: String = String::from_utf8_lossy(&text).trim().chars().take(QUOTED_CHARS).collect();
        let cause = format!(
            "the receiver answered {}{}{quoted}",
            head.status,
            if quoted.is_empty() { "" } else { ": " }
        );
        Err(match head.status.as_u16() {
            408 | 425 | 429 | 500.. => Unconfirmed::Passing(cause, retry_after(&head.headers)),
            _ => Unconfirmed::Lasting(cause),
        })
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until =
        || Timestamp::now().duration_until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp()).try_into().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until).map(|rest| rest.min(LONGEST_REST))
}
