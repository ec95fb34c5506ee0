//! Starting the next segment: choosing its directory, file and size, and giving it its name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Writer;
use crate::channel::Error;
use crate::channel::file::layout::Segment;
use crate::channel::file::ledger::{self, Ledger};
use crate::disk::{self, Access, BLOCK_BYTES, Context, FileId, Open};
use crate::wal::{Appender, Cipher, Group, Offset, SegmentFile, SegmentHeader, SegmentId};

/// A new segment's name until its opening is synced.
pub(in crate::channel::file) const STAGED_FILE: &str = "penstock.new";

/// A segment that puts fill becomes this many times as large.
pub(super) const GROWTH: u64 = 4;

/// Why a new segment is wanted.
#[derive(Clone, Copy, Debug)]
pub(in crate::channel::file) enum Purpose {
    /// For this many bytes of puts. So much of the disk is left free.
    Puts { bytes: u64, kept_free: u64 },
    /// For at least this many bytes of takes and cursors, which may use the last free block.
    Takes(u64),
}

pub(in crate::channel::file) enum RollError {
    /// Nothing changed, and the old segment can still be used.
    Refused(Error),
    /// The new segment may or may not survive a crash, so the channel must be reopened.
    Failed(disk::Error),
}

/// A new segment, durable and ready for frames.
pub(in crate::channel::file) struct Rolled {
    pub segment: Segment,
    pub id: FileId,
    pub appender: Appender,
    pub allocated: Offset,
    /// False if the disk is too full for puts.
    pub takes_puts: bool,
}

impl Writer {
    /// Starts a segment that opens with `ledger`. Everything before it must be synced.
    pub fn roll(&mut self, ledger: &Ledger, purpose: Purpose) -> Result<Rolled, RollError> {
        let config = Arc::clone(&self.config);
        let (disk, dirs) = (&*config.disk, &config.data_dirs);
        self.secure_directory().map_err(RollError::Failed)?;
        let prepared = self.prepare_state_file(ledger, ledger.stored_bytes());
        if let (Err(error), Purpose::Puts { .. }) = (prepared, purpose) {
            return Err(RollError::Refused(error));
        }
        let header = SegmentHeader {
            id: SegmentId {
                number: self.last.number + 1,
                first_seq: ledger.next_seq,
                salt: fail_point!("engine/new-salt", disk.random(), 7),
            },
            channel: self.channel,
            run: self.run,
            previous_end: self.end,
        };
        let mut checkpoint = Vec::new();
        ledger::write_payload(&mut checkpoint, ledger);
        let turn = (header.id.number.0 % dirs.len() as u64) as usize;
        let mut refusal = Error::Closed;
        for dir in dirs[turn..].iter().chain(&dirs[..turn]) {
            match self.roll_into(dir, &header, &checkpoint, purpose) {
                Err(RollError::Refused(error)) => refusal = error,
                result => return result,
            }
        }
        Err(RollError::Refused(refusal))
    }

    fn roll_into(
        &mut self,
        dir: &Path,
        header: &SegmentHeader,
        checkpoint: &[u8],
        purpose: Purpose,
    ) -> Result<Rolled, RollError> {
        let opening_bytes = Appender::opening_bytes(checkpoint);
        let cipher = self.key.as_ref().map(Cipher::fresh).transpose();
        let cipher = cipher
            .doing("make a key for", dir)
            .map_err(|error| RollError::Refused(error.into()))?;
        let (staged, leaves_room) = self
            .plan(dir, opening_bytes, purpose)
            .map_err(RollError::Refused)?;
        let (appender, mut opening) = Appender::open_segment(header, checkpoint, cipher);
        let (disk, path) = (&*self.config.disk, dir.join(header.id.file_name()));
        let mut file = match self.stage(&staged, &mut opening) {
            Ok(file) => file,
            Err(error) => {
                // The next attempt, or the next open, removes it if this fails.
                let _ = disk.remove(&staged.path);
                return Err(RollError::Refused(self.explain(error)));
            }
        };
        match disk.rename(&file.path, &path).doing("rename", &file.path) {
            Err(error) if error.is_full() => {
                let _ = disk.remove(&staged.path);
                return Err(RollError::Refused(self.explain(error)));
            }
            renamed => renamed.map_err(RollError::Failed)?,
        }
        let synced = fail_point!("engine/sync-segment-name", disk.sync_dir(dir), Ok(()));
        synced.doing("sync", dir).map_err(|error| {
            fail_point!(
                "engine/named-segment-ends-session",
                RollError::Failed(error),
                RollError::Refused(error.into())
            )
        })?;
        file.path.clone_from(&path);
        let examined = file.file.metadata().doing("examine", &path);
        let id = examined.map_err(RollError::Failed)?.id;
        let allocated = file.allocated;
        if self
            .file
            .as_ref()
            .is_some_and(|old| self.end.0 < old.allocated.0 / 2)
        {
            self.close_segment();
        }
        (self.last, self.end, self.file) = (header.id, opening.end, Some(file));
        Ok(Rolled {
            segment: Segment {
                id: header.id,
                path,
            },
            id,
            appender,
            allocated,
            takes_puts: leaves_room,
        })
    }

