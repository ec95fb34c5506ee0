//! Recording, before bytes are written, that the sink may write them.
//!
//! A *claim* is an offset in a file. It is committed after the events for the bytes before it were
//! put, and before those bytes are written. So between a file's committed length and its claim
//! there are only events that this channel holds or has delivered elsewhere, whichever copy of the
//! channel it is. A file that is longer than its claim has bytes that the channel knows nothing of.
//!
//! A file's first claim is in its cursor. Later ones are cursors of their own, which share the
//! channel's next sync while the step before is being written.

use std::collections::HashMap;

use super::batch::WriteBatch;
use super::cursor;
use super::shared::{CursorChange, Shared};
use crate::channel::{Chain, Result, Ticket};

/// How long a file is, and will be.
#[derive(Default)]
struct Extent {
    written: u64,
    /// The bytes that are claimed but not yet written.
    pending: u64,
}

impl Extent {
    fn end(&self) -> u64 {
        self.written + self.pending
    }
}

/// The claims on a sink's open files.
pub(crate) struct Claims {
    sink: String,
    /// `None` if they are not stored.
    chain: Option<Chain>,
    /// By each file's id.
    extents: HashMap<u64, Extent>,
}

impl Claims {
    pub fn new(shared: &Shared) -> Result<Self> {
        let channel = Some(shared.cursor_channel()).filter(|_| shared.stores_claims());
        Ok(Self {
            sink: shared.context.name.clone(),
            chain: channel.map(|it| it.chain()).transpose()?,
            extents: HashMap::new(),
        })
    }

    /// Claims the bytes of an encoded batch. It may be written once the ticket, if any, is done.
    pub fn claim(&mut self, batch: &mut WriteBatch) -> Result<Option<Ticket>> {
        let mut changes = Vec::new();
        for chunk in &mut batch.chunks {
            chunk.claimed_bytes = chunk.records.buffer.len() as u64;
            let extent = self.extents.entry(chunk.file).or_default();
            let is_append = extent.end() > 0 && chunk.claimed_bytes > 0;
            extent.pending += chunk.claimed_bytes;
            changes.extend(is_append.then(|| change(&self.sink, chunk.file, extent.end())));
        }
        self.submit(changes)
    }

    /// Has the claims synced now, and not with the next put.
    pub fn hurry(&self) {
        self.chain.iter().for_each(Chain::hurry);
    }

    /// Notes how long a batch has made its files. One that was replaced, or could not be created, is
    /// not as planned. Its claim then changes, and the next batch must wait for that ticket.
    pub fn note_written(&mut self, batch: &WriteBatch) -> Result<Option<Ticket>> {
        let mut changes = Vec::new();
        for chunk in &batch.chunks {
            let extent = self.extents.entry(chunk.file).or_default();
            let is_as_planned = chunk.file_len == extent.written + chunk.claimed_bytes;
            extent.written = chunk.file_len;
            extent.pending -= chunk.claimed_bytes;
            changes.extend((!is_as_planned).then(|| change(&self.sink, chunk.file, extent.end())));
            if chunk.ends_file {
                self.extents.remove(&chunk.file);
            }
        }
        self.submit(changes)
    }

    /// How long a sink's only file is once all that is claimed has been written.
    pub fn planned_len(&self) -> u64 {
        self.extents.get(&0).map_or(0, Extent::end)
    }

    fn submit(&self, changes: Vec<CursorChange>) -> Result<Option<Ticket>> {
        let Some(chain) = self.chain.as_ref().filter(|_| !changes.is_empty()) else {
            return Ok(None);
        };
        cursor::changing(chain.take(), changes)?.submit().map(Some)
    }
}

fn change(sink: &str, file: u64, end: u64) -> CursorChange {
    let value = (end > 0).then(|| end.to_be_bytes().into());
    (cursor::claim_name(sink, file), value)
}
