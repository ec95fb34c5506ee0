//! Following an agent over time: rates, recent history, and what is stuck.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use super::leftovers::{self, Leftovers};
use super::probe::{self, Probe};
use crate::agent::Observer;
use crate::agent::metrics::{
    Audience, ComponentReading, Health, Kind, Overview, Phase, Reading, Trouble,
};
use crate::config::{Secrecy, redact};

/// The time between two points of the history. The page assumes it.
pub(super) const TICK: Duration = Duration::from_secs(2);
/// Five minutes.
const POINTS: usize = 150;
/// What has work and makes no progress for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Sampler {
    observer: Observer,
    tracks: HashMap<(Kind, String), Track>,
    leftovers: Leftovers,
    last_tick: Instant,
    has_been_ready: bool,
}

/// One component's past.
struct Track {
    probe: Probe,
    totals_at_tick: [u64; 2],
    rates: [f64; 2],
    history: VecDeque<f64>,
    /// The events that it has committed, and the most that sinks have held since.
    progress: (u64, u64),
    progressed_at: Instant,
}

impl Sampler {
    pub fn new(observer: Observer) -> Self {
        Self {
            observer,
            tracks: HashMap::new(),
            leftovers: Leftovers::default(),
            last_tick: Instant::now(),
            has_been_ready: false,
        }
    }

    /// Adds a point to the history.
    pub fn tick(&mut self) {
        let reading = self.look(false);
        let elapsed = std::mem::replace(&mut self.last_tick, Instant::now()).elapsed();
        for component in reading.components {
            let (totals, state) = (component.totals(), component.state);
            let backlog = component.channel.map(|channel| channel.stats.events);
            if let Some(track) = self.tracks.get_mut(&(state.kind, state.name)) {
                track.add_point(totals, backlog, elapsed);
            }
        }
    }

    /// The agent as it is now, within a second whatever its disks do.
    pub fn read(&mut self) -> Reading {
        let mut reading = self.look(true);
        let conceal = |name: &mut String| *name = redact(name, Secrecy::Certain).into_owned();
        conceal(&mut reading.agent);
        for component in &mut reading.components {
            let state = &mut component.state;
            if let Some(track) = self.tracks.get(&(state.kind, state.name.clone())) {
                component.rates = track.rates;
                component.history = track.history.iter().copied().collect();
            }
            conceal(&mut state.name);
            state.channels.iter_mut().for_each(conceal);
        }
        reading
    }

    /// What `penstock status` gets, which may have paths.
    pub fn overview_for_owner(&mut self) -> Overview {
        let mut overview = Overview::of(&self.read(), Audience::Owner);
        leftovers::add_whereabouts(&mut overview, &self.observer.leftovers());
        overview
    }

    fn look(&mut self, wants_details: bool) -> Reading {
        let snapshot = self.observer.snapshot();
        // The tracks of components that a reload has removed end here.
        let mut earlier = std::mem::take(&mut self.tracks);
        let (mut tracked, mut errands) = (Vec::new(), VecDeque::new());
        for state in snapshot.components {
            let key = (state.kind, state.name.clone());
            let track = earlier.remove(&key).unwrap_or_else(Track::new);
            if let Some(channel) = &state.channel {
                if let Some(errand) = track.probe.fetch_figures(channel) {
                    errands.push_front(errand);
                }
                errands.extend(track.probe.check_files(channel));
                if wants_details {
                    errands.extend(track.probe.fetch_details(channel));
                }
            }
            tracked.push((key, state, track));
        }
        let unattended = self.observer.leftovers();
        if wants_details {
            errands.extend(self.leftovers.fetch(&unattended));
        }
        probe::run(errands);

        let mut components = Vec::new();
        for (key, mut state, mut track) in tracked {
            let channel = state.channel.take();
            let mut component = ComponentReading {
                channel: channel.and_then(|channel| track.probe.reading(&channel)),
                named: state.counters.values(),
                state,
                trouble: None,
                rates: [0.0; 2],
                history: Vec::new(),
            };
            component.trouble = track.trouble(&component, snapshot.is_ready);
            components.push(component);
            self.tracks.insert(key, track);
        }
        weigh_sinks(&mut components);
        components.extend(self.leftovers.readings(&unattended, snapshot.started_at));
        self.has_been_ready |= snapshot.is_ready;
        Reading {
            agent: snapshot.agent,
            started_at: snapshot.started_at,
            read_at: SystemTime::now(),
            phase: match (snapshot.is_ready, self.has_been_ready) {
                (true, _) => Phase::Running,
                (false, false) => Phase::Starting,
                (false, true) => Phase::Stopping,
            },
            reload_error: snapshot.reload_error,
            components,
        }
    }
}

