//! Letting a renamed source go on from where it was under its old name.

use std::collections::HashMap;

use super::Legacy;
use crate::agent::transfer::await_put;
use crate::channel::Channel;
use crate::route::{Handover, StreamCursor, cursor_names};
use crate::source::{Departed, Source};

/// The sources that a new one may have been before.
#[derive(Clone, Default)]
pub(in crate::agent) struct Forerunners {
    departed: Departed,
    legacies: HashMap<String, Legacy>,
}

impl Forerunners {
    /// Any source but the `remaining`.
    pub fn new(remaining: Vec<String>, legacies: &HashMap<String, Legacy>) -> Self {
        let departed = Departed {
            remaining,
            ..Departed::default()
        };
        let mut legacies = legacies.clone();
        legacies.retain(|name, _| departed.include(name));
        Self { departed, legacies }
    }

    /// If `source` finds itself among them, moves that one's cursors to `name`, and gives what it
    /// has handed over.
    pub(super) fn succeed(
        &self,
        name: &str,
        source: &mut dyn Source,
        channels: &[(String, Channel)],
    ) -> anyhow::Result<Option<Handover>> {
        let (mut departed, mut stored) = (self.departed.clone(), Vec::new());
        for (former, legacy) in &self.legacies {
            let legacy = legacy.lock();
            let places = legacy.iter().flat_map(Handover::places);
            (departed.places).extend(places.map(|place| (former.clone(), place.clone())));
        }
        let running_until_now = departed.places.len();
        for (_, channel) in channels {
            let cursors = channel.chain()?.cursors(cursor_names::SOURCES)?;
            for (owner, stream) in cursors
                .iter()
                .filter_map(|(k, v)| StreamCursor::parse(k, v))
            {
                if owner == name {
                    // Only a source that ran until now is known to be further than its own cursors.
                    departed.places.truncate(running_until_now);
                    departed.are_all_placed = true;
                } else if !departed.are_all_placed && departed.include(owner) {
                    departed.places.push((owner.into(), stream.mark));
                }
            }
            stored.push((channel, cursors));
        }
        let Some(former) = source.former_name(&departed) else {
            return Ok(None);
        };
        tracing::info!("source {name} goes on from where source {former} was");
        let [prefix, new_prefix] = [&*former, name].map(|it| cursor_names::of_source(it) + "/");
        for (channel, cursors) in stored {
            let mut put = channel.put()?;
            put.ignore_capacity();
            for (old, value) in cursors.iter() {
                if let Some(stream) = old.strip_prefix(&prefix) {
                    put.remove_cursor(old)?;
                    put.set_cursor(format!("{new_prefix}{stream}"), value)?;
                }
            }
            await_put(&put.submit()?)?;
        }
        Ok(self.legacies.get(&former).and_then(|it| it.lock().take()))
    }
}
