//! Reading events back from segments, by sequence number.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::encoding;
use super::layout::{STAMP_FILE, Segment};
use super::search::Filter;
use crate::channel::Result;
use crate::channel::events::Run;
use crate::disk::{self, Context, Disk};
use crate::event::EventBatch;
use crate::wal::{
    Frame, FrameKind, Gap, Item, Key, LogId, Offset, ReadMode, SEGMENT_HEADER_BYTES, Scanner,
    SegmentId, Seq, Unpacker,
};

/// One read stops after about this much.
const LOAD_BYTES: usize = 512 * 1024;

/// Where some events should be.
pub(super) struct Request {
    /// The events. They do not reach into a later segment.
    pub seqs: Range<Seq>,
    /// The first event of the next segment.
    segment_end: Seq,
    /// `None` if they come before the oldest segment.
    pub segment: Option<Segment>,
    /// How far the segment is synced, if it is still being written.
    pub open_to: Option<Offset>,
    pub mode: ReadMode,
}

impl Request {
    /// For as much of `seqs` as one segment holds. The last of `segments` ends at `end`.
    pub fn locate(segments: &[Segment], end: Option<Offset>, mut seqs: Range<Seq>) -> Self {
        let after = segments.partition_point(|segment| segment.id.first_seq <= seqs.start);
        let next = segments.get(after);
        // Names out of order must not stop all progress.
        let segment_end = next.map_or(Seq(u64::MAX), |it| it.id.first_seq.max(seqs.start + 1));
        seqs.end = seqs.end.min(segment_end);
        Self {
            seqs,
            segment_end,
            segment: after.checked_sub(1).map(|index| segments[index].clone()),
            open_to: end.filter(|_| next.is_none()),
            mode: if next.is_some() {
                ReadMode::Streamed
            } else {
                ReadMode::Copied
            },
        }
    }

    /// The file to blame for a gap.
    pub fn path(&self, dirs: &[PathBuf]) -> PathBuf {
        let segment = self.segment.as_ref().map(|segment| &segment.path);
        segment.or(dirs.first()).cloned().unwrap_or_default()
    }
}

/// The front of what was asked for: each of its events is in a run or in a gap, or cannot match.
#[derive(Default)]
pub(super) struct Loaded {
    /// Where that front ends.
    pub end: Seq,
    /// They may begin before the request, and end after it.
    pub runs: Vec<Run>,
    pub gaps: Vec<Gap>,
}

/// Remembers its place, so that reading on costs no seek.
#[derive(Default)]
pub(super) struct Reader {
    scanner: Option<Scanner>,
    /// The first event at or after the scanner's position.
    next_seq: Seq,
    /// The opening that wrote the scanner's segment, if its header says.
    written_by: Option<LogId>,
    is_compacted: bool,
    unpacker: Unpacker,
}

impl Reader {
    pub fn segment(&self) -> Option<SegmentId> {
        self.scanner.as_ref().map(Scanner::id)
    }

    pub fn load(&mut self, disk: &dyn Disk, keys: &[Key], request: &Request) -> Result<Loaded> {
        self.load_matching(disk, keys, request, &Filter::default())
    }

    /// Leaves out the frames in which nothing can pass `filter`.
    pub fn load_matching(
        &mut self,
        disk: &dyn Disk,
        keys: &[Key],
        request: &Request,
        filter: &Filter,
    ) -> Result<Loaded> {
        let scanner = self.scanner.take().filter(|scanner| {
            let is_same = request
                .segment
                .as_ref()
                .is_some_and(|segment| segment.id == scanner.id());
            is_same && self.next_seq <= request.seqs.start
        });
        let Some(mut scanner) =
            scanner.map_or_else(|| self.open(disk, request), |s| Ok(Some(s)))?
        else {
            let (bytes, seqs) = (Offset(0)..Offset(0), request.seqs.clone());
            return Ok(Loaded {
                end: seqs.end,
                runs: Vec::new(),
                gaps: vec![Gap { bytes, seqs }],
            });
        };
        let open_to = request.open_to.filter(|_| !self.is_compacted);
        scanner.set_limit(open_to.unwrap_or(Offset(u64::MAX)))?;
        let is_at_start = scanner.position() == Offset(SEGMENT_HEADER_BYTES as u64);
        let bad_header = if is_at_start {
            scanner.bad_header()?
        } else {
            None
        };
        let wanted = request.seqs.clone();
        if is_at_start
            && self.next_seq < wanted.start
            && let Some(frame) = scanner.skip_events(|it| it.seqs().end <= wanted.start)?
        {
            self.next_seq = frame.first_seq;
        }
        let mut loaded = self.read(&mut scanner, keys, request, filter)?;
        loaded.gaps.extend(bad_header);
        self.scanner = Some(scanner);
        Ok(loaded)
    }

