//! The directories of a Flume channel that names none. All such channels of a user share them, so
//! it takes care to give their backlog to one channel only.

use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use tracing::warn;

use crate::channel::FileChannelConfig;
use crate::channel::inspect::Inspector;
use crate::codec::flume_log::LogFile;
use crate::disk::{Access, Context, Lock, if_present};

/// Names the data directory of the channel that the backlog goes to.
const HEIR_FILE: &str = "penstock.heir";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::agent) struct DefaultDirs(PathBuf);

impl DefaultDirs {
    pub fn under(home: &Path) -> Self {
        Self(home.join(".flume/file-channel"))
    }

    pub fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.0.join("checkpoint")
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
        let dirs = vec![data.clone()];
        let logs = LogFile::list(disk, &dirs)?;
        // A channel that lives there does its own importing.
        if logs.is_empty() || Inspector::finds_channel(disk, &dirs)? {
            return Ok(Default::default());
        }
        let heir = if_present(disk.read(&heir_file, 1 << 16)).doing("read", &heir_file)?;
        let own_name = [own.as_os_str().as_bytes(), b"\n"].concat();
        if let Some(heir) = heir.as_ref().filter(|heir| **heir != own_name) {
            warn!(
                "channel {name}: Flume's logs in {data:?} are left to the channel in {:?}; \
                 to have them imported here instead, delete {heir_file:?}",
                String::from_utf8_lossy(heir).trim_end()
            );
            return Ok(Default::default());
        }
        let lock = match super::is_flume_running(disk, &logs) {
            Some(true) => Err(ErrorKind::WouldBlock.into()),
            _ => disk.lock(&data),
        };
        let lock = match lock {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                // A channel that has been running beside Flume is not its successor.
                if heir.is_none() && disk.metadata(own).is_ok() {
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
        if heir.is_none() {
            ensure!(
                disk.metadata(&heir_file).is_err(),
                "another agent has just claimed Flume's logs in {data:?}: start again"
            );
            (disk.replace(&heir_file, &own_name, Access::Umask)).doing("write", &heir_file)?;
        }
        Ok((dirs, Some(lock)))
    }
}
