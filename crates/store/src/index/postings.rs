//! The positions that a selector picks, as unions and intersections of lists.

use super::{Cursor, Kind, View};
use crate::{Direction, Selector, StorageError};

/// A list this many times longer than the shortest costs more to intersect with than the events cost to read.
const TOO_COMMON: u64 = 64;

/// An intersection of unions. With no unions, it is every position.
pub(crate) struct Postings(Vec<Union>);

struct Union(Vec<Cursor>);

impl Postings {
    /// Exactly the positions that `selector` matches.
    pub fn exact(view: &impl View, selector: &Selector) -> Result<Self, StorageError> {
        let union = |groups: &[(Kind, &[String])]| {
            let terms = groups.iter().flat_map(|(kind, names)| names.iter().map(|name| (*kind, name)));
            let cursors = terms.map(|(kind, name)| Cursor::open(view, view.hasher().term(kind, name)));
            cursors.collect::<Result<_, _>>().map(Union)
        };
        let mut unions = vec![
            union(&[
                (Kind::Stream, &selector.streams),
                (Kind::Category, &selector.categories),
                (Kind::Tombstones, &selector.categories),
            ])?,
            union(&[(Kind::Type, &selector.types)])?,
            union(&[(Kind::Correlation, selector.correlation.as_slice())])?,
        ];
        for tag in selector.tags.chunks(1) {
            unions.push(union(&[(Kind::Tag, tag)])?);
        }
        unions.retain(|union| !union.0.is_empty());
        unions.sort_by_key(Union::len);
        Ok(Self(unions))
    }

    /// At least the positions that `selector` matches, for a reader that will check the events themselves.
    pub fn covering(view: &impl View, selector: &Selector) -> Result<Self, StorageError> {
        let mut unions = Self::exact(view, selector)?.0;
        let shortest = unions.first().map_or(0, Union::len);
        unions.retain(|union| union.len() <= shortest * TOO_COMMON);
        Ok(Self(unions))
    }

    pub fn is_everything(&self) -> bool {
        self.0.is_empty()
    }

    /// It has no more positions than this.
    pub fn most(&self) -> u64 {
        self.0.first().map_or(u64::MAX, Union::len)
    }

    /// The nearest position in `direction`, starting with `from` itself.
    pub fn seek(
        &mut self,
        view: &impl View,
        mut from: u64,
        direction: Direction,
    ) -> Result<Option<u64>, StorageError> {
        let (mut agreed, mut turn) = (0, 0);
        while agreed < self.0.len() {
            let Some(found) = self.0[turn].seek(view, from, direction)? else { return Ok(None) };
            agreed = if found == from { agreed + 1 } else { 1 };
            from = found;
            turn = (turn + 1) % self.0.len();
        }
        Ok(Some(from))
    }
}

impl Union {
    fn len(&self) -> u64 {
        self.0.iter().map(|cursor| cursor.list.len()).sum()
    }

    fn seek(
        &mut self,
        view: &impl View,
        from: u64,
        direction: Direction,
    ) -> Result<Option<u64>, StorageError> {
        let mut nearest: Option<u64> = None;
        for cursor in &mut self.0 {
            let entry = match direction {
                Direction::Forwards => Some(cursor.rank(view, from)?).filter(|n| *n < cursor.list.len()),
                Direction::Backwards => cursor.rank(view, from + 1)?.checked_sub(1),
            };
            if let Some(entry) = entry {
                let found = cursor.entry(view, entry)?.position;
                nearest =
                    nearest.filter(|nearest| nearest.abs_diff(from) < found.abs_diff(from)).or(Some(found));
            }
        }
        Ok(nearest)
    }
}
