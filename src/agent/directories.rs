//! Which directories belong to which file channel.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::State;
use super::manifest::Manifest;
use crate::channel::FileChannelConfig;
use crate::channel::inspect::Inspector;
use crate::config::Settings;
use crate::config::paths::{home, resolved};
use crate::connectors::channel::{BACKUP_CHECKPOINT_DIR, CHECKPOINT_DIR, DATA_DIRS};
use crate::disk;
use crate::flume::file_channel::LogFile;
use crate::flume::import::{DefaultDirs, Takeover};
use crate::flume::key_store::KeyStore;
use crate::wording::counted;

/// The directories that channels have claimed so far.
#[derive(Default)]
pub(super) struct Directories {
    /// Each with its channel's name.
    pub owners: HashMap<PathBuf, String>,
    takeovers: Vec<Takeover>,
}

impl Directories {
    /// Gives a channel its default directory if it names none, and records an error if it shares one.
    pub(super) fn claim(
        &mut self,
        settings: &Settings,
        config: &mut FileChannelConfig,
        state: &State,
    ) {
        self.takeovers.push(takeover_of(settings, config));
        if config.data_dirs.is_empty() {
            config.data_dirs.push(state.channel_dir(settings.name()));
        }
        let data_dirs = config
            .data_dirs
            .iter()
            .map(|dir| (DATA_DIRS.declaration.name, dir));
        let checkpoint_dir = config
            .checkpoint_dir
            .iter()
            .map(|dir| (CHECKPOINT_DIR.declaration.name, dir));
        for (key, dir) in data_dirs.chain(checkpoint_dir) {
            let owner = self
                .owners
                .entry(resolved(dir))
                .or_insert_with(|| settings.name().into());
            if owner != settings.name() {
                settings.error(
                    key,
                    format!("the channel `{owner}` uses this directory too"),
                    "give each channel directories of its own",
                );
            } else if dir.exists() && !dir.is_dir() {
                settings.warn(
                    key,
                    format!("{dir:?} is not a directory on this machine"),
                    "correct the path",
                );
            }
        }
    }

    /// What opens the channel called `name`.
    pub(super) fn takeover(&self, name: &str) -> Takeover {
        let takeover = self.takeovers.iter().find(|known| known.name == name);
        let mut takeover = takeover.cloned().unwrap_or_default();
        if self.candidates().next().is_none() || self.ambiguity().is_some() {
            takeover.default_dirs = None;
        }
        takeover
    }

    /// The channels that Flume's default directory may belong to, unless one names it.
    fn candidates(&self) -> impl Iterator<Item = (&str, &DefaultDirs)> {
        let takeovers = self.takeovers.iter();
        let all = takeovers.filter_map(|it| Some((it.name.as_str(), it.default_dirs.as_ref()?)));
        // It is the same directory for all of them, and resolving it takes many calls.
        let is_named = (all.clone().next())
            .is_some_and(|(_, dirs)| self.owners.contains_key(&resolved(&dirs.data())));
        all.filter(move |_| !is_named)
    }

    /// The [candidates](Self::candidates) and that directory, if nothing says which of them Flume ran.
    fn ambiguity(&self) -> Option<(Vec<&str>, PathBuf)> {
        let (names, dirs): (Vec<_>, Vec<_>) = self.candidates().unzip();
        (names.len() > 1 && !dirs[0].has_heir(&*disk::os())).then(|| (names, dirs[0].data()))
    }

    /// A message for each backlog in a default directory that no channel has claimed.
    pub(super) fn stranded(&self, state: &State, manifest: &Manifest) -> Vec<String> {
        let list = |dir: PathBuf| {
            dir.read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|it| it.path())
        };
        // An agent that was renamed has left what it had saved from memory.
        let saved = list(state.dir().join("agents")).flat_map(list);
        // These are in use, or are reported with their channel's name.
        let known: Vec<_> = manifest.files().flat_map(|it| it.paths()).collect();
        let unclaimed = list(state.channels_dir()).chain(saved);
        let unclaimed = unclaimed.filter(|dir| !known.contains(&resolved(dir)));
        let mut messages: Vec<_> = unclaimed
            .filter_map(|dir| {
                let events = undelivered_events(&dir).filter(|&events| events > 0)?;
                let events = counted(events, "undelivered event", "undelivered events");
                Some(format!(
                    "{dir:?} holds {events}, and no channel uses it; \
                     name it in a channel's dataDirs, or read it with `penstock take`"
                ))
            })
            .collect();
        if let Some((names, dir)) = self.ambiguity()
            && LogFile::list(&*disk::os(), std::slice::from_ref(&dir))
                .is_ok_and(|logs| !logs.is_empty())
        {
            messages.push(format!(
                "Flume's logs in {dir:?} are not imported, since they could be those of any of the \
                 channels {names:?}; name that directory in the dataDirs of the right one"
            ));
        }
        messages
    }
}

/// Where Flume keeps the files of a channel with these settings.
fn takeover_of(settings: &Settings, config: &FileChannelConfig) -> Takeover {
    let home = settings
        .global("user.home", "HOME")
        .map_or_else(home, PathBuf::from);
    let default = DefaultDirs::under(&home);
    let checkpoint_dir = (config.checkpoint_dir.clone()).unwrap_or_else(|| default.checkpoint());
    let backup_dir = settings.get(BACKUP_CHECKPOINT_DIR);
    Takeover {
        name: settings.name().into(),
        checkpoint_dirs: [checkpoint_dir].into_iter().chain(backup_dir).collect(),
        key_store: KeyStore::configure(settings),
        default_dirs: config.data_dirs.is_empty().then_some(default),
    }
}

fn undelivered_events(dir: &Path) -> Option<u64> {
    Some(
        Inspector::open(disk::os(), &[dir.into()])
            .ok()?
            .ledger()
            .queued()
            .len(),
    )
}
