//! Three brokers with ACLs. They are slow to start, so one test has all that needs them.

use std::io::Write;
use std::time::Instant;

use serde_json::json;

use super::faults::{TAILDIR, repeats, under_load};
use super::security::{for_clients, sasl};
use super::sink::{QUEUE, with_events};
use super::{EARLIEST, dead_letters, lines, numbered, reason, values};
use crate::kafka::{CHANNEL, FILE, FILE_ROLL, SINK, SOURCE, agent, kafka};
use crate::monitoring::rig::{Watched, count, penstock, sample};
use crate::peers::kafka_broker::Broker;
use crate::support::{Process, Sandbox, wait_for};

const ONE_REPLICA: &[&[i32]] = &[&[1], &[2], &[3]];
const THREE_REPLICAS: &[&[i32]] = &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];

#[test]
#[ignore = "needs Kafka"]
fn a_forbidden_topic_or_a_dead_broker_holds_up_nothing_else() {
    let dir = tempfile::tempdir().unwrap();
    let [first, _second, mut third] = Broker::start_cluster(dir.path());
    forbidden_topics_are_dead_letters_while_another_topic_works(&first);
    delivery_goes_on_without_a_broker(&first, &mut third);
}

fn forbidden_topics_are_dead_letters_while_another_topic_works(broker: &Broker) {
    for topic in ["open-logs", "seen-logs", "closed-logs"] {
        broker.create_topic_on(topic, &[&[2]]);
    }
    broker.allow("Write", "open-");
    broker.allow("Describe", "seen-");
    let sink = |topic: &str| {
        let login = for_clients(&["producer"], &sasl("SCRAM-SHA-256", "scram-secret"));
        // Longer than a run until idle waits for a sink that does nothing.
        let wait = "kafka.producer.max.block.ms = 6000";
        let keys = format!("{login} kafka.topic = {topic} \n {wait}");
        let servers = format!("localhost:{}", broker.sasl_port());
        agent("", QUEUE, &kafka(SINK, &servers, &keys))
    };
    let to = |topic| json!({"headers": {"topic": topic}, "body": topic});
    let bad = ["closed-missing", "closed-logs", "seen-logs", "open-missing"];
    let mut events = Vec::from_iter(numbered(0..200).map(|line| json!({"body": line})));
    events.splice(100..100, bad.map(to));
    let sandbox = with_events(&events);
    sandbox.run_until_idle(sink("open-logs"));
    assert_eq!(values(broker, "open-logs"), lines(0..200));
    let mut letters = dead_letters(&sandbox);
    letters.sort_by_key(|letter| bad.iter().position(|topic| letter["body"] == *topic));
    assert_eq!(letters.len(), bad.len());
    for (letter, says) in letters
        .iter()
        .zip(["ACLs", "ACLs", "ACLs", "no such topic"])
    {
        assert!(reason(letter).contains(says), "{letter}");
    }

    // Where no topic works, only the first few refusals are taken for the events' own fault.
    let sandbox = with_events(&vec![to("closed-logs"); 100]);
    let watched = Watched::start(&sandbox, &sink("closed-default"));
    wait_for("the failure", || watched.get("/health").status() == 503);
    watched.process.wait_for_log("ACLs");
    broker.allow("Write", "closed-logs");
    watched.wait_for_count("CHANNEL.c1 EventTakeSuccessCount", 100);
    let refused = sample(&watched.prometheus(), "sink_dead_letters_total", "k1") as i64;
    assert!(refused <= 32, "{refused} dead letters");
    assert_eq!(broker.ends("closed-logs"), [100 - refused]);
}

fn watch(config: &str) -> (Sandbox, Watched) {
    let sandbox = Sandbox::new(&["in", "out"]);
    let watched = Watched::start(&sandbox, config);
    (sandbox, watched)
}

