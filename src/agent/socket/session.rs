//! Carrying out one client's requests on a channel.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use super::wire::{
    BATCH_BYTES, Opened, Progress, Put, REQUEST_BYTES, ReaderChoice, Reply, Request, Selector,
    Stop, Taken,
};
use crate::agent::offer::{Held, Offer};
use crate::agent::orders::unknown;
use crate::channel::{Chain, Channel, DEFAULT_READER, SeqSet, Take, Ticket, record};
use crate::event::EventBatch;
use crate::ingest::Listener;

/// The longest wait for room or for events. The client then asks again, if it is still there.
const WAIT: Duration = Duration::from_millis(250);
/// The client keeps a copy of what is not committed yet.
const PENDING_BYTES: usize = 16 << 20;
/// With an input's id, this names the cursor that says how many of its events are stored, and when.
const PUT_CURSORS: &str = "put/";
/// A cursor stays behind only if a tool and the channel's holder are both killed.
const PUT_CURSOR_LIFE: Duration = Duration::from_secs(7 * 86_400);

type Result<T> = std::result::Result<T, Stop>;

/// Dropping it returns the events that were taken and not committed.
pub(super) struct Session {
    offer: Offer,
    open: Option<Open>,
    listener: Listener,
}

struct Open {
    held: Held,
    /// What it takes from, and whether another log follows once that is empty.
    head: Channel,
    has_successor: bool,
    generation: u64,
    damaged_before: u64,
    input: Option<Input>,
    takes: Chain,
    take: Option<Take>,
    last_commit: Option<Ticket>,
}

/// The puts of one client.
struct Input {
    channel: Channel,
    chain: Chain,
    cursor: Option<String>,
    submitted: u64,
    stored: u64,
    /// Commits under way, each with its bytes and what `stored` then is.
    pending: VecDeque<(Ticket, usize, u64)>,
}

impl Session {
    pub fn new(offer: Offer) -> Self {
        Self {
            offer,
            open: None,
            listener: Listener::default(),
        }
    }

    pub fn max_request_bytes(&self) -> usize {
        let limits = self.open.as_ref().map(|it| it.held.channel.limits());
        limits.map_or(REQUEST_BYTES, |it| it.max_event_bytes + BATCH_BYTES)
    }

    pub fn handle(&mut self, request: Request) -> Reply {
        self.try_handle(request).unwrap_or_else(Reply::Stopped)
    }

    /// Returns the events of an open take, for a client that keeps them too long.
    pub fn give_back(&mut self) {
        if let Some(open) = &mut self.open {
            open.take = None;
        }
    }

    /// What to tell a client when this process stops serving it.
    pub fn farewell(&mut self) -> Reply {
        match self.open.as_mut().and_then(|it| it.input.as_mut()) {
            Some(input) => Reply::Progress(input.progress(Err(Stop::Gone))),
            None => Reply::Stopped(Stop::Gone),
        }
    }

    fn try_handle(&mut self, request: Request) -> Result<Reply> {
        let request = match request {
            Request::Order(order) => {
                let answer = self.offer.answer(&order).map(Reply::Answer);
                return answer.map_err(|error| Stop::Failed(format!("{error:#}")));
            }
            Request::Open { channel, reader } => return self.open(&channel, reader.as_ref()),
            Request::Tap { source, events } => return self.tap(&source, events),
            request => request,
        };
        let no_channel = || Stop::Failed("no channel is open".into());
        let open = self.open.as_mut().ok_or_else(no_channel)?;
        let is_current = open.generation == self.offer.generation();
        Ok(match request {
            Request::Settle => open.settle()?,
            Request::EndPuts => open.end_puts().map(|()| Reply::Done)?,
            Request::Commit => open.commit().map(|()| Reply::Done)?,
            _ if !is_current => self.farewell(),
            Request::Count => Reply::Count(open.held.channel.overall().stats().events),
            Request::Put(put) => Reply::Progress(open.put(&put)?),
            Request::Take { max_events, waits } => Reply::Taken(open.take(max_events, waits)?),
            Request::Cursor(name) => Reply::Cursor(open.tail()?.cursor(&name)?),
            Request::Store {
                events,
                reader,
                cursor,
            } => crate::ingest::store(open.tail()?, events, reader.as_deref(), cursor)
                .map(|()| Reply::Done)?,
            Request::Remove { seqs, bytes } => open.remove(&seqs, bytes).map(|()| Reply::Done)?,
            Request::Order(_) | Request::Open { .. } | Request::Tap { .. } => {
                return Err(no_channel());
            }
        })
    }

