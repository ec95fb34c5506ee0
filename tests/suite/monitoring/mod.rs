//! Metrics, health checks, `status`, `rewind` and the log.

mod counters;
mod logs;
pub mod rig;
mod server;
mod status;
