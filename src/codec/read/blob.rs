//! Whole files as events.

use super::{BadInput, Deserializer, Ending, Events, Format, Input, Layout};
use crate::config::{Component, key, keys};

keys! {
    KEYS;
    /// The largest event, in bytes. The rest of a larger file goes into further events.
    MAX_LENGTH: usize = key("maxBlobLength").default("100000000").at_least(1);
}

/// Larger events would not fit a channel.
const LARGEST_BYTES: usize = 127 << 20;

pub(crate) const BLOB: Component<Format> = Component {
    alias: "BLOB",
    classes: &["org.apache.flume.sink.solr.morphline.BlobDeserializer"],
    help: "One event for each file, with its bytes as they are.",
    keys: &[KEYS],
    configure: |settings| {
        let max_bytes = settings.get(MAX_LENGTH);
        if max_bytes > LARGEST_BYTES {
            let problem = format!("a file over {LARGEST_BYTES} bytes continues in further events");
            settings.warn(MAX_LENGTH, problem, "lower the value");
        }
        let max_bytes = max_bytes.min(LARGEST_BYTES);
        Some(Format(Layout::Blob(Blob { max_bytes })))
    },
};

#[derive(Clone, Copy)]
pub(crate) struct Blob {
    pub(super) max_bytes: usize,
}

impl Deserializer for Blob {
    fn split(&mut self, input: Input<'_>, out: &mut Events) -> Result<(), BadInput> {
        while !out.is_full() {
            let available = input.after(out.position).len();
            let is_cut = available > self.max_bytes;
            if !is_cut && (available == 0 || input.ending != Ending::Closed) {
                break;
            }
            let len = available.min(self.max_bytes);
            out.push_input(out.position, len, out.position + len as u64);
            out.cuts += u64::from(is_cut);
        }
        Ok(())
    }
}
