//! `penstock repair`: mends a stopped channel, or moves one event out of it.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use penstock::channel::inspect::{Found, Repair};
use penstock::channel::{Damage, Encryption, SeqSet};
use penstock::internal::ingest::{annotate, time_header};
use penstock::internal::wording::counted;
use penstock::{EventBatch, FileChannel, FileChannelConfig, Seq};

use crate::data_dirs::{DataDirs, unlimited};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    dirs: DataDirs,

    /// Also move this event to dead letters; may be repeated
    #[arg(long, value_name = "SEQ", value_parser = clap::value_parser!(u64).range(..u64::MAX))]
    drop: Vec<u64>,

    /// The channel for dropped and salvaged events [default: dead-letters, inside DIR]
    #[arg(long, value_name = "DIR")]
    dead_letters: Option<PathBuf>,

    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.dirs.config()?;
    let dead_dir = args
        .dead_letters
        .unwrap_or_else(|| config.data_dirs[0].join("dead-letters"));
    let mut dead_config = unlimited(vec![dead_dir.clone()]);
    dead_config.keys.clone_from(&config.keys);
    let repair = Repair::open(config)?;
    // What was encrypted stays so.
    let ledger = repair.inspector().ledger();
    let used = ledger
        .encoding()
        .key
        .or(ledger.events_by_key().into_keys().next());
    if let Some(key) = dead_config.keys.iter().find(|key| Some(key.id()) == used) {
        dead_config.encryption = Encryption::With(key.clone());
    }
    let damage = crate::verify::find_damage(repair.inspector())?;
    let dropped: SeqSet = args
        .drop
        .iter()
        .map(|&seq| Seq(seq)..Seq(seq) + 1)
        .collect();
    let to_drop = read_events(&repair, &dropped)?;
    if damage.is_empty() && dropped.is_empty() {
        crate::print("sound: nothing to repair\n")?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut plan = String::new();
    for damage in &damage {
        plan += &format!(
            "{damage}\n  {}\n",
            remedy(damage, repair.salvage(damage)?.len())
        );
    }
    for seq in &args.drop {
        plan += &format!("event {seq} will be moved to dead letters\n");
    }
    if !damage.is_empty() {
        plan += &format!(
            "Segments are copied to {:?} before they change.\n",
            repair.originals_dir()
        );
    }
    crate::print(format_args!("{plan}Dead letters go to {dead_dir:?}.\n"))?;
    if args.dry_run {
        return Ok(ExitCode::SUCCESS);
    }

    // Dead letters are durable before their events are written off, so stopping only repeats some.
    let mut dead_letters = DeadLetters {
        config: dead_config,
        channel: None,
    };
    let mut salvaged = 0;
    for damage in &damage {
        let events = repair.salvage(damage)?;
        salvaged += events.len();
        dead_letters.put(events, &format!("it may be altered, since {damage}"))?;
    }
    let dropped_bytes = to_drop.iter().map(EventBatch::size).sum::<usize>() as u64;
    for event in to_drop {
        dead_letters.put(event, "an operator dropped it")?;
    }
    let lost: u64 = damage.iter().map(|damage| damage.lost_events).sum();
    let left = repair
        .inspector()
        .ledger()
        .queued()
        .len()
        .saturating_sub(lost + dropped.len());
    repair.mend(&damage, &dropped, dropped_bytes)?;
    let (dropped, lost) = (dropped.len(), lost.saturating_sub(salvaged as u64));
    let left = counted(left, "event is", "events are");
    crate::print(format_args!(
        "repaired: {left} queued, {dropped} dropped and {salvaged} salvaged to dead letters, {lost} lost\n"
    ))?;
    Ok(ExitCode::SUCCESS)
}

fn remedy(damage: &Damage, salvageable: usize) -> String {
    match (damage.is_torn_tail, damage.lost_events) {
        (true, _) => "it will be cut off".into(),
        (false, 0) => "those bytes will be written anew".into(),
        (false, 1) if salvageable == 0 => "it will be written off, and cannot be made out".into(),
        (false, 1) if salvageable == 1 => {
            "it will be written off, but can still be made out, and will go to dead letters unverified".into()
        }
        (false, lost) if salvageable == 0 => {
            format!("those {lost} will be written off; none can still be made out")
        }
        (false, lost) => format!(
            "those {lost} will be written off; {salvageable} can still be made out, \
             and will go to dead letters unverified"
        ),
    }
}

/// A batch for each event.
fn read_events(repair: &Repair, seqs: &SeqSet) -> anyhow::Result<Vec<EventBatch>> {
    let mut batches = Vec::new();
    let mut missing = seqs.clone();
    for found in repair.inspector().events(seqs.clone()) {
        if let Found::Events(events) = found? {
            for (seq, event) in events.numbered() {
                missing.remove(seq..seq + 1);
                batches.push(EventBatch::from_iter([event]));
            }
        }
    }
    let first = missing.first().unwrap_or_default();
    ensure!(
        missing.is_empty(),
        "event {first} is not among the channel's readable events; nothing was changed"
    );
    Ok(batches)
}

/// Created only if something goes there.
struct DeadLetters {
    config: FileChannelConfig,
    channel: Option<FileChannel>,
}

impl DeadLetters {
    fn put(&mut self, mut events: EventBatch, reason: &str) -> anyhow::Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let channel = match self.channel.take() {
            Some(channel) => channel,
            None => FileChannel::open_with(self.config.clone()).context("dead letters")?,
        };
        let now = time_header();
        events.edit_headers(|headers| annotate(headers, reason, "repair", &now));
        let mut put = self.channel.insert(channel).put()?;
        put.put_batch(events)?;
        put.commit().context("dead letters")
    }
}
