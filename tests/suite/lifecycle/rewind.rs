//! `penstock rewind` of a sink.

use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;

use super::readers::{SECOND, SECOND_DOWN};
use super::rig::*;

const HISTORY: &str = "a1.channels.c1.retention = 1h\n";

/// A time after all puts so far, and before any to come.
fn between_puts() -> Timestamp {
    let pause = || std::thread::sleep(Duration::from_millis(1100));
    pause();
    Timestamp::from_second(Timestamp::now().as_second()).unwrap()
}

#[test]
fn one_sink_sends_history_again_while_the_agent_runs_and_after_a_kill() {
    let live = Live::start(&[NETCAT, SECOND, HISTORY]);
    live.send(0..100);
    let since = between_puts();
    live.send(100..150);
    live.expect_output("out2", &numbers(0..150));
    (live.tool(&format!("rewind k2 --since {since}")).exited(0))
        .says("sink k2 will send 50 events again")
        .never_says("does not reach");
    let mut expected = numbers(0..150) + &numbers(100..150);
    live.expect_output("out2", &expected);
    live.expect_output("out", &numbers(0..150));

    // A rewind waits for its sink's commits, so none is under way at the kill.
    let later = Timestamp::now() + Duration::from_secs(60);
    (live.tool(&format!("rewind k2 --since {later}"))).says("nothing to send again");
    live.agent.stop(Signal::KILL);
    let rewind = "rewind -f agent.conf --state-dir state k2 --since 2h";
    (live.sandbox.run(rewind).exited(0)).says("will send 150 events again");
    let live = Live::run(live.sandbox, live.options);
    expected += &numbers(0..150);
    live.expect_output("out2", &expected);
    live.expect_output("out", &numbers(0..150));
}

#[test]
fn it_skips_nothing_that_the_sink_has_yet_to_deliver() {
    let live = Live::start(&[NETCAT, SECOND, SECOND_DOWN, HISTORY]);
    live.send(0..100);
    let later = Timestamp::now() + Duration::from_secs(60);
    (live.tool(&format!("rewind k2 --since {later}")).exited(0)).says("nothing to send again");
    live.reload(&[NETCAT, SECOND, HISTORY], "restarted sink k2");
    live.expect_output("out2", &numbers(0..100));
}

#[test]
fn it_says_what_stands_in_its_way_and_where_history_begins() {
    let (small, shared) = (
        "a1.channels.c1.maxFileSize = 8192",
        "a1.sinks.k2.reader = default",
    );
    let live = Live::start(&[NETCAT, SECOND, shared, small]);
    let refused = |args, text| drop(live.tool(args).exited(1).says(text));
    refused(
        "rewind k1 --since 1h",
        "keeps no history; set its `retention`",
    );
    refused("rewind k11 --since 1h", "did you mean `k1`?");
    refused("rewind k1", "k1 is a sink; say with --since");
    (0..10).for_each(|it| live.send(it * 500..(it + 1) * 500));
    let lines = || (live.output("out") + &live.output("out2")).lines().count();
    crate::support::wait_for("delivery", || lines() == 5000);

    live.reload(&[NETCAT, SECOND, shared, small, HISTORY], "restarted");
    live.send(5000..5010);
    refused("rewind k1 --since 1h", "shares its reader with k2");
    crate::support::wait_for("delivery", || lines() == 5010);
    (live.tool("rewind k1 --since 1h --shared").exited(0))
        .says("each event goes to one of them")
        .says("does not reach back that far: it begins at 20");
    crate::support::wait_for("its size", || {
        live.tool("status").stdout.contains("HISTORY")
    });
}

#[cfg(feature = "net")]
#[test]
fn the_next_hop_takes_a_second_reader_and_a_rewind_as_new_events() {
    for kind in ["avro", "thrift"] {
        let source = format!("a1.sources.r1.type = {kind}");
        let collector = Live::start(&[NETCAT, &source]);
        let port = collector.address().rsplit_once(':').unwrap().1.to_owned();
        let hop = |sink| {
            let keys = [("type", kind), ("hostname", "127.0.0.1"), ("port", &port)];
            keys.map(|(key, it)| format!("a1.sinks.{sink}.{key} = {it}\n"))
                .concat()
        };
        let sender = Live::start(&[NETCAT, SECOND, HISTORY, &hop("k1"), &hop("k2")]);
        let expect_copies = |copies: usize| {
            let count = || collector.output("out").lines().count();
            crate::support::eventually(|| count() >= 100 * copies);
            let output = collector.output("out");
            let mut arrived: Vec<usize> = output.lines().map(|it| it.parse().unwrap()).collect();
            arrived.sort_unstable();
            assert_eq!(
                arrived,
                Vec::from_iter((0..100 * copies).map(|it| it / copies))
            );
        };
        sender.send(0..100);
        expect_copies(2);
        for (sink, copies) in [("k1", 3), ("k2", 4), ("k2", 5)] {
            let rewound = sender.tool(&format!("rewind {sink} --since 1h"));
            rewound.exited(0).says("100 events again");
            expect_copies(copies);
        }
    }
}
