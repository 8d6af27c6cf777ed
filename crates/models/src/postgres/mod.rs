//! Models as tables in the user's PostgreSQL.
//!
//! Each version has a schema of its own, which is all that its statements can see. The schema with the model's name has
//! only views of the version that answers, for those who query the database themselves.

mod guard;
mod search;
mod session;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use annals_consumers::Mark;
use guard::Use;
use parking_lot::Mutex;
use session::Session;
use tokio::runtime::Handle;
use writer::PostgresWriter;

use crate::param::Param;
use crate::rows::Rows;
use crate::search::{Hit, Search};
use crate::site::Names;
use crate::statement::{Dialect, Statement, quoted};
use crate::target::{Target, TargetError, Writer};

/// Sessions beyond these are closed a while after a burst of queries, since a database has few to give.
const LASTING_SESSIONS: usize = 2;
const BURST: Duration = Duration::from_secs(10);

pub(crate) struct Postgres {
    database: annals_connections::Postgres,
    runtime: Handle,
    names: Names,
    schema: Vec<String>,
    search: BTreeMap<String, Vec<String>>,
    idle: Arc<Mutex<Idle>>,
}

#[derive(Default)]
struct Idle {
    sessions: Vec<Session>,
    will_be_trimmed: bool,
}

impl Postgres {
    pub fn new(
        database: annals_connections::Postgres,
        runtime: Handle,
        names: Names,
        outline: &crate::Outline,
    ) -> Self {
        let (schema, search) = (outline.schema.clone(), outline.search.clone());
        Self { database, runtime, names, schema, search, idle: Arc::default() }
    }

    fn connect(&self) -> Result<Session, TargetError> {
        Session::connect(&self.database, &self.runtime, &self.names)
    }

    /// A session in a transaction that no other change to this model's schemas overlaps.
    fn alone(&self) -> Result<Session, TargetError> {
        let session = self.connect()?;
        session.execute("begin")?;
        session.texts("select pg_advisory_xact_lock(hashtext($1))::text", &[&self.names.family])?;
        Ok(session)
    }

    fn create(&self, session: &mut Session) -> Result<(), TargetError> {
        session.execute(&format!("create schema {}", quoted(&self.names.own())))?;
        for text in &self.schema {
            let made =
                Dialect::Postgres.statements(text).map_err(TargetError::Refused).and_then(|statements| {
                    statements.iter().try_for_each(|tokens| {
                        let statement = Dialect::Postgres.join(tokens);
                        session.check(&statement, Use::Schema)?;
                        session.execute(&statement.text)
                    })
                });
            made.map_err(|error| error.within("`schema`"))?;
        }
        for (table, columns) in &self.search {
            search::create(session, table, columns).map_err(|error| error.within("`search`"))?;
        }
        session.execute("create table _annals_mark (next bigint, unparked bigint); insert into _annals_mark values (null, null)")
    }

    /// Whether the schema with the model's name is there. One that is not this server's is refused.
    fn has_public_schema(&self, session: &Session) -> Result<bool, TargetError> {
        let public = &self.names.public;
        let owners = session.texts(
            "select coalesce(obj_description(oid, 'pg_namespace'), '') from pg_namespace where nspname = $1",
            &[public],
        )?;
        match owners.first() {
            Some(owner) if *owner != self.names.family => Err(TargetError::Refused(format!(
                "the database has a schema {public} that this server did not make; rename the model, or drop that schema"
            ))),
            found => Ok(found.is_some()),
        }
    }

    /// Lends a session for one read-only transaction.
    fn read<T>(
        &self,
        deadline: Instant,
        mut read: impl FnMut(&mut Session) -> Result<T, TargetError>,
    ) -> Result<T, TargetError> {
        let mut session = loop {
            let idle = self.idle.lock().sessions.pop();
            let is_new = idle.is_none();
            let mut session = idle.map_or_else(|| self.connect(), Ok)?;
            match session.begin_reading(deadline) {
                // It may date from before the database was restarted.
                Err(TargetError::Unavailable(_)) if !is_new => {}
                begun => break begun.map(|()| session)?,
            }
        };
        let outcome = read(&mut session);
        if !matches!(outcome, Err(TargetError::TimedOut | TargetError::Unavailable(_)))
            && session.execute("rollback").is_ok()
        {
            self.keep(session);
        }
        outcome
    }

    fn keep(&self, session: Session) {
        let mut idle = self.idle.lock();
        idle.sessions.push(session);
        if idle.sessions.len() > LASTING_SESSIONS && !std::mem::replace(&mut idle.will_be_trimmed, true) {
            let idle = self.idle.clone();
            self.runtime.spawn(async move {
                tokio::time::sleep(BURST).await;
                let mut idle = idle.lock();
                idle.sessions.truncate(LASTING_SESSIONS);
                idle.will_be_trimmed = false;
            });
        }
    }
}

