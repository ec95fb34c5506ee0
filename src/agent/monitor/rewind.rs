//! Making a stopped agent's source read its files again.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::task::Waker;

use anyhow::{Context, ensure};

use super::overview_of_stopped;
use crate::agent::orders::unknown;
use crate::agent::{Agent, Plan, Until};
use crate::channel::cursors::CursorChanges;
use crate::channel::record;
use crate::config::paths::resolved;
use crate::ingest::source::FileCursor;
use crate::ingest::{StreamCursor, cursor_names};

/// The files that will be read again, each with how far it had been read.
pub type Rewound = BTreeMap<PathBuf, u64>;

impl Plan {
    /// The index of the source that is to be rewound.
    pub fn expect_source(&self, name: &str) -> anyhow::Result<usize> {
        let mut names = self.sources.iter().map(|source| &*source.name);
        let (all, found) = (names.clone(), names.position(|it| it == name));
        ensure!(
            found.is_some() || self.sinks.iter().all(|it| it.name != name),
            "{name} is a sink; say with --since how far back it is to go"
        );
        found.ok_or_else(|| unknown("source", name, all))
    }
}

/// Moves a source's cursors back to the start of its files, or of those in `only`. The agent must
/// be stopped. If this is interrupted, repeat it.
pub fn rewind(plan: Plan, source: &str, only: &[PathBuf]) -> anyhow::Result<Rewound> {
    let index = plan.expect_source(source)?;
    let (reads_files, advice) = match plan.sources[index].alias {
        "TAILDIR" => (true, "`penstock status` lists the cursors"),
        "spooldir" => (
            true,
            "to read a finished file again, give it its first name back",
        ),
        "kafka" => (
            false,
            "reset its group's offsets with kafka-consumer-groups",
        ),
        _ => (false, "it reads none"),
    };
    let no_cursor = || format!("source {source} has no cursor in any file; {advice}");
    // Opening an agent that has never run, as with a mistaken --state-dir, would create it.
    let mut parts = overview_of_stopped(&plan).components.into_iter();
    let has_run = plan.state.own_dir().exists() || parts.any(|it| !it.cursors.is_empty());
    ensure!(reads_files && has_run, no_cursor());

    // As at a start, its cursors come into its channels from wherever they are.
    let agent = Agent::open(plan)?;
    let planned = &agent.plan.sources[index];
    let wiring = (agent.wiring(planned, Waker::noop().clone())).with_context(no_cursor)?;
    (wiring.gather)(&*(wiring.start)()?.source)?;
    let mut storages = agent.channels.records.lock().with_side_channels()?;
    storages.retain(|name, _| {
        agent.channels.get(name).is_none() || planned.plan.channels.contains(name)
    });

    // No cursor moves back until every file is found.
    let (mut all, mut rewound) = (Vec::new(), Rewound::new());
    for storage in storages.into_values() {
        let cursors = storage.channel().chain()?.cursors(cursor_names::SOURCES)?;
        let mut changes = CursorChanges::new();
        for (name, value) in cursors.iter() {
            let Some((_, stream)) = StreamCursor::parse(name, value).filter(|it| it.0 == source)
            else {
                continue;
            };
            let Some(cursor) = FileCursor::parse(stream.held.as_ref().unwrap_or(&stream.mark))
            else {
                continue;
            };
            // Names shift at a rotation, so a file that is there goes by its inode.
            let is_it = |path: &&PathBuf| match path.metadata() {
                Ok(file) => cursor.has_file() && file.ino() == cursor.mark.identity.inode,
                Err(_) => cursor.is_read() && resolved(path) == resolved(&cursor.mark.path),
            };
            let path = match only {
                [] => Some(&cursor.mark.path).filter(|_| cursor.is_followed()),
                _ => only.iter().find(is_it),
            };
            if let Some(path) = path {
                let furthest = rewound.entry(std::path::absolute(path)?).or_default();
                *furthest = cursor.mark.offset.max(*furthest);
                // Without a cursor, the position file or `skipToEnd` would decide instead.
                let (mark, held) = (cursor.rewound(), None);
                let stream = StreamCursor {
                    mark,
                    held,
                    ..stream
                };
                changes.insert(name.into(), Some(record::serialize(&stream)));
            }
        }
        all.push((storage, changes));
    }
    for path in only {
        let is_found = rewound
            .keys()
            .any(|found| resolved(found) == resolved(path));
        ensure!(
            is_found,
            "source {source} has no cursor in {path:?}; {advice}"
        );
    }
    ensure!(!rewound.is_empty(), no_cursor());
    for (storage, changes) in all {
        storage.change_cursors(changes)?;
    }
    let report = agent.close(agent.set_aside(), Until::Idle);
    report.failure.map_or(Ok(rewound), Err)
}
