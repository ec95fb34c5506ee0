//! File sources that are renamed, removed or mistyped, and keep their place.

use std::time::Duration;

use rustix::process::Signal;

use super::rig::*;
use crate::support::{Sandbox, wait_for};

const SMALL: &str = "a1.channels.c1.capacity = 1000";

fn as_r2(text: String) -> String {
    text.replace("r1", "r2")
}

/// An agent whose sink is down, and whose source has read the start of 3,000 lines.
fn stalled(source: &str, channel: &str) -> Live {
    let live = Live::start(&[source, SMALL, channel, SINK_DOWN]);
    live.save("in/a.log", &numbers(0..3000));
    live.agent.wait_for_log("ERROR sink k1");
    live
}

#[test]
fn a_source_that_a_reload_renames_repeats_nothing() {
    for source in ["", TAILDIR] {
        for channel in ["", MEMORY] {
            let live = stalled(source, channel);
            live.save(
                "agent.conf",
                &as_r2(pipeline(&[source, channel, SINK_DOWN])),
            );
            live.hang_up("added source r2; removed source r1");
            live.agent.wait_for_log("goes on from where source r1 was");
            live.reload(&[source, channel], "added source r1; removed source r2");
            live.expect_output("out", &numbers(0..3000));
            let live = live.restart(Signal::TERM);
            match source {
                TAILDIR => live.append("in/a.log", "3000\n"),
                _ => live.save("in/b.log", "3000\n"),
            }
            live.expect_output("out", &numbers(0..3001));
        }
    }
}

fn as_c2(text: String) -> String {
    text.replace("c1", "c2").replace("= data", "= data2")
}

#[test]
fn a_tail_that_a_reload_gives_back_its_name_and_its_channel_repeats_nothing() {
    for channel in ["", MEMORY] {
        let live = Live::start(&[TAILDIR, channel]);
        live.save("in/a.log", &numbers(0..50));
        live.expect_output("out", &numbers(0..50));
        live.save("agent.conf", &as_c2(as_r2(pipeline(&[TAILDIR, channel]))));
        live.hang_up("source r2");
        live.append("in/a.log", &numbers(50..100));
        live.expect_output("out", &numbers(0..100));
        live.reload(&[TAILDIR, channel], "source r1");
        live.append("in/a.log", "100\n");
        live.expect_output("out", &numbers(0..101));
        let live = live.restart(Signal::TERM);
        live.append("in/a.log", "101\n");
        live.expect_output("out", &numbers(0..102));
    }
}

#[test]
fn a_spooldir_that_a_reload_gives_back_its_name_and_its_channel_repeats_nothing() {
    let live = stalled("", "");
    let second = "a1.channels = c1 c2\na1.sinks = k1 k2\na1.channels.c2.type = file\n\
        a1.sinks.k2.type = file_roll\na1.sinks.k2.channel = c2\na1.sinks.k2.sink.directory = out2";
    let stalled_second = "a1.sources.r1.channels = c2\na1.channels.c2.capacity = 1000\n\
        a1.sinks.k2.sink.directory = agent.conf/out";
    let away = pipeline(&[SMALL, SINK_DOWN, second, stalled_second]);
    live.save("agent.conf", &as_r2(away));
    live.hang_up("source r2");
    live.agent.wait_for_log("ERROR sink k2");
    live.reload(&[second], "source r1");
    live.wait_for_file("in/a.log.COMPLETED");
    let both = || live.output("out") + &live.output("out2");
    wait_for("all lines", || both().len() >= numbers(0..3000).len());
    let mut lines: Vec<usize> = both().lines().map(|it| it.parse().unwrap()).collect();
    lines.sort_unstable();
    assert!(lines.iter().copied().eq(0..3000), "{} lines", lines.len());
}

#[test]
fn a_tail_that_returns_to_a_channel_while_stopped_repeats_nothing() {
    let all_logs = "a1.sources.r1.filegroups.g = in/.*log";
    let first = pipeline(&[TAILDIR, all_logs]);
    let both = "a1.channels = c1 c2\na1.sources.r1.channels = c1 c2\na1.channels.c2.type = file";
    for (away, back) in [
        (as_c2(first.clone()), first.clone()),
        (pipeline(&[TAILDIR, all_logs, MEMORY]), first.clone()),
        (as_c2(first.clone()), pipeline(&[TAILDIR, all_logs, both])),
    ] {
        let (mut sandbox, mut written) = (Sandbox::new(&["in"]), 0);
        for (text, logs) in [(&first, "a"), (&away, "ab"), (&back, "ab"), (&back, "b")] {
            sandbox.write("agent.conf", text);
            let live = Live::run(sandbox, "-f agent.conf");
            for log in logs.chars() {
                live.append(&format!("in/{log}.log"), &numbers(written..written + 50));
                written += 50;
                live.expect_output("out", &numbers(0..written));
            }
            (_, sandbox) = live.stop();
        }
    }
}

