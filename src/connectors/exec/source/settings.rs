//! The keys of `exec`.

use std::time::Duration;

use super::Exec;
use crate::codec::read::Charset;
use crate::config::{Component, Settings, key, keys};
use crate::connectors::exec::command::{self, COMMAND_KEYS};
use crate::ingest::source::SourcePlan;
use crate::ingest::source::batch_size::BatchSize;

keys! {
    KEYS;
    /// Whether the command is run again whenever it ends.
    RESTART: bool = key("restart").default("false");
    /// The pause before that.
    RESTART_THROTTLE: Duration = key("restartThrottle").millis().default("10000");
    /// The most events in one transaction. Unless it is set, a batch also takes the rest of a read.
    BATCH_SIZE: usize = key("batchSize").default("20").batch_size();
    /// The longest that a line waits for its batch to fill.
    BATCH_TIMEOUT: Duration = key("batchTimeout").millis().default("3000");
    /// Whether the command's standard error is logged rather than discarded.
    LOG_STDERR: bool = key("logStdErr").default("false");
    /// The charset of the output, which tells where lines and characters end. Bodies stay in it.
    CHARSET: Charset = key("charset").default("UTF-8");
    /// The longest event, in UTF-16 units. The rest of a longer line goes into further events.
    MAX_LINE_LENGTH: usize = key("maxLineLength").default("8388608").at_least(1).at_most(32 << 20);
}

pub(crate) const EXEC: Component<SourcePlan> = Component {
    alias: "exec",
    classes: &["org.apache.flume.source.ExecSource"],
    help: "Runs a command, and makes an event of each line of its standard output.",
    keys: &[COMMAND_KEYS, KEYS],
    configure,
};

pub(super) struct Options {
    pub name: String,
    pub program: String,
    pub arguments: Vec<String>,
    pub restart: Option<Duration>,
    pub batch_size: BatchSize,
    pub batch_timeout: Duration,
    pub logs_stderr: bool,
    pub charset: Charset,
    pub max_line_length: usize,
}

fn configure(settings: &Settings) -> Option<SourcePlan> {
    let (program, arguments) = command::configure(settings)?;
    let options = Options {
        name: settings.name().into(),
        restart: Some(settings.get(RESTART_THROTTLE)).filter(|_| settings.get(RESTART)),
        batch_size: BatchSize::configure(settings, BATCH_SIZE),
        batch_timeout: settings.get(BATCH_TIMEOUT),
        logs_stderr: settings.get(LOG_STDERR),
        charset: settings.get(CHARSET),
        max_line_length: settings.get(MAX_LINE_LENGTH),
        program,
        arguments,
    };
    let counters = settings.counters().clone();
    Some(SourcePlan::new(move |_| {
        Ok(Box::new(Exec::start(options, &counters)?))
    }))
}
