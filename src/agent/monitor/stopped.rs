//! An agent that does not run: what its channels hold, and making a source read again.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use rustix::process::{Flock, FlockType, fcntl_getlk, geteuid};

use crate::agent::channels::ChannelConfig;
use crate::agent::leftovers::Leftover;
use crate::agent::open_channels::Wanted;
use crate::agent::{Plan, import};
use crate::channel::inspect::{self, Inspector};
use crate::channel::{
    Channel, Cursors, Error, FileChannel, FileChannelConfig, MemoryChannel, record,
};
use crate::config::{Secrecy, closest, redact};
use crate::disk::{self, LOCK_FILE};
use crate::metrics::{Backlog, Cursor, Kind, Overview, Part, Phase, Problem};
use crate::route::{StreamCursor, StreamId};
use crate::source::Mark;
use crate::{Limits, sink};

const SIDE_CHANNELS: [(&str, Kind); 2] = [
    ("dead-letters", Kind::DeadLetters),
    ("unrouted", Kind::Unrouted),
];

/// Where a channel keeps what outlasts the agent.
enum Stored {
    Log(Box<FileChannelConfig>),
    CursorFile(PathBuf, Limits),
}

/// The channels that keep something on this machine.
fn stored(plan: &Plan) -> Vec<(Kind, &str, Stored)> {
    let (mut all, leftovers) = (Vec::new(), leftovers(plan));
    for channel in &plan.channels {
        let leftover = leftovers.iter().find(|it| it.channel == channel.name);
        let stored = match (&channel.plan, leftover) {
            (ChannelConfig::File(config), _) => Stored::Log(config.clone().into()),
            // A reload found events on disk, and it stays there until they are delivered.
            (ChannelConfig::Memory(limits), Some(leftover)) => {
                let mut config = plan.state.leftover_config(&leftover.dirs);
                config.limits = *limits;
                Stored::Log(config.into())
            }
            (other, _) => Stored::CursorFile(cursor_file(plan, &channel.name), *other.limits()),
        };
        all.push((Kind::Channel, &*channel.name, stored));
    }
    for (name, kind) in SIDE_CHANNELS {
        let config = plan.state.existing_side_channel(name);
        all.extend(config.map(|config| (kind, name, Stored::Log(config.into()))));
    }
    all
}

/// What reloads have left in directories that no channel of the plan names.
fn leftovers(plan: &Plan) -> Vec<Leftover> {
    let (mut all, wanted) = (Leftover::all(&plan.state), Wanted::all(plan));
    all.retain(|leftover| !wanted.iter().any(|it| it.claims(&leftover.dirs)));
    all
}

fn cursor_file(plan: &Plan, channel: &String) -> PathBuf {
    let fed_by = (plan.sources.iter()).filter(|source| source.plan.channels.contains(channel));
    let mut inputs: Vec<_> = fed_by.map(|source| source.plan.input).collect();
    inputs.sort_unstable();
    plan.state.cursor_file(channel, &inputs)
}

/// Reads the plan's channels, without locking or changing them. It is not for a process that has
/// them open, which would lose the lock that shuts Flume out.
pub fn overview_of_stopped(plan: &Plan) -> Overview {
    let states = plan.observer().snapshot().components;
    let mut parts: Vec<_> = (states.iter())
        .map(|it| Part::stopped(it.kind, &it.name, it.alias, &it.channels))
        .collect();
    for (kind, name, stored) in stored(plan) {
        if kind.is_side_channel() {
            parts.push(Part::stopped(kind, name, "file", &[]));
        }
        if let Some(part) = (parts.iter_mut()).find(|part| part.kind == kind && part.name == name) {
            describe(&stored, part);
        }
    }
    for leftover in leftovers(plan) {
        let heir = plan.channels.iter().find(|it| it.name == leftover.channel);
        if heir.is_some_and(|it| matches!(it.plan, ChannelConfig::Memory(_))) {
            continue;
        }
        let mut part = Part::stopped(Kind::Channel, &leftover.channel, "file", &[]);
        let note = format!(
            "has events in {} for the next channel of its name",
            leftover.place()
        );
        part.stuck = Some(conceal(&note));
        let config = plan.state.leftover_config(&leftover.dirs);
        describe(&Stored::Log(config.into()), &mut part);
        parts.push(part);
    }
    Overview {
        agent: plan.topology.agent.clone(),
        state: Phase::Stopped,
        pid: None,
        uptime_seconds: None,
        reload_error: None,
        components: parts,
    }
}

fn describe(stored: &Stored, part: &mut Part) {
    if let Err(error) = read_into(stored, part) {
        part.last_error = Some(Problem::new(0, &conceal(&error.to_string())));
    }
}

