//! A plain table in PostgreSQL, at its quickest: prepared statements, one round trip an append, data kept as
//! text, and a unique index as the concurrency check.

use std::ops::Range;
use std::pin::pin;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use tokio_postgres::{Client, NoTls, Statement};
use uuid::Uuid;

use super::{Check, Connection, Contender, Stream};
use crate::data::{Loaded, Sample, Tally};

const SCHEMA: &str = "
    create table events (
        position bigserial primary key,
        stream text collate \"C\" not null,
        revision bigint not null,
        id uuid not null,
        type text not null,
        data text not null,
        recorded timestamptz not null default now(),
        unique (stream, revision)
    )";
const INSERT: &str = "insert into events (stream, revision, id, type, data)";
const SELECT: &str = "select type, data, stream, revision, position, id, recorded from events";

pub struct Postgres {
    port: u16,
    admin: Client,
}

struct Open {
    client: Client,
    insert_one: Statement,
    insert_many: Statement,
    select_stream: Statement,
    select_all: Statement,
}

pub async fn client(port: u16) -> Result<Client> {
    let (client, connection) =
        tokio_postgres::connect(&format!("host=127.0.0.1 port={port} user=postgres"), NoTls).await?;
    tokio::task::spawn_local(connection);
    Ok(client)
}

impl Postgres {
    pub async fn open(port: u16) -> Result<Self> {
        let admin = client(port).await?;
        admin.batch_execute(SCHEMA).await?;
        Ok(Self { port, admin })
    }
}

#[async_trait(?Send)]
impl Contender for Postgres {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let client = client(self.port).await?;
        let many = "select * from unnest($1::text[], $2::bigint[], $3::uuid[], $4::text[], $5::text[])";
        Ok(Box::new(Open {
            insert_one: client.prepare(&format!("{INSERT} values ($1, $2, $3, $4, $5)")).await?,
            insert_many: client.prepare(&format!("{INSERT} {many}")).await?,
            select_stream: client.prepare(&format!("{SELECT} where stream = $1 order by revision")).await?,
            select_all: client.prepare(&format!("{SELECT} order by position")).await?,
            client,
        }))
    }

    async fn settle(&self) -> Result<()> {
        self.admin.batch_execute("vacuum analyze events").await?;
        Ok(self.admin.batch_execute("checkpoint").await?)
    }

    async fn disk_bytes(&self) -> Result<u64> {
        let bytes: i64 = self.admin.query_one("select pg_total_relation_size('events')", &[]).await?.get(0);
        Ok(bytes.try_into()?)
    }
}

impl Open {
    async fn insert(&self, events: impl Iterator<Item = (&str, u64, Sample)>) -> Result<()> {
        let columns = events.map(|(stream, revision, sample)| {
            (stream, revision.cast_signed(), Uuid::new_v4(), sample.event_type(), sample.data())
        });
        let (streams, revisions, ids, types, data): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            columns.collect();
        match streams.len() {
            1 => {
                self.client
                    .execute(&self.insert_one, &[&streams[0], &revisions[0], &ids[0], &types[0], &data[0]])
                    .await?
            }
            _ => self.client.execute(&self.insert_many, &[&streams, &revisions, &ids, &types, &data]).await?,
        };
        Ok(())
    }

    async fn tally(&self, statement: &Statement, parameters: &[&str]) -> Result<Tally> {
        let mut rows = pin!(self.client.query_raw(statement, parameters).await?);
        let mut tally = Tally::default();
        while let Some(row) = rows.try_next().await? {
            tally.add(row.get(0), row.get::<_, &str>(1).as_bytes());
        }
        Ok(tally)
    }
}

#[async_trait(?Send)]
impl Connection for Open {
    async fn append(&mut self, stream: &mut Stream, samples: Range<u64>, _: Check) -> Result<()> {
        let revisions = stream.len..;
        stream.len += samples.end - samples.start;
        self.insert(
            samples.zip(revisions).map(|(sample, revision)| (&*stream.name, revision, Sample(sample))),
        )
        .await
    }

    async fn read_stream(&mut self, stream: &str) -> Result<Tally> {
        self.tally(&self.select_stream, &[stream]).await
    }

    async fn read_log(&mut self) -> Result<Tally> {
        self.tally(&self.select_all, &[]).await
    }

    async fn load(&mut self, events: &[Loaded]) -> Result<()> {
        self.insert(events.iter().map(|event| (&*event.stream, event.revision, event.sample))).await
    }
}
