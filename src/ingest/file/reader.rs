//! Reading a file from a mark, and sending its events in batches.

use std::io;

use super::mark::SAMPLE_BYTES;
use super::{BATCH_SIZE, Content, SentPosition};
use crate::codec::read::{BadInput, Charset, Deserializer, Ending, Events, Format, Layout, Window};
use crate::component::ErrorKind;
use crate::component::metrics::{Counter, LINES_CUT, UNDECODABLE};
use crate::config::Settings;
use crate::event::{EventBatch, HeaderMap};
use crate::ingest::source::batch_size::BatchSize;
use crate::ingest::{BatchId, ChannelWriter, SourceRange};

/// No text has so many zeros in a row, whatever its charset.
const ZEROS: [u8; 8] = [0; 8];

/// Why a file cannot be read on.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("what was read of it has been changed or cut off")]
    Changed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Bad(#[from] BadInput),
    #[error(transparent)]
    Refused(#[from] crate::Error),
}

impl Fault {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Changed | Self::Bad(_) => ErrorKind::BadInput,
            Self::Io(error) => ErrorKind::of_io(error),
            Self::Refused(error) => ErrorKind::of_channel(error),
        }
    }

    /// Whether trying again is futile until the file changes.
    pub fn is_in_content(&self) -> bool {
        match self {
            Self::Bad(_) => true,
            Self::Io(error) => error.kind() == io::ErrorKind::InvalidData,
            Self::Changed | Self::Refused(_) => false,
        }
    }
}

/// What [`Reader::send`] did.
pub(crate) enum Progress {
    Sent(BatchId),
    /// The file has no further event now. It may have the start of one.
    Dry {
        has_rest: bool,
    },
}

/// The reading of one file. It is valid until its [`Reader`] is used for another.
pub(crate) struct FileRead {
    pub place: SentPosition,
    /// An earlier run ended an event at this byte, so this one must.
    boundary: u64,
    pub headers: HeaderMap,
    /// The content counts as ending here.
    pub limit: Option<u64>,
    /// Where a run of zeros begins, which then is the limit.
    pub zeros: Option<u64>,
    searched_to: u64,
    /// Whether its characters come in pairs of bytes.
    pub is_wide: bool,
    /// `None` while the file is too short to tell.
    deserializer: Option<Box<dyn Deserializer>>,
    is_at_end: bool,
}

/// The buffers with which a source reads its files, one at a time.
pub(crate) struct Reader {
    pub format: Format,
    /// The header that gets the offset at which each event starts.
    pub offset_header: Option<&'static str>,
    /// Whether reading stops at a run of zeros.
    pub stops_at_zeros: bool,
    pub batch_size: BatchSize,
    /// How many batches it has sent. One larger than `batchSize` counts as several.
    pub batches: usize,
    pub(super) window: Window,
    events: Events,
    cuts: Counter,
    repairs: Counter,
}

impl Reader {
    pub fn new(settings: &Settings, format: Option<Format>) -> Option<Self> {
        Some(Self {
            batch_size: BatchSize::configure(settings, BATCH_SIZE),
            batches: 0,
            format: format?,
            offset_header: None,
            stops_at_zeros: false,
            window: Window::default(),
            events: Events::default(),
            cuts: settings.counters().counter(&LINES_CUT),
            repairs: settings.counters().counter(&UNDECODABLE),
        })
    }

    /// Another reader of the same kind, with buffers of its own.
    pub fn twin(&self) -> Self {
        Self {
            format: self.format.clone(),
            window: Window::default(),
            events: Events::default(),
            cuts: self.cuts.clone(),
            repairs: self.repairs.clone(),
            ..*self
        }
    }

    /// Starts to read at `place`, if the bytes before it are still the same.
    pub fn begin(&mut self, content: &mut Content, place: SentPosition) -> Result<FileRead, Fault> {
        let print = place.mark.fingerprint;
        let mut reading = FileRead {
            boundary: place.furthest.byte,
            place,
            headers: HeaderMap::new(),
            limit: None,
            zeros: None,
            searched_to: print.byte,
            is_wide: false,
            deserializer: None,
            is_at_end: false,
        };
        self.window.reset(0);
        if print.byte == 0 {
            return Ok(reading);
        }
        let len = print.sample_len();
        let holds = |window: &Window, end: u64, checksum| {
            window.end() >= end && crc32fast::hash(window.before(end, len)) == checksum
        };
        while reading.deserializer.is_none() {
            let room = SAMPLE_BYTES.max(self.window.end() as usize);
            reading.is_at_end = self.read(content, room)?;
            if !holds(&self.window, len as u64, print.head) {
                return Err(Fault::Changed);
            }
            let head = self.window.input(Ending::Open).bytes;
            reading.is_wide = self.is_wide(head);
            reading.deserializer = self.format.open(head, reading.is_at_end)?;
        }
        if self.window.end() < print.byte {
            // One read brings both the proof and the new bytes, so no rewrite can come between.
            self.window.reset(print.byte - len as u64);
            reading.is_at_end = self.read(content, self.window.next_read_bytes())?;
        }
        if !holds(&self.window, print.byte, print.tail) {
            return Err(Fault::Changed);
        }
        Ok(reading)
    }

