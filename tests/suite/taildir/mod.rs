//! The `TAILDIR` source: lines, groups, fairness and the position file.

mod archives;
mod copies;
#[cfg(feature = "net")]
mod losses;
mod multiline;
mod places;
pub mod rotation;
mod state;
mod zeros;

use std::fs;
use std::os::unix::fs::MetadataExt;

use penstock::internal::component::Activity;
use serde_json::{Value, json};

use crate::source_rig::{Rig, gbk, numbered, pipeline, text, utf16le};
use crate::support::{PENSTOCK, Process, Sandbox};

/// Polling is so rare here that only the file system's announcements can explain a prompt event.
pub fn tail(pattern: &str, keys: &str) -> Rig {
    Rig::new(&format!(
        "type = TAILDIR\npositionFile = @/state/position.json\nfilegroups = g\n\
         filegroups.g = @/in/{pattern}\npollDelay = 600000\n{keys}"
    ))
}

/// Expects the source to send `expected` in all, and no more after a restart.
#[track_caller]
fn sends_only(rig: &mut Rig, expected: &str) {
    rig.expect(expected.lines().count());
    rig.stop();
    rig.settle();
    assert_eq!(text(&rig.bodies()), expected);
}

const POSITION_FILE: &str = "../state/position.json";

fn positions(rig: &Rig) -> Value {
    serde_json::from_slice(&fs::read(rig.path(POSITION_FILE)).unwrap()).unwrap()
}

fn entry(rig: &Rig, name: &str, pos: u64) -> Value {
    let inode = fs::metadata(rig.path(name)).unwrap().ino();
    json!({"inode": inode, "pos": pos, "file": rig.path(name)})
}

#[test]
fn a_line_half_written_at_a_restart_arrives_whole() {
    let mut rig = tail("app.log", "");
    rig.write("app.log", "one\ntw");
    rig.expect(1);
    rig.stop();
    rig.append("app.log", "o\r");
    rig.settle();
    rig.kill();
    rig.append("app.log", "\nthree\n");
    rig.expect(3);
    assert_eq!(rig.bodies(), ["one", "two", "three"]);
}

#[test]
fn an_idle_source_is_woken_by_a_write_and_by_a_new_file() {
    let mut rig = tail(".*[.]log", "writePosInterval = 600000");
    rig.write("a.log", "");
    let is_asleep =
        |_: &Rig, activity| matches!(activity, Activity::Idle(Some(wait)) if wait.as_secs() > 100);
    for (count, name) in [(1, "a.log"), (2, "b.log")] {
        rig.run_until(is_asleep);
        rig.sleep_through(|rig| rig.write(name, "line\n"));
        rig.expect(count);
    }
}

#[test]
fn lines_written_while_the_modification_time_stands_still_arrive() {
    let mut rig = tail("app.log", "pollDelay = 5");
    // Writes through a name in another directory are not announced, so polling must find them.
    rig.write("../elsewhere.log", "one\n");
    fs::hard_link(rig.path("../elsewhere.log"), rig.path("app.log")).unwrap();
    let file = fs::File::open(rig.path("app.log")).unwrap();
    let time = file.metadata().unwrap().modified().unwrap();
    rig.expect(1);
    rig.append("../elsewhere.log", "two\n");
    file.set_modified(time).unwrap();
    rig.expect(2);
    assert_eq!(rig.bodies(), ["one", "two"]);
}

#[test]
fn a_last_line_without_an_end_is_held_until_its_file_is_retired() {
    let mut rig = tail("app.log", "");
    rig.write("app.log", "one\nunfinished");
    rig.expect(1);
    assert_eq!(rig.bodies(), ["one"]);
    rig.rename("app.log", "app.log.1");
    rig.expect(2);
    rig.stop();
    rig.settle();
    assert_eq!(rig.bodies(), ["one", "unfinished"]);
}

#[test]
fn a_last_line_without_an_end_is_sent_once_when_its_timer_expires() {
    let mut rig = tail("app.log", "partialLineTimeout = 20");
    rig.write("app.log", "unfinished");
    rig.expect(1);
    rig.kill();
    rig.append("app.log", "\r\nnext\n");
    rig.expect(2);
    assert_eq!(rig.bodies(), ["unfinished", "next"]);
}

