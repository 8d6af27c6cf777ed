//! One session with PostgreSQL, called from a thread that may block.

use std::pin::pin;
use std::time::{Duration, Instant};

use annals_connections::describe;
use bytes::BytesMut;
use foldhash::HashMap;
use futures_util::TryStreamExt;
use tokio::runtime::Handle;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Error};

use super::guard::{self, Use};
use crate::param::Param;
use crate::rows::Rows;
use crate::site::Names;
use crate::statement::{Statement, quoted};
use crate::target::TargetError;

/// For a writer's statements. The server's own limit ends one first, unless the server has stopped answering.
const STATEMENT_TIME: Duration = Duration::from_secs(60);
const GRACE: Duration = Duration::from_secs(2);
const CACHED_STATEMENTS: usize = 256;

pub(super) struct Session {
    pub client: Client,
    runtime: Handle,
    names: Names,
    /// Until when the server is waited for, if that is not the usual time for each call.
    deadline: Option<Instant>,
    prepared: HashMap<(String, Use), Prepared>,
}

#[derive(Clone)]
pub(super) struct Prepared {
    pub plain: tokio_postgres::Statement,
    /// It gives each row as JSON, if it has rows.
    as_json: Option<tokio_postgres::Statement>,
}

impl Session {
    pub fn connect(
        database: &annals_connections::Postgres,
        runtime: &Handle,
        names: &Names,
    ) -> Result<Self, TargetError> {
        let connecting =
            runtime.block_on(async { tokio::time::timeout(5 * GRACE, database.connect()).await });
        let client = connecting.map_err(|_| silent())?.map_err(|error| unavailable(&error))?;
        let (runtime, names) = (runtime.clone(), names.clone());
        let session = Self { client, runtime, names, deadline: None, prepared: HashMap::default() };
        // The guard reads strings as the standard has them. A commit that is lost takes its mark with it, but those who
        // query the database themselves have been told of it, so commits stay synchronous.
        session.execute(&format!(
            "set search_path = {}; set standard_conforming_strings = on; set timezone = 'UTC'; set statement_timeout = {}",
            quoted(&session.names.own()),
            STATEMENT_TIME.as_millis(),
        ))?;
        Ok(session)
    }

    pub fn wait<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, TargetError> {
        let deadline = self.deadline.unwrap_or_else(|| Instant::now() + STATEMENT_TIME) + GRACE;
        let outcome = self.runtime.block_on(async { tokio::time::timeout_at(deadline.into(), work).await });
        outcome.map_err(|_| silent())?.map_err(|error| match error.code().map(|code| code.code()) {
            Some("57014") => TargetError::TimedOut,
            // Connections, rollbacks, resources, locks, shutdowns and the server's own faults.
            Some(code)
                if ["08", "40", "53", "55P03", "57", "58", "XX"]
                    .iter()
                    .any(|class| code.starts_with(class)) =>
            {
                unavailable(&error)
            }
            Some("25006") if self.deadline.is_none() => unavailable(&error),
            Some(_) => TargetError::Refused(describe(&error)),
            None => unavailable(&error),
        })
    }

    pub fn execute(&self, text: &str) -> Result<(), TargetError> {
        self.wait(self.client.batch_execute(text))
    }

    /// The one column of one of our own queries.
    pub fn texts(&self, text: &str, params: &[&str]) -> Result<Vec<String>, TargetError> {
        let params: Vec<_> = params.iter().map(|param| (param as _, Type::TEXT)).collect();
        Ok(self.wait(self.client.query_typed(text, &params))?.iter().map(|row| row.get(0)).collect())
    }

    pub fn begin_reading(&mut self, deadline: Instant) -> Result<(), TargetError> {
        self.deadline = Some(deadline);
        let milliseconds = deadline.saturating_duration_since(Instant::now()).as_millis().max(1);
        let begin = format!(
            "begin read only; set local statement_timeout = {milliseconds}; select from _annals_mark"
        );
        // That select fails if the tables are gone, as they are until they have been built.
        self.execute(&begin).map_err(|error| match error {
            TargetError::Refused(cause) => {
                TargetError::Unavailable(format!("its tables are not there ({cause})"))
            }
            other => other,
        })
    }

