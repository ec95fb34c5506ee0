//! `penstock take`: moves a channel's events to standard output.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use penstock::FileChannel;
use penstock::channel::{Events, Ticket};
use penstock::disk;
use penstock::internal::codec::jsonl;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::data_dirs::DataDirs;
use crate::escape::{escape_json_lines, write_escaped};
use crate::put::{Format, TRANSACTION_EVENTS};

const LONGEST_PAUSE: Duration = Duration::from_millis(20);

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
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut output = Output::open().context("cannot use standard output")?;
    let channel = FileChannel::open_with(args.dirs.config()?)?;
    let chain = channel.chain()?;
    let (mut left, mut lines) = (args.count.unwrap_or(usize::MAX), Vec::new());
    let mut last_commit: Option<Ticket> = None;
    while left > 0 {
        let mut take = chain.take();
        let events = take.take(left.min(TRANSACTION_EVENTS))?;
        if events.is_empty() {
            break;
        }
        left -= events.len();
        lines.clear();
        format(&events, args.format, output.kind, &mut lines);
        match output.deliver(&lines) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            result => result.context("cannot write to standard output")?,
        }
        // Each commit syncs while the next events are written.
        let earlier = last_commit.replace(take.submit()?);
        earlier.map_or(Ok(()), |ticket| ticket.wait())?;
    }
    last_commit.map_or(Ok(()), |ticket| ticket.wait())?;
    channel.close()?;
    // The channel has logged what it lost.
    Ok(u8::from(channel.stats().damaged_events > 0).into())
}

fn format(events: &Events, format: Format, kind: Kind, lines: &mut Vec<u8>) {
    for (seq, event) in events.numbered() {
        match (format, kind) {
            (Format::Jsonl, _) => {
                jsonl::write(lines, Some(seq), event);
                continue;
            }
            (Format::Text, Kind::Terminal) => write_escaped(lines, event.body),
            (Format::Text, _) => lines.extend_from_slice(event.body),
        }
        lines.push(b'\n');
    }
    if (format, kind) == (Format::Jsonl, Kind::Terminal) {
        escape_json_lines(lines);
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
            // With no events asked for, only the reader's leaving is reported.
            let mut pipe = [PollFd::new(&self.file, PollFlags::empty())];
            let timeout = Timespec::try_from(pause).map_err(io::Error::other)?;
            if rustix::io::retry_on_intr(|| poll(&mut pipe, Some(&timeout)))? > 0 && is_unread()? {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            pause = LONGEST_PAUSE.min(2 * pause);
        }
        Ok(())
    }
}
