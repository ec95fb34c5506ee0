//! Which file each event goes to, and when that is finished.

use std::path::Path;

use penstock::Event;
use penstock::disk::{Fault, Op};
use penstock::internal::ingest::REASON_HEADER;

use super::rig::{drain, finish, hdfs, listing, paths, to};
use crate::sinks::rig::Rig;
use crate::support::wait_for;

/// The files for events whose bodies start with their buckets.
fn written(keys: &str, bodies: &str) -> Vec<String> {
    let rig = Rig::new();
    let events = bodies.split(' ').map(|body| to(&body[..1], body));
    rig.put(&events.collect::<Vec<_>>());
    finish(&rig, &mut *hdfs(&rig, keys)).unwrap();
    assert_eq!(rig.channel.stats().events, 0);
    listing(&rig)
        .iter()
        .map(|it| it.replace("/FlumeData.N", "").replace("/out/", ""))
        .collect()
}

fn reasons(rig: &Rig) -> Vec<String> {
    let letters = rig.dead_letters.take().unwrap().take(100).unwrap();
    let reasons = letters
        .iter()
        .map(|it| it.headers.get(REASON_HEADER).unwrap().into());
    reasons.collect()
}

#[test]
fn each_bucket_rolls_by_count_size_and_the_limit_on_open_files() {
    let bodies = "a1 b1 a2 a3 c1 b2 a444444 a5";
    for (keys, expected) in [
        ("", &["a: a1 a2 a3 a444444 a5", "b: b1 b2", "c: c1"][..]),
        (
            "hdfs.rollCount = 2",
            &["a: a1 a2", "a: a3 a444444", "a: a5", "b: b1 b2", "c: c1"],
        ),
        (
            "hdfs.rollSize = 5",
            &["a: a1 a2 a3", "a: a444444", "a: a5", "b: b1 b2", "c: c1"],
        ),
        (
            "hdfs.maxOpenFiles = 2",
            &["a: a1 a2 a3", "a: a444444 a5", "b: b1", "b: b2", "c: c1"],
        ),
    ] {
        assert_eq!(written(keys, bodies), expected, "{keys}");
    }
}

#[test]
fn more_files_than_one_step_fills_keep_their_order() {
    let bodies: Vec<_> = (0..700).map(|n| format!("a{n}")).collect();
    let expected: Vec<_> = bodies
        .chunks(2)
        .map(|two| format!("a: {}", two.join(" ")))
        .collect();
    assert_eq!(written("hdfs.rollCount = 2", &bodies.join(" ")), expected);
}

#[test]
fn a_file_has_its_name_in_use_until_it_is_finished() {
    let gzip =
        "hdfs.fileType = CompressedStream \n hdfs.codeC = org.apache.hadoop.io.compress.GzipCodec";
    for (keys, in_use, finished) in [
        ("", "FlumeData.N.tmp", "FlumeData.N"),
        (gzip, "FlumeData.N.gz.tmp", "FlumeData.N.gz"),
        (
            &format!("{gzip} \n hdfs.fileSuffix = .log.gz"),
            "FlumeData.N.log.gz.tmp",
            "FlumeData.N.log.gz",
        ),
        (
            "hdfs.inUsePrefix = _ \n hdfs.inUseSuffix = ~ \n hdfs.filePrefix = %{to}-",
            "_a-.N~",
            "a-.N",
        ),
        ("hdfs.emptyInUseSuffix = true", "FlumeData.N", "FlumeData.N"),
        (
            "hdfs.fileType = SequenceFile \n hdfs.codeC = snappy \n hdfs.filePrefix = snappy",
            "snappy.N.tmp",
            "snappy.N",
        ),
    ] {
        let rig = Rig::new();
        let mut sink = hdfs(&rig, keys);
        rig.put(&[to("a", "one")]);
        drain(&rig, &mut *sink).unwrap();
        assert_eq!(listing(&rig), [format!("/out/a/{in_use}: one")]);
        finish(&rig, &mut *sink).unwrap();
        assert_eq!(listing(&rig), [format!("/out/a/{finished}: one")]);
    }
}

