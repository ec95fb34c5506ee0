use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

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
