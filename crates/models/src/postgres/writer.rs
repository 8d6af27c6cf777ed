//! Writes a model in PostgreSQL. Statements with no rows are sent many at a time, so a distant server costs little.

use std::time::Instant;

use annals_consumers::Mark;
use futures_util::future::try_join_all;

use super::guard::Use;
use super::session::Session;
use crate::param::Param;
use crate::rows::Rows;
use crate::statement::Statement;
use crate::target::{TargetError, Writer};

const HELD_STATEMENTS: usize = 1000;
const HELD_BYTES: usize = 4 << 20;

pub(super) struct PostgresWriter {
    session: Session,
    mark: Option<Mark>,
    held: Vec<(tokio_postgres::Statement, Vec<Param>)>,
    held_bytes: usize,
}

impl PostgresWriter {
    pub fn new(session: Session, mark: Option<Mark>) -> Self {
        Self { session, mark, held: Vec::new(), held_bytes: 0 }
    }

    fn send_held(&mut self) -> Result<(), TargetError> {
        let (held, client) = (std::mem::take(&mut self.held), &self.session.client);
        self.held_bytes = 0;
        // Each is sent when it is first polled, which is in this order. After the first error, all the rest say only that.
        let sent = held
            .iter()
            .map(|(statement, params)| async move { Ok(client.execute_raw(statement, params).await) });
        self.session
            .wait(async { try_join_all(sent).await?.into_iter().try_for_each(|outcome| outcome.map(drop)) })
    }
}

impl Writer for PostgresWriter {
    /// The mark is locked and checked first, so that a database which has been restored is not written on from here.
    fn begin(&mut self) -> Result<(), TargetError> {
        let next = self.mark.map_or("null".to_owned(), |mark| mark.next.to_string());
        let check =
            format!("begin; select from _annals_mark where next is not distinct from {next} for update");
        let found = self.session.wait(self.session.client.simple_query(&check));
        match found.map(|found| {
            found.iter().any(|message| matches!(message, tokio_postgres::SimpleQueryMessage::Row(_)))
        }) {
            Ok(true) => Ok(()),
            Ok(false) | Err(TargetError::Refused(_)) => Err(TargetError::Unavailable(
                "its checkpoint in PostgreSQL is not the last one written".to_owned(),
            )),
            Err(error) => Err(error),
        }
    }

    fn run(&mut self, statement: &Statement, params: Vec<Param>, _: Instant) -> Result<(), TargetError> {
        let size =
            |param: &Param| if let Param::Text(text) | Param::Json(text) = param { text.len() } else { 8 };
        self.held_bytes += params.iter().map(size).sum::<usize>();
        self.held.push((self.session.prepare(statement, Use::Change)?.plain, params));
        if self.held.len() >= HELD_STATEMENTS || self.held_bytes >= HELD_BYTES {
            self.send_held()
        } else {
            Ok(())
        }
    }

    fn all(
        &mut self,
        statement: &Statement,
        params: Vec<Param>,
        _: Instant,
        rows: &mut Rows,
    ) -> Result<(), TargetError> {
        self.send_held()?;
        let prepared = self.session.prepare(statement, Use::Rows)?;
        self.session.select(&prepared, &params, rows)
    }

    fn commit(&mut self, mark: Mark) -> Result<(), TargetError> {
        self.send_held()?;
        self.session.execute(&format!(
            "update _annals_mark set next = {}, unparked = {}; commit",
            mark.next, mark.unparked
        ))?;
        self.mark = Some(mark);
        Ok(())
    }
}
