//! The server that one test has, and what the test does to it.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use annals_access::Caller;
use annals_models::{Ask, Question};
use annals_store::{
    Append, Event, Expected, Options, Position, ReadOptions, Revision, Selector, Timestamp, Uuid,
};
use annals_workflows::{
    Action, Command, CommandError, Decided, InstanceView, Listing, Moment, Saga, StepStatus, Workflows,
};
use parking_lot::Mutex;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::Rehearsal;
use super::case::{Act, AnswerAct, Case, CommandAct, EventAct, Then, View};
use super::matching::{compare, compare_lanes};
use crate::{Freshness, Node, Session, Settings};

/// The start of 2030.
const USUAL_START: Timestamp = Timestamp::constant(1_893_456_000, 0);
/// For all that follows from one act.
const PATIENCE: Duration = Duration::from_secs(20);

type Failure = Box<dyn std::error::Error>;

pub(super) struct Stage {
    session: Session,
    clock: Arc<Mutex<Timestamp>>,
}

impl Stage {
    pub fn set(rehearsal: &Rehearsal, now: Option<Timestamp>) -> Result<Self, String> {
        let clock = Arc::new(Mutex::new(now.unwrap_or(USUAL_START)));
        let (own, settings) = (clock.clone(), Settings { memory: Some(true), ..Settings::default() });
        let options =
            Options { clock: Arc::new(move || *own.lock()), segment_bytes: 1 << 20, ..Options::default() };
        let node = Node::start_with(&settings, options, rehearsal.runtime.clone(), false)
            .map_err(|error| error.to_string())?;
        let stage = Self {
            session: Session::new(node, Caller::ANYONE, SocketAddr::from((Ipv4Addr::LOCALHOST, 0))),
            clock,
        };
        rehearsal
            .runtime
            .block_on(stage.session.apply(rehearsal.files.clone(), false))
            .map_err(|error| error.to_string())?;
        Ok(stage)
    }

    pub async fn play(&self, case: &Case) -> Result<(), String> {
        self.try_to_play(case).await.map_err(|failure| failure.to_string())
    }

    async fn try_to_play(&self, Case { given, when, then, .. }: &Case) -> Result<(), Failure> {
        let mut own = HashSet::new();
        for act in given {
            if let Some(reason) = self.act(act, &mut own).await? {
                return Err(format!("a command in `given` was rejected: {reason}").into());
            }
        }
        let (before, sent_before) =
            (self.session.head(), self.sent()?.into_iter().map(|(key, _)| key).collect::<HashSet<_>>());
        let mut rejection = None;
        for act in when {
            rejection = self.act(act, &mut own).await?.or(rejection);
        }
        self.check_health(then)?;
        match (&rejection, &then.rejected) {
            (Some(reason), None) => return Err(format!("the command was rejected: {reason}").into()),
            (None, Some(reason)) => {
                return Err(format!("no command was rejected, and one should be: {reason}").into());
            }
            _ => compare("the reason", &json!(then.rejected), &json!(rejection))?,
        }
        if let Some(expected) = &then.events {
            let events = self
                .session
                .store()
                .read(Selector::default(), ReadOptions { after: Some(before), ..Default::default() })?;
            let events = events.collect::<Result<Vec<_>, _>>()?;
            let caused: Vec<_> =
                events.iter().filter(|event| !own.contains(&event.position())).map(shown).collect();
            compare_lanes("the events", "stream", expected, &caused, &["stream", "type", "data"])?;
        }
        if let Some(expected) = &then.sent {
            let sent: Vec<_> = self
                .sent()?
                .into_iter()
                .filter(|(key, _)| !sent_before.contains(key))
                .map(|(_, step)| step)
                .collect();
            compare_lanes(
                "the commands sent",
                "connection",
                expected,
                &sent,
                &["connection", "command", "data"],
            )?;
        }
        self.check_states(then).await
    }