#[test]
fn a_file_that_age_or_rest_closes_amid_other_events_survives_a_power_cut() {
    std::thread::scope(|scope| {
        for timer in ["hdfs.rollInterval = 1", "hdfs.idleTimeout = 1"] {
            scope.spawn(move || {
                let rig = Rig::new();
                let keys =
                    format!("{timer} \n hdfs.fileType = CompressedStream \n hdfs.codeC = lzop");
                let (mut sink, mut others) = (hdfs(&rig, &keys), 0);
                rig.put(&[to("a", "one")]);
                wait_for("the file to be finished", || {
                    others += 1;
                    rig.put(&[to("b", "x")]);
                    drain(&rig, &mut *sink).unwrap();
                    paths(&rig)[0].ends_with(".lzo")
                });
                let disk = rig.disk.fork(1);
                disk.cut_power();
                disk.restart();
                let rig = Rig::on(disk);
                assert_eq!(rig.channel.stats().events, 0);
                finish(&rig, &mut *hdfs(&rig, &keys)).unwrap();
                let listing = listing(&rig);
                assert_eq!(listing[0], "/out/a/FlumeData.N.lzo: one");
                assert_eq!(listing.concat().matches('x').count(), others);
            });
        }
    });
}

#[test]
fn an_event_without_a_usable_time_goes_to_dead_letters() {
    let rig = Rig::new();
    let at = |time: &str| Event::new(time).with_header("timestamp", time);
    rig.put(&[
        at("1109891125678"),
        Event::new("none"),
        at("noon"),
        at("1109891999000"),
    ]);
    let keys = "hdfs.path = file:///out/%Y-%m-%d/%H%M \n hdfs.timeZone = GMT+8
        hdfs.round = true \n hdfs.roundUnit = minute \n hdfs.roundValue = 10";
    finish(&rig, &mut *hdfs(&rig, keys)).unwrap();
    let expected = [
        "/out/2005-03-04/0700/FlumeData.N: 1109891125678",
        "/out/2005-03-04/0710/FlumeData.N: 1109891999000",
    ];
    assert_eq!(listing(&rig), expected);
    let reasons = reasons(&rig);
    assert!(
        reasons.len() == 2
            && reasons[0].contains("no `timestamp`")
            && reasons[1].contains("\"noon\"")
    );
}

#[test]
fn no_header_leads_outside_the_fixed_directory_or_blocks_the_sink() {
    let (long, deep) = ("x".repeat(256), "x/".repeat(34));
    let refused = [
        "..",
        "../etc",
        "a/../../etc",
        "a/..",
        "..\\etc",
        "a\0b",
        "a\nb",
        &long,
        &deep,
    ];
    let rig = Rig::new();
    rig.put(&refused.map(|bucket| to(bucket, "refused")));
    rig.put(&[to("/etc//./app", "1"), to("", "2"), to("...", "3")]);
    rig.put(&[
        to(".", "4").with_header("name", "../x"),
        to(".", "5").with_header("name", ".."),
    ]);
    finish(&rig, &mut *hdfs(&rig, "hdfs.filePrefix = %{name}")).unwrap();
    let expected = [
        "/out/.../.N: 3",
        "/out/...N: 5",
        "/out/.N: 2",
        "/out/etc/app/.N: 1",
    ];
    assert_eq!(listing(&rig), expected);
    assert_eq!(reasons(&rig).len(), refused.len() + 1);
}

#[test]
fn a_header_that_names_a_file_sends_only_its_own_events_to_dead_letters() {
    let rig = Rig::new();
    let mut sink = hdfs(&rig, "");
    rig.put(&[to("a", "0")]);
    drain(&rig, &mut *sink).unwrap();
    let file = paths(&rig)[0].replace("/out/", "");
    // Alone, among others, and in a bucket that is open by then.
    rig.put(&[to(&file, "bad")]);
    drain(&rig, &mut *sink).unwrap();
    let below = format!("{file}/b");
    rig.put(&[
        to("..", "bad"),
        to(&below, "bad"),
        to("a", "1"),
        to(&file, "bad"),
    ]);
    rig.put(&[to("b", "2")]);
    finish(&rig, &mut *sink).unwrap();
    let expected = ["/out/a/FlumeData.N: 0 1", "/out/b/FlumeData.N: 2"];
    assert_eq!(listing(&rig), expected);
    let letters = rig.dead_letters.take().unwrap().take(100).unwrap();
    assert_eq!(
        Vec::from_iter(letters.iter().map(|it| it.body)),
        [b"bad"; 4]
    );
    assert!(reasons(&rig)[0].contains("Not a directory"));
    let cursors = rig.channel.chain().unwrap().cursors("").unwrap();
    assert_eq!(
        Vec::from_iter(cursors.iter().map(|it| it.0)),
        ["sink/k1/number"]
    );
}

