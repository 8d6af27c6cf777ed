//! An outbox table in an application's own database, as an inbox.
//!
//! Each look takes the rows that are not marked, whatever their numbers, so a transaction that commits late is not passed over.

mod layout;
mod mysql;
mod postgres;
mod row;
mod schema;

use annals_connections::Connection;
use annals_store::Timestamp;
use async_trait::async_trait;
use layout::Layout;

pub(crate) use row::{read, usual_stream};
pub use schema::{Database, outbox_schema};

use crate::cloudevent::Wire;
use crate::transport::{Arrivals, BATCH, Inbox, QUIET};

/// The database numbers rows here as they are inserted.
const SEQUENCE: &str = "seq";
/// Set once a row is in the log. A table without it has its rows deleted.
const RELAYED: &str = "relayed_at";
const TIMES: [&str; 2] = ["created_at", "timestamp"];
/// A look keeps no more rows once it has this much.
const LOOK_BYTES: usize = 32 << 20;

/// Each value as the database writes it as text, or for bytes, those.
type Row = Vec<Option<Vec<u8>>>;

/// The first rows of an answer.
#[derive(Default)]
struct Look {
    rows: Vec<Row>,
    bytes: usize,
}

#[derive(PartialEq)]
struct Column {
    name: String,
    /// As the database names it.
    declared: String,
}

/// A session with one database.
#[async_trait]
trait Session: Send {
    fn quoted(&self, name: &str) -> String;

    /// The nearest that the database has to the order in which rows were inserted, without a column.
    fn own_order(&self) -> Option<&'static str>;

    async fn columns(&mut self, table: &str) -> Result<Vec<Column>, String>;

    async fn rows(&mut self, query: &str, columns: &[Column]) -> Result<Look, String>;

    /// Runs `statement` on the rows that have one of its values in each of `keys`, and returns how many it changed.
    async fn change(&mut self, statement: &str, keys: Vec<(&Column, Vec<Vec<u8>>)>) -> Result<u64, String>;

    async fn run(&mut self, statement: &str) -> Result<(), String>;
}

struct Outbox {
    session: Box<dyn Session>,
    name: String,
    layout: Layout,
    /// How many rows to ask for, which is fewer while they are large.
    limit: usize,
    /// For each of the layout's keys, each row's value.
    unconfirmed: Vec<Vec<Vec<u8>>>,
    is_quiet: bool,
}

/// The error says what is wrong with it.
pub(crate) fn check_name(table: &str) -> Result<(), String> {
    match table.split('.').collect::<Vec<_>>()[..] {
        [one] | [_, one]
            if !one.is_empty() && !table.starts_with('.') && !table.contains(char::is_control) =>
        {
            Ok(())
        }
        _ => Err(format!("{table:?} is not a table's name; give TABLE or SCHEMA.TABLE")),
    }
}

pub(crate) async fn open(connection: &Connection, name: &str) -> Result<Box<dyn Inbox>, String> {
    let mut session: Box<dyn Session> = match connection {
        Connection::Postgres(database) => Box::new(postgres::connect(database).await?),
        Connection::MySql(database) => Box::new(mysql::connect(database).await?),
        _ => unreachable!("only a database has an outbox"),
    };
    let layout = Layout::read(&mut *session, name).await?;
    Ok(Box::new(Outbox {
        session,
        name: name.to_owned(),
        layout,
        limit: BATCH,
        unconfirmed: Vec::new(),
        is_quiet: false,
    }))
}

impl Look {
    /// Leaves it out once it is full.
    fn with(mut self, row: Row) -> Self {
        if !self.is_full() {
            self.bytes += row.iter().flatten().map(Vec::len).sum::<usize>();
            self.rows.push(row);
        }
        self
    }

    fn is_full(&self) -> bool {
        self.bytes >= LOOK_BYTES
    }
}

#[async_trait]
impl Inbox for Outbox {
    async fn next(&mut self) -> Result<Arrivals, String> {
        if self.is_quiet {
            tokio::time::sleep(QUIET).await;
        }
        let (asked, Layout { query, table, columns, keys, .. }) = (Timestamp::now(), &self.layout);
        let look = self.session.rows(&format!("{query} limit {}", self.limit), columns).await?;
        let (is_cut, rows) = (look.is_full(), look.rows);
        self.is_quiet = rows.is_empty();
        // What a row has in a new column would be lost with it.
        if !rows.is_empty() && self.session.columns(table).await? != *columns {
            self.layout = Layout::read(&mut *self.session, &self.name).await?;
            return Ok(Arrivals::default());
        }
        let values = |key: &usize| {
            let values = rows.iter().map(|row| row[*key].clone()).collect::<Option<_>>();
            values.ok_or_else(|| {
                format!("a row has no {}, so it cannot be marked; give it one", columns[*key].name)
            })
        };
        self.unconfirmed = keys.iter().map(values).collect::<Result<_, _>>()?;
        let complete_as_of = (rows.len() < self.limit && !is_cut).then_some(asked);
        self.limit = if is_cut { rows.len() } else { BATCH.min(2 * self.limit) };
        Ok(Arrivals { messages: rows.into_iter().map(|row| self.wire(row)).collect(), complete_as_of })
    }

    async fn confirm(&mut self) -> Result<(), String> {
        let (Layout { marking, columns, keys, .. }, read) = (&self.layout, self.unconfirmed[0].len() as u64);
        let keys = keys.iter().map(|key| &columns[*key]).zip(self.unconfirmed.drain(..)).collect();
        // After an error the session ends, which rolls this back.
        self.session.run("begin").await?;
        match self.session.change(marking, keys).await? {
            0 => Err("its rows were not marked; is a policy or a trigger in the way?".to_owned()),
            marked if marked > read => Err(format!(
                "rows of {} that are not read yet have the ids of others, so none is marked; add `seq` as its primary key",
                self.name
            )),
            _ => self.session.run("commit").await,
        }
    }
}

impl Outbox {
    /// The payload is the body, and each other column a header.
    fn wire(&self, row: Row) -> Wire {
        let mut wire = Wire::default();
        for (column, value) in self.layout.columns.iter().zip(row) {
            let (name, Some(value)) = (column.name.to_lowercase(), value) else { continue };
            let is_binary = column.declared.contains("binary") || column.declared == "bytea";
            match &*name {
                "payload" => wire.body = value.into(),
                _ if is_binary => wire.headers.push((
                    name,
                    uuid::Uuid::from_slice(&value).map_or_else(|_| hex::encode(value), |id| id.to_string()),
                )),
                _ => wire.headers.push((name, String::from_utf8_lossy(&value).into_owned())),
            }
        }
        wire
    }
}
