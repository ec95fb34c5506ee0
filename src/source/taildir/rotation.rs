//! Following a stream into another file: a renamed one, a copy, or a compressed copy.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::time::Instant;

use super::files::{self, Key};
use super::neighbours::Neighbours;
use super::scan::{Newcomer, Scan};
use super::{Release, Tailer, names};
use crate::disk::{Metadata, parent_of};
use crate::source::file::{Content, Fingerprint, Identity, Mark, Place};

/// The most files, newest first, that are compared with one that is searched for.
const CANDIDATES: usize = 64;

/// A stream without a file.
pub(super) struct Lost {
    pub place: Place,
    pub group: usize,
    pub since: Instant,
    /// Its file is still there with other content, so any file with its content is a copy.
    was_truncated: bool,
    /// How much of it was seen but not sent.
    unread_bytes: u64,
    /// Its first bytes, if it was read in this run.
    head: Vec<u8>,
}

impl Lost {
    pub fn new(place: Place, group: usize) -> Self {
        Self {
            place,
            group,
            since: Instant::now(),
            was_truncated: false,
            unread_bytes: 0,
            head: Vec::new(),
        }
    }
}

/// How a file's content relates to a stream.
#[derive(Clone, Copy)]
enum Likeness {
    /// It was copied before the last bytes that were sent had been written.
    Shorter,
    Same,
}

impl Tailer {
    /// Reads a file whose content was replaced from its start, and has the old content searched for.
    pub(super) fn start_over(&mut self, key: Key) {
        self.interrupt(key);
        self.is_scan_wanted = true;
        self.is_exported = false;
        let Some(file) = self.files.all.get_mut(&key) else {
            return;
        };
        let mut start = Place::new(None, file.place.mark.rewound());
        if let Some(Ok(metadata)) = file.content().map(|content| content.metadata()) {
            start.mark = Mark::start(&start.mark.path, &metadata);
        }
        self.streamless.push(key);
        let old = std::mem::replace(&mut file.place, start);
        file.flush = None;
        if old.proof().byte > 0 {
            self.missing.push(Lost {
                was_truncated: true,
                head: std::mem::take(&mut file.head),
                ..Lost::new(old, file.group)
            });
        } else {
            self.releases
                .push_back((self.last_batch, Release::Forget(old.stream)));
        }
        // It may be compressed now, or no longer.
        if file.location().is_some() {
            self.files.close(key);
        }
    }

    /// Has a file that vanished while it was closed searched for.
    pub(super) fn lose(&mut self, key: Key) {
        self.interrupt(key);
        if let Some(file) = self.files.remove(key) {
            self.missing.push(Lost {
                unread_bytes: file.stamp.len.saturating_sub(file.place.mark.offset),
                ..Lost::new(file.place, file.group)
            });
        }
    }

    /// Gives missing streams the listed files of their identity, as at a start.
    pub(super) fn resume_in_place(&mut self, newcomers: &mut Vec<Newcomer>, scan: &mut Scan) {
        if self.missing.is_empty() {
            return;
        }
        let mut listed: HashMap<_, Vec<_>> = HashMap::new();
        for Newcomer { found, .. } in newcomers.iter() {
            listed
                .entry(found.metadata.id.inode)
                .or_default()
                .push(found);
        }
        let mut missing = std::mem::take(&mut self.missing);
        // After a crash, a file can have an old stream that had sent nothing yet.
        missing.sort_by_cached_key(|lost| {
            (
                lost.place.proof().byte == 0,
                lost.place.mark.path.clone().into_os_string(),
            )
        });
        for mut lost in missing {
            let mark = &lost.place.mark;
            let same = listed.get(&mark.identity.inode).into_iter().flatten();
            let same = same.filter(|found| Identity::of(&found.metadata) == mark.identity);
            let found = same
                .min_by_key(|found| found.path != mark.path)
                .filter(|_| !lost.was_truncated);
            let rest = match found {
                Some(found) => {
                    lost.was_truncated = true;
                    self.try_file(&found.path, lost, Likeness::Same, scan)
                }
                None => Some(lost),
            };
            self.missing.extend(rest);
        }
        newcomers.retain(|newcomer| self.files.with(&newcomer.found.metadata).is_none());
    }

    pub(super) fn find_missing(&mut self, scan: &mut Scan) {
        // Names can shift while they are searched, so a search that fails is made once more.
        for _ in 0..2 {
            if self.missing.is_empty() {
                return;
            }
            scan.neighbours = Neighbours::default();
            for lost in std::mem::take(&mut self.missing) {
                let rest = self.search(lost, scan);
                self.missing.extend(rest);
            }
        }
        for lost in self.missing.drain(..) {
            let path = &lost.place.mark.path;
            if lost.was_truncated {
                self.rotations.add(1);
                let name = &self.options.name;
                tracing::info!("source {name}: {path:?} was truncated, and is read from its start");
            } else if lost.unread_bytes > 0 {
                let problem = format_args!("went away with {} bytes unread", lost.unread_bytes);
                self.reports.warn(path, problem);
            }
            self.gone.push_back(lost);
        }
    }

