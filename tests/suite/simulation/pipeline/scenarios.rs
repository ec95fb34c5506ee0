//! Particular mishaps of the pipeline.

use std::task::Waker;

use penstock::disk::{SimDisk, Unsynced};
use penstock::sink;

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
    disk.write_file(format!("{SPOOL_DIR}/a"), lines.concat().as_bytes())
        .unwrap();
    let setup = Setup {
        extra_settings: "selector.type=load_balancing",
        ..Setup::default()
    };
    let start = || Agent::start(&setup, Routes::FOUR_WAY, &disk).unwrap();
    let mut agent = start();
    agent.source.poll().unwrap();
    // The next run reads on after the first line, and deals the second to the first channel.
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
    let plan =
        sink::ALL.from_text("type=file_roll\nsink.directory=/out\nsink.serializer=avro_datum");
    let dead_letters = penstock::Channel::from(dead_letters).into();
    let context = sink::Context::new("k1", channel.clone().into(), disk.shared(), dead_letters);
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
