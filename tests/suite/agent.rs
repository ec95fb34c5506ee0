//! The agent's life: starting, failing, stopping, and its state directory.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use penstock::channel::FileChannel;
use rustix::process::{Pid, Signal, kill_process};

use crate::config::{PIPELINE, with_one_line};
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

const UNROUTED: &str =
    "a1.sources.r1.selector.type = multiplexing\na1.sources.r1.selector.mapping.x = c1\n";

fn numbers(count: usize) -> String {
    (0..count).map(|n| format!("{n}\n")).collect()
}

fn events_in(sandbox: &Sandbox, dir: &str) -> u64 {
    FileChannel::open(sandbox.path(dir)).unwrap().stats().events
}

#[test]
fn until_idle_delivers_everything_and_says_what_went_where() {
    for channel in ["file", "memory", "spillablememory"] {
        let sandbox = Sandbox::new(&["out"]);
        sandbox.write("in/a.log", numbers(2500));
        let outcome = sandbox.run_until_idle(format!("{PIPELINE}a1.channels.c1.type = {channel}"));
        outcome
            .says("source r1: 2500 events read")
            .says("channel c1: 2500 in, 2500 out to k1, 0 left");
        assert_eq!(sandbox.output("out"), numbers(2500));
        assert_eq!(
            sandbox
                .list("in")
                .iter()
                .filter(|name| *name == "a.log.COMPLETED")
                .count(),
            1,
            "{channel}"
        );
    }
}

#[test]
fn sigterm_and_sigint_stop_it_with_status_0() {
    for signal in [Signal::TERM, Signal::INT] {
        let sandbox = with_one_line();
        sandbox.write("agent.conf", PIPELINE);
        let agent = sandbox.start("agent -f agent.conf");
        wait_for("the line", || sandbox.output("out") == "line\n");
        agent
            .stop(signal)
            .exited(0)
            .says("1 in, 1 out")
            .never_says("WARN")
            .never_says("ERROR");
        assert_eq!(events_in(&sandbox, "data"), 0);
    }
}

#[test]
fn a_hangup_leaves_it_running_even_if_it_was_started_to_ignore_that() {
    let more = "a1.channels.c1.type = memory\na1.sources.r1.type = exec\na1.sources.r1.command = sh source.sh\n";
    for handling in ["default", "ignore"] {
        let sandbox = Sandbox::new(&["out"]);
        sandbox.write(
            "source.sh",
            "echo one; kill -HUP $PPID; while [ ! -e go ]; do sleep 0.02; done; echo two",
        );
        sandbox.write("agent.conf", format!("{PIPELINE}{more}"));
        let mut command = sandbox.command("env", &format!("--{handling}-signal=HUP"));
        command.args([PENSTOCK, "agent", "-f", "agent.conf", "--until-idle"]);
        let agent = Process::start(&mut command);
        agent.wait_for_log("reloaded: nothing has changed");
        sandbox.write("go", "");
        agent.wait().exited(0);
        assert_eq!(sandbox.output("out"), "one\ntwo\n", "{handling}");
    }
}

#[test]
fn until_idle_fails_if_a_command_does_but_delivers_its_output() {
    let sandbox = Sandbox::new(&["out"]);
    sandbox.write("source.sh", "echo one; exit 3");
    sandbox.write(
        "agent.conf",
        format!("{PIPELINE}a1.sources.r1.type = exec\na1.sources.r1.command = sh source.sh\n"),
    );
    sandbox
        .run("agent -f agent.conf --until-idle")
        .exited(1)
        .says("error: source r1 failed: \"sh\" has failed with exit status: 3");
    assert_eq!(sandbox.output("out"), "one\n");
}

#[test]
fn sigterm_stops_it_even_if_nobody_reads_its_log() {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("in/a.log", numbers(20_000));
    sandbox.write("agent.conf", format!("{PIPELINE}a1.sinks.k1.type = logger"));
    let mut command = sandbox.command(PENSTOCK, "agent -f agent.conf");
    let mut agent = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut log = agent.stderr.take().unwrap();
    log.read_exact(&mut [0; 4096]).unwrap();
    wait_for("the file", || sandbox.path("in/a.log.COMPLETED").exists());
    kill_process(Pid::from_child(&agent), Signal::TERM).unwrap();
    wait_for("the end", || agent.try_wait().unwrap().is_some());
    assert_eq!(agent.wait().unwrap().code(), Some(0));
}

