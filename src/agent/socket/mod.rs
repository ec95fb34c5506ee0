//! The private socket, through which the tools work on a running agent.
//!
//! A tool always sends [requests](wire::Request) to a [session](session::Session). That runs in
//! whichever process holds the channel: an agent, another tool, or the tool itself. So each tool is
//! written once, and goes on when the channel changes hands.

mod client;
mod host;
mod link;
mod listing;
mod place;
mod server;
mod session;
mod wire;

pub use client::Tapping;
pub use link::{Access, Link};
pub use listing::{Running, Wanted, is_readable};
pub use place::Place;
pub use wire::{Opened, Progress, Put, ReaderChoice, Stop, Taken};

pub(super) use host::wait_for_tools;
pub(super) use listing::{About, Client, Listing, Socket, answer, listen};
pub(super) use place::add_directories;
pub(super) use server::Server;
