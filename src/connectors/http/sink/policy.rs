//! What each status means for the events of a request.

use std::collections::HashMap;

use hyper::StatusCode;

use crate::config::{Family, Settings, key, keys};

/// The 4xx statuses that speak of the credentials, the URL or the moment, and not of the events.
const NOT_ABOUT_EVENTS: [u16; 16] = [
    401, 402, 403, 404, 405, 406, 407, 408, 410, 415, 421, 423, 425, 426, 429, 431,
];

keys! {
    pub(super) POLICY_KEYS;
    /// For a status such as `404`, or a class such as `4XX`: `true` sends its events again, and
    /// `false` discards them.
    ROLLBACK: Family<bool> = key("rollback.<CODE>");
    /// `false` discards the events that would go to dead letters.
    DEFAULT_ROLLBACK: bool = key("defaultRollback").default("true");
    /// Every retry follows a pause.
    _DEFAULT_BACKOFF: () = key("defaultBackoff");
    /// Every retry follows a pause.
    _BACKOFF: Family<()> = key("backoff.<CODE>");
    /// Every event is counted.
    _DEFAULT_METRICS: () = key("defaultIncrementMetrics");
    /// Every event is counted.
    _METRICS: Family<()> = key("incrementMetrics.<CODE>");
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Retry,
    DeadLetter,
    /// Where there would be a dead letter, and so not while everything is refused.
    DiscardIfBad,
    Discard,
}

impl Verdict {
    /// Whether the status says that a URL or an index is missing or forbidden.
    pub fn is_about_target(status: StatusCode) -> bool {
        matches!(status.as_u16(), 403 | 404 | 405 | 410)
    }
}

pub(super) struct Policy {
    rollback: HashMap<String, bool>,
    keeps_refused: bool,
}

impl Policy {
    pub fn configure(settings: &Settings) -> Self {
        let mut rollback = HashMap::new();
        for (code, rolls_back) in settings.members(ROLLBACK) {
            let key = ROLLBACK.at(&code);
            match code.as_bytes() {
                [b'2', _, _] if rolls_back => {
                    settings.warn(key, "2xx always commits", "remove the key")
                }
                [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'] | [b'1'..=b'5', b'X', b'X'] => {
                    rollback.insert(code, rolls_back);
                }
                _ => settings.warn(
                    key,
                    "this is no status, and is ignored",
                    "write it like 404 or 4XX",
                ),
            }
        }
        let keeps_refused = settings.get(DEFAULT_ROLLBACK);
        Self {
            rollback,
            keeps_refused,
        }
    }

    /// For a status that is no success. `is_chosen` says that the events have chosen their target.
    pub fn verdict(&self, status: StatusCode, is_chosen: bool) -> Verdict {
        let code = status.as_u16();
        let is_excused =
            NOT_ABOUT_EVENTS.contains(&code) && !(is_chosen && Verdict::is_about_target(status));
        // Whoever wrote `4XX` meant bad events, and not an expired token.
        let class = self
            .rollback
            .get(&format!("{}XX", code / 100))
            .filter(|_| !is_excused);
        match self.rollback.get(status.as_str()).or(class) {
            Some(true) => Verdict::Retry,
            Some(false) => Verdict::Discard,
            None if is_excused || !status.is_client_error() => Verdict::Retry,
            None if self.keeps_refused => Verdict::DeadLetter,
            None => Verdict::DiscardIfBad,
        }
    }
}
