//! What every kind of channel promises. Each test runs on each kind.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use penstock::channel::{Signal, Ticket};
use penstock::{Channel, Error, Event, EventBatch, FileChannel, Limits, MemoryChannel};

use super::{config, drain, numbers, put_numbers, take_numbers};

pub const LONG: Duration = Duration::from_secs(60);

pub fn on_each_kind(adjust: impl FnOnce(&mut Limits), test: impl Fn(&Channel)) {
    let mut limits = Limits::default();
    adjust(&mut limits);
    println!("memory");
    test(&MemoryChannel::new(limits));
    // With no memory to spare, every take is read back from the disk.
    for memory_bytes in [32 << 20, 0] {
        println!("file, with {memory_bytes} bytes of memory");
        let dir = tempfile::tempdir().unwrap();
        let mut config = config(dir.path());
        (config.limits, config.memory_bytes) = (limits, memory_bytes);
        config.max_file_size = 64 << 10;
        test(&FileChannel::open_with(config).unwrap());
    }
}

pub fn with_defaults(test: impl Fn(&Channel)) {
    on_each_kind(|_| {}, test);
}

#[test]
fn events_have_numbers_identities_and_times() {
    with_defaults(|channel| {
        assert_eq!(channel.send(String::from("a")).unwrap().0, 0);
        let mut put = channel.put().unwrap();
        put.put(Event::new("b")).unwrap();
        put.put(b"c".to_vec()).unwrap();
        let seqs = put.commit_numbered().unwrap();
        assert_eq!((seqs.start.0, seqs.end.0), (1, 3));

        let [first, again] = [(); 2].map(|()| {
            let batch = channel.receive(10, Duration::ZERO).unwrap();
            assert!(
                (&batch)
                    .into_iter()
                    .map(|it| it.body)
                    .eq([b"a", b"b", b"c"])
            );
            assert!(
                batch
                    .entries()
                    .all(|it| it.put_at.elapsed().unwrap().as_secs() < 600)
            );
            Vec::from_iter(batch.entries().map(|it| it.id.unwrap()))
        });
        assert!(first == again && first.iter().map(|id| id.seq.0).eq(0..3));
    });
}

