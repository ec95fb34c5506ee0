//! Which segments a file channel keeps, and for how long.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use penstock::channel::inspect::Inspector;
use penstock::channel::{Encryption, Key, Seek};
use penstock::disk::{Disk, Op, SimDisk};
use penstock::{Channel, Error, FileChannel, FileChannelConfig, Seq};

use super::{config, drain, numbers, put_numbers, segments, take_numbers};

const DAY: Option<Duration> = Some(Duration::from_secs(24 * 3600));
const SEGMENT_BYTES: u64 = 16 << 10;

/// About 130 events fill a segment.
fn simulated(retention: Option<Duration>) -> (SimDisk, FileChannelConfig) {
    let (disk, mut config) = (SimDisk::new(1), config(Path::new("/data")));
    (config.disk, config.background_thread) = (disk.shared(), false);
    (config.max_file_size, config.retention) = (SEGMENT_BYTES, retention);
    config.limits.keep_alive = Duration::ZERO;
    (disk, config)
}

fn open(config: &FileChannelConfig) -> FileChannel {
    FileChannel::open_with(config.clone()).unwrap()
}

/// Puts and delivers events, ten at a time.
fn pass_through(channel: &Channel, numbers: std::ops::Range<u64>) {
    for first in numbers.step_by(10) {
        put_numbers(channel, first..first + 10);
        assert!(drain(channel).into_iter().eq(first..first + 10));
    }
}

/// The first event of history, which must be whole up to `end`.
fn read_history(channel: &Channel, end: u64) -> u64 {
    let first = channel.seek(Seek::Oldest).unwrap().position.0;
    assert!(drain(channel).into_iter().eq(first..end));
    assert_eq!(channel.stats().damaged_events, 0);
    first
}

#[test]
fn an_old_open_take_pins_only_its_own_segment() {
    let (disk, config) = simulated(None);
    let channel = open(&config);
    put_numbers(&channel, [0]);
    let mut old = channel.take().unwrap();
    old.take(1).unwrap();
    pass_through(&channel, 1..3001);
    assert_eq!(channel.stats().segments, 2);
    disk.cut_power();
    drop((old, channel));
    disk.restart();
    let inspector = Inspector::open(disk.shared(), &config.data_dirs).unwrap();
    assert_eq!(inspector.verify(|_| {}).unwrap(), []);
    let channel = open(&config);
    channel.seek(Seek::Oldest).unwrap();
    assert_eq!((drain(&channel), channel.damage()), (vec![0], vec![]));
}

#[test]
fn history_stays_when_a_channel_is_opened_without_settings_and_goes_when_it_is_turned_off() {
    let (_, mut config) = simulated(DAY);
    pass_through(&open(&config), 0..1000);
    config.retention = None;
    assert_eq!(read_history(&open(&config), 1000), 0);
    config.retention = Some(Duration::ZERO);
    let channel = open(&config);
    assert_eq!(read_history(&channel, 1000), 1000);
    assert_eq!(channel.stats().segments, 1);
}

#[test]
fn history_is_cut_to_its_size_but_not_under_a_reader_that_went_back() {
    let (_, mut config) = simulated(None);
    config.retention_bytes = Some(5 * SEGMENT_BYTES);
    let channel = open(&config);
    pass_through(&channel, 0..2000);
    channel.maintain().unwrap();
    let stats = channel.stats();
    assert!((4 * SEGMENT_BYTES..=5 * SEGMENT_BYTES).contains(&stats.history_bytes));
    assert!((4..=6).contains(&stats.segments), "{stats:?}");
    let late = channel.reader("late").unwrap();
    let first = late.seek(Seek::Oldest).unwrap().position;
    assert_eq!(first, stats.history_start);
    pass_through(&channel, 2000..4000);
    channel.maintain().unwrap();
    assert!(drain(&late).into_iter().eq(first.0..4000));
    channel.maintain().unwrap();
    assert!(channel.stats().segments <= 6);
}

#[test]
fn going_back_further_than_the_capacity_refuses_no_put() {
    let (_, mut config) = simulated(DAY);
    (config.limits.capacity, config.limits.byte_capacity) = (50, 5000);
    let channel = open(&config);
    pass_through(&channel, 0..1000);
    put_numbers(&channel, 1000..1020);
    assert_eq!(channel.seek(Seek::Oldest).unwrap().rewound_events, 1000);
    put_numbers(&channel, 1020..1050);
    assert_eq!(take_numbers(&channel, 50).len(), 50);
    drop(channel);
    let channel = open(&config);
    let stats = channel.stats();
    assert_eq!(
        (stats.events, stats.rewound_events, stats.bytes),
        (1000, 950, 5000)
    );
    let mut put = channel.put().unwrap();
    put.put("beyond the capacity").unwrap();
    assert!(matches!(put.commit(), Err(Error::Full { events: 50, .. })));
    assert!(drain(&channel).into_iter().eq(50..1050));
    put_numbers(&channel, 0..50);
}