#[test]
fn another_agent_with_the_same_position_file_makes_a_tail_skip_nothing() {
    let live = Live::start(&[TAILDIR]);
    live.save("in/a.log", &numbers(0..50));
    live.expect_output("out", &numbers(0..50));
    let (_, sandbox) = live.stop();
    let other = pipeline(&[TAILDIR, "a1.sinks.k1.sink.directory = out2"]);
    sandbox.write("other.conf", as_c2(other));
    let other = Live {
        agent: sandbox.start("agent --state-dir state2 -f other.conf"),
        sandbox,
        options: "",
    };
    other.append("in/a.log", &numbers(50..100));
    wait_for("line 99", || other.output("out2").ends_with("99\n"));
    let (_, sandbox) = other.stop();
    Live::run(sandbox, "-f agent.conf").expect_output("out", &numbers(0..100));
}

#[test]
fn a_tail_that_returns_keeps_its_cursors_if_it_replaces_a_stranger() {
    let stranger = "a1.channels = c1 c2\na1.channels.c2.type = file\na1.sinks = k1 k2\n\
        a1.sinks.k2.type = file_roll\na1.sinks.k2.channel = c2\na1.sinks.k2.sink.directory = out2\n\
        a1.sources.r2.channels = c2";
    let second = as_r2(TAILDIR.into());
    let with = |sources| [TAILDIR, stranger, &second, sources];
    let live = Live::start(&with("a1.sources = r1 r2"));
    live.save("in/a.log", &numbers(0..50));
    live.expect_output("out", &numbers(0..50));
    live.reload(&with("a1.sources = r2"), "removed source r1");
    live.append("in/a.log", &numbers(50..100));
    wait_for("line 99", || live.output("out2").ends_with("99\n"));
    live.reload(&with("a1.sources = r1"), "added source r1");
    live.expect_output("out", &numbers(0..100));
}

#[test]
fn a_source_that_is_renamed_after_a_kill_repeats_nothing() {
    for source in ["", TAILDIR] {
        let Live { agent, sandbox, .. } = stalled(source, "");
        agent.stop(Signal::KILL);
        sandbox.write("agent.conf", as_r2(pipeline(&[source])));
        Live::run(sandbox, "-f agent.conf").expect_output("out", &numbers(0..3000));
    }
}

#[test]
fn a_tail_that_is_renamed_while_its_channel_moves_keeps_its_place() {
    for positions in ["positions.json", "other.json"] {
        let live = Live::start(&[TAILDIR]);
        live.save("in/a.log", &numbers(0..50));
        live.expect_output("out", &numbers(0..50));
        let (_, sandbox) = live.stop();
        // The new channel has no cursors.
        let text = as_r2(pipeline(&[TAILDIR, "a1.channels.c1.dataDirs = new"]));
        sandbox.write("agent.conf", text.replace("positions.json", positions));
        let live = Live::run(sandbox, "-f agent.conf");
        live.append("in/a.log", "50\n");
        live.expect_output("out", &numbers(0..51));
    }
}

#[test]
fn a_source_that_returns_retires_no_input_whose_events_are_only_in_memory() {
    for name in ["r1", "r2"] {
        let live = Live::start(&[MEMORY, SINK_DOWN]);
        live.save("in/a.log", &numbers(0..50));
        live.agent.wait_for_log("ERROR sink k1");
        live.reload(&[MEMORY, SINK_DOWN, "a1.sources ="], "removed source r1");
        live.save(
            "agent.conf",
            &pipeline(&[MEMORY, SINK_DOWN]).replace("r1", name),
        );
        live.hang_up("added source");
        // Time for the new source to do wrong.
        std::thread::sleep(Duration::from_millis(500));
        live.save("agent.conf", &pipeline(&[MEMORY]).replace("r1", name));
        let live = live.restart(Signal::KILL);
        live.expect_output("out", &numbers(0..50));
    }
}

#[test]
fn a_mistyped_file_group_costs_no_file_its_place() {
    let live = Live::start(&[TAILDIR]);
    live.save("in/a.log", &numbers(0..50));
    live.expect_output("out", &numbers(0..50));
    let mistake = "a1.sources.r1.filegroups.g = in/aa.log";
    live.reload(&[TAILDIR, mistake], "restarted source r1");
    let live = live.restart(Signal::TERM);
    live.append("in/a.log", "50\n");
    live.reload(&[TAILDIR], "restarted source r1");
    live.expect_output("out", &numbers(0..51));
}

#[test]
fn a_group_that_skips_to_the_end_does_not_wait_for_a_stuck_memory_channel() {
    let both = "a1.channels = c1 c2\na1.sinks = k1 k2\na1.sources.r1.channels = c1 c2\n\
        a1.channels.c2.type = file\na1.sinks.k2.type = file_roll\na1.sinks.k2.channel = c2\n\
        a1.sinks.k2.sink.directory = out2";
    let skipping = "a1.sources.r1.skipToEnd = true\na1.sources.r1.filegroups = g h\n\
        a1.sources.r1.filegroups.h = in/b.log";
    let sandbox = Sandbox::new(&["in"]);
    sandbox.write("in/a.log", numbers(0..50));
    sandbox.write("in/b.log", "old\n");
    let live = Live::start_in(sandbox, &[TAILDIR, MEMORY, SINK_DOWN, both]);
    live.expect_output("out2", &numbers(0..50));
    let all = [TAILDIR, MEMORY, SINK_DOWN, both, skipping];
    live.reload(&all, "restarted source r1");
    live.append("in/a.log", "50\n");
    live.expect_output("out2", &numbers(0..51));
    live.append("in/b.log", "51\n");
    live.expect_output("out2", &numbers(0..52));
}
