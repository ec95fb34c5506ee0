//! The integration tests, in one binary so that they link once.

mod source_rig;
mod spooldir;
