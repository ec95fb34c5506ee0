//! Putting dead letters and unrouted events back where they left off.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Context;

use super::Routing;
use super::dead_letters::{
    BY_INTERCEPTOR, EXPLANATIONS, ORIGIN_HEADER, Passed, UNROUTED, oversized,
};
use super::routing::remove_rejected;
use super::selector::{Basis, Unrouted};
use crate::channel::{Channel, Seq, SeqSet};
use crate::event::{EventBatch, EventRef};

/// Where the events that one component set aside go on.
enum Way {
    /// With the one reader that is to get them.
    Channel(usize, Option<String>),
    /// With the places of the source's channels among the targets.
    Source(Routing, Vec<usize>),
}

/// A channel that a replay puts into, in this process or in another.
pub trait ReplayTarget: Send {
    /// Whether its events outlast its process.
    fn is_durable(&self) -> bool;

    /// Its largest event.
    fn max_event_bytes(&self) -> usize;

    /// The committed value of a cursor.
    fn cursor(&mut self, name: &str) -> anyhow::Result<Option<Vec<u8>>>;

    /// Puts `events` even if it is full, for one `reader` or for all, and with them sets or removes a
    /// cursor. Returns once a crash cannot lose them.
    fn store(
        &mut self,
        events: EventBatch,
        reader: Option<&str>,
        cursor: (String, Option<Vec<u8>>),
    ) -> anyhow::Result<()>;
}

impl ReplayTarget for Channel {
    fn is_durable(&self) -> bool {
        Self::is_durable(self)
    }

    fn max_event_bytes(&self) -> usize {
        self.limits().max_event_bytes
    }

    fn cursor(&mut self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(Self::cursor(self, name)?)
    }

    fn store(
        &mut self,
        events: EventBatch,
        reader: Option<&str>,
        cursor: (String, Option<Vec<u8>>),
    ) -> anyhow::Result<()> {
        Ok(store(self, Arc::new(events), reader, cursor)?)
    }
}

/// [`ReplayTarget::store`], in the process that holds the channel.
pub(crate) fn store(
    channel: &Channel,
    events: Arc<EventBatch>,
    reader: Option<&str>,
    (cursor, value): (String, Option<Vec<u8>>),
) -> crate::Result<()> {
    let (mut put, has_events) = (channel.put()?, !events.is_empty());
    put.allow_any_number();
    put.ignore_capacity();
    put.only_for(reader);
    put.put_batch(events)?;
    match value {
        Some(value) => put.set_cursor(cursor, value)?,
        None => put.remove_cursor(cursor)?,
    }
    let ticket = put.submit()?;
    ticket.wait()?;
    match has_events {
        true => ticket.secured().wait(),
        false => Ok(()),
    }
}

struct Target {
    name: String,
    channel: Box<dyn ReplayTarget>,
    has_sink: bool,
    /// The events that it has been given, by their numbers in the channel that they come from.
    has: SeqSet,
    /// With their numbers, by the one reader that they are for.
    unsent: BTreeMap<Option<String>, (EventBatch, SeqSet)>,
}

/// Copies events from one channel into others, exactly once.
///
/// Each put records in a cursor which events the target has. The caller then removes them from
/// their old channel, and only after that [ends](Replay::end) the replay, so one that is cut short
/// is finished by the next.
pub struct Replay {
    targets: Vec<Target>,
    /// By origin. `None` if all events go into the only target.
    ways: Option<HashMap<String, Way>>,
    cursor: String,
}

impl Replay {
    /// Into one channel, for the events that have no interceptor ahead that may mask anything.
    pub fn into_channel(channel: impl ReplayTarget + 'static) -> Self {
        let mut replay = Self::among([(String::new(), channel)]);
        replay.ways = None;
        replay
    }

