//! Having something done to an agent's state: by the agent if it runs, or else here.

use std::process::ExitCode;

use anyhow::{bail, ensure};
use penstock::internal::agent::{Order, Plan};
use penstock::internal::config::{Secrecy, printable, redact};

use crate::configuration::Options;
use crate::{flume_ng, print};

pub fn give(options: &Options, order: Order) -> anyhow::Result<ExitCode> {
    if let Some(script) = options.script() {
        flume_ng::restart_after(&script)?;
    }
    let lines = match &options.wanted()?.find()[..] {
        [] => order.carry_out_at_rest(whole_plan(options, "-n")?)?,
        [running] => running.ask(&order)?,
        _ => bail!("several such agents are running; pick one with -n or --state-dir"),
    };
    print_lines(lines)
}

/// The plan of a stopped agent, with nothing left out. The command names an agent with `name_flag`.
pub fn whole_plan(options: &Options, name_flag: &str) -> anyhow::Result<Plan> {
    let (plans, diagnostics) = options.plans_at_rest(options.environment())?;
    // A channel that is left out would keep its cursors, and so undo a rewind.
    let tally = diagnostics.tally();
    ensure!(
        diagnostics.errors() == 0,
        "the configuration has {tally}; `penstock check` lists them"
    );
    let Ok([plan]) = <[_; 1]>::try_from(plans) else {
        bail!("the configuration has several agents; name one with {name_flag}");
    };
    Ok(plan)
}

pub fn print_lines(lines: impl IntoIterator<Item = String>) -> anyhow::Result<ExitCode> {
    for line in lines {
        let line = redact(&line, Secrecy::Certain);
        print(format_args!("{}\n", printable(&line)))?;
    }
    Ok(ExitCode::SUCCESS)
}
