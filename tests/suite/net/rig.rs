//! Runs one network source on a thread, as the agent does.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use penstock::channel::Signal;
use penstock::internal::agent::metrics::Counters;
use penstock::internal::component::Activity;
use penstock::internal::config::Settings;
use penstock::internal::connectors;
use penstock::internal::ingest::source::SourceRunner;
use penstock::internal::ingest::{ChannelWriter, Destinations, Routing};
use penstock::{Channel, Event, Limits, MemoryChannel, disk};

use super::client::{Http, Message, request};
use crate::support::{Process, Sandbox, wait_for};

/// An address of this machine's loopback network that no other test uses.
pub fn own_address() -> SocketAddr {
    static NEXT: AtomicU32 = AtomicU32::new(2);
    let host = (std::process::id() % 8000 + 1) << 11 | NEXT.fetch_add(1, Ordering::Relaxed);
    (Ipv4Addr::from(127 << 24 | host), 24_514).into()
}

pub fn memory(capacity: u64, keep_alive: Duration) -> Channel {
    let mut limits = Limits::default();
    (limits.capacity, limits.keep_alive) = (capacity, keep_alive);
    MemoryChannel::new(limits).into()
}

pub fn roomy() -> Channel {
    MemoryChannel::new(Limits::default()).into()
}

/// Takes all that `channel` holds.
pub fn drain(channel: &Channel) -> Vec<Event> {
    let mut all = Vec::new();
    loop {
        let mut take = channel.take().unwrap();
        let events = take.take(usize::MAX).unwrap();
        if events.is_empty() {
            return all;
        }
        all.extend(events.iter().map(|event| event.to_event()));
        take.commit().unwrap();
    }
}

pub fn bodies(events: &[Event]) -> Vec<String> {
    events
        .iter()
        .map(|event| String::from_utf8_lossy(&event.body).into())
        .collect()
}

/// `{NAME=VALUE, ...} BODY`, with the headers sorted.
pub fn shown(event: &Event) -> String {
    let headers = event.headers.view().iter();
    let mut headers: Vec<_> = headers
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    headers.sort();
    format!(
        "{{{}}} {}",
        headers.join(", "),
        String::from_utf8_lossy(&event.body)
    )
}

pub fn count(counters: &Counters, name: &str) -> u64 {
    counters
        .list()
        .iter()
        .find(|(known, _)| *known == name)
        .unwrap()
        .1
}

/// A writer to `channels`, which are called `c1`, `c2` and so on.
pub fn writer(settings: &Settings, channels: &[Channel], signal: &Arc<Signal>) -> ChannelWriter {
    let names: Vec<_> = (1..=channels.len()).map(|n| format!("c{n}")).collect();
    let routing = Routing::configure(settings, &names).unwrap();
    let destinations = Destinations {
        channels: names.into_iter().zip(channels.iter().cloned()).collect(),
        dead_letters: roomy().into(),
        unrouted: roomy().into(),
    };
    ChannelWriter::open(
        "r1",
        routing,
        destinations,
        settings.counters(),
        disk::os(),
        signal.waker(),
    )
    .unwrap()
}

pub struct Served {
    pub address: SocketAddr,
    pub channel: Channel,
    counters: Counters,
    must_stop: Arc<AtomicBool>,
    signal: Arc<Signal>,
    thread: Option<JoinHandle<()>>,
}

impl Served {
    /// A source of the type `kind`, on a channel with room.
    pub fn new(kind: &str, keys: &str) -> Self {
        Self::on(roomy(), kind, keys)
    }

    pub fn on(channel: Channel, kind: &str, keys: &str) -> Self {
        let address = own_address();
        let (ip, port) = (address.ip(), address.port());
        let settings = Settings::from_text(&format!(
            "type = {kind} \n bind = {ip} \n host = {ip} \n port = {port} \n ports = {port} {} \n {keys}",
            port + 1
        ));
        let plan = connectors::SOURCES
            .build(&settings)
            .unwrap_or_else(|| panic!("{}", settings.finish()));
        let (signal, must_stop) = (Signal::new(), Arc::<AtomicBool>::default());
        let writer = writer(&settings, std::slice::from_ref(&channel), &signal);
        let runner = SourceRunner::new(plan.start(disk::os()).unwrap(), writer);
        let shared = (signal.clone(), must_stop.clone());
        Self {
            address,
            channel,
            counters: settings.counters().clone(),
            must_stop,
            signal,
            thread: Some(std::thread::spawn(move || {
                run(runner, &shared.0, &shared.1)
            })),
        }
    }

