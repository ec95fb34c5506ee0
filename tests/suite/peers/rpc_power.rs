//! Avro and Thrift sources on a real file system that loses power.

use std::fs::File;
use std::sync::mpsc;

use penstock::FileChannel;

use super::volume::Volume;
use crate::net::rig::{drain, own_address};
use crate::rpc::rig::{KINDS, Wire, assert_all_kept};
use crate::rpc::tiers::{Tiers, file_channel, listening};
use crate::support::Sandbox;
use crate::support::four_way::crashes;

#[test]
#[ignore = "needs root and xfsprogs"]
fn every_event_answered_ok_survives_a_power_cut() {
    let sandbox = Sandbox::new(&[]);
    let volume = Volume::new(&sandbox, "ext4");
    let (mut acknowledged, mut rng) = (Vec::new(), fastrand::Rng::with_seed(1));
    for cut in 0..crashes(10) {
        let ((kind, dialect), address) = (KINDS[cut % 2], own_address());
        let config =
            listening(kind, address) + &file_channel("disk/c1") + "a1.sources.r1.channels = c1";
        sandbox.write("agent.conf", config);
        let agent = sandbox.start("agent -f agent.conf");
        agent.wait_for_log("agent a1 started");
        let (note, noted) = mpsc::channel();
        for (client, note) in (3 * cut as u64..).zip([note.clone(), note.clone(), note]) {
            let mut wire = Wire::connect(address, dialect);
            std::thread::spawn(move || {
                wire.call_until_failure(client << 32, |events| note.send(events).unwrap())
            });
        }
        acknowledged.extend(noted.iter().take(rng.usize(20..200)).flatten());
        volume.cut_power(|| drop(agent));
        acknowledged.extend(noted.iter().flatten());
    }
    assert!(acknowledged.len() >= 100 * crashes(10));
    assert_all_kept(
        &acknowledged,
        &drain(&FileChannel::open(sandbox.path("disk/c1")).unwrap()),
    );
    println!("{} events answered OK: none lost", acknowledged.len());
}

#[test]
#[ignore = "needs root and xfsprogs"]
fn each_line_crosses_a_hop_once_however_often_the_collector_loses_power() {
    let (sandbox, address) = (Sandbox::new(&["in"]), own_address());
    let volume = Volume::with_size(&sandbox, "ext4", 16 << 30);
    // The sender keeps its power, and so forgets all that it was told has arrived.
    std::os::unix::fs::symlink("../in", sandbox.path("disk/in")).unwrap();
    let mut tiers = Tiers::new(&sandbox, &[address]);
    tiers.multiplexing_collector(address);
    rustix::fs::syncfs(File::open(sandbox.path("disk")).unwrap()).unwrap();
    for _ in 0..crashes(10) {
        let agents = ["agent", "sender"].map(|name| tiers.start(name));
        tiers.let_run("disk/out4");
        volume.cut_power(|| drop(agents));
    }
    let collector = tiers.start("agent");
    tiers.finish_sending();
    drop(collector);
    tiers.lines.finish();
}
