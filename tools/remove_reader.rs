//! `penstock remove-reader`: gives up the events of a reader that has no sink.

use std::process::ExitCode;

use penstock::internal::agent::Order;

use crate::configuration::Options;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,

    /// The channel's name
    channel: String,

    /// The reader's name
    reader: String,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (channel, reader) = (args.channel, args.reader);
    crate::orders::give(&args.options, Order::RemoveReader { channel, reader })
}
