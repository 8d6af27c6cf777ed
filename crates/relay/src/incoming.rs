//! Stores messages as events, each once.
//!
//! An event commits together with a mark in one stream of the server's, whose id is a hash of the message's source and id. The
//! store knows a repeated id, so a repeat is found whichever stream it would go to now, and however long ago the first came.

use annals_store::{Append, AppendError, Invalid, NewEvent, Store, Uuid};
use serde_json::{Map, Value};

use crate::cloudevent::{CONTENT_TYPE, CloudEvent, JSON, canonical, is_standard};
use crate::template::Template;

const MARKS: &str = "$consumer-received";

/// A message that is ready to be stored.
pub struct Incoming {
    stream: String,
    append: Append,
}

/// What became of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Taken {
    /// It is stored.
    New,
    /// It had come before.
    Known,
    /// It cannot be stored, for this reason.
    Refused(String),
}

impl Incoming {
    /// Only messages with the same `scope` can be repeats of each other. The error says why it cannot be an event.
    pub fn new(message: &CloudEvent, stream: &Template, scope: &str) -> Result<Self, String> {
        let stream = stream.fill(|name| Some(canonical(message.value(name)?).into_owned()))?;
        Self::to_stream(message, stream, scope)
    }

    pub(crate) fn to_stream(message: &CloudEvent, stream: String, scope: &str) -> Result<Self, String> {
        let [id, source, event_type] =
            ["id", "source", "type"].map(|name| message.text(name).unwrap_or_default());
        if stream.starts_with('$') || event_type.starts_with('$') {
            return Err("its stream or type would start with $, as only the server's do".to_owned());
        }
        let (mut event, mut metadata) = (NewEvent::new(event_type.to_owned()), Map::new());
        for (name, value) in &message.attributes {
            match &**name {
                "specversion" | "type" => {}
                CONTENT_TYPE if value == JSON && message.has_json => {}
                "time" => {
                    event = event.time(
                        canonical(value)
                            .parse()
                            .map_err(|error| format!("its time is malformed: {error}"))?,
                    )
                }
                "correlationid" if value != "" => event = event.correlation(canonical(value).into_owned()),
                "causationid" if value != "" => event = event.causation(canonical(value).into_owned()),
                name if is_standard(name) => drop(metadata.insert(format!("${name}"), value.clone())),
                name => drop(metadata.insert(name.to_owned(), value.clone())),
            }
        }
        let event = event.metadata(Value::from(metadata).to_string().into_bytes());
        let event = if message.has_json {
            event.declared_json(message.data.to_vec())
        } else {
            event.bytes(message.data.to_vec())
        };
        let key = Uuid::new_v5(&Uuid::NAMESPACE_URL, [scope, source, id].join("\n").as_bytes());
        // Other events name their causes by the message's id.
        let id = id.parse().ok().filter(|id: &Uuid| !id.is_nil()).unwrap_or(key);
        let append = marked(&stream, &event.id(id), key).map_err(|invalid| invalid.to_string())?;
        Ok(Self { stream, append })
    }

    /// Where it goes.
    pub fn stream(&self) -> &str {
        &self.stream
    }
}

fn marked(stream: &str, event: &NewEvent<'_>, key: Uuid) -> Result<Append, Invalid> {
    let mut append = Append::new();
    append.push(MARKS, &NewEvent::new("$Received").id(key).bytes(Vec::new()).unlisted())?;
    append.push(stream, event)?;
    // Another sender may have used the same id.
    append.ignore_ids(stream);
    Ok(append)
}

/// Stores them in this order, and returns once they are durable. After an error any of them may be stored.
pub async fn take_all(store: &Store, messages: Vec<Incoming>) -> Result<Vec<Taken>, AppendError> {
    let mut taken = Vec::with_capacity(messages.len());
    for pending in store.submit_together(messages.into_iter().map(|message| message.append).collect()) {
        taken.push(match pending.await {
            Ok(_) => Taken::New,
            Err(AppendError::Conflict(conflicts))
                if conflicts.iter().any(|conflict| conflict.stream == MARKS) =>
            {
                Taken::Known
            }
            Err(refusal @ (AppendError::Conflict(_) | AppendError::Invalid(_))) => {
                Taken::Refused(refusal.to_string())
            }
            Err(error) => return Err(error),
        });
    }
    Ok(taken)
}
