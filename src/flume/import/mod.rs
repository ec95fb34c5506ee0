//! Taking over the backlog that Flume left in a file channel's directories.
//!
//! Events are copied in batches, and each commits together with cursors that say how far the copy
//! has come. Flume's files are only read.

mod copy;
mod default_dirs;
mod marks;
mod progress;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use tracing::{info, warn};

use super::key_store::KeyStore;
use crate::channel::inspect::Inspector;
use crate::channel::{Cursors, FileChannel, FileChannelConfig, Limits};
use crate::disk::{Disk, Open};
use crate::flume::file_channel::LogFile;
pub(crate) use default_dirs::DefaultDirs;
pub(crate) use marks::CURSOR_PREFIX;
use marks::Marks;

/// Where Flume may have left a channel's events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Takeover {
    /// The channel's name, for the log.
    pub name: String,
    /// Where Flume's checkpoint may be, and then its backup.
    pub checkpoint_dirs: Vec<PathBuf>,
    /// The keys of Flume's logs, if they are encrypted.
    pub key_store: Option<KeyStore>,
    /// Set if the logs lie there, rather than in the channel's own data directories.
    pub(crate) default_dirs: Option<DefaultDirs>,
}

impl Takeover {
    /// Opens the channel, and first imports whatever of Flume's it does not have yet. Ending the
    /// process at any moment loses and repeats nothing.
    pub fn open(&self, config: FileChannelConfig) -> anyhow::Result<FileChannel> {
        let disk = &*config.disk;
        self.expect_every_directory(&config)?;
        let (dirs, _lock) = match &self.default_dirs {
            Some(default) => default.claim(&self.name, &config)?,
            None => (default_dirs::unclaimed(&self.name, &config)?, None),
        };
        let channel = FileChannel::open_with(config.clone())?;
        // From here on the locks keep Flume from starting, but one may have started earlier.
        let logs = LogFile::list(disk, &dirs)?;
        if logs.is_empty() {
            return Ok(channel);
        }
        let is_running = is_flume_running(disk, &logs);
        ensure!(
            is_running != Some(true),
            "Flume's logs in {dirs:?} are in use by another process: stop Flume first"
        );
        let marks = Marks::read(&channel, disk, &logs)?;
        if marks.cover(disk, &logs)? {
            self.say_what_may_go(&dirs, marks.summary.has_lost_events);
            return Ok(channel);
        }

        if is_running.is_none() {
            warn!(
                "channel {}: Flume's logs are another user's or on a network, so there is no telling \
                 whether it still runs. If it does, stop it: both would deliver its backlog",
                self.name
            );
        }
        // Whatever Flume accepted is taken, even if that leaves the channel over its limits.
        channel.close()?;
        let mut unlimited = config.clone();
        unlimited.limits = Limits {
            capacity: u64::MAX,
            transaction_capacity: usize::MAX,
            max_event_bytes: Limits::TRANSACTION_BYTES,
            ..Limits::default()
        };
        let channel = FileChannel::open_with(unlimited)?;
        let has_lost_events = copy::run(self, &dirs, &channel, &config)
            .context("the backlog that Flume left cannot be imported")?;
        channel.close()?;
        self.say_what_may_go(&dirs, has_lost_events);
        Ok(FileChannel::open_with(config)?)
    }

    /// Whether [opening](Self::open) the channel, which has these cursors, would import something.
    pub(crate) fn is_pending(
        &self,
        config: &FileChannelConfig,
        cursors: &Cursors,
    ) -> anyhow::Result<bool> {
        let dirs = match &self.default_dirs {
            Some(default) if default.are_for(config)? => &vec![default.data()],
            _ => &config.data_dirs,
        };
        is_pending(&*config.disk, dirs, cursors)
    }

    /// A disk that is not mounted must not pass for damage or for an empty channel, nor get a part
    /// of the new one. Flume starts a log in each of its data directories, and always keeps some.
    fn expect_every_directory(&self, config: &FileChannelConfig) -> anyhow::Result<()> {
        let disk = &*config.disk;
        let dirs = match &self.default_dirs {
            Some(default) => &vec![default.data()],
            None => &config.data_dirs,
        };
        let mut empty = Vec::new();
        for dir in dirs {
            if LogFile::list(disk, std::slice::from_ref(dir))?.is_empty() {
                empty.push(dir);
            }
        }
        let checkpoint = (config.checkpoint_dir.as_ref())
            .map(|dir| dir.join("checkpoint.meta"))
            .filter(|meta| disk.metadata(meta).is_ok());
        let problem = match checkpoint {
            _ if empty.is_empty() => return Ok(()),
            _ if empty.len() < dirs.len() => format!(
                "{:?} holds none of Flume's logs, though another of the dataDirs does. Mount or \
                 restore it; or take it out of dataDirs until the rest is imported",
                empty[0]
            ),
            Some(meta) => format!(
                "{meta:?} is Flume's, but its logs are not in {dirs:?}. Mount or restore them, or \
                 name their place in dataDirs; or delete that file, to start without their events"
            ),
            None => return Ok(()),
        };
        ensure!(Inspector::finds_channel(disk, &config.data_dirs)?, problem);
        Ok(())
    }

    fn say_what_may_go(&self, dirs: &[PathBuf], has_lost_events: bool) {
        let name = &self.name;
        let files = format!(
            "log-* in {dirs:?}, and checkpoint*, inflight* and queueset in {:?}",
            self.checkpoint_dirs
        );
        if has_lost_events {
            warn!(
                "channel {name}: Flume's files were damaged, and all that could be read is imported. \
                 `penstock verify --flume` lists the damage. Unless they are wanted for that, they may be deleted: {files}"
            );
        } else {
            info!(
                "channel {name}: Flume's backlog is imported, so its files may be deleted: {files}"
            );
        }
    }
}

/// Whether `dirs` hold logs of Flume's that a channel with these cursors has yet to import.
pub fn is_pending(disk: &dyn Disk, dirs: &[PathBuf], cursors: &Cursors) -> anyhow::Result<bool> {
    let logs = LogFile::list(disk, dirs)?;
    Ok(!logs.is_empty() && !Marks::among(cursors, disk, &logs)?.cover(disk, &logs)?)
}

/// Flume lets go of its lock by mistake as soon as it has taken it, so that shows nothing. It does
/// keep its newest log open for writing. `None` if the file system cannot tell.
fn is_flume_running(disk: &dyn Disk, logs: &[LogFile]) -> Option<bool> {
    let newest = disk.open(&logs.last()?.path, Open::Read).ok()?;
    // Whatever has just copied the file here may need a moment to close it.
    for _ in 0..5 {
        if !newest.has_writer()? {
            return Some(false);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Some(true)
}
