//! The channels that an agent has open, and bringing them in line with a plan.
//!
//! A start and a reload take the same steps: close what changes, compare the plan with the manifest,
//! open what is missing, and write the manifest. Until that write nothing has changed for good.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::channels::ChannelConfig;
use super::directories::resolved;
use super::import::Takeover;
use super::manifest::{Backlog, ChannelKind, Entry, Files, Manifest, Survey};
use super::manifest_file::{ManifestFile, clear, find_log};
use super::side_channels::SideChannels;
use super::status::Status;
use super::storage::Storage;
use super::supervised::HandoverSlot;
use super::{Plan, State};
use crate::channel::view::Origin;
use crate::channel::{Channel, Cursors, Events, FileChannel, FileChannelConfig, MemoryChannel};
use crate::event::EventBatch;
use crate::route::cursor_names;
use crate::wording::counted;

/// The buffers of all file channels together, unless that leaves each too little.
const CHANNELS_MEMORY_BYTES: usize = 32 << 20;
const LEAST_CHANNEL_MEMORY_BYTES: usize = 1 << 20;

/// How a plan wants one channel.
#[derive(Clone)]
pub(super) struct Wanted {
    pub name: String,
    pub config: ChannelConfig,
    pub takeover: Takeover,
    old_cursor_file: PathBuf,
    pub status: Status,
}

impl Wanted {
    pub fn all(plan: &Plan) -> Vec<Self> {
        let is_file = |config: &ChannelConfig| matches!(config, ChannelConfig::File(_));
        let on_disk = plan.channels.iter().filter(|it| is_file(&it.plan)).count();
        let memory_bytes = (CHANNELS_MEMORY_BYTES / on_disk.max(1)).max(LEAST_CHANNEL_MEMORY_BYTES);
        let mut all = Vec::new();
        for channel in &plan.channels {
            let (name, mut config) = (&channel.name, channel.plan.clone());
            if let ChannelConfig::File(config) = &mut config {
                config.memory_bytes = config.memory_bytes.min(memory_bytes);
                plan.state.put_on_disk(config);
            }
            all.push(Self {
                name: name.clone(),
                config,
                takeover: plan.directories.takeover(name),
                old_cursor_file: plan.old_cursor_file(name),
                status: channel.status.clone(),
            });
        }
        all
    }

    /// Its entry in the manifest that follows `manifest`.
    pub fn entry(&self, state: &State, manifest: &Manifest) -> anyhow::Result<Entry> {
        let ChannelConfig::File(config) = &self.config else {
            let old = &self.old_cursor_file;
            let path = match manifest.channels.get(&self.name) {
                Some(known) if known.kind != ChannelKind::File => known.files.paths[0].clone(),
                None if state.disk.metadata(old).is_ok() => resolved(old).into(),
                _ => resolved(&state.cursor_file(&self.name)).into(),
            };
            let is_local = self.config.is_local();
            return Ok(Entry {
                kind: if is_local {
                    ChannelKind::Memory
                } else {
                    ChannelKind::Kafka
                },
                files: Files {
                    id: None,
                    paths: vec![path],
                },
                checkpoint_dir: None,
            });
        };
        let (mut files, exists) = find_log(&*state.disk, &config.data_dirs);
        if exists? && files.id.is_none() {
            files.id = manifest
                .files()
                .find(|it| it.overlap(&files))
                .and_then(|it| it.id);
        }
        Ok(Entry {
            kind: ChannelKind::File,
            files,
            checkpoint_dir: config.checkpoint_dir.as_ref().map(|it| resolved(it).into()),
        })
    }

    /// If its checkpoint is of a log that it is leaving, an empty directory is no missing disk.
    fn open_log(&self, config: &FileChannelConfig, old: &Manifest) -> anyhow::Result<FileChannel> {
        let (mut plain, (files, _)) = (config.clone(), find_log(&*config.disk, &config.data_dirs));
        let dir = plain.checkpoint_dir.take().map(|it| resolved(&it).into());
        let is_left = |it: &Entry| it.checkpoint_dir == dir && it.files.id != files.id;
        if dir.is_some() && old.channels.values().any(is_left) {
            FileChannel::open_with(plain)?.close()?;
        }
        self.takeover.open(config.clone())
    }
}

