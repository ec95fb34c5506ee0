//! `penstock rewind`: makes a source read its files again.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use penstock::internal::agent::monitor::rewind;
use penstock::internal::config::{Secrecy, printable, redact};

use crate::configuration::Options;
use crate::{flume_ng, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,

    /// The source
    source: String,

    /// The files to read again [default: all that it follows]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(script) = args.options.script() {
        flume_ng::restart_after(&script)?;
    }
    let (plans, diagnostics) = args.options.plans_at_rest(args.options.environment())?;
    // A channel that is left out would keep its cursors, and so undo the rewind.
    let tally = diagnostics.tally();
    ensure!(
        diagnostics.errors() == 0,
        "the configuration has {tally}; `penstock check` lists them"
    );
    let Ok([plan]) = <[_; 1]>::try_from(plans) else {
        bail!("the configuration has several agents; name one with -n");
    };
    if let Some(running) = args.options.wanted()?.find().first() {
        bail!(
            "the agent is running, as process {}; stop it first",
            running.pid()
        );
    }
    for (path, offset) in rewind(plan, &args.source, &args.paths)? {
        let line = format!("{path:?} will be read from its start; it had been read up to {offset}");
        print(format_args!(
            "{}\n",
            printable(&redact(&line, Secrecy::Certain))
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