    /// `None` if the segment is missing.
    fn open(&mut self, disk: &dyn Disk, request: &Request) -> Result<Option<Scanner>, disk::Error> {
        let Some(segment) = &request.segment else {
            return Ok(None);
        };
        self.next_seq = segment.id.first_seq;
        match segment.scan(disk, request.mode) {
            Err(error) if error.is_not_found() => {
                // With its whole disk gone, the events may well come back.
                let stamp = segment.path.with_file_name(STAMP_FILE);
                disk.metadata(&stamp).doing("find", &stamp).map(|_| None)
            }
            Err(error) => Err(error),
            Ok(mut scanner) => {
                self.written_by = scanner.header()?.opening();
                self.is_compacted = scanner.is_compacted()?;
                Ok(Some(scanner))
            }
        }
    }

    fn read(
        &mut self,
        scanner: &mut Scanner,
        keys: &[Key],
        request: &Request,
        filter: &Filter,
    ) -> Result<Loaded> {
        let wanted = &request.seqs;
        let (mut loaded, mut loaded_bytes) = (Loaded::default(), 0);
        while self.next_seq < wanted.end && loaded_bytes < LOAD_BYTES {
            let start = scanner.position();
            let mut item = scanner.next()?;
            let mut bad = start..start;
            if !matches!(item, Item::Frame(_)) {
                // Events are written off only on the evidence of two reads.
                scanner.retry_from(start);
                item = scanner.next()?;
            }
            if let Item::Bad(bytes) = item {
                bad = bytes;
                item = scanner.next()?;
            }
            let frame = match item {
                Item::Frame(frame) => Some(frame),
                Item::Bad(_) | Item::End => None,
            };
            let resumes_at = frame.map_or(wanted.end, |frame| frame.first_seq.min(wanted.end));
            let lost = self.next_seq.max(wanted.start)..resumes_at;
            if !lost.is_empty() || (!bad.is_empty() && self.next_seq >= wanted.start) {
                let seqs = lost.start..lost.end.max(lost.start);
                loaded.gaps.push(Gap { bytes: bad, seqs });
            }
            self.next_seq = self.next_seq.max(resumes_at);
            let Some(frame) = frame.filter(|frame| frame.first_seq < wanted.end) else {
                // The next request meets the same bytes, and blames them for its own events.
                scanner.seek(start);
                break;
            };
            // A frame that claims a later segment's events is damaged, and must not cost those too.
            let seqs = frame.first_seq..frame.seqs().end.min(request.segment_end);
            if frame.kind != FrameKind::Events || seqs.end <= self.next_seq {
                continue;
            }
            self.next_seq = seqs.end;
            if seqs.end > wanted.start && filter.times.contains(&frame.time) {
                loaded_bytes += frame.event_bytes as usize + 64 * usize::from(frame.events);
                let batch = self.read_events(scanner, keys, &frame, filter)?;
                match batch.filter(|_| seqs == frame.seqs()) {
                    Some(batch) if batch.is_empty() => {}
                    Some(batch) => loaded.runs.push(Run::new(
                        seqs.start,
                        frame.time,
                        self.written_by,
                        Arc::new(batch),
                    )),
                    None => loaded.gaps.push(Gap {
                        bytes: frame.extent(),
                        seqs,
                    }),
                }
            }
        }
        loaded.end = self.next_seq;
        Ok(loaded)
    }

    /// `None` if the payload is bad, also when it is read again.
    fn read_events(
        &mut self,
        scanner: &mut Scanner,
        keys: &[Key],
        frame: &Frame,
        filter: &Filter,
    ) -> Result<Option<EventBatch>> {
        let salt = scanner.id().salt;
        for _ in 0..2 {
            if let Some(payload) = scanner.payload(frame)? {
                let is_wanted = |run: &[u8]| filter.is_text_in(run);
                let decoded = encoding::decode_if(
                    &mut self.unpacker,
                    keys,
                    (frame, salt),
                    payload,
                    is_wanted,
                );
                let explain = |lacking| encoding::explain(lacking, keys, scanner.path());
                if let Some(batch) = decoded.map_err(explain)? {
                    return Ok(Some(batch));
                }
            }
            scanner.retry_from(frame.extent().end);
        }
        Ok(None)
    }
}