/// What the channels' side of a plan is, for another thread.
pub(super) struct Target {
    pub wanted: Vec<Wanted>,
    pub state: State,
    /// The channels that may be removed although they have events.
    pub may_wait: HashSet<String>,
}

impl Target {
    pub fn new(plan: &Plan, removable: &[String]) -> Self {
        let left_out = plan
            .left_out
            .iter()
            .filter_map(|it| it.strip_prefix("channel "));
        Self {
            wanted: Wanted::all(plan),
            state: plan.state.clone(),
            may_wait: left_out
                .map(String::from)
                .chain(removable.to_vec())
                .collect(),
        }
    }

    pub fn survey(&self, file: &ManifestFile, staying: &[&String]) -> anyhow::Result<Survey> {
        let mut survey = file.survey(&self.state, &self.wanted, staying)?;
        survey.may_wait.clone_from(&self.may_wait);
        Ok(survey)
    }
}

#[derive(Clone)]
pub(super) struct OpenChannel {
    pub wanted: Wanted,
    pub storage: Storage,
    /// What its sources put into.
    pub channel: Channel,
    /// The logs that are to be emptied first, the oldest first.
    pub predecessors: Vec<(Backlog, Channel)>,
    /// What its sinks take from, or what is being sent to Kafka: the first of those, or `channel`.
    pub head: Channel,
    /// All of them as one, for their figures.
    pub whole: Channel,
    /// How many of its failures its status has shown.
    pub failures_seen: u64,
}

impl OpenChannel {
    /// The predecessors' logs, once each and without the one that it puts into.
    fn other_logs(&self) -> Vec<Channel> {
        let mut logs = vec![self.channel.clone()];
        for (_, log) in &self.predecessors {
            if !logs.iter().any(|it| it.is_same(log)) {
                logs.push(log.clone());
            }
        }
        logs.split_off(1)
    }

    /// A Kafka channel sends its predecessors' events to its topic instead.
    pub fn has_sinks_on_predecessor(&self) -> bool {
        !self.predecessors.is_empty() && self.wanted.config.is_local()
    }

    /// What keeps the cursors of its sinks.
    fn sinks_storage(&self) -> Storage {
        match self.has_sinks_on_predecessor() {
            true => Storage::Disk(self.predecessors[0].1.clone()),
            false => self.storage.clone(),
        }
    }

    fn find_head(&mut self) {
        let view =
            |(it, log): &(Backlog, _)| self.channel.preceded_by(log, it.end, it.origin.clone());
        self.head = self.predecessors.first().map_or(self.channel.clone(), view);
    }

    pub fn is_head_empty(&self) -> bool {
        !self.predecessors.is_empty() && self.head.stats().events == 0
    }

    /// Closes its predecessors.
    pub fn close_others(&self) {
        (self.other_logs().iter()).for_each(|it| close_or_warn(&self.wanted.name, it));
    }
}

