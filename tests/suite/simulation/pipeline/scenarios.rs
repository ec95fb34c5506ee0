//! Particular mishaps of the pipeline.

use std::task::Waker;

use fastrand::Rng;
use penstock::disk::{Fault, Op, SimDisk, Unsynced};
use penstock::internal::component::Activity;
use penstock::internal::connectors;
use penstock::internal::deliver;
use penstock::internal::deliver::Sink;
use penstock::{Channel, FileChannel, Limits, MemoryChannel};

use super::agent::{Agent, SPOOL_DIR, Setup, output_dir};
use super::model::{CHANNELS, Routes};
use super::{lines_in, lines_under};
use crate::simulation::engine::check::{open, small_channel};

#[test]
fn files_keep_their_order_when_a_crash_keeps_only_the_cursor_of_the_later() {
    let (disk, setup) = (SimDisk::new(1), Setup::default());
    for (name, text) in [("a", "CZ first\n"), ("b", "DE other\nCZ second\n")] {
        disk.write_file(format!("{SPOOL_DIR}/{name}"), text.as_bytes())
            .unwrap();
    }
    let start = || Agent::start(&setup, Routes::FOUR_WAY, &disk).unwrap();
    let mut agent = start();
    agent.source.poll().unwrap();
    // Reading its cursors makes a channel write what it was given.
    agent.channels[3].cursor("").unwrap();
    disk.cut_power_with(Unsynced::Lost);
    drop(agent);
    disk.restart();
    start().run_until_idle().unwrap();
    assert_eq!(
        lines_under(&disk, &output_dir(0)),
        ["CZ first\n", "CZ second\n"]
    );
}

#[test]
fn a_channel_skips_nothing_when_lines_are_shared_out_by_chance() {
    let disk = SimDisk::new(1);
    let lines: Vec<_> = (0..9).map(|number| format!("CZ {number}\n")).collect();
    let drop_file = |name, lines: &[String]| {
        let path = format!("{SPOOL_DIR}/{name}");
        disk.write_file(path, lines.concat().as_bytes()).unwrap();
    };
    drop_file("a", &lines[..1]);
    let setup = Setup {
        extra_settings: "selector.type=load_balancing",
        ..Setup::default()
    };
    let start = || Agent::start(&setup, Routes::FOUR_WAY, &disk).unwrap();
    let mut agent = start();
    agent.run_until_idle().unwrap();
    drop_file("b", &lines[1..]);
    agent.source.poll().unwrap();
    // The first channel alone keeps its lines, and the next run deals it others.
    agent.channels[0].cursor("").unwrap();
    disk.cut_power_with(Unsynced::Lost);
    drop(agent);
    disk.restart();
    start().run_until_idle().unwrap();
    let outputs = (0..CHANNELS).flat_map(|channel| lines_under(&disk, &output_dir(channel)));
    let mut found: Vec<_> = outputs.collect();
    found.sort();
    found.dedup();
    assert_eq!(found, lines);
}

#[test]
fn an_event_that_a_sink_cannot_write_is_always_in_its_channel_or_in_dead_letters() {
    let disk = SimDisk::new(1);
    let open_both = |disk: &SimDisk| {
        ["/channel", "/dead"].map(|dir| open(&small_channel(&[dir]), disk).unwrap())
    };
    let [channel, dead_letters] = open_both(&disk);
    let mut put = channel.put().unwrap();
    put.put("it has no schema").unwrap();
    put.commit().unwrap();
    let plan = connectors::SINKS
        .from_text("type=file_roll\nsink.directory=/out\nsink.serializer=avro_datum");
    let dead_letters = Channel::from(dead_letters).into();
    let context = deliver::Context::new("k1", channel.clone().into(), disk.shared(), dead_letters);
    disk.keep_history();
    let mut sink = plan.unwrap().start(context);
    sink.poll(Waker::noop()).unwrap();
    channel.flush().unwrap();
    assert_eq!(channel.stats().events, 0);
    for moment in disk.take_history().into_iter().chain([disk.fork(0)]) {
        moment.cut_power_with(Unsynced::Lost);
        moment.restart();
        let found = open_both(&moment)
            .map(|channel| lines_in(&channel))
            .concat();
        assert_eq!(
            found.first().map(String::as_str),
            Some("it has no schema\n")
        );
    }
}

#[test]
fn a_line_that_a_memory_channel_has_not_delivered_is_read_again() {
    let (disk, mut rng) = (SimDisk::new(1), Rng::with_seed(1));
    let text = format!("CZ first\n{}", "DE other\n".repeat(5));
    disk.write_file(format!("{SPOOL_DIR}/a"), text.as_bytes())
        .unwrap();
    let setup = Setup {
        capacities: [1; CHANNELS],
        memory_channel: Some(0),
        stalled_sink: Some(0),
        ..Setup::default()
    };
    let start = || Agent::start(&setup, Routes::FOUR_WAY, &disk).unwrap();
    let mut agent = start();
    while agent.channels[3].stats().taken_events < 5 {
        agent.step(&mut rng).unwrap();
    }
    disk.kill();
    drop(agent);
    disk.restart();
    start().run_until_idle().unwrap();
    assert_eq!(lines_under(&disk, &output_dir(0)), ["CZ first\n"]);
    assert_eq!(lines_under(&disk, &output_dir(3)).len(), 5);
}