#[test]
fn a_state_directory_that_cannot_be_made_refuses_the_start_with_the_remedy() {
    let sandbox = with_one_line();
    sandbox.write("home", "not a directory");
    sandbox.write("agent.conf", PIPELINE);
    let refused = sandbox.run("agent -f agent.conf --until-idle").exited(1);
    refused
        .says("cannot use the state directory")
        .says("--state-dir");
    assert!(!sandbox.path("data").exists());
    sandbox
        .run("agent -f agent.conf --until-idle --state-dir state")
        .exited(0);
    assert_eq!(sandbox.output("out"), "line\n");
}

#[test]
fn a_signal_during_start_up_also_gives_status_0() {
    let sandbox = with_one_line();
    sandbox.write(
        "slow.sh",
        "touch started; while [ -e started ]; do sleep 0.05; done",
    );
    let filter = "a1.configfilters = f\na1.configfilters.f.type = external\na1.configfilters.f.command = sh slow.sh\n";
    sandbox.write(
        "agent.conf",
        format!("{PIPELINE}{filter}a1.channels.c1.capacity = ${{f[x]}}"),
    );
    let agent = sandbox.start("agent -f agent.conf");
    wait_for("the filter", || sandbox.path("started").exists());
    agent.stop(Signal::TERM).exited(0);
}

#[test]
fn a_memory_channel_drains_at_shutdown() {
    // The sink cannot write until the agent is asked to stop, which the command then mends.
    let sandbox = Sandbox::new(&[]);
    sandbox.write("out", "not a directory");
    sandbox.write(
        "source.sh",
        "trap 'rm out; mkdir out; exit' TERM; seq 0 49; while :; do sleep 0.05; done",
    );
    let more = "a1.channels.c1.type = memory\na1.sources.r1.type = exec\na1.sources.r1.command = sh source.sh\n\
                a1.sources.r1.batchSize = 10\n";
    sandbox.write("agent.conf", format!("{PIPELINE}{more}"));
    let agent = sandbox.start("agent -f agent.conf");
    agent.wait_for_log("ERROR sink k1");
    agent.stop(Signal::TERM).exited(0);
    assert_eq!(sandbox.output("out"), numbers(50));
}

#[test]
fn a_failing_sink_is_retried_until_it_works() {
    let sandbox = with_one_line();
    sandbox.write("blocked", "not a directory");
    sandbox.write("agent.conf", PIPELINE.replace("= out", "= blocked"));
    let agent = sandbox.start("agent -f agent.conf");
    agent.wait_for_log("ERROR sink k1");
    fs::remove_file(sandbox.path("blocked")).unwrap();
    fs::create_dir_all(sandbox.path("blocked")).unwrap();
    wait_for("the line", || sandbox.output("blocked") == "line\n");
    agent.stop(Signal::TERM).exited(0);
}

#[test]
fn until_idle_gives_up_on_what_cannot_finish() {
    let cases = [
        (
            "a1.sources.r1.type = exec\na1.sources.r1.command = false\na1.sources.r1.restart = true",
            "source r1 keeps failing",
        ),
        (
            "a1.sinks.k1.sink.directory = agent.conf/out",
            "sink k1 keeps failing",
        ),
        (
            "a1.sources.r1.spoolDir = agent.conf/in",
            "source r1 cannot start",
        ),
        (
            "a1.sinks =\na1.channels.c1.type = memory\na1.channels.c1.capacity = 1000",
            "source r1 is waiting",
        ),
        (
            "a1.sinks =\na1.channels.c1.capacity = 100",
            "source r1 is waiting",
        ),
    ];
    let started = cases.map(|(lines, message)| {
        let sandbox = Sandbox::new(&["out"]);
        sandbox.write("in/a.log", numbers(300));
        sandbox.write(
            "agent.conf",
            format!("{PIPELINE}a1.channels.c1.keep-alive = 0\n{lines}"),
        );
        (
            sandbox.start("agent -f agent.conf --until-idle"),
            sandbox,
            message,
        )
    });
    for (agent, _sandbox, message) in started {
        let outcome = agent.wait().exited(1).says(message);
        assert!(
            outcome.stderr.matches("ERROR").count() <= 3,
            "repeats are summarised:\n{}",
            outcome.stderr
        );
    }
}

