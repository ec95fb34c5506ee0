//! The tools beside an agent that runs, stops and starts.

use std::io::Write;
use std::process::{ChildStdin, Stdio};

use rustix::process::Signal;

use super::readers::{SECOND, SECOND_DOWN};
use super::rig::*;
use crate::support::{PENSTOCK, Process, wait_for};

const HISTORY: &str = "a1.channels.c1.retention = 1h\n";
const SMALL: &str = "a1.channels.c1.capacity = 100\na1.channels.c1.transactionCapacity = 100\n";

fn start_put(live: &Live, channel: &str) -> (Process, ChildStdin) {
    let mut command = live.command(PENSTOCK, &format!("put {channel}"));
    let mut put = Process::start(command.stdin(Stdio::piped()));
    let input = put.input();
    (put, input)
}

#[track_caller]
fn expect_printed(tool: &Process, expected: &str) {
    crate::support::eventually(|| tool.output().len() >= expected.len());
    assert!(
        tool.output() == expected,
        "{}\n{}",
        tool.output(),
        tool.log()
    );
}

#[test]
fn put_ships_as_it_goes_by_name_or_directory_and_waits_while_the_channel_is_full() {
    for (kind, channel) in [("", "c1"), ("", "data"), (MEMORY, "c1")] {
        let live = Live::start(&[NETCAT, kind, SMALL]);
        let (put, mut input) = start_put(&live, channel);
        input.write_all(b"0\n").unwrap();
        live.expect_output("out", "0\n");
        live.reload(&[NETCAT, kind, SMALL, SINK_DOWN], "restarted");
        input.write_all(numbers(1..1000).as_bytes()).unwrap();
        drop(input);
        put.wait_for_log("waiting for agent a1");
        live.reload(&[NETCAT, kind, SMALL], "restarted");
        put.wait().exited(0).says("stored 1000 events");
        live.expect_output("out", &numbers(0..1000));
        assert!(!live.path("c1").exists());
    }
}

#[test]
fn two_puts_store_each_line_once_while_the_agent_is_stopped_killed_and_started() {
    const LINES: usize = 20_000;
    let mut live = Live::start(&[NETCAT]);
    let puts = [0, LINES].map(|first| {
        let (put, mut input) = start_put(&live, "c1");
        input
            .write_all(numbers(first..first + 1).as_bytes())
            .unwrap();
        (put, input, first)
    });
    wait_for("both", || live.output("out").lines().count() == 2);
    let puts = puts.map(|(put, mut input, first)| {
        let feeder = std::thread::spawn(move || {
            for start in (first + 1..first + LINES).step_by(50) {
                let end = (start + 50).min(first + LINES);
                input.write_all(numbers(start..end).as_bytes()).unwrap();
                std::thread::sleep(std::time::Duration::from_millis(8));
            }
        });
        (put, feeder)
    });
    for signal in [Signal::KILL, Signal::TERM, Signal::KILL, Signal::KILL] {
        std::thread::sleep(std::time::Duration::from_millis(300));
        live = live.restart(signal);
    }
    for (put, feeder) in puts {
        feeder.join().unwrap();
        put.wait().exited(0).says("stored 20000 events");
    }
    let (_, sandbox) = live.stop();
    (sandbox.run("agent -f agent.conf --state-dir state --drain")).exited(0);
    let arrived = sandbox.output("out");
    let arrived = arrived.lines().map(|it| it.parse::<usize>().unwrap());
    let (one, other): (Vec<_>, Vec<_>) = arrived.partition(|it| *it < LINES);
    assert!(one.into_iter().chain(other).eq(0..2 * LINES));
}

#[test]
fn take_follows_for_a_reader_of_its_own_and_repeats_nothing_when_the_agent_restarts() {
    let mut live = Live::start(&[NETCAT]);
    (live.run("take c1 --reader mine").exited(1)).says("no reader `mine`");
    live.run("take c1 --reader mine --add-reader").exited(0);
    let take = live.start("take c1 --reader mine --follow");
    for (round, signal) in [Signal::KILL, Signal::TERM, Signal::KILL]
        .into_iter()
        .enumerate()
    {
        live.send(round * 100..(round + 1) * 100);
        wait_for("its output", || take.output().lines().count() > round * 100);
        live = live.restart(signal);
    }
    expect_printed(&take, &numbers(0..300));
    live.expect_output("out", &numbers(0..300));
    take.stop(Signal::INT).exited(0);
    live.send(300..310);
    let rest = live.run("take c1 --reader mine -n 4").exited(0).stdout;
    let (_, sandbox) = live.stop();
    let at_rest = sandbox
        .run("take c1 --reader mine --state-dir state")
        .exited(0);
    assert_eq!(rest + &at_rest.stdout, numbers(300..310));
}

#[test]
fn take_adds_no_default_reader_by_mistake_and_warns_that_it_takes_from_a_sink() {
    let live = Live::start(&[NETCAT, SECOND, SECOND_DOWN, "a1.sinks.k1.reader = a"]);
    live.send(0..10);
    (live.run("take c1").exited(1)).says("no reader `default`, only a, b");
    let taken = (live.run("take c1 --reader b").exited(0)).says("has sinks for these events");
    assert_eq!(taken.stdout, numbers(0..10));
}