    async fn check_states(&self, then: &Then) -> Result<(), Failure> {
        for (stream, expected) in &then.states {
            let (aggregate, id) =
                stream.split_once('-').ok_or("a key of `states` is a stream, such as account-7")?;
            let state = self.session.aggregate_state(aggregate, id, Moment::default()).await?;
            compare(stream, expected, &serde_json::from_str(&state.json)?)?;
        }
        for (name, instances) in &then.sagas {
            for (key, expected) in instances {
                compare(
                    &format!("{name} {key}"),
                    expected,
                    &serde_json::to_value(self.workflows().saga(name)?.instance(key)?)?,
                )?;
            }
        }
        for View { model, view, query, params, rows } in &then.views {
            let ask = view
                .clone()
                .map(Ask::View)
                .xor(query.clone().map(Ask::Query))
                .ok_or("each of `views` has a `view` or a `query`")?;
            let question = Question { ask, params: params.clone(), limit: 100_000, timeout: PATIENCE };
            let found = self.session.ask(model, question, Freshness::Now, PATIENCE).await?.rows;
            let place = format!("{model} {}", view.as_deref().unwrap_or("query"));
            compare(&place, rows, &serde_json::from_slice(&[b"[", found.json(), b"]"].concat())?)?;
        }
        Ok(())
    }

    /// Nothing may be at fault, unless the test looks at that error.
    fn check_health(&self, then: &Then) -> Result<(), Failure> {
        for consumer in self.session.parts().consumers.list() {
            if let Some(parked) = consumer.parked(1)?.pop() {
                return Err(format!(
                    "{} {} has parked an event: {}",
                    consumer.kind(),
                    consumer.name(),
                    parked.reason
                )
                .into());
            }
        }
        for (saga, key, instance) in self.instances()? {
            let name = &saga.spec().name;
            let expected = then.sagas.get(name).and_then(|instances| instances.get(&key));
            let is_expected = expected.is_some_and(|it| {
                !it["error"].is_null() || it["status"] == "failed" || it["status"] == "paused"
            });
            if let Some(error) = instance.error.filter(|_| !is_expected) {
                return Err(format!("{name} {key}: {error}").into());
            }
        }
        Ok(())
    }

    /// Does one act and all that follows from it. Returns the reason if it is a command that is rejected.
    async fn act(&self, act: &Act, own: &mut HashSet<Position>) -> Result<Option<String>, Failure> {
        let (mut rejection, mut until, began) = (None, *self.clock.lock(), Instant::now());
        match act {
            Act::Event(EventAct { stream, correlation, answers }, draft) => {
                let cause = answers
                    .as_ref()
                    .map(|step| self.awaiting(step, None))
                    .transpose()?
                    .map(|(_, id)| id.to_string());
                let append = Append::to(
                    stream,
                    Expected::Any,
                    [draft.event(correlation.as_deref(), cause.as_deref())?],
                )?;
                own.insert(self.session.append(append).await?.position);
            }
            Act::Command(command) => rejection = self.command(command).await?,
            Act::Wait(time) => until = until.checked_add(*time)?,
            Act::Answer(AnswerAct { answer, refuse, key, data, reason }) => {
                let (saga, id) = self.awaiting(
                    answer.as_ref().xor(refuse.as_ref()).ok_or("give `answer` or `refuse`, and not both")?,
                    key.as_deref(),
                )?;
                let refusal = || json!({"reason": reason.as_deref().unwrap_or("the command was rejected")});
                saga.answer(
                    id,
                    refuse.is_some(),
                    to_raw_value(&if refuse.is_some() { refusal() } else { data.clone() })?,
                );
            }
        }
        // The clock stops at each timer, so that one which sets another does so on time.
        while let Some(due) = self.settle(began).await?.filter(|due| *due <= until) {
            *self.clock.lock() = due;
        }
        *self.clock.lock() = until;
        Ok(rejection)
    }

