//! Printing events for people to look at, or as JSON.

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::time::{Duration, SystemTime};

use penstock::channel::Entry;
use penstock::channel::inspect::{Ledger, Progress};
use penstock::internal::codec::jsonl;
use penstock::{EventRef, Seq};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::escape::{escape_json_lines, write_event};

pub const FLUSH_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For reading, with control bytes escaped
    Text,
    /// One JSON object a line
    #[value(alias = "json")]
    Jsonl,
}

/// Standard output, with a buffer.
pub struct Listing {
    pub format: Format,
    pub lines: Vec<u8>,
    /// The last time that was shown, which the next event most likely shares.
    time: (SystemTime, String),
}

impl Listing {
    /// Prints what `list` adds, even if it fails.
    pub fn with<T>(
        format: Format,
        list: impl FnOnce(&mut Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut listing = Self {
            format,
            lines: Vec::new(),
            time: (
                SystemTime::UNIX_EPOCH,
                jiff::Timestamp::UNIX_EPOCH.to_string(),
            ),
        };
        let result = list(&mut listing);
        listing.flush()?;
        result
    }

    pub fn event(&mut self, seq: Seq, event: EventRef<'_>) -> anyhow::Result<ControlFlow<()>> {
        match self.format {
            Format::Text => {
                write!(self.lines, "{seq} ")?;
                write_event(&mut self.lines, event);
                self.lines.push(b'\n');
            }
            Format::Jsonl => jsonl::write(&mut self.lines, Some(seq), event),
        }
        self.go_on()
    }

    /// With a `ledger`, it adds the event's time and what each reader has done with it.
    pub fn entry(
        &mut self,
        entry: Entry<'_>,
        ledger: Option<&Ledger>,
    ) -> anyhow::Result<ControlFlow<()>> {
        let (seq, Some(ledger)) = (entry.seq, ledger) else {
            return self.event(entry.seq, entry.event);
        };
        if self.time.0 != entry.put_at {
            self.time = (
                entry.put_at,
                jiff::Timestamp::try_from(entry.put_at)?.to_string(),
            );
        }
        // A reader's name has nothing to be escaped.
        let (out, time) = (&mut self.lines, &self.time.1);
        let [opening, quote, sign, comma, closing] = match self.format {
            Format::Text => [" [", "", "=", ", ", "] "],
            Format::Jsonl => ["\",\"readers\":{", "\"", ":", ",", "},"],
        };
        match self.format {
            Format::Text => write!(out, "{seq} {time}{opening}")?,
            Format::Jsonl => write!(out, "{{\"seq\":{seq},\"put_at\":\"{time}{opening}")?,
        }
        for (index, (name, progress)) in ledger.readers().enumerate() {
            let comma = if index == 0 { "" } else { comma };
            let parts = [
                comma,
                quote,
                name,
                quote,
                sign,
                quote,
                state(progress, seq),
                quote,
            ];
            parts
                .iter()
                .for_each(|it| out.extend_from_slice(it.as_bytes()));
        }
        out.extend_from_slice(closing.as_bytes());
        match self.format {
            Format::Text => {
                write_event(out, entry.event);
                out.push(b'\n');
            }
            Format::Jsonl => jsonl::write_rest(out, entry.event),
        }
        self.go_on()
    }

    fn go_on(&mut self) -> anyhow::Result<ControlFlow<()>> {
        if self.lines.len() >= FLUSH_BYTES {
            self.flush()?;
        }
        Ok(ControlFlow::Continue(()))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.format == Format::Jsonl && io::stdout().is_terminal() {
            escape_json_lines(&mut self.lines);
        }
        let written = io::stdout().write_all(&self.lines);
        self.lines.clear();
        written
    }

    /// Shows all that there is, and waits. It fails once nobody is reading.
    pub fn pause(&mut self, time: Duration) -> io::Result<()> {
        self.flush()?;
        match is_output_closed(time)? {
            true => Err(io::ErrorKind::BrokenPipe.into()),
            false => Ok(()),
        }
    }
}

fn state(progress: &Progress, seq: Seq) -> &'static str {
    if progress.has_delivered(seq) {
        "delivered"
    } else if progress.passed.contains(seq) {
        "skipped"
    } else if progress.rewound.contains(seq) {
        "rewound"
    } else {
        "pending"
    }
}

/// Waits up to `timeout` for the reader of standard output to leave.
pub fn is_output_closed(timeout: Duration) -> io::Result<bool> {
    // With no events asked for, only the reader's leaving is reported.
    let stdout = io::stdout();
    let mut pipe = [PollFd::new(&stdout, PollFlags::empty())];
    let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
    Ok(rustix::io::retry_on_intr(|| poll(&mut pipe, Some(&timeout)))? > 0)
}
