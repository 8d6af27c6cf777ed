//! One client's conversation, and the running of its statements.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;

use annals_analytics::Pieces;
use annals_analytics::sql::{Parameters, Query, Statement};
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use pgwire::messages::data::{DataRow, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};

use crate::cancel::Cancel;
use crate::control::{Control, Settings};
use crate::extended::Shelf;
use crate::failure::{CANCELLED, Failure};
use crate::login::Login;
use crate::rows::{Piece, Rows};
use crate::wire::Wire;

pub(crate) struct Connection {
    pub wire: Wire,
    pub login: Login,
    pub shelf: Shelf,
    cancel: Cancel,
    settings: Settings,
    first_settings: Settings,
    transaction: TransactionStatus,
}

/// A statement that has been started.
pub(crate) enum Running {
    Rows {
        columns: Option<RowDescription>,
        ready: VecDeque<DataRow>,
        rest: Option<Pieces<Piece>>,
    },
    /// It is carried out when its rows would be asked for.
    Control(Control),
    Empty,
}

impl Connection {
    pub fn new(wire: Wire, login: Login, cancel: Cancel, settings: Settings) -> Self {
        let (shelf, transaction) = (Shelf::default(), TransactionStatus::Idle);
        Self { wire, login, shelf, cancel, settings, first_settings: settings, transaction }
    }

    pub async fn serve(mut self, stopping: impl Future<Output = ()>) -> io::Result<()> {
        let ended = tokio::select! {
            ended = self.converse() => ended,
            () = pin!(stopping) => Err(Failure::fatal("57P01", "the server is stopping")),
        };
        if let Err(failure) = ended {
            self.wire.send(failure.reply()).await?;
        }
        self.wire.flush().await
    }

    async fn converse(&mut self) -> Result<(), Failure> {
        self.ready().await?;
        // After an error, the rest of a series of messages is passed over.
        let mut is_skipping = false;
        while let Some(request) = self.wire.receive().await? {
            let is_last = matches!(request, Request::Query(_) | Request::Sync(_));
            let outcome = match request {
                Request::Sync(_) => Ok(()),
                _ if is_skipping => continue,
                Request::Query(query) => self.simple(query.query).await,
                Request::Flush(_) => Ok(self.wire.flush().await?),
                other => self.extended(other).await,
            };
            if let Err(failure) = outcome {
                if failure.is_fatal {
                    return Err(failure);
                }
                // There is nothing to roll back, so a transaction goes on.
                self.wire.send(failure.reply()).await?;
                self.wire.flush().await?;
                is_skipping = true;
            }
            if is_last {
                is_skipping = false;
                self.ready().await?;
            }
        }
        Ok(())
    }

    async fn ready(&mut self) -> io::Result<()> {
        if self.transaction == TransactionStatus::Idle {
            self.shelf.close_portals();
        }
        self.wire.send(Reply::ReadyForQuery(ReadyForQuery::new(self.transaction))).await?;
        self.wire.flush().await?;
        // A request to cancel that comes between queries is for none.
        self.cancel.signal.mark_unchanged();
        Ok(())
    }

    pub async fn parse(&self, text: String) -> Result<Vec<Statement>, Failure> {
        Ok(self.login.session().await?.analysis()?.0.parse(text).await?)
    }

    async fn simple(&mut self, text: String) -> Result<(), Failure> {
        self.cancel.signal.mark_unchanged();
        let statements = self.parse(text).await?;
        if statements.is_empty() {
            return self.fetch(&mut Running::Empty, usize::MAX).await;
        }
        for statement in statements {
            let mut running = self.start(statement, Parameters::new(), Vec::new()).await?;
            if let Some(columns) = running.take_columns() {
                self.wire.send(Reply::RowDescription(columns)).await?;
            }
            self.fetch(&mut running, usize::MAX).await?;
        }
        Ok(())
    }

    /// Returns once its columns are known.
    pub async fn start(
        &mut self,
        statement: Statement,
        parameters: Parameters,
        formats: Vec<i16>,
    ) -> Result<Running, Failure> {
        let mut rows = Rows::new(formats);
        match Control::of(statement.syntax())? {
            Some(Control::Show(name)) => {
                let value: ArrayRef =
                    std::sync::Arc::new(StringArray::from(vec![self.settings.show(&name)?]));
                let row = RecordBatch::try_from_iter([(name, value)]).expect("it has a column");
                let columns = Some(rows.describe(row.schema_ref())?);
                Ok(Running::Rows { columns, ready: rows.encode(&row)?.into(), rest: None })
            }
            Some(control) => Ok(Running::Control(control)),
            None => {
                let session = self.login.session().await?;
                let (analyst, log) = session.analysis()?;
                let mut rest = analyst.query(
                    log,
                    Query { statement, parameters, timeout: self.settings.timeout },
                    rows,
                )?;
                let Some(Piece::Columns(columns)) = self.wait_for(&mut rest).await? else {
                    unreachable!("a result starts with its columns");
                };
                Ok(Running::Rows { columns: Some(columns), ready: VecDeque::new(), rest: Some(rest) })
            }
        }
    }

    /// Sends up to `most` rows, and what ends them.
    pub async fn fetch(&mut self, running: &mut Running, most: usize) -> Result<(), Failure> {
        let done = |tag: String| Reply::CommandComplete(CommandComplete::new(tag));
        let end = match running {
            Running::Empty => Reply::EmptyQueryResponse(EmptyQueryResponse::new()),
            Running::Control(control) => done(self.carry_out(control)?.to_owned()),
            Running::Rows { ready, rest, .. } => {
                let mut sent = 0;
                while sent < most {
                    if let Some(row) = ready.pop_front() {
                        self.wire.send(Reply::DataRow(row)).await?;
                        sent += 1;
                    } else if let Some(pieces) = rest
                        && let Some(Piece::Rows(rows)) = self.wait_for(pieces).await?
                    {
                        *ready = rows.into();
                    } else {
                        break;
                    }
                }
                if sent == most {
                    Reply::PortalSuspended(PortalSuspended::new())
                } else {
                    done(format!("SELECT {sent}"))
                }
            }
        };
        Ok(self.wire.send(end).await?)
    }

    async fn wait_for(&mut self, pieces: &mut Pieces<Piece>) -> Result<Option<Piece>, Failure> {
        tokio::select! {
            biased;
            _ = self.cancel.signal.changed() => Err(Failure::new(CANCELLED, "the query was cancelled")),
            piece = pieces.next() => Ok(piece?),
            () = self.wire.closed() => Err(Failure::protocol("the client has gone")),
        }
    }

    /// Returns its tag.
    fn carry_out(&mut self, control: &Control) -> Result<&'static str, Failure> {
        Ok(match control {
            Control::Transaction(tag, status) => {
                self.transaction = *status;
                tag
            }
            Control::Set(name, value) => self.settings.set(name, value).map(|()| "SET")?,
            Control::Deallocate(name) => {
                self.shelf.forget(name.as_deref());
                "DEALLOCATE"
            }
            Control::Discard => {
                (self.shelf, self.settings) = (Shelf::default(), self.first_settings);
                "DISCARD ALL"
            }
            Control::Nothing(tag) => tag,
            Control::Show(_) => unreachable!("it is started as rows"),
        })
    }
}

impl Running {
    /// None if it has no rows, or they have been described.
    pub fn take_columns(&mut self) -> Option<RowDescription> {
        if let Self::Rows { columns, .. } = self { columns.take() } else { None }
    }
}
