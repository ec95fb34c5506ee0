//! What a receiving writer remembers of a hop, through power cuts and changes of routing.

use std::ops::Range;
use std::path::Path;
use std::task::Waker;
use std::time::Instant;

use penstock::channel::Signal;
use penstock::disk::{self, Fault, SimDisk};
use penstock::internal::codec::rpc::{Claim, Span};
use penstock::internal::config::Settings;
use penstock::internal::ingest::{BatchId, ChannelWriter, Destinations, Hop, Routing};
use penstock::internal::wal::LogId;
use penstock::{
    Channel, Event, EventBatch, FileChannel, FileChannelConfig, Limits, MemoryChannel, Seq,
};

use crate::net::rig::{bodies, drain, roomy, writer};

const MULTIPLEXING: &str = "selector.type = multiplexing\nselector.header = third\n\
    selector.mapping.0 = c1\nselector.mapping.1 = c1 c2\nselector.default = c3";
const RANDOM: &str = "selector.type = load_balancing\nselector.policy = random";

fn open(disk: &SimDisk, count: usize) -> Vec<FileChannel> {
    let open = |n| {
        let mut config = FileChannelConfig::new(format!("/c{n}"));
        (config.disk, config.background_thread, config.max_file_size) =
            (disk.shared(), false, 64 << 10);
        FileChannel::open_with(config).unwrap()
    };
    (0..count).map(open).collect()
}

fn receiver(keys: &str, channels: &[impl Clone + Into<Channel>]) -> ChannelWriter {
    let channels: Vec<_> = channels.iter().cloned().map(Into::into).collect();
    writer(&Settings::from_text(keys), &channels, &Signal::new())
}

fn send_from(
    writer: &mut ChannelWriter,
    stream: Option<u64>,
    seqs: Range<u64>,
    low_water: u64,
) -> BatchId {
    send_as("", Instant::now(), writer, stream, seqs, low_water)
}

/// Each body is a number, then `suffix`.
fn send_as(
    suffix: &str,
    connected: Instant,
    writer: &mut ChannelWriter,
    stream: Option<u64>,
    seqs: Range<u64>,
    low_water: u64,
) -> BatchId {
    let event =
        |n: u64| Event::new(format!("{n}{suffix}")).with_header("third", &(n % 3).to_string());
    let events: Vec<_> = seqs.clone().map(event).collect();
    let span = Span {
        stream: stream.map(LogId),
        seqs: Seq(seqs.start)..Seq(seqs.end),
    };
    let claim = Claim {
        low_water: Seq(low_water),
        spans: vec![span],
    };
    let hop = Hop { claim, connected };
    writer
        .send_hop(EventBatch::from_iter(&events), hop)
        .unwrap()
}

fn send(writer: &mut ChannelWriter, seqs: Range<u64>) -> BatchId {
    send_from(writer, Some(1), seqs, 0)
}

fn numbers(channel: &Channel) -> Vec<u64> {
    let mut numbers: Vec<_> = bodies(&drain(channel))
        .iter()
        .map(|body| body.parse().unwrap())
        .collect();
    numbers.sort_unstable();
    numbers
}

const EVENTS: u64 = 300;

/// Sends overlapping batches in any order, each event until it is acknowledged, to a receiver that
/// keeps losing power. `keys` gives its routing for each run. Returns what each channel holds.
fn through_power_cuts(seed: u64, channels: usize, keys: impl Fn(u64) -> String) -> Vec<Vec<u64>> {
    let (disk, mut rng) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
    let mut unacknowledged: Vec<_> = (0..EVENTS).collect();
    for run in 0.. {
        let channels = open(&disk, channels);
        if unacknowledged.is_empty() {
            return channels.iter().map(|channel| numbers(channel)).collect();
        }
        let (mut writer, mut in_flight) = (receiver(&keys(run), &channels), Vec::new());
        disk.fail_after(rng.u64(..30), Fault::PowerCut);
        while disk.is_running()
            && let Some(&low_water) = unacknowledged.first()
        {
            let from = rng.usize(..unacknowledged.len().min(60));
            let first = unacknowledged[from];
            let stretch = unacknowledged[from..]
                .iter()
                .zip(first..)
                .take_while(|(a, b)| *a == b);
            let seqs = first..first + stretch.take(rng.usize(1..12)).count() as u64;
            if writer.is_ready() {
                in_flight.push((
                    send_from(&mut writer, Some(1), seqs.clone(), low_water),
                    seqs,
                ));
            }
            if rng.bool() {
                let _ = channels[rng.usize(..channels.len())].flush();
            }
            let _ = writer.pump();
            for (_, seqs) in in_flight.extract_if(.., |(batch, _)| writer.is_committed(*batch)) {
                // Some replies are lost.
                if rng.u8(..4) > 0 {
                    unacknowledged.retain(|seq| !seqs.contains(seq));
                }
            }
        }
        disk.cut_power();
        drop((writer, channels));
        disk.heal();
        disk.restart();
    }
    unreachable!()
}

