//! What `penstock check` says of Kafka's components.

use std::io::ErrorKind;
use std::net::TcpListener;

use super::{CHANNEL, FILE, FILE_ROLL, SINK, SOURCE, SPOOLDIR, agent, kafka};
use crate::support::{Outcome, Sandbox};

const BROKER: &str = "127.0.0.1:1";

fn check(config: &str) -> Outcome {
    let sandbox = Sandbox::new(&["in", "out"]);
    sandbox.write("a.conf", config);
    sandbox.run("check -f a.conf")
}

fn check_sink(keys: &str) -> Outcome {
    check(&agent(SPOOLDIR, FILE, &kafka(SINK, BROKER, keys)))
}

#[test]
fn checking_connects_to_no_broker() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let at = |kind, keys| kafka(kind, &listener.local_addr().unwrap().to_string(), keys);
    let source = at(SOURCE, "kafka.topics = a, b \n setTopicHeader = false");
    let sink = at(
        SINK,
        "kafka.topic = c-%{app}-%Y \n kafka.producer.linger.ms = 5",
    );
    check(&agent(&source, &at(CHANNEL, ""), &sink))
        .exited(0)
        .says("0 errors, 0 warnings");
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn javas_largest_number_stands_for_no_limit() {
    let keys = "kafka.producer.max.request.size = 2147483647
                kafka.producer.request.timeout.ms = 2147483647";
    check_sink(keys).exited(0).says("0 errors, 0 warnings");
}

#[test]
fn a_channel_needs_neither_a_sink_nor_a_source() {
    let channel = kafka(
        CHANNEL,
        BROKER,
        "capacity = 100 \n parseAsFlumeEvent = false",
    );
    for config in [
        agent(SPOOLDIR, &channel, ""),
        agent("", &channel, FILE_ROLL),
    ] {
        check(&config).exited(0).says("0 errors, 0 warnings");
    }
}

#[test]
fn old_keys_work_but_zookeeper_is_no_way_to_the_brokers() {
    let sink = format!(
        "{SINK} \n brokerList = {BROKER} \n topic = t \n batchSize = 20 \n requiredAcks = 1"
    );
    check(&agent(SPOOLDIR, FILE, &sink))
        .exited(0)
        .says("0 errors, 1 warning")
        .says("a1.sinks.k1.requiredAcks = 1");
    let source = format!("{SOURCE} \n zookeeperConnect = 127.0.0.1:2 \n topic = t \n groupId = g");
    check(&agent(&source, FILE, FILE_ROLL))
        .exited(1)
        .says("looking brokers up through ZooKeeper is not supported")
        .says("1 error, 0 warnings");
    let channel = format!(
        "{CHANNEL} \n brokerList = {BROKER} \n zookeeperConnect = 127.0.0.1:2,127.0.0.1:3/kafka"
    );
    check(&agent(SPOOLDIR, &channel, FILE_ROLL))
        .exited(0)
        .says("0 errors, 1 warning");
}

#[test]
fn a_client_setting_that_cannot_be_translated_is_named() {
    for (setting, code, says) in [
        ("lingr.ms = 5", 0, "did you mean `linger.ms`?"),
        ("plugin.library.paths = x", 0, "cannot be translated"),
        ("linger.ms = soon", 1, "the value is not valid"),
        ("compression.type = zip", 1, "the value is not valid"),
        ("acks = 2", 1, "write one of all, -1, 1, 0"),
        ("partitioner.class = com.example.Mine", 1, "cannot be run"),
        (
            "ssl.cipher.suites = TLS_AES_128_GCM_SHA256",
            1,
            "cannot be honoured",
        ),
        ("ssl.enabled.protocols = TLSv1.3", 1, "cannot be changed"),
        ("sasl.mechanism = OAUTHBEARER", 1, "write one of PLAIN"),
        ("ssl.truststore.location = t.jks", 0, "not encrypted"),
    ] {
        let name = setting.split(' ').next().unwrap();
        check_sink(&format!("kafka.producer.{setting}"))
            .exited(code)
            .says(&format!("a1.sinks.k1.kafka.producer.{name}"))
            .says(says);
    }
}

#[test]
#[cfg(not(feature = "kafka-gssapi"))]
fn kerberos_names_the_feature_that_it_needs() {
    check_sink("kafka.producer.security.protocol = SASL_PLAINTEXT")
        .exited(1)
        .says("--features kafka-gssapi");
}

#[test]
fn no_message_shows_a_secret() {
    check_sink(
        "kafka.producer.security.protocol = SASL_SSL
         kafka.producer.sasl.mechanism = PLAIN
         kafka.producer.sasl.jaas.config = x.PlainLoginModule required password=\"hunter2\"
         kafka.producer.ssl.keystore.key = \"hunter3\"
         kafka.producer.ssl.truststore.pasword = hunter4",
    )
    .exited(1)
    .says("do not end with `;`")
    .says("a key and its certificates go together")
    .never_says("hunter");
}

#[test]
fn a_flow_into_its_own_topic_is_refused() {
    let set_topic = "interceptors = i \n interceptors.i.type = static \n interceptors.i.key = topic \n \
                     interceptors.i.value = b";
    let overwrite = format!("{set_topic} \n interceptors.i.preserveExisting = false");
    let remove = "interceptors = i \n interceptors.i.type = remove_header \n interceptors.i.withName = topic";
    for (source, sink, loops) in [
        ("", "kafka.topic = b", true),
        (set_topic, "kafka.topic = b", true),
        ("", "kafka.topic = a \n allowTopicOverride = false", true),
        ("topicHeader = from", "kafka.topic = %{from}", true),
        (
            "setTopicHeader = false \n kafka.topics.regex = [ab]",
            "kafka.topic = b",
            true,
        ),
        ("", "kafka.topic = b \n allowTopicOverride = false", false),
        ("setTopicHeader = false", "kafka.topic = b", false),
        ("topicHeader = from", "kafka.topic = %{from}-copy", false),
        (&overwrite, "kafka.topic = b", false),
        (remove, "kafka.topic = b", false),
    ] {
        let source = kafka(SOURCE, BROKER, &format!("kafka.topics = a \n {source}"));
        let outcome = check(&agent(&source, FILE, &kafka(SINK, "localhost:1", sink)));
        match loops {
            true => outcome.exited(1).says("events would loop"),
            false => outcome.exited(0).says("0 errors, 0 warnings"),
        };
    }
    let [source, channel, sink] = [(SOURCE, "topics"), (CHANNEL, "topic"), (SINK, "topic")]
        .map(|(kind, key)| kafka(kind, BROKER, &format!("kafka.{key} = a")));
    for config in [agent(&source, &channel, ""), agent("", &channel, &sink)] {
        check(&config).exited(1).says("events would loop");
    }
    let elsewhere = kafka(SINK, "127.0.0.1:2", "kafka.topic = b");
    check(&agent(&source, FILE, &elsewhere))
        .exited(0)
        .says("this topic is not used");
}
