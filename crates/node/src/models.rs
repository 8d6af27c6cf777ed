//! A caller's use of read models: questions, waits, rebuilds and skips.

use std::sync::Arc;
use std::time::Duration;

use annals_access::Duty;
use annals_consumers::{State, Status, WaitError};
use annals_models::{KIND, Question, Role, Rows};
use annals_store::{Position, ReadOptions, Selector, Timestamp};
use tokio::time::{Instant, sleep, timeout_at};

use crate::definitions::models::{self, Model};
use crate::definitions::{Definitions, Edit};
use crate::{DefinitionError, Error, Session};

/// How often a wait looks again while one version of a model gives way to another.
const CHANGEOVER: Duration = Duration::from_millis(2);

/// How up to date an answer must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Freshness {
    /// It has every append that was acknowledged before the question.
    #[default]
    Now,
    /// It has every event up to here.
    At(Position),
    /// Whatever there is.
    Any,
}

/// A model's answer.
#[derive(Debug)]
pub struct Answered {
    /// What it found.
    pub rows: Rows,
    /// It includes every event up to here.
    pub position: u64,
    /// It includes every append that had been acknowledged by then, and all that the sources which feed it had then.
    pub complete_as_of: Timestamp,
}

impl Session {
    /// Asks a model, once it is fresh enough. If it is not within `wait`, that is [`Error::Behind`].
    pub async fn ask(
        &self,
        name: &str,
        question: Question,
        freshness: Freshness,
        wait: Duration,
    ) -> Result<Answered, Error> {
        self.check_may_ask(name)?;
        // In this order, so that all that was acknowledged by the time is within the position.
        let (began, head) = (Timestamp::now(), self.head());
        let wanted = match freshness {
            Freshness::Now => head,
            Freshness::At(position) => position,
            Freshness::Any => Position(0),
        };
        let (question, deadline) = (Arc::new(question), Instant::now() + wait);
        loop {
            let (model, status) = self.reach(name, wanted, deadline).await?;
            if status.position < wanted.0 {
                return Err(Error::Behind { wanted, status: status.into() });
            }
            let position = model.serving.last().map_or(status.position, |last| last.min(status.position));
            let mut complete_as_of = if position >= head.0 { began } else { self.time_of(position, began)? };
            for source in self.parts().definitions.relays.sources() {
                if model.serving.outline().is_ok_and(|outline| source.may_feed(&outline.from)) {
                    complete_as_of = complete_as_of.min(source.complete_as_of(position)?);
                }
            }
            match self.answer_from(&model, &question).await {
                // Its version has given way meanwhile, and its tables may be gone.
                Err(_)
                    if self.parts().definitions.models.get(name)?.stored.serving.run
                        != model.stored.serving.run => {}
                rows => {
                    return self.check_may_ask(name).and(rows).map(|rows| Answered {
                        rows,
                        position,
                        complete_as_of,
                    });
                }
            }
        }
    }

    /// Checks that there are such models, before an append that is to wait for them.
    pub fn check_models(&self, names: &[String]) -> Result<(), Error> {
        self.caller().check_standing()?;
        names.iter().try_for_each(|name| self.parts().definitions.models.get(name).map(drop))
    }

    /// Waits for models to reach `position`, and returns those that have not. Only their readers are told their errors.
    pub async fn wait_for_models(&self, names: &[String], position: Position, wait: Duration) -> Vec<Status> {
        let (deadline, mut behind) = (Instant::now() + wait, Vec::new());
        for name in names {
            let status = self
                .reach(name, position, deadline)
                .await
                .map_or_else(|error| Status::lost(KIND, name, &error), |(_, status)| status);
            if status.position < position.0 {
                behind.push(Status {
                    error: status.error.filter(|_| self.check_may_ask(name).is_ok()),
                    ..status
                });
            }
        }
        behind
    }

