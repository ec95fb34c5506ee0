//! `penstock put`: stores the lines of standard input in a channel.

use std::collections::VecDeque;
use std::io;
use std::process::ExitCode;
use std::task::Waker;

use anyhow::{Context, bail, ensure};
use penstock::channel::inspect::Inspector;
use penstock::channel::{Chain, Encryption, Ticket};
use penstock::internal::codec::{LineReader, jsonl};
use penstock::internal::wording::counted;
use penstock::{EventBatch, FileChannel, FileChannelConfig, Limits};

use crate::data_dirs::DataDirs;

/// Bounds the memory that very short lines take.
pub const TRANSACTION_EVENTS: usize = 50_000;

/// The most that JSON's escapes multiply an event's size by.
const JSON_EXPANSION: usize = 6;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dirs: DataDirs,

    /// What each line is
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// Fail rather than let the channel hold more than this many events
    #[arg(long, value_name = "N")]
    capacity: Option<u64>,

    /// Fail rather than leave the volume less free space than this
    #[arg(long, value_name = "BYTES", default_value_t = 500 << 20)]
    minimum_required_space: u64,
}

/// How events appear on standard input or output.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// A body
    Text,
    /// A JSON object with `headers`, and `body` or `body_base64`
    #[value(alias = "json")]
    Jsonl,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut config = args.dirs.config()?;
    // A mistyped name beside a channel's own must not become one of its directories.
    config.create = !Inspector::finds_channel(&*config.disk, &config.data_dirs)?;
    config.encryption = encryption(&config)?;
    // Nothing can take while this process has the channel, so waiting would make no room.
    config.limits.keep_alive = std::time::Duration::ZERO;
    config.limits.max_event_bytes = Limits::default().max_event_bytes;
    config.minimum_required_space = args.minimum_required_space;
    let channel = FileChannel::open_with(config)?;
    let capacity = args.capacity.unwrap_or(u64::MAX);
    let mut putter = Putter {
        chain: channel.chain()?,
        max_event_bytes: channel.limits().max_event_bytes,
        format: args.format,
        json: jsonl::Reader::default(),
        room: capacity.saturating_sub(channel.stats().events),
        lines: 0,
        pending: VecDeque::new(),
        stored: 0,
    };
    let read = putter.read_all();
    let result = putter.wait_for_commits().and(read);
    let stored = format!("stored {}", counted(putter.stored, "event", "events"));
    result.with_context(|| format!("{stored}, then stopped"))?;
    channel.close().with_context(|| stored.clone())?;
    tracing::info!("{stored}");
    Ok(ExitCode::SUCCESS)
}

/// An encrypted channel keeps its key. Any other is encrypted from now on if a key was given.
fn encryption(config: &FileChannelConfig) -> anyhow::Result<Encryption> {
    let is_encrypted = || {
        let inspector = Inspector::open(config.disk.clone(), &config.data_dirs)?;
        anyhow::Ok(inspector.ledger().encoding().key.is_some())
    };
    match &config.keys[..] {
        [] => Ok(Encryption::AsBefore),
        _ if !config.create && is_encrypted()? => Ok(Encryption::AsBefore),
        [key] => Ok(Encryption::With(key.clone())),
        _ => bail!(
            "the channel is not encrypted, and several keys were given: give only the one to encrypt with"
        ),
    }
}

struct Putter {
    chain: Chain,
    max_event_bytes: usize,
    format: Format,
    json: jsonl::Reader,
    /// How many more events the channel may hold.
    room: u64,
    /// How many lines have been looked at.
    lines: u64,
    /// Commits under way, each with its number of events.
    pending: VecDeque<(Ticket, u64)>,
    stored: u64,
}

impl Putter {
    /// Submits what each read brings before the next, which may block for long.
    fn read_all(&mut self) -> anyhow::Result<()> {
        // Long enough that a line which is cut is refused, as too large or as broken JSON.
        let mut reader = LineReader::new(match self.format {
            Format::Text => self.max_event_bytes + 2,
            Format::Jsonl => self.max_event_bytes * JSON_EXPANSION,
        });
        let mut input = io::stdin().lock();
        while !reader.is_closed() {
            reader
                .read_from(&mut input)
                .context("cannot read standard input")?;
            while let Some(lines) = reader.take_batch(TRANSACTION_EVENTS) {
                self.put_lines(lines)?;
            }
        }
        Ok(())
    }

    /// Puts the lines up to the first bad one.
    fn put_lines(&mut self, lines: EventBatch) -> anyhow::Result<()> {
        let (count, bytes) = (lines.len(), lines.size());
        let all_fit = count as u64 <= self.room && bytes <= self.max_event_bytes;
        if self.format == Format::Text && all_fit {
            self.lines += count as u64;
            return self.submit(lines);
        }
        let mut events = EventBatch::with_capacity(count, bytes);
        let added = lines
            .iter()
            .try_for_each(|line| self.add(line.body, &mut events));
        self.submit(events)?;
        added.with_context(|| format!("line {}", self.lines))
    }

    fn add(&mut self, line: &[u8], events: &mut EventBatch) -> anyhow::Result<()> {
        self.lines += 1;
        let event = match self.format {
            Format::Text => line.into(),
            Format::Jsonl if line.trim_ascii().is_empty() => return Ok(()),
            Format::Jsonl => self.json.read(line)?,
        };
        let limit = self.max_event_bytes;
        ensure!(
            event.size() <= limit,
            "the event is over the limit of {limit} bytes"
        );
        if events.len() as u64 == self.room {
            bail!("the channel holds as many events as --capacity allows");
        }
        events.push(event);
        Ok(())
    }

    fn submit(&mut self, events: EventBatch) -> anyhow::Result<()> {
        let count = events.len() as u64;
        let mut put = self.chain.put();
        put.put_batch(events)?;
        self.pending.push_back((put.submit()?, count));
        self.room -= count;
        self.count_commits(|ticket| ticket.poll_done(Waker::noop()).is_ready())
    }

    fn wait_for_commits(&mut self) -> anyhow::Result<()> {
        self.count_commits(|_| true)
    }

    /// Waits for the oldest commits, as long as `is_wanted` says.
    fn count_commits(&mut self, is_wanted: impl Fn(&Ticket) -> bool) -> anyhow::Result<()> {
        while let Some((ticket, count)) = self.pending.front()
            && is_wanted(ticket)
        {
            ticket.wait()?;
            self.stored += count;
            self.pending.pop_front();
        }
        Ok(())
    }
}
