//! Green, amber and red, on which `/health`, the metrics, the page's data and `status` agree.

use std::fs;

use serde_json::Value;

use super::rig::{Watched, configuration, lines, penstock, sample};
use crate::net::rig::own_address;
use crate::support::{Process, Sandbox, wait_for};

/// Waits until the agent has that level and `/health` says `why`, and then checks the other views.
#[track_caller]
pub fn assert_level(sandbox: &Sandbox, agent: &Watched, level: &str, why: &str) {
    wait_for(&format!("{level}: {why}"), || {
        agent.json("/overview")["level"] == level && agent.get("/health").text().contains(why)
    });
    let (number, code, word) = match level {
        "green" => (0, 200, ": healthy"),
        "amber" => (1, 200, ": needs attention"),
        _ => (2, 503, ": unhealthy"),
    };
    assert_eq!(agent.get("/health").status(), code);
    let line = format!("penstock_health_level{{agent=\"a1\"}} {number}\n");
    assert!(agent.prometheus().contains(&line));
    let status = Process::start(&mut penstock(sandbox, "status")).wait();
    status.says(word).says(why);
    let root = sandbox.path("");
    assert!(
        !agent
            .get("/overview")
            .text()
            .contains(root.to_str().unwrap())
    );
}

fn start(sandbox: &Sandbox, source: &str, channel: &str, sink: &str) -> Watched {
    let text = configuration(&[
        ("sources.r1", &format!("channels = c1; {source}")),
        ("channels.c1", channel),
        ("sinks.k1", &format!("channel = c1; {sink}")),
    ]);
    Watched::start(sandbox, &text)
}

fn spool(sandbox: &Sandbox, name: &str, content: impl AsRef<[u8]>) {
    sandbox.write("next", content);
    fs::rename(sandbox.path("next"), sandbox.path("in").join(name)).unwrap();
}

const SPOOL: &str = "type = spooldir; spoolDir = in; pollDelay = 10";
const MEMORY: &str = "type = memory";
const NULL: &str = "type = null";

#[test]
fn a_spool_file_that_cannot_be_read_is_red_until_it_is_removed() {
    let sandbox = Sandbox::new(&["in"]);
    let agent = start(
        &sandbox,
        &format!("{SPOOL}; inputCharset = UTF-8"),
        MEMORY,
        NULL,
    );
    spool(&sandbox, "bad", b"fine\n\xff\n");
    let why = "source r1 cannot read some of its input: the input cannot be read";
    assert_level(&sandbox, &agent, "red", why);
    spool(&sandbox, "good", "line\n");
    wait_for("the next file", || {
        sandbox.path("in/good.COMPLETED").exists()
    });
    assert_level(&sandbox, &agent, "red", why);
    fs::remove_file(sandbox.path("in/bad")).unwrap();
    assert_level(&sandbox, &agent, "green", "ok");
}

#[test]
fn a_missing_directory_or_an_unreadable_log_is_red_until_it_is_mended() {
    let sandbox = Sandbox::new(&[]);
    let source = format!(
        "type = TAILDIR; paths = {}/*.log; positionFile = positions; pollDelay = 10; decodeErrorPolicy = FAIL",
        sandbox.path("logs").display()
    );
    let agent = start(&sandbox, &source, MEMORY, NULL);
    assert_level(&sandbox, &agent, "red", "does not exist");
    sandbox.write("logs/a.log", "line\n");
    assert_level(&sandbox, &agent, "green", "ok");
    sandbox.write("logs/b.log", b"\xff\n");
    assert_level(&sandbox, &agent, "red", "the input cannot be read");
    fs::remove_file(sandbox.path("logs/b.log")).unwrap();
    assert_level(&sandbox, &agent, "amber", "1 lost file");
    let status = Process::start(&mut penstock(&sandbox, "status")).wait();
    status.says(&format!(
        "2 bytes of {}",
        sandbox.path("logs/b.log").display()
    ));
}

#[test]
fn a_command_that_has_ended_is_red_unless_it_is_to_run_again() {
    let [once, again] = [(); 2].map(|()| Sandbox::new(&[]));
    let source = "type = exec; command = echo line";
    let agent = start(&once, source, MEMORY, NULL);
    assert_level(&once, &agent, "red", "source r1 has stopped");
    let agent = start(
        &again,
        &format!("{source}; restart = true; restartThrottle = 20"),
        MEMORY,
        NULL,
    );
    agent.wait_for_count("SINK.k1 EventDrainSuccessCount", 2);
    assert_level(&again, &agent, "green", "ok");
}

#[test]
fn dead_letters_are_amber_and_do_not_count_as_delivered() {
    let sandbox = Sandbox::new(&["in"]);
    let source =
        format!("{SPOOL}; inputCharset = ISO-8859-1; deserializer.outputCharset = ISO-8859-1");
    let sink = format!(
        "type = http; format = json; endpoint = http://{}/",
        own_address()
    );
    let agent = start(&sandbox, &source, MEMORY, &sink);
    // JSON cannot carry this body.
    spool(&sandbox, "a", b"\xff\n");
    agent.wait_for_count("CHANNEL.c1 EventTakeSuccessCount", 1);
    assert_level(
        &sandbox,
        &agent,
        "amber",
        "sink k1 has not passed everything on: 1 dead letter\n",
    );
    assert_level(
        &sandbox,
        &agent,
        "amber",
        "channel dead-letters holds 1 event that no sink",
    );
    let (overview, text) = (agent.json("/overview"), agent.prometheus());
    assert_eq!(
        [
            &overview["totals"]["accepted"],
            &overview["totals"]["delivered"]
        ],
        [1, 0]
    );
    assert_eq!(sample(&text, "sink_events_delivered_total", "k1"), 0.0);
    assert_eq!(sample(&text, "sink_dead_letters_total", "k1"), 1.0);
}

#[test]
fn a_channel_without_disk_space_is_red_and_its_source_shows_its_lag() {
    let sandbox = Sandbox::new(&["in"]);
    let channel = "type = file; minimumRequiredSpace = 1000000000000000000";
    let agent = start(&sandbox, SPOOL, channel, NULL);
    assert_level(
        &sandbox,
        &agent,
        "amber",
        "channel c1 has less free disk space than its minimum",
    );
    spool(&sandbox, "a", "line\n");
    assert_level(
        &sandbox,
        &agent,
        "red",
        "channel c1 refuses new events: a disk has too little",
    );
    let channel: Value = agent.json("/overview")["components"][1].take();
    assert_eq!(channel["cause"]["kind"], "disk_full");
    assert!(sample(&agent.prometheus(), "channel_disk_free_bytes", "c1") > 0.0);
    spool(&sandbox, "b", lines(10));
    wait_for("the lag", || {
        sample(&agent.prometheus(), "source_unread_bytes", "r1") == 70.0
    });
}