    /// Lets a model, or with `@next` its next version, go on past the event that it has stopped at. The event is parked
    /// with its error, and so it is in any later version that fails on it.
    pub async fn skip(&self, kind: &str, name: &str) -> Result<Status, Error> {
        self.check_operator()?;
        if kind != KIND {
            return Err(Error::Invalid("only a model can skip an event".to_owned()));
        }
        let own = name.to_owned();
        let decide = move |definitions: &Definitions| {
            let model = definitions.models.get(model_of(&own))?;
            let version = if own == model.stored.name { &model.serving } else { model.newest() };
            let position = version
                .consumer()
                .status()?
                .stopped_at
                .ok_or(DefinitionError::NothingToSkip { name: own })?;
            Ok((vec![Edit::Model(model.stored.name.clone(), models::Edit::Skip(position))], position))
        };
        let position = self.define(decide).await?;
        tracing::info!(by = self.caller().login(), name, position, "a model was told to skip an event");
        self.status_of_newest(name).await
    }

    /// Builds a model again, beside the version that answers.
    pub(crate) async fn rebuild(&self, name: &str) -> Result<Status, Error> {
        let own = model_of(name).to_owned();
        self.define(move |_| Ok((vec![Edit::Model(own, models::Edit::Rebuild)], ()))).await?;
        tracing::info!(by = self.caller().login(), name, "a model is being rebuilt");
        self.status_of_newest(name).await
    }

    async fn status_of_newest(&self, name: &str) -> Result<Status, Error> {
        let consumer = self.parts().definitions.models.get(model_of(name))?.newest().consumer().clone();
        tokio::time::timeout(Duration::from_secs(1), consumer.wait_for(Position(0))).await.ok();
        Ok(consumer.status()?)
    }

    /// A refusal does not tell which models exist. The roles last applied hold at once, whichever version answers.
    fn check_may_ask(&self, name: &str) -> Result<(), Error> {
        let model = self.parts().definitions.models.get(name);
        let outline = model.as_ref().ok().and_then(|model| model.newest().outline().ok());
        self.caller().check(Duty::ReadModel(outline.map_or(&[], |outline| &outline.roles)))?;
        model.map(drop)
    }

    /// Waits until a model has reached `position`, or cannot by itself, or `deadline` has passed.
    async fn reach(
        &self,
        name: &str,
        position: Position,
        deadline: Instant,
    ) -> Result<(Arc<Model>, Status), Error> {
        loop {
            let model = self.parts().definitions.models.get(name)?;
            let consumer = model.serving.consumer();
            let is_next_coming = || {
                model
                    .next
                    .as_ref()
                    .is_some_and(|next| next.consumer().status().is_ok_and(|it| it.state != State::Faulted))
            };
            match timeout_at(deadline, consumer.wait_for(position)).await {
                Ok(Ok(status)) => return Ok((model, status)),
                Ok(Err(WaitError::Read(error))) => return Err(error.into()),
                Ok(Err(WaitError::Faulted(status))) if !is_next_coming() && !consumer.has_stopped() => {
                    return Ok((model, *status));
                }
                Ok(Err(_)) if Instant::now() < deadline => sleep(CHANGEOVER).await,
                _ => return Ok((model.clone(), consumer.status()?)),
            }
        }
    }

    async fn answer_from(&self, model: &Arc<Model>, question: &Arc<Question>) -> Result<Rows, Error> {
        if let Some(rows) = model.serving.answer_at_once(question) {
            return Ok(rows);
        }
        let turn = self.parts().questions.clone().acquire_owned();
        let busy = |_| Error::Unavailable("too many queries are running; try again".to_owned());
        let turn = tokio::time::timeout(question.timeout, turn).await.map_err(busy)?;
        let (version, own) = (model.serving.clone(), question.clone());
        let answering = self.blocking(move || Ok((version.answer(&own)?, turn).0));
        // A target looks at the time only now and then.
        let late = |_| annals_models::QuestionError::TimedOut(question.timeout);
        tokio::time::timeout(question.timeout + Duration::from_secs(1), answering).await.map_err(late)?
    }

    /// Until when the log had nothing after `position`, which was not its head at `began`.
    fn time_of(&self, position: u64, began: Timestamp) -> Result<Timestamp, Error> {
        let after = ReadOptions { after: Some(Position(position)), limit: Some(1), ..Default::default() };
        let next = self.store().read(Selector::everything(), after)?.next().transpose()?;
        Ok(next.map_or(began, |event| (event.recorded() - Duration::from_micros(1)).min(began)))
    }
}

fn model_of(consumer: &str) -> &str {
    consumer.strip_suffix(Role::Next.suffix()).unwrap_or(consumer)
}
