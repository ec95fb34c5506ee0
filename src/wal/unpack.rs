//! Decrypting and decompressing the payloads of event frames.

use std::borrow::Cow;

use super::{Cipher, Compression, Frame, Key, KeyId};

/// What intact events cannot be read without. Its lack is never damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lacking {
    Key(KeyId),
    Codec,
}

/// Keeps its buffers and the last segment's cipher from one frame to the next.
#[derive(Default)]
pub(crate) struct Unpacker {
    cipher: Option<Cipher>,
    decrypted: Vec<u8>,
    decompressed: Vec<u8>,
}

impl Unpacker {
    /// The payload as it was before it was packed, or `None` if it was altered or would come to
    /// more than `limit_bytes`.
    pub fn unpack<'a>(
        &'a mut self,
        keys: &[Key],
        (frame, salt): (&Frame, u64),
        mut payload: &'a [u8],
        limit_bytes: usize,
    ) -> Result<Option<Cow<'a, [u8]>>, Lacking> {
        if !frame.compression.is_available() {
            return Err(Lacking::Codec);
        }
        if frame.is_encrypted {
            let is_same = |cipher: &Cipher| payload.starts_with(cipher.prefix());
            if !self.cipher.as_ref().is_some_and(is_same) {
                let Some(id) = frame.key(payload) else {
                    return Ok(None);
                };
                let key = keys.iter().find(|key| key.id() == id);
                self.cipher = Cipher::of_payload(key.ok_or(Lacking::Key(id))?, payload);
            }
            let open = |cipher: &Cipher| cipher.open(frame, salt, payload, &mut self.decrypted);
            if self.cipher.as_ref().and_then(open).is_none() {
                return Ok(None);
            }
            if frame.compression == Compression::None {
                // The caller would only copy it.
                return Ok(Some(std::mem::take(&mut self.decrypted).into()));
            }
            payload = &self.decrypted;
        }
        if frame.compression == Compression::None {
            return Ok(Some(payload.into()));
        }
        let done = (frame.compression).decompress(payload, limit_bytes, &mut self.decompressed);
        Ok(done.map(|()| self.decompressed[..].into()))
    }
}
