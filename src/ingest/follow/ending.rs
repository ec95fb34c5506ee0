//! What happens when a turn finds no further event: at zeros, or at the end of its file.

use std::time::Duration;

use super::Follower;
use super::names;
use super::proof::Proof;
use super::streams::{Key, Location};
use super::turn::{ReadSlice, Step};
use crate::codec::read::Ending;
use crate::ingest::ChannelWriter;
use crate::ingest::file::Fault;

/// Where its writers cannot be seen, a deleted file is held for this long after its last change.
const DELETED_PATIENCE: Duration = Duration::from_secs(5);

/// How long zeros, or the end of an archive that is cut short, get to be filled in.
pub(super) const FILL_PATIENCE: Duration = Duration::from_secs(2);

/// How often a file is checked for what nothing announces: a writer gone, or zeros filled in.
const CHECKS: Duration = Duration::from_millis(250);

impl Follower {
    /// Zeros are data that is not there yet, or that never came.
    pub(super) fn reach_zeros(
        &mut self,
        mut turn: ReadSlice,
        start: u64,
        writer: &mut ChannelWriter,
    ) -> Step {
        let (key, now) = (turn.key, self.disk.now());
        let Some(stream) = self.streams.all.get_mut(&key) else {
            return Ok(None);
        };
        let Some((is_compressed, mut content)) =
            stream.content().map(|it| (it.is_compressed(), it.share()))
        else {
            return Ok(None);
        };
        let seen = stream.zeros_seen.filter(|(end, _)| start < *end);
        let since = stream
            .zeros_seen
            .insert(seen.unwrap_or((stream.seen.len, now)))
            .1;
        // The file's age counts only past any likely difference between clocks.
        let age = stream.seen.age().saturating_sub(Duration::from_secs(60));
        let wait = FILL_PATIENCE.saturating_sub((now - since).max(age));
        // A log that is written through a mapping always ends in zeros, and in many.
        if !(stream.ends_in_zeros && stream.state.is_current && now - since < FILL_PATIENCE) {
            let end = self.prober.reader.end_of_zeros(&mut content, start)?;
            let was_trailing = std::mem::replace(&mut stream.ends_in_zeros, end.is_none());
            if end.is_none() || was_trailing {
                stream.zeros_seen = Some((stream.seen.len, now));
            }
            if let Some(end) = end.map(|end| end - end % (1 + u64::from(turn.reading.is_wide))) {
                if (was_trailing || !wait.is_zero()) && !is_compressed && !self.is_stopping {
                    self.revisit(key, wait.min(CHECKS / 5), true);
                    return Ok(None);
                } else if !self.reader.rest(&turn.reading).is_empty()
                    && turn.ending != Ending::Closed
                {
                    turn.ending = Ending::Closed;
                    return Ok(Some(turn));
                }
                let mark = self
                    .prober
                    .reader
                    .mark_at(&mut content, &stream.place.mark, end)?;
                let from =
                    std::mem::replace(&mut stream.place.mark, mark.ok_or(Fault::Changed)?).offset;
                let samples = stream.place.mark.fingerprint;
                if start > 0 {
                    self.reports
                        .warn(stream.path(), "has a run of zero bytes, which is left out");
                }
                if stream.proof.end() <= end {
                    stream.proof = match stream.proof.len() > 0 && from == start {
                        true => stream.proof.with_zeros(samples),
                        false => Proof {
                            samples,
                            start: end,
                            from: end,
                            checkpoints: Vec::new(),
                        },
                    };
                }
                self.zeros.add(end - start);
                self.unsaved.insert(key);
                return self.requeue(key);
            }
        }
        self.revisit(key, CHECKS, false);
        self.reach_end(turn, writer)
    }

