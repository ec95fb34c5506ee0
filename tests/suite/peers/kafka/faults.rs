//! Kills and rebalances under load. Each test prints how many events were repeated.

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::Signal;

use super::{EARLIEST, QUICK_TAKEOVER, broker, lines, tally};
use crate::kafka::{CHANNEL, FILE, FILE_ROLL, SINK, SOURCE, agent, kafka};
use crate::peers::kafka_broker::Broker;
use crate::support::four_way::crashes;
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

pub const TAILDIR: &str = "type = TAILDIR \n filegroups = logs \n filegroups.logs = in/a.log";

/// Appends numbered lines to `in/a.log` of each sandbox while `faults` runs. Says how many.
pub fn under_load<T>(sandboxes: &[&Sandbox], faults: impl FnOnce() -> T) -> (usize, T) {
    /// Ends the load even if `faults` panics.
    struct Guard<'a>(&'a AtomicBool);
    impl Drop for Guard<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (is_over, total) = (AtomicBool::new(false), AtomicUsize::new(0));
    let create = |sandbox: &&Sandbox| std::fs::File::create(sandbox.path("in/a.log")).unwrap();
    let mut logs: Vec<_> = sandboxes.iter().map(create).collect();
    let result = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                let from = total.fetch_add(50, Ordering::Relaxed);
                for log in &mut logs {
                    log.write_all(lines(from..from + 50).as_bytes()).unwrap();
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        let _guard = Guard(&is_over);
        faults()
    });
    (total.into_inner(), result)
}

pub fn wait_for_more_in(sandbox: &Sandbox, dir: &str) {
    let size = |name: &String| {
        sandbox
            .path(dir)
            .join(name)
            .metadata()
            .map_or(0, |it| it.len())
    };
    let written = || sandbox.list(dir).iter().map(size).sum::<u64>();
    let before = written();
    wait_for("more output", || written() > before + 100_000);
}

/// Waits until nothing is missing, stops the agents, and says how many lines were repeated.
pub fn repeats(
    what: &str,
    total: usize,
    agents: Vec<Process>,
    output: impl Fn() -> String,
) -> usize {
    wait_for(&format!("every line of {what}"), || {
        std::thread::sleep(Duration::from_millis(200));
        tally(&output(), total).0 == 0
    });
    for agent in agents {
        agent.stop(Signal::TERM).exited(0);
    }
    let (lost, repeated) = tally(&output(), total);
    // Straight to the terminal, so that it is seen when the test passes.
    let line = format!("{what}: {total} events, {lost} lost, {repeated} repeated\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    assert_eq!(lost, 0);
    repeated
}

/// Three agents: one into a topic, one out of it, and one through a Kafka channel.
pub fn three_agents(broker: &Broker, name: &str) -> [Sandbox; 3] {
    let at = |kind, keys: String| kafka(kind, &broker.address(), &keys);
    let (relay, through) = (format!("{name}-relay"), format!("{name}-channel"));
    for topic in [&relay, &through] {
        broker.create_topic(topic, 3, &[]);
    }
    let sink = at(SINK, format!("topic = {relay}"));
    let source = at(
        SOURCE,
        format!("topic = {relay} \n groupId = {relay} \n {EARLIEST} \n {QUICK_TAKEOVER}"),
    );
    let channel = at(
        CHANNEL,
        format!("topic = {through} \n groupId = {through} \n {QUICK_TAKEOVER}"),
    );
    let configs = [
        agent(TAILDIR, FILE, &sink),
        agent(&source, FILE, FILE_ROLL),
        agent(TAILDIR, &channel, FILE_ROLL),
    ];
    configs.map(|config| {
        let sandbox = Sandbox::new(&["in", "out"]);
        sandbox.write("agent.conf", config);
        sandbox
    })
}

fn start(sandbox: &Sandbox) -> Process {
    sandbox.start("agent -f agent.conf")
}

#[test]
#[ignore = "needs Kafka"]
fn killed_agents_lose_nothing_and_a_killed_source_repeats_nothing() {
    let kills = crashes(3);
    let broker = broker();
    let [sender, receiver, through] = three_agents(&broker, "kills");
    let (total, [sending, receiving, passing]) = under_load(&[&sender, &through], || {
        for _ in 0..kills {
            let _killed = [&sender, &receiver, &through].map(start);
            wait_for_more_in(&receiver, "out");
            wait_for_more_in(&through, "out");
        }
        [&sender, &receiver, &through].map(start)
    });
    let output = || receiver.output("out");
    repeats("sink killed", total, vec![sending, receiving], output);
    repeats("channel killed", total, vec![passing], || {
        through.output("out")
    });

    receiver.run("agent -f agent.conf --until-idle").exited(0);
    let records = broker.ends("kills-relay").iter().sum::<i64>();
    assert_eq!(output().lines().count() as i64, records);
}

#[test]
#[ignore = "needs Kafka"]
fn a_killed_broker_loses_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let mut broker = Broker::start(dir.path());
    let [sender, receiver, through] = three_agents(&broker, "outage");
    let (total, [sending, receiving, passing]) = under_load(&[&sender, &through], || {
        let agents = [&sender, &receiver, &through].map(start);
        wait_for_more_in(&receiver, "out");
        wait_for_more_in(&through, "out");
        broker.kill();
        agents[0].wait_for_log("no Kafka broker can be reached");
        broker.restart();
        wait_for_more_in(&receiver, "out");
        agents
    });
    let output = || receiver.output("out");
    repeats(
        "broker killed, sink to source",
        total,
        vec![sending, receiving],
        output,
    );
    repeats("broker killed, channel", total, vec![passing], || {
        through.output("out")
    });
}

