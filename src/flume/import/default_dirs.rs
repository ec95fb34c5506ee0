//! The directories of a Flume channel that names none. All such channels of a user share them, so
//! it takes care to give their backlog to one channel only.

use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use tracing::warn;

use crate::channel::FileChannelConfig;
use crate::channel::inspect::Inspector;
use crate::disk::{Access, Context, Disk, Lock, if_present, parent_of};
use crate::flume::file_channel::LogFile;

/// Names the data directory of the channel that the backlog goes to.
const HEIR_FILE: &str = "penstock.heir";
const BELOW_HOME: &str = ".flume/file-channel";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DefaultDirs(PathBuf);

impl DefaultDirs {
    pub fn under(home: &Path) -> Self {
        Self(home.join(BELOW_HOME))
    }

    pub fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.0.join("checkpoint")
    }

    /// Whether some channel has been given the backlog.
    pub fn has_heir(&self, disk: &dyn Disk) -> bool {
        disk.metadata(&self.0.join(HEIR_FILE)).is_ok()
    }

    /// The directory of the channel that has been given the backlog, unless that is `own`.
    fn other_heir(&self, disk: &dyn Disk, own: &Path) -> anyhow::Result<Option<Vec<u8>>> {
        let heir_file = self.0.join(HEIR_FILE);
        let heir = if_present(disk.read(&heir_file, 1 << 16)).doing("read", &heir_file)?;
        Ok(heir.filter(|heir| *heir != line_of(own)))
    }

    /// Whether there is [another heir](Self::other_heir), which is logged.
    fn is_anothers(&self, name: &str, disk: &dyn Disk, own: &Path) -> anyhow::Result<bool> {
        let (other, heir_file) = (self.other_heir(disk, own)?, self.0.join(HEIR_FILE));
        if let Some(other) = &other {
            warn!(
                "channel {name}: Flume's logs in {:?} are left to the channel in {:?}; \
                 to have them imported here as well, delete {heir_file:?}",
                self.data(),
                String::from_utf8_lossy(other).trim_end()
            );
        }
        Ok(other.is_some())
    }

    /// The logs there, unless a channel lives among them: that does its own importing.
    fn logs(&self, disk: &dyn Disk) -> anyhow::Result<Vec<LogFile>> {
        let dirs = [self.data()];
        let logs = LogFile::list(disk, &dirs)?;
        match logs.is_empty() || Inspector::finds_channel(disk, &dirs)? {
            true => Ok(Vec::new()),
            false => Ok(logs),
        }
    }

    /// Whether there are logs that the channel may [claim](Self::claim). It changes nothing.
    pub(super) fn are_for(&self, config: &FileChannelConfig) -> anyhow::Result<bool> {
        let (disk, Some(own)) = (&*config.disk, config.data_dirs.first()) else {
            return Ok(false);
        };
        Ok(!self.logs(disk)?.is_empty() && self.other_heir(disk, own)?.is_none())
    }

    /// The directories to import from, which are none if the backlog is not this channel's, and
    /// the lock that keeps Flume out of them.
    pub(super) fn claim(
        &self,
        name: &str,
        config: &FileChannelConfig,
    ) -> anyhow::Result<(Vec<PathBuf>, Option<Lock>)> {
        let (disk, data, heir_file) = (&*config.disk, self.data(), self.0.join(HEIR_FILE));
        let (Some(own), Ok(_)) = (config.data_dirs.first(), disk.metadata(&data)) else {
            return Ok(Default::default());
        };
        let logs = self.logs(disk)?;
        if logs.is_empty() {
            return Ok(Default::default());
        }
        let is_heir = self.has_heir(disk);
        if self.is_anothers(name, disk, own)? {
            return Ok(Default::default());
        }
        let lock = match super::is_flume_running(disk, &logs) {
            Some(true) => Err(ErrorKind::WouldBlock.into()),
            _ => disk.lock(&data),
        };
        let lock = match lock {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                // A channel that has been running beside Flume is not its successor.
                if !is_heir && disk.metadata(own).is_ok() {
                    warn!(
                        "channel {name}: Flume is using {data:?}, so nothing is imported from there"
                    );
                    return Ok(Default::default());
                }
                bail!(
                    "Flume's default directory {data:?} is in use by another process. Stop Flume; \
                     or, if that is another agent, set this channel's dataDirs to {own:?}"
                );
            }
            lock => lock.doing("lock", &data)?,
        };
        if !is_heir {
            ensure!(
                !self.has_heir(disk),
                "another agent has just claimed Flume's logs in {data:?}: start again"
            );
            (disk.replace(&heir_file, &line_of(own), Access::Umask)).doing("write", &heir_file)?;
        }
        Ok((vec![data], Some(lock)))
    }
}

/// The data directories of a channel that names its own, but for a default one whose backlog
/// another channel has had.
pub(super) fn unclaimed(name: &str, config: &FileChannelConfig) -> anyhow::Result<Vec<PathBuf>> {
    let (disk, mut dirs) = (&*config.disk, Vec::new());
    for dir in &config.data_dirs {
        let default = DefaultDirs(parent_of(dir).into());
        let is_default = default.0.ends_with(BELOW_HOME) && default.data() == *dir;
        let has_logs = || LogFile::list(disk, std::slice::from_ref(dir)).map(|it| !it.is_empty());
        if !(is_default && has_logs()? && default.is_anothers(name, disk, dir)?) {
            dirs.push(dir.clone());
        }
    }
    Ok(dirs)
}

fn line_of(dir: &Path) -> Vec<u8> {
    [dir.as_os_str().as_bytes(), b"\n"].concat()
}