    /// Looks for the stream's content in its directory, and gives it back if it is not there.
    fn search(&mut self, mut lost: Lost, scan: &mut Scan) -> Option<Lost> {
        let (name, identity) = (lost.place.mark.path.clone(), lost.place.mark.identity);
        if let Some((path, _)) = scan
            .neighbours
            .with(&*self.disk, parent_of(&name), identity)
        {
            lost.was_truncated = true;
            lost = self.try_file(&path, lost, Likeness::Same, scan)?;
        }
        if lost.place.proof().byte == 0 {
            return Some(lost);
        }
        let mut relatives = scan.neighbours.relatives(&*self.disk, &name);
        for origin in names::origins(&name)
            .iter()
            .filter(|origin| origin.is_numbered)
        {
            let cousins = scan
                .neighbours
                .relatives(&*self.disk, &origin.path)
                .into_iter();
            relatives.extend(cousins.filter(|cousin| names::uncompressed(&cousin.path).is_some()));
        }
        relatives.retain(|relative| {
            // An archive is not complete while the file that it is made from is there.
            let plain = names::uncompressed(&relative.path);
            self.files.with(&relative.metadata).is_none()
                && plain.map_or(lost.was_truncated || lost.place.is_distinctive(), |plain| {
                    self.disk.metadata(&plain).is_err()
                })
        });
        relatives.sort_by_key(|relative| std::cmp::Reverse(relative.metadata.modified));
        relatives.truncate(CANDIDATES);
        for relative in &relatives {
            lost = self.try_file(&relative.path, lost, Likeness::Same, scan)?;
        }
        if lost.was_truncated {
            for relative in &relatives {
                lost = self.try_file(&relative.path, lost, Likeness::Shorter, scan)?;
            }
        }
        Some(lost)
    }

    /// Continues the stream in the file at `path` if that is like it, or else gives it back.
    fn try_file(
        &mut self,
        path: &Path,
        lost: Lost,
        likeness: Likeness,
        scan: &mut Scan,
    ) -> Option<Lost> {
        let Ok(Some(mut opened)) = files::open(&*self.disk, path) else {
            return Some(lost);
        };
        if self.files.with(&opened.1).is_some() {
            return Some(lost);
        }
        let len = match likeness {
            Likeness::Same
                if self
                    .has_content(&mut opened.0, &lost.place)
                    .unwrap_or(false) =>
            {
                None
            }
            Likeness::Shorter if let Ok(Some(len)) = self.shorter_copy(&mut opened.0, &lost) => {
                Some(len)
            }
            _ => return Some(lost),
        };
        let Lost {
            mut place, group, ..
        } = lost;
        // A stream cannot go back, so a shorter copy gets one of its own.
        let ended = len.map(|len| {
            place.furthest = Fingerprint::default();
            if len < place.mark.offset {
                let end = self
                    .prober
                    .mark_at(&mut opened.0, &place.mark, len)
                    .ok()
                    .flatten();
                place.mark = end.unwrap_or_else(|| place.mark.rewound());
            }
            place.stream.take()
        });
        let key = self.attach(opened, path, (place, group), scan);
        if let Some(stream) = ended {
            self.releases
                .push_back((self.last_batch, Release::Replace(stream, key)));
        }
        None
    }

    /// The head goes first, since finding the rest in an archive means decompressing it.
    fn has_content(&mut self, content: &mut Content, place: &Place) -> io::Result<bool> {
        Ok(self.has_head(content, place.proof())? && self.prober.recognises(content, place)?)
    }

    fn has_head(&mut self, content: &mut Content, proof: Fingerprint) -> io::Result<bool> {
        let found = self
            .prober
            .fingerprint(content, proof.sample_len() as u64)?;
        Ok(found.is_some_and(|found| found.head == proof.head))
    }

    /// The length of `content`, if it starts like the stream and ends before its place.
    fn shorter_copy(&mut self, content: &mut Content, lost: &Lost) -> io::Result<Option<u64>> {
        let head = self.prober.head(content)?;
        let is_start = !head.is_empty() && lost.head.starts_with(head);
        if !is_start && !self.has_head(content, lost.place.proof())? {
            return Ok(None);
        }
        let len = self.prober.len(content)?;
        Ok((len < lost.place.proof().byte).then_some(len))
    }

    /// The stream that has gone, if any, whose content a new file has.
    pub(super) fn recall(
        &mut self,
        opened: &mut (Content, Metadata),
        path: &Path,
    ) -> io::Result<Option<Lost>> {
        let (identity, is_gzip) = (Identity::of(&opened.1), names::uncompressed(path).is_some());
        for index in (0..self.gone.len()).rev() {
            let Lost {
                place,
                was_truncated,
                ..
            } = &self.gone[index];
            let could_be_copy = (is_gzip || *was_truncated)
                && self.gone.len() - index <= CANDIDATES * CANDIDATES
                && place.proof().byte > 0
                && names::are_related(path, &place.mark.path);
            if could_be_copy || (place.mark.identity == identity && !was_truncated) {
                let place = place.clone();
                if self.has_content(&mut opened.0, &place)? {
                    return Ok(self.gone.remove(index));
                }
            }
        }
        Ok(None)
    }
}
