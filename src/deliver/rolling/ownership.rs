//! Deciding whether the file that a cursor names is this sink's to cut and finish.
//!
//! A copy of a channel has its cursors too, and the original may have gone on with their files. So
//! each cursor records its [`Origin`], and a channel that is not there any more must show that the
//! file was abandoned. In doubt the file is left, which can only repeat events.

use std::ffi::OsString;
use std::path::Path;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Site;
use super::cursor::{FileCursor, Identity};
use crate::channel::{self, store::Home};
use crate::codec::host;
use crate::ingest::cursor_names;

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
    pub(crate) fn of(site: &Site) -> Option<Self> {
        let Home { path, metadata, .. } = site.ledger().home()?;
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

pub(crate) fn owner(site: &Site, cursor: &FileCursor) -> anyhow::Result<Owner> {
    let (is_same_channel, is_same_host) = match (&cursor.origin, site.ledger().home()) {
        (Some(origin), Some(home)) => {
            let there = site.context.disk.metadata(Path::new(&origin.path)).ok();
            // Only the device tells a snapshot of a volume from its original.
            let is_original = |it: &_| Identity::of(it) == origin.identity;
            if there
                .filter(is_original)
                .is_some_and(|it| it.id != home.metadata.id)
            {
                return Ok(Owner::Other(
                    "this channel is a copy of the one that wrote it",
                ));
            }
            (is_original(&home.metadata), origin.host == this_host())
        }
        // A memory channel has no home, and earlier releases recorded none.
        _ => (true, false),
    };
    let is_unmoved = is_same_channel && is_same_host;
    if !is_unmoved && !cursor.path().starts_with(&site.setup.root) {
        return Ok(Owner::Other(
            "the channel has moved, and the sink writes elsewhere",
        ));
    }
    let state = site.setup.store.state(cursor, !is_unmoved)?;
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

/// Takes over cursors for the sink's directory from names that no sink has any more. Says whether
/// there were any. A sink with only one file must have no cursor, and gets one at a time.
pub(crate) fn inherit(site: &Site) -> channel::Result<bool> {
    /// Two new sinks must not both get a file.
    static INHERITING: Mutex<()> = Mutex::new(());
    let Some(sinks) = &site.context.agent_sinks else {
        return Ok(false);
    };
    let _only_one = INHERITING.lock();
    let cursors = site.ledger().chain()?.cursors(cursor_names::SINKS)?;
    let orphans = cursors.iter().filter_map(|(name, value)| {
        let cursor = FileCursor::decode(value)?;
        let sink = cursor.sink_in(name)?;
        let is_orphan = sink != site.context.name && sinks.iter().all(|it| it != sink);
        let is_alike = (cursor.id == 0) == site.is_serial()
            && cursor.store == site.setup.store.address()
            && cursor.path().starts_with(&site.setup.root);
        let renamed = (cursor.name(&site.context), Some(value.to_vec()));
        (is_orphan && is_alike).then(|| [(name.to_owned(), None), renamed])
    });
    let most = if site.is_serial() { 1 } else { usize::MAX };
    let changes: Vec<_> = orphans.take(most).flatten().collect();
    let has_any = !changes.is_empty();
    site.commit(changes.into_iter()).map(|()| has_any)
}
