//! `TAILDIR` through every kind of rotation.

use std::fs;
use std::io::Write;

use crate::source_rig::{Rig, gzip, numbered, text};
use crate::taildir::tail;

/// Has `rotate` happen to a log of which 100 lines are sent and 100 more are not: while the source
/// runs and while it is stopped, with and without rotated names in the pattern. In the end the
/// lines up to `total` must each have come once, in order.
pub fn survives(total: usize, rotate: impl Fn(&Rig)) {
    for pattern in ["app.log", "app.*"] {
        for is_stopped in [false, true] {
            let mut rig = tail(pattern, "");
            rig.write("app.log", lines(0..100));
            rig.expect(100);
            if is_stopped {
                rig.kill();
            }
            rig.append("app.log", lines(100..200));
            rotate(&rig);
            rig.expect(total);
            rig.kill();
            rig.append("app.log", lines(total..total + 1));
            rig.expect(total + 1);
            let output = text(&rig.bodies());
            assert!(
                output == lines(0..total + 1),
                "{pattern}, stopped: {is_stopped}\n{output}"
            );
        }
    }
}

pub fn lines(numbers: std::ops::Range<usize>) -> String {
    text(&numbered("this is line", numbers))
}

pub fn copy(rig: &Rig, to: &str) {
    fs::copy(rig.path("app.log"), rig.path(to)).unwrap();
}

pub fn backdate(rig: &Rig, name: &str) {
    let file = fs::File::open(rig.path(name)).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
}

pub fn compress(rig: &Rig, name: &str) {
    let archive = format!("{name}.gz");
    rig.write(&archive, gzip(fs::read(rig.path(name)).unwrap()));
    let time = fs::metadata(rig.path(name)).unwrap().modified().unwrap();
    fs::File::open(rig.path(archive))
        .unwrap()
        .set_modified(time)
        .unwrap();
    fs::remove_file(rig.path(name)).unwrap();
}

#[test]
fn a_renamed_log_is_finished_and_not_sent_again() {
    survives(400, |rig| {
        rig.rename("app.log", "app.log.1");
        rig.append("app.log.1", lines(200..300));
        rig.write("app.log", lines(300..400));
    });
}

#[test]
fn of_a_copied_and_truncated_log_only_the_unread_part_is_sent() {
    survives(600, |rig| {
        copy(rig, "app.log.1");
        rig.write("app.log", lines(200..600));
    });
}

#[test]
fn a_log_that_was_rotated_and_compressed_is_finished_from_the_archive() {
    survives(300, |rig| {
        rig.rename("app.log", "app.log-20270101");
        rig.write("app.log", lines(200..300));
        compress(rig, "app.log-20270101");
    });
    survives(300, |rig| {
        copy(rig, "app.log.1");
        rig.write("app.log", lines(200..300));
        compress(rig, "app.log.1");
    });
}

#[test]
fn a_generation_that_came_and_went_unseen_is_read_in_its_place() {
    survives(400, |rig| {
        rig.rename("app.log", "app.2.log");
        rig.write("app.1.log", lines(200..300));
        rig.write("app.log", lines(300..400));
    });
}

#[test]
fn a_log_that_was_empty_at_the_stop_is_followed_through_rotation() {
    for is_copied in [false, true] {
        let mut rig = tail("app.log", "");
        rig.settle();
        rig.write("app.log", "");
        backdate(&rig, "app.log");
        rig.settle();
        rig.kill();
        rig.append("app.log", "one\n");
        match is_copied {
            true => copy(&rig, "app.log.1"),
            false => rig.rename("app.log", "app.log.1"),
        }
        rig.write("app.log", "two\n");
        rig.expect(2);
        assert_eq!(rig.bodies(), ["one", "two"]);
    }
}

#[test]
fn a_finished_log_is_not_taken_for_a_copy_of_its_empty_successor() {
    let mut rig = tail("app.log", "idleTimeout = 0\npollDelay = 5");
    rig.write("app.log", "one\n");
    rig.expect(1);
    rig.rename("app.log", "app.log.1");
    rig.write("app.log", "");
    backdate(&rig, "app.log");
    rig.append("app.log.1", "two\n");
    rig.expect(2);
    rig.stop();
    rig.append("app.log", "three\n");
    rig.expect(3);
    assert_eq!(rig.bodies(), ["one", "two", "three"]);
}

