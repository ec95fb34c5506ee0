//! What is known of a stream's content, by which it is recognised in any file.

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

use crate::ingest::file::Fingerprint;

/// Different generations of a log may open with the same lines, but hardly with so many.
pub(super) const BANNER_BYTES: u64 = 16 << 10;

/// So many of the last events keep a checkpoint each in every cursor.
pub(super) const STORED_EVENTS: usize = 16;

/// Two samples, which are quick to check, and a running checksum for when they cannot decide.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Proof {
    pub samples: Fingerprint,
    /// Where the content starts, after any zeros.
    pub start: u64,
    /// Where the running checksum starts.
    pub from: u64,
    /// Its value at the ends of some events, so that a shorter file can be checked too.
    #[serde(with = "steps")]
    pub checkpoints: Vec<(u64, u32)>,
}

/// How a file's content relates to a [`Proof`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Likeness {
    /// It begins with all of it.
    Whole { has_more: bool },
    /// It ends sooner, at `len`. It is the same up to `known`, and may be up to its end.
    Shorter { known: u64, len: u64 },
    /// It is the same up to `known`, and differs before the next checkpoint.
    Different { known: u64 },
}

impl Likeness {
    pub fn is_whole(self) -> bool {
        matches!(self, Self::Whole { .. })
    }
}

impl Proof {
    /// For a stream of which only the samples are known.
    pub fn of_samples(samples: Fingerprint) -> Self {
        let last = (samples.byte > 0).then_some((samples.byte, samples.tail));
        Self {
            samples,
            start: 0,
            from: samples.byte - samples.sample_len() as u64,
            checkpoints: last.into_iter().collect(),
        }
    }

    pub fn end(&self) -> u64 {
        self.checkpoints.last().map_or(self.from, |(end, _)| *end)
    }

    /// How many bytes it vouches for.
    pub fn len(&self) -> u64 {
        self.end() - self.start
    }

    /// Whether it is so short that only a checkpoint for each event tells its start from a banner.
    pub fn is_short(&self) -> bool {
        self.len() < 2 * BANNER_BYTES
    }

    /// Whether a file that starts with `head` may have the stream.
    pub fn fits(&self, head: &[u8]) -> bool {
        let sample = head.get(..self.samples.sample_len());
        sample.is_some_and(|sample| crc32fast::hash(sample) == self.samples.head)
    }

    /// Takes in what `bytes`, which begin at `start`, have past its end, with a checkpoint at each
    /// of `ends`.
    pub fn extend(&mut self, bytes: &[u8], start: u64, ends: &[u64]) {
        let mut at = self.end();
        let mut hasher = Hasher::new_with_initial(self.checkpoints.last().map_or(0, |it| it.1));
        for &end in ends {
            if (start..end).contains(&at) {
                hasher.update(&bytes[(at - start) as usize..(end - start) as usize]);
                self.checkpoints.push((end, hasher.clone().finalize()));
                at = end;
            }
        }
    }

    /// The same for the stream after zeros up to `samples`.
    pub fn with_zeros(&self, samples: Fingerprint) -> Self {
        let mut hasher = Hasher::new_with_initial(self.checkpoints.last().map_or(0, |it| it.1));
        for at in (self.end()..samples.byte).step_by(4096) {
            hasher.update(&[0; 4096][..(samples.byte - at).min(4096) as usize]);
        }
        let mut proof = Self {
            samples,
            ..self.clone()
        };
        proof
            .checkpoints
            .extend((self.end() < samples.byte).then(|| (samples.byte, hasher.finalize())));
        proof
    }

    /// The same with the last `dense` checkpoints, and ever fewer of the others with their distance
    /// from either end. Their number then grows with the logarithm of the length.
    pub fn thinned(&self, dense: usize) -> Self {
        let (sparse, last) =
            (self.checkpoints).split_at(self.checkpoints.len().saturating_sub(dense));
        let mut kept: Vec<(u64, u32)> = Vec::with_capacity(last.len() + 32);
        for (index, checkpoint) in sparse.iter().enumerate() {
            let next = self.checkpoints.get(index + 1).map_or(u64::MAX, |it| it.0);
            let is_spare = |(previous, _): &(u64, u32)| {
                let widest = (3 * (previous - self.from)).min(self.end().saturating_sub(next));
                next - previous <= widest
            };
            if !kept.last().is_some_and(is_spare) {
                kept.push(*checkpoint);
            }
        }
        kept.extend(last);
        Self {
            checkpoints: kept,
            ..*self
        }
    }
}

/// Checkpoints are stored with their distance from the one before, which takes half the space.
mod steps {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(all: &[(u64, u32)], out: S) -> Result<S::Ok, S::Error> {
        let mut at = 0;
        let step =
            |&(end, sum): &(u64, u32)| (end - std::mem::replace(&mut at, end), sum.to_le_bytes());
        out.collect_seq(all.iter().map(step))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Vec<(u64, u32)>, D::Error> {
        let mut at = 0u64;
        let checkpoint = |(step, sum)| {
            at = at.saturating_add(step);
            (at, u32::from_le_bytes(sum))
        };
        Ok(Vec::deserialize(input)?
            .into_iter()
            .map(checkpoint)
            .collect())
    }
}
