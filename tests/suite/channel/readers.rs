//! Named readers and seeking, on each kind of channel.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, SystemTime};

use penstock::channel::{Seek, SeekOutcome};
use penstock::disk::{Op, SimDisk};
use penstock::{Channel, Error, FileChannel, Limits, Seq};

use super::contract::{LONG, on_each_kind, with_defaults};
use super::{config, copy_of, drain, numbers, open, put_numbers, take_numbers};

fn readers<const N: usize>(channel: &Channel, names: [&str; N]) -> [Channel; N] {
    names.map(|name| channel.reader(name).unwrap())
}

fn backlogs(channel: &Channel) -> String {
    let each = channel.readers().into_iter();
    Vec::from_iter(each.map(|it| format!("{}:{}", it.name, it.stats.events))).join(" ")
}

fn all(numbers: std::ops::Range<u64>) -> Vec<u64> {
    numbers.collect()
}

fn moved(outcome: penstock::Result<SeekOutcome>) -> (u64, u64, u64) {
    let it = outcome.unwrap();
    (it.position.0, it.rewound_events, it.skipped_events)
}

fn is_full(channel: &Channel) -> bool {
    let mut put = channel.put().unwrap();
    put.put("one more").unwrap();
    put.reserve(Duration::ZERO).is_err_and(|it| it.is_full())
}

#[test]
fn each_reader_gets_every_event_and_has_its_own_figures_and_cursors() {
    with_defaults(|channel| {
        let [a, b] = readers(channel, ["a", "b"]);
        put_numbers(&a, 0..10);
        let mut take = a.take().unwrap();
        assert_eq!(numbers(&take.take(7).unwrap()), all(0..7));
        take.set_cursor("output", "a's").unwrap();
        take.commit().unwrap();
        assert_eq!(take_numbers(&b, 2), [0, 1]);
        assert_eq!(backlogs(channel), "a:3 b:8");
        let figures = [&a, &b, &channel.overall()].map(|it| it.stats());
        assert_eq!(
            figures.map(|it| (it.events, it.bytes, it.taken_events)),
            [(3, 300, 7), (8, 800, 2), (8, 800, 2)]
        );
        assert_eq!(a.cursor("output").unwrap().unwrap(), b"a's");
        for other in [&b, channel] {
            let cursors = other.chain().unwrap().cursors("").unwrap();
            assert_eq!(cursors.iter().count(), 0);
        }
        assert_eq!(drain(&a), all(7..10));
        assert_eq!(a.oldest_put_at().unwrap(), None);
        assert!(channel.overall().oldest_put_at().unwrap().is_some());
    });
}

#[test]
fn a_slow_reader_holds_up_nothing_until_the_channel_is_full_and_an_unused_default_never() {
    let adjust = |limits: &mut Limits| limits.capacity = 20;
    on_each_kind(adjust, |channel| {
        let [fast, slow] = readers(channel, ["fast", "slow"]);
        for first in [0, 10] {
            put_numbers(channel, first..first + 10);
            assert_eq!(drain(&fast), all(first..first + 10));
        }
        assert!(is_full(channel));
        assert_eq!(take_numbers(&slow, 1), [0]);
        assert!(!is_full(channel));
        channel.remove_reader("slow").unwrap();
        for _ in 0..3 {
            put_numbers(channel, 0..20);
            assert_eq!(drain(&fast), all(0..20));
        }
        assert_eq!(backlogs(channel), "fast:0");
    });
}

#[test]
fn a_new_reader_starts_at_the_oldest_event_that_any_needs() {
    with_defaults(|channel| {
        put_numbers(channel, 0..10);
        assert_eq!(backlogs(channel), "");
        let [first] = readers(channel, ["first"]);
        assert_eq!(take_numbers(&first, 4), all(0..4));
        let [second] = readers(channel, ["second"]);
        assert_eq!(drain(&first), all(4..10));
        assert_eq!(take_numbers(&second, 2), [4, 5]);
        assert_eq!(take_numbers(channel, 1), [6]);
        assert_eq!(backlogs(channel), "default:3 first:0 second:4");
    });
}

#[test]
fn a_removed_reader_fails_and_the_last_leaves_its_events_to_the_next() {
    with_defaults(|channel| {
        let [only] = readers(channel, ["only"]);
        put_numbers(channel, 0..5);
        let (mut done, mut open) = (only.take().unwrap(), only.take().unwrap());
        done.take(2).unwrap();
        done.set_cursor("output", "2").unwrap();
        done.commit().unwrap();
        open.take(1).unwrap();
        channel.remove_reader("only").unwrap();
        for error in [
            open.commit().unwrap_err(),
            only.take().unwrap().take(1).unwrap_err(),
            only.seek(Seek::End).unwrap_err(),
            channel.remove_reader("only").unwrap_err(),
        ] {
            assert!(matches!(error, Error::NoSuchReader(name) if name == "only"));
        }
        let [again] = readers(channel, ["only"]);
        assert_eq!(again.cursor("output").unwrap(), None);
        assert_eq!(drain(&again), all(2..5));
    });
}

#[test]
fn readers_are_limited_in_name_and_number() {
    with_defaults(|channel| {
        for name in ["", "a/b", "two words", "é", "a\n", &"n".repeat(65)] {
            assert!(matches!(channel.reader(name), Err(Error::BadReaderName(_))));
        }
        for number in 0..Limits::READERS {
            channel.reader(&format!("{number:_<64}")).unwrap();
        }
        let error = channel.reader("another").unwrap_err().to_string();
        assert_eq!(error, "the number of readers is 65, and the limit is 64");
    });
}

