//! What a reload has to stop and start.

use std::collections::BTreeMap;
use std::fmt;

use super::manifest::Files;
use super::open_channel::OpenChannel;
use super::plan::{Plan, SinkUnit};
use super::worker::Worker;
use crate::component::{ComponentId, Role};

/// The components that a reload restarted, added and removed.
#[derive(Debug, Default)]
pub struct Changes {
    /// A group stands for its sinks.
    changes: BTreeMap<ComponentId, Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Restarted,
    Added,
    Removed,
}

/// The digests of a component and of its parts, and the channels that it uses.
type Makeup<'a> = (Vec<(&'a str, u64)>, Vec<&'a String>);

impl Changes {
    pub(super) fn between(
        old: &Plan,
        new: &Plan,
        sources: &[Worker],
        channels: &[OpenChannel],
    ) -> Self {
        let (mut before, after) = (makeups(old), makeups(new));
        // One that was skipped gets another try.
        let is_running = |id: &ComponentId| sources.iter().any(|it| it.id == *id);
        before.retain(|id, _| id.role != Role::Source || is_running(id));

        let mut changes = BTreeMap::new();
        for id in before.keys().filter(|id| !after.contains_key(*id)) {
            changes.insert(id.clone(), Change::Removed);
        }
        for open in channels {
            // It must let go of a log that is given up, or that another channel gets.
            let is_lost = |log: &Files| {
                let is_taken = |it: &_| {
                    new.directories
                        .owners
                        .get(it)
                        .is_some_and(|it| *it != open.wanted.name)
                };
                log.paths().iter().any(is_taken) || new.state.is_given_up(log)
            };
            if open.predecessors.iter().any(|it| is_lost(&it.0.log)) {
                let id = ComponentId::channel(&open.wanted.name);
                changes.entry(id).or_insert(Change::Restarted);
            }
        }
        // Channels come first, since they sort so.
        for (id, makeup) in &after {
            let is_changed = |name: &&String| changes.contains_key(&ComponentId::channel(name));
            let change = match before.get(id) {
                None => Change::Added,
                Some(old) if old != makeup || makeup.1.iter().any(is_changed) => Change::Restarted,
                Some(_) => continue,
            };
            changes.insert(id.clone(), change);
        }
        Self { changes }
    }

    pub(super) fn concerns(&self, id: &ComponentId) -> bool {
        self.changes.contains_key(id)
    }

    /// The names of the channels concerned.
    pub(super) fn channels(&self) -> Vec<String> {
        let names = self
            .changes
            .keys()
            .filter_map(|it| it.name_as(Role::Channel));
        names.map(String::from).collect()
    }
}

fn makeups(plan: &Plan) -> BTreeMap<ComponentId, Makeup<'_>> {
    let mut makeups = BTreeMap::new();
    for channel in &plan.channels {
        // A Kafka channel that loses its last sink has to leave its group.
        let is_member = !channel.plan.is_local() && plan.sinks_of(&channel.name).next().is_some();
        let digest =
            channel.digest ^ u64::from(is_member) ^ plan.memberships[&channel.name].digest();
        let makeup = (vec![(&*channel.name, digest)], Vec::new());
        makeups.insert(channel.id.clone(), makeup);
    }
    for source in &plan.sources {
        let channels = source.plan.channels.iter().collect();
        let makeup = (vec![(&*source.name, source.digest)], channels);
        makeups.insert(source.id.clone(), makeup);
    }
    for SinkUnit { id, group, members } in plan.sink_units() {
        let digests = members.iter().map(|sink| (&*sink.name, sink.digest));
        let digests = digests.chain(group.map(|group| (&*group.name, group.digest)));
        let channels = members.iter().map(|sink| &sink.plan.channel);
        makeups.insert(id, (digests.collect(), channels.collect()));
    }
    makeups
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verbs = [
            (Change::Restarted, "restarted"),
            (Change::Added, "added"),
            (Change::Removed, "removed"),
        ];
        let parts = verbs.into_iter().filter_map(|(kind, verb)| {
            let concerned = self.changes.iter().filter(|(_, change)| **change == kind);
            let names: Vec<_> = concerned.map(|(id, _)| id.to_string()).collect();
            (!names.is_empty()).then(|| format!("{verb} {}", names.join(", ")))
        });
        match parts.collect::<Vec<_>>() {
            parts if parts.is_empty() => f.write_str("nothing has changed"),
            parts => f.write_str(&parts.join("; ")),
        }
    }
}
