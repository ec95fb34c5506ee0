//! The `http` sink, behind `spooldir` and a file channel, to a server that is 20 ms away.

use std::fs;
use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::http_client::Message;
use crate::job;
use crate::report::{Row, Target::AtLeast};
use crate::support::{self, Samples};

const RUNS: usize = 3;
const EVENTS: usize = 10_000_000;
const ROUND_TRIP: Duration = Duration::from_millis(20);

/// Answers each request after a round trip, and counts its lines.
fn serve(lines: Arc<AtomicUsize>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let (mut stream, lines) = (BufReader::new(stream.unwrap()), lines.clone());
            std::thread::spawn(move || {
                while let Ok(request) = Message::read(&mut stream) {
                    let count = memchr::memchr_iter(b'\n', &request.body).count();
                    lines.fetch_add(count, Ordering::Relaxed);
                    std::thread::sleep(ROUND_TRIP);
                    let answer = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
                    stream.get_mut().write_all(answer).unwrap();
                }
            });
        }
    });
    address
}

pub fn run() {
    let (dir, events) = (support::scratch(), support::scaled(EVENTS));
    let (input, lines) = (dir.path().join("lines.log"), Arc::<AtomicUsize>::default());
    support::write_lines(&input, events);
    let address = serve(lines.clone());
    let sink = format!(
        "type = http \n endpoint = http://{address}/ \n batchSize = 5000 \n maxInFlight = 16"
    );
    let run = |_| {
        let dir = support::scratch();
        fs::create_dir(dir.path().join("in")).unwrap();
        fs::hard_link(&input, dir.path().join("in/lines.log")).unwrap();
        let config = job::config(job::SPOOLDIR, "file", std::slice::from_ref(&sink));
        fs::write(dir.path().join("agent.conf"), config).unwrap();
        support::settle();
        let usage = support::measure(&mut support::penstock(
            dir.path(),
            "agent -f agent.conf --until-idle",
        ));
        assert_eq!(lines.swap(0, Ordering::Relaxed), events);
        usage
    };
    let runs: Vec<_> = (0..support::runs(RUNS)).map(run).collect();
    let rates = Samples::of(&runs, |usage| events as f64 / usage.seconds);
    Row::new(
        "The `http` sink in batches of 5,000, to a server 20 ms away",
        "events/s",
        &rates,
    )
    .usage(&runs)
    .target(AtLeast(1e6))
    .record();
}
