//! Choosing protocol versions and cipher suites by their Java names.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use super::options::{EXCLUDE_PROTOCOLS, EXCLUDE_SUITES, INCLUDE_PROTOCOLS, INCLUDE_SUITES};
use crate::config::{Key, Settings};

static VERSIONS: [(&str, &SupportedProtocolVersion); 2] =
    [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)];
const OBSOLETE_VERSIONS: [&str; 5] = ["SSLv2Hello", "SSLv2", "SSLv3", "TLSv1", "TLSv1.1"];

/// What may be negotiated.
#[derive(Clone)]
pub(super) struct Suites {
    pub versions: Vec<&'static SupportedProtocolVersion>,
    suites: Vec<SupportedCipherSuite>,
}

impl Suites {
    pub fn provider(&self) -> Arc<CryptoProvider> {
        Arc::new(CryptoProvider {
            cipher_suites: self.suites.clone(),
            ..aws_lc_rs::default_provider()
        })
    }
}

type ListKey = Key<Option<Vec<String>>>;

/// The component's list, or else the global one called `flume.ssl.NAME`.
fn list(settings: &Settings, key: ListKey, name: &str) -> Vec<String> {
    let variable = format!("FLUME_SSL_{}", name.replace('.', "_").to_ascii_uppercase());
    settings.get(key).unwrap_or_else(|| {
        let text = settings
            .global(&format!("flume.ssl.{name}"), &variable)
            .unwrap_or_default();
        let names = text.split([',', ' ']).filter(|name| !name.is_empty());
        names.map(String::from).collect()
    })
}

fn is_allowed(name: &str, include: &[String], exclude: &[String]) -> bool {
    let is_in = |list: &[String]| list.iter().any(|known| known.eq_ignore_ascii_case(name));
    (include.is_empty() || is_in(include)) && !is_in(exclude)
}

fn java_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}

pub(super) fn configure(settings: &Settings) -> Suites {
    let include = list(settings, INCLUDE_PROTOCOLS, "include.protocols");
    let exclude = list(settings, EXCLUDE_PROTOCOLS, "exclude.protocols");
    for (key, names) in [(INCLUDE_PROTOCOLS, &include), (EXCLUDE_PROTOCOLS, &exclude)] {
        for name in names {
            let mut known = VERSIONS
                .iter()
                .map(|(name, _)| name)
                .chain(&OBSOLETE_VERSIONS);
            if !known.any(|known| known.eq_ignore_ascii_case(name)) {
                let problem = format!("{name} is not a protocol");
                settings.error(key, problem, "write it as `TLSv1.2` is written");
            }
        }
    }
    let allowed = VERSIONS
        .iter()
        .filter(|(name, _)| is_allowed(name, &include, &exclude));
    let versions: Vec<_> = allowed.map(|(_, version)| *version).collect();
    if versions.is_empty() {
        let key = if include.is_empty() {
            EXCLUDE_PROTOCOLS
        } else {
            INCLUDE_PROTOCOLS
        };
        settings.error(
            key,
            "no supported protocol is left",
            "allow TLSv1.2 or TLSv1.3",
        );
    }

    let include = list(settings, INCLUDE_SUITES, "include.cipherSuites");
    let exclude = list(settings, EXCLUDE_SUITES, "exclude.cipherSuites");
    let is_name = |name: &&String| name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
    if let Some(pattern) = exclude.iter().find(|name| !is_name(name)) {
        let problem = format!("{pattern} is not the name of a cipher suite");
        settings.error(EXCLUDE_SUITES, problem, "name each suite in full");
    }
    let mut suites = aws_lc_rs::DEFAULT_CIPHER_SUITES.to_vec();
    suites.retain(|suite| versions.contains(&suite.version()));
    let available: Vec<_> = suites.iter().map(java_name).collect();
    suites.retain(|suite| is_allowed(&java_name(suite), &include, &exclude));
    if suites.is_empty() && !versions.is_empty() {
        let key = if include.is_empty() {
            EXCLUDE_SUITES
        } else {
            INCLUDE_SUITES
        };
        let remedy = format!("allow one of {}", available.join(", "));
        settings.error(key, "no supported cipher suite is left", remedy);
    }
    // Offering a version that has no suite would make its handshakes fail.
    let has_suite = |version: &&_| suites.iter().any(|suite| suite.version() == *version);
    let versions = versions.into_iter().filter(has_suite).collect();
    Suites { versions, suites }
}
