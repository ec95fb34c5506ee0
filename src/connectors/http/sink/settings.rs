//! The keys of the `http` sink.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use jiff::tz::TimeZone;
use percent_encoding::percent_decode_str;

use super::HttpSink;
use super::body::{BODY_KEYS, COMPRESSION, Compression, Encoder, FORMAT, Format};
use super::endpoint::Endpoint;
use super::policy::{POLICY_KEYS, Policy};
use crate::codec::escapes::Clock;
use crate::component::metrics::{Counters, EVENTS_DISCARDED};
use crate::config::{Component, Family, KeyName, Settings, key, keys};
use crate::deliver::Plan;
use crate::deliver::driver::{BatchLimits, DRIVER_KEYS, RATE};
use crate::net::http_client::{ClientOptions, Url, parse_url};
use crate::net::tls::{self, CLIENT_KEYS};

const DAY_MILLIS: i64 = 24 * 3_600_000;
/// The default `batchSize` of the formats that are made for several events.
const BATCHED_EVENTS: usize = 100;

keys! {
    KEYS;
    /// The `http` or `https` URL to post to. Its path and query may have [escapes](network.md#escapes-in-the-url).
    ENDPOINT: String = key("endpoint").secret();
    /// How long connecting may take.
    CONNECT_TIMEOUT: Duration = key("connectTimeout").millis().default("5000").at_least(1).at_most(DAY_MILLIS);
    /// The longest pause in sending a request or receiving its answer.
    REQUEST_TIMEOUT: Duration = key("requestTimeout").millis().default("5000").at_least(1).at_most(DAY_MILLIS);
    /// The most events in a request. By default 1 for `format = body`, as in Flume, and otherwise 100.
    BATCH_SIZE: Option<usize> = key("batchSize").batch_size();
    /// The largest request, before compression. An event that does not fit goes to dead letters.
    REQUEST_BYTES: Option<usize> = key("maxRequestBytes").at_least(1);
    /// How long a batch that is not full waits for more events.
    LINGER: Duration = key("linger").millis().default("0").at_most(DAY_MILLIS);
    /// The most requests that await their answer. With more than 1, events may arrive out of order.
    IN_FLIGHT: usize = key("maxInFlight").default("1").at_least(1).at_most(256);
    /// The `Content-Type` header. By default `text/plain`, `application/json` or
    /// `application/x-ndjson`, as `format` has it.
    CONTENT_TYPE: Option<String> = key("contentTypeHeader");
    /// The `Accept` header.
    ACCEPT: String = key("acceptHeader").default("text/plain");
    /// A further header for each request, such as `Authorization`.
    HEADERS: Family<String> = key("headers.<NAME>").secret();
    /// The user for basic authentication.
    USERNAME: Option<String> = key("username");
    /// That user's password.
    PASSWORD: Option<String> = key("password").secret();
    /// The `http` or `https` URL of a proxy, with its user and password if it needs them.
    PROXY: Option<String> = key("proxy").secret();
    /// The time zone of the URL's escapes. By default this machine's.
    TIME_ZONE: Option<TimeZone> = key("timeZone");
    /// Whether they show the present time, rather than the event's `timestamp` header.
    LOCAL_TIME: bool = key("useLocalTimeStamp").default("false");
}

pub(crate) const HTTP: Component<Plan> = Component {
    alias: "http",
    classes: &["org.apache.flume.sink.http.HttpSink"],
    help: "[Posts events](network.md#the-http-sink) to a URL, and commits them once the server has accepted them.",
    keys: &[KEYS, BODY_KEYS, POLICY_KEYS, DRIVER_KEYS, CLIENT_KEYS],
    configure,
};

/// All that a running sink needs of its settings.
pub(super) struct Options {
    pub client: ClientOptions,
    pub endpoint: Endpoint,
    pub limits: BatchLimits,
    pub format: Format,
    pub encoder: Encoder,
    pub compression: Compression,
    pub policy: Policy,
    /// Texts that an answer might echo, and that no message may.
    pub secrets: Vec<String>,
    /// Nothing but its one event a request limits its speed.
    pub advises_batches: bool,
    pub counters: Counters,
}

