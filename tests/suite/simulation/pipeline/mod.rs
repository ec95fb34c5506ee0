//! Files in, four channels, files out.

mod agent;
mod model;
mod scenarios;

use std::path::{Path, PathBuf};

use fastrand::Rng;
use penstock::Channel;
use penstock::disk::{Fault, SimDisk, Unsynced};

use self::agent::{Agent, SPOOL_DIR, Setup, Sharing, other_output_dir, output_dir};
use self::model::{CHANNELS, Model, PLACES, Promise, Routes, UNROUTED};
use super::engine::check::files_in;
use super::explore::{EVERY_STEP, SAMPLED, count_crash_point, explore, one_in, pick};
use super::faults::{Crash, Faults};

const TRACKER_POLICY: &str = "trackingPolicy=tracker_dir";
const FAILOVER: &str = "processor.type=failover\nprocessor.maxpenalty=0";
const LOAD_BALANCE: &str = "processor.type=load_balance";

/// The length of one simulated life.
const STEPS: u32 = 120;

/// What happens, beside crashes.
#[derive(Clone, Copy, Default)]
struct Hazards {
    /// Failing operations, and a disk that fills up.
    faults: bool,
    /// An optional channel or a memory channel.
    mixed_channels: bool,
    /// Up to four sinks on one channel, which a crash may rename, add to or remove.
    shared_channel: bool,
    routing_changes: bool,
    /// Four readers of one channel in place of four channels.
    readers: bool,
}

/// One agent's life, through many processes.
struct World {
    disk: SimDisk,
    rng: Rng,
    hazards: Hazards,
    setup: Setup,
    model: Model,
    faults: Faults,
    agent: Option<Agent>,
    /// The routing has changed after a crash, which may repeat lines.
    is_rerouted: bool,
    /// After a crash, the source may not yet have read up to where every channel had got.
    is_replaying: bool,
}

impl World {
    fn new(rng: &mut Rng, hazards: Hazards) -> Self {
        let mut setup = Setup {
            extra_settings: pick(rng, ["", "", "deletePolicy=immediate", TRACKER_POLICY]),
            batch_size: pick(rng, [1, 2, 5]),
            capacities: [(); CHANNELS].map(|()| pick(rng, [5, 12, 1000])),
            roll_bytes: pick(rng, [0, 0, 2000]),
            step_bytes: pick(rng, [1000, 1 << 20]),
            stalled_sink: one_in(rng, 4).then(|| rng.usize(..CHANNELS)),
            ..Setup::default()
        };
        let mut routes = pick(
            rng,
            [
                Routes::FOUR_WAY,
                Routes::FOUR_WAY,
                Routes::WITHOUT_DEFAULT,
                Routes::ONE_WAY,
            ],
        );
        match rng.bool() {
            _ if !hazards.mixed_channels => {}
            true => routes = Routes::WITH_OPTIONAL,
            false => setup.memory_channel = Some(rng.usize(..CHANNELS)),
        }
        if hazards.shared_channel {
            // A load balancer pauses a failed sink by the real clock.
            let balancing = Some(LOAD_BALANCE).filter(|_| !hazards.faults);
            setup.sharing = Some(Sharing {
                others: rng.usize(1..4),
                processor: pick(rng, [None, None, Some(FAILOVER), balancing]),
                generation: 0,
            });
            (setup.stalled_sink, routes) = (None, Routes::ONE_WAY);
            setup.step_bytes = pick(rng, [300, 1000]);
        }
        if hazards.readers {
            (setup.has_readers, routes) = (true, Routes::EVERY_WAY);
        }
        tracing::info!("{setup:?} {routes:?}");
        let disk = SimDisk::new(rng.u64(..));
        disk.write_file(Path::new(SPOOL_DIR).join(".keep"), b"")
            .unwrap();
        // Creating channels is the engine simulation's business.
        drop(Agent::start(&setup, routes, &disk).unwrap());
        let mut model = Model::default();
        model.routes.push(routes);
        Self {
            faults: match pick(rng, [40, 120]) {
                rarity if hazards.faults => Faults::inject(&disk, rng, rarity),
                _ => Faults::default(),
            },
            disk,
            rng: rng.fork(),
            hazards,
            setup,
            model,
            agent: None,
            is_rerouted: false,
            is_replaying: false,
        }
    }

    fn routes(&self) -> Routes {
        *self.model.routes.last().unwrap()
    }

    /// Names are used again once they are free.
    fn drop_file(&mut self) {
        let content = self.model.add_file(&mut self.rng);
        let mut paths = (0..).map(|number| format!("{SPOOL_DIR}/{number}.log"));
        let path = paths
            .find(|path| self.disk.read_file(path).is_err())
            .unwrap();
        tracing::info!("dropping {path} with {} lines", content.lines().count());
        self.disk.write_file(path, content.as_bytes()).unwrap();
    }

