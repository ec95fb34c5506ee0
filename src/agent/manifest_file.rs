//! Reading and writing the manifest.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use tracing::warn;

use super::State;
use super::manifest::{Backlog, Contents, Files, Leftover, MARKER, Manifest};
use crate::channel::inspect::Inspector;
use crate::channel::record::{self, Unusable};
use crate::channel::{FileChannel, Seq};
use crate::config::paths::resolved;
use crate::disk::{self, Access, Context as _, Disk};
use crate::wording::counted;

const NAME: &str = "manifest";
const VERSION: u32 = 1;
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone, Default)]
pub(super) struct ManifestFile {
    pub manifest: Manifest,
    /// The notes of an earlier release that it includes, which go once it is written.
    notes: Vec<(PathBuf, Backlog)>,
    /// The directory that this one is a copy of, until it is first written.
    pub original: Option<PathBuf>,
    /// A write has failed, and may still have replaced the file.
    is_in_doubt: bool,
}

impl ManifestFile {
    /// Changes nothing on disk.
    pub fn read(state: &State) -> anyhow::Result<Self> {
        let mut file = Self::read_at(&*state.disk, &resolved(&state.own_dir()))?;
        file.include_notes(state)?;
        Ok(file)
    }

    /// The one in `home`, without the notes of an earlier release.
    pub fn read_at(disk: &dyn Disk, home: &Path) -> anyhow::Result<Self> {
        let (path, mut file) = (home.join(NAME), Self::default());
        if let Some(bytes) = disk::if_present(disk.read(&path, MAX_BYTES)).doing("read", &path)? {
            file.manifest = match record::unseal::<(u32, Vec<u8>)>(&bytes) {
                Ok((VERSION, body)) => record::deserialize(&body),
                Err(Unusable::Invalid) => None,
                _ => bail!("{path:?} is of a newer release: run that one"),
            }
            .with_context(|| {
                format!(
                    "{path:?} is damaged. Restore it, or delete it: then events that are not in \
                     the configured dataDirs are no longer looked for, and sources may repeat some"
                )
            })?;
            file.follow_move(disk, home);
        }
        file.manifest.home = home.into();
        Ok(file)
    }

    /// Files inside a state directory that was moved or copied have gone with it.
    fn follow_move(&mut self, disk: &dyn Disk, home: &Path) {
        let (old, manifest) = (PathBuf::from(&self.manifest.home), &mut self.manifest);
        let id = |dir: &Path| disk.metadata(&dir.join(NAME)).ok().map(|it| it.id);
        self.original = (id(&old).is_some() && id(&old) != id(home)).then(|| old.clone());
        let current = manifest.channels.values_mut().map(|it| &mut it.files);
        let all = current.chain(manifest.backlogs.iter_mut().map(|it| &mut it.log));
        for path in all.flat_map(|it| &mut it.paths) {
            let mut moves = old.ancestors().zip(home.ancestors()).take(3);
            let moved = moves
                .find_map(|(old, new)| Some(new.join(Path::new(path).strip_prefix(old).ok()?)));
            *path = moved.map_or(path.clone(), OsString::from);
        }
    }

    /// A later note has older events. Those of a namesake are left alone.
    fn include_notes(&mut self, state: &State) -> anyhow::Result<()> {
        let (disk, dir) = (&*state.disk, state.dir().join("leftovers"));
        let names = disk::if_present(disk.list(&dir)).doing("list", &dir)?;
        let mut paths: Vec<_> = names.iter().flatten().map(|it| dir.join(it)).collect();
        paths.retain(|path| path.extension().is_some_and(|it| it == "note"));
        paths.sort();
        for path in paths.into_iter().rev() {
            let note = record::deserialize(&disk.read(&path, MAX_BYTES).doing("read", &path)?);
            let (owner, channel, dirs): (u32, String, Vec<OsString>) = note.with_context(|| {
                format!(
                    "{path:?} is damaged, and said where undelivered events are. Name that place \
                     in a channel's dataDirs or give them up, and then delete the file"
                )
            })?;
            if owner != state.owner() {
                warn!("{path:?} is damaged or is another agent's, so its events are left alone");
                continue;
            }
            let dirs: Vec<_> = dirs.into_iter().map(PathBuf::from).collect();
            let backlog = Backlog::new(&channel, find_log(disk, &dirs).0);
            let is_known = self.manifest.files().any(|it| it.overlap(&backlog.log));
            // A crash may have come between a note and the events for the directory beside it.
            if !is_known && (backlog.log.id.is_some() || dirs != [path.with_extension("")]) {
                let cursors = look_at(state, &backlog.log).unwrap_or_default().cursors;
                self.manifest.save_cursors(&channel, &cursors);
                self.manifest.backlogs.push(backlog.clone());
            }
            self.notes.push((path, backlog));
        }
        Ok(())
    }

