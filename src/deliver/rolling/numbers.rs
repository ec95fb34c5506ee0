//! The numbers in the names of buckets' files.
//!
//! They are the time in milliseconds, but run ahead of it while more than a thousand files a second
//! are made. A later run must not fall back: its files would sort before older ones, and have the
//! names of those that were moved away.

use std::sync::atomic::{AtomicI64, Ordering};

use jiff::Timestamp;

use super::Site;
use crate::channel;
use crate::deliver::path_manager::unique_millis;
use crate::ingest::cursor_names;

static LAST: AtomicI64 = AtomicI64::new(0);

/// A number above all before it, by more than `gap`.
pub(crate) fn next_number(gap: i64) -> i64 {
    unique_millis(&LAST, gap)
}

/// The cursor to commit before the latest numbers are used, if the clock does not vouch for them.
pub(crate) fn lead(site: &Site) -> Option<(String, Option<Vec<u8>>)> {
    let last = LAST.load(Ordering::Relaxed);
    let is_ahead = !site.is_serial() && last > Timestamp::now().as_millisecond();
    is_ahead.then(|| (cursor_name(site), Some(last.to_be_bytes().into())))
}

/// Goes on from an earlier run's lead.
pub(crate) fn resume(site: &Site) -> channel::Result<()> {
    if !site.is_serial()
        && let Some(value) = site.ledger().cursor(&cursor_name(site))?
        && let Ok(bytes) = value.try_into()
    {
        LAST.fetch_max(i64::from_be_bytes(bytes), Ordering::Relaxed);
    }
    Ok(())
}

fn cursor_name(site: &Site) -> String {
    cursor_names::of_sink(&site.context.name, "number")
}
