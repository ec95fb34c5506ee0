//! From an agent's part of a configuration to components that are ready to start.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::directories::Directories;
use super::membership::{self, Membership};
use super::observer::Observed;
use super::status::Status;
use super::{Observer, State, Topology};
use crate::agent::metrics::Kind;
use crate::component::{ComponentId, Need, Role};
use crate::config::document::{CHANNELS, List, SINK_GROUPS, SINKS, SOURCES, Section};
use crate::config::{Diagnostics, Document, Environment, KeyName, Recipe, Settings, TYPE, closest};
use crate::connectors;
use crate::connectors::channel::encryption::SideKeys;
use crate::connectors::channel::{
    self, ChannelConfig, SINK_CHANNEL, SINK_KEYS, SINK_READER, SOURCE_CHANNELS, SOURCE_KEYS,
};
use crate::deliver;
use crate::deliver::group;
use crate::ingest::Routing;

/// The keys after which an earlier release named a cursor file. They are part of its format.
const INPUT_KEYS: &[&str] = &["spoolDir", "filegroups", "positionFile"];

/// The components of an agent that can run. Making it opens and creates nothing.
pub struct Plan {
    /// How everything is connected, including the components that cannot run.
    pub topology: Topology,
    /// Whether a source that cannot start is left out, rather than keeping the agent from starting.
    pub skips_invalid: bool,
    pub(super) observer: Observer,
    pub(super) state: State,
    pub(super) directories: Directories,
    pub(super) channels: Vec<Planned<ChannelConfig>>,
    pub(super) sources: Vec<Planned<WiredSource>>,
    pub(super) sinks: Vec<Planned<WiredSink>>,
    pub(super) groups: Vec<Planned<group::Plan>>,
    /// By the channel's name.
    pub(super) memberships: HashMap<String, Membership>,
    /// The listed components that cannot run.
    pub(super) left_out: HashSet<ComponentId>,
    records: Records,
}

/// What outlives a component's restarts, by its id and type.
type Records = HashMap<(ComponentId, u64), Status>;

/// What a plan passes on to the one that replaces it.
pub(super) struct Lineage {
    agent: String,
    state: State,
    records: Records,
}

pub(super) struct Planned<T> {
    pub id: ComponentId,
    pub name: String,
    /// The alias of its type; empty for a group.
    pub alias: &'static str,
    pub status: Status,
    /// It differs if the component must restart.
    pub digest: u64,
    pub needs: Vec<Need>,
    pub plan: T,
}

impl<T> Planned<T> {
    fn observed(&self, kind: Kind, channels: &[String]) -> Observed {
        Observed {
            kind,
            name: self.name.clone(),
            alias: self.alias,
            channels: channels.to_vec(),
            reader: None,
            status: self.status.clone(),
        }
    }
}

pub(super) struct WiredSource {
    /// A source is configured anew for each start.
    pub recipe: Recipe,
    pub channels: Vec<String>,
    /// A fingerprint of what it reads.
    pub input: u64,
}

pub(super) struct WiredSink {
    pub sink: deliver::Plan,
    pub channel: String,
    pub reader: String,
}

/// What shares a thread: a group, or a sink that is in none.
pub(super) struct SinkUnit<'a> {
    pub id: ComponentId,
    pub group: Option<&'a Planned<group::Plan>>,
    pub members: Vec<&'a Planned<WiredSink>>,
}

impl Plan {
    /// Configures `agent`, and adds every problem to `diagnostics`.
    pub fn new(
        document: &Document,
        agent: &str,
        environment: &Environment,
        state: State,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let lineage = Lineage {
            agent: agent.into(),
            state,
            records: Records::new(),
        };
        let plan = Self::following(&lineage, document, environment, diagnostics);
        plan.observer.show(plan.observed());
        plan
    }

    /// Whether a sink writes events to standard output.
    pub fn uses_stdout(&self) -> bool {
        (self.sinks.iter()).any(|sink| sink.needs.contains(&Need::Stdout))
    }

