//! Judging the bytes that lie past a file's last commit.

use super::cursor::FileCursor;
use super::matcher::{Matcher, first_lost_sector};
use crate::channel::{self, Channel, Take};
use crate::codec::serializer::Serializer;
use crate::disk::{Context as _, Open};
use crate::sink::Context;
use crate::sink::commits::cost_of;

/// How much of the channel may fail to match, being what other sinks had taken.
const LOOK_AHEAD_BYTES: usize = 48 << 20;
const PEEK_EVENTS: usize = 1024;

/// No sink has more uncommitted than this, beyond its largest event.
const TAIL_BYTES: u64 = 128 << 20;
/// The most that a serializer multiplies an event's size by.
const EXPANSION: u64 = 6;

/// How much of a file of `len` bytes must stay: as little as the cursor's length, if the channel
/// still has the events after that.
pub(super) fn len_to_keep(
    context: &Context,
    cursor: &FileCursor,
    len: u64,
    serializer: &mut Serializer,
) -> anyhow::Result<u64> {
    let (channel, path, offset) = (&context.channel, cursor.path(), cursor.len);
    let held = channel.stats();
    let largest_event = held.bytes.min(channel.limits().max_event_bytes as u64);
    if len - offset > TAIL_BYTES + EXPANSION * largest_event {
        return Ok(len);
    }
    let mut tail = vec![0; (len - offset) as usize];
    let mut file = context.disk.open(path, Open::Read).doing("open", path)?;
    let read = file.read_at(&mut tail, offset);
    tail.truncate(read.doing_at("read", path, offset)?);

    let Some(framing) = &cursor.framing else {
        let is_held = peek(channel, Matcher::for_file(&tail, offset), serializer)?;
        return Ok(if is_held { offset } else { len });
    };
    // Compressed blocks cannot be matched past a lost sector. All that follows one is of a write
    // that was never synced, so its events are in the channel if that survived.
    let intact = first_lost_sector(&tail, offset).unwrap_or(tail.len());
    let read_up_to = |end: usize| framing.read_ending(&tail[..end], offset == 0);
    let Some(ending) = read_up_to(intact) else {
        return Ok(len);
    };
    let has_survived = channel.is_durable() && held.events > 0;
    if (intact == tail.len() || has_survived)
        && peek(channel, Matcher::exact(&ending.records), serializer)?
    {
        return Ok(offset);
    }
    // Whole blocks stay, even with zeros in them. A torn one would make the file unreadable.
    Ok(offset + read_up_to(tail.len()).unwrap_or(ending).whole_bytes as u64)
}

/// Shows `matcher` the channel's events, in takes that roll back.
fn peek(
    channel: &Channel,
    mut matcher: Matcher<'_>,
    serializer: &mut Serializer,
) -> channel::Result<bool> {
    let chain = channel.chain()?;
    let mut takes: Vec<Take> = Vec::new();
    let (mut record, mut passed_bytes) = (Vec::new(), 0);
    while !matcher.is_complete() && passed_bytes < LOOK_AHEAD_BYTES {
        let mut take = chain.take();
        let events = take.take(PEEK_EVENTS)?;
        takes.push(take);
        if events.is_empty() {
            break;
        }
        let matched = matcher.matched();
        for event in events.iter() {
            record.clear();
            if serializer.write(event, &mut record).is_ok() {
                matcher.offer(&record);
            }
        }
        passed_bytes += cost_of(&events).saturating_sub(matcher.matched() - matched);
    }
    Ok(matcher.is_complete())
}
