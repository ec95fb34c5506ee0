//! Reading the files that a configuration names: keys, passwords, stores and logins.
//!
//! A pipe gives its content once, and opening it again waits for a writer that may never come. So
//! what it gave is kept for the life of the process.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

const MAX_BYTES: u64 = 16 << 20;

static PIPED: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());
static REFUSES_NEW_PIPES: AtomicBool = AtomicBool::new(false);

/// The content of a file, or what a pipe or device gave when it was first read.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let found = path.metadata();
    if found.as_ref().is_ok_and(|it| it.is_file() || it.is_dir()) {
        return read_whole(path);
    }
    if let Some(content) = PIPED.lock().get(path) {
        return Ok(content.clone());
    }
    found?;
    if REFUSES_NEW_PIPES.load(Ordering::Relaxed) {
        let problem = "it is not a regular file, and a pipe is read only when the agent starts";
        return Err(io::Error::other(problem));
    }
    let content = read_whole(path)?;
    PIPED.lock().insert(path.into(), content.clone());
    Ok(content)
}

/// Like [`read`], for text.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(&read(path)?[..])
}

/// For when the agent runs: a reload that waited for a pipe would hold up all later ones.
pub(crate) fn refuse_new_pipes() {
    REFUSES_NEW_PIPES.store(true, Ordering::Relaxed);
}

pub(super) fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (File::open(path)?.take(MAX_BYTES + 1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    Ok(bytes)
}
