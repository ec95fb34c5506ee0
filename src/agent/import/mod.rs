//! Taking over the backlog that Flume left in a file channel's directories.

use crate::channel::{FileChannel, FileChannelConfig};

/// Where Flume may have left a channel's events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Takeover {}

impl Takeover {
    /// Opens the channel. The agent opens each of its file channels through this.
    pub fn open(&self, config: FileChannelConfig) -> anyhow::Result<FileChannel> {
        Ok(FileChannel::open_with(config)?)
    }
}
