//! Penstock takes the place of real Flume, on the same files and the same configuration.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::ops::Range;

use apache_avro::{Schema, Writer, types::Value};

use super::flume::Flume;
use crate::support::{Outcome, Sandbox};

/// What the channel holds, so Flume stops reading there while its sink is down.
const CAPACITY: usize = 3000;
const TAILDIR: &str = "type = TAILDIR \n filegroups = g \n filegroups.g = @/in/app.log
    positionFile = @/positions.json \n writePosInterval = 200";
const DIRS: &str = "dataDirs = @/data1,@/data2 \n checkpointDir = @/checkpoint";

/// One agent. Its sink is down until the directory `out` exists.
struct Site {
    sandbox: Sandbox,
    config: String,
}

fn lines(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|n| format!("line {n:05} žluťoučký")).collect()
}

impl Site {
    fn new(source: &str, channel: &str) -> Self {
        let sandbox = Sandbox::new(&["in", "home"]);
        let channel = format!(
            "type = file \n capacity = {CAPACITY} \n transactionCapacity = 100 \n keep-alive = 1
             maxFileSize = 100000 \n {channel}"
        );
        let sink =
            "type = file_roll \n channel = c1 \n sink.directory = @/out \n sink.rollInterval = 0";
        let source = format!("channels = c1 \n {source}");
        let mut config = String::from("a1.sources = r1\na1.channels = c1\na1.sinks = k1\n");
        for (name, keys) in [
            ("sources.r1", &*source),
            ("channels.c1", &channel),
            ("sinks.k1", sink),
        ] {
            let keys = keys.lines().map(str::trim).filter(|key| !key.is_empty());
            config.extend(keys.map(|key| format!("a1.{name}.{key}\n")));
        }
        let config = config.replace("@/", sandbox.path("").to_str().unwrap());
        Self { sandbox, config }
    }

