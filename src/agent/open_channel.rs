//! One open channel, with the logs that its sinks drain first.

use tracing::warn;

use super::manifest::Backlog;
use super::storage::Storage;
use super::target::Wanted;
use crate::channel::Channel;
use crate::deliver;
use crate::ingest::cursor_names;

#[derive(Clone)]
pub(super) struct OpenChannel {
    pub wanted: Wanted,
    pub storage: Storage,
    /// What its sources put into.
    pub channel: Channel,
    /// The logs that are to be emptied first, the oldest first.
    pub predecessors: Vec<(Backlog, Channel)>,
    /// What its sinks take from, or what is being sent to Kafka: the first of those, or `channel`.
    pub head: Channel,
    /// All of them as one, for their figures.
    pub whole: Channel,
    /// How many of its failures its status has shown.
    pub failures_seen: u64,
}

impl OpenChannel {
    /// What it puts into, and then its other logs once each.
    pub fn logs(&self) -> Vec<Channel> {
        let mut logs = vec![self.channel.clone()];
        for (_, log) in &self.predecessors {
            if !logs.iter().any(|it| it.is_same(log)) {
                logs.push(log.clone());
            }
        }
        logs
    }

    /// A Kafka channel sends its predecessors' events to its topic instead.
    pub fn has_sinks_on_predecessor(&self) -> bool {
        !self.predecessors.is_empty() && self.wanted.config.is_local()
    }

    /// What keeps the cursors of its sinks.
    pub fn sinks_storage(&self) -> Storage {
        match self.has_sinks_on_predecessor() {
            true => Storage::Disk(self.predecessors[0].1.clone()),
            false => self.storage.clone(),
        }
    }

    pub fn find_head(&mut self) {
        let view =
            |(it, log): &(Backlog, _)| self.channel.preceded_by(log, it.end, it.origin.clone());
        self.head = self.predecessors.first().map_or(self.channel.clone(), view);
    }

    pub fn is_head_empty(&self) -> bool {
        !self.predecessors.is_empty() && self.head.stats().events == 0
    }

    pub fn has_unfinished_files(&self) -> bool {
        let cursors = (self.head.chain()).and_then(|it| it.cursors(cursor_names::SINKS));
        cursors.is_ok_and(|all| {
            all.iter()
                .any(|it| deliver::unfinished_file(it.1).is_some())
        })
    }

    /// Closes its predecessors.
    pub fn close_others(&self) {
        (self.logs()[1..].iter()).for_each(|it| close_or_warn(&self.wanted.name, it));
    }
}

/// Closes channels on a thread each where there is one, since each waits for its own syncs.
pub(super) fn close_all<'a>(
    channels: impl Iterator<Item = &'a Channel>,
    has_threads: bool,
) -> Vec<crate::channel::Result<()>> {
    std::thread::scope(|scope| {
        let start = |channel: &'a Channel| {
            let spawn = || std::thread::Builder::new().spawn_scoped(scope, || channel.close());
            (channel, has_threads.then(spawn))
        };
        let closing: Vec<_> = channels.map(start).collect();
        let resume = |panic| std::panic::resume_unwind(panic);
        (closing.into_iter())
            .map(|(channel, thread)| match thread {
                Some(Ok(thread)) => thread.join().unwrap_or_else(resume),
                _ => channel.close(),
            })
            .collect()
    })
}

pub(super) fn close_or_warn(name: &str, channel: &Channel) {
    if let Err(error) = channel.close() {
        warn!("channel {name}: {error}");
    }
}
