//! `TAILDIR` on file systems that change a file's identity, or that come and go.

use std::fs;
use std::io::Write;
use std::process::Command;

use rustix::process::Signal;

use super::volume::Volume;
use crate::source_rig::pipeline;
use crate::support::{Process, Sandbox, wait_for};
use crate::taildir::rotation::lines;

fn append(sandbox: &Sandbox, text: String) {
    let file = fs::File::options()
        .append(true)
        .open(sandbox.path("disk/logs/app.log"));
    file.unwrap().write_all(text.as_bytes()).unwrap();
}

fn start_until(sandbox: &Sandbox, count: usize) -> Process {
    let keys = "type = taildir\npaths = disk/logs/*.log\npollDelay = 50";
    sandbox.write("agent.conf", pipeline(keys));
    let agent = sandbox.start("agent -f agent.conf");
    expect(sandbox, count);
    agent
}

fn expect(sandbox: &Sandbox, count: usize) {
    let last = lines(count - 1..count);
    wait_for(&last, || sandbox.output("out").contains(&last));
    assert_eq!(sandbox.output("out"), lines(0..count));
}

struct Overlay<'a>(&'a Sandbox);

impl Drop for Overlay<'_> {
    fn drop(&mut self) {
        let _ = Command::new("umount")
            .arg("--lazy")
            .arg(self.0.path("disk/logs"))
            .status();
    }
}

#[test]
#[ignore = "needs root"]
fn a_log_that_overlayfs_copies_up_is_not_sent_again() {
    for is_stopped in [false, true] {
        let sandbox = Sandbox::new(&["out"]);
        // The sandbox may itself be on overlayfs, which cannot be an upper layer.
        let _volume = Volume::new(&sandbox, "ext4");
        sandbox.write("disk/lower/app.log", lines(0..100));
        for dir in ["upper", "work", "logs"] {
            fs::create_dir(sandbox.path("disk").join(dir)).unwrap();
        }
        let layers = "lowerdir=disk/lower,upperdir=disk/upper,workdir=disk/work";
        let mut mount = sandbox.command(
            "mount",
            &format!("-t overlay -o {layers} overlay disk/logs"),
        );
        Process::start(&mut mount).wait().exited(0);
        let _overlay = Overlay(&sandbox);

        let agent = Some(start_until(&sandbox, 100)).filter(|_| !is_stopped);
        append(&sandbox, lines(100..200));
        let agent = agent.unwrap_or_else(|| start_until(&sandbox, 200));
        expect(&sandbox, 200);
        agent.stop(Signal::TERM).exited(0).never_says("WARN");
        append(&sandbox, lines(200..300));
        start_until(&sandbox, 300);
    }
}

#[test]
#[ignore = "needs root"]
fn a_log_whose_volume_is_mounted_late_goes_on_where_it_was() {
    let sandbox = Sandbox::new(&["out"]);
    let volume = Volume::new(&sandbox, "ext4");
    sandbox.write("disk/logs/app.log", lines(0..100));
    start_until(&sandbox, 100).stop(Signal::TERM).exited(0);
    append(&sandbox, lines(100..200));
    wait_for("the volume to unmount", || volume.unmount());

    // A whole run passes without it, and it comes back during the next.
    (sandbox.run("agent -f agent.conf --until-idle").exited(0)).never_says("is lost");
    let agent = sandbox.start("agent -f agent.conf");
    agent.wait_for_log("agent a started");
    volume.mount();
    expect(&sandbox, 200);
    append(&sandbox, lines(200..300));
    expect(&sandbox, 300);
    agent.stop(Signal::TERM).exited(0).never_says("is lost");
}
