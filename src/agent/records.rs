//! The manifest of a running agent, and the backlogs that come and go between reloads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use tracing::{info, warn};

use super::State;
use super::manifest::Backlog;
use super::manifest_file::{ManifestFile, clear, find_log};
use super::open_channel::{OpenChannel, close_or_warn};
use super::side_channels::SideChannels;
use super::storage::Storage;
use super::supervised::HandoverSlot;
use crate::channel::view::Origin;
use crate::channel::{Events, FileChannel, FileChannelConfig, Ticket};
use crate::component::ErrorKind;
use crate::event::EventBatch;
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
    /// Drops the predecessors that are empty, as far as they come first. No sink may be using them.
    pub fn advance(&mut self, open: &mut OpenChannel) {
        let name = open.wanted.name.clone();
        while open.is_head_empty() {
            let (from, (backlog, log)) = (open.sinks_storage(), open.predecessors.remove(0));
            open.find_head();
            let mut next = self.file.manifest.clone();
            next.backlogs.retain(|it| *it != backlog);
            let moved = from.move_sink_cursors(&open.sinks_storage());
            if !open.logs().iter().any(|it| it.is_same(&log)) {
                close_or_warn(&name, &log);
                info!("channel {name} no longer needs {}", backlog.log.place());
            }
            // A full disk must not keep the rest from draining. The next start finds it empty.
            if let Err(error) = moved.and_then(|()| self.file.write(&self.state, next)) {
                warn!(
                    remedy = ErrorKind::of(&error).remedy(),
                    "channel {name}: {error:#}"
                );
            }
        }
        if let Some(place) = open.predecessors.first().map(|it| it.0.log.place()) {
            info!("channel {name} first delivers its events in {place}");
        }
    }

    /// Saves the events that closing the channel would lose, as a backlog for its name.
    pub fn set_aside(&mut self, open: &OpenChannel) -> anyhow::Result<()> {
        let (name, state) = (&open.wanted.name, &self.state);
        open.storage.set_aside(|events| {
            let mut next = self.file.manifest.clone();
            let dirs = (0..).map(|it| Path::new(&next.home).join(format!("backlog-{it}")));
            let dirs = dirs.filter(|dir| next.files().all(|it| !it.paths().contains(dir)));
            let dirs = Vec::from_iter(dirs.take(1));
            let saved = save(events, state.backlog_config(&dirs));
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

/// Makes a new log of `events`.
fn save(events: &Events, mut config: FileChannelConfig) -> anyhow::Result<()> {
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
    Ok(log.close()?)
}
