//! Idempotency keys. Each has a stream of its own with one record, which is stored together with its command's events.

use annals_consumers::CONSUMER_PREFIX;
use annals_store::{
    Append, AppendError, Event, Expected, Invalid, NewEvent, Position, ReadOptions, Store, Uuid,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Action, Decided};
use crate::{CommandError, json};

/// What makes a command count once.
#[derive(Clone, Copy, Debug)]
pub struct Key(pub(crate) Uuid);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Record {
    /// It comes just before the command's events. `asked` is a hash of the command.
    Answered {
        asked: Uuid,
        decided: Decided,
    },
    Fenced,
}

/// Spacing and the order of keys make no difference.
pub(super) fn hash(action: &Action) -> Uuid {
    let text = match action {
        Action::Named(name, data) => {
            let mut value: Value = serde_json::from_str(data).unwrap_or_else(|_| (&**data).into());
            value.sort_all_objects();
            json(&(name, value))
        }
        Action::Reverse(revision) => revision.to_string(),
    };
    Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes())
}

impl Key {
    /// A key holds for one user and one stream, so nobody can take another's or be given their answer.
    pub fn new(user: Option<&str>, stream: &str, key: &str) -> Self {
        Self(Uuid::new_v5(&Uuid::NAMESPACE_OID, json(&(user, stream, key)).as_bytes()))
    }

    /// The one that an event's reversal uses up.
    pub(super) fn reversing(event: &Event) -> Self {
        Self(Uuid::new_v5(&event.id(), json(&(event.stream(), event.revision().0)).as_bytes()))
    }

    fn stream(self) -> String {
        format!("{CONSUMER_PREFIX}command-{}", self.0.simple())
    }

    /// The hash of the command that has used it, and its answer.
    pub(super) fn answer(self, store: &Store) -> Result<Option<(Uuid, Decided)>, CommandError> {
        let Some(event) = store.events_of(&self.stream(), ReadOptions::default())?.next().transpose()? else {
            return Ok(None);
        };
        match event.record(Event::data)? {
            Record::Answered { asked, decided } => {
                let count = if let Decided::Accepted(accepted) = &decided { accepted.count } else { 0 };
                Ok(Some((asked, decided.stored_at(Position(event.position().0 + count)))))
            }
            Record::Fenced => Err(CommandError::Fenced),
        }
    }

    pub(super) fn record(self, asked: Uuid, decided: &Decided, append: &mut Append) -> Result<(), Invalid> {
        self.push("$CommandAnswered", &Record::Answered { asked, decided: decided.clone() }, append)
    }

    fn push(self, event_type: &str, record: &Record, append: &mut Append) -> Result<(), Invalid> {
        let stream = self.stream();
        append.expect(&stream, Expected::NoStream)?;
        append.push(&stream, &NewEvent::new(event_type).json(json(record)).unlisted())
    }

    /// Uses it up, and fails as [`CommandError::Fenced`], unless its command has been decided.
    pub(crate) async fn fence(self, store: &Store) -> Result<Decided, CommandError> {
        let mut append = Append::new();
        self.push("$CommandFenced", &Record::Fenced, &mut append)?;
        match store.submit(append).await {
            Ok(_) | Err(AppendError::Conflict(_)) => {
                self.answer(store)?.map(|(_, decided)| decided).ok_or(CommandError::Contended)
            }
            Err(error) => Err(error.into()),
        }
    }
}
