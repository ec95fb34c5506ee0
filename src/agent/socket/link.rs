//! A tool's way to a channel, whoever holds it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};

use super::client::Connection;
use super::host::Host;
use super::listing::Running;
use super::place::Place;
use super::session::Session;
use super::wire::{Opened, Progress, Put, ReaderChoice, Reply, Request, Selector, Stop, Taken};
use crate::channel::{Error, FileChannelConfig, SeqSet};
use crate::event::EventBatch;

const RETRY: Duration = Duration::from_millis(50);
/// How long a lock may be held by nobody who answers, as while a tool is closing the channel.
const LOCK_WAIT: Duration = Duration::from_millis(500);
/// How long a tool waits before it says so.
const SILENCE: Duration = Duration::from_secs(3);

type Result<T> = std::result::Result<T, Stop>;

/// How a tool wants a channel.
pub struct Access<'a> {
    /// The reader that it takes for, if it takes.
    pub reader: Option<ReaderChoice>,
    /// How to open the channel if no other process has.
    pub config: &'a dyn Fn(&Place) -> anyhow::Result<FileChannelConfig>,
    /// Whether to give up waiting for it.
    pub is_interrupted: &'a dyn Fn() -> bool,
}

/// An open channel. After [`Stop::Gone`] or [`Stop::Lost`] it has to be [found again](Link::reopen).
pub struct Link {
    /// What the channel is like.
    pub opened: Opened,
    place: Place,
    /// The agent that holds it.
    agent: Option<String>,
    way: Way,
}

enum Way {
    Closed,
    Remote(Connection),
    Own(Box<Session>, Host),
}

/// Why a channel cannot be had just now.
enum Obstacle {
    /// It will pass.
    Busy(String),
    /// It may, if the channel's agent is on its way back.
    Unavailable(anyhow::Error),
}

impl Link {
    /// Asks the process that holds the channel for it, or else opens it.
    pub fn open(place: &Place, access: &Access) -> anyhow::Result<Self> {
        let mut link = Self {
            opened: Opened::default(),
            place: place.clone(),
            agent: None,
            way: Way::Closed,
        };
        link.find(access, LOCK_WAIT).map(|()| link)
    }

    /// Looks for the channel again, for as long as that takes.
    pub fn reopen(&mut self, access: &Access) -> anyhow::Result<()> {
        self.way = Way::Closed;
        self.find(access, Duration::MAX)
    }

