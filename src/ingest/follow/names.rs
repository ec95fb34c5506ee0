//! What a file's name says of the log that it may have been rotated from.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const ARCHIVE_ENDINGS: [&str; 6] = [".gz", ".zst", ".zstd", ".xz", ".bz2", ".zip"];
const BACKUP_ENDINGS: [&str; 8] = [
    ".old", ".prev", ".bak", ".backup", ".orig", ".save", ".copy", "~",
];

/// How a file's name relates to a log's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Relation {
    /// It has the log's own name.
    Current,
    /// `app.log.1`, `app.log.gz` or `app-2027-01-01.log`.
    Rotated,
    /// `app-1.log`, or a name in a subdirectory: rotated, or else another program's log.
    Ambiguous,
    /// `app.log.bak`, or `.app.log.Xy12Ab` while rsync writes it.
    Backup,
    #[default]
    Unrelated,
}

/// A file's name, as seen from one log.
#[derive(Clone, Debug, Default)]
pub(super) struct Name {
    pub relation: Relation,
    /// The same for names that differ only in their numbers and their compression.
    pub series: u32,
    /// Those that were added to the log's name.
    pub numbers: Vec<u64>,
    pub is_dated: bool,
    /// Whether the last number belongs to a date. In `2027-01/app.log.2` it does not.
    pub ends_in_date: bool,
    /// Whether it is named as a program's second instance would name its log: `worker-2.log`.
    pub may_be_sibling: bool,
    /// Whether it ends in `.tmp`, as a file does that a rotator is at work on.
    pub is_temporary: bool,
}

impl Name {
    /// `added` is what the name has more than the log's, at its end or not.
    fn numbered(added: &[u8], is_at_end: bool) -> Option<Self> {
        let is_allowed = |byte: &u8| byte.is_ascii_digit() || b".-_:+TZ".contains(byte);
        let numbers = numbers_in(added);
        if numbers.is_empty() || !added.iter().all(is_allowed) {
            return None;
        }
        let has_year = numbers.len() > 1 && numbers.iter().any(|n| (1970..2200).contains(n));
        let is_dated = has_year || numbers.iter().any(|number| *number >= 19_700_101);
        let is_plain = is_dated || (is_at_end && is_separator(added[0]));
        Some(Self {
            relation: match is_plain {
                true => Relation::Rotated,
                false => Relation::Ambiguous,
            },
            series: shape(u32::from(is_at_end), added),
            numbers,
            is_dated,
            ends_in_date: is_dated,
            may_be_sibling: !is_plain && added[0] != b'.',
            is_temporary: false,
        })
    }

    pub fn of(relation: Relation) -> Self {
        Self {
            relation,
            ..Self::default()
        }
    }

    /// The same name in a directory below the log's.
    pub fn under(mut self, subdirectory: &Path) -> Self {
        let subdirectory = subdirectory.as_os_str().as_bytes();
        let numbers = numbers_in(subdirectory);
        (self.is_dated, self.may_be_sibling) = (self.is_dated || !numbers.is_empty(), false);
        self.ends_in_date |= self.numbers.is_empty() && !numbers.is_empty();
        self.numbers.splice(..0, numbers);
        self.series = shape(self.series, subdirectory);
        if self.relation != Relation::Backup {
            self.relation = Relation::Ambiguous;
        }
        self
    }
}

fn is_separator(byte: u8) -> bool {
    b".-_".contains(&byte)
}

fn numbers_in(text: &[u8]) -> Vec<u64> {
    let runs = text.split(|byte| !byte.is_ascii_digit());
    let value = |run| str::from_utf8(run).ok()?.parse().ok();
    runs.filter_map(value).collect()
}

/// A checksum of `text` without its digits.
fn shape(seed: u32, text: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    (text.split(u8::is_ascii_digit)).for_each(|part| hasher.update(part));
    hasher.finalize()
}

fn strip_any<'a>(name: &'a [u8], endings: &[&str]) -> Option<&'a [u8]> {
    (endings.iter()).find_map(|ending| name.strip_suffix(ending.as_bytes()))
}

pub(super) fn is_archive(path: &Path) -> bool {
    strip_any(path.as_os_str().as_bytes(), &ARCHIVE_ENDINGS).is_some()
}

/// Whether a directory is named by a date, as `2027-01` is.
pub(super) fn is_numeric(name: &OsStr) -> bool {
    Name::numbered(name.as_bytes(), true).is_some()
}

/// Whether two paths differ only in their numbers and their compression.
pub(super) fn are_alike(first: &Path, second: &Path) -> bool {
    let [first, second] = [first, second].map(|path| {
        let path = path.as_os_str().as_bytes();
        shape(0, strip_any(path, &ARCHIVE_ENDINGS).unwrap_or(path))
    });
    first == second
}

