//! A group's settings and figures as clients read them. They parse the positions out of text.

use std::time::Duration;

use annals_consumers::{Begin, GroupInfo, MemberInfo, State};

use super::ALL;
use super::settings::STRATEGIES;
use crate::proto::groups::{Connection, Info, Measurement};

const SHARES: [(&str, f64); 13] = [
    ("Fastest", 0.0),
    ("Quintile 1", 0.2),
    ("Quintile 2", 0.4),
    ("Median", 0.5),
    ("Quintile 3", 0.6),
    ("Quintile 4", 0.8),
    ("90%", 0.9),
    ("95%", 0.95),
    ("99%", 0.99),
    ("99.5%", 0.995),
    ("99.9%", 0.999),
    ("Quintile 5", 1.0),
    ("Highest", 1.0),
];

pub fn of(GroupInfo { stream, group, status, settings, checkpoint, last, counts }: GroupInfo) -> Info {
    let is_log = stream == ALL;
    let place = |number: i64| if is_log { format!("C:{number}/P:{number}") } else { number.to_string() };
    let known = |number: Option<u64>| number.map(|number| place(number.cast_signed())).unwrap_or_default();
    let state = match (status.state, counts.live) {
        (State::Paused, _) => "Paused",
        (State::Faulted, _) => "Faulted",
        (State::Running, true) | (State::Completed, _) => "Live",
        (State::Running, false) => "Behind",
    };
    let [live_buffer, history_buffer, read_batch] = settings.buffers.map(int);
    Info {
        status: if counts.replaying { format!("ReplayingParkedMessages, {state}") } else { state.to_owned() },
        per_second: int(counts.per_second),
        sent: counts.sent.cast_signed(),
        recently: counts.recently.cast_signed(),
        checkpoint: known(checkpoint),
        last: known(last),
        resolve_links: settings.resolve_links,
        start: place(match settings.start {
            Begin::Beginning => 0,
            Begin::At(number) => number.cast_signed(),
            Begin::End => -1,
        }),
        timeout_ms: int(settings.timeout_ms),
        extra_statistics: settings.extra_statistics,
        retries: int(settings.retries),
        live_buffer,
        history_buffer,
        read_batch,
        checkpoint_after_ms: int(settings.checkpoint_after_ms),
        checkpoint_min: int(settings.checkpoint_min),
        checkpoint_max: int(settings.checkpoint_max),
        buffered_behind: if counts.live { 0 } else { int(counts.buffered) },
        buffered_live: if counts.live { counts.buffered as i64 } else { 0 },
        retrying: int(counts.retrying),
        in_flight: int(counts.in_flight),
        outstanding: int(counts.in_flight),
        strategy: STRATEGIES
            .iter()
            .filter(|(_, known)| *known == settings.strategy)
            .map(|(name, _)| *name)
            .collect(),
        max_consumers: int(settings.max_consumers),
        parked: status.parked.cast_signed(),
        connections: counts.consumers.into_iter().map(connection).collect(),
        stream,
        group,
    }
}

fn connection(member: MemberInfo) -> Connection {
    let times = &member.times;
    let mean = times.iter().sum::<Duration>().checked_div(times.len() as u32).map(|mean| ("Mean", mean));
    let shares = SHARES.iter().filter_map(|(key, share)| {
        Some((*key, times[(times.len().checked_sub(1)? as f64 * share) as usize]))
    });
    let measurements = mean
        .into_iter()
        .chain(shares)
        .map(|(key, time)| Measurement { key: key.to_owned(), value: time.as_millis() as i64 });
    Connection {
        measurements: measurements.collect(),
        per_second: int(member.per_second),
        sent: member.sent.cast_signed(),
        recently: member.recently.cast_signed(),
        free: int(member.room - member.in_flight),
        in_flight: int(member.in_flight),
        from: member.from,
        user: member.user,
        name: member.name,
    }
}

fn int(value: impl TryInto<i32>) -> i32 {
    value.try_into().unwrap_or(i32::MAX)
}
