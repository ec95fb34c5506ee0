//! Searching a channel's backlog and history by time and text, without its lock.

use std::ops::{ControlFlow, Range, RangeInclusive};
use std::sync::mpsc;
use std::time::SystemTime;

use memchr::memmem::Finder;

use super::Damage;
use super::inspect::Inspector;
use super::reader::{Reader, Request};
use crate::channel::events::Run;
use crate::channel::{Events, Result, SeqSet};
use crate::disk::Context;
use crate::wal::{Gap, ReadMode, Seq, Timestamp};

/// How many segments are read at once. More than there are cores keeps the disk busy too.
const THREADS: usize = 4;
/// How many loads each thread may be ahead with, which bounds the memory.
const LOADS_AHEAD: usize = 4;

/// Which events a search is for. By default, any.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Query {
    /// Only those put in this second or later.
    pub since: Option<SystemTime>,
    /// Only those put in this second or earlier.
    pub until: Option<SystemTime>,
    /// Only those whose body contains this.
    pub text: Vec<u8>,
}

/// What a search comes upon.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Searched {
    /// Events that match.
    Events(Events),
    /// Damage in place of events that might have.
    Damage(Damage),
    /// Events that were delivered, and deleted before they could be read.
    Gone(Range<Seq>),
}

/// A [`Query`], ready to be applied.
#[derive(Clone)]
pub(super) struct Filter {
    pub times: RangeInclusive<Timestamp>,
    text: Option<Finder<'static>>,
}

impl Default for Filter {
    fn default() -> Self {
        Self::new(&Query::default())
    }
}

impl Filter {
    pub fn new(query: &Query) -> Self {
        let since = query.since.map_or(Timestamp(0), Timestamp::from);
        Self {
            times: since..=query.until.map_or(Timestamp(u32::MAX), Timestamp::from),
            text: (!query.text.is_empty()).then(|| Finder::new(&query.text).into_owned()),
        }
    }

    /// Whether the text is in a body, or in a whole run. Bodies lie unbroken in their run, so most
    /// runs are ruled out before they are decoded.
    pub fn is_text_in(&self, bytes: &[u8]) -> bool {
        (self.text.as_ref()).is_none_or(|text| text.find(bytes).is_some())
    }

    /// The events of `run` that are among `wanted` and have the text.
    pub fn pick(&self, run: Run, wanted: &SeqSet) -> Option<Searched> {
        let mut picked: SeqSet = wanted.within(run.seqs()).collect();
        if self.text.is_some() {
            let runs = picked.iter().map(|seqs| run.slice(seqs)).collect();
            let events = Events { runs };
            let matches = events.numbered().filter(|(_, it)| self.is_text_in(it.body));
            picked = matches.map(|(seq, _)| seq..seq + 1).collect();
        }
        let runs: Vec<_> = picked.iter().map(|seqs| run.slice(seqs)).collect();
        (!runs.is_empty()).then_some(Searched::Events(Events { runs }))
    }
}