#[test]
fn old_archives_and_other_logs_outside_the_pattern_stay_unread() {
    let mut rig = tail("app.log", "");
    rig.write("app.log.2", "last week\n");
    backdate(&rig, "app.log.2");
    rig.write("app.log", "one\n");
    rig.expect(1);
    rig.rename("app.log", "app.log.1");
    rig.write("app-secret.log", "secret\n");
    rig.write("app.log", "two\n");
    rig.expect(2);
    assert_eq!(rig.bodies(), ["one", "two"]);
}

#[test]
fn a_copy_that_the_source_has_overtaken_is_not_sent() {
    for (count, is_compressed) in [(3, false), (300, false), (300, true)] {
        let mut rig = tail("app.*", "");
        rig.write("app.log", lines(0..count));
        rig.expect(count);
        copy(&rig, "app.log.1");
        // The source gets further than the copy did.
        rig.append("app.log", lines(count..count + 2));
        rig.run_until(|rig, _| rig.events.len() >= count + 2);
        rig.write("app.log", lines(count + 2..count + 3));
        if is_compressed {
            compress(&rig, "app.log.1");
        }
        rig.expect(count + 3);
        rig.kill();
        rig.settle();
        assert_eq!(text(&rig.bodies()), lines(0..count + 3));
    }
}

#[test]
fn a_log_that_is_compressed_after_it_was_read_is_not_read_again() {
    let mut rig = tail("app.*", "");
    rig.write("app.log.1", lines(0..100));
    rig.expect(100);
    rig.write("app.log.1.gz", gzip(lines(0..100)));
    rig.settle();
    fs::remove_file(rig.path("app.log.1")).unwrap();
    rig.settle();
    rig.rename("app.log.1.gz", "app.log.2.gz");
    rig.write("app.log", lines(100..101));
    rig.expect(101);
    rig.stop();
    rig.settle();
    assert_eq!(text(&rig.bodies()), lines(0..101));
}

#[test]
fn a_longer_log_of_the_same_name_and_inode_is_read_from_its_start() {
    let mut rig = tail("app.log", "");
    let banner = format!("{}\n", "#".repeat(2000));
    let (old, new) = (banner.clone() + &lines(0..10), banner + &lines(10..100));
    rig.write("app.log", &old);
    rig.expect(11);
    rig.stop();
    rig.write("app.log", &new);
    rig.expect(102);
    assert_eq!(text(&rig.bodies()), old + &new);
}

#[test]
fn a_new_log_with_the_same_lines_as_the_deleted_one_is_not_taken_for_it() {
    let mut rig = tail("app.log", "");
    for round in 1..=3 {
        rig.write("app.log", "started\n");
        rig.expect(round);
        fs::remove_file(rig.path("app.log")).unwrap();
    }
    assert_eq!(rig.bodies(), ["started"; 3]);
}

#[test]
fn truncating_and_refilling_between_polls_gives_exactly_the_lines_written() {
    let mut rig = tail("app.log", "");
    rig.write("app.log", lines(0..10));
    rig.expect(10);
    rig.write("app.log", lines(10..110));
    rig.expect(110);
    assert_eq!(text(&rig.bodies()), lines(0..110));
}

#[test]
fn the_hole_left_by_a_writer_that_keeps_its_offset_is_not_sent() {
    let mut rig = tail("app.log", "");
    let mut writer = fs::File::create(rig.path("app.log")).unwrap();
    for round in 1..=3 {
        writer.set_len(0).unwrap();
        writer
            .write_all(lines(round * 100 - 100..round * 100).as_bytes())
            .unwrap();
        rig.expect(round * 100);
    }
    assert_eq!(text(&rig.bodies()), lines(0..300));
}

