//! Taking over the files of Flume's file channel.

mod agent;
mod damage;
mod interrupted;
mod logs;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use penstock::disk::SimDisk;
use penstock::internal::codec::jsonl;
use penstock::internal::flume::import::Takeover;
use penstock::internal::flume::key_store::KeyStore;
use penstock::{Event, FileChannel, FileChannelConfig};

use crate::support::Sandbox;

/// A channel that real Flume wrote.
struct Case {
    name: String,
    /// Each by its path below the case's directory.
    files: Vec<(PathBuf, Vec<u8>)>,
    properties: String,
    expected: Vec<Event>,
}

fn cases_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/flume/file-channel")
}

impl Case {
    fn all() -> Vec<Self> {
        let entries = fs::read_dir(cases_dir()).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let cases: Vec<_> = names.map(|name| Self::named(&name)).collect();
        assert_eq!(cases.len(), 9);
        cases
    }

    fn named(name: &str) -> Self {
        let dir = cases_dir().join(name);
        let archive = flate2::read::GzDecoder::new(File::open(dir.join("channel.tar.gz")).unwrap());
        let mut files = Vec::new();
        for entry in tar::Archive::new(archive).entries().unwrap() {
            let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
            entry.read_to_end(&mut bytes).unwrap();
            if entry.header().entry_type().is_file() {
                files.push((entry.path().unwrap().into_owned(), bytes));
            }
        }
        Self {
            name: name.into(),
            files,
            properties: fs::read_to_string(dir.join("channel.properties")).unwrap(),
            expected: from_jsonl(&fs::read_to_string(dir.join("expected.jsonl")).unwrap()),
        }
    }

    /// Drops most of the filler at the end of each log, which only costs time.
    fn trimmed(mut self) -> Self {
        for (_, bytes) in self.files.iter_mut().filter(|(_, it)| it.len() == 1 << 20) {
            let mut blocks = bytes.chunks(1024);
            let used = blocks.position(|block| *block == [0x80; 1024]).unwrap();
            bytes.truncate((used + 1) * 1024);
        }
        self
    }

    fn file(&mut self, path: &str) -> &mut Vec<u8> {
        let file = self.files.iter_mut().find(|(it, _)| it == Path::new(path));
        &mut file.unwrap().1
    }

    fn data_dirs(&self) -> &[&str] {
        match self.name.as_str() {
            "two-data-dirs" => &["/data1", "/data2"],
            _ => &["/data"],
        }
    }

    fn on_sim_disk(&self) -> SimDisk {
        let disk = SimDisk::new(1);
        self.write_to(&disk);
        disk
    }

    fn write_to(&self, disk: &SimDisk) {
        for (path, bytes) in &self.files {
            disk.write_file(Path::new("/").join(path), bytes).unwrap();
        }
    }

    /// Unpacks it beside an `agent.conf` whose sink writes to `out`.
    fn in_sandbox(&self, more_keys: &str) -> Sandbox {
        let sandbox = Sandbox::new(&["out"]);
        (self.files.iter()).for_each(|(path, bytes)| sandbox.write(path, bytes));
        let keys = self.properties.replace("@DIR@/", "") + more_keys;
        sandbox.write("agent.conf", agent_with(&keys));
        sandbox
    }

    #[track_caller]
    fn assert_delivered(&self, mut delivered: Vec<Event>) {
        let mut expected = self.expected.clone();
        // Flume brings back the events of open transactions in hash order, and we in put order.
        if self.name == "kill9-open-across-checkpoint" {
            delivered.sort_by(|a, b| a.body.cmp(&b.body));
            expected.sort_by(|a, b| a.body.cmp(&b.body));
        }
        assert_eq!(delivered.len(), expected.len(), "{}", self.name);
        assert!(delivered == expected, "{}: {delivered:?}", self.name);
    }
}

/// An agent that writes the events of a channel with `keys` to `out`, as JSON lines.
fn agent_with(keys: &str) -> String {
    let prefixed = |line: &str| format!("a1.channels.c1.{}\n", line.trim());
    let keys: String = keys.lines().map(prefixed).collect();
    format!(
        "a1.channels = c1 \n a1.sinks = k1 \n a1.sinks.k1.channel = c1 \n {keys}
         a1.sinks.k1.type = file_roll \n a1.sinks.k1.sink.directory = out
         a1.sinks.k1.sink.serializer = jsonl"
    )
}

/// Java keeps headers in no order.
fn with_sorted_headers(mut event: Event) -> Event {
    let mut headers: Vec<_> = event.headers.view().iter().collect();
    headers.sort_unstable();
    event.headers = headers.into_iter().collect();
    event
}

fn from_jsonl(text: &str) -> Vec<Event> {
    let mut reader = jsonl::Reader::default();
    let read = |line: &str| reader.read(line.as_bytes()).unwrap().to_event();
    text.lines().map(read).map(with_sorted_headers).collect()
}

/// Opens a channel as the agent does, with segments so small that an import takes many commits.
fn open(disk: &SimDisk, dirs: &[&str], key_store: Option<KeyStore>) -> anyhow::Result<FileChannel> {
    let mut config = FileChannelConfig::with_data_dirs(dirs);
    (config.disk, config.background_thread) = (disk.shared(), false);
    (config.max_file_size, config.minimum_required_space) = (8192, 0);
    (config.memory_bytes, config.limits.capacity) = (8192, 20);
    config.checkpoint_dir = Some("/checkpoint".into());
    let mut takeover = Takeover::default();
    takeover.checkpoint_dirs = vec!["/checkpoint".into(), "/backup".into()];
    takeover.key_store = key_store;
    takeover.open(config)
}

fn drain(channel: &FileChannel) -> Vec<Event> {
    let mut events = Vec::new();
    while channel.stats().events > 0 {
        let mut take = channel.take().unwrap();
        let taken = take.take(20).unwrap();
        events.extend(taken.iter().map(|it| with_sorted_headers(it.to_event())));
        take.commit().unwrap();
    }
    events
}

fn bodies(events: Vec<Event>) -> Vec<String> {
    let text = |event: Event| String::from_utf8(event.body).unwrap();
    events.into_iter().map(text).collect()
}

fn numbered(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(|n| format!("event {n}")).collect()
}
