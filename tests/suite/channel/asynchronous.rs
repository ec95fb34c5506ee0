//! The async interface. Each test has one thread for its tasks, which the disk must never see.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, RwLock};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use penstock::channel::Seek;
use penstock::disk::{Fault, Op, SimDisk};
use penstock::{AsyncChannel, Error, FileChannelConfig, Limits, MemoryChannel, Seq};
use tokio::task::JoinSet;

use super::{config, numbers};

struct Rig {
    disk: SimDisk,
    config: FileChannelConfig,
    /// The disk stalls while this is locked.
    gate: Arc<RwLock<()>>,
    fails_a_sync: Arc<AtomicBool>,
    has_blocked: Arc<AtomicBool>,
}

impl Rig {
    fn new() -> Self {
        let (disk, mut config) = (SimDisk::new(1), config("/data".as_ref()));
        (config.disk, config.limits.keep_alive) = (disk.shared(), Duration::MAX);
        let rig = Self {
            disk,
            config,
            gate: Arc::default(),
            fails_a_sync: Arc::default(),
            has_blocked: Arc::default(),
        };
        let (gate, tasks) = (rig.gate.clone(), std::thread::current().id());
        let (fails_a_sync, has_blocked) = (rig.fails_a_sync.clone(), rig.has_blocked.clone());
        rig.disk.inject(move |op, _| {
            match std::thread::current().id() == tasks {
                true => has_blocked.store(true, SeqCst),
                false => drop(gate.read()),
            }
            (op == Op::Sync && fails_a_sync.swap(false, SeqCst)).then_some(Fault::Io)
        });
        rig
    }

    async fn open(&self) -> AsyncChannel {
        AsyncChannel::open_with(self.config.clone()).await.unwrap()
    }

    async fn finish(self, channel: AsyncChannel) {
        channel.close().await.unwrap();
        assert!(!self.has_blocked.load(SeqCst), "a task used the disk");
    }
}

/// Polls it a few times, while other threads run.
fn stays_pending(mut future: Pin<&mut impl Future>) -> bool {
    (0..5).all(|_| {
        std::thread::sleep(Duration::from_millis(1));
        future.as_mut().now_or_never().is_none()
    })
}

async fn receive_numbers(channel: &AsyncChannel, count: usize) -> Vec<u64> {
    let mut all = Vec::new();
    while all.len() < count {
        let batch = channel.receive(count - all.len()).await.unwrap();
        all.extend(numbers(&batch));
        batch.commit().await.unwrap();
    }
    all
}

#[tokio::test]
async fn many_tasks_pass_events_through_small_segments_and_a_small_capacity() {
    let mut rig = Rig::new();
    (rig.config.max_file_size, rig.config.memory_bytes) = (32 << 10, 16 << 10);
    rig.config.limits.capacity = 40;
    let channel = rig.open().await;
    let producers = JoinSet::from_iter((0..64).map(|task| {
        let channel = channel.clone();
        async move {
            let mut sent = Vec::new();
            for number in task * 10..task * 10 + 10 {
                let mut put = channel.put().await.unwrap();
                put.put(format!("{number:<1000}")).unwrap();
                // These outgrow the state file.
                put.set_cursor(format!("{number}"), [0; 200]).unwrap();
                sent.push((put.commit().await.unwrap().start, number));
            }
            sent
        }
    }));
    let received = receive_numbers(&channel, 640).await;
    let mut sent = producers.join_all().await.concat();
    sent.sort();
    assert!(sent.into_iter().eq((0..).map(Seq).zip(received)));
    rig.finish(channel).await;
}

#[tokio::test]
async fn a_put_that_is_dropped_while_the_channel_is_full_wrote_nothing() {
    let mut rig = Rig::new();
    rig.config.limits.capacity = 1;
    let channel = rig.open().await;
    channel.send("0").await.unwrap();
    assert!(stays_pending(pin!(channel.send("1"))));
    let (sent, received) = tokio::join!(channel.send("2"), receive_numbers(&channel, 2));
    assert_eq!((sent.unwrap(), received), (Seq(1), vec![0, 2]));
    rig.finish(channel).await;
}

#[tokio::test]
async fn a_put_gives_up_after_keep_alive_and_goes_on_once_a_full_disk_has_space() {
    let mut limits = Limits::default();
    (limits.capacity, limits.keep_alive) = (1, Duration::from_millis(20));
    let small = AsyncChannel::from(MemoryChannel::new(limits));
    small.send("0").await.unwrap();
    assert!(matches!(small.send("1").await, Err(Error::Full { .. })));

    let rig = Rig::new();
    let channel = rig.open().await;
    rig.disk.set_free_bytes(Some(0));
    let mut send = pin!(channel.send(vec![0; 1 << 20]));
    let wait = Duration::from_millis(50);
    assert!(tokio::time::timeout(wait, send.as_mut()).await.is_err());
    rig.disk.set_free_bytes(None);
    assert_eq!(send.await.unwrap(), Seq(0));
    rig.finish(channel.clone()).await;
}

