//! How an agent's components are connected, as text and as a Mermaid flowchart.

use std::collections::HashMap;
use std::fmt::{self, Write};

use crate::component::Role;
use crate::config::{Secrecy, Settings, printable, redact};
use crate::connectors::channel::{SINK_CHANNEL, SINK_READER, SOURCE_CHANNELS};
use crate::deliver::group;

/// An agent's components and connections, including those with errors.
#[derive(Debug)]
pub struct Topology {
    pub(super) agent: String,
    nodes: Vec<Node>,
}

#[derive(Debug)]
struct Node {
    kind: Role,
    name: String,
    /// Its type, and those of its parts.
    detail: String,
    is_valid: bool,
    /// Where its events go, or for a group its members.
    links: Vec<Link>,
}

#[derive(Debug)]
struct Link {
    to: String,
    /// Which events take it; empty for all.
    label: String,
}

impl Node {
    fn new(
        kind: Role,
        settings: &Settings,
        type_key: &str,
        links: impl IntoIterator<Item = Link>,
    ) -> Self {
        Self {
            kind,
            name: settings.name().into(),
            detail: settings.written(type_key).unwrap_or("no type").into(),
            is_valid: !settings.has_errors(),
            links: links.into_iter().collect(),
        }
    }

    fn target_kind(&self) -> Role {
        if self.kind == Role::Source {
            Role::Channel
        } else {
            Role::Sink
        }
    }

    fn description(&self) -> String {
        format!(
            "{}{}",
            self.detail,
            if self.is_valid { "" } else { "; has errors" }
        )
    }
}

impl Topology {
    pub(super) fn new(agent: &str) -> Self {
        Self {
            agent: agent.into(),
            nodes: Vec::new(),
        }
    }

    pub(super) fn draw(
        &mut self,
        sources: &[Settings],
        channels: &[Settings],
        sinks: &[Settings],
        groups: &[Settings],
    ) {
        let plain = |to: String| Link {
            to,
            label: String::new(),
        };
        for source in sources {
            let link = |to: String| Link {
                label: route_label(source, &to),
                to,
            };
            let mut node = Node::new(
                Role::Source,
                source,
                "type",
                source.get(SOURCE_CHANNELS).into_iter().map(link),
            );
            let interceptors = source
                .written("interceptors")
                .unwrap_or_default()
                .split([' ', '\t', ',']);
            let interceptors =
                interceptors.filter_map(|name| source.written(format!("interceptors.{name}.type")));
            for part in interceptors.chain(source.written("selector.type")) {
                node.detail += &format!(", {part}");
            }
            if let Some(header) = source.written("selector.header") {
                node.detail += &format!(" on {header}");
            }
            self.nodes.push(node);
        }
        let mut takers: HashMap<_, Vec<_>> = HashMap::new();
        for sink in sinks {
            let reader = sink.written(SINK_READER).filter(|it| !it.is_empty());
            let links = takers.entry(sink.get(SINK_CHANNEL).0).or_default();
            links.push(Link {
                to: sink.name().into(),
                label: reader.map(|it| format!("reader {it}")).unwrap_or_default(),
            });
        }
        for channel in channels {
            self.nodes.push(Node::new(
                Role::Channel,
                channel,
                "type",
                takers.remove(channel.name()).unwrap_or_default(),
            ));
        }
        self.nodes.extend(
            sinks
                .iter()
                .map(|sink| Node::new(Role::Sink, sink, "type", [])),
        );
        for settings in groups {
            self.nodes.push(Node::new(
                Role::Group,
                settings,
                "processor.type",
                settings.get(group::SINKS).into_iter().map(plain),
            ));
        }
    }
}

/// The selector's rules that name `channel`.
fn route_label(source: &Settings, channel: &str) -> String {
    let names_it = |key: &&str| {
        source
            .written(*key)
            .is_some_and(|names| names.split([' ', '\t', ',']).any(|name| name == channel))
    };
    let rules = source.key_names().filter(names_it).filter_map(|key| {
        let rule = key.strip_prefix("selector.")?;
        match rule.split_once('.') {
            Some(("mapping", value)) => Some(value.into()),
            Some(("optional", value)) => Some(format!("{value} optionally")),
            _ => matches!(rule, "default" | "optional").then(|| rule.to_owned()),
        }
    });
    rules.collect::<Vec<_>>().join(", ")
}

fn shown(text: &str) -> String {
    printable(&redact(text, Secrecy::Certain)).into()
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "agent {}", shown(&self.agent))?;
        for node in &self.nodes {
            writeln!(
                f,
                "  {} {} ({})",
                node.kind,
                shown(&node.name),
                shown(&node.description())
            )?;
            let arrow = if node.kind == Role::Group {
                "has"
            } else {
                "->"
            };
            for Link { to, label } in &node.links {
                let label = if label.is_empty() {
                    String::new()
                } else {
                    format!("  [{}]", shown(label))
                };
                writeln!(f, "    {arrow} {} {}{label}", node.target_kind(), shown(to))?;
            }
        }
        Ok(())
    }
}

/// One flowchart, with a subgraph for each agent.
pub fn mermaid(topologies: &[Topology]) -> String {
    let mut chart = String::from("flowchart LR\n");
    for (agent, topology) in topologies.iter().enumerate() {
        let _ = writeln!(
            chart,
            "  subgraph a{agent}[\"{}\"]",
            escaped(&topology.agent)
        );
        for (index, node) in topology.nodes.iter().enumerate() {
            let (open, close) = match node.kind {
                Role::Channel => ("[(", ")]"),
                Role::Group => ("{{", "}}"),
                _ => ("[", "]"),
            };
            let (name, description) = (escaped(&node.name), escaped(&node.description()));
            let _ = writeln!(
                chart,
                "    a{agent}n{index}{open}\"{name}<br>{description}\"{close}"
            );
        }
        for (from, node) in topology.nodes.iter().enumerate() {
            let arrow = if node.kind == Role::Group {
                "-.-"
            } else {
                "-->"
            };
            for link in &node.links {
                let is_target =
                    |other: &Node| other.kind == node.target_kind() && other.name == link.to;
                let label = if link.label.is_empty() {
                    String::new()
                } else {
                    format!("|\"{}\"|", escaped(&link.label))
                };
                if let Some(to) = topology.nodes.iter().position(is_target) {
                    let _ = writeln!(chart, "    a{agent}n{from} {arrow}{label} a{agent}n{to}");
                }
            }
        }
        chart.push_str("  end\n");
    }
    chart
}

/// Text that Mermaid shows as it is, between quotes.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        _ if c.is_alphanumeric() || " _-.,;=".contains(c) => c.to_string(),
        _ => format!("#{};", u32::from(c)),
    };
    shown(text).chars().map(escape).collect()
}
