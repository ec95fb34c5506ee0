//! Files that say the same as another: backups, replacements, banners, and mere likeness.

use std::fs;

use super::rotation::{copy, lines, survives};
use super::{sends_only, tail};
use crate::source_rig::{numbered, text};

#[test]
fn a_backup_of_the_log_is_not_sent() {
    for name in ["app.log.bak", "app.log~", "app.log.1", "app.log.20270101"] {
        survives(300, |rig| {
            copy(rig, name);
            rig.append("app.log", lines(200..300));
        });
    }
}

#[test]
fn of_a_longer_copy_that_replaces_the_log_only_the_new_part_is_sent() {
    survives(300, |rig| {
        rig.write(".app.log.Xy12Ab", lines(0..300));
        rig.rename(".app.log.Xy12Ab", "app.log");
    });
    survives(300, |rig| rig.write("app.log", lines(0..300)));
}

#[test]
fn a_log_that_is_copied_over_in_pieces_is_not_sent_again() {
    let mut rig = tail("app.log", "");
    rig.write("app.log", lines(0..300));
    rig.expect(300);
    rig.write("app.log", "");
    for first in [0, 100, 200, 300] {
        for _ in 0..5 {
            rig.poll().unwrap();
        }
        rig.append("app.log", lines(first..first + 100));
    }
    sends_only(&mut rig, &lines(0..400));
}

#[test]
fn a_shortened_log_goes_on_from_where_it_was_cut() {
    for is_stopped in [false, true] {
        let mut rig = tail("app.log", "");
        rig.write("app.log", lines(0..2000));
        rig.expect(2000);
        if is_stopped {
            rig.stop();
        }
        let file = fs::File::options().write(true).open(rig.path("app.log"));
        file.unwrap().set_len(lines(0..1900).len() as u64).unwrap();
        rig.append("app.log", lines(2000..2200));
        sends_only(&mut rig, &lines(0..2200));
    }
}

#[test]
fn generations_that_start_with_one_long_banner_are_each_sent_whole() {
    for (banner_lines, is_stopped) in [(200, false), (200, true), (3000, false), (3000, true)] {
        let banner = text(&numbered("setting number", 0..banner_lines));
        let mut rig = tail("app.log", "");
        rig.write("app.log", &banner);
        rig.expect(banner_lines);
        if is_stopped {
            rig.kill();
        }
        rig.append("app.log", lines(0..10));
        copy(&rig, "app.log.1");
        let second = banner.clone() + &lines(10..30);
        rig.write("app.log", &second);
        let expected = banner.clone() + &lines(0..10) + &second;
        sends_only(&mut rig, &expected);

        let third = banner.clone() + &lines(30..60);
        rig.rename("app.log.1", "app.log.2");
        rig.rename("app.log", "app.log.1");
        rig.write("app.log", &third);
        sends_only(&mut rig, &(expected + &third));
    }
}

#[test]
fn two_logs_that_say_the_same_are_both_sent() {
    for other in ["b.log", "a-1.log"] {
        let mut rig = tail(".*", "");
        for name in ["a.log", other] {
            rig.write(name, lines(0..2000));
        }
        rig.settle();
        for name in ["a.log", other] {
            rig.append(name, format!("the end of {name}\n"));
        }
        rig.expect(4002);
        let firsts = rig.bodies().into_iter().filter(|it| it == "this is line 0");
        assert_eq!((rig.events.len(), firsts.count()), (4002, 2), "{other}");
    }
}

#[test]
fn generations_that_say_the_same_are_all_sent() {
    for (count, is_stopped) in [(1, false), (1, true), (2000, false), (2000, true)] {
        let mut rig = tail("app.log", "");
        rig.write("app.log", lines(0..count));
        rig.expect(count);
        for generation in 1..=3 {
            if is_stopped {
                rig.kill();
            }
            rig.rename("app.log", &format!("app.log-2027010{generation}"));
            rig.write("app.log", lines(0..count));
            if !is_stopped {
                rig.expect(count * (generation + 1));
            }
        }
        sends_only(&mut rig, &lines(0..count).repeat(4));
    }
}