#[tokio::test]
async fn on_a_stalled_disk_a_dropped_commit_goes_ahead_and_a_dropped_submit_does_not() {
    let rig = Rig::new();
    let channel = rig.open().await;
    channel.send("0").await.unwrap();
    let (mut small, mut large) = (channel.put().await.unwrap(), channel.put().await.unwrap());
    small.put("1").unwrap();
    small.set_cursor("last", "1").unwrap();
    // It needs a new segment.
    large.put(format!("2{}", " ".repeat(4 << 20))).unwrap();
    {
        let _stall = rig.gate.write().unwrap();
        assert!(stays_pending(pin!(small.commit())));
        assert!(stays_pending(pin!(large.submit())));
    }
    assert_eq!(channel.cursor("last").await.unwrap().unwrap(), b"1");
    channel.send("3").await.unwrap();
    assert_eq!(receive_numbers(&channel, 3).await, [0, 1, 3]);
    rig.finish(channel).await;
}

#[tokio::test]
async fn a_take_that_is_dropped_while_it_reads_a_cold_backlog_took_nothing() {
    let rig = Rig::new();
    let channel = rig.open().await;
    for number in 0..3 {
        channel.send(number.to_string()).await.unwrap();
    }
    channel.close().await.unwrap();
    let channel = rig.open().await;
    let mut take = channel.take().await.unwrap();
    {
        let _stall = rig.gate.write().unwrap();
        assert!(stays_pending(pin!(take.take(10))));
        assert!(stays_pending(pin!(channel.batches(10).next())));
    }
    assert_eq!(numbers(&take.take(1).await.unwrap()), [0]);
    take.commit().await.unwrap();
    assert_eq!(receive_numbers(&channel, 2).await, [1, 2]);
    rig.finish(channel).await;
}

#[tokio::test]
async fn a_stream_outlasts_a_failed_sync_and_ends_when_the_channel_is_closed() {
    let rig = Rig::new();
    let channel = rig.open().await;
    channel.send("0").await.unwrap();
    receive_numbers(&channel, 1).await;
    let mut batches = channel.batches(10);
    assert!(stays_pending(pin!(batches.next())));
    rig.fails_a_sync.store(true, SeqCst);
    // The failure may hit a seal instead, and the put may survive it.
    let _ = channel.send("1").await;
    channel.send("2").await.unwrap();
    assert_eq!(channel.blocking().stats().failures, 1);
    let mut last = None;
    while last != Some(2) {
        let batch = batches.next().await.unwrap().unwrap();
        last = numbers(&batch).pop();
        batch.commit().await.unwrap();
    }
    let (end, ()) = tokio::join!(batches.next(), rig.finish(channel));
    assert!(end.is_none() && batches.next().await.is_none());
}

#[tokio::test]
async fn a_waiting_reader_follows_a_seek_into_history_and_learns_of_its_removal() {
    let mut rig = Rig::new();
    rig.config.retention = Some(Duration::from_secs(3600));
    let channel = rig.open().await;
    let [a, b] = [
        channel.reader("a").await.unwrap(),
        channel.reader("b").await.unwrap(),
    ];
    channel.send("0").await.unwrap();
    assert_eq!(receive_numbers(&a, 1).await, [0]);
    assert_eq!(receive_numbers(&b, 1).await, [0]);
    {
        let (mut again, mut waiting) = (pin!(receive_numbers(&a, 1)), pin!(b.receive(1)));
        assert!(stays_pending(again.as_mut()) && stays_pending(waiting.as_mut()));
        let (again, sought) = tokio::join!(again, a.seek(Seek::Oldest));
        assert_eq!((again, sought.unwrap().rewound_events), (vec![0], 1));
        let (ended, removed) = tokio::join!(waiting, channel.remove_reader("b"));
        assert!(matches!(
            (ended, removed),
            (Err(Error::NoSuchReader(_)), Ok(()))
        ));
    }
    rig.finish(channel).await;
}

struct Task;

impl Wake for Task {
    fn wake(self: Arc<Self>) {}
}

#[test]
fn a_cancelled_wait_keeps_nothing_of_its_task() {
    let mut limits = Limits::default();
    limits.capacity = 1;
    let [empty, full] = [(); 2].map(|()| AsyncChannel::from(MemoryChannel::new(limits)));
    full.blocking().send("0").unwrap();
    let task = Arc::new(Task);
    {
        let waker = Waker::from(task.clone());
        let mut context = Context::from_waker(&waker);
        let (mut receive, mut send) = (pin!(empty.receive(1)), pin!(full.send("1")));
        for _ in 0..3 {
            assert!(receive.as_mut().poll(&mut context).is_pending());
            assert!(matches!(send.as_mut().poll(&mut context), Poll::Pending));
        }
        assert!(Arc::strong_count(&task) > 3);
    }
    assert_eq!(Arc::strong_count(&task), 1);
}

#[tokio::test]
async fn a_stream_that_is_no_longer_polled_holds_up_no_other() {
    let channel = AsyncChannel::from(MemoryChannel::new(Limits::default()));
    let mut idle = channel.batches(1);
    assert!(stays_pending(pin!(idle.next())));
    let send = async {
        tokio::time::sleep(Duration::from_millis(5)).await;
        channel.send("7").await
    };
    assert_eq!(tokio::join!(receive_numbers(&channel, 1), send).0, [7]);
}

#[tokio::test]
async fn it_works_without_background_threads() {
    let dir = tempfile::tempdir().unwrap();
    let mut config = config(dir.path());
    config.background_thread = false;
    let channel = AsyncChannel::open_with(config).await.unwrap();
    channel.send("0").await.unwrap();
    let mut put = channel.blocking().put().unwrap();
    put.put("1").unwrap();
    put.submit().unwrap().await.unwrap();
    assert_eq!(receive_numbers(&channel, 2).await, [0, 1]);
}
