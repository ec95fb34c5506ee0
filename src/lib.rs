//! A durable, file-backed event channel, and the agent around it.

#[cfg(feature = "agent")]
pub mod config;
#[cfg(feature = "agent")]
pub mod metrics;
