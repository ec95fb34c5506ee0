//! Every event that was answered with 200 or `OK` survives a power cut.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use penstock::disk::{Fault, SimDisk};
use penstock::{FileChannel, FileChannelConfig};

use super::client::{Http, request};
use super::rig::{Served, bodies, drain};

/// Clients that send until their connections end, and note what was acknowledged.
pub struct Clients {
    acknowledged: Arc<Mutex<Vec<String>>>,
    threads: Vec<JoinHandle<()>>,
}

impl Clients {
    /// Three of them, for an `http` or `netcat` source. Each body starts with `prefix`.
    pub fn start(kind: &'static str, address: SocketAddr, prefix: &str) -> Self {
        let acknowledged = Arc::<Mutex<Vec<_>>>::default();
        let start = |client: usize| {
            let (mut link, noted) = (Http::connect(address), acknowledged.clone());
            let mut words = (0..).map({
                let prefix = format!("{prefix}-{client}");
                move |number: u64| format!("{prefix}-{number}")
            });
            move || loop {
                let sent: Vec<_> = words.by_ref().take(5).collect();
                let confirmed = send(kind, &mut link, &sent);
                noted.lock().unwrap().extend_from_slice(&sent[..confirmed]);
                if confirmed < sent.len() {
                    return;
                }
            }
        };
        let clients: Vec<_> = (0..3).map(start).collect();
        let threads = clients.into_iter().map(std::thread::spawn).collect();
        Self {
            acknowledged,
            threads,
        }
    }

    pub fn acknowledged(&self) -> Vec<String> {
        self.acknowledged.lock().unwrap().clone()
    }

    /// Waits for their connections to end.
    pub fn finish(mut self) -> Vec<String> {
        self.threads
            .drain(..)
            .for_each(|thread| thread.join().unwrap());
        self.acknowledged()
    }
}

/// How many of `words` the source acknowledged.
fn send(kind: &str, link: &mut Http, words: &[String]) -> usize {
    if kind == "http" {
        let json = format!("[{{body: {}}}]", words.join("}, {body: "));
        let answer = link.send(&request("POST /", "", json.as_bytes()));
        return words.len() * usize::from(answer.is_ok_and(|answer| answer.status() == 200));
    }
    let _ = link
        .0
        .get_mut()
        .write_all((words.join("\n") + "\n").as_bytes());
    let mut answer = [0; 3];
    let mut is_confirmed = || link.0.read_exact(&mut answer).is_ok() && answer == *b"OK\n";
    words.iter().take_while(|_| is_confirmed()).count()
}

#[test]
fn acknowledged_events_survive_a_simulated_power_cut() {
    let open = |disk: &SimDisk| {
        let mut config = FileChannelConfig::new("/channel");
        (config.disk, config.max_file_size) = (disk.shared(), 64 << 10);
        FileChannel::open_with(config).unwrap()
    };
    for (kind, seeds) in [("http", 0..15), ("netcat", 15..30)] {
        let mut checked = 0;
        for seed in seeds {
            let disk = SimDisk::new(seed);
            let mut source = Served::on(open(&disk).into(), kind, "");
            let clients = Clients::start(kind, source.address, "e");
            disk.fail_after(fastrand::Rng::with_seed(seed).u64(10..120), Fault::PowerCut);
            let acknowledged = clients.finish();
            source.stop();
            drop(source);
            assert!(!disk.is_running(), "seed {seed}");
            disk.heal();
            disk.restart();
            let kept: HashSet<_> = bodies(&drain(&open(&disk).into())).into_iter().collect();
            let lost: Vec<_> = acknowledged
                .iter()
                .filter(|body| !kept.contains(*body))
                .collect();
            assert!(lost.is_empty(), "seed {seed} lost {lost:?}");
            checked += acknowledged.len();
        }
        assert!(checked > 100);
    }
}
