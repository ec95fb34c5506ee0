//! The integration tests, in one binary so that they link once.

mod channel;
mod peers;
mod source_rig;
mod spooldir;

mod agent;
mod check;
mod config;
mod recorded;
mod support;
