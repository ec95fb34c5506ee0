//! Reading a file from a mark, and sending its events in batches.

use std::io;

use super::mark::SAMPLE_BYTES;
use super::{BATCH_SIZE, Content, Place};
use crate::codec::read::{BadInput, Deserializer, Ending, Events, Format, Window};
use crate::config::Settings;
use crate::event::HeaderMap;
use crate::metrics::Counter;
use crate::route::{BatchId, Outlet, Stretch};
use crate::source::batch_size::BatchSize;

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
pub(crate) struct Reading {
    pub place: Place,
    /// An earlier run ended an event at this byte, so this one must.
    boundary: u64,
    pub headers: HeaderMap,
    /// The bytes that the fingerprint's `head` is of.
    pub head: Vec<u8>,
    /// `None` while the file is too short to tell.
    deserializer: Option<Box<dyn Deserializer>>,
    is_at_end: bool,
}

/// The buffers with which a source reads its files, one at a time.
pub(crate) struct Reader {
    pub format: Format,
    /// The header that gets the offset at which each event starts.
    pub offset_header: Option<&'static str>,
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
            window: Window::default(),
            events: Events::default(),
            cuts: settings.counters().counter("lines cut"),
            repairs: settings.counters().counter("undecodable sequences"),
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
    pub fn begin(&mut self, content: &mut Content, place: Place) -> Result<Reading, Fault> {
        let print = place.mark.fingerprint;
        let mut reading = Reading {
            boundary: place.furthest.byte,
            place,
            headers: HeaderMap::new(),
            head: Vec::new(),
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
            reading.deserializer = self.format.open(head, reading.is_at_end)?;
        }
        reading.head = self.window.before(len as u64, len).into();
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

    /// Reads the bytes that the first batch will be made of, and gives their start.
    pub fn preload(
        &mut self,
        content: &mut Content,
        reading: &mut Reading,
    ) -> Result<&[u8], Fault> {
        reading.is_at_end = self.refill(content, reading.place.mark.fingerprint.byte)?;
        let bytes = self
            .window
            .input(Ending::Open)
            .after(reading.place.mark.fingerprint.byte);
        Ok(&bytes[..bytes.len().min(SAMPLE_BYTES)])
    }

    /// Sends the next batch. `ending` says what the present end of the file means.
    pub fn send(
        &mut self,
        content: &mut Content,
        reading: &mut Reading,
        ending: Ending,
        outlet: &mut Outlet,
    ) -> Result<Progress, Fault> {
        self.events
            .reset(reading.place.mark.offset, self.batch_size.most(outlet));
        let enough = self.batch_size.enough(outlet);
        let gathered = self.gather(content, reading, ending, enough);
        let Some(deserializer) = reading
            .deserializer
            .as_ref()
            .filter(|_| !self.events.is_empty())
        else {
            gathered?;
            let has_rest = self.window.end() > self.next_byte(reading);
            return Ok(Progress::Dry { has_rest });
        };
        // The events before a fault are sound. The next call meets it again.
        deserializer.add_headers(&mut reading.headers);
        let batch = self
            .events
            .to_batch(&self.window, &mut reading.headers, self.offset_header);
        let stream = reading.place.open_stream(outlet);
        let byte = self.next_byte(reading);
        let mark = &mut reading.place.mark;
        if mark.fingerprint.byte < SAMPLE_BYTES as u64 {
            let head = self
                .window
                .before(byte.min(SAMPLE_BYTES as u64), SAMPLE_BYTES);
            mark.fingerprint.head = crc32fast::hash(head);
            reading.head = head.into();
        }
        mark.fingerprint.tail = crc32fast::hash(self.window.before(byte, SAMPLE_BYTES));
        mark.fingerprint.byte = byte;
        mark.offset = self.events.position;
        self.batches += self.events.ends.len().div_ceil(enough);
        self.cuts.add(self.events.cuts);
        self.repairs.add(self.events.repairs);
        let stretch = Stretch {
            stream,
            event_ends: &self.events.ends,
            end: mark.to_position(),
        };
        Ok(Progress::Sent(outlet.send(batch, Some(stretch))?))
    }

    fn next_byte(&self, reading: &Reading) -> u64 {
        let deserializer = reading.deserializer.as_ref();
        deserializer.map_or(0, |deserializer| deserializer.byte_of(self.events.position))
    }

    fn gather(
        &mut self,
        content: &mut Content,
        reading: &mut Reading,
        ending: Ending,
        enough_events: usize,
    ) -> Result<(), Fault> {
        loop {
            let mut input = self.window.input(match reading.is_at_end {
                true => ending,
                false => Ending::Open,
            });
            if reading.deserializer.is_none() {
                let is_all = input.ending == Ending::Closed;
                reading.deserializer = self.format.open(input.bytes, is_all)?;
            }
            let is_bounded =
                (self.next_byte(reading) + 1..=self.window.end()).contains(&reading.boundary);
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
