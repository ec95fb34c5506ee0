//! Starts, reloads, stops, crashes and missing disks under changing configurations, against a model.
//!
//! It runs the agent's own channels, manifest and sources' writers on a simulated disk, one step at
//! a time, so it is compiled as a part of `agent`.

#[path = "../suite/simulation/explore.rs"]
#[allow(dead_code)]
mod explore;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::task::Waker;

use fastrand::Rng;
use parking_lot::Mutex;

use super::supervised::{StartedSource, SupervisedSource};
use super::target::Target;
use super::worker::{Ending, Task};
use super::{Agent, Plan, State, Until};
use crate::channel::inspect::Inspector;
use crate::component::Activity;
use crate::config::{Diagnostics, Document, Environment};
use crate::disk::{Access, Disk, Fault, SimDisk};
use crate::ingest::source::{FilePosition, Source};
use crate::ingest::{BatchId, ChannelWriter, Position, Routing, SourceRange, StreamId};
use crate::wal::{LogId, Seq};
use explore::{count_crash_point, explore, one_in, pick};

const CHANNELS: usize = 3;
/// The first two can be read again, as files can. The last is like a socket.
const INPUTS: usize = 3;
const SOCKET: usize = 2;
const STEPS: usize = 60;

#[derive(Clone, Debug, Default, PartialEq)]
struct Config {
    /// Each with its directory, unless it is in memory, and its capacity.
    channels: BTreeMap<usize, (Option<String>, u8)>,
    /// By input: which of its names the source has, and its channels.
    sources: BTreeMap<usize, (u8, Vec<usize>)>,
    /// Whether there is a channel that is only found to be unusable when it is opened.
    is_faulty: bool,
    /// That of every sink.
    reader: &'static str,
}

impl Config {
    fn text(&self) -> String {
        let list = |prefix, all: &mut dyn Iterator<Item = &usize>| {
            all.map(|it| format!("{prefix}{it} ")).collect::<String>()
        };
        let mut channels = self.channels.clone();
        channels.extend(self.is_faulty.then(|| (9, (Some("/faulty".into()), 9))));
        let mut lines = vec![
            format!("channels = {}", list("c", &mut channels.keys())),
            format!("sinks = {}", list("k", &mut channels.keys())),
        ];
        for (c, (dir, capacity)) in &channels {
            let kind = dir.as_ref().map_or("memory", |_| "file");
            lines.push(format!(
                "sinks.k{c}.type = null\na.sinks.k{c}.channel = c{c}"
            ));
            lines.push(format!("sinks.k{c}.reader = {}", self.reader));
            let mut keys = vec![format!("type = {kind}"), format!("capacity = {capacity}")];
            keys.push("transactionCapacity = 4".into());
            if let Some(dir) = dir {
                keys.extend([format!("dataDirs = {dir}"), "maxFileSize = 8192".into()]);
            }
            keys.extend((*c == 9).then(|| "checkpointDir = /file/checkpoints".into()));
            lines.extend(keys.iter().map(|key| format!("channels.c{c}.{key}")));
        }
        let names = self.sources.keys().map(|it| self.name_of(*it));
        lines.push(format!("sources = {}", names.collect::<Vec<_>>().join(" ")));
        for (input, (_, channels)) in &self.sources {
            let (name, channels) = (self.name_of(*input), list("c", &mut channels.iter()));
            lines.push(format!("sources.{name}.type = seq"));
            lines.push(format!("sources.{name}.channels = {channels}"));
        }
        lines.iter().map(|line| format!("a.{line}\n")).collect()
    }

    fn name_of(&self, input: usize) -> String {
        format!("r{input}-{}", self.sources[&input].0)
    }
}

#[derive(Clone, Debug, Default)]
struct Fate {
    /// How many channels it was last sent to.
    copies: usize,
    /// Its source's `routing` when it was last sent, and the `crashes` until then.
    routing: u32,
    crashes: u32,
    was_sent_again: bool,
    /// It, or an event before it, has waited in memory.
    depends_on_memory: bool,
    may_repeat: bool,
    is_acknowledged: bool,
    delivered: usize,
}

#[derive(Default)]
struct Input {
    events: Vec<Fate>,
    /// How many events there are to read.
    len: usize,
    channels: Vec<usize>,
    /// Counts the changes of `channels`.
    routing: u32,
    crashes: u32,
    /// Since the last clean stop.
    has_used_memory: bool,
    /// The events before this were sent before that stop.
    stopped_at: usize,
}

