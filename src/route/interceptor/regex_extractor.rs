//! Copies parts of the body into headers.

use super::{Interceptor, Rejection, edit_or_reject};
use crate::codec::java_regex::Finder;
use crate::config::{Component, Family, Name, Settings, key, keys};
use crate::event::EventBatch;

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
}

pub(super) const REGEX_EXTRACTOR: Component<Box<dyn Interceptor>> = Component {
    alias: "regex_extractor",
    classes: &["org.apache.flume.interceptor.RegexExtractorInterceptor$Builder"],
    help: "Sets headers to the groups of a pattern that matches the body. Other events pass unchanged.",
    keys: &[KEYS],
    configure,
};

const PASS_THROUGH: &str =
    "org.apache.flume.interceptor.RegexExtractorInterceptorPassThroughSerializer";

struct RegexExtractor {
    finder: Finder,
    serializers: Vec<Serializer>,
}

struct Serializer {
    header: String,
}

fn configure(settings: &Settings) -> Option<Box<dyn Interceptor>> {
    let finder = settings.parse(REGEX, Finder::new);
    let names = settings.get(SERIALIZERS);
    let serializers: Vec<_> = names
        .iter()
        .filter_map(|name| serializer(settings, name))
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
    finder.ignore_groups_after(serializers.len());
    Some(Box::new(RegexExtractor {
        finder,
        serializers,
    }))
}

fn serializer(settings: &Settings, name: &str) -> Option<Serializer> {
    let header = settings.member(NAME, name);
    if header.is_none() {
        settings.error(
            NAME.at(name),
            "a required key has no value",
            "set it to the header that gets this group",
        );
    }
    let kind = settings.member(TYPE, name)?;
    if !kind.eq_ignore_ascii_case("default") && *kind != *PASS_THROUGH {
        settings.error(
            TYPE.at(name),
            "there is no serializer of this type, and Penstock cannot run Java classes",
            "use DEFAULT or millis, or compute the header with a `lua` interceptor",
        );
    }
    Some(Serializer { header: header? })
}

impl Interceptor for RegexExtractor {
    fn intercept(&mut self, batch: &mut EventBatch, rejections: &mut Vec<Rejection>) {
        edit_or_reject(batch, rejections, |headers, body| {
            let Some(groups) = self.finder.first(body)? else {
                return anyhow::Ok(());
            };
            for (index, serializer) in self.serializers.iter().enumerate() {
                if let Some(group) = groups.get(index + 1) {
                    headers.insert(&serializer.header, &String::from_utf8_lossy(&body[group]));
                }
            }
            Ok(())
        });
    }
}
