//! Adding, removing and moving a memory channel's readers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{MemoryStore, State};
use crate::channel::cursors::CursorChanges;
use crate::channel::events::Run;
use crate::channel::readers::{ReaderStore, Scope, Seek, SeekOutcome};
use crate::channel::store::Store;
use crate::channel::takers::Takers;
use crate::channel::{Error, Result, Seq};
use crate::disk;

impl State {
    /// The events that any reader needs, in order, with the identity that they were put with.
    pub(super) fn undelivered_runs(&self) -> Vec<Run> {
        let (mut seen, mut runs) = (self.takers.positions.passed_by_all(), Vec::new());
        for backlog in self.takers.backlogs.values() {
            // A run that was given back in part is in both.
            for run in backlog.queue.ready().chain(backlog.extra.values()) {
                runs.extend(seen.missing_from(run.seqs()).iter().map(|it| run.slice(it)));
                seen.insert(run.seqs());
            }
        }
        runs.sort_by_key(|run| run.first);
        (runs.iter_mut()).for_each(|run| run.written_by = Some(self.opening));
        runs
    }

    /// Makes `change`, and gives the readers that it renews their events.
    pub(super) fn change_readers<T>(
        &mut self,
        change: impl FnOnce(&mut Takers<BTreeMap<Seq, Run>>) -> Result<T>,
    ) -> Result<T> {
        let runs = self.undelivered_runs();
        let changed = change(&mut self.takers)?;
        for backlog in self.takers.backlogs.values_mut() {
            runs.iter().for_each(|run| backlog.load(run));
        }
        Ok(changed)
    }
}

impl MemoryStore {
    /// Runs `change`, after which fewer events may be needed.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.while_open(|state| {
            if state.is_set_aside {
                return Err(Error::Closed);
            }
            let changed = change(state)?;
            state.admit_ahead(&self.limits);
            self.secure_delivered(state);
            Ok(changed)
        })
    }
}

impl ReaderStore for MemoryStore {
    fn with_scope(&self, scope: Scope) -> Arc<dyn Store> {
        Arc::new(Self {
            limits: self.limits,
            contents: Arc::clone(&self.contents),
            scope,
        })
    }

    fn names(&self) -> Vec<String> {
        self.state.lock().takers.positions.names()
    }

    fn add(&self, name: &str, predecessors: &[&str]) -> Result<()> {
        self.while_open(|state| match state.takers.positions.has(name) {
            true => Ok(()),
            false => state.change_readers(|takers| takers.add(name, predecessors)),
        })
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.change(|state| {
            state.change_readers(|takers| takers.remove(name))?;
            state.taken.forget(name);
            let removal = state.cursors.removal_of(name, &CursorChanges::new());
            for put in &mut state.undelivered {
                put.cursors.retain(|name, _| !removal.contains_key(name));
            }
            state.cursors.apply(removal.clone());
            self.secure(removal);
            Ok(())
        })
    }

    fn seek(&self, to: Seek, may_skip: bool) -> Result<SeekOutcome> {
        self.change(|state| {
            let target = match to {
                Seek::Time(time) => (state.undelivered_runs().iter())
                    .find(|run| run.put_at >= time.into())
                    .map_or(state.next_seq, |run| run.first),
                Seek::Seq(seq) => seq,
                Seek::Oldest => Seq(0),
                Seek::End => state.next_seq,
            };
            let (reader, generation) = (&self.scope.reader, disk::os().random());
            state.change_readers(|it| it.seek(reader, (target, may_skip), generation, |_| Ok(())))
        })
    }
}
