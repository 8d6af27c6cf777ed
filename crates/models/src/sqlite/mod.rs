//! Models as tables in a SQLite file of this server's.

pub(crate) mod changes;
mod guard;
pub(crate) mod index;
pub(crate) mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use annals_consumers::Mark;
use rusqlite::{Connection, OpenFlags, params_from_iter};

use crate::local::{self, LocalFile, Trouble, own};
use crate::param::Param;
use crate::rows::Rows;
use crate::search::{Hit, Search};
use crate::statement::{Dialect, Statement};
use crate::target::{READ_ONLY, Target, TargetError, Writer};

const CACHED_STATEMENTS: usize = 256;

pub(crate) struct Sqlite {
    file: LocalFile<Connection>,
    schema: Vec<String>,
    search: BTreeMap<String, Vec<String>>,
    /// Its rows are copied elsewhere and searched there, so every table's changes are noted and none is indexed.
    is_mirrored: bool,
}

pub(crate) struct SqliteWriter {
    pub connection: Connection,
    /// The statements that bring the search indexes up to date.
    indexing: Vec<String>,
}

impl Sqlite {
    pub fn new(path: PathBuf, outline: &crate::Outline, is_mirrored: bool) -> Self {
        Self {
            file: LocalFile::new(path),
            schema: outline.schema.clone(),
            search: outline.search.clone(),
            is_mirrored,
        }
    }

    pub fn open_writer(
        &self,
        is_sound: &dyn Fn(Mark) -> bool,
    ) -> Result<(SqliteWriter, Option<Mark>), TargetError> {
        self.file.open(is_sound, |path| self.set_up(Connection::open(path)?))
    }

    fn set_up(&self, connection: Connection) -> Result<(SqliteWriter, Option<Mark>), Trouble> {
        prepare(&connection)?;
        // A power cut may take the last commits, each with its mark, and they are then made again. Without recursive
        // triggers, the rows that REPLACE deletes would go unnoticed.
        connection.execute_batch(
            "pragma journal_mode = wal; pragma synchronous = normal; pragma recursive_triggers = on;
             pragma foreign_keys = on; pragma cache_size = -32000; pragma journal_size_limit = 67108864",
        )?;
        let mark = local::read_mark(&connection)?;
        if mark.is_none() {
            connection.execute_batch("begin immediate")?;
            self.create(&connection)?;
            connection.execute_batch("commit")?;
        }
        let indexed = self.search.iter().filter(|_| !self.is_mirrored);
        let indexing = indexed.flat_map(|(table, columns)| index::upkeep(table, columns)).collect();
        Ok((SqliteWriter { connection, indexing }, mark.flatten()))
    }

    fn create(&self, connection: &Connection) -> Result<(), TargetError> {
        let deadline = Instant::now() + annals_script::limits::LONGEST_CALL_TIME;
        for text in &self.schema {
            guard::as_user(deadline, || connection.execute_batch(text))
                .map_err(|error| TargetError::from(error).within("`schema`"))?;
        }
        local::create_mark(connection)?;
        changes::create(connection)?;
        let tables = changes::tables(connection)?;
        for (name, columns) in &self.search {
            let table =
                changes::searched(&tables, name, columns).map_err(|error| error.within("`search`"))?;
            if !self.is_mirrored {
                index::create(connection, table, columns)?;
            }
        }
        tables
            .iter()
            .filter(|_| self.is_mirrored)
            .try_for_each(|table| changes::note_by_key(connection, table))
    }

    fn read<T>(
        &self,
        read: impl FnOnce(&mut Connection) -> Result<T, TargetError>,
    ) -> Result<T, TargetError> {
        let open = |path: &Path| {
            let connection = Connection::open_with_flags(
                path,
                OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
            )?;
            prepare(&connection)?;
            local::read_mark(&connection)?
                .ok_or_else(|| TargetError::Unavailable("it has not been built yet".to_owned()))?;
            Ok(connection)
        };
        self.file.read(open, read)
    }
}

