//! Running a batch through a source's interceptors and selector.

use std::sync::Arc;

use super::dead_letters::{self, BY_INTERCEPTOR, Stage, UNROUTED};
use super::interceptor::{Interceptor, Rejection, Repeatability};
use super::selector::{Basis, Selector, Unrouted};
use super::tap::Tap;
use super::trace::{Fate, Trace, Tracer};
use super::{Destinations, annotate, time_header};
use crate::event::{EventBatch, EventRef, HeaderMap};

/// A source's interceptors and selector.
pub struct Routing {
    /// The interceptors in the order they run, each with its name.
    pub interceptors: Vec<(String, Box<dyn Interceptor>)>,
    /// The selector.
    pub selector: Box<dyn Selector>,
    /// Changes whenever the configuration could send some event elsewhere.
    pub fingerprint: u64,
}

impl Routing {
    /// Whether a replayed event is sure to go where it went the first time.
    pub(super) fn is_repeatable(&self) -> bool {
        let basis = self.selector.basis();
        let is_harmless =
            |(_, interceptor): &(_, Box<dyn Interceptor>)| match interceptor.repeatability() {
                Repeatability::Always => true,
                Repeatability::ExceptHeader(name) => basis != Basis::Header(name),
                Repeatability::Never => false,
            };
        basis != Basis::Chance && self.interceptors.iter().all(is_harmless)
    }
}

/// The events of one batch for one target.
pub(super) struct Share {
    pub target: usize,
    /// `None` in a put that only carries cursors.
    pub events: Option<Arc<EventBatch>>,
    pub required: bool,
}

/// What became of a batch.
#[derive(Default)]
pub(super) struct Split {
    pub shares: Vec<Share>,
    pub filtered: u64,
    pub unrouted: u64,
    pub dead_letters: u64,
    /// How many of those each stage gave.
    rejected_by: Vec<(String, usize)>,
}

/// Splits batches among targets: the source's channels, then dead letters, then unrouted events.
pub(super) struct Router {
    routing: Routing,
    origin: String,
    /// Before each interceptor, and after the last.
    stages: Vec<Stage>,
    channels: Vec<String>,
    max_event_bytes: usize,
    pub tap: Tap,
    // Kept between batches only for their allocations.
    chosen: Vec<usize>,
    picked: Vec<Vec<usize>>,
}

/// A source's routing, for events that go nowhere.
pub struct DryRun(Router);

impl DryRun {
    pub(crate) fn new(
        source: &str,
        routing: Routing,
        channels: Vec<String>,
        max_event_bytes: usize,
    ) -> Self {
        Self(Router::among(source, routing, channels, max_event_bytes))
    }

    /// What would become of each event.
    pub fn trace(&mut self, batch: EventBatch) -> Vec<Trace> {
        let mut tracer = Tracer::new(&batch, batch.len(), usize::MAX);
        (self.0).split_traced(batch, Vec::new(), |_, _| false, &mut tracer);
        tracer.finish()
    }
}

impl Router {
    pub fn new(source: &str, routing: Routing, destinations: &Destinations) -> Self {
        let (names, channels): (_, Vec<_>) = destinations.channels.iter().cloned().unzip();
        let limit = channels.iter().map(|it| it.limits().max_event_bytes).min();
        Self::among(source, routing, names, limit.unwrap_or(0))
    }

    fn among(
        source: &str,
        routing: Routing,
        channels: Vec<String>,
        max_event_bytes: usize,
    ) -> Self {
        let stages = (0..=routing.interceptors.len()).map(|count| Stage::after(count, &routing));
        Self {
            stages: stages.collect(),
            routing,
            origin: format!("source {source}"),
            picked: vec![Vec::new(); channels.len()],
            channels,
            max_event_bytes,
            tap: Tap::default(),
            chosen: Vec::new(),
        }
    }

    /// The source, as messages name it.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// `wants(target, origin)` is false for an event, named by its index in `batch`, that the
    /// target holds already. The `unusable` events go straight to dead letters.
    pub fn split(
        &mut self,
        batch: EventBatch,
        unusable: Vec<Rejection>,
        wants: impl Fn(usize, usize) -> bool,
    ) -> Split {
        let mut tracer = self.tap.tracer(&batch);
        let split = self.split_traced(batch, unusable, wants, &mut tracer);
        for (by, count) in &split.rejected_by {
            // A reason may quote what a later interceptor would have masked, so none is logged.
            let source = &self.origin;
            tracing::warn!(
                topic = %format_args!("{source} {by}"),
                remedy = "`penstock dump` shows each reason, in the header `penstock.reason`",
                "{source}: {by}events moved to dead letters: {count}"
            );
        }
        self.tap.publish(tracer.finish());
        split
    }

