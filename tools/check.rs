//! `penstock check`: judges a configuration without running or writing anything.

use std::process::ExitCode;

use anyhow::Context;
use penstock::internal::config::Diagnostics;

use crate::configuration::Options;
use crate::logging::to_stderr;
use crate::{flume_ng, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub options: Options,

    /// How to show the topology
    #[arg(long, value_enum, default_value_t = Format::Text)]
    pub format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// As text, after the problems
    Text,
    /// As a Mermaid flowchart; the problems go to standard error
    Mermaid,
}

pub fn run(Args { options, format }: Args) -> anyhow::Result<ExitCode> {
    let mut environment = options.environment();
    if let Some(zone) = environment.system_properties.get("user.timezone") {
        flume_ng::time_zone(zone)?;
    }
    if let Some(script) = options.script() {
        let text = std::fs::read(&script).with_context(|| format!("cannot read {script:?}"))?;
        environment.skipped_script = String::from_utf8_lossy(&text).into();
    }
    let mut diagnostics = Diagnostics::default();
    let mut topologies = Vec::new();
    if let Some(document) = options.read(&mut diagnostics)? {
        for agent in document.agents(options.name.as_deref(), &mut diagnostics) {
            topologies.push(
                options
                    .plan(&document, agent, &environment, &mut diagnostics)?
                    .topology,
            );
        }
    }
    diagnostics.sort();

    let verdict = diagnostics.tally();
    match format {
        Format::Text => {
            let problems = diagnostics
                .all()
                .iter()
                .map(|diagnostic| format!("{diagnostic}\n\n"));
            let topologies = topologies.iter().map(|topology| format!("{topology}\n"));
            print(problems.chain(topologies).collect::<String>() + &verdict + "\n")?;
        }
        Format::Mermaid => {
            to_stderr(format_args!("{diagnostics}{verdict}\n"));
            print(penstock::internal::agent::mermaid(&topologies))?;
        }
    }
    Ok(if diagnostics.errors() == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
