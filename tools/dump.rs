//! `penstock dump`: shows a channel's events, records or figures without changing it.

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::time::SystemTime;

use penstock::channel::inspect::{Inspector, Payload, Record};
use penstock::channel::{Compression, SeqSet};
use penstock::internal::codec::jsonl;
use penstock::internal::config::printable;
use penstock::internal::wal::Frame;
use penstock::{EventRef, Seq};
use serde_json::{Value, json};

use crate::data_dirs::DataDirs;
use crate::escape::{escape_json_lines, write_escaped};
use crate::flume_files::{FlumeFiles, Found};
use crate::selection::Selection;

const FLUSH_BYTES: usize = 256 * 1024;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dirs: DataDirs,

    #[command(flatten)]
    flume: FlumeFiles,

    /// How to print
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    #[command(flatten)]
    selection: Selection,

    /// List the log's frames and checkpoints instead of events
    #[arg(long, conflicts_with_all = ["selection", "stats"])]
    records: bool,

    /// Print the channel's figures and cursors instead of events
    #[arg(long, conflicts_with = "selection")]
    stats: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For reading, with control bytes escaped
    Text,
    /// One JSON object a line
    #[value(alias = "json")]
    Jsonl,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout().lock();
    let result = match args.flume.read(&args.dirs)? {
        Some(found) => dump_flumes(&found, &args, &mut out),
        None => dump(&args.dirs.inspect()?, &args, &mut out),
    };
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => Ok(ExitCode::SUCCESS),
        Err(error) => Err(error),
        Ok(has_lost_events) => Ok(u8::from(has_lost_events).into()),
    }
}

/// Says whether some of the chosen events are lost.
fn dump(inspector: &Inspector, args: &Args, out: &mut impl Write) -> anyhow::Result<bool> {
    if args.stats {
        return stats(inspector, args.format, out).map(|()| false);
    }
    if args.records {
        return records(inspector, args.format, out).map(|()| false);
    }
    inspector.check_keys()?;
    let damage = events(args.format, out, |visit| {
        args.selection.for_each(inspector, visit)
    })?;
    Ok(damage.iter().any(|damage| damage.lost_events > 0))
}

fn dump_flumes(found: &Found, args: &Args, out: &mut impl Write) -> anyhow::Result<bool> {
    anyhow::ensure!(!args.records, "--records does not apply to Flume's logs");
    let Found { backlog, logs } = found;
    for damage in &backlog.damage {
        tracing::warn!("{damage}");
    }
    if args.stats {
        let disk_bytes: u64 = logs.iter().map(|log| u64::from(log.len)).sum();
        let checkpoint = backlog.checkpoint().map(|path| path.to_string_lossy());
        let fields = vec![
            ("events", json!(backlog.events)),
            ("bytes", json!(backlog.bytes)),
            ("flume_logs", json!(logs.len())),
            ("flume_checkpoint", json!(checkpoint)),
            ("disk_bytes", json!(disk_bytes)),
        ];
        write_fields(out, &fields, args.format, ["", ": ", "\n"])?;
        return Ok(false);
    }
    events(args.format, out, |visit| {
        args.selection.for_each_of_flumes(backlog, visit)
    })?;
    Ok(backlog.damage.iter().any(|damage| damage.costs_events()))
}

type Visit<'a> = dyn FnMut(Seq, EventRef<'_>) -> anyhow::Result<ControlFlow<()>> + 'a;

/// Prints the events that `for_each` visits.
fn events<T>(
    format: Format,
    out: &mut impl Write,
    for_each: impl FnOnce(&mut Visit) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let is_json_on_terminal = matches!(format, Format::Jsonl) && io::stdout().is_terminal();
    let mut flush = |lines: &mut Vec<u8>| {
        if is_json_on_terminal {
            escape_json_lines(lines);
        }
        out.write_all(lines).map(|()| lines.clear())
    };
    let mut lines = Vec::new();
    let result = for_each(&mut |seq, event| {
        match format {
            Format::Text => write_event(&mut lines, seq, event)?,
            Format::Jsonl => jsonl::write(&mut lines, Some(seq), event),
        }
        if lines.len() >= FLUSH_BYTES {
            flush(&mut lines)?;
        }
        Ok(ControlFlow::Continue(()))
    });
    flush(&mut lines)?;
    result
}

fn write_event(out: &mut Vec<u8>, seq: Seq, event: EventRef<'_>) -> io::Result<()> {
    write!(out, "{seq} {{")?;
    for (index, (name, value)) in event.headers.iter_bytes().enumerate() {
        out.extend_from_slice(if index == 0 { b"" } else { b", " });
        write_escaped(out, name);
        out.push(b'=');
        write_escaped(out, value);
    }
    out.extend_from_slice(b"} ");
    write_escaped(out, event.body);
    out.write_all(b"\n")
}

