//! Building a batch from events whose headers arrive as pairs of byte strings.

use crate::event::{EventBatch, FEW_HEADERS, HeaderMap, Headers};

/// Why bytes do not decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

type Pair<'a> = (&'a [u8], &'a [u8]);

/// Adds decoded events to a batch, with no allocation for each. Headers that repeat the previous
/// event's are neither checked nor stored again.
pub struct Collector<'input, 'batch> {
    batch: &'batch mut EventBatch,
    pairs: Vec<Pair<'input>>,
    /// The headers that the batch gives its next event.
    current: Vec<Pair<'input>>,
    map: HeaderMap,
}

impl<'input, 'batch> Collector<'input, 'batch> {
    /// The most headers in one event.
    pub const HEADERS: usize = 65_536;
    /// The most events in the batch. With [`Self::HEADERS`] it bounds what a few bytes can cost.
    pub const EVENTS: usize = 1_000_000;

    /// A collector that appends to `batch`.
    pub fn new(batch: &'batch mut EventBatch) -> Self {
        batch.use_headers(Headers::default());
        Self {
            batch,
            pairs: Vec::new(),
            current: Vec::new(),
            map: HeaderMap::new(),
        }
    }

    #[inline]
    pub(super) fn begin(&mut self) {
        self.pairs.clear();
    }

    #[inline]
    pub(super) fn header(&mut self, name: &'input [u8], value: &'input [u8]) {
        if self.pairs.len() <= Self::HEADERS {
            self.pairs.push((name, value));
        }
    }

    #[inline]
    pub(super) fn finish(&mut self, body: &[u8]) -> Result<(), Malformed> {
        if self.batch.len() >= Self::EVENTS {
            return Err(Malformed("a batch has more than 1,000,000 events"));
        }
        if self.pairs != self.current {
            self.change_headers()?;
        }
        self.batch.push_body(body);
        Ok(())
    }

    fn change_headers(&mut self) -> Result<(), Malformed> {
        let text =
            |(name, value): &Pair<'input>| match (str::from_utf8(name), str::from_utf8(value)) {
                (Ok(name), Ok(value)) => Ok((name, value)),
                _ => Err(Malformed("a header is not UTF-8")),
            };
        if self.pairs.len() <= FEW_HEADERS {
            self.map.assign(Headers::default());
            for pair in &self.pairs {
                let (name, value) = text(pair)?;
                self.map.insert(name, value);
            }
        } else if self.pairs.len() <= Self::HEADERS {
            self.map = self.pairs.iter().map(text).collect::<Result<_, _>>()?;
        } else {
            return Err(Malformed("an event has more than 65,536 headers"));
        }
        if self.map.view().iter_bytes().count() != self.pairs.len() {
            return Err(Malformed("an event has two headers of the same name"));
        }
        self.batch.use_headers(self.map.view());
        std::mem::swap(&mut self.pairs, &mut self.current);
        Ok(())
    }
}
