//! The ids of a saga's instances and commands, and the streams that its records are in.
//!
//! A command's id holds its instance and its step, so the event that answers it leads there with no look-up. Both are sealed with
//! the saga's secret: a keyed hash of them is the id's *seal*, and a keyed hash of the seal masks them. So one id tells nothing
//! of another, and only those who are sent a command can answer it.

use annals_consumers::CONSUMER_PREFIX;
use annals_store::{Event, Uuid};
use siphasher::sip128::SipHasher24;

use super::{SAGA, SagaSpec};

/// Together they are the 122 bits that a UUID has free.
const INSTANCE_BITS: u32 = 71;
const STEP_BITS: u32 = 15;
const SEAL_BITS: u32 = 36;
/// An instance has no more steps than this, with those that undo others.
pub(super) const STEP_PLACES: usize = 1 << STEP_BITS;

#[derive(Clone)]
pub(super) struct Ids {
    hasher: SipHasher24,
    base: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct InstanceId(u128);

fn low(bits: u32, value: u128) -> u128 {
    value & ((1 << bits) - 1)
}

impl Ids {
    pub fn new(spec: &SagaSpec) -> Self {
        let hasher = SipHasher24::new_with_key(spec.secret.as_bytes());
        Self { hasher, base: format!("{CONSUMER_PREFIX}{SAGA}-{}-{}", spec.name, spec.run) }
    }

    pub fn instance(&self, key: &str) -> InstanceId {
        InstanceId(low(INSTANCE_BITS, self.hasher.hash(key.as_bytes()).as_u128()))
    }

    pub fn command(&self, instance: InstanceId, step: usize) -> Uuid {
        let plain = instance.0 << STEP_BITS | step as u128;
        let seal = self.seal(plain);
        let bits = (plain ^ self.mask(seal)) << SEAL_BITS | seal;
        // Around the version, which is 8, and the variant.
        Uuid::from_u128(bits >> 74 << 80 | 8 << 76 | low(12, bits >> 62) << 64 | 2 << 62 | low(62, bits))
    }

    /// None unless it is a command of this saga's.
    pub fn step_of(&self, command: Uuid) -> Option<(InstanceId, usize)> {
        let whole = Some(command.as_u128()).filter(|_| command.get_version_num() == 8)?;
        let bits = whole >> 80 << 74 | low(12, whole >> 64) << 62 | low(62, whole);
        let seal = low(SEAL_BITS, bits);
        let plain = bits >> SEAL_BITS ^ self.mask(seal);
        (self.seal(plain) == seal).then(|| (InstanceId(plain >> STEP_BITS), low(STEP_BITS, plain) as usize))
    }

    /// The step whose command `event` names as its cause.
    pub fn answered_by(&self, event: &Event) -> Option<(InstanceId, usize)> {
        self.step_of(Uuid::try_parse(event.causation()?).ok()?)
    }

    pub fn stream(&self, instance: InstanceId) -> String {
        format!("{}-{:018x}", self.base, instance.0)
    }

    pub fn journal(&self) -> String {
        format!("{}-agenda", self.base)
    }

    fn seal(&self, plain: u128) -> u128 {
        low(SEAL_BITS, self.hash(0xfe, plain))
    }

    fn mask(&self, seal: u128) -> u128 {
        low(INSTANCE_BITS + STEP_BITS, self.hash(0xff, seal))
    }

    /// No key has a `purpose` among its bytes, since those are not UTF-8.
    fn hash(&self, purpose: u8, value: u128) -> u128 {
        self.hasher.hash(&(u128::from(purpose) << 120 | value).to_le_bytes()).as_u128()
    }
}
