//! The agent's own directory, for whatever its configuration gives no place.
//!
//! Many agents are called `a1`, so in the default directory they are kept apart by configuration file.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use anyhow::{Context as _, bail, ensure};

use super::manifest::Files;
use crate::channel::{Channel, Error, FileChannel, FileChannelConfig, Result};
use crate::component::resources;
use crate::config::paths::{absolute, home};
use crate::connectors::channel::encryption::{LEND_KEY, SideKeys};
use crate::disk::{self, Access, Context, Disk, Open};
use crate::ingest::SideChannel;

const SIDE_CHANNEL_MEMORY_BYTES: usize = 4 << 20;

/// Where an agent keeps its manifest, dead letters, unrouted events, memory channels' events and
/// cursors, and the file channels that name no directories.
#[derive(Clone, Debug)]
pub struct State {
    agent: String,
    dir: PathBuf,
    /// Whether the directory follows from the agent's name, so that a namesake may have it too.
    is_default: bool,
    /// The absolute paths of the configuration files, a line each.
    identity: Vec<u8>,
    pub(super) side_keys: SideKeys,
    pub(super) disk: Arc<dyn Disk>,
    pub(super) has_threads: bool,
}

impl State {
    /// The state of `agent` as configured by `files`: in `dir`, or else in `~/.penstock/AGENT`.
    pub fn new(agent: &str, dir: Option<&Path>, files: &[PathBuf]) -> Self {
        let default = || Self::default_parent().join(file_name(agent));
        let line = |file: &PathBuf| [absolute(file).as_os_str().as_bytes(), b"\n"].concat();
        Self {
            agent: file_name(agent),
            dir: dir.map_or_else(default, absolute),
            is_default: dir.is_none(),
            identity: files.iter().flat_map(line).collect(),
            side_keys: SideKeys::default(),
            disk: disk::os(),
            has_threads: true,
        }
    }

