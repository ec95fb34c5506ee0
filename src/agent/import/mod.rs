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

use anyhow::{Context, bail, ensure};
use tracing::{info, warn};

use super::flume_keys::{self, KeyStore};
use crate::channel::inspect::Inspector;
use crate::channel::{Cursors, FileChannel, FileChannelConfig, Limits};
use crate::codec::flume_log::{Backlog, LogFile, Problem};
use crate::disk::{Disk, Open};
pub(super) use default_dirs::DefaultDirs;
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
    pub(super) default_dirs: Option<DefaultDirs>,
}

impl Takeover {
    /// Opens the channel, and first imports whatever of Flume's it does not have yet. Ending the
    /// process at any moment loses and repeats nothing.
    pub fn open(&self, config: FileChannelConfig) -> anyhow::Result<FileChannel> {
        let disk = &*config.disk;
        let (dirs, _lock) = match &self.default_dirs {
            Some(default) => default.claim(&self.name, &config)?,
            None => (config.data_dirs.clone(), None),
        };
        self.expect_every_directory(&dirs, &config)?;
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

    /// A disk that is not mounted must not pass for damage, nor get a part of the new channel.
    fn expect_every_directory(
        &self,
        dirs: &[PathBuf],
        config: &FileChannelConfig,
    ) -> anyhow::Result<()> {
        let disk = &config.disk;
        let logs = LogFile::list(&**disk, dirs)?;
        let has_none = |dir: &&PathBuf| {
            LogFile::list(&**disk, std::slice::from_ref(dir)).is_ok_and(|logs| logs.is_empty())
        };
        let Some(empty) = dirs.iter().find(has_none) else {
            return Ok(());
        };
        if logs.is_empty() || Inspector::finds_channel(&**disk, dirs)? {
            return Ok(());
        }
        let mut keys = flume_keys::lookup(self.key_store.as_ref());
        let (backlog, ()) = Backlog::survey(
            disk.clone(),
            logs,
            &self.checkpoint_dirs,
            &mut keys,
            |(), _| {},
        )?;
        match backlog
            .damage
            .iter()
            .find(|it| it.problem == Problem::Missing)
        {
            Some(missing) => bail!(
                "{empty:?} holds none of Flume's logs, and {:?} is missing. Mount or restore that \
                 directory; or take it out of dataDirs, to import the rest without its events",
                missing.path
            ),
            None => Ok(()),
        }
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
