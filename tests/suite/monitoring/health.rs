//! When a component shows as failing, and what is said to come of it.

use std::fs;
use std::net::SocketAddr;

use rustix::process::Signal;
use serde_json::Value;

use super::rig::{Watched, at, configuration, count, penstock};
use crate::net::rig::{own_address, store};
use crate::support::{Outcome, Process, Sandbox, wait_for};

const FAILOVER: &str = "processor.type = failover; processor.priority.k1 = 9; \
    processor.priority.k2 = 1; processor.maxpenalty = 1";
const SPOOL: (&str, &str) = (
    "sources.r1",
    "type = spooldir; spoolDir = in; channels = c1",
);

fn part(agent: &Watched, name: &str) -> Value {
    let overview = agent.json("/overview");
    let mut parts = overview["components"].as_array().unwrap().iter();
    parts.find(|it| it["name"] == name).unwrap().clone()
}

fn status(sandbox: &Sandbox) -> Outcome {
    Process::start(&mut penstock(sandbox, "status")).wait()
}

fn spool(sandbox: &Sandbox, name: &str) {
    sandbox.write(name, "line\n");
    fs::rename(sandbox.path(name), sandbox.path("in").join(name)).unwrap();
}

/// An agent with an event for the group of `k1` and `k2`.
fn start_group(sandbox: &Sandbox, [first, second]: [&str; 2], processor: &str) -> Watched {
    let text = configuration(&[
        SPOOL,
        ("channels.c1", "type = memory"),
        ("sinks.k1", &format!("channel = c1; {first}")),
        ("sinks.k2", &format!("channel = c1; {second}")),
        ("sinkgroups.g1", &format!("sinks = k1 k2; {processor}")),
    ]);
    let agent = Watched::start(sandbox, &text);
    spool(sandbox, "first");
    agent
}

fn avro(address: SocketAddr) -> String {
    format!("type = avro; {}", at("hostname", address))
}

fn receive(sandbox: &Sandbox, kind: &str, address: SocketAddr) -> Watched {
    let source = format!("type = {kind}; channels = c1; {}", at("bind", address));
    let components = [("sources.r1", &*source), ("channels.c1", "type = memory")];
    Watched::start(sandbox, &configuration(&components))
}

/// Waits until `k1` has failed, `k2` has delivered, and `k1` has then found the channel empty.
fn wait_for_idle_retry(agent: &Watched) {
    agent.wait_for_count("SINK.k1 EventWriteFail", 1);
    agent.wait_for_count("SINK.k2 EventDrainSuccessCount", 1);
    wait_for("an idle poll", {
        let polls = || count(&agent.json("/metrics?all"), "SINK.k1 BatchEmptyCount");
        let before = polls();
        move || polls() > before
    });
}

#[test]
fn a_dead_sink_in_a_group_is_failing_until_its_receiver_is_back() {
    for processor in [FAILOVER, "processor.type = load_balance"] {
        let (sandbox, address) = (Sandbox::new(&["in"]), own_address());
        let agent = start_group(&sandbox, [&avro(address), "type = null"], processor);
        wait_for_idle_retry(&agent);
        assert_eq!(part(&agent, "k1")["health"], "failing");
        assert_eq!(agent.get("/health").status(), 503);

        let elsewhere = Sandbox::new(&[]);
        let _receiver = receive(&elsewhere, "avro", address);
        wait_for("health", || agent.get("/health").status() == 200);
    }
}

#[test]
fn a_sink_that_only_events_can_try_says_so_and_recovers_with_the_next() {
    let (sandbox, address) = (Sandbox::new(&["in"]), own_address());
    let http = format!("type = http; format = json; endpoint = http://{address}/");
    let agent = start_group(&sandbox, [&http, "type = null"], FAILOVER);
    let reason = "failed when it last had events, and will try again when it gets more";
    wait_for("the reason", || part(&agent, "k1")["stuck"] == reason);
    assert_eq!(agent.get("/health").status(), 503);
    status(&sandbox).says(&format!("sink k1 {reason}"));

    let elsewhere = Sandbox::new(&[]);
    let _receiver = receive(&elsewhere, "http", address);
    spool(&sandbox, "second");
    wait_for("health", || agent.get("/health").status() == 200);
}

