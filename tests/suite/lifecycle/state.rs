//! What a start knows of earlier runs, and of other agents.

use std::fs;
use std::io::Write;
use std::net::{TcpStream, UdpSocket};

use penstock::FileChannel;
use rustix::process::Signal;

use super::rig::*;
use crate::support::{Outcome, Sandbox, wait_for};

const MOVED: &str = "a1.channels.c1.dataDirs = moved";
const RENAMED: &str = "a1.channels = c2\na1.channels.c2.type = file\n\
    a1.sources.r1.channels = c2\na1.sinks.k1.channel = c2";
const FULL: &str = "a1.channels.c1.capacity = 100\na1.channels.c1.transactionCapacity = 100";

/// A killed agent whose channel has 300 events.
fn with_backlog(channel: &str) -> Sandbox {
    let live = Live::start(&[NETCAT, SINK_DOWN, channel]);
    live.send(0..300);
    live.agent.stop(Signal::KILL);
    live.sandbox
}

fn run(sandbox: &Sandbox, state: &str, more: &[&str]) -> Outcome {
    sandbox.write("agent.conf", pipeline(more));
    sandbox.run(&format!(
        "agent -f agent.conf --until-idle --state-dir {state}"
    ))
}

/// Does as a refusal says.
fn give_up(refusal: &str) {
    let (_, rest) = refusal.rsplit_once("create the file \"").unwrap();
    fs::write(rest.split('"').next().unwrap(), "").unwrap();
}

fn copy(sandbox: &Sandbox, from: &str, to: &str) {
    let copied = sandbox.command("cp", "-r").args([from, to]).status();
    assert!(copied.unwrap().success());
}

#[test]
fn a_backlog_comes_first_after_its_channel_was_changed_while_stopped() {
    let checkpoints = "a1.channels.c1.checkpointDir = checkpoints";
    for (before, after) in [("", MOVED), ("", MEMORY), (checkpoints, MOVED)] {
        let sandbox = with_backlog(before);
        sandbox.write("in/a.log", numbers(300..400));
        run(&sandbox, "state", &[before, after]).exited(0);
        assert_eq!(sandbox.output("out"), numbers(0..400));
        // Once it is empty, nothing depends on the old directory.
        fs::remove_dir_all(sandbox.path("data")).unwrap();
        run(&sandbox, "state", &[before, after]).exited(0);
    }
}

#[test]
fn a_missing_disk_refuses_the_start_until_it_is_back_or_given_up() {
    for after in ["", MOVED, MEMORY, RENAMED] {
        for is_given_up in [false, true] {
            let sandbox = with_backlog("a1.channels.c1.checkpointDir = checkpoints");
            let more = ["a1.channels.c1.checkpointDir = checkpoints", after];
            fs::rename(sandbox.path("data"), sandbox.path("volume")).unwrap();
            fs::create_dir(sandbox.path("data")).unwrap();
            let refused = run(&sandbox, "state", &more).exited(1);
            assert!(sandbox.list("data").is_empty());
            if is_given_up {
                give_up(&refused.says("mount or restore it").stderr);
                run(&sandbox, "state", &more).exited(0).says("are given up");
                run(&sandbox, "state", &more)
                    .exited(0)
                    .never_says("given up");
            } else {
                fs::rename(sandbox.path("volume"), sandbox.path("data")).unwrap();
                run(&sandbox, "state", &more[..1]).exited(0);
                assert_eq!(sandbox.output("out"), numbers(0..300));
            }
        }
    }
}

#[test]
fn a_channel_that_is_renamed_while_stopped_needs_one_of_the_remedies() {
    for remedy in ["name", "take", "give up"] {
        let sandbox = with_backlog("");
        let refused = run(&sandbox, "state", &[RENAMED]).exited(1);
        let refused = refused.says("no such channel for 300 undelivered events");
        let (mut more, mut expected) = (vec![RENAMED], String::new());
        match remedy {
            "name" => {
                (more, expected) = (
                    vec![RENAMED, "a1.channels.c2.dataDirs = data"],
                    numbers(0..300),
                )
            }
            "take" => assert_eq!(sandbox.run("take data").stdout, numbers(0..300)),
            _ => give_up(&refused.stderr),
        }
        run(&sandbox, "state", &more).exited(0);
        assert_eq!(sandbox.output("out"), expected);
    }
}

