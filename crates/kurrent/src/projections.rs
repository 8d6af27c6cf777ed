//! The `Projections` service.

use annals_node::{NewProjection, Output, ProjectionChange, ProjectionInfo};
use annals_projections::View;
use futures_util::stream::{self, BoxStream, StreamExt};
use prost_types::value::Kind;
use prost_types::{ListValue, Struct, Value};
use tonic::{Request, Response, Status};

use crate::errors;
use crate::proto::projections::create_options::Mode;
use crate::proto::projections::list_options::Which;
use crate::proto::projections::update_options::Emitting;
use crate::proto::projections::{
    CreateRequest, DeleteRequest, EnableRequest, Info, ListReply, ListRequest, StopRequest, UpdateRequest,
    ViewReply, ViewRequest, projections_server,
};
use crate::users::done;
use crate::wire::{required, session};

pub struct Projections;

#[tonic::async_trait]
impl projections_server::Projections for Projections {
    type StatisticsStream = BoxStream<'static, Result<ListReply, Status>>;

    async fn create(&self, request: Request<CreateRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        let options = required(request.options, "options")?;
        let new = NewProjection { text: options.script, ..NewProjection::default() };
        let new = match required(options.mode, "mode")? {
            Mode::OneTime(()) => NewProjection { one_time: true, ..new },
            Mode::Continuous(mode) if mode.track_emitted && !mode.emit => {
                return Err(Status::unknown(
                    "Exception was thrown by handler. Emitted streams cannot be tracked unless emit is enabled.",
                ));
            }
            Mode::Continuous(mode) => NewProjection { name: Some(mode.name), emit: mode.emit, ..new },
            Mode::Transient(_) => {
                return Err(Status::failed_precondition(
                    "there are no transient projections; make a one-time one, or use `annals projection run`",
                ));
            }
        };
        done(session.create_projection(new).await)
    }

    async fn update(&self, request: Request<UpdateRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        let options = required(request.options, "options")?;
        let emit = if let Some(Emitting::Emit(emit)) = options.emitting { Some(emit) } else { None };
        let change = ProjectionChange { text: Some(options.script), emit, timeout: None };
        done(session.update_projection(&options.name, change).await)
    }

    /// Its state and checkpoint always go, so that no later projection can find them.
    async fn delete(&self, request: Request<DeleteRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        let options = required(request.options, "options")?;
        let output = if options.emitted { Output::DeleteEmitted } else { Output::Keep };
        done(session.remove_projection(&options.name, output, true).await)
    }

    async fn statistics(
        &self,
        request: Request<ListRequest>,
    ) -> Result<Response<Self::StatisticsStream>, Status> {
        let (session, request) = session(request);
        let (name, mode) = match request.options.and_then(|options| options.which) {
            Some(Which::Name(name)) => (Some(name), None),
            Some(Which::Transient(())) => (None, Some("Transient")),
            Some(Which::Continuous(())) => (None, Some("Continuous")),
            Some(Which::OneTime(())) => (None, Some("OneTime")),
            Some(Which::All(())) | None => (None, None),
        };
        let infos = session.projections(name.as_deref()).map_err(errors::failed)?.into_iter();
        let replies = infos.filter(move |info| mode.is_none_or(|mode| mode == info.mode)).map(reply).map(Ok);
        Ok(Response::new(stream::iter(replies).boxed()))
    }

    /// An abort is the same, since there is never anything that is not checkpointed.
    async fn disable(&self, request: Request<StopRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        done(session.enable_projection(&required(request.options, "options")?.name, false).await)
    }

    async fn enable(&self, request: Request<EnableRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        done(session.enable_projection(&required(request.options, "options")?.name, true).await)
    }

    async fn reset(&self, request: Request<StopRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        done(session.reset_projection(&required(request.options, "options")?.name).await)
    }

    async fn state(&self, request: Request<ViewRequest>) -> Result<Response<ViewReply>, Status> {
        view(request, View::State).await
    }

    async fn result(&self, request: Request<ViewRequest>) -> Result<Response<ViewReply>, Status> {
        view(request, View::Result).await
    }

    async fn restart_subsystem(&self, request: Request<()>) -> Result<Response<()>, Status> {
        done(session(request).0.restart_projections().await)
    }
}

async fn view(request: Request<ViewRequest>, view: View) -> Result<Response<ViewReply>, Status> {
    let (session, request) = session(request);
    let options = required(request.options, "options")?;
    let viewed = session.view(&options.name, view, options.partition).await.map_err(errors::failed)?;
    let convert = move || serde_json::from_str(viewed.json.as_deref().unwrap_or("{}")).map(value);
    let value =
        tokio::task::spawn_blocking(convert).await.expect("parsing does not panic").map_err(|error| {
            Status::failed_precondition(format!(
                "the state cannot be sent over gRPC ({error}); read it over HTTP"
            ))
        })?;
    Ok(Response::new(ViewReply { value: Some(value) }))
}

fn value(json: serde_json::Value) -> Value {
    use serde_json::Value as Json;

    Value::from(match json {
        Json::Null => Kind::NullValue(0),
        Json::Bool(flag) => Kind::BoolValue(flag),
        Json::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Json::String(text) => Kind::StringValue(text),
        Json::Array(items) => Kind::ListValue(ListValue { values: items.into_iter().map(value).collect() }),
        Json::Object(fields) => Kind::StructValue(Struct {
            fields: fields.into_iter().map(|(key, field)| (key, value(field))).collect(),
        }),
    })
}

fn reply(info: ProjectionInfo) -> ListReply {
    let info = Info {
        effective_name: info.name.clone(),
        name: info.name,
        mode: info.mode.to_owned(),
        status: info.status.to_owned(),
        reason: info.state_reason,
        epoch: info.epoch.cast_signed(),
        version: info.version.cast_signed(),
        checkpoint: info.position.clone(),
        position: info.position,
        progress: info.progress,
        handled: info.events_processed_after_restart.cast_signed(),
        busy_ms: info.core_processing_time.cast_signed(),
        cached: info.partitions_cached as i32,
        ..Info::default()
    };
    ListReply { info: Some(info) }
}
