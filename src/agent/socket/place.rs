//! Finding a channel by its name, and the agents that may hold it.
//!
//! An agent's manifest says where its channels are, whether it runs or not. So this talks to no
//! process, and needs no configuration.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::bail;

use super::listing::{About, Running, Wanted, entries};
use crate::agent::manifest::{ChannelKind, Manifest};
use crate::agent::manifest_file::ManifestFile;
use crate::agent::metrics::{Kind, Overview, conceal};
use crate::agent::side_channels::KINDS;
use crate::agent::{Plan, State};
use crate::channel::inspect::Inspector;
use crate::channel::{Encryption, FileChannelConfig, Key};
use crate::config::paths::resolved;
use crate::connectors::channel::ChannelConfig;
use crate::disk;

/// Where a channel is.
#[derive(Clone, Default)]
pub struct Place {
    /// Its data directories. None if it is in memory or in Kafka.
    pub dirs: Vec<PathBuf>,
    /// The logs whose events it delivers before its own, the oldest first.
    pub backlogs: Vec<Vec<PathBuf>>,
    /// How its agent's configuration would open it, if that was given.
    pub configured: Option<FileChannelConfig>,
    /// The keys in that configuration.
    pub keys: Vec<Key>,
    named: Option<Named>,
    /// Where an agent may be listed, besides the usual run directories.
    state_dir: Option<PathBuf>,
}

#[derive(Clone)]
struct Named {
    channel: String,
    agent: String,
    /// The agent's own directory.
    home: PathBuf,
}

impl Place {
    /// The channel in these directories.
    pub fn at(dirs: Vec<PathBuf>, state_dir: Option<PathBuf>) -> Self {
        Self {
            dirs,
            state_dir,
            ..Self::default()
        }
    }

    /// The channel called `name` among the `wanted` agents: those that run, or else those that have
    /// run. `plans` are those of `wanted.files`.
    pub fn find(name: &str, wanted: &Wanted, plans: &[Plan]) -> anyhow::Result<Option<Self>> {
        let of_running = |running: &Running| {
            let (about, is_planned) = (&running.about, running.about.has_channel(name));
            let plan = plans.iter().find(|it| it.agent() == about.agent);
            let place = Self::of(name, &about.agent, about.home.as_ref(), plan, is_planned)?;
            Some((running.is_own(), place))
        };
        let (own, foreign): (Vec<_>, Vec<_>) =
            (wanted.find().iter().filter_map(of_running)).partition(|it| it.0);
        let mut found: Vec<_> = own.into_iter().map(|it| it.1).collect();
        if found.is_empty() {
            // Events must not go to whoever has chosen the same name.
            if let Some((_, place)) = foreign.first() {
                bail!("{place} is another user's: run this as that user, with `sudo -u`");
            }
            found = Self::of_stopped(name, wanted, plans);
        }
        if found.len() > 1 {
            let homes = found.iter().flat_map(|it| &it.named);
            let homes = Vec::from_iter(homes.map(|it| format!("{} in {:?}", it.agent, it.home)));
            bail!(
                "several agents have a channel `{name}` ({}); choose one with -f, --name or --state-dir",
                homes.join(", ")
            );
        }
        Ok(found.pop())
    }

    fn of_stopped(name: &str, wanted: &Wanted, plans: &[Plan]) -> Vec<Self> {
        if !plans.is_empty() {
            let of_plan =
                |it: &Plan| Self::of(name, it.agent(), &it.state.own_dir(), Some(it), false);
            return plans.iter().filter_map(of_plan).collect();
        }
        let state_dirs = match &wanted.state_dir {
            Some(dir) => vec![dir.clone()],
            None => entries(&State::default_parent(), "").collect(),
        };
        let homes = state_dirs
            .iter()
            .flat_map(|it| entries(&it.join("agents"), ""));
        let of_home = |home: PathBuf| {
            let agent = name_and_owner(&home)?.0;
            let fits = wanted.name.as_ref().is_none_or(|it| it == agent);
            Self::of(name, agent, &home, None, false).filter(|_| fits)
        };
        homes.filter_map(of_home).collect()
    }

