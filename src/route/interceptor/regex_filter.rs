//! Keeps or drops events by their body.

use super::{Interceptor, Rejection, Verdict, sift};
use crate::codec::java_regex::Pattern;
use crate::config::{Component, key, keys};
use crate::event::EventBatch;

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
        sift(batch, rejections, |body| {
            match self.pattern.is_match(body) {
                Ok(is_match) if is_match == self.exclude => Verdict::Drop,
                Ok(_) => Verdict::Keep,
                Err(overrun) => Verdict::Reject(overrun.to_string()),
            }
        });
    }
}
