//! Reading the streams that have news, in turns.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use super::Follower;
use super::ending::FILL_PATIENCE;
use super::names;
use super::proof::{BANNER_BYTES, Proof};
use super::streams::{Key, Location, Precedence};
use crate::EventBatch;
use crate::codec::read::Ending;
use crate::component::Activity;
use crate::disk::parent_of;
use crate::ingest::file::{Fault, FileRead, Stamp};
use crate::ingest::source::BATCHES_PER_POLL;
use crate::ingest::{ChannelWriter, SourceRange};

/// Events this close to the end of their file get a checkpoint each. A backlog cannot afford that.
const RECENT_BYTES: u64 = 256 << 10;

/// So many of the directories around a log are checked before its first lines are sent.
const CHECKED_DIRECTORIES: usize = 16;

pub(super) struct ReadSlice {
    pub key: Key,
    pub reading: FileRead,
    /// The file when the turn began.
    pub stamp: Stamp,
    pub ending: Ending,
    batches: usize,
}

pub(super) type Step = Result<Option<ReadSlice>, Fault>;

impl Follower {
    pub(super) fn read(&mut self, writer: &mut ChannelWriter) -> Activity {
        let mut batches = 0;
        while batches < BATCHES_PER_POLL {
            if self.turn.is_none() && !self.streams.has_queue() {
                return Activity::Idle(None);
            } else if !writer.is_ready() {
                return Activity::Waiting(None);
            }
            self.reader.batches = 0;
            if let Some(key) =
                (self.turn.as_ref().map(|turn| turn.key)).or_else(|| self.streams.next())
            {
                self.step(key, writer);
            }
            batches += self.reader.batches.max(1);
        }
        Activity::Busy
    }

    /// Makes the stream's turn, if it has one, start over from its place.
    pub(super) fn interrupt(&mut self, key: Key) {
        self.turn.take_if(|turn| turn.key == key);
        self.paused.take_if(|(turn, _)| turn.key == key);
    }

    pub(super) fn step(&mut self, key: Key, writer: &mut ChannelWriter) {
        if self.turn.is_none()
            && let Some((turn, reader)) = self.paused.take_if(|it| it.0.key == key)
        {
            (self.turn, self.reader) = (Some(turn), reader);
        }
        let result = match self.turn.take() {
            Some(turn) => self.continue_turn(turn, writer),
            None => self.begin_turn(key, writer),
        };
        let now = self.disk.now();
        let fault = match result {
            Ok(turn) => return self.turn = turn,
            Err(fault) => fault,
        };
        let Some((stream, log)) = self.streams.get(key) else {
            return;
        };
        let quiet = (now - stream.changed_at).max(stream.seen.age());
        match &fault {
            Fault::Changed => {
                (stream.is_suspect, log.is_waiting, self.is_scan_wanted) = (true, true, true);
                return;
            }
            Fault::Io(error) if error.kind() == ErrorKind::InvalidData && quiet < FILL_PATIENCE => {
                return self.revisit(key, FILL_PATIENCE - quiet, true);
            }
            _ => {}
        }
        (stream.has_failed, stream.is_unreadable) = (!fault.is_in_content(), true);
        (self.reports).warn_unreadable(
            stream.path(),
            fault.kind(),
            format_args!("cannot be read on: {fault}"),
        );
        if stream.location == Location::Deleted {
            self.streams.close(key);
            self.is_scan_wanted = true;
        } else if let Fault::Io(error) = &fault {
            self.streams.relieve(error);
        }
        self.let_successors_go(key);
    }

    pub(super) fn revisit(&mut self, key: Key, wait: Duration, is_owed: bool) {
        self.streams
            .set_timer(key, Some((is_owed, self.disk.now() + wait)));
    }

