//! Events on disk that the configuration no longer names.
//!
//! A reload can remove a channel that holds events, or give its name another type or other
//! directories. A note in the state directory then says where the events are, until they have been
//! moved to the next channel of that name. So no crash or restart forgets them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::open_channels::OpenChannels;
use super::{Observer, State, transfer};
use crate::channel::inspect::Inspector;
use crate::channel::{Channel, FileChannel, record};
use crate::disk::{self, Access, Context};
use crate::metrics::LastError;
use crate::wording::counted;

const NOTE: &str = "note";
const NOTE_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Note {
    owner: u32,
    channel: String,
    dirs: Vec<OsString>,
}

/// A file channel that holds events for the channel of some name.
#[derive(Clone)]
pub(super) struct Leftover {
    /// Higher for a later one.
    pub id: u64,
    pub channel: String,
    pub dirs: Vec<PathBuf>,
    pub note: PathBuf,
}

/// A leftover that no running channel delivers.
#[derive(Clone)]
pub(super) struct Unattended {
    pub leftover: Leftover,
    /// Why the channel of its name could not open it, if there is such a channel.
    pub error: Option<LastError>,
}

impl Leftover {
    /// The latest first. Events are moved from the head of a channel, and sources wait until that
    /// is done, so the latest has the oldest events.
    pub fn all(state: &State) -> Vec<Self> {
        let read = |name: &OsString| {
            let path = state.leftovers_dir().join(name);
            let id = name.to_str()?.strip_suffix(NOTE)?.strip_suffix('.')?;
            let note: Note = record::deserialize(&disk::os().read(&path, NOTE_BYTES).ok()?)?;
            Some(Self {
                id: u64::from_str_radix(id, 16).ok()?,
                channel: note.channel,
                dirs: note.dirs.into_iter().map(PathBuf::from).collect(),
                note: path,
            })
            .filter(|_| note.owner == state.owner())
        };
        let names = disk::os().list(&state.leftovers_dir()).unwrap_or_default();
        let mut all: Vec<_> = names.iter().filter_map(read).collect();
        all.sort_by_key(|leftover| std::cmp::Reverse(leftover.id));
        all
    }

    /// Notes durably that `dirs` hold events for `channel`. Without `dirs`, it names a new
    /// directory beside the note.
    pub fn note(state: &State, channel: &str, dirs: Option<&[PathBuf]>) -> anyhow::Result<Self> {
        // Channels are opened side by side, and each may write one.
        static WRITING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let _writing = WRITING.lock();
        let dirs = dirs.map(|dirs| dirs.iter().map(|dir| super::state::absolute(dir)));
        let dirs: Option<Vec<_>> = dirs.map(Iterator::collect);
        let mut all = Self::all(state);
        let is_same = |it: &Self| it.channel == channel && Some(&it.dirs) == dirs.as_ref();
        if let Some(known) = all.iter().position(is_same) {
            return Ok(all.swap_remove(known));
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let id = (now.as_nanos() as u64).max(all.first().map_or(0, |latest| latest.id + 1));
        let parent = state.leftovers_dir();
        let own_dir = parent.join(format!("{id:016x}"));
        let leftover = Self {
            id,
            channel: channel.into(),
            note: own_dir.with_extension(NOTE),
            dirs: dirs.unwrap_or_else(|| vec![own_dir]),
        };
        let note = record::serialize(&Note {
            owner: state.owner(),
            channel: channel.into(),
            dirs: leftover.dirs.iter().map(OsString::from).collect(),
        });
        let disk = disk::os();
        disk.create_dirs(&parent, Access::Private)
            .doing("create", &parent)?;
        disk.replace(&leftover.note, &note, Access::Private)
            .doing("write", &leftover.note)?;
        Ok(leftover)
    }

    /// Removes the note durably, and leaves the directories.
    pub fn forget(&self) -> anyhow::Result<()> {
        let (disk, parent) = (disk::os(), disk::parent_of(&self.note));
        disk.remove_if_present(&self.note)
            .doing("remove", &self.note)?;
        Ok(disk.sync_dir(parent).doing("sync", parent)?)
    }

    /// Forgets it, and deletes its directory if that is the agent's own.
    pub fn discard(&self) -> anyhow::Result<()> {
        self.forget()?;
        if let Some(dir) = self.own_dir() {
            disk::if_present(std::fs::remove_dir_all(dir)).doing("remove", dir)?;
        }
        Ok(())
    }

    pub fn own_dir(&self) -> Option<&Path> {
        let dir = self.dirs.first()?;
        (*dir == self.note.with_extension("")).then_some(dir)
    }

    /// Its directories, as `dataDirs` and the tools take them.
    pub fn place(&self) -> String {
        let dirs: Vec<_> = self.dirs.iter().map(|dir| dir.to_string_lossy()).collect();
        format!("{:?}", dirs.join(","))
    }
}

/// Moves a memory channel's events to disk, and closes it. The result keeps its totals.
pub(super) fn spill(name: &str, memory: &Channel, state: &State) -> anyhow::Result<Channel> {
    let leftover = Leftover::note(state, name, None)?;
    let write = || {
        let disk = FileChannel::open_with(state.leftover_config(&leftover.dirs))?;
        transfer::move_at_once(memory, &disk)?;
        // The events are durable already.
        let _ = disk.close();
        anyhow::Ok(())
    };
    let totals = memory.stats();
    write().inspect_err(|_| drop(leftover.discard()))?;
    Ok(memory.clone().with_totals(&totals))
}

pub(super) fn absorb(leftover: &Leftover, from: &Channel, to: &Channel) -> anyhow::Result<()> {
    let cursor = format!("moved/{:x}", leftover.id);
    let events = from.stats().events;
    if events > 0 {
        let (name, place) = (&leftover.channel, leftover.place());
        info!(
            "channel {name}: moving {} from {place}",
            counted(events, "events")
        );
        transfer::move_durably(from, to, &cursor)?;
    }
    from.close()?;
    leftover.discard()?;
    let mut put = to.put()?;
    put.remove_cursor(cursor)?;
    Ok(put.submit().map(drop)?)
}

/// Warns of the events that a reload has left without a channel. Has `observer` show them, and
/// those that their channel could not open.
pub(super) fn report(channels: &OpenChannels, state: &State, observer: &Observer) {
    let unopened = channels.open.iter().flat_map(|it| &it.unopened);
    let mut unattended: Vec<_> = unopened.cloned().collect();
    for leftover in Leftover::all(state) {
        let name = &leftover.channel;
        if channels.get(name).is_some() {
            continue;
        }
        // Opening it would shut out `penstock take`, so it is only looked at.
        let inspector = Inspector::open(disk::os(), &leftover.dirs);
        let events = inspector.map(|inspector| inspector.ledger().queued().len());
        if matches!(events, Ok(0)) {
            let _ = leftover.forget();
            continue;
        }
        let events = events.map_or("some".into(), |events| events.to_string());
        warn!(
            "channel {name} was removed with {} kept in {}. A \
             channel of that name will deliver them, and `penstock take` reads them. To hear \
             no more of them, delete {:?}",
            counted(events, "undelivered events, which are"),
            leftover.place(),
            leftover.note
        );
        let error = None;
        unattended.push(Unattended { leftover, error });
    }
    observer.show_leftovers(unattended);
}
