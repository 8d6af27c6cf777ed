//! Sources, which bring messages into the log from an outbox table or a broker.

mod completeness;
mod inflow;

use std::sync::Arc;

use annals_connections::Connection;
use annals_consumers::Consumer;
use annals_script::{Sandbox, ScriptError, run_once};
use annals_store::{ReadError, Selector, Timestamp, category_of};
use completeness::Completeness;
use inflow::{Origin, Taking};
use serde::{Deserialize, Serialize};

use crate::template::Template;
use crate::{Relay, outbox, transport};

/// Their kind, as consumers and as definitions.
pub const SOURCE: &str = "source";

/// A source as the log has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceSpec {
    /// Its name.
    pub name: String,
    /// Its script.
    pub text: String,
    /// A number that no earlier source of that name has had.
    pub run: u64,
}

/// A running source.
pub struct Source {
    spec: SourceSpec,
    consumer: Consumer,
    completeness: Arc<Completeness>,
    /// The only categories that it writes, if that is known.
    categories: Option<Vec<String>>,
}

struct Outline {
    connection: String,
    outbox: Option<String>,
    stream: Option<String>,
    categories: Option<Vec<String>>,
}

impl Outline {
    fn read(sandbox: &Sandbox<'_>, file: &str, text: &str) -> Result<Self, ScriptError> {
        let source = sandbox.module(file, text)?;
        sandbox.check_keys(&source, &["connection", "outbox", "stream", "categories"])?;
        let connection = sandbox.setting(&source, "connection", "a name from the server's config file")?;
        Ok(Self {
            connection: connection.ok_or_else(|| {
                sandbox.refuse("it has no `connection`; name one from the server's config file")
            })?,
            outbox: sandbox.setting(&source, "outbox", "a table's name")?,
            stream: sandbox.setting(&source, "stream", "a string")?,
            categories: sandbox.setting(&source, "categories", "a list of strings")?,
        })
    }
}

impl Relay {
    /// Loads a source's script, and reaches no other server. This blocks.
    pub fn check_source(&self, name: &str, text: &str) -> Result<(), ScriptError> {
        self.load_source(name, text).map(drop)
    }

    fn load_source(
        &self,
        name: &str,
        text: &str,
    ) -> Result<(Origin, Template, Option<Vec<String>>), ScriptError> {
        let (file, text) = (format!("{name}.{SOURCE}.js"), text.to_owned());
        let own = file.clone();
        let Outline { connection: called, outbox, stream, categories } =
            run_once(&file, move |sandbox| Outline::read(sandbox, &own, &text))?;

        let refuse = |cause: String| ScriptError::new(&file, cause);
        let connection = self.connections.get(&called).map_err(|error| refuse(error.to_string()))?;
        let unfit = |cause: &str| refuse(format!("the connection {called} {cause}"));
        let (origin, usual) = match (connection, outbox) {
            (Connection::Postgres(_) | Connection::MySql(_), Some(table)) => {
                outbox::check_name(&table).map_err(refuse)?;
                (Origin::Table(connection.clone(), table), outbox::usual_stream())
            }
            (Connection::Postgres(_) | Connection::MySql(_), None) => {
                return Err(unfit("is a database; name its table as `outbox`"));
            }
            (Connection::Broker(broker), None) if broker.destination.is_some() => (
                Origin::Broker(broker.clone(), transport::binding(connection).map_err(unfit)?),
                Template::by_subject(name),
            ),
            (Connection::Broker(_), None) => return Err(unfit("has no `destination` to receive from")),
            (Connection::Broker(_), Some(_)) => return Err(unfit("is a broker; remove `outbox`")),
            _ => return Err(unfit("is no broker or database; over HTTP, senders POST to /v1/cloudevents")),
        };
        let stream = stream.map_or(Ok(usual), |text| Template::parse(&text)).map_err(refuse)?;
        let categories = categories.or_else(|| Some(vec![stream.category()?.to_owned()]));
        Ok((origin, stream, categories))
    }

    /// Runs a source. One that does not load is there too, as faulted. This blocks while the script loads.
    pub fn start_source(&self, spec: SourceSpec) -> Result<Source, ReadError> {
        let store = self.consumers.store();
        let completeness = Arc::new(Completeness::new(store, &spec.name, spec.run));
        let inflow = self.load_source(&spec.name, &spec.text).map_err(|error| error.to_string()).map(
            |(origin, stream, categories)| Taking {
                name: spec.name.clone(),
                store: store.clone(),
                origin,
                stream,
                categories,
                completeness: completeness.clone(),
            },
        );
        let categories = inflow.as_ref().ok().and_then(|inflow| inflow.categories.clone());
        let consumer =
            self.consumers.start_intake(SOURCE, &spec.name, spec.run, completeness.at(u64::MAX)?, inflow)?;
        Ok(Source { spec, consumer, completeness, categories })
    }
}

impl Source {
    /// What it runs from.
    pub fn spec(&self) -> &SourceSpec {
        &self.spec
    }

    /// Its state and its controls.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// Whether it can write an event that `from` takes.
    pub fn may_feed(&self, from: &Selector) -> bool {
        let wanted: Vec<_> = from
            .categories
            .iter()
            .map(|it| &**it)
            .chain(from.streams.iter().map(|it| category(it)))
            .collect();
        wanted.is_empty()
            || self.categories.as_ref().is_none_or(|own| own.iter().any(|own| wanted.contains(&&**own)))
    }

    /// The last time as of which all its messages are in the log up to `position`, or 1970 if it knows of none.
    pub fn complete_as_of(&self, position: u64) -> Result<Timestamp, ReadError> {
        self.completeness.at(position).map(Option::unwrap_or_default)
    }
}

/// A stream with no hyphen counts as a category of its own.
fn category(stream: &str) -> &str {
    category_of(stream).unwrap_or(stream)
}
