//! No reload leaves events under a key that the configuration lacks.

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;

use super::rig::*;
use crate::support::Sandbox;

const ONE: &str = "a1.channels.c1.encryption.keyFile = one.key";
const TWO: &str = "a1.channels.c1.encryption.keyFile = two.key";
const OLD: &str = "a1.channels.c1.encryption.oldKeyFiles = one.key";
const MOVED: &str = "a1.channels.c1.dataDirs = moved";
/// A second channel, which gets every event too.
const SECOND: &str = "a1.channels = c1 c2\na1.sources.r1.channels = c1 c2\n\
    a1.channels.c2.type = file\na1.channels.c2.dataDirs = second";
const START: &str = "agent -f agent.conf --state-dir state --until-idle";

fn start(more: &[&str]) -> Live {
    let sandbox = Sandbox::new(&["in"]);
    sandbox.write("one.key", [0xf1; 32]);
    sandbox.write("two.key", [0xf2; 32]);
    Live::start_in(sandbox, more)
}

#[test]
fn a_reload_that_fails_after_it_closed_an_encrypted_channel_brings_that_back() {
    let cannot_open = "a1.channels.c2.checkpointDir = agent.conf/checkpoints";
    for before in [ONE, MEMORY] {
        let live = start(&[NETCAT, SINK_DOWN, SECOND, before]);
        live.send(0..100);
        let refused = [NETCAT, SINK_DOWN, SECOND, MOVED, TWO, OLD, cannot_open];
        live.reload(&refused, "runs on as it was: channel c2");
        live.send(100..110);
        live.save("agent.conf", &pipeline(&[NETCAT, SECOND, before]));
        let live = live.restart(Signal::TERM);
        live.expect_output("out", &numbers(0..110));
    }
}

#[test]
fn a_moved_channel_needs_its_old_key_until_its_backlog_is_delivered() {
    let live = start(&[NETCAT, SINK_DOWN, ONE]);
    live.send(0..100);
    live.reload(&[NETCAT, SINK_DOWN, MOVED, TWO], "encryption.oldKeyFiles");
    live.reload(
        &[NETCAT, SINK_DOWN, MOVED, TWO, OLD],
        "restarted channel c1",
    );
    live.send(100..110);
    let live = live.restart(Signal::KILL);
    live.reload(&[NETCAT, MOVED, TWO, OLD], "restarted sink k1");
    live.expect_output("out", &numbers(0..110));
    live.reload(&[NETCAT, MOVED, TWO], "restarted channel c1");
}

#[test]
fn a_missing_key_is_found_before_anything_stops() {
    let second = |key| format!("{SECOND}\na1.channels.c2.encryption.keyFile = {key}.key");
    let live = start(&[NETCAT, SINK_DOWN, &second("one"), ONE]);
    live.send(0..100);
    let address = live.address();
    live.reload(
        &[NETCAT, SINK_DOWN, &second("two"), MOVED, TWO, OLD],
        "is encrypted with the key",
    );
    assert_eq!(live.address(), address);
    assert!(!live.path("moved").exists());
}

#[test]
fn an_encrypted_backlog_goes_to_a_memory_channel_only_while_another_channel_names_its_key() {
    const REMEDY: &str = "encryption.oldKeyFiles";
    let lender = "a1.channels.c2.encryption.oldKeyFiles = one.key";
    let live = start(&[NETCAT, SINK_DOWN, SECOND, ONE]);
    live.send(0..100);
    live.reload(&[NETCAT, SINK_DOWN, SECOND, MEMORY], REMEDY);
    live.send(100..110);
    live.reload(
        &[NETCAT, SINK_DOWN, SECOND, MEMORY, lender],
        "reloaded: restarted",
    );
    live.reload(&[NETCAT, SINK_DOWN, SECOND, MEMORY], REMEDY);
    let (_, sandbox) = live.stop();
    sandbox.run(START).exited(1).says(REMEDY);
    Live::start_in(sandbox, &[NETCAT, SECOND, ONE]).expect_output("out", &numbers(0..110));
}

#[test]
fn a_key_that_dead_letters_need_cannot_be_dropped_and_their_totals_outlast_a_new_one() {
    const LIMIT: &str = "a1.channels.c1.maxEventSize = 2";
    const CAUSE: &str = "the events in `dead-letters` cannot be read";
    let live = start(&[NETCAT, LIMIT, ONE]);
    live.send(99..103);
    live.expect_output("out", "99\n");
    live.reload(&[NETCAT, LIMIT, TWO, OLD], "reloaded: restarted");
    live.send(103..105);
    live.reload(&[NETCAT, LIMIT, TWO], CAUSE);
    let (outcome, sandbox) = live.stop();
    outcome.says("dead-letters): 5 in");
    let refused = sandbox.run(START).exited(1);
    refused.says(CAUSE).says("encryption.oldKeyFiles");
    let take = "take state/dead-letters --key-file one.key --key-file two.key";
    assert_eq!(sandbox.run(take).stdout, numbers(100..105));
    Live::start_in(sandbox, &[NETCAT, LIMIT, TWO]).send(105..106);
}

#[test]
fn a_pipe_is_read_at_the_start_and_never_holds_up_a_reload() {
    let sandbox = Sandbox::new(&["in"]);
    for name in ["one.key", "pipe"] {
        mkfifoat(CWD, sandbox.path(name), Mode::RWXU).unwrap();
    }
    sandbox.write("password", "secret");
    let pipe = sandbox.path("one.key");
    std::thread::spawn(move || std::fs::write(pipe, [0xf1; 32]));
    let live = Live::start_in(sandbox, &[NETCAT, SINK_DOWN, ONE]);
    live.send(0..10);
    let store = |file: &str, password: &str| {
        format!(
            "a1.channels.c1.encryption.activeKey = k
            a1.channels.c1.encryption.keyProvider.keyStoreFile = {file}
            a1.channels.c1.encryption.keyProvider.keyStorePasswordFile = {password}"
        )
    };
    for more in [
        "a1.channels.c1.encryption.oldKeyFiles = pipe",
        &store("pipe", "password"),
        &store("password", "pipe"),
        "a1.sources.r1.type = http\na1.sources.r1.ssl = true\n\
         a1.sources.r1.keystore = pipe\na1.sources.r1.keystore-password = secret",
    ] {
        live.reload(&[NETCAT, SINK_DOWN, ONE, more], "not a regular file");
    }
    live.reload(&[NETCAT, ONE, MOVED], "reloaded: restarted channel c1");
    live.expect_output("out", &numbers(0..10));
}
