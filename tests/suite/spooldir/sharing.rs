//! Several sources, and several users, on one directory.

use std::fs;

use rustix::process::Signal;

use crate::source_rig::{Rig, numbered, pipeline, text};
use crate::spooldir::spool;
use crate::support::{Sandbox, wait_for};

const REFUSAL: &str = "another spooldir source";

/// A source with a channel of its own, on `dir` in the spool directory of `first`.
fn beside(first: &Rig, dir: &str, keys: &str) -> Rig {
    spool(&format!("spoolDir = {}\n{keys}", first.path(dir).display()))
}

#[test]
fn a_second_agent_refuses_to_start_until_the_first_is_gone() {
    let (first, second) = (Sandbox::new(&["in", "out"]), Sandbox::new(&["out"]));
    let config = pipeline(&format!(
        "type = spooldir\nspoolDir = {}",
        first.path("in").display()
    ));
    first.write("agent.conf", &config);
    second.write("agent.conf", &config);
    first.write("in/a", "a\n");
    let agent = first.start("agent -f agent.conf");
    wait_for("the first file", || first.list("in") == ["a.COMPLETED"]);
    let refused = second.run("agent -f agent.conf --until-idle").exited(1);
    refused.says(REFUSAL).says("a directory of its own");

    // The source that a reload replaces is no rival.
    first.write(
        "agent.conf",
        format!("{config}a.sources.r.fileSuffix = ED\n"),
    );
    agent.signal(Signal::HUP);
    agent.wait_for_log("reloaded");
    first.write("in/b", "b\n");
    wait_for("the second file", || first.path("in/bED").exists());

    agent.stop(Signal::KILL);
    fs::remove_file(first.path("in/bED")).unwrap();
    first.write("in/c", "c\n");
    second.run_until_idle(&config);
    assert_eq!(second.output("out"), "c\n");
}

#[test]
fn only_sources_that_would_take_the_same_files_exclude_each_other() {
    let noting = "trackingPolicy = tracker_dir";
    let elsewhere = "trackingPolicy = tracker_dir\ntrackerDir = @/notes";
    let (logs, csvs) = ("includePattern = .*log", "includePattern = .*csv");
    for (one, other, events) in [
        ("", "deletePolicy = immediate", None),
        ("", logs, None),
        (logs, logs, None),
        (noting, noting, None),
        ("", elsewhere, None),
        (logs, csvs, Some(1)),
        (noting, elsewhere, Some(2)),
    ] {
        for (one, other) in [(one, other), (other, one)] {
            let mut first = spool(one);
            first.settle();
            let mut second = beside(&first, "", other);
            first.write("a.log", "a\n");
            first.write("b.csv", "b\n");
            let started = second.try_start().and_then(|()| second.poll());
            let Some(events) = events else {
                assert!(
                    started.unwrap_err().to_string().contains(REFUSAL),
                    "{one}, {other}"
                );
                assert!(!second.drain());
                continue;
            };
            for rig in [&mut first, &mut second] {
                rig.expect(events);
                assert_eq!((rig.events.len(), rig.count("file warnings")), (events, 0));
            }
        }
    }
}

#[test]
fn a_file_that_two_sources_find_goes_to_one_of_them() {
    let lines = numbered("line", 0..1000);
    for (one, dir, other) in [
        ("includePattern = .*log", "", "includePattern = a.*"),
        (
            "recursiveDirectorySearch = true\nignorePattern = x",
            "sub",
            "ignorePattern = y",
        ),
    ] {
        let mut first = spool(&format!("batchSize = 1\n{one}"));
        first.write(first.path(dir).join("a.log"), text(&lines));
        first.poll().unwrap();
        let mut second = beside(&first, dir, other);
        second.settle();
        assert_eq!((second.events.len(), second.count("file warnings")), (0, 1));
        first.expect(lines.len());
        assert_eq!(first.bodies(), lines);
        // The name is free again.
        first.write(first.path(dir).join("a.log"), "again\n");
        second.expect(1);
        assert_eq!(second.bodies(), ["again"]);
    }
}

#[test]
fn a_recursive_source_leaves_a_subdirectory_to_the_source_that_has_it() {
    let mut outer = spool("recursiveDirectorySearch = true");
    fs::create_dir(outer.path("sub")).unwrap();
    let mut inner = beside(&outer, "sub", "");
    inner.settle();
    outer.write("a", "a\n");
    outer.write("sub/b", "b\n");
    outer.expect(1);
    inner.expect(1);
    assert_eq!([outer.bodies(), inner.bodies()], [["a"], ["b"]]);
}

#[test]
#[ignore = "needs root"]
fn another_users_link_gives_only_a_file_that_the_user_could_read() {
    use std::os::unix::fs::{PermissionsExt, lchown, symlink};

    let mut rig = spool("deletePolicy = immediate");
    let set_mode =
        |name, mode| fs::set_permissions(rig.path(name), fs::Permissions::from_mode(mode));
    for (name, mode, link_owner) in [
        ("open", 0o644, 65534),
        ("ours", 0o600, 0),
        ("secret", 0o600, 65534),
    ] {
        let target = format!("../{name}");
        rig.write(&target, format!("{name}\n"));
        symlink(&target, rig.path(name)).unwrap();
        lchown(rig.path(name), Some(link_owner), None).unwrap();
        set_mode(target, mode).unwrap();
    }
    set_mode("..".into(), 0o755).unwrap();
    rig.expect(2);
    assert_eq!(rig.bodies(), ["open", "ours"]);
    assert_eq!(
        (rig.names(), rig.count("file warnings")),
        (vec!["secret".into()], 1)
    );
    assert!(rig.path("../open").exists());
}
