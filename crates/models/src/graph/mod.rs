//! Models as a graph in a file of this server's, written and queried in Cypher.

mod handle;
pub(crate) mod hops;
mod values;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use annals_consumers::Mark;
use graphdblite::{Config, GraphError};
use handle::Handle;
use parking_lot::Mutex;

use crate::local::{self, LocalFile, Trouble};
use crate::param::Param;
use crate::rows::Rows;
use crate::search::{Hit, Search};
use crate::statement::{Dialect, Statement};
use crate::target::{READ_ONLY, Target, TargetError, Writer};

const NARROW: &str = "narrow the pattern, bound its hops, or use shortestPath";

pub(crate) struct Graph {
    file: LocalFile<Handle>,
    schema: Vec<String>,
    /// The library takes the write lock to open even a reader, which a busy writer would never let it have. So a reader
    /// holds this while it opens, and the writer passes through it before each transaction.
    turnstile: Arc<Mutex<()>>,
}

struct GraphWriter {
    handle: Handle,
    turnstile: Arc<Mutex<()>>,
}

impl Graph {
    pub fn new(path: PathBuf, outline: &crate::Outline) -> Self {
        Self { file: LocalFile::new(path), schema: outline.schema.clone(), turnstile: Arc::default() }
    }

    fn set_up(&self, path: &Path) -> Result<(Handle, Option<Mark>), Trouble> {
        let mut handle = open(path)?;
        let mark = local::read_mark(handle.sql())?;
        if mark.is_none() {
            handle.begin(true)?;
            self.create(&mut handle).map_err(|error| error.within("`schema`"))?;
            local::create_mark(handle.sql())?;
            handle.commit()?;
        }
        Ok((handle, mark.flatten()))
    }

    fn create(&self, handle: &mut Handle) -> Result<(), TargetError> {
        let deadline = Instant::now() + annals_script::limits::LONGEST_CALL_TIME;
        for text in &self.schema {
            for tokens in Dialect::Cypher.statements(text).map_err(TargetError::Refused)? {
                select(handle, &Dialect::Cypher.join(&tokens), &[], deadline, &mut Rows::new(0, 0))?;
            }
        }
        Ok(())
    }
}

fn open(path: &Path) -> Result<Handle, Trouble> {
    let config = Config {
        // The limits on memory and time are the ones that bind.
        max_materialized_bytes: annals_script::limits::MEMORY_BYTES as u64,
        max_result_rows: 0,
        max_traversal_depth: 0,
        max_property_value_bytes: annals_script::limits::VALUE_BYTES,
        mmap_size: 0,
        ..Config::default()
    };
    let handle = Handle::open(path, config)?;
    local::obey_deadlines(handle.sql());
    Ok(handle)
}

fn select(
    handle: &mut Handle,
    statement: &Statement,
    params: &[Param],
    deadline: Instant,
    rows: &mut Rows,
) -> Result<(), TargetError> {
    let params = statement.params.iter().cloned().zip(params.iter().map(values::of_param)).collect();
    let (records, has_outgrown) =
        local::until_or_outgrown(deadline, || handle.execute(&statement.text, &params));
    if has_outgrown {
        return Err(TargetError::Refused(format!(
            "it needs more than {} MiB; {NARROW}",
            local::GROWTH_BYTES >> 20
        )));
    }
    let records = records?;
    rows.set_columns(records.first().map(|first| first.keys().cloned().collect()).unwrap_or_default())?;
    let _all = records.iter().all(|record| rows.push(|out| values::write(record, out)));
    Ok(())
}

fn read(
    handle: &mut Handle,
    statement: &Statement,
    params: &[Param],
    deadline: Instant,
    rows: &mut Rows,
) -> Result<(), TargetError> {
    handle.begin(false)?;
    let outcome = select(handle, statement, params, deadline, rows);
    handle.rollback().ok();
    outcome
}

impl Target for Graph {
    fn dialect(&self) -> Dialect {
        Dialect::Cypher
    }

    fn try_out(&self, views: &[(&str, Statement)]) -> Result<(), TargetError> {
        let (mut handle, _) = self.set_up(Path::new(":memory:"))?;
        views.iter().try_for_each(|(name, view)| {
            // Its parameters' types are not known. So it is at fault only if it fails for each of these.
            let deadline = Instant::now() + annals_script::limits::LOAD_TIME;
            let tries = [Param::Null, Param::Whole(1), Param::Text(String::new())].map(|param| {
                read(&mut handle, view, &vec![param; view.params.len()], deadline, &mut Rows::new(0, 0))
            });
            tries
                .into_iter()
                .reduce(|first, next| if next.is_ok() { next } else { first })
                .expect("there are three")
                .map_err(|error| error.within(format_args!("the view {name}")))
        })
    }

    fn open(&self, is_sound: &dyn Fn(Mark) -> bool) -> Result<(Box<dyn Writer>, Option<Mark>), TargetError> {
        let _alone = self.turnstile.lock();
        let (handle, mark) = self.file.open(is_sound, |path| self.set_up(path))?;
        Ok((Box::new(GraphWriter { handle, turnstile: self.turnstile.clone() }), mark))
    }

    fn query(
        &self,
        statement: &Statement,
        params: &[Param],
        deadline: Instant,
        rows: &mut Rows,
    ) -> Result<(), TargetError> {
        let open_reader = |path: &Path| {
            let _alone = self.turnstile.lock();
            let handle = open(path)?;
            handle.sql().execute_batch("pragma query_only = on")?;
            Ok(handle)
        };
        self.file.read(open_reader, |handle| read(handle, statement, params, deadline, rows))
    }

    fn search(&self, _: &str, _: &Search, _: usize, _: Instant) -> Result<Vec<Hit>, TargetError> {
        unreachable!("a graph's definition cannot have `search`")
    }

    fn destroy(&self, _: bool) -> Result<(), TargetError> {
        self.file.delete()
    }
}

impl Writer for GraphWriter {
    fn begin(&mut self) -> Result<(), TargetError> {
        let _alone = self.turnstile.lock();
        Ok(self.handle.begin(true)?)
    }

    fn run(
        &mut self,
        statement: &Statement,
        params: Vec<Param>,
        deadline: Instant,
    ) -> Result<(), TargetError> {
        select(&mut self.handle, statement, &params, deadline, &mut Rows::new(0, 0))
    }

    fn all(
        &mut self,
        statement: &Statement,
        params: Vec<Param>,
        deadline: Instant,
        rows: &mut Rows,
    ) -> Result<(), TargetError> {
        select(&mut self.handle, statement, &params, deadline, rows)
    }

    fn commit(&mut self, mark: Mark) -> Result<(), TargetError> {
        local::write_mark(self.handle.sql(), mark)?;
        Ok(self.handle.commit()?)
    }
}

impl From<GraphError> for Trouble {
    fn from(error: GraphError) -> Self {
        match error {
            GraphError::Storage { source, .. } => source.into(),
            GraphError::Serialization { .. } | GraphError::SchemaMismatch { .. } => {
                Self::Damaged(error.to_string())
            }
            // The library's own remedy names its settings, which users do not have.
            GraphError::SizeLimit { what, limit, .. } => {
                TargetError::Refused(format!("it passes the limit of {limit} on {what}; {NARROW}")).into()
            }
            other if other.to_string().contains("begin_write") => {
                TargetError::Refused(READ_ONLY.to_owned()).into()
            }
            other => TargetError::Refused(other.to_string().replace('\n', " ")).into(),
        }
    }
}

impl From<GraphError> for TargetError {
    fn from(error: GraphError) -> Self {
        Trouble::from(error).into()
    }
}
