//! A caller's use of sagas. Operators manage their instances. Their data comes from any stream, so seeing that takes `$all`.

use std::time::Duration;

use annals_access::{Denied, Duty};
use annals_consumers::State;
use annals_workflows::{InstanceView, Intervention, Listing, Saga, Summary};

use crate::session::ALL;
use crate::{Error, Session};

/// How long a look at a saga waits for it to take the events that came before.
const CATCHING_UP: Duration = Duration::from_secs(1);

impl Session {
    /// Some of a saga's instances, by key.
    pub async fn saga_instances(&self, name: &str, listing: Listing) -> Result<Vec<Summary>, Error> {
        let saga = self.saga(name).await?;
        self.blocking(move || Ok(saga.instances(&listing)?)).await
    }

    /// One instance, with its steps.
    pub async fn saga_instance(&self, name: &str, key: &str) -> Result<InstanceView, Error> {
        self.instance_of(self.saga(name).await?, key).await
    }

    /// Pauses, resumes, retries or gives up an instance, and returns it as it is afterwards.
    pub async fn intervene(
        &self,
        name: &str,
        key: &str,
        intervention: Intervention,
    ) -> Result<InstanceView, Error> {
        self.check_operator()?;
        let saga = self.saga(name).await?;
        saga.intervene(key, intervention).await?;
        tracing::info!(
            by = self.caller().login(),
            name,
            key,
            ?intervention,
            "a saga's instance was given an order"
        );
        self.instance_of(saga, key).await
    }

    async fn instance_of(&self, saga: Saga, key: &str) -> Result<InstanceView, Error> {
        let key = key.to_owned();
        let view = self.blocking(move || Ok(saga.instance(&key)?)).await?;
        Ok(if self.check_reads(ALL).is_ok() { view } else { view.without_data() })
    }

    async fn saga(&self, name: &str) -> Result<Saga, Error> {
        self.check_sees_sagas()?;
        self.caught_up(self.parts().definitions.workflows.saga(name)?).await
    }

    pub(crate) fn check_sees_sagas(&self) -> Result<(), Denied> {
        self.caller().check(Duty::Operate(None)).or_else(|_| self.check_reads(ALL))
    }

    pub(crate) async fn caught_up(&self, saga: Saga) -> Result<Saga, Error> {
        if saga.consumer().status()?.state == State::Running {
            tokio::time::timeout(CATCHING_UP, saga.consumer().wait_for(self.head())).await.ok();
        }
        Ok(saga)
    }
}
