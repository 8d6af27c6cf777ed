//! The one runtime for whatever follows the log. It reads in batches, commits progress, retries with backoff,
//! parks what keeps failing, and lets an operator pause, resume, replay and reset each [`Consumer`].
//!
//! Progress commits with its effect, in one of three ways:
//!
//! | The effect is | The checkpoint is | Each event takes effect | Use |
//! |---|---|---|---|
//! | Events in this log | In the same append | Once | A [`Handler`], with [`Checkpointing::InLog`] |
//! | Rows in a database | In the same transaction | Once | A [`Handler`], with [`Checkpointing::InTarget`] |
//! | Remote | Behind the oldest unacknowledged event | At least once | A [`Group`], or a [`Remote`] |

mod backoff;
mod consumer;
mod deliveries;
mod group;
mod handler;
mod intake;
mod ledger;
mod pattern;
mod registry;
mod source;
mod uptake;

pub use backoff::Backoff;
pub use consumer::{Consumer, Control, ControlError, State, Status, WaitError};
pub use deliveries::{Delivery, History, Outcome, Positions};
pub use group::{
    Begin, Counts, Group, GroupError, GroupId, GroupInfo, Groups, Joining, Member, MemberInfo, Message,
    Remote, RemotePlan, Settings, Strategy, Ticket, Verdict,
};
pub use handler::{Batch, Checkpointing, Failure, Handler, Plan, WhenExhausted, blocking};
pub use intake::{Desk, Inflow};
pub use ledger::{CONSUMER_PREFIX, Mark, Parked, owns_stream};
pub use pattern::{Filter, Pattern, PatternError, Subject};
pub use registry::Consumers;
pub use source::{Sieve, Source};
pub use uptake::Uptake;
