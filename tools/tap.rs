//! `penstock tap`: shows samples of a running source's events.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use penstock::internal::agent::socket::Wanted;

use crate::listing::{Format, Listing};

/// The longest that a sample waits to be shown.
const LOOKS_PER_SECOND: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The source's name
    source: String,

    /// Only the agent with this configuration file
    #[arg(short = 'f', long, value_name = "FILE")]
    conf_file: Vec<PathBuf>,

    /// Only the agent with this name
    #[arg(long)]
    name: Option<String>,

    /// Only the agent with this state directory
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// At most this many events a second, up to 1000
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    rate: u16,

    /// Stop after this many events
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<usize>,

    /// How to print
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let wanted = Wanted {
        name: args.name,
        files: args.conf_file,
        state_dir: args.state_dir,
    };
    let agent = match <[_; 1]>::try_from(wanted.find()) {
        Ok([agent]) => agent,
        Err(found) if found.is_empty() => {
            bail!(
                "no such agent is running; `penstock test` tries a source's interceptors without one"
            )
        }
        Err(_) => bail!("several agents are running; pick one with -f, --name or --state-dir"),
    };
    let (mut tapping, mut left) = (agent.tap(&args.source)?, args.count.unwrap_or(usize::MAX));
    crate::unless_pipe_closed(Listing::with(args.format, |listing| {
        let mut allowed = 0;
        for look in 0.. {
            if look % LOOKS_PER_SECOND == 0 {
                allowed = args.rate.into();
            }
            let samples = tapping
                .samples(allowed)?
                .with_context(|| format!("{agent} has stopped"))?;
            for trace in samples.iter().take(allowed.min(left)) {
                crate::traces::write(listing, trace)?;
                (allowed, left) = (allowed - 1, left - 1);
            }
            if left == 0 {
                break;
            }
            listing.pause(Duration::from_secs(1) / LOOKS_PER_SECOND as u32)?;
        }
        Ok(ExitCode::SUCCESS)
    }))
}
