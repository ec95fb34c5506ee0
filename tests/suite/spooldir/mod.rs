//! The `spooldir` source.

mod archives;
mod formats;
mod long_lines;
mod sharing;
mod writers;

use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use penstock::disk::{Fault, Op, SimDisk};
use penstock::internal::component::Activity;
use penstock::{Channel, FileChannel, FileChannelConfig, Limits, MemoryChannel};

use crate::source_rig::{Rig, gzip, numbered, text};

pub fn spool(keys: &str) -> Rig {
    Rig::new(&format!(
        "type = spooldir\nspoolDir = @/in\npollDelay = 5\nsettleTime = 1\n{keys}"
    ))
}

fn simulated(keys: &str) -> (Rig, SimDisk) {
    let (mut rig, disk) = (spool(keys), SimDisk::new(7));
    rig.disk = disk.shared();
    (rig, disk)
}

fn set_age(rig: &Rig, name: &str, seconds: u64) {
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000 - seconds);
    fs::File::open(rig.path(name))
        .unwrap()
        .set_modified(time)
        .unwrap();
}

#[test]
fn files_are_read_once_across_restarts_and_then_renamed_and_forgotten() {
    let mut rig = spool("");
    let lines = numbered("a line of some length, number", 0..30_000);
    rig.write("a.log", text(&lines));
    rig.write("b.log", "first\r\nlast");
    rig.poll().unwrap();
    rig.kill();
    assert!((1..lines.len()).contains(&rig.events.len()));
    rig.expect(30_002);
    rig.stop();
    assert_eq!(rig.bodies()[..30_000], lines);
    assert_eq!(rig.bodies()[30_000..], ["first", "last"]);
    assert_eq!(rig.names(), ["a.log.COMPLETED", "b.log.COMPLETED"]);
    assert_eq!((rig.count("files completed"), rig.cursors()), (2, 0));
}

#[test]
fn a_batch_takes_the_rest_of_a_read_unless_its_size_is_chosen() {
    for (keys, capacity, transaction_capacity, largest) in [
        ("", 1_000_000, 10_000, 2000),
        ("batchSize = 100", 1_000_000, 10_000, 100),
        ("", 1_000_000, 500, 500),
        ("", 1000, 1000, 250),
        ("", 100, 100, 100),
    ] {
        let mut config = FileChannelConfig::new("/data");
        (config.disk, config.minimum_required_space) = (SimDisk::new(1).shared(), 0);
        config.limits.capacity = capacity;
        config.limits.transaction_capacity = transaction_capacity;
        let channel = FileChannel::open_with(config).unwrap();
        assert_eq!(largest_batch_into(channel.into(), keys), largest);
    }
}

#[test]
fn batches_grow_past_a_small_memory_channel_that_is_quickly_emptied() {
    let mut limits = Limits::default();
    (limits.capacity, limits.transaction_capacity) = (10, 10);
    let largest = |keys| largest_batch_into(MemoryChannel::new(limits).into(), keys);
    assert!(largest("") > 10);
    assert_eq!(largest("batchSize = 100"), 10);
}

fn largest_batch_into(channel: Channel, keys: &str) -> usize {
    let (mut rig, lines) = (spool(keys), numbered("line", 0..3000));
    rig.channel = channel;
    rig.write("a.log", text(&lines));
    rig.expect(lines.len());
    assert!(rig.bodies() == lines);
    rig.largest_batch().unwrap()
}

#[test]
fn a_missing_directory_is_named_at_the_start() {
    let mut rig = Rig::new("type = spooldir\nspoolDir = @/nowhere");
    let error = format!("{:#}", rig.try_start().unwrap_err());
    assert!(
        error.contains("spoolDir") && error.contains("nowhere"),
        "{error}"
    );
}