fn prepare(connection: &Connection) -> rusqlite::Result<()> {
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    guard::install(connection)?;
    index::add_functions(connection)
}

fn select(
    connection: &Connection,
    statement: &Statement,
    params: &[Param],
    may_write: bool,
    rows: &mut Rows,
) -> Result<(), TargetError> {
    let mut prepared = connection.prepare_cached(&statement.text)?;
    if !may_write && !prepared.readonly() {
        return Err(TargetError::Refused(READ_ONLY.to_owned()));
    }
    let columns = values::Columns::of(&prepared.columns());
    rows.set_columns(prepared.column_names().into_iter().map(str::to_owned).collect())?;
    let mut found = prepared.query(params_from_iter(params))?;
    while let Some(row) = found.next()?
        && rows.push(|out| columns.write(row, 0, out))
    {}
    Ok(())
}

impl Target for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn try_out(&self, views: &[(&str, Statement)]) -> Result<(), TargetError> {
        let (writer, _) = self.set_up(Connection::open_in_memory()?)?;
        views.iter().try_for_each(|(name, view)| {
            let (params, mut rows) = (vec![Param::Null; view.params.len()], Rows::new(0, 0));
            // Only what is found before it runs counts, since it has no real parameters.
            let prepared = guard::as_user(Instant::now(), || {
                writer.connection.prepare(&view.text)?;
                match select(&writer.connection, view, &params, false, &mut rows) {
                    Err(error) if rows.columns().is_empty() => Err(error),
                    _ => Ok(()),
                }
            });
            prepared.map_err(|error| error.within(format_args!("the view {name}")))
        })
    }

    fn open(&self, is_sound: &dyn Fn(Mark) -> bool) -> Result<(Box<dyn Writer>, Option<Mark>), TargetError> {
        self.open_writer(is_sound).map(|(writer, mark)| (Box::new(writer) as _, mark))
    }

    fn query(
        &self,
        statement: &Statement,
        params: &[Param],
        deadline: Instant,
        rows: &mut Rows,
    ) -> Result<(), TargetError> {
        self.read(|connection| {
            guard::as_user(deadline, || select(connection, statement, params, false, rows))
        })
    }

    fn is_at_hand(&self) -> bool {
        self.file.has_idle_reader()
    }

    fn search(
        &self,
        table: &str,
        search: &Search,
        most: usize,
        deadline: Instant,
    ) -> Result<Vec<Hit>, TargetError> {
        self.read(|connection| local::until(deadline, || index::search(connection, table, search, most)))
    }

    fn destroy(&self, _: bool) -> Result<(), TargetError> {
        self.file.delete()
    }
}

impl Writer for SqliteWriter {
    fn begin(&mut self) -> Result<(), TargetError> {
        Ok(own(&self.connection, "/**/begin immediate", [])?)
    }

    fn run(
        &mut self,
        statement: &Statement,
        params: Vec<Param>,
        deadline: Instant,
    ) -> Result<(), TargetError> {
        guard::as_user(deadline, || {
            let mut prepared = self.connection.prepare_cached(&statement.text)?;
            let mut found = prepared.query(params_from_iter(&params))?;
            while found.next()?.is_some() {}
            Ok(())
        })
    }

    fn all(
        &mut self,
        statement: &Statement,
        params: Vec<Param>,
        deadline: Instant,
        rows: &mut Rows,
    ) -> Result<(), TargetError> {
        guard::as_user(deadline, || select(&self.connection, statement, &params, true, rows))
    }

    fn commit(&mut self, mark: Mark) -> Result<(), TargetError> {
        self.indexing.iter().try_for_each(|text| own(&self.connection, text, []))?;
        local::write_mark(&self.connection, mark)?;
        Ok(own(&self.connection, "/**/commit", [])?)
    }
}