#[test]
fn a_reload_gives_up_a_backlog_that_is_being_delivered() {
    let live = Live::start_in(with_backlog(""), &[NETCAT, SINK_DOWN, MOVED]);
    live.send(300..310);
    fs::rename(live.path("data"), live.path("lost")).unwrap();
    live.reload(&[NETCAT, SINK_DOWN, MOVED, FULL], "mount or restore it");
    give_up(&live.agent.log());
    live.reload(&[NETCAT, MOVED], "restarted channel c1");
    live.expect_output("out", &numbers(300..310));
}

#[test]
fn files_that_move_with_their_configuration_are_delivered_once() {
    let sandbox = with_backlog("");
    copy(&sandbox, "data", "backup");
    let live = Live::start_in(sandbox, &[NETCAT, SINK_DOWN]);
    live.send(300..310);
    let (_, sandbox) = live.stop();
    let refused = run(&sandbox, "state", &["a1.channels.c1.dataDirs = backup"]);
    refused.exited(1).says("only an older copy");
    copy(&sandbox, "data", "moved");
    fs::rename(sandbox.path("state"), sandbox.path("new-state")).unwrap();
    run(&sandbox, "new-state", &[MOVED]).exited(0);
    assert_eq!(sandbox.output("out"), numbers(0..310));
}

#[test]
fn a_copy_of_a_state_directory_takes_nothing_from_the_original() {
    let live = Live::start_in(with_backlog(""), &[NETCAT, SINK_DOWN, MEMORY]);
    live.send(300..310);
    let (_, sandbox) = live.stop();
    copy(&sandbox, "state", "drill");
    let drill = [MEMORY, "a1.sinks.k1.sink.directory = scratch"];
    give_up(
        &run(&sandbox, "drill", &drill)
            .exited(1)
            .says("is a copy")
            .stderr,
    );
    run(&sandbox, "drill", &drill).exited(0);
    assert_eq!(sandbox.output("scratch"), numbers(300..310));
    run(&sandbox, "state", &[MEMORY]).exited(0);
    assert_eq!(sandbox.output("out"), numbers(0..310));
}

#[test]
fn a_second_agent_is_kept_from_the_state_of_the_first() {
    let live = Live::start(&[NETCAT]);
    let second = run(&live, "state", &[MOVED]).exited(1);
    second
        .says("another agent is using")
        .says("its own --state-dir");
    assert!(!live.path("moved").exists());
}

#[test]
fn a_namesake_gets_a_backlog_in_a_default_directory_only_if_the_file_was_moved() {
    let sandbox = Sandbox::new(&[]);
    let config = |more| pipeline(&[more]).replace("a1.channels.c1.dataDirs = data", "");
    sandbox.write("in/a.log", numbers(0..50));
    sandbox.run_until_idle(config("a1.sinks ="));
    sandbox.write("other.conf", config(""));
    let other = || sandbox.run("agent -f other.conf --until-idle");
    other().exited(1).says("holds events of the agent that");
    fs::remove_file(sandbox.path("agent.conf")).unwrap();
    other().exited(0);
    assert_eq!(sandbox.output("out"), numbers(0..50));
}

#[test]
fn a_renamed_agent_is_told_of_the_events_that_it_saved_from_memory() {
    let live = Live::start(&[NETCAT, MEMORY, "a1.sinks ="]);
    live.send(0..50);
    let (_, sandbox) = live.stop();
    sandbox.write("agent.conf", pipeline(&[MEMORY]).replace("a1.", "a2."));
    let renamed = || sandbox.run("agent -f agent.conf --until-idle --state-dir state");
    renamed().exited(0).says("backlog-0\" holds 50 undelivered");
    let agents = sandbox.path("state/agents");
    fs::remove_dir_all(agents.join("a2")).unwrap();
    fs::rename(agents.join("a1"), agents.join("a2")).unwrap();
    renamed().exited(0);
    assert_eq!(sandbox.output("out"), numbers(0..50));
}

