//! Removes headers by name.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::edit::{Verdict, apply};
use super::{Interceptor, Rejection};
use crate::config::{Component, Settings, key, keys};
use crate::event::EventBatch;
use crate::flume::java_regex::{Finder, Overrun, Pattern};

keys! {
    KEYS;
    /// A header to remove.
    WITH_NAME: Option<String> = key("withName");
    /// A list of headers to remove.
    FROM_LIST: Option<String> = key("fromList");
    /// A Java regular expression for what separates the names in `fromList`.
    SEPARATOR: String = key("fromListSeparator").default(r"\s*,\s*");
    /// A Java regular expression. Headers whose whole name matches are removed.
    MATCHING: Option<String> = key("matching");
}

pub(super) const REMOVE_HEADER: Component<Box<dyn Interceptor>> = Component {
    alias: "remove_header",
    classes: &["org.apache.flume.interceptor.RemoveHeaderInterceptor$Builder"],
    help: "Removes the headers that any of its keys selects.",
    keys: &[KEYS],
    configure,
};

/// Events mostly repeat a few names, so up to this many bytes of them are matched only once.
const REMEMBERED_BYTES: usize = 4096;

struct RemoveHeader {
    /// Whether each name is removed: the listed ones, and those matched lately.
    known: BTreeMap<String, bool>,
    remembered_bytes: usize,
    matching: Option<Pattern>,
}

fn configure(settings: &Settings) -> Option<Box<dyn Interceptor>> {
    let matching = settings.parse(MATCHING, Pattern::whole);
    let list = settings.get(FROM_LIST).unwrap_or_default();
    let listed = settings.parse(SEPARATOR, |separator| split(&list, separator))?;
    let names = listed.into_iter().chain(settings.get(WITH_NAME));
    let known = names.map(|name| (name, true)).collect();
    Some(Box::new(RemoveHeader {
        known,
        remembered_bytes: 0,
        matching,
    }))
}

fn split(list: &str, separator: &str) -> anyhow::Result<Vec<String>> {
    let (mut names, mut start) = (Vec::new(), 0);
    Finder::new(separator)?.each(list.as_bytes(), |found| {
        names.push(&list[start..found.whole().start]);
        start = found.whole().end;
        ControlFlow::Continue(())
    })?;
    names.push(&list[start..]);
    Ok(names
        .into_iter()
        .filter(|name| !name.is_empty())
        .map(String::from)
        .collect())
}

impl RemoveHeader {
    fn removes(&mut self, name: &str) -> Result<bool, Overrun> {
        if let Some(&is_removed) = self.known.get(name) {
            return Ok(is_removed);
        }
        let Some(pattern) = &self.matching else {
            return Ok(false);
        };
        let is_removed = pattern.is_match(name.as_bytes())?;
        if self.remembered_bytes + name.len() <= REMEMBERED_BYTES {
            self.remembered_bytes += name.len();
            self.known.insert(name.into(), is_removed);
        }
        Ok(is_removed)
    }
}

impl Interceptor for RemoveHeader {
    fn intercept(&mut self, batch: &mut EventBatch, rejections: &mut Vec<Rejection>) {
        apply(batch, rejections, |event, edit| {
            let mut outcome = Ok(Verdict::Keep);
            edit.headers(event).retain(|name| {
                !self
                    .removes(name)
                    .inspect_err(|&overrun| outcome = Err(overrun))
                    .unwrap_or(false)
            });
            Ok(outcome?)
        });
    }
}
