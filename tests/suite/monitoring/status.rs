//! `penstock status` and `penstock rewind`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use super::rig::{at, configuration, lines, penstock};
use crate::net::rig::own_address;
use crate::support::{Outcome, PENSTOCK, Process, Sandbox, wait_for};

fn run(sandbox: &Sandbox, args: &str) -> Outcome {
    Process::start(&mut penstock(sandbox, args)).wait()
}

fn start(sandbox: &Sandbox, args: &str) -> Process {
    let agent = Process::start(&mut penstock(sandbox, args));
    agent.wait_for_log(" started");
    agent
}

fn json(sandbox: &Sandbox, args: &str) -> Value {
    let status = run(sandbox, &format!("status --format json {args}")).exited(0);
    serde_json::from_str(&status.stdout).unwrap()
}

/// Tails `logs/*.log` into `channels`, of which `c1` is on disk and `c2` in memory.
fn tailing(sandbox: &Sandbox, channels: &str, sinks: &[(&str, &str)]) {
    let (logs, positions) = (sandbox.path("logs"), sandbox.path("positions.json"));
    let source = format!(
        "type = TAILDIR; channels = {channels}; filegroups = f1; filegroups.f1 = {}/.*log; \
         positionFile = {}",
        logs.display(),
        positions.display()
    );
    let mut components = vec![
        ("sources.r1", &*source),
        ("channels.c1", "type = file"),
        ("channels.c2", "type = memory"),
    ];
    components.extend(sinks);
    sandbox.write("agent.conf", configuration(&components));
}

#[test]
fn a_running_agent_shows_its_last_error_and_a_killed_one_its_backlog_and_cursors() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("logs/a.log", lines(10));
    let down = format!(
        "type = avro; channel = c1; {}",
        at("hostname", own_address())
    );
    tailing(&sandbox, "c1", &[("sinks.k1", &down)]);
    run(&sandbox, "status").exited(1).says("give -f FILE");
    run(&sandbox, "status -f agent.conf")
        .exited(0)
        .says("a1 is stopped");
    assert!(sandbox.list("home").is_empty());

    let agent = start(&sandbox, "agent -f agent.conf");
    wait_for("a failure", || {
        json(&sandbox, "")["components"][2]["health"] == "failing"
    });
    for args in ["", "-n a1", "-f ./agent.conf -n a1"] {
        run(&sandbox, &format!("status {args}"))
            .exited(0)
            .says("agent a1 is running")
            .says("sink k1 is failing")
            .says("Connection refused")
            .says("remedy: start the receiver");
    }
    run(&sandbox, "status -n other").exited(1);
    run(&sandbox, "rewind -f agent.conf r1")
        .exited(1)
        .says("stop it first");
    let unfound = penstock(&sandbox, "status -f agent.conf")
        .env("PENSTOCK_RUN_DIR", "none")
        .output();
    assert!(
        String::from_utf8_lossy(&unfound.unwrap().stdout).contains("is open in another process")
    );

    let dir = sandbox.path("run").join(&sandbox.list("run")[0]);
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [mode(dir.clone()), mode(dir.join("socket"))],
        [0o700, 0o600]
    );

    drop(agent);
    let stopped = json(&sandbox, "-f agent.conf");
    let channel = &stopped["components"][1];
    assert_eq!(stopped["state"], "stopped");
    assert_eq!(channel["backlog"]["events"], 10);
    assert_eq!(channel["stuck"], Value::Null);
    let path = sandbox.path("logs/a.log");
    run(&sandbox, "status -f agent.conf").says(&format!("source r1 has read {path:?} up to 70"));

    // The next agent clears away what the last one left, and a clean stop leaves nothing.
    start(&sandbox, "agent -f agent.conf")
        .stop(Signal::TERM)
        .exited(0);
    assert_eq!(sandbox.list("run"), [""; 0]);
}

