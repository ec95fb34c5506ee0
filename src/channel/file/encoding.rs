//! How a channel's events are encrypted and compressed, and how that changes over a backlog.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::FileChannelConfig;
use crate::channel::{Error, Result, SeqSet};
use crate::event::{self, EventBatch, Packed};
use crate::wal::{Compression, Content, Frame, Key, KeyId, Lacking, Seq, Unpacker};

/// Whether a file channel encrypts the events that are put from now on.
///
/// ```
/// # #[cfg(feature = "encryption")] {
/// # let dir = tempfile::tempdir()?;
/// # let (old_bytes, new_bytes) = ([1; 32], [2; 32]);
/// use penstock::channel::{Encryption, Key};
///
/// let mut config = penstock::FileChannelConfig::new(dir.path());
/// config.encryption = Encryption::With(Key::new("this year's", &new_bytes)?);
/// config.keys = vec![Key::new("last year's", &old_bytes)?];
/// let channel = penstock::FileChannel::open_with(config)?;
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Encryption {
    /// As it did when it was last open, so an encrypted channel needs that key among its
    /// [`keys`](FileChannelConfig::keys). A new channel does not encrypt.
    #[default]
    AsBefore,
    /// It does not.
    Off,
    /// It does, with this key.
    With(Key),
}

/// How events are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FrameEncoding {
    /// The key, if they are encrypted.
    pub key: Option<KeyId>,
    /// What compresses those that shrink.
    pub compression: Compression,
}

impl FrameEncoding {
    /// What `config` asks for, of a channel that packed like `self` before.
    pub(super) fn changed_by(self, config: &FileChannelConfig) -> Self {
        Self {
            key: match &config.encryption {
                Encryption::AsBefore => self.key,
                Encryption::Off => None,
                Encryption::With(key) => Some(key.id()),
            },
            compression: config.compression.unwrap_or(self.compression),
        }
    }

    /// Its key among `keys`. It is an error if the channel in `dir` cannot be packed like this.
    pub(super) fn find_key(self, keys: &[Key], dir: &Path) -> Result<Option<Key>> {
        if !self.compression.is_available() {
            return Err(explain(Lacking::Codec, keys, dir));
        }
        let find = |id| {
            let key = keys.iter().find(|key| key.id() == id).cloned();
            key.ok_or_else(|| explain(Lacking::Key(id), keys, dir))
        };
        self.key.map(find).transpose()
    }
}

pub(super) fn explain(lacking: Lacking, keys: &[Key], path: &Path) -> Error {
    let path = path.to_owned();
    let feature = match lacking {
        Lacking::Key(key) if cfg!(feature = "encryption") => {
            let given = keys.iter().map(Key::to_string).collect();
            return Error::MissingKey { path, key, given };
        }
        Lacking::Key(_) => "encryption",
        Lacking::Codec => "compression",
    };
    Error::MissingFeature { path, feature }
}

/// Each encoding that is still in use, with its first event. Events before the first are plain.
///
/// It is part of the ledger, so that opening knows every key that the backlog needs without
/// reading the backlog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FrameEncodings(Vec<(Seq, FrameEncoding)>);

impl FrameEncodings {
    pub fn at(&self, seq: Seq) -> FrameEncoding {
        let stretch = self.0.iter().rfind(|(first, _)| *first <= seq);
        stretch.map(|(_, encoding)| *encoding).unwrap_or_default()
    }

    pub fn begin(&mut self, first: Seq, encoding: FrameEncoding) {
        if self.at(Seq(u64::MAX)) != encoding {
            self.0.push((first, encoding));
        }
    }

    /// Forgets those whose events are all gone, but for the last, and returns the keys that only
    /// they had.
    pub fn prune(&mut self, acknowledged: &SeqSet) -> Vec<KeyId> {
        let mut keys = Vec::new();
        for index in (1..self.0.len()).rev() {
            let seqs = self.0[index - 1].0..self.0[index].0;
            if acknowledged.missing_from(seqs).is_empty() {
                keys.extend(self.0.remove(index - 1).1.key);
            }
        }
        keys.retain(|key| {
            self.0
                .iter()
                .all(|(_, encoding)| encoding.key != Some(*key))
        });
        keys
    }

    /// Each encoding, with its number of undelivered events before `end` if it has any.
    fn in_use(
        &self,
        acknowledged: &SeqSet,
        end: Seq,
    ) -> impl Iterator<Item = (FrameEncoding, u64)> {
        let ends = self.0.iter().skip(1).map(|(first, _)| *first).chain([end]);
        let count = |seqs: Range<Seq>| acknowledged.missing_from(seqs).len();
        let stretches = self.0.iter().zip(ends);
        stretches
            .map(move |((first, encoding), end)| (*encoding, count(*first..end.max(*first))))
            .filter(|(_, events)| *events > 0)
    }

