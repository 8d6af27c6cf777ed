//! The `PersistentSubscriptions` service.

mod consume;
mod info;
mod settings;

use annals_consumers::{GroupId, Settings};
use tonic::{Code, Request, Response, Status, Streaming};

use crate::errors::{self, exception};
use crate::proto::groups::persistent_subscriptions_server::PersistentSubscriptions;
use crate::proto::groups::{
    ConsumeRequest, CreateRequest, DeleteRequest, InfoReply, InfoRequest, ListReply, ListRequest,
    ReplayRequest, UpdateRequest, delete_options, info_options, list_options, list_source, replay_options,
};
use crate::wire::{required, session};

const ALL: &str = "$all";

/// The stream that one of the generated `source` choices names.
macro_rules! stream_of {
    ($module:ident, $source:expr) => {
        match $crate::wire::required($source, "stream")? {
            $module::Source::Stream(name) => $crate::wire::stream_name(&Some(name))?.to_owned(),
            $module::Source::All(()) => $crate::groups::ALL.to_owned(),
        }
    };
}
use stream_of;

pub struct Groups;

#[tonic::async_trait]
impl PersistentSubscriptions for Groups {
    type ReadStream = consume::Replies;

    async fn create(&self, request: Request<CreateRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        let (id, settings) = settings::parse(required(request.options, "options")?)?;
        session.create_group(id, settings).await.map_err(errors::failed)?;
        Ok(Response::new(()))
    }

    async fn update(&self, request: Request<UpdateRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        let (id, new) = settings::parse(required(request.options, "options")?)?;
        // What the protocol cannot say stays as it is.
        let change = move |old: &Settings| {
            let Settings { ordered, backoff_ms, backoff_max_ms, .. } = *old;
            Ok(Settings { filter: old.filter.clone(), ordered, backoff_ms, backoff_max_ms, ..new })
        };
        session.update_group(id, change).await.map_err(errors::failed)?;
        Ok(Response::new(()))
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        let options = required(request.options, "options")?;
        let id = GroupId { stream: stream_of!(delete_options, options.source), group: options.group };
        session.delete_group(id).await.map(Response::new).map_err(errors::failed)
    }

    async fn read(
        &self,
        request: Request<Streaming<ConsumeRequest>>,
    ) -> Result<Response<Self::ReadStream>, Status> {
        let name = request.metadata().get("connection-name").and_then(|name| name.to_str().ok());
        let name = name.unwrap_or_default().to_owned();
        let (session, requests) = session(request);
        Ok(Response::new(consume::replies(session, requests, name)))
    }

    async fn get_info(&self, request: Request<InfoRequest>) -> Result<Response<InfoReply>, Status> {
        let (session, request) = session(request);
        let options = required(request.options, "options")?;
        let id = GroupId { stream: stream_of!(info_options, options.source), group: options.group };
        Ok(Response::new(InfoReply { info: Some(info::of(session.group(&id).map_err(errors::failed)?)) }))
    }

    async fn replay_parked(&self, request: Request<ReplayRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        let options = required(request.options, "options")?;
        let id = GroupId { stream: stream_of!(replay_options, options.source), group: options.group };
        let stop_at = match options.limit {
            Some(replay_options::Limit::StopAt(stop_at)) => {
                Some(stop_at.try_into().map_err(|_| Status::invalid_argument("stop_at cannot be negative"))?)
            }
            _ => None,
        };
        session.replay_group(&id, stop_at).await.map(Response::new).map_err(errors::failed)
    }

    async fn list(&self, request: Request<ListRequest>) -> Result<Response<ListReply>, Status> {
        let (session, request) = session(request);
        let stream = match required(request.options.and_then(|options| options.which), "options")? {
            list_options::Which::Every(()) => None,
            list_options::Which::Of(of) => Some(stream_of!(list_source, of.source)),
        };
        let groups = session.groups(stream.as_deref()).map_err(errors::failed)?;
        if let Some(stream) = stream.filter(|_| groups.is_empty()) {
            let (message, trailers) = (
                format!("Stream {stream} has no subscription groups."),
                [("stream-name", &*stream), ("group-name", "")],
            );
            return Err(exception(
                Code::NotFound,
                "persistent-subscription-does-not-exist",
                message,
                &trailers,
            ));
        }
        Ok(Response::new(ListReply { groups: groups.into_iter().map(info::of).collect() }))
    }

    async fn restart_subsystem(&self, request: Request<()>) -> Result<Response<()>, Status> {
        session(request).0.restart_groups().await.map(Response::new).map_err(errors::failed)
    }
}
