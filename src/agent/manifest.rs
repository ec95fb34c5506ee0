//! The record of where an agent's events and cursors are, and what a plan changes in it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::channel::view::Origin;
use crate::channel::{Cursors, Seq, record};
use crate::config::paths::resolved;
pub(super) use crate::connectors::channel::ChannelKind;
use crate::connectors::channel::encryption::LEND_KEY;
use crate::ingest::SavedCursors;
use crate::wal::LogId;
use crate::wording::counted;

pub(super) const MARKER: &str = "give-up-";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The directory that it was written in.
    pub home: OsString,
    pub channels: BTreeMap<String, Entry>,
    /// Oldest first.
    pub backlogs: Vec<Backlog>,
    pub sources: BTreeMap<String, SourceEntry>,
}

/// Where a channel puts its events.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub kind: ChannelKind,
    pub files: Files,
    pub checkpoint_dir: Option<OsString>,
}

/// A log's data directories, or else one cursor file.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Files {
    /// `None` if no log is known to be there.
    pub id: Option<LogId>,
    pub paths: Vec<OsString>,
}

/// Events that the channel of some name is to deliver before its own.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Backlog {
    pub channel: String,
    pub log: Files,
    /// Set once the channel has returned to this log, and puts newer events into it.
    pub end: Option<Seq>,
    pub origin: Option<Origin>,
}

/// The log of a removed channel, which waits for the next channel of that name.
#[derive(Clone, PartialEq)]
pub(super) struct Leftover {
    pub channel: String,
    pub log: Files,
}

/// A source's current stream cursors are those in its `channels` and those that are `saved`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SourceEntry {
    /// `None` stands for any, until the source first runs with this manifest.
    pub channels: Option<BTreeSet<String>>,
    pub saved: SavedCursors,
}

/// What a log or a cursor file holds.
#[derive(Default)]
pub(super) struct Contents {
    pub events: u64,
    pub next_seq: Seq,
    pub cursors: Cursors,
    pub missing_key: Option<String>,
}

/// What a plan wants, and what is on disk.
#[derive(Default)]
pub(super) struct Survey {
    /// With the id of the log that each finds in its directories.
    pub wanted: BTreeMap<String, Entry>,
    /// Of all files, but those that a channel keeps using and that hold no backlog.
    pub contents: HashMap<Files, Result<Contents, String>>,
    pub given_up: HashSet<Files>,
    /// The removed channels whose backlogs may wait for them to return.
    pub may_wait: HashSet<String>,
    /// The channels that stay open, with their backlogs.
    pub running: HashSet<String>,
    /// Where the markers go that give backlogs up.
    pub home: PathBuf,
    pub is_copy: bool,
}

impl Files {
    pub fn at(paths: &[PathBuf]) -> Self {
        let paths = paths.iter().map(|it| resolved(it).into()).collect();
        Self { id: None, paths }
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.paths.iter().map(PathBuf::from).collect()
    }

    pub fn overlap(&self, other: &Self) -> bool {
        self.paths.iter().any(|path| other.paths.contains(path))
    }

    /// As `dataDirs` and the tools take them.
    pub fn place(&self) -> String {
        format!("{:?}", self.paths.join(",".as_ref()))
    }

    /// The name of the file with which an operator gives their events up.
    pub fn marker(&self) -> String {
        format!("{MARKER}{:08x}", crc32fast::hash(&record::serialize(self)))
    }
}

impl Backlog {
    pub fn new(channel: &str, log: Files) -> Self {
        Self {
            channel: channel.into(),
            log,
            end: None,
            origin: None,
        }
    }
}

impl SourceEntry {
    pub fn is_current_in(&self, channel: &str) -> bool {
        (self.channels.as_ref()).is_none_or(|all| all.contains(channel))
    }
}

impl Manifest {
    pub fn files(&self) -> impl Iterator<Item = &Files> {
        let current = self.channels.values().map(|it| &it.files);
        current.chain(self.backlogs.iter().map(|it| &it.log))
    }

    /// Saves the stream cursors of files that `channel` is leaving. Any that its next files have
    /// are stale.
    pub fn save_cursors(&mut self, channel: &str, cursors: &Cursors) {
        for (source, cursors) in SavedCursors::in_channel(channel, cursors) {
            let entry = self.sources.entry(source).or_default();
            if entry.is_current_in(channel) {
                entry.saved.merge(cursors);
            }
        }
        for channels in self.sources.values_mut().flat_map(|it| &mut it.channels) {
            channels.remove(channel);
        }
    }

