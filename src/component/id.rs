//! The identity of a component within its agent.

use std::fmt;
use std::sync::Arc;

/// What a component does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// A channel.
    Channel,
    /// A sink group.
    Group,
    /// A sink.
    Sink,
    /// A source.
    Source,
}

/// One component. It displays as, for example, "sink k1".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ComponentId {
    /// Components with different roles may share a name.
    pub role: Role,
    /// Its name in the configuration.
    pub name: Arc<str>,
}

impl ComponentId {
    /// The component with that role and name.
    pub fn new(role: Role, name: &str) -> Self {
        let name = name.into();
        Self { role, name }
    }

    /// Its name, if it has that role.
    pub fn name_as(&self, role: Role) -> Option<&str> {
        (self.role == role).then_some(&self.name)
    }

    /// The source of that name.
    pub fn source(name: &str) -> Self {
        Self::new(Role::Source, name)
    }

    /// The channel of that name.
    pub fn channel(name: &str) -> Self {
        Self::new(Role::Channel, name)
    }

    /// The sink of that name.
    pub fn sink(name: &str) -> Self {
        Self::new(Role::Sink, name)
    }

    /// The sink group of that name.
    pub fn group(name: &str) -> Self {
        Self::new(Role::Group, name)
    }
}

impl fmt::Display for ComponentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, self.name)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Source => "source",
            Self::Channel => "channel",
            Self::Sink => "sink",
            Self::Group => "group",
        })
    }
}
