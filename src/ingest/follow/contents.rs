//! Looking into files for [`reconcile`](super::reconcile::reconcile).

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher as _};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use crc32fast::Hasher;

use super::proof::{Likeness, Proof};
use super::reconcile::{Answer, Contents, File, Undecided};
use super::streams::open;
use crate::disk::Disk;
use crate::ingest::file::{Content, Fingerprint, Identity, Reader, SAMPLE_BYTES, Stamp};

/// Up to this length, a plain file is compared whole even if its samples agree.
const SMALL_BYTES: u64 = 256 << 10;

/// How much of one file a scan reads, so that other logs go on meanwhile. Decompressing is slower.
const SLICE_BYTES: [u64; 2] = [64 << 20, 8 << 20];

pub(super) struct Prober {
    disk: Arc<dyn Disk>,
    pub reader: Reader,
    /// The open files that have no name.
    pub deleted: HashMap<Identity, Content>,
    /// The first bytes of files, and whether they were compressed. They are valid for one log.
    heads: HashMap<Identity, (Vec<u8>, bool)>,
    /// Those that took long, by their file and what they look for.
    passes: HashMap<(Identity, u64), Pass>,
    buffer: Vec<u8>,
}

/// A running checksum of a file, which can take several scans.
struct Pass {
    /// `None` once it has ended.
    content: Option<Content>,
    stamp: Stamp,
    from: u64,
    at: u64,
    hasher: Hasher,
    /// How many checkpoints have agreed.
    agreed: usize,
    has_more: bool,
    slices: u32,
    is_used: bool,
}

/// Damage ends a file's content.
fn read_at(content: &mut Content, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    match content.read_at(buffer, offset) {
        Err(error) if error.kind() == ErrorKind::InvalidData => Ok(0),
        read => Ok(read?.0),
    }
}

fn unreadable(file: &File) -> impl Fn(io::Error) -> Undecided {
    |error| Undecided::Unreadable(file.path.clone(), error)
}

impl Prober {
    pub fn new(disk: Arc<dyn Disk>, reader: Reader) -> Self {
        Self {
            disk,
            reader,
            deleted: HashMap::new(),
            heads: HashMap::new(),
            passes: HashMap::new(),
            buffer: Vec::new(),
        }
    }

    pub fn end_log(&mut self) {
        self.heads.clear();
        self.deleted.clear();
    }

    /// Forgets what the scan had no use for. A file that grows keeps its long passes while some
    /// log `is_busy`, or they would never all be done at once.
    pub fn end_scan(&mut self, is_busy: bool) {
        self.passes.retain(|_, pass| {
            pass.slices *= u32::from(is_busy);
            std::mem::take(&mut pass.is_used) || is_busy
        });
    }

    fn open(&mut self, file: &File) -> Answer<Content> {
        let identity = file.stamp.identity;
        let mut content = match self.deleted.get(&identity).filter(|_| file.is_deleted) {
            Some(content) => content.share(),
            None => match open(&*self.disk, &file.path).map_err(unreadable(file))? {
                Some((content, now)) if Identity::of(&now) == identity => content,
                _ => return Err(Undecided::For(Duration::ZERO)),
            },
        };
        let mut head = vec![0; SAMPLE_BYTES];
        let len = read_at(&mut content, &mut head, 0).map_err(unreadable(file))?;
        head.truncate(len);
        self.heads.insert(identity, (head, content.is_compressed()));
        Ok(content)
    }

    fn head(&mut self, file: &File) -> Answer<&(Vec<u8>, bool)> {
        if !self.heads.contains_key(&file.stamp.identity) {
            self.open(file)?;
        }
        Ok(self.heads.entry(file.stamp.identity).or_default())
    }

    /// A proof of the first whole lines of a file, if they are short.
    pub fn first_lines(&mut self, file: &File) -> Option<Proof> {
        let (head, _) = self.head(file).ok()?;
        let lines = &head[..=memchr::memrchr(b'\n', head).filter(|_| !head.contains(&0))?];
        let ends: Vec<_> = memchr::memchr_iter(b'\n', lines)
            .map(|at| at as u64 + 1)
            .collect();
        let mut proof = Proof {
            samples: Fingerprint::of_head(lines),
            ..Proof::default()
        };
        proof.extend(lines, 0, &ends);
        Some(proof)
    }

    fn samples(&mut self, file: &File, byte: u64) -> Answer<Option<Fingerprint>> {
        let mut content = self.open(file)?;
        (self.reader.fingerprint(&mut content, byte)).map_err(unreadable(file))
    }

