//! Tests against real programs. `tests/peers/run` installs those and runs these.

mod disks;
pub mod flume;
mod logrotate;
pub mod volume;
