//! Finding events by the time that they were put. It only reads, so it needs no lock.

use std::ops::{Range, RangeInclusive};
use std::time::SystemTime;

use super::layout::Segment;
use super::timeline::{Span, Timeline};
use crate::channel::{Result, SeqSet};
use crate::disk::Disk;
use crate::wal::{Frame, Offset, ReadMode, Scanner, Seq, Timestamp};

/// The first event among `seqs` that was put in the second of `time` or later, or else the end of
/// `seqs`. So no such event lies before it, even if the clock has stepped back.
///
/// The last of `segments` is synced up to `end`.
pub(super) fn first_since(
    disk: &dyn Disk,
    segments: &[Segment],
    end: Option<Offset>,
    timeline: &Timeline,
    seqs: Range<Seq>,
    time: SystemTime,
) -> Result<Seq> {
    let log = Log {
        disk,
        segments,
        end,
    };
    for span in timeline.spans(seqs.clone()) {
        let first = log.first_since(&span, time.into())?;
        if first < span.seqs.end {
            return Ok(first);
        }
    }
    Ok(seqs.end)
}

/// A channel's segments, of which the last is synced up to `end`.
pub(super) struct Log<'a> {
    pub disk: &'a dyn Disk,
    pub segments: &'a [Segment],
    pub end: Option<Offset>,
}

impl Log<'_> {
    /// The events among `seqs` that were put at `times`, and others only where times are in no order.
    pub fn narrow(
        &self,
        timeline: &Timeline,
        seqs: Range<Seq>,
        times: &RangeInclusive<Timestamp>,
    ) -> Result<SeqSet> {
        let mut found = SeqSet::default();
        for span in timeline.spans(seqs) {
            if span.is_ordered {
                let end = match times.end().0.checked_add(1) {
                    Some(after) => self.first_since(&span, Timestamp(after))?,
                    None => span.seqs.end,
                };
                found.insert(self.first_since(&span, *times.start())?..end);
            } else if span.times.start() <= times.end() && times.start() <= span.times.end() {
                found.insert(span.seqs);
            }
        }
        Ok(found)
    }

    /// When the first of `seqs` that it has was put.
    pub fn first_put_at(&self, seqs: Range<Seq>) -> Result<Option<SystemTime>> {
        let after = (self.segments).partition_point(|it| it.id.first_seq <= seqs.start);
        for index in (after.saturating_sub(1)..self.segments.len()).filter(|_| !seqs.is_empty()) {
            if let Some(mut scanner) = self.open(index)? {
                scanner.skip_events(|frame| frame.seqs().end <= seqs.start)?;
                while let Some(frame) = scanner.next_events()? {
                    if frame.seqs().end > seqs.start {
                        return Ok((frame.first_seq < seqs.end).then(|| frame.time.into()));
                    }
                }
            }
        }
        Ok(None)
    }

    fn first_since(&self, span: &Span, time: Timestamp) -> Result<Seq> {
        let Range { start, end } = span.seqs;
        if time <= *span.times.start() {
            return Ok(start);
        }
        if time > *span.times.end() {
            return Ok(end);
        }
        let is_before = |frame: &Frame| {
            frame.first_seq < end && (frame.seqs().end <= start || frame.time < time)
        };
        let starts_by = |seq| (self.segments).partition_point(|it| it.id.first_seq <= seq);
        let mut indexes = starts_by(start).saturating_sub(1)..starts_by(Seq(end - Seq(1)));
        if span.is_ordered {
            indexes.start = self.last_starting_before(indexes.clone(), is_before)?;
        }
        for index in indexes {
            let Some(mut scanner) = self.open(index)? else {
                continue;
            };
            if span.is_ordered {
                scanner.skip_events(is_before)?;
            }
            while let Some(frame) = scanner.next_events()? {
                if !is_before(&frame) {
                    return Ok(frame.first_seq.clamp(start, end));
                }
            }
        }
        Ok(end)
    }

    /// The last of these segments whose first events are before the wanted ones, or else the first.
    fn last_starting_before(
        &self,
        indexes: Range<usize>,
        is_before: impl Fn(&Frame) -> bool,
    ) -> Result<usize> {
        let Range { mut start, mut end } = indexes;
        while start + 1 < end {
            let middle = start.midpoint(end);
            // A segment may have no events, or have gone.
            let first_frame = |index| {
                let frame = self.open(index)?.map(|mut scanner| scanner.next_events());
                Result::<_>::Ok(frame.transpose()?.flatten().map(|frame| (index, frame)))
            };
            match (middle..end).find_map(|index| first_frame(index).transpose()) {
                Some(Ok((index, frame))) if is_before(&frame) => start = index,
                Some(Err(error)) => return Err(error),
                _ => end = middle,
            }
        }
        Ok(start)
    }

    /// `None` if the segment has gone.
    fn open(&self, index: usize) -> Result<Option<Scanner>> {
        let mut scanner = match self.segments[index].scan(self.disk, ReadMode::Copied) {
            Err(error) if error.is_not_found() => return Ok(None),
            result => result?,
        };
        if let Some(end) = self.end.filter(|_| index + 1 == self.segments.len())
            && !scanner.is_compacted()?
        {
            scanner.set_limit(end)?;
        }
        Ok(Some(scanner))
    }
}
