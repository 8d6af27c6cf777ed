//! A saga's part in one business transaction.
//!
//! No index leads from a correlation id to an instance. The transaction's events do, as they did when they came: by
//! their key, or by the command that they answer.

use annals_script::run_once;
use annals_store::{Event, Timestamp, Uuid};
use foldhash::HashSet;
use serde::Serialize;

use super::instance::{Instance, Reply, Status, Step, StepStatus};
use super::script::{self, Script};
use super::{Context, records};
use crate::{SagaError, stream_of};

/// One instance, without its data.
#[derive(Debug, Serialize)]
pub struct TracedInstance {
    saga: String,
    key: String,
    status: Status,
    error: Option<String>,
    /// In the order that they were sent in.
    #[serde(skip)]
    pub steps: Vec<TracedStep>,
}

/// One command, without its data.
#[derive(Debug, Serialize)]
pub struct TracedStep {
    saga: String,
    instance: String,
    name: String,
    /// It undoes the earlier step of that name.
    undoes: bool,
    /// Its idempotency key, and the id of its message.
    pub key: Uuid,
    command: String,
    /// The aggregate's stream, or the connection.
    to: String,
    status: StepStatus,
    /// When it was first sent.
    pub sent: Timestamp,
    settled: Option<Timestamp>,
    error: Option<String>,
    /// The event that it was sent for.
    #[serde(skip)]
    pub cause: Option<Uuid>,
    /// The events that are its outcome.
    #[serde(skip)]
    pub positions: std::ops::Range<u64>,
}

pub(super) fn find(
    context: &Context,
    correlation: &str,
    events: &[Event],
) -> Result<Vec<TracedInstance>, SagaError> {
    let Context { store, ids, spec, tries, .. } = context;
    let keyed = keys(context, events)?.into_iter().map(|key| ids.instance(&key));
    let answered = events.iter().filter_map(|event| Some(ids.answered_by(event)?.0));
    let causes: HashSet<_> = events.iter().map(Event::id).collect();
    let (mut seen, mut found) = (HashSet::default(), Vec::new());
    for id in keyed.chain(answered).filter(|id| seen.insert(*id)) {
        let Some(instance) = records::load(store, &ids.stream(id))? else { continue };
        let (status, Instance { head, steps, .. }) = (instance.status(), instance);
        let is_own = head.correlation.as_deref() == Some(correlation);
        let belongs = |step: &Step| is_own || step.cause.is_some_and(|cause| causes.contains(&cause));
        let steps = steps.into_iter().enumerate().filter(|(_, step)| belongs(step)).map(|(place, step)| {
            let Step { name, order, status, sent, cause, settled, reply, error, undoes, .. } = step;
            let (key, stream) = (ids.command(id, place), order.aggregate.zip(order.id));
            TracedStep {
                saga: spec.name.clone(),
                instance: head.key.clone(),
                name,
                undoes: undoes.is_some(),
                key,
                command: order.command,
                to: stream.map(|(name, id)| stream_of(&name, &id)).or(order.connection).unwrap_or_default(),
                status,
                sent,
                settled,
                error: error.or(tries.of(key).map(|(_, last)| last)),
                cause,
                positions: match reply {
                    Some(Reply::Accepted(accepted)) => accepted.positions(),
                    Some(Reply::Event(position)) => position..position + 1,
                    Some(Reply::Json(_)) | None => 0..0,
                },
            }
        });
        let steps = steps.collect();
        found.push(TracedInstance {
            saga: spec.name.clone(),
            key: head.key,
            status,
            error: head.error,
            steps,
        });
    }
    Ok(found)
}

/// An event whose key cannot be worked out has been parked, and has no instance.
fn keys(Context { spec, .. }: &Context, events: &[Event]) -> Result<Vec<String>, SagaError> {
    let is_due = spec.uptake.is_due();
    let (spec, due): (_, Vec<_>) =
        (spec.clone(), events.iter().filter(|event| is_due(event)).cloned().collect());
    if due.is_empty() {
        return Ok(Vec::new());
    }
    Ok(run_once(&script::file(&spec.name), move |sandbox| {
        let script = Script::load(sandbox, &spec.name, &spec.text, &spec.upcasters)?;
        Ok(due.iter().filter_map(|event| Some(script.address(event).ok()??.key)).collect())
    })?)
}
