//! `penstock put` and `penstock take`.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Stdio;

use penstock::FileChannel;

use crate::support::{Outcome, PENSTOCK, Process, Sandbox, wait_for};

fn put(sandbox: &Sandbox, args: &str, input: impl AsRef<[u8]>) -> Outcome {
    sandbox.write("input", input);
    let mut command = sandbox.command(PENSTOCK, &format!("put --minimum-required-space 0 {args}"));
    Process::start(command.stdin(File::open(sandbox.path("input")).unwrap())).wait()
}

fn take(sandbox: &Sandbox, args: &str) -> String {
    sandbox.run(&format!("take {args}")).exited(0).stdout
}

fn lines(count: usize) -> String {
    (0..count).map(|n| format!("line {n}\n")).collect()
}

#[test]
fn lines_come_out_once_and_in_order() {
    let (sandbox, input) = (
        Sandbox::new(&[]),
        lines(50_000) + &"long ".repeat(200_000) + "\n",
    );
    put(&sandbox, "a,b", &input)
        .exited(0)
        .says("stored 50001 events");
    assert_eq!(take(&sandbox, "a,b --count 0"), "");
    let first = take(&sandbox, "a,b --count 12345");
    assert_eq!(first.lines().count(), 12_345);
    assert!(first + &take(&sandbox, "a,b") == input);
    assert_eq!(take(&sandbox, "a,b"), "");
}

#[test]
fn input_as_people_save_it_gives_the_clean_result() {
    let sandbox = Sandbox::new(&[]);
    put(&sandbox, "data", "\u{feff}one\r\n\r\nžluť").exited(0);
    let json = "\u{feff}{\"body\":\"two\"}\r\n\r\n {\"body\": \"three\"}";
    put(&sandbox, "data --format jsonl", json).exited(0);
    assert_eq!(take(&sandbox, "data"), "one\n\nžluť\ntwo\nthree\n");
}

#[test]
fn jsonl_carries_headers_and_any_bytes() {
    let sandbox = Sandbox::new(&[]);
    let input = concat!(
        r#"{"seq":0,"headers":{"z":"1","a":"ž"},"body":"two\nlines"}"#,
        "\n",
        r#"{"seq":1,"headers":{},"body_base64":"/wA="}"#,
        "\n",
    );
    put(&sandbox, "data --format jsonl", input).exited(0);
    assert_eq!(take(&sandbox, "data --format jsonl"), input);
}

#[test]
fn a_bad_line_is_named_and_those_before_it_are_stored() {
    let sandbox = Sandbox::new(&[]);
    let input =
        "{\"body\":\"one\"}\n\n{\"body\":\"two\"}\n{\"bdy\":\"three\"}\n{\"body\":\"four\"}\n";
    put(&sandbox, "data --format jsonl", input)
        .exited(1)
        .says("stored 2 events, then stopped: line 4: unknown field `bdy`");
    assert_eq!(take(&sandbox, "data"), "one\ntwo\n");
}

#[test]
fn there_is_no_capacity_unless_one_is_asked_for() {
    let sandbox = Sandbox::new(&[]);
    put(&sandbox, "data", "\n".repeat(1_000_001)).exited(0);
    put(&sandbox, "data --capacity 1000003", lines(5))
        .exited(1)
        .says("stored 2 events, then stopped: line 3: ");
}

#[test]
fn a_line_is_stored_while_the_input_stays_open() {
    let sandbox = Sandbox::new(&[]);
    let (reader, mut writer) = std::io::pipe().unwrap();
    let mut command = sandbox.command(PENSTOCK, "put data --minimum-required-space 0");
    let putting = Process::start(command.stdin(reader));
    writer.write_all(b"whole\nhalf").unwrap();
    wait_for("the line", || {
        sandbox.run("dump data").stdout.contains("whole")
    });
    assert_eq!(take(&sandbox, "data"), "whole\n");
    drop(putting);
    assert_eq!(take(&sandbox, "data"), "");
}

#[test]
fn take_never_creates_a_channel() {
    let sandbox = Sandbox::new(&["empty"]);
    for dir in ["missing", "empty"] {
        sandbox
            .run(&format!("take {dir}"))
            .exited(1)
            .says("does not hold a channel");
    }
    assert_eq!(sandbox.list("."), ["empty"]);
    assert!(sandbox.list("empty").is_empty());
}

#[test]
fn what_could_not_be_written_stays_in_the_channel() {
    let sandbox = Sandbox::new(&[]);
    put(&sandbox, "data", format!("{:99}\n", "").repeat(5000)).exited(0);
    let held = || {
        FileChannel::open(sandbox.path("data"))
            .unwrap()
            .stats()
            .events
    };

    let mut command = sandbox.command(PENSTOCK, "take data");
    let mut taking = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    taking
        .stdout
        .take()
        .unwrap()
        .read_exact(&mut [0; 100])
        .unwrap();
    let outcome = taking.wait_with_output().unwrap();
    assert_eq!(
        (outcome.status.code(), &outcome.stderr[..]),
        (Some(0), &b""[..])
    );
    assert_eq!(held(), 5000);

    let read_only = File::open(sandbox.path("input")).unwrap();
    let outcome = command.stdout(read_only).output().unwrap();
    assert_eq!(outcome.status.code(), Some(1));
    assert_eq!(held(), 5000);
}