    fn begin_turn(&mut self, key: Key, writer: &mut ChannelWriter) -> Step {
        self.streams.set_timer(key, None);
        let Some((stream, log)) = self.streams.get(key) else {
            return Ok(None);
        };
        if !self.is_stopping && (log.is_waiting || stream.location == Location::Unknown) {
            return Ok(None);
        } else if self.paused.is_some() && names::is_archive(stream.path()) && !self.is_stopping {
            self.streams.enqueue(key);
            return Ok(None);
        }
        // A replay could not know where that event ended, unless it is the last one sent.
        if stream.flush.is_some_and(|batch| !writer.is_secured(batch)) && !self.is_stopping {
            self.revisit(key, Duration::from_millis(5), true);
            return Ok(None);
        } else if stream.precedence == Precedence::Waiting && self.must_wait(key) {
            return Ok(None);
        } else if !self.streams.open(&*self.disk, key)? {
            self.is_scan_wanted = true;
            return Ok(None);
        }
        let now = self.disk.now();
        let Some((stream, log)) = self.streams.get(key) else {
            return Ok(None);
        };
        let Some(mut content) = stream.content().map(|content| content.share()) else {
            return Ok(None);
        };
        (stream.flush, stream.has_failed, stream.is_unreadable) = (None, false, false);
        let was_finished = stream.state.is_finished;
        if !stream.observe(&content.metadata()?, now) && was_finished {
            self.streams.close(key);
            return Ok(None);
        }
        if stream.state.is_guess && stream.seen.len > stream.state.len {
            self.adopt_name(key);
            return self.requeue(key);
        }
        // It may have been copied, truncated and filled with the same again.
        if stream.seen.is_rewrite_of(stream.verified) && stream.location == Location::Named {
            return Err(Fault::Changed);
        }
        if stream.joined_to > stream.place.mark.offset {
            let mark = self
                .reader
                .mark_at(&mut content, &stream.place.mark, stream.joined_to)?;
            stream.place.mark = mark.ok_or(Fault::Changed)?;
            stream.proof = Proof::of_samples(stream.place.mark.fingerprint);
        }
        let (place, is_unproven) = (
            stream.place.clone(),
            stream.proof.len() < BANNER_BYTES || stream.place.mark.offset < stream.proof.end(),
        );
        let start = place.mark.offset;
        let Some(content) = stream.content() else {
            return Ok(None);
        };
        let mut reading = self.reader.begin(content, place)?;
        let bytes = self.reader.preload(content, &mut reading)?;
        let has_bytes = !bytes.is_empty();
        if start == 0 && !stream.proof.fits(bytes) && stream.location == Location::Named {
            return Err(Fault::Changed);
        }
        let is_doubtful = has_bytes && is_unproven && stream.state.is_current && !self.is_stopping;
        let (name, group) = match (stream.state.is_in_group && !stream.state.is_current)
            .then(|| self.groups.containing(stream.path()))
            .flatten()
        {
            Some(group) => (stream.path(), group),
            None => (&*stream.log, log.group),
        };
        reading.headers = self.groups.all[group].headers.clone();
        if let Some(header) = &self.options.path_header {
            reading.headers.insert(header, &name.to_string_lossy());
        }
        if is_doubtful && self.is_stale(key) && !fail_point!("follow/first-lines-wait") {
            let Some(len) = self.streams.witness(key, self.reader.unsent(start)) else {
                self.is_scan_wanted = true;
                return Ok(None);
            };
            reading.limit = (len < self.reader.unsent(start).len()).then_some(start + len as u64);
        }
        let Some(stream) = self.streams.all.get_mut(&key) else {
            return Ok(None);
        };
        stream.verify();
        stream.owed_to = stream.owed_to.map(|byte| {
            if byte == u64::MAX && !names::is_archive(stream.path()) {
                stream.seen.len
            } else {
                byte
            }
        });
        let stamp = stream.seen;
        if has_bytes
            && stream.precedence != Precedence::Cleared
            && !fail_point!("follow/oldest-first")
            && self.must_wait(key)
        {
            return Ok(None);
        }
        let (ending, batches) = (
            if self.is_stopping {
                Ending::Closed
            } else {
                Ending::Open
            },
            0,
        );
        self.continue_turn(
            ReadSlice {
                key,
                reading,
                stamp,
                ending,
                batches,
            },
            writer,
        )
    }

    /// Whether a file may have appeared that the stream's log was copied to. While little of it has
    /// been read, no checksum would show that it was then truncated.
    pub(super) fn is_stale(&mut self, key: Key) -> bool {
        self.hear();
        let name = &*self.streams.all[&key].log;
        let log = &self.streams.logs[name.as_os_str()];
        let home = log.state.target.as_deref().map_or(name, Path::new);
        let tree = self
            .trees
            .get(parent_of(home).as_os_str())
            .into_iter()
            .flat_map(|tree| &**tree);
        // Only its own directory is sure to be watched.
        let mut unwatched = tree
            .take(CHECKED_DIRECTORIES)
            .skip(usize::from(self.watch.is_some()));
        log.is_stale || unwatched.any(|(dir, _)| self.neighbours.has_changed(&*self.disk, dir))
    }

    /// Whether an earlier generation has yet to send what it had when this one first had anything.
    fn must_wait(&mut self, key: Key) -> bool {
        let is_first_check = self.streams.all[&key].precedence == Precedence::Unchecked;
        let mut must_wait = false;
        for earlier in self
            .streams
            .generations(key)
            .into_iter()
            .take_while(|it| *it != key)
        {
            if let Some(stream) = self
                .streams
                .all
                .get_mut(&earlier)
                .filter(|_| !self.is_stopping)
            {
                stream.owed_to = stream.owed_to.or(is_first_check.then_some(u64::MAX));
                must_wait |= stream.owed_to.is_some();
                if is_first_check {
                    self.streams.enqueue(earlier);
                }
            }
        }
        if let Some(stream) = self.streams.all.get_mut(&key) {
            stream.precedence = if must_wait {
                Precedence::Waiting
            } else {
                Precedence::Cleared
            };
        }
        must_wait
    }

