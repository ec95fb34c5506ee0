//! The real binary on Flume's directories.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::Signal;

use super::logs::Log;
use super::{Case, agent_with, bodies, from_jsonl, numbered};
use crate::support::{Sandbox, wait_for};

const RUN: &str = "agent -f agent.conf --until-idle";

#[test]
fn every_recorded_case_is_delivered_exactly_and_once_after_a_kill() {
    for case in Case::all() {
        // Small segments make the import last.
        let sandbox = case.in_sandbox("maxFileSize = 8192");
        let first = sandbox.start(RUN);
        first.wait_for_log("importing the backlog that Flume left");
        drop(first);
        sandbox.run(RUN).exited(0).says("its files may be deleted");
        if case.name != "encrypted" {
            sandbox.run(RUN).exited(0).never_says("importing");
        }
        case.assert_delivered(from_jsonl(&sandbox.output("out")));
        for (path, bytes) in &case.files {
            assert!(fs::read(sandbox.path(path)).unwrap() == *bytes, "{path:?}");
        }
    }
}

#[test]
fn an_import_that_is_killed_or_stopped_again_and_again_goes_on_where_it_was() {
    let (sandbox, mut log) = (Sandbox::new(&["out"]), Log::new(1, 1000));
    let events = numbered(0..40_000);
    log.put_all(&events);
    log.save("data", |path, bytes| sandbox.write(path, bytes));
    let keys = "type = file \n dataDirs = data \n maxFileSize = 8192";
    sandbox.write("agent.conf", agent_with(keys));
    let mut resumed = 0;
    for (files, signal) in [(12, Signal::KILL), (24, Signal::TERM), (36, Signal::INT)] {
        let agent = sandbox.start("agent -f agent.conf");
        agent.wait_for_log("Flume");
        let has_ended = || agent.log().contains("imported");
        wait_for("segments", || {
            sandbox.list("data").len() >= files || has_ended()
        });
        let outcome = agent.stop(signal);
        assert_eq!(outcome.code, (signal != Signal::KILL).then_some(0));
        resumed += usize::from(outcome.stderr.contains("going on with the import"));
    }
    sandbox.run(RUN).exited(0);
    assert!(resumed > 0);
    assert!(bodies(from_jsonl(&sandbox.output("out"))) == events);
}

#[test]
fn a_channel_that_a_reload_adds_imports_more_than_its_capacity_and_its_source_waits() {
    let case = Case::named("clean-backlog");
    let sandbox = case.in_sandbox("capacity = 20 \n transactionCapacity = 10");
    let imports = fs::read_to_string(sandbox.path("agent.conf")).unwrap();
    let other =
        "a1.channels.c0.type = memory \n a1.sinks.k0.type = null \n a1.sinks.k0.channel = c0";
    let first = format!("a1.channels = c0 \n a1.sinks = k0 \n {other}\n");
    let both = imports.replace("= c1 \n a1.sinks = k1", "= c0 c1 \n a1.sinks = k0 k1")
        + "\n a1.sources = r1 \n a1.sources.r1.channels = c1 \n a1.sources.r1.type = spooldir
           a1.sources.r1.spoolDir = in \n"
        + other
        + "\n";
    sandbox.write("in/new.log", "new\n");
    sandbox.write("agent.conf", first);
    let agent = sandbox.start("agent -f agent.conf --no-reload-conf");
    agent.wait_for_log("agent a1 started");
    sandbox.write("agent.conf", both);
    agent.signal(Signal::HUP);
    agent.wait_for_log("reloaded: added channel c1");
    wait_for("the new line", || sandbox.output("out").contains("\"new\""));
    let outcome = agent.stop(Signal::TERM).exited(0);
    assert_eq!(outcome.stderr.matches("imported 220 events").count(), 1);
    let mut delivered = from_jsonl(&sandbox.output("out"));
    assert_eq!(delivered.pop().unwrap().body, b"new");
    case.assert_delivered(delivered);
}

/// `clean-backlog` in Flume's default directories, and an agent with `keys` for its channel.
fn in_default_dirs(keys: &str) -> (Case, Sandbox) {
    let (case, sandbox) = (Case::named("clean-backlog"), Sandbox::new(&["out"]));
    for (path, bytes) in &case.files {
        sandbox.write(
            format!("home/.flume/file-channel/{}", path.display()),
            bytes,
        );
    }
    sandbox.write("agent.conf", agent_with(keys));
    (case, sandbox)
}