    /// Reads until a checkpoint of `proof` disagrees. Without one, it reads `most` bytes after any
    /// zeros at the start.
    fn pass(
        &mut self,
        file: &File,
        proof: Option<&Proof>,
        most: u64,
    ) -> Answer<(Proof, usize, bool)> {
        let checkpoints = proof.map_or(&[][..], |proof| &proof.checkpoints);
        let mut question = DefaultHasher::new();
        (checkpoints, most).hash(&mut question);
        let key = (file.stamp.identity, question.finish());
        let kept = self.passes.remove(&key);
        let mut pass = match kept
            .filter(|it| it.stamp == file.stamp || it.slices > 1 || it.content.is_some())
        {
            Some(pass) => pass,
            None => Pass {
                content: Some(self.open(file)?),
                stamp: file.stamp,
                from: proof.map_or(0, |proof| proof.from),
                at: proof.map_or(0, |proof| proof.from),
                hasher: Hasher::new(),
                agreed: 0,
                has_more: false,
                slices: 0,
                is_used: true,
            },
        };
        let mut is_worth_keeping = true;
        if let Some(mut content) = pass.content.take() {
            self.buffer.resize(128 << 10, 0);
            let is_over = pass.advance(&mut content, &mut self.buffer, checkpoints, most);
            is_worth_keeping = content.is_compressed() || pass.slices > 1;
            pass.content = (!is_over.map_err(unreadable(file))?).then_some(content);
        }
        let last = (pass.at > pass.from).then(|| (pass.at, pass.hasher.clone().finalize()));
        let found = Proof {
            start: pass.from,
            from: pass.from,
            checkpoints: last.into_iter().collect(),
            ..Proof::default()
        };
        let outcome = match pass.content {
            Some(_) => Err(Undecided::Busy),
            None => Ok((found, pass.agreed, pass.has_more)),
        };
        if is_worth_keeping || outcome.is_err() {
            pass.is_used = true;
            self.passes.insert(key, pass);
        }
        outcome
    }
}

impl Pass {
    /// Reads one slice, and says whether that was the last.
    fn advance(
        &mut self,
        content: &mut Content,
        buffer: &mut [u8],
        checkpoints: &[(u64, u32)],
        most: u64,
    ) -> io::Result<bool> {
        self.slices += 1;
        let pause_at = self.at + SLICE_BYTES[usize::from(content.is_compressed())];
        while self.at < pause_at {
            let end = |from: u64| {
                checkpoints
                    .last()
                    .map_or(from.saturating_add(most), |it| it.0)
            };
            let room = (end(self.from) - self.at)
                .saturating_add(1)
                .clamp(4096, buffer.len() as u64) as usize;
            let len = read_at(content, &mut buffer[..room], self.at)?;
            let mut bytes = &buffer[..len];
            if checkpoints.is_empty() && self.at == self.from && bytes.first() == Some(&0) {
                self.from += bytes.iter().take_while(|byte| **byte == 0).count() as u64;
                bytes = &bytes[(self.from - self.at) as usize..];
                self.at = self.from;
            }
            while !bytes.is_empty() {
                let next = checkpoints.get(self.agreed);
                let left = next.map_or(end(self.from), |it| it.0) - self.at;
                let part;
                (part, bytes) = bytes.split_at(left.min(bytes.len() as u64) as usize);
                self.hasher.update(part);
                self.at += part.len() as u64;
                let is_here = |it: &&(u64, u32)| it.0 == self.at;
                let agrees = next
                    .filter(is_here)
                    .map(|it| it.1 == self.hasher.clone().finalize());
                self.agreed += usize::from(agrees == Some(true));
                if agrees == Some(false) || part.is_empty() {
                    self.has_more = true;
                    return Ok(true);
                }
            }
            if len == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Contents for Prober {
    fn compare(&mut self, file: &File, proof: &Proof, is_thorough: bool) -> Answer<Likeness> {
        let (head, is_compressed) = self.head(file)?;
        let (sample, is_plain) = (head.get(..proof.samples.sample_len()), !is_compressed);
        if sample.is_some_and(|sample| crc32fast::hash(sample) != proof.samples.head) {
            return Ok(Likeness::Different { known: 0 });
        }
        let has_both_samples = proof.samples.byte == proof.end();
        let is_enough = !is_thorough && is_plain && has_both_samples && proof.len() > SMALL_BYTES;
        if (is_enough || proof.len() == 0)
            && self.samples(file, proof.samples.byte)? == Some(proof.samples)
        {
            return Ok(Likeness::Whole { has_more: true });
        } else if proof.len() == 0 {
            return Ok(Likeness::Different { known: 0 });
        }
        let (found, agreed, has_more) = self.pass(file, Some(proof), 0)?;
        let known = agreed
            .checked_sub(1)
            .map_or(0, |last| proof.checkpoints[last].0);
        let len = if is_plain {
            found.end().min(file.stamp.len.max(known))
        } else {
            found.end()
        };
        Ok(match has_more {
            _ if agreed == proof.checkpoints.len() => Likeness::Whole { has_more },
            true => Likeness::Different { known },
            false => Likeness::Shorter { known, len },
        })
    }

    fn proof(&mut self, file: &File, most: Option<u64>) -> Answer<Proof> {
        if most.is_none() && file.stamp.len > SMALL_BYTES && !self.is_compressed(file)? {
            let samples = self.samples(file, file.stamp.len)?;
            return samples
                .map(Proof::of_samples)
                .ok_or(Undecided::For(Duration::ZERO));
        }
        let (mut proof, ..) = self.pass(file, None, most.unwrap_or(u64::MAX))?;
        let (head, _) = self.head(file)?;
        let head = &head[..head.len().min(proof.end() as usize)];
        proof.samples = Fingerprint::of_head(head);
        Ok(proof)
    }

    fn starts_like(&mut self, file: &File, other: &File) -> Answer<bool> {
        let head = self.head(file)?.0.clone();
        Ok(self.head(other)?.0.starts_with(&head))
    }

    fn is_compressed(&mut self, file: &File) -> Answer<bool> {
        Ok(self.head(file)?.1)
    }

    fn has_writer(&mut self, file: &File) -> Answer<Option<bool>> {
        Ok(self.open(file)?.has_writer())
    }
}
