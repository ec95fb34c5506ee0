//! Holding back a new file that is a copy of another, as it is just before a truncation.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::files::{self, Key, Standing};
use super::neighbours::{Neighbours, Relative};
use super::scan::Newcomer;
use super::{Tailer, names};
use crate::disk::{FileId, Kind};
use crate::source::file::Stamp;

/// How long the truncation may lag behind the end of the copying, besides a sync of the copy.
const COPY_PATIENCE: Duration = Duration::from_secs(5);
const SLOW_SYNC_BYTES_PER_SECOND: u64 = 20 << 20;

/// A new file that is held back, because all that it has is in another.
#[derive(Clone)]
pub(super) struct Suspect {
    stamp: Stamp,
    /// When it is to be read after all.
    deadline: Option<Instant>,
}

impl Suspect {
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline.filter(|_| self.stamp.len > 0)
    }
}

type Suspects = HashMap<FileId, Suspect>;

impl Tailer {
    /// Takes out of `newcomers` those that only repeat another file. If that one has been truncated
    /// already, its stream becomes missing, and the search will find the copy.
    pub(super) fn hold_copies(&mut self, newcomers: &mut Vec<Newcomer>, earlier: &Suspects) {
        newcomers.retain(|Newcomer { found, former_name }| {
            let stamp = Stamp::of(&found.metadata);
            if let Some(plain) = names::uncompressed(&found.path) {
                let is_deleted_here = |file: &files::Tailed| {
                    file.location().is_none()
                        && names::are_related(&found.path, &file.place.mark.path)
                };
                // Its file may be deleted at any moment, so that counts only once a scan has seen it.
                if self.files.at(&plain).is_some()
                    || self.disk.metadata(&plain).is_ok()
                    || self.files.all.values().any(is_deleted_here)
                {
                    self.suspects.insert(
                        found.metadata.id,
                        Suspect {
                            stamp,
                            deadline: None,
                        },
                    );
                    return false;
                }
            }
            for origin in names::origins(&found.path) {
                if self.is_start_of(&found.path, &origin.path).unwrap_or(false) {
                    let known = earlier
                        .get(&found.metadata.id)
                        .filter(|known| known.stamp == stamp);
                    let patience =
                        COPY_PATIENCE + Duration::from_secs(stamp.len / SLOW_SYNC_BYTES_PER_SECOND);
                    let deadline = known
                        .and_then(Suspect::deadline)
                        .unwrap_or(Instant::now() + patience);
                    // Outside the groups, a copy whose original stays whole is only a backup.
                    if former_name.is_some() || Instant::now() < deadline {
                        let deadline = former_name.is_none().then_some(deadline);
                        self.suspects
                            .insert(found.metadata.id, Suspect { stamp, deadline });
                        return false;
                    }
                } else if let Some(key) = self.files.at(&origin.path)
                    && !self.is_intact(key).unwrap_or(true)
                {
                    self.start_over(key);
                }
            }
            true
        });
    }

    /// Whether a file such as `app-2.log` shows that it is not what `app.log` has been rotated to
    /// `since` a time, but another program's log.
    pub(super) fn is_another_log(
        &self,
        relative: &Relative,
        (name, since): (&Path, i128),
        neighbours: &mut Neighbours,
    ) -> bool {
        let path = &relative.path;
        if names::extends(path, name) {
            return false;
        }
        let rotated = (self.files.all.values())
            .filter(|file| file.standing == Standing::Departed && file.place.mark.path == name);
        let rotated: Vec<_> = rotated.filter_map(files::Tailed::location).collect();
        if !rotated.is_empty() {
            return !(rotated.iter()).any(|known| names::are_of_one_series(known, path));
        }
        let own = neighbours.relatives(&*self.disk, path);
        let is_older = Stamp::of(&relative.metadata).identity.is_born_before(since);
        let opened = || files::open(&*self.disk, path).ok().flatten();
        (own.iter()).any(|other| other.is_numbered && names::extends(&other.path, path))
            || (is_older && opened().is_some_and(|(file, _)| file.has_writer() != Some(false)))
    }

    fn is_start_of(&mut self, copy: &Path, original: &Path) -> io::Result<bool> {
        // Opening a device can do things, so only a name that is a file is opened.
        if self.disk.metadata(original)?.kind != Kind::File {
            return Ok(false);
        }
        let opened = files::open(&*self.disk, original)?.zip(files::open(&*self.disk, copy)?);
        let Some(((mut original, first), (mut copy, second))) = opened else {
            return Ok(false);
        };
        let own = self.prober.fingerprint(&mut copy, second.len)?;
        Ok(first.id != second.id
            && own.is_some()
            && own == self.prober.fingerprint(&mut original, second.len)?)
    }

    pub(super) fn is_intact(&mut self, key: Key) -> io::Result<bool> {
        let Some(file) = self.files.opened(&*self.disk, key)? else {
            return Ok(true);
        };
        let place = file.place.clone();
        (file.content()).map_or(Ok(true), |content| self.prober.recognises(content, &place))
    }
}
