//! Prepared statements, and the portals that they are run through.

use std::collections::HashMap;

use annals_analytics::sql::{Parameters, Query, Statement};
use pgwire::messages::data::{NoData, ParameterDescription, RowDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
    TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};

use crate::connection::{Connection, Running};
use crate::control::Control;
use crate::failure::{Failure, OVER_LIMIT, PROTOCOL};
use crate::parameters::{self, Slot};
use crate::rows::Rows;

const STATEMENTS: usize = 1000;
/// Of the texts of all of them.
const STATEMENT_BYTES: usize = 4 << 20;
const PORTALS: usize = 8;

/// What a connection keeps by name. The unnamed ones have the empty name.
#[derive(Default)]
pub(crate) struct Shelf {
    statements: HashMap<String, Prepared>,
    portals: HashMap<String, Portal>,
}

#[derive(Clone)]
struct Prepared {
    /// None if its text has none.
    statement: Option<Statement>,
    slots: Vec<Slot>,
    bytes: usize,
}

enum Portal {
    Bound(Statement, Parameters, Vec<i16>),
    Started(Running),
}

impl Shelf {
    pub fn close_portals(&mut self) {
        self.portals.clear();
    }

    /// With no name, all.
    pub fn forget(&mut self, statement: Option<&str>) {
        self.statements.retain(|name, _| statement.is_some_and(|statement| statement != name));
    }

    fn statement(&self, name: Option<&str>) -> Result<Prepared, Failure> {
        let name = name.unwrap_or_default();
        let missing = || Failure::new("26000", format!("there is no prepared statement {name:?}"));
        self.statements.get(name).cloned().ok_or_else(missing)
    }
}

impl Connection {
    pub async fn extended(&mut self, request: Request) -> Result<(), Failure> {
        let reply = match request {
            Request::Parse(parse) => {
                self.prepare(parse).await.map(|()| Reply::ParseComplete(ParseComplete::new()))?
            }
            Request::Bind(bind) => self.bind(bind).map(|()| Reply::BindComplete(BindComplete::new()))?,
            Request::Describe(Describe { target_type, name, .. }) => {
                let columns = match target_type {
                    TARGET_TYPE_BYTE_STATEMENT => self.describe(name.as_deref()).await?,
                    _ => self.with_portal(name, async |_, running| Ok(running.take_columns())).await?,
                };
                columns.map_or(Reply::NoData(NoData::new()), Reply::RowDescription)
            }
            Request::Execute(Execute { name, max_rows, .. }) => {
                let most = usize::try_from(max_rows).ok().filter(|most| *most > 0).unwrap_or(usize::MAX);
                return self.with_portal(name, async |own, running| own.fetch(running, most).await).await;
            }
            Request::Close(Close { target_type, name, .. }) => {
                match (target_type, name.unwrap_or_default()) {
                    (TARGET_TYPE_BYTE_STATEMENT, name) => self.shelf.forget(Some(&name)),
                    (_, name) => drop(self.shelf.portals.remove(&name)),
                }
                Reply::CloseComplete(CloseComplete::new())
            }
            _ => return Err(Failure::protocol("the client has sent a message that has no place here")),
        };
        Ok(self.wire.send(reply).await?)
    }

    async fn prepare(&mut self, Parse { name, query, type_oids, .. }: Parse) -> Result<(), Failure> {
        let (name, bytes) = (name.unwrap_or_default(), query.len() + type_oids.len());
        let kept = &mut self.shelf.statements;
        kept.remove(&name);
        if kept.len() >= STATEMENTS || kept.values().map(|it| it.bytes).sum::<usize>() > STATEMENT_BYTES {
            let cause = format!(
                "a connection has at most {STATEMENTS} prepared statements, of {STATEMENT_BYTES} bytes in all; close some"
            );
            return Err(Failure::new(OVER_LIMIT, cause));
        }
        let mut statements = self.parse(query).await?;
        let statement = statements.pop();
        if !statements.is_empty() {
            return Err(Failure::new(PROTOCOL, "a prepared statement is one statement"));
        }
        let mut types = parameters::declared(&type_oids)?;
        if let Some(statement) = &statement
            && Control::of(statement.syntax())?.is_none()
        {
            let session = self.login.session().await?;
            let (analyst, log) = session.analysis()?;
            types = analyst.parameter_types(log, statement.clone(), types).await?;
        }
        self.shelf
            .statements
            .insert(name, Prepared { statement, slots: parameters::slots(&type_oids, &types)?, bytes });
        Ok(())
    }

    fn bind(&mut self, mut bind: Bind) -> Result<(), Failure> {
        let Prepared { statement, slots, .. } = self.shelf.statement(bind.statement_name.as_deref())?;
        let (values, name) = (parameters::values(&mut bind, &slots)?, bind.portal_name.unwrap_or_default());
        self.shelf.portals.remove(&name);
        if self.shelf.portals.len() >= PORTALS {
            return Err(Failure::new(
                OVER_LIMIT,
                format!("a connection has at most {PORTALS} open portals; close some"),
            ));
        }
        let bound = |statement| Portal::Bound(statement, values, bind.result_column_format_codes);
        self.shelf.portals.insert(name, statement.map_or(Portal::Started(Running::Empty), bound));
        Ok(())
    }

    /// Sends a statement's parameters, and returns its columns.
    async fn describe(&mut self, name: Option<&str>) -> Result<Option<RowDescription>, Failure> {
        let Prepared { statement, slots, .. } = self.shelf.statement(name)?;
        let columns = match statement {
            Some(statement) if Control::of(statement.syntax())?.is_none() => {
                let session = self.login.session().await?;
                let (analyst, log) = session.analysis()?;
                let query = Query { statement, parameters: parameters::nulls(&slots), timeout: None };
                Some(Rows::new(Vec::new()).describe(&analyst.columns(log, query).await?)?)
            }
            Some(control) => self.start(control, Parameters::new(), Vec::new()).await?.take_columns(),
            None => None,
        };
        let types = ParameterDescription::new(slots.iter().map(|slot| slot.sent_as.oid()).collect());
        self.wire.send(Reply::ParameterDescription(types)).await?;
        Ok(columns)
    }

    /// Starts a portal unless it has been. One that fails is closed, which ends its query.
    async fn with_portal<T>(
        &mut self,
        name: Option<String>,
        work: impl AsyncFnOnce(&mut Self, &mut Running) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let name = name.unwrap_or_default();
        let mut running = match self.shelf.portals.remove(&name) {
            Some(Portal::Bound(statement, values, formats)) => self.start(statement, values, formats).await?,
            Some(Portal::Started(running)) => running,
            None => return Err(Failure::new("34000", format!("there is no portal {name:?}"))),
        };
        let outcome = work(self, &mut running).await?;
        self.shelf.portals.insert(name, Portal::Started(running));
        Ok(outcome)
    }
}