#[test]
fn utf16_gbk_and_invalid_utf8_arrive_once_across_a_restart() {
    let lines = "第一\r\n第二 ਊ\r\n";
    let decoded = ["第一".as_bytes().to_vec(), "第二 ਊ".into()];
    let gb = encoding_rs::GB18030.encode(lines).0.to_vec();
    for (keys, content, expected) in [
        ("inputCharset = UTF-16", utf16le(lines), decoded.clone()),
        ("inputCharset = GBK", gb, decoded),
        ("", gbk("第一\n第二\n"), [gbk("第一"), gbk("第二")]),
        (
            "",
            b"\xff\x80\n\xc3(\n".to_vec(),
            [b"\xff\x80".to_vec(), b"\xc3(".to_vec()],
        ),
    ] {
        // A restart at every byte.
        let mut rig = tail("app.log", keys);
        rig.write("app.log", "");
        for byte in content {
            rig.append("app.log", [byte]);
            rig.settle();
            rig.kill();
        }
        let bodies: Vec<_> = rig.events.iter().map(|event| event.body.clone()).collect();
        assert_eq!(bodies, expected, "{keys}");
    }
}

#[test]
fn a_flooding_file_does_not_starve_a_quiet_one_or_hold_up_the_stop() {
    let mut rig = tail(".*", "");
    rig.write("flood", "flood\n".repeat(500_000));
    rig.write("quiet", "");
    rig.run_until(|rig, _| !rig.events.is_empty());
    let before = rig.events.len();
    rig.append("quiet", "quiet\n");
    rig.run_until(|rig, _| rig.events.iter().any(|event| event.body == b"quiet"));
    rig.stop();
    assert!(
        rig.events.len() - before < 10_000,
        "{}",
        rig.events.len() - before
    );
}

#[test]
fn a_stack_trace_written_in_pieces_over_a_restart_in_a_new_directory_is_one_event() {
    let keys = "multiline.pattern = ^\\\\d\nmultiline.timeout = 600000\nmultiline.maxBytes = 60";
    let mut rig = tail("*/logs/.*[.]log", keys);
    let log = "web/logs/app.log";
    rig.settle();
    rig.write(log, "1 start\n2 failed\n\tat a(");
    rig.run_until(|rig, _| rig.events.len() == 1);
    rig.stop();
    rig.append(log, "A.java)\n\tat b\n3 long\n");
    rig.append(log, format!("\t{}\n", "x".repeat(29)).repeat(2));
    rig.run_until(|rig, _| rig.events.len() == 3);
    rig.stop();
    rig.config += "\nmultiline.timeout = 20";
    rig.expect(4);
    let frame = format!("\t{}", "x".repeat(29));
    let capped = format!("3 long\n{frame}");
    assert_eq!(
        rig.bodies(),
        [
            "1 start",
            "2 failed\n\tat a(A.java)\n\tat b",
            &capped,
            &frame
        ]
    );
}

#[test]
fn events_carry_their_groups_headers_their_file_and_their_offset() {
    let keys = "filegroups = g h\nfilegroups.h = @/in/b.*\nheaders.g.a.b = 1\nheaders.h.topic = 2\n\
                fileHeader = true\nfileHeaderKey = path\nbyteOffsetHeader = true";
    let mut rig = tail("a.log", keys);
    rig.write("a.log", "one\r\ntwo\n");
    rig.write("b.log", "three\n");
    rig.expect(3);
    let headers = |index: usize| rig.events[index].headers.view().iter().collect::<Vec<_>>();
    let (a, b) = (rig.path("a.log"), rig.path("b.log"));
    assert_eq!(
        headers(1),
        [
            ("a.b", "1"),
            ("path", a.to_str().unwrap()),
            ("byteoffset", "5")
        ]
    );
    assert_eq!(
        headers(2),
        [
            ("topic", "2"),
            ("path", b.to_str().unwrap()),
            ("byteoffset", "0")
        ]
    );
}

