//! Sends the rows that are noted as changed, in bulk, and checks the answer for each.

use std::collections::BTreeMap;
use std::time::Instant;

use annals_consumers::Mark;
use rusqlite::types::ValueRef;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::cluster::{Cluster, PATIENCE, TEXT, refusal};
use crate::param::Param;
use crate::rows::{Rows, write_json};
use crate::sqlite::values::Columns;
use crate::sqlite::{SqliteWriter, changes, index};
use crate::statement::{Statement, quoted};
use crate::target::{TargetError, Writer};

const BULK_ROWS: usize = 5000;
const BULK_BYTES: usize = 5 << 20;

pub(super) struct Mirror {
    local: SqliteWriter,
    cluster: Cluster,
    /// Each table, with the query for its changed rows: key, whether it is there, folded text, and the columns.
    tables: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Answer {
    items: Vec<BTreeMap<String, Item>>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(rename = "_id")]
    id: Option<String>,
    status: u16,
    #[serde(default)]
    error: Value,
}

impl Mirror {
    pub fn open(
        local: SqliteWriter,
        cluster: Cluster,
        search: &BTreeMap<String, Vec<String>>,
        mark: Option<Mark>,
    ) -> Result<Self, TargetError> {
        // The cluster must never be ahead of the file. Replayed in other batches, a row that had been sent might be sent
        // again only under a lower version.
        local.connection.execute_batch("pragma synchronous = full")?;
        // With no mark, any documents are from a file that has been lost.
        if mark.is_none() {
            cluster.drop_own()?;
        }
        let mut tables = BTreeMap::new();
        for table in changes::tables(&local.connection)? {
            if !table.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return Err(TargetError::Refused(format!(
                    "{} cannot name an index; use letters, digits and _",
                    table.name
                )));
            }
            if !cluster.has(&table.name)? {
                // In this order, so that no crash leaves an index that is there and has nothing coming.
                changes::note_all_by_key(&local.connection, &table)?;
                cluster.create(&table)?;
            }
            let text = search.get(&table.name).map_or("null".to_owned(), |columns| index::text_of(columns));
            let query = format!(
                "/**/select changed.key, it._rowid_ is not null, {text}, it.* from _annals_changed as changed
                 left join {} as it on it._rowid_ = changed.row where changed.tbl = ?1 order by changed.key limit {BULK_ROWS}",
                quoted(&table.name)
            );
            tables.insert(table.name, query);
        }
        let mirror = Self { local, cluster, tables };
        mirror.send_changes(mark.map_or(0, |mark| mark.next)).map(|()| mirror)
    }

    pub fn tables(&self) -> Vec<String> {
        self.tables.keys().cloned().collect()
    }

    fn send_changes(&self, version: u64) -> Result<(), TargetError> {
        for (table, query) in &self.tables {
            while let (body, Some(last), is_last) = self.next_bulk(table, query, version)? {
                self.send_bulk(table, &body)?;
                // Before its rows are forgotten, so that a crash cannot leave this undone.
                if is_last {
                    let path = format!("/{}/_refresh", self.cluster.index(table));
                    self.cluster.call::<IgnoredAny>("POST", &path, None, PATIENCE)?;
                }
                self.forget(table, &last)?;
            }
        }
        Ok(())
    }

    /// The body, its last key, and whether there is nothing after that.
    fn next_bulk(
        &self,
        table: &str,
        query: &str,
        version: u64,
    ) -> rusqlite::Result<(Vec<u8>, Option<String>, bool)> {
        let mut prepared = self.local.connection.prepare_cached(query)?;
        let columns = Columns::of(&prepared.columns());
        let (mut rows, mut body, mut last, mut count) = (prepared.query([table])?, Vec::new(), None, 0);
        while let Some(row) = rows.next()? {
            count += 1;
            if count == BULK_ROWS || body.len() >= BULK_BYTES {
                return Ok((body, last, false));
            }
            let (key, is_there): (String, bool) = (row.get(0)?, row.get(1)?);
            let action = json!({"_id": key, "version": version, "version_type": "external_gte"});
            write_json(&json!({if is_there { "index" } else { "delete" }: action}), &mut body);
            body.push(b'\n');
            if is_there {
                columns.write(row, 3, &mut body);
                if let ValueRef::Text(text) = row.get_ref(2)? {
                    body.pop();
                    body.extend_from_slice(format!(r#","{TEXT}":"#).as_bytes());
                    write_json(&String::from_utf8_lossy(text), &mut body);
                    body.push(b'}');
                }
                body.push(b'\n');
            }
            last = Some(key);
        }
        Ok((body, last, true))
    }

    fn send_bulk(&self, table: &str, body: &[u8]) -> Result<(), TargetError> {
        let path = format!(
            "/{}/_bulk?require_alias=true&filter_path=items.*._id,items.*.status,items.*.error",
            self.cluster.inlet(table)
        );
        let answer: Answer = self.cluster.send("POST", &path, ("application/x-ndjson", body), PATIENCE)?;
        // A conflict is a later version that is there already. A deletion of what is not there has no error.
        let mut items = answer.items.into_iter().flat_map(BTreeMap::into_values);
        match items.find(|item| !item.error.is_null() && item.status != 409) {
            Some(Item { id, status, error }) => {
                Err(refusal(status, &error)
                    .within(format_args!("the row {} of {table}", id.unwrap_or_default())))
            }
            None => Ok(()),
        }
    }

    fn forget(&self, table: &str, last: &str) -> rusqlite::Result<()> {
        crate::local::own(
            &self.local.connection,
            "/**/delete from _annals_changed where tbl = ?1 and key <= ?2",
            [table, last],
        )
    }
}

impl Writer for Mirror {
    fn begin(&mut self) -> Result<(), TargetError> {
        self.local.begin()
    }

    fn run(
        &mut self,
        statement: &Statement,
        params: Vec<Param>,
        deadline: Instant,
    ) -> Result<(), TargetError> {
        self.local.run(statement, params, deadline)
    }

    fn all(
        &mut self,
        statement: &Statement,
        params: Vec<Param>,
        deadline: Instant,
        rows: &mut Rows,
    ) -> Result<(), TargetError> {
        self.local.all(statement, params, deadline, rows)
    }

    fn commit(&mut self, mark: Mark) -> Result<(), TargetError> {
        self.local.commit(mark)?;
        // The events are committed, so none can be tried again or skipped. Opening meets a lasting refusal again.
        self.send_changes(mark.next).map_err(|error| TargetError::Unavailable(error.to_string()))
    }
}
