//! Starts and stops all that a server runs.

use std::sync::Arc;
use std::time::Instant;

use annals_access::{ADMINS, AccountError, Accounts, Rules, UserChange};
use annals_analytics::Analyst;
use annals_connections::{ConnectionError, Connections};
use annals_consumers::{Consumers, Groups};
use annals_models::Site;
use annals_relay::Relay;
use annals_store::disk::MemoryDisk;
use annals_store::{
    Append, AppendError, Expected, NewEvent, OpenError, Options, Position, ReadError, StorageError, Store,
    Uuid,
};
use annals_workflows::Workflows;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

use crate::definitions::Definitions;
use crate::{Error, LogLevel, Settings};

/// The KurrentDB release whose behaviour is matched. Clients switch features on by it.
pub const PROTOCOL_VERSION: &str = "26.1.0";
/// One-off queries that run at once. Others wait their turn.
const QUERIES: usize = 2;
/// The same, for queries on models.
const QUESTIONS: usize = 16;

/// A running server. It tells only what anyone may know; all else takes a [`Session`](crate::Session). Clones share it.
#[derive(Clone)]
pub struct Node(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub store: Store,
    pub accounts: Accounts,
    pub rules: Rules,
    pub consumers: Consumers,
    pub groups: Groups,
    pub definitions: Arc<Definitions>,
    pub analyst: Analyst,
    pub queries: Arc<Semaphore>,
    pub questions: Arc<Semaphore>,
    pub runtime: Handle,
    pub has_logins: bool,
    pub started: Instant,
    pub log_level: watch::Sender<LogLevel>,
    stopping: watch::Sender<bool>,
}

/// Why a server did not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum StartError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    FirstEvent(#[from] AppendError),
    #[error("the users or groups cannot be loaded: {0}")]
    Records(ReadError),
    #[error("the definitions cannot be started: {0}")]
    Definitions(Error),
    #[error(transparent)]
    Connection(#[from] ConnectionError),
    #[error("the folder for models cannot be made: {0}")]
    Models(std::io::Error),
}

impl Node {
    /// Opens or makes the store, and starts its consumers on `runtime`. This blocks while the store recovers.
    pub fn start(settings: &Settings, runtime: Handle) -> Result<Self, StartError> {
        Self::start_with(settings, Options::default(), runtime, true)
    }

    /// Without `sends`, a saga's commands for connections go nowhere, and count as accepted.
    pub(crate) fn start_with(
        settings: &Settings,
        options: Options,
        runtime: Handle,
        sends: bool,
    ) -> Result<Self, StartError> {
        let connections = Connections::new(&settings.connections)?;
        let store = open_store(settings, options)?;
        let consumers = Consumers::new(store.clone(), runtime.clone());
        let relay = Relay::new(consumers.clone(), connections.clone(), runtime.clone());
        let workflows = Workflows::new(
            consumers.clone(),
            sends.then(|| relay.clone()),
            runtime.clone(),
            settings.folder(),
        );
        let site = Site::new(consumers.clone(), connections, runtime.clone(), settings.folder())
            .map_err(StartError::Models)?;
        Ok(Self(Arc::new(Parts {
            accounts: Accounts::open(store.clone()).map_err(StartError::Records)?,
            rules: Rules::new(store.clone()),
            groups: Groups::open(consumers.clone()).map_err(StartError::Records)?,
            definitions: Definitions::open(&consumers, site, relay, workflows, &runtime)
                .map_err(StartError::Definitions)?,
            analyst: Analyst::new(settings.sql_limits()),
            queries: Arc::new(Semaphore::new(QUERIES)),
            questions: Arc::new(Semaphore::new(QUESTIONS)),
            runtime,
            consumers,
            store,
            has_logins: settings.has_tls(),
            started: Instant::now(),
            log_level: watch::Sender::new(settings.log_level.unwrap_or_default()),
            stopping: watch::Sender::default(),
        })))
    }

    /// Whether callers have to log in.
    pub fn has_logins(&self) -> bool {
        self.0.has_logins
    }

    /// Whether it needs logins and has no admin yet.
    pub fn needs_admin(&self) -> bool {
        self.0.has_logins && !self.0.accounts.has_admin()
    }

    /// Makes the user `admin`.
    pub async fn create_admin(&self, password: String) -> Result<(), AccountError> {
        let admin = UserChange {
            password: Some(password),
            roles: Some(vec![ADMINS.into()]),
            disabled: Some(false),
            full_name: None,
        };
        let accounts = &self.0.accounts;
        match accounts.user("admin") {
            Ok(_) => accounts.update_user("admin", admin).await.map(drop),
            Err(_) => accounts.create_user("admin", admin).await.map(drop),
        }
    }

    /// The store's id.
    pub fn id(&self) -> Uuid {
        self.0.store.id()
    }

    /// Why the server should not be sent work, if there is a reason.
    pub fn unready(&self) -> Option<String> {
        if self.is_stopping() {
            return Some("the server is stopping".to_owned());
        }
        let cause = self.0.store.halted()?;
        // The cause names files, and this is told to those who have not logged in.
        let vaguely = "the store takes no writes until it is reopened; the server's log has the cause";
        Some(if self.0.has_logins { vaguely.to_owned() } else { AppendError::Halted(cause).to_string() })
    }

    /// The log level, as operators change it.
    pub fn log_level(&self) -> watch::Receiver<LogLevel> {
        self.0.log_level.subscribe()
    }

    /// Ends the subscriptions. Other requests are still served, until [`close`](Self::close).
    pub fn begin_stopping(&self) {
        self.0.stopping.send_replace(true);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        *self.0.stopping.borrow()
    }

    /// Completes once the server has begun to stop.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        let mut stopping = self.0.stopping.subscribe();
        async move { drop(stopping.wait_for(|stopping| *stopping).await) }
    }

    /// Stops the consumers, saving their progress.
    pub async fn stop_consumers(&self) {
        self.0.consumers.stop_all().await;
    }

    /// Closes the store. This blocks while its index is saved.
    pub fn close(&self) -> Result<(), StorageError> {
        self.0.store.close()
    }
}

fn open_store(settings: &Settings, mut options: Options) -> Result<Store, StartError> {
    options.cache_bytes = settings.cache.map_or(options.cache_bytes, |mib| u64::from(mib) << 20);
    let store = match settings.folder() {
        Some(folder) => Store::open_with(folder, options)?,
        None => Store::open_on(MemoryDisk::default(), options)?,
    };
    if let Some(torn) = store.torn_tail() {
        tracing::warn!(
            "a crash interrupted a write after position {}; it was never acknowledged, and its {} bytes are now in {}",
            torn.after,
            torn.bytes,
            torn.path.display()
        );
    }
    // KurrentDB's clients count on a log that starts with a system event, and wait for this stream.
    if store.head() == Position(0) {
        let first = NewEvent::new("$UsersStreamInitialized").json("{}");
        store.append(Append::to("$users", Expected::NoStream, [first]).map_err(AppendError::from)?)?;
    }
    Ok(store)
}