    /// Keeps other agents from this one's state, once that is found to be usable.
    pub(super) fn lock(&self, channel_dirs: &[&PathBuf]) -> anyhow::Result<disk::Lock> {
        self.expect_own_files(channel_dirs)?;
        let (disk, dir) = (&*self.disk, self.own_dir());
        let lock = || {
            disk.create_dirs(&dir, Access::Private)?;
            let (lock, probe) = (disk.lock(&dir)?, dir.join("probe"));
            disk.remove_if_present(&probe)?;
            match disk
                .open(&probe, Open::Create(Access::Private))
                .doing("create", &probe)
            {
                // A full disk must not keep the channels from draining.
                Err(error) if error.is_full() => {}
                created => drop((created?, disk.remove(&probe))),
            }
            disk.sync_ancestors(&dir)?;
            disk.sync_dir(&dir)?;
            anyhow::Ok(lock)
        };
        match lock() {
            Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::WouldBlock) => {
                bail!("another agent is using {dir:?}; give each agent on this machine its own --state-dir")
            }
            locked => locked.with_context(|| {
                let dir = &self.dir;
                format!("cannot use the state directory {dir:?}; give --state-dir one that this user can write to")
            }),
        }
    }

    /// Root could write among another user's files, who could not then read what it wrote.
    fn expect_own_files(&self, channel_dirs: &[&PathBuf]) -> anyhow::Result<()> {
        let owner = |path: &Path| Some(path.metadata().ok()?.uid());
        let entries = self.dir.read_dir().into_iter().flatten().flatten();
        let has_run_here = entries.map(|it| owner(&it.path())).any(|it| it == Some(0));
        // Up to the state directory, or to the home directory that it would be made in.
        let levels = if has_run_here {
            2
        } else {
            3 + 2 * usize::from(self.is_default)
        };
        let own = self.own_dir();
        let state = own.ancestors().take(levels).find(|it| it.exists());
        let stamps = channel_dirs.iter().map(|it| it.join("penstock.id"));
        let paths = stamps.chain(state.map(PathBuf::from));
        for path in paths.filter(|_| rustix::process::geteuid().is_root()) {
            if let Some(user @ 1..) = owner(&path) {
                bail!(
                    "{path:?} belongs to user {user}, who could not use what root writes there: run \
                     the agent as that user, with `sudo -u '#{user}'`, or give it directories of its own"
                );
            }
        }
        Ok(())
    }

    /// What it shares with no other agent.
    pub(super) fn own_dir(&self) -> PathBuf {
        self.dir.join("agents").join(match self.is_default {
            true => format!("{}-{:08x}", self.agent, self.owner()),
            false => self.agent.clone(),
        })
    }

    pub(super) fn is_given_up(&self, log: &Files) -> bool {
        (self.disk.metadata(&self.own_dir().join(log.marker()))).is_ok()
    }

    pub(super) fn cursor_file(&self, channel: &str) -> PathBuf {
        self.own_dir()
            .join(format!("cursors-{}", file_name(channel)))
    }

    pub(super) fn put_on_disk(&self, config: &mut FileChannelConfig) {
        (config.disk, config.background_thread) = (self.disk.clone(), self.has_threads);
        fit_file_limit(config);
    }

    /// Where agents keep their state unless they are told otherwise.
    pub(super) fn default_parent() -> PathBuf {
        home().join(".penstock")
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    /// The configuration files.
    pub(super) fn files(&self) -> impl Iterator<Item = &OsStr> {
        let lines = self.identity.split(|&byte| byte == b'\n');
        lines.filter(|line| !line.is_empty()).map(OsStr::from_bytes)
    }

    /// The default data directory of a file channel.
    pub(super) fn channel_dir(&self, channel: &str) -> PathBuf {
        self.channels_dir().join(file_name(channel))
    }

    /// Agents that share this directory can take turns in a default data directory, which is open
    /// with `events`. Fails if those are another's, unless its configuration file or its
    /// directory in `agents` has been moved.
    pub(super) fn claim_channel_dir(&self, channel: &str, events: u64) -> anyhow::Result<()> {
        let (path, own) = (self.channel_dir(channel).join("owner"), self.own_dir());
        let mut owner = [own.file_name().unwrap_or_default().as_bytes(), b"\n"].concat();
        owner.extend(self.identity.iter().filter(|_| self.is_default));
        let last = std::fs::read(&path).ok();
        if last.as_ref() == Some(&owner) {
            return Ok(());
        }
        let agents = self.dir.join("agents");
        let exists = |name: &[u8]| agents.join(OsStr::from_bytes(name)).exists();
        let is_present = last.is_some_and(|it| it.split(|&it| it == b'\n').all(exists));
        ensure!(
            events == 0 || !is_present,
            "it holds events of the agent that {path:?} names. Give this one `dataDirs` or a \
             --state-dir of its own; or, to have it deliver them, delete that file"
        );
        match self
            .disk
            .replace(&path, &owner, Access::Private)
            .doing("write", &path)
        {
            Err(error) if !error.is_full() => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub(super) fn channels_dir(&self) -> PathBuf {
        self.dir.join("channels")
    }

    /// An earlier release named a cursor file after what the channel's sources read.
    pub(super) fn old_cursor_file(&self, channel: &str, inputs: &[u64]) -> PathBuf {
        let mut hash = crc32fast::Hasher::new();
        if self.is_default {
            hash.update(&self.identity);
        }
        inputs
            .iter()
            .for_each(|input| hash.update(&input.to_le_bytes()));
        self.dir
            .join("cursors")
            .join(format!("{}-{:08x}", file_name(channel), hash.finalize()))
    }

    /// What tells this agent from a namesake.
    pub(super) fn owner(&self) -> u32 {
        crc32fast::hash(if self.is_default { &self.identity } else { &[] })
    }

    /// How to open a channel in `dirs` that takes whatever another channel held.
    pub(super) fn backlog_config(&self, dirs: &[PathBuf]) -> FileChannelConfig {
        let mut config = side_channel_config(Path::new(""), &self.side_keys);
        config.data_dirs = dirs.into();
        self.put_on_disk(&mut config);
        config
    }

    /// The channel for `dead-letters` or for `unrouted` events. `on_open` learns where it is, and
    /// gives the handle to use.
    pub(super) fn side_channel(
        &self,
        name: &'static str,
        on_open: impl Fn(&Path, Channel) -> Channel + Send + Sync + 'static,
    ) -> SideChannel {
        let state = self.clone();
        let open = move |create: bool| {
            let mut locked = None;
            for dir in state.side_channel_dirs(name, create)? {
                if !create && !dir.exists() {
                    return Ok(None);
                }
                match FileChannel::open_with(side_channel_config(&dir, &state.side_keys))
                    .map(Channel::from)
                {
                    Ok(channel) => return Ok(Some(on_open(&dir, channel))),
                    Err(error @ Error::Locked(_)) => locked = Some(error),
                    Err(error) => return Err(error),
                }
            }
            locked.filter(|_| create).map_or(Ok(None), Err)
        };
        let advice = Once::new();
        SideChannel::new(move |create| {
            open(create).inspect_err(|error| {
                let remedy = match error {
                    Error::MissingKey { .. } => LEND_KEY,
                    _ => "give --state-dir a directory that this user can write to",
                };
                advice.call_once(|| {
                    tracing::error!("the channel `{name}` cannot be opened: {error}; {remedy}")
                })
            })
        })
    }

    /// Where sinks remember their unfinished files. With no events, it needs no keys.
    pub(super) fn open_files(&self) -> SideChannel {
        let state = Self {
            side_keys: SideKeys::default(),
            ..self.clone()
        };
        state.side_channel("open-files", |_, channel| channel)
    }

    /// The side channel that an earlier run has left, if any.
    pub(super) fn existing_side_channel(&self, name: &str) -> Option<FileChannelConfig> {
        let dir = self.side_channel_dirs(name, false).ok()?.next()?;
        dir.exists()
            .then(|| side_channel_config(&dir, &self.side_keys))
    }

    /// Where a side channel goes, in order of preference.
    fn side_channel_dirs(&self, name: &str, claim: bool) -> Result<impl Iterator<Item = PathBuf>> {
        let apart = format!("{name}-{:08x}", crc32fast::hash(&self.identity));
        let is_owner = !self.is_default || self.is_owner(claim)?;
        let plain = is_owner.then(|| self.dir.join(name));
        Ok(plain.into_iter().chain([self.dir.join(apart)]))
    }

    /// Whether this configuration was the first to need a side channel here. With `claim`, it
    /// becomes that if none was.
    fn is_owner(&self, claim: bool) -> Result<bool> {
        let path = self.dir.join("owner");
        if claim && !path.exists() {
            disk::os()
                .create_dirs(&self.dir, Access::Private)
                .doing("create", &self.dir)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.dir).doing("write", &path)?;
            file.write_all(&self.identity)
                .and_then(|()| file.as_file().sync_all())
                .doing("write", &path)?;
            // If another agent was quicker, the file says so.
            let _ = file.persist_noclobber(&path);
        }
        Ok(std::fs::read(&path).is_ok_and(|owner| owner == self.identity))
    }

    /// Does `work` for all `items` at once, unless it has no threads.
    pub(super) fn side_by_side<T: Sync, R: Send>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> R + Sync,
    ) -> Vec<R> {
        match self.has_threads {
            true => crate::threads::side_by_side(items, work),
            false => items.iter().map(work).collect(),
        }
    }
}

fn side_channel_config(dir: &Path, keys: &SideKeys) -> FileChannelConfig {
    let mut config = FileChannelConfig::new(dir);
    config.limits.capacity = u64::MAX;
    fit_file_limit(&mut config);
    // It must take whatever the other channels could not.
    config.limits.transaction_capacity = usize::MAX;
    config.limits.max_event_bytes = crate::Limits::TRANSACTION_BYTES;
    config.memory_bytes = SIDE_CHANNEL_MEMORY_BYTES;
    keys.apply(&mut config);
    config
}

/// A segment over `ulimit -f` could never be created.
fn fit_file_limit(config: &mut FileChannelConfig) {
    config.max_file_size = config.max_file_size.min(resources::max_file_bytes());
}

/// A component's name as one part of a path, different for different names.
fn file_name(name: &str) -> String {
    name.replace('%', "%25")
        .replace('/', "%2F")
        .replace('.', "%2E")
        .replace(',', "%2C")
        .replace('\0', "%00")
}
