//! The keys that encrypt events.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cipher::Secret;

/// Tells keys apart, and reveals nothing of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyId(pub u64);

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A key for a file channel's events. Making one needs the cargo feature `encryption`.
#[derive(Clone)]
pub struct Key {
    id: KeyId,
    name: Arc<str>,
    secret: Arc<Secret>,
}

impl Key {
    /// A key from 16, 24 or 32 random bytes. Messages call it `name`.
    #[cfg(feature = "encryption")]
    pub fn new(name: &str, bytes: &[u8]) -> Result<Self, super::BadKey> {
        let secret = Secret::new(bytes).filter(|_| super::key_file::is_key_length(bytes.len()));
        let (secret, id) = secret.ok_or(super::BadKey::Length(bytes.len()))?;
        Ok(Self {
            id,
            name: name.into(),
            secret: Arc::new(secret),
        })
    }

    /// What the channel's files call it. It depends only on the key's bytes.
    pub fn id(&self) -> KeyId {
        self.id
    }

    pub(super) fn secret(&self) -> &Secret {
        &self.secret
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Key {}

/// Its id and name.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.id, self.name)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}
