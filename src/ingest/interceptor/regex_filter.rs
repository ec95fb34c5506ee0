//! Keeps or drops events by their body.

use super::edit::{Verdict, apply};
use super::{Interceptor, Rejection};
use crate::config::{Component, key, keys};
use crate::event::EventBatch;
use crate::flume::java_regex::Pattern;

keys! {
    KEYS;
    /// A Java regular expression, searched for anywhere in the body.
    REGEX: String = key("regex").default(".*");
    /// Whether to drop the events that match, rather than all others.
    EXCLUDE: bool = key("excludeEvents").default("false");
}

pub(super) const REGEX_FILTER: Component<Box<dyn Interceptor>> = Component {
    alias: "regex_filter",
    classes: &["org.apache.flume.interceptor.RegexFilteringInterceptor$Builder"],
    help: "Keeps only the events whose body matches a pattern, or only the others.",
    keys: &[KEYS],
    configure: |settings| {
        Some(Box::new(RegexFilter {
            exclude: settings.get(EXCLUDE),
            pattern: settings.parse(REGEX, Pattern::new)?,
        }))
    },
};

struct RegexFilter {
    exclude: bool,
    pattern: Pattern,
}

impl Interceptor for RegexFilter {
    fn intercept(&mut self, batch: &mut EventBatch, rejections: &mut Vec<Rejection>) {
        apply(batch, rejections, |event, _| {
            let is_dropped = self.pattern.is_match(event.body)? == self.exclude;
            Ok(if is_dropped {
                Verdict::Drop
            } else {
                Verdict::Keep
            })
        });
    }
}
