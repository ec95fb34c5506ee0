//! The `hdfs` sink against real HDFS, and Hadoop's own readers on what it writes.

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::hadoop_cluster::Hadoop;
use crate::channel::copy_of;
use crate::hdfs::agent::{Feed, GZIP, add_second_sink, agent, lines, tally};
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

const CODECS: [&str; 8] = [
    "gzip", "bzip2", "snappy", "lz4", "deflate", "zstd", "lzo", "lzop",
];
const ONE_FILE: &str = "hdfs.rollCount = 0 \n hdfs.rollSize = 0 \n hdfs.rollInterval = 0";

#[test]
#[ignore = "needs Hadoop, lzop and zstd"]
fn hadoops_readers_read_every_file_type_and_codec() {
    let sandbox = Sandbox::new(&[]);
    let mut formats = vec![("plain".to_owned(), "hdfs.fileType = DataStream".to_owned())];
    for codec in CODECS {
        let keys = format!("hdfs.fileType = CompressedStream \n hdfs.codeC = {codec}");
        formats.push((format!("stream-{codec}"), keys));
    }
    for (index, codec) in CODECS.into_iter().chain(["None"; 2]).enumerate() {
        let values = ["Text", "Writable"][index % 2];
        let keys = format!(
            "hdfs.writeFormat = {values} \n hdfs.codeC = {codec} \n hdfs.fileSuffix = .seq"
        );
        formats.push((format!("sequence-{codec}-{values}"), keys));
    }
    // Several blocks and several writes, an empty event, and one of noise that is larger than
    // Hadoop's buffers.
    let mut rng = fastrand::Rng::with_seed(1);
    let noise: String = (0..300_000).map(|_| rng.alphanumeric()).collect();
    let text = format!("{}\n{noise}\n{}", lines(0..8000), lines(8000..9000));
    let source = "deserializer.maxLineLength = 1000000 \n interceptors = i
        interceptors.i.type = static \n interceptors.i.key = timestamp \n interceptors.i.value = 77";
    for (name, keys) in &formats {
        sandbox.write("in/lines", &text);
        let path = sandbox.path("out").join(name);
        let sink = format!(
            "hdfs.path = file://{} \n {ONE_FILE} \n {keys}",
            path.display()
        );
        sandbox.run_until_idle(agent(
            &format!("type = spooldir \n spoolDir = in \n deletePolicy = immediate \n {source}"),
            "file",
            &sink,
        ));
    }

    let mut hadoop = Hadoop::start(&sandbox.path("hadoop"), "none");
    let files = hadoop.read(&format!("file://{}", sandbox.path("out").display()));
    assert_eq!(files.len(), formats.len());
    let keyed: String = text.lines().map(|line| format!("77 {line}\n")).collect();
    for (name, content) in files {
        let expected = if name.ends_with(".seq") {
            &keyed
        } else {
            &text
        };
        assert!(content == expected.as_bytes(), "{name}");
        for (extension, program) in [(".lzo", "lzop"), (".zst", "zstd"), (".gz", "gzip")] {
            if name.ends_with(extension) {
                let path = sandbox.path("out").join(&name);
                let output = Command::new(program).arg("-dc").arg(path).output().unwrap();
                assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{program}");
                assert!(output.status.success() && output.stdout == text.as_bytes());
            }
        }
    }
}

/// An agent that writes to a cluster.
struct Run {
    sandbox: Sandbox,
    feed: Feed,
    dir: String,
}

impl Run {
    fn new(dir: &str, channel: &str, sink: &str) -> Self {
        let sandbox = Sandbox::new(&["in"]);
        let source = "type = spooldir \n spoolDir = in \n pollDelay = 20
            basenameHeader = true \n interceptors = i \n interceptors.i.type = regex_extractor
            interceptors.i.regex = in (.) \n interceptors.i.serializers = s
            interceptors.i.serializers.s.name = bucket";
        let sink = format!("hdfs.path = {dir}/%{{bucket}} \n {sink}");
        sandbox.write("agent.conf", agent(source, channel, &sink));
        let (feed, dir) = (Feed::default(), dir.to_owned());
        Self { sandbox, feed, dir }
    }

    fn command(&self, hadoop: &Hadoop, more: &str) -> Command {
        let args = format!(
            "agent -f agent.conf --conf {} {more}",
            hadoop.conf_dir().display()
        );
        self.sandbox.command(PENSTOCK, &args)
    }

    fn start(&self, hadoop: &Hadoop) -> Process {
        Process::start(&mut self.command(hadoop, ""))
    }

    fn add(&mut self, events: usize) {
        self.feed.add(&self.sandbox, events);
    }

