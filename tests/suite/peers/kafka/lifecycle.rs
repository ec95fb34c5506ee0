//! Reloading, stopping and watching Kafka's components.

use rustix::process::Signal;

use super::faults::{TAILDIR, repeats, three_agents, under_load, wait_for_more_in};
use super::{EARLIEST, QUICK_TAKEOVER, broker, lines, numbered, tally, values};
use crate::kafka::{CHANNEL, FILE, FILE_ROLL, SINK, SOURCE, SPOOLDIR, agent, kafka};
use crate::lifecycle::rig::{Live, SilentPeer};
use crate::monitoring::rig::{Watched, assert_counts, count, penstock};
use crate::support::{Process, Sandbox, wait_for};

const OPTIONS: &str = "-f agent.conf --no-reload-conf";
const JOINED: &str = "partitions that it reads";

fn start(config: &str) -> Live {
    let sandbox = Sandbox::new(&["in", "out"]);
    sandbox.write("agent.conf", config);
    Live::run(sandbox, OPTIONS)
}

/// Adds a key, whose last value wins.
#[track_caller]
fn change(live: &Live, key: &str, verdict: &str) {
    live.append("agent.conf", &format!("a1.{key}\n"));
    live.hang_up(verdict);
}

#[test]
#[ignore = "needs Kafka"]
fn reloads_under_load_restart_only_what_changed_and_repeat_nothing() {
    let broker = broker();
    let agents = three_agents(&broker, "reloads").map(|it| Live::run(it, OPTIONS));
    let [sender, receiver, through] = &agents;
    let (total, ()) = under_load(&[sender, through], || {
        let flow = || [receiver, through].map(|live| wait_for_more_in(live, "out"));
        flow();
        for live in [receiver, through] {
            change(live, "sinks.k1.sink.rollInterval = 99", "restarted sink k1");
        }
        change(through, "sources.r1.batchSize = 7", "restarted source r1");
        flow();
        for live in [receiver, through] {
            assert_eq!(live.agent.log().matches(JOINED).count(), 1);
        }
        change(sender, "sinks.k1.kafka.producer.linger.ms = 3", "sink k1");
        change(receiver, "sources.r1.batchSize = 77", "source r1");
        change(through, "channels.c1.kafka.producer.linger.ms = 3", "c1");
        flow();
    });
    let [sender, receiver, through] = agents;
    let running = vec![sender.agent, receiver.agent];
    let output = || receiver.sandbox.output("out");
    assert_eq!(
        repeats("sink and source reloaded", total, running, output),
        0
    );
    let (running, output) = (vec![through.agent], || through.sandbox.output("out"));
    assert_eq!(repeats("channel reloaded", total, running, output), 0);
}

#[test]
#[ignore = "needs Kafka"]
fn a_backlog_moves_into_a_kafka_channel_which_leaves_its_group_with_its_last_sink() {
    let broker = broker();
    broker.create_topic("moved", 1, &[]);
    let live = start(&agent(SPOOLDIR, FILE, ""));
    live.save("in/a.log", &lines(0..5000));
    live.wait_for_file("in/a.log.COMPLETED");
    let channel = kafka(
        CHANNEL,
        &broker.address(),
        "topic = moved \n groupId = moved",
    );
    live.save("agent.conf", &agent(SPOOLDIR, &channel, FILE_ROLL));
    live.hang_up("restarted channel c1");
    live.expect_output("out", &lines(0..5000));
    assert_eq!(broker.members("moved"), 1);

    live.save(
        "agent.conf",
        &(agent(SPOOLDIR, &channel, "") + "# No sink.\n"),
    );
    live.hang_up("removed sink k1");
    wait_for("an empty group", || broker.members("moved") == 0);
    assert_eq!(broker.committed("moved", "moved"), [5000]);
}

#[test]
#[ignore = "needs Kafka"]
fn what_a_hung_broker_has_not_acknowledged_survives_a_stop_and_a_reload() {
    let (broker, silent) = (broker(), SilentPeer::new());
    broker.create_topic("unsent", 1, &[]);
    let sandbox = Sandbox::new(&[]);
    sandbox.write("once", lines(0..100));
    let config = |servers: &str| {
        let keys = "topic = unsent \n parseAsFlumeEvent = false";
        let source =
            "type = exec \n shell = /bin/sh -c \n command = cat once; : >once; exec sleep 600";
        agent(source, &kafka(CHANNEL, servers, keys), "")
    };
    let hung = config(&format!("127.0.0.1:{}", silent.port()));
    sandbox.write("agent.conf", hung);
    let live = Live::run(sandbox, OPTIONS);
    let is_read = |live: &Live| live.path("once").metadata().unwrap().len() == 0;
    wait_for("the first lines", || is_read(&live));
    let (outcome, sandbox) = live.stop();
    outcome.says("has not acknowledged 100 events");

    sandbox.write("once", lines(100..200));
    let live = Live::run(sandbox, OPTIONS);
    wait_for("the other lines", || is_read(&live));
    live.save("agent.conf", &config(&broker.address()));
    live.hang_up("restarted channel c1");
    wait_for("the saved events to go", || live.saved_files().is_empty());
    assert_eq!(values(&broker, "unsent"), lines(0..200));
}

