//! The server's figures, for Prometheus and for KurrentDB's statistics alike.

use annals_access::Duty;
use annals_consumers::{State, Status};

use crate::{Error, Session};

/// One figure, or one for each consumer. A name that ends in `_total` only ever rises.
pub struct Metric {
    /// As Prometheus spells names.
    pub name: &'static str,
    /// What it measures.
    pub help: &'static str,
    /// The names of its labels.
    pub labels: &'static [&'static str],
    /// Each value, with its labels' values.
    pub values: Vec<(Vec<String>, f64)>,
}

impl Session {
    /// All figures as they are now.
    pub fn metrics(&self) -> Result<Vec<Metric>, Error> {
        self.caller().check(Duty::Monitor)?;
        let (writer, consumers) = (self.store().statistics(), self.consumers()?);
        let one = |name, help, value| Metric { name, help, labels: &[], values: vec![(Vec::new(), value)] };
        let each = |name, help, value: fn(&Status) -> u64| {
            let values = consumers
                .iter()
                .map(|status| (vec![status.kind.to_owned(), status.name.clone()], value(status) as f64));
            Metric { name, help, labels: &["kind", "name"], values: values.collect() }
        };
        let mut metrics = vec![
            one(
                "annals_uptime_seconds",
                "Time since the server started",
                self.parts().started.elapsed().as_secs_f64(),
            ),
            one(
                "annals_events_total",
                "Events ever stored, which is the log's last position",
                self.head().0 as f64,
            ),
            one("annals_appends_total", "Appends acknowledged", writer.appends as f64),
            one(
                "annals_appends_refused_total",
                "Appends refused for a conflict or a failure of the disk",
                writer.refusals as f64,
            ),
            one(
                "annals_commits_total",
                "Groups of appends, each with at most one sync",
                writer.commits as f64,
            ),
            one("annals_commit_seconds_total", "Time spent on commits", writer.commit_time.as_secs_f64()),
            one("annals_append_queue_bytes", "Appends that wait for the disk", writer.queued_bytes as f64),
            one(
                "annals_writes_halted",
                "1 if a failure of the disk has halted writes",
                self.store().halted().is_some().into(),
            ),
            one(
                "annals_logins_failed_total",
                "Wrong passwords",
                self.parts().accounts.failed_logins() as f64,
            ),
            one(
                "annals_analyses_running",
                "SQL queries, traces and process analyses under way",
                self.parts().analyst.running() as f64,
            ),
            each("annals_consumer_position", "The position up to which it has finished", |status| {
                status.position
            }),
            each("annals_consumer_lag", "Events that it has yet to finish", |status| status.lag),
            each("annals_consumer_parked", "Events that it has parked", |status| status.parked),
            each("annals_consumer_paused", "1 if it is paused", |status| {
                (status.state == State::Paused).into()
            }),
            each("annals_consumer_failing", "1 if it shows an error", |status| status.error.is_some().into()),
        ];
        let memory = memory_stats::memory_stats().map(|memory| memory.physical_mem as f64);
        metrics.extend(memory.map(|bytes| one("process_resident_memory_bytes", "Resident memory", bytes)));
        Ok(metrics)
    }
}