    /// If an earlier release was cut short in moving a note's events, commits the takes of those that
    /// it had put.
    pub fn finish_moves(&self, state: &State) -> anyhow::Result<()> {
        let targets = self.notes.iter().map(|(_, it)| look_at(state, &it.log));
        let targets: Vec<_> = targets.flatten().collect();
        for (path, backlog) in &self.notes {
            let id = path.file_stem().unwrap_or_default().to_string_lossy();
            let name = format!("moved/{}", id.trim_start_matches('0'));
            let ends = targets.iter().filter_map(|it| it.cursors.get(&name));
            let end = ends.filter_map(record::deserialize::<Seq>).max();
            if let Some(end) = end.filter(|_| look_at(state, &backlog.log).is_ok()) {
                let log = FileChannel::open_with(state.backlog_config(&backlog.log.paths()))?;
                while let left @ 1.. = end.0.saturating_sub(log.stats().delivered_before.0) {
                    let mut take = log.take()?;
                    let events = take.take(left as usize)?;
                    ensure!(!events.is_empty(), "{path:?} names the wrong directories");
                    take.give_back_after(events.numbered().filter(|it| it.0 < end).count())?;
                    take.commit()?;
                }
            }
        }
        Ok(())
    }

    /// Makes `next` the manifest, durably, and deletes the agent's own files that it no longer names.
    pub fn write(&mut self, state: &State, next: Manifest) -> anyhow::Result<()> {
        let (disk, home) = (&*state.disk, PathBuf::from(&next.home));
        if next != self.manifest
            || self.is_in_doubt
            || self.original.is_some()
            || !self.notes.is_empty()
        {
            let (path, bytes) = (home.join(NAME), record::serialize(&next));
            let bytes = record::seal(&(VERSION, bytes));
            let written = fail_point!(
                "state/write-manifest",
                disk.replace(&path, &bytes, Access::Private),
                Ok(())
            );
            self.is_in_doubt |=
                written.is_err() && !disk.read(&path, MAX_BYTES).is_ok_and(|it| it != bytes);
            written.doing("write", &path)?;
        }
        (self.original, self.is_in_doubt) = (None, false);
        let old = std::mem::replace(&mut self.manifest, next);
        for (note, _) in self.notes.drain(..) {
            disk.remove_if_present(&note).doing("remove", &note)?;
        }
        let own = [home.clone(), resolved(&state.dir().join("leftovers"))];
        let is_unused = |old: &&Files| self.manifest.files().all(|it| !it.overlap(old));
        for path in old.files().filter(is_unused).flat_map(Files::paths) {
            if own.iter().any(|it| path.starts_with(it)) {
                // It does no harm if it stays.
                let _ = disk.remove(&path).or_else(|_| clear(disk, &path));
            }
        }
        Ok(())
    }

    /// A marker that stayed could give a log up long after it was meant.
    pub fn remove_markers(&self, state: &State, given_up: &HashSet<Files>) {
        for log in given_up
            .iter()
            .filter(|&log| self.manifest.files().all(|it| it != log))
        {
            warn!("the events in {} are given up", log.place());
        }
        let (disk, home) = (&*state.disk, state.own_dir());
        let names = disk.list(&home).unwrap_or_default().into_iter();
        for name in names.filter(|it| it.to_string_lossy().starts_with(MARKER)) {
            let _ = disk.remove(&home.join(name));
        }
    }
}

/// The log in `dirs`, and whether there is one. Damage may have erased its id.
pub(super) fn find_log(disk: &dyn Disk, dirs: &[PathBuf]) -> (Files, crate::Result<bool>) {
    let found = Inspector::find_id(disk, dirs);
    let mut files = Files::at(dirs);
    files.id = found.clone().ok().flatten().flatten();
    (files, found.map(|it| it.is_some()))
}

/// It is not opened, so this needs no lock and no key.
pub(super) fn look_at(state: &State, log: &Files) -> Result<Contents, String> {
    let found = Inspector::open(state.disk.clone(), &log.paths());
    let found = found.map_err(|error| format!("that cannot be read: {error}"))?;
    if found.channel_id().zip(log.id).is_some_and(|(a, b)| a != b) {
        return Err("another channel is there now".into());
    }
    let found = found.with_keys(state.backlog_config(&[]).keys);
    Ok(Contents {
        events: found.ledger().queued().len(),
        next_seq: found.ledger().next_seq,
        cursors: found.ledger().cursors.clone(),
        missing_key: (found.check_keys().err()).map(|error| error.to_string()),
    })
}

/// Deletes the files in `dir`, if it exists.
pub(super) fn clear(disk: &dyn Disk, dir: &Path) -> std::io::Result<()> {
    let names = disk::if_present(disk.list(dir))?.unwrap_or_default();
    names.iter().try_for_each(|it| disk.remove(&dir.join(it)))
}

/// The backlogs that no channel of the manifest delivers, with a warning for each.
pub(super) fn report_leftovers(manifest: &Manifest, state: &State) -> Vec<Leftover> {
    let mut all = Vec::new();
    for Backlog { channel, log, .. } in &manifest.backlogs {
        let (channel, log) = (channel.clone(), log.clone());
        let (place, marker) = (log.place(), state.own_dir().join(log.marker()));
        let it = Leftover { channel, log };
        if manifest.channels.contains_key(&it.channel) || all.contains(&it) {
            continue;
        }
        let events = look_at(state, &it.log).map_or("some".into(), |it| it.events.to_string());
        let events = counted(
            events,
            "undelivered event, which is",
            "undelivered events, which are",
        );
        tracing::warn!(
            "channel {} was removed with {events} kept in {place}. A channel of that name will \
             deliver them, and `penstock take` reads them. To give them up, create the file {marker:?}",
            it.channel,
        );
        all.push(it);
    }
    all
}