#[test]
fn a_bucket_that_was_refused_gets_a_whole_file_once_it_can() {
    use penstock::disk::Disk;
    let rig = Rig::new();
    rig.disk.write_file("/out/a", b"in the way").unwrap();
    let mut sink = hdfs(&rig, "hdfs.fileType = SequenceFile");
    rig.put(&[to("a", "refused")]);
    drain(&rig, &mut *sink).unwrap();
    rig.disk.remove(Path::new("/out/a")).unwrap();
    for body in ["1", "2"] {
        rig.put(&[to("a", body)]);
        drain(&rig, &mut *sink).unwrap();
    }
    finish(&rig, &mut *sink).unwrap();
    assert_eq!(listing(&rig), ["/out/a/FlumeData.N: 1 2"]);
    assert_eq!(reasons(&rig).len(), 1);
}

#[test]
fn a_path_that_fails_whatever_the_headers_is_an_outage() {
    for (in_the_way, keys) in [("/out", ""), ("/out/a", "hdfs.path = file:///out/a/b")] {
        let rig = Rig::new();
        rig.disk.write_file(in_the_way, b"").unwrap();
        rig.put(&[to("a", "1"), to("b", "2")]);
        drain(&rig, &mut *hdfs(&rig, keys)).unwrap_err();
        assert_eq!((rig.channel.stats().events, reasons(&rig).len()), (2, 0));
    }
}

#[test]
fn a_denied_bucket_goes_to_dead_letters_only_once_another_is_allowed() {
    let rig = Rig::new();
    let is_denied = |op, path: &Path| op == Op::Create && path.starts_with("/out/b");
    (rig.disk).inject(move |op, path| is_denied(op, path).then_some(Fault::Denied));
    let mut sink = hdfs(&rig, "");
    rig.put(&[to("b", "1")]);
    drain(&rig, &mut *sink).unwrap_err();
    assert!(reasons(&rig).is_empty());
    for event in [to("a", "2"), to("b", "3"), to("a", "4")] {
        rig.put(&[event]);
        drain(&rig, &mut *sink).unwrap();
    }
    finish(&rig, &mut *sink).unwrap();
    assert_eq!(listing(&rig), ["/out/a/FlumeData.N: 2 4"]);
    assert_eq!(reasons(&rig).len(), 2);
}

#[test]
fn an_io_error_in_one_bucket_adds_no_copies_to_the_others() {
    for broken in [Op::Create, Op::Write, Op::Sync] {
        let rig = Rig::new();
        let mut sink = hdfs(&rig, "");
        rig.put(&[to("a", "0")]);
        drain(&rig, &mut *sink).unwrap();
        rig.put(&[to("a", "1"), to("b", "2"), to("a", "3")]);
        rig.disk.inject(move |op, path| {
            (op == broken && path.starts_with("/out/b")).then_some(Fault::Io)
        });
        for _ in 0..50 {
            let error = drain(&rig, &mut *sink).unwrap_err();
            assert!(format!("{error:#}").contains("/out/b/"), "{error:#}");
            sink.recover().unwrap();
            assert_eq!(listing(&rig), ["/out/a/FlumeData.N: 0"]);
        }
        rig.disk.heal();
        finish(&rig, &mut *sink).unwrap();
        let expected = [
            "/out/a/FlumeData.N: 0",
            "/out/a/FlumeData.N: 1 3",
            "/out/b/FlumeData.N: 2",
        ];
        assert_eq!(listing(&rig), expected);
    }
}

#[test]
fn a_file_that_cannot_be_renamed_holds_nothing_up_and_is_tried_again() {
    let rig = Rig::new();
    let is_stuck = |op, path: &Path| op == Op::Rename && path.starts_with("/out/a");
    rig.disk
        .inject(move |op, path| is_stuck(op, path).then_some(Fault::Io));
    let mut sink = hdfs(&rig, "hdfs.rollCount = 1 \n hdfs.retryInterval = 1");
    for event in [to("a", "1"), to("b", "2")] {
        rig.put(&[event]);
        drain(&rig, &mut *sink).unwrap();
    }
    assert_eq!(
        listing(&rig),
        ["/out/a/FlumeData.N.tmp: 1", "/out/b/FlumeData.N: 2"]
    );
    rig.disk.heal();
    wait_for("the rename", || {
        drain(&rig, &mut *sink).unwrap();
        listing(&rig)[0] == "/out/a/FlumeData.N: 1"
    });
}