    fn split_traced(
        &mut self,
        mut batch: EventBatch,
        unusable: Vec<Rejection>,
        wants: impl Fn(usize, usize) -> bool,
        tracer: &mut Tracer,
    ) -> Split {
        let (dead_target, unrouted_target) = (self.channels.len(), self.channels.len() + 1);
        let mut split = Split::default();
        let received = batch.len() as u64;
        let mut dead = SetAside::new(&self.origin);
        let mut reject = |batch: &mut EventBatch,
                          rejections: Vec<_>,
                          by: &str,
                          stage: &Stage,
                          tracer: &mut Tracer| {
            split.rejected_by.push((by.into(), rejections.len()));
            remove_rejected(batch, rejections, |origin, event, reason| {
                split.dead_letters += 1;
                let reason = format!("{by}{reason}");
                if wants(dead_target, origin) {
                    dead.add(event, &reason, stage);
                }
                tracer.end(origin, Fate::DeadLetter(reason));
            });
        };
        let last_stage = &self.stages[self.routing.interceptors.len()];
        if !unusable.is_empty() {
            reject(&mut batch, unusable, "", &self.stages[0], tracer);
        }
        for ((name, interceptor), stage) in self.routing.interceptors.iter_mut().zip(&self.stages) {
            let mut rejections = Vec::new();
            interceptor.intercept(&mut batch, &mut rejections);
            if !rejections.is_empty() {
                reject(
                    &mut batch,
                    rejections,
                    &format!("{BY_INTERCEPTOR}{name}: "),
                    stage,
                    tracer,
                );
            }
            tracer.note_interceptor(name, &batch);
        }
        if batch.size() > self.max_event_bytes {
            let oversized = oversized(&batch, self.max_event_bytes);
            if !oversized.is_empty() {
                reject(&mut batch, oversized, "", last_stage, tracer);
            }
        }
        split.filtered = received.saturating_sub(batch.len() as u64 + split.dead_letters);

        self.chosen.clear();
        self.routing.selector.select(&batch, &mut self.chosen);
        self.picked.iter_mut().for_each(Vec::clear);
        let mut required = vec![false; self.channels.len()];
        let mut unrouted = SetAside::new(&self.origin);
        let routes = self.routing.selector.routes();
        tracer.note_routes(self.chosen.iter().map(|it| &routes[*it]), &self.channels);
        let mut indexes = 0..0;
        for same_route in self.chosen.chunk_by(usize::eq) {
            let route = &routes[same_route[0]];
            indexes = indexes.end..indexes.end + same_route.len();
            let wanted_by = |target| {
                let (batch, wants) = (&batch, &wants);
                indexes
                    .clone()
                    .filter(move |&index| wants(target, batch.origin(index)))
            };
            for (targets, is_required) in [(&route.required, true), (&route.optional, false)] {
                for &target in targets {
                    let picked = &mut self.picked[target];
                    let has_any = |picked: &[usize]| picked.last() >= Some(&indexes.start);
                    if !has_any(picked) {
                        picked.extend(wanted_by(target));
                        required[target] |= is_required && has_any(picked);
                    }
                }
            }
            if route.required.is_empty() && route.optional.is_empty() {
                split.unrouted += indexes.len() as u64;
                let kept = wanted_by(unrouted_target).filter(|_| route.unrouted == Unrouted::Keep);
                for event in kept.filter_map(|index| batch.get(index)) {
                    unrouted.add(event, UNROUTED, last_stage);
                }
            }
        }

        split.shares = share_out(Arc::new(batch), &self.picked, &required);
        split.shares.extend(dead.into_share(dead_target, true));
        split
            .shares
            .extend(unrouted.into_share(unrouted_target, false));
        split
    }
}

/// Takes the rejected events out of `batch`, and gives each to `set_aside` with its origin there
/// and the reason.
pub(super) fn remove_rejected(
    batch: &mut EventBatch,
    mut rejections: Vec<Rejection>,
    mut set_aside: impl FnMut(usize, EventRef<'_>, &str),
) {
    rejections.sort_by_key(|rejection| rejection.index);
    let mut rejections = rejections.into_iter().peekable();
    let origins: Vec<_> = (0..batch.len()).map(|index| batch.origin(index)).collect();
    let mut places = origins.into_iter().enumerate();
    batch.retain(|event| {
        let (index, origin) = places.next().unwrap_or_default();
        let here = std::iter::from_fn(|| rejections.next_if(|next| next.index == index));
        let rejection = here.last();
        rejection
            .inspect(|it| set_aside(origin, event, &it.reason))
            .is_none()
    });
}

fn oversized(batch: &EventBatch, limit: usize) -> Vec<Rejection> {
    let reject = |(index, event)| {
        let reason = dead_letters::oversized(event, limit)?;
        Some(Rejection { index, reason })
    };
    batch.iter().enumerate().filter_map(reject).collect()
}

/// Copies as little as it can: targets that get the same events share one batch.
fn share_out(batch: Arc<EventBatch>, picked: &[Vec<usize>], required: &[bool]) -> Vec<Share> {
    let mut shares: Vec<Share> = Vec::new();
    for (target, indexes) in picked.iter().enumerate() {
        if indexes.is_empty() {
            continue;
        }
        let events = if indexes.len() == batch.len() {
            Some(Arc::clone(&batch))
        } else if let Some(twin) = shares.iter().find(|share| picked[share.target] == *indexes) {
            twin.events.clone()
        } else {
            let events = || indexes.iter().filter_map(|&index| batch.get(index));
            let body_bytes = events().map(|event| event.body.len()).sum();
            let mut part = EventBatch::with_capacity(indexes.len(), body_bytes);
            part.extend(events());
            Some(Arc::new(part))
        };
        shares.push(Share {
            target,
            events,
            required: required[target],
        });
    }
    shares
}

/// Collects events for a side channel.
struct SetAside<'a> {
    origin: &'a str,
    time: Option<String>,
    headers: HeaderMap,
    events: EventBatch,
}

impl<'a> SetAside<'a> {
    fn new(origin: &'a str) -> Self {
        Self {
            origin,
            time: None,
            headers: HeaderMap::new(),
            events: EventBatch::new(),
        }
    }

    fn add(&mut self, event: EventRef<'_>, reason: &str, stage: &Stage) {
        let time = self.time.get_or_insert_with(time_header);
        self.headers.assign(event.headers);
        annotate(&mut self.headers, reason, self.origin, time);
        stage.annotate(&mut self.headers);
        self.events.use_headers(self.headers.view());
        self.events.push_body(event.body);
    }

    fn into_share(self, target: usize, required: bool) -> Option<Share> {
        (!self.events.is_empty()).then(|| Share {
            target,
            events: Some(Arc::new(self.events)),
            required,
        })
    }
}
