//! Readers that come, go, change their names and fall behind.

use rustix::process::Signal;

use super::rig::*;
use crate::support::{Sandbox, wait_for};

/// A second sink, for the reader `b`.
pub const SECOND: &str = "a1.sinks = k1 k2\na1.sinks.k2.type = file_roll\na1.sinks.k2.channel = c1\n\
    a1.sinks.k2.sink.directory = out2\na1.sinks.k2.reader = b\n";
pub const SECOND_DOWN: &str = "a1.sinks.k2.sink.directory = agent.conf/out\n";
const SMALL: &str = "a1.channels.c1.capacity = 100\na1.channels.c1.transactionCapacity = 100\n";

/// An agent whose first sink has delivered the numbers below 100, while its second is down.
fn with_one_behind(more: &str) -> Live {
    let live = Live::start(&[NETCAT, SECOND, SECOND_DOWN, more]);
    live.send(0..100);
    live.expect_output("out", &numbers(0..100));
    live
}

#[track_caller]
fn expect_status(live: &Live, text: &str) {
    let status = || live.tool("status").stdout;
    assert!(
        crate::support::eventually(|| status().contains(text)),
        "{}",
        status()
    );
}

#[test]
fn each_reader_gets_every_event_and_a_run_until_idle_waits_for_all() {
    for channel in ["", MEMORY] {
        let sandbox = Sandbox::new(&[]);
        sandbox.write("in/a.log", numbers(0..3000));
        let named = "a1.sinks.k1.reader = a";
        (sandbox.run_until_idle(pipeline(&[SECOND, named, SMALL, channel])))
            .says("channel c1: 3000 in, 3000 out to k1, k2, 0 left")
            .says("reader c1/b: 3000 out to k2, 0 left")
            .never_says("c1/default");
        assert!(sandbox.output("out") == numbers(0..3000));
        assert!(sandbox.output("out2") == numbers(0..3000));
    }
}

#[test]
fn a_reader_that_is_behind_holds_up_no_other_and_loses_nothing_at_a_stop() {
    for channel in ["", MEMORY] {
        let sandbox = with_one_behind(channel).stop().1;
        let live = Live::start_in(sandbox, &[NETCAT, SECOND, SECOND_DOWN, channel]);
        live.send(100..150);
        live.expect_output("out", &numbers(0..150));
        live.reload(&[NETCAT, SECOND, channel], "restarted sink k2");
        live.expect_output("out2", &numbers(0..150));
        live.expect_output("out", &numbers(0..150));
    }
}

#[test]
fn each_reader_leaves_a_moved_channels_old_place_at_its_own_pace() {
    let (live, moved) = (with_one_behind(""), "a1.channels.c1.dataDirs = moved");
    live.reload(&[NETCAT, SECOND, SECOND_DOWN, moved], "restarted");
    live.send(100..150);
    live.expect_output("out", &numbers(0..150));
    let live = live.restart(Signal::KILL);
    assert!(!live.agent.log().contains("no longer needs"));
    live.reload(&[NETCAT, SECOND, moved], "restarted sink k2");
    live.expect_output("out2", &numbers(0..150));
    live.agent.wait_for_log("no longer needs");
    live.expect_output("out", &numbers(0..150));
}

#[test]
fn a_reload_adds_a_reader_and_removes_one_that_has_caught_up() {
    for channel in ["", MEMORY] {
        let live = Live::start(&[NETCAT, SINK_DOWN, SMALL, channel]);
        live.send(0..50);
        live.reload(&[NETCAT, SECOND, SMALL, channel], "added sink k2");
        live.send(50..100);
        live.expect_output("out2", &numbers(0..100));
        live.reload(&[NETCAT, SMALL, channel], "removed sink k2");
        live.agent.wait_for_log("reader c1/b is removed");
        live.send(100..1500);
        live.expect_output("out", &numbers(0..1500));
    }
}

#[test]
fn a_renamed_reader_goes_on_from_where_it_was() {
    for channel in ["", MEMORY] {
        let live = with_one_behind(channel);
        let renamed = "a1.sinks.k1.reader = x\na1.sinks.k2.reader = y";
        live.reload(&[NETCAT, SECOND, channel, renamed], "restarted");
        live.send(100..150);
        live.expect_output("out", &numbers(0..150));
        live.expect_output("out2", &numbers(0..150));
        let (outcome, _) = live.stop();
        (outcome.says("reader c1/default is removed")).says("reader c1/b is removed");
    }
}

