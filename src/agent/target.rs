//! The channels that a plan wants, and what their directories and the manifest's hold.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::manifest::{ChannelKind, Contents, Entry, Files, Manifest, Survey};
use super::manifest_file::{ManifestFile, find_log, look_at};
use super::membership::Membership;
use super::status::Status;
use super::{Plan, State};
use crate::channel::{FileChannel, FileChannelConfig, record};
use crate::component::Role;
use crate::config::paths::resolved;
use crate::connectors::channel::ChannelConfig;
use crate::flume::import::Takeover;

/// The buffers of all file channels together, unless that leaves each too little.
const CHANNELS_MEMORY_BYTES: usize = 32 << 20;
const LEAST_CHANNEL_MEMORY_BYTES: usize = 1 << 20;

/// How a plan wants one channel.
#[derive(Clone)]
pub(super) struct Wanted {
    pub name: String,
    pub config: ChannelConfig,
    pub membership: Membership,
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
                membership: plan.memberships[name].clone(),
                takeover: plan.directories.takeover(name),
                old_cursor_file: plan.old_cursor_file(name),
                status: channel.status.clone(),
            });
        }
        all
    }

    /// Its entry in the manifest that follows `manifest`.
    pub fn entry(&self, state: &State, manifest: &Manifest) -> anyhow::Result<Entry> {
        let (kind, mut checkpoint_dir) = (self.config.kind(), None);
        let files = match (&self.config, manifest.channels.get(&self.name)) {
            (ChannelConfig::File(config), _) => {
                checkpoint_dir = config.checkpoint_dir.as_ref().map(|it| resolved(it).into());
                let (mut files, exists) = find_log(&*state.disk, &config.data_dirs);
                if exists? && files.id.is_none() {
                    let known = manifest.files().find(|it| it.overlap(&files));
                    files.id = known.and_then(|it| it.id);
                }
                files
            }
            (_, Some(known)) if known.kind != ChannelKind::File => known.files.clone(),
            (_, None) if self.old_cursor_file.exists() => {
                Files::at(std::slice::from_ref(&self.old_cursor_file))
            }
            _ => Files::at(&[state.cursor_file(&self.name)]),
        };
        Ok(Entry {
            kind,
            files,
            checkpoint_dir,
        })
    }

    /// If its checkpoint is of a log that it is leaving, an empty directory is no missing disk.
    pub fn open_log(
        &self,
        config: &FileChannelConfig,
        old: &Manifest,
    ) -> anyhow::Result<FileChannel> {
        let (mut plain, (files, _)) = (config.clone(), find_log(&*config.disk, &config.data_dirs));
        let dir = plain.checkpoint_dir.take().map(|it| resolved(&it).into());
        let is_left = |it: &Entry| it.checkpoint_dir == dir && it.files.id != files.id;
        if dir.is_some() && old.channels.values().any(is_left) {
            FileChannel::open_with(plain)?.close()?;
        }
        self.takeover.open(config.clone())
    }
}

/// A plan's channels, for another thread.
pub(super) struct Target {
    pub wanted: Vec<Wanted>,
    pub state: State,
    /// The channels that may be removed although they have events.
    may_wait: HashSet<String>,
}

impl Target {
    pub fn new(plan: &Plan, removable: &[String]) -> Self {
        let left_out = plan.left_out.iter();
        let left_out = left_out.filter_map(|it| it.name_as(Role::Channel).map(String::from));
        Self {
            wanted: Wanted::all(plan),
            state: plan.state.clone(),
            may_wait: left_out.chain(removable.to_vec()).collect(),
        }
    }

    /// Looks at whatever [`Manifest::compare`] needs. The channels that are `running` stay open.
    pub fn survey(&self, file: &ManifestFile, running: HashSet<String>) -> anyhow::Result<Survey> {
        let (state, manifest) = (&self.state, &file.manifest);
        let mut survey = Survey {
            running,
            may_wait: self.may_wait.clone(),
            home: manifest.home.clone().into(),
            is_copy: file.original.is_some(),
            ..Survey::default()
        };
        for one in &self.wanted {
            let entry = match manifest.channels.get(&one.name) {
                Some(known) if survey.running.contains(&one.name) => Ok(known.clone()),
                _ => one.entry(state, manifest),
            };
            let entry = entry.with_context(|| format!("channel {} cannot be opened", one.name))?;
            survey.wanted.insert(one.name.clone(), entry);
        }
        let mut logs: Vec<_> = manifest.backlogs.iter().map(|it| &it.log).collect();
        let (old, new) = (&manifest.channels, &survey.wanted);
        for (name, Entry { kind, files, .. }) in old.iter().chain(new) {
            if old.get(name).map(|it| &it.files) == new.get(name).map(|it| &it.files) {
                continue;
            } else if *kind == ChannelKind::File {
                logs.push(files);
            } else if let Some(cursors) = record::read_file(&*state.disk, &files.paths()[0])? {
                let contents = Contents {
                    cursors,
                    ..Contents::default()
                };
                survey.contents.insert(files.clone(), Ok(contents));
            }
        }
        for log in logs {
            let is_inside = |path| Path::new(path).starts_with(resolved(state.dir()));
            let is_named = new.values().any(|it| it.files.overlap(log));
            let contents = match &file.original {
                Some(original) if !is_named && !log.paths.iter().all(is_inside) => Err(format!(
                    "this state directory is a copy, and they belong to the agent of {original:?} \
                     for as long as that has its manifest"
                )),
                _ => look_at(state, log),
            };
            survey.contents.insert(log.clone(), contents);
            (survey.given_up).extend(state.is_given_up(log).then(|| log.clone()));
        }
        Ok(survey)
    }
}
