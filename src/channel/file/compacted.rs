//! Writing the compressed copy of a segment.
//!
//! The copy is a segment like any other, with the same name, header and opening checkpoints. Its
//! events keep their numbers, times and key. One closing checkpoint stands for all its changes of state.

use std::cell::Cell;
use std::path::Path;

use super::FileChannelConfig;
use super::encoding::{self, Prepared};
use super::layout::Segment;
use super::ledger::{self, Ledger, Payload};
use super::replay_segment::Plan;
use crate::channel::Result;
use crate::disk::{self, Access, AlignedBuffer, Context, Open};
use crate::event::{EventBatch, RUN_BYTES};
use crate::wal::{
    Appender, Cipher, Compression, Content, Frame, FrameKind, KeyId, Offset, ReadMode, SegmentFile,
    SegmentHeader, Seq, Timestamp, Unpacker,
};

/// Small enough that a commit never queues long behind one write.
const WRITE_BYTES: u64 = 512 << 10;

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Copied {
    /// The copy is whole and durable.
    Ready,
    /// The segment is compressed already, has no events, or would not shrink.
    Needless,
    /// It is damaged, and its bytes may yet be of use to a repair.
    Damaged,
    Stopped,
}

enum Piece {
    Events(EventBatch),
    Checkpoint(Vec<u8>),
    Other,
}

/// Copies `segment`, which `next` follows, to `staged`, for as long as `may_go_on` says so.
pub(super) fn write(
    config: &FileChannelConfig,
    [segment, next]: &[Segment; 2],
    staged: &Path,
    may_go_on: impl Fn() -> bool,
) -> Result<Copied> {
    let (disk, keys, salt) = (&*config.disk, &config.keys, segment.id.salt);
    let mut scanner = segment.scan(disk, ReadMode::Copied)?;
    let Some(first) = scanner.next_events()?.filter(|it| !it.is_compacted) else {
        return Ok(Copied::Needless);
    };
    let (Some(header), Some(payload)) = (segment.header(disk)?, scanner.payload(&first)?) else {
        return Ok(Copied::Damaged);
    };
    let key = first.key(payload);
    let mut copy = Copy::create(config, &header, key, staged)?;

    let (mut ledger, mut unpacker, mut written) = (Ledger::default(), Unpacker::default(), Ok(()));
    let is_stopped = Cell::new(false);
    let parse = |frame: &Frame, bytes: &[u8]| {
        let piece = match frame.kind {
            _ if is_stopped.get() => Piece::Other,
            FrameKind::Events if frame.key(bytes) != key => return None,
            FrameKind::Events if frame.seqs().end > next.id.first_seq => return None,
            FrameKind::Events => {
                Piece::Events(encoding::decode(&mut unpacker, keys, (frame, salt), bytes).ok()??)
            }
            FrameKind::Checkpoint => Piece::Checkpoint(bytes.to_vec()),
            _ => Piece::Other,
        };
        Some((Payload::parse(frame, bytes)?, piece))
    };
    let mut last_time = first.time;
    let apply = |frame: &Frame, (payload, piece)| {
        if is_stopped.get() {
            return;
        }
        ledger.replay(frame, payload, key);
        last_time = frame.time;
        match piece {
            Piece::Events(events) => copy.add_events(frame, &events),
            Piece::Checkpoint(bytes) => copy.add_checkpoint(frame.first_seq, frame.time, &bytes),
            Piece::Other => {}
        }
        if copy.appender.group_bytes() >= WRITE_BYTES {
            written = copy.write_group();
            is_stopped.set(written.is_err() || !may_go_on());
        }
    };
    let outcome = Plan::new(disk, segment, Some(next))?.run(Seq(0), parse, apply)?;
    written?;
    if is_stopped.get() {
        return Ok(Copied::Stopped);
    }
    if outcome.damage.iter().any(|damage| !damage.is_torn_tail) {
        return Ok(Copied::Damaged);
    }
    // Recovery comes here if the checkpoints of all later segments are damaged.
    ledger.next_seq = outcome.next_seq;
    if !fail_point!("engine/closing-checkpoint") {
        let mut closing = Vec::new();
        ledger::write_payload(&mut closing, &ledger);
        copy.add_checkpoint(ledger.next_seq, last_time, &closing);
    }
    Ok(match copy.finish()? < outcome.end {
        true => Copied::Ready,
        false => Copied::Needless,
    })
}

