//! What one analysis may see of the store.

use std::sync::Arc;

use annals_store::{Position, ReadError, ReadOptions, Reader, Screen, Selector, Store};

/// The log up to one position, less what its caller may not read and the events whose types start with `$`.
#[derive(Clone)]
pub struct Log {
    store: Store,
    screen: Screen,
    head: Position,
}

impl Log {
    /// The log as it is now. `screen` takes away what the caller may not read.
    pub fn new(store: Store, screen: Option<Screen>) -> Self {
        let screen: Screen = Arc::new(move |events| {
            events.retain(|event| !event.event_type_bytes().starts_with(b"$"));
            screen.iter().try_for_each(|screen| screen(events))
        });
        Self { head: store.head(), store, screen }
    }

    /// The position that it goes up to.
    pub fn head(&self) -> Position {
        self.head
    }

    pub(crate) fn read(
        &self,
        selectors: impl Into<Arc<[Selector]>>,
        options: ReadOptions<Position>,
    ) -> Result<Reader, ReadError> {
        let end = Position(self.head.0 + 1);
        let (after, before) =
            (options.after.map(|after| after.min(self.head)), options.before.map_or(end, |it| it.min(end)));
        let reader =
            self.store.read_any(selectors, ReadOptions { after, before: Some(before), ..options })?;
        Ok(reader.screen(Some(self.screen.clone())))
    }
}
