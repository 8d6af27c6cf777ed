//! A caller's use of consumers and groups.
//!
//! Operators manage them. Whoever may read a stream may see and consume its groups.

use annals_access::{Denied, Duty};
use annals_consumers::{
    Consumer, Control, Group, GroupId, GroupInfo, Joining, Parked, Settings, Status, Verdict,
};
use annals_store::{Position, Right, Uuid};

use crate::definitions::{Edit, Kind, relays};
use crate::session::ALL;
use crate::{Error, Membership, Session};

impl Session {
    /// The consumers of every kind that the caller may see.
    pub fn consumers(&self) -> Result<Vec<Status>, Error> {
        self.caller().check_standing()?;
        let all = self.parts().consumers.list();
        all.iter().filter(|one| self.check_sees(one.stream()).is_ok()).map(|one| Ok(one.status()?)).collect()
    }

    /// One consumer, once it has reached `position`. The caller bounds the wait.
    pub async fn consumer_at(&self, kind: &str, name: &str, position: Position) -> Result<Status, Error> {
        let consumer = self.consumer(kind, name, |stream| self.check_sees(stream))?;
        Ok(consumer.wait_for(position).await?)
    }

    /// The oldest `limit` of a consumer's parked events.
    pub fn parked(&self, kind: &str, name: &str, limit: u64) -> Result<Vec<Parked>, Error> {
        let operates = |stream: &str| self.caller().check(Duty::Operate(Some(stream)));
        Ok(self
            .consumer(kind, name, |stream| operates(stream).or_else(|_| self.check_reads(stream)))?
            .parked(limit)?)
    }

    /// Pauses, resumes, replays or resets a consumer.
    pub async fn control(&self, kind: &str, name: &str, control: Control) -> Result<Status, Error> {
        // A definition is not tied to one stream, so a right to manage some streams does not cover it.
        let is_definition = Kind::named(kind).is_some();
        let operates =
            |stream: &str| self.caller().check(Duty::Operate(Some(stream).filter(|_| !is_definition)));
        let consumer = self.consumer(kind, name, operates)?;
        match (Kind::named(kind), control) {
            (Some(Kind::Model), Control::Reset) => return self.rebuild(name).await,
            (Some(Kind::Projection), Control::Reset) => {
                self.reset_projection(name).await?;
                return Ok(self.consumer(kind, name, operates)?.status()?);
            }
            (Some(Kind::Sink), Control::Reset) => {
                let own = name.to_owned();
                self.define(move |_| Ok((vec![Edit::Relay(own, relays::Edit::ResetSink)], ()))).await?;
                tracing::info!(by = self.caller().login(), name, "a sink was reset");
                return Ok(self.consumer(kind, name, operates)?.status()?);
            }
            (Some(Kind::Saga), Control::Reset) => {
                return Err(Error::Invalid(
                    "a saga is never reset, since it would send its commands again".to_owned(),
                ));
            }
            _ => {}
        }
        consumer.control(control).await?;
        tracing::info!(by = self.caller().login(), kind, name, ?control, "a consumer was given an order");
        Ok(consumer.status()?)
    }

    /// One that does not exist is taken to be of `$all`, so that a refusal does not tell which exist.
    fn consumer(
        &self,
        kind: &str,
        name: &str,
        check: impl Fn(&str) -> Result<(), Denied>,
    ) -> Result<Consumer, Error> {
        let consumer = self.parts().consumers.get(kind, name);
        check(consumer.as_ref().map_or(ALL, Consumer::stream))?;
        consumer.ok_or_else(|| Error::NoConsumer { kind: kind.to_owned(), name: name.to_owned() })
    }

