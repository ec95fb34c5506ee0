//! Sources and sinks that report how they are doing, and are made anew after a panic.
//!
//! An ordinary error leaves a component able to try again, so its worker only pauses. A panic may
//! have left it in any state. It is dropped, which rolls its transactions back, and a new one goes
//! on from the channels' cursors.

mod sink;
mod source;
#[cfg(test)]
mod tests;

pub(super) use sink::{Recovery, SinkTask, SupervisedSink};
pub(super) use source::{HandoverSlot, StartedSource, SupervisedSource, Wiring};