#[test]
fn a_sink_that_changes_its_reader_after_a_kill_cuts_its_file_back() {
    let live = Live::start(&[NETCAT]);
    live.send(0..100);
    live.expect_output("out", &numbers(0..100));
    live.agent.stop(Signal::KILL);
    let live = Live::start_in(live.sandbox, &[NETCAT, "a1.sinks.k1.reader = a"]);
    live.send(100..150);
    live.expect_output("out", &numbers(0..150));
    let status = live.stop().1.run("status -f agent.conf --state-dir state");
    status.says("reader c1/a").never_says("has written");
}

#[test]
fn a_removed_sinks_backlog_is_kept_and_named_until_it_is_given_up() {
    let live = with_one_behind(SMALL);
    expect_status(&live, "channel c1 is full, and waits for its reader b");
    (live.tool("remove-reader c1 b").exited(1)).says("sink k2 takes for that reader");
    live.reload(&[NETCAT, SMALL], "removed sink k2");
    live.agent
        .wait_for_log("reader c1/b has 100 undelivered events and no sink");
    expect_status(&live, "reader c1/b has no sink");

    let live = live.restart(Signal::TERM);
    live.agent
        .wait_for_log("penstock remove-reader -f FILE c1 b");
    (live.tool("remove-reader c1 bb").exited(1)).says("there is no reader `bb`");
    (live.tool("remove-reader c1 b").exited(0)).says("removed, with 100 undelivered events");
    live.send(100..500);
    live.expect_output("out", &numbers(0..500));
    wait_for("the reader to go", || {
        !live.tool("status").stdout.contains("c1/b")
    });
}

#[test]
fn a_drain_fails_for_a_reader_without_a_sink_and_a_returning_sink_has_missed_nothing() {
    let sandbox = with_one_behind("").stop().1;
    let run = |command: &str| sandbox.run(&format!("{command} -f agent.conf --state-dir state"));
    sandbox.write("in/a.log", numbers(100..150));
    sandbox.write("agent.conf", pipeline(&[]));
    run("agent --until-idle").exited(0);
    (run("agent --drain").exited(1)).says("not drained: reader c1/b has 150 events and no sink");
    sandbox.write("agent.conf", pipeline(&[SECOND]));
    (run("agent --drain").exited(0)).says("reader c1/b: 150 out to k2, 0 left");
    assert_eq!(sandbox.output("out"), numbers(0..150));
    assert_eq!(sandbox.output("out2"), numbers(0..150));
}

#[test]
fn a_sink_that_is_skipped_for_its_errors_keeps_its_reader() {
    let sandbox = Live::start(&[SECOND]).stop().1;
    let run = |more: &str| {
        let args = "agent -f agent.conf --state-dir state --until-idle --skip-invalid";
        sandbox.write("agent.conf", pipeline(&[SECOND, more]));
        sandbox.run(args).exited(0).never_says("is removed");
    };
    run("a1.sinks.k2.reader = b/c");
    run("a1.sinks.k2.channel = c9");
    sandbox.write("in/a.log", numbers(0..10));
    run("a1.sinks.k2.type = nothing");
    run("");
    assert_eq!(sandbox.output("out2"), numbers(0..10));
}

#[test]
fn check_shows_readers_and_refuses_what_cannot_work() {
    let sandbox = Sandbox::new(&["in"]);
    let check = |more: &str| {
        sandbox.write("agent.conf", pipeline(&[SECOND, more]));
        sandbox.run("check -f agent.conf")
    };
    (check("a1.channels.c1.retention = 7d").exited(0)).says("-> sink k2  [reader b]");
    (check("a1.channels.c1.retention = 24").exited(1)).says("such as 24h");
    check("a1.sinks.k2.reader = b/c").exited(1);
    (check("a1.sinkgroups = g\na1.sinkgroups.g.sinks = k1 k2\na1.sinkgroups.g.processor.type = failover"))
        .exited(1)
        .says("different readers");
    #[cfg(feature = "kafka")]
    (check("a1.channels.c1.type = kafka\na1.channels.c1.kafka.bootstrap.servers = 127.0.0.1:1"))
        .exited(1)
        .says("has no named readers");
}
