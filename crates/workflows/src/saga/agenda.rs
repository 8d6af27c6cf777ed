//! Which instances a saga has, and when each needs attention.
//!
//! Each round lists the instances whose summaries it has changed, in a journal in the log. The agenda follows that journal
//! into SQLite. So instances that sleep or have ended cost no memory, and no time at a restart.

use annals_store::{Append, Event, Invalid, NewEvent, ReadOptions, Revision, Store, Timestamp, Uuid};
use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use serde::{Deserialize, Serialize};

use super::instance::{Instance, Status};
use crate::derived::Folder;
use crate::{SagaError, json};

/// An instance changes several times in quick succession, so this many entries are gathered before the file gets them.
const GATHERED: usize = 50_000;
const JOURNAL_RECORD_ENTRIES: usize = 1000;
const SCHEMA: &str = "
    create table if not exists instances (
        key text primary key, status text, due integer, is_sending integer, error text, since integer) without rowid;
    create index if not exists due on instances (due) where due not null;
    create index if not exists sending on instances (is_sending) where is_sending;
    create index if not exists unusual on instances (status) where status != 'completed';
    create table if not exists followed (one integer primary key, records integer, last_id blob)";

/// What the journal says of an instance: its key, status, when it is due, whether it has commands to send, and its error.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry(String, Status, Option<Timestamp>, bool, Option<String>);

/// An instance in a list.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// Its key.
    pub key: String,
    /// How it stands.
    pub status: Status,
    /// When this summary last changed.
    pub updated: Timestamp,
    /// Its next timer, deadline or retry.
    pub due: Option<Timestamp>,
    /// What has gone wrong.
    pub error: Option<String>,
}

/// Which instances to list.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// Only those that stand so.
    pub status: Option<Status>,
    /// Only those whose keys sort after this.
    pub after: String,
    /// At most this many.
    pub limit: u64,
}

pub(super) struct Agenda {
    folder: Folder,
    file: String,
    journal: String,
    open: Option<Open>,
}

struct Open {
    database: Connection,
    /// How many of the journal's records it has, and the id of the last.
    followed: (u64, Uuid),
    gathered: HashMap<String, (Entry, Timestamp)>,
    gathered_count: usize,
    /// Nothing is due before this.
    earliest: Option<Timestamp>,
}

impl Entry {
    pub fn of(instance: &Instance) -> Self {
        let head = &instance.head;
        Self(head.key.clone(), instance.status(), instance.due(), instance.is_sending(), head.error.clone())
    }
}

pub(super) fn record(entries: &[Entry], journal: &str, append: &mut Append) -> Result<(), Invalid> {
    for some in entries.chunks(JOURNAL_RECORD_ENTRIES) {
        append.push(journal, &NewEvent::new("$SagaAgenda").checked_json(&json(&some)).unlisted())?;
    }
    append.ignore_ids(journal);
    Ok(())
}

/// Rounded up, so that what the file says is due, is.
fn micros(time: Timestamp) -> i64 {
    time.as_microsecond() + i64::from(time.subsec_nanosecond() % 1000 > 0)
}

fn time(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX)
}

impl Agenda {
    pub fn new(folder: Folder, file: String, journal: String) -> Self {
        Self { folder, file, journal, open: None }
    }

    /// The keys of up to `most` that are due by `horizon`, and a time before which no other is.
    pub fn due(
        &mut self,
        store: &Store,
        horizon: Option<Timestamp>,
        most: usize,
    ) -> Result<(Vec<String>, Option<Timestamp>), SagaError> {
        self.with(store, |open| {
            let Some(horizon) =
                horizon.filter(|horizon| open.earliest.is_some_and(|earliest| earliest <= *horizon))
            else {
                return Ok((Vec::new(), open.earliest));
            };
            let query = "select key from instances where due <= ? order by due limit ?";
            let keys = open.rows(query, (horizon.as_microsecond(), most), |row| row.get(0))?;
            open.find_earliest().map(|()| (keys, open.earliest))
        })
    }

    /// The keys of those with commands to send, and of those that wait for an operator.
    pub fn unfinished(&mut self, store: &Store) -> Result<(Vec<String>, Vec<String>), SagaError> {
        self.with(store, |open| {
            let mut keys = |condition| {
                open.rows(&format!("select key from instances where {condition}"), (), |row| row.get(0))
            };
            Ok((keys("is_sending")?, keys("status != 'completed' and status in ('paused', 'failed')")?))
        })
    }

