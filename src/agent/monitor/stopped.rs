//! What the files of channels that are not open hold.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::leftovers::{self, LogSummary};
use crate::agent::manifest::{ChannelKind, Entry, Leftover, Manifest};
use crate::agent::manifest_file::{ManifestFile, find_log};
use crate::agent::metrics::{
    Audience, Backlog, Component, Cursor, Kind, LastError, Level, Overview, Phase, Problem, Totals,
};
use crate::agent::metrics::{History, conceal, reader_title};
use crate::agent::socket::add_directories;
use crate::agent::target::Wanted;
use crate::agent::{Plan, State, side_channels};
use crate::channel::inspect::{Inspector, Progress};
use crate::channel::{Cursors, DEFAULT_READER, Error, FileChannelConfig, Limits, record};
use crate::connectors::channel::ChannelConfig;
use crate::deliver;
use crate::disk::{self, LOCK_FILE};
use crate::flume::import;
use crate::flume::import::Takeover;
use crate::ingest::StreamCursor;
use crate::ingest::source::FileCursor;

/// Where a channel keeps what outlasts the agent.
enum Stored {
    Log(Box<FileChannelConfig>),
    CursorFile(PathBuf),
}

/// The files that the channels last used, or else will use.
fn stored(plan: &Plan) -> Vec<(Kind, &str, Stored)> {
    let (mut all, state) = (Vec::new(), &plan.state);
    let manifest = ManifestFile::read(state).unwrap_or_default().manifest;
    for (channel, wanted) in plan.channels.iter().zip(Wanted::all(plan)) {
        let (last, next) = (
            manifest.channels.get(&channel.name),
            wanted.entry(state, &manifest).ok(),
        );
        let has_moved = last.zip(next.as_ref()).is_some_and(|(a, b)| {
            !a.files.overlap(&b.files) && (a.files.id.is_none() || a.files.id != b.files.id)
        });
        let stored = match (wanted.config, last.or(next.as_ref())) {
            (ChannelConfig::File(config), _) if !has_moved => Stored::Log(config.into()),
            (_, Some(Entry { kind, files, .. })) if *kind != ChannelKind::File => {
                Stored::CursorFile(files.paths[0].clone().into())
            }
            (_, Some(it)) => Stored::Log(state.backlog_config(&it.files.paths()).into()),
            (_, None) => continue,
        };
        all.push((Kind::Channel, &*channel.name, stored));
    }
    for (name, kind) in side_channels::KINDS {
        let config = plan.state.existing_side_channel(name);
        all.extend(config.map(|config| (kind, name, Stored::Log(config.into()))));
    }
    all
}

/// The manifest's logs that are not [`stored`].
fn leftovers(plan: &Plan, manifest: &Manifest) -> Vec<Leftover> {
    let mut seen = Vec::new();
    for (_, _, stored) in stored(plan) {
        if let Stored::Log(config) = stored {
            seen.push(find_log(&*config.disk, &config.data_dirs).0);
        }
    }
    let last = manifest
        .channels
        .iter()
        .filter(|it| it.1.kind == ChannelKind::File);
    let backlogs = manifest.backlogs.iter().map(|it| (&it.channel, &it.log));
    let mut all = Vec::new();
    for (channel, log) in backlogs.chain(last.map(|(name, it)| (name, &it.files))) {
        if !seen
            .iter()
            .any(|it| it.overlap(log) || it.id.is_some() && it.id == log.id)
        {
            seen.push(log.clone());
            all.push(Leftover {
                channel: channel.clone(),
                log: log.clone(),
            });
        }
    }
    all
}

/// Reads the plan's channels, without locking or changing them. It is not for a process that has
/// them open, which would lose the lock that shuts Flume out.
pub fn overview_of_stopped(plan: &Plan) -> Overview {
    let states = plan.observer().snapshot().components;
    let mut parts: Vec<_> = (states.iter())
        .map(|it| Component {
            reader: it.reader.clone(),
            ..Component::stopped(it.kind, &it.name, it.alias, &it.channels)
        })
        .collect();
    for (kind, name, stored) in stored(plan) {
        if kind.is_side_channel() {
            parts.push(Component::stopped(kind, name, "file", &[]));
        }
        if let Some(at) = (parts.iter()).position(|part| part.kind == kind && part.name == name) {
            let takeover = match kind {
                Kind::Channel => plan.directories.takeover(name),
                _ => Takeover::default(),
            };
            let mut readers = describe(&stored, &takeover, &mut parts[at]);
            for it in &mut readers {
                let mut sinks = plan.sinks_of(name).map(|sink| &sink.plan.reader);
                let is_served = sinks.any(|reader| Some(reader) == it.reader.as_ref());
                it.warnings
                    .extend((!is_served).then(|| "has no sink".into()));
            }
            parts.splice(at + 1..at + 1, readers);
        }
    }
    let file = ManifestFile::read(&plan.state);
    let problem = (file.as_ref().err()).map(|it| Problem::of(&it.into(), Audience::Owner));
    let leftovers = leftovers(plan, &file.unwrap_or_default().manifest);
    parts.extend(leftovers.iter().map(|it| part_of(it, &plan.state)));
    let mut overview = Overview {
        agent: plan.topology.agent.clone(),
        state: Phase::Stopped,
        level: Level::Green,
        totals: Totals::default(),
        pid: None,
        uptime_seconds: None,
        reload_error: problem,
        components: parts,
    };
    add_directories(&mut overview, &plan.state.own_dir(), Some(plan));
    overview
}

