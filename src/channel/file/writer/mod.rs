//! The channel's files as the one thread that writes them sees them. No lock is held here.

mod grow;
mod roll;
mod spares;

use std::path::Path;
use std::sync::Arc;

pub(super) use roll::{Purpose, RollError, Rolled, STAGED_FILE, slack_for_takes};
use spares::Spares;

use super::layout::Segment;
use super::ledger::{Checkpoint, Ledger};
use super::pace::Flow;
use super::{FileChannelConfig, state_file};
use crate::channel::Error;
use crate::disk::{self, AlignedBuffer, Context, Disk, Open};
use crate::wal::{Group, Key, LogId, Offset, SegmentFile, SegmentId, SegmentNumber};

pub(super) struct Writer {
    config: Arc<FileChannelConfig>,
    pub channel: LogId,
    pub run: LogId,
    key: Option<Key>,
    /// The last segment of earlier openings, which may have had another key or none.
    inherited: SegmentNumber,
    /// The newest segment and its synced end.
    last: SegmentId,
    end: Offset,
    /// `None` while commits go to the state file.
    file: Option<SegmentFile>,
    serial: u64,
    /// What the state file can hold, as far as is known.
    pub state_slot_bytes: u64,
    /// The way to its directory may not be durable yet. It must be before anything is stored.
    pub must_sync_ancestors: bool,
    spares: Spares,
    /// For the group after the next.
    pub spare_buffer: AlignedBuffer,
    flow: Flow,
}

