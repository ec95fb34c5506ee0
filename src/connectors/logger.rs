//! The sink that shows events in the agent's log.

use std::fmt::Write;

use crate::channel::Events;
use crate::codec::serializer::write_headers;
use crate::component::metrics::EVENTS_LOGGED;
use crate::config::{Component, key, keys, printable};
use crate::deliver::Plan;
use crate::deliver::driver::{DRIVER_KEYS, Immediate};
use crate::event::EventRef;

/// Flume pads a shorter body's hexadecimal to this many bytes.
const DUMP_WIDTH: usize = 16;

keys! {
    KEYS;
    /// How much of each body is shown.
    MAX_BYTES: usize = key("maxBytesToLog").default("16").lenient();
}

pub(crate) const LOGGER: Component<Plan> = Component {
    alias: "logger",
    classes: &["org.apache.flume.sink.LoggerSink"],
    help: "Logs each event's headers and the start of its body at level INFO, and discards it.",
    keys: &[KEYS, DRIVER_KEYS],
    configure: |settings| {
        let max_bytes = settings.get(MAX_BYTES);
        Some(Plan::driven_as(settings, &EVENTS_LOGGED, move |_| {
            Immediate(move |events: &Events| {
                for event in events.iter() {
                    tracing::info!("{}", describe(event, max_bytes));
                }
            })
        }))
    },
};

fn describe(event: EventRef<'_>, max_bytes: usize) -> String {
    let mut headers = Vec::new();
    write_headers(event.headers, &mut headers);
    let headers = String::from_utf8_lossy(&headers);
    let mut line = format!("Event: {{ headers:{} body:", printable(&headers));
    let shown = &event.body[..event.body.len().min(max_bytes)];
    if !shown.is_empty() {
        for byte in shown {
            // Writing to a string cannot fail.
            let _ = write!(line, " {byte:02X}");
        }
        line += &" ".repeat(3 * DUMP_WIDTH.saturating_sub(shown.len()) + 1);
        line.extend(shown.iter().map(|&byte| match byte {
            b' '..=b'~' => char::from(byte),
            _ => '.',
        }));
    }
    line + " }"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;

    #[test]
    fn events_are_shown_as_flume_shows_them() {
        let shown = |event: Event| describe((&event).into(), 16);
        assert_eq!(
            shown(Event::new("Hello world!\r")),
            "Event: { headers:{} body: 48 65 6C 6C 6F 20 77 6F 72 6C 64 21 0D          Hello world!. }"
        );
        assert_eq!(
            shown(
                Event::new("")
                    .with_header("a", "1")
                    .with_header("b", "\x1b[2J\n")
            ),
            r"Event: { headers:{a=1, b=\u{1b}[2J\n} body: }"
        );
        assert!(shown(Event::new("0123456789abcdefXYZ")).ends_with(" 65 66 0123456789abcdef }"));
    }
}
