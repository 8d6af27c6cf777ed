//! The outbox table that Annals suggests. Its first five columns are Debezium's.

/// A kind of database that can have an outbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Database {
    /// PostgreSQL.
    Postgres,
    /// MySQL or MariaDB.
    MySql,
}

/// The statements that make an outbox. The error says what is wrong with the name.
pub fn outbox_schema(database: Database, table: &str) -> Result<String, String> {
    super::check_name(table)?;
    let quote = if database == Database::Postgres { "\"" } else { "`" };
    let table = table
        .split('.')
        .map(|part| format!("{quote}{}{quote}", part.replace(quote, &quote.repeat(2))))
        .collect::<Vec<_>>()
        .join(".");
    Ok(match database {
        Database::Postgres => format!(
            "create table {table} (
  id uuid not null default gen_random_uuid(),
  aggregatetype text not null,  -- with aggregateid, it names the stream
  aggregateid text not null,
  type text not null,
  payload json not null default '{{}}',
  correlation_id text,
  causation_id text,
  sender text,
  reply_to text,
  schema_uri text,
  created_at timestamptz not null default clock_timestamp(),
  seq bigint generated always as identity primary key,
  relayed_at timestamptz  -- Annals sets it. Such a row may be deleted.
);
create index on {table} (seq) where relayed_at is null;
"
        ),
        Database::MySql => format!(
            "create table {table} (
  id char(36) not null default (uuid()),
  aggregatetype varchar(255) not null,  -- with aggregateid, it names the stream
  aggregateid varchar(255) not null,
  type varchar(255) not null,
  payload json not null,
  correlation_id varchar(255),
  causation_id varchar(255),
  sender varchar(255),
  reply_to varchar(255),
  schema_uri varchar(1024),
  created_at datetime(6) not null default (utc_timestamp(6)),
  seq bigint not null auto_increment primary key,
  relayed_at datetime(6),  -- Annals sets it. Such a row may be deleted.
  index (relayed_at, seq)
) engine = InnoDB, character set = utf8mb4;
"
        ),
    })
}
