//! The options with which `dump` and `verify` read Flume's files rather than a channel's.

use std::path::PathBuf;

use anyhow::ensure;
use penstock::channel::inspect::Inspector;
use penstock::internal::flume::file_channel::{Backlog, LogFile};
use penstock::internal::flume::key_store;

use crate::data_dirs::DataDirs;

#[derive(clap::Args)]
pub struct FlumeFiles {
    /// Read Flume's logs, even if the directories hold a Penstock channel too
    #[arg(long)]
    flume: bool,

    /// Flume's checkpointDir, if it is not `checkpoint` beside the first DIR; implies --flume
    #[arg(long, value_name = "DIR")]
    flume_checkpoint: Option<PathBuf>,
}

/// What Flume left in some directories.
pub struct Found {
    pub backlog: Backlog,
    pub logs: Vec<LogFile>,
}

impl FlumeFiles {
    /// Checks all of Flume's backlog, if it was asked for or the directories hold nothing else.
    pub fn read(&self, dirs: &DataDirs) -> anyhow::Result<Option<Found>> {
        let (disk, paths) = (penstock::disk::os(), dirs.paths()?);
        let is_asked_for = self.flume || self.flume_checkpoint.is_some();
        if !is_asked_for && Inspector::finds_channel(&*disk, paths)? {
            return Ok(None);
        }
        let logs = LogFile::list(&*disk, paths)?;
        if logs.is_empty() {
            ensure!(!is_asked_for, "there are no logs of Flume's in {paths:?}");
            return Ok(None);
        }
        let checkpoint_dir = match &self.flume_checkpoint {
            Some(dir) => {
                ensure!(dir.is_dir(), "there is no directory {dir:?}");
                dir.clone()
            }
            None => std::path::absolute(&paths[0])?.with_file_name("checkpoint"),
        };
        let store = dirs.keys.store();
        let mut keys = key_store::lookup(store.as_ref());
        let (backlog, ()) =
            Backlog::survey(disk, logs.clone(), &[checkpoint_dir], &mut keys, |(), _| {})?;
        for doubt in &backlog.doubts {
            tracing::warn!("{doubt}");
        }
        Ok(Some(Found { backlog, logs }))
    }
}
