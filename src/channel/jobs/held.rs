//! An event that a job queue has taken. Its take stays open until the job is done or dead, so the
//! event never leaves the channel on the way.

use super::record::{self, Record};
use crate::channel::store::{Epoch, Urgency};
use crate::channel::{Entry, Error, Events, Result, Seq, Take, Ticket};

pub(super) struct Held {
    take: Take,
    /// Exactly one.
    events: Events,
    pub seq: Seq,
    pub epoch: Epoch,
    pub record: Record,
    /// Whether `record` says more than the stored one.
    pub is_unsaved: bool,
}

impl Held {
    /// `None` if `take` took nothing. `stored` finds the record under a number.
    pub fn new(
        mut take: Take,
        events: Events,
        stored: impl FnOnce(Seq) -> Option<Record>,
    ) -> Option<Self> {
        let entry = events.entries().next()?;
        let (seq, record) = (entry.seq, Record::of(&entry, stored(entry.seq)));
        Some(Self {
            epoch: take.link().epoch(),
            take,
            events,
            seq,
            record,
            is_unsaved: false,
        })
    }

    pub fn entry(&self) -> Entry<'_> {
        self.events.entries().next().expect("it has one event")
    }

    pub fn bytes(&self) -> usize {
        self.events.size()
    }

    /// Copies the event, so that a long wait does not keep its neighbours in memory too.
    pub fn detach(&mut self) {
        self.events.runs.iter_mut().for_each(|run| run.detach());
        self.take.link().replace_taken(&self.events.runs);
    }

    /// A transaction for its record, in the same epoch.
    pub fn side_take(&mut self) -> Take {
        self.take.link().new_chain().take()
    }

    /// Whether a seek or a reopening has ended its take.
    pub fn is_overtaken(&mut self) -> Result<bool> {
        Ok(self.take.link().store().epoch()? != self.epoch)
    }

    pub fn save(&mut self, urgency: Urgency) -> Result<Ticket> {
        // The default reader's cursors, which producers share, can still be set after a seek.
        if self.is_overtaken()? {
            return Err(Error::RolledBack);
        }
        self.is_unsaved = false;
        let mut take = self.side_take();
        self.record.save(self.seq, &mut take)?;
        take.finish(urgency)
    }

    pub fn submit_removal(mut self, urgency: Urgency) -> Result<Ticket> {
        self.take.remove_cursor(record::cursor_name(self.seq))?;
        self.take.finish(urgency)
    }
}