impl Track {
    fn new() -> Self {
        Self {
            probe: Probe::default(),
            totals_at_tick: [0; 2],
            rates: [0.0; 2],
            history: VecDeque::with_capacity(POINTS),
            progress: (0, 0),
            progressed_at: Instant::now(),
        }
    }

    fn add_point(&mut self, totals: [u64; 2], backlog: Option<u64>, elapsed: Duration) {
        let before = std::mem::replace(&mut self.totals_at_tick, totals);
        self.rates = [0, 1].map(|way| {
            // A component that a reload has replaced counts from zero again.
            let events = totals[way].checked_sub(before[way]).unwrap_or(totals[way]);
            (events as f64 / elapsed.max(TICK / 2).as_secs_f64() * 10.0).round() / 10.0
        });
        if self.history.len() == POINTS {
            self.history.pop_front();
        }
        let rate = self.rates[0] + self.rates[1];
        (self.history).push_back(backlog.map_or(rate, |events| events as f64));
    }

    /// What the component shows by itself.
    fn trouble(&mut self, component: &ComponentReading, is_ready: bool) -> Option<Trouble> {
        let [events_in, events_out] = component.totals();
        let (waits_for, committed, held) = match &component.channel {
            // A sink may hold events for long, as one does that uploads whole files.
            Some(channel) => {
                let held = channel.usage.dequeued() - channel.usage.submitted;
                let has_more = channel.stats.events > held;
                (has_more.then_some(Trouble::NotDrained), events_out, held)
            }
            None => {
                let is_blocked = component.state.health == Health::Blocked;
                (is_blocked.then_some(Trouble::NoRoom), events_in, 0)
            }
        };
        let has_moved = committed != self.progress.0 || held > self.progress.1;
        if waits_for.is_none() || has_moved || !is_ready {
            (self.progress, self.progressed_at) = ((committed, held), Instant::now());
        }
        if self.probe.silence() >= STUCK_AFTER {
            Some(Trouble::Unresponsive)
        } else if component.health() == Health::Failing {
            Some(Trouble::Failing)
        } else {
            waits_for.filter(|_| self.progressed_at.elapsed() >= STUCK_AFTER)
        }
    }
}

/// A channel is stuck at once if all its sinks fail, and never for want of a sink. If it is stuck
/// and they do not fail, they hang.
fn weigh_sinks(components: &mut [ComponentReading]) {
    let mut sinks = HashMap::<_, Vec<_>>::new();
    for (index, component) in components.iter().enumerate() {
        if let (Kind::Sink, [channel]) = (component.state.kind, &component.state.channels[..]) {
            sinks.entry(channel.clone()).or_default().push(index);
        }
    }
    for index in 0..components.len() {
        let component = &components[index];
        let (Some(channel), None | Some(Trouble::NotDrained)) =
            (&component.channel, component.trouble)
        else {
            continue;
        };
        let sinks = sinks.get(&component.state.name);
        let Some(sinks) = sinks.filter(|_| component.state.kind == Kind::Channel) else {
            components[index].trouble = None;
            continue;
        };
        let fails = |&sink: &usize| components[sink].trouble.is_some();
        if component.trouble.is_some() || channel.stats.events > 0 && sinks.iter().all(fails) {
            components[index].trouble = Some(Trouble::NotDrained);
            for &sink in sinks {
                components[sink].trouble.get_or_insert(Trouble::NotTaking);
            }
        }
    }
}
