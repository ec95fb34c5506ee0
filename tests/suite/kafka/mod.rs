//! Kafka's components without a broker. Those with one are under `peers`.

mod check;
mod outage;

pub const SOURCE: &str = "type = org.apache.flume.source.kafka.KafkaSource";
pub const SINK: &str = "type = org.apache.flume.sink.kafka.KafkaSink";
pub const CHANNEL: &str = "type = org.apache.flume.channel.kafka.KafkaChannel";
pub const SPOOLDIR: &str = "type = spooldir \n spoolDir = in";
pub const FILE: &str = "type = file";
pub const FILE_ROLL: &str = "type = file_roll \n sink.directory = out";

/// A component of `kind` at `servers`, with more keys a line each.
pub fn kafka(kind: &str, servers: &str, keys: &str) -> String {
    format!("{kind} \n kafka.bootstrap.servers = {servers} \n {keys}")
}

/// An agent `a1` of `r1`, `c1` and `k1`, from their keys. An empty source or sink is left out.
pub fn agent(source: &str, channel: &str, sink: &str) -> String {
    let mut config = String::new();
    for (list, name, keys, wiring) in [
        ("sources", "r1", source, "channels = c1"),
        ("channels", "c1", channel, ""),
        ("sinks", "k1", sink, "channel = c1"),
    ] {
        if !keys.is_empty() {
            config += &format!("a1.{list} = {name}\n");
            let keys = keys.lines().chain([wiring]).map(str::trim);
            for key in keys.filter(|key| !key.is_empty()) {
                config += &format!("a1.{list}.{name}.{key}\n");
            }
        }
    }
    config
}