    /// Reads the bytes that the first batch will be made of, and gives them.
    pub fn preload(
        &mut self,
        content: &mut Content,
        reading: &mut FileRead,
    ) -> Result<&[u8], Fault> {
        let start = reading.place.mark.fingerprint.byte;
        if !reading.is_at_end && self.window.end() < start + SAMPLE_BYTES as u64 {
            reading.is_at_end = self.refill(content, start)?;
        }
        Ok(self.unsent(start))
    }

    /// What has been read from `start` on.
    pub fn unsent(&self, start: u64) -> &[u8] {
        self.window.input(Ending::Open).after(start)
    }

    /// Sends the next batch. `ending` says what the present end of the file means.
    pub fn send(
        &mut self,
        content: &mut Content,
        reading: &mut FileRead,
        ending: Ending,
        writer: &mut ChannelWriter,
    ) -> Result<Progress, Fault> {
        // The stream starts before its first batch.
        let start = reading
            .place
            .stream
            .is_none()
            .then(|| reading.place.mark.to_position());
        let Some(batch) = self.next_batch(content, reading, ending, writer)? else {
            let has_rest = !self.rest(reading).is_empty();
            return Ok(Progress::Dry { has_rest });
        };
        let place = &mut reading.place;
        let stream =
            *(place.stream).get_or_insert_with(|| writer.open_stream(start.unwrap_or_default()));
        let stretch = SourceRange {
            stream,
            event_ends: &self.events.ends,
            end: place.mark.to_position(),
        };
        Ok(Progress::Sent(writer.send(batch, Some(stretch))?))
    }

    /// The next events, if there are any. The reading's mark moves past them.
    pub fn next_batch(
        &mut self,
        content: &mut Content,
        reading: &mut FileRead,
        ending: Ending,
        writer: &ChannelWriter,
    ) -> Result<Option<EventBatch>, Fault> {
        self.events
            .reset(reading.place.mark.offset, self.batch_size.most(writer));
        let enough = self.batch_size.enough(writer);
        self.window.scale = writer.bulk_reads();
        let gathered = self.gather(content, reading, ending, enough);
        let Some(deserializer) = reading
            .deserializer
            .as_ref()
            .filter(|_| !self.events.is_empty())
        else {
            return gathered.map(|()| None);
        };
        // The events before a fault are sound. The next call meets it again.
        deserializer.add_headers(&mut reading.headers);
        let byte = self.next_byte(reading);
        let mark = &mut reading.place.mark;
        if mark.fingerprint.byte < SAMPLE_BYTES as u64 {
            let head = self
                .window
                .before(byte.min(SAMPLE_BYTES as u64), SAMPLE_BYTES);
            mark.fingerprint.head = crc32fast::hash(head);
        }
        mark.fingerprint.tail = crc32fast::hash(self.window.before(byte, SAMPLE_BYTES));
        mark.fingerprint.byte = byte;
        mark.offset = self.events.position;
        self.batches += self.events.ends.len().div_ceil(enough);
        Ok(Some(self.finish_batch(&mut reading.headers)))
    }

    fn finish_batch(&mut self, headers: &mut HeaderMap) -> EventBatch {
        self.cuts.add(self.events.cuts);
        self.repairs.add(self.events.repairs);
        (self.events).to_batch(&self.window, headers, self.offset_header)
    }

    /// The bytes from the start of the last batch of lines, and where each of its events ends.
    pub fn last_batch(&self) -> (&[u8], &[u64]) {
        (self.unsent(self.events.start), &self.events.ends)
    }

    /// The start of an event that is all that a dry reading has left.
    pub fn rest(&self, reading: &FileRead) -> &[u8] {
        let start = self.next_byte(reading);
        let end = reading.limit.unwrap_or(u64::MAX).min(self.window.end());
        self.window.before(end, end.saturating_sub(start) as usize)
    }

    /// The first event of `bytes`, as if they were at `offset`, and how many of them it takes.
    pub fn first_event(
        &mut self,
        (bytes, offset): (&[u8], u64),
        ending: Ending,
        headers: &mut HeaderMap,
    ) -> Result<Option<(EventBatch, usize)>, Fault> {
        self.window.reset(0);
        (self.window).append(bytes.len(), |mut room| io::Write::write(&mut room, bytes))?;
        self.events.reset(0, 1);
        if let Some(mut deserializer) = self.format.open(bytes, true)? {
            deserializer.split(self.window.input(ending), &mut self.events)?;
        }
        self.events.start = offset;
        let len = self.events.ends.first().map(|end| *end as usize);
        Ok(len.map(|len| (self.finish_batch(headers), len)))
    }