    /// The channel `name` of a running agent.
    pub fn in_agent(name: &str, running: &Running) -> Option<Self> {
        let about = &running.about;
        Self::of(name, &about.agent, about.home.as_ref(), None, true)
    }

    fn of(
        name: &str,
        agent: &str,
        home: &Path,
        plan: Option<&Plan>,
        is_known: bool,
    ) -> Option<Self> {
        let home = resolved(home);
        let mut place = Self {
            state_dir: home.ancestors().nth(2).map(PathBuf::from),
            named: Some(Named {
                channel: name.into(),
                agent: agent.into(),
                home,
            }),
            ..Self::default()
        };
        let planned = plan.and_then(|it| it.channels.iter().find(|it| it.name == name));
        place.configured = match planned.map(|it| &it.plan) {
            Some(ChannelConfig::File(config)) => Some(config.clone()),
            _ => None,
        };
        let mut place = place.with_keys_of(plan);
        (place.refresh() || is_known || planned.is_some()).then_some(place)
    }

    /// Looks again where a channel of that name is, and says whether there is one.
    pub(super) fn refresh(&mut self) -> bool {
        let Some(Named { channel, home, .. }) = &self.named else {
            return true;
        };
        let manifest = manifest(home);
        let backlogs = manifest.backlogs.iter().filter(|it| it.channel == *channel);
        self.backlogs = backlogs.map(|it| it.log.paths()).collect();
        let configured = self.configured.iter().flat_map(|it| &it.data_dirs);
        let configured: Vec<_> = configured.cloned().collect();
        let exists =
            |dirs: &[PathBuf]| Inspector::finds_channel(&*disk::os(), dirs).unwrap_or(false);
        let dirs = match manifest.channels.get(channel) {
            // It may have been moved by hand.
            _ if !configured.is_empty() && exists(&configured) => Some(configured),
            Some(entry) if entry.kind == ChannelKind::File => Some(entry.files.paths()),
            Some(_) => Some(Vec::new()),
            None if !configured.is_empty() => Some(configured),
            None => side_channel_dir(home, channel).map(|dir| vec![dir]),
        };
        let is_found = dirs.is_some() || !self.backlogs.is_empty();
        self.dirs = dirs.unwrap_or_default();
        is_found
    }

    /// The same, with every key that `plans` have.
    #[must_use]
    pub fn with_keys_of<'a>(mut self, plans: impl IntoIterator<Item = &'a Plan>) -> Self {
        for plan in plans {
            let config = plan.state.backlog_config(&[]);
            self.keys.extend(config.keys);
            if let Encryption::With(key) = config.encryption {
                self.keys.push(key);
            }
        }
        self
    }

    /// Whether both have the same directories.
    pub fn is_at(&self, other: &Self) -> bool {
        let dirs = other.resolved_dirs();
        self.resolved_dirs().iter().any(|it| dirs.contains(it))
    }

    /// Whether it was found by its name.
    pub fn is_named(&self) -> bool {
        self.named.is_some()
    }

    /// One of its logs, as a channel of its own.
    #[must_use]
    pub fn only(&self, dirs: Vec<PathBuf>) -> Self {
        Self {
            keys: self.keys.clone(),
            ..Self::at(dirs, self.state_dir.clone())
        }
    }

    pub(super) fn resolved_dirs(&self) -> Vec<PathBuf> {
        self.dirs.iter().map(|it| resolved(it)).collect()
    }

    /// Its name in `holder`, if that is the agent where it was found.
    pub(super) fn name_in(&self, holder: &Running) -> Option<&str> {
        let named = self.named.as_ref()?;
        (named.home == Path::new(&holder.about.home)).then_some(&named.channel)
    }

    /// This user's running agents that hold it, or may be about to.
    pub fn agents(&self) -> Vec<Running> {
        let (dirs, mut agents) = (
            self.resolved_dirs(),
            Running::agents(self.state_dir.as_deref()),
        );
        agents.retain(|agent| {
            let claims = || {
                agent
                    .about
                    .claimed_dirs()
                    .iter()
                    .any(|it| dirs.contains(it))
            };
            agent.is_own() && (self.name_in(agent).is_some() || claims())
        });
        agents
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.named {
            Some(it) => write!(f, "channel {} of agent {}", it.channel, it.agent),
            None => {
                let dirs = Vec::from_iter(self.dirs.iter().map(|it| it.as_os_str()));
                write!(f, "{:?}", dirs.join(",".as_ref()))
            }
        }
    }
}