    pub(super) fn following(
        lineage: &Lineage,
        document: &Document,
        environment: &Environment,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let (agent, state) = (&*lineage.agent, lineage.state.clone());
        let mut section = Section::new(document, agent, environment);
        let [sources, channels, sinks, groups] =
            [SOURCES, CHANNELS, SINKS, SINK_GROUPS].map(|list| section.components(list));
        if sources.is_empty() && sinks.is_empty() {
            section.lists.error(
                SOURCES,
                "the agent has no source and no sink",
                "list at least one",
            );
        }
        let mut plan = Self {
            topology: Topology::new(agent),
            skips_invalid: false,
            observer: Observer::new(agent),
            state,
            directories: Directories::default(),
            channels: Vec::new(),
            sources: Vec::new(),
            sinks: Vec::new(),
            groups: Vec::new(),
            memberships: HashMap::new(),
            left_out: HashSet::new(),
            records: Records::new(),
        };
        let roles = [
            (Role::Source, &sources),
            (Role::Channel, &channels),
            (Role::Sink, &sinks),
            (Role::Group, &groups),
        ];
        for (role, components) in roles {
            for settings in components {
                let key = record_key(role, settings);
                let status = lineage.records.get(&key).cloned().unwrap_or_default();
                settings.count_in(status.counters.clone());
                plan.records.insert(key, status);
            }
        }
        connectors::spooldir::overlaps::check(&sources, &sinks);
        let shared_environment = Arc::new(environment.clone());
        let fed: HashSet<_> = sources
            .iter()
            .flat_map(|source| source.get(SOURCE_CHANNELS))
            .collect();
        let drained: HashSet<_> = sinks.iter().map(|sink| sink.get(SINK_CHANNEL).0).collect();
        #[cfg(feature = "kafka")]
        crate::connectors::kafka::loops::check(
            &Vec::from_iter(sources.iter().map(|it| (it, it.get(SOURCE_CHANNELS)))),
            &channels,
            &Vec::from_iter(sinks.iter().map(|it| (it, vec![it.get(SINK_CHANNEL).0]))),
        );
        for settings in &channels {
            plan.add_channel(
                settings,
                fed.contains(settings.name()),
                drained.contains(settings.name()),
            );
        }
        for Planned {
            name, plan: config, ..
        } in &plan.channels
        {
            let membership = Membership::of(name, config, &sinks, &channels);
            plan.memberships.insert(name.clone(), membership);
        }
        sources
            .iter()
            .for_each(|settings| plan.add_source(settings, &channels, &shared_environment));
        sinks
            .iter()
            .for_each(|settings| plan.add_sink(settings, &channels));
        let mut groups_of = HashMap::new();
        groups
            .iter()
            .for_each(|settings| plan.add_group(settings, &sinks, &mut groups_of));
        plan.state.side_keys = SideKeys::of(plan.channels.iter().map(|it| &it.plan));
        plan.topology.draw(&sources, &channels, &sinks, &groups);
        section.finish(diagnostics);
        plan
    }

    /// The name of its agent.
    pub fn agent(&self) -> &str {
        &self.topology.agent
    }

    pub(super) fn lineage(&self) -> Lineage {
        Lineage {
            agent: self.agent().into(),
            state: self.state.clone(),
            records: self.records.clone(),
        }
    }

