//! Brokers that refuse connections, or accept them and say nothing.

use std::net::TcpListener;

use rustix::process::Signal;

use super::{CHANNEL, FILE, FILE_ROLL, SINK, SOURCE, SPOOLDIR, agent, kafka};
use crate::support::Sandbox;

/// Its port is below those that other tests are given.
const REFUSING: &str = "127.0.0.1:1";

fn with_input() -> Sandbox {
    let sandbox = Sandbox::new(&["out"]);
    sandbox.write("in/a.log", "one\ntwo\n");
    sandbox
}

#[test]
fn a_run_until_idle_gives_up_on_unreachable_brokers_and_keeps_the_events() {
    let at = |kind, keys| kafka(kind, REFUSING, keys);
    let configs = [
        agent(SPOOLDIR, FILE, &at(SINK, "")),
        agent(SPOOLDIR, &at(CHANNEL, ""), ""),
        agent("", &at(CHANNEL, ""), FILE_ROLL),
        agent(&at(SOURCE, "kafka.topics = t"), FILE, FILE_ROLL),
    ];
    let runs = configs.map(|config| {
        let sandbox = with_input();
        sandbox.write("agent.conf", config);
        (sandbox.start("agent -f agent.conf --until-idle"), sandbox)
    });
    let [(_, sink), (channel, _), ..] = runs.map(|(process, sandbox)| {
        let outcome = process.wait().exited(1).says("gave up");
        (outcome.says("no Kafka broker can be reached"), sandbox)
    });
    channel.says("Kafka has not acknowledged 2 events, which are kept");
    sink.run_until_idle(agent(SPOOLDIR, FILE, FILE_ROLL));
    assert_eq!(sink.output("out"), "one\ntwo\n");
}

#[test]
fn another_sink_stands_in_while_no_broker_can_be_reached() {
    let sandbox = with_input();
    sandbox.run_until_idle(
        agent(SPOOLDIR, FILE, &kafka(SINK, REFUSING, "")).replace("sinks = k1", "sinks = k1 k2")
            + "a1.sinks.k2.type = file_roll
               a1.sinks.k2.channel = c1
               a1.sinks.k2.sink.directory = out
               a1.sinkgroups = g
               a1.sinkgroups.g.sinks = k1 k2
               a1.sinkgroups.g.processor.type = failover
               a1.sinkgroups.g.processor.priority.k1 = 2
               a1.sinkgroups.g.processor.priority.k2 = 1",
    );
    assert_eq!(sandbox.output("out"), "one\ntwo\n");
}

#[test]
fn a_broker_that_hangs_does_not_hold_up_a_stop() {
    let configs: [fn(&str) -> String; 3] = [
        |at| agent(SPOOLDIR, FILE, &kafka(SINK, at, "")),
        |at| agent(&kafka(SOURCE, at, "kafka.topics = t"), FILE, FILE_ROLL),
        |at| agent("", &kafka(CHANNEL, at, ""), FILE_ROLL),
    ];
    let runs = configs.map(|config| {
        let (listener, sandbox) = (TcpListener::bind("127.0.0.1:0").unwrap(), with_input());
        let address = listener.local_addr().unwrap().to_string();
        sandbox.write("agent.conf", config(&address));
        let process = sandbox.start("agent -f agent.conf");
        let silent = listener.accept().unwrap();
        process.signal(Signal::TERM);
        (process, (sandbox, listener, silent))
    });
    for (process, _kept) in runs {
        let outcome = process.wait().exited(0).says("agent a1 stopped");
        outcome.never_says("did not stop in time");
    }
}

#[test]
fn two_agents_cannot_share_the_cursors_of_a_kafka_channel() {
    let sandbox = with_input();
    let config = agent("", &kafka(CHANNEL, REFUSING, ""), FILE_ROLL);
    sandbox.write("agent.conf", config);
    let first = sandbox.start("agent -f agent.conf");
    first.wait_for_log("agent a1 started");
    let second = sandbox.run("agent -f agent.conf").exited(1);
    second.says("its own --state-dir");
}
