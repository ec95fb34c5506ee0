//! Mending a closed channel, so that it verifies as sound.

use std::path::PathBuf;
use std::sync::Arc;

use super::inspect::{FrameEncoding, Inspector};
use super::layout::{Layout, Segment};
use super::open::{self, absolute_and_distinct};
use super::{Damage, FileChannelConfig};
use crate::channel::{Result, SeqSet, Stats};
use crate::disk::{self, Access, Context, Lock, Open};
use crate::event::{self, EventBatch};
use crate::wal::{self, FRAME_HEADER_BYTES, LogId, Offset, ReadMode, SegmentHeader};

const ORIGINALS_DIR: &str = "originals";
const MAX_REFILLED_BYTES: u64 = 64 << 20;

/// Holds a channel's lock while its damage is examined and mended.
///
/// A channel needs none of this in order to run: it steps over damage by itself. Every step can be
/// interrupted, and repeated.
pub struct Repair {
    config: Arc<FileChannelConfig>,
    inspector: Inspector,
    _locks: Vec<Lock>,
}

impl Repair {
    /// Locks an existing channel, and changes nothing.
    pub fn open(mut config: FileChannelConfig) -> Result<Self> {
        config.create = false;
        config.gather_keys();
        config.data_dirs = absolute_and_distinct(&*config.disk, &config.data_dirs)?;
        let locks = open::lock_directories(&config)?;
        let inspector = Inspector::open(Arc::clone(&config.disk), &config.data_dirs)?
            .with_keys(config.keys.clone());
        inspector.check_keys()?;
        let encoding = inspector.ledger().encoding().changed_by(&config);
        encoding.find_key(&config.keys, &config.data_dirs[0])?;
        Ok(Self {
            _locks: locks,
            inspector,
            config: Arc::new(config),
        })
    }

    /// The channel before any change.
    pub fn inspector(&self) -> &Inspector {
        &self.inspector
    }

    /// Where a copy of each segment goes before the segment is changed.
    pub fn originals_dir(&self) -> PathBuf {
        self.config.data_dirs[0].join(ORIGINALS_DIR)
    }

    /// The undelivered events that can still be made out in the frame that starts `damage`.
    /// No checksum vouches for them, so any may be altered. Of encrypted or compressed events
    /// none can.
    pub fn salvage(&self, damage: &Damage) -> Result<EventBatch> {
        let encoding = self.inspector.ledger().encodings.at(damage.seqs.start);
        let is_legible = damage.lost_events > 0 && encoding == FrameEncoding::default();
        let Some(segment) = self.segment_of(damage).filter(|_| is_legible) else {
            return Ok(EventBatch::new());
        };
        let mut scanner = segment.scan(&*self.config.disk, ReadMode::Copied)?;
        let run = scanner.raw(damage.bytes.start + FRAME_HEADER_BYTES as u64..damage.bytes.end)?;
        let mut events = event::decode_leniently(run, damage.seqs.end - damage.seqs.start);
        let delivered = &self.inspector.ledger().acknowledged;
        let mut seqs = (0..).map(|index| damage.seqs.start + index);
        events.retain(|_| seqs.next().is_some_and(|seq| !delivered.contains(seq)));
        Ok(events)
    }

    /// Writes off the events that `damage` lost and those in `dropped`, whose size is
    /// `dropped_bytes`, and blanks the damaged bytes.
    pub fn mend(self, damage: &[Damage], dropped: &SeqSet, dropped_bytes: u64) -> Result<()> {
        let mut gone = dropped.clone();
        let damaged = damage.iter().filter(|damage| !damage.is_torn_tail);
        gone.extend(damaged.clone().map(|damage| damage.seqs.clone()));
        let mut changed: Vec<_> = damage
            .iter()
            .filter_map(|damage| self.segment_of(damage))
            .collect();
        changed.dedup();
        changed
            .into_iter()
            .try_for_each(|segment| self.keep_original(segment))?;
        // Opening ends the newest segment, stamps the directories and stores the write-off.
        open::start_session(
            &self.config,
            &mut Stats::default(),
            (&gone, dropped_bytes),
            |_, _| {},
        )?;
        damaged
            .into_iter()
            .try_for_each(|damage| self.blank(damage))
    }

    fn segment_of(&self, damage: &Damage) -> Option<&Segment> {
        let segments = self.inspector.segments();
        segments
            .iter()
            .find(|segment| segment.path == damage.path && !damage.bytes.is_empty())
    }

    fn keep_original(&self, segment: &Segment) -> Result<()> {
        let (disk, dir) = (&*self.config.disk, self.originals_dir());
        let mut scanner = segment.scan(disk, ReadMode::Copied)?;
        let bytes = scanner.raw(Offset(0)..scanner.limit())?;
        // The checksum in the name keeps a repeated repair from replacing the first copy.
        let copy = dir.join(format!(
            "{}.{:08x}",
            segment.id.file_name(),
            crc32fast::hash(bytes)
        ));
        disk.create_dirs(&dir, Access::Private)
            .doing("create", &dir)?;
        Ok(disk
            .replace(&copy, bytes, Access::Private)
            .doing("write", &copy)?)
    }

    /// A write that is cut short leaves these bytes as damaged as they were.
    fn blank(&self, damage: &Damage) -> Result<()> {
        let Some(Segment { id, path }) = self.segment_of(damage) else {
            return Ok(());
        };
        let disk = &*self.config.disk;
        // Writing its events off may have retired it.
        let Some(mut file) = disk::if_present(disk.open(path, Open::Write)).doing("open", path)?
        else {
            return Ok(());
        };
        // The length of a missing end is only a claim, and must not decide how much is written.
        if damage.bytes.end.0 > file.metadata().doing("examine", path)?.len + MAX_REFILLED_BYTES {
            return Ok(());
        }
        let offset = damage.bytes.start.0;
        let bytes = if offset == 0 {
            let header = SegmentHeader {
                id: *id,
                channel: self.channel_id()?,
                run: LogId::default(),
                previous_end: Offset(0),
            };
            header.encode().to_vec()
        } else {
            wal::void_frame(*id, damage.bytes.clone(), damage.seqs.end)
        };
        file.write_at(&bytes, offset)
            .doing_at("write", path, offset)?;
        Ok(file.sync().doing("sync", path)?)
    }

    fn channel_id(&self) -> Result<LogId> {
        let layout = Layout::discover(&*self.config.disk, &self.config.data_dirs)?;
        Ok(layout.channel.unwrap_or_default())
    }
}
