//! What a component needs of its machine, so that the agent need not know its keys.

use std::path::PathBuf;

/// Declared with `Settings::needs` while the component is configured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// It listens on this port. A reload binds it before anything stops, unless a source that
    /// is about to stop holds it.
    Port(u16),
    /// It reads this file when it starts, so a reload restarts it if the content has changed.
    File(PathBuf),
    /// A reload is to try it before anything stops. Starting the source, or recovering the sink on
    /// an empty channel, has no effect but to check its input or to load its TLS stores.
    Preflight,
    /// It writes events to standard output, so nothing else may.
    Stdout,
}