#[test]
fn a_file_with_two_names_is_read_once_and_a_link_is_followed_promptly() {
    let mut rig = tail(".*", "");
    rig.write("../real.log", "one\n");
    for name in ["a", "b"] {
        std::os::unix::fs::symlink(rig.path("../real.log"), rig.path(name)).unwrap();
    }
    rig.expect(1);
    rig.append("../real.log", "two\n");
    rig.expect(2);
    assert_eq!(rig.bodies(), ["one", "two"]);
}

#[test]
fn skipping_to_the_end_applies_only_at_the_first_start() {
    let mut rig = tail(".*", "skipToEnd = true");
    rig.write("a", "old\nbeing wri");
    rig.settle();
    rig.kill();
    rig.append("a", "tten\n");
    rig.write("b", "made while stopped\n");
    fs::remove_file(rig.path(POSITION_FILE)).unwrap();
    rig.expect(2);
    assert_eq!(rig.bodies(), ["being written", "made while stopped"]);
}

#[test]
fn flumes_position_file_is_taken_over_and_kept_up_to_date() {
    let mut rig = tail(".*", "");
    rig.write("a=.log", "sent\nnew\n");
    rig.write("b.log", "all of it\n");
    // Gson escapes `=`, and Flume can be killed in the middle of writing.
    let flumes = format!("[{},{{\"inode\":1", entry(&rig, "a=.log", 5)).replace('=', "\\u003d");
    rig.write(POSITION_FILE, flumes);
    rig.expect(2);
    rig.stop();
    assert_eq!(rig.bodies(), ["new", "all of it"]);
    assert_eq!(
        positions(&rig),
        json!([entry(&rig, "a=.log", 9), entry(&rig, "b.log", 10)])
    );
}

#[test]
fn only_positions_that_an_operator_changed_override_the_cursors() {
    let mut rig = tail(".*", "writePosInterval = 600000");
    rig.write("a", "a1\n");
    rig.write("b", "b1\n");
    rig.expect(2);
    rig.kill();
    assert_eq!(
        positions(&rig),
        json!([entry(&rig, "a", 0), entry(&rig, "b", 0)])
    );
    rig.append("a", "a2\n");
    rig.expect(3);
    rig.kill();

    let mut edited = positions(&rig);
    edited[1]["pos"] = json!(0);
    rig.write(POSITION_FILE, format!("\u{feff}{edited:#}\r\n"));
    rig.expect(4);
    rig.kill();
    rig.settle();
    rig.stop();
    fs::remove_file(rig.path(POSITION_FILE)).unwrap();
    rig.settle();
    assert_eq!(rig.bodies(), ["a1", "b1", "a2", "b1"]);
    // One is the group's.
    assert_eq!(rig.cursors(), 3);
}

#[test]
fn a_source_without_cursors_does_not_go_on_from_the_exports_of_another() {
    let mut rig = tail("a", "");
    rig.write("a", "one\n");
    rig.expect(1);
    rig.stop();
    rig.channel = penstock::MemoryChannel::new(Default::default()).into();
    rig.append("a", "two\n");
    rig.expect(3);
    assert_eq!(rig.bodies(), ["one", "one", "two"]);
}

#[test]
fn a_shell_pattern_for_the_file_name_is_refused_with_the_java_one() {
    let error = tail("*.log", "").try_start().unwrap_err().to_string();
    assert!(
        error.contains("filegroups.g") && error.contains(".*[.]log"),
        "{error}"
    );
}

#[test]
fn far_more_files_than_descriptors_are_tailed() {
    let sandbox = Sandbox::new(&["in", "out"]);
    let keys = "type = taildir\nfilegroups = g\nfilegroups.g = in/.*";
    sandbox.write("agent.conf", pipeline(keys));
    let mut expected = Vec::new();
    for round in 1..=2 {
        for number in 0..1000 {
            let lines = numbered(&format!("file {number} line"), 0..round);
            sandbox.write(format!("in/{number}.log"), text(&lines));
            expected.extend(lines.last().cloned());
        }
        let mut command = sandbox.command("sh", "-c");
        command.args([
            "ulimit -n 100 && exec \"$0\" agent -f agent.conf --until-idle",
            PENSTOCK,
        ]);
        Process::start(&mut command)
            .wait()
            .exited(0)
            .never_says("WARN");
    }
    let output = sandbox.output("out");
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort();
    expected.sort();
    assert_eq!(lines, expected);
}
