//! `penstock replay`: moves dead letters back where they left off, or any events into a channel,
//! exactly once.

use std::fs::TryLockError;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use penstock::channel::inspect::{Found, Repair, STAMP_FILE};
use penstock::channel::{DEFAULT_READER, SeqSet};
use penstock::internal::agent::Agent;
use penstock::internal::agent::socket::{Access, Link, Place};
use penstock::internal::config::printable;
use penstock::internal::ingest::Replay;
use penstock::internal::wording::counted;
use penstock::{EventBatch, EventRef, FileChannelConfig, Seq};

use crate::data_dirs::DataDirs;
use crate::flume_ng;
use crate::selection::Selection;

const AGAIN: &str = "the replay is not finished, so run it again";
const BATCH_BYTES: usize = 4 << 20;
const BATCH_EVENTS: usize = 10_000;
/// The record of what has moved must fit in a cursor.
const MAX_RANGES: usize = 20_000;

#[derive(clap::Args)]
#[command(mut_arg("conf_file", |file| file.required_unless_present("into")
    .help("The agent's configuration, to send each event on from where it was set aside")))]
pub struct Args {
    #[command(flatten)]
    dirs: DataDirs,

    /// Or one channel to move them to, by its name or its data directories
    #[arg(long, value_name = "CHANNEL", value_delimiter = ',')]
    into: Vec<PathBuf>,

    #[command(flatten)]
    selection: Selection,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    flume_ng::prepare(&args.dirs.options)?;
    args.dirs.inspect()?.check_keys()?;
    let dir = args.dirs.paths()?[0].clone();
    // Two at once would each send the same events.
    let only_replay = std::fs::File::open(dir.join(STAMP_FILE));
    let is_locked = |it: &std::fs::File| matches!(it.try_lock(), Err(TryLockError::WouldBlock));
    let is_taken = only_replay.as_ref().is_ok_and(is_locked);
    ensure!(!is_taken, "another replay is moving events out of {dir:?}");
    let id = {
        let _lock = match args.running_origin()? {
            Some(_) => None,
            None => Some(Repair::open(args.dirs.config()?)?),
        };
        let from = args.dirs.inspect()?;
        // Moving events out would write damaged ones off, which a repair can still salvage.
        let damage = crate::verify::find_damage(&from)?;
        if let Some(damage) = damage.iter().find(|damage| damage.lost_events > 0) {
            bail!("{damage}. Run `penstock repair` first; nothing was moved");
        }
        let id = from.channel_id();
        id.context("the channel is damaged: run `penstock repair` first")?
    };
    let (mut moved, mut left, mut first_left) = (0, 0, None);
    loop {
        let round = args.with_targets(|mut replay| {
            let begun = replay.begin(id)?;
            Round::send(&args, &mut replay, &begun)
        })?;
        if !round.moved.is_empty() {
            match args.running_origin()? {
                Some(mut link) => link
                    .remove(round.moved.clone(), round.moved_bytes)
                    .context(AGAIN)?,
                None => {
                    Repair::open(args.dirs.config()?)?.mend(&[], &round.moved, round.moved_bytes)?
                }
            }
        }
        args.with_targets(|mut replay| replay.begin(id).and_then(|_| replay.end()))?;
        (moved, left) = (moved + round.moved.len(), left + round.left);
        first_left = first_left.or(round.first_left);
        if !round.is_cut_short {
            break;
        }
        args.selection.go_on_after(round.last_chosen, round.chosen);
    }
    crate::print(format_args!(
        "moved {}\n",
        counted(moved, "event", "events")
    ))?;
    match first_left {
        None => Ok(ExitCode::SUCCESS),
        Some((seq, reason)) => bail!(
            "left {} in place; the first, number {}: {}",
            counted(left, "event", "events"),
            seq.0,
            printable(&reason)
        ),
    }
}

fn access<'a>(config: &'a dyn Fn(&Place) -> anyhow::Result<FileChannelConfig>) -> Access<'a> {
    Access {
        reader: None,
        config,
        is_interrupted: &|| false,
    }
}

