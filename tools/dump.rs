//! `penstock dump`: shows a channel's events, records or figures without changing it.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use penstock::Seq;
use penstock::channel::inspect::{Follower, Inspector, Ledger, Payload, Progress, Record};
use penstock::channel::{Compression, Damage, SeqSet};
use penstock::internal::config::printable;
use penstock::internal::wal::Frame;
use serde_json::{Value, json};

use crate::data_dirs::DataDirs;
use crate::flume_files::{FlumeFiles, Found};
use crate::listing::{FLUSH_BYTES, Format, Listing};
use crate::selection::{Selection, Tally};

/// How often `--follow` looks for new events.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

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

    /// List delivered events too, as far as the channel keeps them, with their times and readers
    #[arg(long, conflicts_with = "stats")]
    all: bool,

    /// Go on with new events as they are put
    #[arg(long, conflicts_with_all = ["records", "stats"])]
    follow: bool,

    /// List the log's frames and checkpoints instead of events
    #[arg(long, conflicts_with_all = ["selection", "stats"])]
    records: bool,

    /// Print the channel's figures and cursors instead of events
    #[arg(long, conflicts_with = "selection")]
    stats: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout().lock();
    let has_lost_events = match args.flume.read(&args.dirs)? {
        Some(found) => dump_flumes(&found, &args, &mut out),
        None if args.stats => stats(&args.dirs.inspect()?, args.format, &mut out).map(|()| false),
        None if args.records => records(&args.dirs.inspect()?, &args, &mut out).map(|()| false),
        None => Listing::with(args.format, |listing| events(&args, listing)),
    };
    crate::unless_pipe_closed(has_lost_events.map(|it| u8::from(it).into()))
}

/// Says whether some of the chosen events are lost.
fn events(args: &Args, listing: &mut Listing) -> anyhow::Result<bool> {
    let (mut tally, mut logs) = (Tally::default(), args.dirs.logs()?.into_iter().peekable());
    tally.wants_delivered = args.all;
    while let Some(dirs) = logs.next() {
        let inspector = args.dirs.inspect_log(&dirs)?;
        inspector.check_keys()?;
        let ledger = inspector.ledger();
        let among = if args.all {
            ledger.readable()
        } else {
            ledger.queued()
        };
        let shown = args.all.then_some(ledger);
        let flow = (args.selection).search(&inspector, &among, &mut tally, |it| {
            listing.entry(it, shown)
        })?;
        if flow.is_break() {
            break;
        } else if logs.peek().is_some() {
            continue;
        } else if args.follow {
            follow(args, inspector, &mut tally, listing)?;
        } else if tally.events == 0 {
            explain_absence(args, &inspector)?;
        }
    }
    // The ledger counts only undelivered events as lost.
    let is_loss = |it: &Damage| it.lost_events > 0 || args.all && !it.seqs.is_empty();
    Ok(tally.damage.iter().any(is_loss))
}

/// Finding nothing must not pass for proof that an event never came by.
fn explain_absence(args: &Args, inspector: &Inspector) -> anyhow::Result<()> {
    let ledger = inspector.ledger();
    let (start, keeps_history) = (ledger.history_start(), ledger.retention.is_on());
    if !args.all && keeps_history && ledger.readable() != ledger.queued() {
        tracing::info!("no undelivered event matches; --all searches the history too");
    } else if args.all && start > Seq(0) {
        let since = args.selection.query()?.since;
        match inspector.put_at(start)? {
            Some(oldest) if since > Some(oldest) => {}
            Some(oldest) => tracing::info!(
                "no event matches, but the history begins at {}",
                time(oldest)
            ),
            None => tracing::info!("no event matches, but the channel has no history"),
        }
    }
    Ok(())
}

fn follow(
    args: &Args,
    from: Inspector,
    tally: &mut Tally,
    listing: &mut Listing,
) -> anyhow::Result<()> {
    tally.wants_delivered = true;
    let mut follower = Follower::new(from, args.selection.query()?)?;
    loop {
        let is_last = (args.selection).is_past(follower.inspector().ledger().next_seq);
        let show = |ledger: &Ledger, found| {
            (args.selection).pick(found, tally, |it| {
                listing.entry(it, args.all.then_some(ledger))
            })
        };
        match follower.poll(show)? {
            ControlFlow::Break(result) => return result,
            ControlFlow::Continue(true) => {}
            ControlFlow::Continue(false) if is_last => return Ok(()),
            ControlFlow::Continue(false) => listing.pause(FOLLOW_INTERVAL)?,
        }
    }
}

fn dump_flumes(found: &Found, args: &Args, out: &mut impl Write) -> anyhow::Result<bool> {
    anyhow::ensure!(!args.records, "--records does not apply to Flume's logs");
    anyhow::ensure!(
        !args.all && !args.follow,
        "--all and --follow do not apply to Flume's logs"
    );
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
    Listing::with(args.format, |listing| {
        (args.selection).for_each_of_flumes(backlog, |seq, event| listing.event(seq, event))
    })?;
    Ok(backlog.damage.iter().any(|damage| damage.costs_events()))
}

fn records(inspector: &Inspector, args: &Args, out: &mut impl Write) -> anyhow::Result<()> {
    let (mut out, format) = (io::BufWriter::with_capacity(FLUSH_BYTES, out), args.format);
    let segments = if args.all {
        inspector.all_segments()
    } else {
        inspector.segments()
    };
    for segment in segments {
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
    if frame.is_compacted {
        fields.push(("compacted", json!(true)));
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
            fields.extend(passed_by_readers(change.readers()));
            fields.push(("cursors", Value::Object(cursors.collect())));
        }
        Some(Payload::Checkpoint(ledger)) => {
            fields.push(("acknowledged", ranges(&ledger.acknowledged)));
            fields.extend(passed_by_readers(ledger.readers()));
            fields.push(("cursors", cursors(&ledger.cursors)));
        }
        Some(_) => {}
    }
    fields
}

/// Nothing, if it would only repeat what all have acknowledged.
fn passed_by_readers<'a>(readers: impl Iterator<Item = (&'a str, &'a Progress)>) -> Fields {
    let readers = Vec::from_iter(readers.map(|(name, it)| (name, ranges(&it.passed))));
    match readers.len() {
        ..2 => Vec::new(),
        _ => vec![("readers", readers.into_iter().collect())],
    }
}

fn stats(inspector: &Inspector, format: Format, out: &mut impl Write) -> anyhow::Result<()> {
    let (ledger, segments) = (inspector.ledger(), inspector.all_segments());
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
        (
            "readers",
            (ledger.readers())
                .map(|(name, it)| (name, it.queued(ledger.next_seq).len()))
                .collect(),
        ),
        (
            "history_events",
            json!(ledger.readable().len() - queued.len()),
        ),
        (
            "history_since",
            (inspector.put_at(ledger.history_start())?).map_or(Value::Null, time),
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
