//! Queued events stay, whatever becomes of their channel.

use std::sync::atomic::{AtomicBool, Ordering};

use penstock::disk::{Op, SimDisk};
use penstock::{FileChannel, FileChannelConfig};
use rustix::process::Signal;

use super::rig::*;
use crate::support::{Sandbox, wait_for};

const SPILLABLE: &str = "a1.channels.c1.type = spillablememory";
const ELSEWHERE: &str = "a1.channels.c1.dataDirs = moved";
/// The source and the sink go to a new channel.
const REPLACED: &str = "a1.channels = c2\na1.channels.c2.type = memory\n\
    a1.sources.r1.channels = c2\na1.sinks.k1.channel = c2";

#[test]
fn neither_a_reload_nor_a_clean_restart_loses_a_queued_event_on_any_channel() {
    for channel in [MEMORY, SPILLABLE, ""] {
        let live = Live::start(&[NETCAT, SINK_DOWN, channel]);
        live.send(0..1000);
        let change = "a1.channels.c1.keep-alive = 7";
        live.reload(
            &[NETCAT, SINK_DOWN, channel, change],
            "restarted channel c1",
        );
        let live = live.restart(Signal::TERM);
        live.reload(&[NETCAT, channel, change], "reloaded: restarted sink k1");
        live.expect_output("out", &numbers(0..1000));
        live.stop().0.says("1000 out to k1, 0 left");
    }
}

#[test]
fn a_memory_channel_keeps_more_than_its_new_capacity() {
    let live = Live::start(&[NETCAT, SINK_DOWN, MEMORY]);
    live.send(0..1000);
    let smaller = "a1.channels.c1.capacity = 10\na1.channels.c1.transactionCapacity = 10";
    live.reload(&[NETCAT, MEMORY, smaller], "restarted channel c1");
    live.send(1000..1100);
    live.expect_output("out", &numbers(0..1100));
    assert!(live.saved_files().is_empty());
}

#[test]
fn a_stopped_source_stores_what_it_has_read_even_in_a_full_channel() {
    let full = "a1.channels.c1.capacity = 100\na1.channels.c1.transactionCapacity = 100";
    let command = "a1.sources.r1.type = exec\na1.sources.r1.command = sh source.sh";
    for channel in [MEMORY, ""] {
        let sandbox = Sandbox::new(&["in"]);
        sandbox.write("source.sh", "seq 0 999; touch printed; exec sleep 600");
        let live = Live::start_in(sandbox, &[command, SINK_DOWN, channel, full]);
        live.wait_for_file("printed");
        live.reload(&[channel, full], "restarted sink k1, source r1");
        live.expect_output("out", &numbers(0..1000));
    }
}

#[test]
fn events_follow_a_channel_to_its_new_type_or_directories_in_order() {
    let checkpoints = "a1.channels.c1.checkpointDir = checkpoints";
    let small = "a1.channels.c1.capacity = 100\na1.channels.c1.transactionCapacity = 100";
    let live = Live::start(&[NETCAT, SINK_DOWN, MEMORY]);
    let steps: [&[&str]; 5] = [
        &[checkpoints],
        &[checkpoints, ELSEWHERE],
        &[checkpoints, SPILLABLE],
        &[MEMORY],
        &[ELSEWHERE, small],
    ];
    for (step, channel) in steps.into_iter().enumerate() {
        live.send(step * 150..(step + 1) * 150);
        live.reload(
            &[&[NETCAT, SINK_DOWN], channel].concat(),
            "reloaded: restarted channel c1",
        );
    }
    let live = live.restart(Signal::KILL);
    live.reload(&[NETCAT, ELSEWHERE, small], "reloaded: restarted sink k1");
    live.expect_output("out", &numbers(0..750));
    wait_for("the saved events to go", || live.saved_files().is_empty());
}