    /// The groups that the caller may see, of one stream or of all.
    pub fn groups(&self, stream: Option<&str>) -> Result<Vec<GroupInfo>, Error> {
        stream.map_or(self.caller().check_standing(), |stream| self.check_sees(stream))?;
        let is_shown =
            |own: &str| stream.map_or_else(|| self.check_sees(own).is_ok(), |stream| stream == own);
        let all = self.parts().groups.list();
        all.iter()
            .filter(|group| is_shown(group.consumer().stream()))
            .map(|group| Ok(group.info()?))
            .collect()
    }

    /// One group.
    pub fn group(&self, id: &GroupId) -> Result<GroupInfo, Error> {
        self.check_sees(&id.stream)?;
        Ok(self.parts().groups.get(id)?.info()?)
    }

    /// Makes a group.
    pub async fn create_group(&self, id: GroupId, settings: Settings) -> Result<GroupInfo, Error> {
        self.caller().check(Duty::Operate(Some(&id.stream)))?;
        let group = self.parts().groups.create(id, settings).await?;
        tracing::info!(by = self.caller().login(), group = group.consumer().name(), "a group was created");
        Ok(group.info()?)
    }

    /// Changes a group's settings. An error from `change` says what is wrong with the request.
    pub async fn update_group(
        &self,
        id: GroupId,
        change: impl FnOnce(&Settings) -> Result<Settings, String> + Send + 'static,
    ) -> Result<GroupInfo, Error> {
        self.caller().check(Duty::Operate(Some(&id.stream)))?;
        let group = self.parts().groups.update(id, change).await?;
        tracing::info!(by = self.caller().login(), group = group.consumer().name(), "a group was updated");
        Ok(group.info()?)
    }

    /// Deletes a group, with its checkpoint and its parked events.
    pub async fn delete_group(&self, id: GroupId) -> Result<(), Error> {
        self.caller().check(Duty::Operate(Some(&id.stream)))?;
        self.parts().groups.delete(id.clone()).await?;
        tracing::info!(by = self.caller().login(), group = id.to_string(), "a group was deleted");
        Ok(())
    }

    /// Offers a group's parked events again.
    pub async fn replay_group(&self, id: &GroupId, stop_at: Option<u64>) -> Result<(), Error> {
        self.caller().check(Duty::Operate(Some(&id.stream)))?;
        let consumer = self.parts().groups.get(id)?.consumer().clone();
        self.control(consumer.kind(), consumer.name(), Control::Replay { stop_at }).await.map(drop)
    }

    /// Starts every group again from its checkpoint.
    pub async fn restart_groups(&self) -> Result<(), Error> {
        self.caller().check(Duty::Operate(None))?;
        tracing::info!(by = self.caller().login(), "the groups are being restarted");
        Ok(self.parts().groups.restart().await?)
    }

    /// Joins a group, with room for this many unanswered events.
    pub fn join(&self, id: &GroupId, room: usize, name: String) -> Result<Membership, Error> {
        let (user, from) = (self.caller().login().unwrap_or_default().to_owned(), self.from().to_string());
        let member = self.consumable(id)?.join(Joining { room, name, user, from })?;
        Ok(Membership::new(self, member))
    }

    /// Answers for a consumer that has [`left`](Membership::leave_with_events).
    pub fn answer(&self, id: &GroupId, ids: &[Uuid], verdict: Verdict<'_>) -> Result<(), Error> {
        self.consumable(id).map(|group| group.answer(ids, verdict))
    }

    fn consumable(&self, id: &GroupId) -> Result<Group, Error> {
        self.check_reads(&id.stream)?;
        Ok(self.parts().groups.get(id)?)
    }

    pub(crate) fn check_reads(&self, stream: &str) -> Result<(), Denied> {
        self.rights()?.check(Right::Read, stream)
    }

    pub(crate) fn check_sees(&self, stream: &str) -> Result<(), Denied> {
        let by_duty = |duty| self.caller().check(duty);
        by_duty(Duty::Monitor)
            .or_else(|_| by_duty(Duty::Operate(Some(stream))))
            .or_else(|_| self.check_reads(stream))
    }
}
