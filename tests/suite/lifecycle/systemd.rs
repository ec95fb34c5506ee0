//! Notices to the service manager, which a socket of the test stands for.

use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::Signal;

use super::rig::*;
use super::stopping::{frozen_in_recovery, with_crashed_channel};
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

struct Manager(UnixDatagram);

impl Manager {
    fn new(sandbox: &Sandbox) -> Self {
        Self(UnixDatagram::bind(sandbox.path("notify")).unwrap())
    }

    fn next_within(&self, timeout: Duration) -> Option<String> {
        let mut notice = [0; 1024];
        self.0.set_read_timeout(Some(timeout)).unwrap();
        let len = self.0.recv(&mut notice).ok()?;
        Some(String::from_utf8_lossy(&notice[..len]).into())
    }

    /// The next notice that starts so. Only routine ones may come before it.
    #[track_caller]
    fn expect(&self, start: &str) -> String {
        let mut notice = String::new();
        wait_for(start, || {
            notice = self.next_within(Duration::from_secs(60)).unwrap();
            notice.starts_with(start)
                || !(notice.starts_with("WATCHDOG") || notice.starts_with("EXTEND"))
        });
        assert!(
            notice.starts_with(start),
            "{notice:?} came before {start:?}"
        );
        notice
    }
}

fn service(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.command(PENSTOCK, "agent -f agent.conf --no-reload-conf");
    command
        .env("NOTIFY_SOCKET", sandbox.path("notify"))
        .env("WATCHDOG_USEC", "150000");
    command.env_remove("WATCHDOG_PID");
    command
}

#[test]
fn it_says_when_it_is_ready_reloading_and_stopping_and_its_commands_cannot() {
    let sandbox = Sandbox::new(&[]);
    let manager = Manager::new(&sandbox);
    sandbox.write(
        "source.sh",
        "echo ${NOTIFY_SOCKET-none} ${WATCHDOG_USEC-none}",
    );
    sandbox.write("filter.sh", "echo ${NOTIFY_SOCKET-out}");
    let more = "a1.sources.r1.type = exec\na1.sources.r1.command = sh source.sh\n\
        a1.configfilters = f\na1.configfilters.f.type = external\n\
        a1.configfilters.f.command = sh filter.sh\na1.sinks.k1.sink.directory = ${f[x]}";
    sandbox.write("agent.conf", pipeline(&[more]));
    let agent = Process::start(&mut service(&sandbox));
    manager.expect("READY=1");
    manager.expect("WATCHDOG=1");
    wait_for("the command", || !sandbox.output("out").is_empty());
    assert_eq!(sandbox.output("out"), "none none\n");

    for (change, status) in [
        ("", "STATUS=running\n"),
        ("a1.sinks.k1.type = x", "a reload was refused"),
    ] {
        sandbox.write("agent.conf", pipeline(&[more, change]));
        agent.signal(Signal::HUP);
        assert!(manager.expect("RELOADING=1").contains("MONOTONIC_USEC="));
        assert!(manager.expect("READY=1").contains(status));
    }
    agent.signal(Signal::TERM);
    manager.expect("STOPPING=1");
    drop(manager);
    agent.wait().exited(0);
}

#[test]
fn the_watchdog_starves_while_the_supervisor_hangs() {
    let sandbox = Sandbox::new(&["in", "out"]);
    let manager = Manager::new(&sandbox);
    let clean = pipeline(&[MEMORY]).replace("a1.channels.c1.dataDirs = data\n", "");
    sandbox.write("agent.conf", clean);
    // The supervisor's thread prints the summary, and this pipe is full.
    let (_unread, mut pipe) = std::io::pipe().unwrap();
    fcntl_setfl(&pipe, OFlags::NONBLOCK).unwrap();
    while pipe.write(&[b'\n'; 4096]).is_ok() {}
    fcntl_setfl(&pipe, OFlags::empty()).unwrap();
    let mut agent = service(&sandbox)
        .arg("--until-idle")
        .stdout(pipe)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let notices = std::panic::catch_unwind(move || {
        manager.expect("READY=1");
        manager.expect("STOPPING=1");
        wait_for("silence", || {
            manager.next_within(Duration::from_millis(600)).is_none()
        });
    });
    assert!(agent.try_wait().unwrap().is_none());
    agent.kill().unwrap();
    agent.wait().unwrap();
    notices.unwrap();
}

#[test]
fn a_long_recovery_asks_for_more_time() {
    let sandbox = with_crashed_channel();
    let manager = Manager::new(&sandbox);
    // The rest of the recovery may win the race with the thread that asks.
    wait_for("an extension", || {
        let agent = frozen_in_recovery(|| Process::start(&mut service(&sandbox)));
        while manager.next_within(Duration::from_millis(1100)).is_some() {}
        agent.signal(Signal::CONT);
        let first = manager.next_within(Duration::from_secs(60)).unwrap();
        first == "EXTEND_TIMEOUT_USEC=30000000\n"
    });
}

#[test]
fn the_socket_may_have_an_abstract_address() {
    let (sandbox, name) = (Sandbox::new(&[]), format!("penstock-{}", fastrand::u64(..)));
    let address = SocketAddr::from_abstract_name(&name).unwrap();
    let manager = Manager(UnixDatagram::bind_addr(&address).unwrap());
    let source = "a1.sources.r1.type = seq\na1.sources.r1.totalEvents = 1";
    sandbox.write("agent.conf", pipeline(&[source]));
    let _agent = Process::start(service(&sandbox).env("NOTIFY_SOCKET", format!("@{name}")));
    manager.expect("READY=1");
}
