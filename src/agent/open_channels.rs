//! The channels that an agent has open, and bringing them in line with a plan.
//!
//! A start and a reload take the same steps: close what changes, compare the plan with the manifest,
//! open what is missing, and write the manifest. Until that write nothing has changed for good.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tracing::info;

use super::State;
use super::manifest::{ChannelKind, Manifest};
use super::manifest_file::{ManifestFile, find_log};
use super::open_channel::{OpenChannel, close_or_warn};
use super::records::Records;
use super::roster;
use super::side_channels::SideChannels;
use super::storage::Storage;
use super::target::{Target, Wanted};
use crate::channel::{Channel, Cursors, FileChannel, MemoryChannel};
use crate::connectors::channel::ChannelConfig;
use crate::ingest::cursor_names;
use crate::wording::counted;

/// Clones are independent lists of the same channels.
#[derive(Clone)]
pub(super) struct OpenChannels {
    pub open: Vec<OpenChannel>,
    pub records: Arc<Mutex<Records>>,
    /// The channels closed in this reload, each with whether it was left open to go on in memory.
    closed: HashMap<String, (OpenChannel, bool)>,
}

impl OpenChannels {
    /// Opens none yet.
    pub fn new(state: &State, side_channels: SideChannels) -> anyhow::Result<Self> {
        let file = ManifestFile::read(state)?;
        file.finish_moves(state)?;
        let records = Records {
            file,
            state: state.clone(),
            storages: Default::default(),
            side_channels,
            handovers: HashMap::new(),
            present_sources: HashSet::new(),
        };
        Ok(Self {
            open: Vec::new(),
            records: Arc::new(Mutex::new(records)),
            closed: HashMap::new(),
        })
    }

    pub fn get(&self, name: &str) -> Option<&OpenChannel> {
        self.open.iter().find(|open| open.wanted.name == name)
    }

    fn names(&self) -> HashSet<String> {
        self.open.iter().map(|it| it.wanted.name.clone()).collect()
    }

    /// Goes over to `new`, closing the channels called `changed`, which nothing may be using. If
    /// that fails, with the inner error, it goes back to `old`. The outer one says that this failed too.
    pub fn change(
        &mut self,
        old: &Target,
        new: &Target,
        changed: &[String],
    ) -> anyhow::Result<anyhow::Result<()>> {
        let (before, result) = (self.names(), self.converge(new, changed));
        if let Err(error) = &result
            && !fail_point!("state/undo-reload")
        {
            let mut opened = Vec::from_iter(self.names());
            opened.retain(|it| self.closed.contains_key(it) || !before.contains(it));
            (self.converge(old, &opened))
                .with_context(|| format!("a reload failed ({error:#}), and cannot be undone"))?;
        }
        self.closed.clear();
        Ok(result)
    }

    pub fn converge(&mut self, target: &Target, changed: &[String]) -> anyhow::Result<()> {
        let (shared, state) = (Arc::clone(&self.records), &target.state);
        let records = &mut *shared.lock();
        let has_new_keys = state.side_keys != records.state.side_keys;
        // What leaves memory is saved under the old keys, so that going back can read it.
        for name in changed {
            self.close(name, target, records)
                .with_context(|| format!("the events of channel {name} cannot be kept"))?;
        }
        records.state = state.clone();
        let survey = target.survey(&records.file, self.names())?;
        let (mut next, left) = records.file.manifest.compare(&survey)?;

        let mut missing: Vec<_> = target.wanted.iter().collect();
        missing.retain(|it| !survey.running.contains(&it.name));
        let opened = state.side_by_side(&missing, |one| {
            let opened = self.open_one(one, records, &next, left.get(&one.name));
            opened.with_context(|| format!("channel {} cannot be opened", one.name))
        });
        let mut result = Ok(());
        for channel in opened {
            result = result.and(channel.map(|channel| self.open.push(channel)));
        }
        result?;
        for (name, entry) in &mut next.channels {
            // A new log has got its id only now.
            if entry.kind == ChannelKind::File && !survey.running.contains(name) {
                let (files, found) = find_log(&*state.disk, &entry.files.paths());
                found?;
                for it in next.backlogs.iter_mut().filter(|it| it.log == entry.files) {
                    it.log = files.clone();
                }
                entry.files = files;
            }
        }
        if has_new_keys {
            records.side_channels.change_keys(state)?;
        }
        records.file.write(state, next)?;
        records.file.remove_markers(state, &survey.given_up);

        let names: Vec<_> = target.wanted.iter().map(|it| &it.name).collect();
        let position = |open: &OpenChannel| names.iter().position(|it| **it == open.wanted.name);
        self.open.sort_by_cached_key(position);
        records.storages.clear();
        for (open, wanted) in self.open.iter_mut().zip(&target.wanted) {
            open.wanted = wanted.clone();
            (records.storages).insert(wanted.name.clone(), open.storage.clone());
        }
        for open in &mut self.open {
            let name = open.wanted.name.clone();
            if !survey.running.contains(&name) {
                let earlier = self.closed.get(&name).map(|(was, _)| was);
                roster::apply(open)
                    .and_then(|()| Ok(open.find_readers(earlier)?))
                    .with_context(|| format!("channel {name} cannot set up its readers"))?;
                roster::warn_of_unserved(open);
                // Only in the log that has their cursors can sinks finish what a crash left open.
                records.advance(open, |reader| !reader.has_unfinished_files());
            }
        }
        Ok(())
    }

