//! Making a stopped agent's source read its files again.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use rustix::process::geteuid;

use super::stopped::{Stored, stored};
use crate::agent::Plan;
use crate::agent::directories::resolved;
use crate::channel::{Channel, Error, FileChannel, MemoryChannel, record};
use crate::config::closest;
use crate::disk::{self, LOCK_FILE};
use crate::route::{StreamCursor, cursor_names};
use crate::source::FileCursor;

/// The files that will be read again, each with how far it had been read.
pub type Rewound = BTreeMap<PathBuf, u64>;

/// Moves a source's cursors back to the start of its files, or of those in `only`. The agent must
/// be stopped. If this is interrupted, repeat it.
pub fn rewind(plan: &Plan, source: &str, only: &[PathBuf]) -> anyhow::Result<Rewound> {
    let names = plan.sources.iter().map(|source| &*source.name);
    let Some(planned) = plan.sources.iter().find(|known| known.name == source) else {
        match closest(source, names) {
            Some(meant) => bail!("there is no source `{source}`; did you mean `{meant}`?"),
            None => bail!("there is no source `{source}`"),
        }
    };

    // Nothing changes until every channel has opened and every file is found.
    let (mut puts, mut rewound) = (Vec::new(), Rewound::new());
    for (kind, name, stored) in stored(plan) {
        let is_fed = kind.is_side_channel() || planned.plan.channels.iter().any(|it| it == name);
        let opened = is_fed.then(|| open(stored)).transpose();
        let Some(Some(channel)) = opened.with_context(|| format!("channel {name}"))? else {
            continue;
        };
        let chain = channel.chain()?;
        let (cursors, mut put) = (chain.cursors(cursor_names::SOURCES)?, chain.put());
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
                put.set_cursor(
                    name,
                    record::serialize(&StreamCursor {
                        mark,
                        held,
                        ..stream
                    }),
                )?;
            }
        }
        puts.push((channel, put));
    }
    let advice = match planned.alias {
        "spooldir" => "to read a finished file again, give it its first name back",
        "kafka" => "reset its group's offsets with kafka-consumer-groups",
        _ => "`penstock status` lists the cursors",
    };
    for path in only {
        let is_found = rewound
            .keys()
            .any(|found| resolved(found) == resolved(path));
        ensure!(
            is_found,
            "source {source} has no cursor in {path:?}; {advice}"
        );
    }
    ensure!(
        !rewound.is_empty(),
        "source {source} has no cursor in any file; {advice}"
    );
    for (channel, put) in puts {
        put.commit()?;
        channel.close()?;
    }
    Ok(rewound)
}

/// `None` if the agent has not created it yet.
fn open(stored: Stored) -> anyhow::Result<Option<Channel>> {
    let witness = match &stored {
        Stored::Log(config) => config.data_dirs[0].join(LOCK_FILE),
        Stored::CursorFile(path, _) => path.clone(),
    };
    // Their agent could not read the private files that this would write.
    if let Ok(owner) = witness.metadata().map(|found| found.uid()) {
        ensure!(
            owner == geteuid().as_raw(),
            "it belongs to user {owner}: run this as that user, with `sudo -u '#{owner}'`"
        );
    }
    Ok(match stored {
        Stored::Log(mut config) => {
            config.create = false;
            match FileChannel::open_with(*config) {
                Err(Error::NotFound(_)) if !witness.exists() => None,
                opened => Some(opened?.into()),
            }
        }
        Stored::CursorFile(path, limits) => {
            Some(MemoryChannel::with_cursor_file(limits, disk::os(), path)?.into())
        }
    })
}
