//! Where events go that cannot go where they should.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Routing;
use crate::channel::quota::Quota;
use crate::channel::{Channel, Result};
use crate::config::clip;
use crate::event::{EventRef, HeaderMap, Headers};

/// The header that says why an event was set aside.
pub const REASON_HEADER: &str = crate::channel::REASON_HEADER;
/// The header that names the component that set it aside, such as `source r1`.
pub const ORIGIN_HEADER: &str = "penstock.origin";
/// The header that says when, in RFC 3339 form, to the millisecond.
pub const TIME_HEADER: &str = "penstock.time";
/// For a source's event, the names of the interceptors that it has passed.
const PASSED_HEADER: &str = "penstock.passed";
/// The names of those that it has not passed and that may mask or remove data, if there are any.
const PENDING_HEADER: &str = "penstock.pending";

/// The headers that a replay removes.
pub(super) const EXPLANATIONS: [&str; 5] = [
    REASON_HEADER,
    ORIGIN_HEADER,
    TIME_HEADER,
    PASSED_HEADER,
    PENDING_HEADER,
];

// In what earlier releases set aside, only these reasons tell how far an event got.
pub(super) const BY_INTERCEPTOR: &str = "interceptor ";
pub(super) const UNROUTED: &str = "the selector has no mapping for it and no default";
const OVERSIZED: [&str; 2] = ["it has ", " bytes, and the channel's limit is "];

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

/// The reason for setting an event aside, if it is over `limit`.
pub(super) fn oversized(event: EventRef<'_>, limit: usize) -> Option<String> {
    let ([has, over], size) = (OVERSIZED, event.size());
    (size > limit).then(|| format!("{has}{size}{over}{limit}"))
}

/// The headers for a source's events that are set aside at one place among its interceptors.
pub(super) struct Stage {
    passed: String,
    pending: String,
}

impl Stage {
    /// After the first `count` interceptors of `routing`.
    pub fn after(count: usize, routing: &Routing) -> Self {
        let (passed, ahead) = routing.interceptors.split_at(count);
        let pending = ahead.iter().filter(|(_, it)| it.may_conceal());
        Self {
            passed: Vec::from_iter(passed.iter().map(|(name, _)| &**name)).join(" "),
            pending: Vec::from_iter(pending.map(|(name, _)| &**name)).join(" "),
        }
    }

    pub fn annotate(&self, headers: &mut HeaderMap) {
        headers.insert(PASSED_HEADER, &self.passed);
        match &*self.pending {
            "" => headers.retain(|name| name != PENDING_HEADER),
            pending => headers.insert(PENDING_HEADER, pending),
        }
    }
}

/// Which of its source's interceptors an event has passed, as its headers tell.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passed<'a> {
    Named {
        names: &'a str,
        has_pending: bool,
    },
    /// Those before this one.
    Before(&'a str),
    All,
    Unknown,
}

impl<'a> Passed<'a> {
    pub fn of(headers: Headers<'a>) -> Self {
        if let Some(names) = headers.get(PASSED_HEADER) {
            let has_pending = headers.get(PENDING_HEADER).is_some();
            return Self::Named { names, has_pending };
        }
        let reason = headers.get(REASON_HEADER).unwrap_or_default();
        let size = reason
            .strip_prefix(OVERSIZED[0])
            .and_then(|it| it.split_once(OVERSIZED[1]));
        if reason == UNROUTED || size.is_some_and(|(size, _)| size.parse::<u64>().is_ok()) {
            return Self::All;
        }
        let by = reason
            .strip_prefix(BY_INTERCEPTOR)
            .and_then(|it| it.split_once(": "));
        by.map_or(Self::Unknown, |(name, _)| Self::Before(name))
    }

    /// Whether it has surely passed `name`, which is one of `all`.
    pub fn includes(self, name: &str, all: &[String]) -> bool {
        let place = |name| all.iter().position(|it| it == name);
        match self {
            Self::Named { names, .. } => names.split(' ').any(|it| it == name),
            Self::Before(last) => place(name) < place(last),
            Self::All => true,
            Self::Unknown => false,
        }
    }

    pub fn has_no_mask_ahead(self) -> bool {
        matches!(
            self,
            Self::All
                | Self::Named {
                    has_pending: false,
                    ..
                }
        )
    }
}

type Opener = dyn Fn(bool) -> Result<Option<Channel>> + Send + Sync;

/// The channel for dead letters, or for unrouted events. It is created only when first needed.
/// Clones share it.
#[derive(Clone)]
pub struct SideChannel {
    opened: Arc<Mutex<Option<Channel>>>,
    open: Arc<Opener>,
    quota: Option<Arc<dyn Quota>>,
}

impl SideChannel {
    /// `open(create)` opens the channel. If there is none yet, it creates one or returns `None`,
    /// as `create` says.
    pub fn new(open: impl Fn(bool) -> Result<Option<Channel>> + Send + Sync + 'static) -> Self {
        Self {
            opened: Arc::default(),
            open: Arc::new(open),
            quota: None,
        }
    }

    /// The same channel, for a component that has `quota`.
    pub(crate) fn with_quota(&self, quota: Arc<dyn Quota>) -> Self {
        let quota = Some(quota);
        Self {
            quota,
            ..self.clone()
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
        Ok(opened.as_ref().map(|channel| match &self.quota {
            Some(quota) => channel.with_quota(Arc::clone(quota)),
            None => channel.clone(),
        }))
    }
}

impl From<Channel> for SideChannel {
    fn from(channel: Channel) -> Self {
        Self::new(move |_| Ok(Some(channel.clone())))
    }
}
