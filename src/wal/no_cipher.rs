//! Stands in for `cipher.rs` without the feature `encryption`. No [`Key`] can then be made.

use super::{Frame, Key};

pub(super) enum Secret {}

pub(crate) enum Cipher {}

impl Cipher {
    pub fn fresh(key: &Key) -> std::io::Result<Self> {
        match *key.secret() {}
    }

    pub(super) fn of_payload(key: &Key, _: &[u8]) -> Option<Self> {
        match *key.secret() {}
    }

    pub(super) fn prefix(&self) -> &[u8] {
        match *self {}
    }

    pub(super) fn lay_out<T>(&self, _: &mut Vec<u8>, _: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        match *self {}
    }

    pub(super) fn seal(&self, _: &Frame, _: u64, _: &mut [u8]) {
        match *self {}
    }

    pub(super) fn open(&self, _: &Frame, _: u64, _: &[u8], _: &mut Vec<u8>) -> Option<()> {
        match *self {}
    }
}
