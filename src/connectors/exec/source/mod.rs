//! `exec`: runs a command, and makes an event of each line that it prints.

mod settings;

use std::io::{ErrorKind, PipeReader};
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::process::Signal;

pub(crate) use settings::EXEC;

use super::process::Process;
use crate::codec::LineReader;
use crate::component::metrics::{COMMAND_FAILURES, Counter, Counters, LINES_CUT, Retry};
use crate::component::{self, Activity};
use crate::config::printable;
use crate::ingest::ChannelWriter;
use crate::ingest::source::readiness::Readiness;
use crate::ingest::source::{BATCHES_PER_POLL, Source};
use settings::Options;

/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// After SIGKILL, a process that has left the group may still hold the pipe. It gets this long.
const LAST_CALL: Duration = Duration::from_millis(200);
const LOGGED_LINE_LENGTH: usize = 2048;

struct Exec {
    options: Options,
    run: Option<Run>,
    restart_at: Option<Instant>,
    readiness: Option<Readiness>,
    stopping_since: Option<Instant>,
    cuts: Counter,
    failures: Counter,
    counters: Counters,
}

/// One run of the command.
struct Run {
    process: Process,
    stdout: Pipe,
    stderr: Option<Pipe>,
    /// When the oldest line that is not sent yet came.
    waiting_since: Option<Instant>,
    /// When its output ended.
    closed_at: Option<Instant>,
}

struct Pipe {
    reader: PipeReader,
    lines: LineReader,
}

impl Pipe {
    /// Reads once. If there is nothing, has the source woken when there is, and returns false.
    fn read(&mut self, readiness: &Readiness) -> std::io::Result<bool> {
        match self.lines.read_from(&mut self.reader) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                readiness.await_input(&self.reader).map(|()| false)
            }
            result => result.map(|_| true),
        }
    }
}

impl Run {
    fn start(options: &Options) -> anyhow::Result<Self> {
        // The arguments stay out of messages: they may hold a password.
        let program = &options.program;
        let (process, output) = Process::spawn(program, &options.arguments, options.logs_stderr)
            .with_context(|| format!("cannot run {program:?}"))?;
        let pipe = |reader, max_length| Pipe {
            reader,
            lines: LineReader::keeping(options.charset, max_length),
        };
        Ok(Self {
            process,
            stdout: pipe(output.stdout, options.max_line_length),
            stderr: output.stderr.map(|reader| pipe(reader, LOGGED_LINE_LENGTH)),
            waiting_since: None,
            closed_at: None,
        })
    }

    fn log_stderr(&mut self, name: &str, readiness: &Readiness) -> anyhow::Result<Activity> {
        let Some(pipe) = self.stderr.as_mut().filter(|pipe| !pipe.lines.is_closed()) else {
            return Ok(Activity::Idle(None));
        };
        let has_read = pipe.read(readiness)?;
        while let Some(batch) = pipe.lines.take_batch(100) {
            for event in &batch {
                let line = String::from_utf8_lossy(event.body);
                tracing::info!("source {name}: stderr: {}", printable(&line));
            }
        }
        Ok(if has_read {
            Activity::Busy
        } else {
            Activity::Idle(None)
        })
    }
}

impl Exec {
    fn start(options: Options, counters: &Counters) -> anyhow::Result<Self> {
        counters.common().set_retry(Retry::AfterBackoff);
        let run = match Run::start(&options) {
            Ok(run) => Some(run),
            // With restarts, the command may be there later: the first poll tries again and reports.
            Err(_) if options.restart.is_some() => None,
            Err(error) => return Err(error),
        };
        Ok(Self {
            restart_at: run.is_none().then(Instant::now),
            options,
            run,
            readiness: None,
            stopping_since: None,
            cuts: counters.counter(&LINES_CUT),
            failures: counters.counter(&COMMAND_FAILURES),
            counters: counters.clone(),
        })
    }