#[test]
fn errors_keep_it_from_starting_unless_the_invalid_are_skipped() {
    let sandbox = with_one_line();
    sandbox.write("other/a.log", "kept\n");
    let more = "a1.sources = r1 r2\na1.channels = c1 c2\na1.sinks = k1 k2\na1.channels.c2.type = nonsense\n\
                a1.sources.r2.type = spooldir\na1.sources.r2.spoolDir = other\na1.sources.r2.channels = c1 c2\n\
                a1.sinks.k2.type = null\na1.sinks.k2.channel = c1\na1.sinks.k2.ssl = true\n";
    sandbox.write("agent.conf", format!("{PIPELINE}{more}"));
    sandbox
        .run("agent -f agent.conf")
        .exited(1)
        .says("agent.conf:15: error")
        .says("a1.channels.c2.type");
    assert!(!sandbox.path("data").exists());

    sandbox
        .run("agent -f agent.conf --skip-invalid --until-idle")
        .exited(0)
        .says("its channel `c2` has errors");
    assert_eq!(sandbox.output("out"), "line\n");
    assert_eq!(
        sandbox.list("other"),
        ["a.log"],
        "a source that would lose its events for c2 does not run"
    );
}

#[test]
fn a_channel_in_use_is_refused() {
    let sandbox = with_one_line();
    sandbox.write("agent.conf", PIPELINE);
    let _held = FileChannel::open(sandbox.path("data")).unwrap();
    sandbox
        .run("agent -f agent.conf")
        .exited(1)
        .says("channel c1")
        .says("in use");
}

#[test]
fn channels_get_directories_of_their_own_and_a_stranded_backlog_is_reported() {
    let sandbox = with_one_line();
    let defaults = PIPELINE.replace("a1.channels.c1.dataDirs = data\n", "");
    sandbox.run_until_idle(format!(
        "{defaults}a1.channels = c1 c2\na1.channels.c2.type = file\na1.sources.r1.channels = c1 c2"
    ));
    assert_eq!(sandbox.list("home/.penstock/a1/channels"), ["c1", "c2"]);

    // Another configuration file is another agent, whose manifest does not have it.
    sandbox.write("other.conf", &defaults);
    sandbox
        .run("agent -f other.conf --until-idle")
        .exited(0)
        .says("channels/c2")
        .says("1 undelivered");
    sandbox
        .run_until_idle(defaults.replace("c1", "c2"))
        .never_says("undelivered");
    assert_eq!(sandbox.output("out"), "line\nline\n");
}

#[test]
fn namesakes_keep_their_unrouted_events_apart() {
    let sandbox = with_one_line();
    sandbox.write("in2/a.log", "one\ntwo\n");
    sandbox.write("first.conf", format!("{PIPELINE}{UNROUTED}"));
    sandbox.write(
        "second.conf",
        format!("{PIPELINE}{UNROUTED}")
            .replace("= in", "= in2")
            .replace("= data", "= data2"),
    );
    let first = sandbox.start("agent -f first.conf");
    wait_for("the first agent", || {
        sandbox.path("in/a.log.COMPLETED").exists()
    });
    sandbox
        .run("agent -f second.conf --until-idle")
        .exited(0)
        .says("2 unrouted")
        .says("a1/unrouted-");
    first.stop(Signal::TERM).exited(0);
    assert_eq!(events_in(&sandbox, "home/.penstock/a1/unrouted"), 1);
}

#[test]
fn an_event_too_large_for_its_channel_goes_to_dead_letters_in_the_state_directory() {
    let sandbox = Sandbox::new(&["out"]);
    sandbox.write("in/a.log", format!("small\n{}\n", "x".repeat(500)));
    sandbox.write(
        "agent.conf",
        format!("{PIPELINE}a1.channels.c1.maxEventSize = 100"),
    );
    sandbox
        .run("agent -f agent.conf --until-idle --state-dir state")
        .exited(0)
        .says("state/dead-letters");
    assert_eq!(
        (
            sandbox.output("out"),
            events_in(&sandbox, "state/dead-letters")
        ),
        ("small\n".into(), 1)
    );
    assert!(!sandbox.path("home").exists());
}

