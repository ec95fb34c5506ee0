//! Refusals inside a successful answer, as Elasticsearch's and OpenSearch's `_bulk` give them.

use std::collections::HashMap;

use memchr::memmem;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::net::http_client::StatusCode;

/// Those servers say within so many bytes whether there are errors.
const HEAD_BYTES: usize = 256;

pub(super) enum Bulk<'a> {
    /// It names no refusal.
    Accepted,
    /// For each action of the request: the status and the error, if it has failed.
    Items(Vec<Option<(StatusCode, &'a str)>>),
    /// Some actions have failed or may have, and it does not say which.
    Unclear,
}

#[derive(Deserialize)]
struct Summary {
    errors: Option<bool>,
    items: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Report<'a> {
    /// Each has one member, which is named after the action.
    #[serde(borrow)]
    items: Vec<HashMap<&'a str, Item<'a>>>,
}

#[derive(Deserialize)]
struct Item<'a> {
    status: Option<u16>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// `is_expected` says that the URL is that of a bulk API, whose answer must be whole.
pub(super) fn read(body: &[u8], is_expected: bool) -> Bulk<'_> {
    let head = body.iter().take(HEAD_BYTES).copied();
    let head: Vec<_> = head.filter(|byte| !byte.is_ascii_whitespace()).collect();
    let says = |text: &[u8]| memmem::find(&head, text).is_some();
    if is_expected && says(b"\"errors\":false") {
        return Bulk::Accepted;
    }
    let has_errors = match serde_json::from_slice(body) {
        Ok(Summary {
            errors: Some(errors),
            ..
        }) if head.starts_with(b"{") => errors,
        // `filter_path` can leave out all but the errors.
        Ok(Summary { items, .. }) => is_expected && items.is_some(),
        Err(_) if is_expected || says(b"\"errors\":true") => return Bulk::Unclear,
        Err(_) => false,
    };
    if !has_errors {
        return Bulk::Accepted;
    }
    let Ok(Report { items }) = serde_json::from_slice(body) else {
        return Bulk::Unclear;
    };
    let items: Vec<_> = items
        .iter()
        .map(|item| item.values().find_map(Item::failure))
        .collect();
    match items.iter().any(Option::is_some) {
        true => Bulk::Items(items),
        false if says(b"\"errors\":true") || items.is_empty() => Bulk::Unclear,
        false => Bulk::Accepted,
    }
}

impl<'a> Item<'a> {
    fn failure(&self) -> Option<(StatusCode, &'a str)> {
        let status = self.status.and_then(|code| StatusCode::from_u16(code).ok());
        let status = status.filter(|status| !status.is_success());
        let error = match self.error {
            Some(error) => error.get(),
            // So a `delete` says that there was nothing to delete.
            None if status? == StatusCode::NOT_FOUND => return None,
            None => "",
        };
        Some((status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), error))
    }
}