#[test]
fn a_deleted_log_is_followed_for_as_long_as_its_writer_has_it() {
    let mut rig = tail("app.log", "");
    let mut writer = fs::File::create(rig.path("app.log")).unwrap();
    rig.settle();
    fs::remove_file(rig.path("app.log")).unwrap();
    writer.write_all(b"one\ntw").unwrap();
    rig.expect(1);
    writer.write_all(b"o").unwrap();
    drop(writer);
    rig.expect(2);
    assert_eq!(rig.bodies(), ["one", "two"]);
}

#[test]
fn rotating_and_deleting_keeps_no_descriptor_and_a_bounded_number_of_cursors() {
    let mut rig = tail("app.log", "idleTimeout = 0");
    let dir = rig.path("");
    let descriptors = || {
        let all = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let targets = all.filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.filter(|target| target.starts_with(&dir)).count()
    };
    for round in 0..1100 {
        rig.write("app.log", lines(round..round + 1));
        rig.run_until(|rig, _| rig.events.len() > round);
        rig.rename("app.log", "app.log.1");
        fs::remove_file(rig.path("app.log.1")).unwrap();
        if round % 100 == 0 {
            assert!((1..50).contains(&descriptors()));
        }
    }
    rig.config += "\npollDelay = 5";
    rig.run_until(|_, _| descriptors() == 0);
    rig.stop();
    rig.run_until(|rig, _| rig.cursors() == 1024 + 1);
    assert_eq!(text(&rig.bodies()), lines(0..1100));
}

#[test]
fn rotation_in_a_tight_loop_under_load_repeats_and_loses_nothing() {
    const GENERATIONS: usize = 200;
    for pattern in ["app.log", "app.*"] {
        let mut rig = tail(pattern, "");
        rig.write("app.log", "");
        rig.settle();
        let path = rig.path("app.log");
        let writer = std::thread::spawn(move || {
            for generation in 0..GENERATIONS {
                let mut file = fs::File::options()
                    .create(true)
                    .append(true)
                    .open(&path)
                    .unwrap();
                for number in generation * 50..(generation + 1) * 50 {
                    file.write_all(lines(number..number + 1).as_bytes())
                        .unwrap();
                    if number % 50 == 40 {
                        fs::rename(&path, path.with_added_extension(generation.to_string()))
                            .unwrap();
                    }
                }
            }
        });
        rig.expect(GENERATIONS * 50);
        writer.join().unwrap();
        rig.settle();
        let (mut bodies, mut expected) =
            (rig.bodies(), numbered("this is line", 0..GENERATIONS * 50));
        bodies.sort();
        expected.sort();
        assert!(bodies == expected, "{pattern}: {} events", bodies.len());
    }
}

/// Moves each `app.log.N` and `app.log.N.gz` up by one, as logrotate does.
fn shift(rig: &Rig, generations: usize) {
    for number in (1..=generations).rev() {
        for ending in ["", ".gz"] {
            let name = |number| rig.path(format!("app.log.{number}{ending}"));
            if name(number).exists() {
                fs::rename(name(number), name(number + 1)).unwrap();
            }
        }
    }
}

#[test]
fn any_mixture_of_writes_rotations_and_kills_sends_each_line_once() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let pattern = ["app.log", "app.log.*"][random.usize(..2)];
        let mut rig = tail(pattern, "batchSize = 2");
        let (mut written, mut generations, mut story) = (0, 0, String::new());
        let actions = [b"wwwppkkrrz", b"wwwppkkccz"][random.usize(..2)];
        rig.write("app.log", "");
        rig.settle();
        for _ in 0..25 {
            let action = char::from(*random.choice(actions).unwrap());
            story.push(action);
            if "wrc".contains(action) {
                let count = random.usize(1..200);
                rig.append("app.log", lines(written..written + count));
                written += count;
            }
            match action {
                'p' => drop((rig.poll().unwrap(), rig.drain())),
                'k' => rig.kill(),
                'z' if rig.path("app.log.1").exists() => compress(&rig, "app.log.1"),
                'r' | 'c' => {
                    // Generations are told apart by their times, which are coarse.
                    std::thread::sleep(std::time::Duration::from_millis(5));
                    shift(&rig, generations);
                    generations += 1;
                    match action {
                        'r' => rig.rename("app.log", "app.log.1"),
                        _ => copy(&rig, "app.log.1"),
                    }
                    rig.write("app.log", "");
                    std::thread::sleep(std::time::Duration::from_millis(5));
                }
                _ => {}
            }
        }
        rig.settle();
        let (mut bodies, mut expected) = (rig.bodies(), numbered("this is line", 0..written));
        bodies.sort();
        expected.sort();
        let count = bodies.len();
        assert!(
            bodies == expected,
            "seed {seed}, {pattern}, {story}: {count} of {written}"
        );
    }
}