fn delivery_goes_on_without_a_broker(broker: &Broker, victim: &mut Broker) {
    let at = |kind, keys: &str| kafka(kind, &broker.address(), keys);
    for topic in ["single", "single-channel", "pinned", "backlog"] {
        broker.create_topic_on(topic, ONE_REPLICA);
    }
    broker.create_topic_on("triple", THREE_REPLICAS);
    broker.produce("backlog", Some(0), numbered(0..10));
    broker.produce("backlog", Some(2), numbered(10..20));
    let to_topic = |keys| watch(&agent(TAILDIR, FILE, &at(SINK, keys)));
    let channel = "topic = single-channel \n groupId = single-channel";
    let writers = [
        ("a sink, one replica", to_topic("topic = single")),
        ("a sink, three replicas", to_topic("topic = triple")),
        (
            "a channel, one replica",
            watch(&agent(TAILDIR, &at(CHANNEL, channel), FILE_ROLL)),
        ),
    ];
    let keys =
        "topic = pinned \n defaultPartitionId = 2 \n kafka.producer.delivery.timeout.ms = 10000";
    let (pinned_in, pinned) = to_topic(keys);
    let taken = |watched: &Watched| {
        let json = watched.json("/metrics?all");
        count(&json, "CHANNEL.c1 EventTakeSuccessCount")
    };
    let sandboxes = writers.iter().map(|(_, (sandbox, _))| sandbox);
    let sandboxes = Vec::from_iter(sandboxes.chain([&pinned_in]));

    let (total, ()) = under_load(&sandboxes, || {
        for (_, (_, watched)) in &writers {
            wait_for("the first events", || taken(watched) > 5000);
        }
        victim.kill();
        let killed = Instant::now();
        let written = || sandboxes[0].path("in/a.log").metadata().unwrap().len() / 101;
        // Two seconds of the load, which is more than the dead broker can have taken with it.
        let goal = written() + 10_000;
        let mut waiting = Vec::from_iter(&writers);
        wait_for("delivery without the broker", || {
            for (what, _) in waiting.extract_if(.., |(_, (_, it))| taken(it) > goal) {
                let line = format!("{what}: delivering after {:.1?}\n", killed.elapsed());
                std::io::stderr().write_all(line.as_bytes()).unwrap();
            }
            waiting.is_empty()
        });
    });

    // Records that only the dead broker can take wait for it, beyond their timeout.
    wait_for("their timeout", || {
        count(&pinned.json("/metrics?all"), "SINK.k1 RollbackCount") > 0
    });
    assert_eq!(pinned.get("/health").status(), 503);
    let status = Process::start(&mut penstock(&pinned_in, "status")).wait();
    status.says("partition 2 of pinned has no leader");

    let reader = |group: &str, keys| {
        let keys = format!("topic = backlog \n groupId = {group} \n {keys}");
        watch(&agent(&at(SOURCE, &keys), FILE, FILE_ROLL))
    };
    let [(all, from_start), (new, from_end)] = [reader("all", EARLIEST), reader("new", "")];
    from_end.process.wait_for_log("partitions that it reads");
    broker.produce("backlog", Some(0), numbered(20..30));
    wait_for("the live partitions", || {
        all.output("out") == lines(0..10) + &lines(20..30) && new.output("out") == lines(20..30)
    });
    wait_for("the failure", || from_start.get("/health").status() == 503);
    let once = Sandbox::new(&["out"]);
    let keys = format!("topic = backlog \n groupId = once \n {EARLIEST}");
    once.write("agent.conf", agent(&at(SOURCE, &keys), FILE, FILE_ROLL));
    let outcome = once.run("agent -f agent.conf --until-idle").exited(1);
    outcome.says("partition 2 of backlog has no leader");
    assert_eq!(once.output("out"), lines(0..10) + &lines(20..30));

    victim.restart();
    wait_for("the last partition", || {
        let outputs = [&all, &new].map(|sandbox| sandbox.output("out"));
        outputs.iter().all(|it| it.ends_with(&lines(10..20)))
    });
    wait_for("health", || from_start.get("/health").status() == 200);
    assert_eq!(
        sample(&from_start.prometheus(), "source_unread_events", "r1"),
        0.0
    );

    let [single, triple, (what, (through, channel))] = writers;
    repeats(what, total, vec![channel.process], || through.output("out"));
    let pinned = ("a sink, one dead partition", (pinned_in, pinned));
    let sinks = [(single, "single"), (triple, "triple"), (pinned, "pinned")];
    let repeated = sinks.map(|((what, (_sandbox, watched)), topic)| {
        wait_for(what, || taken(&watched) == total as u64);
        repeats(what, total, vec![watched.process], || values(broker, topic))
    });
    assert_eq!(repeated[1], 0, "a new leader knows what the old one had");
}