    /// Into an agent's channels, given with their names.
    pub(crate) fn among<T: ReplayTarget + 'static>(
        channels: impl IntoIterator<Item = (String, T)>,
    ) -> Self {
        let target = |(name, channel): (_, T)| Target {
            name,
            channel: Box::new(channel),
            has_sink: false,
            has: SeqSet::default(),
            unsent: BTreeMap::new(),
        };
        let targets: Vec<_> = channels.into_iter().map(target).collect();
        let way =
            |(index, it): (_, &Target)| (format!("channel {}", it.name), Way::Channel(index, None));
        Self {
            ways: Some(targets.iter().enumerate().map(way).collect()),
            targets,
            cursor: String::new(),
        }
    }

    pub(crate) fn add_source(&mut self, name: &str, routing: Routing, channels: &[String]) {
        if let Some(places) = channels.iter().map(|it| self.place(it)).collect() {
            let ways = self.ways.get_or_insert_default();
            ways.insert(format!("source {name}"), Way::Source(routing, places));
        }
    }

    pub(crate) fn add_sink(&mut self, name: &str, channel: &str, reader: &str) {
        if let Some(place) = self.place(channel) {
            self.targets[place].has_sink = true;
            let ways = self.ways.get_or_insert_default();
            ways.insert(
                format!("sink {name}"),
                Way::Channel(place, Some(reader.into())),
            );
        }
    }

    fn place(&self, channel: &str) -> Option<usize> {
        self.targets.iter().position(|it| it.name == channel)
    }

    /// Begins on the channel with the id `from`. Returns the events that an earlier replay has put
    /// in some channel, which must be [sent](Replay::send) again.
    pub fn begin(&mut self, from: impl std::fmt::Display) -> anyhow::Result<SeqSet> {
        self.cursor = format!("replay/{from}");
        let mut begun = SeqSet::default();
        for target in &mut self.targets {
            if let Some(stored) = target.channel.cursor(&self.cursor)? {
                // Stored with bincode's defaults, unlike the library's records.
                target.has = bincode::deserialize(&stored)?;
                begun.extend(target.has.iter());
            }
        }
        Ok(begun)
    }

    /// The most ranges in any cursor.
    pub fn ranges(&self) -> usize {
        self.targets
            .iter()
            .map(|it| it.has.ranges())
            .max()
            .unwrap_or(0)
    }

    /// Sends `events`, whose numbers are `seqs`, and returns once a crash cannot lose them. Gives
    /// the reason for each that must stay where it is.
    pub fn send(
        &mut self,
        events: &EventBatch,
        seqs: &[Seq],
    ) -> anyhow::Result<BTreeMap<Seq, String>> {
        let mut left = BTreeMap::new();
        let events: Vec<_> = seqs.iter().copied().zip(events.iter()).collect();
        let is_alike = |(_, a): &(_, EventRef), (_, b): &(_, EventRef)| {
            a.headers.get(ORIGIN_HEADER) == b.headers.get(ORIGIN_HEADER)
                && Passed::of(a.headers) == Passed::of(b.headers)
        };
        for alike in events.chunk_by(is_alike) {
            self.route(alike, &mut left);
        }
        for target in &mut self.targets {
            for (reader, (events, seqs)) in std::mem::take(&mut target.unsent) {
                target.has.extend(seqs.iter());
                let cursor = (self.cursor.clone(), Some(bincode::serialize(&target.has)?));
                let stored = target.channel.store(events, reader.as_deref(), cursor);
                stored.with_context(|| match &*target.name {
                    "" => "the events cannot be stored".into(),
                    name => format!("channel {name} has not secured the events"),
                })?;
            }
        }
        Ok(left)
    }

    /// Shares out events that were set aside at the same place.
    fn route(&mut self, events: &[(Seq, EventRef<'_>)], left: &mut BTreeMap<Seq, String>) {
        let Self { targets, ways, .. } = self;
        let headers = events[0].1.headers;
        let (origin, passed) = (headers.get(ORIGIN_HEADER), Passed::of(headers));
        let mut batch = EventBatch::new();
        batch.extend(events.iter().map(|(_, event)| *event));
        batch.edit_headers(|headers| headers.retain(|name| !EXPLANATIONS.contains(&name)));
        let way = match (ways, origin) {
            (None, Some(origin))
                if origin.starts_with("source ") && !passed.has_no_mask_ahead() =>
            {
                Err(format!(
                    "it may not have passed an interceptor of {origin} that masks or removes data; \
                     replay it with `-f CONFIGURATION` in place of `--into`"
                ))
            }
            (None, _) => Ok(&mut Way::Channel(0, None)),
            (Some(ways), origin) => ways.get_mut(origin.unwrap_or_default()).ok_or_else(|| {
                let origin = origin.unwrap_or("its origin");
                format!("the configuration does not have {origin}")
            }),
        };
        let reader = match &way {
            Ok(Way::Channel(_, reader)) => reader.clone(),
            _ => None,
        };
        let routes: Vec<Result<Vec<usize>, String>> = match way {
            // An earlier replay may have judged otherwise.
            Err(reason) => (events.iter())
                .map(|(seq, _)| match &targets[..] {
                    [only] if only.has.contains(*seq) => Ok(Vec::new()),
                    _ => Err(reason.clone()),
                })
                .collect(),
            Ok(Way::Channel(place, _)) => vec![Ok(vec![*place]); batch.len()],
            Ok(Way::Source(routing, places)) => {
                // Chance would send it to a second channel.
                if routing.selector.basis() == Basis::Chance {
                    let mut seqs = events.iter().map(|(seq, _)| *seq);
                    let is_new = |seq| places.iter().all(|&it| !targets[it].has.contains(seq));
                    batch.retain(|_| seqs.next().is_some_and(is_new));
                }
                for (origin, reason) in routing.resume(&mut batch, passed) {
                    left.insert(events[origin].0, reason);
                }
                routing.places_of(&batch, places)
            }
        };
        for ((index, event), route) in batch.iter().enumerate().zip(routes) {
            let seq = events[batch.origin(index)].0;
            let admit = |places: Vec<usize>| {
                let refusal = places.iter().find_map(|&it| targets[it].refusal(event));
                refusal.map_or(Ok(places), Err)
            };
            match route.and_then(admit) {
                Ok(places) => places
                    .into_iter()
                    .for_each(|it| targets[it].give(seq, event, &reader)),
                Err(reason) => drop(left.insert(seq, reason)),
            }
        }
    }

    /// Removes the cursors. The events must have left their old channel.
    pub fn end(&mut self) -> anyhow::Result<()> {
        for target in self.targets.iter_mut().filter(|it| !it.has.is_empty()) {
            (target.channel).store(EventBatch::new(), None, (self.cursor.clone(), None))?;
        }
        Ok(())
    }
}

impl Target {
    fn refusal(&self, event: EventRef<'_>) -> Option<String> {
        if !self.channel.is_durable() && !self.has_sink {
            return Some(format!(
                "channel {} is in memory, and has no sink",
                self.name
            ));
        }
        oversized(event, self.channel.max_event_bytes())
    }

    fn give(&mut self, seq: Seq, event: EventRef<'_>, reader: &Option<String>) {
        if !self.has.contains(seq) {
            let (events, seqs) = self.unsent.entry(reader.clone()).or_default();
            if !seqs.contains(seq) {
                seqs.insert(seq..seq + 1);
                events.push(event);
            }
        }
    }
}

impl Routing {
    /// Runs the interceptors that the events have not passed. Removes those that are rejected, and
    /// returns their origins in the batch, with the reasons.
    fn resume(&mut self, batch: &mut EventBatch, passed: Passed<'_>) -> Vec<(usize, String)> {
        let names = Vec::from_iter(self.interceptors.iter().map(|(name, _)| name.clone()));
        let mut rejected = Vec::new();
        for (name, interceptor) in &mut self.interceptors {
            if !passed.includes(name, &names) {
                let mut rejections = Vec::new();
                interceptor.intercept(batch, &mut rejections);
                remove_rejected(batch, rejections, |origin, _, reason| {
                    rejected.push((origin, format!("{BY_INTERCEPTOR}{name}: {reason}")));
                });
            }
        }
        rejected
    }

    /// For each event, which of `places` its channels have.
    fn places_of(
        &mut self,
        batch: &EventBatch,
        places: &[usize],
    ) -> Vec<Result<Vec<usize>, String>> {
        let mut chosen = Vec::new();
        self.selector.select(batch, &mut chosen);
        let places_on = |route: usize| {
            let route = &self.selector.routes()[route];
            let channels = route.required.iter().chain(&route.optional);
            match Vec::from_iter(channels.map(|&it| places[it])) {
                none if none.is_empty() && route.unrouted == Unrouted::Keep => Err(UNROUTED.into()),
                places => Ok(places),
            }
        };
        chosen.into_iter().map(places_on).collect()
    }
}
