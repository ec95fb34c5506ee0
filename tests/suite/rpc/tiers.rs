//! Real agents joined by Avro, with processes killed and connections cut.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::Signal;

use crate::net::rig::own_address;
use crate::support::four_way::{FourWay, crashes};
use crate::support::{Process, Sandbox, wait_for};

/// The configuration of a file channel `c1`, with small segments.
pub fn file_channel(dir: &str) -> String {
    format!(
        "a1.channels = c1\na1.channels.c1.type = file\na1.channels.c1.dataDirs = {dir}\n\
         a1.channels.c1.maxFileSize = 300000\na1.channels.c1.minimumRequiredSpace = 1048576\n"
    )
}

/// The keys of `r1` that make it listen.
pub fn listening(kind: &str, address: SocketAddr) -> String {
    let (ip, port) = (address.ip(), address.port());
    format!(
        "a1.sources = r1\na1.sources.r1.type = {kind}\na1.sources.r1.bind = {ip}\na1.sources.r1.port = {port}\n"
    )
}

/// A sender that spools [`FourWay`]'s lines to some collectors.
pub struct Tiers<'a> {
    sandbox: &'a Sandbox,
    pub lines: FourWay<'a>,
    rng: fastrand::Rng,
}

impl<'a> Tiers<'a> {
    /// Writes `sender.conf`, whose sinks fail over in the order of `targets`.
    pub fn new(sandbox: &'a Sandbox, targets: &[SocketAddr]) -> Self {
        let mut config = file_channel("sender");
        config += "a1.sources = r1\na1.sources.r1.type = spooldir\na1.sources.r1.spoolDir = disk/in\na1.sources.r1.channels = c1\n";
        let mut names = String::new();
        for (n, target) in targets.iter().enumerate() {
            let (sink, ip, port) = (format!("a1.sinks.k{n}"), target.ip(), target.port());
            config += &format!(
                "{sink}.type = avro\n{sink}.channel = c1\n{sink}.hostname = {ip}\n{sink}.port = {port}\n"
            );
            names += &format!("k{n} ");
        }
        config += &format!("a1.sinks = {names}\n");
        if targets.len() > 1 {
            let group = "a1.sinkgroups.g";
            config += &format!(
                "a1.sinkgroups = g\n{group}.sinks = {names}\n{group}.processor.type = failover\n{group}.processor.maxpenalty = 300\n"
            );
        }
        sandbox.write("sender.conf", config);
        Self {
            sandbox,
            lines: FourWay::new(sandbox),
            rng: fastrand::Rng::with_seed(2),
        }
    }

    /// Makes `agent.conf` the four-way pipeline behind an `avro` source.
    pub fn multiplexing_collector(&self, address: SocketAddr) {
        let config = fs::read_to_string(self.sandbox.path("agent.conf")).unwrap();
        let kept = config
            .lines()
            .filter(|line| !line.contains("spool") && !line.starts_with("a1.sources ="));
        self.sandbox.write(
            "agent.conf",
            listening("avro", address) + &Vec::from_iter(kept).join("\n"),
        );
    }

    /// Writes `NAME.conf`, for a collector that writes everything to the directory `NAME`.
    fn plain_collector(&self, name: &str, address: SocketAddr) {
        fs::create_dir(self.sandbox.path(name)).unwrap();
        let sink = format!(
            "a1.sources.r1.channels = c1\na1.sinks = k1\na1.sinks.k1.type = file_roll\n\
             a1.sinks.k1.channel = c1\na1.sinks.k1.sink.directory = {name}\n"
        );
        let config = listening("avro", address) + &file_channel(&format!("{name}.channel")) + &sink;
        self.sandbox.write(format!("{name}.conf"), config);
    }

    pub fn start(&self, name: &str) -> Process {
        let agent = self
            .sandbox
            .start(&format!("agent -f {name}.conf --state-dir {name}.state"));
        agent.wait_for_log("agent a1 started");
        agent
    }

    fn written(&self, dir: &str) -> u64 {
        let files = fs::read_dir(self.sandbox.path(dir)).unwrap();
        files
            .filter_map(|file| file.ok()?.metadata().ok())
            .map(|file| file.len())
            .sum()
    }

    /// Returns at a random moment while events flow into the directory `output`.
    pub fn let_run(&mut self, output: &str) {
        let before = self.written(output);
        wait_for("output", || {
            self.lines.top_up();
            self.written(output) > before
        });
        std::thread::sleep(Duration::from_micros(self.rng.u64(..10_000)));
    }

    /// Kills the sender or the collector, again and again. Returns the last collector, once the
    /// sender has nothing more.
    fn kill_either(&mut self, collector_name: &str, output: &str) -> Process {
        let names = [collector_name, "sender"];
        let mut agents = names.map(|name| Some(self.start(name)));
        for _ in 0..crashes(14) {
            self.let_run(output);
            let victim = self.rng.usize(..2);
            agents[victim] = None;
            agents[victim] = Some(self.start(names[victim]));
        }
        agents[1] = None;
        self.finish_sending();
        agents[0].take().unwrap()
    }

