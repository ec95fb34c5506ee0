//! Inputs and settings unlike the usual ones. Unless a row says otherwise, it is `spooldir`, a file
//! channel and `file_roll`.

use std::fs;
use std::path::Path;

use crate::job::{Job, SPOOLDIR, TAILDIR};
use crate::pipeline::usual;
use crate::report::{Row, Target::AtLeast};
use crate::support::{self, Samples, rewrite_lines, scaled, write_each};

const RUNS: usize = 3;
const LONG_RUNS: usize = 2;
/// A third of the usual input, since there are many rows.
const LINES: usize = 1_000_000;

fn row(work: &str, job: &Job) {
    let runs = job.run(RUNS);
    Row::new(work, "events/s", &job.rates(&runs))
        .usage(&runs)
        .record();
}

fn plain(dir: &Path) -> Job {
    let (input, lines) = (dir.join("input"), scaled(LINES));
    support::write_lines(&input, lines);
    Job::new(SPOOLDIR, &[input], lines)
}

/// The digits after `id=`.
fn id_of(line: &str) -> Option<&str> {
    line.split_once("id=")?.1.split(' ').next()
}

fn extracting(regex: &str) -> String {
    format!(
        "interceptors.id.type = regex_extractor \n interceptors.id.regex = {regex}
         interceptors.id.serializers = s \n interceptors.id.serializers.s.name = id \n"
    )
}

pub fn events() {
    let dir = support::scratch();
    let input = [dir.path().join("bodies")];
    for (name, bytes, count) in [
        ("20 bytes", 20, 10_000_000),
        ("10 KiB", 10 << 10, 40_000),
        ("5 MiB", 5 << 20, 80),
    ] {
        let filler = "x".repeat(bytes - 10);
        write_each(
            &input[0],
            (0..scaled(count)).map(|n| format!("{n:010}{filler}")),
        );
        let source = format!("{SPOOLDIR} \n deserializer.maxLineLength = {bytes}");
        row(
            &format!("Bodies of {name}"),
            &Job::new(&source, &input, scaled(count)),
        );
    }
    headers(&plain(dir.path()));
    chinese(dir.path());
}

fn headers(job: &Job) {
    row("No headers", job);
    let names: Vec<_> = (0..19).map(|n| format!("header{n}")).collect();
    let mut source = format!("{SPOOLDIR} \n interceptors = {} id \n", names.join(" "));
    for name in &names {
        for key in [
            "type = static",
            &format!("key = {name}"),
            "value = some-value",
        ] {
            source += &format!("interceptors.{name}.{key}\n");
        }
    }
    source += &extracting("id=([0-9]+)");
    let shared = names.join("=some-value, ");
    let output = rewrite_lines(&job.inputs[0], "headers", |line| {
        Some(format!(
            "{{{shared}=some-value, id={}}} {line}",
            id_of(line)?
        ))
    });
    let job = Job {
        source,
        sink: "sink.serializer = header_and_text",
        outputs: vec![vec![output]],
        ..job.clone()
    };
    row(
        "20 headers, one unlike any other event's, written out",
        &job,
    );
}

fn chinese(dir: &Path) {
    let lines = || {
        let text = "用户提交了订单，支付成功，等待仓库发货。".repeat(3);
        (0..scaled(LINES)).map(move |n| format!("2026-03-01 id={n} {text}"))
    };
    let [utf8, gbk] = ["utf8", "gbk"].map(|name| dir.join(name));
    write_each(&utf8, lines());
    write_each(
        &gbk,
        lines().map(|line| encoding_rs::GBK.encode(&line).0.into_owned()),
    );
    let job = Job::new(SPOOLDIR, &[utf8], scaled(LINES));
    row("Chinese text in UTF-8", &job);
    let source = format!("{SPOOLDIR} \n inputCharset = GBK");
    row(
        "Chinese text in GBK, turned into UTF-8",
        &Job {
            source,
            inputs: vec![gbk],
            ..job
        },
    );
}

