//! The names of components' cursors, which are part of the stored format.

/// What those of every source start with.
pub(crate) const SOURCES: &str = "source/";
/// What those of every sink start with.
pub(crate) const SINKS: &str = "sink/";

/// Which reader each sink of the channel had, unless all had the default one.
pub(crate) const ROSTER: &str = "agent/readers";

/// In a log that was saved from a memory channel, the generation that a reader had there.
pub(crate) const GENERATION: &str = "agent/generation";

/// The name of a source's own cursor. Its others go on with `/`.
pub(crate) fn of_source(source: &str) -> String {
    format!("{SOURCES}{source}")
}

pub(crate) fn of_sink(sink: &str, what: &str) -> String {
    format!("{SINKS}{sink}/{what}")
}

/// The record of the batches that may have been sent to a destination.
pub(crate) fn of_batches(destination: &str) -> String {
    format!("batches/{destination}")
}

/// Whether a cursor says which events of another agent a channel has.
pub(crate) fn is_of_hop(name: &str) -> bool {
    name.starts_with("hop/") || name.starts_with(SOURCES) && name.contains("/hop/")
}