#[test]
fn another_log_with_a_number_in_its_name_is_not_taken_for_a_rotated_one() {
    let mut rig = tail("app.log", "");
    rig.write("app.log", lines(0..100));
    rig.expect(100);
    rig.rename("app.log", "app.log.1");
    rig.write("app-2.log", "another program's\n");
    rig.write("app.log", lines(100..200));
    rig.expect(200);
    assert_eq!(text(&rig.bodies()), lines(0..200));
}

#[test]
fn another_log_is_not_taken_for_a_copy_of_an_empty_one() {
    let mut rig = tail("app.log", "");
    let mut writer = fs::File::create(rig.path("app-2.log")).unwrap();
    rig.write("app-3.log.1", "rotated\n");
    rig.write("app.log", "");
    rig.settle();
    rig.stop();
    rig.write("app-3.log", "another program's\n");
    writer.write_all(b"a third program's\n").unwrap();
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(1);
    writer.set_modified(later).unwrap();
    rig.settle();
    rig.append("app.log", "mine\n");
    rig.expect(1);
    assert_eq!(rig.bodies(), ["mine"]);
}

#[test]
fn copying_and_renaming_can_alternate_on_one_log() {
    survives(500, |rig| {
        copy(rig, "app.log.2");
        rig.write("app.log", lines(200..300));
        rig.rename("app.log", "app.log.1");
        rig.write("app.log", lines(300..500));
    });
}

#[test]
fn a_rotated_backlog_still_goes_first_after_a_restart() {
    let mut rig = tail("app.*", "");
    rig.write("app.log", lines(0..100));
    rig.expect(100);
    rig.append("app.log", lines(100..30_000));
    rig.rename("app.log", "app.log.1");
    rig.write("app.log", lines(30_000..30_100));
    rig.run_until(|rig, _| rig.events.len() > 100);
    rig.kill();
    assert!(rig.events.len() < 20_000);
    rig.expect(30_100);
    assert!(text(&rig.bodies()) == lines(0..30_100));
}

#[test]
fn a_second_copy_made_while_the_first_is_read_still_goes_before_the_log() {
    for pattern in ["app.log", "app.*"] {
        let mut rig = tail(pattern, "");
        rig.write("app.log", lines(0..100));
        rig.expect(100);
        rig.append("app.log", lines(100..200));
        copy(&rig, "app.log.1");
        rig.write("app.log", lines(200..300));
        let [log, first, second] = ["app.log", "app.log.1", "app.log.2"].map(|name| rig.path(name));
        rig.at_next_batch(move || {
            fs::rename(&first, second).unwrap();
            fs::copy(&log, first).unwrap();
            fs::write(log, lines(300..400)).unwrap();
        });
        rig.expect(400);
        assert_eq!(text(&rig.bodies()), lines(0..400), "{pattern}");
    }
}

#[test]
fn copies_made_in_one_tick_of_the_clock_go_in_the_order_of_their_names() {
    for names in [
        [".11", ".10", ".9"],
        ["-20270109", "-20270110", "-20270111"],
    ] {
        survives(500, |rig| {
            let time = std::time::SystemTime::now() + std::time::Duration::from_secs(1);
            for (name, next) in names.into_iter().zip([200..300, 300..400, 400..500]) {
                let name = format!("app.log{name}");
                copy(rig, &name);
                fs::File::open(rig.path(name))
                    .unwrap()
                    .set_modified(time)
                    .unwrap();
                rig.write("app.log", lines(next));
            }
        });
    }
}
