//! Loading the streams from their cursors, storing them, and keeping their number within bounds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Follower;
use super::cursor::{Cursor, Details, Role, State};
use super::names;
use super::proof::Proof;
use super::streams::{Key, Location, Stream};
use crate::EventBatch;
use crate::channel::record;
use crate::disk::{Metadata, parent_of};
use crate::ingest::file::{FilePosition, Identity, SentPosition};
use crate::ingest::{ChannelWriter, Position, SourceRange};

/// So many streams without a file are remembered, in case it comes back.
const GONE_STREAMS: usize = 1024;
/// More are while they are recent, or their volume is not mounted.
const MOST_GONE_STREAMS: usize = 32_768;
/// So many finished files outside the groups are remembered one by one, shared out among the logs.
const FINISHED_FILES: usize = 40_000;

/// A place in a file, as Flume stores it.
#[derive(Debug)]
pub(crate) struct Offset {
    pub inode: u64,
    pub byte: u64,
    pub path: PathBuf,
}

impl Follower {
    /// Whether `position` is that of a file in the groups, or rotated from one.
    pub fn continues(&self, position: &Position) -> bool {
        Cursor::parse(position).is_some_and(|cursor| match cursor.details.state.role {
            Role::Group => self.groups.all.iter().any(|it| it.path == cursor.mark.path),
            _ => self.groups.containing(cursor.log()).is_some(),
        })
    }

    pub(super) fn load(&mut self, writer: &mut ChannelWriter) {
        let mut resumed = Vec::new();
        for resume in writer.take_resumed() {
            match Cursor::parse(&resume.from).zip(Cursor::parse(&resume.furthest)) {
                Some((from, furthest)) => resumed.push((resume.stream, from, furthest)),
                None => self.forgotten.push(resume.stream),
            }
        }
        resumed.sort_by_cached_key(|(_, from, Cursor { mark, details })| {
            let age = (details.generation == 0).then_some(mark.began_nanos);
            (
                details.generation == 0,
                details.generation,
                age,
                from.mark.offset,
            )
        });
        let mut joins = Vec::new();
        for (id, from, cursor) in resumed {
            if cursor.details.state.role == Role::Group {
                let groups = self.groups.all.iter().enumerate();
                let same: Vec<_> = groups
                    .filter(|(_, it)| it.path == cursor.mark.path)
                    .collect();
                self.unscanned
                    .retain(|group| same.iter().all(|it| it.0 != *group));
                self.forgotten.extend(same.is_empty().then_some(id));
                continue;
            }
            let State {
                role, is_in_group, ..
            } = cursor.details.state;
            if matches!(role, Role::Ignored | Role::Foreign)
                && !is_in_group
                && self.groups.containing(&cursor.mark.path).is_some()
            {
                // A group has been widened to take it in.
                self.replaced.push(id);
                continue;
            }
            let generation = cursor.details.generation;
            let name = match generation > 0 && self.groups.containing(cursor.log()).is_some() {
                true => cursor.log().to_owned(),
                false => self.log_of(&cursor.mark.path),
            };
            let is_there = |disk: &dyn crate::disk::Disk| disk.metadata(cursor.log()).is_ok();
            let Some(log) = self.add_log(&name) else {
                // The configuration no longer has it, perhaps by a mistake that is soon undone.
                self.forgotten
                    .extend((!is_there(&*self.disk)).then_some(id));
                continue;
            };
            // A crash came between storing a stream's new cursor and removing its former one.
            if log.streams.contains(&generation) && generation > 0 {
                self.forgotten.push(id);
                continue;
            }
            let Cursor { mark, details } = cursor;
            let Details {
                mut state,
                mut log_state,
                proof,
                ..
            } = details;
            log_state.forgotten_before = log_state.forgotten_before.max(log.state.forgotten_before);
            log.is_first_scan = generation == 0 && (log.is_first_scan || log.streams.is_empty());
            log.state = log_state;
            let group = log.group;
            self.skipping.remove(&group);
            state.is_current &= generation > 0 || mark.path == name;
            state.is_finished &= from.mark.offset == mark.offset;
            let place = SentPosition {
                stream: Some(id),
                furthest: mark.fingerprint,
                mark: FilePosition {
                    offset: from.mark.offset,
                    fingerprint: from.mark.fingerprint,
                    ..mark
                },
            };
            if !fail_point!("follow/joined-once") {
                joins.extend(from.details.state.joined);
            }
            let key = (self.streams).insert(
                Some(generation),
                Stream::new(&name, place, state, proof, self.disk.now()),
            );
            self.unsaved.extend((key != generation).then_some(key));
        }
        self.skipping.retain(|group| self.unscanned.contains(group));
        for (key, end) in joins {
            if let Some(stream) = self
                .streams
                .all
                .get_mut(&key)
                .filter(|it| !it.state.is_rewound)
            {
                stream.joined_to = end;
            }
        }
    }

