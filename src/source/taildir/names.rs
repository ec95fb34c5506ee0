//! What the names of rotated files have to do with the original's.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A name that `path` could have been rotated from.
pub(super) struct Origin {
    pub path: PathBuf,
    /// Whether only a number or a date was added.
    pub is_numbered: bool,
}

/// For `app.log.1`, `app.log-20270101.gz` and `app.1.log`, the list includes `app.log`.
pub(super) fn origins(path: &Path) -> Vec<Origin> {
    let full = path.file_name().unwrap_or_default().as_bytes();
    let name = full.strip_suffix(b".gz").unwrap_or(full);
    let dot = memchr::memrchr(b'.', name).unwrap_or(name.len());
    let is_separator = |byte: &u8| b".-_".contains(byte);
    let origin = |kept: &[&[u8]], added: &[u8]| Origin {
        path: path.with_file_name(OsStr::from_bytes(&kept.concat())),
        is_numbered: added.iter().any(u8::is_ascii_digit)
            && added
                .iter()
                .all(|byte| byte.is_ascii_digit() || is_separator(byte) || b"T:".contains(byte)),
    };
    let mut origins = Vec::new();
    for at in (1..name.len()).filter(|&at| is_separator(&name[at])) {
        origins.push(origin(&[&name[..at]], &name[at..]));
        if at < dot && dot < name.len() {
            origins.push(origin(&[&name[..at], &name[dot..]], &name[at..dot]));
        }
    }
    if name.len() < full.len() {
        origins.push(origin(&[name], b""));
    }
    origins
}

/// The name before compression, if `path` is that of a gzip file.
pub(super) fn uncompressed(path: &Path) -> Option<PathBuf> {
    (path.extension()? == "gz").then(|| path.with_extension(""))
}

/// Whether `path` could be what the file at `original` has become, as `app.log.2.gz` could be
/// `app.log` or `app.log.1`.
pub(super) fn are_related(path: &Path, original: &Path) -> bool {
    let earlier = origins(original);
    origins(path).iter().any(|origin| {
        let is_shared = |other: &Origin| other.is_numbered && other.path == origin.path;
        origin.path == original || (origin.is_numbered && earlier.iter().any(is_shared))
    })
}

/// Whether `path` is `original` with something added at the end, as `app.log.1` is but not `app-1.log`.
pub(super) fn extends(path: &Path, original: &Path) -> bool {
    (path.as_os_str().as_bytes()).starts_with(original.as_os_str().as_bytes())
}

/// Sorts the files rotated from `original` oldest first, where their times are too coarse to:
/// `app.log.2` comes before `app.log.1`, but `app.log-20270101` before `app.log-20270102`.
pub(super) fn seniority(path: &Path, original: &Path) -> impl Ord + use<> {
    const INDEX_DIGITS: usize = 3;
    let digits = |path: &Path| -> Vec<u8> {
        let name = path.file_name().unwrap_or_default().as_bytes();
        name.iter().copied().filter(u8::is_ascii_digit).collect()
    };
    let number = digits(path);
    match number.len() <= digits(original).len() + INDEX_DIGITS {
        true => Ok(Reverse((number.len(), number))),
        false => Err((number.len(), number)),
    }
}

/// Whether two names are the same before their first digit and after their last, `.gz` aside.
pub(super) fn are_of_one_series(first: &Path, second: &Path) -> bool {
    let shape = |path: &Path| {
        let plain = uncompressed(path).unwrap_or_else(|| path.into());
        let name = plain.file_name().unwrap_or_default().as_bytes();
        let mut words = name.split(u8::is_ascii_digit).map(<[u8]>::to_vec);
        (words.next(), words.next_back())
    };
    shape(first) == shape(second)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_may_vary_its_numbers_but_not_where_they_stand() {
        let are_alike = |a: &str, b: &str| are_of_one_series(a.as_ref(), b.as_ref());
        assert!(are_alike("app-2027-01-01.log", "app-2027-01-02.1.log.gz"));
        assert!(!are_alike("app.log.1", "app-2.log"));
        assert!(!are_alike("app.1.log", "app-2.log"));
    }

    #[test]
    fn the_usual_rotated_names_lead_back_to_the_original() {
        let numbered = |name: &str| {
            let origins = origins(&Path::new("/log").join(name));
            let origin = origins
                .iter()
                .find(|origin| origin.path == Path::new("/log/app.log"));
            origin.map(|origin| origin.is_numbered)
        };
        for name in [
            "app.log.1",
            "app.log.2.gz",
            "app.log-20270101",
            "app.1.log",
            "app-2027-01-01.log.gz",
        ] {
            assert_eq!(numbered(name), Some(true), "{name}");
        }
        for name in ["app.log.old", "app-error.log", "app.log.gz"] {
            assert_eq!(numbered(name), Some(false), "{name}");
        }
        for name in ["app.log", "app2.log", "other.log.1"] {
            assert_eq!(numbered(name), None, "{name}");
        }
    }
}
