use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use rustix::process::Signal;
use serde_json::json;

use super::{EARLIEST, JSON_ROLL, broker, dead_letters, lines, numbered, parse, reason, tally};
use crate::kafka::{CHANNEL, FILE, FILE_ROLL, SOURCE, SPOOLDIR, agent, kafka};
use crate::monitoring::rig::{Watched, sample};
use crate::peers::kafka_broker::{Broker, finish, send};
use crate::support::{Sandbox, wait_for};

/// A source whose group is called as its topic is.
fn source(broker: &Broker, topic: &str, keys: &str) -> String {
    let keys = format!("kafka.topics = {topic} \n kafka.consumer.group.id = {topic} \n {keys}");
    kafka(SOURCE, &broker.address(), &keys)
}

#[test]
#[ignore = "needs Kafka"]
fn a_record_becomes_an_event_with_flumes_headers() {
    let broker = broker();
    broker.create_topic("headed", 2, &[]);
    let producer = broker.producer();
    let header = |key, value| Header {
        key,
        value: Some(value),
    };
    let headers = [
        ("X-Trace", "old"),
        ("X-Trace", "new"),
        ("X-Other", "dropped"),
    ];
    let headers = headers
        .iter()
        .fold(OwnedHeaders::new(), |all, (key, value)| {
            all.insert(header(key, *value))
        });
    let record = || BaseRecord::to("headed").partition(1).timestamp(1234);
    send(
        &producer,
        record()
            .payload(&b"one"[..])
            .key(&b"k"[..])
            .headers(headers),
    );
    send(&producer, record().key(&b"\xff"[..]));
    finish(&producer);

    let sandbox = Sandbox::new(&["out"]);
    let keys = format!("{EARLIEST} \n header.trace = X-Trace");
    sandbox.run_until_idle(agent(&source(&broker, "headed", &keys), FILE, JSON_ROLL));
    assert_eq!(
        parse(&sandbox.output("out")),
        [
            json!({"body": "one", "headers": {"timestamp": "1234", "topic": "headed", "partition": "1",
                "offset": "0", "trace": "new", "key": "k"}}),
            json!({"body": "", "headers": {"timestamp": "1234", "topic": "headed", "partition": "1",
                "offset": "1", "key": "\u{fffd}", "key.base64": "/w=="}}),
        ]
    );
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_group_starts_at_the_end_then_misses_nothing_and_obeys_an_operator() {
    let broker = broker();
    broker.create_topic("follow-a", 1, &[]);
    broker.produce("follow-a", None, numbered(0..10));
    let sandbox = Sandbox::new(&["out"]);
    let config = agent(
        &source(&broker, "follow", "kafka.topics.regex = follow-\\\\w"),
        FILE,
        FILE_ROLL,
    );
    sandbox.run_until_idle(&config).says("0 events read");
    assert_eq!(broker.committed("follow", "follow-a"), [10]);

    // While the agent is down come records, a partition and two topics, of which one matches.
    broker.widen_topic("follow-a", 2);
    for topic in ["follow-b", "follow-not"] {
        broker.create_topic(topic, 1, &[]);
    }
    broker.produce("follow-a", Some(0), numbered(10..20));
    broker.produce("follow-a", Some(1), numbered(20..30));
    broker.produce("follow-b", None, numbered(30..40));
    broker.produce("follow-not", None, numbered(0..10));
    sandbox.run_until_idle(&config).says("30 events read");
    assert_eq!(tally(&sandbox.output("out"), 40), (10, 0));
    assert_eq!(broker.committed("follow", "follow-a"), [20, 10]);

    broker.reset_offsets("follow", "follow-b", 5);
    sandbox.run_until_idle(&config).says(" 5 events read");
    assert!(sandbox.output("out").ends_with(&lines(35..40)));
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_that_is_created_again_and_passes_the_old_offset_is_read_from_its_beginning() {
    let (broker, sandbox) = (broker(), Sandbox::new(&["out"]));
    broker.create_topic("reborn", 1, &[]);
    broker.produce("reborn", None, numbered(0..100));
    let keys = format!(
        "{EARLIEST} \n kafka.consumer.metadata.max.age.ms = 1000
         kafka.consumer.session.timeout.ms = 60000"
    );
    let source = source(&broker, "reborn", &keys);
    sandbox.write("agent.conf", agent(&source, FILE, FILE_ROLL));
    let process = sandbox.start("agent -f agent.conf");
    wait_for("the commit", || {
        broker.committed("reborn", "reborn") == [100]
    });

    process.signal(Signal::STOP);
    broker.delete_topic("reborn");
    broker.create_topic("reborn", 1, &[]);
    broker.produce("reborn", None, numbered(100..400));
    process.signal(Signal::CONT);
    wait_for("every line", || tally(&sandbox.output("out"), 400).0 == 0);
    process.wait_for_log("the topic reborn was deleted and created again");
}

#[test]
#[ignore = "needs Kafka"]
fn a_record_that_is_no_flume_event_or_is_too_large_is_a_dead_letter() {
    let broker = broker();
    broker.create_topic("mixed", 1, &[]);
    let large = [&b"\x00\xc8\x01"[..], &[b'x'; 100]].concat();
    broker.produce(
        "mixed",
        None,
        [&b"\x00\x02a"[..], b"plain", &large, b"\x00\x02b", b"last"],
    );

    let sandbox = Sandbox::new(&["out"]);
    let source = source(
        &broker,
        "mixed",
        &format!("{EARLIEST} \n useFlumeEventFormat = true"),
    );
    sandbox.run_until_idle(agent(
        &source,
        "type = file \n maxEventSize = 100",
        FILE_ROLL,
    ));
    assert_eq!(sandbox.output("out"), "a\nb\n");
    let letters = dead_letters(&sandbox);
    assert_eq!(letters.len(), 3);
    assert_eq!(letters[0]["body"], "plain");
    assert!(reason(&letters[0]).contains("offset 1 of partition 0 of mixed"));
    assert!(letters.iter().any(|it| reason(it).contains("limit is 100")));

    let sandbox = Sandbox::new(&["out"]);
    let keys = "kafka.topic = mixed \n kafka.consumer.group.id = mixed-channel";
    sandbox.run_until_idle(agent(
        "",
        &kafka(CHANNEL, &broker.address(), keys),
        FILE_ROLL,
    ));
    assert_eq!(
        sandbox.output("out"),
        format!("a\n{}\nb\n", "x".repeat(100))
    );
    let bodies = Vec::from_iter(dead_letters(&sandbox).iter().map(|it| it["body"].clone()));
    assert_eq!(bodies, ["plain", "last"]);
    assert_eq!(broker.committed("mixed-channel", "mixed"), [5]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_source_that_has_no_room_commits_nothing_more_and_still_serves_its_group() {
    const TOTAL: usize = 150_000;
    let broker = broker();
    broker.create_topic("blocked", 4, &[]);
    for partition in 0..4 {
        let share = partition * TOTAL / 4..(partition + 1) * TOTAL / 4;
        broker.produce("blocked", Some(partition as i32), numbered(share));
    }
    let source = source(
        &broker,
        "blocked",
        &format!("{EARLIEST} \n kafka.consumer.heartbeat.interval.ms = 200"),
    );
    let channel = "type = file \n capacity = 5000 \n transactionCapacity = 1000";
    // Its sink fails until the directory is there.
    let [stuck, free] = [&[][..], &["out"]].map(Sandbox::new);
    stuck.write("out", "not a directory");
    stuck.write("agent.conf", agent(&source, channel, FILE_ROLL));
    free.write("agent.conf", agent(&source, channel, FILE_ROLL));
    let first = stuck.start("agent -f agent.conf");
    let committed = || broker.committed("blocked", "blocked").iter().sum::<i64>();
    wait_for("a full channel", || committed() > 4000);
    assert!(committed() <= 5000);

    let second = free.start("agent -f agent.conf");
    wait_for("half the partitions", || {
        free.output("out").len() > TOTAL * 101 / 3
    });
    std::fs::remove_file(stuck.path("out")).unwrap();
    std::fs::create_dir(stuck.path("out")).unwrap();
    wait_for("every offset", || committed() == TOTAL as i64);
    let output = || stuck.output("out") + &free.output("out");
    wait_for("every line", || tally(&output(), TOTAL).0 == 0);
    for process in [first, second] {
        process.stop(Signal::TERM).exited(0);
    }
    // At most the batch that was waiting for room.
    assert!(tally(&output(), TOTAL).1 <= 1000);
}

#[test]
#[ignore = "needs Kafka"]
fn a_source_that_left_its_group_for_want_of_room_comes_back_and_repeats_nothing() {
    // More than the consumer queues, so that its fetching is paused when it leaves.
    const TOTAL: usize = 50_000;
    let (broker, sandbox) = (broker(), Sandbox::new(&[]));
    broker.create_topic("outlasted", 2, &[]);
    broker.produce("outlasted", None, numbered(0..TOTAL));
    let keys = format!("{EARLIEST} \n kafka.consumer.max.poll.interval.ms = 2000");
    let source = source(&broker, "outlasted", &keys);
    let channel = "type = file \n capacity = 5000 \n transactionCapacity = 1000";
    sandbox.write("out", "not a directory");
    sandbox.write("agent.conf", agent(&source, channel, FILE_ROLL));
    let process = sandbox.start("agent -f agent.conf");
    process.wait_for_log("it leaves its partitions");
    wait_for("an empty group", || broker.members("outlasted") == 0);

    std::fs::remove_file(sandbox.path("out")).unwrap();
    std::fs::create_dir(sandbox.path("out")).unwrap();
    let output = || sandbox.output("out");
    wait_for("every line", || output().len() >= TOTAL * 101);
    process.stop(Signal::TERM).exited(0);
    assert_eq!(tally(&output(), TOTAL), (0, 0));
}

#[test]
#[ignore = "needs Kafka"]
fn a_channel_carries_its_own_events_and_joins_no_group_without_a_sink() {
    let broker = broker();
    broker.create_topic("own", 3, &[]);
    let channel = kafka(
        CHANNEL,
        &broker.address(),
        "kafka.topic = own \n groupId = own",
    );
    let sandbox = Sandbox::new(&["out", "more"]);
    sandbox.write("in/a.log", lines(0..5000));
    sandbox.write("agent.conf", agent(SPOOLDIR, &channel, ""));
    let process = sandbox.start("agent -f agent.conf");
    wait_for("the file's end", || {
        sandbox.list("in") == ["a.log.COMPLETED"]
    });
    assert_eq!(broker.ends("own").iter().sum::<i64>(), 5000);
    assert_eq!(broker.members("own"), 0);
    process.stop(Signal::TERM).exited(0);
    assert_eq!(broker.committed("own", "own"), [-1; 3]);

    sandbox.write("in/b.log", lines(5000..30_000));
    sandbox.run_until_idle(
        agent(SPOOLDIR, &channel, FILE_ROLL).replace("sinks = k1", "sinks = k1 k2")
            + "a1.sinks.k2.type = file_roll \n a1.sinks.k2.channel = c1 \n a1.sinks.k2.sink.directory = more",
    );
    let output = sandbox.output("out") + &sandbox.output("more");
    assert_eq!(tally(&output, 30_000), (0, 0));
    assert_eq!(broker.committed("own", "own"), broker.ends("own"));
}

#[test]
#[ignore = "needs Kafka"]
fn the_lag_keeps_rising_while_a_full_channel_stops_the_fetching() {
    const BACKLOG: usize = 100_000;
    let (broker, sandbox) = (broker(), Sandbox::new(&[]));
    broker.create_topic("lagging", 2, &[]);
    broker.produce("lagging", None, numbered(0..BACKLOG));
    let keys = format!("topic = lagging \n groupId = lagging \n {EARLIEST}");
    let source = kafka(SOURCE, &broker.address(), &keys);
    let channel = format!("{FILE} \n capacity = 1000 \n transactionCapacity = 1000");
    let watched = Watched::start(&sandbox, &agent(&source, &channel, ""));
    watched.process.wait_for_log("partitions that it reads");
    let lag = || sample(&watched.prometheus(), "source_unread_events", "r1") as usize;
    wait_for("the lag", || (BACKLOG / 2..BACKLOG).contains(&lag()));
    broker.produce("lagging", None, numbered(0..BACKLOG));
    wait_for("more lag", || {
        (BACKLOG * 3 / 2..BACKLOG * 2).contains(&lag())
    });
}