#[test]
fn agents_are_found_with_long_paths_and_the_same_name() {
    let sandbox = Sandbox::new(&[]);
    let run_dir = sandbox.path("d".repeat(200));
    let command = |args: &str| {
        let mut command = penstock(&sandbox, args);
        Process::start(command.env("PENSTOCK_RUN_DIR", &run_dir))
    };
    let _agents = [("one", "k1"), ("two", "k\\u001b2")].map(|(file, sink)| {
        let sink = (&*format!("sinks.{sink}"), "type = null; channel = c1");
        sandbox.write(
            file,
            configuration(&[("channels.c1", "type = memory"), sink]),
        );
        let agent = command(&format!("agent -f {file} --state-dir state-{file}"));
        agent.wait_for_log("a1 started");
        agent
    });
    let both = command("status").wait().exited(0);
    both.says("sink k1")
        .says("sink k\\u{1b}2")
        .never_says("\x1b");
    command("status -f one")
        .wait()
        .says("is running")
        .says("sink k1")
        .never_says("{1b}");
    assert_eq!(
        command("status --format json")
            .wait()
            .stdout
            .lines()
            .count(),
        2
    );
}

#[test]
fn an_agent_is_found_by_its_file_whatever_its_home_and_state_directory() {
    let sandbox = Sandbox::new(&[]);
    tailing(&sandbox, "c2", &[("sinks.k1", "type = null; channel = c2")]);
    let mut agent = sandbox.command(PENSTOCK, "agent -f agent.conf --state-dir elsewhere");
    let agent = Process::start(agent.env("HOME", "/dev/null/home"));
    agent.wait_for_log("a1 started");
    sandbox
        .run("status -f agent.conf")
        .exited(0)
        .says("a1 is running");
    agent.stop(Signal::TERM).exited(0);
}

#[test]
fn a_run_directory_that_others_can_write_to_is_not_used_and_the_agent_runs_all_the_same() {
    let sandbox = Sandbox::new(&["run"]);
    fs::set_permissions(sandbox.path("run"), fs::Permissions::from_mode(0o777)).unwrap();
    tailing(&sandbox, "c2", &[("sinks.k1", "type = null; channel = c2")]);
    let agent = start(&sandbox, "agent -f agent.conf");
    assert!(agent.log().contains("other tools will not find this agent"));
    assert_eq!(sandbox.list("run"), [""; 0]);
}

#[test]
fn watching_shows_rates_and_ends_with_its_reader() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write(
        "agent.conf",
        configuration(&[
            (
                "sources.r1",
                "type = stress; channels = c1; maxEventsPerSecond = 100",
            ),
            ("channels.c1", "type = memory"),
            ("sinks.k1", "type = null; channel = c1"),
        ]),
    );
    let _agent = start(&sandbox, "agent -f agent.conf");
    let mut watch = penstock(&sandbox, "status --watch --format json");
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let shown = BufReader::new(watch.stdout.take().unwrap())
        .lines()
        .take(30);
    let mut shown = shown.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let has_rate = shown.any(|it| it["components"][2]["rate_out"].as_f64().unwrap() > 0.0);
    drop(shown);
    assert!(watch.wait().unwrap().success() && has_rate);
}

#[test]
fn a_rewound_file_is_read_once_more_into_every_channel_and_other_files_are_not() {
    let sandbox = Sandbox::new(&["out1", "out2"]);
    sandbox.write("logs/a.log", "a1\na2\n");
    sandbox.write("logs/b.log", "b1\n");
    let sinks = [
        (
            "sinks.k1",
            "type = file_roll; channel = c1; sink.directory = out1",
        ),
        (
            "sinks.k2",
            "type = file_roll; channel = c2; sink.directory = out2",
        ),
    ];
    tailing(&sandbox, "c1 c2", &sinks);
    let deliver = |[a, b]: [usize; 2]| {
        run(&sandbox, "agent -f agent.conf --until-idle").exited(0);
        for out in ["out1", "out2"].map(|dir| sandbox.output(dir)) {
            let counts = ["a1\n", "a2\n", "b1\n"].map(|line| out.matches(line).count());
            assert_eq!(counts, [a, a, b]);
        }
    };
    run(&sandbox, "rewind -f agent.conf r1")
        .exited(1)
        .says("has no cursor in any file");
    deliver([1, 1]);
    run(&sandbox, "rewind -f agent.conf r11")
        .exited(1)
        .says("did you mean `r1`");
    run(&sandbox, "rewind -f agent.conf r1 logs/a.log logs/c.log")
        .exited(1)
        .says("c.log");
    deliver([1, 1]);

    let rewound = run(&sandbox, "rewind -f agent.conf r1 logs/a.log").exited(0);
    rewound.says("a.log\" will be read from its start; it had been read up to 6");
    deliver([2, 1]);
    deliver([2, 1]);
    run(&sandbox, "rewind -f agent.conf r1")
        .exited(0)
        .says("b.log");
    deliver([3, 2]);
}