    pub fn check(&self, statement: &Statement, usage: Use) -> Result<(), TargetError> {
        let foreign = "
            select space || '.' || part
            from rows from (json_array_elements_text($1::json), json_array_elements_text($2::json)) as it (space, part)
            join pg_namespace as n on nspname = space
            where space <> $3 and (
                exists (select from pg_class where relnamespace = n.oid and relname = part)
                or exists (select from pg_proc where pronamespace = n.oid and proname = part)
                or exists (select from pg_type where typnamespace = n.oid and typname = part))";
        let [spaces, names] = guard::qualified(statement);
        let foreign = self.texts(foreign, &[&spaces, &names, &self.names.own()])?;
        guard::check(statement, usage, &foreign).map_err(TargetError::Refused)
    }

    pub fn prepare(&mut self, statement: &Statement, usage: Use) -> Result<Prepared, TargetError> {
        let key = (statement.text.clone(), usage);
        if let Some(prepared) = self.prepared.get(&key) {
            return Ok(prepared.clone());
        }
        self.check(statement, usage)?;
        let plain = self.wait(self.client.prepare(&statement.text))?;
        // The server knows how each of its types is written as JSON.
        let as_json = match usage {
            Use::Query => Some(format!(
                "select to_json(annals_row.*)::text from ({}) as annals_row limit ${}",
                statement.text,
                statement.params.len() + 1
            )),
            Use::Rows if !plain.columns().is_empty() => Some(format!(
                "with annals_row as ({}) select to_json(annals_row.*)::text from annals_row",
                statement.text
            )),
            _ => None,
        };
        let as_json = as_json.map(|text| self.wait(self.client.prepare(&text))).transpose()?;
        if self.prepared.len() == CACHED_STATEMENTS {
            self.prepared.clear();
        }
        Ok(self.prepared.entry(key).or_insert(Prepared { plain, as_json }).clone())
    }

    pub fn select(&self, prepared: &Prepared, params: &[Param], rows: &mut Rows) -> Result<(), TargetError> {
        rows.set_columns(prepared.plain.columns().iter().map(|column| column.name().to_owned()).collect())?;
        let Some(as_json) = &prepared.as_json else {
            return self.wait(self.client.execute_raw(&prepared.plain, params)).map(drop);
        };
        // A query's last parameter keeps the server from working out rows that nobody will take.
        let limit = (as_json.params().len() > params.len()).then(|| Param::Whole(rows.room() as i64 + 1));
        let params: Vec<_> = params.iter().chain(&limit).collect();
        self.wait(async {
            let mut found = pin!(self.client.query_raw(as_json, params).await?);
            while let Some(row) = found.try_next().await? {
                // A `json` value keeps the line ends that it was given.
                let json = row.get::<_, &str>(0).bytes().filter(|byte| !matches!(byte, b'\n' | b'\r'));
                if !rows.push(|out| out.extend(json)) {
                    break;
                }
            }
            Ok(())
        })
    }
}

fn unavailable(error: &Error) -> TargetError {
    TargetError::Unavailable(format!("PostgreSQL: {}", describe(error)))
}

fn silent() -> TargetError {
    TargetError::Unavailable("PostgreSQL does not answer".to_owned())
}

/// Each is sent as text, which the server reads as whatever type the statement wants there.
impl ToSql for Param {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Null => return Ok(IsNull::Yes),
            Self::Bool(flag) => out.extend_from_slice(if *flag { b"true" } else { b"false" }),
            Self::Whole(number) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
            Self::Real(number) => out.extend_from_slice(number.to_string().as_bytes()),
            Self::Text(text) | Self::Json(text) => out.extend_from_slice(text.as_bytes()),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
