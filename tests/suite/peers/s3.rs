//! The `hdfs` sink against a real S3 server. Every client has its endpoint and keys.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStore, ObjectStoreExt};
use rustix::process::Signal;

use crate::channel::copy_of;
use crate::hdfs::agent::{Feed, GZIP, add_second_sink, agent, gunzip, tally};
use crate::monitoring::rig::{Watched, count};
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

const KEY: &str = "AKIAPENSTOCK";
const SECRET: &str = "hush/hush+hush";

struct Server {
    process: Process,
    endpoint: String,
    client: AmazonS3,
}

impl Server {
    fn start(sandbox: &Sandbox) -> Self {
        let in_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join(".peers");
        let peers = std::env::var_os("PENSTOCK_PEERS").map_or_else(in_checkout, PathBuf::from);
        let weed = peers.join("seaweedfs/bin/weed");
        assert!(
            weed.exists(),
            "{weed:?} is missing: run tests/peers/install-seaweedfs"
        );
        let user = serde_json::json!({
            "name": "agent",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        });
        sandbox.write(
            "weed/users.json",
            serde_json::json!({"identities": [user]}).to_string(),
        );
        let mut command = sandbox.command(
            weed,
            "server -dir=weed -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
             -master.volumeSizeLimitMB=256 -master.electionTimeout=1s -master.raftHashicorp -volume.max=16 \
             -filer -filer.localSocket=weed/filer.sock -s3 -s3.localSocket=weed/s3.sock \
             -s3.config=weed/users.json -s3.port.iceberg=0",
        );
        let free = [(); 8].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let ports = free.map(|listener| listener.local_addr().unwrap().port());
        for (part, ports) in ["s3", "master", "volume", "filer"]
            .iter()
            .zip(ports.chunks(2))
        {
            command.arg(format!("-{part}.port={}", ports[0]));
            command.arg(format!("-{part}.port.grpc={}", ports[1]));
        }
        let endpoint = format!("http://127.0.0.1:{}", ports[0]);
        let client = AmazonS3Builder::new()
            .with_endpoint(&endpoint)
            .with_allow_http(true)
            .with_bucket_name("logs")
            .with_access_key_id(KEY)
            .with_secret_access_key(SECRET);
        let server = Self {
            process: Process::start(&mut command),
            endpoint,
            client: client.build().unwrap(),
        };
        // It creates a bucket for an administrator's first object.
        wait_for("the S3 server", || server.put("ready", "").is_ok());
        server
    }

    fn put(&self, key: &str, text: &'static str) -> object_store::Result<()> {
        run(self.client.put(&key.into(), text.into())).map(drop)
    }

    fn keys(&self, dir: &str) -> Vec<String> {
        let found: Vec<_> = run(self.client.list(Some(&dir.into())).try_collect()).unwrap();
        found
            .iter()
            .map(|object| object.location.to_string())
            .collect()
    }

    fn get(&self, key: &str) -> Vec<u8> {
        run(async { self.client.get(&key.into()).await?.bytes().await })
            .unwrap()
            .into()
    }

    /// The content of the objects under `dir`, all of which must be finished.
    fn texts(&self, dir: &str) -> Vec<Vec<u8>> {
        let text = |key: &String| {
            assert!(key.ends_with(".gz"), "{key} is left");
            gunzip(&self.get(key))
        };
        self.keys(dir)
            .iter()
            .filter(|key| !key.contains("other"))
            .map(text)
            .collect()
    }