impl Input {
    fn note_sent(&mut self, offset: usize) {
        let fate = Fate {
            copies: self.channels.len(),
            routing: self.routing,
            crashes: self.crashes,
            depends_on_memory: self.has_used_memory,
            ..Fate::default()
        };
        let Some(old) = self.events.get_mut(offset) else {
            assert_eq!(offset, self.events.len(), "events were skipped");
            return self.events.push(fate);
        };
        assert!(
            old.crashes < fate.crashes,
            "{offset} is read again with no crash"
        );
        // Channels commit apart, and only under the same routing can each skip what it has.
        let is_rerouted = (old.copies > 1 || old.was_sent_again) && old.routing != fate.routing;
        *old = Fate {
            was_sent_again: true,
            may_repeat: old.may_repeat || old.depends_on_memory || is_rerouted,
            delivered: old.delivered,
            ..fate
        };
    }
}

struct Reader {
    index: usize,
    input: Arc<Mutex<Input>>,
    place: Option<(StreamId, usize)>,
    unacknowledged: Vec<(BatchId, std::ops::Range<usize>)>,
}

impl Reader {
    fn position(&self, offset: usize) -> Position {
        let mut mark = FilePosition {
            path: self.index.to_string().into(),
            ..FilePosition::default()
        };
        mark.offset = offset as u64;
        mark.to_position()
    }
}

impl Source for Reader {
    fn poll(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        self.stop(writer)?;
        let mut input = self.input.lock();
        let (stream, start) = self.place.unwrap_or_else(|| {
            let resumed = writer.take_resumed();
            match &resumed[..] {
                [] if self.index == SOCKET => {
                    (writer.open_stream(self.position(0)), input.events.len())
                }
                [] => (writer.open_stream(self.position(0)), 0),
                [only] => (only.stream, only.from.offset as usize),
                _ => panic!("an input has several streams: {resumed:?}"),
            }
        });
        self.place = Some((stream, start));
        if self.index == SOCKET && writer.mark(stream).is_some() {
            writer.forget(stream);
        }
        let end = input.len.min(start + 3);
        if start >= end || !writer.is_ready() {
            return Ok(Activity::Idle(None));
        }
        (start..end).for_each(|offset| input.note_sent(offset));
        let bodies: Vec<_> = (start..end)
            .map(|it| format!("{} {it}", self.index))
            .collect();
        let ends: Vec<_> = (start..end).map(|it| it as u64 + 1).collect();
        let from = SourceRange {
            stream,
            event_ends: &ends,
            end: self.position(end),
        };
        let batch = writer.send(
            bodies.iter().collect(),
            (self.index != SOCKET).then_some(from),
        )?;
        self.unacknowledged.push((batch, start..end));
        self.place = Some((stream, end));
        Ok(Activity::Busy)
    }

    fn continues(&self, place: &Position) -> bool {
        FilePosition::from_position(place)
            .is_some_and(|it| it.path == Path::new(&self.index.to_string()))
    }

    fn stop(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        for (_, offsets) in (self.unacknowledged).extract_if(.., |it| writer.is_committed(it.0)) {
            (self.input.lock().events[offsets].iter_mut()).for_each(|it| it.is_acknowledged = true);
        }
        Ok(Activity::Idle(None))
    }
}

struct Running {
    sources: BTreeMap<usize, SupervisedSource>,
    agent: Agent,
}

struct World<'a> {
    rng: &'a mut Rng,
    disk: SimDisk,
    config: Config,
    running: Option<Running>,
    inputs: [Arc<Mutex<Input>>; INPUTS],
    /// The identities that sinks have passed on. As a hop does, the model takes none twice.
    seen: HashSet<(Option<LogId>, Seq)>,
    /// By channel and input.
    last_delivered: HashMap<(usize, usize), usize>,
    has_memory: bool,
    /// Whether a directory may go to another channel, which takes its events out of their order.
    shares_dirs: bool,
}

