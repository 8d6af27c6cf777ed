//! The JavaScript sandbox, on QuickJS.
//!
//! - A script reaches nothing but what its host gives it. There are no files, sockets, timers or imports.
//! - Each script has a thread and a heap of its own, and [`limits`] on time, memory and stack.
//! - A replay gives the same result. The clock is the event's `recorded`, the zone is UTC, and `Math.random` is
//!   seeded from the event's id. A value that is [saved](save) comes back as it was.

mod clock;
mod console;
mod error;
mod event;
pub mod limits;
mod meter;
mod module;
mod native;
mod parse;
mod plain;
mod sandbox;
mod upcast;
mod values;
mod watch;
mod worker;

pub use error::ScriptError;
pub use event::{EventObject, Field};
pub use meter::Aside;
pub use module::Selection;
pub use native::EVENT_FIELDS;
pub use parse::parse;
pub use sandbox::Sandbox;
pub use upcast::{UPCAST, UpcastScripts, Upcasters, upcast_types};
pub use values::{Saved, copy_if_small, restore, save, to_json};
pub use worker::{Lost, Requests, Stuck, Worker, run_once};
