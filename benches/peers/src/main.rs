//! Does one piece of work with one log, and prints a `NAME VALUE` line for each figure.
//!
//! `contenders LOG DIR WORK BATCH THREADS AMOUNT`, where the amount is in seconds, or for `fill`
//! and `drain` in events. Every event is numbered, and checked when it is read back.

mod channel;
mod device;
mod okay;
mod raft;
mod tasks;
mod work;

use std::path::Path;
use std::time::{Duration, Instant};

use work::{Checker, Log, Work};

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [log, dir, name, batch, threads, amount] = &args[..] else {
        panic!("expected LOG DIR WORK BATCH THREADS AMOUNT");
    };
    let (dir, cpu_before, started) = (Path::new(dir), work::cpu_seconds(), Instant::now());
    let for_tasks: Option<fn(&Path, usize, Duration)> = match (log.as_str(), name.as_str()) {
        ("Penstock", "tasks") => Some(tasks::puts),
        ("Penstock", "delay") => Some(tasks::delay),
        ("SQLite", "tasks") => Some(|dir, _, time| tasks::sqlite(dir, time)),
        _ => None,
    };
    if let Some(work) = for_tasks {
        let time = Duration::from_secs_f64(amount.parse().unwrap());
        work(dir, threads.parse().unwrap(), time);
        return work::print_peak_memory();
    }
    let checkpoints = name == "cycle" || name == "grow";
    let log: Box<dyn Log> = match log.as_str() {
        "Penstock" => Box::new(channel::Channel::open(dir, false, checkpoints)),
        "pipelined" => Box::new(channel::Channel::open(dir, true, checkpoints)),
        "raft-engine" => Box::new(raft::Raft::open(dir, name == "cycle")),
        "okaywal" => Box::new(okay::Okay::open(dir)),
        "device" => Box::new(device::Device::open(dir)),
        other => panic!("no log is called {other}"),
    };
    let work = Work {
        log: &*log,
        batch: batch.parse().unwrap(),
        threads: threads.parse().unwrap(),
        amount: amount.parse().unwrap(),
    };
    match name.as_str() {
        "cycle" => work.cycle(),
        "grow" => work.grow(),
        "together" => work.together(),
        "fill" => work.fill(),
        "drain" => work.drain(),
        "reopen" => {
            assert_eq!(log.peek(&mut Checker::default()), 1);
            let seconds = started.elapsed().as_secs_f64();
            println!("open {seconds}");
            println!("open-cpu {}", (work::cpu_seconds() - cpu_before) / seconds);
        }
        other => panic!("no work is called {other}"),
    }
    work::print_peak_memory();
    // Nothing is closed, so the next opening finds what a crash would leave.
    std::process::exit(0);
}