    pub fn events_by_key(&self, acknowledged: &SeqSet, end: Seq) -> BTreeMap<KeyId, u64> {
        let mut counts = BTreeMap::new();
        for (encoding, events) in self.in_use(acknowledged, end) {
            if let Some(key) = encoding.key {
                *counts.entry(key).or_default() += events;
            }
        }
        counts
    }

    /// Fails unless every undelivered event can be read.
    pub fn check(&self, acknowledged: &SeqSet, end: Seq, keys: &[Key], dir: &Path) -> Result<()> {
        let mut in_use = self.in_use(acknowledged, end);
        in_use.try_for_each(|(encoding, _)| encoding.find_key(keys, dir).map(drop))
    }

    /// An upper bound on its size in a record.
    pub fn stored_bytes(&self) -> usize {
        20 * self.0.len()
    }
}

/// The payloads of a batch's frames, compressed.
pub(super) struct Prepared {
    frames: Vec<(Content, Range<usize>)>,
    payloads: Vec<u8>,
}

impl Prepared {
    /// Compressing is slow, so the producer does it before it takes the channel's lock.
    pub fn compress(batch: &EventBatch, compression: Compression) -> Self {
        let (mut frames, mut payloads) = (Vec::new(), Vec::new());
        let (mut run, mut done) = (Vec::with_capacity(event::RUN_BYTES), 0);
        while done < batch.len() {
            run.clear();
            let (mut content, start) = (encode(batch, done, &mut run), payloads.len());
            content.compression = compression.compress(&run, &mut payloads);
            frames.push((content, start..payloads.len()));
            done += usize::from(content.events);
        }
        Self { frames, payloads }
    }

    pub fn frames(&self) -> impl Iterator<Item = (Content, &[u8])> {
        self.frames
            .iter()
            .map(|(content, bytes)| (*content, &self.payloads[bytes.clone()]))
    }
}

/// Appends as many events as fit in one frame, from index `from`.
pub(super) fn encode(batch: &EventBatch, from: usize, out: &mut Vec<u8>) -> Content {
    let Packed { events, bytes } = event::encode(batch, from, out);
    Content {
        events,
        event_bytes: bytes as u32,
        compression: Compression::None,
    }
}

/// The events in the payload of a frame of the segment with `salt`, or `None` if they do not decode.
pub(super) fn decode(
    unpacker: &mut Unpacker,
    keys: &[Key],
    frame: (&Frame, u64),
    payload: &[u8],
) -> Result<Option<EventBatch>, Lacking> {
    decode_if(unpacker, keys, frame, payload, |_| true)
}

/// Like [`decode`], but a run that is not wanted gives no events.
pub(super) fn decode_if(
    unpacker: &mut Unpacker,
    keys: &[Key],
    (frame, salt): (&Frame, u64),
    payload: &[u8],
    is_wanted: impl FnOnce(&[u8]) -> bool,
) -> Result<Option<EventBatch>, Lacking> {
    let expected = Packed {
        events: frame.events,
        bytes: frame.event_bytes as usize,
    };
    let run = unpacker.unpack(keys, (frame, salt), payload, expected.max_run_bytes())?;
    Ok(run.and_then(|run| match is_wanted(&run) {
        true => event::decode_owned(run.into_owned(), expected).ok(),
        false => Some(EventBatch::new()),
    }))
}

#[cfg(all(test, not(feature = "encryption"), not(feature = "compression")))]
mod tests {
    use super::*;
    use crate::channel::inspect::Inspector;
    use crate::disk::SimDisk;

    #[test]
    fn a_build_without_the_features_says_which_it_lacks() {
        let disk = SimDisk::new(1);
        for entry in
            std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-v2")).unwrap()
        {
            let (entry, dir) = (entry.unwrap(), Path::new("/data"));
            let bytes = std::fs::read(entry.path()).unwrap();
            disk.write_file(dir.join(entry.file_name()), &bytes)
                .unwrap();
        }
        let inspector = Inspector::open(disk.shared(), &["/data".into()]).unwrap();
        let read = |seq| {
            inspector
                .events(SeqSet::from_iter([Seq(seq)..Seq(seq + 1)]))
                .next()
                .unwrap()
                .err()
        };
        for (error, lacking) in [
            (inspector.verify(|_| {}).err(), "compression"),
            (read(1), "compression"),
            (read(2), "encryption"),
        ] {
            assert!(
                matches!(error, Some(Error::MissingFeature { feature, .. }) if feature == lacking)
            );
        }
    }
}
