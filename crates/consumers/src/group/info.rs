//! What a group shows of itself beyond its [`Status`].

use std::time::{Duration, Instant};

use serde::Serialize;

use super::Settings;
use crate::Status;

/// A group at one moment. Counts of what it has done start again when it is changed or the server restarts.
#[derive(Clone, Debug, Serialize)]
pub struct GroupInfo {
    /// The stream that it follows, or `$all`.
    pub stream: String,
    /// Its name on that stream.
    pub group: String,
    /// What every consumer shows.
    #[serde(flatten)]
    pub status: Status,
    /// How it delivers.
    pub settings: Settings,
    /// The revision or position up to which its stored checkpoint has all finished.
    pub checkpoint: Option<u64>,
    /// The last revision or position of its source.
    pub last: Option<u64>,
    /// What is under way.
    #[serde(flatten)]
    pub counts: Counts,
}

/// What a group has under way.
#[derive(Clone, Debug, Serialize)]
pub struct Counts {
    /// It has read its source to the end.
    pub live: bool,
    /// It is replaying parked events.
    pub replaying: bool,
    /// Events in memory that wait for their first delivery.
    pub buffered: usize,
    /// Events that wait for another delivery.
    pub retrying: usize,
    /// Events that have been given out and not answered.
    pub in_flight: usize,
    /// Streams that wait behind a parked event.
    pub held_streams: usize,
    /// Links that it settled by itself, and parked events that it could not replay, because the event is gone.
    pub dead_links: u64,
    /// Deliveries, retries included.
    pub sent: u64,
    /// Deliveries a second, between the last two looks at this that were a second or more apart.
    pub per_second: u64,
    /// Deliveries in that time.
    pub recently: u64,
    /// Its connected consumers.
    pub consumers: Vec<MemberInfo>,
}

/// One of a group's consumers.
#[derive(Clone, Debug, Serialize)]
pub struct MemberInfo {
    /// What it calls its connection.
    pub name: String,
    /// Its login.
    pub user: String,
    /// Its address.
    pub from: String,
    /// How many unanswered events it may have.
    pub room: usize,
    /// How many it has.
    pub in_flight: usize,
    /// Deliveries to it.
    pub sent: u64,
    /// As for the group.
    pub per_second: u64,
    /// As for the group.
    pub recently: u64,
    /// With `extra_statistics`, its recent times from delivery to acknowledgement, shortest first.
    #[serde(skip)]
    pub times: Vec<Duration>,
}

/// A count whose rate is worked out only when it is asked for, so that an idle group needs no timer.
pub(super) struct Rate {
    pub total: u64,
    mark: (Instant, u64),
    last: (u64, u64),
}

impl Default for Rate {
    fn default() -> Self {
        Self { total: 0, mark: (Instant::now(), 0), last: (0, 0) }
    }
}

impl Rate {
    /// The count a second, and the count that this is taken over.
    pub fn measure(&mut self) -> (u64, u64) {
        let (seconds, count) = (self.mark.0.elapsed().as_secs_f64(), self.total - self.mark.1);
        if seconds >= 1.0 {
            (self.mark, self.last) = ((Instant::now(), self.total), ((count as f64 / seconds) as u64, count));
        }
        self.last
    }
}