    /// Keeps the agent busy until it has made a file that `before` lacks, and a little longer.
    fn load(&mut self, hadoop: &mut Hadoop, before: &[String], events: usize) {
        self.add(events);
        wait_for("a new file", || {
            hadoop.list(&self.dir).iter().any(|it| !before.contains(it))
        });
        for _ in 0..4 {
            self.add(events);
            std::thread::sleep(std::time::Duration::from_millis(fastrand::u64(..40)));
        }
    }

    /// Waits until a new event is synced, and then suspends the DataNode.
    fn write_one_and_hang(&mut self, hadoop: &mut Hadoop) -> Pid {
        self.add(1);
        wait_for("the event to be synced", || {
            let names = hadoop.list(&self.dir);
            let length = |name| hadoop.ask(&format!("length {}/{name}", self.dir));
            names.first().map(length).is_some_and(|it| it != "0")
        });
        let data_node = Pid::from_child(hadoop.data_node());
        kill_process(data_node, Signal::STOP).unwrap();
        data_node
    }

    /// Lets a last run finish the work, and counts the events that were repeated.
    fn finish(&self, hadoop: &mut Hadoop, what: &str) -> usize {
        let last = Process::start(&mut self.command(hadoop, "--until-idle"));
        let log = last.wait().exited(0).stderr;
        let mut files = hadoop.read(&self.dir);
        files.retain(|(name, _)| !name.starts_with("other"));
        for (name, _) in &files {
            assert!(
                !name.ends_with(".tmp") && !name.contains("/."),
                "{what}: {name} is left\n{log}"
            );
        }
        tally(what, self.feed.events, files.into_iter().map(|file| file.1))
    }
}

#[test]
#[ignore = "needs Hadoop"]
fn a_pair_of_name_nodes_gets_each_event_once_whatever_is_killed() {
    let sandbox = Sandbox::new(&[]);
    let mut hadoop = Hadoop::start(&sandbox.path("hadoop"), "ha");
    flumes_defaults_make_small_sequence_files(&mut hadoop);
    a_killed_agent_finishes_its_own_files_and_no_others(&mut hadoop);
    a_close_that_times_out_is_followed_by_lease_recovery(&mut hadoop);
    a_write_that_outlasts_a_stop_is_cut_off(&mut hadoop);
    a_failover_and_a_killed_data_node_lose_nothing(&mut hadoop);
}

#[test]
#[ignore = "needs Hadoop"]
fn neither_a_second_sink_nor_a_refused_bucket_disturbs_delivery() {
    let sandbox = Sandbox::new(&[]);
    let mut hadoop = Hadoop::start(&sandbox.path("hadoop"), "plain");
    a_bucket_that_is_refused_holds_up_no_other(&mut hadoop);
    two_sinks_of_a_killed_agent_repeat_nothing(&mut hadoop);
}

#[test]
#[ignore = "needs Hadoop"]
fn a_copied_channel_leaves_a_live_file_and_a_moved_one_finishes_its_own() {
    let sandbox = Sandbox::new(&[]);
    let mut hadoop = Hadoop::start(&sandbox.path("hadoop"), "plain");
    let sink = format!("{ONE_FILE} \n hdfs.fileType = DataStream");
    let copy_channel = |from: &Run, to: &Run| {
        let copy = copy_of(&from.sandbox.path("data")).keep();
        std::fs::rename(from.sandbox.path("data"), from.sandbox.path("old")).unwrap();
        std::fs::rename(copy, to.sandbox.path("data")).unwrap();
    };
    let [mut live, twin, mut moved] = ["/live", "/live", "/moved"]
        .map(|it| Run::new(it, "file\na1.channels.c1.dataDirs = data", &sink));
    let (_original, killed) = (live.start(&hadoop), moved.start(&hadoop));
    for run in [&mut live, &mut moved] {
        run.load(&mut hadoop, &[], 10_000);
    }
    drop(killed);
    copy_channel(&moved, &moved);
    // Its original is out of sight, as on another machine.
    copy_channel(&live, &twin);
    let open = hadoop.list("/live");
    let (copy, successor) = (twin.start(&hadoop), moved.start(&hadoop));
    copy.wait_for_log("waiting up to a minute");
    std::thread::sleep(std::time::Duration::from_secs(60));
    copy.wait_for_log("another process is writing it");
    for name in open {
        assert_eq!(hadoop.ask(&format!("is-closed /live/{name}")), "false");
    }
    wait_for("the recovery", || {
        hadoop.list("/moved").iter().any(|it| !it.ends_with(".tmp"))
    });
    successor.stop(Signal::TERM).never_says("is left as it is");
    assert_eq!(moved.finish(&mut hadoop, "channel moved"), 0);
}