#[test]
fn a_seek_ends_the_open_takes_of_its_reader_and_going_back_changes_identities() {
    with_defaults(|channel| {
        let [a, b] = readers(channel, ["a", "b"]);
        let identity = |reader: &Channel| {
            let events = reader.take().unwrap().take(1).unwrap();
            events.spans().next().unwrap().0.unwrap()
        };
        put_numbers(channel, 0..10);
        let first = identity(&a);
        assert_ne!(first, identity(&b));
        let (mut open, mut other) = (a.take().unwrap(), b.take().unwrap());
        open.take(3).unwrap();
        other.take(1).unwrap();
        assert_eq!(moved(a.seek(Seek::Seq(Seq(6)))), (6, 0, 6));
        assert!(matches!(open.commit(), Err(Error::RolledBack)));
        assert_eq!((identity(&a), a.stats().bytes), (first, 400));
        assert_eq!(moved(a.rewind(Seek::End)), (6, 0, 0));
        let past = SystemTime::now() - Duration::from_secs(3600);
        assert_eq!(moved(a.seek(Seek::Time(past))), (0, 6, 0));
        assert_ne!(identity(&a), first);
        other.commit().unwrap();
        assert_eq!(drain(&a), all(0..10));
        assert!(a.seek(Seek::Seq(Seq(11))).is_err());
        let future = SystemTime::now() + Duration::from_secs(3600);
        assert_eq!(moved(b.seek(Seek::Time(future))), (10, 0, 9));
        assert_eq!(channel.overall().stats().bytes, 0);
    });
}

#[test]
fn readers_on_threads_each_get_all_in_order_while_another_seeks() {
    const EVENTS: u64 = 4000;
    let adjust = |limits: &mut Limits| (limits.capacity, limits.keep_alive) = (1000, LONG);
    on_each_kind(adjust, |channel| {
        let [a, b, restless] = readers(channel, ["a", "b", "restless"]);
        let is_done = AtomicBool::new(false);
        let read_all = |reader: &Channel, at_once| {
            let mut next = 0;
            while next < EVENTS {
                let mut take = reader.take().unwrap();
                let found = numbers(&take.take_within(at_once, LONG).unwrap());
                assert_eq!(found, all(next..next + found.len().max(1) as u64));
                next += found.len() as u64;
                take.commit().unwrap();
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| (0..EVENTS / 100).for_each(|n| put_numbers(&a, n * 100..n * 100 + 100)));
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    let from = restless.seek(Seek::Oldest).unwrap().position.0;
                    let found = take_numbers(&restless, 50);
                    assert_eq!(found, all(from..from + found.len() as u64));
                    restless.seek(Seek::End).unwrap();
                }
            });
            let both = [(&a, 1000), (&b, 70)].map(|(it, n)| scope.spawn(move || read_all(it, n)));
            let results = both.map(|thread| thread.join());
            is_done.store(true, Relaxed);
            assert!(results.iter().all(Result::is_ok));
        });
        assert_eq!(channel.stats().damaged_events, 0);
    });
}

#[test]
fn a_put_is_one_write_and_one_sync_however_many_readers_there_are() {
    for count in [1, 4, 64] {
        let (disk, mut config) = (SimDisk::new(1), config("/data".as_ref()));
        (config.disk, config.background_thread) = (disk.shared(), false);
        let channel = FileChannel::open_with(config).unwrap();
        (0..count).for_each(|name| drop(channel.reader(&name.to_string()).unwrap()));
        put_numbers(&channel, 0..1);
        let seen = Arc::new(std::sync::Mutex::new(Vec::new()));
        let noted = Arc::clone(&seen);
        disk.inject(move |op, _| {
            noted
                .lock()
                .unwrap()
                .extend(op.changes_disk().then_some(op));
            None
        });
        put_numbers(&channel, 0..100);
        assert_eq!(*seen.lock().unwrap(), [Op::Write, Op::Sync]);
    }
}

#[test]
fn a_reader_that_stalls_leaves_the_memory_to_those_that_keep_up() {
    let (disk, mut config) = (SimDisk::new(1), config("/data".as_ref()));
    (config.disk, config.background_thread) = (disk.shared(), false);
    config.memory_bytes = 256 << 10;
    let channel = FileChannel::open_with(config).unwrap();
    let [fast, stalled] = readers(&channel, ["fast", "stalled"]);
    disk.inject(|op, path| {
        assert!(op != Op::Read || path.extension() != Some("seg".as_ref()));
        None
    });
    for first in (0..10_000).step_by(100) {
        put_numbers(&channel, first..first + 100);
        assert_eq!(drain(&fast), all(first..first + 100));
    }
    disk.heal();
    assert_eq!(drain(&stalled), all(0..10_000));
}

#[test]
fn readers_outlast_a_kill_and_keep_the_channel_open() {
    let dir = tempfile::tempdir().unwrap();
    let [a, b] = readers(&open(dir.path()), ["a", "b"]);
    put_numbers(&a, 0..10);
    take_numbers(&a, 3);
    b.seek(Seek::Seq(Seq(8))).unwrap();
    let killed = copy_of(dir.path());
    assert_eq!(backlogs(&open(killed.path())), "a:7 b:2");
}
