//! A caller's questions about the log as a whole. They see the streams that a read of the log would show them.

use annals_analytics::process::{Process, ProcessQuery};
use annals_analytics::{Analyst, Log};
use annals_store::Selector;

use crate::{Error, Session};

impl Session {
    /// The log as this caller sees it now, and what runs analyses on it.
    pub fn analysis(&self) -> Result<(&Analyst, Log), Error> {
        Ok((&self.parts().analyst, Log::new(self.store().clone(), self.screen_search(&Selector::default())?)))
    }

    /// The process that some events follow.
    pub async fn process(&self, query: ProcessQuery) -> Result<Process, Error> {
        let (analyst, log) = self.analysis()?;
        Ok(analyst.process(log, query).await?)
    }
}
