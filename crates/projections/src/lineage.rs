//! Finds a projection that feeds itself, directly or through others.
//!
//! Each emitted event lists the steps that led to it: a projection and the type of event that it was handling. Taking
//! a step again would never end. A chain of different steps is allowed, as is reading one's own output.

use annals_store::Event;
use serde::{Deserialize, Serialize};

/// Types can be made up as a script goes, so no step need ever repeat.
const MOST_OWN_STEPS: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Lineage {
    #[serde(rename = "$via")]
    steps: Vec<(String, String)>,
}

impl Lineage {
    /// That of what `projection` emits for `cause`. The error says how it feeds itself.
    pub fn after(projection: &str, cause: &Event) -> Result<Self, String> {
        // Any writer can put such a key in its metadata, so it counts only on an emitted event.
        let emitted = [cause, cause.resolved()].into_iter().find(|event| event.is_owned());
        let mut lineage: Self =
            emitted.and_then(|event| serde_json::from_slice(event.metadata()).ok()).unwrap_or_default();
        let event_type = cause.resolved().event_type();
        let own = || lineage.steps.iter().filter(|(other, _)| other == projection);
        if own().any(|(_, other)| other == event_type) || own().count() == MOST_OWN_STEPS {
            let steps: Vec<_> = lineage.steps.iter().map(|(by, on)| format!("{by} on {on}")).collect();
            return Err(format!(
                "it feeds itself: this event comes from its own output (emitted by {}), and would make it emit again; \
                 emit to a stream that it does not select, or do not emit for events of {}",
                steps.join(", then by "),
                cause.stream(),
            ));
        }
        lineage.steps.push((projection.to_owned(), event_type.to_owned()));
        Ok(lineage)
    }
}