#[test]
fn any_one_failed_operation_loses_and_repeats_nothing() {
    let (prepared, setup) = (SimDisk::new(1), Setup::default());
    let lines = [1, 2, 3, 4, 5, 6].map(|number| format!("US {number} {}\n", "x".repeat(1500)));
    prepared
        .write_file(format!("{SPOOL_DIR}/a"), lines.concat().as_bytes())
        .unwrap();
    let start = |disk: &SimDisk| Agent::start(&setup, Routes::FOUR_WAY, disk).unwrap();
    drop(start(&prepared));
    for passing in 0.. {
        let disk = prepared.fork(passing);
        let mut agent = start(&disk);
        let failing = disk.operations() + passing;
        disk.fail_after(passing, Fault::Io);
        let result = agent.run_until_idle();
        let has_failed = disk.operations() > failing;
        assert!(has_failed || result.is_ok());
        disk.heal();
        disk.cut_power_with(Unsynced::Lost);
        drop(agent);
        disk.restart();
        for channel in [1, 2] {
            let found = lines_under(&disk, &output_dir(channel));
            assert!(
                found == lines,
                "operation {passing} left {} lines",
                found.len()
            );
        }
        if !has_failed {
            break;
        }
    }
}

/// A channel with `lines`, and a sink that fills a file with two of them.
fn two_lines_a_file(
    lines: &[&str],
    channel_disk: &SimDisk,
    output_disk: &SimDisk,
    step_bytes: usize,
) -> (FileChannel, Box<dyn Sink>) {
    let channel = open(&small_channel(&["/channel"]), channel_disk).unwrap();
    let mut put = channel.put().unwrap();
    lines.iter().for_each(|line| put.put(*line).unwrap());
    put.commit().unwrap();
    let sink = file_roll(&channel, "sink.rollSize=10", output_disk, step_bytes);
    (channel, sink)
}

fn file_roll(
    channel: &FileChannel,
    keys: &str,
    output_disk: &SimDisk,
    step_bytes: usize,
) -> Box<dyn Sink> {
    let plan = connectors::SINKS.from_text(&format!("type=file_roll\nsink.directory=/out\n{keys}"));
    let dead_letters = Channel::from(MemoryChannel::new(Limits::default())).into();
    let mut context = deliver::Context::new(
        "k1",
        channel.clone().into(),
        output_disk.shared(),
        dead_letters,
    );
    context.step_bytes = step_bytes;
    plan.unwrap().start(context)
}

fn put_line(channel: &FileChannel, line: &str) {
    let mut put = channel.put().unwrap();
    put.put(line).unwrap();
    put.commit().unwrap();
}

fn drain(channel: &FileChannel, sink: &mut dyn Sink) {
    while !matches!(sink.poll(Waker::noop()).unwrap(), Activity::Idle(_)) {
        channel.flush().unwrap();
    }
}

#[test]
fn a_channel_that_is_rolled_back_to_any_moment_cuts_no_line_that_it_lacks() {
    let (channel_disk, output_disk) = (SimDisk::new(1), SimDisk::new(2));
    let channel = open(&small_channel(&["/channel"]), &channel_disk).unwrap();
    let mut sink = file_roll(&channel, "", &output_disk, 4096);
    channel_disk.keep_history();
    for line in ["1", "2", "3", "4"] {
        put_line(&channel, line);
        drain(&channel, &mut *sink);
    }
    // Nothing but the length of the file tells such a snapshot from the channel after a crash.
    for snapshot in channel_disk.take_history() {
        snapshot.kill();
        snapshot.restart();
        let output_disk = output_disk.fork(1);
        let channel = open(&small_channel(&["/channel"]), &snapshot).unwrap();
        drain(&channel, &mut *file_roll(&channel, "", &output_disk, 4096));
        let mut lines = lines_under(&output_disk, "/out");
        lines.sort();
        lines.dedup();
        assert_eq!(lines.concat(), "1\n2\n3\n4\n");
    }
}

