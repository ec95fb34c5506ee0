//! Copies fields of a JSON body into headers.

mod paths;
mod time;

use std::borrow::Cow;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

use super::edit::{Verdict, apply};
use super::{Interceptor, Rejection, zone};
use crate::component::metrics::{Counter, Metric};
use crate::config::{Component, Family, Settings, choices, key, keys};
use crate::event::{EventBatch, HeaderMap};
use paths::Paths;
use time::TimeFormat;

const NOT_JSON: Metric = Metric::counter(
    "not_json_total",
    ["not JSON", "not JSON"],
    "Events whose body is not JSON.",
);

choices! {
    enum Policy { Reject = "reject", Drop = "drop", Keep = "keep" }
}

keys! {
    KEYS;
    /// The field that this header gets: a path such as `data.items[0].id`, or a JSON Pointer such
    /// as `/log.level`. If it is absent or null, the header is left alone.
    HEADERS: Family<String> = key("headers.<NAME>");
    /// The path of the field that has the event's time.
    TIME_FIELD: Option<String> = key("timeField");
    /// `seconds`, `millis`, `micros` or `nanos` since 1970, or a Joda-Time pattern. `auto` reads ISO
    /// 8601, and counts of 10, 13, 16 or 19 digits.
    TIME_FORMAT: String = key("timeFormat").default("auto");
    /// The zone of times that name none, if not this machine's.
    TIME_ZONE: Option<TimeZone> = key("timeZone");
    /// The header that gets the time, in milliseconds since 1970.
    TIME_HEADER: String = key("timeHeader").default("timestamp");
    /// What becomes of an event whose body is not a JSON object or array: `reject` sends it to dead
    /// letters, `drop` discards it, and `keep` passes it on. It is counted in each case.
    ON_INVALID: Policy = key("onInvalid").default("reject");
}

pub(super) const JSON: Component<Box<dyn Interceptor>> = Component {
    alias: "json",
    classes: &[],
    help: "Checks that the body is JSON, and copies fields and the event's time into headers. The body is not changed.",
    keys: &[KEYS],
    configure,
};

struct Json {
    paths: Paths,
    headers: Vec<Header>,
    on_invalid: Policy,
    invalid: Counter,
    outside_input: Vec<u8>,
}

struct Header {
    name: String,
    path: usize,
    time: Option<TimeFormat>,
}

fn configure(settings: &Settings) -> Option<Box<dyn Interceptor>> {
    let (mut paths, mut headers, mut outside_input) = (Paths::default(), Vec::new(), Vec::new());
    for (name, path) in settings.members(HEADERS) {
        match paths.add(&path) {
            Ok(path) => headers.push(Header {
                name,
                path,
                time: None,
            }),
            Err(problem) => settings.error(
                HEADERS.at(&name),
                problem,
                "write a path such as data.items[0].id",
            ),
        }
    }
    let zone = zone::or_local(settings.get(TIME_ZONE), &mut outside_input);
    let time = settings.parse(TIME_FORMAT, |text| TimeFormat::new(text, zone));
    match settings.parse(TIME_FIELD, |path| paths.add(path)) {
        Some(path) => headers.push(Header {
            name: settings.get(TIME_HEADER),
            path,
            time,
        }),
        None if settings.is_set(TIME_FORMAT) && !settings.is_set(TIME_FIELD) => {
            settings.warn(TIME_FORMAT, "no time is read", "set timeField")
        }
        None => {}
    }
    let invalid = settings.counters().counter(&NOT_JSON);
    Some(Box::new(Json {
        paths,
        headers,
        on_invalid: settings.get(ON_INVALID),
        invalid,
        outside_input,
    }))
}

impl Json {
    /// Reads the body, and gives it as text.
    #[inline]
    fn read<'a>(&mut self, body: &'a [u8]) -> Result<&'a str> {
        let text = str::from_utf8(body)?.trim_start_matches('\u{feff}');
        self.paths.read(text)?;
        Ok(text)
    }

    #[inline]
    fn set_headers(&self, text: &str, headers: &mut HeaderMap) -> Result<()> {
        for header in &self.headers {
            let Some(value) = self.paths.get(header.path, text) else {
                continue;
            };
            let value = match value
                .strip_prefix('"')
                .and_then(|rest| rest.strip_suffix('"'))
            {
                Some(plain) if !plain.contains('\\') => Cow::Borrowed(plain),
                Some(_) => Cow::Owned(
                    serde_json::from_str(value)
                        .with_context(|| format!("the field for {:?} is not text", header.name))?,
                ),
                None => Cow::Borrowed(value),
            };
            match &header.time {
                Some(format) => headers.insert(
                    &header.name,
                    itoa::Buffer::new().format(format.millis(&value)?),
                ),
                None => headers.insert(&header.name, &value),
            }
        }
        Ok(())
    }
}

impl Interceptor for Json {
    fn intercept(&mut self, batch: &mut EventBatch, rejections: &mut Vec<Rejection>) {
        let mut invalid = 0;
        apply(batch, rejections, |event, edit| {
            let text = self.read(event.body).inspect_err(|_| invalid += 1);
            match (text, self.on_invalid) {
                (Ok(text), _) => self.set_headers(text, edit.headers(event))?,
                (Err(error), Policy::Reject) => return Err(error.context("the body is not JSON")),
                (Err(_), Policy::Drop) => return Ok(Verdict::Drop),
                (Err(_), Policy::Keep) => {}
            }
            Ok(Verdict::Keep)
        });
        self.invalid.add(invalid);
    }

    fn may_conceal(&self) -> bool {
        self.on_invalid == Policy::Drop
    }

    fn outside_input(&self) -> &[u8] {
        &self.outside_input
    }
}
