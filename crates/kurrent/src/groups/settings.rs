//! A group's settings as a client sends them. It sends every value, so the server has no defaults here.

use annals_consumers::{Begin, GroupError, GroupId, Settings, Strategy};
use tonic::Status;

use super::ALL;
use crate::proto::groups::create_options::Source;
use crate::proto::groups::group_settings::{CheckpointAfter, Timeout};
use crate::proto::groups::{CreateOptions, GroupSettings, log_source};
use crate::read::Point;
use crate::wire::{self, required};
use crate::{errors, filter};

/// The first three are in the order of their numbers.
pub const STRATEGIES: [(&str, Strategy); 4] = [
    ("DispatchToSingle", Strategy::DispatchToSingle),
    ("RoundRobin", Strategy::RoundRobin),
    ("Pinned", Strategy::Pinned),
    ("PinnedByCorrelation", Strategy::PinnedByCorrelation),
];
const TICKS_PER_MS: i64 = 10_000;

pub fn parse(options: CreateOptions) -> Result<(GroupId, Settings), Status> {
    let given = required(options.settings, "settings")?;
    let (stream, start, filter) = match options.source {
        Some(Source::Stream(start)) => {
            (wire::stream_name(&start.stream)?.to_owned(), Point::of_stream(&start)?, None)
        }
        None => (wire::stream_name(&options.old_stream)?.to_owned(), Point::at(given.old_start), None),
        Some(Source::All(log)) => {
            let start = match required(log.at, "start position")? {
                log_source::At::Start(()) => Point::Start,
                log_source::At::Position(position) => Point::at(position.commit),
                log_source::At::End(()) => Point::End,
            };
            let filter = match log.filtering {
                Some(log_source::Filtering::Filter(options)) => Some(filter::pattern(options.subject)?),
                _ => None,
            };
            (ALL.to_owned(), start, filter)
        }
    };
    let id = GroupId { stream, group: options.group };
    let start = match start {
        Point::Start => Begin::Beginning,
        Point::At(number) => Begin::At(number),
        Point::End => Begin::End,
    };
    match settings(given) {
        Ok(settings) => Ok((id, Settings { start, filter, ..settings })),
        Err(cause) => Err(errors::failed(GroupError::Invalid { id, cause })),
    }
}

fn settings(given: GroupSettings) -> Result<Settings, String> {
    let count = |what: &str, value: i64| match value {
        ..0 => Err(format!("its {what} is negative")),
        _ => Ok(value.min(i32::MAX.into()) as u32),
    };
    let strategy = match &*given.strategy_name {
        "" => STRATEGIES[..3].get(given.strategy_number as usize),
        name => STRATEGIES.iter().find(|(known, _)| *known == name),
    };
    let names = STRATEGIES.map(|(name, _)| name).join(", ");
    let timeout = given.timeout.map_or(0, |timeout| match timeout {
        Timeout::TimeoutMs(ms) => ms.into(),
        Timeout::TimeoutTicks(ticks) => ticks / TICKS_PER_MS,
    });
    let checkpoint_after = given.checkpoint_after.map_or(0, |after| match after {
        CheckpointAfter::CheckpointAfterMs(ms) => ms.into(),
        CheckpointAfter::CheckpointAfterTicks(ticks) => ticks / TICKS_PER_MS,
    });
    if given.read_batch >= given.history_buffer {
        return Err("its read batch size must be smaller than its history buffer size".to_owned());
    }
    Ok(Settings {
        resolve_links: given.resolve_links,
        strategy: strategy.ok_or_else(|| format!("its strategy is not one of {names}"))?.1,
        timeout_ms: count("message timeout", timeout)?,
        retries: count("retry count", given.retries.into())?,
        checkpoint_after_ms: count("checkpoint interval", checkpoint_after)?,
        checkpoint_min: count("least checkpoint count", given.checkpoint_min.into())?,
        checkpoint_max: count("greatest checkpoint count", given.checkpoint_max.into())?,
        max_consumers: count("subscriber count", given.max_consumers.into())?,
        extra_statistics: given.extra_statistics,
        buffers: [
            count("live buffer size", given.live_buffer.into())?,
            count("history buffer size", given.history_buffer.into())?,
            count("read batch size", given.read_batch.into())?,
        ],
        ..Settings::default()
    })
}
