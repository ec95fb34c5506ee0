//! Which directories belong to which file channel.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use super::State;
use super::channels::{CHECKPOINT_DIR, DATA_DIRS};
use super::import::Takeover;
use super::state::{absolute, home};
use crate::channel::FileChannelConfig;
use crate::channel::inspect::Inspector;
use crate::config::Settings;
use crate::disk;

/// The directories that channels have claimed so far, each with its channel's name.
#[derive(Default)]
pub(super) struct Directories(HashMap<PathBuf, String>);

impl Directories {
    /// Gives a channel its default directory if it names none, and records an error if it shares one.
    pub(super) fn claim(
        &mut self,
        settings: &Settings,
        config: &mut FileChannelConfig,
        state: &State,
    ) {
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
                .0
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
            } else if holds_flume_log(dir) {
                settings.warn(
                    key,
                    format!("{dir:?} holds Flume's log files, whose events are not delivered"),
                    "let Flume drain any backlog first, then delete its `log-*` files",
                );
            }
        }
    }

    /// What opens the channel called `name`.
    pub(super) fn takeover(&self, _name: &str) -> Takeover {
        Takeover::default()
    }

    /// A message for each backlog in a default directory that no channel has claimed.
    pub(super) fn stranded(&self, state: &State) -> Vec<String> {
        let entries = std::fs::read_dir(state.channels_dir())
            .into_iter()
            .flatten()
            .flatten();
        let unclaimed = entries
            .map(|entry| entry.path())
            .filter(|dir| !self.0.contains_key(&resolved(dir)));
        let mut messages: Vec<_> = unclaimed
            .filter_map(|dir| {
                let events = undelivered_events(&dir).filter(|&events| events > 0)?;
                Some(format!(
                    "{dir:?} holds {events} undelivered events, and no channel uses it; \
                     name it in a channel's dataDirs, or read it with `penstock take`"
                ))
            })
            .collect();
        let flumes = home().join(".flume/file-channel/data");
        if flumes.is_dir()
            && self
                .0
                .keys()
                .any(|dir| dir.starts_with(resolved(&state.channels_dir())))
        {
            messages.push(format!("Flume's default channel in {flumes:?} is not read; let Flume drain any backlog there"));
        }
        messages
    }
}

fn holds_flume_log(dir: &Path) -> bool {
    let is_log = |name: &str| {
        name.strip_prefix("log-")
            .is_some_and(|n| n.parse::<u32>().is_ok())
    };
    let names = disk::os().list(dir).unwrap_or_default();
    names.iter().any(|name| name.to_str().is_some_and(is_log))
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

/// One spelling for each directory, whether or not it exists yet.
fn resolved(dir: &Path) -> PathBuf {
    absolute(dir)
        .components()
        .fold(PathBuf::new(), |mut path, part| {
            match part {
                Component::ParentDir => drop(path.pop()),
                _ => path.push(part),
            }
            path.canonicalize().unwrap_or(path)
        })
}
