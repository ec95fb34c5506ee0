//! Where logs and their rotated files are found: globs, links and other directories.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use super::rotation::{compress, lines, survives};
use super::{sends_only, tail};
use crate::source_rig::{Rig, gzip};

fn with_globs(keys: &str) -> Rig {
    Rig::new(&format!(
        "type = TAILDIR\npositionFile = @/position.json\n{keys}"
    ))
}

#[test]
fn a_glob_matches_as_in_a_shell() {
    let names = "a.log a.logs ab.log .hidden.log b.txt sub/c.log sub/deep/d.log";
    for (paths, expected) in [
        ("@/in/*.log", "a.log ab.log"),
        ("@/in/?.log, @/in/[a-c].txt", "a.log b.txt"),
        ("@/in/*/*.log", "sub/c.log"),
        ("@/in/**/?.log", "a.log sub/c.log sub/deep/d.log"),
        ("@/in/a.log, @/in/a*.log", "a.log ab.log"),
    ] {
        let mut rig = with_globs(&format!("paths = {paths}"));
        for name in names.split(' ') {
            rig.write(name, format!("{name}\n"));
        }
        rig.settle();
        let mut sent = rig.bodies();
        sent.sort();
        assert_eq!(sent.join(" "), expected, "{paths}");
    }
}

#[test]
fn a_glob_with_a_name_has_headers() {
    let mut rig = with_globs("paths.web = @/in/*.log\nheaders.web.topic = access");
    rig.write("a.log", "one\n");
    rig.expect(1);
    let headers: Vec<_> = rig.events[0].headers.view().iter().collect();
    assert_eq!(headers, [("topic", "access")]);
}

#[test]
fn a_java_pattern_that_was_meant_as_a_glob_is_warned_of() {
    let mut rig = tail("app*.log", "");
    rig.write("app-1.log", "one\n");
    rig.settle();
    assert_eq!((rig.events.len(), rig.count("file warnings")), (0, 1));
}

#[test]
fn the_target_of_a_link_is_followed_through_the_kubelets_rotations() {
    for is_stopped in [false, true] {
        let (mut rig, log) = (tail(".*[.]log", ""), "../pods/web/0.log");
        rig.write(log, lines(0..100));
        symlink(rig.path(log), rig.path("web.log")).unwrap();
        rig.expect(100);
        if is_stopped {
            rig.kill();
        }
        rig.append(log, lines(100..200));
        for round in 2..5 {
            rig.rename(log, &format!("{log}.20270101-12000{round}"));
            rig.write(log, lines(round * 100..round * 100 + 100));
            if round > 2 {
                compress(&rig, &format!("{log}.20270101-12000{}", round - 1));
            }
            if !is_stopped {
                rig.expect(round * 100 + 100);
            }
        }
        sends_only(&mut rig, &lines(0..500));
    }
}

#[test]
fn a_link_that_is_pointed_at_each_days_file_skips_no_day() {
    let mut rig = tail("app[.]log", "");
    for day in 1..=5 {
        let name = format!("app-2027-01-0{day}.log");
        rig.write(&name, lines(day * 100 - 100..day * 100));
        symlink(name, rig.path("link")).unwrap();
        rig.rename("link", "app.log");
        match day {
            1 | 2 => rig.expect(day * 100),
            _ => rig.kill(),
        }
    }
    sends_only(&mut rig, &lines(0..500));
}

#[test]
fn a_log_is_followed_into_a_subdirectory() {
    for dir in ["old", "2027-01", "2027/01/01"] {
        survives(400, |rig| {
            rig.write(format!("{dir}/app.log.1.gz"), gzip(lines(200..300)));
            rig.rename("app.log", &format!("{dir}/app.log.2"));
            rig.write("app.log", lines(300..400));
        });
    }
}

#[test]
fn a_log_is_followed_into_a_directory_elsewhere_if_that_is_named() {
    for (keys, expected, lost_files) in [
        ("rotatedDirs = @/archive", lines(0..300), 0),
        ("", lines(0..100) + &lines(200..300), 1),
    ] {
        let mut rig = tail("app.log", keys);
        rig.write("app.log", lines(0..100));
        rig.expect(100);
        rig.stop();
        rig.write("../archive/app.log.1.gz", gzip(lines(0..200)));
        fs::remove_file(rig.path("app.log")).unwrap();
        rig.write("app.log", lines(200..300));
        rig.settle();
        assert_eq!(rig.count("lost files"), lost_files);
        sends_only(&mut rig, &expected);
    }
}

#[test]
fn the_logs_of_other_programs_nearby_are_not_sent() {
    for first_count in [100, 0] {
        let mut rig = tail("app[.]log", "");
        rig.write("app.log", lines(0..first_count));
        rig.expect(first_count);
        rig.stop();
        for name in "app-2.log app2.log app-error.log staging/app.log staging/app.log.1".split(' ')
        {
            rig.write(name, format!("{name}\n"));
        }
        rig.append("app.log", lines(first_count..200));
        sends_only(&mut rig, &lines(0..200));
        rig.rename("app.log", "app.log.1");
        rig.write("app.log", lines(200..300));
        sends_only(&mut rig, &lines(0..300));
    }
}

#[test]
fn a_log_that_came_and_was_rotated_away_during_a_stop_is_sent() {
    for (rotated, content) in [
        ("b.log.1", lines(100..200).into_bytes()),
        ("app-2027-01-02.log.gz", gzip(lines(100..200))),
    ] {
        let mut rig = with_globs("paths = @/in/*.log");
        rig.write("app-2027-01-01.log", lines(0..100));
        rig.expect(100);
        rig.stop();
        rig.write(rotated, content);
        rig.settle();
        assert_eq!(rig.events.len(), 200, "{rotated}");
        sends_only(&mut rig, &lines(0..200));
    }
}

#[test]
fn files_that_are_only_named_like_rotated_ones_are_not_sent() {
    let mut rig = tail("app[.]log", "");
    rig.write("app.log", lines(0..100));
    rig.expect(100);
    rig.write("../private.txt", "no log\n");
    symlink("../private.txt", rig.path("app.log.1")).unwrap();
    rig.write("app.log.tmp", lines(50..60));
    let mut writer = fs::File::create(rig.path("app.log.4711")).unwrap();
    writer.write_all(b"of another process\n").unwrap();
    rig.append("app.log", lines(100..200));
    sends_only(&mut rig, &lines(0..200));
}

#[test]
fn a_wider_pattern_sends_the_old_files_that_it_adds_and_no_others() {
    let mut rig = with_globs("paths = @/in/app.log");
    rig.write("app.log.1", lines(200..300));
    rig.write("app.log", lines(0..100));
    rig.expect(100);
    rig.rename("app.log.1", "app.log.2");
    rig.rename("app.log", "app.log.1");
    rig.write("app.log", lines(100..200));
    sends_only(&mut rig, &lines(0..200));
    rig.stop();
    rig.config += "\npaths = @/in/*";
    sends_only(&mut rig, &lines(0..300));
}

#[test]
fn a_barely_read_log_is_known_in_its_copy_in_a_subdirectory_of_the_pattern() {
    let mut rig = with_globs("paths = @/in/**");
    rig.write("app.log", lines(0..10));
    rig.expect(10);
    rig.kill();
    rig.write("old/app.log.1", lines(0..100));
    fs::remove_file(rig.path("app.log")).unwrap();
    rig.write("app.log", lines(100..200));
    rig.expect(200);
    assert_eq!(rig.count("lost files"), 0);
    sends_only(&mut rig, &lines(0..200));
}