    pub(super) fn let_successors_go(&mut self, key: Key) {
        if self
            .streams
            .all
            .get_mut(&key)
            .and_then(|it| it.owed_to.take())
            .is_some()
        {
            let is_waiting = |key: &Key| self.streams.all[key].precedence == Precedence::Waiting;
            let mut waiting = self.streams.generations(key);
            waiting.retain(is_waiting);
            // Only the first can go, and those up to the next that is owed.
            for key in waiting {
                self.streams.enqueue(key);
                if self.streams.all[&key].owed_to.is_some() {
                    break;
                }
            }
        }
    }

    fn continue_turn(&mut self, mut turn: ReadSlice, writer: &mut ChannelWriter) -> Step {
        let (key, others_wait, dense) = (turn.key, self.streams.has_queue(), self.dense_events());
        let Some(stream) = self.streams.all.get_mut(&key) else {
            return Ok(None);
        };
        let Some(content) = stream.content() else {
            self.streams.enqueue(key);
            return Ok(None);
        };
        let (start, before) = (turn.reading.place.mark.offset, self.reader.batches);
        let batch = self
            .reader
            .next_batch(content, &mut turn.reading, turn.ending, writer)?;
        let is_compressed = content.is_compressed();
        let Some(batch) = batch else {
            return match (turn.reading.zeros, turn.reading.limit) {
                (Some(zeros), _) => self.reach_zeros(turn, zeros, writer),
                (None, None) => self.reach_end(turn, writer),
                (None, Some(_)) => self.requeue(key),
            };
        };
        let (mark, (bytes, ends)) = (&turn.reading.place.mark, self.reader.last_batch());
        (stream.place.mark.offset, stream.place.mark.fingerprint) = (mark.offset, mark.fingerprint);
        if mark.offset >= stream.proof.end() {
            let is_recent = !is_compressed && mark.offset + RECENT_BYTES > turn.stamp.len;
            // The first event tells a new generation at once, and the last ones a shortened log.
            stream
                .proof
                .extend(bytes, start, &ends[..usize::from(stream.proof.len() == 0)]);
            stream.proof.extend(
                bytes,
                start,
                &ends[ends.len().saturating_sub(if is_recent { dense } else { 1 })..],
            );
            stream.proof.samples = mark.fingerprint;
            if stream.proof.checkpoints.len() > 2 * dense + 32 {
                stream.proof = stream.proof.thinned(dense);
            }
        }
        // A writer that never lets go of a rotated file holds nobody up.
        let has_paid = stream.owed_to.is_some_and(|byte| mark.offset > byte);
        self.send(key, batch, None, turn.ending, writer)?;
        if has_paid && !is_compressed {
            self.let_successors_go(key);
        }
        turn.batches += self.reader.batches - before;
        if turn.batches < self.options.turn_batches
            || !others_wait
            || (is_compressed && self.paused.is_some())
        {
            return Ok(Some(turn));
        } else if is_compressed {
            // Finding the place in an archive again would mean decompressing it again.
            turn.batches = 0;
            let fresh = self.reader.twin();
            self.paused = Some((turn, std::mem::replace(&mut self.reader, fresh)));
        }
        self.requeue(key)
    }

    /// Sends events that end at the stream's place: those of the reader, or one that ends at `end`.
    pub(super) fn send(
        &mut self,
        key: Key,
        batch: EventBatch,
        end: Option<u64>,
        ending: Ending,
        writer: &mut ChannelWriter,
    ) -> Result<(), Fault> {
        let dense = self.dense_events();
        let Some((stream, log)) = self.streams.get(key) else {
            return Ok(());
        };
        let Some(id) = stream.place.stream else {
            return Err(Fault::Changed);
        };
        let stretch = SourceRange {
            stream: id,
            event_ends: if end.is_some() {
                end.as_slice()
            } else {
                self.reader.last_batch().1
            },
            end: stream.position(key, &log.state, dense, false),
        };
        let batch = writer.send(batch, Some(stretch))?;
        stream.flush = (ending != Ending::Open).then_some(batch);
        (self.last_batch, self.is_exported, self.is_counted) = (Some(batch), false, false);
        Ok(())
    }

    pub(super) fn requeue(&mut self, key: Key) -> Step {
        self.streams.enqueue(key);
        Ok(None)
    }
}
