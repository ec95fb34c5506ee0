//! One reader of an open channel, on its way through the channel's logs.

use super::manifest::Backlog;
use super::status::Status;
use super::storage::{ReaderStorage, Storage};
use crate::channel::{Channel, record};
use crate::deliver;
use crate::ingest::cursor_names;

#[derive(Clone)]
pub(super) struct OpenReader {
    pub name: String,
    /// Its part of the channel that sources put into.
    pub own: ReaderStorage,
    /// Its parts of the logs that it has yet to leave, the oldest first.
    pub predecessors: Vec<(Backlog, Channel)>,
    /// What its sinks take from, or what is being sent to Kafka: the first of those, or `own`.
    pub head: Channel,
    /// All of them as one, for their figures.
    pub whole: Channel,
    pub status: Status,
}

impl OpenReader {
    /// `earlier` is the same reader before a reload, whose totals it goes on from.
    pub fn new(
        name: &str,
        mut own: ReaderStorage,
        predecessors: Vec<(Backlog, Channel)>,
        earlier: Option<&Self>,
    ) -> Self {
        let follow = |it: Channel| earlier.map_or(it.clone(), |was| it.succeeding(&was.whole));
        own.handle = follow(own.handle);
        let others = other_logs(&own.handle, &predecessors);
        let mut reader = Self {
            name: name.into(),
            head: own.handle.clone(),
            whole: follow(own.handle.including(others)),
            own,
            predecessors,
            status: Status::default(),
        };
        reader.find_head();
        reader.status.opened(&reader.whole);
        reader
    }

    /// A Kafka channel sends its predecessors' events to its topic instead.
    pub fn has_sinks_on_predecessor(&self) -> bool {
        !self.predecessors.is_empty() && self.own.storage.is_local()
    }

    /// What keeps the cursors of its sinks.
    pub fn sinks_storage(&self) -> ReaderStorage {
        match self.has_sinks_on_predecessor() {
            true => Storage::Disk(self.predecessors[0].1.clone()).plain(),
            false => self.own.clone(),
        }
    }

    fn find_head(&mut self) {
        let own = &self.own.handle;
        let view = |(it, log): &(Backlog, Channel)| {
            let origin = it
                .origin
                .as_ref()
                .map(|it| it.for_reader(former_generation(log)));
            own.preceded_by(log, it.end, origin)
        };
        self.head = self.predecessors.first().map_or(own.clone(), view);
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

    /// Goes on to its next log, even if the cursors of its sinks cannot follow.
    pub fn leave_head(&mut self) -> anyhow::Result<()> {
        let from = self.sinks_storage();
        self.predecessors.remove(0);
        self.find_head();
        from.move_cursors(cursor_names::SINKS, &self.sinks_storage())
    }
}

/// Without a record of it, its events are at worst repeated.
fn former_generation(saved: &Channel) -> u64 {
    let stored = saved.cursor(cursor_names::GENERATION).ok().flatten();
    let stored = stored.and_then(|it| record::deserialize(&it));
    stored.unwrap_or_else(|| saved.stats().generation)
}

/// The logs of `predecessors` once each, without `own`.
pub(super) fn other_logs(own: &Channel, predecessors: &[(Backlog, Channel)]) -> Vec<Channel> {
    let mut logs = Vec::<Channel>::new();
    for (_, log) in predecessors {
        if !logs.iter().chain([own]).any(|it| it.is_same(log)) {
            logs.push(log.clone());
        }
    }
    logs
}