    fn tap(&mut self, source: &str, events: usize) -> Result<Reply> {
        let taps = self.offer.taps();
        match taps.get(source) {
            Some(tap) => Ok(Reply::Traces(self.listener.collect(tap, events))),
            None if self.offer.channels().is_none() => Err(Stop::Gone),
            None => {
                let known = taps.keys().map(|it| &**it);
                Err(Stop::Failed(unknown("source", source, known).to_string()))
            }
        }
    }

    fn open(&mut self, wanted: &Selector, reader: Option<&ReaderChoice>) -> Result<Reply> {
        let (generation, channels) = self.offer.channels().ok_or(Stop::Gone)?;
        let is_it = |held: &Held| match wanted {
            Selector::Name(name) => held.name.as_ref() == Some(name),
            Selector::Dirs(dirs) => {
                let is_own = |dir| held.dirs.iter().any(|it| it == Path::new(dir));
                !dirs.is_empty() && dirs.iter().all(is_own)
            }
        };
        let Some(held) = channels.into_iter().find(is_it) else {
            return Ok(Reply::NotHeld);
        };
        let (channel, name) = (&held.channel, reader.map(|it| &it.name));
        let earlier = name.and_then(|it| held.heads.get(it)).cloned();
        let has_successor = earlier.is_some();
        let head = match (earlier, reader) {
            (Some(head), _) => head,
            (None, Some(reader)) => held.reader(reader)?,
            (None, None) => channel.clone(),
        };
        let opened = Opened {
            max_event_bytes: channel.limits().max_event_bytes,
            is_durable: channel.is_durable(),
            is_exact: is_exact(channel),
            has_sinks: name.map_or(!held.served.is_empty(), |it| held.served.contains(it)),
        };
        self.open = Some(Open {
            generation,
            damaged_before: head.stats().damaged_events,
            input: None,
            takes: head.chain()?,
            take: None,
            last_commit: None,
            head,
            has_successor,
            held,
        });
        Ok(Reply::Opened(opened))
    }
}

impl Held {
    /// A reader that nobody takes for fills the channel, so none is added unless that is asked for.
    fn reader(&self, ReaderChoice { name, may_add }: &ReaderChoice) -> Result<Channel> {
        let present = Vec::from_iter(self.channel.readers().into_iter().map(|it| it.name));
        if present.is_empty() && name == DEFAULT_READER {
            return Ok(self.channel.clone());
        }
        if !present.contains(name) && !may_add {
            let others = match &present[..] {
                [] => String::new(),
                _ => format!(", only {}", present.join(", ")),
            };
            return Err(Stop::Failed(format!(
                "the channel has no reader `{}`{others}; choose one with --reader, or add one with --add-reader",
                name.escape_debug()
            )));
        }
        // Sinks that have not taken yet must not miss what a new reader takes.
        for served in self.served.iter().filter(|_| present.is_empty()) {
            self.channel.reader(served)?;
        }
        Ok(self.channel.reader(name)?)
    }

    fn note_removal(&self) {
        self.on_removal.iter().for_each(|it| it());
    }
}

