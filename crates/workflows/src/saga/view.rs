//! An instance as people are shown it.

use std::collections::BTreeMap;

use annals_store::{Event, Position, Timestamp, Uuid};
use serde::Serialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::instance::{Input, Instance, Reply, Status, Step, StepStatus};
use super::requests::Order;
use super::{Context, records};
use crate::SagaError;

const LISTED_EVENTS: usize = 1000;

/// One instance.
#[derive(Debug, Serialize)]
pub struct InstanceView {
    key: String,
    /// How it stands.
    pub status: Status,
    /// What has gone wrong.
    pub error: Option<String>,
    state: Option<Box<RawValue>>,
    /// Its commands, in the order that they were sent in.
    pub steps: Vec<StepView>,
    timers: BTreeMap<String, Timestamp>,
    /// The first of the events that it has yet to handle.
    waiting: Vec<EventView>,
    /// The last of those that came after it had stopped taking any.
    late: Vec<EventView>,
    correlation: Option<String>,
    started: Option<Timestamp>,
    updated: Timestamp,
}

/// One command of an instance.
#[derive(Debug, Serialize)]
pub struct StepView {
    /// The name that it was sent under.
    pub name: String,
    /// How it stands.
    pub status: StepStatus,
    /// Its idempotency key, and the id of its message.
    pub key: Uuid,
    #[serde(flatten)]
    order: Order,
    sent: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    settled: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failures: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    undoes: Option<usize>,
}

#[derive(Debug, Serialize)]
struct EventView {
    position: u64,
    stream: String,
    revision: u64,
    r#type: String,
}

pub(super) fn of(Context { store, ids, tries, .. }: &Context, key: &str) -> Result<InstanceView, SagaError> {
    let id = ids.instance(key);
    let instance = records::load(store, &ids.stream(id))?
        .ok_or_else(|| SagaError::NoInstance { key: key.to_owned() })?;
    let (status, Instance { head, state, steps, queue, stored, .. }) = (instance.status(), instance);
    let mut events = Vec::new();
    for input in queue.iter().take(LISTED_EVENTS) {
        let Input::Event(position) = input else { continue };
        events.extend(store.event_at(Position(*position))?.iter().map(EventView::of));
    }
    let is_taking = matches!(head.phase, Status::Waiting | Status::Running);
    let (waiting, late) = if is_taking { (events, Vec::new()) } else { (Vec::new(), events) };
    let step = |(place, Step { name, order, status, sent, deadline, settled, reply, error, undoes, .. })| {
        let key = ids.command(id, place);
        let (failures, last) = tries.of(key).unzip();
        let reply = reply.and_then(|reply| match reply {
            Reply::Json(json) => Some(json),
            Reply::Accepted(accepted) => {
                to_raw_value(&json!({"revision": accepted.revision, "position": accepted.position})).ok()
            }
            Reply::Event(position) => to_raw_value(&json!({"position": position})).ok(),
        });
        StepView {
            name,
            status,
            key,
            order,
            sent,
            deadline,
            settled,
            reply,
            failures,
            error: error.or(last),
            undoes,
        }
    };
    Ok(InstanceView {
        key: head.key,
        status,
        error: head.error,
        state: RawValue::from_string(state.json).ok(),
        steps: steps.into_iter().enumerate().map(step).collect(),
        timers: head.timers,
        waiting,
        late,
        correlation: head.correlation,
        started: head.started,
        updated: stored.updated,
    })
}

impl InstanceView {
    /// For one who may manage it, and not read the events that its data is from.
    pub fn without_data(mut self) -> Self {
        self.state = None;
        self.steps.iter_mut().for_each(|step| (step.order.data, step.reply) = (None, None));
        self
    }
}

impl EventView {
    fn of(event: &Event) -> Self {
        Self {
            position: event.position().0,
            stream: event.stream().to_owned(),
            revision: event.revision().0,
            r#type: event.event_type().to_owned(),
        }
    }
}
