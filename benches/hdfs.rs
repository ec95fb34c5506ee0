//! The `hdfs` sink on local files and on a real cluster, beside Flume with the same configuration.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use penstock::internal::codec::hadoop::{Codec, Compressor, Wrapping};
use tempfile::TempDir;

use crate::flume::Flume;
use crate::hadoop_cluster::with_flume_hdfs;
use crate::job::{SPOOLDIR, config, tuned_java, unordered_fingerprint, warm_rates};
use crate::report::{Row, Target::AtLeast};
use crate::support::{self, LINE_BYTES, Samples, Usage, files_in};

const RUNS: usize = 3;

/// As most deployments set it, in place of Flume's ten events a file.
const LARGE_FILES: &str = "hdfs.rollCount = 0 \n hdfs.rollSize = 134217728";
const PLAIN: &str = "hdfs.fileType = DataStream";
/// Each line goes to another bucket than the one before.
const BUCKETS: &str = r"
interceptors = i
interceptors.i.type = regex_extractor
interceptors.i.regex = (\\d{3}) state
interceptors.i.serializers = s
interceptors.i.serializers.s.name = bucket
";

/// Lines, and what every run must deliver.
struct Input {
    dir: TempDir,
    path: PathBuf,
    events: usize,
    fingerprint: (u64, u32),
}

pub fn local() {
    let to = |dir: &str, keys: &str| format!("type = hdfs \n hdfs.path = file://{dir} \n {keys}");
    let spooled = |sink: String| config(SPOOLDIR, "file", &[sink]);
    let plain = format!("{PLAIN} \n {LARGE_FILES}");

    let input = Input::new(3_000_000);
    let copy = support::synced_copy(&input.path, &input.dir.path().join("copy"));
    let copy = Samples::of(&[copy], |run| input.events as f64 / run.seconds);
    let large = spooled(to("SITE/out", &plain));
    let (flume, usage) = input.flume_on_files(&large);
    input
        .row(
            "`spooldir`, file channel, `hdfs` on `file://`",
            &large,
            None,
        )
        .against("Flume", &flume, AtLeast(10.0))
        .peer_usage(&[usage])
        .against("`dd`", &copy, None)
        .record();

    let input = Input::new(1_000_000);
    let source = format!("{SPOOLDIR}{BUCKETS}");
    let buckets = config(&source, "file", &[to("SITE/out/%{bucket}", &plain)]);
    let work = "`hdfs` on `file://`, 1,000 open buckets";
    input.row(work, &buckets, None).record();

    let few = Input::new(30_000);
    let work = "`hdfs` on `file://`, Flume's default of 1 KiB a file";
    few.row(work, &spooled(to("SITE/out", PLAIN)), None)
        .record();

    for (name, codec, input) in [
        ("gzip", Codec::Gzip, &input),
        ("deflate", Codec::Deflate, &input),
        ("bzip2", Codec::Bzip2, &Input::new(50_000)),
        ("zstd", Codec::Zstd, &input),
        ("snappy", Codec::Snappy, &input),
        ("lz4", Codec::Lz4, &input),
        ("lzop", Codec::Lzop, &input),
    ] {
        let work = format!("`hdfs` on `file://`, {name}");
        input
            .row(
                &work,
                &spooled(to("SITE/out", &compressed(name))),
                Some(codec),
            )
            .against("the codec alone", &input.codec_alone(codec), None)
            .record();
    }
}

#[cfg(feature = "kafka")]
pub fn cluster() {
    use std::time::Duration;

    use crate::hadoop_cluster::Hadoop;
    use crate::kafka_broker::{Broker, with_flume_kafka};

    let input = Input::new(2_000_000);
    let broker = Broker::start_at_full_speed(&input.dir.path().join("broker"));
    let mut hadoop = Hadoop::start_at_full_speed(&input.dir.path().join("hadoop"));
    broker.create_topic("lines", 3, &[]);
    let lines = fs::read(&input.path).unwrap();
    let bodies = lines.chunks(LINE_BYTES).map(|line| &line[..LINE_BYTES - 1]);
    broker.produce("lines", None, bodies);
    let url = hadoop.url.clone();
    let config = |name: &str| {
        let source = format!(
            "type = org.apache.flume.source.kafka.KafkaSource \n kafka.topics = lines
             kafka.bootstrap.servers = {} \n kafka.consumer.group.id = {name}
             kafka.consumer.auto.offset.reset = earliest",
            broker.address()
        );
        let sink = format!("type = hdfs \n hdfs.path = {url}/{name}");
        config(
            &source,
            "file",
            &[format!("{sink} \n {}", compressed("gzip"))],
        )
    };

    let run = |run: usize| {
        let usage = run_penstock(input.site().path(), &config(&format!("run{run}")));
        let files = hadoop.read(&format!("/run{run}"));
        input.check(files.into_iter().map(|(_, text)| text));
        usage
    };
    let runs: Vec<_> = (0..support::runs(RUNS)).map(run).collect();

    let site = input.site();
    let java = with_flume_kafka(&tuned_java());
    let mut flume = start_flume(java, site.path(), &config("flume"));
    let mut bytes = || hadoop.ask("bytes-under /flume").parse::<f64>().unwrap();
    flume.wait_until("its first output", || bytes() > 0.0);
    // Asking takes the cluster's time, so it is done only at the ends of each stretch.
    let mut watch = |seconds| {
        let (before, began) = (bytes(), Instant::now());
        std::thread::sleep(Duration::from_secs(seconds));
        (bytes() - before) / began.elapsed().as_secs_f64()
    };
    watch(8);
    let (byte_rates, usage) = Usage::during(&[flume.process()], || [2; 3].map(watch));
    flume.stop();
    let all_bytes = bytes();
    let texts = hadoop
        .read("/flume")
        .into_iter()
        .map(|(_, text)| text.len());
    let events = texts.sum::<usize>() / LINE_BYTES;
    assert!(events < input.events, "Flume ran out of input");
    let flume = Samples::of(&byte_rates, |rate| rate * events as f64 / all_bytes);

    let work = "Kafka source, file channel, HDFS with gzip";
    Row::new(work, "events/s", &input.rates(&runs))
        .usage(&runs)
        .against("Flume", &flume, AtLeast(10.0))
        .peer_usage(&[usage])
        .against("gzip alone", &input.codec_alone(Codec::Gzip), AtLeast(0.8))
        .record();
}

