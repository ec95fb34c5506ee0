//! The real channel and pipeline on a simulated disk, against simple models. See `docs/testing.md`.

mod driver;
pub mod engine;
mod explore;
mod faults;
mod follow;
mod jobs;
mod pipeline;
