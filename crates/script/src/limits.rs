//! What a script may use. Times are processor time, so a busy machine faults no script.

use std::time::Duration;

/// Bytes in a script.
pub const SCRIPT_BYTES: usize = 1 << 20;

/// The time for a script's top level.
pub const LOAD_TIME: Duration = Duration::from_millis(500);

/// The usual time for one call of a script's function.
pub const CALL_TIME: Duration = Duration::from_millis(250);

/// The most that a call can be allowed. It is also the time for saving or restoring one value.
pub const LONGEST_CALL_TIME: Duration = Duration::from_secs(10);

/// How long past its limit, by the wall clock, a call is waited for when it is in a built-in function.
pub const OVERRUN: Duration = Duration::from_secs(5);

/// Bytes in a script's heap.
pub const MEMORY_BYTES: usize = 256 << 20;

/// Bytes in a script's stack.
pub const STACK_BYTES: usize = 2 << 20;

/// Bytes in a value as JSON.
pub const VALUE_BYTES: usize = 16 << 20;

/// Fields that a script may add to an event that it is given.
pub const EVENT_FIELDS: usize = 64;

/// Handlers in a definition that is a module.
pub const HANDLERS: usize = 10_000;
