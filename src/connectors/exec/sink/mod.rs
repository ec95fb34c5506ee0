//! The `exec` sink: a program that reads batches, and acknowledges each.

mod program;

use std::io::Write;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use self::program::Program;
use super::command::{self, COMMAND_KEYS};
use crate::codec::jsonl;
use crate::config::{Component, Settings, key, keys};
use crate::deliver::Plan;
use crate::deliver::driver::{
    Answer, Batch, BatchLimits, DRIVER_KEYS, Destination, Reply, RequestThread, Sent,
};

const DAY_MILLIS: i64 = 24 * 3_600_000;

keys! {
    KEYS;
    /// The most events in a batch.
    BATCH_SIZE: usize = key("batchSize").default("1000").at_least(1);
    /// How long a batch that is not full waits for more events.
    LINGER: Duration = key("linger").millis().default("0").at_most(DAY_MILLIS);
    /// How long the program may take over a batch before it is killed.
    TIMEOUT: Duration = key("requestTimeout").millis().default("60000").at_least(1).at_most(DAY_MILLIS);
    /// Whether the program's standard error is logged rather than discarded.
    LOG_STDERR: bool = key("logStdErr").default("true");
}

pub(crate) const EXEC: Component<Plan> = Component {
    alias: "exec",
    classes: &[],
    help: "[Hands batches to a program](sinks.md#exec), and commits each once the program has acknowledged it.",
    keys: &[COMMAND_KEYS, KEYS, DRIVER_KEYS],
    configure,
};

struct Options {
    name: String,
    program: String,
    arguments: Vec<String>,
    logs_stderr: bool,
    limits: BatchLimits,
}

fn configure(settings: &Settings) -> Option<Plan> {
    let limits = BatchLimits {
        events: settings.get(BATCH_SIZE),
        linger: settings.get(LINGER),
        timeout: Some(settings.get(TIMEOUT)),
        stop_grace: settings.get(TIMEOUT),
        ..BatchLimits::default()
    };
    let (program, arguments) = command::configure(settings)?;
    let options = Arc::new(Options {
        name: settings.name().into(),
        logs_stderr: settings.get(LOG_STDERR),
        program,
        arguments,
        limits,
    });
    Some(Plan::driven(settings, move |_| ExecSink {
        options: options.clone(),
        thread: None,
    }))
}

struct ExecSink {
    options: Arc<Options>,
    thread: Option<RequestThread>,
}

impl Destination for ExecSink {
    type Request = Reply;

    fn limits(&self) -> BatchLimits {
        self.options.limits
    }

    fn connects(&self) -> bool {
        false
    }

    fn send(&mut self, batch: &Batch<'_>) -> Sent<Reply> {
        let mut lines = Vec::with_capacity(batch.events.size() + 64 * batch.events.len());
        for (id, event) in batch.identities().zip(batch.events.iter()) {
            // The id becomes the first member of the event's object. Memory takes any write.
            let _ = id.map(|id| write!(lines, "{{\"id\":\"{id}\""));
            let brace = lines.len();
            jsonl::write(&mut lines, None, event);
            if id.is_some() {
                lines[brace] = b',';
            }
        }
        RequestThread::send(&mut self.thread, "exec-sink", lines, || {
            let mut program = Program::new(self.options.clone());
            move |request| program.deliver(request)
        })
    }

    fn poll_answer(&mut self, reply: &mut Reply, cx: &mut task::Context<'_>) -> Poll<Answer> {
        reply.poll(cx)
    }

    fn disconnect(&mut self) {
        self.thread = None;
    }
}
