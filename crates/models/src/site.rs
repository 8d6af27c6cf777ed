//! Where a server keeps its models, and what it calls them there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use annals_connections::{Connection, Connections};
use annals_consumers::Consumers;
use tempfile::TempDir;
use tokio::runtime::Handle;

use crate::graph::Graph;
use crate::opensearch::OpenSearch;
use crate::outline::{Destination, Outline};
use crate::postgres::Postgres;
use crate::sqlite::Sqlite;
use crate::target::Target;

/// So that a version's name fits in the 63 bytes of a PostgreSQL schema's.
const NAME_BYTES: usize = 36;

/// Where a server keeps its models.
pub struct Site {
    pub(crate) consumers: Consumers,
    connections: Connections,
    runtime: Handle,
    folder: PathBuf,
    _temporary: Option<TempDir>,
}

/// One version's names. They have the store's id, so that no server takes another's data for its own.
#[derive(Clone)]
pub(crate) struct Names {
    /// The model's own.
    pub public: String,
    /// What the names of all its versions start with.
    pub family: String,
    run: u64,
}

impl Names {
    pub fn own(&self) -> String {
        format!("{}{}", self.family, self.run)
    }

    /// Whether `name` is of an earlier version of the model. The dot keeps any other model's names from starting alike.
    pub fn is_earlier(&self, name: &str) -> bool {
        let run =
            name.strip_prefix(&self.family).and_then(|rest| rest.split('-').next()?.parse::<u64>().ok());
        run.is_some_and(|run| run < self.run)
    }
}

impl Site {
    /// Files go in `models/` under `data`, or with none, in a temporary folder.
    pub fn new(
        consumers: Consumers,
        connections: Connections,
        runtime: Handle,
        data: Option<&Path>,
    ) -> io::Result<Self> {
        let temporary = data.is_none().then(|| TempDir::with_prefix("annals-")).transpose()?;
        let folder =
            data.or(temporary.as_ref().map(TempDir::path)).expect("there is one or the other").join("models");
        fs::create_dir_all(&folder)?;
        Ok(Self { consumers, connections, runtime, folder, _temporary: temporary })
    }

    /// A model's name goes into those of files, schemas and indexes. The error says what is wrong with it.
    pub fn check_name(name: &str) -> Result<(), String> {
        let is_plain = name
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"_-".contains(&byte));
        if !is_plain || name.len() > NAME_BYTES || !name.starts_with(|c: char| c.is_ascii_lowercase()) {
            return Err(format!(
                "a model's name has up to {NAME_BYTES} small letters, digits, _ and -, and starts with a letter; rename it"
            ));
        }
        Ok(())
    }

    /// Deletes the files that a crash has left of any versions but these, each a name and a run.
    pub fn keep_only<'a>(&self, versions: impl Iterator<Item = (&'a str, u64)>) -> io::Result<()> {
        let kept: BTreeSet<_> = versions.map(|(name, run)| self.names(name, run).own()).collect();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            let stem = path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
            if stem.starts_with("annals_") && !kept.contains(stem) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// The error says why there is none.
    pub(crate) fn target(&self, name: &str, run: u64, outline: &Outline) -> Result<Arc<dyn Target>, String> {
        let names = self.names(name, run);
        let path = self.folder.join(format!("{}.db", names.own()));
        Ok(match &outline.into {
            Destination::Sqlite => Arc::new(Sqlite::new(path, outline, false)),
            Destination::Graph => Arc::new(Graph::new(path, outline)),
            Destination::Connection(connection) => {
                match self.connections.get(connection).map_err(|error| error.to_string())? {
                    Connection::Postgres(database) => {
                        Arc::new(Postgres::new(database.clone(), self.runtime.clone(), names, outline))
                    }
                    Connection::MySql(_) | Connection::Webhook(_) | Connection::Broker(_) => {
                        return Err(format!(
                            "a model can be kept in PostgreSQL or OpenSearch, and {connection} is neither"
                        ));
                    }
                    Connection::OpenSearch(http) => {
                        Arc::new(OpenSearch::new(http.clone(), names, path, outline))
                    }
                }
            }
        })
    }

    fn names(&self, name: &str, run: u64) -> Names {
        let store = &self.consumers.store().id().simple().to_string()[..8];
        Names { public: name.to_owned(), family: format!("annals_{store}_{name}.v"), run }
    }
}