    fn append(&self, numbers: Range<usize>) {
        let mut options = fs::File::options();
        let file = options
            .create(true)
            .append(true)
            .open(self.sandbox.path("in/app.log"));
        let text = lines(numbers).join("\n") + "\n";
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn flume(&self) -> Flume {
        Flume::start(&self.sandbox.path("home"), &self.config)
    }

    /// Runs Flume until its channel is full.
    fn flume_with_backlog(&self) -> Flume {
        let mut flume = self.flume();
        flume.wait_until("a full channel", || {
            self.has_flume_logged("channel is full")
        });
        flume
    }

    fn has_flume_logged(&self, text: &str) -> bool {
        fs::read_to_string(self.sandbox.path("home/flume.log")).is_ok_and(|log| log.contains(text))
    }

    fn bring_sink_up(&self) {
        fs::create_dir_all(self.sandbox.path("out")).unwrap();
    }

    fn take_sink_down(&self) {
        fs::remove_dir_all(self.sandbox.path("out")).unwrap();
    }

    #[track_caller]
    fn penstock(&self) -> Outcome {
        self.bring_sink_up();
        self.sandbox.run_until_idle(&self.config)
    }

    fn delivered(&self) -> Vec<String> {
        self.sandbox
            .output("out")
            .lines()
            .map(String::from)
            .collect()
    }

    #[track_caller]
    fn assert_delivered(&self, numbers: Range<usize>) {
        let (delivered, expected) = (self.delivered(), lines(numbers));
        let first_wrong = delivered.iter().zip(&expected).find(|(a, b)| a != b);
        assert_eq!((delivered.len(), first_wrong), (expected.len(), None));
    }

    fn delete_flumes_files(&self) {
        for dir in ["data1", "data2", "checkpoint"] {
            let is_flumes = |name: &&String| {
                ["log-", "checkpoint", "inflight"]
                    .iter()
                    .any(|it| name.starts_with(it))
            };
            for name in self.sandbox.list(dir).iter().filter(is_flumes) {
                fs::remove_file(self.sandbox.path(dir).join(name)).unwrap();
            }
        }
    }
}

#[test]
#[ignore = "needs Flume"]
fn every_line_arrives_once_on_the_way_to_penstock_and_back() {
    let site = Site::new(TAILDIR, DIRS);
    site.append(0..5000);
    let flume = site.flume_with_backlog();
    site.sandbox.write("agent.conf", &site.config);
    let too_early = site.sandbox.run("agent -f agent.conf --until-idle");
    too_early.exited(1).says("in use by another process");
    flume.stop();
    site.append(5000..6000);
    site.penstock()
        .says("imported 3000 events")
        .never_says("WARN channel");
    site.assert_delivered(0..6000);

    let penstock = site.sandbox.start("agent -f agent.conf");
    penstock.wait_for_log("agent a1 started");
    let mut flume = site.flume();
    flume.wait_until("Flume to be shut out", || {
        site.has_flume_logged("Cannot lock")
    });
    drop(flume);
    penstock.stop(rustix::process::Signal::TERM).exited(0);

    // The way back, as the migration guide has it.
    site.delete_flumes_files();
    site.append(6000..7000);
    let mut flume = site.flume();
    flume.wait_until("the new lines", || site.delivered().len() >= 7000);
    flume.stop();
    site.assert_delivered(0..7000);

    site.append(7000..8000);
    site.penstock().says("imported 0 events");
    site.assert_delivered(0..8000);
}

#[test]
#[ignore = "needs Flume"]
fn what_flume_adds_after_an_import_is_imported_too_and_nothing_twice() {
    let channel = format!(
        "{DIRS} \n capacity = 9000 \n encryption.activeKey = key-1
         encryption.cipherProvider = AESCTRNOPADDING \n encryption.keyProvider = JCEKSFILE
         encryption.keyProvider.keyStoreFile = {}/tests/flume/keys/mixed.jceks
         encryption.keyProvider.keyStorePasswordFile = @/store-password
         encryption.keyProvider.keys = key-1
         encryption.keyProvider.keys.key-1.passwordFile = @/key-password",
        env!("CARGO_MANIFEST_DIR")
    );
    let site = Site::new(TAILDIR, &channel);
    site.sandbox.write("store-password", "store-secret\n");
    site.sandbox.write("key-password", "own-secret\n");
    for numbers in [0..2000, 2000..5000] {
        site.append(numbers.clone());
        let end = fs::metadata(site.sandbox.path("in/app.log")).unwrap().len();
        let positions = || fs::read_to_string(site.sandbox.path("positions.json"));
        let has_read_all = || positions().is_ok_and(|it| it.contains(&format!("\"pos\":{end},")));
        let mut flume = site.flume();
        flume.wait_until("its position", has_read_all);
        flume.stop();
        site.penstock()
            .says(&format!("imported {} events", numbers.len()));
        site.assert_delivered(numbers);
        site.take_sink_down();
    }
}

#[test]
#[ignore = "needs Flume"]
fn a_compressed_backup_stands_in_for_a_lost_checkpoint() {
    // The ring fills three chunks, and the backlog wraps around its end.
    let channel = format!(
        "{DIRS} \n capacity = 10000 \n useDualCheckpoints = true \n backupCheckpointDir = @/backup
         compressBackupCheckpoint = true"
    );
    let site = Site::new(TAILDIR, &channel);
    site.append(0..4000);
    site.bring_sink_up();
    let mut flume = site.flume();
    flume.wait_until("deliveries", || site.delivered().len() >= 4000);
    flume.stop();
    site.take_sink_down();
    site.append(4000..15_000);
    site.flume_with_backlog().stop();
    fs::remove_dir_all(site.sandbox.path("checkpoint")).unwrap();
    (site.sandbox)
        .run("dump data1,data2 --stats --flume-checkpoint backup")
        .exited(0)
        .says("flume_checkpoint: backup/checkpoint.snappy");
    site.penstock()
        .says("imported 10000 events")
        .never_says("WARN channel");
    site.assert_delivered(4000..15_000);
}

#[test]
#[ignore = "needs Flume"]
fn no_line_is_lost_when_flume_is_killed_at_work() {
    const LINES: usize = 60_000;
    // No directories are named, so Flume uses those in its home.
    let site = Site::new(TAILDIR, "checkpointInterval = 1000 \n capacity = 60000");
    site.append(0..LINES);
    let mut flume = site.flume();
    let data = "home/.flume/file-channel/data";
    flume.wait_until("a backlog", || site.sandbox.list(data).len() > 20);
    site.bring_sink_up();
    flume.wait_until("deliveries", || {
        site.sandbox.output_bytes("out").len() > 50_000
    });
    drop(flume);
    let by_flume = site.sandbox.output("out");
    site.take_sink_down();
    site.penstock()
        .says("importing the backlog")
        .never_says("damaged");
    let by_penstock = site.delivered();
    let all: BTreeSet<_> = by_flume
        .lines()
        .chain(by_penstock.iter().map(|it| &**it))
        .collect();
    let missing = lines(0..LINES)
        .into_iter()
        .find(|line| !all.contains(&**line));
    assert_eq!(missing, None);
}

#[test]
#[ignore = "needs Flume"]
fn a_half_read_spool_file_and_a_spillable_channels_overflow_go_on() {
    let channel = format!(
        "{DIRS} \n type = spillablememory \n memoryCapacity = 0 \n overflowCapacity = {CAPACITY}"
    );
    let site = Site::new("type = spooldir \n spoolDir = @/in", &channel);
    site.append(0..5000);
    site.flume_with_backlog().stop();
    site.penstock().says("imported 3000 events");
    site.assert_delivered(0..5000);
    assert_eq!(
        site.sandbox.list("in"),
        [".flumespool", "app.log.COMPLETED"]
    );
}

#[test]
#[ignore = "needs Flume"]
fn a_half_read_avro_file_goes_on_from_the_block_that_flume_was_in() {
    let site = Site::new(
        "type = spooldir \n spoolDir = @/in \n deserializer = AVRO",
        DIRS,
    );
    let schema =
        r#"{"type": "record", "name": "Line", "fields": [{"name": "text", "type": "string"}]}"#;
    let schema = Schema::parse_str(schema).unwrap();
    let record = |line: &String| Value::Record(vec![("text".into(), Value::String(line.clone()))]);
    let mut writer = Writer::new(&schema, Vec::new()).unwrap();
    for block in lines(0..5000).chunks(70) {
        writer.extend(block.iter().map(record)).unwrap();
        writer.flush().unwrap();
    }
    site.sandbox
        .write("in/app.avro", writer.into_inner().unwrap());
    site.flume_with_backlog().stop();
    site.penstock().says("imported 3000 events");
    // Each body starts with the length of its string.
    let delivered = site
        .delivered()
        .into_iter()
        .map(|line| line[1..].to_owned());
    assert!(delivered.eq([lines(0..CAPACITY), lines(CAPACITY / 70 * 70..5000)].concat()));
}
