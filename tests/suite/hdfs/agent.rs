//! The real agent with the sink, and what the tests of each store share.

use std::io::Read;
use std::ops::Range;

use rustix::process::Signal;

use crate::monitoring::rig::{Watched, assert_counts};
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

pub const GZIP: &str = "hdfs.fileType = CompressedStream \n hdfs.codeC = gzip";

/// An agent with one source, a channel of that type, and the sink.
pub fn agent(source: &str, channel: &str, sink: &str) -> String {
    let under = |prefix: &str, keys: &str| -> String {
        let keys = keys.lines().map(str::trim).filter(|key| !key.is_empty());
        // The last of a repeated key wins, without a warning.
        let keys: std::collections::BTreeMap<_, _> =
            keys.map(|key| (key.split('=').next(), key)).collect();
        keys.values()
            .map(|key| format!("a1.{prefix}.{key}\n"))
            .collect()
    };
    format!(
        "a1.sources = r1\na1.channels = c1\na1.sinks = k1\na1.channels.c1.type = {channel}\n{}{}",
        under("sources.r1", &format!("channels = c1 \n {source}")),
        under(
            "sinks.k1",
            &format!("type = hdfs \n channel = c1 \n {sink}")
        ),
    )
}

/// Gives the agent in `agent.conf` another sink like its first, on the same channel.
pub fn add_second_sink(sandbox: &Sandbox) {
    let first = std::fs::read_to_string(sandbox.path("agent.conf")).unwrap();
    let keys = first.lines().filter(|it| it.starts_with("a1.sinks.k1."));
    let second: String = keys.map(|it| it.replacen("k1", "k2", 1) + "\n").collect();
    let both = first.replace("sinks = k1", "sinks = k1 k2") + &second;
    sandbox.write("agent.conf", both);
}

/// Numbered lines, which name the buckets `a`, `b` and `c` in turn.
pub fn lines(numbers: Range<usize>) -> String {
    let line = |n: usize| format!("{n} in {} {:064x}\n", ["a", "b", "c"][n % 3], n * 7919);
    numbers.map(line).collect()
}

/// Puts files of new [`lines`] into the directory `in`.
#[derive(Default)]
pub struct Feed {
    pub events: usize,
}

impl Feed {
    pub fn add(&mut self, sandbox: &Sandbox, events: usize) {
        sandbox.write("next", lines(self.events..self.events + events));
        let name = format!("in/{:09}", self.events);
        std::fs::rename(sandbox.path("next"), sandbox.path(name)).unwrap();
        self.events += events;
    }
}

/// Asserts that the texts have each of so many [`lines`] and nothing else, and counts the repeats.
#[track_caller]
pub fn tally(what: &str, events: usize, texts: impl IntoIterator<Item = Vec<u8>>) -> usize {
    let mut copies = vec![0usize; events];
    for text in texts {
        for line in String::from_utf8(text).unwrap().split_inclusive('\n') {
            let number: usize = line.split(' ').next().unwrap().parse().unwrap();
            assert_eq!(line, lines(number..number + 1));
            copies[number] += 1;
        }
    }
    let lost = copies.iter().filter(|&&count| count == 0).count();
    let repeated = copies.iter().sum::<usize>() + lost - events;
    println!("{what}: {events} events, {lost} lost, {repeated} duplicates");
    assert_eq!(lost, 0);
    repeated
}

pub fn gunzip(file: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut members = flate2::read::MultiGzDecoder::new(file);
    members.read_to_end(&mut text).unwrap();
    text
}

#[test]
fn a_killed_agent_finishes_its_own_files_from_either_kind_of_channel() {
    for channel in ["file", "memory"] {
        let (sandbox, mut feed) = (Sandbox::new(&["in"]), Feed::default());
        let others = "FlumeData.1.gz.tmp";
        sandbox.write(format!("out/{others}"), "another agent's");
        let path = sandbox.path("out");
        let sink = format!(
            "hdfs.path = file://{} \n {GZIP} \n hdfs.rollSize = 0 \n hdfs.rollCount = 400",
            path.display()
        );
        let config = agent("type = spooldir \n spoolDir = in", channel, &sink);
        sandbox.write("agent.conf", &config);
        for _ in 0..4 {
            feed.add(&sandbox, 1000);
            let before = sandbox.list("out");
            let _killed = sandbox.start("agent -f agent.conf");
            wait_for("an open file", || {
                let is_new = |name: &String| name.ends_with(".tmp") && !before.contains(name);
                sandbox.list("out").iter().any(is_new)
            });
            std::thread::sleep(std::time::Duration::from_millis(fastrand::u64(..30)));
        }
        sandbox.run_until_idle(&config).never_says("WARN");
        let (left, finished): (Vec<_>, Vec<_>) = sandbox
            .list("out")
            .into_iter()
            .partition(|it| it.ends_with(".tmp"));
        assert_eq!(left, [others]);
        let texts = finished
            .iter()
            .map(|name| gunzip(&std::fs::read(path.join(name)).unwrap()));
        let repeated = tally(
            &format!("agent killed, {channel} channel"),
            feed.events,
            texts,
        );
        assert!(repeated == 0 || channel == "memory");
    }
}

