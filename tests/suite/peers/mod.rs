//! Tests against real programs. `tests/peers/run` installs those and runs these.

pub mod flume;
mod disks;
pub mod volume;