    pub fn count(&self, name: &str) -> u64 {
        count(&self.counters, name)
    }

    /// Takes events until there have been at least `count`.
    pub fn expect(&self, count: usize) -> Vec<Event> {
        let mut events = Vec::new();
        wait_for("events", || {
            events.extend(drain(&self.channel));
            events.len() >= count
        });
        events
    }

    /// Sends one request on a new connection.
    pub fn ask(&self, line: &str, headers: &str, body: impl AsRef<[u8]>) -> Message {
        Http::connect(self.address)
            .send(&request(line, headers, body.as_ref()))
            .unwrap()
    }

    pub fn ask_to_stop(&self) {
        self.must_stop.store(true, Ordering::SeqCst);
        self.signal.raise();
    }

    /// Returns once the source has stopped.
    pub fn stop(&mut self) {
        self.ask_to_stop();
        let thread = self.thread.take().unwrap();
        wait_for("the source to stop", || thread.is_finished());
        thread.join().unwrap();
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.ask_to_stop();
    }
}

/// Ends at the first error, as a process would at a power cut.
fn run(mut runner: SourceRunner, signal: &Signal, must_stop: &AtomicBool) {
    loop {
        let is_stopping = must_stop.load(Ordering::SeqCst);
        match if is_stopping {
            runner.stop()
        } else {
            runner.poll()
        } {
            Ok(Activity::Busy) => {}
            Ok(Activity::Idle(_)) if is_stopping => return,
            Ok(Activity::Idle(wait) | Activity::Waiting(wait)) => drop(signal.wait(wait)),
            Err(_) => return,
        }
    }
}

/// A configuration of one source on any port of 127.0.0.1, a file channel, and `file_roll` into `out`.
pub fn agent_config(kind: &str, keys: &str) -> String {
    let host = if kind.contains("syslog") {
        "host"
    } else {
        "bind"
    };
    let port = if kind.contains("multiport") {
        "ports"
    } else {
        "port"
    };
    let source = format!("type = {kind}\nchannels = c1\n{host} = 127.0.0.1\n{port} = 0\n{keys}");
    let source = source
        .lines()
        .map(|line| format!("a1.sources.r1.{}\n", line.trim()));
    let source: String = source.collect();
    source
        + "a1.sources = r1\na1.channels = c1\na1.sinks = k1\n\
           a1.channels.c1.type = file\na1.channels.c1.minimumRequiredSpace = 1048576\n\
           a1.sinks.k1.type = file_roll\na1.sinks.k1.channel = c1\na1.sinks.k1.sink.directory = out\n"
}

/// Waits for the agent to start, and gives the address that its source took.
pub fn address_of(agent: &Process) -> SocketAddr {
    agent.wait_for_log("agent a1 started");
    let log = agent.log();
    let rest = log.split_once("listening on ").unwrap().1;
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// Starts the real binary with [`agent_config`].
pub fn agent(sandbox: &Sandbox, kind: &str, keys: &str) -> (Process, SocketAddr) {
    sandbox.write("agent.conf", agent_config(kind, keys));
    let agent = sandbox.start("agent -f agent.conf");
    let address = address_of(&agent);
    (agent, address)
}

/// The path of one of the TLS stores.
pub fn store(name: &str) -> String {
    format!(
        "{}/tests/suite/net/stores/{name}",
        env!("CARGO_MANIFEST_DIR")
    )
}

/// The keys that make a source serve TLS as `localhost`.
pub fn server_tls() -> String {
    format!(
        "ssl = true\nkeystore = {}\nkeystore-password = changeit",
        store("server.p12")
    )
}