    async fn command(
        &self,
        CommandAct { aggregate, id, command, reverse, data, user, correlation }: &CommandAct,
    ) -> Result<Option<String>, Failure> {
        let named = command
            .clone()
            .map(|name| Action::Named(name, data.as_ref().map_or_else(|| "{}".to_owned(), Value::to_string)));
        let command = Command {
            id: id.as_str().map_or_else(|| id.to_string(), str::to_owned),
            action: named
                .xor(reverse.map(Revision).map(Action::Reverse))
                .ok_or("a command has `command` or `reverse`")?,
            key: None,
            expected: Expected::Any,
            user: user.clone(),
            correlation: correlation.clone(),
            causation: None,
        };
        match self.workflows().aggregate(aggregate)?.send(command).await {
            Ok(Decided::Accepted(_)) => Ok(None),
            Ok(Decided::Rejected(reason)) => Ok(Some(reason)),
            Err(refusal @ (CommandError::Irreversible { .. } | CommandError::Reversed { .. })) => {
                Ok(Some(refusal.to_string()))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Waits until nothing more happens at this time, and returns when something next may.
    async fn settle(&self, began: Instant) -> Result<Option<Timestamp>, Failure> {
        let endless = "it does not come to rest; look for a saga that causes its own events, or a timer that keeps setting itself";
        loop {
            let (head, mut is_busy, mut next_due) = (self.session.head(), false, None);
            for consumer in self.session.parts().consumers.list() {
                tokio::time::timeout(PATIENCE, consumer.wait_for(head)).await.map_err(|_| endless)??;
            }
            for saga in self.workflows().sagas() {
                let activity = saga.activity().await?;
                (is_busy, next_due) =
                    (is_busy || activity.is_busy, next_due.into_iter().chain(activity.next_due).min());
            }
            if began.elapsed() > PATIENCE {
                return Err(endless.into());
            }
            if !is_busy && head == self.session.head() && next_due.is_none_or(|due| due > *self.clock.lock())
            {
                return Ok(next_due);
            }
        }
    }

    fn workflows(&self) -> &Workflows {
        &self.session.parts().definitions.workflows
    }

    fn instances(&self) -> Result<Vec<(Saga, String, InstanceView)>, Failure> {
        let mut all = Vec::new();
        for saga in self.workflows().sagas() {
            for summary in saga.instances(&Listing { limit: u32::MAX.into(), ..Listing::default() })? {
                all.push((saga.clone(), summary.key.clone(), saga.instance(&summary.key)?));
            }
        }
        Ok(all)
    }

    /// Every command that is for a connection.
    fn sent(&self) -> Result<Vec<(Uuid, Value)>, Failure> {
        let steps = self.instances()?.into_iter().flat_map(|(.., instance)| instance.steps);
        let shown = steps
            .map(|step| Ok((step.key, serde_json::to_value(&step)?)))
            .collect::<Result<Vec<_>, Failure>>()?;
        Ok(shown.into_iter().filter(|(_, step)| step.get("connection").is_some()).collect())
    }

    /// The first command of that step that is waiting for its outcome.
    fn awaiting(&self, name: &str, key: Option<&str>) -> Result<(Saga, Uuid), Failure> {
        let mut instances =
            self.instances()?.into_iter().filter(|(_, own, _)| key.is_none_or(|key| key == own));
        let found = instances.find_map(|(saga, _, instance)| {
            let mut steps = instance.steps.iter().filter(|step| step.name == name);
            Some((
                saga,
                steps.find(|step| matches!(step.status, StepStatus::Accepted | StepStatus::Unknown))?.key,
            ))
        });
        found.ok_or_else(|| {
            let error = self
                .check_health(&Then::default())
                .err()
                .map(|error| format!("; {error}"))
                .unwrap_or_default();
            format!("no step named {name} is waiting for an answer{error}").into()
        })
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.session.parts().runtime.block_on(self.session.node().stop_consumers());
        self.session.node().close().ok();
    }
}

fn shown(event: &Event) -> Value {
    let json = |bytes| serde_json::from_slice::<Value>(bytes).unwrap_or_default();
    json!({
        "stream": event.stream(), "revision": event.revision().0, "type": event.event_type(), "time": event.time(),
        "data": json(event.data()), "metadata": json(event.metadata()), "tags": event.tags().collect::<Vec<_>>(),
        "correlation": event.correlation(),
    })
}
