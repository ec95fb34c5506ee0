//! Answering each message of a stream once it is committed.

use std::collections::VecDeque;

use tokio::io::{AsyncWriteExt, WriteHalf};

use crate::ingest::network::Receipt;
use crate::net::BoxStream;

/// How many acknowledgements one write holds.
pub(super) const ACKS_PER_WRITE: usize = 2048;

/// A batch's receipt, and how many messages end in it.
pub(super) type Submitted = Option<(Receipt, usize)>;

/// The acknowledgements that a client is owed. They are only counted, so a client that never reads
/// them costs nothing and is not held up.
pub(super) struct Acks<'a> {
    output: WriteHalf<BoxStream>,
    text: &'a [u8],
    /// The size of one; 0 if there are none, or the client is gone.
    each: usize,
    awaited: VecDeque<(Receipt, usize)>,
    /// The bytes to write.
    due: usize,
}

impl<'a> Acks<'a> {
    /// `text` is the acknowledgement [`ACKS_PER_WRITE`] times.
    pub fn new(output: WriteHalf<BoxStream>, text: &'a [u8]) -> Self {
        Self {
            output,
            text,
            each: text.len() / ACKS_PER_WRITE,
            awaited: VecDeque::new(),
            due: 0,
        }
    }

    /// Writes all that are owed, and ends the output.
    pub async fn finish(mut self) {
        while !self.are_done() {
            self.advance().await;
        }
        let _ = self.output.shutdown().await;
    }

    pub fn expect(&mut self, batch: Submitted) {
        self.awaited.extend(batch.filter(|_| self.each > 0));
    }

    pub fn are_done(&self) -> bool {
        self.awaited.is_empty() && self.due == 0
    }

    /// Notes one commit, or writes once.
    pub async fn advance(&mut self) {
        let start = (self.each - self.due % self.each) % self.each;
        let text = &self.text[start..self.text.len().min(start + self.due)];
        let committed = async {
            let (receipt, messages) = self.awaited.front_mut()?;
            Some(receipt.await.map(|()| *messages))
        };
        let is_sound = tokio::select! {
            biased;
            Some(answer) = committed => {
                self.awaited.pop_front();
                answer.map(|messages| self.due += messages * self.each).is_ok()
            }
            written = self.output.write(text), if self.due > 0 => {
                written.map(|bytes| self.due -= bytes).is_ok()
            }
        };
        // What the client sent before it left is still read.
        if !is_sound {
            (self.each, self.due) = (0, 0);
            self.awaited.clear();
        }
    }
}
