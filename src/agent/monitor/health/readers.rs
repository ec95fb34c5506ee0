//! Warnings about the readers that fill their channel.

use super::{Judge, NO_ROOM, users};
use crate::agent::metrics::{ComponentSample, Health, Kind, Level};

/// A reader is far behind from this share of the capacity on, if another has less than half as much.
const FAR_BEHIND: f64 = 0.8;
/// A source may wait for a channel that is not quite full, since its batch does not fit.
const MAY_BLOCK: f64 = 0.5;

fn fill(it: &ComponentSample) -> f64 {
    it.channel.as_ref().map_or(0.0, |it| it.fill())
}

pub(super) fn warn(components: &mut [ComponentSample], judges: &[&Judge]) {
    for channel in 0..components.len() {
        let readers = users(components, &components[channel], Kind::Reader);
        let fills = || readers.iter().map(|&at| fill(&components[at]));
        let (least, most) = (fills().fold(1.0, f64::min), fills().fold(0.0, f64::max));
        let is_waiting = |at: usize| {
            components[at].state.health == Health::Blocked || components[at].fault == Some(NO_ROOM)
        };
        let sources = users(components, &components[channel], Kind::Source);
        let is_full = most >= 1.0 || most >= MAY_BLOCK && sources.into_iter().any(is_waiting);
        let mut culprits = Vec::new();
        for &at in &readers {
            let has_sink = !users(components, &components[at], Kind::Sink).is_empty();
            let (own, reader) = (fill(&components[at]), &mut components[at]);
            let has_events = reader
                .channel
                .as_ref()
                .is_some_and(|it| it.stats.events > 0);
            let is_behind = least < own / 2.0;
            // `penstock take` may be serving it.
            if !has_sink && has_events && !judges[at].is_draining {
                reader.warnings.push(
                    "has no sink, so its events will fill the channel: give it one, or run `penstock remove-reader`".into(),
                );
            } else if is_behind && own >= FAR_BEHIND && !is_full {
                (reader.warnings).push(
                    "is far behind, and will hold up the others once the channel is full".into(),
                );
            }
            if is_full && own == most && (is_behind || reader.level() != Level::Green) {
                culprits.extend(reader.state.reader.clone());
            }
        }
        let who = match culprits.len() {
            0 => continue,
            1 => "its reader",
            _ => "its readers",
        };
        let names = culprits.join(", ");
        (components[channel].warnings).push(format!("is full, and waits for {who} {names}"));
    }
}
