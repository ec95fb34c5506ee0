//! Which file has which generation of a log. This decides, and does no I/O itself.
//!
//! A stream is known by its content, and has one file. Every other file is a new generation,
//! unless it is evidently a copy or another program's. In doubt, lines are repeated.

use std::cmp::{Ordering, Reverse};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::cursor::{Role, State};
use super::names::{self, Name, Relation};
use super::order::Numbering;
use super::proof::{BANNER_BYTES, Likeness, Proof};
use crate::source::file::{MAGIC_BYTES, Stamp};

/// Two files may well both say "started", but fewer share more than this by chance.
pub(super) const DISTINCTIVE_BYTES: u64 = 1024;

/// So many logs with a number in their names are hardly generations of one.
const MOST_GUESSES: usize = 256;

/// How long a truncation may lag behind the copying, besides a sync of the copy.
const COPY_PATIENCE: Duration = Duration::from_secs(5);
const SLOW_SYNC_BYTES_PER_SECOND: u64 = 20 << 20;

/// How long a log may stay short before it counts as shortened, and not as being copied over.
const REFILL_PATIENCE: Duration = Duration::from_secs(1);

/// A file that may be a generation of the log.
#[derive(Clone, Debug)]
pub(super) struct File {
    pub path: PathBuf,
    pub name: Name,
    pub stamp: Stamp,
    pub is_in_group: bool,
    /// It is open, and has no name that is known.
    pub is_deleted: bool,
    pub is_unreadable: bool,
    /// Whether it was seen to replace another file by a rename.
    pub was_moved_in: bool,
    /// For how long it has been undecided, and for how long of that unchanged.
    pub waited: (Duration, Duration),
}

pub(super) struct Stream<'a> {
    pub state: &'a State,
    pub proof: &'a Proof,
    /// Its file when that last had its content.
    pub path: &'a Path,
    pub stamp: Stamp,
    /// The file that has its inode.
    pub file: Option<usize>,
    /// A crash can lose nothing before this.
    pub secured: u64,
    /// Whether more than that has been sent.
    pub is_unsecured: bool,
    /// Whether its deleted file was read to the end.
    pub is_drained: bool,
    /// Whether reading it has found other bytes than before.
    pub is_suspect: bool,
}

impl Stream<'_> {
    /// Whether more can be added to it. One that was cut to nothing may yet be refilled.
    fn is_open(&self) -> bool {
        self.state.role == Role::Read
            && !self.state.is_finished
            && (!self.state.is_gone || self.state.is_current || self.state.is_awaited)
    }
}

pub(super) struct Log<'a> {
    /// Oldest first.
    pub streams: Vec<Stream<'a>>,
    pub files: &'a [File],
    pub numbering: Numbering,
    /// Whether it is unknown which rotated files there were before.
    pub is_first_scan: bool,
    /// Whether the source was stopped until now.
    pub was_stopped: bool,
    /// Whether it has been waiting as [`Undecided::Shortened`].
    pub was_shortened: bool,
}

/// Why a log has to wait.
#[derive(Debug)]
pub(super) enum Undecided {
    For(Duration),
    /// Its file has become shorter, and may be filling again.
    Shortened(Duration),
    /// A long comparison has had its share of this scan.
    Busy,
    Unreadable(PathBuf, std::io::Error),
}

pub(super) type Answer<T> = Result<T, Undecided>;

/// Looks into files.
pub(super) trait Contents {
    /// Unless it `is_thorough`, the samples of a long proof may do.
    fn compare(&mut self, file: &File, proof: &Proof, is_thorough: bool) -> Answer<Likeness>;
    /// A proof of all of `file`, or of its first `most` bytes.
    fn proof(&mut self, file: &File, most: Option<u64>) -> Answer<Proof>;
    /// Whether the first bytes of `file` are those of `other` too.
    fn starts_like(&mut self, file: &File, other: &File) -> Answer<bool>;
    fn is_compressed(&mut self, file: &File) -> Answer<bool>;
    fn has_writer(&mut self, file: &File) -> Answer<Option<bool>>;
}

