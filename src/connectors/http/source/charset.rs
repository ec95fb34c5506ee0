//! The charsets of requests.

use std::borrow::Cow;

use super::rejection::Rejection;
use crate::codec::read::{Charset, DecodePolicy};

/// The charset of a request. Flume stores the bodies of an array in UTF-16 or UTF-32 if it came so.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RequestCharset {
    Utf8,
    Utf16,
    Utf32,
    Other(Charset),
}

impl RequestCharset {
    pub fn named(name: &str) -> Result<Self, Rejection> {
        match &*name.to_ascii_lowercase() {
            "utf-8" | "utf8" => Ok(Self::Utf8),
            "utf-16" => Ok(Self::Utf16),
            "utf-32" => Ok(Self::Utf32),
            _ => Charset::named(name)
                .map(Self::Other)
                .ok_or_else(|| Rejection::unhandled("the charset is not supported; send UTF-8")),
        }
    }

    pub fn decode(self, bytes: &[u8]) -> Result<Cow<'_, [u8]>, Rejection> {
        let is_little = bytes.starts_with(b"\xff\xfe");
        let convert = |charset: Charset| {
            let mut text = Vec::new();
            let repairs = charset.decode(bytes, DecodePolicy::Fail, &mut text);
            repairs.ok().map(|_| text)
        };
        let decoded = match self {
            Self::Utf8 => return Ok(bytes.into()),
            Self::Utf16 if is_little => convert(Charset::Utf16Le),
            Self::Utf16 => convert(Charset::Utf16Be),
            Self::Other(charset) => convert(charset),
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