#[test]
#[ignore = "needs Hadoop"]
fn delivery_goes_on_without_one_of_three_data_nodes() {
    let sandbox = Sandbox::new(&[]);
    let mut hadoop = Hadoop::start(&sandbox.path("hadoop"), "triple");
    let plain = format!("{ONE_FILE} \n hdfs.fileType = DataStream");
    // One has files open when the node dies, and fills their blocks of 1 MiB. One rolls all the time.
    let mut runs = [
        Run::new("/open", "file", &plain),
        Run::new(
            "/rolled",
            "file",
            &format!("{plain} \n hdfs.rollCount = 1000"),
        ),
    ];
    let agents = runs.each_ref().map(|run| run.start(&hadoop));
    let deliver = |hadoop: &mut Hadoop, run: &mut Run, events| {
        run.add(events);
        let bytes = lines(0..run.feed.events).len();
        wait_for("the events", || {
            hadoop.list(&run.dir).len() >= 3
                && hadoop
                    .ask(&format!("bytes-under {}", run.dir))
                    .parse::<usize>()
                    .unwrap()
                    >= bytes
        });
    };
    (runs.iter_mut()).for_each(|run| deliver(&mut hadoop, run, 4500));
    runs.iter_mut().for_each(|run| run.add(9000));
    hadoop.kill_data_node();
    let killed = std::time::Instant::now();
    for events in [6000, 60_000] {
        for run in &mut runs {
            deliver(&mut hadoop, run, events);
            println!(
                "{}: {events} more events by {:.1?} after the kill",
                run.dir,
                killed.elapsed()
            );
        }
    }
    assert_eq!(hadoop.ask("data-nodes"), "3", "the NameNode has noticed");
    let [open, rolled] = agents;
    open.stop(Signal::TERM).exited(0);
    rolled.wait_for_log("does not answer, so new blocks go to others");
    // The next agent knows of no dead node, and has files to recover.
    runs[1].add(9000);
    drop(rolled);
    for run in &runs {
        assert_eq!(run.finish(&mut hadoop, "one of three DataNodes killed"), 0);
    }
}

fn flumes_defaults_make_small_sequence_files(hadoop: &mut Hadoop) {
    let mut run = Run::new("/defaults", "memory", "hdfs.fileSuffix = .seq");
    run.add(90);
    Process::start(&mut run.command(hadoop, "--until-idle"))
        .wait()
        .exited(0);
    let files = hadoop.read("/defaults");
    let counts = files
        .iter()
        .map(|file| file.1.iter().filter(|&&it| it == b'\n').count());
    assert_eq!(counts.collect::<Vec<_>>(), [10; 9]);
}

fn a_killed_agent_finishes_its_own_files_and_no_others(hadoop: &mut Hadoop) {
    let others = "/killed/other/FlumeData.1.tmp";
    hadoop.ask(&format!("hold {others}"));
    // With its blocks of 1 MiB, the plain files have several.
    for (dir, format) in [
        ("/killed", GZIP),
        ("/plain", "hdfs.fileType = DataStream"),
        ("/lzop", &GZIP.replace("gzip", "lzop")),
    ] {
        let mut run = Run::new(dir, "file", &format!("{ONE_FILE} \n {format}"));
        for _ in 0..2 {
            let before = hadoop.list(dir);
            let _killed = run.start(hadoop);
            run.load(hadoop, &before, 10_000);
        }
        assert_eq!(run.finish(hadoop, &format!("agent killed, {dir}")), 0);
    }
    assert_eq!(hadoop.ask(&format!("is-closed {others}")), "false");
}

fn a_bucket_that_is_refused_holds_up_no_other(hadoop: &mut Hadoop) {
    hadoop.shell("-mkdir -p /denied/b");
    hadoop.shell("-touchz /denied/c");
    hadoop.shell("-chmod 777 /denied /denied/c");
    let keys = format!("{ONE_FILE} \n {GZIP} \n hdfs.proxyUser = someone");
    let mut run = Run::new("/denied", "file", &keys);
    run.add(30);
    let agent = Process::start(&mut run.command(hadoop, "--until-idle"));
    let ended = agent.wait().says("events moved to dead letters: 20");
    (ended.says("Permission denied: user=someone")).never_says("\tat ");
    let files = hadoop.read("/denied/a");
    let expected: String = (0..30).step_by(3).map(|it| lines(it..it + 1)).collect();
    assert_eq!((files.len(), &*files[0].1), (1, expected.as_bytes()));
}

fn two_sinks_of_a_killed_agent_repeat_nothing(hadoop: &mut Hadoop) {
    let mut run = Run::new("/two", "file", &format!("{ONE_FILE} \n {GZIP}"));
    add_second_sink(&run.sandbox);
    for _ in 0..3 {
        let before = hadoop.list("/two");
        let _killed = run.start(hadoop);
        run.load(hadoop, &before, 10_000);
    }
    assert_eq!(run.finish(hadoop, "two sinks, agent killed"), 0);
}

