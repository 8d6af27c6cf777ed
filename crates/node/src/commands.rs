//! A caller's use of aggregates. Whoever may write a stream may send it commands, and whoever may read it may see its state.

use annals_store::{Event, Expected, Right, limits};
use annals_workflows::{Accepted, Action, Command, Decided, Key, Moment, StateAt, stream_of};

use crate::{Error, Session};

/// A command as its sender gives it.
pub struct NewCommand {
    /// The kind of aggregate.
    pub aggregate: String,
    /// Which of them.
    pub id: String,
    /// What it is to do.
    pub action: Action,
    /// With one, a repeat by this caller gets the first answer.
    pub key: Option<String>,
    /// What the caller believes about the stream.
    pub expected: Expected,
    /// For its events.
    pub correlation: Option<String>,
}

/// What has come of a command.
pub enum Carried {
    /// These events are durable.
    Out(Accepted, Vec<Event>),
    /// It was refused, for this reason.
    Rejected(String),
}

impl Session {
    /// Has a command decided, and answers once that is durable. It goes on even if the caller goes away.
    pub async fn command(
        &self,
        NewCommand { aggregate, id, action, key, expected, correlation }: NewCommand,
    ) -> Result<Carried, Error> {
        let (stream, user) = (stream_of(&aggregate, &id), self.caller().login());
        self.rights()?.check(Right::Write, &stream)?;
        match &action {
            Action::Named(_, data) if data.len() > limits::EVENT_BYTES => {
                return Err(Error::Invalid(format!(
                    "a command's data has at most {} MiB",
                    limits::EVENT_BYTES >> 20
                )));
            }
            Action::Named(_, data) => limits::check_depth("data", data.as_bytes())?,
            // Its answer shows what the event had.
            Action::Reverse(_) => self.check_reads(&stream)?,
        }
        for (what, given) in [("an idempotency key", &key), ("a correlation id", &correlation)] {
            if given.as_ref().is_some_and(|given| !(1..=limits::NAME_BYTES).contains(&given.len())) {
                return Err(Error::Invalid(format!("{what} has 1 to {} bytes", limits::NAME_BYTES)));
            }
        }
        let key = key.map(|key| Key::new(user, &stream, &key));
        let command = Command {
            id,
            action,
            key,
            expected,
            user: user.map(str::to_owned),
            correlation,
            causation: None,
        };
        let decided = self.parts().definitions.workflows.aggregate(&aggregate)?.send(command);
        Ok(match decided.await? {
            Decided::Accepted(accepted) => Carried::Out(accepted, accepted.events(self.store())?),
            Decided::Rejected(reason) => Carried::Rejected(reason),
        })
    }

    /// An aggregate's state, now or in the past.
    pub async fn aggregate_state(&self, aggregate: &str, id: &str, moment: Moment) -> Result<StateAt, Error> {
        let stream = stream_of(aggregate, id);
        self.check_reads(&stream)?;
        let state = self.parts().definitions.workflows.aggregate(aggregate)?.state(id, moment).await;
        self.check_reads(&stream)?;
        Ok(state?)
    }
}
