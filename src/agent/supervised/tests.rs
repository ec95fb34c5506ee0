use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::*;
use crate::agent::metrics::Health;
use crate::agent::status::Status;
use crate::agent::worker::{Condition, Ending, Job, Task, Worker};
use crate::channel::{Channel, Limits, MemoryChannel, Signal};
use crate::component::{Activity, ComponentId};
use crate::config::Settings;
use crate::deliver::{Sink, group};
use crate::ingest::source::Source;
use crate::ingest::{ChannelWriter, Destinations, Position, Routing, SourceRange, StreamId};

fn memory(capacity: u64) -> Channel {
    let limits = Limits {
        capacity,
        ..Limits::default()
    };
    MemoryChannel::new(limits).into()
}

#[track_caller]
fn wait_for(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn run(task: impl Task, signal: Arc<Signal>, status: &Status, stuck: &[Worker]) -> Worker {
    let job = Job {
        id: ComponentId::sink("test"),
        members: vec![(ComponentId::sink("test"), status.clone())],
        task: Box::new(task),
        signal,
    };
    Worker::start(job, stuck, Signal::new()).unwrap()
}

fn finish(worker: &Worker) {
    worker.ask_to_stop(Ending::Reload);
    wait_for(|| worker.condition() == Condition::Finished);
}

/// How many more times a component is to panic.
#[derive(Clone)]
struct Panics(Arc<AtomicU64>);

impl Panics {
    fn new(count: u64) -> Self {
        Self(Arc::new(count.into()))
    }

    fn strike(&self) {
        let left = (self.0).try_update(Ordering::SeqCst, Ordering::SeqCst, |n| n.checked_sub(1));
        assert!(left.is_err(), "a planned fault");
    }
}

struct Collector {
    channel: Channel,
    panics: Panics,
    bodies: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Sink for Collector {
    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let mut take = self.channel.take()?;
        let events = take.try_take(1, waker)?;
        let Some(event) = events.iter().next() else {
            return Ok(Activity::Idle(None));
        };
        self.panics.strike();
        self.bodies.lock().push(event.body.to_vec());
        take.commit()?;
        Ok(Activity::Busy)
    }

    fn stop(&mut self, _: &Waker) -> anyhow::Result<Activity> {
        Ok(Activity::Idle(None))
    }
}

struct Sinks {
    channel: Channel,
    bodies: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Sinks {
    fn with_two_events() -> Self {
        let channel = memory(10);
        let mut put = channel.put().unwrap();
        ["a", "b"].iter().for_each(|body| put.put(*body).unwrap());
        put.commit().unwrap();
        let bodies = Arc::default();
        Self { channel, bodies }
    }

    fn sink(&self, panics: &Panics, status: &Status) -> Box<dyn Sink> {
        let (channel, panics, bodies) = (self.channel.clone(), panics.clone(), self.bodies.clone());
        let make = move || -> Box<dyn Sink> {
            Box::new(Collector {
                channel: channel.clone(),
                panics: panics.clone(),
                bodies: bodies.clone(),
            })
        };
        Box::new(SupervisedSink::new(Box::new(make), status.clone()))
    }

    fn wait_for_delivery(&self) {
        wait_for(|| self.channel.stats().events == 0);
        assert_eq!(*self.bodies.lock(), [b"a", b"b"]);
    }
}

fn run_sink(sink: Box<dyn Sink>, status: &Status, stuck: &[Worker]) -> Worker {
    let signal = Signal::new();
    let task = SinkTask::new(ComponentId::sink("test"), sink, signal.waker(), Vec::new());
    run(task, signal, status, stuck)
}

#[test]
fn a_sink_that_panics_is_unhealthy_and_restarts_ever_more_slowly() {
    let (sinks, status, panics) = (
        Sinks::with_two_events(),
        Status::default(),
        Panics::new(u64::MAX),
    );
    let start = Instant::now();
    let worker = run_sink(sinks.sink(&panics, &status), &status, &[]);
    wait_for(|| status.read().restarts >= 4);
    assert!(start.elapsed() >= Duration::from_millis(50 + 100 + 200));
    let reading = status.read();
    assert_eq!(reading.health, Health::Failing);
    assert!(reading.last_error.unwrap().text.contains("a planned fault"));

    panics.0.store(0, Ordering::SeqCst);
    sinks.wait_for_delivery();
    wait_for(|| status.read().health == Health::Healthy);
    finish(&worker);
}

#[test]
fn a_member_of_a_group_panics_alone() {
    let (sinks, [first, second]) = (
        Sinks::with_two_events(),
        [(); 2].map(|()| Status::default()),
    );
    let settings = Settings::from_text("sinks = k1 k2 \n processor.type = failover");
    let group = group::Plan::configure(&settings).unwrap().start([
        ("k1".into(), sinks.sink(&Panics::new(u64::MAX), &first)),
        ("k2".into(), sinks.sink(&Panics::new(0), &second)),
    ]);
    let worker = run_sink(group, &first, &[]);
    sinks.wait_for_delivery();
    finish(&worker);
    assert!(first.read().restarts > 0 && first.read().last_error.is_some());
    assert_eq!(
        (second.read().restarts, second.read().health),
        (0, Health::Healthy)
    );
}

#[test]
fn a_successor_waits_for_a_predecessor_that_hangs_in_a_call() {
    let (sinks, status, panics) = (Sinks::with_two_events(), Status::default(), Panics::new(0));
    let hang = sinks.bodies.lock();
    let old = run_sink(sinks.sink(&panics, &status), &status, &[]);
    wait_for(|| sinks.channel.usage().taken > 0);
    old.ask_to_stop(Ending::Reload);
    old.abort();
    let new = run_sink(sinks.sink(&panics, &status), &status, &[old]);
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!(
        (status.read().health, sinks.channel.usage().taken),
        (Health::Failing, 1)
    );
    drop(hang);
    sinks.wait_for_delivery();
    finish(&new);
}

/// Reads the bytes from 0 to 9 as events, and may panic after each.
struct Digits {
    place: Option<(StreamId, u64)>,
    panics: Panics,
}

impl Source for Digits {
    fn poll(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        let (stream, next) = self
            .place
            .get_or_insert_with(|| match writer.take_resumed().pop() {
                Some(resume) => (resume.stream, resume.from.offset),
                None => (writer.open_stream(Position::default()), 0),
            });
        if *next == 10 {
            return Ok(Activity::Idle(None));
        }
        let batch = [&[*next as u8]].into_iter().collect();
        *next += 1;
        let from = SourceRange {
            stream: *stream,
            event_ends: &[*next],
            end: Position {
                offset: *next,
                state: Vec::new(),
            },
        };
        writer.send(batch, Some(from))?;
        self.panics.strike();
        Ok(Activity::Busy)
    }

    fn stop(&mut self, _: &mut ChannelWriter) -> anyhow::Result<Activity> {
        Ok(Activity::Idle(None))
    }
}

fn run_source(
    channels: &[Channel],
    status: &Status,
    start: impl Fn() -> Box<dyn Source> + Send + 'static,
) -> Worker {
    let names: Vec<_> = (0..channels.len())
        .map(|index| format!("c{index}"))
        .collect();
    let channels = names
        .iter()
        .cloned()
        .zip(channels.iter().cloned())
        .collect();
    // The time makes the routing one that a crash could not repeat.
    let routing = "interceptors = i \n interceptors.i.type = timestamp \n selector.type = multiplexing \n\
                   selector.header = timestamp \n selector.default =";
    let start = move || {
        let settings = Settings::from_text(&format!("{routing} {}", names.join(" ")));
        let routing = Routing::configure(&settings, &names).unwrap();
        let source = start();
        Ok(StartedSource { source, routing })
    };
    let (signal, first) = (Signal::new(), start().unwrap());
    let wiring = Wiring {
        state: crate::agent::State::new("a1", Some("/state".as_ref()), &[]),
        name: "r1".into(),
        start: Box::new(start),
        destinations: Destinations {
            channels,
            dead_letters: memory(10).into(),
            unrouted: memory(10).into(),
        },
        status: status.clone(),
        handover: HandoverSlot::default(),
        gather: Box::new(|_| Ok(())),
        awaited: Vec::new(),
        waker: signal.waker(),
    };
    run(
        SupervisedSource::new(wiring, Some(first)),
        signal,
        status,
        &[],
    )
}

#[test]
fn a_source_that_panics_goes_on_exactly_where_it_was() {
    let (channels, status, panics) = (
        [memory(100), memory(100)],
        Status::default(),
        Panics::new(3),
    );
    let worker = run_source(&channels, &status, move || {
        let panics = panics.clone();
        Box::new(Digits {
            place: None,
            panics,
        })
    });
    wait_for(|| worker.condition() == Condition::Idle);
    finish(&worker);
    assert_eq!(
        (status.read().restarts, status.read().health),
        (3, Health::Healthy)
    );
    for channel in channels {
        let events = channel.take().unwrap().take(100).unwrap();
        assert!(events.iter().map(|event| event.body[0]).eq(0..10));
    }
}

#[cfg(feature = "net")]
#[test]
fn a_panic_on_the_network_runtime_restarts_its_source() {
    let (status, panics) = (Status::default(), Panics::new(2));
    let worker = run_source(&[memory(10)], &status, move || {
        let budget = crate::net::Budget::new(1 << 20);
        let source =
            crate::ingest::network::NetworkSource::new(&budget, &Default::default()).unwrap();
        let panics = panics.clone();
        source.scope().spawn(async move { panics.strike() });
        Box::new(source)
    });
    wait_for(|| status.read().restarts == 2 && status.read().health == Health::Healthy);
    assert!(
        status
            .read()
            .last_error
            .unwrap()
            .text
            .contains("network tasks")
    );
    finish(&worker);
}
