//! Log lines on standard error, as text or JSON, free of secrets and control characters.

mod repeats;

use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::sync::{LazyLock, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use penstock::config::{Diagnostics, Secrecy, Severity, printable, redact};
use penstock::metrics::remedy;
use tracing::field::Field;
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
        Some(Format::Json) => write(Level::ERROR, &text, remedy(&text), 0),
        _ => to_stderr(format_args!("error: {}\n", printable(&text))),
    }
}

/// Follows [`report`] with what an agent's operator can do. A JSON record has that already.
pub fn advise(error: &anyhow::Error) {
    if let Some(remedy) = remedy(&format!("{error:#}"))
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

/// Unlike `eprint!`, writes once and does not panic when nobody reads.
pub fn to_stderr(text: impl fmt::Display) {
    let _ = std::io::stderr().write_all(text.to_string().as_bytes());
}

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut message, mut repeats) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                "repeats" => write!(repeats, "{value:?}"),
                name if name.starts_with("log.") => Ok(()),
                name => write!(message, " {name}={value:?}"),
            };
        });
        // The logger sink exists to show events, and an ordinary variable may be part of one.
        let shows_events = event
            .metadata()
            .target()
            .starts_with("penstock::connectors::logger");
        let message = redact(
            &message,
            if shows_events {
                Secrecy::Certain
            } else {
                Secrecy::Possible
            },
        );
        let level = *event.metadata().level();
        if level > Level::WARN {
            return write(level, &message, None, 0);
        }
        // Whoever asks for a reload is waiting for its answer, even if it is the last one's.
        if event.metadata().target() == "penstock::reloading" {
            return write(level, &message, remedy(&message), 0);
        }
        // A component that pauses between its attempts counts them itself.
        if let Ok(repeats) = repeats.parse() {
            return summarise(&Summary {
                level,
                message: message.into(),
                repeats,
            });
        }
        let (verdict, ended) = REPEATS.lock().judge(level, &message, Instant::now());
        ended.iter().for_each(summarise);
        match verdict {
            Verdict::Log => write(level, &message, remedy(&message), 0),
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
    let remedy = remedy(&summary.message).unwrap_or("`penstock status` shows what this holds up");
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
        let _ = std::io::stderr().write_all(&line);
        return;
    }
    let repeats = match repeats {
        0 => String::new(),
        _ => format!(" ({repeats} more like this within a minute)"),
    };
    let remedy = remedy
        .map(|it| format!("; remedy: {it}"))
        .unwrap_or_default();
    let message = printable(message);
    to_stderr(format_args!(
        "{now:.3} {level:5} {message}{repeats}{remedy}\n"
    ));
}
