//! A graph together with the SQLite connection under it, which graphdblite keeps to itself.
//!
//! That connection is the only way to stop a query at a deadline, and to commit a mark without adding a node that
//! `MATCH (n)` would find. SQLite shows each new connection to its automatic extensions, and one of those takes note of it.
#![allow(unsafe_code, reason = "SQLite's C interface is the only way to that connection")]

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::path::Path;
use std::ptr;

use graphdblite::{Config, Database, GraphError};
use rusqlite::auto_extension::register_auto_extension;
use rusqlite::{Connection, ffi};

thread_local! {
    static OPENED: Cell<(usize, *mut ffi::sqlite3)> = const { Cell::new((0, ptr::null_mut())) };
}

/// Both are private, so that neither can be moved away from the other or used from another thread at the same time.
pub(super) struct Handle {
    /// It does not own the connection, and comes first so that it is dropped before that is closed.
    sql: Connection,
    graph: Database,
}

unsafe extern "C" fn note(
    opened: *mut ffi::sqlite3,
    _: *mut *mut c_char,
    _: *const ffi::sqlite3_api_routines,
) -> c_int {
    OPENED.set((OPENED.get().0.wrapping_add(1), opened));
    ffi::SQLITE_OK
}

impl Handle {
    pub fn open(path: &Path, config: Config) -> Result<Self, GraphError> {
        // SAFETY: `note` opens no database and registers nothing. Registering it again has no effect.
        unsafe { register_auto_extension(note) }?;
        OPENED.set((0, ptr::null_mut()));
        let graph = Database::open_with_config(path, config)?;
        let (count, opened) = OPENED.get();
        assert_eq!(count, 1, "a graph is one connection");
        // SAFETY: It is the only connection that this thread has opened since, so it is the one that `graph` holds open.
        let sql = unsafe { Connection::from_handle(opened) }?;
        Ok(Self { sql, graph })
    }

    pub fn sql(&self) -> &Connection {
        &self.sql
    }

    pub fn begin(&mut self, may_write: bool) -> Result<(), GraphError> {
        if may_write { self.graph.begin_write() } else { self.graph.begin_read() }
    }

    pub fn execute(
        &mut self,
        text: &str,
        params: &std::collections::HashMap<String, graphdblite::Value>,
    ) -> Result<Vec<graphdblite::Record>, GraphError> {
        self.graph.execute_with_params(text, Some(params))
    }

    pub fn commit(&mut self) -> Result<(), GraphError> {
        self.graph.commit()
    }

    pub fn rollback(&mut self) -> Result<(), GraphError> {
        self.graph.rollback()
    }
}

/// The library would do the same, with a warning in the server's log.
impl Drop for Handle {
    fn drop(&mut self) {
        self.rollback().ok();
    }
}