impl About {
    fn has_channel(&self, name: &str) -> bool {
        self.channels.iter().any(|it| it == name)
    }

    /// The directories that the agent has open, or may open.
    pub(super) fn claimed_dirs(&self) -> Vec<PathBuf> {
        let home = Path::new(&self.home);
        if !home.is_absolute() {
            return Vec::new();
        }
        let side = KINDS.iter().filter_map(|it| side_channel_dir(home, it.0));
        let mut dirs: Vec<_> = self.dirs.iter().map(PathBuf::from).chain(side).collect();
        dirs.extend(manifest(home).files().flat_map(|it| it.paths()));
        dirs
    }
}

impl Running {
    /// Asks it how it is doing. `None` if it has stopped meanwhile.
    pub fn overview(&self) -> anyhow::Result<Option<Overview>> {
        let (mut overview, home) = (self.ask_overview()?, Path::new(&self.about.home));
        if let Some(overview) = overview.as_mut().filter(|_| home.is_absolute()) {
            add_directories(overview, home, None);
        }
        Ok(overview)
    }
}

/// A damaged one is for the agent to report.
fn manifest(home: &Path) -> Manifest {
    ManifestFile::read_at(&*disk::os(), home).map_or_else(|_| Manifest::default(), |it| it.manifest)
}

/// The two parts of the name that [`State::own_dir`] gives.
fn name_and_owner(home: &Path) -> Option<(&str, Option<u32>)> {
    let name = home.file_name()?.to_str()?;
    let parts = name.rsplit_once('-').filter(|(_, owner)| owner.len() == 8);
    let parts = parts.and_then(|(name, it)| Some((name, u32::from_str_radix(it, 16).ok()?)));
    Some(parts.map_or((name, None), |(name, owner)| (name, Some(owner))))
}

/// Namesakes share a state directory, where the plain name is for the one that the file `owner` names.
fn side_channel_dir(home: &Path, name: &str) -> Option<PathBuf> {
    KINDS.iter().find(|it| it.0 == name)?;
    let state_dir = home.ancestors().nth(2)?;
    let first = || {
        Some(crc32fast::hash(
            &disk::os().read(&state_dir.join("owner"), 1 << 20).ok()?,
        ))
    };
    let dir = match name_and_owner(home)?.1 {
        Some(owner) if first() != Some(owner) => state_dir.join(format!("{name}-{owner:08x}")),
        _ => state_dir.join(name),
    };
    dir.exists().then(|| resolved(&dir))
}

/// Says where the channels are, of the agent whose own directory is `home`.
pub(in crate::agent) fn add_directories(overview: &mut Overview, home: &Path, plan: Option<&Plan>) {
    let manifest = manifest(&resolved(home));
    for part in &mut overview.components {
        let dirs = match manifest.channels.get(&part.name) {
            _ if part.kind.is_side_channel() => Vec::from_iter(side_channel_dir(home, &part.name)),
            _ if part.kind != Kind::Channel => continue,
            Some(entry) if entry.kind == ChannelKind::File => entry.files.paths(),
            None if plan.is_some() => Place::of(&part.name, "", home, plan, true)
                .map_or(Vec::new(), |it| it.resolved_dirs()),
            _ => continue,
        };
        part.directories = dirs
            .iter()
            .map(|it| conceal(&it.to_string_lossy()))
            .collect();
    }
}
