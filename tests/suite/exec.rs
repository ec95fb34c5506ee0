//! The `exec` source, and the sources that make up their events.

use std::fs;

use penstock::internal::component::Activity;
use rustix::process::Signal;

use crate::source_rig::{Rig, pipeline};
use crate::support::{Sandbox, wait_for};

fn shell(command: &str, keys: &str) -> Rig {
    Rig::new(&format!(
        "type = exec\nshell = /bin/sh -c\ncommand = {command}\n{keys}"
    ))
}

fn is_running(pid: &str) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_command_that_ends_delivers_its_lines_and_leaves_the_source_idle() {
    let mut rig = shell(
        r"printf 'a\\r\\nb\\rc\\n\\nlonger\\n\\377'; echo no >&2; exit 3",
        "maxLineLength = 4",
    );
    rig.settle();
    let bodies: Vec<_> = rig
        .events
        .iter()
        .map(|event| event.body.as_slice())
        .collect();
    assert_eq!(bodies, [&b"a"[..], b"b\rc", b"", b"long", b"er", b"\xff"]);
    assert_eq!(
        (rig.count("lines cut"), rig.count("command failures")),
        (1, 1)
    );
}

#[test]
fn a_batch_goes_when_it_is_full_and_the_rest_at_the_stop() {
    let mut rig = shell(
        "printf '1\\\\n2\\\\n3\\\\n4'; sleep 600",
        "batchSize = 2\nbatchTimeout = 600000",
    );
    rig.run_until(|rig, activity| !rig.events.is_empty() && activity != Activity::Busy);
    assert_eq!(rig.bodies(), ["1", "2"]);
    rig.stop();
    assert_eq!(rig.bodies(), ["1", "2", "3", "4"]);
}

#[test]
fn a_batch_that_does_not_fill_goes_on_its_timeout() {
    let mut rig = shell("echo one; sleep 600", "batchTimeout = 20");
    rig.run_until(|rig, _| !rig.events.is_empty());
    assert_eq!(rig.bodies(), ["one"]);
}

#[test]
fn a_command_is_restarted_when_asked() {
    let mut rig =
        Rig::new("type = exec\ncommand = echo  a   b\nrestart = true\nrestartThrottle = 1");
    rig.run_until(|rig, _| rig.events.len() == 3);
    assert_eq!(rig.bodies(), ["a b"; 3]);
}

#[test]
fn a_missing_program_is_named_at_the_start_without_its_arguments() {
    let mut rig = Rig::new("type = exec\ncommand = @/missing --password=hunter2");
    let error = format!("{:#}", rig.try_start().unwrap_err());
    assert!(
        error.contains("missing") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn a_full_channel_blocks_the_command_and_loses_nothing() {
    let mut rig = shell("seq 100000; touch @/in/done", "");
    let mut limits = penstock::Limits::default();
    limits.capacity = 1000;
    rig.channel = penstock::MemoryChannel::new(limits).into();
    wait_for("the channel to fill", || {
        rig.poll().unwrap();
        rig.count("events read") > 1000
    });
    assert!(rig.names().is_empty());
    rig.settle();
    assert!(
        rig.bodies()
            .into_iter()
            .eq((1..=100_000).map(|number| number.to_string()))
    );
}

#[test]
fn the_whole_process_group_ends_with_the_agent_however_that_ends() {
    let run = |signal| {
        let sandbox = Sandbox::new(&["out"]);
        let command = "(trap '' TERM; exec sleep 600) & echo $! > pid.new; mv pid.new pid; wait";
        let keys = format!("type = exec\nshell = /bin/sh -c\ncommand = {command}");
        sandbox.write("agent.conf", pipeline(&keys));
        let agent = sandbox.start("agent -f agent.conf");
        wait_for("the command to start", || sandbox.path("pid").exists());
        let pid = fs::read_to_string(sandbox.path("pid")).unwrap();
        assert!(is_running(&pid));
        agent.stop(signal);
        wait_for("the command's child to end", || !is_running(&pid));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run(Signal::TERM));
        run(Signal::KILL);
    });
}

#[test]
fn an_agent_that_runs_until_idle_waits_for_the_command_and_logs_its_errors_safely() {
    let sandbox = Sandbox::new(&["out"]);
    let keys = "type = exec\nshell = /bin/sh -c\nlogStdErr = true\n\
                command = sleep 0.2; printf 'red \\\\033[31m' >&2; echo late";
    sandbox
        .run_until_idle(pipeline(keys))
        .says("stderr: red")
        .never_says("\x1b[31m");
    assert_eq!(sandbox.output("out"), "late\n");
}

#[test]
fn seq_counts_from_zero_to_its_total() {
    let mut rig = Rig::new("type = seq\ntotalEvents = 12\nbatchSize = 5");
    rig.settle();
    assert!(
        rig.bodies()
            .into_iter()
            .eq((0..12).map(|number| number.to_string()))
    );
}

#[test]
fn stress_keeps_to_its_size_its_total_and_its_rate() {
    let mut rig = Rig::new(
        "type = org.apache.flume.source.StressSource\nsize = 3\nmaxTotalEvents = -1\n\
         maxSuccessfulEvents = 11\nmaxEventsPerSecond = 100",
    );
    let start = std::time::Instant::now();
    rig.settle();
    assert!(start.elapsed().as_millis() >= 100);
    assert_eq!(rig.bodies(), ["\x7f\x7f\x7f"; 11]);
}
