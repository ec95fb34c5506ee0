use super::Source;
use crate::component::Activity;
use crate::ingest::{ChannelWriter, Handover};

/// A source together with its writer: all that one thread of the agent runs.
pub struct SourceRunner {
    source: Box<dyn Source>,
    writer: ChannelWriter,
}

impl SourceRunner {
    /// Joins them.
    pub fn new(source: Box<dyn Source>, writer: ChannelWriter) -> Self {
        Self { source, writer }
    }

    /// One step. [`Activity::Idle`] means that the source has nothing more, and that all it sent
    /// is committed.
    pub fn poll(&mut self) -> anyhow::Result<Activity> {
        self.step(|source, writer| source.poll(writer))
    }

    /// One step of stopping, which is over at [`Activity::Idle`]. What the source has received goes
    /// into its channels even if they are full.
    pub fn stop(&mut self) -> anyhow::Result<Activity> {
        self.writer.allow_overfill();
        self.step(|source, writer| {
            let activity = source.stop(writer)?;
            // With exact marks in every channel, even a change of routing repeats nothing.
            if !fail_point!("pipeline/exact-marks-at-stop") {
                writer.save_marks();
            }
            Ok(activity)
        })
    }

    /// Like [`SourceRunner::stop`], in an agent that runs on. It does not wait for
    /// memory channels to deliver, since its successor [takes over](SourceRunner::handover).
    pub(crate) fn give_way(&mut self) -> anyhow::Result<Activity> {
        Ok(match self.stop()? {
            Activity::Waiting(None) if self.writer.awaits_only_delivery() => Activity::Idle(None),
            activity => activity,
        })
    }

    pub(crate) fn handover(&self) -> Handover {
        self.writer.handover()
    }

    /// Drops a source that has panicked. Stopping then stores what it had sent.
    pub(crate) fn drop_source(&mut self) {
        drop(std::mem::replace(&mut self.source, Box::new(Gone)));
    }

    /// Whether a batch is waiting for room in a channel, or for a memory channel to deliver it.
    pub fn is_blocked(&self) -> bool {
        let [_, first_uncommitted, first_unsecured] = self.writer.progress();
        !self.writer.is_ready() || first_unsecured < first_uncommitted
    }

    /// Whether every batch so far has found room in its channels.
    pub(crate) fn has_room(&self) -> bool {
        self.writer.is_ready()
    }

    fn step(
        &mut self,
        act: impl FnOnce(&mut dyn Source, &mut ChannelWriter) -> anyhow::Result<Activity>,
    ) -> anyhow::Result<Activity> {
        // A failing channel must not keep the source from retiring what is already secured.
        let before = self.writer.pump();
        let seen = self.writer.progress();
        let source = act(&mut *self.source, &mut self.writer);
        let writer = before.and_then(|_| self.writer.pump());
        if !matches!(source, Ok(Activity::Busy)) || !self.writer.is_ready() {
            self.writer.hurry();
        }
        let common = self.writer.common();
        common.channel_failures.add(writer.is_err().into());
        match &source {
            Ok(_) => {}
            Err(error) if error.chain().any(is_of_input) => common.peer_failures.add(1),
            Err(_) => common.other_failures.add(1),
        }
        let (source, writer) = (source?, writer?);
        // The source has not seen what moved since the first pump, and no waker may tell it.
        if self.writer.progress() != seen {
            return Ok(Activity::Busy);
        }
        Ok(source.and(writer))
    }
}

fn is_of_input(error: &(dyn std::error::Error + 'static)) -> bool {
    error.is::<std::io::Error>() || error.is::<crate::disk::Error>()
}

struct Gone;

impl Source for Gone {
    fn poll(&mut self, _: &mut ChannelWriter) -> anyhow::Result<Activity> {
        Ok(Activity::Idle(None))
    }

    fn stop(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        self.poll(writer)
    }
}
