//! The real spooldir, fan-out, channels and `file_roll`, run one step at a time on one thread.

use std::sync::Arc;
use std::task::Waker;

use anyhow::Result;
use fastrand::Rng;
use parking_lot::Mutex;
use penstock::channel::DEFAULT_READER;
use penstock::disk::SimDisk;
use penstock::internal::component::Activity;
use penstock::internal::config::Settings;
use penstock::internal::connectors;
use penstock::internal::deliver;
use penstock::internal::deliver::Sink;
use penstock::internal::ingest::interceptor::{Interceptor, Rejection};
use penstock::internal::ingest::source::SourceRunner;
use penstock::internal::ingest::{ChannelWriter, Destinations, Routing, SideChannel};
use penstock::{Channel, Error, EventBatch, FileChannel, MemoryChannel};

use super::model::{CHANNELS, POISON, Routes};
use crate::simulation::engine::check::{open, small_channel};

pub const SPOOL_DIR: &str = "/spool/in";
pub const SIDE_CHANNELS: [&str; 2] = ["/state/dead-letters", "/state/unrouted"];

pub fn output_dir(channel: usize) -> String {
    format!("/out/{channel}/files")
}

/// Where a channel's other sinks write.
pub fn other_output_dir(channel: usize) -> String {
    format!("/out/{channel}/others")
}

/// How the sinks of the first channel share it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sharing {
    /// How many there are beside the first.
    pub others: usize,
    /// The settings of their group, if they have one.
    pub processor: Option<&'static str>,
    /// Goes into their names.
    pub generation: u32,
}

/// An agent's configuration.
#[derive(Clone, Debug)]
pub struct Setup {
    /// For the source. They override the others.
    pub extra_settings: &'static str,
    pub batch_size: usize,
    pub capacities: [u64; CHANNELS],
    pub roll_bytes: u64,
    pub step_bytes: usize,
    pub memory_channel: Option<usize>,
    pub sharing: Option<Sharing>,
    /// The sinks are readers of the first channel, and the other channels stay empty.
    pub has_readers: bool,
    /// A sink that is polled only once the pipeline is run dry.
    pub stalled_sink: Option<usize>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            extra_settings: "",
            batch_size: 1,
            capacities: [1000; CHANNELS],
            roll_bytes: 0,
            step_bytes: 1 << 20,
            memory_channel: None,
            sharing: None,
            has_readers: false,
            stalled_sink: None,
        }
    }
}

/// Copies a line's first word to the header `state`, and rejects poison.
struct ReadState;

impl Interceptor for ReadState {
    fn intercept(&mut self, batch: &mut EventBatch, rejections: &mut Vec<Rejection>) {
        batch.edit_each_event_headers(|headers, body| {
            headers.insert("state", str::from_utf8(&body[..2]).unwrap());
        });
        for (index, event) in batch.iter().enumerate() {
            if event.body.starts_with(POISON.as_bytes()) {
                let reason = "poison".into();
                rejections.push(Rejection { index, reason });
            }
        }
    }
}

pub struct Agent {
    pub source: SourceRunner,
    sinks: Vec<Box<dyn Sink>>,
    stalled_sink: Option<usize>,
    /// What the first sinks take from.
    pub channels: Vec<Channel>,
    /// Side channels join when they are first needed.
    file_channels: Arc<Mutex<Vec<FileChannel>>>,
    pub side_channels: [SideChannel; 2],
}

impl Agent {
    pub fn start(setup: &Setup, routes: Routes, disk: &SimDisk) -> Result<Self> {
        let file_channels = Arc::new(Mutex::new(Vec::new()));
        let names: Vec<_> = (0..CHANNELS).map(|index| format!("c{index}")).collect();
        let mut channels: Vec<Channel> = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let mut config = small_channel(&[&format!("/state/{name}")]);
            config.limits.capacity = setup.capacities[index];
            if setup.memory_channel == Some(index) {
                channels.push(MemoryChannel::new(config.limits).into());
            } else {
                let channel = open(&config, disk)?;
                file_channels.lock().push(channel.clone());
                channels.push(channel.into());
            }
        }
        let side_channels = SIDE_CHANNELS.map(|dir| side_channel(dir, disk, &file_channels));

        let mut outlets = channels.clone();
        if setup.has_readers {
            for (outlet, name) in outlets.iter_mut().zip([DEFAULT_READER, "b", "c", "d"]) {
                *outlet = channels[0].reader(name)?;
            }
        }
        let sinks = start_sinks(setup, &outlets, &side_channels[0], disk);

