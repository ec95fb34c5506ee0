//! Cutting a file back to its last commit.
//!
//! | The cursor's file | Outcome |
//! |---|---|
//! | is missing, or is another file now | left; a warning if it was in use |
//! | was being created, and is empty | removed |
//! | is no longer than its commit | left |
//! | has more, which matches events in the channel or which this run wrote | cut |
//! | has more that is neither | left, with a warning |
//!
//! A file that ends up empty is removed.

use std::path::Path;

use super::cursor::{self, FileCursor, Identity};
use super::matcher::Matcher;
use crate::channel::{self, Take, record};
use crate::codec::serializer::Serializer;
use crate::disk::{self, Context as _, Kind, Open};
use crate::sink::Context;
use crate::sink::commits::cost_of;

/// How much of the channel may fail to match, being what other sinks had taken.
const LOOK_AHEAD_BYTES: usize = 48 << 20;
const PEEK_EVENTS: usize = 1024;

/// No sink has more uncommitted than this, beyond its largest event.
const TAIL_BYTES: u64 = 128 << 20;
/// The most that a serializer multiplies an event's size by.
const EXPANSION: u64 = 6;

/// A file whose bytes are known to be the sink's own, up to `len`.
///
/// Their events went back to the channel in this run, where another sink may have taken them
/// before they can be matched.
pub(super) struct Written {
    identity: Identity,
    pub len: u64,
    /// If the channel has lost events since, the file may hold their only copy.
    damaged_events: u64,
}

impl Written {
    pub fn new(context: &Context, identity: Identity, len: u64) -> Self {
        Self {
            identity,
            len,
            damaged_events: context.channel.stats().damaged_events,
        }
    }

    fn covers(&self, found: &Self) -> bool {
        (self.identity, self.damaged_events) == (found.identity, found.damaged_events)
            && found.len <= self.len
    }
}

/// Settles the file that the sink's cursor names, and removes the cursor.
pub(super) fn run(
    context: &Context,
    serializer: &mut Serializer,
    written: &mut Option<Written>,
) -> anyhow::Result<()> {
    if let Some(value) = context.channel.cursor(&cursor::name(context))? {
        match record::deserialize(&value) {
            Some(cursor) => settle(context, &cursor, serializer, written)?,
            None => warn(context, format_args!("its cursor is of an unknown format")),
        }
        cursor::commit(context, None)?;
    }
    *written = None;
    Ok(())
}

fn settle(
    context: &Context,
    cursor: &FileCursor,
    serializer: &mut Serializer,
    written: &mut Option<Written>,
) -> anyhow::Result<()> {
    let (disk, path) = (&context.disk, cursor.path());
    let found = disk::if_present(disk.metadata(path)).doing("examine", path)?;
    let is_ours = |found: &disk::Metadata| match cursor.identity {
        Some(identity) => identity == Identity::of(found),
        None => found.kind == Kind::File && found.len == 0,
    };
    let Some(found) = found.filter(is_ours) else {
        if cursor.len > 0 {
            warn(
                context,
                format_args!("{path:?} was moved or replaced while in use"),
            );
        }
        // An earlier recovery may have removed the file and failed to make that durable.
        return sync_dir_of(context, path);
    };
    if found.len > cursor.len {
        let is_in_channel = tail_is_in_channel(context, cursor, found.len, serializer)?;
        let seen = Written::new(context, Identity::of(&found), found.len);
        if !is_in_channel && !written.as_ref().is_some_and(|own| own.covers(&seen)) {
            let (extra, len) = (found.len - cursor.len, cursor.len);
            let problem = format_args!(
                "{path:?} is left as it is: its {extra} bytes from offset {len} were not \
                 committed, and do not match the channel's events"
            );
            warn(context, problem);
            // They may be the only copy, and may not have been synced.
            let synced = disk.open(path, Open::Read).and_then(|mut file| file.sync());
            return Ok(synced.doing("sync", path)?);
        }
        *written = Some(seen);
    }
    if cursor.len == 0 {
        disk.remove(path).doing("remove", path)?;
        return sync_dir_of(context, path);
    }
    if found.len >= cursor.len {
        cut(context, cursor, found.len)?;
    }
    Ok(())
}

/// Cuts even a file of the right length: an earlier cut may not have been synced.
fn cut(context: &Context, cursor: &FileCursor, len: u64) -> Result<(), disk::Error> {
    let path = cursor.path();
    let mut file = match context.disk.open(path, Open::Write) {
        // Someone made a complete file read-only.
        Err(error) if len == cursor.len && error.kind() == std::io::ErrorKind::PermissionDenied => {
            return Ok(());
        }
        file => file.doing("open", path)?,
    };
    file.set_len(cursor.len).doing("cut back", path)?;
    file.sync().doing("sync", path)?;
    if len > cursor.len {
        let (sink, extra) = (&context.name, len - cursor.len);
        tracing::info!("sink {sink}: cut {extra} uncommitted bytes off {path:?}");
    }
    Ok(())
}

fn sync_dir_of(context: &Context, path: &Path) -> anyhow::Result<()> {
    let dir = disk::parent_of(path);
    disk::if_present(context.disk.sync_dir(dir)).doing("sync", dir)?;
    Ok(())
}

fn warn(context: &Context, problem: std::fmt::Arguments<'_>) {
    let sink = &context.name;
    tracing::warn!("sink {sink}: {problem}; its last events may be written again in the next file");
}

fn tail_is_in_channel(
    context: &Context,
    cursor: &FileCursor,
    len: u64,
    serializer: &mut Serializer,
) -> anyhow::Result<bool> {
    let (channel, path) = (&context.channel, cursor.path());
    let largest_event = channel
        .stats()
        .bytes
        .min(channel.limits().max_event_bytes as u64);
    if len - cursor.len > TAIL_BYTES + EXPANSION * largest_event {
        return Ok(false);
    }
    let mut tail = vec![0; (len - cursor.len) as usize];
    let mut file = context.disk.open(path, Open::Read).doing("open", path)?;
    let read = file.read_at(&mut tail, cursor.len);
    tail.truncate(read.doing_at("read", path, cursor.len)?);
    let matcher = Matcher::for_file(&tail, cursor.len);
    Ok(peek(context, matcher, serializer)?)
}

/// Shows `matcher` the channel's events, in takes that roll back.
fn peek(
    context: &Context,
    mut matcher: Matcher<'_>,
    serializer: &mut Serializer,
) -> channel::Result<bool> {
    let chain = context.channel.chain()?;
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
