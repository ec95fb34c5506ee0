//! The names of files, and keeping them under the path's fixed directory.

use std::path::PathBuf;
use std::sync::Arc;

use super::keys::*;
use super::location::{FileSystem, Location};
use crate::codec::escapes::{Clock, Template};
use crate::config::{Key, Settings, clip};
use crate::deliver::rolling::{FinalName, Partitioner, next_number};

/// The longest name of a file or directory, on every store.
const NAME_BYTES: usize = 255;
/// What a name may gain beyond its prefix and suffixes: a dot, a number, a dash and an id.
const NUMBER_BYTES: usize = 32;
/// How many levels of directories headers may add to those that the path has itself.
const HEADER_LEVELS: usize = 32;

pub(super) struct Paths {
    /// The directory and the files' prefix.
    template: Template,
    clock: Clock,
    /// The directory that every file is under. It is empty or ends with `/`.
    pub root: String,
    /// How much of each expansion names that directory.
    fixed_bytes: usize,
    most_bytes: usize,
    /// The most directories below the root.
    most_levels: usize,
    is_hdfs: bool,
    suffix: String,
    in_use: (String, String),
}

impl Paths {
    pub fn configure(
        settings: &Settings,
        location: &Location,
        extension: &str,
        clock: Clock,
    ) -> Option<Self> {
        let parse = |key: Key<String>, text: &str| {
            let refuse = |problem| settings.error(key, problem, "correct the escape");
            let template = Template::parse(text).map_err(refuse).ok()?;
            if let Some(letter) = template.unknown_escape() {
                let problem = format!("`%{letter}` is no escape, and stands for nothing");
                settings.warn(key, problem, "write `%%` for a percent sign");
            }
            Some(template)
        };
        let prefix = settings.get(FILE_PREFIX);
        parse(FILE_PREFIX, &prefix)?;
        let directory = parse(PATH, &format!("{}/", location.path))?;
        let fixed = directory.fixed_prefix();
        let fixed = &fixed[..fixed.rfind('/').map_or(0, |at| at + 1)];
        let (root, most_bytes) = match &location.file_system {
            FileSystem::Local => (format!("{}{fixed}", location.home), 4000),
            // A path there may have 1,000 parts.
            FileSystem::Hdfs(_) => (resolved(&location.home, fixed), 1900),
            FileSystem::Objects(_) | FileSystem::Unknown => (resolved(&location.home, fixed), 1024),
        };
        let affix = |key: &str, text: Option<String>| {
            if text
                .as_ref()?
                .contains(|c: char| c == '/' || c.is_control())
            {
                let problem = "a file's name cannot contain `/` or a control character";
                settings.error(key, problem, "put the directories in `hdfs.path`");
            }
            text
        };
        let in_use_suffix =
            Some(settings.get(IN_USE_SUFFIX)).filter(|_| !settings.get(EMPTY_IN_USE_SUFFIX));
        let template = Template::parse(&format!("{}/{prefix}", location.path)).ok()?;
        let example = template.example(&clock);
        let paths = Self {
            most_levels: example[fixed.len()..].matches('/').count() + HEADER_LEVELS,
            template,
            clock,
            root,
            fixed_bytes: fixed.len(),
            most_bytes,
            is_hdfs: matches!(location.file_system, FileSystem::Hdfs(_)),
            suffix: affix("hdfs.fileSuffix", settings.get(FILE_SUFFIX)).unwrap_or(extension.into()),
            in_use: (
                affix("hdfs.inUsePrefix", settings.get(IN_USE_PREFIX)).unwrap_or_default(),
                affix("hdfs.inUseSuffix", in_use_suffix).unwrap_or_default(),
            ),
        };
        if let Err(problem) = paths.check_path(example.as_bytes()) {
            let problem = format!("no event could be written, since {problem}");
            settings.error(PATH, problem, "correct this or `hdfs.filePrefix`");
        }
        Some(paths)
    }

    pub fn partitioner(self: &Arc<Self>) -> Partitioner {
        let paths = Arc::clone(self);
        Partitioner {
            expander: self.template.expander(self.clock.clone()),
            check_path: Arc::new(move |expansion| paths.check_path(expansion)),
            uses_headers: self.template.uses_headers(),
        }
    }

    /// The path of a bucket's files up to their numbers, or why the store could not have them.
    fn check_path(&self, expansion: &[u8]) -> Result<String, String> {
        let variable = String::from_utf8_lossy(&expansion[self.fixed_bytes..]);
        let (dirs, prefix) = variable.rsplit_once('/').unwrap_or(("", &variable));
        let dirs = dirs.split('/').filter(|dir| !matches!(*dir, "" | "."));
        let mut bucket = self.root.clone();
        dirs.clone().for_each(|dir| bucket.extend([dir, "/"]));
        bucket.push_str(prefix);

        let added = NUMBER_BYTES + self.suffix.len() + self.in_use.0.len() + self.in_use.1.len();
        let longest = dirs
            .clone()
            .map(str::len)
            .fold(prefix.len() + added, usize::max);
        // Some object stores take a backslash for a slash.
        let has_dir = |name| {
            let mut parts = variable.split(['/', '\\']);
            parts.next_back();
            parts.any(|dir| dir == name)
        };
        let problem = if has_dir("..") {
            "has `..` in it, which could lead outside the fixed directory"
        } else if bucket.contains(char::is_control) {
            "has a control character in it"
        } else if longest > NAME_BYTES {
            "has a part that would be longer than 255 bytes"
        } else if bucket.len() + added > self.most_bytes {
            "would be too long"
        } else if dirs.count() > self.most_levels {
            "has more than 32 levels of directories from its headers"
        } else if self.is_hdfs && (bucket.contains(':') || has_dir(".snapshot")) {
            "has `:` or `.snapshot` in it, which HDFS does not allow"
        } else {
            return Ok(bucket);
        };
        Err(format!("the path {:?} {problem}", clip(&bucket, 300)))
    }

    /// Proposes the name in use, and the final name if that is another.
    pub fn next(&self, bucket: &str, failures: u32) -> (PathBuf, Option<FinalName>) {
        // Another agent may have taken a whole stretch of numbers.
        let gap = fastrand::i64(0..1 << failures.min(6));
        let stem = format!("{bucket}.{}", next_number(gap));
        let (dir, name) = stem.split_at(stem.rfind('/').map_or(0, |at| at + 1));
        let ((before, after), suffix) = (&self.in_use, self.suffix.clone());
        let path = format!("{dir}{before}{name}{suffix}{after}");
        let is_renamed = !(before.is_empty() && after.is_empty());
        (
            path.into(),
            is_renamed.then_some(FinalName { stem, suffix }),
        )
    }
}

/// The directory `fixed` from `home`, without `.`, `..` or empty parts, as Hadoop reads it.
fn resolved(home: &str, fixed: &str) -> String {
    let whole = format!("{home}{fixed}");
    let mut parts = Vec::new();
    for part in whole.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    let start = if whole.starts_with('/') { "/" } else { "" };
    parts
        .into_iter()
        .fold(start.into(), |path, part| path + part + "/")
}