#[test]
#[ignore = "needs Kafka"]
fn the_writers_of_the_example_share_a_channel_and_take_over_from_each_other() {
    let broker = broker();
    broker.create_topic("shared-channel", 6, &[]);
    let sandbox = Sandbox::new(&["in", "1", "2", "3"]);
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/kafka-channel");
    let start = |role: &str, name: &str| {
        let mut command = sandbox.command(PENSTOCK, &format!("agent --state-dir state-{name} -f"));
        command.arg(format!("{example}/{role}.conf"));
        command.envs([
            ("BROKERS", &*broker.address()),
            ("LOGS", "in"),
            ("OUT", name),
        ]);
        Process::start(&mut command)
    };
    let output = || ["1", "2", "3"].map(|dir| sandbox.output(dir)).concat();
    let (total, agents) = under_load(&[&sandbox], || {
        let (edge, first) = (start("edge", "edge"), start("writer", "1"));
        wait_for_more_in(&sandbox, "1");
        let [second, third] = ["2", "3"].map(|name| start("writer", name));
        wait_for("three writers", || broker.members("writers") == 3);
        for dir in ["1", "2", "3"] {
            wait_for_more_in(&sandbox, dir);
        }
        first.stop(Signal::TERM).exited(0);
        wait_for("two writers", || broker.members("writers") == 2);
        wait_for_more_in(&sandbox, "2");
        let written = output();
        let repeated = tally(&written, written.lines().count() * 2).1;
        assert_eq!(repeated, 0, "joining and leaving should repeat nothing");
        drop(second);
        vec![edge, third]
    });
    repeats("writers join, leave and die", total, agents, output);
}

#[test]
#[ignore = "needs Kafka"]
#[cfg(feature = "hdfs")]
fn a_killed_hdfs_sink_on_a_kafka_channel_finishes_its_files() {
    use crate::hdfs::agent::{GZIP, gunzip};

    let (broker, sandbox) = (broker(), Sandbox::new(&["in", "out"]));
    broker.create_topic("to-hdfs", 3, &[]);
    let keys = format!("topic = to-hdfs \n groupId = to-hdfs \n {QUICK_TAKEOVER}");
    let sink = format!(
        "type = hdfs \n hdfs.path = file://{} \n {GZIP}
         hdfs.rollCount = 0 \n hdfs.rollSize = 0 \n hdfs.rollInterval = 1",
        sandbox.path("out").display()
    );
    let channel = kafka(CHANNEL, &broker.address(), &keys);
    sandbox.write("agent.conf", agent(TAILDIR, &channel, &sink));
    let in_use = || sandbox.list("out").iter().any(|it| it.ends_with(".tmp"));
    let (total, last) = under_load(&[&sandbox], || {
        let killed = start(&sandbox);
        wait_for("an open file", || sandbox.list("out").len() > 1 && in_use());
        drop(killed);
        start(&sandbox)
    });
    repeats("hdfs sink killed", total, vec![last], || {
        let names = sandbox.list("out").into_iter();
        let finished = names.filter(|name| name.ends_with(".gz"));
        let read = |name| gunzip(&std::fs::read(sandbox.path("out").join(name)).unwrap());
        String::from_utf8(finished.flat_map(read).collect()).unwrap()
    });
    assert!(!in_use());
}