#[test]
fn a_file_is_not_renamed_before_its_events_are_safe() {
    let mut rig = spool("");
    rig.write("a.log", "one\n");
    for _ in 0..20 {
        rig.poll().unwrap();
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(rig.names(), ["a.log"]);
    rig.expect(1);
    assert_eq!(rig.names(), ["a.log.COMPLETED"]);
}

#[test]
fn a_file_that_is_put_back_is_read_again() {
    let mut rig = spool("");
    rig.write("a.log", "one\n");
    rig.expect(1);
    rig.stop();
    rig.rename("a.log.COMPLETED", "a.log");
    rig.expect(2);
    assert_eq!(rig.bodies(), ["one", "one"]);
}

#[test]
fn a_half_read_file_that_was_rewritten_is_read_from_its_start() {
    let mut rig = spool("batchSize = 1");
    rig.write("a.log", text(&numbered("old", 0..500)));
    rig.poll().unwrap();
    rig.kill();
    let (before, new) = (rig.events.len(), numbered("new", 0..600));
    rig.write("a.log", text(&new));
    rig.expect(before + 600);
    assert_eq!(rig.bodies()[before..], new);
    assert_eq!(rig.cursors(), 0);
}

#[test]
fn an_empty_file_a_reused_name_and_a_growing_file_do_not_stop_a_good_one() {
    let mut rig = spool("");
    rig.write("1-empty", "");
    rig.write("2-reused.COMPLETED", "yesterday\n");
    rig.write("2-reused", "today\n");
    let mut writer = fs::File::create(rig.path("3-growing")).unwrap();
    writer.write_all(b"whole\nhal").unwrap();
    rig.write("4-good", "good\n");
    rig.run_until(|rig, _| rig.count("files completed") == 3);
    assert_eq!(rig.bodies(), ["today", "whole", "good"]);
    assert!(rig.path("3-growing").exists());
    assert_eq!(
        fs::read(rig.path("2-reused.COMPLETED")).unwrap(),
        b"yesterday\n"
    );
    assert!(rig.count("file warnings") >= 2);

    writer.write_all(b"f\nlast").unwrap();
    drop(writer);
    rig.run_until(|rig, _| rig.count("files completed") == 4);
    assert_eq!(rig.bodies()[3..], ["half", "last"]);
    assert!(rig.names().iter().all(|name| name.ends_with(".COMPLETED")));
    assert_eq!(rig.names().len(), 5);
}

#[test]
fn a_file_that_grows_before_it_is_retired_is_read_on() {
    let mut rig = spool("deletePolicy = immediate");
    rig.write("a.log", "one\n");
    rig.poll().unwrap();
    rig.append("a.log", "two\n");
    rig.run_until(|rig, _| rig.names().is_empty());
    assert_eq!(rig.bodies(), ["one", "two"]);
}

#[test]
fn a_bad_file_is_left_in_place_and_goes_on_where_it_failed_once_the_policy_allows() {
    let mut rig = spool("inputCharset = UTF-8");
    rig.write("a.log", b"good\nbad \xff byte\nafter\n");
    rig.write("b.log.gz", &gzip(text(&numbered("zipped", 0..5)))[..12]);
    rig.write("c.log", "other\n");
    rig.expect(2);
    assert_eq!(rig.bodies(), ["good", "other"]);
    assert_eq!(rig.names(), ["a.log", "b.log.gz", "c.log.COMPLETED"]);
    assert!(rig.count("file warnings") >= 2);
    rig.stop();
    rig.config += "\ndecodeErrorPolicy = replace";
    rig.expect(4);
    assert_eq!(rig.bodies()[2..], ["bad \u{fffd} byte", "after"]);
    assert_eq!(rig.count("undecodable sequences"), 1);
}

#[test]
fn after_a_full_disk_reading_resumes_and_no_litter_remains() {
    let (mut rig, disk) = simulated("trackingPolicy = tracker_dir");
    disk.write_file(rig.path("a.log"), b"one\n").unwrap();
    disk.write_file(rig.path(".flumespool/other"), b"").unwrap();
    let tracker = rig.path(".flumespool");
    let notes = || disk.shared().list(&tracker).unwrap().len() - 1;
    disk.inject(|op, _| (op == Op::Write).then_some(Fault::Full));
    rig.expect(1);
    disk.write_file(rig.path("b.log"), b"two\n").unwrap();
    rig.expect(2);
    assert_eq!((notes(), rig.count("files completed")), (0, 0));
    disk.heal();
    rig.run_until(|rig, _| rig.count("files completed") == 2);
    rig.stop();
    rig.settle();
    assert_eq!(rig.bodies(), ["one", "two"]);
    assert_eq!((notes(), rig.cursors()), (2, 0));
}

#[test]
fn a_failed_rename_or_sync_is_retried_and_the_cursor_outlasts_both() {
    let (mut rig, disk) = simulated("");
    disk.write_file(rig.path("a.log"), b"one\n").unwrap();
    disk.fail_next(Op::Rename, Fault::Io);
    disk.inject(|op, _| (op == Op::SyncDir).then_some(Fault::Io));
    crate::support::wait_for("the sync to fail", || {
        rig.drain();
        rig.poll().is_err()
    });
    assert_eq!(
        (rig.names(), rig.cursors()),
        (vec!["a.log.COMPLETED".into()], 1)
    );
    disk.heal();
    rig.settle();
    assert_eq!((rig.bodies(), rig.cursors()), (vec!["one".into()], 0));
}

#[test]
fn many_small_files_share_their_listings_and_syncs() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    static SLOW_CALLS: AtomicUsize = AtomicUsize::new(0);
    let (mut rig, disk) = simulated("pollDelay = 60000");
    for number in 0..2000 {
        disk.write_file(rig.path(format!("{number}")), b"line\n")
            .unwrap();
    }
    disk.inject(|op, _| {
        SLOW_CALLS.fetch_add(usize::from(matches!(op, Op::List | Op::SyncDir)), Relaxed);
        None
    });
    rig.expect(2000);
    assert_eq!(rig.count("files completed"), 2000);
    assert!(SLOW_CALLS.load(Relaxed) < 20, "{SLOW_CALLS:?}");
}

