//! Putting the generations of a log in order. Names decide where they can, since clocks step and
//! compressing a file may give it a new time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::names::{Name, Relation, is_archive};
use super::reconcile::File;

/// Whether a log's later generations get higher numbers, as with Log4j 2, or lower ones, as with
/// logrotate. Dates always rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Numbering {
    pub counts_up: Option<bool>,
}

impl Numbering {
    /// Goes by the majority of `pairs`, each an earlier generation and a later one.
    pub fn learn<'a>(&mut self, pairs: impl Iterator<Item = (&'a Name, &'a Name)>) {
        let votes = pairs
            .filter(|it| !it.0.ends_in_date)
            .filter_map(|(earlier, later)| last_number_rises(earlier, later));
        let votes: i32 = votes.map(|rises| if rises { 1 } else { -1 }).sum();
        self.counts_up = (votes != 0 && !fail_point!("follow/learn-direction"))
            .then_some(votes > 0)
            .or(self.counts_up);
    }

    /// Whether the names alone show that `file` is a later generation than `other`.
    pub fn is_later(self, file: &Name, other: &Name) -> bool {
        match last_number_rises(other, file) {
            Some(rises) if file.ends_in_date => rises,
            Some(rises) => Some(rises) == self.counts_up,
            None => {
                file.series == other.series
                    && file.numbers.first() >= Some(&1970)
                    && file.numbers > other.numbers
            }
        }
    }

    /// The indices of `files`, oldest first. Only the time of one that `has_lines` says anything.
    pub fn sort(self, files: &[File], has_lines: impl Fn(usize) -> bool) -> Vec<usize> {
        let rank = |name: &Name| match name.relation {
            Relation::Current => 3,
            Relation::Unrelated => 2,
            _ => u8::from(name.is_temporary),
        };
        let mut order: Vec<_> = (0..files.len()).collect();
        order.sort_by_key(|&at| (rank(&files[at].name), files[at].stamp.modified_nanos));
        // The files of a series then share out their places by number.
        let mut series: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (place, name) in order.iter().map(|&at| &files[at].name).enumerate() {
            if let [first @ .., _] = &name.numbers[..] {
                // `01-02-2027` may be in January or in February.
                let day = first.first().is_some_and(|n| *n < 1970).then_some(first);
                series.entry((name.series, day)).or_default().push(place);
            }
        }
        for places in series.values() {
            let mut members: Vec<_> = places.iter().map(|&place| order[place]).collect();
            let counts_up = self.counts_up(files, &members, &has_lines);
            members.sort_by_key(|&at| {
                let (last, first) = files[at].name.numbers.split_last()?;
                Some((first, if counts_up { *last } else { !*last }))
            });
            for (&place, member) in places.iter().zip(members) {
                if !fail_point!("follow/order-by-number") {
                    order[place] = member;
                }
            }
        }
        order
    }

    /// `members` are of one series, by their times. Those only count while nothing was learned.
    fn counts_up(
        mut self,
        files: &[File],
        members: &[usize],
        has_lines: impl Fn(usize) -> bool,
    ) -> bool {
        let is_dated = files[members[0]].name.ends_in_date;
        if self.counts_up.is_none() && !is_dated {
            let mut members = members.to_vec();
            members.retain(|&at| has_lines(at) && files[at].stamp.len > 0);
            // A rotator compresses the older files, and may give them new times.
            let pairs = members.windows(2).filter_map(|pair| {
                let (first, second) = (&files[pair[0]], &files[pair[1]]);
                match (is_archive(&first.path), is_archive(&second.path)) {
                    (false, true) => Some((&second.name, &first.name)),
                    (a, b)
                        if a == b && first.stamp.modified_nanos == second.stamp.modified_nanos =>
                    {
                        None
                    }
                    _ => Some((&first.name, &second.name)),
                }
            });
            self.learn(pairs);
        }
        is_dated || self.counts_up == Some(true)
    }
}

/// `None` unless the names differ in their last number alone.
fn last_number_rises(from: &Name, to: &Name) -> Option<bool> {
    let ((a, rest_a), (b, rest_b)) = (from.numbers.split_last()?, to.numbers.split_last()?);
    (from.series == to.series && rest_a == rest_b && a != b).then_some(a < b)
}