    /// After an error the channel is as it was.
    fn close(&mut self, name: &str, target: &Target, records: &mut Records) -> anyhow::Result<()> {
        let Some(index) = self.open.iter().position(|it| it.wanted.name == name) else {
            return Ok(());
        };
        let is_memory = |it: &Wanted| it.name == name && it.config.kind() == ChannelKind::Memory;
        let goes_on = is_memory(&self.open[index].wanted) && target.wanted.iter().any(is_memory);
        if !goes_on {
            fail_point!(
                "state/set-memory-aside",
                records.set_aside(&self.open[index]),
                Ok(())
            )?;
            close_or_warn(name, &self.open[index].channel);
        }
        let was = self.open.remove(index);
        was.close_others();
        self.closed.insert(name.into(), (was, goes_on));
        Ok(())
    }

    /// `left` are the cursors of the files that it had before, if it is leaving those.
    fn open_one(
        &self,
        one: &Wanted,
        records: &Records,
        next: &Manifest,
        left: Option<&Cursors>,
    ) -> anyhow::Result<OpenChannel> {
        let (name, state, closed) = (&one.name, &records.state, self.closed.get(&one.name));
        let files = &next.channels[name].files;
        let (disk, path) = (state.disk.clone(), files.paths().swap_remove(0));
        let storage = match (
            &one.config,
            closed.filter(|it| it.1).map(|it| &it.0.storage),
        ) {
            (ChannelConfig::File(config), _) => {
                let log = one.open_log(config, &records.file.manifest)?;
                if config.data_dirs == [state.channel_dir(name)] {
                    state.claim_channel_dir(name, log.stats().events)?;
                }
                Storage::Disk(log.into())
            }
            (ChannelConfig::Memory(limits), Some(Storage::Memory(earlier))) => {
                Storage::Memory(earlier.with_limits(*limits))
            }
            (ChannelConfig::Memory(limits), _) => {
                Storage::Memory(MemoryChannel::with_cursor_file(*limits, disk, path)?)
            }
            #[cfg(feature = "kafka")]
            (ChannelConfig::Kafka(config), _) => {
                let dead_letters = records
                    .side_channels
                    .dead_letters(format!("channel {name}"));
                Storage::Kafka(config.open(path, &dead_letters)?)
            }
        };
        let earlier = closed.map(|(was, _)| &was.whole);
        let channel = storage.channel().clone();
        let channel = earlier.map_or(channel.clone(), |it| channel.succeeding(it));
        let mut logs = HashMap::from([(files, channel.clone())]);
        let mut predecessors = Vec::new();
        for backlog in next.backlogs.iter().filter(|it| it.channel == *name) {
            if !logs.contains_key(&backlog.log) {
                let mut config = state.backlog_config(&backlog.log.paths());
                (config.create, config.limits) = (false, *one.config.limits());
                logs.insert(&backlog.log, FileChannel::open_with(config)?.into());
            }
            predecessors.push((backlog.clone(), logs[&backlog.log].clone()));
        }
        let mut open = OpenChannel {
            wanted: one.clone(),
            storage,
            readers: Vec::new(),
            whole: channel.clone(),
            channel,
            predecessors,
            failures_seen: 0,
        };
        let (own, first) = (open.storage.plain(), open.predecessors.first());
        let sinks_storage = match first.filter(|_| one.config.is_local()) {
            Some((_, log)) => Storage::Disk(log.clone()).plain(),
            None => own.clone(),
        };
        if let Some(cursors) = left {
            own.copy_cursors(cursors, cursor_names::is_of_hop)?;
            if records.file.manifest.channels[name].kind != ChannelKind::File {
                sinks_storage.copy_cursors(cursors, |it| it.starts_with(cursor_names::SINKS))?;
            }
        } else if one.config.kind() == ChannelKind::Memory {
            own.move_cursors(cursor_names::SINKS, &sinks_storage)?;
        }
        let others = open.other_logs().iter().map(Channel::overall).collect();
        let whole = open.channel.overall().including(others);
        open.whole = earlier.map_or(whole.clone(), |it| whole.succeeding(it));
        one.status.opened(&open.whole);
        let stats = open.whole.stats();
        open.failures_seen = stats.failures;
        if one.config.kind() == ChannelKind::File || stats.events > 0 {
            let events = counted(stats.events, "event", "events");
            info!("channel {name} is open, with {events} waiting");
        }
        Ok(open)
    }
}
