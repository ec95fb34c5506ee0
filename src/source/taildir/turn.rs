//! Reading the files that have news, in turns.

use std::time::Duration;

use super::Tailer;
use super::files::{Key, Standing};
use super::rotation::Lost;
use crate::codec::read::Ending;
use crate::route::{Activity, Outlet};
use crate::source::BATCHES_PER_POLL;
use crate::source::file::{Fault, Progress, Reading, Stamp};

/// Where its writers cannot be seen, a deleted file is held for this long after its last change.
const DELETED_PATIENCE: Duration = Duration::from_secs(5);

/// How often a rotated file is checked for having lost its writer.
const WRITER_CHECKS: Duration = Duration::from_millis(250);

pub(super) struct Turn {
    pub key: Key,
    reading: Reading,
    /// The file when the turn began.
    stamp: Stamp,
    ending: Ending,
    batches: usize,
}

impl Tailer {
    pub(super) fn read(&mut self, outlet: &mut Outlet) -> Activity {
        let most_batches = self.reader.batches + BATCHES_PER_POLL;
        for _ in 0..BATCHES_PER_POLL {
            if self.reader.batches >= most_batches {
                break;
            }
            // The rest of a truncated file may be in a copy, and goes first.
            if !self.missing.is_empty() || (self.is_scan_wanted && !self.unread.is_empty()) {
                return Activity::Idle(None);
            }
            if self.turn.is_none() && !self.files.has_queue() {
                return Activity::Idle(None);
            }
            if !outlet.is_ready() {
                return Activity::Waiting(None);
            }
            if let Some(key) =
                (self.turn.as_ref().map(|turn| turn.key)).or_else(|| self.files.next())
            {
                self.step(key, outlet);
            }
        }
        Activity::Busy
    }

    /// One step of sending all that a deleted file has, before the agent stops.
    pub(super) fn drain(&mut self, key: Key, outlet: &mut Outlet) -> Activity {
        if !outlet.is_ready() {
            return Activity::Waiting(None);
        }
        self.turn.take_if(|turn| turn.key != key);
        if let Some(file) = self.files.all.get_mut(&key) {
            file.flush = None;
        }
        if let Some(turn) = &mut self.turn {
            (turn.ending, turn.batches) = (Ending::Closed, 0);
        }
        self.step(key, outlet);
        if self.turn.is_none() {
            self.files.remove(key);
        }
        Activity::Busy
    }

    /// Makes the file's turn, if it has it, start over from its place.
    pub(super) fn interrupt(&mut self, key: Key) {
        self.turn.take_if(|turn| turn.key == key);
        self.files.enqueue(key);
    }

    fn step(&mut self, key: Key, outlet: &mut Outlet) {
        let result = match self.turn.take() {
            Some(turn) => self.continue_turn(turn, outlet),
            None => self.begin_turn(key, outlet),
        };
        match result {
            Ok(turn) => self.turn = turn,
            Err(Fault::Changed) => self.start_over(key),
            Err(fault) => {
                if let Fault::Io(error) = &fault {
                    self.files.relieve(error);
                }
                let Some(file) = self.files.all.get_mut(&key) else {
                    return;
                };
                file.has_failed = !fault.is_in_content();
                let path = file.location().unwrap_or(&file.place.mark.path);
                self.reports
                    .warn_unreadable(path, format_args!("cannot be read on: {fault}"));
                if file.location().is_none() {
                    self.bury(key);
                }
            }
        }
        if self.turn.is_none() && !self.files.is_queued(key) {
            self.files.release_juniors(key);
        }
    }

    fn begin_turn(&mut self, key: Key, outlet: &mut Outlet) -> Result<Option<Turn>, Fault> {
        self.files.set_timer(key, None);
        let Some(file) = self.files.opened(&*self.disk, key)? else {
            self.is_scan_wanted = true;
            return Ok(None);
        };
        // A replay could not know where that event ended, unless it is the last one sent.
        if file.flush.is_some_and(|batch| !outlet.is_secured(batch)) {
            self.files.revisit(key, Duration::from_millis(5), true);
            return Ok(None);
        }
        (file.flush, file.has_failed) = (None, false);
        let mut place = file.place.clone();
        let Some(content) = file.content() else {
            return Ok(None);
        };
        let metadata = content.metadata()?;
        let is_unproven = place.proof().byte == 0;
        if is_unproven && metadata.len > 0 {
            self.reader.pass_hole(content, &mut place.mark)?;
        }
        let mut reading = self.reader.begin(content, place)?;
        let head = match is_unproven {
            true => self.reader.preload(content, &mut reading)?.to_vec(),
            false => reading.head.clone(),
        };
        file.observe(&metadata);
        let was_seen = !file.head.is_empty() && head.starts_with(&file.head);
        file.head = head;
        reading.headers = self.groups.all[file.group].headers.clone();
        if let Some(name) = &self.options.path_header {
            reading
                .headers
                .insert(name, &file.place.mark.path.to_string_lossy());
        }
        let turn = Turn {
            key,
            reading,
            stamp: file.stamp,
            ending: Ending::Open,
            batches: 0,
        };
        if !is_unproven || self.watch.is_none() {
            return Ok(Some(turn));
        }
        // With nothing sent, no checksum shows that the file was copied and truncated since the last
        // scan. So what was announced before these bytes were read is heard before they are sent,
        // unless they were there before that scan too, lest a busy writer put them off for ever.
        self.hear();
        if !was_seen
            && self.is_scan_wanted
            && self.unread.contains_key(&turn.reading.place.mark.path)
        {
            self.files.enqueue(key);
            return Ok(None);
        }
        self.continue_turn(turn, outlet)
    }