fn is_exact(channel: &Channel) -> bool {
    channel.is_durable() && channel.commits_cursors()
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Open {
    fn tail(&self) -> Result<&Channel> {
        const LEFT: &str = "the agent's channel has moved from there; give its name instead";
        (!self.held.is_left)
            .then_some(&self.held.channel)
            .ok_or_else(|| Stop::Failed(LEFT.into()))
    }

    fn put(&mut self, put: &Put) -> Result<Progress> {
        let input = match self.input.take() {
            Some(input) => input,
            None => Input::resume(self.tail()?, put)?,
        };
        let input = self.input.insert(input);
        let result = input.put(put);
        Ok(input.progress(result))
    }

    fn settle(&mut self) -> Result<Reply> {
        if let Some(input) = &mut self.input {
            let result = input.settle(0);
            return Ok(Reply::Progress(input.progress(result)));
        }
        self.finish_commit().map(|()| Reply::Done)
    }

    fn end_puts(&mut self) -> Result<()> {
        self.input.take().map_or(Ok(()), Input::end)
    }

    fn take(&mut self, max_events: usize, waits: bool) -> Result<Taken> {
        let mut take = self.takes.take();
        let mut events = take.take(max_events)?;
        let has_more = self.has_successor;
        if events.is_empty() && (waits || has_more) {
            self.finish_commit()?;
            events = take.take_within(max_events, WAIT)?;
        }
        self.take = (!events.is_empty()).then_some(take);
        let damaged = self.head.stats().damaged_events;
        Ok(Taken {
            events,
            has_more,
            damaged_events: damaged.saturating_sub(self.damaged_before),
        })
    }

    /// Each commit syncs while the client writes the next events.
    fn commit(&mut self) -> Result<()> {
        self.finish_commit()?;
        self.last_commit = Some(self.take.take().ok_or(Stop::Gone)?.submit()?);
        Ok(())
    }

    fn finish_commit(&mut self) -> Result<()> {
        if let Some(ticket) = self.last_commit.take() {
            ticket.wait()?;
            self.held.note_removal();
        }
        Ok(())
    }

    fn remove(&mut self, seqs: &SeqSet, bytes: u64) -> Result<()> {
        let removed = self.head.discard(seqs, bytes)?;
        self.held.note_removal();
        match removed == seqs.len() {
            true => Ok(()),
            false => Err(Stop::Failed(
                "something else has taken some of the events meanwhile".into(),
            )),
        }
    }
}

impl Input {
    /// The process that held the channel before may have stored more than the client knows.
    fn resume(channel: &Channel, put: &Put) -> Result<Self> {
        let chain = channel.chain()?;
        let cursor = is_exact(channel).then(|| format!("{PUT_CURSORS}{:016x}", put.input));
        let mut stored = put.stored;
        if let Some(own) = &cursor {
            let mut expired = None;
            for (name, value) in chain.cursors(PUT_CURSORS)?.iter() {
                match record::deserialize::<(u64, u64)>(value) {
                    Some((count, _)) if name == own => {
                        stored = stored.max(count);
                    }
                    Some((_, at)) if now().saturating_sub(PUT_CURSOR_LIFE).as_secs() > at => {
                        (expired.get_or_insert_with(|| chain.put())).remove_cursor(name)?;
                    }
                    _ => {}
                }
            }
            expired.map_or(Ok(()), |put| put.commit())?;
        }
        Ok(Self {
            channel: channel.clone(),
            chain,
            cursor,
            submitted: stored,
            stored,
            pending: VecDeque::new(),
        })
    }

    /// Goes on until the events end, or there is no room for a while.
    fn put(&mut self, Put { first, events, .. }: &Put) -> Result<()> {
        let gap = || Stop::Failed("the events do not follow those before".into());
        let most = self.channel.bulk_events(false).max(1);
        while let done = self.submitted.checked_sub(*first).ok_or_else(gap)? as usize
            && done < events.len()
        {
            let mut part = Arc::clone(events);
            if done > 0 || events.len() > most {
                let mut some = EventBatch::new();
                some.extend((done..).map_while(|it| events.get(it)).take(most));
                part = Arc::new(some);
            }
            let (end, bytes) = (self.submitted + part.len() as u64, part.size());
            // One that is refused leaves the chain whole.
            let mut put = self.chain.put();
            let attempt = |waker: &Waker| put.put_reserved(&part, waker);
            let is_done = |it: &crate::Result<()>| !it.as_ref().is_err_and(crate::Error::is_full);
            crate::channel::signal::block_on(WAIT, None, attempt, is_done)?;
            if let Some(cursor) = &self.cursor {
                put.set_cursor(cursor, record::serialize(&(end, now().as_secs())))?;
            }
            self.pending.push_back((put.submit()?, bytes, end));
            self.submitted = end;
            self.settle(PENDING_BYTES)?;
        }
        Ok(())
    }

    /// Counts the commits that have ended, and waits until at most `bytes` are under way.
    fn settle(&mut self, bytes: usize) -> Result<()> {
        let mut pending: usize = self.pending.iter().map(|it| it.1 + 1).sum();
        while let Some((ticket, size, end)) = self.pending.front()
            && (pending > bytes || ticket.poll_done(Waker::noop()).is_ready())
        {
            ticket.wait()?;
            (self.stored, pending) = (*end, pending - size - 1);
            self.pending.pop_front();
        }
        Ok(())
    }

    /// After a stop the count is final. A commit that failed is the cause of any later error.
    fn progress(&mut self, result: Result<()>) -> Progress {
        let stop = result.err().map(|it| self.settle(0).err().unwrap_or(it));
        Progress {
            submitted: self.submitted,
            stored: self.stored,
            stop,
        }
    }

    fn end(self) -> Result<()> {
        let Some(cursor) = self.cursor else {
            return Ok(());
        };
        let mut put = self.chain.put();
        put.remove_cursor(cursor)?;
        Ok(put.commit()?)
    }
}
