//! Tests against real programs. `tests/peers/run` installs those and runs these.

#[cfg(feature = "net")]
mod chromium;
#[cfg(feature = "net")]
mod clients;
mod disks;
pub mod flume;
mod logrotate;
#[cfg(feature = "net")]
mod monitoring;
#[cfg(feature = "net")]
mod rpc_flume;
#[cfg(feature = "net")]
mod rpc_power;
mod takeover;
pub mod volume;
