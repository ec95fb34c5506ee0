//! `penstock test`: shows what a source's interceptors and selector do to some lines.

use std::io;
use std::process::ExitCode;

use anyhow::Context;
use penstock::internal::codec::jsonl;
use penstock::{EventBatch, Limits};

use crate::configuration::Options;
use crate::listing::{Format, Listing};
use crate::{flume_ng, orders, put, traces};

/// Each is copied once for every interceptor.
const BATCH_EVENTS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,

    /// The source's name
    source: String,

    /// What each line is
    #[arg(long, value_enum, default_value = "text")]
    input: put::Format,

    /// A header that the source would give each event; repeat it for several
    #[arg(long, value_name = "NAME=VALUE", value_parser = header)]
    header: Vec<(String, String)>,

    /// How to print
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    flume_ng::prepare(&args.options)?;
    let mut dry_run = orders::whole_plan(&args.options, "-n")?.dry_run(&args.source)?;
    let mut reader = args.input.line_reader(Limits::default().max_event_bytes);
    let (mut json, mut lines) = (jsonl::Reader::default(), 0);
    let mut add = |line: &[u8], events: &mut EventBatch| {
        lines += 1;
        let mut event = match args.input {
            put::Format::Text => penstock::Event::new(line),
            put::Format::Jsonl if line.trim_ascii().is_empty() => return Ok(()),
            put::Format::Jsonl => {
                (json.read(line).with_context(|| format!("line {lines}"))?).to_event()
            }
        };
        for (name, value) in &args.header {
            event.headers.insert(name, value);
        }
        events.push(&event);
        anyhow::Ok(())
    };
    crate::unless_pipe_closed(Listing::with(args.format, |listing| {
        while !reader.is_closed() {
            (reader.read_from(&mut io::stdin().lock())).context("cannot read standard input")?;
            while let Some(batch) = reader.take_batch(BATCH_EVENTS) {
                let mut events = EventBatch::new();
                let added = batch.iter().try_for_each(|it| add(it.body, &mut events));
                (dry_run.trace(events).iter()).try_for_each(|it| traces::write(listing, it))?;
                listing.flush()?;
                added?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }))
}
