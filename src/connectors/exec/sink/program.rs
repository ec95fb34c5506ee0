//! The conversation with the program.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Options;
use crate::component::ErrorKind;
use crate::config::{clip, printable};
use crate::connectors::exec::process::{Output, Process};
use crate::deliver::driver::{Answer, Outage, Refusal, Request};

/// The longest answer, and the longest line of standard error that is logged as one.
const LINE_BYTES: usize = 4096;
/// How long a program has to end once its input or its output is closed.
const GRACE: Duration = Duration::from_secs(1);
/// How often a waiting thread looks whether it is still wanted.
const GLANCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};

/// Starts the program for the first batch, and again after it has failed.
pub(super) struct Program {
    options: Arc<Options>,
    running: Option<Running>,
}

struct Running {
    options: Arc<Options>,
    process: Process,
    input: Option<PipeWriter>,
    output: Output,
    /// The start of a line of standard error.
    unlogged: Vec<u8>,
    batches: u64,
}

impl Program {
    pub fn new(options: Arc<Options>) -> Self {
        Self {
            options,
            running: None,
        }
    }

    pub fn deliver(&mut self, request: &Request) -> Answer {
        let running = self.running.take();
        let running = running.map_or_else(|| Running::start(self.options.clone()), Ok);
        let answer = running.and_then(|mut running| {
            let answer = running.exchange(request)?;
            self.running = Some(running);
            Ok(answer)
        });
        answer.unwrap_or_else(|error| Answer::Outage(error.into()))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if let Some(running) = &mut self.running {
            running.finish();
        }
    }
}

impl Running {
    fn start(options: Arc<Options>) -> anyhow::Result<Self> {
        let failed = || format!("cannot run {}", printable(&options.program));
        let spawned = Process::spawn(&options.program, &options.arguments, options.logs_stderr);
        let (mut process, output) = spawned.with_context(failed)?;
        Ok(Self {
            input: Some(process.input().with_context(failed)?),
            unlogged: Vec::new(),
            batches: 0,
            options,
            process,
            output,
        })
    }

    /// After an error the program is of no more use.
    fn exchange(&mut self, request: &Request) -> anyhow::Result<Answer> {
        self.batches += 1;
        let end = format!("end {}\n", self.batches);
        let (mut unwritten, mut line) = ([&request.bytes[..], end.as_bytes()], Vec::new());
        loop {
            let has_ended =
                self.write(&mut unwritten).is_err() | read(&mut self.output.stdout, &mut line)?;
            self.log_stderr();
            let is_written = unwritten[1].is_empty();
            if line.contains(&b'\n') || line.len() > LINE_BYTES {
                return self.answer(String::from_utf8_lossy(&line).trim_end(), is_written);
            } else if has_ended {
                let message = format!(
                    "the program {} before it acknowledged a batch",
                    self.finish()
                );
                bail!(ErrorKind::ProgramEnded.error(message));
            } else if request.is_abandoned() {
                bail!("the batch was abandoned");
            }
            let input = self.input.iter().filter(|_| !is_written);
            let outputs = self.output.stderr.iter().chain([&self.output.stdout]);
            let mut pipes = Vec::from_iter(input.map(|pipe| PollFd::new(pipe, PollFlags::OUT)));
            pipes.extend(outputs.map(|pipe| PollFd::new(pipe, PollFlags::IN)));
            // The pipes themselves tell of any failure.
            let _ = poll(&mut pipes, Some(&GLANCE));
        }
    }

    /// Writes as much as the pipe takes.
    fn write(&mut self, unwritten: &mut [&[u8]; 2]) -> io::Result<()> {
        let input = self.input.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        for rest in unwritten {
            while !rest.is_empty() {
                match input.write(rest) {
                    Ok(count) => *rest = &rest[count..],
                    Err(error) if must_wait(&error) => return Ok(()),
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// The batch's number keeps any other output from passing for its answer.
    fn answer(&self, line: &str, is_written: bool) -> anyhow::Result<Answer> {
        let (number, mut words) = (self.batches, line.splitn(3, ' '));
        let verb = words.next().filter(|_| is_written && !line.contains('\n'));
        let verb = verb.filter(|_| words.next() == Some(&number.to_string()));
        let reason = |what: &str, reason: Option<&str>| match reason {
            Some(reason) => format!("the program {what}: {}", printable(clip(reason, 1024))),
            None => format!("the program {what}"),
        };
        Ok(match verb {
            Some("ok") => Answer::Accepted,
            Some("reject") => Answer::Refused(Refusal::new(reason("rejects it", words.next()))),
            Some("retry") => Answer::Outage(Outage::new(
                ErrorKind::Unavailable,
                reason("asks for a retry", words.next()),
            )),
            _ => bail!(ErrorKind::Protocol.error(format!(
                "the program printed `{}`, but may print only `ok {number}`, `retry {number}` or \
                 `reject {number}`, once it has read `end {number}`",
                printable(clip(line, 200))
            ))),
        })
    }

    fn log_stderr(&mut self) {
        let Some(pipe) = &mut self.output.stderr else {
            return;
        };
        let has_ended = read(pipe, &mut self.unlogged).unwrap_or(true);
        let whole = match memchr::memrchr(b'\n', &self.unlogged) {
            _ if has_ended => self.unlogged.len(),
            Some(end) => end + 1,
            None if self.unlogged.len() > LINE_BYTES => self.unlogged.len(),
            None => 0,
        };
        for line in String::from_utf8_lossy(&self.unlogged[..whole]).lines() {
            tracing::info!("sink {}: stderr: {}", self.options.name, printable(line));
        }
        self.unlogged.drain(..whole);
        self.output.stderr.take_if(|_| has_ended);
    }

    /// Closes its input, waits briefly for it to end, and says how it did.
    fn finish(&mut self) -> String {
        self.input = None;
        let deadline = Instant::now() + GRACE;
        loop {
            let status = self.process.exit_status();
            self.log_stderr();
            match status {
                Ok(Some(status)) => return format!("ended ({status})"),
                Ok(None) if Instant::now() < deadline => std::thread::sleep(GRACE / 100),
                _ => return "closed its input or output".into(),
            }
        }
    }
}

fn must_wait(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
    )
}

/// Appends what one read gives, and says whether the pipe has ended.
fn read(pipe: &mut PipeReader, out: &mut Vec<u8>) -> io::Result<bool> {
    let mut buffer = [0; LINE_BYTES];
    match pipe.read(&mut buffer) {
        Ok(count) => {
            out.extend_from_slice(&buffer[..count]);
            Ok(count == 0)
        }
        Err(error) if must_wait(&error) => Ok(false),
        Err(error) => Err(error),
    }
}
