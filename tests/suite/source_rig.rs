//! Runs one source on the test's own thread, and collects what it sends.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock::channel::Signal;
use penstock::disk::{self, Disk};
use penstock::internal::agent::metrics::Counters;
use penstock::internal::component::Activity;
use penstock::internal::config::Settings;
use penstock::internal::connectors;
use penstock::internal::ingest::selector::{Basis, Route, Selector};
use penstock::internal::ingest::source::SourceRunner;
use penstock::internal::ingest::{ChannelWriter, Destinations, Routing};
use penstock::{Channel, Event, EventBatch, Limits, MemoryChannel};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

type Hook = Arc<Mutex<Option<Box<dyn FnOnce() + Send>>>>;

type Sizes = Arc<Mutex<Vec<usize>>>;

struct Only(Vec<Route>, Hook, Sizes);

impl Selector for Only {
    fn routes(&self) -> &[Route] {
        &self.0
    }

    fn select(&mut self, batch: &EventBatch, chosen: &mut Vec<usize>) {
        if let Some(hook) = self.1.lock().take_if(|_| !batch.is_empty()) {
            hook();
        }
        self.2.lock().push(batch.len());
        chosen.extend(batch.iter().map(|_| 0));
    }

    fn basis(&self) -> Basis<'_> {
        Basis::Nothing
    }
}

pub struct Rig {
    root: TempDir,
    /// The source's keys. `@` stands for the directory of the test, which has a subdirectory `in`.
    pub config: String,
    pub disk: Arc<dyn Disk>,
    pub channel: Channel,
    pub events: Vec<Event>,
    counters: Counters,
    runner: Option<SourceRunner>,
    signal: Arc<Signal>,
    hook: Hook,
    batch_sizes: Sizes,
}

