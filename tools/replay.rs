//! `penstock replay`: moves dead letters, or any other events, into a channel, exactly once.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use penstock::channel::SeqSet;
use penstock::channel::inspect::{Found, Repair};
use penstock::route::{ORIGIN_HEADER, REASON_HEADER, TIME_HEADER};
use penstock::wording::counted;
use penstock::{Channel, EventBatch, FileChannel};

use crate::data_dirs::DataDirs;
use crate::selection::Selection;

const BATCH_BYTES: usize = 4 << 20;
const BATCH_EVENTS: usize = 10_000;
/// The record of what has moved must fit in a cursor.
const MAX_RANGES: usize = 20_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dirs: DataDirs,

    /// The data directory of the channel to move them to; commas separate several
    #[arg(long, value_name = "DIR", value_delimiter = ',', required = true)]
    into: Vec<PathBuf>,

    #[command(flatten)]
    selection: Selection,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let from = args.dirs.inspect()?;
    from.check_keys()?;
    let into = FileChannel::open_with(args.dirs.config_of(args.into.clone())?)?;
    // Moving events out would write damaged ones off, which a repair can still salvage.
    let damage = crate::verify::find_damage(&from)?;
    if let Some(damage) = damage.iter().find(|damage| damage.lost_events > 0) {
        anyhow::bail!("{damage}. Run `penstock repair` first; nothing was moved");
    }
    let mut total = 0;
    while let moved @ 1.. = replay_some(&mut args, &into)? {
        total += moved;
    }
    into.close()?;
    crate::print(format_args!("moved {}\n", counted(total, "events")))?;
    Ok(ExitCode::SUCCESS)
}

/// Each put records what has moved in a cursor. The events then leave their old channel, and only
/// after that does the cursor go, so a run that is cut short is finished by the next.
fn replay_some(args: &mut Args, into: &Channel) -> anyhow::Result<u64> {
    let from = Repair::open(args.dirs.config()?)?;
    let inspector = from.inspector();
    let id = inspector
        .channel_id()
        .context("the channel is damaged: run `penstock repair` first")?;
    let cursor = format!("replay/{id}");
    // Stored with bincode's defaults, unlike the library's records.
    let earlier: SeqSet = match into.cursor(&cursor)? {
        Some(stored) => bincode::deserialize(&stored)?,
        None => SeqSet::default(),
    };
    let (mut moved, mut batch, mut batch_bytes) = (earlier.clone(), EventBatch::new(), 0);
    let commit = |mut batch: EventBatch, moved: &SeqSet| -> anyhow::Result<()> {
        let explanations = [REASON_HEADER, ORIGIN_HEADER, TIME_HEADER];
        batch.edit_headers(|headers| headers.retain(|name| !explanations.contains(&name)));
        let mut put = into.put()?;
        put.put_batch(batch)?;
        put.set_cursor(&cursor, bincode::serialize(moved)?)?;
        Ok(put.commit()?)
    };
    let (mut moved_bytes, mut last_seen) = (0, None);
    for found in inspector.events(earlier.clone()) {
        if let Found::Events(events) = found? {
            moved_bytes += events.size() as u64;
        }
    }
    args.selection.for_each(inspector, |seq, event| {
        last_seen = Some(seq);
        if !earlier.contains(seq) {
            batch.push(event);
            batch_bytes += event.size();
            moved_bytes += event.size() as u64;
            moved.insert(seq..seq + 1);
        }
        if batch_bytes >= BATCH_BYTES || batch.len() >= BATCH_EVENTS {
            commit(std::mem::take(&mut batch), &moved)?;
            batch_bytes = 0;
            if moved.iter().count() + BATCH_EVENTS > MAX_RANGES {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if moved.is_empty() {
        return Ok(0);
    }
    commit(batch, &moved)?;
    from.mend(&[], &moved, moved_bytes)?;
    let mut put = into.put()?;
    put.remove_cursor(cursor)?;
    put.commit()?;
    args.selection.go_on_after(last_seen, moved.len());
    Ok(moved.len())
}