#[test]
fn a_stand_in_recovers_though_it_gets_no_more_turns() {
    let (sandbox, addresses) = (Sandbox::new(&["in"]), [own_address(), own_address()]);
    let [first, second] = addresses.map(avro);
    let agent = start_group(&sandbox, [&first, &second], FAILOVER);
    agent.wait_for_count("SINK.k2 EventWriteFail", 1);
    let elsewhere = [Sandbox::new(&[]), Sandbox::new(&[])];
    let _first = receive(&elsewhere[0], "avro", addresses[0]);
    agent.wait_for_count("SINK.k1 EventDrainSuccessCount", 1);
    assert_eq!(part(&agent, "k2")["health"], "failing");
    let _second = receive(&elsewhere[1], "avro", addresses[1]);
    wait_for("health", || agent.get("/health").status() == 200);
}

#[test]
fn a_dead_sink_in_a_group_does_not_keep_an_agent_from_being_idle() {
    let sandbox = Sandbox::new(&["in"]);
    spool(&sandbox, "first");
    let text = configuration(&[
        SPOOL,
        ("channels.c1", "type = memory"),
        (
            "sinks.k1",
            &format!("channel = c1; {}", avro(own_address())),
        ),
        ("sinks.k2", "channel = c1; type = null"),
        ("sinkgroups.g1", &format!("sinks = k1 k2; {FAILOVER}")),
    ]);
    sandbox
        .run_until_idle(text)
        .says("1 in, 1 out")
        .says("1 event read, 1 file completed");
}

#[test]
fn a_sink_without_events_is_failing_until_its_truststore_can_be_read() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("trust", "no store");
    let tls = "ssl = true; truststore = trust; truststore-password = changeit";
    let sink = format!("channel = c1; {}; {tls}", avro(own_address()));
    let text = configuration(&[("channels.c1", "type = memory"), ("sinks.k1", &sink)]);
    let agent = Watched::start(&sandbox, &text);
    agent.wait_for_count("SINK.k1 BatchEmptyCount", 2);
    assert_eq!(part(&agent, "k1")["health"], "failing");
    fs::copy(store("trust.p12"), sandbox.path("trust")).unwrap();
    wait_for("health", || agent.get("/health").status() == 200);
}

#[test]
fn a_source_is_only_said_to_try_again_if_it_will() {
    let sandbox = Sandbox::new(&[]);
    let once = "type = exec; command = false; channels = c1";
    let again = format!("{once}; restart = true; restartThrottle = 3600000");
    let text = configuration(&[
        SPOOL,
        ("sources.once", once),
        ("sources.again", &again),
        ("channels.c1", "type = memory"),
    ]);
    sandbox.write("agent.conf", text);
    let args = "agent -f agent.conf --metrics 0 --skip-invalid";
    let agent = Watched::run(&mut penstock(&sandbox, args));
    for name in ["once", "again"] {
        wait_for(name, || part(&agent, name)["health"] == "failing");
    }
    status(&sandbox)
        .says("source r1 could not start, and is left out until the next reload")
        .says("source once has stopped, and will not run again: its program has ended")
        .says("remedy: mend the command and restart the agent, or set `restart = true`")
        .says("1 command failure\n")
        .says("source again is failing, and will try again");
}

#[test]
fn a_source_that_a_refused_reload_puts_back_has_not_restarted() {
    let sandbox = Sandbox::new(&["in"]);
    let channel = ("channels.c1", "type = memory");
    sandbox.write("agent.conf", configuration(&[SPOOL, channel]));
    let args = "agent -f agent.conf --metrics 0 --no-reload-conf";
    let agent = Watched::run(&mut penstock(&sandbox, args));
    // A command is only tried once the old source has stopped.
    let missing = ("sources.r1", "type = exec; command = ./no; channels = c1");
    sandbox.write("agent.conf", configuration(&[missing, channel]));
    agent.process.signal(Signal::HUP);
    agent.process.wait_for_log("not reloaded");
    spool(&sandbox, "first");
    agent.wait_for_count("SOURCE.r1 EventAcceptedCount", 1);
    assert_eq!(part(&agent, "r1")["restarts"], 0);
}
