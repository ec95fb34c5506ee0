use super::Source;
use crate::route::{Activity, Handover, Outlet};

/// A source together with its outlet: all that one thread of the agent runs.
pub struct SourceRunner {
    source: Box<dyn Source>,
    outlet: Outlet,
}

impl SourceRunner {
    /// Joins them.
    pub fn new(source: Box<dyn Source>, outlet: Outlet) -> Self {
        Self { source, outlet }
    }

    /// One step. [`Activity::Idle`] means that the source has nothing more, and that all it sent
    /// is committed.
    pub fn poll(&mut self) -> anyhow::Result<Activity> {
        self.step(|source, outlet| source.poll(outlet))
    }

    /// One step of stopping, which is over at [`Activity::Idle`]. What the source has received goes
    /// into its channels even if they are full.
    pub fn stop(&mut self) -> anyhow::Result<Activity> {
        self.outlet.allow_overfill();
        self.step(|source, outlet| {
            let activity = source.stop(outlet)?;
            // With exact marks in every channel, even a change of routing repeats nothing.
            outlet.save_marks();
            Ok(activity)
        })
    }

    /// Like [`SourceRunner::stop`], in an agent that runs on. It does not wait for
    /// memory channels to deliver, since its successor [takes over](SourceRunner::handover).
    pub(crate) fn give_way(&mut self) -> anyhow::Result<Activity> {
        Ok(match self.stop()? {
            Activity::Waiting(None) if self.outlet.awaits_only_delivery() => Activity::Idle(None),
            activity => activity,
        })
    }

    pub(crate) fn handover(&self) -> Handover {
        self.outlet.handover()
    }

    /// Drops a source that has panicked. Stopping then stores what it had sent.
    pub(crate) fn drop_source(&mut self) {
        drop(std::mem::replace(&mut self.source, Box::new(Gone)));
    }

    pub(crate) fn failure(&self) -> Option<&str> {
        self.source.failure()
    }

    /// Whether a batch is waiting for room in a channel, or for a memory channel to deliver it.
    pub fn is_blocked(&self) -> bool {
        let [_, first_uncommitted, first_unsecured] = self.outlet.progress();
        !self.outlet.is_ready() || first_unsecured < first_uncommitted
    }

    /// Whether every batch so far has found room in its channels.
    pub(crate) fn has_room(&self) -> bool {
        self.outlet.is_ready()
    }

    fn step(
        &mut self,
        act: impl FnOnce(&mut dyn Source, &mut Outlet) -> anyhow::Result<Activity>,
    ) -> anyhow::Result<Activity> {
        // A failing channel must not keep the source from retiring what is already secured.
        let before = self.outlet.pump();
        let seen = self.outlet.progress();
        let source = act(&mut *self.source, &mut self.outlet);
        let outlet = before.and_then(|_| self.outlet.pump());
        if !matches!(source, Ok(Activity::Busy)) || !self.outlet.is_ready() {
            self.outlet.hurry();
        }
        let flow = self.outlet.flow();
        flow.channel_failures.add(outlet.is_err().into());
        match &source {
            Ok(_) => {}
            Err(error) if error.chain().any(is_of_input) => flow.peer_failures.add(1),
            Err(_) => flow.other_failures.add(1),
        }
        let (source, outlet) = (source?, outlet?);
        // The source has not seen what moved since the first pump, and no waker may tell it.
        if self.outlet.progress() != seen {
            return Ok(Activity::Busy);
        }
        Ok(source.and(outlet))
    }
}

fn is_of_input(error: &(dyn std::error::Error + 'static)) -> bool {
    error.is::<std::io::Error>() || error.is::<crate::disk::Error>()
}

struct Gone;

impl Source for Gone {
    fn poll(&mut self, _: &mut Outlet) -> anyhow::Result<Activity> {
        Ok(Activity::Idle(None))
    }

    fn stop(&mut self, outlet: &mut Outlet) -> anyhow::Result<Activity> {
        self.poll(outlet)
    }
}