impl Args {
    /// The channel that the events leave, if a running agent holds it.
    fn running_origin(&self) -> anyhow::Result<Option<Link>> {
        let place = self.dirs.place()?.only(self.dirs.paths()?.into());
        if place.agents().is_empty() {
            return Ok(None);
        }
        let link = Link::open(&place, &access(&|it| self.dirs.config_of(it.dirs.clone())))?;
        let Some(agent) = link.agent() else {
            return Ok(None);
        };
        let inspector = self.dirs.inspect()?;
        let is_unread = inspector
            .ledger()
            .readers()
            .all(|it| it.0 == DEFAULT_READER);
        ensure!(
            is_unread && !link.opened.has_sinks,
            "{agent} is delivering the events in {place}; stop it first"
        );
        Ok(Some(link))
    }

    /// Opens the channels that the events go to, for as long as `work` runs.
    fn with_targets<T: Send>(
        &self,
        work: impl FnOnce(Replay) -> anyhow::Result<T> + Send,
    ) -> anyhow::Result<T> {
        let config = |place: &Place| self.dirs.config_of(place.dirs.clone());
        if !self.into.is_empty() {
            let (from, into) = (self.dirs.place()?, self.dirs.locate(&self.into)?);
            ensure!(!into.is_at(from), "the events are in {into} already");
            return work(Replay::into_channel(Link::open(&into, &access(&config))?));
        }
        let plan = crate::orders::whole_plan(&self.dirs.options, "--name")?;
        match &self.dirs.options.wanted()?.find()[..] {
            [] => Agent::open(plan)?.replay(work),
            [running] => work(plan.replay_beside(running, &access(&config))?).context(AGAIN),
            _ => bail!("several such agents are running; pick one with --name or --state-dir"),
        }
    }
}

/// As many events as the cursors can record.
#[derive(Default)]
struct Round {
    batch: EventBatch,
    seqs: Vec<Seq>,
    /// Those that may leave their old channel, and their size.
    moved: SeqSet,
    moved_bytes: u64,
    left: u64,
    first_left: Option<(Seq, String)>,
    chosen: u64,
    last_chosen: Option<Seq>,
    is_cut_short: bool,
}

impl Round {
    /// Finishes with the events that are `begun`, whatever is chosen now, and goes on to the others.
    fn send(args: &Args, replay: &mut Replay, begun: &SeqSet) -> anyhow::Result<Self> {
        let (from, mut round) = (args.dirs.inspect()?, Self::default());
        for found in from.events(begun.clone()) {
            if let Found::Events(events) = found? {
                (events.numbered()).try_for_each(|(seq, event)| round.add(replay, seq, event))?;
            }
        }
        args.selection.for_each(&from, |seq, event| {
            if round.seqs.is_empty() && replay.ranges() + BATCH_EVENTS > MAX_RANGES {
                round.is_cut_short = true;
                return Ok(ControlFlow::Break(()));
            }
            (round.chosen, round.last_chosen) = (round.chosen + 1, Some(seq));
            if !begun.contains(seq) {
                round.add(replay, seq, event)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        round.flush(replay).map(|()| round)
    }

    fn add(&mut self, replay: &mut Replay, seq: Seq, event: EventRef<'_>) -> anyhow::Result<()> {
        self.batch.push(event);
        self.seqs.push(seq);
        if self.batch.size() >= BATCH_BYTES || self.batch.len() >= BATCH_EVENTS {
            self.flush(replay)?;
        }
        Ok(())
    }

    fn flush(&mut self, replay: &mut Replay) -> anyhow::Result<()> {
        let batch = std::mem::take(&mut self.batch);
        let mut left = replay.send(&batch, &self.seqs)?;
        for (seq, event) in self.seqs.drain(..).zip(batch.iter()) {
            if let Some(reason) = left.remove(&seq) {
                self.left += 1;
                self.first_left.get_or_insert((seq, reason));
            } else {
                self.moved.insert(seq..seq + 1);
                self.moved_bytes += event.size() as u64;
            }
        }
        Ok(())
    }
}
