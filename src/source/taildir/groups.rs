//! Which files are tailed.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::codec::java_regex::Pattern;
use crate::disk::{Disk, Kind, Metadata, parent_of};
use crate::event::HeaderMap;
use crate::source::file::absolute;

/// One part of a group's directory.
enum Step {
    Fixed(OsString),
    /// A directory that really has the name as written matches too.
    Matching(OsString, Pattern),
    /// `**`: any number of directories.
    Any,
}

pub(super) struct Group {
    steps: Vec<Step>,
    name: Pattern,
    pub headers: HeaderMap,
}

impl Group {
    pub fn new(path: &Path, headers: HeaderMap) -> anyhow::Result<Self> {
        let is_dir = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let name = path.file_name().filter(|_| !is_dir);
        let name = name.context("the path names a directory, not files")?;
        let name = Pattern::whole(&name.to_string_lossy())?;
        // Only what was written can be a wildcard, not the name of the working directory.
        let base = match path.is_absolute() {
            true => PathBuf::new(),
            false => absolute(Path::new("."))?,
        };
        let fixed = base.iter().map(|part| Ok(Step::Fixed(part.into())));
        let written = parent_of(path).iter().filter(|part| *part != ".");
        Ok(Self {
            steps: fixed
                .chain(written.map(step))
                .collect::<anyhow::Result<_>>()?,
            name,
            headers,
        })
    }

    /// Its directory, as far as that has no wildcards.
    fn base(&self) -> (PathBuf, &[Step]) {
        let (mut dir, mut steps) = (PathBuf::new(), self.steps.as_slice());
        while let [Step::Fixed(name), rest @ ..] = steps {
            dir.push(name);
            steps = rest;
        }
        (dir, steps)
    }

    pub fn fixed_dir(&self) -> Option<PathBuf> {
        let (dir, rest) = self.base();
        rest.is_empty().then_some(dir)
    }

    fn contains(&self, path: &Path) -> bool {
        fn leads(steps: &[Step], parts: &[&OsStr]) -> bool {
            match (steps, parts) {
                ([], parts) => parts.is_empty(),
                ([Step::Any, rest @ ..], _) => {
                    (0..=parts.len()).any(|skip| leads(rest, &parts[skip..]))
                }
                ([step, rest @ ..], [part, later @ ..]) => step.accepts(part) && leads(rest, later),
                (_, []) => false,
            }
        }
        path.file_name()
            .is_some_and(|name| self.name.matches_name(name))
            && leads(&self.steps, &parent_of(path).iter().collect::<Vec<_>>())
    }
}

impl Step {
    fn accepts(&self, name: &OsStr) -> bool {
        match self {
            Self::Fixed(fixed) => fixed == name,
            Self::Matching(written, pattern) => written == name || pattern.matches_name(name),
            Self::Any => true,
        }
    }
}

fn step(part: &OsStr) -> anyhow::Result<Step> {
    let text = part.to_string_lossy();
    if text == "**" {
        return Ok(Step::Any);
    }
    // The file name is a Java pattern, so people write those for directories as well.
    if text.contains(".*") || text.contains(".+") {
        return Ok(Step::Matching(part.into(), Pattern::whole(&text)?));
    }
    if !text.contains(['*', '?', '[']) {
        return Ok(Step::Fixed(part.into()));
    }
    let (mut pattern, mut is_in_set) = (String::from("(?s)"), false);
    for (index, c) in text.char_indices() {
        match c {
            '*' if !is_in_set => pattern.push_str(".*"),
            '?' if !is_in_set => pattern.push('.'),
            '[' if !is_in_set && text[index..].contains(']') => {
                is_in_set = true;
                pattern.push(c);
            }
            ']' if is_in_set => {
                is_in_set = false;
                pattern.push(c);
            }
            '!' if is_in_set && text[..index].ends_with('[') => pattern.push('^'),
            '-' if is_in_set => pattern.push(c),
            _ if c.is_ascii_punctuation() => pattern.extend(['\\', c]),
            _ => pattern.push(c),
        }
    }
    Ok(Step::Matching(part.into(), Pattern::whole(&pattern)?))
}

/// A file that a listing found.
#[derive(Clone)]
pub(super) struct Found {
    pub path: PathBuf,
    pub group: usize,
    pub metadata: Metadata,
}

