//! The URL of a request, which may depend on its events.

use std::collections::HashMap;

use anyhow::{anyhow, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::channel::Events;
use crate::codec::escapes::{Clock, Expander, Template};
use crate::net::http_client::{Url, parse_url};

/// Few servers read a longer one.
const URL_BYTES: usize = 8 << 10;
/// All but RFC 3986's unreserved characters, so that a header stays one name or value.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Clone)]
pub(super) struct Endpoint {
    /// As it is written, escapes and all.
    pub url: Url,
    expander: Option<Expander>,
    /// Whether events choose it by their headers.
    pub has_headers: bool,
}

pub(super) enum Route {
    To(Url),
    /// These events have no URL, for these reasons.
    Invalid(Vec<(usize, String)>),
    /// The events of each URL.
    Split(Vec<Vec<usize>>),
}

impl Endpoint {
    pub fn parse(text: &str, clock: Clock) -> anyhow::Result<Self> {
        let url = parse_url(text)?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "it has a user or password; put those in `username` and `password`"
        );
        let template = Template::parse(&protect_encodings(text))
            .map_err(|_| anyhow!("it has an unknown `%[...]`"))?;
        if let Some(letter) = template.unknown_escape() {
            return Err(anyhow!(
                "`%{letter}` is no escape; write %25 for a percent sign"
            ));
        }
        let is_fixed = template.as_fixed().is_some();
        let mut after_scheme = template.fixed_prefix().splitn(3, '/').skip(2);
        ensure!(
            is_fixed || after_scheme.any(|rest| rest.contains(['/', '?'])),
            "only its path and query may have escapes"
        );
        Ok(Self {
            url,
            has_headers: text.contains("%{") && !is_fixed,
            expander: (!is_fixed).then(|| template.expander(clock)),
        })
    }

    pub fn route(&mut self, events: &Events) -> Route {
        let Some(expander) = &mut self.expander else {
            return Route::To(self.url.clone());
        };
        let (mut known, mut invalid) = (HashMap::<Vec<u8>, usize>::new(), Vec::new());
        let mut groups = Vec::<(Url, Vec<usize>)>::new();
        let encode = |value: &[u8], out: &mut Vec<u8>| {
            percent_encode(value, ENCODED)
                .for_each(|piece| out.extend_from_slice(piece.as_bytes()));
        };
        for (index, event) in events.iter().enumerate() {
            let group = expander
                .expand_with(event.headers, encode)
                .and_then(|text| {
                    if let Some(&group) = known.get(text) {
                        return Ok(group);
                    }
                    groups.push((checked(&String::from_utf8_lossy(text))?, Vec::new()));
                    known.insert(text.to_vec(), groups.len() - 1);
                    Ok(groups.len() - 1)
                });
            match group {
                Ok(group) => groups[group].1.push(index),
                Err(reason) => invalid.push((index, reason)),
            }
        }
        match <[_; 1]>::try_from(groups) {
            _ if !invalid.is_empty() => Route::Invalid(invalid),
            Ok([(url, _)]) => Route::To(url),
            Err(groups) => Route::Split(groups.into_iter().map(|(_, events)| events).collect()),
        }
    }
}

/// Doubles each `%` that two hexadecimal digits follow, since that is no escape in a URL.
fn protect_encodings(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut protected = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let digits = piece.as_bytes().get(..2);
        let is_encoding = digits.is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit));
        protected.extend([if is_encoding { "%%" } else { "%" }, piece]);
    }
    protected
}

fn checked(text: &str) -> Result<Url, String> {
    if text.len() > URL_BYTES {
        return Err(format!(
            "its URL has {} bytes, and the limit is {URL_BYTES}",
            text.len()
        ));
    }
    let path = text.split('?').next().unwrap_or_default();
    if path.split('/').any(|name| matches!(name, "." | "..")) {
        return Err("a header makes `.` or `..` a part of the URL's path".into());
    }
    parse_url(text).map_err(|error| format!("its headers make no URL: {error:#}"))
}