    fn find(&mut self, access: &Access, patience: Duration) -> anyhow::Result<()> {
        let (start, mut unavailable_since, mut has_warned) = (Instant::now(), None, false);
        while let Some(obstacle) = self.attempt(access)? {
            let reason = match obstacle {
                Obstacle::Busy(reason) => {
                    unavailable_since = None;
                    reason
                }
                Obstacle::Unavailable(error) => {
                    if unavailable_since.get_or_insert_with(Instant::now).elapsed() > patience {
                        return Err(error);
                    }
                    format!("{error:#}")
                }
            };
            if (access.is_interrupted)() {
                bail!("interrupted while waiting for the channel: {reason}");
            } else if start.elapsed() > SILENCE && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("waiting for the channel: {reason}");
            }
            std::thread::sleep(RETRY);
            self.place.refresh();
        }
        Ok(())
    }

    fn attempt(&mut self, access: &Access) -> anyhow::Result<Option<Obstacle>> {
        let dirs = self.place.resolved_dirs();
        let by_dirs = Selector::Dirs(dirs.iter().map(Into::into).collect());
        let open = |channel: Selector| Request::Open {
            channel,
            reader: access.reader.clone(),
        };
        let (agents, tools) = (self.place.agents(), Running::tools_in(&dirs));
        for holder in agents.iter().chain(&tools) {
            let name = self
                .place
                .name_in(holder)
                .map(|it| Selector::Name(it.into()));
            let mut connection = Connection::to(holder)?;
            let request = open(name.unwrap_or_else(|| by_dirs.clone()));
            match (connection.as_mut().map(|it| it.call(&request)), connection) {
                (Some(Reply::Opened(opened)), Some(connection)) => {
                    (self.opened, self.way) = (opened, Way::Remote(connection));
                    self.agent = agents.contains(holder).then(|| holder.to_string());
                    return Ok(None);
                }
                (Some(Reply::NotHeld), _) if self.place.name_in(holder).is_some() => {
                    bail!("{holder} does not run {}", self.place)
                }
                (Some(Reply::NotHeld), _) => {}
                (Some(Reply::Stopped(Stop::Failed(problem))), _) => bail!("{holder}: {problem}"),
                _ => {
                    let reason = format!("{holder} is starting, reloading or stopping");
                    return Ok(Some(Obstacle::Busy(reason)));
                }
            }
        }
        if dirs.is_empty() {
            let error = anyhow!(
                "{} is not on disk, and that agent is not running",
                self.place
            );
            return Ok(Some(Obstacle::Unavailable(error)));
        }
        let host = match Host::open(&self.place, (access.config)(&self.place)?, agents) {
            Ok(Some(host)) => host,
            Ok(None) => return Ok(Some(Obstacle::Busy("an agent is starting".into()))),
            Err(error @ (Error::Locked(_) | Error::MissingKey { .. })) => {
                return Ok(Some(Obstacle::Unavailable(error.into())));
            }
            Err(error) => return Err(error.into()),
        };
        let mut session = Box::new(Session::new(host.offer.clone()));
        match session.handle(open(by_dirs)) {
            Reply::Opened(opened) => self.opened = opened,
            Reply::Stopped(Stop::Failed(problem)) => bail!("{problem}"),
            _ => return Ok(Some(Obstacle::Busy("an agent is starting".into()))),
        }
        (self.agent, self.way) = (None, Way::Own(session, host));
        Ok(None)
    }

    /// The agent that holds the channel, as messages name it.
    pub fn agent(&self) -> Option<&str> {
        self.agent.as_deref()
    }

    /// Closes the channel, if this process holds it.
    pub fn close(self) -> crate::Result<()> {
        match self.way {
            Way::Own(session, host) => {
                drop(session);
                host.close()
            }
            _ => Ok(()),
        }
    }

    fn call<T>(&mut self, request: Request, expected: fn(Reply) -> Option<T>) -> Result<T> {
        let reply = match &mut self.way {
            Way::Closed => return Err(Stop::Gone),
            Way::Remote(connection) => connection.call(&request),
            Way::Own(session, _) => session.handle(request),
        };
        match reply {
            Reply::Stopped(stop) => Err(stop),
            // It may be a farewell, with the progress of puts.
            reply => expected(reply).ok_or(Stop::Gone),
        }
    }

    fn order(&mut self, request: Request) -> Result<()> {
        self.call(request, |it| matches!(it, Reply::Done).then_some(()))
    }

    fn progress(&mut self, request: Request) -> Result<Progress> {
        self.call(request, |reply| match reply {
            Reply::Progress(progress) => Some(progress),
            _ => None,
        })
    }

    /// How many events it holds.
    pub fn count(&mut self) -> Result<u64> {
        self.call(Request::Count, |reply| match reply {
            Reply::Count(count) => Some(count),
            _ => None,
        })
    }

    /// Begins to commit events, as far as there is room.
    pub fn put(&mut self, put: Put) -> Result<Progress> {
        self.progress(Request::Put(put))
    }

    /// Waits for the puts under way.
    pub fn settle_puts(&mut self) -> Result<Progress> {
        self.progress(Request::Settle)
    }

    /// Lets the channel forget how far the input was stored.
    pub fn end_puts(&mut self) -> Result<()> {
        self.order(Request::EndPuts)
    }

    /// Takes the oldest events. With `waits`, it waits a moment if there are none.
    pub fn take(&mut self, max_events: usize, waits: bool) -> Result<Taken> {
        self.call(Request::Take { max_events, waits }, |reply| match reply {
            Reply::Taken(taken) => Some(taken),
            _ => None,
        })
    }

    /// Begins to commit the last take, once the one before is committed.
    pub fn commit(&mut self) -> Result<()> {
        self.order(Request::Commit)
    }

    /// Waits for the last commit.
    pub fn settle_takes(&mut self) -> Result<()> {
        self.order(Request::Settle)
    }

    /// Removes events from anywhere in the queue. Their size is `bytes`.
    pub fn remove(&mut self, seqs: SeqSet, bytes: u64) -> Result<()> {
        self.order(Request::Remove { seqs, bytes })
    }
}

impl crate::ingest::ReplayTarget for Link {
    fn is_durable(&self) -> bool {
        self.opened.is_durable
    }

    fn max_event_bytes(&self) -> usize {
        self.opened.max_event_bytes
    }

    fn cursor(&mut self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(
            self.call(Request::Cursor(name.into()), |reply| match reply {
                Reply::Cursor(value) => Some(value),
                _ => None,
            })?,
        )
    }

    fn store(
        &mut self,
        events: EventBatch,
        reader: Option<&str>,
        cursor: (String, Option<Vec<u8>>),
    ) -> anyhow::Result<()> {
        let (events, reader) = (Arc::new(events), reader.map(String::from));
        Ok(self.order(Request::Store {
            events,
            reader,
            cursor,
        })?)
    }
}
