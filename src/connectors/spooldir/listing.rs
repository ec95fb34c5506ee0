//! Finding the files to read, in order.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use crate::config::choices;
use crate::disk::{self, Context, Disk, Kind};
use crate::flume::java_regex::Pattern;
use crate::ingest::file::Stamp;

choices! {
    /// Which file goes first.
    pub(super) enum Order { Oldest = "oldest", Youngest = "youngest", Random = "random" }
}

pub(super) struct Listing {
    pub dir: PathBuf,
    pub tracker_dir: PathBuf,
    pub suffix: String,
    pub include: Option<Pattern>,
    pub ignore: Option<Pattern>,
    pub is_recursive: bool,
    pub order: Order,
}

impl Listing {
    /// Fails only if the directory itself cannot be listed. Other faults go to `report`.
    pub fn list(
        &self,
        disk: &dyn Disk,
        mut enter: impl FnMut(&Path),
        mut report: impl FnMut(&Path, io::Error),
    ) -> Result<Vec<(PathBuf, Stamp)>, disk::Error> {
        let (mut files, mut visited) = (Vec::new(), HashSet::new());
        let mut dirs = vec![self.dir.clone()];
        while let Some(dir) = dirs.pop() {
            enter(&dir);
            let names = match disk.list(&dir) {
                Err(error) if dir != self.dir => {
                    report(&dir, error);
                    continue;
                }
                result => result.doing("list", &dir)?,
            };
            for name in names {
                let bytes = name.as_encoded_bytes();
                let matches = |pattern: &Pattern| pattern.matches_name(&name);
                if bytes.starts_with(b".")
                    || bytes.ends_with(self.suffix.as_bytes())
                    || self.ignore.as_ref().is_some_and(matches)
                {
                    continue;
                }
                let is_included = self.include.as_ref().is_none_or(matches);
                if !is_included && !self.is_recursive {
                    continue;
                }
                let path = dir.join(&name);
                match disk::if_present(disk.metadata(&path)) {
                    Ok(Some(found)) if found.kind == Kind::File && is_included => {
                        files.push((path, Stamp::of(&found)));
                    }
                    // A link could lead to files that nobody meant to be renamed or deleted.
                    Ok(Some(found))
                        if found.kind == Kind::Directory
                            && self.is_recursive
                            && path != self.tracker_dir
                            && !disk.is_link(&path)
                            && visited.insert(found.id) =>
                    {
                        dirs.push(path);
                    }
                    Ok(_) => {}
                    Err(error) => report(&path, error),
                }
            }
        }
        // Finding a path's name is slow, and many files can share one time.
        files.sort_by_cached_key(|(path, stamp)| {
            let modified = stamp.modified_nanos;
            let rank = match self.order {
                Order::Oldest => modified,
                Order::Youngest => -modified,
                Order::Random => crc32fast::hash(path.as_os_str().as_encoded_bytes()).into(),
            };
            let name = path.file_name().map(ToOwned::to_owned);
            (rank, name, self.is_recursive.then(|| path.clone()))
        });
        Ok(files)
    }
}