#[test]
#[ignore = "needs Kafka"]
fn a_backlog_on_disk_reaches_the_topic_first_when_its_channel_becomes_a_kafka_channel() {
    const BACKLOG: usize = 100_000;
    let (broker, sandbox) = (broker(), Sandbox::new(&[]));
    broker.create_topic("retyped", 1, &[]);
    let source = "type = spooldir \n spoolDir = in";
    sandbox.write("in/a.log", lines(0..BACKLOG));
    sandbox.run_until_idle(agent(source, "type = file", ""));
    sandbox.write("in/b.log", lines(BACKLOG..BACKLOG + 100));
    let keys = "topic = retyped \n parseAsFlumeEvent = false";
    let channel = kafka(CHANNEL, &broker.address(), keys);
    (sandbox.run_until_idle(agent(source, &channel, ""))).says("no longer needs");
    assert!(values(&broker, "retyped") == lines(0..BACKLOG + 100));
}

#[test]
#[ignore = "needs Kafka"]
fn a_reloaded_source_commits_nothing_that_is_only_in_memory() {
    let broker = broker();
    broker.create_topic("volatile", 1, &[]);
    broker.produce("volatile", None, numbered(0..50));
    let keys = format!("topic = volatile \n groupId = volatile \n {EARLIEST} \n {QUICK_TAKEOVER}");
    let source = kafka(SOURCE, &broker.address(), &keys);
    let sandbox = Sandbox::new(&[]);
    sandbox.write("out", "not a directory");
    let watched = Watched::start(&sandbox, &agent(&source, "type = memory", FILE_ROLL));
    watched.wait_for_count("CHANNEL.c1 ChannelSize", 50);
    let source = source + "\n batchSize = 7";
    sandbox.write("agent.conf", agent(&source, "type = memory", FILE_ROLL));
    let joins = || watched.process.log().matches(JOINED).count();
    wait_for("the new source", || joins() == 2);
    assert_eq!(broker.committed("volatile", "volatile"), [0]);

    std::fs::remove_file(sandbox.path("out")).unwrap();
    wait_for("the commit", || {
        broker.committed("volatile", "volatile") == [50]
    });
    assert_eq!(sandbox.output("out"), lines(0..50));
}

#[test]
#[ignore = "needs Kafka"]
fn metrics_have_flumes_keys_and_a_source_on_a_kafka_channel_can_be_rewound() {
    let broker = broker();
    for topic in ["watched", "watched-copy"] {
        broker.create_topic(topic, 2, &[]);
    }
    let at = |kind, keys: &str| kafka(kind, &broker.address(), keys);
    let channel = at(CHANNEL, "topic = watched \n groupId = watched");
    let config = agent(TAILDIR, &channel, &at(SINK, "topic = watched-copy"));
    let sandbox = Sandbox::new(&[]);
    sandbox.write("in/a.log", lines(0..100));
    let watched = Watched::start(&sandbox, &config);
    watched.wait_for_count("SINK.k1 EventDrainSuccessCount", 100);
    let size = || count(&watched.json("/metrics"), "CHANNEL.c1 ChannelSize");
    wait_for("no lag", || size() == 0);
    let json = watched.json("/metrics");
    let expected = [
        ("CHANNEL.c1 EventPutSuccessCount", 100),
        ("CHANNEL.c1 EventTakeSuccessCount", 100),
        ("CHANNEL.c1 ChannelCapacity", 0),
        ("CHANNEL.c1 RollbackCount", 0),
        ("SINK.k1 RollbackCount", 0),
    ];
    assert_counts(&json, &expected);
    for component in ["CHANNEL.c1", "SINK.k1"] {
        assert!(count(&json, &format!("{component} KafkaEventSendTimer")) > 0);
    }
    assert_eq!(watched.get("/health").status(), 200);
    watched.process.stop(Signal::TERM).exited(0);

    let run = |args| {
        Process::start(&mut penstock(&sandbox, args))
            .wait()
            .exited(0)
    };
    run("status -f agent.conf").says("a.log\" up to 10100");
    run("rewind -f agent.conf r1");
    sandbox.run_until_idle(&config);
    assert_eq!(tally(&values(&broker, "watched-copy"), 100), (0, 100));
}
