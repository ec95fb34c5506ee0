//! `penstock verify`: checks every byte of a channel's backlog without changing it.

use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish};
use penstock::Seq;
use penstock::channel::Damage;
use penstock::channel::inspect::Inspector;
use penstock::internal::flume::file_channel::{self, Problem};
use penstock::internal::wording::counted;
use serde_json::json;

use crate::data_dirs::DataDirs;
use crate::flume_files::{FlumeFiles, Found};

const COULD_NOT_CHECK: u8 = 2;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0 if the channel is sound, 1 if it is damaged, and 2 if it could not be checked."
)]
pub struct Args {
    #[command(flatten)]
    dirs: DataDirs,

    #[command(flatten)]
    flume: FlumeFiles,

    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    Ok(verify(&args).unwrap_or_else(|error| {
        crate::logging::report(&error);
        if matches!(args.format, Format::Json) {
            // The status says the same, if this cannot be printed.
            let _ = crate::print(format_args!(
                "{}\n",
                json!({"status": "unchecked", "error": format!("{error:#}")})
            ));
        }
        COULD_NOT_CHECK.into()
    }))
}

struct Findings {
    /// Each place in words, and as JSON.
    damage: Vec<(String, serde_json::Value)>,
    is_sound: bool,
    readable: u64,
    lost: u64,
    /// How many files were read, and what they are.
    files: (usize, [&'static str; 2]),
}

fn verify(args: &Args) -> anyhow::Result<ExitCode> {
    let Findings {
        damage,
        is_sound,
        readable,
        lost,
        files: (files, [one, many]),
    } = match args.flume.read(&args.dirs)? {
        Some(found) => of_flume(&found),
        None => of_channel(&args.dirs.inspect()?)?,
    };
    let status = if is_sound { "sound" } else { "damaged" };
    let report = match args.format {
        Format::Text => {
            let lines: String = damage.into_iter().map(|(text, _)| text + "\n").collect();
            let (readable, files) = (
                counted(readable, "readable event", "readable events"),
                counted(files, one, many),
            );
            format!("{lines}{status}: {readable}, {lost} lost, in {files}\n")
        }
        Format::Json => {
            let damage: Vec<_> = damage.into_iter().map(|(_, json)| json).collect();
            let report = json!({
                "status": status,
                "readable_events": readable,
                "lost_events": lost,
                "segments": files,
                "damage": damage,
            });
            format!("{report}\n")
        }
    };
    crate::print(report)?;
    Ok(u8::from(!is_sound).into())
}

fn of_channel(inspector: &Inspector) -> anyhow::Result<Findings> {
    let found = find_damage(inspector)?;
    let lost = found.iter().map(|damage| damage.lost_events).sum();
    Ok(Findings {
        damage: found
            .iter()
            .map(|it| (it.to_string(), to_json(it)))
            .collect(),
        is_sound: found.iter().all(|damage| damage.is_torn_tail),
        readable: inspector.ledger().queued().len().saturating_sub(lost),
        lost,
        files: (inspector.segments().len(), ["segment", "segments"]),
    })
}

fn of_flume(Found { backlog, logs }: &Found) -> Findings {
    let is_torn_tail = |damage: &file_channel::Damage| damage.problem == Problem::TornTail;
    let describe = |damage: &file_channel::Damage| {
        let json = json!({
            "file": damage.path.to_string_lossy(),
            "offset": damage.bytes.start,
            "bytes": damage.bytes.len(),
            "lost_events": damage.lost_events,
            "may_have_lost_more": damage.is_uncounted(),
            "torn_tail": is_torn_tail(damage),
        });
        (damage.to_string(), json)
    };
    Findings {
        damage: backlog.damage.iter().map(describe).collect(),
        is_sound: backlog.damage.iter().all(is_torn_tail),
        readable: backlog.events,
        lost: backlog.damage.iter().map(|damage| damage.lost_events).sum(),
        files: (logs.len(), ["log of Flume's", "logs of Flume's"]),
    }
}

/// Shows its progress if standard error is a terminal.
pub fn find_damage(inspector: &Inspector) -> penstock::Result<Vec<Damage>> {
    let bar =
        ProgressBar::new(inspector.segments().len() as u64).with_finish(ProgressFinish::AndClear);
    bar.tick();
    inspector.verify(|_| bar.inc(1))
}

fn to_json(damage: &Damage) -> serde_json::Value {
    let seqs = Some(&damage.seqs).filter(|seqs| !seqs.is_empty());
    json!({
        "file": damage.path.to_string_lossy(),
        "offset": damage.bytes.start,
        "bytes": damage.bytes.end - damage.bytes.start,
        "first_seq": seqs.map(|seqs| seqs.start),
        "last_seq": seqs.map(|seqs| seqs.end - Seq(1)),
        "lost_events": damage.lost_events,
        "torn_tail": damage.is_torn_tail,
    })
}
