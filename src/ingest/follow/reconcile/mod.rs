//! Which file has which generation of a log. This decides, and does no I/O itself.
//!
//! A stream is known by its content, and has one file. Every other file is a new generation,
//! unless it is evidently a copy or another program's. In doubt, lines are repeated.

mod new_files;
mod streams;

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::cursor::{Role, State};
use super::names::{Name, Relation};
use super::order::Numbering;
use super::proof::{Likeness, Proof};
use crate::ingest::file::Stamp;

/// Two files may well both say "started", but fewer share more than this by chance.
pub(super) const DISTINCTIVE_BYTES: u64 = 1024;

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
    /// Whether its name has ever passed to a new file.
    pub was_renewed: bool,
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
