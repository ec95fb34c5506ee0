//! A source's routing, from its settings.

use super::{Routing, interceptor, selector};
use crate::config::{Name, Settings, key, keys};

keys! {
    pub KEYS;
    /// The source's interceptors, in the order they run. Each has its keys under `interceptors.NAME.`.
    INTERCEPTORS: Option<Vec<String>> = key("interceptors");
    /// How events are shared among the source's channels.
    SELECTOR: Name = key("selector.type").default("replicating");
}

/// Keys that the fingerprint leaves out. They only pace a source, so they can be tuned after a
/// crash without repeating events. The channels count by name, however they were written.
const UNFINGERPRINTED: &[&str] = &[
    "backoffSleepIncrement",
    "batchSize",
    "batchTimeout",
    "channels",
    "maxBackoff",
    "maxBackoffSleep",
    "maxBatchCount",
    "pollDelay",
    "writePosInterval",
];

impl Routing {
    /// The keys that every source has for its routing.
    pub const KEYS: &[crate::config::Declaration] = KEYS;

    /// Declares and reads `interceptors` and `selector.*` in the settings of a source, which writes
    /// to `channels`. `None` if that recorded an error.
    pub fn configure(settings: &Settings, channels: &[String]) -> Option<Self> {
        settings.declare(KEYS);
        let errors = settings.error_count();
        let interceptors = settings.nested_list(INTERCEPTORS, &interceptor::ALL);
        let selector = settings
            .nested(SELECTOR, &selector::ALL)
            .and_then(|build| build(&settings.under("selector"), channels));
        let (interceptors, selector) = (interceptors?, selector?);

        let mut keys: Vec<_> = settings.key_names().collect();
        keys.retain(|key| !UNFINGERPRINTED.contains(key));
        let mut channels: Vec<_> = channels.iter().map(String::as_bytes).collect();
        channels.sort_unstable();
        let inputs = interceptors
            .iter()
            .map(|(_, interceptor)| interceptor.outside_input());
        let fingerprint = channels
            .into_iter()
            .chain(inputs)
            .fold(settings.fingerprint(&keys), mix);
        (settings.error_count() == errors).then_some(Self {
            interceptors,
            selector,
            fingerprint,
        })
    }
}

/// Cursors store the result, so it must not change between versions.
fn mix(fingerprint: u64, part: &[u8]) -> u64 {
    let summary = ((part.len() as u64) << 32) | u64::from(crc32fast::hash(part));
    (fingerprint.rotate_left(29) ^ summary).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
