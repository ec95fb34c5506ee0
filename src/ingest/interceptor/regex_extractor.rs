//! Copies parts of the body into headers.

use std::borrow::Cow;

use jiff::tz::TimeZone;

use super::edit::{Verdict, apply};
use super::{Interceptor, Rejection, zone};
use crate::config::{Component, Family, Key, Name, Settings, key, keys};
use crate::event::EventBatch;
use crate::flume::java_date::DateFormat;
use crate::flume::java_regex::Finder;

keys! {
    KEYS;
    /// A Java regular expression. Its first match in the body is used.
    REGEX: String = key("regex");
    /// One name for each group of the pattern, in order.
    SERIALIZERS: Vec<String> = key("serializers");
    /// The header that gets the group's text. Required.
    NAME: Family<String> = key("serializers.<S>.name");
    /// `DEFAULT` copies the text. `millis`, or the class
    /// `org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer`, reads it as a date
    /// and gives milliseconds since 1970.
    TYPE: Family<Name> = key("serializers.<S>.type").default("DEFAULT");
    /// For `millis`, the date's Joda-Time pattern. An event whose date does not fit is rejected.
    PATTERN: Family<String> = key("serializers.<S>.pattern");
    /// For `millis`, the zone of dates that name none, if not this machine's.
    TIME_ZONE: Family<TimeZone> = key("serializers.<S>.timeZone");
}

pub(super) const REGEX_EXTRACTOR: Component<Box<dyn Interceptor>> = Component {
    alias: "regex_extractor",
    classes: &["org.apache.flume.interceptor.RegexExtractorInterceptor$Builder"],
    help: "Sets headers to the groups of a pattern that matches the body. Other events pass unchanged.",
    keys: &[KEYS],
    configure,
};

const CLASS_PREFIX: &str = "org.apache.flume.interceptor.RegexExtractorInterceptor";

struct RegexExtractor {
    finder: Finder,
    serializers: Vec<Serializer>,
    outside_input: Vec<u8>,
}

struct Serializer {
    header: String,
    date: Option<DateFormat>,
}

fn configure(settings: &Settings) -> Option<Box<dyn Interceptor>> {
    let finder = settings.parse(REGEX, Finder::new);
    let names = settings.get(SERIALIZERS);
    let mut outside_input = Vec::new();
    let serializers: Vec<_> = names
        .iter()
        .filter_map(|name| serializer(settings, name, &mut outside_input))
        .collect();
    let mut finder = finder?;
    if let Some(surplus) = names.get(finder.group_count()) {
        let problem = format!(
            "the pattern has no group for `{}`, which therefore sets nothing",
            surplus.escape_debug()
        );
        settings.warn(
            SERIALIZERS,
            problem,
            "put brackets around the part of the pattern to extract",
        );
    }
    if let Err(problem) = finder.track(1..=names.len()) {
        settings.error(REGEX, problem, "rewrite the pattern");
    }
    Some(Box::new(RegexExtractor {
        finder,
        serializers,
        outside_input,
    }))
}

fn serializer(settings: &Settings, name: &str, outside_input: &mut Vec<u8>) -> Option<Serializer> {
    let required = |key: Key<Family<String>>, remedy| {
        let value = settings.member(key, name);
        if value.is_none() {
            settings.error(key.at(name), "a required key has no value", remedy);
        }
        value
    };
    let header = required(NAME, "set it to the header that gets this group");
    let kind = settings.member(TYPE, name)?;
    let is = |alias, class: &str| {
        kind.eq_ignore_ascii_case(alias) || kind.strip_prefix(CLASS_PREFIX) == Some(class)
    };
    if is("default", "PassThroughSerializer") {
        return Some(Serializer {
            header: header?,
            date: None,
        });
    }
    if !is("millis", "MillisSerializer") {
        settings.error(
            TYPE.at(name),
            "there is no serializer of this type, and Penstock cannot run Java classes",
            "use DEFAULT or millis, or compute the header with a `lua` interceptor",
        );
        return None;
    }
    const EXAMPLE: &str = "write a Joda-Time pattern such as yyyy-MM-dd HH:mm:ss";
    let zone = zone::or_local(settings.member(TIME_ZONE, name), outside_input);
    let date = DateFormat::new(&required(PATTERN, EXAMPLE)?, zone)
        .map_err(|problem| settings.error(PATTERN.at(name), problem, EXAMPLE));
    Some(Serializer {
        header: header?,
        date: Some(date.ok()?),
    })
}

impl Interceptor for RegexExtractor {
    fn intercept(&mut self, batch: &mut EventBatch, rejections: &mut Vec<Rejection>) {
        apply(batch, rejections, |event, edit| {
            let Some(groups) = self.finder.first(event.body)? else {
                return Ok(Verdict::Keep);
            };
            let headers = edit.headers(event);
            for (index, serializer) in self.serializers.iter().enumerate() {
                let Some(group) = groups.get(index + 1) else {
                    continue;
                };
                let bytes = &event.body[group];
                let text = str::from_utf8(bytes)
                    .map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
                match &serializer.date {
                    Some(date) => headers.insert(
                        &serializer.header,
                        itoa::Buffer::new().format(date.millis(&text)?),
                    ),
                    None => headers.insert(&serializer.header, &text),
                }
            }
            Ok(Verdict::Keep)
        });
    }

    fn may_conceal(&self) -> bool {
        false
    }

    fn outside_input(&self) -> &[u8] {
        &self.outside_input
    }
}
