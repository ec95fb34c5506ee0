//! Printing the way of an event through a source's interceptors and selector.

use std::io::{self, Write};

use penstock::internal::codec::jsonl;
use penstock::internal::config::printable;
use penstock::internal::ingest::{Fate, Sample, Trace};
use serde_json::json;

use crate::escape::write_event;
use crate::listing::{Format, Listing};

pub fn write(listing: &mut Listing, trace: &Trace) -> io::Result<()> {
    match listing.format {
        Format::Text => write_text(&mut listing.lines, trace),
        Format::Jsonl => write_json(&mut listing.lines, trace),
    }
}

fn write_text(out: &mut Vec<u8>, trace: &Trace) -> io::Result<()> {
    let (before, steps, fate) = (&trace.before, &trace.steps, &trace.fate);
    let write_sample = |out: &mut Vec<u8>, sample: &Sample| {
        write_event(out, (&sample.to_event()).into());
        out.extend_from_slice(if sample.is_cut { b" (cut)\n" } else { b"\n" });
    };
    write_sample(out, before);
    let mut last = before;
    for (name, after) in steps {
        write!(out, "  {}: ", printable(name))?;
        match after == std::mem::replace(&mut last, after) && !after.is_cut {
            true => out.extend_from_slice(b"unchanged\n"),
            false => write_sample(out, after),
        }
    }
    let end = match fate {
        Fate::Routed { required, optional } => {
            let optional = optional.iter().map(|it| format!("{it} (optional)"));
            Vec::from_iter(required.iter().cloned().chain(optional)).join(", ")
        }
        Fate::Unrouted => "unrouted events, since the selector has no channel for it".into(),
        Fate::Dropped(Some(name)) => format!("dropped by {name}"),
        Fate::Dropped(None) => "dropped by the selector".into(),
        Fate::DeadLetter(reason) => format!("dead letters: {reason}"),
    };
    writeln!(out, "  -> {}", printable(&end))
}

fn write_json(out: &mut Vec<u8>, trace: &Trace) -> io::Result<()> {
    let (before, steps, fate) = (&trace.before, &trace.steps, &trace.fate);
    let write_rest = |out: &mut Vec<u8>, sample: &Sample| {
        out.extend_from_slice(if sample.is_cut { b"\"cut\":true," } else { b"" });
        jsonl::write_rest(out, (&sample.to_event()).into());
        out.pop();
    };
    out.extend_from_slice(b"{\"before\":{");
    write_rest(out, before);
    out.extend_from_slice(b",\"steps\":[");
    for (index, (name, after)) in steps.iter().enumerate() {
        let comma = if index == 0 { "" } else { "," };
        write!(out, "{comma}{{\"interceptor\":{},", json!(name))?;
        write_rest(out, after);
    }
    let end = match fate {
        Fate::Routed { required, optional } => {
            json!({"channels": required, "optional_channels": optional})
        }
        Fate::Unrouted => json!({"unrouted": true}),
        Fate::Dropped(by) => json!({"dropped_by": by.as_deref().unwrap_or("selector")}),
        Fate::DeadLetter(reason) => json!({"dead_letter": reason}),
    };
    writeln!(out, "],\"outcome\":{end}}}")
}