#[test]
fn a_damaged_manifest_is_named_and_deleting_it_keeps_the_configured_backlog() {
    const MANIFEST: &str = "state/agents/a1/manifest";
    let sandbox = with_backlog("");
    let mut bytes = fs::read(sandbox.path(MANIFEST)).unwrap();
    bytes[40] ^= 1;
    sandbox.write(MANIFEST, bytes);
    let refused = run(&sandbox, "state", &[]).exited(1);
    refused.says("manifest\" is damaged");
    fs::remove_file(sandbox.path(MANIFEST)).unwrap();
    run(&sandbox, "state", &[]).exited(0);
    assert_eq!(sandbox.output("out"), numbers(0..300));
}

/// The note that says that `first` has five events of channel `c1`.
const NOTE: &str = "state/leftovers/18f6f9f25403451f.note";

/// An earlier release wrote these files, with `/proc/self/cwd` in its paths. A reload had removed the file
/// channel `c1` and the memory channel `c2`, and a tail had read three lines into the memory channel `c3`.
fn of_earlier_release() -> Sandbox {
    let sandbox = Sandbox::new(&["in"]);
    copy(
        &sandbox,
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/state-v0/."),
        ".",
    );
    sandbox
}

#[test]
fn the_notes_and_cursor_files_of_an_earlier_release_are_honoured() {
    let sandbox = of_earlier_release();
    sandbox.write("in/a.log", numbers(0..4));
    let third = "a1.channels = c3\na1.channels.c3.type = memory\na1.sinks.k1.channel = c3\n\
        a1.sources = r2\na1.sources.r2.type = taildir\na1.sources.r2.filegroups = g\n\
        a1.sources.r2.filegroups.g = /proc/self/cwd/in/a.log\n\
        a1.sources.r2.positionFile = positions.json\na1.sources.r2.channels = c3";
    sandbox.write("agent.conf", pipeline(&[third]));
    let status = sandbox.run("status -f agent.conf --state-dir state");
    status.says("a.log\" up to 6").says("/first\" for the next");
    (run(&sandbox, "state", &[third]).exited(0))
        .says("c1 was removed with 5")
        .says("c2 was removed with 5");
    assert!(!sandbox.path(NOTE).exists());
    let tailed = sandbox.output("out");
    fs::remove_file(sandbox.path("in/a.log")).unwrap();
    run(&sandbox, "state", &[]).exited(0);
    run(&sandbox, "state", &[RENAMED])
        .exited(0)
        .never_says("was removed");
    assert_eq!(sandbox.output("out"), tailed + &numbers(0..5).repeat(2));
}

#[test]
fn a_move_that_an_earlier_release_left_unfinished_repeats_nothing() {
    let sandbox = of_earlier_release();
    // It had noted the new place, and put two events there without committing their take.
    let note = fs::read(sandbox.path(NOTE)).unwrap();
    let later = [note.strip_suffix(b"first").unwrap(), b"moved"].concat();
    sandbox.write("state/leftovers/18f6f9f254400000.note", later);
    let mut put = FileChannel::open(sandbox.path("moved"))
        .unwrap()
        .put()
        .unwrap();
    ["0", "1"].iter().for_each(|it| put.put(*it).unwrap());
    put.set_cursor("moved/18f6f9f25403451f", [2]).unwrap();
    put.commit().unwrap();
    sandbox.write("in/a.log", "5\n");
    run(&sandbox, "state", &[MOVED]).exited(0);
    assert_eq!(sandbox.output("out"), numbers(0..6));
}

#[test]
fn a_damaged_note_of_an_earlier_release_is_named() {
    let sandbox = of_earlier_release();
    let note = fs::read(sandbox.path(NOTE)).unwrap();
    sandbox.write(NOTE, &note[..note.len() - 3]);
    let refused = run(&sandbox, "state", &[]).exited(1);
    refused.says("18f6f9f25403451f.note\" is damaged");
}

