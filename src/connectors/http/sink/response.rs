//! What a server's answer means for the events of a request.

use std::time::Duration;

use super::body::Format;
use super::bulk::{self, Bulk};
use super::policy::Verdict;
use super::settings::Options;
use crate::component::ErrorKind;
use crate::config::{clip, printable};
use crate::deliver::driver::{Answer, EventResult, Outage, Refusal};
use crate::net::http_client::{Response, StatusCode, kind_of, origin};

/// How much of the server's text goes into a reason.
const QUOTED_BYTES: usize = 700;
/// How much of it is searched for secrets first.
const SEARCHED_BYTES: usize = 16 << 10;

/// A status that is no success, with the server's text.
enum Failure {
    Refused(Refusal),
    Retry(Outage),
}

impl Options {
    pub fn answer(&self, response: &Response, events: usize) -> Answer {
        let Response { status, body, .. } = response;
        if status.is_success() {
            return self.bulk_answer(response, events);
        }
        let is_chosen = self.endpoint.has_headers;
        match self.failure(*status, body, is_chosen, response.retry_after) {
            Failure::Refused(refusal) if *status == StatusCode::PAYLOAD_TOO_LARGE => {
                Answer::TooLarge(refusal)
            }
            // All these events have chosen this URL, so halving would tell nothing.
            Failure::Refused(refusal) if is_chosen && Verdict::is_about_target(*status) => {
                Answer::Each(
                    (0..events)
                        .map(|index| (index, EventResult::Refused(refusal.clone())))
                        .collect(),
                )
            }
            Failure::Refused(refusal) => Answer::Refused(refusal),
            // Flume says this also of a request that is too large for its channel.
            Failure::Retry(outage)
                if self.format == Format::Json && *status == StatusCode::SERVICE_UNAVAILABLE =>
            {
                Answer::Outage(outage.or_too_large())
            }
            Failure::Retry(outage) => Answer::Outage(outage),
        }
    }

    fn bulk_answer(&self, response: &Response, events: usize) -> Answer {
        let is_expected = self
            .endpoint
            .url
            .path()
            .trim_end_matches('/')
            .ends_with("/_bulk");
        let items = match bulk::read(&response.body, is_expected) {
            Bulk::Accepted => return Answer::Accepted,
            Bulk::Items(items) => items,
            Bulk::Unclear => {
                let what = format!("{}, but not that it has every event", response.status);
                return Answer::Outage(Outage::new(
                    ErrorKind::Protocol,
                    self.reason(what, &response.body),
                ));
            }
        };
        // While other items pass, a missing or forbidden index is the choice of those that fail.
        let is_chosen = items.iter().any(Option::is_none);
        let failures = items.iter().enumerate().filter_map(|(index, item)| {
            let (status, error) = (*item)?;
            Some((
                index,
                self.failure(status, error.as_bytes(), is_chosen, response.retry_after),
            ))
        });
        if items.len() == events {
            let result = |(index, failure)| match failure {
                Failure::Refused(refusal) => (index, EventResult::Refused(refusal)),
                Failure::Retry(outage) => (index, EventResult::Retry(outage)),
            };
            return Answer::Each(failures.map(result).collect());
        }
        // Items are not events, so all are sent again, and those that passed repeat.
        match failures.min_by_key(|(_, failure)| matches!(failure, Failure::Refused(_))) {
            Some((_, Failure::Refused(refusal))) => Answer::Refused(refusal),
            Some((_, Failure::Retry(outage))) => Answer::Outage(outage),
            None => Answer::Accepted,
        }
    }

    fn failure(
        &self,
        status: StatusCode,
        text: &[u8],
        is_chosen: bool,
        pause: Option<Duration>,
    ) -> Failure {
        let refusal = || Refusal::new(self.reason(status.to_string(), text));
        Failure::Refused(match (self.policy.verdict(status, is_chosen), pause) {
            (Verdict::DeadLetter, _) => refusal(),
            (Verdict::DiscardIfBad, _) => refusal().discarding(),
            (Verdict::Discard, _) => refusal().discarding().certain(),
            (Verdict::Retry, None) => {
                return Failure::Retry(Outage::new(
                    kind_of(status),
                    self.reason(status.to_string(), text),
                ));
            }
            (Verdict::Retry, Some(pause)) => {
                let what = format!("{status}, and asked for a pause of {} s", pause.as_secs());
                return Failure::Retry(
                    Outage::new(kind_of(status), self.reason(what, text)).pause(pause),
                );
            }
        })
    }

    fn reason(&self, what: String, text: &[u8]) -> String {
        let text = text.trim_ascii();
        let text = String::from_utf8_lossy(&text[..text.len().min(SEARCHED_BYTES)]).into_owned();
        let text = (self.secrets.iter()).fold(text, |text, secret| text.replace(secret, "***"));
        let colon = if text.is_empty() { "" } else { ": " };
        let (server, quoted) = (origin(&self.endpoint.url), clip(&text, QUOTED_BYTES));
        format!("{server} answered {what}{colon}{}", printable(quoted))
    }
}
