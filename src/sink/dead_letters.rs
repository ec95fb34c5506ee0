//! Setting aside the events that a sink can never deliver.

use std::time::Duration;

use anyhow::Context as _;

use super::Context;
use crate::channel::Result;
use crate::config::printable;
use crate::event::{Event, EventRef};
use crate::route::{SideChannel, annotate};

/// An event and why it cannot be delivered.
pub(super) struct DeadLetter {
    event: Event,
    reason: String,
}

impl DeadLetter {
    pub fn new(event: EventRef<'_>, reason: String) -> Self {
        let event = event.to_event();
        Self { event, reason }
    }
}

/// Returns once the letters are durable, so that their take may commit.
pub(super) fn send(context: &Context, letters: &mut [DeadLetter]) -> anyhow::Result<()> {
    let origin = format!("sink {}", context.name);
    let time = jiff::Timestamp::now().to_string();
    for letter in &mut *letters {
        annotate(&mut letter.event.headers, &letter.reason, &origin, &time);
    }
    let Some(first) = letters.first() else {
        return Ok(());
    };
    let reason = printable(&first.reason);
    put(&context.dead_letters, letters)
        .with_context(|| format!("cannot move to dead letters an event of which {reason}"))?;
    let count = letters.len();
    tracing::warn!("{origin}: moved {count} events to dead letters; of the first, {reason}");
    Ok(())
}

fn put(channel: &SideChannel, letters: &[DeadLetter]) -> Result<()> {
    let channel = channel.get()?;
    let chain = channel.chain()?;
    // Room is claimed for all before any commits, or each retry would add copies of the first.
    let mut puts = Vec::new();
    for letters in letters.chunks(channel.limits().transaction_capacity) {
        let mut put = chain.put();
        letters
            .iter()
            .try_for_each(|letter| put.put(&letter.event))?;
        put.reserve(Duration::ZERO)?;
        puts.push(put);
    }
    puts.into_iter().try_for_each(|put| put.commit())
}
