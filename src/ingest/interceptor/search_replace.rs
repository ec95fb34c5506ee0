//! Replaces parts of the body.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};

use super::edit::{Edit, Verdict, apply};
use super::{Interceptor, Rejection};
use crate::codec::read::{Charset, DecodePolicy};
use crate::config::{Component, Settings, key, keys};
use crate::event::EventBatch;
use crate::flume::java_regex::{Finder, Overrun, Replacement};

keys! {
    KEYS;
    /// A Java regular expression. Every match in the body is replaced.
    PATTERN: String = key("searchPattern");
    /// The replacement, in which `$1` is a group and a backslash makes the next character plain.
    /// Without it, matches are removed.
    REPLACEMENT: Option<String> = key("replaceString");
    /// The charset of the body.
    CHARSET: Charset = key("charset").default("UTF-8");
}

pub(super) const SEARCH_REPLACE: Component<Box<dyn Interceptor>> = Component {
    alias: "search_replace",
    classes: &["org.apache.flume.interceptor.SearchAndReplaceInterceptor$Builder"],
    help: "Replaces every match of a pattern in the body. A body without one keeps its exact bytes.",
    keys: &[KEYS],
    configure,
};

struct SearchReplace {
    replacer: Replacer,
    charset: Charset,
    // Kept between events only for their allocations.
    decoded: Vec<u8>,
    encoded: Vec<u8>,
}

struct Replacer {
    finder: Finder,
    replacement: Replacement,
}

fn configure(settings: &Settings) -> Option<Box<dyn Interceptor>> {
    let charset = settings.get(CHARSET);
    let mut finder = settings.parse(PATTERN, Finder::new)?;
    let replacement = settings.parse(REPLACEMENT, |text| {
        let (mut encoded, mut decoded) = (Vec::new(), Vec::new());
        charset.encode(text, &mut encoded);
        let is_kept = charset
            .decode(&encoded, DecodePolicy::Fail, &mut decoded)
            .is_ok()
            && decoded == text.as_bytes();
        ensure!(
            is_kept,
            "the replacement has a character that {} lacks",
            charset.name()
        );
        let replacement = Replacement::new(text, &finder)?;
        finder.track(replacement.groups())?;
        Ok(replacement)
    });
    let replacement = replacement.unwrap_or_default();

    let replacer = Replacer {
        finder,
        replacement,
    };
    Some(Box::new(SearchReplace {
        replacer,
        charset,
        decoded: Vec::new(),
        encoded: Vec::new(),
    }))
}

impl Replacer {
    /// Appends `text` with each match replaced to the body of `edit`. False, and does nothing, if there is none.
    #[inline]
    fn replace(&mut self, text: &[u8], edit: &mut Edit) -> Result<bool, Overrun> {
        let mut copied = None;
        self.finder.each(text, |groups| {
            let (found, body) = (groups.whole(), edit.body());
            body.extend_from_slice(&text[copied.unwrap_or(0)..found.start]);
            self.replacement.expand(text, groups, body);
            copied = Some(found.end);
            ControlFlow::Continue(())
        })?;
        if let Some(copied) = copied {
            edit.body().extend_from_slice(&text[copied..]);
        }
        Ok(copied.is_some())
    }
}

impl SearchReplace {
    fn replace_transcoding(&mut self, body: &[u8], edit: &mut Edit) -> Result<()> {
        self.decoded.clear();
        let repairs = self
            .charset
            .decode(body, DecodePolicy::Replace, &mut self.decoded);
        if !self.replacer.replace(&self.decoded, edit)? {
            return Ok(());
        }
        self.encoded.clear();
        self.charset
            .encode(str::from_utf8(&self.decoded)?, &mut self.encoded);
        ensure!(
            repairs == Ok(0) && self.encoded == body,
            "the body is not valid {}, so replacing would garble it",
            self.charset.name()
        );
        self.encoded.clear();
        self.charset
            .encode(str::from_utf8(edit.body())?, &mut self.encoded);
        std::mem::swap(edit.body(), &mut self.encoded);
        Ok(())
    }
}

impl Interceptor for SearchReplace {
    fn intercept(&mut self, batch: &mut EventBatch, rejections: &mut Vec<Rejection>) {
        apply(batch, rejections, |event, edit| {
            if self.charset == Charset::Utf8 {
                self.replacer.replace(event.body, edit)?;
            } else {
                self.replace_transcoding(event.body, edit)?;
            }
            Ok(Verdict::Keep)
        });
    }
}