fn records(inspector: &Inspector, format: Format, out: &mut impl Write) -> anyhow::Result<()> {
    let mut out = io::BufWriter::with_capacity(FLUSH_BYTES, out);
    for segment in inspector.segments() {
        let file = segment.path.to_string_lossy();
        if matches!(format, Format::Text) {
            writeln!(out, "{}", printable(&file))?;
        }
        for record in inspector.records(segment)? {
            let mut fields = match record? {
                Record::Frame(frame, payload) => describe_frame(&frame, payload),
                Record::Unreadable(bytes) => {
                    let len = bytes.end - bytes.start;
                    vec![
                        ("offset", json!(bytes.start)),
                        ("kind", json!("unreadable")),
                        ("bytes", json!(len)),
                    ]
                }
            };
            if matches!(format, Format::Jsonl) {
                fields.insert(0, ("file", json!(file)));
            }
            write_fields(&mut out, &fields, format, ["  ", "=", " "])?;
        }
    }
    Ok(out.flush()?)
}

type Fields = Vec<(&'static str, Value)>;

fn describe_frame(frame: &Frame, payload: Option<Payload>) -> Fields {
    let extent = frame.extent();
    let mut fields = vec![
        ("offset", json!(extent.start)),
        ("kind", json!(format!("{:?}", frame.kind).to_lowercase())),
        ("bytes", json!(extent.end - extent.start)),
        ("seq", json!(frame.first_seq)),
        ("events", json!(frame.events)),
        ("synced", json!(frame.synced)),
        ("commit", json!(frame.is_commit)),
        ("time", time(frame.time.into())),
    ];
    if frame.is_encrypted {
        fields.push(("encrypted", json!(true)));
    }
    if frame.compression != Compression::None {
        fields.push(("compression", json!(frame.compression.to_string())));
    }
    match payload {
        None => fields.push(("damaged", json!(true))),
        Some(Payload::State(change)) => {
            let changed = change.cursors.iter();
            let cursors =
                changed.map(|(name, value)| (name.clone(), json!(value.as_deref().map(hex))));
            fields.push(("acknowledged", ranges(&change.acknowledged)));
            fields.push(("cursors", Value::Object(cursors.collect())));
        }
        Some(Payload::Checkpoint(ledger)) => {
            fields.push(("acknowledged", ranges(&ledger.acknowledged)));
            fields.push(("cursors", cursors(&ledger.cursors)));
        }
        Some(_) => {}
    }
    fields
}

fn stats(inspector: &Inspector, format: Format, out: &mut impl Write) -> anyhow::Result<()> {
    let (ledger, segments) = (inspector.ledger(), inspector.segments());
    let (queued, by_key) = (ledger.queued(), ledger.events_by_key().into_iter());
    let files = segments
        .iter()
        .filter_map(|segment| segment.path.metadata().ok());
    let fields = vec![
        (
            "channel",
            json!(inspector.channel_id().map(|id| id.to_string())),
        ),
        ("events", json!(queued.len())),
        ("bytes", json!(ledger.queued_bytes)),
        ("queued", ranges(&queued)),
        ("next_seq", json!(ledger.next_seq)),
        (
            "oldest_put_at",
            inspector.oldest_put_at()?.map_or(Value::Null, time),
        ),
        ("segments", json!(segments.len())),
        (
            "disk_bytes",
            json!(files.map(|file| file.len()).sum::<u64>()),
        ),
        (
            "compression",
            json!(ledger.encoding().compression.to_string()),
        ),
        ("key", json!(ledger.encoding().key.map(|id| id.to_string()))),
        (
            "events_by_key",
            by_key
                .map(|(id, events)| (id.to_string(), events))
                .collect(),
        ),
        ("cursors", cursors(&ledger.cursors)),
    ];
    Ok(write_fields(out, &fields, format, ["", ": ", "\n"])?)
}

/// As one JSON object, or as text with an indent, a sign after each name and a separator.
fn write_fields(
    out: &mut impl Write,
    fields: &Fields,
    format: Format,
    [indent, sign, separator]: [&str; 3],
) -> io::Result<()> {
    let field = |(name, value): &(&str, Value)| match (format, value) {
        (Format::Jsonl, value) => format!("\"{name}\":{value}"),
        (Format::Text, Value::String(text)) => format!("{name}{sign}{}", printable(text)),
        (Format::Text, value) => format!("{name}{sign}{}", printable(&value.to_string())),
    };
    let fields: Vec<_> = fields.iter().map(field).collect();
    match format {
        Format::Text => writeln!(out, "{indent}{}", fields.join(separator)),
        Format::Jsonl => writeln!(out, "{{{}}}", fields.join(",")),
    }
}

/// Each range as its first and last number.
fn ranges(set: &SeqSet) -> Value {
    set.iter()
        .map(|seqs| json!([seqs.start, seqs.end - Seq(1)]))
        .collect()
}

fn cursors(cursors: &penstock::channel::Cursors) -> Value {
    cursors
        .iter()
        .map(|(name, value)| (name, hex(value)))
        .collect()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn time(time: SystemTime) -> Value {
    json!(
        jiff::Timestamp::try_from(time)
            .ok()
            .map(|time| time.to_string())
    )
}
