//! `penstock status`: shows the agents that run, or the channels of one that does not.

mod text;

use std::io::{ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use clap::builder::Resettable;
use penstock::internal::agent::metrics::Overview;
use penstock::internal::agent::monitor::overview_of_stopped;
use penstock::internal::config::{Secrecy, printable, redact};

use crate::configuration::Options;
use crate::escape::escape_json_lines;
use crate::flume_ng;

const INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(mut_arg("conf_file", |file| file.required_unless_present(Resettable::<clap::Id>::Reset)))]
pub struct Args {
    #[command(flatten)]
    options: Options,

    /// Show it again every two seconds
    #[arg(short, long)]
    watch: bool,

    /// How to print it
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A table for each agent
    Text,
    /// A line for each agent
    Json,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(script) = args.options.script() {
        flume_ng::restart_after(&script)?;
    }
    let mut stdout = std::io::stdout();
    let clears = args.watch && args.format == Format::Text && stdout.is_terminal();
    loop {
        let shown = match overviews(&args.options) {
            Ok(overviews) => show(&overviews, args.format)?,
            // The agent may be restarting.
            Err(error) if clears => {
                let text = format!("{error:#}");
                format!("{}\n", printable(&redact(&text, Secrecy::Possible))).into()
            }
            Err(error) if args.watch => {
                crate::logging::report(&error);
                Vec::new()
            }
            Err(error) => return Err(error),
        };
        let start = if clears { CLEAR_SCREEN } else { "" };
        match stdout.write_all(&[start.as_bytes(), &shown].concat()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.into()),
            Ok(()) if args.watch => std::thread::sleep(INTERVAL),
            _ => return Ok(ExitCode::SUCCESS),
        }
    }
}

fn overviews(options: &Options) -> anyhow::Result<Vec<Overview>> {
    let wanted = options.wanted()?;
    let (mut overviews, mut silent) = (Vec::new(), Vec::new());
    for running in wanted.find() {
        match running.overview() {
            Ok(overview) => overviews.extend(overview),
            Err(error) => silent.push(error),
        }
    }
    if let Some(error) = silent.pop_if(|_| overviews.is_empty()) {
        return Err(error);
    }
    silent.iter().for_each(crate::logging::report);
    if !overviews.is_empty() {
        return Ok(overviews);
    }
    ensure!(
        !wanted.files.is_empty(),
        "no such agent is running as this user; give -f FILE to see what a stopped one holds"
    );
    let mut environment = options.environment();
    environment.skips_keys = true;
    let (plans, diagnostics) = options.plans_at_rest(environment)?;
    if diagnostics.errors() > 0 {
        tracing::warn!("components with errors are left out; `penstock check` lists them");
    }
    Ok(plans.iter().map(overview_of_stopped).collect())
}

fn show(overviews: &[Overview], format: Format) -> anyhow::Result<Vec<u8>> {
    let mut shown = String::new();
    for overview in overviews {
        shown += &match format {
            Format::Text if shown.is_empty() => text::show(overview),
            Format::Text => format!("\n{}", text::show(overview)),
            Format::Json => serde_json::to_string(overview)? + "\n",
        };
    }
    let mut shown = shown.into_bytes();
    if format == Format::Json {
        escape_json_lines(&mut shown);
    }
    Ok(shown)
}