#[test]
fn events_wait_while_more_files_than_may_be_open_cannot_be_renamed() {
    let rig = Rig::new();
    let is_stuck = |op, path: &Path| op == Op::Rename && path.starts_with("/out");
    rig.disk
        .inject(move |op, path| is_stuck(op, path).then_some(Fault::Io));
    let mut sink = hdfs(&rig, "hdfs.rollCount = 1 \n hdfs.maxOpenFiles = 2");
    rig.put(&["1", "2", "3"].map(|body| to("a", body)));
    let error = drain(&rig, &mut *sink).unwrap_err();
    assert!(error.to_string().contains("3 files cannot be finished"));
    rig.put(&[to("a", "4")]);
    drain(&rig, &mut *sink).unwrap_err();
    assert_eq!(paths(&rig).len(), 3);
    rig.disk.heal();
    (0..2).find_map(|_| finish(&rig, &mut *sink).ok()).unwrap();
    let expected = [1, 2, 3, 4].map(|n| format!("/out/a/FlumeData.N: {n}"));
    assert_eq!(listing(&rig), expected);
}

#[test]
fn a_final_name_that_someone_took_meanwhile_is_not_replaced() {
    let rig = Rig::new();
    let mut sink = hdfs(&rig, "");
    rig.put(&[to("a", "ours")]);
    drain(&rig, &mut *sink).unwrap();
    let taken = paths(&rig)[0].replace(".tmp", "");
    rig.disk.write_file(taken, b"theirs\n").unwrap();
    finish(&rig, &mut *sink).unwrap();
    let listing = listing(&rig);
    assert_eq!(listing[0], "/out/a/FlumeData.N: theirs");
    assert!(listing[1].starts_with("/out/a/FlumeData.N-") && listing[1].ends_with(": ours"));
}

#[test]
fn a_deleted_file_swallows_no_later_event() {
    use penstock::disk::Disk;
    let rig = Rig::new();
    let mut sink = hdfs(&rig, "hdfs.fileType = SequenceFile");
    rig.put(&[to("a", "one")]);
    drain(&rig, &mut *sink).unwrap();
    rig.disk.remove(Path::new(&paths(&rig)[0])).unwrap();
    rig.put(&[to("a", "two")]);
    finish(&rig, &mut *sink).unwrap();
    assert_eq!(listing(&rig), ["/out/a/FlumeData.N: two"]);
}

#[test]
fn a_file_that_was_moved_away_in_use_is_completed_where_it_is() {
    use penstock::disk::Disk;
    for later in [&[][..], &[to("a", "two")]] {
        let rig = Rig::new();
        let mut sink = hdfs(
            &rig,
            "hdfs.fileType = CompressedStream \n hdfs.codeC = lzop",
        );
        rig.put(&[to("a", "one")]);
        drain(&rig, &mut *sink).unwrap();
        let (from, moved) = (paths(&rig).remove(0), Path::new("/out/a/0.lzo"));
        rig.disk.rename_new(Path::new(&from), moved).unwrap();
        rig.put(later);
        finish(&rig, &mut *sink).unwrap();
        let expected = ["/out/a/0.lzo: one", "/out/a/FlumeData.N.lzo: two"];
        assert_eq!(listing(&rig), expected[..=later.len()]);
    }
}

#[test]
fn names_stay_in_order_among_those_of_another_agent() {
    let rig = Rig::new();
    let mut sink = hdfs(&rig, "hdfs.rollCount = 1");
    let bodies: Vec<_> = (0..50).map(|n| n.to_string()).collect();
    let events: Vec<_> = bodies.iter().map(|body| to("a", body)).collect();
    rig.put(&events[..1]);
    drain(&rig, &mut *sink).unwrap();
    let first: u64 = paths(&rig)[0].rsplit('.').next().unwrap().parse().unwrap();
    for number in (first + 1..first + 5000).step_by(10) {
        let path = format!("/out/a/FlumeData.{number}");
        rig.disk.write_file(path, b"theirs\n").unwrap();
    }
    rig.put(&events[1..]);
    finish(&rig, &mut *sink).unwrap();
    let paths = paths(&rig);
    let found = paths.iter().flat_map(|path| super::rig::bodies(&rig, path));
    assert_eq!(
        found.filter(|it| it != "theirs").collect::<Vec<_>>(),
        bodies
    );
}
