//! A durable, file-backed event channel, and the agent around it.