#[test]
fn the_multiplexing_example_routes_each_line_by_its_state() {
    let sample = include_str!("../../examples/multiplexing/sample.log");
    let sandbox = Sandbox::new(&["out/cz", "out/us", "out/us-copy", "out/other"]);
    sandbox.write("in/sample.log", sample);
    sandbox
        .run_until_idle(include_str!("../../examples/multiplexing/agent.conf"))
        .never_says("warning");
    let state = |line: &str| {
        [" state=CZ ", " state=US "]
            .iter()
            .position(|state| line.contains(state))
    };
    for (dir, wanted) in [
        ("out/cz", Some(0)),
        ("out/us", Some(1)),
        ("out/us-copy", Some(1)),
        ("out/other", None),
    ] {
        let lines: String = sample
            .split_inclusive('\n')
            .filter(|line| state(line) == wanted)
            .collect();
        assert!(!lines.is_empty() && sandbox.output(dir) == lines, "{dir}");
    }
}

#[test]
fn a_group_runs_on_when_one_of_its_sinks_fails() {
    for processor in ["failover", "load_balance"] {
        let sandbox = Sandbox::new(&["out"]);
        sandbox.write("in/a.log", numbers(500));
        let more = "a1.sinks = k0 k1\na1.sinks.k0.type = file_roll\na1.sinks.k0.channel = c1\n\
                    a1.sinks.k0.sink.directory = agent.conf/out\na1.sinkgroups = g\na1.sinkgroups.g.sinks = k0 k1\n";
        let outcome = sandbox.run_until_idle(format!(
            "{PIPELINE}{more}a1.sinkgroups.g.processor.type = {processor}"
        ));
        outcome.says("group g: ");
        assert_eq!(sandbox.output("out"), numbers(500), "{processor}");
    }
}

#[test]
fn a_memory_channel_loses_no_line_of_a_file_to_kill_9() {
    let sandbox = Sandbox::new(&["out"]);
    sandbox.write("in/a.log", numbers(1000));
    let memory = format!("{PIPELINE}a1.channels.c1.type = memory\n");
    // A second channel with no sink fills up, and holds the source in the middle of the file.
    let full = "a1.channels = c1 c2\na1.sources.r1.channels = c1 c2\na1.channels.c2.type = file\n\
                a1.channels.c2.transactionCapacity = 100\n";
    sandbox.write(
        "agent.conf",
        format!("{memory}{full}a1.channels.c2.capacity = 300"),
    );
    let agent = sandbox.start("agent -f agent.conf");
    let has_cursors = || {
        let agents = sandbox.list("home/.penstock/a1/agents");
        let path = |it| sandbox.path(format!("home/.penstock/a1/agents/{it}/cursors-c1"));
        agents.iter().any(|it| path(it).exists())
    };
    wait_for("the first part", || {
        sandbox.output("out") == numbers(300) && has_cursors()
    });
    drop(agent);

    sandbox.run_until_idle(format!("{memory}{full}"));
    let output = sandbox.output("out");
    let lines: std::collections::BTreeSet<_> = output.lines().collect();
    assert_eq!(lines.len(), 1000);
    assert_eq!(events_in(&sandbox, "home/.penstock/a1/channels/c2"), 1000);
}

#[test]
fn the_users_name_is_known_without_its_variable() {
    let sandbox = Sandbox::new(&["in"]);
    sandbox.write("in/a.log", "line\n");
    let directory = "a1.sinks.k1.sink.directory = of-${sys:user.name}\n";
    sandbox.write("a.conf", format!("{PIPELINE}{directory}"));
    let mut agent = sandbox.command(PENSTOCK, "agent -f a.conf --until-idle");
    Process::start(agent.env_remove("USER")).wait().exited(0);
    let account = sandbox.command("id", "-un").output().unwrap().stdout;
    let account = String::from_utf8(account).unwrap();
    assert_eq!(sandbox.output(&format!("of-{}", account.trim())), "line\n");
}
