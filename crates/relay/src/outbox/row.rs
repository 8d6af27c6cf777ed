//! What an outbox's row says.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use uuid::Uuid;

use super::{RELAYED, SEQUENCE, TIMES};
use crate::cloudevent::{CONTENT_TYPE, CloudEvent, Wire, is_standard};
use crate::incoming::Incoming;
use crate::template::Template;

/// Columns and their attributes, where the names differ by more than underscores.
const ATTRIBUTES: [(&str, &str); 3] =
    [("sender", "source"), ("schema_uri", "dataschema"), ("content_type", CONTENT_TYPE)];

pub(crate) fn usual_stream() -> Template {
    Template::parse("{aggregatetype}-{aggregateid}").expect("it is well formed")
}

/// A column that means nothing to Annals becomes metadata, so that deleting the row loses nothing.
pub(crate) fn read(row: &Wire, stream: &Template, source: &str) -> Result<Incoming, String> {
    let stream = stream.fill(|name| {
        row.header(name).or(row.header(&name.replace("aggregate", "aggregate_"))).map(str::to_owned)
    })?;
    let mut message = CloudEvent::default();
    message.set("specversion", "1.0");
    message.set("source", format!("/annals/{source}"));
    for (column, value) in row.headers.iter().filter(|(_, value)| !value.is_empty()) {
        let name: String = column.chars().filter(char::is_ascii_alphanumeric).collect();
        match (&**column, ATTRIBUTES.iter().find(|(other, _)| other == column)) {
            (SEQUENCE | RELAYED, _) => {}
            _ if ["aggregatetype", "aggregateid"].contains(&&*name) && stream.contains(value) => {}
            (column, _) if TIMES.contains(&column) || column == "time" => {
                message.set("time", time(value)?.to_string())
            }
            // A CloudEvent's schema is an absolute URI, and any other is no reason to hold the row back.
            (_, Some((_, "dataschema")))
                if url::Url::parse(value).is_err() && !value.contains(char::is_control) =>
            {
                message.set(name, &**value)
            }
            (_, Some((_, attribute))) => message.set(*attribute, &**value),
            _ if is_standard(&name) && !["data", "specversion"].contains(&&*name) => {
                message.set(name, &**value)
            }
            _ => {
                let name = if is_standard(&name) || name.is_empty() { format!("x{name}") } else { name };
                message.set(
                    name,
                    if value.contains(char::is_control) {
                        serde_json::Value::from(&**value).to_string()
                    } else {
                        value.clone()
                    },
                );
            }
        }
    }
    message.check()?;
    message.set_data(row.body.clone());
    // Numbers start again when a table is emptied or made anew, so only the whole row tells whether one is a repeat.
    let is_unique = message.text("id").is_some_and(|id| id.parse::<Uuid>().is_ok());
    let whole =
        || Uuid::new_v5(&Uuid::NAMESPACE_OID, &[format!("{:?}", row.headers).as_bytes(), &row.body].concat());
    Incoming::to_stream(&message, stream, &if is_unique { String::new() } else { whole().to_string() })
}

/// One with no offset is UTC, and a number is milliseconds, as Debezium has it.
fn time(text: &str) -> Result<Timestamp, String> {
    let civil =
        || text.parse::<DateTime>().ok()?.to_zoned_datetime(TimeZone::UTC).ok().map(|time| time.timestamp());
    let counted = text.parse().ok().and_then(|milliseconds| Timestamp::from_millisecond(milliseconds).ok());
    counted.or(text.parse().ok()).or_else(civil).ok_or_else(|| format!("its time {text:?} is not one"))
}