impl Writer {
    /// A writer for a log that ends as `from` says. It has no open segment yet.
    pub fn new(config: Arc<FileChannelConfig>, from: &Checkpoint, key: Option<Key>) -> Self {
        Self {
            run: LogId(config.disk.random()),
            spares: Spares::new(Arc::clone(&config)),
            config,
            key,
            inherited: from.segment.number,
            channel: from.channel,
            last: from.segment,
            end: from.end,
            file: None,
            serial: from.serial,
            state_slot_bytes: 0,
            must_sync_ancestors: false,
            spare_buffer: AlignedBuffer::default(),
            flow: Flow::default(),
        }
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn has_had_segment(&self) -> bool {
        self.last != SegmentId::default()
    }

    /// Whether the channel has never stored anything.
    pub fn is_blank(&self) -> bool {
        !self.has_had_segment() && self.serial == 0
    }

    pub fn secure_directory(&mut self) -> Result<(), disk::Error> {
        if self.must_sync_ancestors {
            sync_ancestors(&*self.config.disk, &self.config.data_dirs[0])?;
            self.must_sync_ancestors = false;
        }
        Ok(())
    }

    pub fn commit(&mut self, mut group: Group) -> Result<(), disk::Error> {
        let Some(file) = &mut self.file else {
            let closed = std::io::Error::other("no segment is open");
            return Err(closed).doing("write", &self.config.data_dirs[0]);
        };
        file.commit(&mut group)?;
        self.flow.note(group.end - self.end);
        self.end = group.end;
        self.keep_buffer(group.buffer);
        Ok(())
    }

    fn keep_buffer(&mut self, mut buffer: AlignedBuffer) {
        let usual_bytes = self.config.group_bytes().max(1 << 20);
        let wanted_bytes = usual_bytes.max(buffer.len());
        buffer.reset(0);
        buffer.shrink_to(2 * usual_bytes);
        // Only a few channels can be fast at once, so only a few take this memory.
        if self.flow.is_fast && wanted_bytes <= 2 * usual_bytes {
            buffer.use_huge_pages(wanted_bytes);
        }
        self.spare_buffer = buffer;
    }

    pub fn give_back_memory(&mut self) {
        (self.spare_buffer, self.flow) = Default::default();
    }

    /// `ledger` as of the end of the log, for the checkpoint file.
    pub fn checkpoint(&self, ledger: Ledger) -> Checkpoint {
        Checkpoint {
            channel: self.channel,
            segment: self.last,
            end: self.end,
            serial: 0,
            ledger,
        }
    }

    /// Commits `ledger` in the state file, which ends the open segment for good.
    pub fn save_state(&mut self, ledger: Ledger) -> Result<(), disk::Error> {
        self.secure_directory()?;
        self.close_segment();
        let checkpoint = self.next_state(ledger);
        state_file::save(&*self.config.disk, &self.config.data_dirs[0], &checkpoint)
    }

    /// Records how a blank channel encodes events. On a full disk that is left to its first commit.
    pub fn save_first_state(&mut self, ledger: Ledger) -> Result<(), disk::Error> {
        match self.save_state(ledger) {
            Err(error) if error.is_full() => self.serial = 0,
            saved => saved?,
        }
        Ok(())
    }

    fn next_state(&mut self, ledger: Ledger) -> Checkpoint {
        self.serial += 1;
        Checkpoint {
            serial: self.serial,
            ..self.checkpoint(ledger)
        }
    }

    /// Gives back the space after the open segment's last frame.
    fn close_segment(&mut self) {
        if let Some(open) = self.file.take() {
            self.trim(&open.path, self.end);
        }
    }

    /// Gives back the space after `end` in a segment of an earlier run.
    pub fn trim(&self, path: &Path, end: Offset) {
        let trimmed = self
            .config
            .disk
            .open(path, Open::Write)
            .and_then(|mut file| match file.metadata()?.len > end.0 {
                true => file.set_len(end.0),
                false => Ok(()),
            });
        if let Err(error) = trimmed.doing("shorten", path) {
            log::warn!("{error}");
        }
    }

    /// Makes the state file large enough for `ledger` to grow to `stored_bytes`, and then to double.
    pub fn prepare_state_file(&mut self, ledger: &Ledger, stored_bytes: u64) -> Result<(), Error> {
        let config = Arc::clone(&self.config);
        let (disk, dir) = (&*config.disk, &config.data_dirs[0]);
        let wanted = config.least_state_slot_bytes().max(2 * stored_bytes);
        self.state_slot_bytes = state_file::slot_bytes(disk, dir)?;
        if self.state_slot_bytes >= wanted {
            return Ok(());
        }
        // While commits go to the state file, a replacement for it must hold them too.
        let is_in_use = self.file.is_none() && !self.is_blank();
        let content = (is_in_use && !fail_point!("engine/larger-state-file"))
            .then(|| self.next_state(ledger.clone()));
        // The disk may have no other space left.
        self.spares.clear();
        let enlarged = state_file::replace(disk, dir, wanted, content.as_ref());
        self.state_slot_bytes = enlarged.map_err(|error| self.explain(error))?;
        Ok(())
    }

    /// Turns a full disk into a refusal that producers wait out.
    fn explain(&self, error: disk::Error) -> Error {
        if !error.is_full() {
            return error.into();
        }
        let dir = disk::parent_of(&error.path);
        Error::DiskFull {
            dir: dir.to_owned(),
            free_bytes: self.config.disk.free_bytes(dir).unwrap_or(0),
            needed_bytes: self.config.minimum_required_space + self.config.first_segment_bytes(),
        }
    }

    /// Like [`Writer::retire`], but keeps none for reuse, and returns once their space is free.
    pub fn retire_for_good(&mut self, segments: Vec<Segment>) {
        self.retire(segments);
        self.spares.clear();
    }

    /// Disposes of segments whose takes, and a later checkpoint, are durable.
    pub fn retire(&mut self, segments: Vec<Segment>) {
        for Segment { id, path } in segments {
            // What is not overwritten stays in a reused file.
            let may_linger = self.key.is_none() || id.number > self.inherited;
            self.spares.add(path, may_linger && self.file.is_some());
        }
    }
}

pub(super) fn sync_ancestors(disk: &dyn Disk, dir: &Path) -> Result<(), disk::Error> {
    fail_point!("engine/sync-ancestors", disk.sync_ancestors(dir), Ok(()))
        .doing("sync the parents of", dir)
}
