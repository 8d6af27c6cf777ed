//! Drives a fold, which lives on its script's thread, from outside.

use std::sync::Arc;

use annals_script::{Lost, ScriptError, Worker};
use annals_store::{Append, Event, ReadError};

use crate::Spec;
use crate::fields::FIELDS;
use crate::fold::Fold;
use crate::inputs::Inputs;
use crate::keeper::Keeper;
use crate::outline::Outline;

/// Why a fold did not go on.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Stop {
    #[error(transparent)]
    Script(#[from] ScriptError),
    /// The script's thread did not come back.
    #[error("{}", .0.error)]
    Stuck(Lost),
    #[error(transparent)]
    Read(#[from] ReadError),
}

/// The outcome of one batch.
pub(crate) struct Folded {
    /// How many events it had.
    pub count: usize,
    /// Its states and output.
    pub append: Append,
    /// How many events have been emitted since the script was loaded.
    pub emitted: u64,
    pub log: Vec<String>,
    /// How many partitions are in memory.
    pub cached: usize,
}

enum Reply {
    Loaded(Outline, Inputs),
    Folded(Folded),
}

/// A failure, with the place of the event at fault if that is known.
pub(crate) type Failed = (Option<usize>, Stop);

pub(crate) struct Runner {
    /// A request with no events asks how the script has loaded.
    worker: Worker<Option<Arc<[Event]>>, Result<Reply, Failed>>,
    pub outline: Outline,
    pub inputs: Inputs,
}

/// Loads a script, to see whether it describes a projection. This blocks for as long as its top level runs.
pub fn check(spec: Spec) -> Result<(), ScriptError> {
    Runner::start(&spec.file(), Arc::new(spec), Keeper::Memory(Arc::default())).map(drop)
}

impl Runner {
    pub fn start(file: &str, spec: Arc<Spec>, keeper: Keeper) -> Result<Self, ScriptError> {
        let mut worker = Worker::start(file, &FIELDS, move |sandbox, requests| {
            let mut loaded = Fold::load(sandbox, &spec, keeper);
            requests.answer(|events: Option<Arc<[Event]>>| match (&mut loaded, events) {
                (Err(error), _) => Err((None, Stop::Script(error.clone()))),
                (Ok(fold), None) => {
                    Ok(Reply::Loaded(fold.script.outline.clone(), fold.script.inputs.clone()))
                }
                (Ok(fold), Some(events)) => fold.batch(&events).map(Reply::Folded),
            });
        })?;
        match worker.ask(None).map_err(|lost| lost.error)? {
            Ok(Reply::Loaded(outline, inputs)) => Ok(Self { worker, outline, inputs }),
            Err((_, Stop::Script(error))) => Err(error),
            _ => unreachable!("loading reads and folds nothing"),
        }
    }

    /// Handles the first of `events`. After a failure the runner is of no more use.
    pub fn fold(&mut self, events: Arc<[Event]>) -> Result<Folded, Failed> {
        folded(self.worker.ask(Some(events.clone())), &events)
    }

    pub async fn fold_async(&mut self, events: Arc<[Event]>) -> Result<Folded, Failed> {
        folded(self.worker.ask_async(Some(events.clone())).await, &events)
    }
}

fn folded(reply: Result<Result<Reply, Failed>, Lost>, events: &[Event]) -> Result<Folded, Failed> {
    match reply.map_err(|lost| (lost.among(events).0, Stop::Stuck(lost)))?? {
        Reply::Folded(folded) => Ok(folded),
        Reply::Loaded(..) => unreachable!("it was given events"),
    }
}
