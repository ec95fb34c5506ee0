use std::rc::Rc;

use rdkafka::consumer::BaseConsumer;
use rdkafka::producer::BaseProducer;

use super::*;
use crate::config::Environment;

const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/net/stores");

fn translate(side: Side, keys: &str, properties: &[(&str, &str)]) -> ClientConfig {
    let prefix = match side {
        Side::Producer => "producer",
        Side::Consumer(_) => "consumer",
    };
    let keys = keys
        .lines()
        .map(|key| format!("kafka.{prefix}.{}\n", key.trim()));
    let keys = keys.collect::<String>().replace("STORES", STORES);
    let mut environment = Environment::default();
    for (name, value) in properties {
        let value = value.replace("STORES", STORES);
        environment
            .system_properties
            .insert(name.to_string(), value);
    }
    let text = format!("{keys}kafka.bootstrap.servers = SSL://a:1, [::1]:2");
    let settings = Settings::from_text(&text).in_environment(Rc::new(environment));
    for keys in [SERVER_KEYS, PRODUCER_KEYS, CONSUMER_KEYS] {
        settings.declare(keys);
    }
    let client = ClientSettings::configure(&settings, side, None);
    assert_eq!(settings.finish().errors(), 0);
    let config = client.load().unwrap();
    config.create_native_config().unwrap();
    config
}

#[test]
fn a_producer_is_idempotent_unless_its_settings_rule_that_out() {
    for (keys, acks, is_idempotent) in [
        ("", "all", "true"),
        ("acks = -1", "all", "true"),
        ("acks = 1", "1", "false"),
        ("max.in.flight.requests.per.connection = 6", "all", "false"),
        ("enable.idempotence = FALSE", "all", "false"),
    ] {
        let config = translate(Side::Producer, keys, &[]);
        assert_eq!(config.get("acks"), Some(acks));
        assert_eq!(config.get("enable.idempotence"), Some(is_idempotent));
        assert_eq!(config.get("bootstrap.servers"), Some("a:1,[::1]:2"));
    }
}

#[test]
fn a_consumers_settings_get_librdkafkas_names_and_it_never_commits_by_itself() {
    let keys = "enable.auto.commit = true
                fetch.max.wait.ms = 70
                receive.buffer.bytes = -1
                partition.assignment.strategy = a.RoundRobinAssignor, a.CooperativeStickyAssignor";
    let config = translate(Side::Consumer(Reset::Latest), keys, &[]);
    for (name, value) in [
        ("group.id", "flume"),
        ("enable.auto.commit", "false"),
        ("fetch.wait.max.ms", "70"),
        ("socket.receive.buffer.bytes", "0"),
        ("partition.assignment.strategy", "roundrobin"),
    ] {
        assert_eq!(config.get(name), Some(value), "{name}");
    }
}

#[test]
fn librdkafka_gets_no_combination_that_it_refuses() {
    let keys = "fetch.max.bytes = 65536 \n reconnect.backoff.ms = 5000";
    let mut config = translate(Side::Consumer(Reset::Latest), keys, &[]);
    config.remove("bootstrap.servers");
    config.create::<BaseConsumer>().unwrap();
}

#[test]
fn every_number_that_java_takes_makes_a_client() {
    let common = "connections.max.idle.ms metadata.max.age.ms receive.buffer.bytes \
        reconnect.backoff.ms reconnect.backoff.max.ms request.timeout.ms retry.backoff.ms \
        retry.backoff.max.ms send.buffer.bytes socket.connection.setup.timeout.ms";
    let producer = "batch.size delivery.timeout.ms linger.ms max.block.ms max.request.size \
        max.in.flight.requests.per.connection";
    let consumer = "fetch.max.bytes fetch.max.wait.ms fetch.min.bytes heartbeat.interval.ms \
        max.partition.fetch.bytes max.poll.interval.ms session.timeout.ms";
    for (side, own) in [
        (Side::Producer, producer),
        (Side::Consumer(Reset::Latest), consumer),
    ] {
        for name in common.split(' ').chain(own.split(' ')) {
            for value in [0, i64::MAX] {
                let mut config = translate(side, &format!("{name} = {value}"), &[]);
                config.remove("bootstrap.servers");
                // A consumer with a group is slow to close.
                config.remove("group.id");
                let made = match side {
                    Side::Producer => config.create::<BaseProducer>().map(drop),
                    Side::Consumer(_) => config.create::<BaseConsumer>().map(drop),
                };
                assert_eq!(made, Ok(()), "{name} = {value}");
            }
        }
    }
    let keys = "max.block.ms = 9223372036854775807 \n retry.backoff.ms = 0";
    let config = translate(Side::Producer, keys, &[]);
    assert_eq!(config.get(TOPIC_WAIT), Some("3600000"));
    assert_eq!(config.get("retry.backoff.ms"), Some("1"));
}

#[test]
fn every_form_of_a_store_gives_the_same_pem() {
    let on_one_line = |name| {
        let text = std::fs::read_to_string(format!("{STORES}/{name}")).unwrap();
        text[text.find("-----BEGIN").unwrap()..].replace(['\r', '\n'], " ")
    };
    let inline = format!(
        "ssl.truststore.certificates = {}\n ssl.keystore.certificate.chain = {}\n ssl.keystore.key = {}",
        on_one_line("ca.pem"),
        on_one_line("server.pem"),
        on_one_line("server-key.pem"),
    );
    let global = [
        ("javax.net.ssl.trustStore", "STORES/trust.p12"),
        ("javax.net.ssl.trustStorePassword", "changeit"),
        ("javax.net.ssl.keyStore", "STORES/server.p12"),
        ("javax.net.ssl.keyStorePassword", "changeit"),
    ];
    let jks = "ssl.truststore.location = STORES/trust.jks
               ssl.keystore.location = STORES/server.jks
               ssl.key.password = heslíčko";
    let [first, others @ ..] =
        [("", &global[..]), (jks, &[]), (&inline, &[])].map(|(keys, global)| {
            let config = translate(
                Side::Producer,
                &format!("security.protocol = ssl\n{keys}"),
                global,
            );
            assert!(
                config
                    .get("ssl.key.pem")
                    .unwrap()
                    .contains("BEGIN PRIVATE KEY")
            );
            ["ssl.ca.pem", "ssl.certificate.pem"].map(|name| config.get(name).unwrap().to_owned())
        });
    assert_eq!(others, [first.clone(), first]);
}

#[test]
fn a_login_comes_from_the_jaas_file_unless_the_component_has_its_own() {
    let module = "org.apache.kafka.common.security.scram.ScramLoginModule required";
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!("KafkaClient {{\n {module} username=\"filed\" password=\"word-1\";\n}};");
    std::fs::write(&file, text).unwrap();
    let global = [(
        "java.security.auth.login.config",
        file.path().to_str().unwrap(),
    )];
    let keys = "security.protocol = SASL_PLAINTEXT \n sasl.mechanism = SCRAM-SHA-256";
    let own = format!("{keys} \n sasl.jaas.config = {module} username='own' password='word-2';");
    for (keys, user, password) in [(keys, "filed", "word-1"), (&own, "own", "word-2")] {
        let config = translate(Side::Producer, keys, &global);
        assert_eq!(config.get("sasl.username"), Some(user));
        assert_eq!(config.get("sasl.password"), Some(password));
    }
}
