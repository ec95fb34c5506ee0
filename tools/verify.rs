//! `penstock verify`: checks every byte of a channel's backlog without changing it.

use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish};
use penstock::Seq;
use penstock::channel::Damage;
use penstock::channel::inspect::Inspector;
use serde_json::json;

use crate::data_dirs::DataDirs;

const COULD_NOT_CHECK: u8 = 2;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0 if the channel is sound, 1 if it is damaged, and 2 if it could not be checked."
)]
pub struct Args {
    #[command(flatten)]
    dirs: DataDirs,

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

fn verify(args: &Args) -> anyhow::Result<ExitCode> {
    let inspector = args.dirs.inspect()?;
    let found = find_damage(&inspector)?;
    let is_sound = found.iter().all(|damage| damage.is_torn_tail);
    let status = if is_sound { "sound" } else { "damaged" };
    let lost: u64 = found.iter().map(|damage| damage.lost_events).sum();
    let readable = inspector.ledger().queued().len().saturating_sub(lost);
    let segments = inspector.segments().len();
    let report = match args.format {
        Format::Text => {
            let lines: String = found.iter().map(|damage| format!("{damage}\n")).collect();
            format!(
                "{lines}{status}: {readable} readable events, {lost} lost, in {segments} segments\n"
            )
        }
        Format::Json => {
            let damage: Vec<_> = found.iter().map(to_json).collect();
            let report = json!({
                "status": status,
                "readable_events": readable,
                "lost_events": lost,
                "segments": segments,
                "damage": damage,
            });
            format!("{report}\n")
        }
    };
    crate::print(report)?;
    Ok(u8::from(!is_sound).into())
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