#[derive(Default)]
pub(super) struct Listing {
    pub files: Vec<Found>,
    /// What could not be examined. Nothing is known of the files there.
    pub failures: Vec<(PathBuf, io::Error)>,
}

pub(super) struct Groups {
    pub all: Vec<Group>,
    /// It and the files beside it that start with its name are never tailed.
    position_file: PathBuf,
}

impl Groups {
    pub fn new(all: Vec<Group>, position_file: PathBuf) -> Self {
        Self { all, position_file }
    }

    /// The first group that has `path`.
    pub fn containing(&self, path: &Path) -> Option<usize> {
        let group = self.all.iter().position(|group| group.contains(path));
        group.filter(|_| !self.is_own(path))
    }

    /// Whether a new directory could bring new files.
    pub fn have_wildcards(&self) -> bool {
        self.all.iter().any(|group| group.fixed_dir().is_none())
    }

    fn is_own(&self, path: &Path) -> bool {
        let own = self.position_file.as_os_str().as_encoded_bytes();
        let rest = path.as_os_str().as_encoded_bytes().strip_prefix(own);
        matches!(rest, Some(b"" | b".new" | b".penstock" | b".penstock.new"))
    }

    /// `watch` is told of each directory before it is listed, so that no change is missed.
    pub fn list(&self, disk: &dyn Disk, mut watch: impl FnMut(&Path)) -> Listing {
        let mut listing = Listing::default();
        for (index, group) in self.all.iter().enumerate() {
            let (base, steps) = group.base();
            let mut pending = vec![(base.clone(), steps)];
            let mut visited = HashSet::new();
            while let Some((dir, steps)) = pending.pop() {
                if !visited.insert((dir.clone(), steps.len())) {
                    continue;
                }
                watch(&dir);
                let mut names = match disk.list(&dir) {
                    Ok(names) => names,
                    Err(error) if error.kind() == ErrorKind::NotFound && dir != base => continue,
                    Err(error) => {
                        listing.failures.push((dir, error));
                        continue;
                    }
                };
                names.retain(|name| match steps.first() {
                    Some(step) => step.accepts(name),
                    None => group.name.matches_name(name),
                });
                names.sort_unstable();
                if let [Step::Any, rest @ ..] = steps {
                    pending.push((dir.clone(), rest));
                }
                for path in names.into_iter().map(|name| dir.join(name)) {
                    match (disk.metadata(&path), steps) {
                        (Ok(metadata), [])
                            if metadata.kind == Kind::File && !self.is_own(&path) =>
                        {
                            let group = index;
                            listing.files.push(Found {
                                path,
                                group,
                                metadata,
                            });
                        }
                        (Ok(metadata), [step, rest @ ..]) if metadata.kind == Kind::Directory => {
                            match step {
                                // Links could lead round in a circle.
                                Step::Any if disk.is_link(&path) => {}
                                Step::Any => pending.push((path, steps)),
                                _ => pending.push((path, rest)),
                            }
                        }
                        (Err(error), _) if error.kind() != ErrorKind::NotFound => {
                            listing.failures.push((path, error));
                        }
                        _ => {}
                    }
                }
            }
        }
        listing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directories_take_shell_wildcards_and_java_patterns() {
        for (pattern, path, expected) in [
            ("/log/*/a.*", "/log/web/a.log", true),
            ("/log/*/a.*", "/log/a.log", false),
            ("/log/*/a.*", "/log/web/old/a.log", false),
            ("/log/**/a.*", "/log/a.log", true),
            ("/log/**/a.*", "/log/web/old/a.log", true),
            ("/log/web-?.[a-c]/a", "/log/web-1.b/a", true),
            ("/log/web-?.[a-c]/a", "/log/web-1xb/a", false),
            ("/log/[!a]*/a", "/log/ab/a", false),
            ("/log/web.*/a", "/log/web01/a", true),
            ("/log/[prod]/a", "/log/[prod]/a", true),
            ("/log/c++ (x86)/a", "/log/c++ (x86)/a", true),
        ] {
            let group = Group::new(Path::new(pattern), HeaderMap::new()).unwrap();
            assert_eq!(
                group.contains(Path::new(path)),
                expected,
                "{pattern} {path}"
            );
        }
    }
}
