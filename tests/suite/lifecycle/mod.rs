//! Reloading, restarting and stopping the real agent.

mod channels;
mod drain;
mod files;
mod keys;
mod races;
mod readers;
mod reload;
mod rewind;
pub mod rig;
mod sources;
mod state;
mod stopping;
mod systemd;
mod tools;
