//! Runs of zero bytes, which are holes and no part of any line.

use std::fs;
use std::os::unix::fs::FileExt;

use super::rotation::lines;
use super::{sends_only, tail};
use crate::source_rig::Rig;

/// Writes the lines where they belong in a log of `lines(0..)`.
fn write_in_place(rig: &Rig, numbers: std::ops::Range<usize>) {
    let file = fs::File::options().write(true).open(rig.path("app.log"));
    let offset = lines(0..numbers.start).len() as u64;
    (file
        .unwrap()
        .write_all_at(lines(numbers).as_bytes(), offset))
    .unwrap();
}

/// Zeros in an old file are not waited for.
fn age(rig: &Rig) {
    super::rotation::backdate(rig, "app.log");
}

#[test]
fn zeros_at_the_start_and_between_lines_are_left_out_and_counted() {
    let mut rig = tail("app.log", "");
    let zeros = "\0".repeat(5000);
    rig.write(
        "app.log",
        format!("{zeros}{}{zeros}{}", lines(0..100), lines(100..200)),
    );
    age(&rig);
    rig.expect(200);
    assert_eq!(rig.count("zero bytes skipped"), 10_000);
    rig.kill();
    rig.append("app.log", lines(200..300));
    sends_only(&mut rig, &lines(0..300));
}

#[test]
fn a_line_that_a_power_cut_tore_is_not_joined_to_the_next() {
    let mut rig = tail("app.log", "");
    rig.write("app.log", format!("one\ntw{}three\n", "\0".repeat(4096)));
    age(&rig);
    sends_only(&mut rig, "one\ntw\nthree\n");
}

#[test]
fn a_single_zero_is_part_of_its_line() {
    let mut rig = tail("app.log", "");
    rig.write("app.log", "one\0two\n");
    sends_only(&mut rig, "one\0two\n");
}

#[test]
fn zeros_that_are_filled_in_later_are_waited_for() {
    let mut rig = tail("app.log", "");
    rig.write("app.log", lines(0..100));
    rig.expect(100);
    write_in_place(&rig, 150..200);
    for _ in 0..5 {
        rig.poll().unwrap();
    }
    write_in_place(&rig, 100..150);
    sends_only(&mut rig, &lines(0..200));
}

#[test]
fn a_preallocated_log_is_read_as_it_fills() {
    let mut rig = tail("app.log", "");
    rig.write("app.log", vec![0; 1 << 20]);
    for first in [0, 100, 200] {
        write_in_place(&rig, first..first + 100);
        rig.expect(first + 100);
        if first == 100 {
            rig.kill();
        }
    }
    // A writer that maps its file cuts off the unused part as it rotates.
    write_in_place(&rig, 300..400);
    let file = fs::File::options().write(true).open(rig.path("app.log"));
    file.unwrap().set_len(lines(0..400).len() as u64).unwrap();
    rig.rename("app.log", "app.log.1");
    rig.write("app.log", lines(400..500) + &"\0".repeat(1 << 20));
    sends_only(&mut rig, &lines(0..500));
}
