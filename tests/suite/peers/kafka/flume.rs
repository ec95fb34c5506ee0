use std::collections::BTreeMap;

use rdkafka::Message;

use super::{EARLIEST, broker, lines, numbered, tally};
use crate::kafka::{CHANNEL, FILE, FILE_ROLL, SOURCE, SPOOLDIR, agent, kafka};
use crate::peers::flume::{Flume, java};
use crate::peers::kafka_broker::with_flume_kafka;
use crate::support::Sandbox;

/// Spools lines, each with its number as the header `key` and with one more header.
const KEYED: &str = r"interceptors = key city
    interceptors.key.type = regex_extractor
    interceptors.key.regex = (\\d+)
    interceptors.key.serializers = s
    interceptors.key.serializers.s.name = key
    interceptors.city.type = static
    interceptors.city.key = city
    interceptors.city.value = \u5317\u4eac";
const WITH_HEADERS: &str =
    "type = file_roll \n sink.directory = out \n sink.serializer = header_and_text";

/// The lines that `header_and_text` wrote, if each has the headers of [`KEYED`].
fn bodies(output: &str) -> String {
    let body = |line: &str| {
        let (headers, body) = line.split_once("} ")?;
        let has_key = headers.contains(&format!("key={}", body.get(..7)?));
        (has_key && headers.contains("city=北京")).then(|| format!("{body}\n"))
    };
    output.lines().filter_map(body).collect()
}

#[test]
#[ignore = "needs Flume and Kafka"]
fn flume_and_penstock_read_each_others_channels_and_continue_each_others_groups() {
    const EACH: usize = 300;
    let broker = broker();
    for topic in ["by-penstock", "by-flume", "for-sources"] {
        broker.create_topic(topic, 5, &[]);
    }
    let channel = |topic| {
        kafka(
            CHANNEL,
            &broker.address(),
            &format!("kafka.topic = {topic} \n groupId = {topic}"),
        )
    };
    let keyed = format!("{SPOOLDIR} \n {KEYED}");
    // In the default group, `flume`.
    let source = kafka(
        SOURCE,
        &broker.address(),
        &format!("kafka.topics = for-sources \n {EARLIEST}"),
    );
    let [ours, theirs, plain] = [(); 3].map(|()| Sandbox::new(&["in", "out", "plain"]));

    // Penstock reads the first third of each input, Flume the second, and Penstock the last.
    ours.write("in/1.log", lines(0..EACH));
    ours.run_until_idle(agent(&keyed, &channel("by-penstock"), WITH_HEADERS));
    broker.produce("for-sources", None, numbered(0..EACH));
    plain.run_until_idle(agent(&source, FILE, FILE_ROLL));
    ours.write("in/2.log", lines(EACH..2 * EACH));
    ours.run_until_idle(agent(&keyed, &channel("by-penstock"), ""));
    broker.produce("for-sources", None, numbered(EACH..2 * EACH));

    theirs.write("in/1.log", lines(0..EACH));
    let flows = [
        agent("", &channel("by-penstock"), WITH_HEADERS),
        agent(&keyed, &channel("by-flume"), "")
            .replace("r1", "r2")
            .replace("c1", "c2"),
        agent(
            &source,
            "type = memory \n capacity = 1000 \n transactionCapacity = 1000",
            FILE_ROLL,
        )
        .replace("= out", "= plain")
        .replace("r1", "r3")
        .replace("c1", "c3")
        .replace("k1", "k3"),
    ];
    // In Java's properties the last value wins.
    let config = flows.concat() + "a1.sources = r2 r3\na1.channels = c1 c2 c3\na1.sinks = k1 k3\n";
    let mut java = with_flume_kafka(&java(256));
    java.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]);
    java.current_dir(theirs.path(""));
    let mut flume = Flume::start_with(java, &theirs.path("flume"), &config);
    flume.wait_until("its work", || {
        let is_committed = |group, topic| broker.committed(group, topic) == broker.ends(topic);
        theirs.list("in").contains(&"1.log.COMPLETED".into())
            && theirs.output("plain").lines().count() >= EACH
            && is_committed("by-penstock", "by-penstock")
            && is_committed("flume", "for-sources")
    });
    drop(flume);
    assert_eq!(tally(&bodies(&theirs.output("out")), 2 * EACH), (EACH, 0));

    ours.write("in/3.log", lines(2 * EACH..3 * EACH));
    ours.run_until_idle(agent(&keyed, &channel("by-penstock"), WITH_HEADERS));
    let both = ours.output("out") + &theirs.output("out");
    assert_eq!(tally(&bodies(&both), 3 * EACH), (0, 0));
    broker.produce("for-sources", None, numbered(2 * EACH..3 * EACH));
    plain.run_until_idle(agent(&source, FILE, FILE_ROLL));
    let both = plain.output("out") + &theirs.output("plain");
    assert_eq!(tally(&both, 3 * EACH), (0, 0));

    let reader = Sandbox::new(&["out"]);
    reader.run_until_idle(agent("", &channel("by-flume"), WITH_HEADERS));
    assert_eq!(tally(&bodies(&reader.output("out")), EACH), (0, 0));

    let [by_us, by_flume] = ["by-penstock", "by-flume"].map(|topic| {
        let records = broker.records(topic);
        let places = records
            .iter()
            .map(|it| (it.key().unwrap().to_vec(), it.partition()));
        Vec::from_iter(BTreeMap::from_iter(places).into_iter().take(EACH))
    });
    assert_eq!(by_us, by_flume, "keys should go to the same partitions");
}
