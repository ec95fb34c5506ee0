//! Posting the events of one take.

use std::ops::Range;
use std::time::Duration;

use super::policy::Verdict;
use super::settings::Options;
use crate::channel::Events;
use crate::codec::jsonl;
use crate::config::{choices, clip};
use crate::deliver::dead_letters::DeadLetter;
use crate::event::EventRef;
use crate::net::http_client::{Answer, Client};

/// How much of a refusal's text goes into the reason.
const QUOTED_BYTES: usize = 200;

choices! {
    /// What a request holds.
    pub(super) enum Format { Body = "body", Json = "json", JsonLines = "jsonl" }
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Body => "text/plain",
            Self::Json => "application/json",
            Self::JsonLines => "application/x-ndjson",
        }
    }
}

/// Every event was delivered, or refused for good.
#[derive(Default)]
pub(super) struct Outcome {
    pub sent: usize,
    pub letters: Vec<DeadLetter>,
    /// The reason for each event that the configuration gives up.
    pub discarded: Vec<String>,
}

/// The take must be tried again.
pub(super) struct Outage {
    pub cause: String,
    pub retry_after: Option<Duration>,
}

/// A refused request is halved until the events at fault stand alone, so the rest are delivered.
pub(super) async fn deliver(
    client: &mut Client,
    options: &Options,
    events: &Events,
) -> Result<Outcome, Outage> {
    let mut outcome = Outcome::default();
    let mut events: Vec<_> = events.iter().collect();
    if options.format == Format::Json {
        // Flume would take such an event, and store an empty body.
        let binary = events.extract_if(.., |event| str::from_utf8(event.body).is_err());
        let reason = "the body is not UTF-8, which `format = json` needs; `jsonl` carries any body";
        outcome
            .letters
            .extend(binary.map(|event| DeadLetter::new(event, reason.into())));
    }
    let endpoint = &options.client.endpoint;
    let mut parts: Vec<Range<usize>> =
        Vec::from_iter((!events.is_empty()).then_some(0..events.len()));
    while let Some(part) = parts.pop() {
        let posted = client
            .post(encode(options, &events[part.clone()]).into())
            .await;
        let answer = posted.map_err(|error| Outage {
            cause: format!("no answer from {endpoint}: {error:#}"),
            retry_after: None,
        })?;
        match options.policy.verdict(answer.status) {
            Verdict::Delivered => outcome.sent += part.len(),
            Verdict::Retry => {
                return Err(Outage {
                    cause: format!("{endpoint} answered {}", answer.status),
                    retry_after: answer.retry_after,
                });
            }
            _ if part.len() > 1 => {
                let middle = part.start.midpoint(part.end);
                parts.extend([middle..part.end, part.start..middle]);
            }
            Verdict::DeadLetter => {
                let letter = DeadLetter::new(events[part.start], reason(options, &answer));
                outcome.letters.push(letter);
            }
            Verdict::Discard => outcome.discarded.push(reason(options, &answer)),
        }
    }
    Ok(outcome)
}

fn encode(options: &Options, events: &[EventRef<'_>]) -> Vec<u8> {
    let mut out = Vec::with_capacity(events.iter().map(|event| event.size() + 1).sum());
    match options.format {
        Format::Body => {
            for event in events {
                out.extend_from_slice(event.body);
                out.extend((options.batch_size > 1).then_some(b'\n'));
            }
        }
        Format::JsonLines => events
            .iter()
            .for_each(|event| jsonl::write(&mut out, None, *event)),
        Format::Json => {
            for (index, event) in events.iter().enumerate() {
                out.push(if index == 0 { b'[' } else { b',' });
                jsonl::write(&mut out, None, *event);
            }
            out.push(b']');
        }
    }
    out
}

fn reason(options: &Options, answer: &Answer) -> String {
    let text = String::from_utf8_lossy(&answer.body).trim().to_owned();
    let text = options
        .secrets
        .iter()
        .fold(text, |text, secret| text.replace(secret, "***"));
    let quoted = clip(&text, QUOTED_BYTES);
    let colon = if quoted.is_empty() { "" } else { ": " };
    format!(
        "{} answered {}{colon}{quoted}",
        options.client.endpoint, answer.status
    )
}
