//! What the protocols that send one message after another, netcat and syslog, have in common.

use crate::event::{EventBatch, Headers};

/// The size up to which a message stays whole, unless a key says otherwise.
pub const WHOLE_MESSAGE: usize = 64 << 10;

/// What follows some input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequel {
    /// More may come.
    More,
    /// The sender has finished, which ends its last message.
    End,
    /// The connection broke, so its last message may lack its end.
    Break,
}

/// What one call of [`Decoder::stream`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Decoded {
    /// The bytes that it used. The rest must be offered again, with what follows them.
    pub bytes: usize,
    /// The messages that it saw the end of.
    pub messages: usize,
}

/// Makes events of what one sender sends. Any input is accepted and none is lost, and the events
/// do not depend on where the reads end.
pub trait Decoder: Clone + Send + Sync + 'static {
    /// Sets the headers that tell where the following input comes from.
    fn set_origin(&mut self, headers: Headers<'_>);

    /// Reads the next part of a stream. It leaves at most a few times the size limit unused.
    fn stream(&mut self, input: &[u8], sequel: Sequel, out: &mut EventBatch) -> Decoded;

    /// Reads one datagram.
    fn datagram(&mut self, input: &[u8], out: &mut EventBatch);
}