#[test]
fn the_tracker_directory_leaves_files_alone_and_notices_what_changes() {
    let mut rig =
        spool("trackingPolicy = TRACKER_DIR\ntrackerDir = done\nrecursiveDirectorySearch = true");
    rig.write("flumes.log", "finished by Flume\n");
    set_age(&rig, "flumes.log", 0);
    rig.write("done/flumes.log.COMPLETED", "");
    rig.write("sub/a.log", "one\n");
    rig.expect(1);
    rig.stop();
    assert!(rig.path("sub/a.log").exists() && rig.path("done/sub/a.log.COMPLETED").exists());
    rig.append("sub/a.log", "two\n");
    rig.expect(2);
    rig.write("sub/a.log", "another file\n");
    rig.expect(3);
    rig.stop();
    rig.settle();
    assert_eq!(rig.bodies(), ["one", "two", "another file"]);
}

/// Leaves the tracker of a Flume that has committed batches of `a.log` up to these offsets.
pub fn write_flume_tracker(rig: &mut Rig, offsets: &[i64]) {
    use apache_avro::{Schema, Writer, types::Value};
    set_age(rig, "a.log", 0);
    let schema = r#"{"type": "record", "name": "TransferStateFileMeta",
        "fields": [{"name": "offset", "type": "long"}]}"#;
    let schema = Schema::parse_str(schema).unwrap();
    let mut tracker = Writer::new(&schema, Vec::new()).unwrap();
    let path = rig.path("a.log");
    tracker
        .add_user_metadata("file".into(), path.to_str().unwrap())
        .unwrap();
    for &offset in offsets {
        let record = Value::Record(vec![("offset".into(), Value::Long(offset))]);
        tracker.append_value(record).unwrap();
    }
    rig.write(
        ".flumespool/.flumespool-main.meta",
        tracker.into_inner().unwrap(),
    );
}

