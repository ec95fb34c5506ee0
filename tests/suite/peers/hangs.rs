//! Health when a real disk or a real receiver stops answering.

use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use super::volume::Volume;
use crate::monitoring::levels::assert_level;
use crate::monitoring::rig::{Watched, at, configuration};
use crate::net::rig::own_address;
use crate::support::Sandbox;

const SOURCE: (&str, &str) = (
    "sources.r1",
    "type = stress; channels = c1; maxEventsPerSecond = 20",
);

/// A file system on which every write hangs, until this is dropped.
struct Frozen(PathBuf);

impl Frozen {
    fn new(dir: PathBuf) -> Self {
        let frozen = Command::new("fsfreeze").arg("-f").arg(&dir).status();
        assert!(frozen.unwrap().success());
        Self(dir)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = Command::new("fsfreeze").arg("-u").arg(&self.0).status();
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_frozen_disk_is_red_while_monitoring_answers() {
    let sandbox = Sandbox::new(&[]);
    let _volume = Volume::new(&sandbox, "ext4");
    let channel = "type = file; dataDirs = disk/c1; minimumRequiredSpace = 1000000";
    let sink = ("sinks.k1", "type = null; channel = c1");
    let agent = Watched::start(
        &sandbox,
        &configuration(&[SOURCE, ("channels.c1", channel), sink]),
    );
    agent.wait_for_count("SINK.k1 EventDrainSuccessCount", 1);
    let frozen = Frozen::new(sandbox.path("disk"));
    assert_level(
        &sandbox,
        &agent,
        "red",
        "channel c1 waits for a disk: a disk does not answer",
    );
    agent
        .process
        .wait_for_log("channel c1 waits for a disk; remedy: check that disk");
    drop(frozen);
    assert_level(&sandbox, &agent, "green", "ok");
}

#[test]
#[ignore = "takes a quarter of a minute"]
fn a_frozen_receiver_is_red_long_before_the_request_times_out() {
    let ([here, there], address) = ([(); 2].map(|()| Sandbox::new(&[])), own_address());
    let source = format!("type = avro; channels = c1; {}", at("bind", address));
    let channel = ("channels.c1", "type = memory; capacity = 100000");
    let receiver = Watched::start(&there, &configuration(&[("sources.r1", &source), channel]));
    let sink = format!(
        "type = avro; channel = c1; request-timeout = 600000; {}",
        at("hostname", address)
    );
    let agent = Watched::start(
        &here,
        &configuration(&[SOURCE, channel, ("sinks.k1", &sink)]),
    );
    agent.wait_for_count("SINK.k1 EventDrainSuccessCount", 1);
    receiver.process.signal(Signal::STOP);
    assert_level(
        &here,
        &agent,
        "red",
        "sink k1 gets no answer from its destination",
    );
    receiver.process.signal(Signal::CONT);
    assert_level(&here, &agent, "green", "ok");
}
