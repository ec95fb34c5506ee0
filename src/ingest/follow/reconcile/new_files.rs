//! Telling what the files are that no stream has: generations, copies or other programs' logs.

use std::time::Duration;

use super::{Answer, Contents, DISTINCTIVE_BYTES, File, Reconciler, Stream, Undecided, Verdict};
use crate::ingest::file::MAGIC_BYTES;
use crate::ingest::follow::cursor::Role;
use crate::ingest::follow::names;
use crate::ingest::follow::names::Relation;
use crate::ingest::follow::proof::{BANNER_BYTES, Proof};

/// So many logs with a number in their names are hardly generations of one.
const MOST_GUESSES: usize = 256;

/// How long a truncation may lag behind the copying, besides a sync of the copy.
const COPY_PATIENCE: Duration = Duration::from_secs(5);
const SLOW_SYNC_BYTES_PER_SECOND: u64 = 20 << 20;

impl<C: Contents> Reconciler<'_, C> {
    /// An empty file says nothing yet, and an archive nothing new while its original is there.
    pub(super) fn set_aside_unfinished_copies(&mut self) -> Answer<()> {
        for (at, file) in self.log.files.iter().enumerate() {
            let is_relative =
                !matches!(file.name.relation, Relation::Current | Relation::Unrelated);
            let may_be_old = self.log.is_first_scan && !file.is_in_group;
            let lacks_magic = file.stamp.len < MAGIC_BYTES as u64
                && (names::is_archive(&file.path) || file.name.is_temporary);
            if self.verdicts[at].is_some() || !is_relative || file.is_unreadable {
                continue;
            }
            let is_empty =
                lacks_magic || (!may_be_old && self.contents.proof(file, Some(1))?.len() == 0);
            if is_empty || self.is_being_compressed(at)? && !fail_point!("follow/archive-waits") {
                // It is looked at again when it changes.
                self.verdicts[at] = Some(match is_empty && file.waited.1 >= COPY_PATIENCE {
                    true => Verdict::Remember(Role::Copy, Proof::default()),
                    false => Verdict::Pending(None),
                });
            }
        }
        Ok(())
    }

    pub(super) fn classify_the_rest(&mut self) -> Answer<()> {
        let mut is_past_known = false;
        let mut has_new = false;
        for at in self.order.clone() {
            if self.verdicts[at].is_some() {
                is_past_known |= self.rotated_to == Some(at);
            } else if !self.log.files[at].is_deleted {
                let verdict = self.classify(at, is_past_known)?;
                has_new |= matches!(verdict, Verdict::New);
                self.verdicts[at] = Some(verdict);
            }
        }
        // A copy passes for a new generation if the log was truncated while they were compared.
        if let Some((stream, own)) = self.current.zip(self.own)
            && has_new
            && !fail_point!("follow/recheck-log")
            && matches!(self.verdicts[own], Some(Verdict::Continues { stream: it, .. }) if it == stream)
            && !self.log.files[own].is_unreadable
            && !(self.contents.compare(
                &self.log.files[own],
                self.log.streams[stream].proof,
                false,
            )?)
            .is_whole()
        {
            return Err(Undecided::For(Duration::ZERO));
        }
        Ok(())
    }

    fn classify(&mut self, at: usize, is_past_known: bool) -> Answer<Verdict> {
        let file = &self.log.files[at];
        let is_old = self.log.is_first_scan
            && !fail_point!("follow/skip-old-files")
            && !file.is_in_group
            && !self.came_after_current(file, is_past_known);
        match file.name.relation {
            Relation::Unrelated => return Ok(Verdict::Separate),
            _ if file.is_unreadable && is_old => {
                return Ok(Verdict::Remember(Role::Ignored, Proof::default()));
            }
            _ if file.is_unreadable => return Ok(Verdict::Pending(None)),
            Relation::Current => return Ok(Verdict::New),
            _ => {}
        }
        let start = self.contents.proof(file, Some(BANNER_BYTES))?;
        if is_old {
            return Ok(Verdict::Remember(Role::Ignored, start));
        } else if start.len() == 0 || self.is_copy_of_temporary(at)? {
            return Ok(Verdict::Pending(None));
        }
        let is_generation = self.is_generation(at, false)?;
        if let Some(verdict) = fail_point!(
            "follow/skip-copy",
            self.as_copy(at, start.len(), is_generation)?,
            None
        ) {
            return Ok(verdict);
        }
        // While the log is as it was, a file that is still being made is no generation of it.
        let is_intact = |index: usize| {
            self.own.is_some()
                && self.homes[index] == self.own
                && self.log.streams[index].stamp.len > 0
        };
        if !file.is_in_group
            && self.current.is_some_and(is_intact)
            && !self.contents.is_compressed(file)?
        {
            if file.name.is_temporary && file.name.numbers.is_empty() {
                return Ok(Verdict::Pending(None));
            } else if self.contents.has_writer(file)? == Some(true) {
                return Ok(match file.waited.0 < COPY_PATIENCE {
                    true => Verdict::Pending(None),
                    false => Verdict::Remember(Role::Foreign, Proof::default()),
                });
            }
        }
        Ok(match (is_generation, file.is_in_group) {
            (true, _) => Verdict::New,
            (false, true) => Verdict::Separate,
            (false, false) => Verdict::Remember(Role::Foreign, Proof::default()),
        })
    }

    /// Whether anything of the log was followed before.
    fn is_known(&self) -> bool {
        (self.log.streams.iter()).any(|it| it.state.role == Role::Read)
    }

    /// Without a record of the rotated files, only its time can show that one is unread.
    fn came_after_current(&self, file: &File, is_past_known: bool) -> bool {
        let modified = file.stamp.modified_nanos;
        if let Some(known) = self
            .rotated_to
            .map(|at| self.log.files[at].stamp.modified_nanos)
        {
            return modified > known || (modified == known && is_past_known);
        }
        self.current.is_some_and(|index| {
            let stream = &self.log.streams[index];
            (self.homes[index].is_none() || stream.proof.len() == 0)
                && modified > stream.stamp.modified_nanos
        })
    }

    fn is_being_compressed(&mut self, at: usize) -> Answer<bool> {
        let archive = &self.log.files[at];
        for plain in self
            .log
            .files
            .iter()
            .filter(|it| !it.is_deleted && !it.is_unreadable)
        {
            if names::is_archive_of(&archive.path, &plain.path)
                && self.contents.starts_like(archive, plain)?
            {
                return self.contents.is_compressed(archive);
            }
        }
        Ok(false)
    }

    /// logrotate's `renamecopy` sets the log aside as `app.log.tmp`, and copies that.
    pub(super) fn is_copy_of_temporary(&mut self, at: usize) -> Answer<bool> {
        for (other, File { name, .. }) in self.log.files.iter().enumerate() {
            if other != at
                && !fail_point!("follow/temporary-copy-waits")
                && name.is_temporary
                && name.numbers.is_empty()
                && self.is_prefix(at, other)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a file was rotated from this log, if it is no copy. `is_rotated` says that the log was.
    pub(super) fn is_generation(&mut self, at: usize, is_rotated: bool) -> Answer<bool> {
        let (files, file) = (self.log.files, &self.log.files[at]);
        if file.name.relation == Relation::Rotated {
            return Ok(true);
        }
        let is_of_series =
            |other: usize| self.own != Some(other) && files[other].name.series == file.name.series;
        let has_series = |other: &usize| !files[*other].name.is_temporary;
        let mut read =
            (self.log.streams.iter().zip(&self.homes)).filter(|it| it.0.state.role == Role::Read);
        if let Some(other) = self.rotated_to.filter(has_series) {
            return Ok(is_of_series(other));
        } else if read.any(|(_, home)| home.is_some_and(is_of_series)) {
            return Ok(true);
        }
        let is_plausible = match self.is_known() {
            true => true,
            // It is a guess, which the first line that is added to it revokes.
            false if file.is_in_group => {
                let is_older = |own: usize| {
                    file.stamp.modified_nanos <= files[own].stamp.modified_nanos
                        || files[own].stamp.len == 0
                };
                let is_archive =
                    |other: usize| is_of_series(other) && names::is_archive(&files[other].path);
                (self.own.is_some_and(is_older)
                    || (0..files.len().min(MOST_GUESSES)).any(is_archive))
                    && files.len() <= MOST_GUESSES
            }
            false => self.log.was_stopped,
        };
        let awaits_writer = self.is_known() && self.own.is_none_or(|own| files[own].stamp.len == 0);
        let is_finished = file.name.is_temporary
            || file.name.is_dated
            || self.contents.is_compressed(file)?
            || (is_plausible && (awaits_writer || self.contents.has_writer(file)? != Some(true)));
        let may_have_moved = match self
            .current
            .map(|index| (&self.log.streams[index], self.homes[index]))
        {
            Some((stream, Some(home)))
                if self.own == Some(home)
                    && stream.file == Some(home)
                    && matches!(self.verdicts[home], Some(Verdict::Continues { .. })) =>
            {
                // A log of which little was read can have been truncated without a trace.
                let could_be_copy = match stream.proof.len() {
                    0 => stream.stamp != files[home].stamp,
                    1..BANNER_BYTES => self.contents.compare(file, stream.proof, true)?.is_whole(),
                    _ => false,
                };
                could_be_copy
                    && (!file.name.may_be_sibling
                        || names::is_archive(&file.path)
                        || !stream.stamp.identity.is_unique())
            }
            _ => true,
        };
        let is_missing = |(stream, home): (&Stream, &Option<usize>)| {
            home.is_none() && stream.is_open() && !stream.state.is_gone
        };
        let is_rotated = is_rotated || self.log.streams.iter().zip(&self.homes).any(is_missing);
        Ok(is_finished && (is_rotated || may_have_moved))
    }

    /// Whether a short file, with which the log begins too, is an earlier generation even so.
    fn is_bare_banner(&mut self, at: usize, own: usize) -> Answer<bool> {
        let (files, born) = (self.log.files, self.log.files[own].stamp.identity);
        if !self.log.was_renewed {
            return Ok(false);
        }
        // A writer goes on in its rotated file until it reopens the log.
        if born.was_born_during(&files[at].stamp) {
            return Ok(true);
        }
        // An archive has no such times, but earlier generations show what the banner is.
        for (stream, home) in self.log.streams.iter().zip(self.homes.clone()) {
            let is_generation = matches!(stream.state.role, Role::Read | Role::Ignored);
            if let Some(home) = home.filter(|it| is_generation && *it != own)
                && self.contents.is_compressed(&files[at])?
                && self.is_prefix(at, home)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The verdict on a file that says what another one does. `len` is how much it has at least.
    fn as_copy(&mut self, at: usize, len: u64, is_generation: bool) -> Answer<Option<Verdict>> {
        let (files, file) = (self.log.files, &self.log.files[at]);
        let is_backup = file.name.relation == Relation::Backup;
        let patience =
            COPY_PATIENCE + Duration::from_secs(file.stamp.len / SLOW_SYNC_BYTES_PER_SECOND);
        let patience_left = patience.saturating_sub(file.waited.0);
        let pending = (!patience_left.is_zero()).then_some(Verdict::Pending(Some(patience_left)));
        for other in self
            .order
            .clone()
            .into_iter()
            .rev()
            .filter(|other| *other != at)
        {
            let (name, is_own) = (&files[other].name, self.own == Some(other));
            let stream = match self.verdicts[other] {
                Some(Verdict::Continues { stream, .. } | Verdict::Resumes { stream, .. }) => {
                    Some(stream)
                }
                _ => None,
            };
            // The files of one series are generations, however alike they are.
            let could_be_original = is_own
                || ((is_backup || names::is_archive_of(&files[other].path, &file.path))
                    && stream.is_some())
                || (name.relation != Relation::Unrelated
                    && (is_backup || (len >= BANNER_BYTES && name.series != file.name.series)));
            let is_read = stream.is_some()
                || is_own
                || !(name.relation == Relation::Backup
                    || matches!(self.verdicts[other], Some(Verdict::Pending(_))));
            if !could_be_original || !is_read {
                continue;
            }
            if !self.is_prefix(at, other)? {
                // A longer copy is about to replace the log.
                if is_own
                    && (is_backup || (file.name.is_temporary && file.name.numbers.is_empty()))
                    && len > DISTINCTIVE_BYTES
                    && files[other].stamp.len > 0
                    && self.is_prefix(other, at)?
                {
                    return Ok(pending);
                }
                continue;
            }
            if is_own && !is_backup && len < BANNER_BYTES && self.is_bare_banner(at, other)? {
                continue;
            }
            let is_sure =
                file.name.relation != Relation::Ambiguous || (is_generation && self.is_known());
            if !is_sure && file.is_in_group && !self.contents.is_compressed(file)? {
                // Two live logs may say the same.
                return Ok(pending);
            }
            if is_own
                && stream.is_none()
                && !is_backup
                && !fail_point!("follow/previous-is-no-copy")
            {
                // The log has just been rotated, so this is more likely the generation before.
                match self.current.map(|index| &self.log.streams[index]) {
                    Some(former) if former.file == self.own && pending.is_some() => {
                        return Err(Undecided::For(patience_left));
                    }
                    None if !self.is_known()
                        && files[other]
                            .stamp
                            .identity
                            .may_be_born_before(file.stamp.modified_nanos) => {}
                    _ => continue,
                }
            }
            let proof = self.contents.proof(file, None)?;
            let is_sent = |stream: &Stream| {
                stream.state.role != Role::Read
                    || (stream.secured >= proof.end() || fail_point!("follow/copy-when-secured"))
            };
            return Ok(Some(
                match stream.is_some_and(|index| is_sent(&self.log.streams[index])) {
                    true => Verdict::Remember(Role::Copy, proof),
                    false => Verdict::Pending(None),
                },
            ));
        }
        Ok(None)
    }
}
