//! How an instance undoes its steps.
//!
//! It first learns what became of each step that is still open, and then undoes those that were applied, newest first and one at
//! a time. While any outcome is unknown it undoes nothing, since the steps before that one may be what it rests on.

use std::time::Duration;

use super::ids::STEP_PLACES;
use super::instance::{Reply, Status, Step, StepStatus};
use super::progress::{Mishap, Turn};
use super::requests::Order;

/// How long a remote step with no deadline is waited for. An outcome that comes later still counts.
const PATIENCE: Duration = Duration::from_secs(30);
const QUOTED_CHARS: usize = 500;

impl Turn<'_, '_> {
    pub(super) fn compensate(&mut self) {
        let mut left = self.instance.head.to_undo.unwrap_or_default();
        let matters = |place: usize, step: &Step| place < left || step.undoes.is_some();
        let mut is_waiting = false;
        for place in self.instance.places(Step::is_open) {
            let step = &self.instance.steps[place];
            let (is_local, matters) = (step.order.aggregate.is_some(), matters(place, step));
            is_waiting |= matters || is_local;
            if is_local && place < left && step.status == StepStatus::Sending {
                self.instance.step_mut(place).status = StepStatus::Fencing;
            } else if !is_local && matters && step.undoes.is_none() && step.deadline.is_none() {
                self.instance.step_mut(place).allow(self.now, Some(PATIENCE));
            }
        }
        if is_waiting {
            return;
        }
        let is_unknown =
            |(place, step): &(usize, &Step)| step.status == StepStatus::Unknown && matters(*place, step);
        if let Some((_, Step { name, undoes, error, .. })) =
            self.instance.steps.iter().enumerate().find(is_unknown)
        {
            let (what, cause) = (
                if undoes.is_some() { "the undo of the step" } else { "the step" },
                error.as_deref().unwrap_or_default(),
            );
            return self.fail(format!("{what} {name} is not known to have been applied or refused: {cause}"));
        }

        while let Some(place) = left.checked_sub(1) {
            match self.undo(place) {
                Ok(true) => return,
                Ok(false) => (left, self.instance.head.to_undo) = (place, Some(place)),
                Err(error) => {
                    return self.fail(format!(
                        "the step {} cannot be undone: {error}",
                        self.instance.steps[place].name
                    ));
                }
            }
        }
        self.instance.head.phase = Status::Compensated;
    }

    /// Returns whether that takes a command.
    fn undo(&mut self, place: usize) -> Result<bool, Mishap> {
        let (script, step) = (self.script, &self.instance.steps[place]);
        let Some(undo) = script.rules(&step.name).undo.as_ref().filter(|_| step.status == StepStatus::Done)
        else {
            return Ok(false);
        };
        let (name, (called, returned)) =
            (step.name.clone(), script.call(undo, self.instance, self.step_arguments(place)?.0)?);
        let refuse =
            |cause: &str| script.sandbox.refuse(format!("`undo` must return a command, or nothing: {cause}"));
        if !called.requests.sends.is_empty()
            || !called.requests.timers.is_empty()
            || called.requests.end.is_some()
        {
            return Err(refuse("of the saga's methods it can call only emit").into());
        }
        let given = Some(script.json_of(&returned)?).filter(|json| json != "null");
        let order = given.map(|json| Order::read(&json)).transpose().map_err(|cause| refuse(&cause))?;
        if order.is_some() && self.instance.steps.len() == STEP_PLACES {
            return Err(script.sandbox.refuse("the instance has been retried too often").into());
        }
        order.iter().try_for_each(|order| self.check(order))?;
        self.carry_out(called)?;
        match order {
            Some(order) => self.send(name, order, Some(place)),
            None => self.instance.step_mut(place).status = StepStatus::Undone,
        }
        Ok(self.instance.steps[place].status == StepStatus::Done)
    }

    /// A step has just got its outcome, and `was` otherwise.
    pub(super) fn learn_in_compensation(&mut self, place: usize, was: StepStatus) {
        let head = &mut self.instance.head;
        if head.phase == Status::Failed && was == StepStatus::Unknown {
            (head.phase, head.error) = (Status::Compensating, None);
        }
        let Step { name, status, reply, undoes: Some(undone), .. } = &self.instance.steps[place] else {
            return;
        };
        let reason = match reply {
            Some(Reply::Json(json)) => json.get().chars().take(QUOTED_CHARS).collect(),
            Some(Reply::Event(position)) => format!("see the event at position {position}"),
            _ => String::new(),
        };
        match (*status, *undone) {
            (StepStatus::Done, undone) => self.instance.step_mut(undone).status = StepStatus::Undone,
            (StepStatus::Rejected, _) => {
                self.fail(format!("the undo of the step {name} was rejected: {reason}"))
            }
            (StepStatus::TimedOut, _) => {
                self.fail(format!("the undo of the step {name} could not be sent by its deadline"))
            }
            _ => {}
        }
    }

    /// What has no outcome is sent again under its key. An undo that is known not to be applied is made anew, by the present code.
    pub(super) fn retry_failed(&mut self) {
        let head = &mut self.instance.head;
        let unknown = match head.hangs_on.take() {
            Some(place) => vec![place],
            None => {
                head.phase = Status::Compensating;
                self.instance.places(|step| step.status == StepStatus::Unknown)
            }
        };
        self.instance.head.error = None;
        for place in unknown {
            let step = self.instance.step_mut(place);
            step.status =
                if step.order.aggregate.is_some() { StepStatus::Fencing } else { StepStatus::Sending };
            self.renew(place);
        }
    }

    fn fail(&mut self, error: String) {
        (self.instance.head.phase, self.instance.head.error) = (Status::Failed, Some(error));
    }
}
