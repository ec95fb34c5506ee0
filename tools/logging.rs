//! Log lines on standard error, free of secrets and control characters.

use std::fmt::{self, Write as _};
use std::io::Write as _;

use penstock::config::{Secrecy, printable, redact};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

pub fn start(level: Level) {
    tracing_subscriber::registry()
        .with(LevelFilter::from_level(level))
        .with(Lines)
        .init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("internal error: {panic}")));
}

/// Prints the error that ends a command.
pub fn report(error: &anyhow::Error) {
    to_stderr(format_args!(
        "error: {}\n",
        printable(&redact(&format!("{error:#}"), Secrecy::Possible))
    ));
}

/// Unlike `eprint!`, writes once and does not panic when nobody reads.
pub fn to_stderr(text: impl fmt::Display) {
    let _ = std::io::stderr().write_all(text.to_string().as_bytes());
}

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name if name.starts_with("log.") => Ok(()),
                name => write!(message, " {name}={value:?}"),
            };
        });
        // The logger sink exists to show events, and an ordinary variable may be part of one.
        let shows_events = event
            .metadata()
            .target()
            .starts_with("penstock::sink::logger");
        let message = redact(
            &message,
            if shows_events {
                Secrecy::Certain
            } else {
                Secrecy::Possible
            },
        );
        let (now, level) = (jiff::Timestamp::now(), event.metadata().level());
        to_stderr(format_args!("{now:.3} {level:5} {}\n", printable(&message)));
    }
}