impl Target for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn try_out(&self, views: &[(&str, Statement)]) -> Result<(), TargetError> {
        // Its transaction ends with it, uncommitted.
        let mut session = self.connect()?;
        session.execute("begin")?;
        self.has_public_schema(&session)?;
        self.create(&mut session)?;
        views.iter().try_for_each(|(name, view)| {
            session
                .prepare(view, Use::Query)
                .map(drop)
                .map_err(|error| error.within(format_args!("the view {name}")))
        })
    }

    fn open(&self, is_sound: &dyn Fn(Mark) -> bool) -> Result<(Box<dyn Writer>, Option<Mark>), TargetError> {
        let (mut session, own) = (self.alone()?, self.names.own());
        let is_there = !session
            .texts(
                "select 'yes' from pg_tables where schemaname = $1 and tablename = '_annals_mark'",
                &[&own],
            )?
            .is_empty();
        // The lock waits for a commit that a killed server had sent.
        let stored = match is_there {
            true => session.texts("select to_json(m)::text from _annals_mark as m for update", &[])?,
            false => Vec::new(),
        };
        let mut mark = stored.first().and_then(|json| serde_json::from_str(json).ok());
        if !is_there || mark.take_if(|mark| !is_sound(*mark)).is_some() {
            session.execute(&format!("drop schema if exists {} cascade", quoted(&own)))?;
            self.create(&mut session)?;
        }
        session.execute("commit")?;
        Ok((Box::new(PostgresWriter::new(session, mark)), mark))
    }

    fn publish(&self, rehearsal: bool) -> Result<(), TargetError> {
        let (session, own, public) = (self.alone()?, self.names.own(), quoted(&self.names.public));
        if !self.has_public_schema(&session)? {
            session.execute(&format!(
                "create schema {public}; comment on schema {public} is '{}'",
                self.names.family
            ))?;
        }
        let relations = "select relname::text from pg_class where relnamespace = quote_ident($1)::regnamespace \
                         and relkind::text = any (string_to_array($2, ' ')) and relname <> '_annals_mark' and not relispartition";
        let tables = session.texts(relations, &[&own, "r p v"])?;
        let uses_versions = "select distinct view_name::text from information_schema.view_table_usage \
                             where view_schema = $1 and starts_with(table_schema, $2) and table_schema <> $3";
        let outdated = session.texts(uses_versions, &[&self.names.public, &self.names.family, &own])?;
        let present = session.texts(relations, &[&self.names.public, "v"])?;
        for view in outdated.iter().filter(|view| !tables.contains(view)) {
            session.execute(&format!("drop view {public}.{}", quoted(view)))?;
        }
        for table in tables.iter().filter(|table| outdated.contains(table) || !present.contains(table)) {
            // A view that is replaced keeps its grants and dependants, but can only gain columns. With OFFSET it cannot be written.
            let view = format!("{public}.{}", quoted(table));
            let create = format!(
                "create or replace view {view} as select * from {}.{} offset 0",
                quoted(&own),
                quoted(table)
            );
            if session.execute(&format!("savepoint replacing; {create}")).is_err() {
                session.execute(&format!("rollback to replacing; drop view {view}; {create}"))?;
            }
        }
        if rehearsal {
            return session.execute("rollback");
        }
        // Apart, since dropping waits for queries on the old tables, and those on the views must not wait behind that.
        session.execute("commit; begin")?;
        let versions = session.texts(
            "select nspname::text from pg_namespace where starts_with(nspname, $1)",
            &[&self.names.family],
        )?;
        for earlier in versions.iter().filter(|name| self.names.is_earlier(name)) {
            session.execute(&format!("drop schema {} cascade", quoted(earlier)))?;
        }
        session.execute("commit")
    }

    fn query(
        &self,
        statement: &Statement,
        params: &[Param],
        deadline: Instant,
        rows: &mut Rows,
    ) -> Result<(), TargetError> {
        self.read(deadline, |session| {
            let prepared = session.prepare(statement, Use::Query)?;
            session.select(&prepared, params, rows)
        })
    }

    fn search(
        &self,
        table: &str,
        search: &Search,
        most: usize,
        deadline: Instant,
    ) -> Result<Vec<Hit>, TargetError> {
        self.read(deadline, |session| search::search(session, table, &self.search[table], search, most))
    }

    fn destroy(&self, remote_too: bool) -> Result<(), TargetError> {
        self.idle.lock().sessions.clear();
        if !remote_too {
            return Ok(());
        }
        let session = self.alone()?;
        session.execute(&format!("drop schema if exists {} cascade", quoted(&self.names.own())))?;
        session.execute("commit")
    }
}
