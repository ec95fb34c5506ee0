//! Where events go that cannot go where they should.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::channel::{Channel, Result};
use crate::config::clip;
use crate::event::HeaderMap;

/// The header that says why an event was set aside.
pub const REASON_HEADER: &str = "penstock.reason";
/// The header that names the component that set it aside, such as `source r1`.
pub const ORIGIN_HEADER: &str = "penstock.origin";
/// The header that says when, in RFC 3339 form, to the millisecond.
pub const TIME_HEADER: &str = "penstock.time";

/// A reason may quote the event, so it is cut to this.
const REASON_BYTES: usize = 1024;

/// The present moment, as a value for [`TIME_HEADER`].
pub fn time_header() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

/// Adds the headers that explain why an event was set aside.
pub fn annotate(headers: &mut HeaderMap, reason: &str, origin: &str, time: &str) {
    headers.insert(REASON_HEADER, clip(reason, REASON_BYTES));
    headers.insert(ORIGIN_HEADER, origin);
    headers.insert(TIME_HEADER, time);
}

type Opener = dyn Fn(bool) -> Result<Option<Channel>> + Send + Sync;

/// The channel for dead letters, or for unrouted events. It is created only when first needed.
/// Clones share it.
#[derive(Clone)]
pub struct SideChannel {
    opened: Arc<Mutex<Option<Channel>>>,
    open: Arc<Opener>,
}

impl SideChannel {
    /// `open(create)` opens the channel. If there is none yet, it creates one or returns `None`,
    /// as `create` says.
    pub fn new(open: impl Fn(bool) -> Result<Option<Channel>> + Send + Sync + 'static) -> Self {
        Self {
            opened: Arc::default(),
            open: Arc::new(open),
        }
    }

    /// The channel, which is created if need be.
    pub fn get(&self) -> Result<Channel> {
        self.open(true)?.ok_or(crate::Error::Closed)
    }

    /// The channel, if this run or an earlier one has created it.
    pub fn existing(&self) -> Result<Option<Channel>> {
        self.open(false)
    }

    /// Closes the channel, so that its next use opens it again.
    pub(crate) fn close(&self) -> Result<()> {
        let mut opened = self.opened.lock();
        opened.take().map_or(Ok(()), |channel| channel.close())
    }

    pub(crate) fn open(&self, create: bool) -> Result<Option<Channel>> {
        let mut opened = self.opened.lock();
        if opened.is_none() {
            *opened = (self.open)(create)?;
        }
        Ok(opened.clone())
    }
}

impl From<Channel> for SideChannel {
    fn from(channel: Channel) -> Self {
        Self::new(move |_| Ok(Some(channel.clone())))
    }
}