    /// Chooses the file and size of a new segment in `dir`, and says whether it leaves the
    /// minimum required space.
    fn plan(
        &mut self,
        dir: &Path,
        opening_bytes: u64,
        purpose: Purpose,
    ) -> Result<(Staged, bool), Error> {
        let config = Arc::clone(&self.config);
        let whole_blocks = |bytes: u64| bytes.next_multiple_of(BLOCK_BYTES as u64);
        let smallest = config.first_segment_bytes();
        let (needed, wanted, kept_free) = match purpose {
            Purpose::Takes(bytes) => (opening_bytes + bytes.max(smallest / 2), smallest, 0),
            Purpose::Puts { bytes, kept_free } => {
                let last_bytes = self.file.as_ref().map_or(0, |file| file.allocated.0);
                let grown = (last_bytes * GROWTH).clamp(smallest, config.max_segment_bytes());
                // Otherwise large cursors would be written again for every few puts.
                let grown = grown.max(whole_blocks(opening_bytes * GROWTH));
                let needed = opening_bytes + bytes;
                (
                    needed + slack_for_takes(2 * needed.max(grown)),
                    grown,
                    kept_free,
                )
            }
        };
        let needed = whole_blocks(needed);
        let wanted = wanted.max(needed);
        let free_bytes = || {
            config
                .disk
                .free_bytes(dir)
                .doing("measure the free space of", dir)
        };
        let mut free = free_bytes()?;
        if free < kept_free.saturating_add(wanted) {
            self.spares.finish_freeing();
            free = free_bytes()?;
        }
        if let Some(path) = self.spares.take(dir) {
            let len = config.max_segment_bytes();
            if matches!(purpose, Purpose::Puts { .. }) && len >= wanted && free >= kept_free {
                return Ok((
                    Staged {
                        path,
                        len,
                        is_reused: true,
                    },
                    free >= config.minimum_required_space,
                ));
            }
            self.spares.delete(&path);
            free = free_bytes()?;
        }
        let usable = free.saturating_sub(kept_free) / BLOCK_BYTES as u64 * BLOCK_BYTES as u64;
        if usable < needed {
            return Err(Error::DiskFull {
                dir: dir.to_owned(),
                free_bytes: free,
                needed_bytes: kept_free.saturating_add(needed),
            });
        }
        let (path, len) = (dir.join(STAGED_FILE), wanted.min(usable));
        let leaves_room = free - len >= config.minimum_required_space;
        Ok((
            Staged {
                path,
                len,
                is_reused: false,
            },
            leaves_room,
        ))
    }

    fn stage(&self, staged: &Staged, opening: &mut Group) -> Result<SegmentFile, disk::Error> {
        let (disk, path) = (&*self.config.disk, &staged.path);
        let file = if staged.is_reused {
            disk.open(path, Open::Write).doing("open", path)?
        } else {
            disk.remove_if_present(path).doing("remove", path)?;
            let mut file = disk
                .open(path, Open::Create(Access::Private))
                .doing("create", path)?;
            file.allocate(staged.len).doing("allocate", path)?;
            file
        };
        let mut file = SegmentFile {
            file,
            path: path.clone(),
            allocated: Offset(staged.len),
            written: Offset(if staged.is_reused { staged.len } else { 0 }),
            trailing_groups: 0,
        };
        file.commit(opening)?;
        Ok(file)
    }
}

struct Staged {
    path: PathBuf,
    len: u64,
    is_reused: bool,
}

/// The end of a segment that puts leave free, so that takes rarely need a new one.
pub(in crate::channel::file) fn slack_for_takes(segment_bytes: u64) -> u64 {
    (segment_bytes / 8).min(64 * 1024)
}
