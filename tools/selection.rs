//! Choosing some of a channel's events by text, header, time, sequence number and count.

use std::ffi::OsString;
use std::ops::{ControlFlow, Range};
use std::time::SystemTime;

use penstock::channel::inspect::{Inspector, Query, Searched};
use penstock::channel::{Damage, Entry, SeqSet};
use penstock::internal::flume::file_channel::Backlog;
use penstock::internal::wording::counted;
use penstock::{EventRef, Seq};

/// What a search has come upon so far.
#[derive(Default)]
pub struct Tally {
    pub events: u64,
    pub damage: Vec<Damage>,
    /// Whether delivered events are wanted too, so that those which have gone are missed.
    pub wants_delivered: bool,
}

#[derive(clap::Args)]
#[group(id = "selection")]
pub struct Selection {
    /// Only events whose body contains this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    grep: Option<OsString>,

    /// Only events put at this time or later, such as 2h or "2026-03-01 14:00"
    #[arg(long, value_name = "TIME", value_parser = crate::time::since)]
    since: Option<SystemTime>,

    /// Only events put at this time or earlier
    #[arg(long, value_name = "TIME", value_parser = crate::time::until)]
    until: Option<SystemTime>,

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

    /// Calls `visit` with each chosen event that is undelivered, in order, until it breaks. Damage
    /// in the chosen range is logged and returned.
    pub fn for_each(
        &self,
        inspector: &Inspector,
        mut visit: impl FnMut(Seq, EventRef<'_>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<Vec<Damage>> {
        let (mut tally, queued) = (Tally::default(), inspector.ledger().queued());
        let visit = |it: Entry<'_>| visit(it.seq, it.event);
        let _ = self.search(inspector, &queued, &mut tally, visit)?;
        Ok(tally.damage)
    }

    /// The same for the events `among`, going on from `tally`. It breaks once no more is wanted.
    pub fn search(
        &self,
        inspector: &Inspector,
        among: &SeqSet,
        tally: &mut Tally,
        mut visit: impl FnMut(Entry<'_>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<ControlFlow<()>> {
        let seqs = among.within(self.range()).collect();
        let pick = |found| self.pick(found, tally, &mut visit);
        match inspector.search(&seqs, &self.query()?, pick)? {
            ControlFlow::Break(result) => result.map(ControlFlow::Break),
            ControlFlow::Continue(()) => Ok(ControlFlow::Continue(())),
        }
    }

    /// Applies what a [`Query`] cannot.
    pub fn pick(
        &self,
        found: Searched,
        tally: &mut Tally,
        mut visit: impl FnMut(Entry<'_>) -> anyhow::Result<ControlFlow<()>>,
    ) -> ControlFlow<anyhow::Result<()>> {
        let (range, is_chosen) = (self.range(), self.header_filter());
        match found {
            Searched::Events(events) => {
                let is_chosen = |it: &Entry| range.contains(&it.seq) && is_chosen(&it.event);
                for entry in events.entries().filter(is_chosen) {
                    if self.is_met(tally) {
                        break;
                    }
                    tally.events += 1;
                    match visit(entry) {
                        Ok(ControlFlow::Continue(())) => {}
                        ended => return ControlFlow::Break(ended.map(drop)),
                    }
                }
            }
            Searched::Damage(damage) => {
                tracing::warn!("{damage}");
                tally.damage.push(damage);
            }
            Searched::Gone(seqs) if tally.wants_delivered => tracing::warn!(
                "{} delivered and deleted before the search got there, from number {}",
                counted(seqs.end - seqs.start, "event was", "events were"),
                seqs.start
            ),
            _ => {}
        }
        match self.is_met(tally) {
            true => ControlFlow::Break(Ok(())),
            false => ControlFlow::Continue(()),
        }
    }

    fn is_met(&self, tally: &Tally) -> bool {
        self.count.is_some_and(|count| tally.events >= count)
    }

    /// Whether no event can be chosen that is put now, with the number `next`.
    pub fn is_past(&self, next: Seq) -> bool {
        let has_passed = |until: SystemTime| until.elapsed().is_ok_and(|it| it.as_secs() > 1);
        next >= self.range().end || self.until.is_some_and(has_passed)
    }

    pub fn query(&self) -> anyhow::Result<Query> {
        anyhow::ensure!(
            self.since
                .zip(self.until)
                .is_none_or(|(since, until)| since <= until),
            "--since is later than --until"
        );
        let mut query = Query::default();
        (query.since, query.until) = (self.since, self.until);
        query.text = self.grep.clone().unwrap_or_default().into_encoded_bytes();
        Ok(query)
    }

    /// The same for Flume's events, which are numbered from 0 at the head of its queue.
    pub fn for_each_of_flumes(
        &self,
        backlog: &Backlog,
        mut visit: impl FnMut(Seq, EventRef<'_>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<()> {
        let Query {
            since, until, text, ..
        } = self.query()?;
        anyhow::ensure!(
            since.or(until).is_none(),
            "Flume's logs do not say when an event was put"
        );
        let (range, has_headers) = (self.range(), self.header_filter());
        let text = memchr::memmem::Finder::new(&text);
        let is_chosen = |it: &EventRef| has_headers(it) && text.find(it.body).is_some();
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