fn a_close_that_times_out_is_followed_by_lease_recovery(hadoop: &mut Hadoop) {
    let keys = format!("{ONE_FILE} \n {GZIP} \n hdfs.idleTimeout = 3 \n hdfs.callTimeout = 3000");
    let mut run = Run::new("/close", "file", &keys);
    let agent = run.start(hadoop);
    let data_node = run.write_one_and_hang(hadoop);
    agent.wait_for_log("cannot close");
    kill_process(data_node, Signal::CONT).unwrap();
    wait_for("the file to be finished", || {
        hadoop.list("/close")[0].ends_with(".gz")
    });
    let name = hadoop.list("/close").remove(0);
    assert_eq!(hadoop.ask(&format!("is-closed /close/{name}")), "true");
    agent.stop(Signal::TERM).exited(0);
    assert_eq!(run.finish(hadoop, "a close timed out"), 0);
}

fn a_write_that_outlasts_a_stop_is_cut_off(hadoop: &mut Hadoop) {
    let keys = format!("{ONE_FILE} \n {GZIP} \n hdfs.path = /hung");
    let mut run = Run::new("/hung", "file", &keys);
    let agent = run.start(hadoop);
    let data_node = run.write_one_and_hang(hadoop);
    run.add(300);
    let is_read = |name: &String| name.ends_with(".COMPLETED");
    wait_for("the file", || run.sandbox.list("in").iter().all(is_read));
    let stopped = agent.stop(Signal::TERM);
    stopped.exited(0).says("sink k1 did not stop in time");
    kill_process(data_node, Signal::CONT).unwrap();
    let name = hadoop.list("/hung").remove(0);
    let synced = hadoop.ask(&format!("length /hung/{name}"));
    // The DataNode now stores the write that was waiting for it.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let agent = run.start(hadoop);
    agent.wait_for_log("uncommitted bytes off");
    agent.stop(Signal::TERM).exited(0);
    let finished = name.replace(".tmp", "");
    assert_eq!(hadoop.ask(&format!("length /hung/{finished}")), synced);
    assert_eq!(run.finish(hadoop, "a DataNode hung"), 0);
}

fn a_failover_and_a_killed_data_node_lose_nothing(hadoop: &mut Hadoop) {
    let keys = format!("{ONE_FILE} \n {GZIP} \n hdfs.rollCount = 9000 \n hdfs.retryInterval = 1");
    let mut run = Run::new("/nodes", "file", &keys);
    let agent = run.start(hadoop);
    run.load(hadoop, &[], 5000);
    hadoop.ask("failover");
    let before = hadoop.list("/nodes");
    run.load(hadoop, &before, 30_000);
    hadoop.kill_data_node();
    run.add(5000);
    agent.wait_for_log("cannot write");
    hadoop.start_data_node();
    let before = hadoop.list("/nodes");
    run.load(hadoop, &before, 1000);
    drop(agent);
    assert_eq!(run.finish(hadoop, "failover, and DataNode killed"), 0);
}

#[test]
#[ignore = "needs Hadoop and MIT Kerberos's library"]
fn a_secure_cluster_takes_a_keytab_and_a_proxy_user() {
    let sandbox = Sandbox::new(&[]);
    let mut hadoop = Hadoop::start(&sandbox.path("hadoop"), "secure");
    let keytab = sandbox.path("hadoop/agent.keytab");
    let login = |principal: &str| {
        format!(
            "hdfs.kerberosPrincipal = {principal}/localhost@EXAMPLE.COM \n hdfs.kerberosKeytab = {}",
            keytab.display()
        )
    };
    let start = |run: &Run, hadoop: &Hadoop| {
        let mut command = run.command(hadoop, "--until-idle");
        Process::start(command.env("KRB5_CONFIG", sandbox.path("hadoop/krb5.conf")))
    };
    for (owner, proxy) in [("agent", ""), ("alice", "hdfs.proxyUser = alice")] {
        let dir = format!("/{owner}");
        let mut run = Run::new(
            &dir,
            "file",
            &format!("{ONE_FILE} \n {GZIP} \n {} \n {proxy}", login("agent")),
        );
        run.add(3000);
        start(&run, &hadoop).wait().exited(0);
        let files = hadoop.read(&dir);
        assert_eq!(hadoop.ask(&format!("owner {dir}/{}", files[0].0)), owner);
        assert_eq!(
            tally("Kerberos", 3000, files.into_iter().map(|file| file.1)),
            0
        );
    }
    let mut run = Run::new("/stranger", "file", &login("stranger"));
    run.add(1);
    start(&run, &hadoop).wait_for_log("the Kerberos login failed");
    assert!(hadoop.list("/stranger").is_empty());
}