#[test]
fn a_channel_keeps_its_id_until_it_is_made_anew() {
    let [dir, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let ids = [&dir, &dir, &other].map(|dir| super::open(dir.path()).id());
    assert!(ids[0] == ids[1] && ids[1] != ids[2]);
}

#[test]
fn any_event_comes_back_as_it_went_in() {
    let events = [
        Event::new((0..=255).collect::<Vec<u8>>()),
        Event::new(""),
        Event::new("").with_header("", ""),
        Event::new("žluťoučký")
            .with_header("město", "北京")
            .with_header("a\0\n", "🦀"),
        Event::new(vec![0; 3 << 20]).with_header("big", &"h".repeat(100_000)),
        Event::new("last"),
    ];
    with_defaults(|channel| {
        let mut put = channel.put().unwrap();
        put.put(&events[0]).unwrap();
        put.put_batch(events[1..5].iter().collect::<EventBatch>())
            .unwrap();
        put.put(&events[5]).unwrap();
        put.commit().unwrap();
        let taken = channel.take().unwrap().take(10).unwrap();
        assert!(
            taken
                .iter()
                .map(|event| event.to_event())
                .eq(events.clone())
        );
        assert!(taken.numbered().map(|(seq, _)| seq.0).eq(0..6));
        assert_eq!(channel.stats().bytes, taken.size() as u64);
    });
}

#[test]
fn a_put_is_invisible_until_it_commits_and_for_ever_if_dropped() {
    with_defaults(|channel| {
        let mut put = channel.put().unwrap();
        put.put("1").unwrap();
        put.set_cursor("at", "1").unwrap();
        assert!(drain(channel).is_empty());
        drop(put);
        put_numbers(channel, [2]);
        assert_eq!(drain(channel), [2]);
        assert_eq!(channel.cursor("at").unwrap(), None);
    });
}

#[test]
fn rolled_back_events_return_first_and_in_order() {
    with_defaults(|channel| {
        put_numbers(channel, 0..10);
        let mut takes: Vec<_> = (0..3).map(|_| channel.take().unwrap()).collect();
        takes
            .iter_mut()
            .for_each(|take| assert_eq!(take.take(2).unwrap().len(), 2));
        takes.pop().unwrap().rollback();
        takes.pop().unwrap().commit().unwrap();
        drop(takes);
        assert_eq!(channel.stats().events, 8);
        assert_eq!(drain(channel), [0, 1, 4, 5, 6, 7, 8, 9]);
        let stats = channel.stats();
        assert_eq!((stats.events, stats.bytes, stats.taken_events), (0, 0, 10));
    });
}

#[test]
fn a_rollback_takes_the_rest_of_its_chain_with_it() {
    with_defaults(|channel| {
        put_numbers(channel, 0..6);
        let chain = channel.chain().unwrap();
        let [mut first, mut second, mut third] = [chain.take(), chain.take(), chain.take()];
        for take in [&mut first, &mut second, &mut third] {
            take.take(2).unwrap();
        }
        second.rollback();
        assert_eq!(
            numbers(&channel.take().unwrap().take(9).unwrap()),
            [2, 3, 4, 5]
        );
        first.commit().unwrap();
        assert!(matches!(third.commit(), Err(Error::RolledBack)));
        assert!(matches!(chain.take().take(1), Err(Error::RolledBack)));

        let chain = channel.chain().unwrap();
        let [mut first, mut second] = [chain.put(), chain.put()];
        first.put("6").unwrap();
        second.put("7").unwrap();
        drop(first);
        assert!(matches!(second.commit(), Err(Error::RolledBack)));
        assert_eq!(drain(channel), [2, 3, 4, 5]);
    });
}

#[test]
fn a_chain_commits_in_order_and_survives_empty_transactions() {
    with_defaults(|channel| {
        put_numbers(channel, 0..4);
        let chain = channel.chain().unwrap();
        drop((chain.take(), chain.put()));
        let [mut first, mut second, mut third] = [chain.take(), chain.take(), chain.take()];
        for take in [&mut first, &mut second, &mut third] {
            take.take(1).unwrap();
        }
        assert!(matches!(third.commit(), Err(Error::OutOfOrder)));
        second.set_cursor("length", "2").unwrap();
        first.submit_with([second]).unwrap().wait().unwrap();
        assert_eq!(channel.cursor("length").unwrap().unwrap(), b"2");
        assert_eq!(drain(channel), [2, 3]);
    });
}

#[test]
fn cursors_are_set_listed_and_removed() {
    with_defaults(|channel| {
        let chain = channel.chain().unwrap();
        let mut put = chain.put();
        for name in ["a", "in/x", "in/y", "io"] {
            put.set_cursor(name, name).unwrap();
        }
        let too_large = put.set_cursor("big", vec![0; Limits::CURSOR_BYTES]);
        assert!(matches!(too_large, Err(Error::TooLarge { .. })));
        let _ticket = put.submit().unwrap();
        let mut put = chain.put();
        put.remove_cursor("in/x").unwrap();
        let _ticket = put.submit().unwrap();
        let cursors = chain.cursors("in/").unwrap();
        assert_eq!(cursors.iter().collect::<Vec<_>>(), [("in/y", &b"in/y"[..])]);
    });
}

#[test]
fn a_full_channel_refuses_a_put_until_a_take_commits() {
    let small = |limits: &mut Limits| {
        limits.capacity = 10;
        limits.keep_alive = Duration::from_millis(10);
    };
    on_each_kind(small, |channel| {
        put_numbers(channel, 0..10);
        let mut take = channel.take().unwrap();
        take.take(5).unwrap();
        let mut refused = channel.put().unwrap();
        refused.put("99").unwrap();
        assert!(matches!(
            refused.commit(),
            Err(Error::Full { events: 10, .. })
        ));
        let mut put = channel.put().unwrap();
        put.put("10").unwrap();
        thread::scope(|scope| {
            scope.spawn(|| take.commit().unwrap());
            put.reserve(LONG).unwrap();
        });
        put.commit().unwrap();
        assert_eq!(drain(channel), Vec::from_iter(5..=10));
    });
}

#[test]
fn the_byte_limit_pushes_back_but_never_for_good() {
    let small = |limits: &mut Limits| {
        limits.byte_capacity = 250;
        limits.keep_alive = Duration::ZERO;
    };
    on_each_kind(small, |channel| {
        put_numbers(channel, 0..3);
        let mut put = channel.put().unwrap();
        put.put("3").unwrap();
        assert!(put.reserve(Duration::ZERO).unwrap_err().is_full());
        assert_eq!(take_numbers(channel, 1), [0]);
        put.commit().unwrap();
        assert_eq!(drain(channel), [1, 2, 3]);
    });
}

#[test]
fn what_is_over_a_limit_is_refused_by_name_and_the_rest_commits() {
    let small = |limits: &mut Limits| {
        limits.max_event_bytes = 100;
        limits.transaction_capacity = 2;
    };
    on_each_kind(small, |channel| {
        let mut put = channel.put().unwrap();
        let error = put.put(&[b'x'; 101]).unwrap_err().to_string();
        assert_eq!(
            error,
            "an event's size in bytes is 101, and the limit is 100"
        );
        put.put("0").unwrap();
        put.put("1").unwrap();
        assert!(matches!(
            put.put("2"),
            Err(Error::TooLarge { limit: 2, .. })
        ));
        put.commit().unwrap();
        put_numbers(channel, [2]);
        let mut take = channel.take().unwrap();
        assert_eq!(numbers(&take.take(5).unwrap()), [0, 1]);
        assert!(matches!(
            take.take(1),
            Err(Error::TooLarge { limit: 2, .. })
        ));
    });
}

#[test]
fn a_waiting_taker_is_woken_by_a_commit_and_by_closing() {
    with_defaults(|channel| {
        assert!(
            channel
                .take()
                .unwrap()
                .take_within(1, Duration::from_millis(5))
                .unwrap()
                .is_empty()
        );
        thread::scope(|scope| {
            let taker = scope.spawn(|| channel.take().unwrap().take_within(5, LONG).unwrap());
            put_numbers(channel, [7]);
            assert_eq!(numbers(&taker.join().unwrap()), [7]);
        });
        assert!(channel.oldest_put_at().unwrap().unwrap().elapsed().unwrap() < LONG);
        drain(channel);
        assert_eq!(channel.oldest_put_at().unwrap(), None);
        let (signal, mut take) = (Signal::new(), channel.take().unwrap());
        assert!(take.try_take(1, &signal.waker()).unwrap().is_empty());
        channel.close().unwrap();
        assert!(signal.wait(Some(LONG)));
        assert!(matches!(take.take(1), Err(Error::Closed)));
    });
}

#[test]
fn a_ticket_can_be_awaited() {
    with_defaults(|channel| {
        let mut put = channel.put().unwrap();
        put.put("1").unwrap();
        let mut future = pin!(async { put.submit()?.await });
        let signal = Signal::new();
        let result = loop {
            match future
                .as_mut()
                .poll(&mut Context::from_waker(&signal.waker()))
            {
                Poll::Ready(result) => break result,
                Poll::Pending => assert!(signal.wait(Some(LONG))),
            }
        };
        result.unwrap();
        assert_eq!(drain(channel), [1]);
    });
}

#[test]
fn many_producers_and_takers_pass_each_event_once() {
    const PRODUCERS: u64 = 4;
    const EACH: u64 = 2000;
    let small = |limits: &mut Limits| {
        limits.capacity = 500;
        limits.keep_alive = LONG;
    };
    on_each_kind(small, |channel| {
        let delivered = AtomicU64::new(0);
        let produce = |producer: u64| {
            let chain = channel.chain().unwrap();
            for first in (producer * EACH..).step_by(20).take(EACH as usize / 20) {
                let mut put = chain.put();
                (first..first + 20).for_each(|n| put.put(format!("{n:<100}")).unwrap());
                match producer % 2 {
                    0 => put.commit().unwrap(),
                    _ => drop(put.submit().unwrap()),
                }
            }
        };
        let consume = |seed| {
            let (mut rng, mut mine) = (fastrand::Rng::with_seed(seed), Vec::new());
            while delivered.load(Ordering::Relaxed) < PRODUCERS * EACH {
                let mut take = channel.take().unwrap();
                let events = take
                    .take_within(rng.usize(1..70), Duration::from_millis(10))
                    .unwrap();
                if rng.u8(..5) > 0 {
                    take.commit().unwrap();
                    delivered.fetch_add(events.len() as u64, Ordering::Relaxed);
                    mine.extend(events.numbered().map(|(seq, _)| seq).zip(numbers(&events)));
                }
            }
            mine
        };
        let mut all: Vec<_> = thread::scope(|scope| {
            (0..PRODUCERS).for_each(|producer| drop(scope.spawn(move || produce(producer))));
            let takers: Vec<_> = (0..3)
                .map(|seed| scope.spawn(move || consume(seed)))
                .collect();
            takers
                .into_iter()
                .flat_map(|taker| taker.join().unwrap())
                .collect()
        });
        all.sort();
        for producer in 0..PRODUCERS {
            let its = all.iter().map(|(_, n)| *n).filter(|n| n / EACH == producer);
            assert!(its.eq(producer * EACH..(producer + 1) * EACH));
        }
    });
}

#[test]
fn a_put_with_more_to_come_commits_even_if_none_comes() {
    with_defaults(|channel| {
        let chain = channel.chain().unwrap();
        let mut put = chain.put();
        put.put("1").unwrap();
        let _ticket = put.submit_with_more_to_come().unwrap();
        assert_eq!(
            numbers(&channel.take().unwrap().take_within(1, LONG).unwrap()),
            [1]
        );
    });
}

/// A memory channel for 10 events, whose taker has just delivered that many.
fn flowing_memory_channel() -> MemoryChannel {
    let mut limits = Limits::default();
    (limits.capacity, limits.keep_alive) = (10, Duration::ZERO);
    let channel = MemoryChannel::new(limits);
    let first = run_ahead(&channel).unwrap();
    assert!(is_committed(&first));
    assert!(
        run_ahead(&channel).unwrap_err().is_full(),
        "no taker has shown its speed"
    );
    assert_eq!(drain(&channel).len(), 10);
    channel
}

fn run_ahead(channel: &Channel) -> penstock::Result<Ticket> {
    let mut put = channel.put()?;
    put.allow_running_ahead();
    (0..10).try_for_each(|number| put.put(number.to_string()))?;
    put.submit()
}

fn is_committed(ticket: &Ticket) -> bool {
    matches!(ticket.poll_done(Waker::noop()), Poll::Ready(Ok(())))
}

#[test]
fn a_put_that_runs_ahead_of_a_memory_channel_commits_only_once_it_fits() {
    let channel = flowing_memory_channel();
    let [within, ahead] = [(); 2].map(|()| run_ahead(&channel).unwrap());
    assert!(is_committed(&within) && !is_committed(&ahead));
    assert!(run_ahead(&channel).unwrap_err().is_full());

    let [mut stuck, mut later] = [(); 2].map(|()| channel.take().unwrap());
    assert_eq!(stuck.take(10).unwrap().len(), 10);
    assert_eq!(later.take(9).unwrap().len(), 9);
    later.commit().unwrap();
    assert!(!is_committed(&ahead), "11 events are undelivered");
    stuck.commit().unwrap();
    assert!(is_committed(&ahead));
}

#[test]
fn running_ahead_yields_to_a_producer_that_cannot_and_fails_at_closing() {
    let channel = flowing_memory_channel();
    assert!(is_committed(&run_ahead(&channel).unwrap()));
    let mut plain = channel.put().unwrap();
    plain.put("plain").unwrap();
    assert!(plain.commit().unwrap_err().is_full());
    assert!(run_ahead(&channel).unwrap_err().is_full());

    let channel = flowing_memory_channel();
    let [_, ahead] = [(); 2].map(|()| run_ahead(&channel).unwrap());
    channel.close().unwrap();
    assert!(matches!(ahead.wait(), Err(Error::Closed)));
}
