//! How an instance moves on: by events, by the outcomes of its commands, by time, and by an operator's hand.
//!
//! An outcome is a fact, and is noted at once. Handlers are called in the order of the queue, and only while the instance runs.
//! What a handler asks for takes effect only if it returns.

use annals_script::{ScriptError, parse};
use annals_store::{Append, Event, Position, ReadError, Timestamp, Uuid};
use foldhash::HashMap;
use rquickjs::{Array, Function, IteratorJs, Object, Value};

use super::instance::{Input, Instance, Outcome, Reply, Status, Step, StepStatus};
use super::requests::{Order, When};
use super::script::{Called, Script};
use super::{BACKOFF, Context, Intervention};
use crate::time::after;
use crate::{SagaError, json};

/// A handler that throws is tried this often in all. Its instance is then paused.
const HANDLER_TRIES: u32 = 6;
const MOST_STEPS: usize = 10_000;
const INSTANCE_BYTES: usize = 32 << 20;
const LATE_EVENTS: usize = 100;

/// One instance, with all that it takes to move it on.
pub(super) struct Turn<'a, 'js> {
    pub instance: &'a mut Instance,
    pub script: &'a Script<'a, 'js>,
    pub context: &'a Context,
    pub now: Timestamp,
    /// The round's append, and how many bytes its handlers have added or changed.
    pub append: &'a mut Append,
    pub spent: &'a mut usize,
    /// Streams that cannot be written, and why.
    pub refused: &'a HashMap<String, String>,
    /// The event that has just come, so that it need not be read again.
    pub at_hand: Option<&'a Event>,
}

