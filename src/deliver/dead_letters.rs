//! Setting aside the events that a sink can never deliver.

use std::time::Duration;

use anyhow::Context as _;

use super::Context;
use crate::channel::Result;
use crate::config::printable;
use crate::event::{Event, EventRef};
use crate::ingest::{SideChannel, annotate, time_header};

/// An event and why it cannot be delivered.
pub(crate) struct DeadLetter {
    event: Event,
    reason: String,
}

impl DeadLetter {
    pub fn new(event: EventRef<'_>, reason: String) -> Self {
        let event = event.to_event();
        Self { event, reason }
    }
}

/// The most letters that one step may have. They go in one transaction, because sending only some
/// would repeat those at each retry.
pub(crate) fn limit(channel: &SideChannel) -> Result<usize> {
    Ok(channel.get()?.limits().transaction_capacity)
}

/// Returns once the letters are durable, so that their take may commit.
pub(crate) fn send(context: &Context, letters: &mut [DeadLetter]) -> anyhow::Result<()> {
    if letters.is_empty() {
        return Ok(());
    }
    let origin = format!("sink {}", context.name);
    send_from(&origin, &context.dead_letters, letters)
}

/// Like [`send`], for the component that messages call `origin`.
pub(crate) fn send_from(
    origin: &str,
    channel: &SideChannel,
    letters: &mut [DeadLetter],
) -> anyhow::Result<()> {
    let Some(first) = letters.first() else {
        return Ok(());
    };
    let reason = printable(&first.reason).into_owned();
    let time = time_header();
    for letter in &mut *letters {
        annotate(&mut letter.event.headers, &letter.reason, origin, &time);
    }
    put(channel, letters)
        .with_context(|| format!("cannot move an event to dead letters ({reason})"))?;
    let count = letters.len();
    tracing::warn!(
        topic = origin,
        "{origin}: events moved to dead letters: {count} (the first: {reason})"
    );
    Ok(())
}

fn put(channel: &SideChannel, letters: &[DeadLetter]) -> Result<()> {
    let mut put = channel.get()?.put()?;
    letters
        .iter()
        .try_for_each(|letter| put.put(&letter.event))?;
    put.reserve(Duration::ZERO)?;
    fail_point!(
        "pipeline/dead-letters-before-take",
        put.commit(),
        put.submit().map(drop)
    )
}