        let settings = Settings::from_text(&format!(
            "type=spooldir\nspoolDir={SPOOL_DIR}\npollDelay=86400000\nbatchSize={}\n{}\n{}",
            setup.batch_size,
            if setup.has_readers {
                Routes::ONE_WAY
            } else {
                routes
            }
            .properties(),
            setup.extra_settings,
        ));
        let mut routing = Routing::configure(&settings, &names).unwrap();
        routing
            .interceptors
            .push(("state".into(), Box::new(ReadState)));
        let source = connectors::SOURCES
            .build(&settings)
            .unwrap()
            .start(disk.shared())?;
        let [dead_letters, unrouted] = side_channels.clone();
        let destinations = Destinations {
            channels: names.into_iter().zip(channels.clone()).collect(),
            dead_letters,
            unrouted,
        };
        let (counters, waker) = (settings.counters(), Waker::noop().clone());
        let writer =
            ChannelWriter::open("r1", routing, destinations, counters, disk.shared(), waker)?;
        Ok(Self {
            source: SourceRunner::new(source, writer),
            sinks,
            stalled_sink: setup.stalled_sink,
            channels: outlets,
            file_channels,
            side_channels,
        })
    }

    /// What one of the agent's threads would do next.
    pub fn step(&mut self, rng: &mut Rng) -> Result<()> {
        let channel = rng
            .choice(self.file_channels.lock().iter())
            .unwrap()
            .clone();
        match rng.u32(..20) {
            0..5 => {
                tracing::info!("polling the source");
                self.source.poll()?;
            }
            5..12 => {
                let sink = rng.usize(..self.sinks.len());
                if self.stalled_sink != Some(sink) {
                    tracing::info!("polling sink {sink}");
                    self.sinks[sink].poll(Waker::noop())?;
                }
            }
            12 => channel.maintain()?,
            _ => channel.flush()?,
        }
        Ok(())
    }

    /// Runs until nothing is left to do, and returns the first error that it had to get over.
    pub fn run_until_idle(&mut self) -> Result<()> {
        self.repeat(SourceRunner::poll, |sink| sink.poll(Waker::noop()))
    }

    /// Stops the source, and then the sinks.
    pub fn stop(&mut self) -> Result<()> {
        let source = self.repeat(SourceRunner::stop, |sink| sink.poll(Waker::noop()));
        source.and(self.repeat(SourceRunner::stop, |sink| sink.stop(Waker::noop())))
    }

    fn repeat(
        &mut self,
        source_step: fn(&mut SourceRunner) -> Result<Activity>,
        sink_step: fn(&mut dyn Sink) -> Result<Activity>,
    ) -> Result<()> {
        let (mut first_error, mut idle_rounds) = (Ok(()), 0);
        for _ in 0..2000 {
            let mut activities = vec![source_step(&mut self.source)];
            for channel in self.file_channels.lock().iter() {
                // Whoever holds a ticket reports the failure.
                let _ = channel.flush();
            }
            activities.extend(self.sinks.iter_mut().map(|sink| sink_step(&mut **sink)));
            idle_rounds += 1;
            for activity in activities {
                if !matches!(activity, Ok(Activity::Idle(_))) {
                    idle_rounds = 0;
                }
                first_error = first_error.and(activity.map(drop));
            }
            // An idle spooldir looks at its directory once more when it is next polled.
            if idle_rounds == 2 {
                return first_error;
            }
        }
        panic!("the pipeline is stuck: {first_error:?}");
    }
}

/// One for each channel, and then the first channel's others unless they are in a group with it.
/// Each recovers when it is first polled, so others may have taken its events by then.
fn start_sinks(
    setup: &Setup,
    channels: &[Channel],
    dead_letters: &SideChannel,
    disk: &SimDisk,
) -> Vec<Box<dyn Sink>> {
    let sharing = setup.sharing.unwrap_or_default();
    let names = Arc::new(Mutex::new(Vec::new()));
    let start = |number: usize, index: usize, dir: String| {
        let generation = if index == 0 { sharing.generation } else { 0 };
        let (name, channel) = (format!("k{number}-{generation}"), channels[index].clone());
        names.lock().push(name.clone());
        let mut context =
            deliver::Context::new(&name, channel, disk.shared(), dead_letters.clone());
        (context.step_bytes, context.agent_sinks) = (setup.step_bytes, Some(Arc::clone(&names)));
        let bytes = setup.roll_bytes;
        let text = format!(
            "type=file_roll\nsink.directory={dir}\nsink.rollInterval=0\nsink.rollSize={bytes}"
        );
        let plan = connectors::SINKS.from_text(&text).unwrap();
        (name, plan.start(context))
    };
    let first = (0..CHANNELS).map(|index| start(index, index, output_dir(index)));
    let others = (0..sharing.others).map(|it| start(CHANNELS + it, 0, other_output_dir(0)));
    let mut sinks: Vec<_> = first.chain(others).collect();
    if let Some(processor) = sharing.processor {
        let mut members = sinks.split_off(CHANNELS);
        members.insert(0, sinks.remove(0));
        let names: Vec<_> = members.iter().map(|it| it.0.as_str()).collect();
        let settings = Settings::from_text(&format!("sinks={}\n{processor}", names.join(" ")));
        let plan = deliver::group::Plan::configure(&settings).unwrap();
        sinks.insert(0, ("group".into(), plan.start(members)));
    }
    sinks.into_iter().map(|(_, sink)| sink).collect()
}

fn side_channel(dir: &str, disk: &SimDisk, all: &Arc<Mutex<Vec<FileChannel>>>) -> SideChannel {
    let (config, disk, all) = (small_channel(&[dir]), disk.clone(), Arc::clone(all));
    SideChannel::new(move |create| {
        let mut config = config.clone();
        config.create = create;
        match open(&config, &disk) {
            Err(Error::NotFound(_)) => Ok(None),
            channel => {
                all.lock().push(channel.clone()?);
                Ok(Some(channel?.into()))
            }
        }
    })
}
