//! The `DIR` argument of the commands that work on a channel.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use penstock::channel::inspect::Inspector;
use penstock::internal::flume::import;
use penstock::{FileChannelConfig, Limits};
use tracing::warn;

use crate::keys::Keys;

#[derive(clap::Args)]
pub struct DataDirs {
    /// The channel's data directory; commas separate several
    #[arg(
        value_name = "DIR",
        value_delimiter = ',',
        num_args = 1,
        required = true
    )]
    dirs: Vec<PathBuf>,

    #[command(flatten)]
    pub keys: Keys,
}

impl DataDirs {
    pub fn paths(&self) -> &[PathBuf] {
        &self.dirs
    }

    /// For changing a channel that exists.
    pub fn config(&self) -> anyhow::Result<FileChannelConfig> {
        self.config_of(self.dirs.clone())
    }

    /// For changing another channel with the same keys.
    pub fn config_of(&self, dirs: Vec<PathBuf>) -> anyhow::Result<FileChannelConfig> {
        let mut config = existing(dirs)?;
        config.keys = self.keys.load()?;
        Ok(config)
    }

    pub fn inspect(&self) -> anyhow::Result<Inspector> {
        let (keys, disk) = (self.keys.load()?, penstock::disk::os());
        let inspector = Inspector::open(disk.clone(), &self.dirs)?.with_keys(keys);
        // A start that was refused leaves an empty channel, which must not pass for Flume's backlog.
        match import::is_pending(&*disk, &self.dirs, &inspector.ledger().cursors) {
            Ok(false) => {}
            Ok(true) => warn!(
                "Flume's logs beside this channel are not imported yet, so their events are not \
                 counted here; `dump --flume` and `verify --flume` read them"
            ),
            Err(error) => warn!("{error:#}"),
        }
        Ok(inspector)
    }
}

/// Refuses another user's channel, whose agent could not read the private files written to it.
fn existing(dirs: Vec<PathBuf>) -> anyhow::Result<FileChannelConfig> {
    for dir in &dirs {
        if let Ok(lock) = dir.join(penstock::disk::LOCK_FILE).metadata()
            && lock.uid() != rustix::process::geteuid().as_raw()
        {
            let owner = lock.uid();
            anyhow::bail!(
                "{dir:?} belongs to user {owner}: run this as that user, with `sudo -u '#{owner}'`"
            );
        }
    }
    let mut config = unlimited(dirs);
    config.create = false;
    Ok(config)
}

/// Limits are the agent's settings, and are not stored in a channel.
pub fn unlimited(dirs: Vec<PathBuf>) -> FileChannelConfig {
    let mut config = FileChannelConfig::with_data_dirs(dirs);
    config.limits.capacity = u64::MAX;
    config.limits.transaction_capacity = usize::MAX;
    config.limits.max_event_bytes = Limits::TRANSACTION_BYTES;
    // What Flume allows at the least, so that a rescue works on a nearly full disk.
    config.minimum_required_space = 1 << 20;
    config
}
