//! What `spooldir` and `TAILDIR` share: reading a file in batches, and knowing it again later.

mod archive;
mod content;
mod mark;
mod probe;
mod reader;
mod reports;

use std::path::{Path, PathBuf};

use anyhow::Context as _;

pub(crate) use archive::MAGIC_BYTES;
pub(crate) use content::Content;
pub(crate) use mark::FilePosition;
pub(crate) use mark::{Fingerprint, Identity, SAMPLE_BYTES, SentPosition, Stamp};
pub(crate) use reader::{Fault, FileRead, Progress, Reader};
pub(crate) use reports::Reports;

use crate::config::{Settings, key, keys};
use crate::disk::{Disk, Kind};

keys! {
    pub(crate) FILE_KEYS;
    /// The most events in one transaction. Unless it is set, a batch takes the rest of a read, but never of another file.
    BATCH_SIZE: usize = key("batchSize").default("100").batch_size();
    /// Whether events get a header with the absolute path of their file.
    FILE_HEADER: bool = key("fileHeader").default("false");
    /// The name of that header.
    FILE_HEADER_KEY: String = key("fileHeaderKey").default("file");
}

/// The name of the header for a file's path, if there is to be one.
pub(crate) fn path_header(settings: &Settings) -> Option<String> {
    let name = settings.get(FILE_HEADER_KEY);
    settings.get(FILE_HEADER).then_some(name)
}

pub(crate) fn absolute(path: &Path) -> anyhow::Result<PathBuf> {
    std::path::absolute(path).with_context(|| format!("cannot resolve {path:?}"))
}

/// Fails unless `dir`, the value of `key`, is a directory.
pub(crate) fn require_directory(disk: &dyn Disk, key: &str, dir: &Path) -> anyhow::Result<()> {
    let metadata = disk
        .metadata(dir)
        .with_context(|| format!("cannot use the {key} {dir:?}"))?;
    anyhow::ensure!(
        metadata.kind == Kind::Directory,
        "the {key} {dir:?} is not a directory"
    );
    Ok(())
}
