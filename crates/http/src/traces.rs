//! The route for traces.

use annals_analytics::trace::Origin;
use annals_node::{Traced, TracedEvent};
use annals_store::Uuid;
use annals_workflows::TracedStep;
use axum::response::Response;
use http::Uri;
use serde::Serialize;
use serde_json::json;

use crate::messages::{self, DeliveryOut};
use crate::{As, Named, Problem, json, query};

/// What a trace adds to an event.
#[derive(Serialize)]
struct Context<'a> {
    sender: Option<String>,
    /// A position.
    cause: Option<u64>,
    step: Option<Uuid>,
    depth: usize,
    wait_seconds: Option<f64>,
    deliveries: Vec<DeliveryOut<'a>>,
    steps: &'a [TracedStep],
}

/// Trace a business transaction
///
/// Its `events` are in time order. Each also has its `sender`, the position of its `cause`, the saga `step` that it is
/// an outcome of, its `depth`, its `wait_seconds`, its `deliveries`, and the saga `steps` that were sent for it.
#[utoipa::path(get, path = "/v1/traces/{correlation}", operation_id = "show_trace",
    params(("correlation" = String, Path)),
    responses((status = 200, description = "`events`, `sagas` and `truncated`", body = Object)),
)]
pub async fn show(As(session): As, Named(correlation): Named<String>, uri: Uri) -> Result<Response, Problem> {
    query::none(&uri)?;
    let Traced { events, sagas, is_truncated } = session.trace(&correlation).await?;
    let (mut writer, mut out) = (json::Writer::default(), br#"{"events":["#.to_vec());
    for (place, TracedEvent { event, link, step, deliveries, steps }) in events.iter().enumerate() {
        let context = Context {
            sender: Origin::of(event).sender,
            cause: link.cause.map(|cause| events[cause].event.position().0),
            step: *step,
            depth: link.depth,
            wait_seconds: link.wait_seconds,
            deliveries: deliveries.iter().map(messages::delivery).collect(),
            steps,
        };
        out.extend((place > 0).then_some(b','));
        writer.write_with(event, &context, &mut out);
    }
    out.extend(format!("],\"sagas\":{},\"truncated\":{is_truncated}}}\n", json!(sagas)).bytes());
    Ok(json::typed(json::JSON, out.into()))
}