impl Inspector {
    /// Calls `visit` with the events among `seqs` that match `query`, in order, until it breaks.
    /// [`Ledger::readable`](super::inspect::Ledger::readable) gives the backlog and the history.
    ///
    /// Only committed events are shown: if a writer may not yet have synced the last of them, the
    /// search does that first.
    ///
    /// ```
    /// use std::ops::ControlFlow;
    /// use penstock::channel::inspect::{Inspector, Query, Searched};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let channel = penstock::FileChannel::open(dir.path())?;
    /// # let mut put = channel.put()?;
    /// # put.put("order 16")?;
    /// # put.put("order 17")?;
    /// # put.commit()?;
    /// let inspector = Inspector::open(penstock::disk::os(), &[dir.path().into()])?;
    /// let mut query = Query::default();
    /// query.text = "order 17".into();
    /// let first = inspector.search(&inspector.ledger().readable(), &query, |found| match found {
    ///     Searched::Events(events) => ControlFlow::Break(events.len()),
    ///     _ => ControlFlow::Continue(()),
    /// })?;
    /// assert_eq!(first, ControlFlow::Break(1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn search<T>(
        &self,
        seqs: &SeqSet,
        query: &Query,
        mut visit: impl FnMut(Searched) -> ControlFlow<T>,
    ) -> Result<ControlFlow<T>> {
        self.sync_unproven()?;
        let filter = &Filter::new(query);
        let parts = &self.divide(seqs, filter)?;
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for first in 0..parts.len().min(THREADS) {
                let (sender, receiver) = mpsc::sync_channel(LOADS_AHEAD);
                let mut own = parts.iter().skip(first).step_by(THREADS);
                // `None` ends a part. Once the receiver has gone, so does the thread.
                let work = move || {
                    own.try_for_each(|part| {
                        let loads = self.scan_part(part.clone(), filter.clone()).map(Some);
                        loads.chain([None]).try_for_each(|it| sender.send(it).ok())
                    })
                };
                let started = std::thread::Builder::new().spawn_scoped(scope, work);
                started.doing("start a thread for", &self.dirs[0])?;
                threads.push(receiver);
            }
            for thread in threads.iter().cycle().take(parts.len()) {
                for load in thread.iter().map_while(|load| load) {
                    if let ControlFlow::Break(value) = load?.into_iter().try_for_each(&mut visit) {
                        return Ok(ControlFlow::Break(value));
                    }
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// A whole group counts as committed after any crash, but not after a power cut before its sync.
    fn sync_unproven(&self) -> Result<()> {
        for (segment, _) in &self.recovered.unproven {
            if let Some(mut scanner) = self.scan(segment)? {
                fail_point!("engine/sync-before-showing", scanner.sync(), Ok(()))?;
            }
        }
        Ok(())
    }

    /// What has to be read of `seqs`, for each segment.
    fn divide(&self, seqs: &SeqSet, filter: &Filter) -> Result<Vec<SeqSet>> {
        let (ledger, segments) = (self.ledger(), &self.layout.segments[..]);
        let reach = seqs.first().unwrap_or(ledger.next_seq)..ledger.next_seq;
        let in_time = self.log().narrow(&ledger.timeline, reach, &filter.times)?;
        let mut left: SeqSet = in_time.iter().flat_map(|it| seqs.within(it)).collect();
        ledger.lost().iter().for_each(|lost| left.remove(lost));
        let starts = segments.iter().map(|segment| segment.id.first_seq);
        let parts = starts.chain([ledger.next_seq]).map(|end| {
            let part: SeqSet = left.within(Seq(0)..end).collect();
            left.remove(Seq(0)..end);
            part
        });
        Ok(parts.filter(|part| !part.is_empty()).collect())
    }

    /// What lies at `left`, a load at a time. It ends after an error.
    pub(super) fn scan_part(
        &self,
        mut left: SeqSet,
        filter: Filter,
    ) -> impl Iterator<Item = Result<Vec<Searched>>> {
        let mut reader = Reader::default();
        std::iter::from_fn(move || {
            loop {
                let seqs = left.iter().next()?;
                match self.load(&mut reader, &filter, seqs, &mut left) {
                    Ok(found) if found.is_empty() => {}
                    Ok(found) => return Some(Ok(found)),
                    Err(error) => {
                        left = SeqSet::default();
                        return Some(Err(error));
                    }
                }
            }
        })
    }

    /// Reads the front of `seqs`, and takes it out of `left`.
    fn load(
        &self,
        reader: &mut Reader,
        filter: &Filter,
        seqs: Range<Seq>,
        left: &mut SeqSet,
    ) -> Result<Vec<Searched>> {
        let mut request = Request::locate(&self.layout.segments, self.end(), seqs);
        request.mode = ReadMode::Copied;
        let loaded = reader.load_matching(&*self.disk, &self.keys, &request, filter)?;
        let mut in_order = Vec::new();
        for run in loaded.runs {
            let first = run.first;
            in_order.extend(filter.pick(run, left).map(|found| (first, found)));
        }
        for gap in loaded.gaps {
            let (first, wanted) = (gap.seqs.start, left.within(gap.seqs.clone()).collect());
            let explained = self.explain(&request, gap, &wanted).into_iter();
            in_order.extend(explained.map(|found| (first, found)));
        }
        left.remove(Seq(0)..loaded.end);
        in_order.sort_by_key(|(first, _)| *first);
        Ok(in_order.into_iter().map(|(_, found)| found).collect())
    }

    /// Tells damage from the work of a running writer.
    fn explain(&self, request: &Request, gap: Gap, wanted: &SeqSet) -> Vec<Searched> {
        let count = |set: SeqSet| {
            let both = wanted.iter().flat_map(|seqs| set.within(seqs));
            both.map(|seqs| seqs.end - seqs.start).sum()
        };
        let was_let_go = gap.bytes.is_empty() && count(self.ledger().readable()) == 0;
        if was_let_go || (request.segment.as_ref()).is_some_and(|it| self.is_retired(it)) {
            return wanted.iter().map(Searched::Gone).collect();
        }
        let (path, lost_events) = (request.path(&self.dirs), count(self.ledger().queued()));
        vec![Searched::Damage(Damage::new(&path, gap, lost_events))]
    }
}
