//! The time and the random numbers that a script sees. Both follow from the event that it is handling.

use std::cell::Cell;
use std::rc::Rc;

use annals_store::{Timestamp, Uuid};
use rquickjs::{Ctx, Function, Result};

use crate::sandbox::evaluate;

/// Before the first event, it is the start of 1970.
#[derive(Default)]
pub(crate) struct Clock {
    milliseconds: Cell<i64>,
    random: Cell<u64>,
}

impl Clock {
    pub fn install(ctx: &Ctx<'_>) -> Result<Rc<Self>> {
        let clock = Rc::new(Self::default());
        let (for_time, for_random) = (clock.clone(), clock.clone());
        let now = Function::new(ctx.clone(), move || for_time.milliseconds.get() as f64)?;
        let random = Function::new(ctx.clone(), move || for_random.next_random())?;
        evaluate::<Function>(ctx, "clock.js", include_str!("clock.js"))?.call::<_, ()>((now, random))?;
        Ok(clock)
    }

    #[inline]
    pub fn set(&self, time: Timestamp, seed: Uuid) {
        let (high, low) = seed.as_u64_pair();
        self.milliseconds.set(time.as_millisecond());
        self.random.set(high.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ low);
    }

    /// SplitMix64. It is written out because stored results depend on it, and a library may change its sequence.
    fn next_random(&self) -> f64 {
        let mut bits = self.random.get().wrapping_add(0x9e37_79b9_7f4a_7c15);
        self.random.set(bits);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((bits ^ (bits >> 31)) >> 11) as f64 / (1_u64 << 53) as f64
    }
}