#[test]
fn flumes_default_directories_go_to_one_channel_only() {
    for kind in ["file", "spillablememory"] {
        let (case, sandbox) = in_default_dirs(&format!("type = {kind}"));
        sandbox.run(RUN).exited(0).says("imported 220 events");
        sandbox.run(RUN).exited(0).says("may be deleted");
        let other = format!("{RUN} --state-dir other");
        sandbox
            .run(&other)
            .exited(0)
            .says("are left to the channel");
        case.assert_delivered(from_jsonl(&sandbox.output("out")));
    }
}

#[test]
fn status_says_that_the_default_directories_are_yet_to_be_imported_by_their_channel() {
    const NOTE: &str = "has yet to import Flume's logs";
    let (_, sandbox) = in_default_dirs("type = file");
    let status = |state: &str| sandbox.run(&format!("status -f agent.conf --state-dir {state}"));
    status("own").says(NOTE);
    let left = sandbox.list("home/.flume/file-channel");
    assert_eq!(left, ["checkpoint", "data"], "looking claims nothing");
    sandbox.run(&format!("{RUN} --state-dir own")).exited(0);
    status("own").never_says(NOTE);

    let mut log = Log::new(9, 1 << 60);
    log.put_all(&numbered(0..5));
    log.save("home/.flume/file-channel/data", |path, bytes| {
        sandbox.write(path, bytes)
    });
    status("own").says(NOTE);
    status("other").never_says("Flume");
}

#[test]
fn flumes_user_home_says_where_its_channel_and_its_positions_are() {
    let (case, sandbox) = in_default_dirs("type = file");
    fs::rename(sandbox.path("home"), sandbox.path("flume")).unwrap();
    sandbox.write("app.log", "read by Flume\nnew\n");
    let file = sandbox.path("app.log");
    let position =
        serde_json::json!([{"inode": file.metadata().unwrap().ino(), "pos": 14, "file": file}]);
    sandbox.write("flume/.flume/taildir_position.json", position.to_string());
    let source = format!(
        "\n a1.sources = r1 \n a1.sources.r1.channels = c1 \n a1.sources.r1.type = TAILDIR
         a1.sources.r1.filegroups = g \n a1.sources.r1.filegroups.g = {}",
        file.display()
    );
    sandbox.write("agent.conf", agent_with("type = file") + &source);
    sandbox.run(&format!("{RUN} -Duser.home=flume")).exited(0);
    let mut delivered = from_jsonl(&sandbox.output("out"));
    assert_eq!(delivered.pop().unwrap().body, b"new");
    case.assert_delivered(delivered);
}

fn two_channels_without_directories() -> String {
    agent_with("type = file").replace("= c1 \n a1.sinks = k1", "= c1 c2 \n a1.sinks = k1 k2")
        + "\n a1.channels.c2.type = file \n a1.sinks.k2.type = null \n a1.sinks.k2.channel = c2\n"
}

#[test]
fn the_default_directories_stay_with_their_channel_when_another_is_added_or_names_them() {
    let (case, sandbox) = in_default_dirs("type = file");
    sandbox.run(RUN).exited(0).says("imported 220 events");
    sandbox
        .run_until_idle(two_channels_without_directories())
        .says("c1: Flume's backlog is imported")
        .never_says("could be those");
    let named = agent_with("type = file \n dataDirs = home/.flume/file-channel/data");
    sandbox
        .run_until_idle(named)
        .says("are left to the channel");
    case.assert_delivered(from_jsonl(&sandbox.output("out")));
}

#[test]
fn a_checkpoint_whose_logs_are_in_another_users_home_keeps_the_agent_from_starting() {
    let (case, sandbox) = in_default_dirs("type = file \n checkpointDir = checkpoint");
    let checkpoint = sandbox.path("home/.flume/file-channel/checkpoint");
    fs::rename(checkpoint, sandbox.path("checkpoint")).unwrap();
    fs::rename(sandbox.path("home"), sandbox.path("flume")).unwrap();
    sandbox.run(RUN).exited(1).says("its logs are not in");
    sandbox.run(&format!("{RUN} -Duser.home=flume")).exited(0);
    case.assert_delivered(from_jsonl(&sandbox.output("out")));
}

#[test]
fn nobody_guesses_which_of_two_channels_had_the_default_directories() {
    let (case, sandbox) = in_default_dirs("type = file");
    let two = two_channels_without_directories();
    sandbox
        .run_until_idle(&two)
        .says("could be those of any of the channels");
    assert_eq!(sandbox.output("out"), "");
    let named = two + "a1.channels.c1.dataDirs = home/.flume/file-channel/data";
    sandbox
        .run_until_idle(named)
        .never_says("could be those")
        .never_says("c2: import");
    case.assert_delivered(from_jsonl(&sandbox.output("out")));
}

