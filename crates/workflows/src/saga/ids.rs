//! The ids of a saga's instances and commands, and the streams that its records are in.
//!
//! A command's id is its instance's with the step's number in the last two bytes, and each starts with four bytes of the
//! saga's. So the event that answers a command leads to its step with no look-up.

use annals_consumers::CONSUMER_PREFIX;
use annals_store::{Event, Uuid};

use super::{SAGA, SagaSpec};

#[derive(Clone)]
pub(super) struct Ids {
    salt: Uuid,
    base: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct InstanceId(u128);

impl Ids {
    pub fn new(spec: &SagaSpec) -> Self {
        Self { salt: spec.salt, base: format!("{CONSUMER_PREFIX}{SAGA}-{}-{}", spec.name, spec.run) }
    }

    pub fn instance(&self, key: &str) -> InstanceId {
        let mut bytes = Uuid::new_v5(&self.salt, key.as_bytes()).into_bytes();
        bytes[..4].copy_from_slice(&self.salt.as_bytes()[..4]);
        step_of(Uuid::from_bytes(bytes)).0
    }

    /// The command of this saga's that `event` names as its cause.
    pub fn answered_by(&self, event: &Event) -> Option<Uuid> {
        Uuid::try_parse(event.causation()?).ok().filter(|id| id.as_bytes()[..4] == self.salt.as_bytes()[..4])
    }

    pub fn stream(&self, instance: InstanceId) -> String {
        format!("{}-{:020x}", self.base, (instance.0 >> 16) & ((1 << 80) - 1))
    }

    pub fn journal(&self) -> String {
        format!("{}-agenda", self.base)
    }
}

impl InstanceId {
    pub fn command(self, step: usize) -> Uuid {
        Uuid::from_u128(self.0 | u128::from(u16::try_from(step).expect("steps are limited")))
    }
}

pub(super) fn step_of(command: Uuid) -> (InstanceId, usize) {
    (InstanceId(command.as_u128() & !0xffff), usize::from(command.as_u128() as u16))
}