fn part_of(leftover: &Leftover, state: &State) -> Component {
    let mut part = Component::stopped(Kind::Leftover, &leftover.channel, leftovers::ALIAS, &[]);
    part.stuck = Some(leftovers::location([leftover]));
    let config = state.backlog_config(&leftover.log.paths());
    describe(&Stored::Log(config.into()), &Takeover::default(), &mut part);
    part
}

/// Gives the readers of the channel `part`, unless it has only the default one.
fn describe(stored: &Stored, takeover: &Takeover, part: &mut Component) -> Vec<Component> {
    read_into(stored, takeover, part).unwrap_or_else(|error| {
        part.last_error = Some(Problem::of(
            &LastError::from(&error.into()),
            Audience::Owner,
        ));
        Vec::new()
    })
}

fn read_into(
    stored: &Stored,
    takeover: &Takeover,
    part: &mut Component,
) -> Result<Vec<Component>, Error> {
    let config = match stored {
        Stored::Log(config) => config,
        Stored::CursorFile(path) => {
            let cursors: Option<Cursors> = record::read_file(&*disk::os(), path)?;
            part.cursors = readable(&cursors.unwrap_or_default().of_reader(DEFAULT_READER, ""));
            return Ok(Vec::new());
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
    if takeover.is_pending(config, cursors).is_ok_and(|is| is) {
        let note = "has yet to import Flume's logs, whose events are not counted here";
        part.stuck.get_or_insert(note.into());
    }
    let Some(inspector) = inspector else {
        return Ok(Vec::new());
    };
    let held = LogSummary::of(&inspector, &config.data_dirs)?;
    let ledger = inspector.ledger();
    let has_history =
        ledger.retention.is_on() && ledger.acknowledged.end() > ledger.history_start();
    let history = has_history.then(|| inspector.put_at(ledger.history_start()));
    let counted = ledger
        .readers()
        .map(|(_, it)| it.counted_events(ledger.next_seq));
    part.cursors = readable(&ledger.cursors.of_reader(DEFAULT_READER, ""));
    part.backlog = Some(Backlog {
        events: held.events,
        oldest_age_seconds: held.oldest_put_at.map(age),
        disk_bytes: Some(held.disk_bytes),
        history: history.transpose()?.flatten().map(|put_at| History {
            bytes: None,
            age_seconds: age(put_at),
        }),
        ..Backlog::new(
            &config.limits,
            counted.max().unwrap_or(held.events),
            held.bytes,
        )
    });
    match part.kind == Kind::Channel && ledger.readers().any(|(name, _)| name != DEFAULT_READER) {
        true => readers(&inspector, &config.limits, &part.name),
        false => Ok(Vec::new()),
    }
}

fn readers(inspector: &Inspector, limits: &Limits, channel: &str) -> Result<Vec<Component>, Error> {
    let (ledger, channels) = (inspector.ledger(), [channel.to_owned()]);
    let describe = |(name, progress): (&str, &Progress)| {
        let oldest = inspector.put_at(progress.passed.first_missing())?;
        let cursors = (name != DEFAULT_READER).then(|| ledger.cursors.of_reader(name, ""));
        Ok(Component {
            reader: Some(name.into()),
            cursors: readable(&cursors.unwrap_or_default()),
            backlog: Some(Backlog {
                events: progress.queued(ledger.next_seq).len(),
                oldest_age_seconds: oldest.map(age),
                ..Backlog::new(
                    limits,
                    progress.counted_events(ledger.next_seq),
                    progress.bytes,
                )
            }),
            ..Component::stopped(Kind::Reader, &reader_title(channel, name), "", &channels)
        })
    };
    ledger.readers().map(describe).collect()
}

fn age(put_at: SystemTime) -> u64 {
    put_at.elapsed().unwrap_or_default().as_secs()
}

/// Only asks, since taking the lock could keep an agent from starting.
fn is_locked(dir: &Path) -> bool {
    let holder = |file| fcntl_getlk(file, &Flock::from(FlockType::WriteLock)).ok()?;
    (std::fs::File::open(dir.join(LOCK_FILE)).ok()).is_some_and(|file| holder(file).is_some())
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
        if let Some((source, stream)) = StreamCursor::parse(name, value) {
            let (owner, end) = (
                format!("source {source}"),
                stream.held.unwrap_or(stream.mark),
            );
            let file = FileCursor::parse(&end);
            if file.as_ref().is_some_and(|file| !file.is_followed()) {
                return None;
            }
            let path = file.map(|file| file.mark.path);
            let text = match &path {
                Some(path) => format!("has read {path:?} up to {}", end.offset),
                None => format!("has read a stream up to {}", end.offset),
            };
            return Some(cursor(owner, path.as_deref(), Some(end.offset), text));
        }
        let (owner, rest) = match name.splitn(3, '/').collect::<Vec<_>>()[..] {
            // It serves only the run that wrote it.
            ["source", _] => return None,
            // It only keeps the names of files in order.
            ["sink", _, "number"] => return None,
            // It belongs to a file, which is listed.
            ["sink", _, rest] if rest.starts_with("claim") => return None,
            ["agent", _] => return None,
            _ if name.starts_with(import::CURSOR_PREFIX) => return None,
            [kind @ ("source" | "sink"), owner, rest] => (format!("{kind} {owner}"), rest),
            _ => ("a program".into(), name),
        };
        if let Some((path, len)) =
            deliver::unfinished_file(value).filter(|_| rest.starts_with("file"))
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
