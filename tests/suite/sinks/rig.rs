//! Runs sinks on one thread, over a file channel on a simulated disk.

use std::path::Path;
use std::task::Waker;

use penstock::channel::FileChannelConfig;
use penstock::disk::{Disk, SimDisk};
use penstock::internal::component::Activity;
use penstock::internal::connectors;
use penstock::internal::deliver;
use penstock::internal::deliver::Sink;
use penstock::{Channel, Event, FileChannel, Limits, MemoryChannel};

pub struct Rig {
    pub disk: SimDisk,
    pub channel: FileChannel,
    pub dead_letters: Channel,
    pub step_bytes: usize,
}

impl Rig {
    pub fn new() -> Self {
        Self::on(SimDisk::new(1))
    }

    /// Opens the channel that the disk has, or a new one.
    pub fn on(disk: SimDisk) -> Self {
        let mut config = FileChannelConfig::new("/channel");
        config.disk = disk.shared();
        config.background_thread = false;
        config.minimum_required_space = 0;
        config.max_file_size = 64 << 10;
        config.limits.transaction_capacity = 7;
        Self {
            disk,
            channel: FileChannel::open_with(config).unwrap(),
            dead_letters: MemoryChannel::new(Limits::default()).into(),
            step_bytes: Limits::TAKE_BYTES,
        }
    }

    /// Kills the process, and opens the channel again.
    pub fn restarted(self) -> Self {
        let disk = self.disk.clone();
        disk.kill();
        drop(self);
        disk.heal();
        disk.restart();
        Self::on(disk)
    }

    pub fn put(&self, events: &[Event]) {
        for events in events.chunks(7) {
            let mut put = self.channel.put().unwrap();
            events.iter().for_each(|event| put.put(event).unwrap());
            drop(put.submit().unwrap());
        }
        self.channel.flush().unwrap();
    }

    pub fn put_lines(&self, text: &str) {
        self.put(&text.lines().map(Event::new).collect::<Vec<_>>());
    }

    pub fn sink(&self, name: &str, settings: &str) -> Box<dyn Sink> {
        let (channel, dead_letters) = (self.channel.clone(), self.dead_letters.clone());
        let mut context = deliver::Context::new(
            name,
            channel.into(),
            self.disk.shared(),
            dead_letters.into(),
        );
        context.step_bytes = self.step_bytes;
        connectors::SINKS
            .from_text(settings)
            .unwrap()
            .start(context)
    }

    /// A `file_roll` sink that writes to `/NAME`.
    pub fn file_roll(&self, name: &str, settings: &str) -> Box<dyn Sink> {
        let common =
            format!("type = file_roll \n sink.directory = /{name} \n sink.rollInterval = 0");
        self.sink(name, &format!("{common} \n {settings}"))
    }

    /// Polls until the sink is idle.
    pub fn drain(&self, sink: &mut dyn Sink) -> anyhow::Result<()> {
        self.until_idle(|| sink.poll(Waker::noop()))
    }

    /// Drains and stops the sink.
    pub fn finish(&self, sink: &mut dyn Sink) -> anyhow::Result<()> {
        self.drain(sink)?;
        self.until_idle(|| sink.stop(Waker::noop()))
    }

    fn until_idle(&self, mut step: impl FnMut() -> anyhow::Result<Activity>) -> anyhow::Result<()> {
        for _ in 0..100_000 {
            match step()? {
                Activity::Busy => {}
                // The sink learns of a failure from its tickets.
                Activity::Waiting(_) => drop(self.channel.flush()),
                Activity::Idle(_) => return Ok(()),
            }
        }
        panic!("the sink never became idle");
    }

    /// The files in `/NAME`, oldest first.
    pub fn paths(&self, name: &str) -> Vec<String> {
        let names = self
            .disk
            .list(&Path::new("/").join(name))
            .unwrap_or_default();
        let path = |file: &std::ffi::OsString| format!("/{name}/{}", file.display());
        let mut paths: Vec<_> = names.iter().map(path).collect();
        paths.sort_by_key(|path| {
            let (series, count) = path.rsplit_once('-').unwrap_or_default();
            (series.to_owned(), count.len(), count.to_owned())
        });
        paths
    }

    pub fn files(&self, name: &str) -> Vec<Vec<u8>> {
        let read = |path| self.disk.read_file(path).unwrap();
        self.paths(name).into_iter().map(read).collect()
    }

    pub fn texts(&self, name: &str) -> Vec<String> {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        self.files(name).into_iter().map(text).collect()
    }
}

/// Distinct events of many lengths.
pub fn numbered(count: usize) -> Vec<Event> {
    let mut rng = fastrand::Rng::with_seed(count as u64);
    let event = |n| {
        let noise: String = (0..rng.usize(..300)).map(|_| rng.alphanumeric()).collect();
        Event::new(format!("{n:04} {noise}"))
    };
    (0..count).map(event).collect()
}

/// The events in a file of the `avro_event` serializer.
pub fn avro_events(file: &[u8]) -> Vec<Event> {
    #[derive(serde::Deserialize)]
    struct Record {
        headers: std::collections::BTreeMap<String, String>,
        #[serde(with = "apache_avro::serde::bytes")]
        body: Vec<u8>,
    }
    let event = |value| {
        let Record { headers, body } = apache_avro::from_value(&value).unwrap();
        let headers = headers.into_iter().collect();
        Event { headers, body }
    };
    let values = apache_avro::Reader::new(file).unwrap();
    values.map(Result::unwrap).map(event).collect()
}