/// Why a handler has not run to its end.
#[derive(Debug, thiserror::Error)]
pub(super) enum Mishap {
    #[error(transparent)]
    Script(#[from] ScriptError),
    #[error(transparent)]
    Read(#[from] ReadError),
}

impl<'js> Turn<'_, 'js> {
    pub fn take(&mut self, event: &Event, starts: bool) {
        self.pass_time(event.recorded());
        let (head, input) = (&mut self.instance.head, Input::Event(event.position().0));
        if head.phase == Status::Waiting && starts {
            (head.phase, head.started) = (Status::Running, Some(self.now));
            head.correlation =
                Some(event.correlation().map_or_else(|| event.id().to_string(), str::to_owned));
            self.instance.queue_mut().push_front(input);
        } else {
            self.instance.push(input);
        }
        self.go_on();
    }

    /// Takes an event that names a command as its cause.
    pub fn take_answer(&mut self, place: usize, event: &Event) {
        self.pass_time(event.recorded());
        let Some(step) = self.instance.steps.get(place).filter(|step| step.order.connection.is_some()) else {
            return;
        };
        let reply = Reply::Event(event.position().0);
        let outcome = match self.script.upcasters.enter(self.script.sandbox, event) {
            Ok((_, event_type)) if self.script.rules(&step.name).is_rejection(&event_type) => {
                Outcome::Rejected(reply)
            }
            Ok(_) => Outcome::Done(reply),
            Err(error) => {
                return self.pause(Some(format!(
                    "{}, which answers the step {}: {error}",
                    event.place(),
                    step.name
                )));
            }
        };
        self.learn(place, outcome);
    }

    pub fn learn(&mut self, place: usize, outcome: Outcome) {
        let Some(step) = self.instance.steps.get(place) else { return };
        let (was, is_undo) = (step.status, step.undoes.is_some());
        let is_overdue = step.deadline.is_some_and(|deadline| deadline <= self.now);
        let (status, reply, input) = match outcome {
            _ if !step.is_open() && was != StepStatus::Unknown => return,
            Outcome::Done(reply) => (StepStatus::Done, Some(reply), Input::Done(place)),
            Outcome::Rejected(reply) => (StepStatus::Rejected, Some(reply), Input::Rejected(place)),
            _ if !step.is_under_way() => return,
            Outcome::Fenced => (
                if is_overdue { StepStatus::TimedOut } else { StepStatus::Cancelled },
                None,
                Input::TimedOut(place),
            ),
            Outcome::Unknown => (StepStatus::Unknown, None, Input::TimedOut(place)),
            Outcome::Accepted if was == StepStatus::Fencing => return self.learn(place, Outcome::Unknown),
            Outcome::Accepted => return self.instance.step_mut(place).status = StepStatus::Accepted,
            Outcome::Stalled(cause) => {
                let step = self.instance.step_mut(place);
                step.error = Some(cause.clone());
                if !is_undo {
                    let cause = format!("the step {} cannot be sent: {cause}", step.name);
                    return self.pause(Some(cause));
                }
                step.status = StepStatus::Unknown;
                return self.go_on();
            }
        };
        let step = self.instance.step_mut(place);
        (step.status, step.reply, step.settled, step.error) = (
            status,
            reply,
            Some(self.now),
            (status == StepStatus::Unknown).then(|| "it had no outcome by its deadline".to_owned()),
        );
        *self.spent += step.size();
        let Instance { head, steps, .. } = &mut *self.instance;
        if head.hangs_on == Some(place) {
            (head.hangs_on, head.error) = (None, None);
            self.instance.queue_mut().push_front(input);
        } else if head.phase == Status::Running {
            // After `timedOut` has been called, the outcome matters only to a compensation.
            if was != StepStatus::Unknown {
                self.instance.push(input);
            }
        } else if status != StepStatus::Done
            && !is_undo
            && head.last_words.is_some_and(|first| place >= first)
        {
            // No handler is left to hear of it.
            let error =
                format!("the step {}, which was sent as the instance ended, is not done", steps[place].name);
            tracing::warn!(
                saga = self.context.spec.name,
                key = head.key,
                error,
                "a saga has ended with a command that was not carried out"
            );
            head.error.get_or_insert(error);
        }
        self.learn_in_compensation(place, was);
        self.go_on();
    }

    /// Does what was due by `horizon`.
    pub fn pass_time(&mut self, horizon: Timestamp) {
        if self.instance.due().is_none_or(|due| due > horizon) {
            return;
        }
        self.go_on();
        let timers = self.instance.head.timers.iter().map(|(name, due)| (*due, Err(name.clone())));
        let deadlines =
            self.instance.steps.iter().enumerate().filter_map(|(place, step)| Some((step.due()?, Ok(place))));
        let mut due: Vec<_> = timers.chain(deadlines).filter(|(due, _)| *due <= horizon).collect();
        due.sort();
        for (due, what) in due {
            // An earlier handler may cancel a timer, or move it.
            match what {
                _ if self.instance.due().is_none() || self.instance.head.retry.is_some() => return,
                Ok(place) if self.instance.steps[place].due() == Some(due) => self.expire(place),
                Err(name) if self.instance.head.timers.get(&name) == Some(&due) => {
                    self.instance.head.timers.remove(&name);
                    self.instance.push(Input::Timer(name));
                }
                _ => {}
            }
            self.go_on();
        }
    }

    fn expire(&mut self, place: usize) {
        let was = std::mem::replace(&mut self.instance.step_mut(place).status, StepStatus::Fencing);
        if was == StepStatus::Accepted {
            self.learn(place, Outcome::Unknown);
        }
    }

    pub fn intervene(&mut self, intervention: Intervention) -> Result<(), SagaError> {
        let status = self.instance.status();
        let not_now = |remedy| Err(SagaError::NotNow { status, remedy });
        match (intervention, status) {
            (Intervention::Pause, _) if self.instance.has_ended() && !self.instance.is_sending() => {
                return not_now("so there is nothing to pause");
            }
            (Intervention::Pause, _) => self.pause(None),
            (Intervention::Compensate, _) if self.instance.head.phase != Status::Running => {
                return not_now(
                    "and only one that runs, or is paused or has failed on its way, can be given up",
                );
            }
            (Intervention::Compensate, _) => {
                self.instance.head.hangs_on = None;
                self.resume();
                self.end(Status::Compensating, self.instance.steps.len());
            }
            (Intervention::Resume, Status::Failed) => return not_now("so retry it"),
            (Intervention::Resume | Intervention::Retry, Status::Paused) => {
                self.resume();
                if intervention == Intervention::Retry && self.instance.status() == Status::Failed {
                    self.retry_failed();
                }
            }
            (Intervention::Resume, _) => {}
            (Intervention::Retry, Status::Failed) => self.retry_failed(),
            (Intervention::Retry, _) if self.instance.head.retry.is_some() => self.instance.head.retry = None,
            (Intervention::Retry, _) => return not_now("and nothing in it has failed"),
        }
        self.go_on();
        Ok(())
    }

    pub fn pause(&mut self, error: Option<String>) {
        let head = &mut self.instance.head;
        (head.is_paused, head.retry, head.error) = (true, None, error.or(head.error.take()));
        self.instance.changes.steps.extend(self.instance.places(Step::is_under_way));
    }

    /// A pause cancels nothing, so each deadline starts again.
    fn resume(&mut self) {
        let head = &mut self.instance.head;
        let has_failed = head.phase == Status::Failed || head.hangs_on.is_some();
        (head.is_paused, head.retry, head.error) = (false, None, head.error.take().filter(|_| has_failed));
        for place in self.instance.places(Step::is_open) {
            self.renew(place);
        }
    }

    pub fn renew(&mut self, place: usize) {
        let step = self.instance.step_mut(place);
        step.error = None;
        if step.status != StepStatus::Fencing {
            // An aggregate always answers, and stopping an undo would help nobody.
            let has_none = step.undoes.is_some() && step.order.aggregate.is_some();
            step.allow(self.now, self.script.rules(&step.name).deadline.filter(|_| !has_none));
        }
    }

    /// Calls handlers for as long as it can.
    fn go_on(&mut self) {
        while self.instance.status() == Status::Running
            && self.instance.head.retry.is_none_or(|(time, _)| time <= self.now)
            && let Some(input) = self.instance.queue.front().cloned()
        {
            let (cause, tries) =
                (self.instance.head.cause, self.instance.head.retry.map_or(0, |(_, tries)| tries));
            let handled = self.handle(&input);
            let head = &mut self.instance.head;
            match handled {
                Ok(()) => {
                    (head.retry, head.error) = (None, head.error.take().filter(|_| head.hangs_on.is_some()));
                    self.instance.pop();
                }
                Err(error) if tries + 1 == HANDLER_TRIES => self.pause(Some(error.to_string())),
                Err(error) => {
                    (head.cause, head.error) = (cause, Some(error.to_string()));
                    head.retry = Some((after(self.now, BACKOFF.after(tries)), tries + 1));
                }
            }
        }
        if !matches!(self.instance.head.phase, Status::Waiting | Status::Running) {
            if self.instance.queue.iter().any(|input| !matches!(input, Input::Event(_))) {
                self.instance.queue_mut().retain(|input| matches!(input, Input::Event(_)));
            }
            while self.instance.queue.len() > LATE_EVENTS {
                self.instance.pop();
            }
        }
        if self.instance.status() == Status::Compensating {
            self.compensate();
        }
    }

    fn handle(&mut self, input: &Input) -> Result<(), Mishap> {
        let script = self.script;
        let (function, arguments) = match input {
            Input::Event(position) => {
                let Some(event) = self.event(*position)? else { return Ok(()) };
                self.instance.head.cause = Some(event.id());
                let (object, event_type) = script.upcasters.enter(script.sandbox, &event)?;
                (script.handler(&event_type), vec![object.into_value()])
            }
            Input::Timer(name) => {
                let gone = || {
                    script.sandbox.refuse(format!("the timer {name} is due, and `timers` no longer has it"))
                };
                script.sandbox.set_clock(self.now, Uuid::new_v4());
                (Some(script.timers.get(name).ok_or_else(gone)?), Vec::new())
            }
            Input::Done(place) | Input::Rejected(place) | Input::TimedOut(place) => {
                let rules = script.rules(&self.instance.steps[*place].name);
                // Its outcome may have come while its timeout was in the queue.
                let input = &match self.instance.steps[*place].status {
                    StepStatus::Done => Input::Done(*place),
                    StepStatus::Rejected => Input::Rejected(*place),
                    _ => input.clone(),
                };
                let function = match input {
                    Input::Done(_) => &rules.done,
                    Input::Rejected(_) => &rules.rejected,
                    _ => &rules.timed_out,
                };
                let (arguments, cause) = self.step_arguments(*place)?;
                self.instance.head.cause = cause.or(self.instance.head.cause);
                let Step { name, status, .. } = &self.instance.steps[*place];
                match (function, input) {
                    (Some(_), _) | (_, Input::Done(_)) => {}
                    // If it turned out to be applied, undoing the others would leave it without what it rests on.
                    (_, Input::TimedOut(_)) if *status == StepStatus::Unknown && rules.undo.is_none() => {
                        self.instance.head.error = Some(format!(
                            "the step {name} is not known to have been applied or refused, and has no `undo`"
                        ));
                        self.instance.head.hangs_on = Some(*place);
                    }
                    _ => self.end(Status::Compensating, self.instance.steps.len()),
                }
                (function.as_ref(), arguments)
            }
        };
        function.map_or(Ok(()), |function| self.call(function, arguments))
    }

    fn call(&mut self, function: &Function<'js>, arguments: Vec<Value<'js>>) -> Result<(), Mishap> {
        let (called, _) = self.script.call(function, self.instance, arguments)?;
        Ok(self.carry_out(called)?)
    }

    /// All of it or, with an error, none.
    pub fn carry_out(&mut self, Called { state, requests }: Called) -> Result<(), ScriptError> {
        let (refuse, earlier) =
            (|cause: String| self.script.sandbox.refuse(cause), self.instance.steps.len());
        if !requests.sends.is_empty()
            && (earlier + requests.sends.len() > MOST_STEPS
                || self.instance.size() + requests.bytes > INSTANCE_BYTES)
        {
            let mib = INSTANCE_BYTES >> 20;
            return Err(refuse(format!(
                "an instance can send {MOST_STEPS} commands, of {mib} MiB in all; have it start another"
            )));
        }
        requests.sends.iter().try_for_each(|(_, order)| self.check(order))?;
        if let Some(cause) = requests.emits.iter().find_map(|(stream, _)| self.refused.get(stream)) {
            return Err(refuse(format!("saga.emit: {cause}")));
        }
        let (head, cause) = (
            &self.instance.head,
            self.instance.head.cause.filter(|_| !requests.emits.is_empty()).map(|id| id.to_string()),
        );
        for (stream, draft) in &requests.emits {
            let event = draft.event(head.correlation.as_deref(), cause.as_deref()).map_err(refuse)?;
            self.append.push(stream, &event).map_err(|invalid| refuse(invalid.to_string()))?;
            self.append.ignore_ids(stream);
        }

        *self.spent += requests.bytes + state.json.len() + state.exact.len();
        self.instance.set_state(state);
        requests.sends.into_iter().for_each(|(name, order)| self.send(name, order, None));
        for (name, when) in requests.timers {
            match when {
                When::After(wait) => self.instance.head.timers.insert(name, after(self.now, wait)),
                When::At(time) => self.instance.head.timers.insert(name, time),
                When::Never => self.instance.head.timers.remove(&name),
            };
        }
        requests.end.into_iter().for_each(|status| self.end(status, earlier));
        Ok(())
    }

    /// A misspelt name is the handler's fault, so that corrected code gets to send the command anew.
    pub fn check(&self, Order { aggregate, connection, command, .. }: &Order) -> Result<(), ScriptError> {
        let Context { aggregates, relay, .. } = self.context;
        let checked = match (aggregate, connection, relay) {
            (Some(name), ..) => aggregates
                .get(name)
                .and_then(|aggregate| aggregate.check(command))
                .map_err(|error| error.to_string()),
            (_, Some(name), Some(relay)) => relay.check_connection(name),
            _ => Ok(()),
        };
        checked.map_err(|cause| self.script.sandbox.refuse(format!("{command} cannot be sent: {cause}")))
    }

    pub fn send(&mut self, name: String, order: Order, undoes: Option<usize>) {
        let (status, sent, cause) = (StepStatus::Sending, self.now, self.instance.head.cause);
        self.instance.add_step(Step {
            name,
            order,
            status,
            sent,
            cause,
            deadline: None,
            settled: None,
            reply: None,
            error: None,
            undoes,
        });
        self.renew(self.instance.steps.len() - 1);
    }

    /// Only the first `earlier` steps are undone, so a handler can send a command as it gives up.
    fn end(&mut self, status: Status, earlier: usize) {
        let head = &mut self.instance.head;
        (head.phase, head.to_undo) = (status, (status == Status::Compensating).then_some(earlier));
        head.last_words = Some(earlier);
        head.timers.clear();
    }

    fn event(&self, position: u64) -> Result<Option<Event>, ReadError> {
        match self.at_hand.filter(|event| event.position().0 == position) {
            Some(event) => Ok(Some(event.clone())),
            None => Ok(self.context.store.event_at(Position(position))?),
        }
    }

    /// A step's reply and its command, with the id of the last event in that reply.
    pub fn step_arguments(&self, place: usize) -> Result<(Vec<Value<'js>>, Option<Uuid>), Mishap> {
        let (Script { sandbox, upcasters, .. }, step) = (self.script, &self.instance.steps[place]);
        let (ctx, events) = (
            sandbox.ctx(),
            match &step.reply {
                Some(Reply::Accepted(accepted)) => accepted.events(&self.context.store)?,
                Some(Reply::Event(position)) => self.event(*position)?.into_iter().collect(),
                _ => Vec::new(),
            },
        );
        let mut objects = events
            .iter()
            .map(|event| Ok(upcasters.enter(sandbox, event)?.0))
            .collect::<Result<Vec<_>, ScriptError>>()?;
        sandbox.set_clock(self.now, Uuid::new_v4());
        let arguments = sandbox.work(|| {
            let reply = match &step.reply {
                Some(Reply::Json(json)) => parse(ctx, json.get().as_bytes())?,
                Some(Reply::Accepted(accepted)) => {
                    let reply = Object::new(ctx.clone())?;
                    reply.set("events", objects.into_iter().collect_js::<Array>(ctx)?)?;
                    reply.set("revision", accepted.revision.map(|revision| revision as f64))?;
                    reply.set("position", accepted.position as f64).map(|()| reply.into_value())?
                }
                _ => objects.pop().map_or_else(|| Value::new_undefined(ctx.clone()), Object::into_value),
            };
            Ok(vec![reply, parse(ctx, json(&step.order).as_bytes())?])
        })?;
        Ok((arguments, events.last().map(Event::id)))
    }
}
