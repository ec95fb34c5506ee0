use std::time::Duration;

/// What a source or sink reports after one step. Its thread then sleeps until its waker is woken
/// or the time given, if any, has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It did something, and should be polled again at once.
    Busy,
    /// It has unfinished work that it cannot go on with yet.
    Waiting(Option<Duration>),
    /// It has finished all the work there is at present.
    Idle(Option<Duration>),
}

impl Activity {
    /// The activity of two parts that share a thread.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let sooner = |a: Option<Duration>, b| a.into_iter().chain(b).min();
        match (self, other) {
            (Self::Busy, _) | (_, Self::Busy) => Self::Busy,
            (Self::Idle(a), Self::Idle(b)) => Self::Idle(sooner(a, b)),
            (Self::Waiting(a) | Self::Idle(a), Self::Waiting(b) | Self::Idle(b)) => {
                Self::Waiting(sooner(a, b))
            }
        }
    }
}
