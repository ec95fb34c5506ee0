//! The spellings of the paths that a configuration names.

use std::path::{Component, Path, PathBuf};

/// Without a home, this is a place that cannot be created, and that says why in the error.
pub(crate) fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| "/dev/null/no-home-directory".into())
}

pub(crate) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

/// One spelling for each directory, whether or not it exists yet.
pub(crate) fn resolved(dir: &Path) -> PathBuf {
    absolute(dir)
        .components()
        .fold(PathBuf::new(), |mut path, part| {
            match part {
                Component::ParentDir => drop(path.pop()),
                _ => path.push(part),
            }
            path.canonicalize().unwrap_or(path)
        })
}
