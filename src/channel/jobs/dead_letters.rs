//! Moving a job to the channel of dead letters, exactly once.
//!
//! The put comes first, so that a crash loses nothing. It sets a cursor that names the event, so
//! that a crash repeats nothing either. That cursor goes once the take has committed.

use std::time::Duration;

use super::held::Held;
use crate::channel::{Channel, Error, Result};

/// The header of a dead letter that says why it is one.
pub const REASON_HEADER: &str = "penstock.reason";
/// The header of a dead letter that says how often it was tried.
pub const ATTEMPTS_HEADER: &str = "penstock.attempts";

const MAX_REASON_BYTES: usize = 256;

pub(super) fn shortened(mut reason: String) -> String {
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    reason
}

fn marker(held: &Held) -> Option<String> {
    (held.entry().id).map(|id| format!("penstock.dead-letter/{id}"))
}

/// Makes the dead letter durable, unless it is already. It does not wait for room.
pub(super) fn put(dead_letters: &Channel, held: &Held, reason: &str) -> Result<()> {
    let chain = dead_letters.chain()?;
    let mut put = chain.put();
    if let Some(marker) = marker(held) {
        if chain.cursor(&marker)?.is_some() && !fail_point!("jobs/dead-letter-once") {
            return Ok(());
        }
        put.set_cursor(marker, [])?;
    }
    let event = held.entry().event;
    let letter = (event.to_event().with_header(REASON_HEADER, reason))
        .with_header(ATTEMPTS_HEADER, &held.record.attempts.to_string());
    match put.put(letter) {
        Err(Error::TooLarge { .. }) => put.put(event)?,
        added => added?,
    }
    put.reserve(Duration::ZERO)?;
    put.commit()
}

/// Removes the job from its queue, after [`put`].
pub(super) fn acknowledge(dead_letters: &Channel, held: Held) -> Result<()> {
    let marker = marker(&held);
    held.submit_removal(Default::default())?.wait()?;
    let forget = |marker| {
        let mut put = dead_letters.put()?;
        put.remove_cursor(marker)?;
        put.submit()
    };
    // A marker that stays only takes a few bytes.
    let _ = marker.map(forget);
    Ok(())
}
