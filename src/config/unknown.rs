//! Keys that no component declares, and what may have been meant.

use std::collections::{BTreeMap, BTreeSet};

use super::{Declaration, Diagnostic, Property, Severity};

/// The keys declared so far within one component.
#[derive(Default)]
pub(super) struct Known {
    by_prefix: BTreeMap<String, Vec<Declaration>>,
    excused: BTreeSet<String>,
}

/// The empty prefix, and each part of `key` up to a dot.
fn prefixes(key: &str) -> impl Iterator<Item = &str> {
    std::iter::once("").chain(key.match_indices('.').take(16).map(|(dot, _)| &key[..=dot]))
}

impl Known {
    pub(super) fn declare(&mut self, prefix: &str, keys: &[Declaration]) {
        self.by_prefix
            .entry(prefix.into())
            .or_default()
            .extend(keys);
    }

    pub(super) fn excuse(&mut self, prefix: &str) {
        self.excused.insert(prefix.into());
    }

    /// Whether the innermost part that `key` belongs to is of an unknown type.
    fn is_excused(&self, key: &str) -> bool {
        let parts = prefixes(key).filter(|prefix| {
            self.excused.contains(*prefix) || self.by_prefix.contains_key(*prefix)
        });
        parts
            .last()
            .is_some_and(|prefix| self.excused.contains(prefix))
    }

    pub(super) fn declaration(&self, key: &str) -> Option<Declaration> {
        prefixes(key).find_map(|prefix| {
            self.by_prefix
                .get(prefix)?
                .iter()
                .find(|known| known.matches(&key[prefix.len()..]))
                .copied()
        })
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = plain(word);
    let allowed = (word.len() / 4).clamp(1, 3);
    let scored = candidates.into_iter().filter_map(|candidate| {
        let name = plain(candidate.as_ref());
        // A part too few or too many: `batchSize` for `sink.batchSize`.
        let ends_with = |long: &str, short: &str| {
            long.strip_suffix(short)
                .is_some_and(|rest| rest.ends_with('.'))
        };
        if ends_with(&name, &word) || ends_with(&word, &name) {
            return Some((allowed, candidate));
        }
        (name.len().abs_diff(word.len()) <= allowed)
            .then(|| (strsim::osa_distance(&word, &name), candidate))
    });
    scored
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

fn asks_for_security(name: &str, value: &str) -> bool {
    let is_off = value.is_empty() || value.eq_ignore_ascii_case("false");
    let name = name.to_ascii_lowercase();
    let words = [
        "ssl",
        "tls",
        "keystore",
        "truststore",
        "encrypt",
        "kerberos",
        "keytab",
        "sasl",
    ];
    // At the start of a part or the end of the key, so that `lossless` and `ttlSeconds` are innocent.
    let mentions = |word| {
        name.ends_with(word)
            || name
                .split(['.', '-', '_'])
                .any(|part| part.starts_with(word))
    };
    let plain = name.replace(['.', '-', '_'], "");
    let limits_access = ["ipfilter", "clientauth", "bearertoken"]
        .into_iter()
        .any(|word| plain.ends_with(word));
    !is_off && (limits_access || words.into_iter().any(mentions))
}

/// A warning that shows the key but not its value, which for all anyone knows is a secret.
pub(super) fn report_unknown_key(property: &Property, problem: &str, remedy: String) -> Diagnostic {
    Diagnostic {
        text: None,
        ..property.diagnostic(Severity::Warning, problem, remedy)
    }
}

/// The problem with `property`, if no part of the component at `prefix` declares it.
pub(super) fn report_unknown(
    property: &Property,
    prefix: &str,
    known: &Known,
) -> Option<Diagnostic> {
    let key = &property.key;
    if known.declaration(key).is_some() || known.is_excused(key) {
        return None;
    }
    let name = key.strip_prefix(prefix)?;
    let names = known.by_prefix.iter().flat_map(|(nested, keys)| {
        let nested = nested.strip_prefix(prefix).unwrap_or(nested);
        let last_part = name.rsplit('.').next().unwrap_or(name);
        keys.iter().map(move |key| match key.family() {
            Some((before, "")) => format!("{nested}{before}{last_part}"),
            _ => format!("{nested}{}", key.name),
        })
    });
    let meant = closest(name, names);
    // A slip in the word `encryption` itself would otherwise store events in the clear.
    let encrypting = meant.as_deref().filter(|it| it.starts_with("encryption."));
    if asks_for_security(encrypting.unwrap_or(name), &property.value) {
        let problem = "this component cannot honour this security setting";
        let removal = "remove the key if the data may go unprotected";
        let remedy = meant.map_or(removal.into(), |it| format!("write `{it}`, or {removal}"));
        return Some(Diagnostic {
            severity: Severity::Error,
            ..report_unknown_key(property, problem, remedy)
        });
    }
    let remedy = match meant {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => "remove it; `penstock components TYPE` lists the keys".into(),
    };
    Some(report_unknown_key(property, "unknown key, ignored", remedy))
}
