//! Bringing a source's stream cursors into its channels, from wherever the agent has them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::manifest::SourceEntry;
use super::records::Records;
use super::storage::Storage;
use crate::ingest::source::{FilePosition, Source};
use crate::ingest::{Position, SavedCursors, cursor_names};

impl Records {
    /// Every channel that can have a source's cursors.
    pub(super) fn with_side_channels(&self) -> anyhow::Result<BTreeMap<String, Storage>> {
        let mut storages = self.storages.clone();
        for (title, channel) in self.side_channels.titled() {
            let existing = channel.existing()?;
            storages.extend(existing.map(|it| (title.into(), Storage::Disk(it))));
        }
        Ok(storages)
    }

    /// Makes `channels` hold the current cursors of the source called `name`, and of the sources that
    /// are gone and that it continues. While they move they are in the manifest, so a crash at any
    /// step only has the move repeated.
    pub(super) fn gather_cursors(
        &mut self,
        name: &str,
        channels: &[String],
        source: &dyn Source,
    ) -> anyhow::Result<()> {
        let storages = self.with_side_channels()?;
        let titles = self.side_channels.titled().map(|it| it.0.to_owned());
        let own: BTreeSet<_> = channels.iter().cloned().chain(titles).collect();
        let mut next = self.file.manifest.clone();
        let before = next.sources.entry(name.into()).or_default().clone();
        let is_concerned = |it: &String| it == name || !self.present_sources.contains(it);
        let mut found = BTreeMap::<String, SavedCursors>::new();
        for (owner, entry) in next.sources.iter().filter(|(it, _)| is_concerned(it)) {
            found.insert(owner.clone(), entry.saved.clone());
        }
        for (channel, storage) in &storages {
            let is_current = |owner: &String| {
                is_concerned(owner)
                    && next
                        .sources
                        .get(owner)
                        .is_none_or(|it| it.is_current_in(channel))
            };
            // A failing channel must not hold up a source that has nothing in it.
            if own.contains(channel) || next.sources.keys().any(is_current) {
                let all = SavedCursors::in_channel(channel, &storage.secured_cursors()?);
                for (owner, cursors) in all.into_iter().filter(|(it, _)| is_current(it)) {
                    found.entry(owner).or_default().merge(cursors);
                }
            }
        }
        let mut cursors = found.remove(name).unwrap_or_default();
        let in_own = cursors.of_channels(|it| own.contains(it));
        if before.channels.is_none() && !in_own.is_empty() {
            // Nothing says which are current, but those in its channels were what counted.
            cursors = in_own;
        }

        let mut gone: Vec<_> = found.into_iter().collect();
        gone.sort_by_cached_key(|(_, it)| it.of_channels(|it| channels.contains(it)).is_empty());
        let mut predecessors = Vec::new();
        for (owner, mut rest) in gone {
            let handover = self.handovers.entry(owner.clone()).or_default().clone();
            let guard = handover.lock();
            let positions = || {
                rest.positions()
                    .chain(guard.iter().flat_map(|it| it.positions()))
            };
            // Two that have read the same file ran side by side, and each has its own place in it.
            let read: BTreeSet<_> = cursors.positions().filter_map(path_of).collect();
            let is_stranger = positions().filter_map(path_of).any(|it| read.contains(&it));
            let continues = positions().any(|it| source.continues(it));
            if is_stranger || !continues || fail_point!("state/renamed-source") {
                continue;
            }
            tracing::info!("source {name} goes on from where source {owner} was");
            cursors.merge(rest.split_off(|it| source.continues(it)));
            next.sources.insert(owner, parked(rest));
            predecessors.push(handover.clone());
        }

        let settled = SourceEntry {
            channels: Some(own.clone()),
            ..SourceEntry::default()
        };
        if before == settled && predecessors.is_empty() {
            return Ok(());
        }
        if !cursors.is_empty() && !fail_point!("state/park-cursors") {
            next.sources.insert(name.into(), parked(cursors.clone()));
            self.file.write(&self.state, next.clone())?;
        }
        for predecessor in predecessors {
            if let Some(theirs) = &mut *predecessor.lock() {
                let mut own = self.handovers.entry(name.into()).or_default().lock();
                (own.get_or_insert_default()).take_from(theirs, |it| source.continues(it));
            }
        }
        for (channel, storage) in storages.iter().filter(|(it, _)| own.contains(*it)) {
            let part = cursors.of_channels(|it| it == channel || channels.contains(channel));
            let present = storage.channel().chain()?.cursors(cursor_names::SOURCES)?;
            let mut changes = part.changes(name, channel, &storage.secured_cursors()?);
            changes.extend(part.changes(name, channel, &present));
            storage.change_cursors(changes)?;
        }
        next.sources.insert(name.into(), settled);
        self.file.write(&self.state, next)
    }

    /// Records how far the sources came that ended while their last events were only in memory.
    pub(super) fn save_handovers(&mut self) -> anyhow::Result<()> {
        let mut next = self.file.manifest.clone();
        for (name, entry) in &mut next.sources {
            if let Some(handover) = self.handovers.get(name).and_then(|it| it.lock().take())
                && !fail_point!("state/save-handovers")
            {
                entry.saved.merge(handover.secured_since());
            }
        }
        self.file.write(&self.state, next)
    }
}

fn parked(saved: SavedCursors) -> SourceEntry {
    let channels = Some(BTreeSet::new());
    SourceEntry { channels, saved }
}

fn path_of(position: &Position) -> Option<PathBuf> {
    FilePosition::from_position(position).map(|mark| mark.path)
}
