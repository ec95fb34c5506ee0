//! Channels chosen by the value of a header.

use std::collections::BTreeMap;

use super::{Basis, Build, Route, Selector, Unrouted, resolve};
use crate::config::{Component, Family, Key, Settings, key, keys};
use crate::event::EventBatch;

keys! {
    KEYS;
    /// The header whose value chooses the channels.
    HEADER: String = key("header").default("flume.selector.header");
    /// The channels for events with exactly this value.
    MAPPING: Family<Vec<String>> = key("mapping.<VALUE>");
    /// Further channels for this value, which miss events while they are full or failing.
    OPTIONAL: Family<Vec<String>> = key("optional.<VALUE>");
    /// The channels for events without a mapping. If the key is absent they are kept as unrouted
    /// events; if it is there but empty they are only counted.
    DEFAULT: Option<Vec<String>> = key("default");
}

pub(super) const MULTIPLEXING: Component<Build> = Component {
    alias: "multiplexing",
    classes: &["org.apache.flume.channel.MultiplexingChannelSelector"],
    help: "Chooses each event's channels by the value of a header.",
    keys: &[KEYS],
    configure: |_| Some(build),
};

struct Multiplexing {
    header: String,
    /// Sorted.
    values: Vec<String>,
    /// One for each value, then the default.
    routes: Vec<Route>,
}

fn build(settings: &Settings, channels: &[String]) -> Option<Box<dyn Selector>> {
    let default = Route {
        required: resolve(
            settings,
            DEFAULT,
            &settings.get(DEFAULT).unwrap_or_default(),
            channels,
        ),
        optional: Vec::new(),
        unrouted: if settings.is_blank(DEFAULT) {
            Unrouted::Drop
        } else {
            Unrouted::Keep
        },
    };
    let members = |family: Key<Family<Vec<String>>>| {
        settings
            .members(family)
            .into_iter()
            .map(move |(value, names)| {
                let indexes = resolve(settings, family.at(&value), &names, channels);
                (value, indexes)
            })
    };
    let mut routes = BTreeMap::new();
    for (value, required) in members(MAPPING) {
        routes.insert(
            value,
            Route {
                required,
                ..Route::default()
            },
        );
    }
    for (value, mut optional) in members(OPTIONAL) {
        let route = routes.entry(value).or_insert_with(|| default.clone());
        optional.retain(|channel| !route.required.contains(channel));
        route.optional = optional;
    }
    let (values, mut routes): (Vec<_>, Vec<_>) = routes.into_iter().unzip();
    routes.push(default);
    Some(Box::new(Multiplexing {
        header: settings.get(HEADER),
        values,
        routes,
    }))
}

impl Selector for Multiplexing {
    fn routes(&self) -> &[Route] {
        &self.routes
    }

    fn select(&mut self, batch: &EventBatch, chosen: &mut Vec<usize>) {
        let mapped = |value: &[u8]| {
            // Values are short, so this beats a call to `memcmp`.
            self.values
                .binary_search_by(|known| known.as_bytes().iter().cmp(value))
                .ok()
        };
        chosen.extend(batch.iter().map(|event| {
            event
                .headers
                .get_bytes(&self.header)
                .and_then(mapped)
                .unwrap_or(self.values.len())
        }));
    }

    fn basis(&self) -> Basis<'_> {
        Basis::Header(&self.header)
    }
}
