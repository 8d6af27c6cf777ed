//! HTTP POST, signed as Standard Webhooks if the connection has a secret. Redirects are not followed.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use annals_connections::Webhook;
use async_trait::async_trait;
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use jiff::Timestamp;
use uuid::Uuid;

use super::{Answer, Outgoing, Transport, Unconfirmed};
use crate::cloudevent::Binding;
use crate::describe;

const ANSWER_BYTES: usize = 1 << 20;
const ID: HeaderName = HeaderName::from_static("webhook-id");
const TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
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

    fn request(
        &self,
        Outgoing { message, mode, key, .. }: &Outgoing<'_>,
    ) -> Result<Request<Full<Bytes>>, Unconfirmed> {
        let unfit = |error: &dyn Display| Unconfirmed::Lasting(format!("it cannot be a request: {error}"));
        let value = |text: &str| HeaderValue::from_str(text).map_err(|error| unfit(&error));
        let mut headers = HeaderMap::with_capacity(self.webhook.headers.len() + message.attributes.len() + 7);
        headers.extend(self.webhook.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        for (name, text) in Binding::Http.headers(message, *mode) {
            let name = match name {
                Cow::Borrowed(name) => HeaderName::from_static(name),
                Cow::Owned(name) => name.try_into().map_err(|error| unfit(&error))?,
            };
            headers.insert(name, value(&text)?);
        }
        headers.extend(
            mode.content_type(message).map(value).transpose()?.map(|given| (header::CONTENT_TYPE, given)),
        );
        let (mut id, now, body) = (Uuid::encode_buffer(), Timestamp::now().as_second(), mode.body(message));
        let id = &*key.hyphenated().encode_lower(&mut id);
        if let Some(key) = &self.key {
            let mut signing = hmac::Context::with_key(key);
            signing.update(format!("{id}.{now}.").as_bytes());
            signing.update(&body);
            headers.insert(
                "webhook-signature",
                value(&format!("v1,{}", BASE64_STANDARD.encode(signing.sign())))?,
            );
        }
        headers.insert(ID, value(id)?);
        headers.insert(TIMESTAMP, now.into());
        let mut request = Request::new(body.into());
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (Method::POST, self.webhook.uri.clone(), headers);
        Ok(request)
    }

    async fn post(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<(Parts, impl Future<Output = Result<Bytes, Unconfirmed>>), Unconfirmed> {
        let answer =
            self.client.request(request).await.map_err(|error| Unconfirmed::Broken(describe(&error)))?;
        let (head, body) = answer.into_parts();
        Ok((head, async {
            match Limited::new(body, ANSWER_BYTES).collect().await {
                Ok(body) => Ok(body.to_bytes()),
                Err(error) if error.is::<LengthLimitError>() => Err(Unconfirmed::Lasting(format!(
                    "the receiver's answer has more than {} MiB",
                    ANSWER_BYTES >> 20
                ))),
                Err(error) => Err(Unconfirmed::Broken(describe(&*error))),
            }
        }))
    }
}

#[async_trait]
impl Transport for Sender {
    async fn send(&self, outgoing: Outgoing<'_>) -> Result<(), Unconfirmed> {
        let (head, body) = self.post(self.request(&outgoing)?).await?;
        // It is read so that its connection can be used again.
        let body = body.await.unwrap_or_default();
        if head.status.is_success() { Ok(()) } else { Err(refusal(&head, &body)) }
    }

    async fn ask(&self, outgoing: Outgoing<'_>) -> Result<Answer, Unconfirmed> {
        let mut request = self.request(&outgoing)?;
        let key = request.headers()[ID].clone();
        request.headers_mut().insert("idempotency-key", key);
        let (head, body) = self.post(request).await?;
        match (head.status.as_u16(), body.await) {
            (202, _) => Ok(Answer::Later),
            (200..300, body) => body.map(Answer::Done),
            (402 | 409 | 422, body) => Ok(Answer::Rejected(body.unwrap_or_default())),
            (_, body) => Err(refusal(&head, &body.unwrap_or_default())),
        }
    }
}

fn refusal(head: &Parts, body: &[u8]) -> Unconfirmed {
    let quoted: String = String::from_utf8_lossy(body).trim().chars().take(QUOTED_CHARS).collect();
    let cause =
        format!("the receiver answered {}{}{quoted}", head.status, if quoted.is_empty() { "" } else { ": " });
    match head.status.as_u16() {
        408 | 425 | 429 | 500.. => Unconfirmed::Passing(cause, retry_after(&head.headers)),
        _ => Unconfirmed::Lasting(cause),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until =
        || Timestamp::now().duration_until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp()).try_into().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until).map(|rest| rest.min(LONGEST_REST))
}