fn many_files(work: &str, source: &str, files: usize, lines: usize) {
    let dir = support::scratch();
    let write = |file| {
        let path = dir.path().join(format!("{file:06}"));
        let line = |line| format!("{file:06} {line:03} {:188}\n", "GET /");
        fs::write(&path, (0..lines).map(line).collect::<String>()).unwrap();
        path
    };
    let inputs: Vec<_> = (0..scaled(files)).map(write).collect();
    let [few, many] = [&inputs[..inputs.len() / 10], &inputs].map(|inputs| Job {
        is_ordered: source == SPOOLDIR,
        ..Job::new(source, inputs, lines * inputs.len())
    });
    tenfold_row(work, &few, &many, None);
}

pub fn files() {
    many_files("100,000 spool files of one line", SPOOLDIR, 100_000, 1);
    many_files(
        "`TAILDIR` on 10,000 files of 100 lines",
        TAILDIR,
        10_000,
        100,
    );
}

pub fn channels() {
    const CHANNELS: usize = 64;
    let dir = support::scratch();
    let (lines, input) = (scaled(LINES), [dir.path().join("input")]);
    let line = |n| format!("shard={} {n:<190}", n % CHANNELS);
    write_each(&input[0], (0..lines).map(line));
    let mut source = format!(
        "{SPOOLDIR} \n interceptors = id \n {}",
        extracting("shard=([0-9]+)")
    );
    source += "selector.type = multiplexing \n selector.header = id \n";
    let mut outputs = Vec::new();
    for shard in 0..CHANNELS {
        source += &format!("selector.mapping.{shard} = c{shard}\n");
        let output = dir.path().join(shard.to_string());
        write_each(&output, (shard..lines).step_by(CHANNELS).map(line));
        outputs.push(vec![output]);
    }
    let job = Job {
        outputs,
        ..Job::new(&source, &input, lines)
    };
    let runs = job.run(RUNS);
    let row = Row::new(
        "Multiplexing over 64 file channels",
        "events/s",
        &job.rates(&runs),
    );
    row.usage(&runs).target(AtLeast(1_725_000.0)).record();
}

pub fn hops() {
    let dir = support::scratch();
    let job = plain(dir.path());
    let stores = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/net/stores");
    let tls = [
        format!(
            "truststore = {stores}/trust.jks \n truststore-password = changeit
             verify-hostname = false"
        ),
        format!(
            "keystore = {stores}/server.p12 \n keystore-password = changeit
             keystore-type = PKCS12"
        ),
    ];
    let over_tls = Job {
        hop: Some(tls.map(|keys| format!("type = avro \n ssl = true \n {keys}"))),
        ..job.clone()
    };
    let in_memory = Job {
        channel: "memory",
        ..job.with_hop("type = avro")
    };
    row("An Avro hop over TLS", &over_tls);
    let deflated = job.with_hop("type = avro \n compression-type = deflate");
    row("An Avro hop with deflate", &deflated);
    row("An Avro hop between default memory channels", &in_memory);
    row("A Thrift hop", &job.with_hop("type = thrift"));
}

pub fn slow_disk() {
    let dir = support::scratch();
    let mut job = Job {
        preload: Some(support::slow_sync_library(dir.path())),
        ..plain(dir.path())
    };
    for channel in ["file", "memory"] {
        job.channel = channel;
        row(&format!("Syncs of 5 ms, {channel} channel"), &job);
    }
}

/// Neither the time nor the memory may grow faster than the job. Less than a tenth is a tie.
fn tenfold_row(work: &str, small: &Job, large: &Job, most_mib: Option<f64>) {
    let (small_runs, runs) = (small.run(RUNS), large.run(LONG_RUNS));
    let small_peak = Samples::of(&small_runs, |run| run.peak_mib).max();
    Row::new(work, "events/s", &large.rates(&runs))
        .usage(&runs)
        .against("a tenth of it", &small.rates(&small_runs), AtLeast(0.9))
        .peer_usage(&small_runs)
        .within_mib(most_mib.unwrap_or(10.0 * small_peak))
        .record();
}

pub fn tenfold() {
    let dir = support::scratch();
    let usual = usual(dir.path());
    let inputs = vec![usual.inputs[0].clone(); 10];
    let large = Job::new(SPOOLDIR, &inputs, 10 * usual.events);
    tenfold_row("Ten times the usual input", &usual, &large, Some(96.0));
}