#[test]
fn the_file_that_flume_was_reading_goes_on_where_it_stopped() {
    let mut rig = spool("");
    rig.write("a.log", "one\ntwo\nthree\n");
    write_flume_tracker(&mut rig, &[4, 8]);
    rig.expect(1);
    assert_eq!(rig.bodies(), ["three"]);
    assert!(!rig.path(".flumespool/.flumespool-main.meta").exists());
}

#[test]
fn files_go_by_age_and_then_by_name() {
    for (order, expected) in [
        ("oldest", ["c", "a", "b", "d"]),
        ("youngest", ["d", "a", "b", "c"]),
    ] {
        let mut rig = spool(&format!("consumeOrder = {order}"));
        for (name, age) in [("b", 20), ("a", 20), ("c", 30), ("d", 10)] {
            rig.write(name, name);
            set_age(&rig, name, age);
        }
        rig.expect(4);
        assert_eq!(rig.bodies(), expected);
    }
}

#[test]
fn patterns_choose_files_and_links_to_directories_are_not_followed() {
    let mut rig = spool(
        "recursiveDirectorySearch = true\nincludePattern = (?!skip).*[.]log\nignorePattern = tmp.*\n\
         fileHeader = true\nbasenameHeader = true\nbasenameHeaderKey = name",
    );
    for name in [
        "a/b/日志 1.log",
        "skip.log",
        "a.logx",
        "tmp/a.log",
        ".hidden/a.log",
        ".a.log",
    ] {
        rig.write(name, name);
    }
    std::os::unix::fs::symlink(rig.path(".hidden"), rig.path("link")).unwrap();
    rig.expect(1);
    rig.write(std::ffi::OsStr::from_bytes(b"caf\xe9.log"), "Latin-1 name");
    rig.expect(2);
    assert_eq!(rig.bodies(), ["a/b/日志 1.log", "Latin-1 name"]);
    let headers = &rig.events[0].headers;
    assert_eq!(headers.get("file"), rig.path("a/b/日志 1.log").to_str());
    assert_eq!(headers.get("name"), Some("日志 1.log"));
}

#[test]
fn a_full_channel_stops_the_reading_and_loses_nothing() {
    let mut rig = spool("");
    let mut limits = penstock::Limits::default();
    limits.capacity = 250;
    rig.channel = penstock::MemoryChannel::new(limits).into();
    let lines = numbered("line", 0..2000);
    rig.write("a.log", text(&lines));
    assert!(matches!(
        rig.poll().unwrap(),
        Activity::Waiting(_) | Activity::Busy
    ));
    assert_eq!(rig.poll().unwrap(), Activity::Waiting(None));
    assert_eq!(rig.count("events read"), 300);
    rig.expect(2000);
    assert_eq!(rig.bodies(), lines);
}

#[test]
fn a_file_that_its_writer_renames_is_not_sent_again() {
    for is_stopped in [false, true] {
        let mut rig = spool("");
        let mut writer = fs::File::create(rig.path("a.tmp")).unwrap();
        writer.write_all(b"one\n").unwrap();
        rig.expect(1);
        if is_stopped {
            rig.kill();
        }
        writer.write_all(b"two\n").unwrap();
        drop(writer);
        rig.rename("a.tmp", "a.log");
        rig.write("a.tmp", "next\n");
        rig.run_until(|rig, _| rig.count("files completed") == 2);
        rig.stop();
        let mut bodies = rig.bodies();
        bodies.sort();
        assert_eq!(bodies, ["next", "one", "two"]);
        assert_eq!(rig.cursors(), 0);
    }
}

#[test]
fn whichever_of_flume_and_penstock_has_read_further_counts() {
    for (flumes, expected) in [(4, &["three", "four"][..]), (14, &["four"])] {
        let mut rig = spool("");
        rig.write("a.log", "one\ntwo\n");
        // That keeps the file from being finished.
        let _writer = fs::File::options().append(true).open(rig.path("a.log"));
        rig.expect(2);
        rig.stop();
        rig.append("a.log", "three\nfour\n");
        write_flume_tracker(&mut rig, &[flumes]);
        rig.expect(2 + expected.len());
        assert_eq!(rig.bodies()[2..], *expected);
    }
}
