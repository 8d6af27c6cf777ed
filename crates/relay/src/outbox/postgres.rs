//! An outbox in PostgreSQL.

use std::future::ready;

use annals_connections::{Postgres, describe};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error, SimpleQueryMessage};

use super::{Column, Look, Session};

fn failed(error: Error) -> String {
    format!("PostgreSQL: {}", describe(&error))
}

pub(super) async fn connect(database: &Postgres) -> Result<Client, String> {
    let client = database.connect().await.map_err(failed)?;
    let settings = "set timezone = 'UTC'; set datestyle = 'ISO'; set bytea_output = 'hex'; set statement_timeout = '50s'";
    client.batch_execute(settings).await.map(|()| client).map_err(failed)
}

#[async_trait]
impl Session for Client {
    fn quoted(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// By commit if the server keeps its time, or else by when each transaction began to write; and then by statement.
    fn own_order(&self) -> Option<&'static str> {
        Some(
            "case when current_setting('track_commit_timestamp')::bool then pg_xact_commit_timestamp(xmin) end nulls first, \
             age(xmin) desc, cmin::text::bigint, ctid",
        )
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<Column>, String> {
        let query = "select attname::text, format_type(atttypid, atttypmod) from pg_attribute \
                     where attrelid = $1::regclass and attnum > 0 and not attisdropped order by attnum";
        let rows = self.query_typed(query, &[(&table, Type::TEXT)]).await.map_err(failed)?;
        Ok(rows.iter().map(|row| Column { name: row.get(0), declared: row.get(1) }).collect())
    }

    async fn rows(&mut self, query: &str, columns: &[Column]) -> Result<Look, String> {
        let value = |column: &Column, text: &str| match &*column.declared {
            "bytea" => hex::decode(&text[2..]).expect("the session asks for hex"),
            _ => text.into(),
        };
        let add = |look: Look, message| {
            let SimpleQueryMessage::Row(row) = message else { return ready(Ok(look)) };
            let values =
                columns.iter().enumerate().map(|(place, column)| Some(value(column, row.get(place)?)));
            ready(Ok(look.with(values.collect())))
        };
        self.simple_query_raw(query)
            .await
            .map_err(failed)?
            .try_fold(Look::default(), add)
            .await
            .map_err(failed)
    }

    async fn change(&mut self, statement: &str, keys: Vec<(&Column, Vec<Vec<u8>>)>) -> Result<u64, String> {
        let (mut conditions, mut lists) = (Vec::new(), Vec::new());
        for (Column { name, declared }, values) in keys {
            let text = |value| match &**declared {
                "bytea" => format!("\\x{}", hex::encode(value)),
                _ => String::from_utf8(value).unwrap_or_default(),
            };
            lists.push(values.into_iter().map(text).collect::<Vec<_>>());
            conditions.push(format!("{} = any (${}::text[]::{declared}[])", self.quoted(name), lists.len()));
        }
        self.execute_raw(&format!("{statement} {}", conditions.join(" and ")), lists).await.map_err(failed)
    }

    async fn run(&mut self, statement: &str) -> Result<(), String> {
        self.batch_execute(statement).await.map_err(failed)
    }
}