    fn continue_turn(
        &mut self,
        mut turn: Turn,
        outlet: &mut Outlet,
    ) -> Result<Option<Turn>, Fault> {
        let (key, others_wait) = (turn.key, self.files.has_queue());
        let Some(file) = self.files.all.get_mut(&key) else {
            return Ok(None);
        };
        let Some(content) = file.content() else {
            self.files.enqueue(key);
            return Ok(None);
        };
        let batches_before = self.reader.batches;
        let progress = self
            .reader
            .send(content, &mut turn.reading, turn.ending, outlet)?;
        // Finding the place in a compressed file again means decompressing it again.
        let can_pause = !content.is_compressed();
        match progress {
            Progress::Dry { has_rest } => self.reach_end(turn, has_rest),
            Progress::Sent(batch) => {
                let sent = &turn.reading.place;
                file.place.stream = sent.stream;
                file.place.mark.offset = sent.mark.offset;
                file.place.mark.fingerprint = sent.mark.fingerprint;
                if turn.batches == 0 || file.head.len() < turn.reading.head.len() {
                    file.head.clone_from(&turn.reading.head);
                }
                file.flush = (turn.ending != Ending::Open).then_some(batch);
                self.last_batch = Some(batch);
                self.is_exported = false;
                turn.batches += self.reader.batches - batches_before;
                if turn.batches >= self.options.turn_batches && others_wait && can_pause {
                    self.files.requeue(key);
                    return Ok(None);
                }
                Ok(Some(turn))
            }
        }
    }

    /// Decides whether more can follow, and if not, lets the turn send the rest.
    fn reach_end(&mut self, mut turn: Turn, has_rest: bool) -> Result<Option<Turn>, Fault> {
        let (key, options, is_crowded) = (turn.key, &self.options, self.files.is_crowded());
        let Some(file) = self.files.all.get_mut(&key) else {
            return Ok(None);
        };
        let (is_live, is_deleted) = (file.standing == Standing::Live, file.location().is_none());
        let Some(content) = file.content().filter(|_| has_rest || !is_live) else {
            return Ok(None);
        };
        // In this order: a writer that has gone cannot add to the length that is seen after.
        let has_writer = (!is_live).then(|| content.has_writer()).flatten();
        let (metadata, is_gzip) = (content.metadata()?, content.is_compressed());
        file.observe(&metadata);
        if file.stamp != turn.stamp {
            self.files.requeue(key);
            return Ok(None);
        }
        let quiet = file.changed_at.elapsed();
        let patience = match is_deleted {
            true if is_crowded => Duration::ZERO,
            true => options.idle_timeout.min(DELETED_PATIENCE),
            false => options.idle_timeout,
        };
        let patience_left = patience.saturating_sub(quiet.max(file.stamp.age()));
        let is_over =
            is_gzip || (!is_live && has_writer.map_or(patience_left.is_zero(), |is_open| !is_open));
        let left = |timeout: Option<Duration>| {
            timeout
                .filter(|_| has_rest)
                .map(|timeout| timeout.saturating_sub(quiet))
        };
        let partial = left(options.partial_timeout);
        let multiline = left(options.multiline_timeout).filter(|_| turn.ending == Ending::Open);
        if has_rest && turn.ending != Ending::Closed {
            if is_over || partial == Some(Duration::ZERO) {
                turn.ending = Ending::Closed;
                return Ok(Some(turn));
            } else if multiline == Some(Duration::ZERO) {
                turn.ending = Ending::Pause;
                return Ok(Some(turn));
            }
        }
        if is_over && is_deleted {
            file.is_finished = true;
            self.bury(key);
        } else if is_over {
            file.is_finished = true;
            self.files.close(key);
        } else if let Some(wait) = partial.into_iter().chain(multiline).min() {
            self.files.revisit(
                key,
                if is_live {
                    wait
                } else {
                    wait.min(WRITER_CHECKS)
                },
                true,
            );
        } else if !is_live {
            let wait = has_writer.map_or(patience_left, |_| WRITER_CHECKS.max(quiet / 8));
            self.files.revisit(key, wait, false);
        }
        Ok(None)
    }

    /// Stops tailing a file that has no name any more.
    pub(super) fn bury(&mut self, key: Key) {
        if let Some(file) = self.files.remove(key) {
            self.gone.push_back(Lost::new(file.place, file.group));
            // A compressed copy of it may have been waiting for this.
            self.is_scan_wanted |= !self.suspects.is_empty();
        }
    }
}
