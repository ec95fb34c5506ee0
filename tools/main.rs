//! The `penstock` command line.

mod agent;
mod allocator;
#[cfg(feature = "net")]
mod avro_client;
mod check;
mod components;
mod configuration;
mod data_dirs;
mod dump;
mod escape;
mod flume_files;
mod flume_ng;
mod half_written;
mod keys;
mod listing;
mod logging;
mod manual;
mod monitoring;
mod orders;
mod put;
mod reloading;
mod remove_reader;
mod repair;
mod replay;
mod rewind;
mod selection;
mod status;
mod systemd;
mod take;
mod tap;
mod test;
mod time;
mod traces;
mod upload;
mod verify;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A durable event channel, and an agent on it that runs Apache Flume's configurations.
#[derive(Parser)]
#[command(name = "penstock", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// The least severe messages to log: error, warn, info or debug
    #[arg(
        long,
        global = true,
        value_name = "LEVEL",
        default_value = "info",
        display_order = 100
    )]
    log_level: tracing::Level,

    /// How to write the log
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        value_enum,
        default_value = "text",
        display_order = 101
    )]
    log_format: logging::Format,
}

#[derive(Subcommand)]
enum Command {
    /// Run an agent
    #[command(alias = "node")]
    Agent(agent::Args),
    /// Send lines to an avro or thrift source
    #[cfg(feature = "net")]
    AvroClient(avro_client::Args),
    /// Report every problem in a configuration, and show its topology
    Check(check::Args),
    /// List the components, or the keys of one
    Components(components::Args),
    /// Show the agents that run, or what a stopped one holds
    Status(status::Args),
    /// Make a sink send history again, or a stopped agent's source read its files again
    Rewind(rewind::Args),
    /// Remove a reader that has no sink, and give its events up
    RemoveReader(remove_reader::Args),
    /// Store the lines of standard input in a channel
    Put(put::Args),
    /// Move a channel's events to standard output
    Take(take::Args),
    /// List or search a channel's events, without changing it
    Dump(dump::Args),
    /// Show samples of a running source's events, before and after its interceptors
    Tap(tap::Args),
    /// Show what a source's interceptors and selector do to the lines of standard input
    Test(test::Args),
    /// Check a channel for damage, without changing it
    Verify(verify::Args),
    /// Mend a stopped channel, or move an event out of it
    Repair(repair::Args),
    /// Send dead letters on from where they left off, or move events between channels
    Replay(replay::Args),
    /// Write the manual pages into a directory
    Man(manual::ManArgs),
    /// Print a shell's completion script
    Completions(manual::CompletionsArgs),
}

fn main() -> ExitCode {
    allocator::limit_arenas();
    let cli = Cli::parse_from(flume_ng::translate(std::env::args_os().collect()));
    logging::start(cli.log_level, cli.log_format);
    // Past `ulimit -f`, a write then fails instead of ending the process.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default());
    let is_agent = matches!(cli.command, Command::Agent(_));
    let result = match cli.command {
        Command::Agent(args) => agent::run(args),
        #[cfg(feature = "net")]
        Command::AvroClient(args) => avro_client::run(args),
        Command::Check(args) => check::run(args),
        Command::Components(args) => components::run(args),
        Command::Status(args) => status::run(args),
        Command::Rewind(args) => rewind::run(args),
        Command::RemoveReader(args) => remove_reader::run(args),
        Command::Put(args) => put::run(args),
        Command::Take(args) => take::run(args),
        Command::Dump(args) => dump::run(args),
        Command::Tap(args) => tap::run(args),
        Command::Test(args) => test::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Repair(args) => repair::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Man(args) => manual::write_pages(args),
        Command::Completions(args) => manual::print_completions(args),
    };
    logging::finish();
    let code = result.unwrap_or_else(|error| {
        logging::report(&error);
        if is_agent {
            logging::advise(&error);
        }
        ExitCode::FAILURE
    });
    logging::flush();
    code
}

/// Writes to standard output, whose reader may have seen enough and gone.
fn print(text: impl std::fmt::Display) -> io::Result<()> {
    use io::Write;
    match io::stdout().write_all(text.to_string().as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Makes a success of an error that only says that the reader of standard output has gone.
fn unless_pipe_closed(result: anyhow::Result<ExitCode>) -> anyhow::Result<ExitCode> {
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => Ok(ExitCode::SUCCESS),
        result => result,
    }
}
