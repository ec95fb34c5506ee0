//! Log lines on standard error, as text or JSON, free of secrets and control characters.

mod repeats;
mod stderr;

use std::fmt::{self, Write as _};
use std::sync::{LazyLock, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use penstock::internal::component::ErrorKind;
use penstock::internal::config::{Diagnostics, Secrecy, Severity, printable, redact};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::escape::escape_json_lines;
use repeats::{Repeats, Summary, Verdict, WINDOW};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// The time, the level and the message
    Text,
    /// An object on each line
    Json,
}

static FORMAT: OnceLock<Format> = OnceLock::new();
static REPEATS: LazyLock<Mutex<Repeats>> = LazyLock::new(Mutex::default);

pub fn start(level: Level, format: Format) {
    FORMAT.get_or_init(|| format);
    tracing_subscriber::registry()
        .with(LevelFilter::from_level(level))
        .with(Lines)
        .init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("internal error: {panic}")));
}

/// Keeps a reader of the log that stalls from holding up the agent.
pub fn never_block() {
    stderr::start_writer(|dropped| {
        let message = format!("log lines dropped, since standard error was not read: {dropped}");
        line(Level::WARN, &message, None, 0)
    });
}

/// Gives the last lines a moment to be written.
pub fn flush() {
    stderr::flush();
}

/// Logs the repeats that have not been summarised yet.
pub fn finish() {
    let summaries = REPEATS.lock().end_windows(Instant::now() + WINDOW);
    summaries.iter().for_each(summarise);
}

/// Prints the error that ends a command.
pub fn report(error: &anyhow::Error) {
    let text = format!("{error:#}");
    let text = redact(&text, Secrecy::Possible);
    match FORMAT.get() {
        Some(Format::Json) => write(Level::ERROR, &text, ErrorKind::of(error).remedy(), 0),
        _ => to_stderr(format_args!("error: {}\n", printable(&text))),
    }
}

/// Follows [`report`] with what an agent's operator can do. A JSON record has that already.
pub fn advise(error: &anyhow::Error) {
    if let Some(remedy) = ErrorKind::of(error).remedy()
        && FORMAT.get() != Some(&Format::Json)
    {
        to_stderr(format_args!("    remedy: {remedy}\n"));
    }
}

/// Prints the problems of an agent's configuration.
pub fn diagnose(diagnostics: &Diagnostics) {
    if FORMAT.get() != Some(&Format::Json) {
        return to_stderr(diagnostics);
    }
    for diagnostic in diagnostics.all() {
        let level = match diagnostic.severity {
            Severity::Warning => Level::WARN,
            Severity::Error => Level::ERROR,
        };
        write(level, &diagnostic.to_string(), Some(&diagnostic.remedy), 0);
    }
}

pub fn to_stderr(text: impl fmt::Display) {
    stderr::write(text.to_string().as_bytes());
}

#[derive(Default)]
struct Fields {
    message: String,
    remedy: Option<String>,
    /// Warnings from one place with the same topic are repeats, whatever their text.
    topic: Option<String>,
    repeats: Option<u64>,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => _ = write!(self.message, "{value:?}"),
            "remedy" => self.remedy = Some(format!("{value:?}")),
            "topic" => self.topic = Some(format!("{value:?}")),
            "repeats" => self.repeats = format!("{value:?}").parse().ok(),
            name if name.starts_with("log.") => {}
            name => _ = write!(self.message, " {name}={value:?}"),
        }
    }
}

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let Fields {
            message,
            remedy,
            topic,
            repeats,
        } = fields;
        // The logger sink exists to show events, and an ordinary variable may be part of one.
        let shows_events = event
            .metadata()
            .target()
            .starts_with("penstock::internal::connectors::logger");
        let message = redact(
            &message,
            if shows_events {
                Secrecy::Certain
            } else {
                Secrecy::Possible
            },
        );
        let level = *event.metadata().level();
        // Its events must not be dropped, and it holds up only itself.
        if shows_events {
            return stderr::write_blocking(&line(level, &message, None, 0));
        }
        // Whoever asks for a reload is waiting for its answer, even if it is the last one's.
        if level > Level::WARN || event.metadata().target() == "penstock::reloading" {
            return write(level, &message, remedy.as_deref(), 0);
        }
        let summary = Summary {
            level,
            message: message.into(),
            remedy,
            repeats: repeats.unwrap_or(0),
        };
        // A component that pauses between its attempts counts them itself.
        if repeats.is_some() {
            return summarise(&summary);
        }
        let key = match topic {
            Some(topic) => format!("{} {topic}", event.metadata().name()),
            None => summary.message.clone(),
        };
        let (verdict, ended) = REPEATS.lock().judge(key, &summary, Instant::now());
        ended.iter().for_each(summarise);
        match verdict {
            Verdict::Log => write(level, &summary.message, summary.remedy.as_deref(), 0),
            Verdict::Count => {}
            Verdict::CountAndRemind => {
                // Without a thread, the next warning or the end of the process brings the summary.
                let _ = std::thread::Builder::new().name("log".into()).spawn(remind);
            }
        }
    }
}

/// Writes the summaries as they fall due, until none is owed.
fn remind() {
    let next_reminder = || REPEATS.lock().next_reminder();
    while let Some(due) = next_reminder() {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let summaries = REPEATS.lock().end_windows(Instant::now());
        summaries.iter().for_each(summarise);
    }
}

fn summarise(summary: &Summary) {
    let remedy = summary
        .remedy
        .as_deref()
        .unwrap_or("`penstock status` shows what this holds up");
    write(
        summary.level,
        &summary.message,
        Some(remedy),
        summary.repeats,
    );
}

#[derive(serde::Serialize)]
struct Record<'a> {
    time: String,
    level: &'a str,
    message: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repeats: Option<u64>,
}

fn write(level: Level, message: &str, remedy: Option<&str>, repeats: u64) {
    stderr::write(&line(level, message, remedy, repeats));
}

fn line(level: Level, message: &str, remedy: Option<&str>, repeats: u64) -> Vec<u8> {
    let now = jiff::Timestamp::now();
    if FORMAT.get() == Some(&Format::Json) {
        let record = Record {
            time: format!("{now:.3}"),
            level: level.as_str(),
            message,
            remedy,
            repeats: (repeats > 0).then_some(repeats),
        };
        let mut line = serde_json::to_vec(&record).unwrap_or_default();
        line.push(b'\n');
        escape_json_lines(&mut line);
        return line;
    }
    let repeats = match repeats {
        0 => String::new(),
        _ => format!(" ({repeats} more like this within a minute)"),
    };
    let remedy = remedy
        .map(|it| format!("; remedy: {it}"))
        .unwrap_or_default();
    let message = printable(message);
    format!("{now:.3} {level:5} {message}{repeats}{remedy}\n").into_bytes()
}