fn configure(settings: &Settings) -> Option<Plan> {
    let mut clock = Clock::new(settings.get(TIME_ZONE).unwrap_or_else(TimeZone::system));
    clock.is_local = settings.get(LOCAL_TIME);
    let endpoint = settings.parse(ENDPOINT, |text| Endpoint::parse(text, clock));
    let proxy = settings.parse(PROXY, parse_url);
    let mut urls = endpoint.iter().map(|it| &it.url).chain(&proxy);
    let is_https = endpoint.is_none() || urls.any(|url| url.scheme() == "https");
    let (format, compression) = (settings.get(FORMAT), settings.get(COMPRESSION));
    let client = ClientOptions {
        headers: headers(settings, format, compression),
        connect_timeout: settings.get(CONNECT_TIMEOUT),
        request_timeout: settings.get(REQUEST_TIMEOUT),
        tls: tls::ClientOptions::for_url(settings, is_https),
        proxy,
    };
    let default_events = if format == Format::Body {
        1
    } else {
        BATCHED_EVENTS
    };
    let limits = BatchLimits {
        events: settings.get(BATCH_SIZE).unwrap_or(default_events),
        linger: settings.get(LINGER),
        in_flight: settings.get(IN_FLIGHT),
        stop_grace: client.connect_timeout + client.request_timeout,
        ..BatchLimits::default()
    };
    let most_bytes = settings.get(REQUEST_BYTES).unwrap_or(usize::MAX);
    let encoder = Encoder::configure(settings, limits.events > 1, most_bytes);
    let (policy, endpoint) = (Policy::configure(settings), endpoint?);
    let options = Arc::new(Options {
        secrets: secrets(settings, &endpoint.url, client.proxy.as_ref()),
        advises_batches: limits.events == 1 && settings.get(RATE) == 0,
        counters: settings.counters().clone(),
        client,
        endpoint,
        limits,
        format,
        encoder,
        compression,
        policy,
    });
    let plan = Plan::driven(settings, move |context| {
        HttpSink::new(context, options.clone())
    });
    settings.counters().counter(&EVENTS_DISCARDED);
    Some(plan)
}

fn headers(settings: &Settings, format: Format, compression: Compression) -> HeaderMap {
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
    if let Some(encoding) = compression.content_encoding() {
        set(COMPRESSION.key_name(), header::CONTENT_ENCODING, encoding);
    }
    let (user, password) = (settings.get(USERNAME), settings.get(PASSWORD));
    match &user {
        Some(user) if user.contains(':') => {
            settings.error(
                USERNAME,
                "basic authentication allows no `:` in it",
                "put the password in `password`",
            );
        }
        Some(user) => {
            let value = format!("Basic {}", credentials(user, &password.unwrap_or_default()));
            set(USERNAME.key_name(), header::AUTHORIZATION, &value);
        }
        None if password.is_some() => {
            settings.error(PASSWORD, "there is no user", "set `username`")
        }
        None => {}
    }
    for (name, value) in settings.members(HEADERS) {
        let key = HEADERS.at(&name);
        match name.parse() {
            Ok(header::CONTENT_LENGTH | header::TRANSFER_ENCODING) => {
                settings.error(key, "the sink frames its requests itself", "remove the key");
            }
            Ok(header::AUTHORIZATION) if user.is_some() => {
                settings.error(key, "`username` sets this header", "remove one of the two");
            }
            Ok(header::CONTENT_ENCODING) if compression != Compression::None => {
                settings.error(key, "`compression` sets this header", "remove the key");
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

fn credentials(user: &str, password: &str) -> String {
    STANDARD.encode(format!("{user}:{password}"))
}

/// The passwords, and the words of the extra headers, the path and the query that are long enough
/// to be keys.
fn secrets(settings: &Settings, url: &Url, proxy: Option<&Url>) -> Vec<String> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let target = format!("{}?{}", url.path(), url.query().unwrap_or_default());
    let headers = settings
        .members(HEADERS)
        .into_iter()
        .map(|(_, value)| value);
    let texts: Vec<_> = headers.chain([decoded(&target), target]).collect();
    let words = texts
        .iter()
        .flat_map(|text| text.split([' ', '/', '?', '&', '=']));
    let mut secrets: Vec<_> = words
        .filter(|word| word.len() >= 4)
        .map(String::from)
        .collect();

    let own = settings
        .get(USERNAME)
        .map(|user| (user, settings.get(PASSWORD).unwrap_or_default()));
    let of_proxy = proxy.and_then(|url| Some((decoded(url.username()), decoded(url.password()?))));
    for (user, password) in own.into_iter().chain(of_proxy) {
        secrets.push(credentials(&user, &password));
        secrets.extend(Some(password).filter(|it| !it.is_empty()));
    }
    secrets.sort_by_key(|word| std::cmp::Reverse(word.len()));
    secrets
}