    /// Sends the output of the current run. [`Activity::Idle`] means that the run is over.
    fn pump(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        let Some(run) = &mut self.run else {
            return Ok(Activity::Idle(None));
        };
        let readiness = match &mut self.readiness {
            Some(readiness) => readiness,
            none => none.insert(Readiness::new(writer.waker().clone())?),
        };
        let options = &self.options;
        let logging = run.log_stderr(&options.name, readiness)?;
        let (enough, most) = (
            options.batch_size.enough(writer),
            options.batch_size.most(writer),
        );
        for _ in 0..BATCHES_PER_POLL {
            // A full pipe then blocks the command.
            if !writer.is_ready() {
                return Ok(logging.and(Activity::Waiting(None)));
            }
            let is_closed = run.stdout.lines.is_closed();
            let events = run.stdout.lines.gather(most);
            if events.is_empty() && is_closed {
                return match logging {
                    Activity::Busy
                        if run.closed_at.get_or_insert_with(Instant::now).elapsed() < GRACE =>
                    {
                        Ok(logging)
                    }
                    _ => self.reap(),
                };
            }
            let (is_full, cuts) = (events.is_full() || events.ends.len() >= enough, events.cuts);
            let left = (!events.is_empty() && !is_full).then(|| {
                let since = run.waiting_since.get_or_insert_with(Instant::now);
                options.batch_timeout.saturating_sub(since.elapsed())
            });
            if is_full || is_closed || left == Some(Duration::ZERO) {
                if let Some(batch) = run.stdout.lines.take_batch(most) {
                    writer.send(batch, None)?;
                }
                self.cuts.add(cuts);
                run.waiting_since = None;
            } else if !run.stdout.read(readiness)? {
                if self
                    .stopping_since
                    .is_none_or(|since| since.elapsed() < GRACE + LAST_CALL)
                {
                    return Ok(logging.and(Activity::Waiting(left)));
                }
                run.stdout.lines.close();
            }
        }
        Ok(Activity::Busy)
    }

    /// Waits for a command whose output has ended.
    fn reap(&mut self) -> anyhow::Result<Activity> {
        let Some(run) = &mut self.run else {
            return Ok(Activity::Idle(None));
        };
        let is_stopping = self.stopping_since.is_some();
        let is_overdue = self
            .stopping_since
            .is_some_and(|since| since.elapsed() >= GRACE);
        match run.process.exit_status()? {
            None if !is_overdue => {
                let waited = run.closed_at.get_or_insert_with(Instant::now).elapsed();
                let wait = waited.clamp(Duration::from_millis(1), Duration::from_secs(1));
                return Ok(Activity::Waiting(Some(wait)));
            }
            Some(status) if !is_stopping => {
                let Options { name, program, .. } = &self.options;
                let is_last_run = self.options.restart.is_none();
                let mut ending = match status.success() {
                    true => format!("{program:?} has ended"),
                    false => format!("{program:?} has failed with {status}"),
                };
                if is_last_run {
                    ending += ", and is not run again";
                    self.counters.common().set_retry(Retry::Never);
                }
                let kind = component::ErrorKind::ProgramEnded;
                if status.success() {
                    tracing::info!("source {name}: {ending}");
                } else {
                    self.failures.add(1);
                    let remedy = kind.remedy().filter(|_| is_last_run);
                    tracing::warn!(remedy, "source {name}: {ending}");
                }
                let has_failed = is_last_run || !status.success();
                (self.counters).set_failure(has_failed.then(|| kind.error(ending)));
            }
            _ => {}
        }
        self.run = None;
        self.restart_at = self.options.restart.map(|pause| Instant::now() + pause);
        Ok(Activity::Idle(None))
    }
}

impl Source for Exec {
    fn poll(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        if self
            .restart_at
            .take_if(|time| *time <= Instant::now())
            .is_some()
        {
            match Run::start(&self.options) {
                Ok(run) => {
                    self.run = Some(run);
                    self.counters.set_failure(None);
                }
                Err(error) => {
                    self.failures.add(1);
                    self.restart_at = self.options.restart.map(|pause| Instant::now() + pause);
                    return Err(error);
                }
            }
        }
        let activity = self.pump(writer)?;
        let pause = self
            .restart_at
            .map(|time| time.saturating_duration_since(Instant::now()));
        Ok(pause.map_or(activity, |pause| Activity::Waiting(Some(pause))))
    }

    fn stop(&mut self, writer: &mut ChannelWriter) -> anyhow::Result<Activity> {
        let Some(run) = &self.run else {
            return Ok(Activity::Idle(None));
        };
        let since = *self.stopping_since.get_or_insert_with(|| {
            run.process.signal(Signal::TERM);
            Instant::now()
        });
        if since.elapsed() >= GRACE {
            run.process.signal(Signal::KILL);
        }
        self.options.batch_timeout = Duration::ZERO;
        Ok(match self.pump(writer)? {
            idle @ Activity::Idle(_) => idle,
            activity => activity.and(Activity::Waiting(Some(LAST_CALL))),
        })
    }
}
