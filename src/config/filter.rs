//! Config filters, which supply the values written `${NAME['KEY']}`.

use std::io::{self, Read};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use encoding_rs::Encoding;

use super::{Component, Name, Table, key, keys};

/// The most that is read of a command's output.
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

pub(crate) enum Filter {
    Environment,
    External(External),
}

pub(crate) struct External {
    command: String,
    charset: &'static Encoding,
    timeout: Duration,
}

keys! {
    EXTERNAL_KEYS;
    /// The program and its arguments, split at blanks. No shell is involved; `KEY` is added as the last argument.
    COMMAND: String = key("command");
    /// The charset of its output.
    CHARSET: Name = key("charset").default("UTF-8");
    /// How long it may run.
    TIMEOUT: Duration = key("timeout").millis().default("30000").at_least(1);
}

pub(crate) const FILTERS: Table<Filter> = Table {
    kind: "config filter",
    components: &[
        Component {
            alias: "env",
            classes: &["org.apache.flume.configfilter.EnvironmentVariableConfigFilter"],
            help: "Replaces `${NAME['KEY']}` with the environment variable `KEY`.",
            keys: &[],
            configure: |_| Some(Filter::Environment),
        },
        Component {
            alias: "external",
            classes: &["org.apache.flume.configfilter.ExternalProcessConfigFilter"],
            help: "Replaces `${NAME['KEY']}` with the first line that a command prints. The command must exit with status 0.",
            keys: &[EXTERNAL_KEYS],
            configure: |settings| {
                let (command, timeout) = (settings.get(COMMAND), settings.get(TIMEOUT));
                let charset = settings.parse(CHARSET, |label| {
                    Encoding::for_label(label.as_bytes()).ok_or("unknown charset")
                })?;
                Some(Filter::External(External {
                    command,
                    charset,
                    timeout,
                }))
            },
        },
    ],
};

impl External {
    /// The first line that the command prints for `key`. Errors never quote its output.
    pub(super) fn run(&self, key: &str) -> io::Result<String> {
        let deadline = Instant::now() + self.timeout;
        let mut words = self.command.split_whitespace();
        let mut child = super::command(words.next().unwrap_or_default())
            .args(words)
            .arg(key)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let mut output = Vec::new();
            let read = stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output);
            sender.send(read.map(|_| output))
        })?;

        let output = receiver.recv_timeout(self.timeout);
        while child.try_wait()?.is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        let (Ok(output), Some(status)) = (output, child.try_wait()?) else {
            child.kill()?;
            child.wait()?;
            return Err(io::Error::other(format!(
                "it did not finish within {} ms",
                self.timeout.as_millis()
            )));
        };
        let output = output?;
        if output.len() as u64 == MAX_OUTPUT_BYTES {
            return Err(io::Error::other("it printed 1 MiB or more"));
        }
        if !status.success() {
            return Err(io::Error::other(format!("it ended with {status}")));
        }
        match self.charset.decode(&output) {
            (text, _, false) => text
                .lines()
                .next()
                .map(String::from)
                .ok_or_else(|| io::Error::other("it printed nothing")),
            _ => Err(io::Error::other(format!(
                "its output is not {}",
                self.charset.name()
            ))),
        }
    }
}