struct Copy {
    file: SegmentFile,
    appender: Appender,
    spare: AlignedBuffer,
    compression: Compression,
    /// Consecutive events of one second. Small frames are joined, or they would hardly shrink.
    events: EventBatch,
    event_bytes: usize,
    first: Seq,
    time: Timestamp,
}

impl Copy {
    fn create(
        config: &FileChannelConfig,
        header: &SegmentHeader,
        key: Option<KeyId>,
        path: &Path,
    ) -> Result<Self> {
        let (disk, dir) = (&*config.disk, disk::parent_of(path));
        let compression = config.history_compression;
        let key = encoding::FrameEncoding { key, compression }.find_key(&config.keys, dir)?;
        // The offsets, which are the nonces, were used before with the original's cipher.
        let cipher = key.as_ref().map(Cipher::fresh).transpose();
        let cipher = cipher.doing("make a key for", dir)?;
        disk.remove_if_present(path).doing("remove", path)?;
        let file = disk.open(path, Open::Create(Access::Private));
        Ok(Self {
            file: SegmentFile {
                file: file.doing("create", path)?,
                path: path.to_owned(),
                allocated: Offset(0),
                written: Offset(0),
                trailing_groups: 0,
            },
            appender: Appender::open_compacted(header, cipher),
            spare: AlignedBuffer::default(),
            compression,
            events: EventBatch::new(),
            event_bytes: 0,
            first: Seq(0),
            time: Timestamp(0),
        })
    }

    fn add_events(&mut self, frame: &Frame, events: &EventBatch) {
        let follows = frame.first_seq == self.first + self.events.len() as u64;
        // Counting each event too bounds a stretch of empty ones.
        let bytes = frame.event_bytes as usize + events.len();
        if !follows || frame.time != self.time || self.event_bytes + bytes > RUN_BYTES {
            self.append_events();
            (self.first, self.time) = (frame.first_seq, frame.time);
        }
        events.iter().for_each(|event| self.events.push(event));
        self.event_bytes += bytes;
    }

    fn append_events(&mut self) {
        let events = std::mem::take(&mut self.events);
        self.event_bytes = 0;
        for (content, payload) in Prepared::compress(&events, self.compression).frames() {
            self.append(FrameKind::Events, self.first, self.time, content, payload);
            self.first = self.first + content.events.into();
        }
    }

    fn add_checkpoint(&mut self, next_seq: Seq, time: Timestamp, ledger: &[u8]) {
        self.append_events();
        let content = Content::default();
        self.append(FrameKind::Checkpoint, next_seq, time, content, ledger);
    }

    fn append(&mut self, kind: FrameKind, seq: Seq, time: Timestamp, what: Content, bytes: &[u8]) {
        self.appender.append(kind, seq, time, |out| {
            out.extend_from_slice(bytes);
            what
        });
    }

    fn write_group(&mut self) -> Result<(), disk::Error> {
        let mut group = self.appender.finish_group(std::mem::take(&mut self.spare));
        self.file.write(&mut group)?;
        self.spare = group.buffer;
        Ok(())
    }

    /// Returns its length.
    fn finish(mut self) -> Result<Offset, disk::Error> {
        self.append_events();
        self.write_group()?;
        let SegmentFile { file, path, .. } = &mut self.file;
        file.set_len(self.appender.end().0).doing("shorten", path)?;
        fail_point!("engine/sync-compressed-copy", file.sync(), Ok(())).doing("sync", path)?;
        Ok(self.appender.end())
    }
}
