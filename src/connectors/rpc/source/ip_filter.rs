//! Flume's rules for who may connect.

use std::cell::LazyCell;
use std::net::IpAddr;

use regex::Regex;

use crate::config::{Settings, key, keys};
use crate::net::tls::Switch;

keys! {
    pub(super) KEYS;
    /// Whether `ipFilterRules` decide who may connect.
    ENABLED: Switch = key("ipFilter").default("false");
    /// Rules such as `allow:ip:10.1.*, allow:name:localhost, deny:ip:*`. The first that matches
    /// decides. A client that matches none is admitted, unless all the rules are `allow`.
    RULES: Option<String> = key("ipFilterRules");
}

enum Subject {
    Address(Regex),
    Name(Regex),
    ThisHost,
}

pub(super) struct IpFilter {
    /// Each with whether it admits.
    rules: Vec<(Subject, bool)>,
}

impl IpFilter {
    /// `None` if there is to be no filter, or an error was recorded.
    pub fn configure(settings: &Settings) -> Option<Self> {
        if settings.get(ENABLED) == Switch::Off {
            if settings.get(RULES).is_some() {
                settings.warn(RULES, "everyone may connect", "set `ipFilter = true`");
            }
            return None;
        }
        if settings.get(RULES).is_none() {
            settings.error(
                RULES,
                "the filter has no rules",
                "set it, or remove `ipFilter`",
            );
        }
        let filter = settings.parse(RULES, Self::parse)?;
        if !filter.admits_others() {
            let problem = "clients that match no rule are refused, where Flume admitted them";
            settings.warn(
                RULES,
                problem,
                "end the rules with `deny:ip:*` or `allow:ip:*`",
            );
        }
        Some(filter)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let rules = text
            .split(',')
            .map(str::trim)
            .filter(|rule| !rule.is_empty());
        let rules = rules
            .map(|rule| parse_rule(rule).map_err(|problem| format!("the rule {rule:?} {problem}")));
        Ok(Self {
            rules: rules.collect::<Result<_, _>>()?,
        })
    }

    fn admits_others(&self) -> bool {
        self.rules.iter().any(|(_, admits)| !admits)
    }

    /// Whether [`IpFilter::admits`] may wait for a name server.
    pub fn needs_names(&self) -> bool {
        self.rules
            .iter()
            .any(|(subject, _)| !matches!(subject, Subject::Address(_)))
    }

    pub fn admits(&self, peer: IpAddr) -> bool {
        let name = LazyCell::new(|| {
            // Whoever owns an address chooses its name, so that counts only if it leads back.
            let name = dns_lookup::lookup_addr(&peer).ok();
            name.filter(|name| leads_to(name, peer))
                .unwrap_or_else(|| peer.to_string())
        });
        let matches = |subject: &Subject| match subject {
            Subject::Address(pattern) => {
                pattern.is_match(&peer.to_string()) || pattern.is_match(&in_full(peer))
            }
            Subject::Name(pattern) => pattern.is_match(&name),
            Subject::ThisHost => {
                peer.is_loopback()
                    || dns_lookup::get_hostname().is_ok_and(|own| leads_to(&own, peer))
            }
        };
        let rule = self.rules.iter().find(|(subject, _)| matches(subject));
        rule.map_or_else(|| self.admits_others(), |(_, admits)| *admits)
    }
}

fn parse_rule(rule: &str) -> Result<(Subject, bool), &'static str> {
    const FORM: &str = "is not like allow:ip:PATTERN or deny:name:PATTERN";
    let parts: Vec<_> = rule.splitn(3, ':').map(str::trim).collect();
    let [verdict @ ("allow" | "deny"), kind, pattern] = parts[..] else {
        return Err(FORM);
    };
    if pattern.is_empty() || pattern.contains(['/', ' ']) {
        return Err("can never match; write a network as 10.1.*, and put commas between rules");
    }
    let regex = pattern
        .replace('.', r"\.")
        .replace('*', ".*")
        .replace('?', ".");
    let regex = Regex::new(&format!("(?i)^(?:{regex})$")).map_err(|_| "has a bad pattern")?;
    let subject = match (kind, pattern) {
        ("ip", _) => Subject::Address(regex),
        ("name", "localhost") => Subject::ThisHost,
        ("name", _) => Subject::Name(regex),
        _ => return Err(FORM),
    };
    Ok((subject, verdict == "allow"))
}

fn leads_to(name: &str, address: IpAddr) -> bool {
    dns_lookup::lookup_host(name).is_ok_and(|found| found.into_iter().any(|it| it == address))
}

/// As Java writes it, with no run of zeros left out.
fn in_full(address: IpAddr) -> String {
    match address {
        IpAddr::V4(_) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|part| format!("{part:x}")).join(":"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_rule_decides_and_an_allow_list_shuts_out_the_rest() {
        for (rules, peer, is_admitted) in [
            ("allow:ip:10.1.*, deny:ip:*", "10.1.2.3", true),
            ("allow:ip:10.1.*, deny:ip:*", "10.10.2.3", false),
            ("deny:ip:10.0.0.?,allow:ip:10.*", "10.0.0.5", false),
            ("deny:ip:10.0.0.?", "10.0.0.55", true),
            ("allow:ip:10.0.0.[1-3]", "10.0.0.2", true),
            ("allow:ip:10.0.0.[1-3]", "10.0.0.4", false),
            ("deny:ip:0:0:0:0:0:0:0:1", "::1", false),
            ("deny:ip:::1", "::1", false),
            ("allow:name:localhost,deny:ip:*", "127.0.0.1", true),
        ] {
            let filter = IpFilter::parse(rules).unwrap();
            assert_eq!(
                filter.admits(peer.parse().unwrap()),
                is_admitted,
                "{rules} {peer}"
            );
        }
    }

    #[test]
    fn a_rule_that_cannot_work_is_an_error() {
        for rule in [
            "permit:ip:*",
            "deny:ip",
            "deny:mac:*",
            "deny:ip:10.0.0.0/8",
            "deny:ip:(",
        ] {
            assert!(IpFilter::parse(rule).err().unwrap().contains(rule));
        }
    }
}