    fn run(&mut self, spacing: u32) {
        (0..3).for_each(|_| self.drop_file());
        self.disk.keep_history();
        for _ in 0..STEPS {
            self.faults.forget();
            if let Err(error) = self.step() {
                tracing::info!("the step failed: {error:#}");
                assert!(self.hazards.faults || !self.disk.is_running(), "{error:#}");
            }
            for moment in self.disk.take_history() {
                if one_in(&mut self.rng, spacing) {
                    self.crash_at(&moment);
                }
            }
            if !self.disk.is_running() {
                self.agent = None;
                self.disk.restart();
                self.is_replaying = true;
                self.is_rerouted |= self.change_routing();
                self.change_sinks();
                if one_in(&mut self.rng, 4) {
                    self.disk.renumber_device();
                }
            }
        }
        // Once the disk is well, the agent must catch up with no restart.
        self.disk.heal();
        self.disk.set_free_bytes(None);
        let agent = self.agent.take();
        self.finish(agent, &self.disk, self.hazards.faults);
    }

    fn step(&mut self) -> anyhow::Result<()> {
        if self.agent.is_none() {
            tracing::info!("starting with {:?}", self.routes());
            self.agent = Some(Agent::start(&self.setup, self.routes(), &self.disk)?);
            return Ok(());
        }
        match self.rng.u32(..100) {
            0..3 => self.drop_file(),
            3..7 => {
                let fault = pick(&mut self.rng, [Fault::Kill, Fault::PowerCut]);
                self.disk.fail_after(self.rng.u64(..20), fault);
            }
            7..9 if self.hazards.faults => {
                let blocks = pick(&mut self.rng, [None, None, Some(0), Some(3)]);
                tracing::info!("free blocks: {blocks:?}");
                self.disk.set_free_bytes(blocks.map(|blocks| blocks * 4096));
            }
            9 if self.hazards.faults => self.disk.evict_cache(),
            7..10 if self.hazards.routing_changes => self.stop_and_reroute()?,
            _ => self.agent.as_mut().unwrap().step(&mut self.rng)?,
        }
        Ok(())
    }

    /// After a clean stop, not even a change of routing repeats a line, unless a replay is unfinished.
    fn stop_and_reroute(&mut self) -> anyhow::Result<()> {
        tracing::info!("stopping");
        self.disk.heal();
        let mut agent = self.agent.take().unwrap();
        if self.is_replaying && self.rng.bool() {
            agent.run_until_idle()?;
            self.is_replaying = false;
        }
        agent.stop()?;
        drop(agent);
        // Those moments came before the change.
        self.disk.take_history();
        self.is_rerouted |= self.change_routing() && self.is_replaying;
        Ok(())
    }

    fn change_routing(&mut self) -> bool {
        let all = [
            Routes::FOUR_WAY,
            Routes::SWAPPED,
            Routes::ONE_WAY,
            Routes::WITHOUT_DEFAULT,
        ];
        let routes = pick(&mut self.rng, all);
        let changes = self.hazards.routing_changes && routes != self.routes();
        self.model.routes.extend(changes.then_some(routes));
        changes
    }

    fn change_sinks(&mut self) {
        if let Some(sharing) = &mut self.setup.sharing {
            match self.rng.u32(..4) {
                0 => sharing.generation += 1,
                1 => sharing.others = self.rng.usize(..4),
                _ => {}
            }
            tracing::info!("{sharing:?}");
        }
    }

    fn crash_at(&mut self, moment: &SimDisk) {
        count_crash_point();
        let _span = tracing::trace_span!("copy").entered();
        let crash = match self.hazards.shared_channel {
            true => Crash::either(&mut self.rng),
            false => Crash::PowerCut,
        };
        let disk = crash.on_copy_of(moment, &mut self.rng);
        disk.set_free_bytes(None);
        let before = (
            self.model.routes.len(),
            self.is_rerouted,
            self.setup.sharing,
        );
        self.change_sinks();
        self.is_rerouted |= self.rng.bool() && self.change_routing();
        self.finish(None, &disk, false);
        self.model.routes.truncate(before.0);
        (self.is_rerouted, self.setup.sharing) = (before.1, before.2);
    }