#[test]
fn sinks_with_many_buckets_keep_within_the_limit_on_open_files() {
    let sandbox = Sandbox::new(&[]);
    let source = "type = seq \n totalEvents = 200 \n batchSize = 100 \n interceptors = i1
        interceptors.i1.type = regex_extractor \n interceptors.i1.regex = (.+)
        interceptors.i1.serializers = s1 \n interceptors.i1.serializers.s1.name = n";
    let sink = format!(
        "hdfs.path = file://{} \n hdfs.filePrefix = %{{n}} \n hdfs.fileType = DataStream",
        sandbox.path("out").display()
    );
    let first = agent(source, "file", &sink);
    let own = first
        .lines()
        .filter(|it| it.contains(".k1.") || it.contains(".c1."));
    let second: Vec<_> = own
        .map(|it| {
            it.replace("k1", "k2")
                .replace("= c1", "= c2")
                .replace(".c1.", ".c2.")
        })
        .collect();
    let first = first
        .replace("sinks = k1", "sinks = k1 k2")
        .replace("channels = c1", "channels = c1 c2");
    sandbox.write("agent.conf", first + &second.join("\n"));
    let script = r#"ulimit -n 128 && exec "$0" agent -f agent.conf --until-idle"#;
    Process::start(sandbox.command("sh", "-c").args([script, PENSTOCK]))
        .wait()
        .exited(0)
        .never_says("Too many open files");
    assert_eq!(sandbox.list("out").len(), 400);
}

#[test]
fn names_that_ran_ahead_of_the_clock_are_not_used_again_after_a_restart() {
    let sandbox = Sandbox::new(&[]);
    let ahead = jiff::Timestamp::now().as_millisecond() + 3_600_000;
    let channel = penstock::FileChannel::open(sandbox.path("c1")).unwrap();
    let mut take = channel.take().unwrap();
    take.set_cursor("sink/k1/number", ahead.to_be_bytes().to_vec())
        .unwrap();
    take.commit().unwrap();
    drop(channel);
    let sink = format!("hdfs.path = file://{}", sandbox.path("out").display());
    let channel = "file\na1.channels.c1.dataDirs = c1";
    let config = agent("type = spooldir \n spoolDir = in", channel, &sink);
    std::fs::create_dir(sandbox.path("in")).unwrap();
    let mut feed = Feed::default();
    for run in 1..=2 {
        feed.add(&sandbox, 1);
        sandbox.run_until_idle(&config);
        assert_eq!(sandbox.list("out"), [format!("FlumeData.{}", ahead + run)]);
        std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    }
}

#[test]
fn flumes_counters_follow_files_through_an_outage_and_a_reload() {
    let (sandbox, mut feed) = (Sandbox::new(&["in"]), Feed::default());
    let config = |prefix: &str| {
        let sink = format!(
            "hdfs.path = file://{} \n {GZIP} \n hdfs.filePrefix = {prefix}
             hdfs.rollSize = 0 \n hdfs.rollCount = 100 \n hdfs.rollInterval = 0",
            sandbox.path("out").display()
        );
        agent("type = spooldir \n spoolDir = in", "file", &sink)
    };
    feed.add(&sandbox, 250);
    let agent = Watched::start(&sandbox, &config("first"));
    agent.wait_for_count("SINK.k1 EventDrainSuccessCount", 250);
    agent.wait_for_count("SINK.k1 ConnectionClosedCount", 2);
    assert_counts(
        &agent.json("/metrics"),
        &[
            ("SINK.k1 EventDrainAttemptCount", 250),
            ("SINK.k1 ConnectionCreatedCount", 3),
            ("SINK.k1 ConnectionClosedCount", 2),
            ("SINK.k1 EventWriteFail", 0),
        ],
    );

    // The new prefix leads through a file.
    sandbox.write("out/second", "");
    sandbox.write("agent.conf", config("second/second"));
    agent.process.wait_for_log("reloaded: restarted sink k1");
    assert!(sandbox.list("out").iter().all(|it| !it.ends_with(".tmp")));
    feed.add(&sandbox, 250);
    agent.wait_for_count("SINK.k1 EventWriteFail", 2);
    agent.wait_for_count("SINK.k1 ConnectionFailedCount", 2);
    std::fs::remove_file(sandbox.path("out/second")).unwrap();
    agent.wait_for_count("SINK.k1 EventDrainSuccessCount", 500);
    agent.process.stop(Signal::TERM).exited(0);

    let texts = ["out", "out/second"].into_iter().flat_map(|dir| {
        let names = sandbox.list(dir).into_iter();
        let names = names.filter(|name| name.ends_with(".gz"));
        let dir = sandbox.path(dir);
        names.map(move |name| gunzip(&std::fs::read(dir.join(name)).unwrap()))
    });
    assert_eq!(tally("a reload", feed.events, texts), 0);
}
