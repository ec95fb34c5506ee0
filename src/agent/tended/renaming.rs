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
        let (mut own, mut left) = (Vec::new(), Vec::new());
        for (_, channel) in channels {
            let cursors = channel.chain()?.cursors(cursor_names::SOURCES)?;
            for (cursor, value) in cursors.iter() {
                match StreamCursor::parse(cursor, value) {
                    Some((owner, _)) if owner == name => own.push(cursor.to_owned()),
                    Some((owner, stream)) if departed.include(owner) => {
                        left.push((owner.into(), stream.mark));
                    }
                    _ => {}
                }
            }
            stored.push((channel, cursors));
        }
        for (former, legacy) in &self.legacies {
            // Its own cursors give way only to a source that has read on from them.
            let is_heir =
                |it: &&Handover| own.is_empty() || own.iter().any(|own| it.continues(own));
            let legacy = legacy.lock();
            let places = legacy.iter().filter(is_heir).flat_map(Handover::places);
            (departed.places).extend(places.map(|place| (former.clone(), place.clone())));
        }
        match own.is_empty() {
            true => departed.places.extend(left),
            false => departed.are_all_placed = true,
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