#[test]
fn a_file_source_keeps_its_place_when_its_channel_moves_and_the_agent_is_then_killed() {
    let small = "a1.channels.c1.capacity = 500\na1.channels.c1.transactionCapacity = 100";
    for before in [MEMORY, ""] {
        let live = Live::start(&[SINK_DOWN, before, small]);
        live.save("in/a.log", &numbers(0..2000));
        live.agent.wait_for_log("ERROR sink k1");
        live.reload(&[SINK_DOWN, ELSEWHERE, small], "restarted channel c1");
        live.save("agent.conf", &pipeline(&[ELSEWHERE]));
        live.restart(Signal::KILL)
            .expect_output("out", &numbers(0..2000));
    }
}

#[test]
fn a_backlog_on_disk_stays_there_until_it_is_delivered() {
    let live = Live::start(&[NETCAT, SINK_DOWN]);
    live.send(0..500);
    live.reload(&[NETCAT, SINK_DOWN, MEMORY], "restarted channel c1");
    let live = live.restart(Signal::KILL);
    live.send(500..600);
    live.reload(&[NETCAT, MEMORY], "reloaded: restarted sink k1");
    live.expect_output("out", &numbers(0..600));
    live.agent.wait_for_log("channel c1 no longer needs");
    // Its directory is free.
    assert_eq!(
        FileChannel::open(live.path("data")).unwrap().stats().events,
        0
    );
    live.send(600..700);
    live.expect_output("out", &numbers(0..700));
}

#[test]
fn a_removed_channels_events_are_kept_reported_and_delivered_when_it_returns() {
    const WARNING: &str = "channel c1 was removed with 300 undelivered events";
    for channel in [MEMORY, ""] {
        let live = Live::start(&[NETCAT, SINK_DOWN, channel]);
        live.send(0..300);
        live.reload(&[NETCAT, REPLACED], "removed channel c1");
        live.agent.wait_for_log(WARNING);
        let status = "status -f agent.conf --state-dir state --format json";
        let shown = live.sandbox.run(status).says("\"state\":\"running\"");
        shown
            .says("\"events\":300")
            .says("next channel of its name");
        let live = live.restart(Signal::KILL);
        live.agent.wait_for_log(WARNING);
        live.reload(&[NETCAT, channel], "added channel c1");
        live.sandbox
            .run(status)
            .never_says("next channel of its name");
        live.expect_output("out", &numbers(0..300));
        let live = live.restart(Signal::TERM);
        assert!(live.saved_files().is_empty(), "{channel}");
        live.stop().0.never_says("was removed");
    }
}

#[test]
fn status_and_rewind_find_the_events_that_a_reload_left_on_disk() {
    const OPTIONS: &str = "-f agent.conf --state-dir state";
    let default_dirs = |more: &[&str]| pipeline(more).replace("a1.channels.c1.dataDirs = data", "");
    let sandbox = Sandbox::new(&["in"]);
    sandbox.write("agent.conf", default_dirs(&[TAILDIR, SINK_DOWN]));
    sandbox.write("in/a.log", numbers(0..50));
    let live = Live::run(sandbox, "-f agent.conf --no-reload-conf");
    live.agent.wait_for_log("ERROR sink k1");
    live.save("agent.conf", &default_dirs(&[TAILDIR, SINK_DOWN, MEMORY]));
    live.hang_up("restarted channel c1");
    let (_, sandbox) = live.stop();
    let status = || sandbox.run(&format!("status {OPTIONS} --format json"));
    status().says("\"events\":50");

    sandbox.write("agent.conf", pipeline(&[TAILDIR, REPLACED]));
    status()
        .says("\"events\":50")
        .says("next channel of its name");

    sandbox.write("agent.conf", default_dirs(&[TAILDIR, MEMORY]));
    sandbox.run(&format!("rewind {OPTIONS} r1")).exited(0);
    let live = Live::run(sandbox, "-f agent.conf --no-reload-conf");
    live.expect_output("out", &numbers(0..50).repeat(2));
    live.stop().0.never_says("no channel uses it");
}

