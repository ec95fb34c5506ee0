//! `penstock take`: moves a channel's events to standard output.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use penstock::channel::{DEFAULT_READER, Events, LogId, SeqSet};
use penstock::internal::agent::socket::{Access, Link, Place, ReaderChoice, Stop};
use penstock::internal::codec::jsonl;
use penstock::{Seq, disk};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::data_dirs::DataDirs;
use crate::escape::{escape_json_lines, write_escaped};
use crate::listing::is_output_closed;
use crate::put::{Format, TRANSACTION_EVENTS};

const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// At most two batches are written and not yet committed. After a change of hands, their events may
/// come again between others.
const REMEMBERED_BATCHES: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dirs: DataDirs,

    /// What each line is
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// Take at most this many events
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<usize>,

    /// Wait for more when the channel is empty
    #[arg(long)]
    follow: bool,

    /// The reader to take for
    #[arg(long, value_name = "NAME", default_value = DEFAULT_READER)]
    reader: String,

    /// Add that reader if it is new; it then holds every event until it is taken
    #[arg(long)]
    add_reader: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM].into_iter().filter(|_| args.follow) {
        // The first lets it commit what it has written, and a second ends it at once.
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_interrupted))?;
        signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
    }
    let access = Access {
        reader: Some(ReaderChoice {
            name: args.reader.clone(),
            may_add: args.add_reader,
        }),
        config: &|place: &Place| args.dirs.config_of(place.dirs.clone()),
        is_interrupted: &|| is_interrupted.load(Ordering::Relaxed),
    };
    let mut taker = Taker {
        output: Output::open().context("cannot use standard output")?,
        format: args.format,
        left: args.count.unwrap_or(usize::MAX),
        lines: Vec::new(),
        written: VecDeque::new(),
        has_met_damage: false,
    };
    let place = args.dirs.place()?;
    // An agent that runs serves the logs that its channel has left by itself.
    let earlier = place
        .backlogs
        .iter()
        .filter(|it| **it != place.dirs && place.agents().is_empty());
    for log in Vec::from_iter(earlier.map(|it| place.only(it.clone()))) {
        taker.take_from(&log, &access, false)?;
    }
    if !place.dirs.is_empty()
        || place.backlogs.is_empty()
        || args.follow
        || !place.agents().is_empty()
    {
        taker.take_from(place, &access, args.follow)?;
    }
    Ok(u8::from(taker.has_met_damage).into())
}

struct Taker {
    output: Output,
    format: Format,
    left: usize,
    lines: Vec<u8>,
    /// The identities of the events in the last batches.
    written: VecDeque<Vec<(Option<LogId>, Range<Seq>)>>,
    has_met_damage: bool,
}

impl Taker {
    fn take_from(&mut self, place: &Place, access: &Access, follows: bool) -> anyhow::Result<()> {
        let mut link = Link::open(place, access)?;
        if let Some(agent) = link.agent().filter(|_| link.opened.has_sinks) {
            tracing::warn!(
                "{agent} has sinks for these events, which will not get the ones taken here; \
                 `dump --follow` only looks"
            );
        }
        while let Err(error) = self.take(&mut link, access, follows) {
            match error.downcast_ref() {
                Some(Stop::Gone | Stop::Lost) => link.reopen(access)?,
                _ => return Err(error),
            }
        }
        Ok(link.close()?)
    }

    fn take(&mut self, link: &mut Link, access: &Access, follows: bool) -> anyhow::Result<()> {
        // Those that were written and not committed come first, and are not counted again.
        let mut repeats = !self.written.is_empty();
        while repeats || self.left > 0 && !(access.is_interrupted)() {
            let taken = link.take(self.left.clamp(1, TRANSACTION_EVENTS), follows && !repeats)?;
            // Whoever holds the channel has logged what it lost.
            self.has_met_damage |= taken.damaged_events > 0;
            let new = self.format(&taken.events);
            repeats = new < taken.events.len();
            if new > self.left {
                break;
            } else if taken.events.is_empty() {
                match taken.has_more || follows && !is_output_closed(Duration::ZERO)? {
                    true => continue,
                    false => break,
                }
            } else if new > 0 {
                match self.output.deliver(&self.lines) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                        self.left = 0;
                        break;
                    }
                    result => result.context("cannot write to standard output")?,
                }
                self.left -= new;
                self.written.truncate(REMEMBERED_BATCHES - 1);
                self.written.push_front(taken.events.spans().collect());
            }
            link.commit()?;
        }
        link.settle_takes()?;
        self.written.clear();
        Ok(())
    }

    /// Makes the lines of the events that have not been written before, and counts those.
    fn format(&mut self, events: &Events) -> usize {
        let mut written = SeqSet::default();
        for (id, seqs) in events.spans() {
            let same = self.written.iter().flatten().filter(|it| it.0 == id);
            written.extend(same.map(|(_, it)| it.start.max(seqs.start)..it.end.min(seqs.end)));
        }
        let (lines, kind) = (&mut self.lines, self.output.kind);
        lines.clear();
        let is_new = |seq| written.is_empty() || !written.contains(seq);
        for (seq, event) in events.numbered().filter(|it| is_new(it.0)) {
            match (self.format, kind) {
                (Format::Jsonl, _) => {
                    jsonl::write(lines, Some(seq), event);
                    continue;
                }
                (Format::Text, Kind::Terminal) => write_escaped(lines, event.body),
                (Format::Text, _) => lines.extend_from_slice(event.body),
            }
            lines.push(b'\n');
        }
        if (self.format, kind) == (Format::Jsonl, Kind::Terminal) {
            escape_json_lines(lines);
        }
        events.len() - written.len() as usize
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    File,
    Pipe,
    Terminal,
    Other,
}

/// Standard output, with no buffer in between.
struct Output {
    file: File,
    kind: Kind,
}

impl Output {
    fn open() -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let kind = match file.metadata()?.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_fifo() => Kind::Pipe,
            _ if file.is_terminal() => Kind::Terminal,
            _ => Kind::Other,
        };
        if kind == Kind::File
            && let Ok(path) = fs::read_link("/proc/self/fd/1")
        {
            // The shell may have just created it. Its directory need not be ours to read.
            let _ = disk::os().sync_dir(disk::parent_of(&path));
        }
        Ok(Self { file, kind })
    }

    /// Returns once the bytes are as safe as this kind of output can make them.
    fn deliver(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        match self.kind {
            Kind::File => self.file.sync_data(),
            Kind::Pipe => self.wait_for_reader(),
            Kind::Terminal | Kind::Other => Ok(()),
        }
    }

    /// A write to a pipe succeeds even if the reader is about to exit without reading, as a
    /// mistyped command does. Nothing announces an empty pipe, so this looks again and again.
    fn wait_for_reader(&self) -> io::Result<()> {
        let mut pause = Duration::from_micros(10);
        let is_unread = || rustix::io::ioctl_fionread(&self.file).map(|bytes| bytes > 0);
        while is_unread()? {
            if is_output_closed(pause)? && is_unread()? {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            pause = LONGEST_PAUSE.min(2 * pause);
        }
        Ok(())
    }
}