#[test]
fn nothing_is_imported_while_flume_holds_its_lock_or_its_log() {
    const DATA: &str = "home/.flume/file-channel/data";
    let named = format!("type = file \n dataDirs = {DATA}");
    let files = ["in_use.lock", "log-1"];
    for (keys, file) in files
        .map(|file| [("type = file", file), (&named, file)])
        .concat()
    {
        let (case, sandbox) = in_default_dirs(keys);
        let mut options = File::options();
        let path = sandbox.path(DATA).join(file);
        let lock = options.create(true).append(true).open(path).unwrap();
        fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive).unwrap();
        for _ in 0..2 {
            sandbox.run(RUN).exited(1).says("in use by another process");
        }
        drop(lock);
        sandbox.run(RUN).exited(0);
        case.assert_delivered(from_jsonl(&sandbox.output("out")));
    }
}

#[test]
fn encrypted_logs_without_their_key_keep_the_agent_from_starting_and_the_tools_say_so() {
    let sandbox = Case::named("encrypted").in_sandbox("");
    let with_key = fs::read(sandbox.path("agent.conf")).unwrap();
    let without_key = agent_with("type = file \n dataDirs = data");
    sandbox.write("agent.conf", &without_key);
    sandbox
        .run(RUN)
        .exited(1)
        .says("it needs the key \"key-0\"");
    let looks = ["verify data", "dump data --stats", "status -f agent.conf"];
    for look in looks {
        sandbox.run(look).says("not counted here");
    }
    sandbox.run_until_idle(with_key);
    sandbox.write("agent.conf", without_key);
    for look in looks {
        sandbox.run(look).never_says("Flume");
    }
    sandbox.run(looks[2]).never_says("flume-import");
}

#[test]
fn damage_is_logged_and_the_rest_is_delivered() {
    let mut case = Case::named("clean-backlog");
    let spoilt = case.expected.remove(100).body;
    let log = case.file("data/log-1");
    let at = memchr::memmem::find(log, &spoilt).unwrap();
    log[at] ^= 1;
    let sandbox = case.in_sandbox("");
    let verified = sandbox.run("verify data").exited(1);
    verified.says("damaged: 219 readable events, 1 lost");
    let verified = sandbox.run("verify data --format json").exited(1);
    verified.says(r#""lost_events":1,"may_have_lost_more":false"#);
    sandbox.run("dump data").exited(1).says("1 event is lost");
    sandbox
        .run(RUN)
        .exited(0)
        .says("log-1\" is damaged at offsets")
        .says("1 event is lost");
    sandbox
        .run(RUN)
        .exited(0)
        .says("Flume's files were damaged");
    case.assert_delivered(from_jsonl(&sandbox.output("out")));
}

#[test]
fn dump_and_verify_read_flumes_directories_and_leave_them_alone() {
    for case in Case::all() {
        let sandbox = case.in_sandbox("");
        let mut dirs = case.data_dirs().join(",").replace('/', "");
        let first_dir = &case.data_dirs()[0][1..];
        let before = sandbox.list(first_dir);
        if case.name == "encrypted" {
            sandbox.run("verify data").exited(2).says("needs the key");
            dirs += " --key-store test.keystore --key-store-password-file test.password";
        } else {
            let summary = format!("sound: {} readable events, 0 lost", case.expected.len());
            sandbox
                .run(&format!("verify {dirs}"))
                .exited(0)
                .says(&summary);
        }
        let dumped = sandbox
            .run(&format!("dump {dirs} --format jsonl"))
            .exited(0);
        assert_eq!(dumped.stderr, "");
        case.assert_delivered(from_jsonl(&dumped.stdout));
        assert_eq!(sandbox.list(first_dir), before);
    }
}

#[test]
fn the_tools_choose_among_flumes_events_and_read_them_on_request_after_an_import() {
    let sandbox = Case::named("clean-backlog").in_sandbox("");
    sandbox.run(RUN).exited(0);
    assert_eq!(sandbox.run("dump data").exited(0).stdout, "");
    let chosen = sandbox
        .run("dump data --flume --from 10 -n 2")
        .exited(0)
        .stdout;
    assert_eq!(
        chosen.lines().map(|line| &line[..3]).collect::<Vec<_>>(),
        ["10 ", "11 "]
    );
    let chosen = sandbox
        .run("dump data --flume --header n=299")
        .exited(0)
        .stdout;
    assert!(
        chosen.starts_with("219 {") && chosen.lines().count() == 1,
        "{chosen}"
    );
    fs::rename(sandbox.path("checkpoint"), sandbox.path("moved")).unwrap();
    let stats = sandbox
        .run("dump data --stats --flume-checkpoint moved")
        .exited(0);
    stats
        .says("events: 220")
        .says("flume_checkpoint: moved/checkpoint");
    sandbox
        .run("dump out --flume")
        .exited(1)
        .says("no logs of Flume's");
}