    pub fn finish_sending(&self) {
        self.sandbox
            .run("agent -f sender.conf --state-dir sender.state --until-idle")
            .exited(0);
    }

    /// Stops a plain collector, and returns all that it has written.
    fn collected(&self, name: &str, collector: Process) -> String {
        collector.stop(Signal::TERM).exited(0);
        self.sandbox
            .run(&format!("agent -f {name}.conf --until-idle"))
            .exited(0);
        self.sandbox.output(name)
    }

    fn input(&self) -> String {
        self.sandbox.output("disk/in")
    }

    #[track_caller]
    fn assert_is_input(&self, output: &str) {
        let input = self.input();
        let difference = output.lines().zip(input.lines()).find(|(a, b)| a != b);
        assert_eq!((difference, output.len()), (None, input.len()));
        println!("{} lines: none lost or duplicated", input.lines().count());
    }
}

#[test]
fn each_line_crosses_a_hop_once_however_often_either_agent_is_killed() {
    let (sandbox, address) = (Sandbox::new(&[]), own_address());
    let mut tiers = Tiers::new(&sandbox, &[address]);
    tiers.plain_collector("out", address);
    let collector = tiers.kill_either("out", "out");
    tiers.assert_is_input(&tiers.collected("out", collector));
}

#[test]
fn each_line_reaches_a_multiplexing_collector_once_however_often_either_is_killed() {
    let (sandbox, address) = (Sandbox::new(&[]), own_address());
    let mut tiers = Tiers::new(&sandbox, &[address]);
    tiers.multiplexing_collector(address);
    drop(tiers.kill_either("agent", "disk/out4"));
    tiers.lines.finish();
}

/// Relays connections, and cuts each after a random number of reply bytes. Counts the cuts.
fn faulty_relay(to: SocketAddr) -> (SocketAddr, Arc<AtomicUsize>) {
    let listener = TcpListener::bind(own_address()).unwrap();
    let (address, cuts) = (
        listener.local_addr().unwrap(),
        Arc::<AtomicUsize>::default(),
    );
    let (counted, mut rng) = (cuts.clone(), fastrand::Rng::with_seed(3));
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(to) else {
                return;
            };
            let (near, far) = (Arc::new(near), Arc::new(far));
            let ends = (near.clone(), far.clone());
            // Calls that are under way still reach the collector, while the sender starts again.
            std::thread::spawn(move || {
                let _ = io::copy(&mut &*ends.0, &mut &*ends.1);
                ends.1.shutdown(Shutdown::Write)
            });
            // Each cut has a whole window sent again, so a long backlog would take minutes.
            let is_cut = counted.load(Ordering::Relaxed) < 3 * crashes(10);
            let allowed = if is_cut { rng.u64(70..400) } else { u64::MAX };
            let relayed = io::copy(&mut (&*far).take(allowed), &mut &*near);
            counted.fetch_add(
                relayed.is_ok_and(|bytes| bytes == allowed).into(),
                Ordering::Relaxed,
            );
            let _ = near.shutdown(Shutdown::Write);
            std::thread::spawn(move || io::copy(&mut &*far, &mut io::sink()));
        }
    });
    (address, cuts)
}

#[test]
fn each_line_crosses_a_hop_once_when_connections_are_cut_in_the_middle_of_replies() {
    let (sandbox, address) = (Sandbox::new(&[]), own_address());
    let (relay, cuts) = faulty_relay(address);
    let mut tiers = Tiers::new(&sandbox, &[relay]);
    tiers.plain_collector("out", address);
    let [collector, sender] = ["out", "sender"].map(|name| tiers.start(name));
    while cuts.load(Ordering::Relaxed) < crashes(10) {
        tiers.let_run("out");
    }
    drop(sender);
    tiers.finish_sending();
    collector
        .stop(Signal::TERM)
        .exited(0)
        .says("repeats skipped");
    tiers.assert_is_input(&tiers.collected("out", tiers.start("out")));
}

#[test]
fn failing_over_between_two_collectors_loses_nothing() {
    let (sandbox, addresses) = (Sandbox::new(&[]), [own_address(), own_address()]);
    let mut tiers = Tiers::new(&sandbox, &addresses);
    tiers.plain_collector("first", addresses[0]);
    tiers.plain_collector("second", addresses[1]);
    let [mut first, second, sender] = ["first", "second", "sender"].map(|name| tiers.start(name));
    for _ in 0..crashes(4) {
        tiers.let_run("first");
        drop(first);
        tiers.let_run("second");
        first = tiers.start("first");
    }
    drop(sender);
    tiers.finish_sending();
    let (input, output) = (
        tiers.input(),
        tiers.collected("first", first) + &tiers.collected("second", second),
    );
    assert!(output.lines().collect::<HashSet<_>>() == input.lines().collect());
    println!(
        "{} lines: none lost, {} written",
        input.lines().count(),
        output.lines().count()
    );
}
