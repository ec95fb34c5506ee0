//! The manifest of a running agent, and the backlogs that come and go between reloads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use tracing::{info, warn};

use super::State;
use super::manifest::Backlog;
use super::manifest_file::{ManifestFile, clear, find_log};
use super::open_channel::{OpenChannel, close_or_warn};
use super::open_reader::OpenReader;
use super::side_channels::SideChannels;
use super::storage::Storage;
use super::supervised::HandoverSlot;
use crate::channel::view::Origin;
use crate::channel::{
    Channel, DEFAULT_READER, Events, FileChannel, FileChannelConfig, Seek, SeqSet, Ticket, record,
};
use crate::component::ErrorKind;
use crate::event::EventBatch;
use crate::ingest::cursor_names;
use crate::wording::counted;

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

impl Records {
    /// Moves the readers that `may_move` past the predecessors that they have emptied. No sink of
    /// theirs may be running. Then drops the predecessors that all have left.
    pub fn advance(&mut self, open: &mut OpenChannel, may_move: impl Fn(&OpenReader) -> bool) {
        let name = open.wanted.name.clone();
        let mut moved = Ok(());
        for reader in &mut open.readers {
            while reader.is_head_empty() && may_move(reader) {
                moved = moved.and(reader.leave_head());
            }
        }
        while open.has_left_head() {
            let (backlog, log) = open.predecessors.remove(0);
            let mut next = self.file.manifest.clone();
            next.backlogs.retain(|it| *it != backlog);
            if !open.storages().iter().any(|it| it.channel().is_same(&log)) {
                close_or_warn(&name, &log);
                info!("channel {name} no longer needs {}", backlog.log.place());
            }
            if moved.is_ok() {
                moved = self.file.write(&self.state, next);
            }
        }
        // A full disk must not keep the rest from draining. The next start finds it empty.
        if let Err(error) = moved {
            warn!(
                remedy = ErrorKind::of(&error).remedy(),
                "channel {name}: {error:#}"
            );
        }
        if let Some(place) = open.predecessors.first().map(|it| it.0.log.place()) {
            info!("channel {name} first delivers its events in {place}");
        }
    }

    /// Saves the events that closing the channel would lose, as a backlog for its name.
    pub fn set_aside(&mut self, open: &OpenChannel) -> anyhow::Result<()> {
        let (name, state) = (&open.wanted.name, &self.state);
        let readers = SavedReaders::of(&open.storage);
        open.storage.set_aside(|events| {
            let mut next = self.file.manifest.clone();
            let dirs = (0..).map(|it| Path::new(&next.home).join(format!("backlog-{it}")));
            let dirs = dirs.filter(|dir| next.files().all(|it| !it.paths().contains(dir)));
            let dirs = Vec::from_iter(dirs.take(1));
            let saved = save(events, &readers, state.backlog_config(&dirs));
            saved.inspect_err(|_| drop(clear(&*state.disk, &dirs[0])))?;
            let (log, found) = find_log(&*state.disk, &dirs);
            let (place, mut backlog) = (found.map(|_| log.place())?, Backlog::new(name, log));
            backlog.origin = Origin::of(events);
            match open.wanted.config.is_local() {
                true => next.backlogs.push(backlog),
                // What was on its way to Kafka is older than what has yet to be sent there.
                false => next.backlogs.insert(0, backlog),
            }
            self.file.write(state, next)?;
            let events = counted(
                events.len(),
                "undelivered event is",
                "undelivered events are",
            );
            info!("channel {name}: {events} kept in {place}");
            Ok(())
        })
    }
}

/// What a memory channel knows of its readers, unless its events say it all.
#[derive(Default)]
struct SavedReaders {
    /// Each with its undelivered events and its generation.
    backlogs: Vec<(String, SeqSet, u64)>,
    roster: Option<Vec<u8>>,
}

impl SavedReaders {
    fn of(storage: &Storage) -> Self {
        let Storage::Memory(memory) = storage else {
            return Self::default();
        };
        let backlogs = memory.backlogs();
        match &backlogs[..] {
            [(name, _, 0)] if name == DEFAULT_READER => Self::default(),
            _ => Self {
                backlogs,
                roster: memory.cursor(cursor_names::ROSTER).ok().flatten(),
            },
        }
    }

    /// Adds them to a log of the channel's `events`, each at its first undelivered one.
    fn add_to(&self, log: &Channel, events: &Events) -> anyhow::Result<()> {
        let origin = Origin::of(events);
        let readers = self.backlogs.iter().map(|(name, ..)| log.reader(name));
        let readers = readers.collect::<crate::Result<Vec<_>>>()?;
        for (reader, (_, undelivered, generation)) in readers.into_iter().zip(&self.backlogs) {
            reader.seek(match (undelivered.first(), &origin) {
                (Some(first), Some(origin)) => Seek::Seq(origin.in_log(first)),
                (Some(_), None) => Seek::Oldest,
                (None, _) => Seek::End,
            })?;
            let change = (
                cursor_names::GENERATION.into(),
                Some(record::serialize(generation)),
            );
            Storage::Disk(reader).change_cursors([change].into())?;
        }
        let roster = self
            .roster
            .clone()
            .map(|it| (cursor_names::ROSTER.into(), Some(it)));
        Ok(Storage::Disk(log.clone()).change_cursors(roster.into_iter().collect())?)
    }
}

/// Makes a new log of `events`.
fn save(
    events: &Events,
    readers: &SavedReaders,
    mut config: FileChannelConfig,
) -> anyhow::Result<()> {
    const PUT_BYTES: usize = 1 << 20;
    clear(&*config.disk, &config.data_dirs[0])?;
    // They have nowhere else to go.
    config.minimum_required_space = 0;
    let log = FileChannel::open_with(config)?;
    let (chain, mut rest) = (log.chain()?, events.iter().peekable());
    let mut last = Ticket::done();
    while rest.peek().is_some() {
        let (mut put, mut batch) = (chain.put(), EventBatch::new());
        while let Some(event) = rest.next_if(|_| batch.size() < PUT_BYTES) {
            batch.push(event);
        }
        put.put_batch(batch)?;
        last = put.submit()?;
    }
    last.wait()?;
    readers.add_to(&log, events)?;
    Ok(log.close()?)
}