    /// The manifest under the surveyed plan, and all cursors of the files that channels leave. Fails
    /// if that would forget events.
    pub fn compare(&self, survey: &Survey) -> anyhow::Result<(Self, HashMap<String, Cursors>)> {
        let (mut next, mut left) = (self.clone(), HashMap::new());
        (next.channels, next.backlogs) = (survey.wanted.clone(), Vec::new());
        let mut backlogs: Vec<_> = self.backlogs.iter().map(|it| (it.clone(), false)).collect();
        for (name, Entry { kind, files, .. }) in &self.channels {
            let user = self.next_user(files, survey);
            if *kind == ChannelKind::File {
                backlogs.push((Backlog::new(name, files.clone()), true));
            }
            if user.is_none_or(|(user, _)| user != name) {
                let contents = survey.look(user.map_or(files, |(_, files)| files));
                let cursors = contents.map(|it| it.cursors.clone()).unwrap_or_default();
                next.save_cursors(name, &cursors);
                left.insert(name.clone(), cursors);
            }
        }
        for (mut backlog, is_new) in backlogs.into_iter().rev() {
            let is_followed = next.backlogs.iter().any(|it| it.channel == backlog.channel);
            let Some((user, files)) = self.next_user(&backlog.log, survey) else {
                if survey.must_keep(&backlog, is_new)? {
                    next.backlogs.insert(0, backlog);
                }
                continue;
            };
            let next_seq = |files| survey.look(files).ok().map(|it| it.next_seq);
            if !files.overlap(&backlog.log)
                && next_seq(&backlog.log) > next_seq(files)
                && !survey.given_up.contains(&backlog.log)
            {
                let problem = format!("{} is only an older copy of that", files.place());
                return Err(survey.refusal(&backlog, &problem, "copy it again"));
            }
            // Otherwise its events are simply the first of the channel that uses these files.
            if *user == backlog.channel && is_followed {
                (backlog.end, backlog.log) = (backlog.end.or(next_seq(files)), files.clone());
                next.backlogs.insert(0, backlog);
            }
        }
        Ok((next, left))
    }

    /// The wanted channel that has these files, where they were or where they were moved to.
    fn next_user<'a>(&self, old: &Files, survey: &'a Survey) -> Option<(&'a String, &'a Files)> {
        let mut wanted = survey.wanted.iter().map(|(name, it)| (name, &it.files));
        let is_same = |it: &Files| it.id == old.id || old.id.is_none() && it.id.is_some();
        let is_new = |it: &Files| self.files().all(|known| !known.overlap(it));
        let is_missing = matches!(survey.contents.get(old), Some(Err(_)));
        let is_there = |it: &Files| it.overlap(old) && (it.id.is_some() || !is_missing);
        (wanted.clone().find(|(_, it)| is_same(it) && is_there(it)))
            .or_else(|| wanted.find(|(_, it)| old.id.is_some() && is_same(it) && is_new(it)))
    }
}

impl Survey {
    fn look(&self, files: &Files) -> Result<&Contents, &str> {
        let contents = self.contents.get(files).ok_or("it was not looked at")?;
        contents.as_ref().map_err(String::as_str)
    }

    /// Whether a backlog in files that no wanted channel has stays in the manifest.
    fn must_keep(&self, backlog: &Backlog, is_new: bool) -> anyhow::Result<bool> {
        let Backlog { channel, log, .. } = backlog;
        let is_wanted = self.wanted.contains_key(channel);
        let is_covered = self.wanted.values().any(|it| it.files.overlap(log));
        match self.look(log) {
            _ if self.given_up.contains(log) && !self.running.contains(channel) => Ok(false),
            Err(_) if self.running.contains(channel) => Ok(true),
            Err(_) if !is_new && !is_wanted && !is_covered && !self.is_copy => Ok(true),
            Err(error) => Err(self.refusal(backlog, error, "mount or restore it")),
            Ok(found) if is_wanted => match &found.missing_key {
                Some(error) => Err(self.refusal(backlog, error, LEND_KEY)),
                None => Ok(true),
            },
            Ok(found) if found.events > 0 && is_new && !self.may_wait.contains(channel) => {
                let events = counted(found.events, "undelivered event", "undelivered events");
                let problem = format!("the configuration has no such channel for {events}");
                let remedy = "put the channel back, name that place in another channel's dataDirs, \
                    or empty it with `penstock take`";
                Err(self.refusal(backlog, &problem, remedy))
            }
            Ok(found) => Ok(found.events > 0),
        }
    }

    fn refusal(&self, backlog: &Backlog, problem: &str, remedy: &str) -> anyhow::Error {
        let (channel, place) = (&backlog.channel, backlog.log.place());
        let marker = self.home.join(backlog.log.marker());
        anyhow::anyhow!(
            "channel {channel} kept its events in {place}, but {problem}. To keep them, {remedy}. \
             To give them up, create the file {marker:?}"
        )
    }
}
