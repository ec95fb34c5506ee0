//! Hadoop's keys for one object store. Each is read, refused, or named in a warning.

use std::collections::BTreeMap;

use super::SEE_DOCS;
use crate::config::Settings;
use crate::connectors::hdfs::keys::PATH;
use crate::connectors::hdfs::site_files::SiteFiles;

/// A key with a word that starts so decides who the sink is, where its requests go, or how objects
/// are protected. To run without it would be wrong, not just slower.
const BINDING: [&str; 22] = [
    "accesspoint",
    "acl",
    "auth",
    "cpk",
    "credential",
    "cse",
    "encryption",
    "endpoint",
    "grants",
    "header",
    "impersonation",
    "keyprovider",
    "oauth",
    "override",
    "proxy",
    "role",
    "sas",
    "secure",
    "serversideencryption",
    "enableserversideencryption",
    "sign",
    "token",
];
/// Unless it also has one of these, and only tunes that.
const TUNING: [&str; 8] = [
    "audit", "cache", "caching", "expect", "expiry", "retry", "saskey", "timeout",
];

pub(super) struct HadoopKeys {
    /// The prefixes of the store's keys. A later one wins.
    families: &'static [&'static str],
    /// By their names in lower case, without the prefix; with their names as written.
    unread: BTreeMap<String, (String, String)>,
}

impl HadoopKeys {
    pub fn new(site: &SiteFiles, families: &'static [&'static str]) -> Self {
        let unread = BTreeMap::new();
        let mut keys = Self { families, unread };
        for family in families {
            let members = site.values.iter().filter(|it| it.0.starts_with(family));
            members.for_each(|(name, value)| keys.insert(name, value.clone()));
        }
        keys
    }

    pub fn insert(&mut self, name: &str, value: String) {
        let short = self.families.iter().find_map(|it| name.strip_prefix(it));
        if let Some(short) = short.filter(|_| !value.is_empty()) {
            self.unread
                .insert(short.to_lowercase(), (name.into(), value));
        }
    }

    /// Lets the keys for one bucket or account replace the general ones. `general` gives the name
    /// that such a key replaces.
    pub fn specialise(&mut self, general: impl Fn(&str) -> Option<&str>) {
        let specific = self
            .unread
            .extract_if(.., |name, _| general(name).is_some());
        for (name, entry) in specific.collect::<Vec<_>>() {
            self.unread
                .extend(general(&name).map(|name| (name.into(), entry)));
        }
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.unread.remove(name).map(|(_, value)| value)
    }

    /// Takes a key, and says whether it has `value`.
    pub fn take_is(&mut self, name: &str, value: &str) -> bool {
        self.take(name)
            .is_some_and(|it| it.eq_ignore_ascii_case(value))
    }

    /// Takes those that `matches`, and gives their names and values.
    pub fn take_all(&mut self, matches: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let taken = self.unread.extract_if(.., |name, _| matches(name));
        taken.map(|(name, (_, value))| (name, value)).collect()
    }

    pub fn report_unread(mut self, settings: &Settings) {
        // It names the Java class for the scheme.
        self.take("impl");
        let mut without_effect = Vec::new();
        for (short, (name, value)) in &self.unread {
            let has = |starts: &[&str]| {
                (short.split(['.', '-'])).any(|word| starts.iter().any(|it| word.starts_with(it)))
            };
            if has(&BINDING) && !has(&TUNING) && !value.eq_ignore_ascii_case("false") {
                let problem = format!("Hadoop's files set `{name}`, which is not supported");
                let remedy = format!("give --conf a copy of them without it; {SEE_DOCS}");
                settings.error(PATH, problem, remedy);
            } else {
                without_effect.push(name.as_str());
            }
        }
        if !without_effect.is_empty() {
            let names = without_effect.join(", ");
            let problem = format!("these keys of Hadoop's have no effect here: {names}");
            settings.warn(PATH, problem, SEE_DOCS);
        }
    }
}