#[test]
fn events_keep_their_identity_when_their_channel_changes() {
    let change = |before, after| {
        let avro = "a1.sources.r1.type = avro";
        let receiver = Live::start(&[NETCAT, avro]);
        let port = receiver.address().rsplit_once(':').unwrap().1.to_owned();
        let hop = format!(
            "a1.sinks.k1.type = avro\na1.sinks.k1.hostname = 127.0.0.1\na1.sinks.k1.port = {port}"
        );
        let sender = Live::start(&[NETCAT, &hop, before]);
        sender.send(0..10);
        receiver.expect_output("out", &numbers(0..10));
        // These calls arrive only after the sender has given up waiting for their answers.
        receiver.agent.signal(Signal::STOP);
        sender.send(10..300);
        sender.reload(&[NETCAT, &hop, after], "restarted channel c1");
        receiver.agent.signal(Signal::CONT);
        sender.send(300..310);
        wait_for("the last", || receiver.output("out").ends_with("309\n"));
        assert_eq!(receiver.output("out"), numbers(0..310));
    };
    std::thread::scope(|scope| {
        for (before, after) in [("", MOVED), (MEMORY, MOVED), ("", MEMORY)] {
            scope.spawn(move || change(before, after));
        }
    });
}

#[test]
fn a_stop_keeps_all_that_was_received_although_the_channel_is_full() {
    const EVENTS: usize = 5000;
    let small_buffer = "a1.sources.r1.maxBufferedBytes = 65536";
    let command = "a1.sources.r1.command = sh source.sh";
    let stop = |kind: &str, channel: &'static str| {
        let sandbox = Sandbox::new(&["in"]);
        let script = format!("seq 0 {}; touch printed; exec sleep 600", EVENTS - 1);
        sandbox.write("source.sh", script);
        let source = format!("a1.sources.r1.type = {kind}\na1.sources.r1.host = 127.0.0.1");
        let more = [
            NETCAT,
            &source,
            small_buffer,
            command,
            channel,
            FULL,
            SINK_DOWN,
        ];
        let live = Live::start_in(sandbox, &more);
        let mut sent = EVENTS;
        match kind {
            "exec" => live.wait_for_file("printed"),
            "netcatudp" => {
                // No more than the smallest socket buffer holds.
                sent = 200;
                let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
                socket
                    .connect(live.address().trim_end_matches(" (UDP)"))
                    .unwrap();
                for number in 0..sent {
                    socket.send(numbers(number..number + 1).as_bytes()).unwrap();
                }
            }
            _ => {
                let head = if kind == "netcat" {
                    ""
                } else {
                    "<13>2027-01-02T10:00:00Z h "
                };
                let lines: String = (0..sent).map(|it| format!("{head}{it}\n")).collect();
                let mut client = TcpStream::connect(live.address()).unwrap();
                client.write_all(lines.as_bytes()).unwrap();
                // Closing with unread answers would reset the connection.
                live.agent.signal(Signal::TERM);
                std::io::copy(&mut client, &mut std::io::sink()).unwrap();
            }
        }
        let (outcome, sandbox) = live.stop();
        outcome.never_says("did not stop in time");
        run(&sandbox, "state", &[channel, FULL]).exited(0);
        assert!(
            sandbox.output("out") == numbers(0..sent),
            "{kind} {channel}"
        );
    };
    std::thread::scope(|scope| {
        for kind in ["exec", "netcat", "netcatudp", "syslogtcp"] {
            for channel in ["", MEMORY] {
                scope.spawn(move || stop(kind, channel));
            }
        }
    });
}

#[test]
fn a_stop_saves_the_events_that_a_hanging_sink_has_taken_from_memory() {
    let peer = SilentPeer::new();
    let http = format!(
        "a1.sinks.k1.type = http\na1.sinks.k1.requestTimeout = 3600000\n\
         a1.sinks.k1.endpoint = http://127.0.0.1:{}/",
        peer.port()
    );
    let live = Live::start(&[MEMORY, &http]);
    live.save("in/a.log", &numbers(0..50));
    let mut held = Vec::new();
    wait_for("the request", || {
        held = peer.connections();
        !held.is_empty()
    });
    let (_, sandbox) = live.stop();
    let live = Live::start_in(sandbox, &[MEMORY]);
    live.expect_output("out", &numbers(0..50));
    wait_for("the saved events to go", || live.saved_files().is_empty());
    live.wait_for_file("in/a.log.COMPLETED");
    assert_eq!(live.stop().1.output("out"), numbers(0..50));
}