    /// The log that `path` is a rotated file of, if that is in a group, or else `path`.
    fn log_of(&self, path: &Path) -> PathBuf {
        let logs = names::logs_of(path)
            .filter(|log| self.groups.containing(log).is_some() && self.disk.metadata(log).is_ok());
        (logs.min_by_key(|log| log.as_os_str().len())).unwrap_or_else(|| path.into())
    }

    /// Has files read from places that came from outside. Call it before the first poll.
    pub fn import(&mut self, offsets: &[Offset]) {
        let streams = self.streams.all.iter();
        let known: std::collections::HashMap<_, _> =
            streams.map(|(key, it)| (it.seen.identity, *key)).collect();
        for offset in offsets {
            let Some((path, metadata)) = self.file_of(offset) else {
                continue;
            };
            let identity = Identity::of(&metadata);
            let mark = match self.mark_in(&path, identity, Some(offset.byte)) {
                // As in Flume, a file that is shorter than its position starts again.
                Ok(mark) => mark.unwrap_or_else(|| FilePosition::start(&path, &metadata)),
                Err(error) => {
                    self.report_unreadable(&path, "cannot be given its starting position", &error);
                    continue;
                }
            };
            if let Some(&key) = known.get(&identity) {
                self.move_back(key, mark);
                if let Some(stream) = self.streams.all.get_mut(&key) {
                    (stream.state.role, stream.proof) =
                        (Role::Read, Proof::of_samples(stream.place.mark.fingerprint));
                }
                continue;
            }
            let name = self.log_of(&offset.path);
            if let Some(log) = self.add_log(&name) {
                // Whoever wrote the position has read the generations before.
                log.is_first_scan = true;
                let state = State {
                    is_current: name == offset.path,
                    len: metadata.len,
                    ..State::default()
                };
                let proof = Proof::of_samples(mark.fingerprint);
                let stream = Stream::new(
                    &name,
                    SentPosition::new(None, mark),
                    state,
                    proof,
                    self.disk.now(),
                );
                self.unsaved.insert(self.streams.insert(None, stream));
            }
        }
    }

    /// A position still holds if its file has been renamed since.
    fn file_of(&mut self, offset: &Offset) -> Option<(PathBuf, Metadata)> {
        self.groups.containing(&offset.path)?;
        let disk = self.disk.clone();
        let is_it = |path: PathBuf| {
            let metadata = disk.metadata(&path).ok();
            metadata
                .filter(|it| it.id.inode == offset.inode)
                .map(|it| (path, it))
        };
        is_it(offset.path.clone()).or_else(|| {
            let (log, mut relatives) = (self.log_of(&offset.path), Vec::new());
            for place in self
                .neighbours
                .tree(&*self.disk, parent_of(&log), &|_| false)
            {
                self.neighbours
                    .relatives(&place, log.file_name()?, &mut relatives);
            }
            relatives.into_iter().find_map(|(path, _)| is_it(path))
        })
    }

    /// How far a crash can no longer lose anything, for each file in the groups.
    pub fn offsets(&self, writer: &ChannelWriter) -> Vec<Offset> {
        let is_listed = |stream: &&Stream| {
            stream.state.role == Role::Read
                && stream.location == Location::Named
                && stream.state.is_in_group
        };
        let offset = |stream: &Stream| Offset {
            inode: stream.seen.identity.inode,
            byte: stream.secured(writer),
            path: stream.path().into(),
        };
        self.streams
            .all
            .values()
            .filter(is_listed)
            .map(offset)
            .collect()
    }

    /// From now on, a rotated file that has no cursor is unread.
    pub(super) fn note_first_scans(&mut self, writer: &mut ChannelWriter) {
        let paths = std::mem::take(&mut self.unscanned).into_iter();
        let paths: BTreeSet<_> = paths.map(|group| &self.groups.all[group].path).collect();
        for path in paths {
            let mut details = Details::default();
            details.state.role = Role::Group;
            let mark = FilePosition {
                path: path.clone(),
                ..FilePosition::default()
            };
            writer.open_stream(mark.to_position_with(&record::serialize(&details)));
            self.has_new_cursors = true;
        }
        self.skipping.clear();
    }