/// What a file is. Streams are named by their index.
#[derive(Clone, Debug)]
pub(super) enum Verdict {
    /// It has the stream, perhaps with more than the proof covers.
    Continues {
        stream: usize,
        has_more: bool,
    },
    /// It has the stream up to an offset before its end, and is read on from there.
    Resumes {
        stream: usize,
        offset: u64,
    },
    New,
    /// It is not to be read.
    Remember(Role, Proof),
    /// It is to be looked at again, at the latest after this time.
    Pending(Option<Duration>),
    /// It has nothing to do with this log.
    Separate,
}

pub(super) struct Plan {
    /// One for each file, oldest first.
    pub verdicts: Vec<(usize, Verdict)>,
    /// The streams that were copied to a file which does not, or does not yet, continue them.
    pub copied: Vec<usize>,
    pub numbering: Numbering,
}

pub(super) fn reconcile(log: &Log, contents: &mut impl Contents) -> Answer<Plan> {
    let is_live = |it: &Stream| it.state.is_current && it.state.role == Role::Read;
    let mut scan = Reconciler {
        log,
        contents,
        verdicts: vec![None; log.files.len()],
        homes: vec![None; log.streams.len()],
        reserved: vec![None; log.streams.len()],
        current: log.streams.iter().rposition(is_live),
        own: (log.files.iter()).position(|file| file.name.relation == Relation::Current),
        rotated_to: None,
        copied: Vec::new(),
        numbering: log.numbering,
        order: Vec::new(),
    };
    scan.keep_intact_files()?;
    scan.learn_order(false);
    scan.set_aside_unfinished_copies()?;
    scan.find_streams()?;
    scan.learn_order(true);
    scan.classify_the_rest()?;
    let verdict = |file: usize| {
        (
            file,
            scan.verdicts[file].take().unwrap_or(Verdict::Separate),
        )
    };
    Ok(Plan {
        verdicts: scan.order.into_iter().map(verdict).collect(),
        copied: scan.copied,
        numbering: scan.numbering,
    })
}

struct Reconciler<'a, C> {
    log: &'a Log<'a>,
    contents: &'a mut C,
    /// For each file.
    verdicts: Vec<Option<Verdict>>,
    /// For each stream, its file.
    homes: Vec<Option<usize>>,
    /// For each stream whose file is deleted, its copy.
    reserved: Vec<Option<usize>>,
    /// The stream that last had the log's name, and the file that has it now.
    current: Option<usize>,
    own: Option<usize>,
    /// The file that the current stream was rotated to.
    rotated_to: Option<usize>,
    copied: Vec<usize>,
    numbering: Numbering,
    /// The files, oldest first.
    order: Vec<usize>,
}

