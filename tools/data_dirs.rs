//! The `CHANNEL` argument of the commands that work on a channel: its directories, or its name.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{bail, ensure};
use clap::builder::Resettable;
use penstock::channel::Key;
use penstock::channel::inspect::Inspector;
use penstock::internal::agent::socket::Place;
use penstock::internal::flume::import;
use penstock::{FileChannelConfig, Limits};
use tracing::warn;

use crate::configuration::Options;
use crate::flume_ng;
use crate::keys::Keys;

#[derive(clap::Args)]
#[command(
    // The tools have other uses for these letters.
    mut_arg("name", |it| it.short(None).help("The agent whose channel it is")),
    mut_arg("conf_uri", |it| it.short(None)),
    mut_arg("_no_effect", |it| it.short(None).short_alias(None)),
    mut_arg("unsupported", |it| it.short(None).short_alias(None)),
    mut_arg("no_reload_conf", |it| it.hide(true)),
    mut_arg("state_dir", |it| it.help("The state directory of that agent")),
    mut_arg("conf_file", |it| it.required_unless_present(Resettable::<clap::Id>::Reset)
        .help("The configuration of that agent, which also gives the channel's keys"))
)]
pub struct DataDirs {
    /// An agent's channel by name, or a channel's data directory; commas separate several
    #[arg(
        value_name = "CHANNEL",
        value_delimiter = ',',
        num_args = 1,
        required = true
    )]
    dirs: Vec<PathBuf>,

    #[command(flatten)]
    pub options: Options,

    #[command(flatten)]
    pub keys: Keys,

    #[arg(skip)]
    place: OnceLock<Place>,
}

impl DataDirs {
    pub fn place(&self) -> anyhow::Result<&Place> {
        if let Some(place) = self.place.get() {
            return Ok(place);
        }
        let place = self.locate(&self.dirs)?;
        Ok(self.place.get_or_init(|| place))
    }

    /// A word without a slash is a name, unless it is the directory of a channel, or no agent has it.
    pub fn locate(&self, dirs: &[PathBuf]) -> anyhow::Result<Place> {
        if let Some(script) = self.options.script() {
            flume_ng::restart_after(&script)?;
        }
        let wanted = self.options.wanted()?;
        let plans = match &wanted.files[..] {
            [] => Vec::new(),
            _ => self.options.plans_at_rest(self.options.environment())?.0,
        };
        let by_dirs = Place::at(dirs.into(), wanted.state_dir.clone()).with_keys_of(&plans);
        let name = dirs[0]
            .to_str()
            .filter(|it| dirs.len() == 1 && !it.contains('/'));
        let Some(name) = name.filter(|it| ![".", ".."].contains(it)) else {
            return Ok(by_dirs);
        };
        let is_here = Inspector::finds_channel(&*penstock::disk::os(), dirs).unwrap_or(true);
        let is_agent_given =
            !plans.is_empty() || wanted.name.is_some() || wanted.state_dir.is_some();
        match Place::find(name, &wanted, &plans) {
            Ok(Some(named)) if is_agent_given || !is_here => return Ok(named),
            Err(error) if is_agent_given || !is_here => return Err(error),
            Ok(Some(named)) if !named.is_at(&by_dirs) => {
                warn!("using the directory {name:?} here; for {named}, give --name or -f")
            }
            _ => {}
        }
        ensure!(
            !is_agent_given || dirs[0].exists(),
            "no such agent has a channel `{name}`; `penstock status` lists them, and a directory \
             is written `./{name}`"
        );
        Ok(by_dirs)
    }

    /// The directories with its events. A channel in memory may have left some.
    pub fn paths(&self) -> anyhow::Result<&[PathBuf]> {
        let place = self.place()?;
        match (&place.dirs[..], place.backlogs.first()) {
            ([], None) => bail!("{place} has no files: it is in memory, or in Kafka"),
            ([], Some(dirs)) => Ok(dirs),
            (dirs, _) => Ok(dirs),
        }
    }

    /// For changing a channel that exists.
    pub fn config(&self) -> anyhow::Result<FileChannelConfig> {
        self.config_of(self.paths()?.into())
    }

    /// For changing this or another channel, with the same keys.
    pub fn config_of(&self, dirs: Vec<PathBuf>) -> anyhow::Result<FileChannelConfig> {
        let mut config = existing(dirs)?;
        config.keys = self.all_keys()?;
        Ok(config)
    }

    /// The logs that hold its events: any that it has left, the oldest first, and then its own.
    pub fn logs(&self) -> anyhow::Result<Vec<Vec<PathBuf>>> {
        let (place, own) = (self.place()?, self.paths()?);
        let mut logs = place.backlogs.clone();
        logs.dedup();
        if place.dirs == own && logs.last().is_none_or(|last| last != own) {
            logs.push(own.into());
        }
        Ok(logs)
    }

    /// Those on the command line, and those in the configuration.
    pub fn all_keys(&self) -> anyhow::Result<Vec<Key>> {
        Ok([self.keys.load()?, self.place()?.keys.clone()].concat())
    }

    pub fn inspect(&self) -> anyhow::Result<Inspector> {
        self.inspect_log(self.paths()?)
    }

    pub fn inspect_log(&self, dirs: &[PathBuf]) -> anyhow::Result<Inspector> {
        let (keys, disk) = (self.all_keys()?, penstock::disk::os());
        let inspector = Inspector::open(disk.clone(), dirs)?.with_keys(keys);
        // Such as the second word of a `--grep` without quotes.
        let is_stray = |dir: &&PathBuf| self.dirs.contains(dir) && !dir.exists();
        if let Some(stray) = dirs.iter().find(is_stray) {
            bail!(
                "{stray:?} does not hold a channel; if it belongs to an option's value, put that in quotes"
            );
        }
        // A start that was refused leaves an empty channel, which must not pass for Flume's backlog.
        match import::is_pending(&*disk, dirs, &inspector.ledger().cursors) {
            Ok(false) => {}
            Ok(true) => warn!(
                "Flume's logs beside this channel are not imported yet, so their events are not \
                 counted here; `dump --flume` and `verify --flume` read them"
            ),
            Err(error) => warn!("{error:#}"),
        }
        Ok(inspector)
    }
}

/// Refuses another user's channel, whose agent could not read the private files written to it.
fn existing(dirs: Vec<PathBuf>) -> anyhow::Result<FileChannelConfig> {
    for dir in &dirs {
        if let Ok(lock) = dir.join(penstock::disk::LOCK_FILE).metadata()
            && lock.uid() != rustix::process::geteuid().as_raw()
        {
            let owner = lock.uid();
            bail!(
                "{dir:?} belongs to user {owner}: run this as that user, with `sudo -u '#{owner}'`"
            );
        }
    }
    let mut config = unlimited(dirs);
    config.create = false;
    Ok(config)
}

/// Limits are the agent's settings, and are not stored in a channel.
pub fn unlimited(dirs: Vec<PathBuf>) -> FileChannelConfig {
    let mut config = FileChannelConfig::with_data_dirs(dirs);
    config.limits.capacity = u64::MAX;
    config.limits.transaction_capacity = usize::MAX;
    config.limits.max_event_bytes = Limits::TRANSACTION_BYTES;
    // What Flume allows at the least, so that a rescue works on a nearly full disk.
    config.minimum_required_space = 1 << 20;
    config.history_gives_way = false;
    config
}