#[test]
fn history_gives_way_to_puts_on_a_full_disk() {
    for minimum_required_space in [0, 100 << 10] {
        let (disk, mut config) = simulated(DAY);
        config.minimum_required_space = minimum_required_space;
        let channel = open(&config);
        pass_through(&channel, 0..3000);
        disk.set_free_bytes(Some(0));
        pass_through(&channel, 3000..6000);
        assert!((3000..5500).contains(&read_history(&channel, 6000)));
        // A backlog gets all the space that history had.
        (0..150).for_each(|_| put_numbers(&channel, 0..10));
        disk.set_free_bytes(Some(0));
        let mut put = channel.put().unwrap();
        put.set_cursor("large", vec![1; 9000]).unwrap();
        let is_refused = put.commit().is_err();
        assert!(!is_refused || channel.stats().history_start > Seq(5850));
    }
}

#[test]
fn history_that_does_not_give_way_outlasts_a_refused_put() {
    let (disk, mut config) = simulated(DAY);
    pass_through(&open(&config), 0..3000);
    (config.history_gives_way, config.minimum_required_space) = (false, 500 << 20);
    disk.set_free_bytes(Some(100 << 20));
    let channel = open(&config);
    assert!(channel.send("refused").is_err_and(|it| it.is_full()));
    channel.maintain().unwrap();
    assert_eq!(read_history(&channel, 3000), 0);
}

#[test]
fn history_leaves_room_for_other_channels() {
    let (disk, config) = simulated(DAY);
    let channel = open(&config);
    pass_through(&channel, 0..3000);
    disk.set_free_bytes(Some(0));
    channel.maintain().unwrap();
    assert!(disk.free_bytes("/data".as_ref()).unwrap() >= 3 * SEGMENT_BYTES);
    assert!(read_history(&channel, 3000) < 1000);
}

#[test]
fn opening_reads_neither_history_nor_backlog() {
    let (disk, config) = simulated(DAY);
    let channel = open(&config);
    pass_through(&channel, 0..3000);
    (0..300).for_each(|_| put_numbers(&channel, 0..10));
    disk.kill();
    drop(channel);
    disk.restart();
    let touched = Arc::new(Mutex::new(BTreeSet::new()));
    let noted = Arc::clone(&touched);
    disk.inject(move |op, path| {
        if (op.needs_descriptor() || op == Op::Read) && path.extension() == Some("seg".as_ref()) {
            noted.lock().unwrap().insert(path.to_owned());
        }
        None
    });
    assert!(open(&config).stats().segments > 40);
    // The last one, and the new one.
    assert!(touched.lock().unwrap().len() <= 2, "{touched:?}");
}

#[test]
fn history_expires_in_an_idle_channel_and_across_a_restart() {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let start = Instant::now();
    let channels = [false, true].map(|restarts| {
        let mut config = config(dirs[usize::from(restarts)].path());
        config.retention = Some(Duration::from_secs(1));
        let channel = open(&config);
        pass_through(&channel, 0..20);
        if restarts {
            channel.close().unwrap();
            return open(&config);
        }
        channel
    });
    for (channel, dir) in channels.iter().zip(&dirs) {
        while channel.stats().history_start < Seq(20) || segments(dir.path()).len() > 1 {
            assert!(start.elapsed() < Duration::from_secs(60), "{channel:?}");
            std::thread::sleep(Duration::from_millis(20));
        }
        assert!(start.elapsed() >= Duration::from_secs(1));
        assert_eq!(read_history(channel, 20), 20);
    }
}

#[test]
fn damage_is_counted_once_and_is_not_taken_for_delivery() {
    let (disk, mut config) = simulated(DAY);
    config.memory_bytes = 0;
    let channel = open(&config);
    let [early, a, b] = ["early", "a", "b"].map(|name| channel.reader(name).unwrap());
    (0..30).for_each(|n| put_numbers(&channel, n * 10..n * 10 + 10));
    assert_eq!(drain(&early).len(), 300);
    let inspect = || Inspector::open(disk.shared(), &config.data_dirs).unwrap();
    let mut oldest = inspect().segments().to_vec();
    oldest.retain(|segment| segment.id.first_seq == Seq(0));
    disk.flip_bit(&oldest.pop().unwrap().path, 5000, 0).unwrap();
    assert_eq!([drain(&a).len(), drain(&b).len()], [290, 290]);
    assert_eq!(early.seek(Seek::Seq(Seq(200))).unwrap().rewound_events, 100);
    assert_eq!(a.seek(Seek::Oldest).unwrap().rewound_events, 290);
    assert_eq!(drain(&a).len(), 290);
    assert_eq!(channel.stats().damaged_events, 10);
    let ledger = inspect().ledger().clone();
    let lost = ledger.lost().first().unwrap();
    let delivered = ledger.readers().filter(|(_, it)| it.has_delivered(lost));
    assert!(delivered.map(|(name, _)| name).eq(["early"]));
}

#[test]
fn history_whose_key_is_gone_stops_only_a_seek_into_it() {
    let (_, mut config) = simulated(DAY);
    let with = |byte| Encryption::With(Key::new("key", &[byte; 32]).unwrap());
    config.encryption = with(1);
    pass_through(&open(&config), 0..10);
    config.encryption = with(2);
    config.keys = vec![Key::new("key", &[1; 32]).unwrap()];
    pass_through(&open(&config), 10..20);
    config.keys.clear();
    let channel = open(&config);
    let refusal = channel.seek(Seek::Oldest);
    assert!(matches!(refusal, Err(Error::MissingKey { .. })));
    channel.seek(Seek::Seq(Seq(10))).unwrap();
    let events = channel.take().unwrap().take(100).unwrap();
    assert!(numbers(&events).into_iter().eq(10..20));
}