impl World<'_> {
    fn next_config(&mut self) -> Config {
        let (rng, mut config) = (&mut *self.rng, self.config.clone());
        for _ in 0..rng.usize(1..4) {
            let (c, input) = (rng.usize(..CHANNELS), rng.usize(..INPUTS));
            let owner = if self.shares_dirs {
                rng.usize(..CHANNELS)
            } else {
                c
            };
            let dir = format!("/data/{owner}-{}", rng.u8(..2));
            let dir = Some(dir).filter(|_| !(self.has_memory && one_in(rng, 3)));
            let is_taken = dir.is_some() && config.channels.values().any(|it| it.0 == dir);
            match rng.u8(..10) {
                0 => drop(config.channels.remove(&c)),
                1 => drop(config.sources.remove(&input)),
                2..6 if !is_taken => drop(config.channels.insert(c, (dir, pick(rng, [6, 40])))),
                6 => (config.sources.values_mut()).for_each(|it| it.0 = rng.u8(..3)),
                _ => {
                    let channels = config.channels.keys().filter(|_| !one_in(rng, 3));
                    let channels = channels.copied().collect();
                    config.sources.insert(input, (rng.u8(..3), channels));
                }
            }
        }
        if config.channels.is_empty() {
            return self.next_config();
        }
        config.sources.retain(|_, (_, channels)| {
            channels.retain(|it| config.channels.contains_key(it));
            !channels.is_empty()
        });
        config
    }

    fn plan(&self, config: &Config) -> Plan {
        let (mut document, mut diagnostics) = (Document::default(), Diagnostics::default());
        document.add("a.conf", config.text().as_bytes(), &mut diagnostics);
        let mut state = State::new("a", Some("/simulated-state".as_ref()), &[]);
        (state.disk, state.has_threads) = (self.disk.shared(), false);
        let plan = Plan::new(
            &document,
            "a",
            &Environment::default(),
            state,
            &mut diagnostics,
        );
        assert_eq!(diagnostics.errors(), 0, "{diagnostics}");
        plan
    }

    fn start(&mut self, config: Config) -> anyhow::Result<()> {
        tracing::info!("starting with {config:?}");
        let (agent, sources) = (Agent::open(self.plan(&config))?, BTreeMap::new());
        (self.running, self.config) = (Some(Running { sources, agent }), config);
        self.launch()
    }

    fn launch(&mut self) -> anyhow::Result<()> {
        let Running { sources, agent } = self.running.as_mut().unwrap();
        for (&index, (_, channels)) in &self.config.sources {
            if sources.contains_key(&index) {
                continue;
            }
            let mut input = self.inputs[index].lock();
            input.routing += u32::from(input.channels != *channels);
            input.has_used_memory |= channels
                .iter()
                .any(|it| self.config.channels[it].0.is_none());
            input.channels.clone_from(channels);
            let name = self.config.name_of(index);
            let planned = agent
                .plan
                .sources
                .iter()
                .find(|it| it.name == name)
                .unwrap();
            let routing =
                Routing::configure(&planned.plan.recipe.settings(), &planned.plan.channels);
            let started = StartedSource {
                routing: routing.unwrap(),
                source: Box::new(Reader {
                    index,
                    input: Arc::clone(&self.inputs[index]),
                    place: None,
                    unacknowledged: Vec::new(),
                }),
            };
            agent.note_present_sources();
            let wiring = agent.wiring(planned, Waker::noop().clone()).unwrap();
            let mut source = SupervisedSource::new(wiring, Some(started));
            source.connect()?;
            sources.insert(index, source);
        }
        Ok(())
    }

    /// Reading its cursors makes a channel without threads write its commits.
    fn flush(&self) -> anyhow::Result<()> {
        for open in &self.running.as_ref().unwrap().agent.channels.open {
            open.channel.cursor("")?;
        }
        Ok(())
    }

    fn stop_sources(&mut self, inputs: &[usize], ending: Ending) -> anyhow::Result<bool> {
        let mut are_idle = true;
        for _ in 0..6 {
            self.flush()?;
            let sources = self.running.as_mut().unwrap().sources.iter_mut();
            are_idle = true;
            for (_, source) in sources.filter(|it| inputs.contains(it.0)) {
                are_idle &= matches!(source.stop(ending)?, Activity::Idle(_));
            }
        }
        Ok(are_idle)
    }

    fn reload(&mut self, config: Config) -> anyhow::Result<()> {
        tracing::info!("reloading with {config:?}");
        let (new, agent) = (self.plan(&config), &self.running.as_ref().unwrap().agent);
        let changed = agent.changes_to(&new).channels();
        let is_concerned = |input: &usize| {
            let old = self.config.sources.get(input);
            let mut channels = old.iter().flat_map(|it| &it.1);
            old != config.sources.get(input) || channels.any(|c| changed.contains(&format!("c{c}")))
        };
        let concerned: Vec<_> = (0..INPUTS).filter(is_concerned).collect();
        assert!(self.stop_sources(&concerned, Ending::Reload)?);
        let Running { sources, agent } = self.running.as_mut().unwrap();
        sources.retain(|input, _| !concerned.contains(input));
        let [before, after] = [&agent.plan, &new].map(|it| Target::new(it, &changed));
        match agent.channels.change(&before, &after, &changed)? {
            Ok(()) => {
                assert!(!config.is_faulty);
                (agent.plan, self.config) = (new, config);
            }
            Err(error) => assert!(config.is_faulty || !self.disk.is_running(), "{error:#}"),
        }
        self.launch()
    }

    fn stop(&mut self) -> anyhow::Result<()> {
        tracing::info!("stopping");
        let all = Vec::from_iter(0..INPUTS);
        self.stop_sources(&all, Ending::Shutdown)?;
        let have_ended = self.stop_sources(&all, Ending::Reload)?;
        let Running { sources, agent } = self.running.take().unwrap();
        drop(sources);
        let report = agent.close(agent.set_aside(), Until::Idle);
        anyhow::ensure!(self.disk.is_running(), "it was killed");
        assert!(have_ended && report.failure.is_none());
        for mut input in self.inputs.iter().map(|it| it.lock()) {
            (input.has_used_memory, input.stopped_at) = (false, input.events.len());
        }
        Ok(())
    }

    fn read(&mut self) -> anyhow::Result<()> {
        for source in self.running.as_mut().unwrap().sources.values_mut() {
            source.poll()?;
        }
        self.flush()
    }

    /// A take that does not commit stands for a call that was never answered.
    fn deliver(&mut self, c: usize, commits: bool) -> anyhow::Result<()> {
        let channels = &mut self.running.as_mut().unwrap().agent.channels;
        let Some(open) = (channels.open.iter_mut()).find(|it| it.wanted.name == format!("c{c}"))
        else {
            return Ok(());
        };
        channels.records.lock().advance(open, |_| true);
        let head = &open.reader(self.config.reader).unwrap().head;
        // The second take leaves a gap when the first rolls back.
        let mut takes = [head.take()?, head.take()?];
        let taken = [takes[0].take(2)?, takes[1].take(self.rng.usize(..4))?];
        for events in &taken {
            let ids = events
                .spans()
                .flat_map(|(id, seqs)| (seqs.start.0..seqs.end.0).map(move |it| (id, Seq(it))));
            for (_, event) in ids.zip(events.iter()).filter(|it| self.seen.insert(it.0)) {
                let body = String::from_utf8_lossy(event.body);
                let (index, offset) = body.split_once(' ').unwrap();
                let (index, offset): (usize, usize) = (index.parse()?, offset.parse()?);
                let fate = &mut self.inputs[index].lock().events[offset];
                tracing::info!("c{c} delivers {body}");
                fate.delivered += 1;
                if !self.shares_dirs && !fate.was_sent_again {
                    let last = self.last_delivered.insert((c, index), offset);
                    assert!(last < Some(offset), "c{c} delivers {body} after {last:?}");
                }
            }
        }
        let [first, second] = takes;
        second.commit()?;
        if commits {
            first.commit()?;
        }
        Ok(())
    }

    fn crash(&mut self) {
        tracing::info!("crashed");
        self.running = None;
        self.disk.restart();
        self.disk.heal();
        count_crash_point();
        for (index, mut input) in self.inputs.iter().map(|it| it.lock()).enumerate() {
            input.crashes += 1;
            let stopped_at = input.stopped_at;
            for fate in input.events[stopped_at..]
                .iter_mut()
                .filter(|_| index == SOCKET)
            {
                fate.is_acknowledged &= !fate.depends_on_memory;
            }
        }
    }

    /// A start may be refused only for events that it would leave without a channel.
    fn start_changed(&mut self) -> anyhow::Result<()> {
        let (mut config, disk) = (self.next_config(), self.disk.clone());
        let dir = format!("/data/{}-{}", self.rng.usize(..CHANNELS), self.rng.u8(..2));
        let (dir, away) = (Path::new(&dir), format!("/data/away-{}", self.rng.u64(..)));
        let rename = |from: &Path, to: &Path| {
            disk.rename(from, to)
                .and_then(|()| disk.sync_dir("/data".as_ref()))
                .unwrap();
        };
        let is_unmounted = one_in(self.rng, 4) && disk.metadata(dir).is_ok();
        if is_unmounted {
            rename(dir, away.as_ref());
        } else if one_in(self.rng, 3) {
            self.plan_crash();
        }
        if one_in(self.rng, 4) && !self.config.channels.is_empty() {
            config = self.config.clone();
        }
        let started = self.start(config);
        if is_unmounted && disk.metadata(dir).is_ok() {
            let hidden = Inspector::open(disk.shared(), &[away.into()]);
            assert!(
                hidden.ok().is_none_or(|it| it.ledger().queued().is_empty()),
                "{dir:?} was replaced"
            );
        } else if is_unmounted {
            rename(away.as_ref(), dir);
        }
        let is_expected = |error: &anyhow::Error| {
            let text = format!("{error:#}");
            text.contains("has no such channel")
                || is_unmounted && text.contains("mount or restore")
        };
        started.or_else(|error| {
            if is_expected(&error) {
                Ok(())
            } else {
                Err(error)
            }
        })
    }

    fn plan_crash(&mut self) {
        let most = pick(self.rng, [10, 60, 300]);
        let fault = pick(self.rng, [Fault::Kill, Fault::PowerCut]);
        self.disk.fail_after(self.rng.u64(..most), fault);
    }

    fn step(&mut self) -> anyhow::Result<()> {
        if self.running.is_none() {
            return self.start_changed();
        }
        if one_in(self.rng, 8) {
            self.plan_crash();
        }
        match self.rng.u8(..12) {
            0 => self.stop(),
            1..4 => {
                let config = self.next_config();
                let is_faulty = one_in(self.rng, 5);
                self.reload(Config {
                    is_faulty,
                    ..config
                })
            }
            4..7 => (0..CHANNELS).try_for_each(|c| {
                let commits = self.rng.bool();
                self.deliver(c, commits)
            }),
            _ => {
                for input in self.config.sources.keys() {
                    self.inputs[*input].lock().len += self.rng.usize(..6);
                }
                (0..self.rng.usize(1..4)).try_for_each(|_| self.read())
            }
        }
    }

    /// Brings every channel and source back, and has all events delivered.
    fn finish(&mut self) {
        if self.running.is_some() {
            self.stop().unwrap();
        }
        let mut config = self.config.clone();
        for c in 0..CHANNELS {
            (config.channels.entry(c)).or_insert((Some(format!("/data/{c}-last")), 40));
        }
        for input in 0..INPUTS {
            config.sources.entry(input).or_insert((0, vec![input]));
        }
        self.start(config).unwrap();
        let mut quiet_rounds = 0;
        while quiet_rounds < 3 {
            let seen = self.seen.len();
            self.read().unwrap();
            (0..CHANNELS).for_each(|c| self.deliver(c, true).unwrap());
            let mut open = self.running.as_ref().unwrap().agent.channels.open.iter();
            let mut inputs = self.inputs.iter().map(|it| it.lock());
            let is_quiet = open
                .all(|it| it.whole.stats().events == 0 && it.predecessors.is_empty())
                && inputs.all(|it| it.events.len() == it.len)
                && seen == self.seen.len();
            quiet_rounds = if is_quiet { quiet_rounds + 1 } else { 0 };
        }
        for (index, input) in self.inputs.iter().enumerate() {
            for (offset, fate) in input.lock().events.iter().enumerate() {
                let least = match fate {
                    _ if index == SOCKET && !fate.is_acknowledged => 0,
                    Fate {
                        may_repeat: true, ..
                    } => 1,
                    _ => fate.copies,
                };
                let is_repeated = fate.delivered > fate.copies && !fate.may_repeat;
                assert!(
                    fate.delivered >= least,
                    "{index} {offset} is lost: {fate:?}"
                );
                assert!(!is_repeated, "{index} {offset} is repeated: {fate:?}");
            }
        }
    }
}

#[test]
fn no_change_stop_or_crash_loses_or_repeats_an_event() {
    explore(100, |rng| {
        let disk = SimDisk::new(rng.u64(..));
        disk.shared()
            .create_dirs("/data".as_ref(), Access::Umask)
            .unwrap();
        disk.write_file("/file", b"").unwrap();
        let reader = pick(rng, ["default", "named"]);
        let mut world = World {
            has_memory: rng.bool(),
            shares_dirs: rng.bool(),
            rng,
            disk,
            config: Config {
                reader,
                ..Config::default()
            },
            running: None,
            inputs: Default::default(),
            seen: HashSet::new(),
            last_delivered: HashMap::new(),
        };
        for _ in 0..STEPS {
            let result = world.step();
            world.disk.heal();
            match world.disk.is_running() {
                true => result.unwrap(),
                false => world.crash(),
            }
        }
        world.finish();
    });
}
