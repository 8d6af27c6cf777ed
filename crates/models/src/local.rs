//! What the targets in this server's own SQLite files have in common: the file, its mark, time limits and readers.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use annals_consumers::Mark;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension};

use crate::target::TargetError;

const IDLE_READERS: usize = 16;

/// How much the process may grow during one statement on a graph. The library counts no memory while it lists paths.
pub(crate) const GROWTH_BYTES: usize = 512 << 20;
const GROWTH_PERIOD: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
enum Growth {
    Unwatched,
    /// When to look next, and the size at the first look.
    Watched(Instant, Option<usize>),
    TooMuch,
}

thread_local! {
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
    static GROWTH: Cell<Growth> = const { Cell::new(Growth::Unwatched) };
}

/// One version's database, whose readers are of type `R`.
pub(crate) struct LocalFile<R> {
    path: PathBuf,
    idle: Mutex<Vec<R>>,
}

impl<R> LocalFile<R> {
    pub fn new(path: PathBuf) -> Self {
        Self { path, idle: Mutex::default() }
    }

    /// Opens it for writing with `open`, which also gives its mark. One that is damaged or not sound is made anew.
    pub fn open<W>(
        &self,
        is_sound: &dyn Fn(Mark) -> bool,
        open: impl Fn(&Path) -> Result<(W, Option<Mark>), Trouble>,
    ) -> Result<(W, Option<Mark>), TargetError> {
        let cause = match open(&self.path) {
            Ok((writer, mark)) if mark.is_none_or(is_sound) => return Ok((writer, mark)),
            Ok(_) => "it is ahead of the log".to_owned(),
            Err(Trouble::Damaged(cause)) => cause,
            Err(Trouble::Other(error)) => return Err(error),
        };
        tracing::warn!(file = %self.path.display(), cause, "a model is being rebuilt");
        self.delete()?;
        Ok(open(&self.path)?)
    }

    pub fn has_idle_reader(&self) -> bool {
        !self.idle.lock().is_empty()
    }

    /// Lends a reader, which `open` makes if none is idle.
    pub fn read<T>(
        &self,
        open: impl FnOnce(&Path) -> Result<R, Trouble>,
        read: impl FnOnce(&mut R) -> Result<T, TargetError>,
    ) -> Result<T, TargetError> {
        let idle = self.idle.lock().pop();
        let mut reader = match idle {
            Some(reader) => reader,
            None if self.path.exists() => open(&self.path)?,
            None => return Err(TargetError::Unavailable("it has not been built yet".to_owned())),
        };
        let outcome = read(&mut reader);
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_READERS && !matches!(outcome, Err(TargetError::Unavailable(_))) {
            idle.push(reader);
        }
        outcome
    }

    pub fn delete(&self) -> Result<(), TargetError> {
        self.idle.lock().clear();
        // The journal goes first, so that it cannot be taken for a later file's.
        ["db-wal", "db-shm", "db"].into_iter().try_for_each(|ending| {
            match fs::remove_file(self.path.with_extension(ending)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    Err(TargetError::Unavailable(format!("cannot delete {}: {error}", self.path.display())))
                }
                _ => Ok(()),
            }
        })
    }
}

/// A failure of SQLite.
pub(crate) enum Trouble {
    Damaged(String),
    Other(TargetError),
}

impl From<rusqlite::Error> for Trouble {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;

        let (code, cause) = match error {
            rusqlite::Error::SqlInputError { error, msg, .. } => (Some(error.code), msg),
            error => (error.sqlite_error_code(), error.to_string()),
        };
        Self::Other(match code {
            Some(DatabaseCorrupt | NotADatabase) => return Self::Damaged(cause),
            Some(OperationInterrupted) => TargetError::TimedOut,
            Some(DatabaseBusy | DatabaseLocked | OutOfMemory | SystemIoFailure | DiskFull | CannotOpen) => {
                TargetError::Unavailable(cause)
            }
            Some(AuthorizationForStatementDenied) => {
                TargetError::Refused(format!("{cause}; a statement may use only the model's own tables"))
            }
            _ => TargetError::Refused(cause),
        })
    }
}

impl From<TargetError> for Trouble {
    fn from(error: TargetError) -> Self {
        Self::Other(error)
    }
}

impl From<Trouble> for TargetError {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Damaged(cause) => {
                Self::Refused(format!("its file is damaged ({cause}); reset the model to rebuild it"))
            }
            Trouble::Other(error) => error,
        }
    }
}

impl From<rusqlite::Error> for TargetError {
    fn from(error: rusqlite::Error) -> Self {
        Trouble::from(error).into()
    }
}

/// Makes `connection` keep to the deadlines of [`until`].
pub(crate) fn obey_deadlines(connection: &Connection) {
    let must_stop = |deadline| {
        let now = Instant::now();
        if let Growth::Watched(due, first) = GROWTH.get()
            && now > due
        {
            let size = memory_stats::memory_stats().map_or(0, |memory| memory.physical_mem);
            let (first, next) = (first.unwrap_or(size), now + GROWTH_PERIOD);
            GROWTH.set(if size > first + GROWTH_BYTES {
                Growth::TooMuch
            } else {
                Growth::Watched(next, Some(first))
            });
        }
        now > deadline || GROWTH.get() == Growth::TooMuch
    };
    connection.progress_handler(500, Some(move || DEADLINE.get().is_some_and(must_stop)));
}

/// Also returns whether it was stopped for [`GROWTH_BYTES`].
pub(crate) fn until_or_outgrown<T>(deadline: Instant, work: impl FnOnce() -> T) -> (T, bool) {
    GROWTH.set(Growth::Watched(Instant::now() + GROWTH_PERIOD, None));
    (until(deadline, work), GROWTH.replace(Growth::Unwatched) == Growth::TooMuch)
}

#[inline]
pub(crate) fn until<T>(deadline: Instant, work: impl FnOnce() -> T) -> T {
    DEADLINE.set(Some(deadline));
    let outcome = work();
    DEADLINE.set(None);
    outcome
}

/// None if the model's schema has not been made. It is made in one transaction with [`create_mark`].
pub(crate) fn read_mark(connection: &Connection) -> rusqlite::Result<Option<Option<Mark>>> {
    let made = connection
        .query_row("select 1 from sqlite_schema where name = '_annals_mark'", [], |_| Ok(()))
        .optional()?;
    let mark = |row: &rusqlite::Row<'_>| Ok(Mark { next: row.get(0)?, unparked: row.get(1)? });
    made.map(|()| connection.query_row("select next, unparked from _annals_mark", [], mark).optional())
        .transpose()
}

pub(crate) fn create_mark(connection: &Connection) -> rusqlite::Result<()> {
    connection
        .execute_batch("create table _annals_mark (id integer primary key, next integer, unparked integer)")
}

pub(crate) fn write_mark(connection: &Connection, mark: Mark) -> rusqlite::Result<()> {
    own(connection, "/**/replace into _annals_mark values (1, ?1, ?2)", [mark.next, mark.unparked])
}

/// Runs one of our own statements. Each starts with a comment, which users' never do, so that they cannot be handed one
/// from the cache without its being authorized.
pub(crate) fn own(
    connection: &Connection,
    text: &str,
    params: impl rusqlite::Params,
) -> rusqlite::Result<()> {
    debug_assert!(text.starts_with("/*"));
    connection.prepare_cached(text)?.execute(params).map(drop)
}
