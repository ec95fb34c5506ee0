//! Other programs, through their standard streams.

pub(crate) mod source;
