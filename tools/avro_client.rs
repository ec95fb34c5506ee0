//! `penstock avro-client`: sends lines to a source, through the agent's own sinks.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use penstock::channel::Signal;
use penstock::event::HeaderMap;
use penstock::internal::codec::LineReader;
use penstock::internal::component::Activity;
use penstock::internal::config::{
    Diagnostics, Environment, Origin, Property, Settings, parse_properties,
};
use penstock::internal::connectors;
use penstock::internal::deliver;
use penstock::internal::deliver::{Sink, group};
use penstock::internal::ingest::SideChannel;
use penstock::internal::wording::counted;
use penstock::{Channel, Limits, MemoryChannel, disk};

/// What a file of `--dirname` is renamed with once it is delivered, as by a `spooldir` source.
const SENT_SUFFIX: &str = ".COMPLETED";
/// What Flume's client appends, by a slip.
const FLUMES_SUFFIX: &str = "fileSuffix";
/// A failure is final after this many in a row, or this long after the last delivery. They are
/// enough to halve a batch down to one event.
const ATTEMPTS: u32 = 8;
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(50);
const BUFFER_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The source's host
    #[arg(
        short = 'H',
        long,
        requires = "port",
        required_unless_present = "rpc_props"
    )]
    host: Option<String>,

    /// The source's port
    #[arg(short, long, requires = "host")]
    port: Option<u16>,

    /// Client properties in place of host and port: client.type, hosts, and the keys of a sink
    #[arg(short = 'P', long = "rpcProps", value_name = "FILE")]
    rpc_props: Option<PathBuf>,

    /// The file to send, one event a line [default: standard input]
    #[arg(short = 'F', long, value_name = "FILE")]
    filename: Option<PathBuf>,

    /// Send each file in this directory, oldest first, and then add .COMPLETED to its name
    #[arg(long, value_name = "DIR", conflicts_with = "filename")]
    dirname: Option<PathBuf>,

    /// A properties file with the headers of every event
    #[arg(short = 'R', long = "headerFile", value_name = "FILE")]
    header_file: Option<PathBuf>,

    /// Flume's options that concern Java.
    #[arg(short = 'c', short_aliases = ['C', 'D'], long = "conf", aliases = ["classpath", "plugins-path"], hide = true)]
    _no_effect: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let headers = read_properties(args.header_file.as_deref())?;
    let headers: HeaderMap = headers.iter().map(|it| (&it.key, &it.value)).collect();
    let mut limits = Limits::default();
    (limits.byte_capacity, limits.keep_alive) = (BUFFER_BYTES, Duration::MAX);
    let channel = Channel::from(MemoryChannel::new(limits));
    let mut client = Client {
        sink: start_sinks(&args, &channel)?,
        channel,
        headers,
        signal: Signal::new(),
    };
    match (&args.dirname, &args.filename) {
        (Some(dir), _) => client.send_directory(dir)?,
        (_, Some(file)) => client.send_file(file)?,
        _ => client.send(io::stdin())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn read_properties(path: Option<&Path>) -> anyhow::Result<Vec<Property>> {
    let Some(path) = path else {
        return Ok(Vec::new());
    };
    let bytes = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    let mut diagnostics = Diagnostics::default();
    let properties = parse_properties(&path.to_string_lossy(), &bytes, &mut diagnostics);
    ensure!(diagnostics.errors() == 0, "{diagnostics}");
    Ok(properties)
}

/// One sink for each host, joined as `client.type` says.
fn start_sinks(args: &Args, channel: &Channel) -> anyhow::Result<Box<dyn Sink>> {
    let all = read_properties(args.rpc_props.as_deref())?;
    let get = |key: &str| {
        all.iter()
            .rfind(|it| it.key == key)
            .map(|it| it.value.as_str())
    };
    let (alias, processor) = match get("client.type")
        .unwrap_or("default")
        .to_lowercase()
        .as_str()
    {
        "default" => ("avro", None),
        "thrift" => ("thrift", None),
        "default_failover" => ("avro", Some("failover")),
        "default_loadbalance" => ("avro", Some("load_balance")),
        other => bail!(
            "client.type is {other:?}; it can be default, thrift, default_failover or default_loadbalance"
        ),
    };
    let mut hosts = Vec::from_iter(args.host.as_deref().zip(args.port));
    for name in get("hosts").unwrap_or_default().split_whitespace() {
        let address = get(&format!("hosts.{name}")).and_then(|address| address.rsplit_once(':'));
        let address = address.and_then(|(host, port)| Some((host, port.parse().ok()?)));
        hosts.push(
            address.with_context(|| {
                format!("{:?} must be set to HOST:PORT", format!("hosts.{name}"))
            })?,
        );
    }
    ensure!(!hosts.is_empty(), "the client properties must set hosts");

    let is_for_sink = |it: &&Property| {
        let first = it.key.split('.').next().unwrap_or_default();
        ![
            "client",
            "hosts",
            "host-selector",
            "max-attempts",
            "backoff",
            "maxBackoff",
            "maxConnections",
        ]
        .contains(&first)
    };
    let start = |(host, port): &(&str, u16)| {
        let address = format!("hostname = {}\nport = {port}", host.escape_debug());
        let settings = settings(
            all.iter().filter(is_for_sink).cloned(),
            &format!("type = {alias}\n{address}"),
        );
        settings.limit_batches(channel.limits().transaction_capacity);
        let plan = finish(&settings, connectors::SINKS.build(&settings))?;
        // With nowhere to set an event aside, one that is too large is a failure.
        let context = deliver::Context::new(
            *host,
            channel.clone(),
            disk::os(),
            SideChannel::new(|_| Ok(None)),
        );
        anyhow::Ok((format!("{host}:{port}"), plan.start(context)))
    };
    let Some(processor) = processor else {
        return Ok(start(&hosts[0])?.1);
    };
    let mut text = format!("sinks = all\nprocessor.type = {processor}");
    if processor == "load_balance" {
        text += &format!(
            "\nprocessor.backoff = true\nprocessor.selector = {}",
            get("host-selector").unwrap_or("round_robin").escape_debug()
        );
    }
    let settings = settings([], &text);
    let group = finish(&settings, group::Plan::configure(&settings))?;
    Ok(group.start(hosts.iter().map(start).collect::<Result<Vec<_>, _>>()?))
}

fn settings(properties: impl IntoIterator<Item = Property>, more: &str) -> Settings {
    const NAME: &str = "avro-client";
    let more = parse_properties(NAME, more.as_bytes(), &mut Diagnostics::default());
    let origin = Origin {
        file: NAME.into(),
        line: 0,
    };
    Settings::new(NAME, "", origin, properties.into_iter().chain(more))
        .in_environment(Rc::new(Environment::of_process()))
}

fn finish<T>(settings: &Settings, built: Option<T>) -> anyhow::Result<T> {
    let diagnostics = settings.finish();
    let built = built
        .filter(|_| !settings.has_errors())
        .with_context(|| diagnostics.to_string())?;
    diagnostics
        .all()
        .iter()
        .for_each(|warning| eprintln!("{warning}"));
    Ok(built)
}

struct Client {
    sink: Box<dyn Sink>,
    channel: Channel,
    headers: HeaderMap,
    signal: Arc<Signal>,
}

impl Client {
    fn send_directory(&mut self, dir: &Path) -> anyhow::Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(dir).with_context(|| format!("cannot list {dir:?}"))? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_sent = name.ends_with(SENT_SUFFIX) || name.ends_with(FLUMES_SUFFIX);
            if !is_sent && !name.starts_with('.') && path.is_file() {
                files.push((path.metadata()?.modified()?, path));
            }
        }
        files.sort();
        for (_, path) in files {
            let mut sent = path.clone().into_os_string();
            sent.push(SENT_SUFFIX);
            ensure!(
                !fs::exists(&sent)?,
                "{path:?} is not sent, because {sent:?} is in the way"
            );
            self.send_file(&path)?;
            fs::rename(&path, &sent)
                .with_context(|| format!("sent {path:?}, but cannot rename it"))?;
        }
        Ok(())
    }

    fn send_file(&mut self, path: &Path) -> anyhow::Result<()> {
        let file = File::open(path).map_err(anyhow::Error::new);
        file.and_then(|file| self.send(file))
            .with_context(|| format!("cannot send {path:?}"))
    }

    /// Returns once the source has accepted every line.
    fn send(&mut self, input: impl Read + Send + 'static) -> anyhow::Result<()> {
        let (channel, headers, signal) = (
            self.channel.clone(),
            self.headers.clone(),
            self.signal.clone(),
        );
        let (outcome, read) = std::sync::mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let _ = outcome.send(put_lines(input, &headers, &channel));
            signal.raise();
        })?;
        let before = self.channel.stats().taken_events;
        let (mut sent, mut failures, mut healthy_at, mut ended) = (before, 0, Instant::now(), None);
        let waker = self.signal.waker();
        loop {
            ended = ended.or_else(|| read.try_recv().ok());
            let activity = self.sink.poll(&waker);
            let stats = self.channel.stats();
            if stats.taken_events > sent || stats.events == 0 {
                (sent, failures, healthy_at) = (stats.taken_events, 0, Instant::now());
            }
            if let Some(ended) = ended.take_if(|_| stats.events == 0) {
                return ended;
            }
            match activity {
                Ok(Activity::Busy) => {}
                Ok(Activity::Idle(timeout)) => {
                    self.signal.wait(timeout);
                    healthy_at = Instant::now();
                }
                Ok(Activity::Waiting(timeout)) => drop(self.signal.wait(timeout)),
                Err(_) if failures + 1 < ATTEMPTS && healthy_at.elapsed() < PATIENCE => {
                    failures += 1;
                    std::thread::sleep(PAUSE);
                }
                Err(error) => {
                    let events = counted(sent - before, "event", "events");
                    return Err(error.context(format!("stopped after {events}")));
                }
            }
        }
    }
}

fn put_lines(mut input: impl Read, headers: &HeaderMap, channel: &Channel) -> anyhow::Result<()> {
    // Long enough for any line, and short enough for an event however wide its characters are.
    let mut lines = LineReader::new(channel.limits().max_event_bytes / 4);
    while !lines.is_closed() {
        lines
            .read_from(&mut input)
            .context("cannot read the input")?;
        while let Some(mut batch) = lines.take_batch(channel.limits().transaction_capacity) {
            batch.edit_headers(|own| own.assign(headers.view()));
            let mut put = channel.put()?;
            put.put_batch(batch)?;
            put.commit()?;
        }
    }
    if let cuts @ 1.. = lines.cuts() {
        tracing::warn!(
            "lines too long for one event were cut {}",
            counted(cuts, "time", "times")
        );
    }
    Ok(())
}
