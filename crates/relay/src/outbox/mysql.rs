//! An outbox in MySQL or MariaDB.

use annals_connections::MySql;
use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Value};

use super::{Column, Look, Row, Session};

fn failed(error: Error) -> String {
    format!("MySQL: {error}")
}

pub(super) async fn connect(database: &MySql) -> Result<Conn, String> {
    let mut session = database.connect().await.map_err(failed)?;
    // A lower level would show rows that are then rolled back, and a higher one would lock the gaps that writers insert into.
    session
        .query_drop("set session transaction isolation level read committed")
        .await
        .map(|()| session)
        .map_err(failed)
}

#[async_trait]
impl Session for Conn {
    fn quoted(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn own_order(&self) -> Option<&'static str> {
        None
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<Column>, String> {
        let text = |row: &Row, place: usize| {
            String::from_utf8_lossy(row[place].as_deref().unwrap_or_default()).into_owned()
        };
        let rows = self.rows(&format!("show columns from {table}"), &[]).await?.rows;
        Ok(rows.iter().map(|row| Column { name: text(row, 0), declared: text(row, 1) }).collect())
    }

    async fn rows(&mut self, query: &str, _: &[Column]) -> Result<Look, String> {
        // The text protocol has only bytes and nulls.
        let bytes = |value| if let Value::Bytes(bytes) = value { Some(bytes) } else { None };
        let add =
            |look: Look, row: mysql_async::Row| look.with(row.unwrap().into_iter().map(bytes).collect());
        self.query_fold(query, Look::default(), add).await.map_err(failed)
    }

    async fn change(&mut self, statement: &str, keys: Vec<(&Column, Vec<Vec<u8>>)>) -> Result<u64, String> {
        let condition = |(key, values): &(&Column, Vec<_>)| {
            // Text would be compared with a number as a float, which is the same for neighbouring large ones.
            let one = if key.declared.contains("int") { "cast(? as decimal(20))" } else { "?" };
            format!("{} in ({})", self.quoted(&key.name), vec![one; values.len()].join(", "))
        };
        let statement =
            format!("{statement} {}", keys.iter().map(condition).collect::<Vec<_>>().join(" and "));
        let values: Vec<_> = keys.into_iter().flat_map(|(_, values)| values).collect();
        self.exec_drop(statement, values).await.map(|()| self.affected_rows()).map_err(failed)
    }

    async fn run(&mut self, statement: &str) -> Result<(), String> {
        self.query_drop(statement).await.map_err(failed)
    }
}
