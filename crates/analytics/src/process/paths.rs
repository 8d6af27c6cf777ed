//! Picks the paths that a map shows. All of them would be a tangle in any real process.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::{Edge, Process};

/// The most paths that a map can be asked for. The time for a layout grows with their cube.
pub const MOST_PATHS: usize = 100;
/// By default a map has the commonest paths, until they carry this share of all steps or are this many.
const USUAL_SHARE: f64 = 0.95;
const USUAL_PATHS: usize = 18;
/// A process with no more paths than this is shown whole.
const FEW_PATHS: usize = 14;
const BOTTLENECKS: usize = 3;
/// Paths that are added only so that each activity has a way in and a way out.
const JOINING_PATHS: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place<'a> {
    Start,
    Activity(&'a str),
    End,
}

#[derive(Clone, Copy)]
pub(super) struct Path<'a> {
    pub from: Place<'a>,
    pub to: Place<'a>,
    pub count: u64,
    /// None for the way from the start and to the end.
    pub edge: Option<&'a Edge>,
    /// Its rank from 1, if it has one of the longest total waits.
    pub bottleneck: Option<usize>,
}

/// The commonest first.
pub(super) fn pick(process: &Process, wanted: Option<usize>) -> Vec<Path<'_>> {
    let all = all(process);
    let most = wanted.unwrap_or_else(|| usual_count(&all)).min(MOST_PATHS);
    let mut is_shown: Vec<_> =
        all.iter().enumerate().map(|(n, it)| n < most || it.bottleneck.is_some()).collect();
    for _ in 0..JOINING_PATHS {
        let shown = || all.iter().zip(&is_shown).filter_map(|(path, is_shown)| is_shown.then_some(path));
        let places: HashSet<_> = shown().flat_map(|path| [path.from, path.to]).collect();
        let (entered, left): (HashSet<_>, HashSet<_>) =
            shown().filter(|path| path.from != path.to).map(|path| (path.to, path.from)).unzip();
        let lacks = |place, has: &HashSet<_>| places.contains(&place) && !has.contains(&place);
        let joins = |from, to| from != to && (lacks(to, &entered) || lacks(from, &left));
        let Some(joining) = all.iter().position(|path| joins(path.from, path.to)) else { break };
        is_shown[joining] = true;
    }
    all.into_iter().zip(is_shown).filter_map(|(path, is_shown)| is_shown.then_some(path)).collect()
}

fn all(process: &Process) -> Vec<Path<'_>> {
    let ends = process.activity_counts.iter().flat_map(|it| {
        let own = Place::Activity(&it.activity);
        [(Place::Start, own, it.starts), (own, Place::End, it.ends)]
    });
    let ends = ends.map(|(from, to, count)| Path { from, to, count, edge: None, bottleneck: None });
    let edges = process.edges.iter().zip(1..).map(|(edge, rank)| Path {
        from: Place::Activity(&edge.from),
        to: Place::Activity(&edge.to),
        count: edge.count,
        edge: Some(edge),
        bottleneck: Some(rank).filter(|rank| *rank <= BOTTLENECKS && edge.waits.total_seconds > 0.0),
    });
    let mut all: Vec<_> = ends.filter(|path| path.count > 0).chain(edges).collect();
    all.sort_by_key(|path| Reverse(path.count));
    all
}

fn usual_count(all: &[Path]) -> usize {
    if all.len() <= FEW_PATHS {
        return all.len();
    }
    let (enough, mut carried) = (USUAL_SHARE * all.iter().map(|path| path.count as f64).sum::<f64>(), 0.0);
    let is_needed = |path: &&Path| {
        carried += path.count as f64;
        carried - (path.count as f64) < enough
    };
    all.iter().take(USUAL_PATHS).take_while(is_needed).count()
}