/// The manifest, and what the sources' threads need to use it.
pub(super) struct Records {
    pub file: ManifestFile,
    pub state: State,
    pub storages: BTreeMap<String, Storage>,
    pub side_channels: SideChannels,
    /// By the source's name. Those of removed sources stay, since they may return.
    pub handovers: HashMap<String, HandoverSlot>,
    /// The sources that run, or may yet.
    pub present_sources: HashSet<String>,
}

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
            storages: BTreeMap::new(),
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

    /// Goes over to `new`, closing the channels called `changed`, which nothing may be using. If
    /// that fails, with the inner error, it goes back to `old`. The outer one says that this failed too.
    pub fn change(
        &mut self,
        old: &Target,
        new: &Target,
        changed: &[String],
    ) -> anyhow::Result<anyhow::Result<()>> {
        let names = |it: &Self| {
            it.open
                .iter()
                .map(|it| it.wanted.name.clone())
                .collect::<Vec<_>>()
        };
        let (before, result) = (names(self), self.converge(new, changed));
        if let Err(error) = &result {
            let mut opened = names(self);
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
            self.close(name, &target.wanted, records)
                .with_context(|| format!("the events of channel {name} cannot be kept"))?;
        }
        records.state = state.clone();
        let staying: Vec<_> = self.open.iter().map(|it| &it.wanted.name).collect();
        let survey = target.survey(&records.file, &staying)?;
        let (mut next, left) = records.file.manifest.compare(&survey)?;

        let missing = target
            .wanted
            .iter()
            .filter(|it| self.get(&it.name).is_none());
        let opened = side_by_side(
            missing.map(|one| (&*one.name, one)),
            state.has_threads,
            |one| self.open_one(one, records, &next, left.get(&one.name)),
        );
        let mut result = Ok(());
        for channel in opened {
            result = result.and(channel.map(|channel| self.open.push(channel)));
        }
        result?;
        for (name, entry) in next
            .channels
            .iter_mut()
            .filter(|it| it.1.kind == ChannelKind::File)
        {
            if !survey.running.contains(name) {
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
        for log in &survey.given_up {
            if records.file.manifest.files().all(|it| it != log) {
                warn!("the events in {} are given up", log.place());
            }
        }

        let position = |open: &OpenChannel| {
            target
                .wanted
                .iter()
                .position(|it| it.name == open.wanted.name)
        };
        self.open.sort_by_cached_key(position);
        records.storages.clear();
        for (open, wanted) in self.open.iter_mut().zip(&target.wanted) {
            open.wanted = wanted.clone();
            (records.storages).insert(wanted.name.clone(), open.storage.clone());
            if !survey.running.contains(&wanted.name) {
                records.advance(open);
            }
        }
        Ok(())
    }

    /// After an error the channel is as it was.
    fn close(
        &mut self,
        name: &str,
        wanted: &[Wanted],
        records: &mut Records,
    ) -> anyhow::Result<()> {
        let Some(index) = self.open.iter().position(|it| it.wanted.name == name) else {
            return Ok(());
        };
        let is_memory =
            |it: &Wanted| it.name == name && matches!(it.config, ChannelConfig::Memory(_));
        let goes_on = is_memory(&self.open[index].wanted) && wanted.iter().any(is_memory);
        if !goes_on {
            records.set_aside(&self.open[index])?;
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
        let storage = match (
            &one.config,
            closed.map(|(was, goes_on)| (&was.storage, goes_on)),
        ) {
            (ChannelConfig::File(config), _) => {
                Storage::Disk(one.open_log(config, &records.file.manifest)?.into())
            }
            (ChannelConfig::Memory(limits), Some((Storage::Memory(it), true))) => {
                Storage::Memory(it.with_limits(*limits))
            }
            (ChannelConfig::Memory(limits), _) => {
                let path = files.paths[0].clone().into();
                Storage::Memory(MemoryChannel::with_cursor_file(
                    *limits,
                    state.disk.clone(),
                    path,
                )?)
            }
            #[cfg(feature = "kafka")]
            (ChannelConfig::Kafka(config), _) => Storage::Kafka(config.open(
                files.paths[0].clone().into(),
                &records.side_channels.dead_letters,
            )?),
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
            head: channel.clone(),
            whole: channel.clone(),
            channel,
            predecessors,
            failures_seen: 0,
        };
        let sinks_storage = open.sinks_storage();
        if let Some(cursors) = left {
            open.storage
                .copy_cursors(cursors, cursor_names::is_of_hop)?;
            if records.file.manifest.channels[name].kind != ChannelKind::File {
                sinks_storage.copy_cursors(cursors, |it| it.starts_with(cursor_names::SINKS))?;
            }
        } else if matches!(
            (&open.storage, &sinks_storage),
            (Storage::Memory(_), Storage::Disk(_))
        ) {
            open.storage.move_sink_cursors(&sinks_storage)?;
        }
        open.find_head();
        let whole = open.channel.including(open.other_logs());
        open.whole = earlier.map_or(whole.clone(), |it| whole.succeeding(it));
        one.status.opened(&open.whole);
        let stats = open.whole.stats();
        open.failures_seen = stats.failures;
        if matches!(open.storage, Storage::Disk(_)) || stats.events > 0 {
            info!(
                "channel {name} is open, with {} waiting",
                counted(stats.events, "events")
            );
        }
        Ok(open)
    }
}

impl Records {
    /// Drops the predecessors that are empty, as far as they come first. No sink may be using them.
    pub fn advance(&mut self, open: &mut OpenChannel) {
        let name = open.wanted.name.clone();
        while open.is_head_empty() {
            let (from, (backlog, log)) = (open.sinks_storage(), open.predecessors.remove(0));
            let (to, mut next) = (open.sinks_storage(), self.file.manifest.clone());
            let moved = match from.channel().is_same(to.channel()) {
                true => Ok(()),
                false => from.move_sink_cursors(&to),
            };
            open.find_head();
            if !log.is_same(&open.channel) && open.predecessors.iter().all(|it| !it.1.is_same(&log))
            {
                close_or_warn(&name, &log);
                info!("channel {name} no longer needs {}", backlog.log.place());
            }
            next.backlogs.retain(|it| *it != backlog);
            // A full disk must not keep the rest from draining. The next start finds it empty.
            if let Err(error) = moved
                .map_err(Into::into)
                .and_then(|()| self.file.write(&self.state, next))
            {
                warn!("channel {name}: {error:#}");
            }
        }
        if let Some((backlog, _)) = open.predecessors.first() {
            info!(
                "channel {name} first delivers its events in {}",
                backlog.log.place()
            );
        }
    }

    /// Saves the events that closing the channel would lose, as a backlog for its name.
    pub fn set_aside(&mut self, open: &OpenChannel) -> anyhow::Result<()> {
        let (name, state) = (&open.wanted.name, &self.state);
        open.storage.set_aside(|events| {
            let mut next = self.file.manifest.clone();
            let dirs =
                (0..).map(|number| PathBuf::from(&next.home).join(format!("backlog-{number}")));
            let is_free = |dir: &PathBuf| next.files().all(|it| !it.paths().contains(dir));
            let dirs = Vec::from_iter(dirs.filter(is_free).take(1));
            save(events, state.backlog_config(&dirs))
                .inspect_err(|_| drop(clear(&*state.disk, &dirs[0])))?;
            let (log, found) = find_log(&*state.disk, &dirs);
            let (origin, place) = (Origin::of(events), found.map(|_| log.place())?);
            // What was on its way to Kafka is older than what has yet to be sent there.
            let index = if open.wanted.config.is_local() {
                next.backlogs.len()
            } else {
                0
            };
            (next.backlogs).insert(
                index,
                Backlog {
                    origin,
                    ..Backlog::new(name, log)
                },
            );
            self.file.write(state, next)?;
            let events = counted(events.len(), "undelivered events are");
            info!("channel {name}: {events} kept in {place}");
            Ok(())
        })
    }
}

/// Makes a new log of `events`.
fn save(events: &Events, mut config: FileChannelConfig) -> anyhow::Result<()> {
    const PUT_BYTES: usize = 1 << 20;
    clear(&*config.disk, &config.data_dirs[0])?;
    // They have nowhere else to go.
    config.minimum_required_space = 0;
    let log = FileChannel::open_with(config)?;
    let (chain, mut rest) = (log.chain()?, events.iter().peekable());
    while rest.peek().is_some() {
        let (mut put, mut batch) = (chain.put(), EventBatch::new());
        while let Some(event) = rest.next_if(|_| batch.size() < PUT_BYTES) {
            batch.push(event);
        }
        put.put_batch(batch)?;
        put.commit()?;
    }
    Ok(log.close()?)
}

/// Opens the named channels on a thread each, since each waits for its own syncs.
fn side_by_side<'a, T: Send, U: Send>(
    channels: impl Iterator<Item = (&'a str, T)>,
    has_threads: bool,
    open: impl Fn(T) -> anyhow::Result<U> + Sync,
) -> Vec<anyhow::Result<U>> {
    let open = |(name, one)| open(one).with_context(|| format!("channel {name} cannot be opened"));
    if !has_threads {
        return channels.map(open).collect();
    }
    std::thread::scope(|scope| {
        let start = |one| std::thread::Builder::new().spawn_scoped(scope, move || open(one));
        let threads: Vec<_> = channels.map(start).collect();
        let join = |thread: std::io::Result<std::thread::ScopedJoinHandle<_>>| {
            (thread?.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(join).collect()
    })
}

fn close_or_warn(name: &str, channel: &Channel) {
    if let Err(error) = channel.close() {
        warn!("channel {name}: {error}");
    }
}
