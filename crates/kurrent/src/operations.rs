//! The `Operations` and `Monitoring` services.

use std::time::Duration;

use annals_node::Session;
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status};

use crate::errors;
use crate::proto::monitoring::{StatsReply, StatsRequest, monitoring_server};
use crate::proto::operations::{PriorityRequest, operations_server};
use crate::users::done;
use crate::wire::session;

const SHORTEST_REFRESH: Duration = Duration::from_millis(100);

pub struct Operations;

#[tonic::async_trait]
impl operations_server::Operations for Operations {
    async fn shutdown(&self, request: Request<()>) -> Result<Response<()>, Status> {
        done(session(request).0.shut_down())
    }

    /// The index merges itself whenever it is due, so there is never a merge to start.
    async fn merge_indexes(&self, request: Request<()>) -> Result<Response<()>, Status> {
        done(session(request).0.check_operator())
    }

    /// A lone node is the leader again at once, whatever its priority.
    async fn resign_node(&self, request: Request<()>) -> Result<Response<()>, Status> {
        done(session(request).0.check_operator())
    }

    async fn set_node_priority(&self, request: Request<PriorityRequest>) -> Result<Response<()>, Status> {
        done(session(request).0.check_operator())
    }

    async fn restart_persistent_subscriptions(&self, request: Request<()>) -> Result<Response<()>, Status> {
        done(session(request).0.restart_groups().await)
    }
}

#[tonic::async_trait]
impl monitoring_server::Monitoring for Operations {
    type StatsStream = BoxStream<'static, Result<StatsReply, Status>>;

    async fn stats(&self, request: Request<StatsRequest>) -> Result<Response<Self::StatsStream>, Status> {
        let (session, request) = session(request);
        let (first, every) =
            (statistics(&session)?, Duration::from_millis(request.every_ms).max(SHORTEST_REFRESH));
        let later = stream::unfold(Some(session), move |session| async move {
            let session = session?;
            let reply = match tokio::time::timeout(every, session.node().stopping()).await {
                Ok(()) => Err(errors::stopping()),
                Err(_) => statistics(&session),
            };
            let session = reply.is_ok().then_some(session);
            Some((reply, session))
        });
        Ok(Response::new(stream::iter([Ok(first)]).chain(later).boxed()))
    }
}

/// Each metric under its name, with its labels' values after hyphens. KurrentDB's own keys are there where
/// they mean the same.
fn statistics(session: &Session) -> Result<StatsReply, Status> {
    let mut reply = StatsReply::default();
    reply.stats.insert("proc-id".to_owned(), std::process::id().to_string());
    for metric in session.metrics().map_err(errors::failed)? {
        let aliases: &[&str] = match metric.name {
            "process_resident_memory_bytes" => &["proc-mem"],
            "annals_events_total" => &["es-checksum", "es-checksumNonFlushed"],
            _ => &[],
        };
        for (labels, value) in metric.values {
            let key = labels.iter().fold(metric.name.to_owned(), |key, label| key + "-" + label);
            reply.stats.extend(
                aliases
                    .iter()
                    .map(|alias| alias.to_string())
                    .chain([key])
                    .map(|key| (key, value.to_string())),
            );
        }
    }
    Ok(reply)
}