    pub fn list(
        &mut self,
        store: &Store,
        Listing { status, after, limit }: &Listing,
    ) -> Result<Vec<Summary>, SagaError> {
        let condition = match status {
            None => String::new(),
            Some(Status::Completed) => "and status = 'completed'".to_owned(),
            // The index is used only by a query that repeats its condition.
            Some(status) => format!("and status != 'completed' and status = '{status}'"),
        };
        let summary = |row: &Row<'_>| {
            let status = Status::named(&row.get::<_, String>(1)?).unwrap_or_default();
            Ok(Summary {
                key: row.get(0)?,
                status,
                updated: time(row.get(2)?),
                due: row.get::<_, Option<_>>(3)?.map(time),
                error: row.get(4)?,
            })
        };
        let query = format!(
            "select key, status, since, due, error from instances where key > ? {condition} order by key limit ?"
        );
        self.with(store, |open| open.rows(&query, (after, limit), summary))
    }

    /// Does `work` once it has all that the log has. A file that fails is made again, once.
    fn with<T>(
        &mut self,
        store: &Store,
        mut work: impl FnMut(&mut Open) -> rusqlite::Result<T>,
    ) -> Result<T, SagaError> {
        let mut attempt = |own: &mut Self| {
            let mut open = own.open.take().map_or_else(|| own.load(store), Ok)?;
            open.follow(store, &own.journal)?;
            Ok(work(own.open.insert(open))?)
        };
        match attempt(self) {
            Err(SagaError::Agenda(error)) => {
                tracing::warn!(%error, "a saga's agenda cannot be used, and is made again");
                self.open = None;
                self.folder.remove_others(&self.file, &[]);
                attempt(self)
            }
            outcome => outcome,
        }
    }

    fn load(&self, store: &Store) -> Result<Open, SagaError> {
        let database = self.folder.open(&self.file, SCHEMA)?;
        let read = |row: &Row<'_>| Ok((row.get::<_, u64>(0)?, Uuid::from_bytes(row.get(1)?)));
        let followed = match database
            .query_row("select records, last_id from followed", (), read)
            .optional()?
        {
            Some((records, id)) if store.stored_at(&self.journal, Revision(records - 1), id)?.is_some() => {
                (records, id)
            }
            // It is new, or of another log.
            _ => database
                .execute_batch("delete from instances; delete from followed")
                .map(|()| (0, Uuid::nil()))?,
        };
        let mut open =
            Open { database, followed, gathered: HashMap::default(), gathered_count: 0, earliest: None };
        open.find_earliest()?;
        Ok(open)
    }
}

impl Open {
    fn follow(&mut self, store: &Store, journal: &str) -> Result<(), SagaError> {
        let after = self.followed.0.checked_sub(1).map(Revision);
        for event in store.events_of(journal, ReadOptions { after, ..Default::default() })? {
            let event = event?;
            for entry in event.record::<Vec<Entry>>(Event::data)? {
                self.earliest = self.earliest.into_iter().chain(entry.2).min();
                self.gathered_count += 1;
                self.gathered.insert(entry.0.clone(), (entry, event.recorded()));
            }
            self.followed = (event.revision().0 + 1, event.id());
            if self.gathered_count >= GATHERED {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> rusqlite::Result<()> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        let mut entries: Vec<_> = self.gathered.drain().map(|(_, entry)| entry).collect();
        entries.sort_unstable_by(|(one, _), (other, _)| one.0.cmp(&other.0));
        let transaction = self.database.transaction()?;
        let mut replace = transaction.prepare_cached("replace into instances values (?, ?, ?, ?, ?, ?)")?;
        for (Entry(key, status, due, is_sending, error), since) in entries {
            replace.execute(params![
                key,
                status.to_string(),
                due.map(micros),
                is_sending,
                error,
                micros(since)
            ])?;
        }
        drop(replace);
        transaction.execute(
            "replace into followed values (1, ?, ?)",
            (self.followed.0, self.followed.1.as_bytes()),
        )?;
        self.gathered_count = 0;
        transaction.commit()
    }

    fn find_earliest(&mut self) -> rusqlite::Result<()> {
        let found =
            self.rows("select due from instances where due not null order by due limit 1", (), |row| {
                row.get(0)
            })?;
        self.earliest = found.first().copied().map(time);
        Ok(())
    }

    fn rows<T>(
        &mut self,
        query: &str,
        params: impl Params,
        row: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        self.flush()?;
        self.database.prepare_cached(query)?.query_map(params, row)?.collect()
    }
}
