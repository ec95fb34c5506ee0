//! The keys of the `http` sink.

use std::sync::Arc;
use std::time::Duration;

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::HttpSink;
use super::delivery::Format;
use super::policy::{POLICY_KEYS, Policy};
use crate::component::Need;
use crate::component::metrics::{Counter, DEAD_LETTERS, EVENTS_DISCARDED, EVENTS_SENT};
use crate::config::{Component, Family, KeyName, Settings, key, keys};
use crate::deliver::Plan;
use crate::net::http_client::{ClientOptions, Endpoint};
use crate::net::tls::{self, CLIENT_KEYS};

const DAY_MILLIS: i64 = 24 * 3_600_000;

keys! {
    KEYS;
    /// The `http` or `https` URL to post to.
    ENDPOINT: String = key("endpoint").secret();
    /// How long connecting may take.
    CONNECT_TIMEOUT: Duration = key("connectTimeout").millis().default("5000").at_least(1).at_most(DAY_MILLIS);
    /// The longest pause in sending a request or receiving its answer.
    REQUEST_TIMEOUT: Duration = key("requestTimeout").millis().default("5000").at_least(1).at_most(DAY_MILLIS);
    /// The most events in a request.
    BATCH_SIZE: usize = key("batchSize").default("1").batch_size();
    /// What a request holds: the bodies alone, each ending in a line feed if `batchSize` is above 1;
    /// the JSON array that Flume's `http` source reads; or JSON lines.
    FORMAT: Format = key("format").default("body");
    /// The `Content-Type` header. By default `text/plain`, `application/json` or
    /// `application/x-ndjson`, as `format` has it.
    CONTENT_TYPE: Option<String> = key("contentTypeHeader");
    /// The `Accept` header.
    ACCEPT: String = key("acceptHeader").default("text/plain");
    /// A further header for each request, such as `Authorization`.
    HEADERS: Family<String> = key("headers.<NAME>").secret();
}

pub(crate) const HTTP: Component<Plan> = Component {
    alias: "http",
    classes: &["org.apache.flume.sink.http.HttpSink"],
    help: "Posts events to a URL, and commits them once the answer is 2xx.",
    keys: &[KEYS, POLICY_KEYS, CLIENT_KEYS],
    configure,
};

/// All that a running sink needs of its settings.
pub(super) struct Options {
    pub client: ClientOptions,
    pub tls: Option<tls::ClientOptions>,
    pub batch_size: usize,
    pub format: Format,
    pub policy: Policy,
    /// Texts that an answer might echo, and that no message may.
    pub secrets: Vec<String>,
    pub sent: Counter,
    pub discarded: Counter,
    pub dead_letters: Counter,
}

fn configure(settings: &Settings) -> Option<Plan> {
    settings.needs(Need::Preflight);
    let endpoint = settings.parse(ENDPOINT, Endpoint::parse);
    let is_https = endpoint.as_ref().is_none_or(|endpoint| endpoint.is_https);
    let (tls, format) = (
        tls::ClientOptions::for_url(settings, is_https),
        settings.get(FORMAT),
    );
    let (headers, policy) = (headers(settings, format), Policy::configure(settings));
    let (connect_timeout, request_timeout) =
        (settings.get(CONNECT_TIMEOUT), settings.get(REQUEST_TIMEOUT));
    let (batch_size, endpoint) = (settings.get(BATCH_SIZE), endpoint?);
    let counters = settings.counters();
    let options = Arc::new(Options {
        secrets: secrets(settings, &endpoint),
        client: ClientOptions {
            endpoint,
            headers,
            connect_timeout,
            request_timeout,
        },
        tls,
        batch_size,
        format,
        policy,
        sent: counters.counter(&EVENTS_SENT),
        discarded: counters.counter(&EVENTS_DISCARDED),
        dead_letters: counters.counter(&DEAD_LETTERS),
    });
    Some(Plan::new(move |context| {
        HttpSink::new(context, options.clone())
    }))
}

fn headers(settings: &Settings, format: Format) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let mut set = |key: &str, name: HeaderName, text: &str| match HeaderValue::from_str(text) {
        Ok(value) => drop(headers.insert(name, value)),
        Err(_) => settings.error(
            key,
            "a header cannot hold this value",
            "remove its control characters",
        ),
    };
    let content_type = settings.get(CONTENT_TYPE);
    let content_type = content_type.as_deref().unwrap_or(format.content_type());
    set(CONTENT_TYPE.key_name(), header::CONTENT_TYPE, content_type);
    set(ACCEPT.key_name(), header::ACCEPT, &settings.get(ACCEPT));
    set(
        "",
        header::USER_AGENT,
        concat!("penstock/", env!("CARGO_PKG_VERSION")),
    );
    for (name, value) in settings.members(HEADERS) {
        let key = HEADERS.at(&name);
        match name.parse() {
            Ok(header::CONTENT_LENGTH | header::TRANSFER_ENCODING) => {
                settings.error(key, "the sink frames its requests itself", "remove the key");
            }
            Ok(name) => set(&key, name, &value),
            Err(_) => settings.error(
                key,
                "this is not the name of a header",
                "use letters, digits and `-`",
            ),
        }
    }
    headers
}

/// The words of the extra headers, the path and the query that are long enough to be keys.
fn secrets(settings: &Settings, endpoint: &Endpoint) -> Vec<String> {
    let values = settings
        .members(HEADERS)
        .into_iter()
        .map(|(_, value)| value);
    let words = |text: String| {
        text.split([' ', '/', '?', '&', '='])
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let words = values.chain([endpoint.target.to_string()]).flat_map(words);
    let mut secrets: Vec<_> = words.filter(|word| word.len() >= 4).collect();
    secrets.sort_by_key(|word| std::cmp::Reverse(word.len()));
    secrets
}
