//! What a component tells of its own health. The agent judges it.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use super::Error;
use super::metrics::Counters;

/// What a component may have to wait for, from the most specific to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependency {
    /// The server or program that it delivers to.
    Destination,
    /// An interceptor's script.
    Script,
    /// A file system.
    Disk,
    /// Whatever keeps one of its steps from returning. The agent watches for this by itself.
    Step,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SelfReport {
    pub is_failing: bool,
    /// With its time. It is kept after the component has recovered.
    pub last_failure: Option<(SystemTime, Error)>,
    pub advice: Option<&'static str>,
    pub is_holding_back: bool,
    waiting: Vec<(Dependency, Instant)>,
    blocking_calls: Vec<(Dependency, Instant)>,
}

impl SelfReport {
    /// What it waits for, and since when.
    pub fn waits(&self) -> impl Iterator<Item = (Dependency, Instant)> {
        self.waiting.iter().chain(&self.blocking_calls).copied()
    }
}

impl Counters {
    /// Says since when work has been outstanding with no answer, or that none is. Move the time
    /// forward at each answer. A long wait makes the component unhealthy.
    pub fn set_waiting(&self, on: Dependency, since: Option<Instant>) {
        let waiting = &mut self.report.lock().waiting;
        waiting.retain(|&(known, _)| known != on);
        waiting.extend(since.map(|since| (on, since)));
    }

    /// The same for a blocking call, until the result is dropped. Calls may overlap.
    #[must_use]
    pub fn waiting_on(&self, on: Dependency) -> WaitGuard {
        let (report, call) = (Arc::clone(&self.report), (on, Instant::now()));
        report.lock().blocking_calls.push(call);
        WaitGuard { report, call }
    }

    /// Makes the component unhealthy although its steps succeed, until this is called with `None`.
    /// It is not logged.
    pub fn set_failure(&self, failure: Option<Error>) {
        let mut report = self.report.lock();
        report.is_failing = failure.is_some();
        if let Some(error) = failure {
            report.last_failure = Some((SystemTime::now(), error));
        }
    }

    /// Shows a fixed text that continues a sentence which starts with the component. It does not
    /// affect its health.
    pub fn set_advice(&self, advice: Option<&'static str>) {
        self.report.lock().advice = advice;
    }

    /// Says whether a sink holds events back on purpose, as for a rate limit or until a file rolls.
    /// Meanwhile a backlog that stands is no fault.
    pub fn set_held_back(&self, is_holding_back: bool) {
        self.report.lock().is_holding_back = is_holding_back;
    }

    pub(crate) fn self_report(&self) -> SelfReport {
        self.report.lock().clone()
    }

    /// Forgets what an instance that has ended said of itself.
    pub(crate) fn clear_self_report(&self) {
        let mut report = self.report.lock();
        (report.is_failing, report.advice, report.is_holding_back) = (false, None, false);
        report.waiting.clear();
    }
}

/// Marks a blocking call as under way.
pub struct WaitGuard {
    report: Arc<Mutex<SelfReport>>,
    call: (Dependency, Instant),
}

impl Drop for WaitGuard {
    fn drop(&mut self) {
        let calls = &mut self.report.lock().blocking_calls;
        if let Some(index) = calls.iter().position(|it| *it == self.call) {
            calls.swap_remove(index);
        }
    }
}
