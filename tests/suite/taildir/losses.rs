//! What the agent shows of unread and lost bytes, and what a stop saves.

use std::fs;

use rustix::process::Signal;

use super::rotation::lines;
use crate::monitoring::rig::{Watched, configuration, penstock, sample};
use crate::support::{Outcome, Process, Sandbox, wait_for};

/// An agent whose channel is full, with most of `lines(0..5000)` unread, since `out` is no directory.
fn blocked() -> (Sandbox, Watched) {
    let sandbox = Sandbox::new(&[]);
    sandbox.write("in/app.log", lines(0..5000));
    sandbox.write("out", "");
    let text = configuration(&[
        (
            "sources.r1",
            "type = taildir; channels = c1; paths = in/*.log; batchSize = 100",
        ),
        (
            "channels.c1",
            "type = file; capacity = 500; transactionCapacity = 100",
        ),
        (
            "sinks.k1",
            "type = file_roll; channel = c1; sink.directory = out",
        ),
    ]);
    let agent = Watched::start(&sandbox, &text);
    agent.wait_for_count("CHANNEL.c1 EventPutSuccessCount", 500);
    (sandbox, agent)
}

fn unblock(sandbox: &Sandbox) -> Watched {
    fs::remove_file(sandbox.path("out")).unwrap();
    Watched::run(&mut penstock(sandbox, "agent -f agent.conf --metrics 0"))
}

fn status(sandbox: &Sandbox) -> Outcome {
    let status = Process::start(&mut penstock(sandbox, "status -f agent.conf"));
    status.wait().exited(0)
}

fn metric(agent: &Watched, name: &str) -> usize {
    sample(&agent.prometheus(), &format!("source_{name}"), "r1") as usize
}

#[test]
fn unread_bytes_are_shown_and_grow_with_the_log_while_the_channel_is_full() {
    let (sandbox, agent) = blocked();
    let is_unread = |end| {
        let range = lines(1500..end).len()..=lines(500..end).len();
        range.contains(&metric(&agent, "unread_bytes"))
    };
    wait_for("the unread bytes", || is_unread(5000));
    status(&sandbox).says("unread bytes");
    fs::rename(sandbox.path("in/app.log"), sandbox.path("in/app.log.1")).unwrap();
    sandbox.write("in/app.log", lines(5000..9000));
    wait_for("the new log to be counted", || is_unread(9000));
    fs::remove_file(sandbox.path("out")).unwrap();
    wait_for("every line", || sandbox.output("out") == lines(0..9000));
    wait_for("no unread bytes", || metric(&agent, "unread_bytes") == 0);
}

#[test]
fn a_log_that_is_deleted_during_a_stop_is_reported_with_its_unread_bytes() {
    let (sandbox, agent) = blocked();
    agent.process.stop(Signal::TERM).exited(0);
    fs::remove_file(sandbox.path("in/app.log")).unwrap();
    let agent = unblock(&sandbox);
    agent.process.wait_for_log("app.log\" went away with ");
    let lost = metric(&agent, "lost_bytes_total");
    assert_eq!(metric(&agent, "lost_files_total"), 1);
    agent
        .process
        .wait_for_log(&format!("with {lost} bytes unread"));
    let size = format!("{},{:03} bytes", lost / 1000, lost % 1000);
    let path = sandbox.path("in/app.log");
    status(&sandbox).says(&format!("{size} of {}", path.display()));
    let all = lines(0..5000);
    wait_for("all that was not lost", || {
        sandbox.output("out") == all[..all.len() - lost]
    });
}

#[test]
fn a_stop_saves_the_rest_of_a_deleted_log_although_the_channel_is_full() {
    let (sandbox, agent) = blocked();
    fs::remove_file(sandbox.path("in/app.log")).unwrap();
    agent.process.stop(Signal::TERM).exited(0);
    sandbox.write("in/app.log", lines(5000..5100));
    let agent = unblock(&sandbox);
    wait_for("the last line", || {
        sandbox.output("out").ends_with(" 5099\n")
    });
    agent
        .process
        .stop(Signal::TERM)
        .exited(0)
        .never_says("WARN");
    assert_eq!(sandbox.output("out"), lines(0..5100));
}
