//! Walks the log for what any of its selectors picks, a page at a time.

use std::ops::Range;
use std::sync::Arc;

use super::links;
use super::options::Period;
use super::visible::Visible;
use crate::index::Postings;
use crate::store::Shared;
use crate::{Direction, Event, Position, Selector, StorageError};

/// How many blocks of the wrong time one page may pass over before it gives others a turn.
const SKIPS: usize = 1024;

pub(super) struct LogWalk {
    selectors: Arc<[Selector]>,
    /// One for each selector.
    postings: Vec<Postings>,
    period: Period,
    /// Later events are shown even if they are hidden by now, because a follower was there to see them.
    followed_from: Position,
}

impl LogWalk {
    pub fn new(
        shared: &Shared,
        selectors: Arc<[Selector]>,
        period: Period,
        followed_from: Position,
    ) -> Result<Self, StorageError> {
        let postings = selectors.iter().map(|selector| Postings::covering(&*shared.index, selector));
        Ok(Self { postings: postings.collect::<Result<_, _>>()?, selectors, period, followed_from })
    }

    /// The whole log has no more events for it than this.
    pub fn most(&self) -> u64 {
        self.postings.iter().map(Postings::most).fold(0, u64::saturating_add)
    }

    /// Looks at up to `most` events of `positions`, takes all that it passed out of that range, and returns
    /// those that the selector picks, which may be none.
    pub fn read(
        &mut self,
        shared: &Shared,
        positions: &mut Range<u64>,
        direction: Direction,
        most: usize,
        resolve_links: bool,
    ) -> Result<Vec<Event>, StorageError> {
        let mut rest = positions.clone();
        let candidates = self.candidates(shared, &mut rest, direction, most)?;
        let mut events =
            if candidates.is_empty() { Vec::new() } else { shared.segments.read(&candidates)? };
        let mut cut_at = events.last().filter(|_| events.len() < candidates.len()).map(Event::position);

        let mut visible = Visible::new(shared);
        let mut failure = Ok(());
        events.retain(|event| {
            let picks = |(selector, postings): (&Selector, &Postings)| {
                (selector.system || !event.is_system())
                    && (postings.is_everything() || selector.matches(event))
                    && (selector.hidden
                        || event.position() > self.followed_from
                        || visible.includes(event).unwrap_or_else(|error| {
                            failure = Err(error);
                            false
                        }))
            };
            !event.is_unlisted() && self.selectors.iter().zip(&self.postings).any(picks)
        });
        failure?;

        if resolve_links {
            let picked = events.len();
            links::resolve(shared, &mut events)?;
            cut_at = events.last().filter(|_| events.len() < picked).map(Event::position).or(cut_at);
        }
        match cut_at {
            Some(position) => direction.pass(position.0, positions),
            None => *positions = rest,
        }
        Ok(events)
    }

    fn candidates(
        &mut self,
        shared: &Shared,
        rest: &mut Range<u64>,
        direction: Direction,
        most: usize,
    ) -> Result<Vec<u64>, StorageError> {
        let mut candidates = Vec::with_capacity(most.min((rest.end - rest.start) as usize));
        let mut of_the_right_time = if self.period.is_bounded() { 0..0 } else { rest.clone() };
        let mut skips = 0;
        while !rest.is_empty() && candidates.len() < most && skips < SKIPS {
            let (from, mut found) = (direction.first_of(rest), None::<u64>);
            for postings in &mut self.postings {
                let own = postings.seek(&*shared.index, from, direction)?;
                found = found.into_iter().chain(own).min_by_key(|position| position.abs_diff(from));
            }
            let Some(position) = found.filter(|position| rest.contains(position)) else {
                rest.start = rest.end;
                break;
            };
            if !of_the_right_time.contains(&position) {
                let (block, earliest, latest) = shared.segments.times_around(position)?;
                if !self.period.may_overlap(earliest, latest) {
                    let passed = block.start.max(rest.start)..block.end.min(rest.end);
                    direction.pass(direction.reversed().first_of(&passed), rest);
                    skips += 1;
                    continue;
                }
                of_the_right_time = block;
            }
            candidates.push(position);
            direction.pass(position, rest);
        }
        Ok(candidates)
    }
}
