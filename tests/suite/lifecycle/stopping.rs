//! Stopping in time, whatever is going on.

use std::fs;
use std::io::Read;
use std::time::{Duration, Instant};

use penstock::FileChannel;
use rustix::process::Signal;

use super::rig::*;
use crate::support::{Process, Sandbox, wait_for};

#[test]
fn a_peer_that_never_answers_holds_up_neither_a_reload_nor_a_stop() {
    let peer = SilentPeer::new();
    let http = format!(
        "a1.sinks.k1.type = http\na1.sinks.k1.endpoint = http://127.0.0.1:{}/\na1.sinks.k1.requestTimeout = 3600000",
        peer.port()
    );
    // One is reloaded, one is stopped, and one is stopped during a reload.
    let [reloaded, stopped, both] = [(); 3].map(|()| Live::start(&[NETCAT, &http]));
    let mut held = Vec::new();
    [&reloaded, &stopped, &both]
        .iter()
        .for_each(|live| live.send(0..10));
    wait_for("the requests", || {
        held.extend(peer.connections());
        held.len() == 3
    });
    for mut request in &held {
        request.read_exact(&mut [0]).unwrap();
    }
    both.save("agent.conf", &pipeline(&[NETCAT, SINK_DOWN]));
    both.agent.signal(Signal::HUP);
    std::thread::sleep(Duration::from_millis(200));
    let start = Instant::now();
    [&stopped, &both]
        .iter()
        .for_each(|live| live.agent.signal(Signal::TERM));
    reloaded.reload(&[NETCAT], "restarted sink k1");
    reloaded.expect_output("out", &numbers(0..10));
    for live in [stopped, both] {
        live.agent.wait().exited(0);
        assert_eq!(
            FileChannel::open(live.sandbox.path("data"))
                .unwrap()
                .stats()
                .events,
            10
        );
    }
    assert!(start.elapsed() < Duration::from_secs(30));
}

#[test]
fn a_reload_that_hangs_in_a_filter_does_not_hold_up_a_stop() {
    let live = Live::start(&[NETCAT, MEMORY]);
    live.write(
        "slow.sh",
        "touch started; while [ -e started ]; do sleep 0.05; done",
    );
    let filter = "a1.configfilters = f\na1.configfilters.f.type = external\n\
        a1.configfilters.f.command = sh slow.sh\na1.configfilters.f.timeout = 3600000\n\
        a1.channels.c1.capacity = ${f[x]}";
    live.save("agent.conf", &pipeline(&[NETCAT, MEMORY, filter]));
    live.agent.signal(Signal::HUP);
    live.wait_for_file("started");
    live.send(0..10);
    let (outcome, sandbox) = live.stop();
    outcome.says("agent a1 stopped");
    assert_eq!(sandbox.output("out"), numbers(0..10));
}

const BACKLOG: usize = 20_000;

/// A channel in `data` as a crash leaves it, which takes a while to recover.
pub fn with_crashed_channel() -> Sandbox {
    let sandbox = Sandbox::new(&["in", "data"]);
    let channel = FileChannel::open(sandbox.path("live")).unwrap();
    for _ in 0..BACKLOG / 10_000 {
        let mut put = channel.put().unwrap();
        (0..10_000).for_each(|_| put.put(&[b'x'; 1000]).unwrap());
        put.commit().unwrap();
    }
    for name in sandbox.list("live") {
        // A spare file may go meanwhile.
        let _ = fs::copy(
            sandbox.path("live").join(&name),
            sandbox.path("data").join(name),
        );
    }
    sandbox.write("agent.conf", pipeline(&[SINK_DOWN]));
    sandbox
}

/// Starts agents until one is frozen after locking its channel and before opening it.
pub fn frozen_in_recovery(start: impl Fn() -> Process) -> Process {
    let mut frozen = None;
    wait_for("a recovery", || {
        let agent = start();
        let has_lock = || {
            let descriptors = fs::read_dir(format!("/proc/{}/fd", agent.id())).unwrap();
            let mut files = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
            files.any(|file| file.ends_with(penstock::disk::LOCK_FILE))
        };
        let since = Instant::now();
        while !has_lock() && since.elapsed() < Duration::from_secs(30) {}
        agent.signal(Signal::STOP);
        frozen = Some(agent).filter(|agent| !agent.log().contains("is open"));
        frozen.is_some()
    });
    frozen.unwrap()
}

#[test]
fn a_signal_during_recovery_gives_status_0_and_loses_nothing() {
    let sandbox = with_crashed_channel();
    // The recovery may still win the race with the signal's handler.
    wait_for("an agent that ends in its recovery", || {
        let agent = frozen_in_recovery(|| sandbox.start("agent -f agent.conf"));
        agent.signal(Signal::HUP);
        agent.signal(Signal::TERM);
        !agent
            .stop(Signal::CONT)
            .exited(0)
            .stderr
            .contains("is open")
    });
    let stats = FileChannel::open(sandbox.path("data")).unwrap().stats();
    assert_eq!((stats.events, stats.damaged_events), (BACKLOG as u64, 0));
}
