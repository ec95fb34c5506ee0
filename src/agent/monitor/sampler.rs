//! Following an agent over time: its rates, its recent history and its health.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use super::health::{self, Judge};
use super::leftovers::{self, Leftovers};
use super::probe::{self, Probe};
use crate::agent::Observer;
use crate::agent::metrics::{
    Audience, ComponentSample, Kind, Overview, Phase, Sample, Totals, conceal,
};

/// The time between two points of the history. The page assumes it.
pub(super) const TICK: Duration = Duration::from_secs(2);
/// Five minutes.
const POINTS: usize = 150;
/// A rate is the mean over this many ticks, so that batches do not make it flicker.
const RATE_TICKS: usize = 5;

pub(super) struct Sampler {
    observer: Observer,
    tracks: HashMap<(Kind, String), Track>,
    leftovers: Leftovers,
    totals: Totals,
    has_been_ready: bool,
}

/// One component's past.
#[derive(Default)]
struct Track {
    probe: Probe,
    judge: Judge,
    /// Its totals when they were last looked at. A reload that changes its type resets them.
    last_totals: [u64; 2],
    /// The same, never reset.
    totals: [u64; 2],
    /// Those at the latest ticks.
    recent: VecDeque<(Instant, [u64; 2])>,
    rates: [f64; 2],
    history: Vec<f64>,
}

impl Sampler {
    pub fn new(observer: Observer) -> Self {
        Self {
            observer,
            tracks: HashMap::new(),
            leftovers: Leftovers::default(),
            totals: Totals::default(),
            has_been_ready: false,
        }
    }

    /// Adds a point to the history.
    pub fn tick(&mut self) {
        let mut point = [0.0; 3];
        for ComponentSample { state, channel, .. } in self.look(false).components {
            let Some(track) = self.tracks.get_mut(&(state.kind, state.name)) else {
                continue;
            };
            let [rate_in, rate_out] = track.update_rates(Instant::now());
            let value = channel.map_or(rate_in + rate_out, |it| it.stats.events as f64);
            push_point(&mut track.history, value);
            let columns = [Kind::Source, Kind::Channel, Kind::Sink];
            if let Some(column) = columns.iter().position(|it| *it == state.kind) {
                point[column] += value;
            }
        }
        push_point(&mut self.totals.history, point);
    }

    /// The agent as it is now, within a second whatever its disks do.
    pub fn read(&mut self) -> Sample {
        let mut sample = self.look(true);
        sample.agent = conceal(&sample.agent);
        for component in &mut sample.components {
            let state = &mut component.state;
            if let Some(track) = self.tracks.get(&(state.kind, state.name.clone())) {
                (component.rates, component.history) = (track.rates, track.history.clone());
            }
            let names = state.channels.iter_mut().chain(&mut state.reader);
            let names = names.chain([&mut state.name]);
            names.for_each(|name| *name = conceal(name));
        }
        sample
    }

    /// What `penstock status` gets, which may have paths.
    pub fn overview_for_owner(&mut self) -> Overview {
        let mut overview = Overview::of(&self.read(), Audience::Owner);
        leftovers::add_location(&mut overview, &self.observer.leftovers());
        overview
    }

    fn look(&mut self, wants_details: bool) -> Sample {
        let (snapshot, leftovers) = (self.observer.snapshot(), self.observer.leftovers());
        // The tracks of components that a reload has removed end here.
        let mut earlier = std::mem::take(&mut self.tracks);
        let (mut tracks, mut jobs) = (Vec::new(), VecDeque::new());
        for state in &snapshot.components {
            let key = (state.kind, state.name.clone());
            let mut track = earlier.remove(&key).unwrap_or_default();
            if let Some(channel) = &state.channel {
                track.probe.is_of_reader = state.kind == Kind::Reader;
                track.probe.add_jobs(channel, wants_details, &mut jobs);
            }
            tracks.push((key, track));
        }
        if wants_details {
            jobs.extend(self.leftovers.fetch(&leftovers));
        }
        probe::run(jobs);

        let mut components = Vec::new();
        for (mut state, (_, track)) in snapshot.components.into_iter().zip(&mut tracks) {
            let channel = state.channel.take().and_then(|it| track.probe.sample(&it));
            let mut component = ComponentSample::new(state, channel);
            let [more_in, more_out] = track.count(component.totals);
            if component.channel.is_none() {
                self.totals.accepted += more_in;
                self.totals.delivered += more_out;
            }
            if !snapshot.is_ready {
                track.judge.excuse();
            }
            (track.judge).judge(&mut component, track.probe.silence(), Instant::now());
            components.push(component);
        }
        let judges: Vec<_> = tracks.iter().map(|(_, track)| &track.judge).collect();
        health::judge_together(&mut components, &judges);
        self.tracks.extend(tracks);
        components.extend(self.leftovers.samples(&leftovers, snapshot.started_at));
        self.has_been_ready |= snapshot.is_ready;
        Sample {
            agent: snapshot.agent,
            started_at: snapshot.started_at,
            taken_at: SystemTime::now(),
            phase: match (snapshot.is_ready, self.has_been_ready) {
                (true, _) => Phase::Running,
                (false, false) => Phase::Starting,
                (false, true) => Phase::Stopping,
            },
            reload_error: snapshot.reload_error,
            components,
            totals: self.totals.clone(),
        }
    }
}

impl Track {
    /// Gives the events that have come in, and gone out, since the last call.
    fn count(&mut self, totals: [u64; 2]) -> [u64; 2] {
        let before = std::mem::replace(&mut self.last_totals, totals);
        [0, 1].map(|way| {
            let more = totals[way].checked_sub(before[way]).unwrap_or(totals[way]);
            self.totals[way] += more;
            more
        })
    }

    fn update_rates(&mut self, now: Instant) -> [f64; 2] {
        if self.recent.is_empty() {
            self.recent
                .push_back((now.checked_sub(TICK).unwrap_or(now), [0; 2]));
        }
        let (since, before) = self.recent[0];
        self.recent.push_back((now, self.totals));
        if self.recent.len() > RATE_TICKS {
            self.recent.pop_front();
        }
        let seconds = (now - since).max(TICK).as_secs_f64();
        let rate = |way: usize| (self.totals[way] - before[way]) as f64 / seconds;
        self.rates = [0, 1].map(|way| (rate(way) * 10.0).round() / 10.0);
        self.rates
    }
}

fn push_point<T>(history: &mut Vec<T>, point: T) {
    if history.len() == POINTS {
        history.remove(0);
    }
    history.push(point);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_steady_although_events_come_in_batches() {
        let (mut track, start) = (Track::default(), Instant::now());
        for tick in 1..30 {
            track.count([u64::from(tick * 2 / 5 * 50), 0]);
            let [rate, _] = track.update_rates(start + TICK * tick);
            assert!(tick < 5 || rate == 10.0, "{rate} at tick {tick}");
        }
    }
}
