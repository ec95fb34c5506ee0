//! Deciding whether the file that a cursor names is this sink's to cut and finish.
//!
//! A copy of a channel has its cursors too, and the original may have gone on with their files. So
//! each cursor records its [`Origin`], and a channel that is not there any more must show that the
//! file was abandoned. In doubt the file is left, which can only repeat events.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::cursor::{FileCursor, Identity};
use super::shared::Shared;
use crate::channel::store::Home;
use crate::codec::host;

/// The channel in which a cursor was first stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// A checksum of the machine's name.
    host: u32,
    /// Those of its [`Home`].
    path: OsString,
    identity: Identity,
}

impl Origin {
    pub(crate) fn of(shared: &Shared) -> Option<Self> {
        let Home { path, metadata, .. } = shared.cursor_channel().home()?;
        Some(Self {
            host: this_host(),
            path: path.into(),
            identity: Identity::of(&metadata),
        })
    }
}

fn this_host() -> u32 {
    crc32fast::hash(host::name().unwrap_or_default().as_bytes())
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    /// The very channel that stored the cursor.
    Same,
    /// This channel, which has been moved, or restored in place of the original.
    Successor,
    /// Nobody: the file was finished just as the cursor says.
    Nobody,
    /// Perhaps another agent, for this reason.
    Other(&'static str),
}

/// Whether the channel is the one that stored the cursor, and whether the host is.
fn compare_origin(shared: &Shared, cursor: &FileCursor) -> (bool, bool) {
    match (&cursor.origin, shared.cursor_channel().home()) {
        (Some(origin), Some(home)) => (
            Identity::of(&home.metadata) == origin.identity,
            origin.host == this_host(),
        ),
        // A memory channel has no home, and earlier releases recorded none.
        _ => (true, false),
    }
}

/// Whether the channel that stored the cursor is still in its place, and is not the sink's.
fn has_original(shared: &Shared, cursor: &FileCursor) -> bool {
    let (Some(origin), Some(home)) = (&cursor.origin, shared.cursor_channel().home()) else {
        return false;
    };
    let there = shared.context.disk.metadata(Path::new(&origin.path));
    // Only the device tells a snapshot of a volume from its original.
    there.is_ok_and(|it| Identity::of(&it) == origin.identity && it.id != home.metadata.id)
}

pub(crate) fn is_unmoved(shared: &Shared, cursor: &FileCursor) -> bool {
    compare_origin(shared, cursor) == (true, true)
}

pub(crate) fn owner(shared: &Shared, cursor: &FileCursor) -> anyhow::Result<Owner> {
    if has_original(shared, cursor) {
        return Ok(Owner::Other(
            "this channel is a copy of the one that wrote it",
        ));
    }
    let (is_same_channel, is_same_host) = compare_origin(shared, cursor);
    let is_unmoved = is_same_channel && is_same_host;
    if !is_unmoved && !cursor.path().starts_with(&shared.setup.root) {
        return Ok(Owner::Other(
            "the channel has moved, and the sink writes elsewhere",
        ));
    }
    let state = shared.setup.store.state(cursor, !is_unmoved)?;
    let has_name_in_use = cursor.final_name.is_some();
    // On the same host, the original has been found to be gone.
    let is_abandoned = (has_name_in_use || state.is_finished == Some(false))
        && state
            .has_writer
            .map_or(is_same_host, |has_writer| !has_writer);
    Ok(match state.is_finished {
        Some(true) if state.len == Some(cursor.len) => Owner::Nobody,
        Some(true) => Owner::Other("it was finished after this channel was copied"),
        _ if is_unmoved => Owner::Same,
        _ if state.has_writer == Some(true) => Owner::Other("another process is writing it"),
        _ if is_same_channel => Owner::Same,
        _ if is_abandoned => Owner::Successor,
        _ => Owner::Other("this channel may be a copy of the one that wrote it"),
    })
}
