//! What is shown while the configuration changes.

use rustix::process::Signal;

use super::levels::assert_level;
use super::rig::{Watched, assert_counts, configuration, lines, penstock, sample};
use crate::support::{Process, Sandbox, wait_for};

#[test]
fn counts_go_on_through_reloads_and_a_refusal_shows_until_one_succeeds() {
    let sandbox = Sandbox::new(&[]);
    let text = |channel: &str, sink: (&str, &str)| {
        let source = (
            "sources.r1",
            "type = spooldir; spoolDir = in; channels = c1",
        );
        configuration(&[source, ("channels.c1", channel), sink]) + "# The end.\n"
    };
    let down = "type = file_roll; channel = c1; sink.directory = agent.conf/out";
    let (down, up) = (
        ("sinks.k1", down),
        ("sinks.k2", "type = null; channel = c1"),
    );
    sandbox.write("in/a", lines(200));
    sandbox.write("agent.conf", text("type = file", down));
    let args = "agent -f agent.conf --metrics 0 --no-reload-conf";
    let agent = Watched::run(&mut penstock(&sandbox, args));
    let reload = |text: String, verdict: &str| {
        sandbox.write("agent.conf", text);
        agent.process.signal(Signal::HUP);
        agent.process.wait_for_log(verdict);
    };
    let status = || Process::start(&mut penstock(&sandbox, "status")).wait();
    let is_current = || {
        let text = agent.prometheus();
        let mut lines = text.lines();
        let line = lines.find(|it| it.starts_with("penstock_configuration_is_current"));
        line.unwrap().ends_with(" 1")
    };
    let syncs = || {
        sample(
            &agent.prometheus(),
            "channel_sync_duration_seconds_count",
            "c1",
        )
    };
    agent.wait_for_count("SOURCE.r1 EventAcceptedCount", 200);
    agent.wait_for_count("SINK.k1 EventWriteFail", 1);

    reload(text("type = nonsense", down), "not reloaded");
    assert!(!is_current());
    status().says("the configuration on disk is not the one that runs");
    assert!(
        agent
            .get("/health")
            .text()
            .contains("warning: the configuration on disk")
    );

    let earlier_syncs = syncs();
    reload(text("type = file; keep-alive = 9", up), "removed sink k1");
    assert!(is_current() && earlier_syncs > 0.0 && syncs() >= earlier_syncs);
    agent.wait_for_count("CHANNEL.c1 EventTakeSuccessCount", 200);
    wait_for("health", || agent.get("/health").status() == 200);
    status().never_says("k1").never_says("on disk");

    reload(text("type = memory", up), "restarted channel c1, sink k2");
    sandbox.write("b", lines(50));
    std::fs::rename(sandbox.path("b"), sandbox.path("in/b")).unwrap();
    agent.wait_for_count("SINK.k2 EventDrainSuccessCount", 250);
    agent.wait_for_count("SOURCE.r1 EventAcceptedCount", 250);
    assert_counts(
        &agent.json("/metrics?all"),
        &[
            ("SOURCE.r1 EventReceivedCount", 250),
            ("SINK.k2 EventDrainSuccessCount", 250),
            ("SOURCE.r1 component_restarts_total", 0),
        ],
    );
    let parts = agent.json("/overview")["components"].take();
    assert!(parts[1]["backlog"]["disk_bytes"].is_null(), "{parts}");
    assert_eq!([&parts[1]["events_in"], &parts[1]["events_out"]], [250; 2]);
}

#[test]
fn leftovers_show_everywhere_and_their_channel_does_not_return_without_them() {
    let sandbox = Sandbox::new(&[]);
    let text = |name: &str, dir: &str| {
        let source = format!("type = spooldir; spoolDir = in; channels = {name}");
        let channel = format!("type = file; dataDirs = {dir}");
        let channel = (&*format!("channels.{name}"), &*channel);
        configuration(&[("sources.r1", &source), channel]) + "# The end.\n"
    };
    let args = "agent -f agent.conf --state-dir state --metrics 0 --no-reload-conf";
    let status = || Process::start(&mut penstock(&sandbox, "status")).wait();
    sandbox.write("in/a", lines(200));
    sandbox.write("agent.conf", text("c1", "first"));
    let agent = Watched::run(&mut penstock(&sandbox, args));
    let reload = |text: String, verdict: &str| {
        sandbox.write("agent.conf", text);
        agent.process.signal(Signal::HUP);
        agent.process.wait_for_log(verdict);
    };
    let leftover = || agent.json("/overview")["components"][2].clone();
    agent.wait_for_count("SOURCE.r1 EventAcceptedCount", 200);

    reload(text("c2", "second"), "removed channel c1");
    wait_for("its backlog", || leftover()["backlog"]["events"] == 200);
    assert_eq!(leftover()["kind"], "leftover");
    assert!(!leftover().to_string().contains("first"));
    assert_eq!(sample(&agent.prometheus(), "channel_events", "c1"), 200.0);
    assert!(agent.json("/metrics").get("LEFTOVER.c1").is_none());
    assert_level(
        &sandbox,
        &agent,
        "amber",
        "channel c1 holds 200 events that no sink will",
    );

    std::fs::rename(sandbox.path("first"), sandbox.path("unmounted")).unwrap();
    reload(text("c1", "third"), "not reloaded");
    status().says("first\", but that cannot be read");

    std::fs::rename(sandbox.path("unmounted"), sandbox.path("first")).unwrap();
    let taken = sandbox.run("take first").exited(0);
    assert_eq!(taken.stdout, lines(200));
    wait_for("its end", || leftover().is_null());
    assert_level(
        &sandbox,
        &agent,
        "amber",
        "the configuration on disk is not the one that runs",
    );
}
