//! The source, stepped by hand.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use penstock::channel::Signal;
use penstock::disk::SimDisk;
use penstock::internal::component::Activity;
use penstock::internal::config::Settings;
use penstock::internal::ingest::network::{
    ConnectionQueue, NetworkSource, Receipt, Refusal, Submission, WhenFull,
};
use penstock::internal::ingest::source::SourceRunner;
use penstock::internal::net::Budget;
use penstock::{Channel, FileChannel, FileChannelConfig};

use super::rig::{bodies, drain, memory, roomy, writer};
use crate::support::wait_for;

const AT_ONCE: Duration = Duration::ZERO;

fn start(keys: &str, channels: &[Channel]) -> (SourceRunner, ConnectionQueue) {
    let settings = Settings::from_text(keys);
    let source = NetworkSource::new(&Budget::new(1 << 20), settings.counters()).unwrap();
    let queue = source.queue();
    let writer = writer(&settings, channels, &Signal::new());
    (SourceRunner::new(Box::new(source), writer), queue)
}

fn submit(queue: &ConnectionQueue, words: &str, when_full: WhenFull) -> Receipt {
    queue.submit(Submission::new(words.split(' ').collect(), when_full))
}

fn settle(runner: &mut SourceRunner) {
    while runner.poll().unwrap() == Activity::Busy {}
}

fn answer(receipt: &mut Receipt) -> Poll<Result<(), Refusal>> {
    Pin::new(receipt).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn answers_follow_the_sync_and_connections_share_it() {
    let mut config = FileChannelConfig::new("/channel");
    config.disk = SimDisk::new(1).shared();
    config.background_thread = false;
    let channel = FileChannel::open_with(config).unwrap();
    let (mut runner, queue) = start("", &[channel.clone().into()]);
    let send = |n: usize| submit(&queue.another(), &n.to_string(), WhenFull::Refuse);
    let mut receipts: Vec<_> = (0..50).map(send).collect();
    settle(&mut runner);
    assert!(
        receipts
            .iter_mut()
            .all(|receipt| answer(receipt).is_pending())
    );
    let syncs = channel.stats().syncs;
    channel.flush().unwrap();
    settle(&mut runner);
    assert!(
        receipts
            .iter_mut()
            .all(|receipt| answer(receipt) == Poll::Ready(Ok(())))
    );
    assert_eq!(channel.stats().syncs, syncs + 1);
}

#[test]
fn a_refused_batch_reaches_no_channel_and_takes_those_after_it_along() {
    let channels = [memory(100, AT_ONCE), memory(3, AT_ONCE)];
    let (mut runner, mut queue) = start("", &channels);
    let mut receipts = ["a b", "c d", "e"].map(|words| submit(&queue, words, WhenFull::Refuse));
    settle(&mut runner);
    let expected = [Ok(()), Err(Refusal::Full), Err(Refusal::AfterRefusal)];
    assert_eq!(receipts.each_mut().map(answer), expected.map(Poll::Ready));
    queue.resume();
    let mut receipt = submit(&queue, "f", WhenFull::Refuse);
    settle(&mut runner);
    assert_eq!(answer(&mut receipt), Poll::Ready(Ok(())));
    for channel in &channels {
        assert_eq!(bodies(&drain(channel)), ["a", "b", "f"]);
    }
}

#[test]
fn a_batch_over_the_transaction_capacity_is_split_and_never_half_refused() {
    let channel = memory(2, AT_ONCE);
    let (mut runner, queue) = start("", std::slice::from_ref(&channel));
    let mut receipt = submit(&queue, "a b c d e", WhenFull::Refuse);
    for part in [["a", "b"], ["c", "d"]] {
        settle(&mut runner);
        assert!(answer(&mut receipt).is_pending());
        assert_eq!(bodies(&drain(&channel)), part);
    }
    settle(&mut runner);
    assert_eq!(answer(&mut receipt), Poll::Ready(Ok(())));
    let mut receipt = submit(&queue, "f g h", WhenFull::Refuse);
    settle(&mut runner);
    assert_eq!(answer(&mut receipt), Poll::Ready(Err(Refusal::Full)));
    assert_eq!(bodies(&drain(&channel)), ["e"]);
    settle(&mut runner);
    assert_eq!(drain(&channel), []);
}

#[test]
fn a_full_optional_channel_refuses_nothing() {
    let keep_alive = Duration::from_millis(20);
    let channels = [memory(100, keep_alive), memory(1, keep_alive)];
    let (mut runner, queue) = start("selector.optional = c2", &channels);
    let mut receipts = ["a", "b", "c"].map(|word| submit(&queue, word, WhenFull::Refuse));
    wait_for("the answers", || {
        runner.poll().unwrap() == Activity::Idle(None)
    });
    assert_eq!(receipts.each_mut().map(answer), [Poll::Ready(Ok(())); 3]);
    assert_eq!(bodies(&drain(&channels[0])), ["a", "b", "c"]);
}

#[test]
fn waiting_batches_push_back_and_are_answered_before_the_source_stops() {
    let channel = memory(1, AT_ONCE);
    let (mut runner, queue) = start("", std::slice::from_ref(&channel));
    let large = "x".repeat(600_000);
    let mut receipts = ["a", &large].map(|word| submit(&queue, word, WhenFull::Wait));
    settle(&mut runner);
    assert!(!queue.is_ready());
    wait_for("the stop", || {
        runner.stop().unwrap() == Activity::Idle(None)
    });
    assert_eq!(receipts.each_mut().map(answer), [Poll::Ready(Ok(())); 2]);
    assert!(queue.is_ready());
}

#[test]
fn a_dropped_source_acknowledges_nothing() {
    let (runner, queue) = start("", &[roomy()]);
    let before = submit(&queue, "a", WhenFull::Wait);
    drop(runner);
    for mut receipt in [before, submit(&queue, "b", WhenFull::Wait)] {
        assert_eq!(answer(&mut receipt), Poll::Ready(Err(Refusal::Stopped)));
    }
}