fn compressed(codec: &str) -> String {
    format!("hdfs.fileType = CompressedStream \n hdfs.codeC = {codec} \n {LARGE_FILES}")
}

impl Input {
    fn new(usual: usize) -> Self {
        let (dir, events) = (support::scratch(), support::scaled(usual));
        let path = dir.path().join("input");
        support::write_lines(&path, events);
        Self {
            fingerprint: unordered_fingerprint(std::slice::from_ref(&path)),
            dir,
            path,
            events,
        }
    }

    fn site(&self) -> TempDir {
        let site = TempDir::new_in(&self.dir).unwrap();
        for name in ["in", "out"] {
            fs::create_dir(site.path().join(name)).unwrap();
        }
        fs::hard_link(&self.path, site.path().join("in/input.log")).unwrap();
        support::settle();
        site
    }

    /// Runs Penstock on a configuration that writes under `SITE/out`.
    fn row(&self, work: &str, config: &str, codec: Option<Codec>) -> Row {
        let read = |path: PathBuf| {
            assert!(path.extension().is_some_and(|it| it != "tmp"), "{path:?}");
            let bytes = fs::read(path).unwrap();
            match codec {
                Some(codec) => Wrapping::Stream(codec).unwrap(&bytes, true).0,
                None => bytes,
            }
        };
        let run = |_| {
            let site = self.site();
            let usage = run_penstock(site.path(), config);
            self.check(files_under(&site.path().join("out")).into_iter().map(read));
            usage
        };
        let runs: Vec<_> = (0..support::runs(RUNS)).map(run).collect();
        Row::new(work, "events/s", &self.rates(&runs)).usage(&runs)
    }

    fn rates(&self, runs: &[Usage]) -> Samples {
        Samples::of(runs, |run| self.events as f64 / run.seconds)
    }

    fn check(&self, texts: impl Iterator<Item = Vec<u8>>) {
        let (mut count, mut sum) = (0, 0u32);
        for text in texts {
            for line in text.chunks(LINE_BYTES) {
                let line = line.strip_suffix(b"\n").expect("a whole line");
                (count, sum) = (count + 1, sum.wrapping_add(crc32fast::hash(line)));
            }
        }
        assert_eq!(
            (count, sum),
            self.fingerprint,
            "the sink wrote something else"
        );
    }

    /// The lines a second that all cores compress, from memory to memory.
    fn codec_alone(&self, codec: Codec) -> Samples {
        let lines = fs::read(&self.path).unwrap();
        let cores = std::thread::available_parallelism().unwrap().get();
        let compress = |share: &[u8]| {
            let (mut compressor, mut out) = (Compressor::default(), Vec::new());
            for block in share.chunks(Wrapping::Stream(codec).block_bytes()) {
                out.clear();
                compressor.compress(codec, block, &mut out).unwrap();
            }
        };
        let start = Instant::now();
        std::thread::scope(|scope| {
            for share in lines.chunks(lines.len().div_ceil(cores)) {
                scope.spawn(|| compress(share));
            }
        });
        Samples::of(&[start.elapsed()], |it| {
            self.events as f64 / it.as_secs_f64()
        })
    }

    fn flume_on_files(&self, config: &str) -> (Samples, Usage) {
        let site = self.site();
        let mut flume = start_flume(tuned_java(), site.path(), config);
        let written = || {
            let mut files = files_in(&site.path().join("out"));
            files.retain(|path| path.extension().is_some_and(|it| it != "crc"));
            // A file may be renamed at any moment.
            let lengths = files
                .iter()
                .filter_map(|it| Some(it.metadata().ok()?.len()));
            lengths.sum::<u64>() as usize / LINE_BYTES
        };
        flume.wait_until("its first output", || written() > 0);
        Usage::during(&[flume.process()], || warm_rates(self.events, written))
    }
}

/// With the large batches that it is fastest with.
fn start_flume(java: Command, site: &Path, config: &str) -> Flume {
    let batches = "a1.sources.r1.batchSize = 1000\na1.sinks.k0.hdfs.batchSize = 1000\n";
    let mut java = with_flume_hdfs(java);
    java.current_dir(site);
    Flume::start_with(java, site, &(in_site(site, config) + batches))
}

fn in_site(site: &Path, config: &str) -> String {
    config.replace("SITE", &site.display().to_string())
}

/// From launch to exit, with every file finished.
fn run_penstock(site: &Path, config: &str) -> Usage {
    fs::write(site.join("agent.conf"), in_site(site, config)).unwrap();
    let mut agent = support::penstock(site, "agent -f agent.conf --until-idle");
    support::measure(&mut agent)
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.is_dir() {
        true => files_in(path)
            .iter()
            .flat_map(|it| files_under(it))
            .collect(),
        false => vec![path.into()],
    }
}