#[test]
fn a_multiplexing_receiver_holds_each_event_once_in_each_of_its_channels() {
    let expected = [0..2, 1..2, 2..3]
        .map(|thirds| Vec::from_iter((0..EVENTS).filter(|n| thirds.contains(&(n % 3)))));
    for seed in 0..15 {
        assert_eq!(
            through_power_cuts(seed, 3, |_| MULTIPLEXING.into()),
            expected,
            "seed {seed}"
        );
    }
}

#[test]
fn one_channel_holds_each_event_once_even_if_the_routing_changes() {
    let keys = |run| {
        format!("interceptors = i\ninterceptors.i.type = static\ninterceptors.i.value = {run}")
    };
    for seed in 0..10 {
        assert_eq!(
            through_power_cuts(seed, 1, keys),
            [Vec::from_iter(0..EVENTS)],
            "seed {seed}"
        );
    }
}

#[test]
fn random_or_changed_routing_may_repeat_events_but_skips_none() {
    let shifting = |run: u64| {
        let [a, b] = [run, run + 1].map(|n| n % 3 + 1);
        format!(
            "selector.type = multiplexing\nselector.header = third\nselector.mapping.0 = c{a}\nselector.default = c{b}"
        )
    };
    for seed in 0..20 {
        let keys = |run| {
            if seed % 2 == 0 {
                RANDOM.into()
            } else {
                shifting(run)
            }
        };
        let mut all = through_power_cuts(seed, 3, keys).concat();
        all.sort_unstable();
        all.dedup();
        assert_eq!(all, Vec::from_iter(0..EVENTS), "seed {seed}");
    }
}

#[test]
fn a_repeat_is_acknowledged_only_once_its_original_is_durable() {
    let channels = open(&SimDisk::new(1), 1);
    let mut writer = receiver("", &channels);
    send(&mut writer, 0..10);
    let repeat = send(&mut writer, 0..10);
    writer.pump().unwrap();
    assert!(!writer.is_committed(repeat));
    channels[0].flush().unwrap();
    writer.pump().unwrap();
    assert!(writer.is_committed(repeat));
    assert_eq!(numbers(&channels[0]), Vec::from_iter(0..10));
}

#[test]
fn a_memory_channel_remembers_only_what_it_delivered() {
    let disk = SimDisk::new(1);
    let open = || {
        MemoryChannel::with_cursor_file(Limits::default(), disk.shared(), "/cursors".into())
            .unwrap()
    };
    let channel = open();
    let mut writer = receiver("", std::slice::from_ref(&channel));
    send(&mut writer, 0..10);
    assert_eq!(numbers(&channel).len(), 10);
    send(&mut writer, 10..20);
    drop((writer, channel));
    let channel = open();
    send(&mut receiver("", std::slice::from_ref(&channel)), 0..20);
    assert_eq!(numbers(&channel), Vec::from_iter(10..20));
}

#[test]
fn events_of_no_stream_or_of_a_withdrawn_batch_are_never_skipped() {
    let channel = crate::net::rig::memory(10, Default::default());
    let mut writer = receiver("", std::slice::from_ref(&channel));
    send_from(&mut writer, None, 0..4, 0);
    send_from(&mut writer, None, 0..4, 0);
    let refused = send(&mut writer, 10..15);
    assert!(writer.withdraw(refused));
    assert_eq!(numbers(&channel).len(), 8);
    send(&mut writer, 10..15);
    assert_eq!(numbers(&channel), Vec::from_iter(10..15));
}

#[test]
fn what_is_remembered_is_pruned_and_capped() {
    let channel = roomy();
    let stored = || {
        let cursors = channel.chain().unwrap().cursors("hop/").unwrap();
        let ranges = cursors
            .iter()
            .filter(|(name, _)| name.ends_with("/source/r1"));
        Vec::from_iter(ranges.map(|(_, value)| value.len()))
    };
    let mut writer = receiver("", std::slice::from_ref(&channel));
    let mut send_every_other = |calls: Range<u64>| {
        for n in calls {
            send(&mut writer, 2 * n..2 * n + 1);
        }
        stored()[0]
    };
    let at_the_cap = send_every_other(1000..2024);
    assert_eq!(send_every_other(2024..2100), at_the_cap);
    send_from(&mut writer, Some(1), 5000..5001, 5000);
    assert!(stored()[0] < 40);
    // The digests of what lies below the low-water mark go with the next put.
    send_from(&mut writer, Some(1), 5001..5002, 5000);
    let cursors = channel.chain().unwrap().cursors("hop/").unwrap();
    assert_eq!(cursors.iter().count(), 3);
    for stream in 2..10_020 {
        send_from(&mut writer, Some(stream), 0..1, 0);
    }
    assert_eq!(stored().len(), 10_001);
}

