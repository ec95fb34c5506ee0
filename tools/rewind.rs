//! `penstock rewind`: makes a sink send history again, or a source read its files again.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::bail;
use penstock::internal::agent::Order;
use penstock::internal::agent::monitor::rewind;

use crate::configuration::Options;
use crate::{flume_ng, orders};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,

    /// The sink, with --since, or else the source
    #[arg(value_name = "SINK|SOURCE")]
    component: String,

    /// The files that the source is to read again [default: all that it follows]
    #[arg(value_name = "PATH", conflicts_with = "since")]
    paths: Vec<PathBuf>,

    /// Send the events again that were put at this time or later, such as 2h or "2026-03-01 14:00"
    #[arg(long, value_name = "TIME", value_parser = crate::time::since)]
    since: Option<SystemTime>,

    /// Do it although other sinks share the sink's reader, and so will get some of the events
    #[arg(long, requires = "since")]
    shared: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(since) = args.since {
        let order = Order::Rewind {
            sink: args.component,
            since,
            may_share: args.shared,
        };
        return orders::give(&args.options, order);
    }
    if let Some(script) = args.options.script() {
        flume_ng::restart_after(&script)?;
    }
    let plan = orders::whole_plan(&args.options, "-n")?;
    plan.expect_source(&args.component)?;
    if let Some(running) = args.options.wanted()?.find().first() {
        bail!(
            "the agent is running, as process {}; stop it first",
            running.pid()
        );
    }
    let rewound = rewind(plan, &args.component, &args.paths)?.into_iter();
    orders::print_lines(rewound.map(|(path, offset)| {
        format!("{path:?} will be read from its start; it had been read up to {offset}")
    }))
}