#[test]
fn a_renamed_channel_keeps_the_events_in_its_directories() {
    let live = Live::start(&[NETCAT, SINK_DOWN]);
    live.send(0..300);
    let same_place = "a1.channels.c2.type = file\na1.channels.c2.dataDirs = data";
    live.reload(
        &[NETCAT, REPLACED, same_place],
        "added channel c2; removed channel c1",
    );
    live.expect_output("out", &numbers(0..300));
    live.stop().0.never_says("was removed");
}

#[test]
fn a_reload_is_refused_if_a_memory_channels_events_cannot_be_kept() {
    let live = Live::start(&[NETCAT, SINK_DOWN, MEMORY]);
    live.send(0..300);
    live.write("state/agents/a1/backlog-0", "not a directory");
    live.reload(
        &[NETCAT, REPLACED],
        "the events of channel c1 cannot be kept",
    );
    live.reload(&[NETCAT, MEMORY], "reloaded: restarted sink k1");
    live.expect_output("out", &numbers(0..300));
}

#[test]
fn a_panic_on_a_channels_own_thread_or_in_its_reader_only_reopens_it() {
    for (operation, thread) in [(Op::Sync, Some("file-channel")), (Op::Open, None)] {
        let disk = SimDisk::new(1);
        let mut config = FileChannelConfig::new("/data");
        (config.disk, config.minimum_required_space) = (disk.shared(), 0);
        let put = |channel: &FileChannel, body| {
            let mut put = channel.put()?;
            put.put(body)?;
            put.commit()
        };
        put(&FileChannel::open_with(config.clone()).unwrap(), "kept").unwrap();
        let channel = FileChannel::open_with(config).unwrap();
        let has_struck = AtomicBool::new(false);
        disk.inject(move |op, _| {
            let is_due =
                op == operation && (thread.is_none() || std::thread::current().name() == thread);
            assert!(
                !is_due || has_struck.swap(true, Ordering::SeqCst),
                "a planned fault"
            );
            None
        });
        if thread.is_some() {
            // Its thread seals the log after this, if it does not write it too.
            let _ = put(&channel, "uncertain");
        } else {
            assert!(channel.take().unwrap().take(1).is_err());
        }
        wait_for("the failure", || channel.stats().failures == 1);
        wait_for("the reopening", || put(&channel, "later").is_ok());
        let events = channel.take().unwrap().take(10).unwrap();
        let bodies: Vec<_> = events.iter().map(|event| event.body).collect();
        assert_eq!(
            (bodies[0], bodies[bodies.len() - 1]),
            (&b"kept"[..], &b"later"[..])
        );
    }
}

#[test]
fn a_channel_whose_files_are_gone_fails_and_takes_no_events_but_still_delivers() {
    const CAUSE: &str = "was deleted or moved";
    for is_dir_kept in [false, true] {
        let live = Live::start(&[SINK_DOWN]);
        let status = || live.sandbox.run("status -f agent.conf --state-dir state");
        live.save("in/a.log", &numbers(0..100));
        live.wait_for_file("in/a.log.COMPLETED");
        std::fs::rename(live.path("data"), live.path("away")).unwrap();
        if is_dir_kept {
            std::fs::create_dir(live.path("data")).unwrap();
        }
        live.agent.wait_for_log(CAUSE);
        live.reload(&[], "reloaded: restarted sink k1");
        live.expect_output("out", &numbers(0..100));
        live.save("in/b.log", &numbers(100..200));
        live.agent.wait_for_log("ERROR source r1");
        wait_for("the failure", || {
            status().stdout.contains("channel c1 is failing")
        });
        status().says(CAUSE);
        assert!(live.path("in/b.log").exists());

        std::fs::rename(live.path("away"), live.path("data")).unwrap();
        live.expect_output("out", &numbers(0..200));
        let log = live.stop().0.stderr;
        assert_eq!(log.matches("ERROR \"").count(), 1, "{log}");
    }
}