#[test]
fn a_backlog_costs_the_channel_one_sync_a_step_and_no_write_waits_for_it() {
    let (channel_disk, output_disk) = (SimDisk::new(1), SimDisk::new(2));
    let channel = open(&small_channel(&["/channel"]), &channel_disk).unwrap();
    (0..20).for_each(|_| put_line(&channel, "line"));
    // As the channel's own thread would, while the output is synced.
    let background = channel.clone();
    output_disk.inject(move |op, _| {
        (op == Op::Sync).then(|| background.flush().unwrap());
        None
    });
    // Each step has one event.
    let mut sink = file_roll(&channel, "", &output_disk, 1);
    assert_eq!(sink.poll(Waker::noop()).unwrap(), Activity::Busy);
    let before = channel.stats().syncs;
    for _ in 1..20 {
        assert_eq!(sink.poll(Waker::noop()).unwrap(), Activity::Busy);
    }
    assert_eq!(channel.stats().syncs - before, 19);
    assert_eq!(lines_under(&output_disk, "/out").len(), 20);
}

#[test]
fn a_sink_finishes_a_full_file_only_once_its_commit_is_durable() {
    let disk = SimDisk::new(1);
    let (channel, mut sink) = two_lines_a_file(&["1111", "2222"], &disk, &disk, 4096);
    assert_eq!(sink.poll(Waker::noop()).unwrap(), Activity::Busy);
    assert_eq!(sink.poll(Waker::noop()).unwrap(), Activity::Waiting(None));
    assert!(channel.cursor("sink/k1/file").unwrap().is_some());
    assert!(matches!(
        sink.poll(Waker::noop()).unwrap(),
        Activity::Idle(_)
    ));
    assert!(channel.cursor("sink/k1/file").unwrap().is_none());
}

#[test]
fn a_sink_names_its_next_file_only_once_the_last_is_finished() {
    let disk = SimDisk::new(1);
    let (channel, mut sink) = two_lines_a_file(&["1111", "2222", "3333"], &disk, &disk, 4096);
    assert_eq!(sink.poll(Waker::noop()).unwrap(), Activity::Busy);
    // Both files would have the same cursor.
    assert_eq!(sink.poll(Waker::noop()).unwrap(), Activity::Waiting(None));
    channel.flush().unwrap();
    assert_eq!(sink.poll(Waker::noop()).unwrap(), Activity::Busy);
}

#[test]
fn a_commit_that_fails_in_the_middle_of_a_sink_s_next_step_repeats_nothing() {
    // A short write keeps the commit under some seeds, and loses it under others.
    for seed in 0..40 {
        let (channel_disk, output_disk) = (SimDisk::new(seed), SimDisk::new(2));
        // Each step has one event.
        let (channel, mut sink) = two_lines_a_file(
            &["1", "2", "3", "444444444"],
            &channel_disk,
            &output_disk,
            1,
        );
        // As the channel's own thread might, just after the sink has looked at its tickets.
        let (racing, mut writes) = (channel.clone(), 0..);
        output_disk.inject(move |op, _| {
            match (op == Op::Write).then(|| writes.next())?? {
                0 => racing.flush().unwrap(),
                1 => {
                    channel_disk.inject(|op, _| (op == Op::Write).then_some(Fault::Io));
                    racing.flush().unwrap_err();
                    channel_disk.heal();
                }
                _ => {}
            }
            None
        });
        let mut polls = 0..100;
        while !matches!(sink.poll(Waker::noop()), Ok(Activity::Idle(_))) {
            polls.next().expect("the sink is stuck");
            channel.flush().ok();
        }
        assert_eq!(channel.stats().failures, 1);
        assert_eq!(
            lines_under(&output_disk, "/out").concat(),
            "1\n2\n3\n444444444\n"
        );
    }
}

#[test]
fn an_output_removed_by_a_recovery_that_then_failed_stays_removed() {
    let disk = SimDisk::new(1);
    let (_channel, mut sink) = two_lines_a_file(&["1"], &disk, &disk, 4096);
    let mut syncs = 0..;
    disk.inject(move |op, path| {
        (op == Op::SyncDir && path.ends_with("out") && syncs.next() < Some(2)).then_some(Fault::Io)
    });
    sink.poll(Waker::noop()).unwrap_err();
    sink.recover().unwrap();
    for seed in 0..50 {
        let copy = disk.fork(seed);
        copy.cut_power();
        copy.restart();
        assert!(lines_under(&copy, "/out").is_empty());
    }
}

#[test]
fn an_earlier_run_s_progress_does_not_pass_for_that_of_a_lost_put() {
    for seed in 0..20 {
        let (disk, setup) = (SimDisk::new(seed), Setup::default());
        for (name, text) in [("a", "CZ old\n".repeat(5)), ("b", "CZ new\n".into())] {
            let path = format!("{SPOOL_DIR}/{name}");
            disk.write_file(path, text.as_bytes()).unwrap();
            let mut agent = Agent::start(&setup, Routes::FOUR_WAY, &disk).unwrap();
            if name == "b" {
                disk.fail_next(Op::Sync, Fault::Io);
                agent.source.poll().ok();
                agent.channels[0].cursor("").ok();
                disk.evict_cache();
            }
            agent.run_until_idle().ok();
        }
        assert_eq!(lines_under(&disk, &output_dir(0)).len(), 6);
    }
}
