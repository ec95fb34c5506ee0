//! The charsets of JSON requests.

use std::borrow::Cow;

use super::rejection::Rejection;
use crate::codec::read::{Charset, DecodePolicy};

/// The charsets that Flume accepts for JSON. It stores bodies in the same one, as Java writes it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unicode {
    Utf8,
    Utf16,
    Utf32,
}

impl Unicode {
    pub fn named(name: &str) -> Result<Self, Rejection> {
        match &*name.to_ascii_lowercase() {
            "utf-8" | "utf8" => Ok(Self::Utf8),
            "utf-16" => Ok(Self::Utf16),
            "utf-32" => Ok(Self::Utf32),
            _ => Err(Rejection::unhandled(
                "the charset must be UTF-8, UTF-16 or UTF-32",
            )),
        }
    }

    pub fn decode(self, bytes: &[u8]) -> Result<Cow<'_, [u8]>, Rejection> {
        let is_little = bytes.starts_with(b"\xff\xfe");
        let decoded = match self {
            Self::Utf8 => return Ok(bytes.into()),
            Self::Utf16 => {
                let charset = if is_little {
                    Charset::Utf16Le
                } else {
                    Charset::Utf16Be
                };
                let mut text = Vec::new();
                charset
                    .decode(bytes, DecodePolicy::Fail, &mut text)
                    .ok()
                    .map(|_| text)
            }
            Self::Utf32 => {
                let number = if is_little {
                    u32::from_le_bytes
                } else {
                    u32::from_be_bytes
                };
                let decode = |unit: &[u8]| char::from_u32(number(unit.try_into().ok()?));
                bytes
                    .chunks(4)
                    .map(decode)
                    .collect::<Option<String>>()
                    .map(String::into_bytes)
            }
        };
        let bad = || Rejection::bad_request("the body is not valid in its charset");
        decoded.map(Cow::Owned).ok_or_else(bad)
    }

    pub fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Utf16 if !text.is_empty() => {
                let units = [0xfeff].into_iter().chain(text.encode_utf16());
                units.flat_map(u16::to_be_bytes).collect()
            }
            Self::Utf32 => text
                .chars()
                .flat_map(|c| u32::from(c).to_be_bytes())
                .collect(),
            _ => text.into(),
        }
    }
}
