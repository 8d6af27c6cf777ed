//! A caller's look at projections: their statistics, their states, and one-off queries.

use std::time::Duration;

use annals_consumers::State;
use annals_projections::{Answer, Projection, Query, SYSTEM, Spec, View};
use annals_store::ReadError;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use crate::definitions::projections::Entry;
use crate::session::ALL;
use crate::{DefinitionError, Error, Session};

/// A read of a state waits this long for what was appended before it. A projection that is further behind answers as it is.
const FRESH_WAIT: Duration = Duration::from_secs(1);
/// KurrentDB does not answer for a projection whose script has never loaded, and its clients' tests count on a wait.
const LOAD_WAIT: Duration = Duration::from_secs(3);

/// A projection's statistics, under KurrentDB's names.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProjectionInfo {
    /// Its name.
    pub name: String,
    /// `Continuous` or `OneTime`.
    pub mode: &'static str,
    /// `Running`, `Stopped`, `Faulted` or `Completed`.
    pub status: &'static str,
    /// What has stopped it, or is being retried.
    pub state_reason: String,
    /// It changes with each reset.
    pub epoch: u64,
    /// It changes with each update and reset.
    pub version: u64,
    /// How far it has got. All of that is checkpointed.
    pub position: String,
    /// That, as a percentage of the log.
    pub progress: f32,
    /// How many events it has handled since it was last started.
    pub events_processed_after_restart: u64,
    /// The milliseconds that those took.
    pub core_processing_time: u64,
    /// How many of its partitions are in memory.
    pub partitions_cached: u64,
}

/// A partition's state or result.
#[derive(Clone, Debug)]
pub struct Viewed {
    /// As JSON, if there is one.
    pub json: Option<String>,
    /// It includes every event up to here.
    pub position: u64,
}

impl Session {
    /// The statistics of one projection, or of all.
    pub fn projections(&self, name: Option<&str>) -> Result<Vec<ProjectionInfo>, Error> {
        self.check_sees(ALL)?;
        let is_wanted = |own: &&str| name.is_none_or(|name| name == *own);
        let mut infos: Vec<_> =
            SYSTEM.into_iter().filter(is_wanted).map(|name| self.system_info(name)).collect();
        let entries = match name {
            None => self.parts().definitions.projections.list(),
            Some(name) if infos.is_empty() => vec![self.parts().definitions.projections.get(name)?],
            Some(_) => Vec::new(),
        };
        for entry in entries {
            infos.push(self.info(entry)?);
        }
        Ok(infos)
    }

    /// One partition of a projection.
    pub async fn view(&self, name: &str, view: View, partition: String) -> Result<Viewed, Error> {
        if SYSTEM.contains(&name) {
            self.check_sees(ALL)?;
            return Ok(Viewed { json: None, position: self.head().0 });
        }
        let (projection, position) = self.fresh(name).await?;
        let json = self.blocking(move || Ok(projection.view(view, &partition)?)).await?;
        Ok(Viewed { json, position })
    }

    /// Every partition of a projection, with its JSON. Each item is a read of the log.
    pub async fn views(
        &self,
        name: &str,
        view: View,
    ) -> Result<impl Iterator<Item = Result<(String, String), ReadError>> + use<>, Error> {
        Ok(self.fresh(name).await?.0.views(view)?)
    }

    /// Runs a script over the log as it is now, and writes nothing. `file` is for its errors.
    pub async fn query(&self, file: String, text: String) -> Result<Answer, Error> {
        self.check_operator()?;
        self.check_reads(ALL)?;
        let turn = self.parts().queries.clone().acquire_owned().await.expect("it is never closed");
        let store = self.store().clone();
        // The turn goes wherever the query does, so that it lasts while a step outlives its caller.
        let mut running = self.blocking(move || Ok((Query::start(&store, &file, text)?, turn))).await?;
        while !self.node().is_stopping() {
            let answer;
            (answer, running) = self.blocking(move || Ok((running.0.step()?, running))).await?;
            self.check_reads(ALL)?;
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
        Err(ReadError::Closed.into())
    }

    /// A projection that the caller may read, once it has had a moment to catch up, and how far it has got.
    async fn fresh(&self, name: &str) -> Result<(Projection, u64), Error> {
        self.check_reads(&Spec::result_stream(name))?;
        let (head, began) = (self.head(), Instant::now());
        let mut projection = self.parts().definitions.projections.get(name)?.projection;
        while let Some(error) = projection.load_error().filter(|_| !projection.has_run()) {
            if began.elapsed() > LOAD_WAIT {
                return Err(DefinitionError::Refused(vec![error.clone()]).into());
            }
            sleep(Duration::from_millis(50)).await;
            projection = self.parts().definitions.projections.get(name)?.projection;
        }
        if projection.consumer().status()?.state == State::Running {
            timeout(FRESH_WAIT, projection.consumer().wait_for(head)).await.ok();
        }
        let position = projection.consumer().status()?.position;
        Ok((projection, position))
    }

    fn info(&self, Entry { projection, version }: Entry) -> Result<ProjectionInfo, Error> {
        let (spec, status) = (projection.spec(), projection.consumer().status()?);
        let (load_error, end) = (projection.load_error().map(ToString::to_string), spec.options.last);
        let position = end.map_or(status.position, |end| end.min(status.position));
        let end = end.unwrap_or(status.position + status.lag).max(1);
        Ok(ProjectionInfo {
            name: spec.name.clone(),
            mode: if spec.options.last.is_some() { "OneTime" } else { "Continuous" },
            status: match status.state {
                State::Paused => "Stopped",
                State::Running if load_error.is_none() => "Running",
                State::Running | State::Faulted => "Faulted",
                State::Completed => "Completed",
            },
            state_reason: status.error.or(load_error).unwrap_or_default(),
            epoch: spec.run,
            version,
            position: tag(position),
            progress: (100.0 * position as f64 / end as f64) as f32,
            events_processed_after_restart: status.handled,
            core_processing_time: projection.busy().as_millis() as u64,
            partitions_cached: projection.cached(),
        })
    }

    fn system_info(&self, name: &str) -> ProjectionInfo {
        let (name, position) = (name.to_owned(), tag(self.head().0));
        ProjectionInfo {
            name,
            mode: "Continuous",
            status: "Running",
            position,
            progress: 100.0,
            ..Default::default()
        }
    }
}

fn tag(position: u64) -> String {
    format!("C:{position}/P:{position}")
}
