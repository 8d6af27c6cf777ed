//! Each way into each store, behind one interface.

mod grpc;
mod http;
mod library;
mod postgres;
mod umadb;

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, bail};
use async_trait::async_trait;
use futures_util::stream::LocalBoxStream;

pub use grpc::Grpc;
pub use http::{Http, Reading};
pub use library::Library;
pub use postgres::{Postgres, client as postgres_client};
pub use umadb::UmaDb;

use crate::data::{Loaded, Tally};

/// A stream as its one writer knows it.
pub struct Stream {
    pub name: String,
    pub len: u64,
    /// The position of its last event, for a store whose check goes by that.
    pub position: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    Revision,
    /// Any state, so that only a retry is looked for.
    Any,
}

#[async_trait(?Send)]
pub trait Contender {
    /// What one writer or reader works through. Clients that multiplex give each the same connection.
    async fn connect(&self) -> Result<Box<dyn Connection>>;

    /// Finishes work that it has put off, so that the next contender does not pay for it.
    async fn settle(&self) -> Result<()> {
        Ok(())
    }

    async fn disk_bytes(&self) -> Result<u64> {
        bail!("it has no files")
    }
}

#[async_trait(?Send)]
pub trait Connection {
    /// Appends these samples durably, under a concurrency check.
    async fn append(&mut self, stream: &mut Stream, samples: Range<u64>, check: Check) -> Result<()>;

    async fn read_stream(&mut self, stream: &str) -> Result<Tally>;

    async fn read_log(&mut self) -> Result<Tally>;

    async fn load(&mut self, _events: &[Loaded]) -> Result<()> {
        bail!("it cannot append to several streams at once")
    }

    /// One tally for each event appended to `stream`, which is empty so far.
    async fn follow(self: Box<Self>, _stream: &str) -> Result<LocalBoxStream<'static, Result<Tally>>> {
        bail!("it has no subscriptions")
    }
}

fn tally_of_one(event_type: &str, data: &[u8]) -> Tally {
    let mut tally = Tally::default();
    tally.add(event_type, data);
    tally
}

/// The room that a file or folder takes on the disk.
fn size_on_disk(path: PathBuf) -> Result<u64> {
    use std::os::unix::fs::MetadataExt;

    if path.is_dir() {
        return path.read_dir()?.map(|entry| size_on_disk(entry?.path())).sum();
    }
    Ok(path.metadata()?.blocks() * 512)
}