impl Rig {
    pub fn new(config: &str) -> Self {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("in")).unwrap();
        Self {
            root,
            config: config.into(),
            disk: disk::os(),
            channel: MemoryChannel::new(Limits::default()).into(),
            events: Vec::new(),
            counters: Counters::default(),
            runner: None,
            signal: Signal::new(),
            hook: Hook::default(),
            batch_sizes: Sizes::default(),
        }
    }

    /// The path of `name` in the directory `in`.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("in").join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let file = fs::File::options().append(true).open(self.path(name));
        file.unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// The names in the directory `in`, sorted.
    pub fn names(&self) -> Vec<String> {
        let names = self.disk.list(&self.path("")).unwrap().into_iter();
        let mut names: Vec<_> = names.map(|name| name.to_string_lossy().into()).collect();
        names.sort();
        names
    }

    pub fn try_start(&mut self) -> anyhow::Result<()> {
        let root = self.root.path().to_str().unwrap();
        let settings = Settings::from_text(&self.config.replace('@', root));
        let plan = connectors::SOURCES.build(&settings);
        let diagnostics = settings.finish();
        let plan = plan.ok_or_else(|| anyhow::anyhow!("{diagnostics}"))?;
        self.counters = settings.counters().clone();
        let routing = Routing {
            interceptors: Vec::new(),
            selector: Box::new(Only(
                vec![Route {
                    required: vec![0],
                    ..Route::default()
                }],
                self.hook.clone(),
                self.batch_sizes.clone(),
            )),
            fingerprint: 1,
        };
        let side = || Channel::from(MemoryChannel::new(Limits::default())).into();
        let destinations = Destinations {
            channels: vec![("c1".into(), self.channel.clone())],
            dead_letters: side(),
            unrouted: side(),
        };
        let (disk, waker) = (self.disk.clone(), self.signal.waker());
        let source = plan.start(disk.clone())?;
        let writer = ChannelWriter::open("r1", routing, destinations, &self.counters, disk, waker)?;
        self.runner = Some(SourceRunner::new(source, writer));
        Ok(())
    }

    /// One step of the source, which is started if need be. Nothing is taken from the channel.
    pub fn poll(&mut self) -> anyhow::Result<Activity> {
        if self.runner.is_none() {
            self.try_start().unwrap();
        }
        self.runner.as_mut().unwrap().poll()
    }

    /// Has `change` happen in the middle of a step, as the source sends its next events.
    pub fn at_next_batch(&self, change: impl FnOnce() + Send + 'static) {
        *self.hook.lock() = Some(Box::new(change));
    }

    /// Takes what the channel holds, and says whether that was anything.
    pub fn drain(&mut self) -> bool {
        let before = self.events.len();
        loop {
            let mut take = self.channel.take().unwrap();
            let events = take.take(usize::MAX).unwrap();
            if events.is_empty() {
                return self.events.len() > before;
            }
            self.events
                .extend(events.iter().map(|event| event.to_event()));
            take.commit().unwrap();
        }
    }

    /// Runs the source as the agent would, until `is_done`.
    pub fn run_until(&mut self, is_done: impl FnMut(&Self, Activity) -> bool) {
        self.drive(|rig| rig.poll().unwrap(), is_done);
    }

    /// Runs until the source has nothing more.
    pub fn settle(&mut self) {
        self.run_until(|_, activity| matches!(activity, Activity::Idle(_)));
    }

    /// Runs until `count` events have come in all, and then until the source has nothing more.
    pub fn expect(&mut self, count: usize) {
        self.run_until(|rig, _| rig.events.len() >= count);
        self.settle();
    }

    /// Fails unless `change` wakes the source.
    pub fn sleep_through(&self, change: impl FnOnce(&Self)) {
        self.signal.wait(Some(Duration::ZERO));
        change(self);
        assert!(self.signal.wait(Some(PATIENCE)));
    }

    pub fn stop(&mut self) {
        let step = |rig: &mut Self| rig.runner.as_mut().unwrap().stop().unwrap();
        self.drive(step, |_, activity| matches!(activity, Activity::Idle(_)));
        self.runner = None;
    }

    /// Ends the source without a chance to tidy up. The channel keeps what it has.
    pub fn kill(&mut self) {
        self.runner = None;
        self.drain();
    }

    fn drive(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Activity,
        mut is_done: impl FnMut(&Self, Activity) -> bool,
    ) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let mut activity = step(self);
            if self.drain() {
                activity = Activity::Busy;
            }
            if is_done(self, activity) {
                return;
            }
            let left = deadline.saturating_duration_since(Instant::now());
            let last = self
                .events
                .last()
                .map(|event| event.body.escape_ascii().to_string());
            assert!(
                !left.is_zero(),
                "stuck after {} events, the last {last:?}",
                self.events.len()
            );
            if let Activity::Waiting(wait) | Activity::Idle(wait) = activity {
                self.signal
                    .wait(Some(wait.map_or(left, |wait| wait.min(left))));
            }
        }
    }

    pub fn largest_batch(&self) -> Option<usize> {
        self.batch_sizes.lock().iter().copied().max()
    }

    pub fn bodies(&self) -> Vec<String> {
        let text = |event: &Event| String::from_utf8(event.body.clone()).unwrap();
        self.events.iter().map(text).collect()
    }

    /// A counter or a gauge of the source, since its last start.
    pub fn count(&self, name: &str) -> u64 {
        let counters = self.counters.list();
        let found = counters.iter().find(|(known, _)| *known == name);
        found.map_or(0, |(_, count)| *count)
    }

    /// How many streams the channel has a cursor for.
    pub fn cursors(&self) -> usize {
        let cursors = self.channel.chain().unwrap().cursors("source/r1/").unwrap();
        cursors.iter().count()
    }
}

/// `PREFIX N` for each number.
pub fn numbered(prefix: &str, numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{prefix} {number}")).collect()
}

/// The lines as a file would hold them.
pub fn text(lines: &[String]) -> String {
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// With a byte order mark, as Windows saves it.
pub fn utf16le(text: &str) -> Vec<u8> {
    let units = std::iter::once(0xfeff).chain(text.encode_utf16());
    units.flat_map(u16::to_le_bytes).collect()
}

pub fn gbk(text: &str) -> Vec<u8> {
    encoding_rs::GBK.encode(text).0.into()
}

/// An agent that carries the events of a source through a file channel to the directory `out`.
pub fn pipeline(source_keys: &str) -> String {
    let keys = source_keys
        .lines()
        .map(|key| format!("a.sources.r.{key}\n"));
    keys.collect::<String>()
        + "a.sources = r\na.channels = c\na.sinks = k\na.sources.r.channels = c\n\
           a.channels.c.type = file\na.sinks.k.type = file_roll\na.sinks.k.channel = c\n\
           a.sinks.k.sink.directory = out\na.sinks.k.sink.rollInterval = 0\n"
}
