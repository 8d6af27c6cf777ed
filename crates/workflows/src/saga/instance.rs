//! One instance of a saga. It notes what changes, so that only that is stored and acted on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::time::Duration;

use annals_script::Saved;
use annals_store::{Timestamp, Uuid};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::requests::Order;
use crate::{Accepted, draft};

/// How an instance stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It has had events, but none that starts it.
    #[default]
    Waiting,
    /// It takes events.
    Running,
    /// It has ended well.
    Completed,
    /// It is undoing its steps.
    Compensating,
    /// It has undone them.
    Compensated,
    /// It does nothing until it is resumed.
    Paused,
    /// It cannot go on or finish undoing, until an outcome is known or it is retried.
    Failed,
}

/// How one command stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StepStatus {
    /// It is sent until it is acknowledged.
    Sending,
    /// Its receiver has it, and its outcome is to be an event.
    Accepted,
    /// It is being stopped, if that can still be done.
    Fencing,
    /// It has been applied.
    Done,
    /// Its receiver has refused it.
    Rejected,
    /// It was stopped at its deadline, and can never be applied.
    TimedOut,
    /// The same, by a compensation.
    Cancelled,
    /// It may or may not have been applied.
    Unknown,
    /// It was applied, and has been undone.
    Undone,
}

#[derive(Clone, Default)]
pub(super) struct Instance {
    pub head: Head,
    pub state: Saved,
    pub steps: Vec<Step>,
    /// What its handlers have yet to be called for. Once it has ended, the last events that came too late.
    pub queue: VecDeque<Input>,
    pub stored: Stored,
    pub changes: Changes,
}

/// What is small enough to be in each record.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Head {
    pub key: String,
    /// Never paused, since that has to be left again.
    pub phase: Status,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// When the handler for the head of the queue is tried again, and how often it has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<(Timestamp, u32)>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub timers: BTreeMap<String, Timestamp>,
    pub correlation: Option<String>,
    /// The last event that it has acted on, which is the cause of what it does next.
    pub cause: Option<Uuid>,
    pub started: Option<Timestamp>,
    /// Once it compensates, how many of its first steps it has yet to look at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_undo: Option<usize>,
    /// A step that cannot be undone and has no outcome. Until it has one, the instance can go neither on nor back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hangs_on: Option<usize>,
    /// Once it has ended, the first of the steps that were sent as it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_words: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Step {
    pub name: String,
    pub order: Order,
    pub status: StepStatus,
    pub sent: Timestamp,
    pub cause: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply: Option<Reply>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The step that it undoes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<usize>,
}

/// What is in the log is referred to, and not copied.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Reply {
    Accepted(Accepted),
    /// The event at this position.
    Event(u64),
    Json(Box<RawValue>),
}

/// What has been learnt of a command.
pub(super) enum Outcome {
    Accepted,
    Done(Reply),
    Rejected(Reply),
    /// It has not been applied, and never will be.
    Fenced,
    /// It is no longer sent, but has been.
    Unknown,
    /// It cannot be carried out until somebody repairs something.
    Stalled(String),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Input {
    /// By position.
    Event(u64),
    Timer(String),
    /// By step.
    Done(usize),
    Rejected(usize),
    TimedOut(usize),
}

/// How it is in the log.
#[derive(Clone, Default)]
pub(super) struct Stored {
    pub records: u64,
    /// Those of its last whole record, and of all since.
    pub bytes: (usize, usize),
    pub updated: Timestamp,
}

/// Since it was last stored.
#[derive(Clone, Default)]
pub(super) struct Changes {
    pub has_state: bool,
    pub steps: BTreeSet<usize>,
    /// How many of the last steps are new, and so have never been sent.
    pub new_steps: usize,
    /// The queue starts with this many that were stored, which were the last of it then.
    pub kept: usize,
    pub has_queue: bool,
}

impl Status {
    /// In any letter case.
    pub fn named(name: &str) -> Option<Self> {
        draft::read(&crate::json(&name.to_lowercase())).ok()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Step {
    /// Whether its outcome is awaited.
    pub fn is_open(&self) -> bool {
        matches!(self.status, StepStatus::Sending | StepStatus::Accepted | StepStatus::Fencing)
    }

    /// Whether it needs a task.
    pub fn is_under_way(&self) -> bool {
        matches!(self.status, StepStatus::Sending | StepStatus::Fencing)
    }

    pub fn due(&self) -> Option<Timestamp> {
        self.deadline.filter(|_| matches!(self.status, StepStatus::Sending | StepStatus::Accepted))
    }

    pub fn size(&self) -> usize {
        let reply = if let Some(Reply::Json(json)) = &self.reply { json.get().len() } else { 0 };
        512 + draft::data_or_empty(&self.order.data).len() + reply
    }

    pub fn allow(&mut self, now: Timestamp, time: Option<Duration>) {
        self.deadline = time.map(|time| crate::time::after(now, time));
    }
}

impl Instance {
    pub fn new(key: &str) -> Self {
        let state = Saved { json: "{}".to_owned(), exact: String::new() };
        Self { head: Head { key: key.to_owned(), ..Head::default() }, state, ..Self::default() }
    }

    pub fn status(&self) -> Status {
        match self.head {
            Head { is_paused: true, .. } => Status::Paused,
            Head { hangs_on: Some(_), .. } => Status::Failed,
            Head { phase, .. } => phase,
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status(), Status::Completed | Status::Compensated)
    }

    /// When it next has to be looked at, if nothing comes.
    pub fn due(&self) -> Option<Timestamp> {
        let earliest =
            || self.steps.iter().filter_map(Step::due).chain(self.head.timers.values().copied()).min();
        self.head
            .retry
            .map(|(time, _)| time)
            .or_else(earliest)
            .filter(|_| !self.head.is_paused && self.head.hangs_on.is_none())
    }

    pub fn is_sending(&self) -> bool {
        !self.head.is_paused && self.steps.iter().any(Step::is_under_way)
    }

    pub fn size(&self) -> usize {
        let Self { head, state, steps, queue, .. } = self;
        512 + head.key.len()
            + state.json.len()
            + state.exact.len()
            + 32 * queue.len()
            + steps.iter().map(Step::size).sum::<usize>()
    }

    pub fn step_mut(&mut self, place: usize) -> &mut Step {
        self.changes.steps.insert(place);
        &mut self.steps[place]
    }

    pub fn add_step(&mut self, step: Step) {
        self.changes.steps.insert(self.steps.len());
        self.changes.new_steps += 1;
        self.steps.push(step);
    }

    /// The places of the steps of which `holds`.
    pub fn places(&self, holds: impl Fn(&Step) -> bool) -> Vec<usize> {
        (0..self.steps.len()).filter(|place| holds(&self.steps[*place])).collect()
    }

    pub fn set_state(&mut self, state: Saved) {
        self.changes.has_state |= state != self.state;
        self.state = state;
    }

    pub fn push(&mut self, input: Input) {
        self.changes.has_queue = true;
        self.queue.push_back(input);
    }

    pub fn pop(&mut self) {
        (self.changes.has_queue, self.changes.kept) = (true, self.changes.kept.saturating_sub(1));
        self.queue.pop_front();
    }

    /// For any other change, after which all of it is stored again.
    pub fn queue_mut(&mut self) -> &mut VecDeque<Input> {
        (self.changes.has_queue, self.changes.kept) = (true, 0);
        &mut self.queue
    }
}