    /// Stores the streams that have changed otherwise than by being read.
    pub(super) fn save(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<()> {
        let dense = self.dense_events();
        let mut has_moved = false;
        while let Some(key) = self.unsaved.pop_first() {
            let Some((stream, log)) = self.streams.get(key) else {
                continue;
            };
            // A cursor with a generation says that the log's rotated files are all known.
            if log.is_first_scan {
                continue;
            }
            let end = stream.position(key, &log.state, dense, self.is_stopping);
            match stream.place.stream {
                // While a replay is under way, its batches do this.
                Some(_)
                    if stream.place.furthest.byte > stream.place.mark.offset
                        && !stream.state.is_gone => {}
                Some(id) if stream.secured(writer) < stream.place.mark.offset => {
                    let stretch = SourceRange {
                        stream: id,
                        event_ends: &[],
                        end,
                    };
                    self.last_batch = Some(writer.send(EventBatch::new(), Some(stretch))?);
                    has_moved = true;
                }
                // A new cursor need not wait for other streams' events to be secured.
                former => {
                    stream.place.stream = Some(writer.open_stream(end));
                    self.replaced.extend(former);
                    self.has_new_cursors = true;
                }
            }
        }
        if std::mem::take(&mut self.has_new_cursors) {
            writer.save_marks();
        }
        self.replaced
            .drain(..)
            .for_each(|stream| writer.forget(stream));
        if has_moved || !self.forgotten.is_empty() {
            self.releases
                .push_back((self.last_batch, std::mem::take(&mut self.forgotten)));
        }
        Ok(())
    }

    /// Stores marks and removes cursors, each once the batches before it are secured.
    pub(super) fn release(&mut self, writer: &mut ChannelWriter) {
        while let Some((_, forgotten)) =
            (self.releases).pop_front_if(|(batch, _)| batch.is_none_or(|it| writer.is_secured(it)))
        {
            writer.save_marks();
            forgotten
                .into_iter()
                .for_each(|stream| writer.forget(stream));
        }
    }

    pub(super) fn forget(&mut self, key: Key) {
        self.interrupt(key);
        let stream = self.streams.remove(key);
        // Its key may be used again.
        let log = (stream.as_ref()).and_then(|it| self.streams.logs.get(it.log.as_os_str()));
        for later in log
            .into_iter()
            .flat_map(|log| log.streams.range(key..).take(2))
        {
            let joined = self
                .streams
                .all
                .get_mut(later)
                .and_then(|it| it.state.joined.take_if(|it| it.0 == key));
            self.unsaved.extend(joined.map(|_| *later));
        }
        match stream {
            Some(stream) if stream.place.mark.offset == 0 => {
                self.replaced.extend(stream.place.stream)
            }
            stream => self.forgotten.extend(stream.and_then(|it| it.place.stream)),
        }
    }

    pub(super) fn forget_excess(&mut self) {
        let (now, streams) = (self.disk.now(), &self.streams.all);
        let absence = |(key, stream): (&Key, &Stream)| match self
            .streams
            .logs
            .get(stream.log.as_os_str())?
            .away_since
        {
            Some(since) => Some((true, true, since, *key)),
            None => Some((
                now - stream.changed_at < self.options.idle_timeout,
                false,
                stream.changed_at,
                *key,
            ))
            .filter(|_| stream.state.is_gone),
        };
        let absent = streams
            .iter()
            .filter(|(_, it)| it.location == Location::Unknown);
        let mut absent: Vec<_> = absent.filter_map(absence).collect();
        absent.sort_unstable();
        let spare = absent
            .iter()
            .take_while(|(is_needed, ..)| !is_needed)
            .count();
        let past = |most| absent.len().saturating_sub(most);
        let excess = past(GONE_STREAMS).min(spare).max(past(MOST_GONE_STREAMS));
        let mut excess: Vec<_> = absent[..excess].iter().map(|(.., key)| *key).collect();

        let most = (FINISHED_FILES / self.streams.logs.len().max(1)).clamp(4, 1024);
        for log in self
            .streams
            .logs
            .values_mut()
            .filter(|log| log.streams.len() > most && !log.is_stale)
        {
            let files = log.streams.iter().map(|key| (*key, &streams[key]));
            let (mut finished, active): (Vec<_>, Vec<_>) = (files
                .filter(|(_, it)| it.location == Location::Named))
            .partition(|(_, it)| !it.is_active() && !it.state.is_in_group);
            let kept = finished.split_off(finished.len().saturating_sub(most));
            let time = |(_, stream): &(Key, &Stream)| stream.seen.modified_nanos as i64;
            let earliest = kept
                .iter()
                .chain(&active)
                .map(time)
                .min()
                .unwrap_or(i64::MIN);
            finished.retain(|it| time(it) < earliest);
            if let Some(latest) = finished.iter().map(time).max() {
                log.state.forgotten_before = log.state.forgotten_before.max(Some(latest + 1));
                self.unsaved.extend(kept.last().map(|(key, _)| *key));
                excess.extend(finished.iter().map(|(key, _)| *key));
            }
        }
        excess.into_iter().for_each(|key| self.forget(key));
    }
}