    /// Decides whether more can follow, and if not, lets the turn send the rest.
    pub(super) fn reach_end(&mut self, mut turn: ReadSlice, writer: &mut ChannelWriter) -> Step {
        let (key, now, is_crowded) = (
            turn.key,
            self.disk.now(),
            self.streams.spare_descriptors() < 0,
        );
        let has_rest = !self.reader.rest(&turn.reading).is_empty();
        let Some(stream) = self.streams.all.get_mut(&key) else {
            return Ok(None);
        };
        stream.ends_in_zeros &= turn.reading.zeros.is_some();
        let is_deleted = stream.location == Location::Deleted;
        let is_live = (stream.state.is_current || stream.state.is_guess) && !is_deleted;
        let Some(content) = stream
            .content()
            .filter(|it| has_rest || !is_live || it.is_compressed())
        else {
            self.let_successors_go(key);
            return Ok(None);
        };
        // In this order: a writer that has gone cannot add to the length that is seen after.
        let has_writer = (!is_live).then(|| content.has_writer()).flatten();
        let (metadata, is_compressed) = (content.metadata()?, content.is_compressed());
        stream.observe(&metadata, now);
        if stream.seen != turn.stamp && !self.is_stopping {
            return self.requeue(key);
        }
        let quiet = now - stream.changed_at;
        let patience = match is_deleted {
            true if is_crowded => Duration::ZERO,
            true => self.options.idle_timeout.min(DELETED_PATIENCE),
            false => self.options.idle_timeout,
        };
        let patience_left = patience.saturating_sub(quiet.max(stream.seen.age()));
        let is_over = is_compressed
            || self.is_stopping
            || (!is_live && has_writer.map_or(patience_left.is_zero(), |is_open| !is_open));
        let left = |timeout: Option<Duration>| {
            timeout
                .filter(|_| has_rest)
                .map(|timeout| timeout.saturating_sub(quiet))
        };
        let partial = left(self.options.partial_timeout);
        let multiline =
            left(self.options.multiline_timeout).filter(|_| turn.ending == Ending::Open);
        if has_rest && turn.ending != Ending::Closed {
            // The next generation may go on with the last event.
            let may_go_on = !is_live
                && !fail_point!("follow/join-generations")
                && multiline.is_some()
                && self.reader.rest(&turn.reading).ends_with(b"\n");
            let is_complete = match may_go_on {
                true => self.join(&mut turn, multiline.unwrap_or_default(), writer)?,
                false => is_over || partial == Some(Duration::ZERO),
            };
            if is_complete || (!may_go_on && multiline == Some(Duration::ZERO)) {
                turn.ending = if is_complete {
                    Ending::Closed
                } else {
                    Ending::Pause
                };
                return Ok(Some(turn));
            } else if may_go_on {
                return Ok(None);
            }
        }
        self.let_successors_go(key);
        if is_over {
            self.finish(key);
        } else if let Some(wait) = partial.into_iter().chain(multiline).min() {
            self.revisit(key, if is_live { wait } else { wait.min(CHECKS) }, true);
        } else if !is_live {
            self.revisit(
                key,
                has_writer.map_or(patience_left, |_| CHECKS.max(quiet / 8)),
                false,
            );
        }
        let path = self.streams.all[&key].path();
        if !is_live
            && !is_deleted
            && names::origins(path.file_name().unwrap_or_default()).is_empty()
        {
            self.adopt_name(key);
        }
        Ok(None)
    }

    fn finish(&mut self, key: Key) {
        self.streams.set_timer(key, None);
        self.streams.close(key);
        if let Some(stream) = self.streams.all.get_mut(&key) {
            stream.state.is_drained = stream.location == Location::Deleted;
            stream.state.is_finished = !stream.state.is_drained;
            // Its copy may have been waiting for this.
            self.is_scan_wanted |= stream.state.is_drained;
            if stream.state.is_drained {
                self.streams.locate(key, Location::Unknown, None);
            }
            self.unsaved.insert(key);
            self.is_counted = false;
        }
    }

    /// Makes a file in a group a log of its own: one that was renamed to an unrelated name, or was
    /// wrongly taken for a rotated file.
    pub(super) fn adopt_name(&mut self, key: Key) {
        let stream = &self.streams.all[&key];
        let (path, former) = (stream.path().to_owned(), stream.log.clone());
        if let Some(log) = self.add_log(&path) {
            log.streams.insert(key);
            self.streams
                .logs
                .entry(former.into())
                .or_default()
                .streams
                .remove(&key);
            if let Some(stream) = self.streams.all.get_mut(&key) {
                (stream.log, stream.state.is_current) = (path, true);
                (stream.state.is_finished, stream.state.is_guess) = (false, false);
            }
            self.unsaved.insert(key);
        }
    }
}
