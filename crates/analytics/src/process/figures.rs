//! Counts and waits, from sorted cases.

use std::cmp::Reverse;

use annals_store::Position;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::cases::Cases;
use super::{Activity, Edge, Process, Variant};
use crate::AnalysisError;

/// What an entry of the result costs apart from its names, with its JSON.
const ENTRY_BYTES: usize = 64;

/// Many lengths of time. A percentile that falls between two of them is interpolated.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Spread {
    pub total_seconds: f64,
    pub mean_seconds: f64,
    pub min_seconds: f64,
    pub median_seconds: f64,
    pub p95_seconds: f64,
    pub max_seconds: f64,
}

impl Spread {
    fn of(seconds: &mut [f64]) -> Option<Self> {
        let last = seconds.len().checked_sub(1)?;
        let (total_seconds, min_seconds, max_seconds) = seconds
            .iter()
            .fold((0.0, f64::MAX, 0.0), |(total, min, max), it| (total + it, it.min(min), it.max(max)));
        let mut percentile = |share: f64| {
            let rank = share * last as f64;
            let (_, low, higher) = seconds.select_nth_unstable_by(rank as usize, f64::total_cmp);
            let high = higher.iter().copied().reduce(f64::min).unwrap_or(*low);
            *low + (high - *low) * rank.fract()
        };
        let (median_seconds, p95_seconds) = (percentile(0.5), percentile(0.95));
        let mean_seconds = total_seconds / seconds.len() as f64;
        Some(Self { total_seconds, mean_seconds, min_seconds, median_seconds, p95_seconds, max_seconds })
    }
}

pub(super) fn work_out(mut cases: Cases, listed: usize, head: Position) -> Result<Process, AnalysisError> {
    let (names, mut held) = (std::mem::take(&mut cases.activities), cases.held.remove(0));
    let name = |activity: u32| &names[activity as usize];
    let activity = |name: &String| Activity { activity: name.clone(), count: 0, starts: 0, ends: 0 };
    let mut activities: Vec<_> = names.iter().map(activity).collect();
    let mut waits = HashMap::<_, Vec<f64>>::default();
    let mut variants = HashMap::<Vec<u32>, (u64, f64)>::default();
    let (mut durations, mut sequence) = (Vec::new(), Vec::new());
    for case in cases.each() {
        let (first, last) = (case[0], case[case.len() - 1]);
        activities[first.activity as usize].starts += 1;
        activities[last.activity as usize].ends += 1;
        case.iter().for_each(|step| activities[step.activity as usize].count += 1);
        for [from, to] in case.array_windows() {
            waits.entry((from.activity, to.activity)).or_default().push(to.seconds_since(*from));
        }
        let duration = last.seconds_since(first);
        durations.push(duration);
        sequence.clear();
        sequence.extend(case.iter().map(|step| step.activity));
        match variants.get_mut(&sequence) {
            Some((count, total)) => (*count, *total) = (*count + 1, *total + duration),
            None => drop(variants.insert(sequence.clone(), (1, duration))),
        }
    }

    let (different, mut variants) = (variants.len(), Vec::from_iter(variants));
    variants.sort_unstable_by(|(one, (count, _)), (other, (other_count, _))| {
        let [one, other] = [one, other].map(|sequence| sequence.iter().copied().map(name));
        other_count.cmp(count).then_with(|| one.cmp(other))
    });
    variants.truncate(listed);
    let mentioned =
        waits.keys().flat_map(|(from, to)| [from, to]).chain(variants.iter().flat_map(|it| &it.0));
    held.grow(mentioned.map(|activity| ENTRY_BYTES + 2 * name(*activity).len()).sum())?;

    let edge = |((from, to), mut waits): (_, Vec<_>)| {
        let (from, to, count) = (name(from).clone(), name(to).clone(), waits.len() as u64);
        Some(Edge { from, to, count, waits: Spread::of(&mut waits)? })
    };
    let mut edges: Vec<_> = waits.into_iter().filter_map(edge).collect();
    edges.sort_unstable_by(|one, other| {
        let longer = other.waits.total_seconds.total_cmp(&one.waits.total_seconds);
        longer.then_with(|| (other.count, &one.from, &one.to).cmp(&(one.count, &other.from, &other.to)))
    });
    activities.sort_by_cached_key(|it| (Reverse(it.count), it.activity.clone()));
    let variant = |(sequence, (cases, total)): (Vec<u32>, (u64, f64))| Variant {
        activities: sequence.into_iter().map(name).cloned().collect(),
        cases,
        mean_seconds: total / cases as f64,
    };
    Ok(Process {
        position: head.0,
        events: cases.steps.len() as u64,
        cases: durations.len() as u64,
        activities: activities.len() as u64,
        variants: different as u64,
        durations: Spread::of(&mut durations),
        activity_counts: activities,
        edges,
        variant_counts: variants.into_iter().map(variant).collect(),
    })
}
