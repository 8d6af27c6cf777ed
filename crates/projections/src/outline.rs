//! What a script says about its projection, apart from its functions.

use serde::Deserialize;

/// The fields are those that `api.js` fills in.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Outline {
    pub all: bool,
    /// A category is here as its `$ce-` stream.
    pub streams: Vec<String>,
    /// The event types that have handlers.
    pub types: Vec<String>,
    pub by_stream: bool,
    pub by_function: bool,
    pub include_links: bool,
    pub bi_state: bool,
    pub handles_any: bool,
    pub handles_deleted: bool,
    pub outputs_state: bool,
    pub result_stream: Option<String>,
    pub partition_result_stream: Option<String>,
}

impl Outline {
    pub fn check(&self) -> Result<(), &'static str> {
        Err(if !self.all && self.streams.is_empty() {
            "it selects no events; start it with fromAll(), fromStream(), fromStreams() or fromCategory()"
        } else if self.all && !self.streams.is_empty() {
            "it has both fromAll() and another selector; keep one"
        } else if self.by_stream && self.by_function {
            "it has both foreachStream() and partitionBy(); keep one"
        } else if self.handles_deleted && !self.by_stream {
            "$deleted is for the partition of a deleted stream; add foreachStream()"
        } else if self.handles_deleted && self.bi_state {
            "$deleted cannot be used with shared state; remove one of them"
        } else if self.partition_result_stream.as_ref().is_some_and(|pattern| !pattern.contains("{0}")) {
            "the pattern of outputTo() has no {0}, which stands for the partition; add that"
        } else {
            return Ok(());
        })
    }

    pub fn is_partitioned(&self) -> bool {
        self.by_stream || self.by_function
    }

    /// With no handlers at all, each event's data becomes the state.
    pub fn takes_every_type(&self) -> bool {
        self.handles_any || self.types.is_empty() && !self.handles_deleted
    }
}