/// Whether two names are of one form, and have different dates. No rotator changes a file's date.
pub(super) fn differ_in_date(first: &Path, second: &Path) -> bool {
    let dates = [first, second].map(|path| {
        let numbers = numbers_in(path.file_name()?.as_bytes());
        let date = |at: usize| match numbers[at..] {
            [year @ 1970..2200, month, day, ..] => Some([year, month, day]),
            [date @ 19_700_101..22_000_000, ..] => Some([date, 0, 0]),
            _ => None,
        };
        (0..numbers.len()).find_map(date)
    });
    matches!(dates, [Some(a), Some(b)] if a != b) && are_alike(first, second)
}

/// Whether a rotator would write `archive` while it compresses `plain`.
pub(super) fn is_archive_of(archive: &Path, plain: &Path) -> bool {
    let archive = archive.as_os_str().as_bytes();
    // The kubelet's archive ends in `.tmp` until it is whole, and so does what Logback compresses.
    let stem = strip_any(archive, &ARCHIVE_ENDINGS).or(archive.strip_suffix(b".tmp"));
    let rest = stem.and_then(|stem| plain.as_os_str().as_bytes().strip_prefix(stem));
    rest.is_some_and(|rest| rest.is_empty() || rest.ends_with(b".tmp"))
}

/// The logs that `path` would evidently be a rotated file of.
pub(super) fn logs_of(path: &Path) -> impl Iterator<Item = PathBuf> {
    let origins = origins(path.file_name().unwrap_or_default()).into_iter();
    let origins = origins.filter(|(_, name)| name.relation == Relation::Rotated);
    origins.map(|(origin, _)| path.with_file_name(OsStr::from_bytes(&origin)))
}

/// The names that a file called `name` could have been rotated or copied from.
pub(super) fn origins(name: &OsStr) -> Vec<(Vec<u8>, Name)> {
    let full = name.as_bytes();
    let (mut stem, is_temporary) =
        (full.strip_suffix(b".tmp")).map_or((full, false), |it| (it, true));
    // Logback adds the time in nanoseconds.
    let digits = stem
        .iter()
        .rev()
        .take_while(|it| it.is_ascii_digit())
        .count();
    if is_temporary
        && stem[..stem.len() - digits]
            .last()
            .is_some_and(u8::is_ascii_alphabetic)
    {
        stem = &stem[..stem.len() - digits];
    }
    stem = strip_any(stem, &ARCHIVE_ENDINGS).unwrap_or(stem);
    let original = strip_any(stem, &BACKUP_ENDINGS);
    stem = original.unwrap_or(stem);

    let mut origins = Vec::new();
    if stem.len() < full.len() {
        origins.push((stem.to_vec(), Name::of(Relation::Rotated)));
    }
    let dot = memchr::memrchr(b'.', stem).unwrap_or(stem.len());
    for at in 1..stem.len() {
        let follows_word = stem[at].is_ascii_digit() && stem[at - 1].is_ascii_alphabetic();
        if is_separator(stem[at]) || follows_word {
            origins.extend(Name::numbered(&stem[at..], true).map(|it| (stem[..at].to_vec(), it)));
            if at < dot && dot < stem.len() {
                let kept = || [&stem[..at], &stem[dot..]].concat();
                origins.extend(Name::numbered(&stem[at..dot], false).map(|it| (kept(), it)));
            }
        }
    }
    for (_, name) in &mut origins {
        name.is_temporary = is_temporary;
        if original.is_some() {
            (name.relation, name.series) = (Relation::Backup, !name.series);
        }
    }
    if let [b'.', hidden @ ..] = full
        && let Some(dot) = memchr::memrchr(b'.', hidden)
    {
        origins.push((hidden[..dot].to_vec(), Name::of(Relation::Backup)));
    }
    origins
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen_from_log(name: &str) -> Name {
        let mut origins = origins(name.as_ref()).into_iter();
        (origins.find(|(origin, _)| origin == b"app.log")).map_or_else(Name::default, |it| it.1)
    }

    #[test]
    fn names_lead_back_to_the_log() {
        use Relation::*;
        for (relation, names) in [
            (
                Rotated,
                "app.log.1 app.log.2.gz app.log-20270101.xz app.log.gz app.log.tmp",
            ),
            (
                Rotated,
                "app-2027-01-01.log.zip app.2027-01-01.0.log8812345678901.tmp",
            ),
            (Ambiguous, "app.1.log app-2.log.gz app2.log app-6380.log"),
            (Backup, "app.log.old app.log~ app.log.1.bak .app.log.Xy12Ab"),
            (
                Unrelated,
                "app.log app-error.log other.log.1 app-2.log.1 app.log.err",
            ),
        ] {
            for name in names.split(' ') {
                assert_eq!(seen_from_log(name).relation, relation, "{name}");
            }
        }
    }

    #[test]
    fn a_series_may_vary_its_numbers_but_not_where_they_stand() {
        let are_alike = |a, b| seen_from_log(a).series == seen_from_log(b).series;
        assert!(are_alike("app-9.log", "app-10.log.gz"));
        assert!(!are_alike("app.log.1", "app.1.log"));
        assert!(!are_alike("app.1.log", "app-2.log"));
    }
}
