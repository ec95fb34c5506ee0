//! Metrics, health checks, `status`, `rewind` and the log.

mod counters;
mod health;
pub mod levels;
mod logs;
mod reloads;
pub mod rig;
mod server;
mod status;
