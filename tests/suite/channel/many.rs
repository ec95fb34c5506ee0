//! Many channels in one process: what they share, and what they must not.

use std::pin::pin;
use std::process::Command;
use std::sync::{Arc, RwLock};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use penstock::channel::Ticket;
use penstock::disk::{Op, SimDisk, Unsynced};
use penstock::{Error, FileChannel, FileChannelConfig};

use super::footprint::{disk_bytes, open_many};
use super::{config, drain, open, put_numbers};

fn simulated(disk: &SimDisk) -> FileChannelConfig {
    let mut config = config("/some/where/data".as_ref());
    config.disk = disk.shared();
    config
}

fn submit(channel: &FileChannel, number: u64) -> Ticket {
    let mut put = channel.put().unwrap();
    put.put(number.to_string()).unwrap();
    put.submit().unwrap()
}

/// Unlike `Ticket::wait`, it leaves the writing to the shared threads.
fn watch(ticket: &Ticket) {
    let start = Instant::now();
    while ticket.poll_done(Waker::noop()).is_pending() {
        assert!(start.elapsed() < Duration::from_secs(60), "it is held up");
        std::thread::sleep(Duration::from_millis(1));
    }
    ticket.wait().unwrap();
}

#[test]
fn empty_channels_take_few_threads_and_descriptors_and_little_disk_and_memory() {
    const COUNT: u64 = 250;
    const ALONE: &str = "PENSTOCK_TEST_IS_ALONE";
    if std::env::var_os(ALONE).is_none() {
        // The threads and files of other tests would count too.
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", std::thread::current().name().unwrap()]);
        let output = again.env(ALONE, "1").output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(said.contains("ok. 1 passed"), "{said}");
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let (channels, used) = open_many(dir.path(), COUNT);
    assert!((1..=3).contains(&used.threads), "{used:?}");
    assert_eq!(used.descriptors, 2 * COUNT);
    assert!(used.memory_bytes < COUNT * (16 << 10), "{used:?}");
    assert!(used.disk_bytes < COUNT * (16 << 10), "{used:?}");
    drop(channels);
    let (_channels, reopened) = open_many(dir.path(), COUNT);
    assert_eq!(reopened.disk_bytes, used.disk_bytes);
}

#[test]
fn a_channel_that_was_never_used_stays_small_and_then_works() {
    let (dir, checkpoints) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut config = config(dir.path());
    config.checkpoint_dir = Some(checkpoints.path().into());
    for _ in 0..2 {
        let channel = FileChannel::open_with(config.clone()).unwrap();
        assert!(drain(&channel).is_empty());
        channel.maintain().unwrap();
    }
    assert!(disk_bytes(dir.path()) < 16 << 10);
    put_numbers(&FileChannel::open_with(config.clone()).unwrap(), 0..3);
    assert_eq!(drain(&FileChannel::open_with(config).unwrap()), [0, 1, 2]);
    assert_eq!(open(dir.path()).damage(), []);
}

#[test]
fn a_channel_made_on_a_disk_that_then_fills_refuses_puts_and_later_drains() {
    let disk = SimDisk::new(1);
    let channel = FileChannel::open_with(simulated(&disk)).unwrap();
    disk.set_free_bytes(Some(0));
    let mut put = channel.put().unwrap();
    put.put("0").unwrap();
    let refusal = put.reserve(Duration::ZERO).unwrap_err();
    assert!(matches!(refusal, Error::DiskFull { .. }), "{refusal}");
    disk.set_free_bytes(None);
    put.commit().unwrap();
    disk.set_free_bytes(Some(0));
    drop(channel);
    let channel = FileChannel::open_with(simulated(&disk)).unwrap();
    assert_eq!(drain(&channel), [0]);
}

#[test]
fn hung_disks_hold_up_only_their_own_channels() {
    let gate = Arc::new(RwLock::new(()));
    let open = |seed| {
        let disk = SimDisk::new(seed);
        let channel = FileChannel::open_with(simulated(&disk)).unwrap();
        put_numbers(&channel, [0]);
        (disk, channel)
    };
    // More than the commits that run at once.
    let (hung, (_, sound)) = (Vec::from_iter((0..80).map(open)), open(80));
    let closed = gate.write().unwrap();
    let hang = |(disk, channel): &(SimDisk, FileChannel)| {
        let gate = Arc::clone(&gate);
        disk.inject(move |op, _| {
            drop((op == Op::Sync).then(|| gate.read()));
            None
        });
        submit(channel, 1)
    };
    let tickets: Vec<_> = hung.iter().map(hang).collect();
    (1..10).for_each(|number| watch(&submit(&sound, number)));
    assert_eq!(drain(&sound), Vec::from_iter(0..10));
    assert!((tickets.iter()).all(|it| it.poll_done(Waker::noop()).is_pending()));
    drop(closed);
    tickets.iter().for_each(watch);
    assert!(hung.iter().all(|(_, channel)| drain(channel) == [0, 1]));
}

#[test]
fn without_threads_an_awaited_ticket_writes_its_commit() {
    let disk = SimDisk::new(1);
    let mut config = simulated(&disk);
    config.background_thread = false;
    let channel = FileChannel::open_with(config).unwrap();
    let polled = pin!(submit(&channel, 7)).poll(&mut Context::from_waker(Waker::noop()));
    assert!(matches!(polled, Poll::Ready(Ok(()))));
    let disk = disk.fork(2);
    disk.cut_power_with(Unsynced::Lost);
    disk.restart();
    let channel = FileChannel::open_with(simulated(&disk)).unwrap();
    assert_eq!(drain(&channel), [7]);
}

#[test]
fn a_capacity_of_nothing_is_refused_before_anything_is_made() {
    let dir = tempfile::tempdir().unwrap();
    let mut config = config(&dir.path().join("channel"));
    config.limits.capacity = 0;
    let error = FileChannel::open_with(config).unwrap_err();
    assert_eq!(error.to_string(), "limits.capacity must be at least 1");
    assert!(!dir.path().join("channel").exists());
}