    /// Runs the pipeline dry, stops it, cuts the power, and checks what came out.
    fn finish(&self, agent: Option<Agent>, disk: &SimDisk, may_meet_old_errors: bool) {
        let start = || Agent::start(&self.setup, self.routes(), disk).expect("it starts unaided");
        let mut agent = agent.unwrap_or_else(start);
        let ran = agent.run_until_idle();
        assert!(may_meet_old_errors || ran.is_ok(), "{ran:?}");
        agent.stop().unwrap();
        assert_eq!(self.unretired(disk), [] as [PathBuf; 0]);
        if !may_meet_old_errors {
            agent.channels.iter().for_each(expect_no_open_files);
        }
        let set_aside = (agent.side_channels.iter()).map(|side| side.existing().unwrap());
        let set_aside: Vec<_> = set_aside
            .map(|channel| channel.iter().flat_map(lines_in).collect())
            .collect();
        disk.cut_power_with(Unsynced::Lost);
        drop(agent);
        disk.restart();

        let written = (0..CHANNELS).map(|channel| {
            let dirs = [output_dir(channel), other_output_dir(channel)];
            dirs.map(|dir| lines_under(disk, &dir)).concat()
        });
        let outputs: Vec<_> = written.chain(set_aside).collect();
        self.model.check(&outputs, &self.promises());
        // An empty file has no cursor, so nothing tells a later process to sync its retirement.
        let mut back = self.unretired(disk);
        back.retain(|path| !disk.read_file(path).unwrap().is_empty());
        assert!(back.is_empty(), "{back:?} came back");
    }

    fn unretired(&self, disk: &SimDisk) -> Vec<PathBuf> {
        let mut files = files_in(disk, SPOOL_DIR.as_ref());
        let is_renamed_or_deleted = self.setup.extra_settings != TRACKER_POLICY;
        files.retain(|path| is_renamed_or_deleted && path.extension() == Some("log".as_ref()));
        files
    }

    fn promises(&self) -> [Promise; PLACES] {
        std::array::from_fn(|place| {
            let is_durable = self.setup.memory_channel != Some(place);
            let exactly_once = is_durable && !self.is_rerouted;
            let order_in_file = exactly_once && !(self.hazards.shared_channel && place == 0);
            let has_room = place == UNROUTED || self.setup.capacities.get(place) == Some(&1000);
            // A replay can bring a full optional channel the lines that it missed.
            let may_catch_up = self.routes().optional == Some(place) && !has_room;
            Promise {
                exactly_once,
                whole_lines: is_durable,
                order_in_file,
                order_of_files: order_in_file && !self.hazards.faults && !may_catch_up,
                misses_none: has_room && !self.hazards.faults,
            }
        })
    }
}

/// A source's or a sink's cursor for a file must go when the file is finished.
fn expect_no_open_files(channel: &Channel) {
    let cursors = channel.chain().unwrap().cursors("").unwrap();
    let left: Vec<_> = cursors.iter().map(|(name, _)| name).collect();
    let is_lasting = |name: &&str| *name == "source/r1" || name.ends_with("/number");
    assert!(left.iter().all(is_lasting), "{left:?}");
}

fn lines_in(channel: &Channel) -> Vec<String> {
    let events = channel.take().unwrap().take(usize::MAX).unwrap();
    let bodies = events
        .iter()
        .map(|event| String::from_utf8_lossy(event.body));
    bodies.map(|body| format!("{body}\n")).collect()
}

fn lines_under(disk: &SimDisk, dir: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for path in files_in(disk, dir.as_ref()) {
        let text = String::from_utf8(disk.read_file(&path).unwrap()).unwrap();
        // An empty file counts as a torn line.
        lines.extend(text.is_empty().then(String::new));
        lines.extend(text.split_inclusive('\n').map(String::from));
    }
    lines
}

fn simulate(add_hazards: impl Fn(&mut Hazards)) {
    let mut hazards = Hazards::default();
    add_hazards(&mut hazards);
    explore(150, |rng| World::new(rng, hazards).run(SAMPLED));
}

#[test]
fn each_line_arrives_once_and_in_order_after_a_crash_at_every_step() {
    explore(250, |rng| {
        World::new(rng, Hazards::default()).run(EVERY_STEP)
    });
}

#[test]
fn each_line_arrives_once_and_in_order_through_crashes() {
    simulate(|_| {});
}

#[test]
fn each_line_arrives_once_on_a_full_and_failing_disk() {
    simulate(|hazards| hazards.faults = true);
}

#[test]
fn mixed_channels_keep_their_promises() {
    simulate(|hazards| hazards.mixed_channels = true);
}

#[test]
fn mixed_channels_keep_their_promises_on_a_failing_disk() {
    simulate(|hazards| (hazards.mixed_channels, hazards.faults) = (true, true));
}

#[test]
fn a_change_of_routing_loses_no_line() {
    simulate(|hazards| hazards.routing_changes = true);
}

#[test]
fn sinks_that_share_a_channel_deliver_each_line_once() {
    simulate(|hazards| hazards.shared_channel = true);
}

#[test]
fn sinks_that_share_a_channel_deliver_each_line_once_on_a_failing_disk() {
    simulate(|hazards| (hazards.shared_channel, hazards.faults) = (true, true));
}

#[test]
fn four_readers_each_deliver_each_line_once_and_in_order() {
    simulate(|hazards| hazards.readers = true);
}

#[test]
fn four_readers_each_deliver_each_line_once_on_a_failing_disk() {
    simulate(|hazards| (hazards.readers, hazards.faults) = (true, true));
}
