//! Judging the bytes that lie past a file's last commit.

use super::Site;
use super::cursor::FileCursor;
use super::matcher::{Matcher, first_lost_sector};
use crate::channel::{self, Take};
use crate::codec::serializer::Ending;
use crate::deliver::commits::cost_of;

/// How much of the channel may fail to match, being what other sinks had taken, beyond the sink's
/// own steps.
const LOOK_AHEAD_BYTES: usize = 40 << 20;
const PEEK_EVENTS: usize = 1024;

/// No sink has more uncommitted in a file than this, beyond a step and its largest event.
const TAIL_BYTES: u64 = 104 << 20;
/// The most that a serializer multiplies an event's size by.
const EXPANSION: u64 = 6;

pub(crate) struct Tail {
    /// The file's committed length.
    offset: u64,
    /// What the channel must have if the tail is to go. `None` if nothing would do.
    records: Option<Vec<u8>>,
    /// Whether they are as they lie in the file, where a power cut may have left holes.
    is_plain: bool,
    /// How much of the file must stay: `offset`, once the channel is [found](judge) to have them.
    pub len_to_keep: u64,
}

impl Tail {
    /// That of a file of `len` bytes.
    pub fn read(site: &Site, cursor: &FileCursor, len: u64) -> anyhow::Result<Self> {
        let (channel, offset) = (&site.context.channel, cursor.len);
        let mut tail = Self {
            offset,
            records: None,
            is_plain: cursor.framing.is_none() && cursor.wrapping.is_none(),
            len_to_keep: len,
        };
        let held = channel.stats();
        let largest_event = held.bytes.min(channel.limits().max_event_bytes as u64);
        if len - offset
            > TAIL_BYTES + EXPANSION * (site.largest_step_bytes() as u64 + largest_event)
        {
            return Ok(tail);
        }
        let bytes = site.setup.store.read(cursor.path(), offset..len)?;
        if tail.is_plain {
            tail.records = Some(bytes);
            return Ok(tail);
        }
        // Compressed blocks cannot be matched past a lost sector. All that follows one is of a write
        // that was never synced, so its events are in the channel if that survived.
        let lost = first_lost_sector(&bytes, offset);
        let Some(ending) = read_ending(cursor, &bytes[..lost.unwrap_or(bytes.len())]) else {
            return Ok(tail);
        };
        // Whole blocks stay, even with zeros in them. A torn one would make the file unreadable.
        let whole = lost.and_then(|_| read_ending(cursor, &bytes));
        tail.len_to_keep = offset + whole.as_ref().unwrap_or(&ending).whole_bytes as u64;
        let has_survived = channel.is_durable() && held.events > 0;
        tail.records = (lost.is_none() || has_survived).then_some(ending.records);
        Ok(tail)
    }
}

/// `None` if the bytes hold something that is not a block of the cursor's file.
fn read_ending(cursor: &FileCursor, bytes: &[u8]) -> Option<Ending> {
    let has_header = cursor.len == 0;
    let Some(wrapping) = &cursor.wrapping else {
        return cursor.framing.as_ref()?.read_ending(bytes, has_header);
    };
    let (mut records, whole_bytes) = wrapping.unwrap(bytes, has_header);
    if let Some(framing) = &cursor.framing {
        records = framing.read_ending(&records, has_header)?.records;
    }
    Some(Ending {
        records,
        whole_bytes,
    })
}

/// Compares the tails with the channel's events, in takes that roll back.
pub(crate) fn judge<'a>(
    site: &Site,
    tails: impl Iterator<Item = &'a mut Tail>,
) -> channel::Result<()> {
    let mut tails: Vec<_> = tails.collect();
    // Every event is offered to every tail, and there may be thousands of those.
    if tails.len() > 1 {
        let all = tails.iter_mut().map(|tail| &mut **tail);
        compare(site, all, Matcher::offer_plainly)?;
        tails.retain(|tail| tail.len_to_keep > tail.offset);
    }
    compare(site, tails.into_iter(), Matcher::offer)
}

fn compare<'a>(
    site: &Site,
    tails: impl Iterator<Item = &'a mut Tail>,
    offer: impl Fn(&mut Matcher<'a>, &[u8]),
) -> channel::Result<()> {
    let with_matcher = |tail: &'a mut Tail| {
        let matcher = match tail.records.as_ref()? {
            records if tail.is_plain => Matcher::for_file(records, tail.offset),
            records => Matcher::exact(records),
        };
        Some((matcher, tail.offset, &mut tail.len_to_keep))
    };
    let mut open: Vec<_> = tails.filter_map(with_matcher).collect();
    if open.is_empty() {
        return Ok(());
    }
    let (chain, mut format) = (site.context.channel.chain()?, site.setup.format.clone());
    let mut takes: Vec<Take> = Vec::new();
    let (mut record, mut passed_bytes) = (Vec::new(), 0);
    loop {
        for (_, offset, len_to_keep) in open.extract_if(.., |it| it.0.is_complete()) {
            *len_to_keep = offset;
        }
        if open.is_empty() || passed_bytes >= LOOK_AHEAD_BYTES + 2 * site.largest_step_bytes() {
            return Ok(());
        }
        let mut take = chain.take();
        let events = take.take(PEEK_EVENTS)?;
        takes.push(take);
        if events.is_empty() {
            return Ok(());
        }
        let before: usize = open.iter().map(|it| it.0.matched()).sum();
        for event in events.iter() {
            record.clear();
            format.write_for_matching(event, &mut record);
            open.iter_mut().for_each(|it| offer(&mut it.0, &record));
        }
        let after: usize = open.iter().map(|it| it.0.matched()).sum();
        passed_bytes += cost_of(&events).saturating_sub(after - before);
    }
}