/// Copies of one running sender, whose event `n` is the number `100n` plus the copy's. Each sends
/// calls of any length, and starts again from its low-water mark when its connection breaks.
fn from_copies(seed: u64, may_be_behind: bool) -> Vec<u64> {
    let (disk, mut rng) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
    let mut channels = open(&disk, 1);
    let mut writer = receiver("", &channels);
    let mut copies = ["01", "02", "03"].map(|suffix| (suffix, Instant::now(), 0, 0));
    while let Some(at) = rng.choice(Vec::from_iter((0..3).filter(|&at| copies[at].3 < 100))) {
        let (suffix, connected, low_water, next) = &mut copies[at];
        let end = 100.min(*next + rng.u64(1..15));
        send_as(
            suffix,
            *connected,
            &mut writer,
            Some(1),
            *next..end,
            *low_water,
        );
        channels[0].flush().unwrap();
        *next = end;
        match rng.u8(..20) {
            0..8 if may_be_behind => *low_water = end,
            8 if rng.bool() => (*connected, *next) = (Instant::now(), *low_water),
            9 if rng.u8(..4) == 0 => {
                disk.cut_power();
                drop((writer, channels));
                disk.restart();
                channels = open(&disk, 1);
                writer = receiver("", &channels);
                copies = copies.map(|it| (it.0, Instant::now(), it.2, it.2));
            }
            _ => {}
        }
    }
    numbers(&channels[0])
}

#[test]
fn copies_of_a_running_sender_lose_nothing_and_their_retries_are_skipped() {
    let expected = Vec::from_iter((0..100).flat_map(|n| [1, 2, 3].map(|copy| 100 * n + copy)));
    for seed in 0..15 {
        assert!(from_copies(seed, false) == expected, "seed {seed}");
        // One that comes back behind another may pass for a restored sender.
        let mut all = from_copies(seed, true);
        all.dedup();
        assert!(all == expected, "seed {seed}");
    }
}

#[test]
fn copies_share_their_backlog_but_not_later_events_that_happen_to_be_equal() {
    let channel = roomy();
    let mut writer = receiver("", std::slice::from_ref(&channel));
    for suffix in ["1", "2"] {
        let connected = Instant::now();
        for (suffix, seqs) in [("", 1..2), (suffix, 2..3), ("", 3..4)] {
            send_as(suffix, connected, &mut writer, Some(1), seqs, 0);
        }
    }
    assert_eq!(numbers(&channel), [1, 3, 3, 21, 22]);
}

#[test]
fn a_call_that_lingered_on_a_dead_connection_is_skipped() {
    let channel = roomy();
    let (mut writer, dead) = (receiver("", std::slice::from_ref(&channel)), Instant::now());
    for first in [0, 10, 20] {
        send_from(&mut writer, Some(1), first..first + 10, first);
    }
    send_as("", dead, &mut writer, Some(1), 0..15, 0);
    assert_eq!(numbers(&channel), Vec::from_iter(0..30));
}

#[test]
fn a_sender_is_known_under_any_source_name_and_from_an_earlier_release() {
    // A source called `old` stored events 0 to 9 of stream 1 there.
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/hop-receiver");
    let dir = crate::channel::copy_of(&stored);
    for (name, end) in [("r1", 15), ("r2", 20), ("r1", 25)] {
        let channel = crate::channel::open(dir.path());
        let (settings, names) = (Settings::from_text(""), ["c1".to_owned()]);
        let destinations = Destinations {
            channels: vec![("c1".into(), channel.clone().into())],
            dead_letters: roomy().into(),
            unrouted: roomy().into(),
        };
        let routing = Routing::configure(&settings, &names).unwrap();
        let (counters, waker) = (settings.counters(), Waker::noop().clone());
        let writer = ChannelWriter::open(name, routing, destinations, counters, disk::os(), waker);
        send(&mut writer.unwrap(), 0..end);
    }
    assert_eq!(
        numbers(&crate::channel::open(dir.path())),
        Vec::from_iter(0..25)
    );
}
