use super::{broker, lines, values};
use crate::kafka::{CHANNEL, FILE, FILE_ROLL, SINK, SPOOLDIR, agent, kafka};
use crate::support::Sandbox;

const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/net/stores");

/// The settings, for each of `clients`.
pub fn for_clients(clients: &[&str], settings: &str) -> String {
    let settings = settings.replace("STORES", STORES);
    let each = |client| {
        settings
            .lines()
            .map(move |it| format!("kafka.{client}.{}\n", it.trim()))
    };
    clients.iter().flat_map(each).collect()
}

pub fn sasl(mechanism: &str, password: &str) -> String {
    let module = match mechanism {
        "PLAIN" => "plain.PlainLoginModule",
        _ => "scram.ScramLoginModule",
    };
    format!(
        "security.protocol = SASL_SSL
         ssl.truststore.location = STORES/trust.p12
         ssl.truststore.password = changeit
         sasl.mechanism = {mechanism}
         sasl.jaas.config = org.apache.kafka.common.security.{module} required username=\"agent\" password=\"{password}\";"
    )
}

const MUTUAL_TLS: &str = "security.protocol = SSL
    ssl.truststore.location = STORES/trust.jks
    ssl.keystore.location = STORES/client.p12
    ssl.keystore.password = changeit";

#[test]
#[ignore = "needs Kafka"]
fn events_go_both_ways_over_tls_with_a_certificate_plain_or_scram() {
    let broker = broker();
    let jks = MUTUAL_TLS
        .replace("client.p12", "server.jks")
        .replace("changeit", "heslíčko");
    let any_name = format!("{jks} \n ssl.endpoint.identification.algorithm =");
    let (tls, with_login) = (broker.tls_port(), broker.sasl_port());
    let cases = [
        (format!("localhost:{tls}"), MUTUAL_TLS.into()),
        (format!("127.0.0.1:{tls}"), any_name),
        (
            format!("localhost:{with_login}"),
            sasl("PLAIN", r#"plain \\"secret\\";"#),
        ),
        (
            format!("localhost:{with_login}"),
            sasl("SCRAM-SHA-256", "scram-secret"),
        ),
        (
            format!("localhost:{with_login}"),
            sasl("SCRAM-SHA-512", "scram-secret"),
        ),
    ];
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    for ((server, settings), codec) in cases.iter().zip(codecs) {
        let topic = format!("secure-{codec}");
        broker.create_topic(&topic, 1, &[]);
        let keys = format!(
            "kafka.topic = {topic} \n groupId = {topic} \n kafka.producer.compression.type = {codec} \n"
        ) + &for_clients(&["producer", "consumer"], settings);
        let sandbox = Sandbox::new(&["out"]);
        sandbox.write("in/a.log", lines(0..100));
        sandbox.run_until_idle(agent(SPOOLDIR, &kafka(CHANNEL, server, &keys), FILE_ROLL));
        assert_eq!(sandbox.output("out"), lines(0..100), "{settings}");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_wrong_password_name_or_authority_is_an_outage_that_shows_no_secret() {
    let broker = broker();
    broker.create_topic("refused", 1, &[]);
    let (tls, with_login) = (broker.tls_port(), broker.sasl_port());
    let system_roots = MUTUAL_TLS.replace(
        "ssl.truststore.location = STORES/trust.jks",
        "client.id = x",
    );
    for (server, settings, says) in [
        (
            format!("localhost:{with_login}"),
            sasl("SCRAM-SHA-256", "hunter2"),
            "Authentication failed",
        ),
        (
            format!("127.0.0.1:{tls}"),
            MUTUAL_TLS.into(),
            "certificate verify failed",
        ),
        (
            format!("localhost:{tls}"),
            system_roots,
            "certificate verify failed",
        ),
    ] {
        let sandbox = Sandbox::new(&[]);
        sandbox.write("in/a.log", lines(0..1));
        let keys = format!(
            "kafka.topic = refused \n{}",
            for_clients(&["producer"], &settings)
        );
        sandbox.write(
            "agent.conf",
            agent(SPOOLDIR, FILE, &kafka(SINK, &server, &keys)),
        );
        let process = sandbox.start("agent -f agent.conf");
        process.wait_for_log(says);
        process.wait_for_log("no Kafka broker can be reached");
        let outcome = process.stop(rustix::process::Signal::TERM).says("1 left");
        outcome
            .never_says("hunter2")
            .never_says("changeit")
            .never_says("dead letters");
    }
    assert_eq!(values(&broker, "refused"), "");
}
