//! The newest snapshot of each aggregate that has one. They only save time, so a file that fails is deleted and begun again.

use annals_script::Saved;
use annals_store::Uuid;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::image::{Folded, Span};
use crate::derived::Folder;
use crate::json;

const FILE: &str = "snapshots.db";
const SCHEMA: &str = "create table if not exists snapshots (
    version text, stream text, first integer, end integer, last_id blob, json text, exact text, primary key (version, stream))";

pub(crate) struct Snapshots {
    folder: Folder,
    database: Mutex<Option<Connection>>,
}

impl Snapshots {
    pub fn new(folder: Folder) -> Self {
        Self { folder, database: Mutex::default() }
    }

    pub(super) fn get(&self, version: Uuid, stream: &str) -> Option<Folded> {
        let folded = |row: &Row<'_>| {
            let (span, state) = (
                Span { first: row.get(0)?, end: row.get(1)? },
                Saved { json: row.get(3)?, exact: row.get(4)? },
            );
            Ok(Folded {
                span,
                last_id: Uuid::from_bytes(row.get(2)?),
                state: state.into(),
                snapshot_end: span.end,
            })
        };
        let query = "select first, end, last_id, json, exact from snapshots where version = ? and stream = ?";
        self.with(|database| {
            database.prepare_cached(query)?.query_row((version.to_string(), stream), folded).optional()
        })?
    }

    pub(super) fn put(&self, version: Uuid, stream: &str, Folded { span, last_id, state, .. }: &Folded) {
        let values = params![
            version.to_string(),
            stream,
            span.first,
            span.end,
            last_id.as_bytes(),
            state.json,
            state.exact
        ];
        let statement = "insert into snapshots values (?, ?, ?, ?, ?, ?, ?) on conflict do update
            set (first, end, last_id, json, exact) = (excluded.first, excluded.end, excluded.last_id, excluded.json, excluded.exact)
            where excluded.end >= end or excluded.first != first";
        self.with(|database| database.prepare_cached(statement)?.execute(values));
    }

    pub fn keep_only(&self, versions: Vec<Uuid>) {
        if versions.is_empty() {
            return self.discard(&mut self.database.lock());
        }
        // The versions are found by stepping through the key, so this costs nothing while there are no others.
        let statement = "with recursive found (version) as (
                select min(version) from snapshots
                union all select (select min(version) from snapshots where version > found.version) from found where version not null)
            delete from snapshots where version in (select version from found except select value from json_each(?))";
        self.with(|database| database.execute(statement, [json(&versions)]));
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Option<T> {
        let mut open = self.database.lock();
        let database = open.take().map_or_else(|| self.folder.open(FILE, SCHEMA), Ok);
        let outcome = database.and_then(|database| work(open.insert(database)));
        outcome
            .inspect_err(|error| {
                tracing::warn!(%error, "the aggregates' snapshots cannot be used, and are deleted");
                self.discard(&mut open);
            })
            .ok()
    }

    fn discard(&self, open: &mut Option<Connection>) {
        *open = None;
        self.folder.remove_others(FILE, &[]);
    }
}