#[test]
fn take_and_dump_begin_with_what_a_moved_channel_has_left_behind() {
    let (no_sink, moved) = ("a1.sinks =", "a1.channels.c1.dataDirs = moved");
    for stops in [false, true] {
        let live = Live::start(&[NETCAT, no_sink]);
        live.send(0..10);
        live.reload(&[NETCAT, no_sink, moved], "restarted");
        live.send(10..20);
        if stops {
            live.agent.signal(Signal::TERM);
            live.agent.wait_for_log("agent a1 stopped");
        }
        assert_eq!(live.tool("dump c1").exited(0).stdout.lines().count(), 20);
        assert_eq!(live.tool("take c1").exited(0).stdout, numbers(0..20));
    }
}

#[test]
fn dump_searches_history_says_who_has_delivered_and_follows() {
    let live = Live::start(&[NETCAT, SECOND, SECOND_DOWN, HISTORY]);
    live.send(0..100);
    let found = |args| live.run(&format!("dump c1 --grep 17 {args}")).exited(0);
    wait_for("the commit", || {
        (found("--all --since 1h --until now").stdout)
            .ends_with("Z [b=pending, default=delivered] {} 17\n")
    });
    live.reload(&[NETCAT, SECOND, HISTORY], "restarted");
    wait_for("the commit", || found("").stdout.is_empty());
    found("").says("--all searches the history too");
    assert_eq!(found("--all --until 1h").stdout, "");
    let unquoted = live.run("dump data --all --grep order 17");
    unquoted.exited(1).says("put that in quotes");
    let json = found("--all --format jsonl").stdout;
    let event: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(
        event["readers"],
        serde_json::json!({"b": "delivered", "default": "delivered"})
    );
    assert!(
        event["put_at"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .is_ok()
    );

    let follower = live.start("dump c1 --all --grep 17 --follow -n 3");
    wait_for("the history", || !follower.output().is_empty());
    let (put, mut input) = start_put(&live, "c1 --format jsonl");
    input.write_all(json.as_bytes()).unwrap();
    drop(input);
    put.wait().exited(0);
    live.send(100..200);
    let shown = follower.wait().exited(0).stdout;
    let bodies = shown.lines().map(|it| it.rsplit(' ').next().unwrap());
    assert!(bodies.eq(["17", "17", "117"]), "{shown}");
}

#[test]
fn tap_shows_events_before_and_after_and_one_that_stalls_holds_up_nothing() {
    let stamp = |value| {
        let keys = [
            "interceptors = i",
            "interceptors.i.type = static",
            &format!("interceptors.i.value = {value}"),
        ];
        keys.map(|it| format!("a1.sources.r1.{it}\n")).concat()
    };
    let live = Live::start(&[NETCAT, &stamp("old")]);
    live.run("tap r11").exited(1).says("did you mean `r1`?");
    let (tap, mut sent) = (live.start("tap r1"), 0);
    let mut expect = |value| {
        wait_for("a sample", || {
            live.send(7..8);
            sent += 1;
            (tap.output()).contains(&format!("{{}} 7\n  i: {{key={value}}} 7\n  -> c1\n"))
        });
    };
    expect("old");
    live.reload(&[NETCAT, &stamp("new")], "restarted");
    expect("new");
    tap.signal(Signal::STOP);
    live.send(0..5000);
    live.expect_output("out", &("7\n".repeat(sent) + &numbers(0..5000)));
    tap.signal(Signal::CONT);
    live.stop();
    tap.wait().exited(1).says("has stopped");
}

#[test]
fn replay_beside_the_agent_gives_a_sinks_dead_letters_to_its_reader_only() {
    let (from_sink, from_source) = ("sink k2", "source r1");
    let letter = |origin, body| {
        format!(r#"{{"headers": {{"penstock.origin": "{origin}"}}, "body": "{body}"}}"#)
    };
    for kind in ["", MEMORY] {
        let (_, sandbox) = Live::start(&[NETCAT, SECOND, kind]).stop();
        sandbox.write(
            "letters",
            [letter(from_sink, 0), letter(from_source, 1)].join("\n"),
        );
        let mut put = sandbox.command(PENSTOCK, "put state/dead-letters --format jsonl");
        Process::start(put.stdin(std::fs::File::open(sandbox.path("letters")).unwrap()))
            .wait()
            .exited(0);
        let live = Live::start_in(sandbox, &[NETCAT, SECOND, kind]);
        live.tool("replay dead-letters")
            .exited(0)
            .says("moved 2 events");
        live.tool("replay dead-letters")
            .exited(0)
            .says("moved 0 events");
        live.send(2..3);
        let sorted = |dir| {
            let mut lines = Vec::from_iter(live.output(dir).lines().map(String::from));
            lines.sort();
            lines.concat()
        };
        wait_for("both sinks", || {
            ["out", "out2"]
                .iter()
                .all(|it| live.output(it).ends_with("2\n"))
        });
        assert_eq!([sorted("out"), sorted("out2")], ["12", "012"]);
        if kind.is_empty() {
            (live.run("replay c1 --into dead-letters").exited(1)).says("stop it first");
        }
        live.stop();
    }
}
