//! Sending requests to another process.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::listing::{Running, has_ended, is_readable};
use super::wire::{self, PROTOCOL, REPLY_BYTES, Reply, Request, Stop};
use crate::ingest::Trace;

/// How long a reply may take before the user is told what the tool is waiting for.
const SILENCE: Duration = Duration::from_secs(10);

pub(super) struct Connection {
    stream: UnixStream,
    peer: String,
}

impl Connection {
    /// `None` if the process has ended.
    pub fn to(running: &Running) -> anyhow::Result<Option<Self>> {
        let peer = running.to_string();
        ensure!(
            running.about.protocol == PROTOCOL,
            "{peer} is of another release of Penstock; restart it, or use that release's command"
        );
        match running.connect_for_requests() {
            Ok(stream) => Ok(Some(Self { stream, peer })),
            Err(error) if has_ended(&error) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot connect to {peer}")),
        }
    }

    /// Never gives up on a process that is only suspended, since that may yet do as it was asked.
    pub fn call(&mut self, request: &Request) -> Reply {
        // If it has stopped listening, it may have said why.
        let _ = wire::send(&self.stream, request);
        if !is_readable(&self.stream, SILENCE) {
            tracing::warn!("waiting for {} to answer", self.peer);
        }
        wire::receive(&self.stream, REPLY_BYTES).unwrap_or(Reply::Stopped(Stop::Lost))
    }
}

/// Listens to a source of a running agent.
pub struct Tapping {
    connection: Connection,
    source: String,
}

impl Tapping {
    /// The samples since the last call. Up to `events` more are then gathered for the next. `None`
    /// if the agent has ended.
    pub fn samples(&mut self, events: usize) -> anyhow::Result<Option<Vec<Trace>>> {
        let source = self.source.clone();
        match self.connection.call(&Request::Tap { source, events }) {
            Reply::Traces(traces) => Ok(Some(traces)),
            Reply::Stopped(Stop::Failed(problem)) => bail!("{problem}"),
            Reply::Stopped(Stop::Gone) => Ok(Some(Vec::new())),
            _ => Ok(None),
        }
    }
}

impl Running {
    /// Begins to listen to one of its sources.
    pub fn tap(&self, source: &str) -> anyhow::Result<Tapping> {
        let connection = Connection::to(self)?.with_context(|| format!("{self} has stopped"))?;
        let source = source.into();
        Ok(Tapping { connection, source })
    }

    /// Has the agent carry out `order`, and returns its answer.
    pub fn ask<O: Serialize, A: DeserializeOwned>(&self, order: &O) -> anyhow::Result<A> {
        let request = Request::Order(serde_json::to_string(order)?);
        match Connection::to(self)?.map(|mut it| it.call(&request)) {
            Some(Reply::Answer(answer)) => Ok(serde_json::from_str(&answer)?),
            Some(Reply::Stopped(Stop::Failed(problem))) => bail!("{problem}"),
            Some(Reply::Stopped(Stop::Lost)) => {
                bail!("{self} has ended without an answer, so it may or may not have done that")
            }
            _ => bail!("{self} has stopped meanwhile; try again"),
        }
    }
}
