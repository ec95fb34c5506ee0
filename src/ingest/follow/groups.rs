//! Which files are followed.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::disk::{Disk, Kind, Metadata, parent_of};
use crate::event::HeaderMap;
use crate::flume::java_regex::Pattern;
use crate::ingest::file::absolute;

/// One part of a group's path.
enum Step {
    Fixed(OsString),
    /// A directory that really has the name as written matches too.
    Matching(OsString, Pattern),
    /// As in a shell, a wildcard does not match a leading dot.
    Visible(Box<Step>),
    /// `**`: any number of directories.
    Any,
}

pub(crate) struct Group {
    /// As it was written, made absolute.
    pub(super) path: PathBuf,
    steps: Vec<Step>,
    name: Step,
    /// What a Java pattern would match if it were meant as a glob.
    as_glob: Option<Step>,
    pub(super) headers: HeaderMap,
}

impl Group {
    /// The last part of `path` is a Java pattern, unless it `is_glob`.
    pub fn new(path: &Path, is_glob: bool, headers: HeaderMap) -> anyhow::Result<Self> {
        let is_dir = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let last = path.file_name().filter(|_| !is_dir);
        let last = last.context("the path names a directory, not files")?;
        let text = last.to_string_lossy();
        let name = match is_glob {
            true => glob(last, true)?,
            false => Step::Matching(OsString::new(), Pattern::whole(&text)?),
        };
        let may_be_glob = !is_glob && text.contains(['*', '?']) && !text.contains(['\\', '(', '[']);
        // Only what was written can be a wildcard, not the name of the working directory.
        let base = match path.is_absolute() {
            true => PathBuf::new(),
            false => absolute(Path::new("."))?,
        };
        let fixed = base.iter().map(|part| Ok(Step::Fixed(part.into())));
        let written = parent_of(path).iter().filter(|part| *part != ".");
        let any = (is_glob && text == "**").then_some(Ok(Step::Any));
        let steps = fixed
            .chain(written.map(|part| step(part, is_glob)))
            .chain(any);
        Ok(Self {
            steps: steps.collect::<anyhow::Result<_>>()?,
            path: base.join(path),
            name,
            as_glob: may_be_glob.then(|| glob(last, true)).and_then(Result::ok),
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
        path.file_name().is_some_and(|name| self.name.accepts(name))
            && leads(&self.steps, &parent_of(path).iter().collect::<Vec<_>>())
    }
}

impl Step {
    fn accepts(&self, name: &OsStr) -> bool {
        match self {
            Self::Fixed(fixed) => fixed == name,
            Self::Matching(written, pattern) => written == name || pattern.matches_name(name),
            Self::Visible(step) => !name.as_encoded_bytes().starts_with(b".") && step.accepts(name),
            Self::Any => true,
        }
    }
}

fn step(part: &OsStr, is_glob: bool) -> anyhow::Result<Step> {
    let text = part.to_string_lossy();
    if text == "**" {
        return Ok(Step::Any);
    }
    // The file name is a Java pattern, so people write those for directories as well.
    if !is_glob && (text.contains(".*") || text.contains(".+")) {
        return Ok(Step::Matching(part.into(), Pattern::whole(&text)?));
    }
    glob(part, is_glob)
}

fn glob(part: &OsStr, hides_dots: bool) -> anyhow::Result<Step> {
    let text = part.to_string_lossy();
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
    let step = Step::Matching(part.into(), Pattern::whole(&pattern)?);
    Ok(match hides_dots && !text.starts_with('.') {
        true => Step::Visible(Box::new(step)),
        false => step,
    })
}

#[derive(Default)]
pub(super) struct Listing {
    pub files: Vec<(PathBuf, Metadata)>,
    pub dirs: Vec<PathBuf>,
    /// For some groups, a file that only a glob would have matched.
    pub near_misses: Vec<(usize, PathBuf)>,
    /// What could not be examined. Nothing is known of the files there.
    pub failures: Vec<(PathBuf, io::Error)>,
}

pub(crate) struct Groups {
    pub all: Vec<Group>,
    /// The source's own files, which are never followed.
    pub excluded: Vec<PathBuf>,
}

impl Groups {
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
        (self.excluded.iter()).any(|own| own.as_os_str() == path.as_os_str())
    }

    /// `watch` is told of each directory before it is listed, so that no change is missed.
    pub(super) fn list(&self, disk: &dyn Disk, mut watch: impl FnMut(&Path)) -> Listing {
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
                listing.dirs.extend(steps.is_empty().then(|| dir.clone()));
                if let Some(glob) = group.as_glob.as_ref().filter(|_| steps.is_empty()) {
                    let missed = names
                        .iter()
                        .filter(|name| glob.accepts(name) && !group.name.accepts(name));
                    listing
                        .near_misses
                        .extend(missed.min().map(|name| (index, dir.join(name))));
                }
                names.retain(|name| steps.first().unwrap_or(&group.name).accepts(name));
                names.sort_unstable();
                if let [Step::Any, rest @ ..] = steps {
                    pending.push((dir.clone(), rest));
                }
                for path in names.into_iter().map(|name| dir.join(name)) {
                    match (disk.metadata(&path), steps) {
                        (Ok(metadata), [])
                            if metadata.kind == Kind::File && !self.is_own(&path) =>
                        {
                            listing.files.push((path, metadata));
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
            let group = Group::new(Path::new(pattern), false, HeaderMap::new()).unwrap();
            assert_eq!(
                group.contains(Path::new(path)),
                expected,
                "{pattern} {path}"
            );
        }
    }
}
