//! What more readers of one channel cost its disk.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use crate::http_client::{Http, request};
use crate::job::{SPOOLDIR, config};
use crate::report::{Row, Target::AtMost};
use crate::support::{self, Running, Samples, scaled, wait_until};

const RUNS: usize = 5;
const LINES: usize = 3_000_000;

struct Cost {
    bytes: f64,
    syncs: f64,
    seconds: f64,
}

pub fn run() {
    let dir = support::scratch();
    let (input, lines) = (dir.path().join("input"), scaled(LINES));
    support::write_lines(&input, lines);
    let runs = (0..support::runs(RUNS)).map(|_| [1, 4].map(|it| cost(&input, lines, it)));
    let (one, four): (Vec<_>, Vec<_>) = runs.map(|[one, four]| (one, four)).unzip();
    let row = |what: &str, unit, figure: &dyn Fn(&Cost) -> f64, target| {
        let work = format!("Four readers into `null`: {what}");
        Row::new(work, unit, &Samples::of(&four, figure))
            .against("one reader", &Samples::of(&one, figure), target)
            .record();
    };
    row(
        "written to disk",
        "bytes",
        &|it| it.bytes,
        Some(AtMost(1.2)),
    );
    row(
        "syncs of the log",
        "syncs",
        &|it| it.syncs,
        Some(AtMost(1.2)),
    );
    row("rate", "events/s", &|it| lines as f64 / it.seconds, None);
}

/// Of carrying the input from `spooldir` through a file channel to so many readers.
fn cost(input: &Path, lines: usize, readers: usize) -> Cost {
    let (site, address) = (support::scratch(), support::free_address());
    fs::create_dir(site.path().join("in")).unwrap();
    fs::hard_link(input, site.path().join("in/a.log")).unwrap();
    let mut text = config(SPOOLDIR, "file", &[]).replace("channels =\n", "channels = c0\n");
    let names: Vec<_> = (0..readers).map(|n| format!("k{n}")).collect();
    text = text.replace("sinks =\n", &format!("sinks = {}\n", names.join(" ")));
    text += "a1.channels.c0.type = file\n";
    for name in &names {
        for key in ["type = null", "channel = c0", &format!("reader = {name}")] {
            text += &format!("a1.sinks.{name}.{key}\n");
        }
    }
    fs::write(site.path().join("agent.conf"), text).unwrap();
    support::settle();

    let args = format!("agent -f agent.conf --metrics {address}");
    let agent = Running::start(&mut support::penstock(site.path(), &args));
    wait_until(|| TcpStream::connect(address).is_ok());
    let metric = |name: &str| {
        let text = Http::connect(address).send(&request("GET /metrics?format=prometheus", "", b""));
        let text = text.unwrap().text();
        let line = text.lines().find(|it| it.starts_with(name));
        line.and_then(|it| it.rsplit(' ').next()?.parse::<f64>().ok())
    };
    wait_until(|| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        metric("penstock_channel_events_taken_total") == Some(lines as f64)
    });
    let seconds = agent.launched.elapsed().as_secs_f64();
    // This counts whole pages, as the disk gets them.
    let io = fs::read_to_string(format!("/proc/{}/io", agent.child.id())).unwrap();
    let bytes = io.lines().find_map(|it| it.strip_prefix("write_bytes: "));
    Cost {
        bytes: bytes.unwrap().parse().unwrap(),
        syncs: metric("penstock_channel_sync_duration_seconds_count").unwrap(),
        seconds,
    }
}