/// Streams and their files.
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

    fn keep_intact_files(&mut self) -> Answer<()> {
        for (index, stream) in self.log.streams.iter().enumerate() {
            let Some(at) = stream.file else { continue };
            let file = &self.log.files[at];
            let may_be_copied = self.own == Some(at) && (self.log.files.len() > 1 || file.path != stream.path);
            let is_unchanged = file.stamp == stream.stamp && !stream.is_suspect && !may_be_copied;
            // A new generation may have been copied over a file that is not being read.
            let is_void = match stream.state.role {
                // A reused inode would put another generation, or a copy, in its place.
                Role::Read => {
                    let is_in_doubt =
                        stream.proof.len() == 0 || file.name.relation == Relation::Backup;
                    is_in_doubt
                        && !file.stamp.identity.is_unique()
                        && (self.own, self.current) != (Some(at), Some(index))
                        && !file.is_deleted
                }
                Role::Copy => true,
                _ if !file.stamp.identity.is_unique() && file.path != stream.path => true,
                _ => self.own == Some(at) || (file.name.relation == Relation::Rotated && stream.proof.len() < BANNER_BYTES),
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
    fn learn_order(&mut self, then: bool) {
        let files = self.log.files;
        let (known, mut numbering): (Vec<_>, _) =
            (self.placed().map(|it| it.1).collect(), self.numbering);
        numbering.learn(known.windows(2).map(|pair| (pair[0], pair[1])));
        let anchor = self
            .rotated_to
            .map(|at| &files[at].name)
            .filter(|name| !name.numbers.is_empty());
        // A file that is found late may be older than the last one known.
        let anchor = anchor.or(known.last().copied().filter(|name| !numbering.knows(name)));
        if let Some(anchor) = anchor.filter(|_| then && !self.log.is_first_scan) {
            let new = (self.verdicts.iter().zip(files)).filter(|(verdict, _)| verdict.is_none());
            numbering.learn(new.map(|(_, file)| (anchor, &file.name)));
        }
        self.order = numbering.sort(files);
        if then && self.log.is_first_scan {
            let names = |pair: &[usize]| (&files[pair[0]].name, &files[pair[1]].name);
            numbering.learn(self.order.windows(2).map(names));
        }
        self.numbering = numbering;
    }

    fn find_streams(&mut self) -> Answer<()> {
        // The longer a proof, the better its claim.
        let mut streams: Vec<_> = self.log.streams.iter().enumerate().collect();
        streams.sort_by_key(|(_, it)| (Reverse(it.proof.len()), it.state.is_gone));
        let (mut missing, mut deleted) = (Vec::new(), Vec::new());
        for (stream, _) in streams {
            match self.homes[stream] {
                None => missing.push((stream, self.search(stream)?)),
                Some(file) if self.log.files[file].is_deleted => {
                    let is_reserved = self.reserve_copy(stream, file, true)?;
                    deleted.extend((!is_reserved).then_some((stream, file)));
                }
                Some(_) => {}
            }
        }
        self.notice_truncation()?;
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
                    stream.state.is_current && (is_distinctive || has_its_time || file.was_moved_in)
                }
                _ if self.log.is_first_scan && is_older => false,
                Relation::Rotated => true,
                Relation::Unrelated => {
                    let is_alike = |own: &File| names::are_alike(&own.path, &file.path);
                    names::is_archive(&file.path) && (is_distinctive || files.iter().any(is_alike))
                }
                _ => {
                    is_distinctive
                        || !file.is_in_group
                        || !file.name.may_be_sibling || !stream.state.is_current || self.own.is_some() || names::is_archive(&file.path)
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
                file.name.relation == Relation::Backup,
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
            if !is_whole || self.is_out_of_order(copy, index) || !self.is_generation(copy, true)? {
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
                && (!is_whole
                    || (self
                        .contents
                        .compare(file, self.log.streams[stream].proof, true)?)
                    .is_whole())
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
            let has_its_time = self.log.files[at].stamp.modified_nanos == stream.stamp.modified_nanos;
            if !stream.is_open() && !has_its_time && self.is_out_of_order(at, index) {
                continue;
            }
            // A banner would fit the copy that is being made of a later generation, too.
            if let Some(own) = self
                .own
                .filter(|own| *own != at && !stream.state.is_current && !is_long)
                && self.log.files[at].stamp.len != stream.stamp.len
                && !self.contents.is_compressed(&self.log.files[at])?
                && self.is_prefix(at, own)?
            {
                continue;
            }
            match self
                .contents
                .compare(&self.log.files[at], stream.proof, true)?
            {
                Likeness::Whole { has_more }
                    if !has_more
                        || is_long
                        || (stream.is_open() && (!stream.is_drained || self.own == Some(at))) =>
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
            len - known <= known - stream.proof.from && !self.is_out_of_order(at, index)
        };
        if let Some((at, known, len)) = shorter.filter(is_credible).min_by_key(|it| Reverse(it.1)) {
            // Nobody appends to a copy, so a long one needs no checkpoint at its very end.
            let is_sure = known == len || known - stream.proof.from >= BANNER_BYTES;
            if is_sure && stream.secured >= len {
                let proof = self.contents.proof(&self.log.files[at], None)?;
                self.verdicts[at] = Some(Verdict::Remember(Role::Copy, proof));
                self.copied.push(index);
            } else {
                self.resume(index, at, known)?;
            }
            self.note_rotation(index, at);
        } else if let Some((at, likeness)) = likenesses.iter().find(|it| self.own == Some(it.0)) {
            self.follow_shortening(index, *at, *likeness)?;
        }
        Ok(())
    }

    /// Whether the names show that `file` is not between the generations before and after `stream`.
    fn is_out_of_order(&self, file: usize, stream: usize) -> bool {
        let name = &self.log.files[file].name;
        self.placed().any(|(other, home)| match other.cmp(&stream) {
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
            .filter(|_| files[deleted].stamp.len > 0)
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
    fn is_prefix(&mut self, part: usize, whole: usize) -> Answer<bool> {
        let (part, whole) = (&self.log.files[part], &self.log.files[whole]);
        if whole.is_unreadable || !self.contents.starts_like(part, whole)? {
            return Ok(false);
        }
        let proof = self.contents.proof(part, None)?;
        Ok(self.contents.compare(whole, &proof, false)?.is_whole())
    }
}

/// The files that no stream has.
impl<C: Contents> Reconciler<'_, C> {
    /// An empty file says nothing yet, and a rotator's copy nothing new while its original is there.
    fn set_aside_unfinished_copies(&mut self) -> Answer<()> {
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
            if is_empty || self.is_being_copied(at)? {
                // It is looked at again when it changes.
                self.verdicts[at] = Some(match is_empty && file.waited.1 >= COPY_PATIENCE {
                    true => Verdict::Remember(Role::Copy, Proof::default()),
                    false => Verdict::Pending(None),
                });
            }
        }
        Ok(())
    }

    fn classify_the_rest(&mut self) -> Answer<()> {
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
            && self.homes[stream] == Some(own)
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
        } else if start.len() == 0 {
            return Ok(Verdict::Pending(None));
        }
        let is_generation = self.is_generation(at, false)?;
        if let Some(verdict) = self.as_copy(at, start.len(), is_generation)? {
            return Ok(verdict);
        }
        Ok(match (is_generation, file.is_in_group) {
            (true, _) => Verdict::New,
            (false, true) => Verdict::Separate,
            (false, false) => Verdict::Remember(Role::Ignored, Proof::default()),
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

    fn is_being_copied(&mut self, at: usize) -> Answer<bool> {
        let copy = &self.log.files[at];
        for (index, original) in self.log.files.iter().enumerate() {
            let is_set_aside = original.name.is_temporary && original.name.numbers.is_empty();
            if index != at
                && !original.is_deleted
                && !original.is_unreadable
                && ((is_set_aside && self.is_prefix(at, index)?)
                    || (names::is_archive_of(&copy.path, &original.path)
                        && self.contents.is_compressed(copy)?
                        && self.contents.starts_like(copy, original)?))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a file was rotated from this log, if it is no copy. `is_rotated` says that the log was.
    fn is_generation(&mut self, at: usize, is_rotated: bool) -> Answer<bool> {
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
        // An unread log can have been truncated without a trace.
        let may_have_moved = |index: usize| match self.homes[index] {
            Some(home) if self.own == Some(home) => {
                let stream = &self.log.streams[index];
                stream.proof.len() == 0
                    && stream.stamp != files[home].stamp
                    && (!file.name.may_be_sibling || names::is_archive(&file.path) || !stream.stamp.identity.is_unique())
            }
            _ => true,
        };
        let is_missing = |(stream, home): (&Stream, &Option<usize>)| {
            home.is_none() && stream.is_open() && !stream.state.is_gone
        };
        let is_rotated = is_rotated || self.log.streams.iter().zip(&self.homes).any(is_missing);
        Ok(is_finished && (is_rotated || self.current.is_none_or(may_have_moved)))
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
            let stream = self.homes.iter().position(|home| *home == Some(other));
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
                    && (is_backup || file.name.is_temporary)
                    && len > DISTINCTIVE_BYTES
                    && files[other].stamp.len > 0
                    && self.is_prefix(other, at)?
                {
                    return Ok(pending);
                }
                continue;
            }
            let is_sure =
                file.name.relation != Relation::Ambiguous || (is_generation && self.is_known());
            if !is_sure && file.is_in_group && !self.contents.is_compressed(file)? {
                // Two live logs may say the same.
                return Ok(pending);
            }
            if is_own && stream.is_none() && !is_backup {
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
            let is_sent =
                |stream: &Stream| stream.state.role != Role::Read || stream.secured >= proof.end();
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
