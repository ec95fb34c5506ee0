//! `penstock agent --drain`.

use rustix::process::Signal;

use super::rig::*;
use crate::support::{Outcome, Sandbox};

/// A stopped agent whose channel holds the numbers below 100.
fn with_backlog(more: &[&str]) -> Sandbox {
    let live = Live::start(&[&[NETCAT, SINK_DOWN], more].concat());
    live.send(0..100);
    live.stop().1
}

fn drain(sandbox: &Sandbox, more: &[&str]) -> Outcome {
    sandbox.write("agent.conf", pipeline(more));
    sandbox.run("agent -f agent.conf --state-dir state --drain")
}

#[test]
fn it_delivers_what_is_queued_and_starts_no_source() {
    for channel in ["", MEMORY] {
        let sandbox = with_backlog(&[channel]);
        sandbox.write("in/a.log", numbers(100..110));
        drain(&sandbox, &[channel])
            .exited(0)
            .says("100 out to k1, 0 left")
            .never_says("source r1");
        assert_eq!(sandbox.output("out"), numbers(0..100));
        assert_eq!(sandbox.list("in"), ["a.log"]);
    }
}

#[test]
fn a_source_goes_on_after_it_from_where_it_was() {
    let live = Live::start(&[TAILDIR]);
    live.append("in/a.log", &numbers(0..10));
    live.expect_output("out", &numbers(0..10));
    let sandbox = live.stop().1;
    sandbox.write("in/a.log", numbers(0..20));
    // The channel moves, so the source's cursor has to wait in the manifest.
    let moved = "a1.channels.c1.dataDirs = moved";
    drain(&sandbox, &[TAILDIR, moved]).exited(0);
    assert_eq!(sandbox.output("out"), numbers(0..10));
    std::fs::remove_file(sandbox.path("positions.json")).unwrap();
    Live::start_in(sandbox, &[TAILDIR, moved]).expect_output("out", &numbers(0..20));
}

#[test]
fn it_fails_if_any_event_is_left() {
    let sandbox = with_backlog(&[]);
    drain(&sandbox, &["a1.sinks ="])
        .exited(1)
        .says("not drained: channel c1 has 100 events and no sink");

    sandbox.write("agent.conf", pipeline(&[SINK_DOWN]));
    let live = Live::run(sandbox, "-f agent.conf --drain");
    live.hang_up("it is draining");
    (live.agent.stop(Signal::TERM))
        .exited(1)
        .says("not drained: channel c1 still has 100 events");
}
