//! The aggregates and sagas among the definitions.

use annals_workflows::{AggregateSpec, SagaOutline, SagaSpec};

use super::record::Record;
use super::{Definitions, Kind};
use crate::Error;

pub(crate) enum Edit {
    SaveAggregate(AggregateSpec),
    SaveSaga(Box<SagaOutline>),
    Remove(Kind),
}

impl Edit {
    pub fn kind(&self) -> Kind {
        match self {
            Self::SaveAggregate(_) => Kind::Aggregate,
            Self::SaveSaga(_) => Kind::Saga,
            Self::Remove(kind) => *kind,
        }
    }
}

impl Definitions {
    pub(super) fn stored_workflow(&self, kind: Kind, name: &str) -> Option<Record> {
        match kind {
            Kind::Saga => self.workflows.saga(name).ok().map(|saga| Record::Saga(saga.spec().clone().into())),
            _ => self
                .workflows
                .aggregate(name)
                .ok()
                .map(|aggregate| Record::Aggregate(aggregate.spec().clone())),
        }
    }

    /// What it changes must have been halted.
    pub(super) fn workflow_record(&self, name: String, edit: Edit, number: u64) -> Result<Record, Error> {
        Ok(match edit {
            Edit::SaveAggregate(spec) => Record::Aggregate(spec),
            Edit::SaveSaga(outline) => Record::Saga(Box::new(match self.workflows.saga(&name) {
                Ok(old) => old.changed(*outline)?,
                Err(_) => SagaSpec::new(*outline, number, self.store.head()),
            })),
            Edit::Remove(kind) => Record::Removed { kind: kind.name().to_owned(), name },
        })
    }
}
