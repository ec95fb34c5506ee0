//! Replacing the segments of history with compressed copies, one at a time.
//!
//! The copy is written beside the log's writer, which is needed only for the rename. A crash leaves
//! the original or the copy, and either has every event.

use std::sync::Weak;
use std::time::Instant;

use super::compacted::{self, Copied};
use super::engine::{Engine, Guard};
use super::layout::Segment;
use super::pool::{Priority, Timer};
use super::session::Session;
use crate::channel::Result;
use crate::channel::sync::MutexGuard;
use crate::disk::{self, Context};
use crate::wal::Compression;

/// A copy's name until it is whole.
pub(super) const COPY_FILE: &str = "penstock.compressed.new";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Compacting {
    No,
    Scheduled(Timer),
    Running,
}

impl Session {
    /// The oldest segment of history that is still to be compressed, and the one after it.
    fn next_to_compact(&self) -> Option<[Segment; 2]> {
        let is_done = |it: &Segment| self.history.compacted.contains(&it.id.number);
        let (segment, _) = self.unneeded().find(|(it, _)| !is_done(it))?;
        let after = (self.segments).partition_point(|it| it.id.number <= segment.id.number);
        Some([segment.clone(), self.segments.get(after)?.clone()])
    }

    fn has_segment(&self, segment: &Segment) -> bool {
        let find = |it: &Segment| it.id.number.cmp(&segment.id.number);
        self.segments.binary_search_by(find).is_ok()
    }
}

impl Engine {
    fn next_to_compact(&self, state: &Guard<'_>) -> Option<[Segment; 2]> {
        let is_wanted = self.config.history_compression != Compression::None
            && state.session.ledger.retention.is_on();
        let is_working =
            !state.is_closing && state.failure.is_none() && state.presence.missing.is_none();
        (is_wanted && is_working).then(|| state.session.next_to_compact())?
    }

    /// Has the pool compress a segment, if there is one. Channels take turns at that.
    pub(super) fn start_compacting(&self, state: &mut Guard<'_>) {
        if let Some(pool) = self.pool
            && state.compacting == Compacting::No
            && self.next_to_compact(state).is_some()
        {
            let engine = Weak::clone(&self.this);
            let job = move |timer| {
                let Some(engine) = engine.upgrade() else {
                    return;
                };
                let mut state = engine.state.lock();
                if state.compacting == Compacting::Scheduled(timer) && engine.compact(&mut state) {
                    engine.start_compacting(&mut state);
                }
            };
            let timer = pool.schedule((Priority::Long, Instant::now()), None, job);
            state.compacting = Compacting::Scheduled(timer);
        }
    }

    pub(super) fn compact_all(&self, state: &mut Guard<'_>) {
        self.end_compacting(state);
        while self.compact(state) {}
    }

    /// Returns once no copy is being written, or waits for its turn.
    pub(super) fn end_compacting(&self, state: &mut Guard<'_>) {
        while state.compacting == Compacting::Running {
            self.progressed.wait(state);
        }
        if let (Compacting::Scheduled(timer), Some(pool)) = (state.compacting, self.pool) {
            pool.cancel(timer);
        }
        state.compacting = Compacting::No;
    }

    /// Deals with the next segment, and says whether it is worth going on to another.
    fn compact(&self, state: &mut Guard<'_>) -> bool {
        state.compacting = Compacting::No;
        let Some(pair) = self.next_to_compact(state) else {
            return false;
        };
        state.compacting = Compacting::Running;
        let (segment, epoch) = (&pair[0], state.epoch.0);
        let (disk, copy) = (&*self.config.disk, segment.path.with_file_name(COPY_FILE));
        let is_current = |state: &Guard<'_>| {
            !state.is_closing && state.epoch.0 == epoch && state.session.has_segment(segment)
        };
        // The copy must never take the space that puts need.
        let may_go_on = || {
            let free = disk.free_bytes(disk::parent_of(&copy));
            free.is_ok_and(|free| {
                free >= self.wanted_free_bytes() - self.config.max_segment_bytes()
            }) && is_current(&self.state.lock())
        };
        let write = || match may_go_on() {
            true => compacted::write(&self.config, &pair, &copy, may_go_on),
            false => Ok(Copied::Stopped),
        };
        let written: Result<Copied> =
            MutexGuard::unlocked(state, || self.unless_panicking(write)?);
        let outcome = match written {
            Ok(Copied::Ready) => self
                .with_writer(state, |state, _| {
                    if !self.is_present(state)? || !is_current(state) {
                        return Ok(Ok(Copied::Stopped));
                    }
                    let renamed = MutexGuard::unlocked(state, || disk.rename(&copy, &segment.path));
                    state.session.history.forget_size(segment.id.number);
                    let renamed = renamed.doing("rename", &copy).map_err(Into::into);
                    Ok(renamed.map(|()| Copied::Ready))
                })
                .flatten(),
            other => other,
        };
        if !matches!(outcome, Ok(Copied::Ready)) {
            // If this fails, the next copy or the next opening removes it.
            let _ = MutexGuard::unlocked(state, || disk.remove_if_present(&copy));
        }
        let is_settled = is_current(state) && !matches!(outcome, Ok(Copied::Stopped));
        if is_settled {
            state.session.history.compacted.insert(segment.id.number);
            match outcome {
                Ok(Copied::Damaged) => {
                    log::warn!("{:?} is damaged, so it is not compressed", segment.path)
                }
                Err(error) => log::warn!("{error}; so {:?} is not compressed", segment.path),
                Ok(_) => {}
            }
        }
        state.compacting = Compacting::No;
        self.progressed.notify_all();
        is_settled
    }
}