    pub(super) fn sink_units(&self) -> Vec<SinkUnit<'_>> {
        let mut alone: Vec<_> = self.sinks.iter().collect();
        let mut units = Vec::new();
        for group in &self.groups {
            let take_member = |name: &String| {
                Some(alone.remove(alone.iter().position(|sink| sink.name == *name)?))
            };
            units.push(SinkUnit {
                id: group.id.clone(),
                group: Some(group),
                members: group.plan.sinks().iter().filter_map(take_member).collect(),
            });
        }
        units.retain(|unit| !unit.members.is_empty());
        units.extend(alone.into_iter().map(|sink| SinkUnit {
            id: sink.id.clone(),
            group: None,
            members: vec![sink],
        }));
        units
    }

    pub(super) fn sinks_of(&self, channel: &str) -> impl Iterator<Item = &Planned<WiredSink>> {
        self.sinks
            .iter()
            .filter(move |sink| sink.plan.channel == channel)
    }

    pub(super) fn sinks_for<'a>(
        &'a self,
        channel: &'a str,
        reader: &'a str,
    ) -> impl Iterator<Item = &'a Planned<WiredSink>> {
        (self.sinks_of(channel)).filter(move |sink| sink.plan.reader == reader)
    }

    /// Where an earlier release kept the cursors of `channel` if it had no log.
    pub(super) fn old_cursor_file(&self, channel: &String) -> PathBuf {
        let sources = self.sources.iter().map(|source| &source.plan);
        let sources = sources.filter(|source| source.channels.contains(channel));
        let mut inputs: Vec<_> = sources.map(|source| source.input).collect();
        inputs.sort_unstable();
        self.state.old_cursor_file(channel, &inputs)
    }

    /// What shows the agent that is opened from this plan.
    pub fn observer(&self) -> Observer {
        self.observer.clone()
    }

    pub(super) fn observed(&self) -> Vec<Observed> {
        let sources = (self.sources.iter()).map(|it| it.observed(Kind::Source, &it.plan.channels));
        let channels = self
            .channels
            .iter()
            .map(|it| it.observed(Kind::Channel, &[]));
        let sinks = self.sinks.iter().map(|it| Observed {
            reader: Some(it.plan.reader.clone()),
            ..it.observed(Kind::Sink, std::slice::from_ref(&it.plan.channel))
        });
        sources.chain(channels).chain(sinks).collect()
    }

    /// Whether any source or sink can run.
    pub fn has_work(&self) -> bool {
        !self.sources.is_empty() || !self.sinks.is_empty()
    }

    fn add_channel(&mut self, settings: &Settings, is_fed: bool, is_drained: bool) {
        let mut config = channel::ALL.build(settings);
        if !is_fed && !is_drained {
            settings.warn(
                TYPE,
                "no source or sink uses this channel, so it is not opened",
                "connect it, or remove it",
            );
            config = None;
        } else if !is_drained && config.as_ref().is_some_and(ChannelConfig::is_local) {
            settings.warn(
                TYPE,
                "no sink takes from this channel, so it will fill up",
                "add a sink, unless `penstock take` is to read it",
            );
        }
        if let Some(ChannelConfig::File(config)) = &mut config {
            self.directories.claim(settings, config, &self.state);
        }
        let alias = channel::ALL.alias_of(settings);
        let planned = self.planned(Role::Channel, settings, alias, config);
        self.channels.extend(planned);
    }

    fn add_source(
        &mut self,
        settings: &Settings,
        listed_channels: &[Settings],
        environment: &Arc<Environment>,
    ) {
        settings.declare(SOURCE_KEYS);
        let channels = settings.get(SOURCE_CHANNELS);
        let is_connected = self.connect(
            settings,
            SOURCE_CHANNELS.key_name(),
            &channels,
            listed_channels,
        );
        let routing = Routing::configure(settings, &channels);
        let source = connectors::SOURCES.build(settings).filter(|_| is_connected);
        let input = settings.fingerprint(INPUT_KEYS);
        let wired = source.zip(routing).map(|_| WiredSource {
            recipe: settings.recipe(environment),
            channels,
            input,
        });
        let alias = connectors::SOURCES.alias_of(settings);
        let planned = self.planned(Role::Source, settings, alias, wired);
        self.sources.extend(planned);
    }

    fn add_sink(&mut self, settings: &Settings, listed_channels: &[Settings]) {
        settings.declare(SINK_KEYS);
        let channel = settings.try_get(SINK_CHANNEL).map(|name| name.0);
        let is_connected = self.connect(
            settings,
            SINK_CHANNEL.key_name(),
            channel.as_slice(),
            listed_channels,
        );
        let sink = connectors::SINKS.build(settings).filter(|_| is_connected);
        let sink = sink.map(|sink| sink.counted(settings.counters()));
        let reader = settings.get(SINK_READER).0;
        let wired = sink.zip(channel).map(|(sink, channel)| WiredSink {
            sink,
            channel,
            reader,
        });
        let alias = connectors::SINKS.alias_of(settings);
        let planned = self.planned(Role::Sink, settings, alias, wired);
        self.sinks.extend(planned);
    }

    /// Whether all the channels that a component names can run. Fits its batches to them.
    fn connect(
        &self,
        settings: &Settings,
        key: &str,
        names: &[String],
        listed: &[Settings],
    ) -> bool {
        let mut limits = Vec::new();
        for name in names
            .iter()
            .filter(|name| self.expect_listed(settings, key, name, CHANNELS, listed))
        {
            match self.channels.iter().find(|channel| channel.name == *name) {
                Some(channel) => limits.push(channel.plan.limits().transaction_capacity),
                None => settings.warn(
                    key,
                    format!("this cannot run while its channel `{name}` has errors"),
                    "correct the channel",
                ),
            }
        }
        if let Some(&smallest) = limits.iter().min() {
            settings.limit_batches(smallest);
        }
        limits.len() == names.len()
    }

    fn expect_listed(
        &self,
        settings: &Settings,
        key: &str,
        name: &str,
        list: List,
        listed: &[Settings],
    ) -> bool {
        let is_listed = listed.iter().any(|component| component.name() == name);
        if !is_listed {
            let remedy = match closest(name, listed.iter().map(Settings::name)) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "add it to the list, or correct the name".into(),
            };
            settings.error(
                key,
                format!(
                    "`{name}` is not listed in `{}.{}`",
                    self.topology.agent,
                    list.key_name()
                ),
                remedy,
            );
        }
        is_listed
    }

    fn add_group(
        &mut self,
        settings: &Settings,
        listed_sinks: &[Settings],
        groups_of: &mut HashMap<String, String>,
    ) {
        let group = group::Plan::configure(settings);
        let members = settings.get(group::SINKS);
        membership::check_group(settings, listed_sinks);
        for name in &members {
            self.expect_listed(settings, group::SINKS.key_name(), name, SINKS, listed_sinks);
            if let Some(other) = groups_of.insert(name.clone(), settings.name().into()) {
                settings.error(
                    group::SINKS,
                    format!("`{name}` is also in the group `{other}`"),
                    "put each sink in one group at most",
                );
            }
        }
        match self.planned(Role::Group, settings, "", group) {
            Some(group) => self.groups.push(group),
            // On their own they would compete for events, which is not what was asked for.
            None => {
                self.sinks.retain(|sink| !members.contains(&sink.name));
                self.left_out
                    .extend(members.iter().map(|name| ComponentId::sink(name)));
            }
        }
    }

    fn planned<T>(
        &mut self,
        role: Role,
        settings: &Settings,
        alias: &'static str,
        plan: Option<T>,
    ) -> Option<Planned<T>> {
        settings.report_unknown_keys();
        let key = record_key(role, settings);
        let Some(plan) = plan.filter(|_| !settings.has_errors()) else {
            // A channel that nothing uses is not opened either.
            if role != Role::Channel || settings.has_errors() {
                self.left_out.insert(key.0);
            }
            return None;
        };
        let status = self.records.get(&key)?.clone();
        Some(Planned {
            id: key.0,
            needs: settings.declared_needs(),
            name: settings.name().into(),
            alias,
            status,
            digest: settings.digest(),
            plan,
        })
    }
}

fn record_key(role: Role, settings: &Settings) -> (ComponentId, u64) {
    (
        ComponentId::new(role, settings.name()),
        settings.fingerprint(&["type"]),
    )
}
