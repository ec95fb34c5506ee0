//! The sink that writes to the agent's standard output.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::task::{self, Poll};

use anyhow::Context;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};

use crate::codec::jsonl;
use crate::component::Need;
use crate::config::{Component, choices, key, keys};
use crate::deliver::Plan;
use crate::deliver::driver::{
    Answer, Batch, BatchLimits, DRIVER_KEYS, Destination, Reply, RequestThread, Sent,
};

/// Small, so that a slow reader still shows progress.
const BATCH_BYTES: usize = 64 << 10;

choices! {
    /// What a line holds.
    enum Format { Body = "body", JsonLines = "jsonl" }
}

keys! {
    KEYS;
    /// What a line holds: the body as it is, or the whole event as JSON.
    FORMAT: Format = key("format").default("body");
}

pub(crate) const STDOUT: Component<Plan> = Component {
    alias: "stdout",
    classes: &[],
    help: "[Writes each event](sinks.md#stdout) and a line feed to the agent's standard output.",
    keys: &[KEYS, DRIVER_KEYS],
    configure: |settings| {
        let format = settings.get(FORMAT);
        settings.needs(Need::Stdout);
        Some(Plan::driven(settings, move |_| Stdout {
            format,
            thread: None,
        }))
    },
};

struct Stdout {
    format: Format,
    thread: Option<RequestThread>,
}

impl Destination for Stdout {
    type Request = Reply;

    fn limits(&self) -> BatchLimits {
        BatchLimits {
            bytes: BATCH_BYTES,
            ..BatchLimits::default()
        }
    }

    fn connects(&self) -> bool {
        false
    }

    fn send(&mut self, batch: &Batch<'_>) -> Sent<Reply> {
        let mut lines = Vec::with_capacity(batch.events.size() + batch.events.len());
        for event in batch.events.iter() {
            match self.format {
                Format::JsonLines => jsonl::write(&mut lines, None, event),
                Format::Body => {
                    lines.extend_from_slice(event.body);
                    lines.push(b'\n');
                }
            }
        }
        RequestThread::send(&mut self.thread, "stdout", lines, || {
            |request| match write(&request.bytes).context("cannot write to standard output") {
                Ok(()) => Answer::Accepted,
                Err(error) => Answer::Outage(error.into()),
            }
        })
    }

    fn poll_answer(&mut self, reply: &mut Reply, cx: &mut task::Context<'_>) -> Poll<Answer> {
        reply.poll(cx)
    }
}

/// Writes whole lines, which those of no other sink interrupt.
fn write(lines: &[u8]) -> io::Result<()> {
    /// Whether a failed write has left a part of a line.
    static IS_IN_LINE: Mutex<bool> = Mutex::new(false);
    let mut is_in_line = IS_IN_LINE.lock();
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let is_file = output.metadata()?.is_file();
    for mut rest in [&b"\n"[..usize::from(*is_in_line)], lines] {
        while !rest.is_empty() {
            match output.write(if is_file { rest } else { atomic_part(rest) }) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => (*is_in_line, rest) = (rest[count - 1] != b'\n', &rest[count..]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // Whoever shares the pipe may have set it not to block. The next write tells of a failure.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let _ = poll(&mut [PollFd::new(&output, PollFlags::OUT)], None);
                }
                Err(error) => return Err(error),
            }
        }
    }
    match is_file {
        true => output.sync_data(),
        false => Ok(()),
    }
}

/// As many whole lines as a pipe takes all or nothing of, so that neither a stop nor a line of the
/// log lands in the middle of one. A longer line goes by itself.
fn atomic_part(lines: &[u8]) -> &[u8] {
    let start = &lines[..lines.len().min(rustix::pipe::PIPE_BUF)];
    let end = memchr::memrchr(b'\n', start).or_else(|| memchr::memchr(b'\n', lines));
    end.map_or(lines, |end| &lines[..=end])
}
