//! A group at work.

use std::task::Waker;
use std::time::{Duration, Instant};

use crate::component::metrics::Counter;
use crate::component::{Activity, Backoff, Error};
use crate::deliver::Sink;

const FIRST_PENALTY: Duration = Duration::from_secs(2);

/// Which sink is asked first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// Always the first, and the next only if it fails.
    Priority,
    RoundRobin,
    Random,
}

struct Member {
    name: String,
    sink: Box<dyn Sink>,
    /// Reset when it delivers.
    backoff: Backoff,
    penalized_until: Option<Instant>,
    /// It may have commits under way or a file open.
    is_active: bool,
}

impl Member {
    fn penalty_left(&self, now: Instant) -> Option<Duration> {
        let left = self.penalized_until?.saturating_duration_since(now);
        (!left.is_zero()).then_some(left)
    }

    fn named<T>(&self, result: anyhow::Result<T>) -> anyhow::Result<T> {
        result.map_err(|error| error.context(format!("sink {}", self.name)))
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let result = self.sink.poll(waker);
        self.is_active = result.is_ok();
        self.penalized_until = None;
        match result {
            Ok(Activity::Busy) => self.backoff.reset(),
            Ok(_) => {}
            Err(_) => self.penalized_until = Some(Instant::now() + self.backoff.next_pause()),
        }
        self.named(result)
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let result = self.sink.stop(waker);
        self.is_active = matches!(result, Ok(Activity::Busy | Activity::Waiting(_)));
        self.named(result)
    }
}

pub(super) struct Group {
    members: Vec<Member>,
    order: Order,
    /// The member after the one that last delivered.
    next: usize,
    failures: Counter,
}

impl Group {
    pub fn new(
        sinks: Vec<(String, Box<dyn Sink>)>,
        order: Order,
        max_penalty: Duration,
        failures: Counter,
    ) -> Self {
        let member = |(name, sink)| Member {
            name,
            sink,
            backoff: Backoff::new(FIRST_PENALTY, max_penalty),
            penalized_until: None,
            is_active: false,
        };
        Self {
            members: sinks.into_iter().map(member).collect(),
            order,
            next: 0,
            failures,
        }
    }

    /// The members to ask, in order.
    fn turns(&self, now: Instant) -> Vec<usize> {
        let mut turns: Vec<_> = (0..self.members.len()).collect();
        match self.order {
            Order::Priority => {}
            Order::RoundRobin => turns.rotate_left(self.next),
            Order::Random => fastrand::shuffle(&mut turns),
        }
        // With all of them penalized, the pause after the group's own error is penalty enough.
        let is_available = |&index: &usize| self.members[index].penalty_left(now).is_none();
        if turns.iter().any(is_available) {
            turns.retain(is_available);
        }
        turns
    }

    /// Lets the sinks that stood in for `chosen` finish their commits and files. If it had nothing
    /// to deliver, it may still be broken, so they go on rather than start a file at every retry.
    fn stand_down(&mut self, chosen: usize, own: Activity, waker: &Waker) -> Activity {
        let is_untried =
            self.members[chosen].backoff.is_failing() && matches!(own, Activity::Idle(_));
        let mut activity = own;
        for (index, member) in self.members.iter_mut().enumerate() {
            if index != chosen && member.is_active {
                let result = if is_untried {
                    member.poll(waker)
                } else {
                    member.stop(waker)
                };
                activity = activity.and(result.unwrap_or_else(|error| {
                    tracing::warn!("{error:#}");
                    Activity::Busy
                }));
            } else if index > chosen && member.backoff.is_failing() {
                // It gets no turn while a better sink works, and so no other chance to recover.
                activity = activity.and(member.sink.probe(waker).activity());
            }
        }
        activity
    }

    /// Runs `action` on every member, even after one fails. The first error is returned.
    fn with_all(
        &mut self,
        mut action: impl FnMut(&mut Member) -> anyhow::Result<Activity>,
    ) -> anyhow::Result<Activity> {
        let results: Vec<_> = self.members.iter_mut().map(&mut action).collect();
        let mut results = results.into_iter();
        results.try_fold(Activity::Idle(None), |all, result| Ok(all.and(result?)))
    }
}

impl Sink for Group {
    fn recover(&mut self) -> anyhow::Result<()> {
        let recover = |member: &mut Member| {
            let result = member.sink.recover();
            member.named(result.map(|()| Activity::Idle(None)))
        };
        self.with_all(recover).map(drop)
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        let now = Instant::now();
        let (mut activity, mut errors) = (None::<Activity>, Vec::new());
        for index in self.turns(now) {
            match self.members[index].poll(waker) {
                Ok(own) if self.order == Order::Priority => {
                    activity = Some(self.stand_down(index, own, waker));
                    break;
                }
                Ok(Activity::Busy) => {
                    (activity, self.next) = (Some(Activity::Busy), index + 1);
                    break;
                }
                Ok(own) => activity = Some(activity.map_or(own, |others| others.and(own))),
                Err(error) => {
                    self.failures.add(1);
                    errors.push(Error::from(&error));
                    // Its events are back in the channel, where those asked before it missed them.
                    activity = activity.map(|_| Activity::Busy);
                }
            }
        }
        if activity.is_none() && !errors.is_empty() {
            let all = Vec::from_iter(errors.iter().map(|it| &*it.message)).join("; ");
            anyhow::bail!(
                errors[0]
                    .kind
                    .error(format_args!("no sink of the group is working: {all}"))
            );
        }
        for error in errors {
            tracing::warn!(
                remedy = error.kind.remedy(),
                "{error}; the rest of its group takes over"
            );
        }
        let penalties = self
            .members
            .iter()
            .filter_map(|member| member.penalty_left(now));
        let retry = Activity::Idle(penalties.min());
        Ok(activity.map_or(retry, |activity| activity.and(retry)))
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.with_all(|member| member.stop(waker))
    }
}
