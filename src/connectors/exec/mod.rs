//! Other programs, through their standard streams.

mod command;
mod process;
pub(crate) mod sink;
pub(crate) mod source;
