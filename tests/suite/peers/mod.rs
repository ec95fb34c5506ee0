//! Tests against real programs. `tests/peers/run` installs those and runs these.

#[cfg(feature = "net")]
mod clients;
mod disks;
pub mod flume;
mod logrotate;
pub mod volume;
