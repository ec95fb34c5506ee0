//! Finding flows that would write events back into a topic that they were read from.

use super::client::servers;
use super::consumer::Topics;
use super::{channel, sink, source};
use crate::config::{Settings, TYPE};

/// Where a flow's events come from.
struct Origin {
    /// Such as "the source r1".
    title: String,
    servers: Vec<String>,
    topics: Topics,
    /// Whether every event is sure to come this way, with the headers that we work out.
    is_certain: bool,
}

/// A source, a channel or a sink, with the names of the channels that it is connected to.
pub(crate) type Wired<'a> = (&'a Settings, Vec<String>);

/// Records an error for each loop, or a warning where it depends on what is in the events.
pub(crate) fn check(sources: &[Wired<'_>], channels: &[Settings], sinks: &[Wired<'_>]) {
    let sinks_of = |channel: &str| {
        let takers = sinks.iter().filter(|(sink, names)| {
            is_kafka(sink, sink::SINK.classes[0], sink::SINK.keys)
                && names.iter().any(|name| name == channel)
        });
        takers.map(|(sink, _)| *sink).collect::<Vec<_>>()
    };
    let channels = channels.iter();
    let channels: Vec<_> = channels
        .filter(|it| is_kafka(it, channel::CLASS, channel::KEYS))
        .collect();
    for channel in &channels {
        let origin = Origin {
            title: format!("its channel {}", channel.name()),
            servers: servers(channel),
            topics: Topics::Listed(vec![channel.get(channel::TOPIC).0]),
            is_certain: true,
        };
        for sink in sinks_of(channel.name()) {
            origin.refuse(sink, &sink.get(sink::TOPIC));
        }
    }
    for (source, names) in sources {
        if !is_kafka(source, source::SOURCE.classes[0], source::SOURCE.keys) {
            continue;
        }
        let Some(topics) = source::topics(source) else {
            continue;
        };
        let selector = source.written("selector.type").unwrap_or_default();
        let origin = Origin {
            title: format!("the source {}", source.name()),
            servers: servers(source),
            topics,
            is_certain: !selector.to_lowercase().contains("multiplexing"),
        };
        for name in names {
            for channel in channels.iter().filter(|it| it.name() == name) {
                origin.refuse(channel, &channel.get(channel::TOPIC));
            }
            for sink in sinks_of(name) {
                origin.check_sink(source, sink);
            }
        }
    }
}

/// Declares the component's keys if it is Kafka's, so that their old names are found.
fn is_kafka(
    settings: &Settings,
    class: &str,
    keys: &[&'static [crate::config::Declaration]],
) -> bool {
    let kind = settings.written(TYPE).unwrap_or_default();
    let is_kafka = kind == class || kind.eq_ignore_ascii_case("kafka");
    if is_kafka {
        keys.iter().for_each(|keys| settings.declare(keys));
    }
    is_kafka
}

/// What a header holds once a source's interceptors have run.
enum Header {
    Absent,
    SourceTopic,
    Fixed(String),
    Unknown,
}

fn header_from(source: &Settings, name: &str) -> Header {
    let mut header = match source::topic_header(source) {
        Some(set) if set == name => Header::SourceTopic,
        _ => Header::Absent,
    };
    let interceptors = source.written("interceptors").unwrap_or_default();
    for interceptor in interceptors.split([' ', '\t', ',']) {
        let prefix = format!("interceptors.{interceptor}.");
        let value = |key: &str| source.written(format!("{prefix}{key}"));
        let kind = value("type").unwrap_or_default().to_lowercase();
        let mut own_keys = source
            .key_names()
            .filter_map(|key| key.strip_prefix(&prefix));
        if kind.contains("static") {
            let overwrites =
                value("preserveExisting").is_some_and(|it| it.eq_ignore_ascii_case("false"));
            if value("key") == Some(name) && (overwrites || matches!(header, Header::Absent)) {
                header = Header::Fixed(value("value").unwrap_or("value").into());
            }
        } else if kind.contains("remove") && value("withName") == Some(name) {
            header = Header::Absent;
        } else if kind.contains("remove")
            || kind == "lua"
            || own_keys.any(|key| key.ends_with(name) || value(key) == Some(name))
        {
            header = Header::Unknown;
        }
    }
    header
}

impl Origin {
    fn shares_cluster_with(&self, writer: &Settings) -> bool {
        let local = |server: &String| server.replace("localhost:", "127.0.0.1:");
        let theirs: Vec<_> = servers(writer).iter().map(local).collect();
        self.servers.iter().any(|it| theirs.contains(&local(it)))
    }

    fn report(&self, writer: &Settings, problem: String, remedy: &str) {
        match self.is_certain {
            true => writer.error("kafka.topic", problem, remedy),
            false => writer.warn("kafka.topic", problem, remedy),
        }
    }

    /// Reports `writer` if it is known to write to `topic`, and that is read here.
    fn refuse(&self, writer: &Settings, topic: &str) {
        if self.shares_cluster_with(writer) && self.topics.includes(topic) {
            let title = &self.title;
            let problem =
                format!("events would loop: {title} reads the topic {topic} that they go to");
            self.report(writer, problem, "write to a topic that is not read");
        }
    }

    fn check_sink(&self, source: &Settings, sink: &Settings) {
        let (topic, name) = (sink.get(sink::TOPIC), sink.get(sink::TOPIC_HEADER));
        if !sink.get(sink::ALLOW_OVERRIDE) {
            return self.refuse(sink, &topic);
        }
        let only_escape = topic.strip_prefix("%{").and_then(|it| it.strip_suffix('}'));
        let (header, name) = match (header_from(source, &name), only_escape) {
            (Header::Absent, Some(escaped)) => (header_from(source, escaped), escaped),
            (header, _) => (header, name.as_str()),
        };
        let remedy =
            "set `allowTopicOverride = false` here, or `setTopicHeader = false` on the source";
        let cause = format!("{} puts its own topic in the header `{name}`", self.title);
        match header {
            Header::Absent => self.refuse(sink, &topic),
            Header::Fixed(topic) => self.refuse(sink, &topic),
            // An event in Flume's format may bring a header of its own.
            Header::SourceTopic if self.shares_cluster_with(sink) => {
                let problem = format!("events would loop: {cause}, which this sink obeys");
                match source.get(source::AS_FLUME_EVENT) {
                    true => sink.warn(sink::TOPIC, problem, remedy),
                    false => self.report(sink, problem, remedy),
                }
            }
            Header::SourceTopic if sink.is_set(sink::TOPIC) && only_escape.is_none() => {
                let problem = format!(
                    "this topic is not used, since {cause}; if both lists of brokers are of one cluster, events loop"
                );
                sink.warn(sink::TOPIC, problem, remedy);
            }
            Header::SourceTopic | Header::Unknown => {}
        }
    }
}
