//! Finding the file of each known stream.

use std::cmp::{Ordering, Reverse};
use std::time::Duration;

use super::{Answer, Contents, DISTINCTIVE_BYTES, File, Reconciler, Undecided, Verdict};
use crate::ingest::follow::cursor::Role;
use crate::ingest::follow::names;
use crate::ingest::follow::names::{Name, Relation};
use crate::ingest::follow::proof::{BANNER_BYTES, Likeness, STORED_EVENTS};

/// How long a log may stay short before it counts as shortened, and not as being copied over.
const REFILL_PATIENCE: Duration = Duration::from_secs(1);

impl<C: Contents> Reconciler<'_, C> {
    fn assign(&mut self, stream: usize, file: usize, has_more: bool) {
        if let Some(former) = self.homes[stream].replace(file) {
            self.verdicts[former] = None;
        }
        self.verdicts[file] = Some(Verdict::Continues { stream, has_more });
        self.note_rotation(stream, file);
    }

    fn note_rotation(&mut self, stream: usize, file: usize) {
        if self.current == Some(stream)
            && self.own != Some(file)
            && !self.log.files[file].is_deleted
        {
            self.rotated_to = Some(file);
        }
    }

    pub(super) fn keep_intact_files(&mut self) -> Answer<()> {
        for (index, stream) in self.log.streams.iter().enumerate() {
            let Some(at) = stream.file else { continue };
            let file = &self.log.files[at];
            let may_be_copied =
                self.own == Some(at) && (self.log.files.len() > 1 || file.path != stream.path);
            let is_unchanged = file.stamp == stream.stamp && !stream.is_suspect && !may_be_copied
                || fail_point!("follow/check-changed-file");
            // A new generation may have been copied over a file that is not being read.
            let is_void = match stream.state.role {
                // A reused inode would put another generation, or a copy, in its place.
                Role::Read => {
                    let is_in_doubt = stream.proof.len() == 0
                        || file.name.relation == Relation::Backup
                        || names::is_archive(&file.path) != names::is_archive(stream.path);
                    is_in_doubt
                        && !fail_point!("follow/distrust-bare-inode")
                        && !file.stamp.identity.is_unique()
                        && (self.own, self.current) != (Some(at), Some(index))
                        && !file.is_deleted
                }
                Role::Copy => true,
                _ if !file.stamp.identity.is_unique() && file.path != stream.path => true,
                Role::Foreign => file.is_in_group,
                _ => {
                    self.own == Some(at)
                        || (file.name.relation == Relation::Rotated
                            && stream.proof.len() < BANNER_BYTES)
                }
            };
            if is_unchanged
                || file.is_unreadable
                || (!is_void
                    && (self
                        .contents
                        .compare(file, stream.proof, stream.is_suspect)?)
                    .is_whole())
            {
                self.assign(index, at, true);
            }
        }
        Ok(())
    }

    /// Files with streams are in the order of those, and `then` come the files without.
    pub(super) fn learn_order(&mut self, then: bool) {
        let files = self.log.files;
        let (known, mut numbering): (Vec<_>, _) =
            (self.placed().map(|it| it.1).collect(), self.numbering);
        let pairs = known.windows(2).map(|pair| (pair[0], pair[1]));
        numbering.learn(pairs.clone());
        // New files came after the log's last one, unless that was never read and is known only
        // by its first lines. They mostly came after the others too.
        let current = self.current.map(|index| &self.log.streams[index]);
        let is_sure = self.rotated_to.is_none()
            || current.is_some_and(|it| it.secured > 0 || it.file == self.rotated_to);
        let anchor = self
            .rotated_to
            .map(|at| &files[at].name)
            .filter(|name| !name.numbers.is_empty());
        let anchor = anchor
            .or(known
                .last()
                .copied()
                .filter(|_| numbering.counts_up.is_none()))
            .filter(|_| is_sure);
        if let Some(anchor) = anchor.filter(|_| then && !self.log.is_first_scan) {
            let new = (self.verdicts.iter().zip(files)).filter(|(verdict, _)| verdict.is_none());
            numbering.learn(pairs.chain(new.map(|(_, file)| (anchor, &file.name))));
        }
        self.order = numbering.sort(files, |at| {
            !matches!(self.verdicts[at], Some(Verdict::Pending(_)))
        });
        if then && self.log.is_first_scan {
            let names = |pair: &[usize]| (&files[pair[0]].name, &files[pair[1]].name);
            numbering.learn(self.order.windows(2).map(names));
        }
        self.numbering = numbering;
    }

    pub(super) fn find_streams(&mut self) -> Answer<()> {
        // Each takes the oldest file that fits, but a short proof may fit another stream's too.
        let mut streams: Vec<_> = self.log.streams.iter().enumerate().collect();
        streams.sort_by_key(|(_, it)| (it.proof.len() < BANNER_BYTES, it.state.is_gone));
        let (mut missing, mut deleted) = (Vec::new(), Vec::new());
        for (stream, _) in streams {
            match self.homes[stream] {
                None => missing.push((
                    stream,
                    fail_point!("follow/search-by-content", self.search(stream)?, Vec::new()),
                )),
                Some(file) if self.log.files[file].is_deleted => {
                    let is_reserved = self.reserve_copy(stream, file, true)?;
                    deleted.extend((!is_reserved).then_some((stream, file)));
                }
                Some(_) => {}
            }
        }
        if !fail_point!("follow/notice-truncation") {
            self.notice_truncation()?;
        }
        for (stream, file) in deleted {
            self.reserve_copy(stream, file, false)?;
        }
        for (stream, mut likenesses) in missing {
            likenesses.retain(|(file, _)| self.verdicts[*file].is_none());
            if self.homes[stream].is_none() && self.log.streams[stream].is_open() {
                self.settle_for_part(stream, &likenesses)?;
            }
        }
        Ok(())
    }

    /// The files without a verdict that `stream` could have gone to, the likeliest first.
    fn candidates(&self, stream: usize) -> Vec<usize> {
        let (files, index, stream) = (self.log.files, stream, &self.log.streams[stream]);
        let is_distinctive = stream.proof.len() > DISTINCTIVE_BYTES;
        let is_possible = |&at: &usize| {
            let file = &files[at];
            let has_its_time = file.stamp.modified_nanos == stream.stamp.modified_nanos;
            let is_older = file.stamp.modified_nanos < stream.stamp.modified_nanos;
            let is_plausible = match file.name.relation {
                Relation::Current => {
                    stream.state.is_current
                        && (is_distinctive
                            || has_its_time
                            || file.was_moved_in
                            || fail_point!("follow/short-log-is-new"))
                }
                _ if self.log.is_first_scan && is_older => false,
                Relation::Rotated => {
                    stream.proof.len() >= BANNER_BYTES
                        || !names::differ_in_date(&file.path, stream.path)
                }
                Relation::Unrelated => {
                    let is_alike = |own: &File| names::are_alike(&own.path, &file.path);
                    names::is_archive(&file.path) && (is_distinctive || files.iter().any(is_alike))
                }
                _ => {
                    is_distinctive
                        || !file.is_in_group
                        || !file.name.may_be_sibling
                        || !stream.state.is_current
                        || self.own.is_some()
                        || names::is_archive(&file.path)
                }
            };
            is_plausible && self.verdicts[at].is_none() && !file.is_unreadable && !file.is_deleted
        };
        let mut candidates: Vec<_> = self.order.iter().copied().filter(is_possible).collect();
        let has_other_time =
            |at: usize| files[at].stamp.modified_nanos != stream.stamp.modified_nanos;
        candidates.sort_by_cached_key(|&at| {
            let file = &files[at];
            let has_its_date = file.name.is_dated && names::is_archive_of(&file.path, stream.path);
            (
                file.name.relation == Relation::Backup && !fail_point!("follow/backup-last"),
                self.is_out_of_order(at, index),
                !has_its_date,
                has_other_time(at),
            )
        });
        candidates
    }

    /// A log can begin with all that was read of it, and yet have been copied and truncated since.
    fn notice_truncation(&mut self) -> Answer<()> {
        let held = self.current.zip(self.own);
        let Some((index, at)) = held.filter(|(stream, own)| self.homes[*stream] == Some(*own))
        else {
            return Ok(());
        };
        let (stream, own) = (&self.log.streams[index], &self.log.files[at]);
        if stream.proof.len() == 0 || own.is_unreadable {
            return Ok(());
        }
        let is_rewritten = own.stamp.is_rewrite_of(stream.stamp);
        if is_rewritten && self.has_remembered_copy(index, true)? {
            (self.homes[index], self.verdicts[at]) = (None, None);
            self.copied.push(index);
            return Ok(());
        }
        let mut oldest = None;
        for copy in self.candidates(index) {
            let is_whole = (self
                .contents
                .compare(&self.log.files[copy], stream.proof, true)?)
            .is_whole();
            if !is_whole
                || self.is_out_of_order(copy, index)
                || self.is_copy_of_temporary(copy)?
                || !self.is_generation(copy, true)?
            {
                continue;
            }
            let oldest = *oldest.get_or_insert(copy);
            if (is_rewritten
                && self.log.files[copy].name.relation != Relation::Backup
                && self.is_prefix(at, copy)?)
                || !(self.is_prefix(copy, at)? || self.is_prefix(at, copy)?)
                || !self.contents.compare(own, stream.proof, true)?.is_whole()
            {
                self.assign(index, oldest, true);
                break;
            }
        }
        Ok(())
    }

    /// Whether a copy that was noted earlier has all of the stream, or else its start.
    fn has_remembered_copy(&mut self, stream: usize, is_whole: bool) -> Answer<bool> {
        // The copies of earlier generations came before this one did.
        for (later, home) in self.log.streams.iter().zip(&self.homes).skip(stream + 1) {
            if let Some(file) = home.map(|at| &self.log.files[at])
                && later.state.role == Role::Copy
                && later.proof.len() > 0
                && file.name.relation != Relation::Backup
                && match self
                    .contents
                    .compare(file, self.log.streams[stream].proof, true)?
                {
                    Likeness::Whole { .. } => true,
                    Likeness::Shorter { .. } => !is_whole,
                    Likeness::Different { .. } => false,
                }
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Looks for a stream whose file is gone, or has other content. Gives what else it found.
    fn search(&mut self, index: usize) -> Answer<Vec<(usize, Likeness)>> {
        let (stream, mut others) = (&self.log.streams[index], Vec::new());
        let is_long = stream.proof.len() >= BANNER_BYTES && stream.state.role != Role::Copy;
        for at in self
            .candidates(index)
            .into_iter()
            .filter(|_| stream.proof.len() > 0)
        {
            let has_its_time =
                self.log.files[at].stamp.modified_nanos == stream.stamp.modified_nanos;
            if !stream.is_open() && !has_its_time && self.is_out_of_order(at, index) {
                continue;
            }
            // A banner would fit the copy that is being made of a later generation, too.
            if !stream.state.is_current
                && !is_long
                && self.log.files[at].stamp.len != stream.stamp.len
                && !self.contents.is_compressed(&self.log.files[at])?
                && (self.is_copy_of_temporary(at)?
                    || self.own.map_or(Ok(false), |own| self.is_prefix(at, own))?)
            {
                continue;
            }
            match self
                .contents
                .compare(&self.log.files[at], stream.proof, true)?
            {
                Likeness::Whole { has_more }
                    if (!has_more || fail_point!("follow/finished-cannot-grow"))
                        || is_long
                        || (stream.is_open()
                            && (!stream.state.is_drained || self.own == Some(at))) =>
                {
                    self.assign(index, at, has_more);
                    break;
                }
                likeness => others.push((at, likeness)),
            }
        }
        Ok(others)
    }

    /// No file has all of the stream. Its copy may have been made before its last lines were
    /// read, or else the log was cut.
    fn settle_for_part(&mut self, index: usize, likenesses: &[(usize, Likeness)]) -> Answer<()> {
        let stream = &self.log.streams[index];
        if stream.state.is_current && self.has_remembered_copy(index, false)? {
            self.copied.push(index);
            return Ok(());
        }
        let shorter = likenesses
            .iter()
            .filter_map(|(at, likeness)| match *likeness {
                Likeness::Shorter { known, len }
                    if self.own != Some(*at) && known > stream.proof.from =>
                {
                    Some((*at, known, len))
                }
                _ => None,
            });
        let is_credible = |&(at, known, len): &(usize, u64, u64)| {
            len - known <= known - stream.proof.from
                && !fail_point!("follow/shorter-copy")
                && !self.is_out_of_order(at, index)
        };
        if let Some((at, known, len)) = shorter.filter(is_credible).min_by_key(|it| Reverse(it.1)) {
            // Nobody appends to a copy, so a long one, or one that ends within an event, needs no
            // checkpoint at its very end.
            let mut last = stream.proof.checkpoints.iter().rev().take(STORED_EVENTS);
            let is_sure = known == len
                || (stream.file.is_some()
                    && (stream.proof.is_short() || last.any(|it| it.0 == known)))
                || known - stream.proof.from >= BANNER_BYTES;
            if is_sure && stream.secured >= len {
                let proof = self.contents.proof(&self.log.files[at], None)?;
                self.verdicts[at] = Some(Verdict::Remember(Role::Copy, proof));
                self.copied.push(index);
            } else {
                self.resume(index, at, known)?;
            }
            self.note_rotation(index, at);
        } else if let Some((at, likeness)) = likenesses.iter().find(|it| self.own == Some(it.0))
            && !fail_point!("follow/shortened-log")
        {
            self.follow_shortening(index, *at, *likeness)?;
        }
        Ok(())
    }

    /// Whether the names show that `file` is not between the generations before and after `stream`.
    fn is_out_of_order(&self, file: usize, stream: usize) -> bool {
        let name = &self.log.files[file].name;
        // A copy may have been noted long after it was made.
        let mut placed = self
            .placed()
            .filter(|(other, _)| self.log.streams[*other].state.role != Role::Copy);
        placed.any(|(other, home)| match other.cmp(&stream) {
            Ordering::Less => self.numbering.is_later(home, name),
            Ordering::Equal => false,
            Ordering::Greater => self.numbering.is_later(name, home),
        })
    }

    /// The generations whose files have numbers, oldest first.
    fn placed(&self) -> impl Iterator<Item = (usize, &Name)> {
        self.log
            .streams
            .iter()
            .enumerate()
            .filter_map(|(index, stream)| {
                let name = &self.log.files[self.reserved[index].or(self.homes[index])?].name;
                let is_generation = stream.state.role == Role::Read || stream.proof.len() > 0;
                (is_generation && !name.numbers.is_empty()).then_some((index, name))
            })
    }

    /// The log was changed, and no copy of it was made.
    fn follow_shortening(&mut self, stream: usize, at: usize, likeness: Likeness) -> Answer<()> {
        let (from, waited) = (
            self.log.streams[stream].proof.from,
            self.log.files[at].waited,
        );
        let patience_left = REFILL_PATIENCE.saturating_sub(waited.1);
        let (known, enough) = match likeness {
            Likeness::Whole { .. } => return Ok(()),
            Likeness::Shorter { len: 0, .. } => {
                self.verdicts[at] = Some(Verdict::Pending(None));
                return Ok(());
            }
            Likeness::Shorter { .. } if !patience_left.is_zero() => {
                return Err(Undecided::Shortened(patience_left));
            }
            Likeness::Shorter { known, len } if known == len => (known, DISTINCTIVE_BYTES),
            Likeness::Shorter { known, .. } => (known, BANNER_BYTES),
            Likeness::Different { known } if self.log.was_shortened => (known, DISTINCTIVE_BYTES),
            Likeness::Different { known } => (known, BANNER_BYTES),
        };
        if known.saturating_sub(from) > enough {
            self.resume(stream, at, known)?;
        }
        Ok(())
    }

    fn resume(&mut self, stream: usize, file: usize, known: u64) -> Answer<()> {
        // Until its events are safe, a crash must find the stream as it is.
        if self.log.streams[stream].is_unsecured {
            return Err(Undecided::For(Duration::from_millis(50)));
        }
        let offset = known.min(self.log.streams[stream].secured);
        self.verdicts[file] = Some(Verdict::Resumes { stream, offset });
        self.homes[stream] = Some(file);
        Ok(())
    }

    /// A deleted file is read to its end, since its writer may go on. Its copy waits for that.
    fn reserve_copy(&mut self, stream: usize, deleted: usize, is_whole: bool) -> Answer<bool> {
        let files = self.log.files;
        for at in self
            .candidates(stream)
            .into_iter()
            .filter(|_| files[deleted].stamp.len > 0 && !fail_point!("follow/reserve-copy"))
        {
            // Only a replacement can have more than its original.
            let is_replacement = is_whole && self.own == Some(at);
            if (is_whole && !self.is_prefix(deleted, at)?)
                || !(is_replacement || self.is_prefix(at, deleted)?)
            {
                continue;
            }
            if is_replacement && self.contents.has_writer(&files[deleted])? != Some(true) {
                self.assign(stream, at, true);
            } else {
                self.verdicts[at] = Some(Verdict::Pending(None));
                self.note_rotation(stream, at);
                self.reserved[stream] = Some(at);
                self.copied.extend(is_whole.then_some(stream));
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// Whether `whole` begins with all of `part`.
    pub(super) fn is_prefix(&mut self, part: usize, whole: usize) -> Answer<bool> {
        let (part, whole) = (&self.log.files[part], &self.log.files[whole]);
        if whole.is_unreadable || !self.contents.starts_like(part, whole)? {
            return Ok(false);
        }
        let proof = self.contents.proof(part, None)?;
        Ok(self.contents.compare(whole, &proof, false)?.is_whole())
    }
}
