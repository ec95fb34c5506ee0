//! The interceptors that set one header without looking at the event.

use std::io;

use rand::RngExt;

use super::{Interceptor, Rejection, Repeatability};
use crate::codec::host;
use crate::config::{Component, key, keys};
use crate::event::{EventBatch, HeaderMap};

keys! {
    OVERWRITING_KEYS;
    /// Whether an event that has the header keeps its value.
    PRESERVE_IF_ASKED: bool = key("preserveExisting").default("false");
}

keys! {
    PRESERVING_KEYS;
    /// Whether an event that has the header keeps its value.
    PRESERVE: bool = key("preserveExisting").default("true");
}

keys! {
    TIMESTAMP_KEYS;
    /// The header to set.
    TIMESTAMP_HEADER: String = key("headerName").default("timestamp");
}

keys! {
    HOST_KEYS;
    /// The header to set.
    HOST_HEADER: String = key("hostHeader").default("host");
    /// Whether to give the address that the machine's name resolves to, rather than its full name.
    USE_IP: bool = key("useIP").default("true");
}

keys! {
    STATIC_KEYS;
    /// The header to set.
    KEY: String = key("key").default("key");
    /// Its value.
    VALUE: String = key("value").default("value");
}

keys! {
    UUID_KEYS;
    /// The header to set.
    UUID_HEADER: String = key("headerName").default("id");
    /// Text to put before each UUID.
    PREFIX: Option<String> = key("prefix");
}

pub(super) const TIMESTAMP: Component<Box<dyn Interceptor>> = Component {
    alias: "timestamp",
    classes: &["org.apache.flume.interceptor.TimestampInterceptor$Builder"],
    help: "Sets a header to the current time, in milliseconds since 1970.",
    keys: &[TIMESTAMP_KEYS, OVERWRITING_KEYS],
    configure: |settings| {
        stamp(
            settings.get(TIMESTAMP_HEADER),
            settings.get(PRESERVE_IF_ASKED),
            Stamp::Time,
        )
    },
};

pub(super) const HOST: Component<Box<dyn Interceptor>> = Component {
    alias: "host",
    classes: &["org.apache.flume.interceptor.HostInterceptor$Builder"],
    help: "Sets a header to this machine's address or name, which is looked up once.",
    keys: &[HOST_KEYS, OVERWRITING_KEYS],
    configure: |settings| {
        let host = Stamp::Host {
            use_ip: settings.get(USE_IP),
            found: None,
        };
        stamp(
            settings.get(HOST_HEADER),
            settings.get(PRESERVE_IF_ASKED),
            host,
        )
    },
};

pub(super) const STATIC: Component<Box<dyn Interceptor>> = Component {
    alias: "static",
    classes: &["org.apache.flume.interceptor.StaticInterceptor$Builder"],
    help: "Sets a header to a fixed value.",
    keys: &[STATIC_KEYS, PRESERVING_KEYS],
    configure: |settings| {
        stamp(
            settings.get(KEY),
            settings.get(PRESERVE),
            Stamp::Fixed(settings.get(VALUE)),
        )
    },
};

pub(super) const UUID: Component<Box<dyn Interceptor>> = Component {
    alias: "uuid",
    classes: &["org.apache.flume.sink.solr.morphline.UUIDInterceptor$Builder"],
    help: "Sets a header to a random UUID.",
    keys: &[UUID_KEYS, PRESERVING_KEYS],
    configure: |settings| {
        let prefix = settings.get(PREFIX).unwrap_or_default();
        stamp(
            settings.get(UUID_HEADER),
            settings.get(PRESERVE),
            Stamp::Uuid { prefix },
        )
    },
};

fn stamp(name: String, preserve: bool, stamp: Stamp) -> Option<Box<dyn Interceptor>> {
    Some(Box::new(Stamper {
        name,
        preserve,
        stamp,
    }))
}

struct Stamper {
    name: String,
    preserve: bool,
    stamp: Stamp,
}

enum Stamp {
    Fixed(String),
    Time,
    /// Looked up for the first batch, because configuring must not use the network.
    Host {
        use_ip: bool,
        found: Option<Option<String>>,
    },
    Uuid {
        prefix: String,
    },
}

impl Interceptor for Stamper {
    fn may_conceal(&self) -> bool {
        false
    }

    fn intercept(&mut self, batch: &mut EventBatch, _: &mut Vec<Rejection>) {
        let is_wanted =
            |headers: &HeaderMap| !self.preserve || headers.view().get_bytes(&self.name).is_none();
        let mut digits = itoa::Buffer::new();
        let value = match &mut self.stamp {
            Stamp::Fixed(value) => value.as_str(),
            Stamp::Time => digits.format(jiff::Timestamp::now().as_millisecond()),
            Stamp::Host { use_ip, found } => {
                match found.get_or_insert_with(|| host_or_warn(*use_ip)) {
                    Some(host) => host,
                    None => return,
                }
            }
            Stamp::Uuid { prefix } => {
                let (mut value, mut random) = (prefix.clone(), rand::rng());
                return batch.edit_each_event_headers(|headers, _| {
                    if is_wanted(headers) {
                        value.truncate(prefix.len());
                        value.push_str(
                            uuid::Builder::from_random_bytes(random.random())
                                .into_uuid()
                                .hyphenated()
                                .encode_lower(&mut uuid::Uuid::encode_buffer()),
                        );
                        headers.insert(&self.name, &value);
                    }
                });
            }
        };
        batch.edit_headers(|headers| {
            if is_wanted(headers) {
                headers.insert(&self.name, value);
            }
        });
    }

    fn repeatability(&self) -> Repeatability<'_> {
        match self.stamp {
            Stamp::Fixed(_) => Repeatability::Always,
            _ => Repeatability::ExceptHeader(&self.name),
        }
    }
}

fn host_or_warn(use_ip: bool) -> Option<String> {
    host(use_ip).inspect_err(|error| log::warn!("the host interceptor sets no header, because this machine's name does not resolve: {error}")).ok()
}

fn host(use_ip: bool) -> io::Result<String> {
    if use_ip {
        Ok(host::address()?.to_string())
    } else {
        host::full_name()
    }
}
