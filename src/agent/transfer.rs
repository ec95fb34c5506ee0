//! Moving events and cursors from one channel to another.

use std::task::{Poll, Waker};
use std::time::Duration;

use anyhow::{Context, bail};

use crate::channel::signal::block_on;
use crate::channel::{Chain, Channel, Cursors, Seq, Take, Ticket, record};
use crate::event::EventBatch;
use crate::route::cursor_names;
use crate::sink::commits::cost_of;

/// How much is put before its takes are committed.
const ROUND_BYTES: usize = 16 << 20;
/// How long a put may take. A channel that keeps its events elsewhere may never answer.
const PUT_LIMIT: Duration = Duration::from_secs(60);
/// The cursors of sources and sinks. Any others concern the channel's own files.
const COMPONENT_CURSORS: [&str; 2] = [cursor_names::SOURCES, cursor_names::SINKS];

pub(super) fn cursors_of(channel: &Channel) -> anyhow::Result<Cursors> {
    Ok(channel.chain()?.cursors("")?)
}

/// Makes sources and sinks go on in `to` from where `cursors` say.
pub(super) fn set_cursors(to: &Channel, cursors: &Cursors) -> anyhow::Result<()> {
    let is_wanted = |name: &str| COMPONENT_CURSORS.iter().any(|kind| name.starts_with(kind));
    let mut wanted = cursors
        .iter()
        .filter(|(name, _)| is_wanted(name))
        .peekable();
    if wanted.peek().is_none() {
        return Ok(());
    }
    let chain = to.chain()?;
    let stale = chain.cursors(cursor_names::SOURCES)?;
    let mut put = chain.put();
    stale
        .iter()
        .try_for_each(|(name, _)| put.remove_cursor(name))?;
    wanted.try_for_each(|(name, value)| put.set_cursor(name, value))?;
    await_put(&put.submit()?)
}

/// Moves all the events of a memory channel, and then its cursors. After an error it has them all
/// still, and `to` must be discarded.
pub(super) fn move_at_once(from: &Channel, to: &Channel) -> anyhow::Result<()> {
    let mut mover = Mover::new(from, to, None)?;
    mover.put(usize::MAX)?;
    (mover.round.iter()).try_for_each(|(ticket, _)| await_put(ticket))?;
    set_cursors(to, &cursors_of(from)?)?;
    mover.settle()
}

/// Moves all the events of a file channel, in order, however full that makes `to`. The `cursor` in
/// `to` records how far it came, so that moving on after a crash repeats nothing.
pub(super) fn move_durably(from: &Channel, to: &Channel, cursor: &str) -> anyhow::Result<()> {
    let mut mover = Mover::new(from, to, Some(cursor))?;
    loop {
        let put = mover.put(ROUND_BYTES);
        let is_done = mover.round.is_empty();
        mover.settle().and(put)?;
        if is_done {
            return Ok(());
        }
    }
}

/// Puts all the events, which also stay in `from`. The ticket ends once `to` has them.
#[cfg(feature = "kafka")]
pub(super) fn start_copying(from: &Channel, to: &Channel) -> anyhow::Result<Ticket> {
    let mut mover = Mover::new(from, to, None)?;
    mover.put(usize::MAX)?;
    Ok(mover.round.pop().map_or_else(Ticket::done, |it| it.0))
}

struct Mover<'a> {
    takes: Chain,
    puts: Chain,
    batch_events: usize,
    cursor: Option<&'a str>,
    /// An earlier attempt moved the events before this.
    moved_before: Seq,
    round: Vec<(Ticket, Take)>,
}

impl<'a> Mover<'a> {
    fn new(from: &Channel, to: &Channel, cursor: Option<&'a str>) -> anyhow::Result<Self> {
        let stored = cursor.map(|name| to.cursor(name)).transpose()?.flatten();
        let capacity = |channel: &Channel| channel.limits().transaction_capacity;
        Ok(Self {
            takes: from.chain()?,
            puts: to.chain()?,
            batch_events: capacity(from).min(capacity(to)),
            cursor,
            moved_before: record::deserialize(&stored.unwrap_or_default()).unwrap_or_default(),
            round: Vec::new(),
        })
    }

    fn put(&mut self, most_bytes: usize) -> anyhow::Result<()> {
        let mut bytes = 0;
        while bytes < most_bytes {
            let mut take = self.takes.take();
            let events = take.take(self.batch_events)?;
            let Some((_, last)) = events.spans().last() else {
                break;
            };
            let new = events
                .numbered()
                .filter(|(seq, _)| *seq >= self.moved_before);
            let mut put = self.puts.put();
            put.ignore_capacity();
            put.put_batch(new.map(|(_, event)| event).collect::<EventBatch>())?;
            if let Some(name) = self.cursor {
                put.set_cursor(name, record::serialize(&last.end.max(self.moved_before)))?;
            }
            self.round.push((put.submit()?, take));
            bytes += cost_of(&events);
        }
        Ok(())
    }

    /// Commits the takes whose puts succeed.
    fn settle(&mut self) -> anyhow::Result<()> {
        let mut last = None;
        for (ticket, take) in self.round.drain(..) {
            await_put(&ticket)?;
            last = Some(take.submit()?);
        }
        Ok(last.map_or(Ok(()), |ticket| ticket.wait())?)
    }
}

pub(super) fn await_put(ticket: &Ticket) -> anyhow::Result<()> {
    let attempt = |waker: &Waker| ticket.poll_done(waker);
    match block_on(PUT_LIMIT, None, attempt, Poll::is_ready) {
        Poll::Ready(result) => result.context("cannot store the events"),
        Poll::Pending => bail!("the channel takes no events"),
    }
}
