//! Choosing some of a channel's events by header, sequence number and count.

use std::ops::{ControlFlow, Range};

use penstock::channel::inspect::{Found, Inspector};
use penstock::channel::{Damage, SeqSet};
use penstock::internal::flume::file_channel::Backlog;
use penstock::{EventRef, Seq};

#[derive(clap::Args)]
#[group(id = "selection")]
pub struct Selection {
    /// Only events with this header, and with this value if one is given; repeat to require several
    #[arg(long, value_name = "NAME[=VALUE]")]
    header: Vec<String>,

    /// Only events from this sequence number on
    #[arg(long, value_name = "SEQ")]
    from: Option<u64>,

    /// Only events up to and including this sequence number
    #[arg(long, value_name = "SEQ")]
    to: Option<u64>,

    /// At most this many events
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
}

impl Selection {
    /// Leaves what is still to be chosen after `events` events, of which `last` was the last.
    pub fn go_on_after(&mut self, last: Option<Seq>, events: u64) {
        self.from = last.map(|last| (last + 1).0).or(self.from);
        self.count = self.count.map(|count| count.saturating_sub(events));
    }

    /// Calls `visit` with each chosen event, in order, until it breaks. Damage in the chosen range
    /// is logged and returned.
    pub fn for_each(
        &self,
        inspector: &Inspector,
        mut visit: impl FnMut(Seq, EventRef<'_>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<Vec<Damage>> {
        let is_chosen = self.header_filter();
        let (mut left, mut damage) = (self.count.unwrap_or(u64::MAX), Vec::new());
        let mut found = inspector.events(SeqSet::from_iter([self.range()]));
        while left > 0
            && let Some(found) = found.next().transpose()?
        {
            match found {
                Found::Events(events) => {
                    for (seq, event) in events.numbered().filter(|(_, event)| is_chosen(event)) {
                        left -= 1;
                        if visit(seq, event)?.is_break() || left == 0 {
                            return Ok(damage);
                        }
                    }
                }
                Found::Damage(found) => {
                    tracing::warn!("{found}");
                    damage.push(found);
                }
            }
        }
        Ok(damage)
    }

    /// The same for Flume's events, which are numbered from 0 at the head of its queue.
    pub fn for_each_of_flumes(
        &self,
        backlog: &Backlog,
        mut visit: impl FnMut(Seq, EventRef<'_>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<()> {
        let (range, is_chosen) = (self.range(), self.header_filter());
        let mut left = self.count.unwrap_or(u64::MAX);
        backlog.for_each(
            |index, _| range.contains(&Seq(index)),
            |index, event| {
                if left == 0 {
                    return Ok(ControlFlow::Break(()));
                }
                if !is_chosen(&event) {
                    return Ok(ControlFlow::Continue(()));
                }
                left -= 1;
                visit(Seq(index), event)
            },
        )
    }

    fn range(&self) -> Range<Seq> {
        Seq(self.from.unwrap_or(0))..Seq(self.to.unwrap_or(u64::MAX)) + 1
    }

    fn header_filter(&self) -> impl Fn(&EventRef) -> bool {
        let headers: Vec<_> = self
            .header
            .iter()
            .map(|filter| split_filter(filter))
            .collect();
        move |event| {
            headers.iter().all(|(name, wanted)| {
                let value = event.headers.get_bytes(name);
                value.is_some_and(|value| wanted.is_none_or(|wanted| wanted.as_bytes() == value))
            })
        }
    }
}

fn split_filter(filter: &str) -> (&str, Option<&str>) {
    filter
        .split_once('=')
        .map_or((filter, None), |(name, value)| (name, Some(value)))
}
