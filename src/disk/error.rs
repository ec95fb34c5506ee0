use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use rustix::io::Errno;

/// An I/O error with the action, file and offset that it came from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Error {
    /// What was being done, such as `sync`.
    pub action: &'static str,
    /// The file or directory.
    pub path: PathBuf,
    /// Where in the file, for reads and writes.
    pub offset: Option<u64>,
    /// The operating system's error.
    pub cause: Arc<io::Error>,
}

impl Error {
    /// Whether the file does not exist.
    pub fn is_not_found(&self) -> bool {
        self.cause.kind() == io::ErrorKind::NotFound
    }

    /// Whether the volume, or the user's quota on it, is full.
    pub fn is_full(&self) -> bool {
        matches!(
            self.cause.kind(),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {} {:?}", self.action, self.path)?;
        if let Some(offset) = self.offset {
            write!(f, " at offset {offset}")?;
        }
        write!(f, ": {}", self.cause)
    }
}

impl std::error::Error for Error {}

/// How often a read is tried before its blocks count as bad.
const READ_ATTEMPTS: usize = 3;

/// Whether a read failed because of the blocks it touched, as opposed to a lack of resources.
pub(crate) fn is_bad_block(error: &io::Error) -> bool {
    // File systems with checksums of their own report a mismatch with the other two.
    matches!(
        Errno::from_io_error(error),
        Some(Errno::IO | Errno::BADMSG | Errno::NODATA)
    )
}

/// Runs `read`, again if need be. `None` means that what it reads has bad blocks.
pub(crate) fn unless_bad<T>(mut read: impl FnMut() -> io::Result<T>) -> io::Result<Option<T>> {
    for _ in 0..READ_ATTEMPTS {
        match read() {
            Err(error) if is_bad_block(&error) => {}
            result => return result.map(Some),
        }
    }
    Ok(None)
}

/// Runs `work`, and reports a panic in it as an error.
pub(crate) fn unless_panicking<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        io::Error::other(format!("internal error: {}", text.unwrap_or("a panic")))
    })
}

/// Says where an I/O error happened.
pub trait Context<T>: Sized {
    /// Names the action and the file.
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error>;

    /// Names the offset too.
    fn doing_at(self, action: &'static str, path: &Path, offset: u64) -> Result<T, Error> {
        self.doing(action, path).map_err(|error| Error {
            offset: Some(offset),
            ..error
        })
    }
}

impl<T> Context<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error {
            action,
            path: path.to_owned(),
            offset: None,
            cause: Arc::new(cause),
        })
    }
}
