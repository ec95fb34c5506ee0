//! `penstock put`: stores the lines of standard input in a channel.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use penstock::channel::Encryption;
use penstock::channel::inspect::Inspector;
use penstock::internal::agent::socket::{Access, Link, Place, is_readable};
use penstock::internal::codec::{LineReader, jsonl};
use penstock::internal::wording::counted;
use penstock::{EventBatch, FileChannelConfig, Limits};

use crate::data_dirs::DataDirs;
use crate::upload::Upload;

/// After so long without input, it makes sure of what it has sent.
const PAUSE: Duration = Duration::from_millis(10);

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

impl Format {
    /// Reads lines so long that one which is cut is refused, as too large or as broken JSON.
    pub fn line_reader(self, max_event_bytes: usize) -> LineReader {
        LineReader::new(match self {
            Self::Text => max_event_bytes + 2,
            Self::Jsonl => max_event_bytes * JSON_EXPANSION,
        })
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let access = Access {
        reader: None,
        config: &|place| args.config(place),
        is_interrupted: &|| false,
    };
    let mut link = Link::open(args.dirs.place()?, &access)?;
    let mut putter = Putter {
        max_event_bytes: link.opened.max_event_bytes,
        format: args.format,
        json: jsonl::Reader::default(),
        room: match args.capacity {
            Some(capacity) => capacity.saturating_sub(link.count()?),
            None => u64::MAX,
        },
        lines: 0,
        upload: Upload::new(link, &access),
    };
    let read = putter.read_all();
    let mut upload = putter.upload;
    let result = upload.settle().and(read);
    let stored = format!("stored {}", counted(upload.stored(), "event", "events"));
    let closed = upload.close();
    result.with_context(|| format!("{stored}, then stopped"))?;
    closed.with_context(|| stored.clone())?;
    tracing::info!("{stored}");
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// For when no other process has the channel.
    fn config(&self, place: &Place) -> anyhow::Result<FileChannelConfig> {
        let mut config = self.dirs.config_of(place.dirs.clone())?;
        // A mistyped name beside a channel's own must not become one of its directories.
        config.create = !Inspector::finds_channel(&*config.disk, &config.data_dirs)?;
        ensure!(
            !config.create || !place.is_named(),
            "{place} is not in {:?}; start the agent once, or mount that disk",
            place.dirs[0]
        );
        config.encryption = match &place.configured {
            Some(configured) => configured.encryption.clone(),
            None => encryption(&config)?,
        };
        config.limits.keep_alive = Duration::ZERO;
        config.limits.max_event_bytes = Limits::default().max_event_bytes;
        config.minimum_required_space = self.minimum_required_space;
        Ok(config)
    }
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

struct Putter<'a> {
    upload: Upload<'a>,
    max_event_bytes: usize,
    format: Format,
    json: jsonl::Reader,
    /// How many more events the channel may hold.
    room: u64,
    /// How many lines have been looked at.
    lines: u64,
}

impl Putter<'_> {
    /// Submits what each read brings before the next, which may block for long.
    fn read_all(&mut self) -> anyhow::Result<()> {
        let mut reader = self.format.line_reader(self.max_event_bytes);
        let mut input = io::stdin().lock();
        while !reader.is_closed() {
            if !is_readable(&input, PAUSE) {
                self.upload.settle()?;
            }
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
        self.room -= events.len() as u64;
        self.upload.send(events)
    }
}
