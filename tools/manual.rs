//! `penstock man` and `penstock completions`, made from the command line's own declaration.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;

use crate::{Cli, print};

#[derive(clap::Args)]
pub struct ManArgs {
    /// Where the pages go, such as ~/.local/share/man/man1
    dir: PathBuf,
}

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

pub fn write_pages(ManArgs { dir }: ManArgs) -> anyhow::Result<ExitCode> {
    std::fs::create_dir_all(&dir)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir))
        .with_context(|| format!("cannot write the manual to {dir:?}"))?;
    Ok(ExitCode::SUCCESS)
}

pub fn print_completions(CompletionsArgs { shell }: CompletionsArgs) -> anyhow::Result<ExitCode> {
    // The generator panics if its output fails, as a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "penstock", &mut script);
    print(String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