/// A stopped agent that has saved 50 lines of `in/a.log` from memory.
fn with_saved_lines(source: &str) -> Sandbox {
    let sandbox = Sandbox::new(&["in"]);
    sandbox.write("in/a.log", numbers(0..50));
    let live = Live::start_in(sandbox, &[source, MEMORY, "a1.sinks ="]);
    wait_for("the lines to be read", || {
        let status = live
            .sandbox
            .run("status -f agent.conf --state-dir state --format json");
        status.stdout.contains("\"events\":50")
    });
    let (outcome, sandbox) = live.stop();
    (outcome.says("50 undelivered events are kept")).never_says("did not stop");
    sandbox
}

#[test]
fn input_that_a_stop_saved_from_memory_outlasts_the_state_directory() {
    let check = |source| {
        let sandbox = with_saved_lines(source);
        fs::remove_dir_all(sandbox.path("state")).unwrap();
        run(&sandbox, "state", &[source, MEMORY]).exited(0);
        assert_eq!(sandbox.output("out"), numbers(0..50), "{source}");
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check("a1.sources.r1.deletePolicy = immediate"));
        check(TAILDIR);
    });
}

#[test]
fn rewind_finds_cursors_that_are_in_the_manifest_or_under_another_name() {
    let sandbox = with_saved_lines(TAILDIR);
    let rewind = |source| sandbox.run(&format!("rewind -f agent.conf --state-dir state {source}"));
    rewind("r1").exited(0);
    run(&sandbox, "state", &[TAILDIR, MEMORY]).exited(0);
    assert_eq!(sandbox.output("out"), numbers(0..50).repeat(2));

    let renamed = pipeline(&[TAILDIR, RENAMED]).replace("r1", "r2");
    sandbox.write("agent.conf", renamed);
    rewind("r2").exited(0);
    (sandbox.run("agent -f agent.conf --state-dir state --until-idle")).exited(0);
    assert_eq!(sandbox.output("out"), numbers(0..50).repeat(3));
}

#[test]
fn a_file_that_a_crash_left_open_is_finished_although_its_empty_channel_has_changed() {
    for after in [MOVED, MEMORY] {
        let sandbox = Sandbox::new(&["in"]);
        let hdfs = format!(
            "a1.sinks.k1.type = hdfs\na1.sinks.k1.hdfs.path = file://{}\n\
             a1.sinks.k1.hdfs.fileType = DataStream",
            sandbox.path("out").display()
        );
        let live = Live::start_in(sandbox, &[NETCAT, &hdfs]);
        live.send(0..5);
        wait_for("the commit", || {
            live.output("out") == numbers(0..5) && live.sandbox.run("dump data").stdout.is_empty()
        });
        live.agent.stop(Signal::KILL);
        let sandbox = live.sandbox;
        assert!(sandbox.list("out")[0].ends_with(".tmp"));
        (run(&sandbox, "state", &[&hdfs, after]).exited(0)).says("no longer needs");
        assert!(!sandbox.list("out")[0].ends_with(".tmp"), "{after}");
        assert_eq!(sandbox.output("out"), numbers(0..5));
    }
}

#[test]
fn an_agent_that_is_renamed_with_its_directory_keeps_its_default_channel() {
    let sandbox = Sandbox::new(&["in"]);
    sandbox.write("in/a.log", numbers(0..50));
    let run = |agent: &str, more: &[&str]| {
        let text = pipeline(more).replace("a1.channels.c1.dataDirs = data", "");
        sandbox.write("agent.conf", text.replace("a1.", &format!("{agent}.")));
        sandbox.run("agent -f agent.conf --until-idle --state-dir state")
    };
    run("a1", &["a1.sinks ="]).exited(0);
    run("a2", &[]).exited(1).says("holds events of the agent");
    let agents = sandbox.path("state/agents");
    fs::rename(agents.join("a1"), agents.join("a3")).unwrap();
    run("a3", &[]).exited(0);
    assert_eq!(sandbox.output("out"), numbers(0..50));
}
