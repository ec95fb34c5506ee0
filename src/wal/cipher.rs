//! AES-256-GCM for the payloads of event frames. `docs/format.md` shows why no nonce repeats.

use std::io;

use ring::hkdf::{HKDF_SHA256, Prk, Salt};

use super::gcm::{self, Gcm, Nonce, TAG_BYTES};
use super::{Frame, Key, KeyId, Offset, field};

const SEED_BYTES: usize = 16;
/// The key's id, then the seed.
const PREFIX_BYTES: usize = 8 + SEED_BYTES;
const _: () = assert!(PREFIX_BYTES + TAG_BYTES == super::CIPHER_OVERHEAD_BYTES);

/// What the keys of segments are derived from.
pub(super) struct Secret(Prk);

impl Secret {
    pub fn new(bytes: &[u8]) -> Option<(Self, KeyId)> {
        let secret = Self(Salt::new(HKDF_SHA256, b"penstock").extract(bytes));
        let id = secret.expand(&[b"key id"])?;
        Some((secret, KeyId(u64::from_le_bytes(field(&id, 0)))))
    }

    fn expand(&self, info: &[&[u8]]) -> Option<[u8; 32]> {
        let mut bytes = [0; 32];
        let expanded = self.0.expand(info, HKDF_SHA256).ok()?;
        expanded.fill(&mut bytes).ok().map(|()| bytes)
    }
}

/// The key of one segment's frames.
pub(crate) struct Cipher {
    gcm: Box<dyn Gcm>,
    prefix: [u8; PREFIX_BYTES],
}

impl Cipher {
    /// One that nothing has been encrypted with, whatever the files held before.
    pub fn fresh(key: &Key) -> io::Result<Self> {
        let mut prefix = [0; PREFIX_BYTES];
        prefix[..8].copy_from_slice(&key.id().0.to_le_bytes());
        getrandom::fill(&mut prefix[8..]).map_err(|error| io::Error::other(error.to_string()))?;
        Self::of_payload(key, &prefix).ok_or_else(|| io::Error::other("no key could be derived"))
    }

    /// The one that encrypted `payload`.
    pub(super) fn of_payload(key: &Key, payload: &[u8]) -> Option<Self> {
        let prefix: [u8; PREFIX_BYTES] = *payload.first_chunk()?;
        let gcm = gcm::with_key(&key.secret().expand(&[b"segment", &prefix[8..]])?)?;
        Some(Self { gcm, prefix })
    }

    /// What its payloads start with.
    pub(super) fn prefix(&self) -> &[u8] {
        &self.prefix
    }

    /// Appends a payload that is yet to be sealed, around what `write_plain` appends.
    pub(super) fn lay_out<T>(
        &self,
        out: &mut Vec<u8>,
        write_plain: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        out.extend_from_slice(&self.prefix);
        let written = write_plain(out);
        out.extend_from_slice(&[0; TAG_BYTES]);
        written
    }

    /// Encrypts a payload that was [laid out](Self::lay_out). No two frames that one cipher seals
    /// may have the same offset.
    pub(super) fn seal(&self, frame: &Frame, salt: u64, payload: &mut [u8]) {
        let (text, tag) = payload.split_at_mut(payload.len() - TAG_BYTES);
        let (nonce, bound) = (nonce(frame.offset), bound_to(frame, salt));
        let sealed = self.gcm.seal(nonce, &bound, &mut text[PREFIX_BYTES..]);
        tag.copy_from_slice(&sealed.expect("AES-GCM takes 64 GiB, and a frame is far smaller"));
    }

    /// `None` if the payload, or what the frame says of its events, was altered.
    pub(super) fn open(
        &self,
        frame: &Frame,
        salt: u64,
        payload: &[u8],
        plain: &mut Vec<u8>,
    ) -> Option<()> {
        plain.clear();
        plain.extend_from_slice(payload.get(PREFIX_BYTES..)?);
        let (nonce, bound) = (nonce(frame.offset), bound_to(frame, salt));
        self.gcm.open(nonce, &bound, plain)?;
        plain.truncate(plain.len() - TAG_BYTES);
        Some(())
    }
}

fn nonce(offset: Offset) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&offset.0.to_le_bytes());
    nonce
}

/// Ties a payload to its segment and its events, so that it cannot be moved or renumbered.
fn bound_to(frame: &Frame, salt: u64) -> [u8; 23] {
    let mut bytes = [0; 23];
    bytes[..8].copy_from_slice(&salt.to_le_bytes());
    bytes[8..16].copy_from_slice(&frame.first_seq.0.to_le_bytes());
    bytes[16..20].copy_from_slice(&frame.event_bytes.to_le_bytes());
    bytes[20..22].copy_from_slice(&frame.events.to_le_bytes());
    bytes[22] = frame.compression as u8;
    bytes
}
