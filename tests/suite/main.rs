//! The integration tests, in one binary so that they link once.

mod peers;
mod channel;
mod source_rig;
mod spooldir;