    fn is_wide(&self, head: &[u8]) -> bool {
        let Layout::Lines(lines) = &self.format.0 else {
            return false;
        };
        let charset = Charset::from_mark(head).map_or(lines.charset, |(marked, _)| marked);
        charset.line_ends().1.len() > 1
    }

    fn search_for_zeros(&self, reading: &mut FileRead) {
        let start =
            (reading.searched_to.saturating_sub(ZEROS.len() as u64)).max(reading.place.mark.offset);
        let bytes = self.window.input(Ending::Open).after(start);
        reading.searched_to = self.window.end();
        if let Some(at) = memchr::memchr(0, bytes).and_then(|_| memchr::memmem::find(bytes, &ZEROS))
        {
            let at = (start + at as u64).next_multiple_of(1 + u64::from(reading.is_wide));
            if reading.limit.is_none_or(|limit| at < limit) {
                (reading.zeros, reading.limit) = (Some(at), Some(at));
            }
        }
    }

    fn next_byte(&self, reading: &FileRead) -> u64 {
        let deserializer = reading.deserializer.as_ref();
        deserializer.map_or(0, |deserializer| deserializer.byte_of(self.events.position))
    }

    fn gather(
        &mut self,
        content: &mut Content,
        reading: &mut FileRead,
        ending: Ending,
        enough_events: usize,
    ) -> Result<(), Fault> {
        loop {
            if reading.deserializer.is_none() {
                reading.is_wide = self.is_wide(self.window.input(ending).bytes);
            }
            if self.stops_at_zeros && reading.searched_to < self.window.end() {
                self.search_for_zeros(reading);
            }
            reading.is_at_end |= reading.limit.is_some();
            let mut input = self.window.input(match reading.is_at_end {
                true => ending,
                false => Ending::Open,
            });
            let end = reading.limit.unwrap_or(u64::MAX).min(self.window.end());
            input.bytes = &input.bytes[..(end - input.start) as usize];
            if reading.deserializer.is_none() {
                let is_all = input.ending == Ending::Closed;
                reading.deserializer = self.format.open(input.bytes, is_all)?;
            }
            let is_bounded = (self.next_byte(reading) + 1..=end).contains(&reading.boundary);
            if is_bounded {
                input.bytes = &input.bytes[..(reading.boundary - input.start) as usize];
                input.ending = Ending::Closed;
            }
            if let Some(deserializer) = &mut reading.deserializer {
                deserializer.split(input, &mut self.events)?;
            }
            if self.events.is_full() {
                return Ok(());
            } else if is_bounded {
                reading.boundary = 0;
            } else if reading.is_at_end || self.events.ends.len() >= enough_events {
                return Ok(());
            } else {
                reading.is_at_end = self.refill(content, reading.place.mark.fingerprint.byte)?;
            }
        }
    }

    /// Reads on, keeping what lies after `needed` and a sample before it.
    fn refill(&mut self, content: &mut Content, needed: u64) -> Result<bool, Fault> {
        self.window
            .discard_before(needed.saturating_sub(SAMPLE_BYTES as u64));
        let room = self.window.next_read_bytes();
        if content.is_compressed() {
            return Ok(self.read(content, room)?);
        }
        // Reading the last bytes again shows whether the file was cut and refilled meanwhile.
        let (end, mut last) = (self.window.end(), [0; SAMPLE_BYTES]);
        let known = self.window.before(end, SAMPLE_BYTES);
        let last = &mut last[..known.len()];
        last.copy_from_slice(known);
        let overlap_start = end - last.len() as u64;
        self.window.discard_from(overlap_start);
        let fault = match self.read(content, room) {
            Ok(is_at_end)
                if self.window.end() >= end && self.window.before(end, last.len()) == last =>
            {
                return Ok(is_at_end);
            }
            Ok(_) => Fault::Changed,
            Err(error) => error.into(),
        };
        // Events that were already found still refer to those bytes.
        self.window.discard_from(overlap_start);
        self.window.append(last.len(), |buffer| {
            buffer.copy_from_slice(last);
            Ok(last.len())
        })?;
        Err(fault)
    }

    /// Says whether the content has ended.
    pub(super) fn read(&mut self, content: &mut Content, room: usize) -> io::Result<bool> {
        let (offset, mut is_at_end) = (self.window.end(), false);
        self.window.append(room, |buffer| {
            let count;
            (count, is_at_end) = content.read_at(buffer, offset)?;
            Ok(count)
        })?;
        Ok(is_at_end)
    }
}