fn read_into(stored: &Stored, part: &mut Part) -> Result<(), Error> {
    let config = match stored {
        Stored::Log(config) => config,
        Stored::CursorFile(path, _) => {
            let cursors: Option<Cursors> = record::read_file(&*disk::os(), path)?;
            part.cursors = readable(&cursors.unwrap_or_default());
            return Ok(());
        }
    };
    if config.data_dirs.iter().any(|dir| is_locked(dir)) {
        part.stuck = Some("is open in another process, such as Flume or another agent".into());
    }
    let inspector = match Inspector::open(disk::os(), &config.data_dirs) {
        Err(Error::NotFound(_)) => None,
        opened => Some(opened?),
    };
    let none = Cursors::default();
    let cursors = inspector.as_ref().map_or(&none, |it| &it.ledger().cursors);
    if import::is_pending(&*disk::os(), &config.data_dirs, cursors).is_ok_and(|is| is) {
        let note = "has yet to import Flume's logs, whose events are not counted here";
        part.stuck.get_or_insert(note.into());
    }
    let Some(inspector) = inspector else {
        return Ok(());
    };
    let ledger = inspector.ledger();
    let age = |put_at| SystemTime::now().duration_since(put_at).unwrap_or_default();
    part.cursors = readable(&ledger.cursors);
    part.backlog = Some(Backlog {
        oldest_age_seconds: (inspector.oldest_put_at()?).map(|put_at| age(put_at).as_secs()),
        disk_bytes: Some(inspect::disk_bytes(&*disk::os(), &config.data_dirs)?),
        ..Backlog::new(&config.limits, ledger.queued().len(), ledger.queued_bytes)
    });
    Ok(())
}

fn conceal(text: &str) -> String {
    redact(text, Secrecy::Certain).into()
}

/// Only asks, since taking the lock could keep an agent from starting.
fn is_locked(dir: &Path) -> bool {
    let holder = |file| fcntl_getlk(file, &Flock::from(FlockType::WriteLock)).ok()?;
    (std::fs::File::open(dir.join(LOCK_FILE)).ok()).is_some_and(|file| holder(file).is_some())
}

/// The source and the value of a cursor `source/NAME/STREAM`.
fn stream_cursor<'a>(name: &'a str, value: &[u8]) -> Option<(&'a str, StreamCursor)> {
    let (source, stream) = name.strip_prefix("source/")?.rsplit_once('/')?;
    StreamId::parse(stream).filter(|_| !source.ends_with("/hop"))?;
    Some((source, record::deserialize(value)?))
}

fn readable(cursors: &Cursors) -> Vec<Cursor> {
    let describe = |(name, value): (&str, &[u8])| {
        let cursor = |owner, path: Option<&Path>, offset, text: String| Cursor {
            name: name.into(),
            owner,
            path: path.map(|path| conceal(&path.to_string_lossy())),
            offset,
            text: conceal(&text),
        };
        if let Some((source, stream)) = stream_cursor(name, value) {
            let (owner, end) = (
                format!("source {source}"),
                stream.held.unwrap_or(stream.mark),
            );
            let path = Mark::from_position(&end).map(|mark| mark.path);
            let text = match &path {
                Some(path) => format!("has read {path:?} up to {}", end.offset),
                None => format!("has read a stream up to {}", end.offset),
            };
            return Some(cursor(owner, path.as_deref(), Some(end.offset), text));
        }
        let (owner, rest) = match name.splitn(3, '/').collect::<Vec<_>>()[..] {
            // It serves only the run that wrote it.
            ["source", _] => return None,
            _ if name.starts_with(import::CURSOR_PREFIX) => return None,
            [kind @ ("source" | "sink"), owner, rest] => (format!("{kind} {owner}"), rest),
            _ => ("a program".into(), name),
        };
        if let Some((path, len)) = sink::unfinished_file(value).filter(|_| rest.starts_with("file"))
        {
            let text = format!("has written {path:?} up to {len}");
            return Some(cursor(owner, Some(&path), Some(len), text));
        }
        let text = match rest.strip_prefix("hop/") {
            Some(run) => format!("remembers what it has from another agent's run {run}"),
            None => format!("keeps {} bytes as `{rest}`", value.len()),
        };
        Some(cursor(owner, None, None, text))
    };
    let mut readable: Vec<_> = cursors.iter().filter_map(describe).collect();
    readable.sort_by(|a, b| (&a.owner, &a.path).cmp(&(&b.owner, &b.path)));
    readable
}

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
    let real = |path: &Path| std::fs::canonicalize(path).or_else(|_| std::path::absolute(path));
    let is_same = |a: &Path, b: &Path| real(a).ok() == real(b).ok();

    // Nothing changes until every channel has opened and every file is found.
    let (mut puts, mut rewound) = (Vec::new(), Rewound::new());
    for (kind, name, stored) in stored(plan) {
        let is_fed = kind.is_side_channel() || planned.plan.channels.iter().any(|it| it == name);
        let opened = is_fed.then(|| open(stored)).transpose();
        let Some(Some(channel)) = opened.with_context(|| format!("channel {name}"))? else {
            continue;
        };
        let chain = channel.chain()?;
        let (cursors, mut put) = (chain.cursors("source/")?, chain.put());
        for (name, value) in cursors.iter() {
            let Some((_, stream)) = stream_cursor(name, value).filter(|it| it.0 == source) else {
                continue;
            };
            let mark = Mark::from_position(stream.held.as_ref().unwrap_or(&stream.mark));
            let is_wanted =
                |mark: &Mark| only.is_empty() || only.iter().any(|path| is_same(path, &mark.path));
            if let Some(mark) = mark.filter(is_wanted) {
                // Without a cursor, the position file or `skipToEnd` would decide instead.
                let start = StreamCursor {
                    mark: mark.rewound().to_position(),
                    held: None,
                    ..stream
                };
                put.set_cursor(name, record::serialize(&start))?;
                let furthest = rewound.entry(mark.path).or_default();
                *furthest = mark.offset.max(*furthest);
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
        let is_found = rewound.keys().any(|found| is_same(found, path));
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