    /// An agent that has the endpoint and keys in the standard variables.
    fn agent(&self, sandbox: &Sandbox, more: &str) -> Command {
        let mut command = sandbox.command(PENSTOCK, &format!("agent -f agent.conf {more}"));
        command
            .env("AWS_ENDPOINT_URL_S3", &self.endpoint)
            .env_remove("AWS_SESSION_TOKEN");
        command.envs([
            ("AWS_ACCESS_KEY_ID", KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
        ]);
        command
    }
}

pub fn run<T>(call: impl Future<Output = T>) -> T {
    penstock::internal::net::runtime().unwrap().block_on(call)
}

pub fn site(path: &str, channel: &str, keys: &str) -> (Sandbox, Feed) {
    let sandbox = Sandbox::new(&["in"]);
    let source = "type = spooldir \n spoolDir = in \n pollDelay = 20";
    let sink = format!("hdfs.path = {path} \n hdfs.rollSize = 0 \n {GZIP} \n {keys}");
    sandbox.write("agent.conf", agent(source, channel, &sink));
    (sandbox, Feed::default())
}

#[test]
#[ignore = "needs SeaweedFS"]
fn an_object_store_gets_each_event_once() {
    let home = Sandbox::new(&[]);
    let server = Server::start(&home);
    hadoops_keys_are_read_and_objects_fill_up(&server);
    a_small_channel_rolls_early_rather_than_stall(&server);
    a_killed_agent_repeats_nothing(&server);
    a_copied_channel_removes_no_object(&server);
    agents_with_one_prefix_replace_nothing(&server);
    a_wrong_secret_is_reported_but_not_shown(&server);
    an_outage_between_rolls_is_unhealthy(&server);
    a_hung_store_holds_up_neither_a_reload_nor_a_stop(&server);
}

fn hadoops_keys_are_read_and_objects_fill_up(server: &Server) {
    let (sandbox, mut feed) = site(
        "/full",
        "file",
        "hdfs.rollCount = 1000 \n hdfs.rollInterval = 0",
    );
    let keys = [
        ("fs.defaultFS", "s3a://logs"),
        ("fs.s3a.endpoint", &server.endpoint),
        ("fs.s3a.bucket.logs.access.key", KEY),
        ("fs.s3a.secret.key", SECRET),
    ];
    let keys = keys.map(|(name, value)| {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    });
    sandbox.write(
        "conf/core-site.xml",
        format!("<configuration>{}</configuration>", keys.concat()),
    );
    let agent = sandbox.start("agent -f agent.conf --conf conf");
    (0..5).for_each(|_| feed.add(&sandbox, 700));
    wait_for("three objects", || {
        server
            .keys("full")
            .iter()
            .filter(|it| it.ends_with(".gz"))
            .count()
            == 3
    });
    wait_for("the last file", || {
        sandbox
            .list("in")
            .iter()
            .all(|it| it.ends_with(".COMPLETED"))
    });
    agent.stop(Signal::TERM).exited(0);
    let texts = server.texts("full");
    let counts = texts
        .iter()
        .map(|text| text.iter().filter(|&&it| it == b'\n').count());
    assert_eq!(counts.collect::<Vec<_>>(), [1000, 1000, 1000, 500]);
    assert_eq!(tally("full objects", feed.events, texts), 0);
}

fn a_small_channel_rolls_early_rather_than_stall(server: &Server) {
    let (sandbox, mut feed) = site(
        "s3://logs/small",
        "memory",
        "hdfs.rollCount = 0 \n hdfs.rollInterval = 0",
    );
    let agent = Process::start(&mut server.agent(&sandbox, ""));
    feed.add(&sandbox, 30);
    feed.add(&sandbox, 1000);
    wait_for("the files", || {
        sandbox
            .list("in")
            .iter()
            .all(|it| it.ends_with(".COMPLETED"))
    });
    agent.stop(Signal::TERM).exited(0);
    assert_eq!(
        tally("a small channel", feed.events, server.texts("small")),
        0
    );
}

fn a_killed_agent_repeats_nothing(server: &Server) {
    server
        .put("killed/other.1.gz.tmp", "another agent's")
        .unwrap();
    let direct = "hdfs.emptyInUseSuffix = true";
    for (dir, keys) in [("killed", ""), ("direct", direct), ("two", "")] {
        let keys = format!("hdfs.rollCount = 500 \n {keys}");
        let (sandbox, mut feed) = site(&format!("s3a://logs/{dir}"), "file", &keys);
        if dir == "two" {
            add_second_sink(&sandbox);
        }
        for _ in 0..6 {
            let before = server.keys(dir);
            feed.add(&sandbox, 8000);
            let _killed = Process::start(&mut server.agent(&sandbox, ""));
            wait_for("a new object", || {
                server.keys(dir).iter().any(|it| !before.contains(it))
            });
            std::thread::sleep(Duration::from_millis(fastrand::u64(..100)));
        }
        // A request that the last agent sent may still be under way.
        std::thread::sleep(Duration::from_millis(500));
        Process::start(&mut server.agent(&sandbox, "--until-idle"))
            .wait()
            .exited(0);
        assert_eq!(
            tally(
                &format!("agent killed, {dir}"),
                feed.events,
                server.texts(dir)
            ),
            0
        );
    }
    assert_eq!(server.get("killed/other.1.gz.tmp"), b"another agent's");
}

fn a_copied_channel_removes_no_object(server: &Server) {
    let keys = "hdfs.rollCount = 500 \n hdfs.emptyInUseSuffix = true";
    let channel = "file\na1.channels.c1.dataDirs = data";
    let (sandbox, mut feed) = site("s3a://logs/copied", channel, keys);
    // Until a copy has caught the original between an upload and its commit.
    wait_for("a copy that knows of an object", || {
        let before = server.keys("copied").len();
        feed.add(&sandbox, 8000);
        let original = Process::start(&mut server.agent(&sandbox, "--until-idle"));
        wait_for("a new object", || server.keys("copied").len() > before);
        original.signal(Signal::STOP);
        let (drill, _) = site("s3a://logs/drill", channel, keys);
        std::fs::rename(copy_of(&sandbox.path("data")).keep(), drill.path("data")).unwrap();
        original.signal(Signal::CONT);
        original.wait().exited(0);
        let copy = Process::start(&mut server.agent(&drill, "--until-idle"));
        copy.wait().exited(0).stderr.contains("is left as it is")
    });
    assert_eq!(
        tally("channel copied", feed.events, server.texts("copied")),
        0
    );
}

fn agents_with_one_prefix_replace_nothing(server: &Server) {
    let mut feed = Feed::default();
    let sandboxes = [(); 2].map(|()| site("s3a://logs/shared", "file", "").0);
    sandboxes.iter().for_each(|sandbox| feed.add(sandbox, 1500));
    let agents = sandboxes
        .each_ref()
        .map(|it| Process::start(&mut server.agent(it, "--until-idle")));
    agents
        .into_iter()
        .for_each(|agent| drop(agent.wait().exited(0)));
    assert_eq!(tally("two agents", feed.events, server.texts("shared")), 0);
}

fn a_wrong_secret_is_reported_but_not_shown(server: &Server) {
    let (sandbox, mut feed) = site(
        &format!("s3n://{KEY}:not/the-right-one@logs/wrong"),
        "file",
        "",
    );
    feed.add(&sandbox, 10);
    let agent = Process::start(&mut server.agent(&sandbox, ""));
    agent.wait_for_log("SignatureDoesNotMatch");
    agent.stop(Signal::TERM).never_says("the-right-one");
    assert!(server.keys("wrong").is_empty());
}

fn an_outage_between_rolls_is_unhealthy(server: &Server) {
    let keys = "hdfs.rollCount = 0 \n hdfs.rollInterval = 3600";
    let (sandbox, mut feed) = site("s3a://logs/hourly", "file", keys);
    feed.add(&sandbox, 10);
    let agent = Watched::run(&mut server.agent(&sandbox, "--metrics 0"));
    agent.wait_for_count("SINK.k1 EventDrainAttemptCount", 10);
    assert_eq!(agent.get("/health").status(), 200);
    for (signal, status) in [(Signal::STOP, 503), (Signal::CONT, 200)] {
        let start = std::time::Instant::now();
        server.process.signal(signal);
        wait_for("the health", || agent.get("/health").status() == status);
        println!("/health was {status} after {:.1?}", start.elapsed());
    }
    let delivered = count(&agent.json("/metrics"), "SINK.k1 EventDrainSuccessCount");
    assert_eq!((delivered, server.keys("hourly").len()), (0, 0));
    agent.process.stop(Signal::TERM).exited(0);
    assert_eq!(tally("an outage", feed.events, server.texts("hourly")), 0);
}

fn a_hung_store_holds_up_neither_a_reload_nor_a_stop(server: &Server) {
    let (sandbox, mut feed) = site("s3a://logs/hung", "file", "hdfs.rollCount = 100");
    let config = std::fs::read_to_string(sandbox.path("agent.conf")).unwrap();
    let agent = Process::start(&mut server.agent(&sandbox, ""));
    let mut hang = || {
        server.process.signal(Signal::STOP);
        feed.add(&sandbox, 300);
        let is_read = |name: &String| name.ends_with(".COMPLETED");
        wait_for("the file", || sandbox.list("in").iter().all(is_read));
    };

    hang();
    sandbox.write("agent.conf", config + "a1.sinks.k1.hdfs.filePrefix = new\n");
    agent.wait_for_log("still hangs in a call");
    server.process.signal(Signal::CONT);
    wait_for("the new sink's objects", || {
        let keys = server.keys("hung");
        keys.iter().filter(|it| it.ends_with(".gz")).count() >= 3
    });

    hang();
    let stopped = agent.stop(Signal::TERM);
    stopped.exited(0).says("sink k1 did not stop in time");
    server.process.signal(Signal::CONT);
    // It now serves the requests that the agent left behind.
    std::thread::sleep(Duration::from_secs(1));
    Process::start(&mut server.agent(&sandbox, "--until-idle"))
        .wait()
        .exited(0);
    assert_eq!(tally("a hung store", feed.events, server.texts("hung")), 0);
}
