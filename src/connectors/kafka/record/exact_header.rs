//! Bytes in an event's headers, which are text.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::event::{HeaderMap, Headers};

/// Ends the name of a header that has the exact bytes of another, which were not UTF-8.
const EXACT: &str = ".base64";

/// Sets a header to bytes. Headers are text, so other bytes also go into a second one.
pub(super) fn set(headers: &mut HeaderMap, name: &str, value: &[u8]) {
    let text = String::from_utf8_lossy(value);
    headers.insert(name, &text);
    if let Cow::Owned(_) = text {
        headers.insert(&format!("{name}{EXACT}"), &BASE64_STANDARD.encode(value));
    }
}

/// The bytes that [`set`] was given, unless the header has been changed since.
pub(super) fn get<'a>(headers: Headers<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    let text = headers.get(name)?;
    let exact = || {
        let encoded = headers.get(&format!("{name}{EXACT}"))?;
        let bytes = BASE64_STANDARD.decode(encoded).ok()?;
        (String::from_utf8_lossy(&bytes) == text).then_some(bytes)
    };
    let is_lossy = text.contains(char::REPLACEMENT_CHARACTER);
    let exact = is_lossy.then(exact).flatten();
    Some(exact.map_or(Cow::Borrowed(text.as_bytes()), Cow::Owned))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;
    use crate::connectors::kafka::record::KEY;

    #[test]
    fn a_binary_key_survives_as_headers_until_it_is_changed() {
        let mut event = Event::new("");
        set(&mut event.headers, KEY, b"\xff\x00id");
        assert_eq!(event.headers.get("key.base64"), Some("/wBpZA=="));
        let key = |event: &Event| get(event.headers.view(), KEY).unwrap().to_vec();
        assert_eq!(key(&event), b"\xff\x00id");
        let changed = event.with_header(KEY, "\u{fffd}other");
        assert_eq!(key(&changed), "\u{fffd}other".as_bytes());
    }
}
