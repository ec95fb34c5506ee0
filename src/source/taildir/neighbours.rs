//! The other files in a tailed file's directory.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::names;
use crate::disk::{Disk, Kind, Metadata, parent_of};
use crate::source::file::Identity;

/// A file whose name derives from another's.
#[derive(Clone)]
pub(super) struct Relative {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub is_numbered: bool,
}

/// All files of some directories, whether or not they are in a group. Each is listed once.
#[derive(Default)]
pub(super) struct Neighbours(HashMap<PathBuf, Directory>);

#[derive(Default)]
struct Directory {
    by_identity: BTreeMap<Identity, (PathBuf, Metadata)>,
    by_origin: HashMap<PathBuf, Vec<Relative>>,
}

impl Neighbours {
    pub fn with(
        &mut self,
        disk: &dyn Disk,
        dir: &Path,
        identity: Identity,
    ) -> Option<(PathBuf, Metadata)> {
        self.directory(disk, dir)
            .by_identity
            .get(&identity)
            .cloned()
    }

    pub fn relatives(&mut self, disk: &dyn Disk, path: &Path) -> Vec<Relative> {
        let relatives = self.directory(disk, parent_of(path)).by_origin.get(path);
        relatives.cloned().unwrap_or_default()
    }

    fn directory(&mut self, disk: &dyn Disk, dir: &Path) -> &Directory {
        self.0.entry(dir.into()).or_insert_with(|| {
            let mut directory = Directory::default();
            let mut names = disk.list(dir).unwrap_or_default();
            names.sort_unstable();
            for path in names.into_iter().map(|name| dir.join(name)) {
                let Some(metadata) = disk
                    .metadata(&path)
                    .ok()
                    .filter(|found| found.kind == Kind::File)
                else {
                    continue;
                };
                for origin in names::origins(&path) {
                    directory
                        .by_origin
                        .entry(origin.path)
                        .or_default()
                        .push(Relative {
                            path: path.clone(),
                            metadata,
                            is_numbered: origin.is_numbered,
                        });
                }
                directory
                    .by_identity
                    .insert(Identity::of(&metadata), (path, metadata));
            }
            directory
        })
    }
}
