//! The threads that serve connections. Each has a runtime of its own and keeps its connections for life.
//!
//! A request here takes microseconds, so waking another thread to share it, as a work-stealing runtime does,
//! costs more than the request.

use std::num::NonZero;
use std::sync::Arc;
use std::{io, thread};

use tokio::runtime::{Builder, Runtime};

pub struct Workers(Vec<Worker>);

struct Worker {
    runtime: Runtime,
    /// Cloned by each of its connections, and so counts them.
    load: Arc<()>,
}

impl Workers {
    /// One for each core.
    pub fn start() -> io::Result<Self> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let worker = |_| {
            // Unlike the single-threaded scheduler, this one runs a task that has just been woken next. So a gRPC
            // reply is sent before the next call is begun, and the client works while the server does.
            let runtime = Builder::new_multi_thread()
                .worker_threads(1)
                .thread_name("annals-serve")
                .enable_all()
                .build()?;
            Ok(Worker { runtime, load: Arc::default() })
        };
        (0..cores).map(worker).collect::<Result<_, _>>().map(Self)
    }

    /// Runs a connection on the worker that has the fewest.
    pub fn spawn(&self, connection: impl Future<Output = ()> + Send + 'static) {
        let worker =
            self.0.iter().min_by_key(|worker| Arc::strong_count(&worker.load)).expect("there is one");
        let load = worker.load.clone();
        worker.runtime.spawn(async move {
            connection.await;
            drop(load);
        });
    }
}
