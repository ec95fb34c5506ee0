//! Cutting files back to their last commits, and finishing them.
//!
//! | A cursor's file | Outcome |
//! |---|---|
//! | may be [another agent's](ownership) | left, with a warning |
//! | is missing, or is another file now | left; a warning if it was in use |
//! | is no longer than its commit | finished |
//! | is longer, but within its [claim](super::claims) | cut, and finished |
//! | is longer than its claim, or the channel has lost events | finished with a warning, less a torn block |
//!
//! A file that would end up empty is removed.

use std::fmt;

use super::cursor::{self, FileCursor};
use super::ownership::{self, Owner};
use super::shared::{OwnFile, Shared};
use super::{output, refusals, tail};
use crate::channel;
use crate::component::{self, ErrorKind};
use crate::wording::counted;

/// Files that could not be finished.
#[derive(Default)]
pub(crate) struct Unfinished {
    pub ids: Vec<u64>,
    pub cause: Option<component::Error>,
}

/// Files to cut and finish. No step that writes them may be under way.
pub(crate) struct Recovery {
    files: Vec<File>,
    /// Whether their uncommitted bytes may be the only copy of some events.
    has_damage: bool,
}

struct File {
    cursor: FileCursor,
    owner: Owner,
    is_finished: bool,
}

impl Recovery {
    /// Of all the sink's files. The sink must hold no events.
    pub fn of_all(shared: &Shared) -> anyhow::Result<Self> {
        let stored = cursor::stored(shared.cursor_channel(), &shared.context.name)?;
        let (mut cursors, mut unusable) = (Vec::new(), stored.stray_claims);
        for (name, cursor) in stored.files {
            match cursor {
                Some(cursor) if cursor.store == shared.setup.store.address() => {
                    cursors.push(cursor);
                    continue;
                }
                Some(cursor) => {
                    let store = Some(&*cursor.store).filter(|it| !it.is_empty());
                    let (path, store) = (cursor.path(), store.unwrap_or("this machine"));
                    let problem = format_args!(
                        "{path:?} on {store} stays unfinished, since the sink now writes elsewhere"
                    );
                    warn(shared, problem);
                    unusable.push(cursor::claim_name(&shared.context.name, cursor.id));
                }
                None => warn(shared, format_args!("its cursor is of an unknown format")),
            }
            unusable.push(name);
        }
        shared.commit(unusable.into_iter().map(|name| (name, None)))?;
        let is_from_crash = |it: &FileCursor| !shared.own_files.lock().contains_key(&it.id);
        if (cursors.iter()).any(|it| it.claim > it.len && is_from_crash(it)) {
            look_for_damage(shared)?;
        }
        Ok(Self::new(shared, cursors))
    }

    /// Of the files with these ids.
    pub fn of_some(shared: &Shared, ids: &[u64]) -> anyhow::Result<Self> {
        let stored = cursor::stored(shared.cursor_channel(), &shared.context.name)?;
        let cursors = stored.files.into_iter().filter_map(|(_, cursor)| cursor);
        let cursors = cursors.filter(|it| ids.contains(&it.id));
        Ok(Self::new(shared, cursors.collect()))
    }

    fn new(shared: &Shared, cursors: Vec<FileCursor>) -> Self {
        let file = |cursor| File {
            cursor,
            owner: Owner::Same,
            is_finished: false,
        };
        Self {
            files: cursors.into_iter().map(file).collect(),
            has_damage: shared.has_new_damage(),
        }
    }

    /// Finishes the files that it can, and removes their cursors.
    pub fn run(mut self, shared: &Shared) -> anyhow::Result<Unfinished> {
        let mut attempts: Vec<_> = self.files.iter_mut().map(|file| (file, None)).collect();
        let outage = shared.pool.for_each(&mut attempts, |(file, failure)| {
            match file.finish(shared, self.has_damage) {
                Ok(()) => file.is_finished = true,
                // A crash came before the store could refuse the path.
                Err(error) if file.cursor.len == 0 && is_bad_path(&error) => {
                    file.is_finished = true
                }
                // It would take as long with each of the others.
                Err(error) if is_outage(&error) => {
                    return Err(error);
                }
                Err(error) => *failure = Some(error),
            }
            Ok(())
        });
        let error = attempts.into_iter().find_map(|it| it.1).or(outage.err());

        let (finished, left): (Vec<_>, Vec<_>) = self.files.iter().partition(|it| it.is_finished);
        // This includes missing files, which an earlier recovery may have removed but not durably.
        let own = finished
            .iter()
            .filter(|it| !matches!(it.owner, Owner::Other(_)));
        if !fail_point!("pipeline/sync-output-removal") {
            shared.sync_names(own.map(|file| &file.cursor), false)?;
        }
        let ids = |files: Vec<&File>| Vec::from_iter(files.iter().map(|it| it.cursor.id));
        shared.remove_cursors(&ids(finished), true)?;
        let ids = ids(left);
        let Some(error) = error else {
            return Ok(Unfinished::default());
        };
        // The next file would get the same cursor.
        if shared.is_serial() && ids.contains(&0) {
            let remedy = "cannot check an unfinished file (if it is beyond repair, move it away)";
            return Err(error.context(remedy));
        }
        output::postpone(shared, &error);
        let cause = Some((&error).into());
        Ok(Unfinished { ids, cause })
    }
}

fn is_bad_path(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(refusals::is_bad_path)
}

fn is_outage(error: &anyhow::Error) -> bool {
    use ErrorKind::{Timeout, UnknownHost, Unreachable};
    matches!(ErrorKind::of(error), Timeout | UnknownHost | Unreachable)
}

/// Reads as many events as could have been under way, since a channel finds damage only as it reads.
fn look_for_damage(shared: &Shared) -> channel::Result<()> {
    let channel = &shared.context.channel;
    if !channel.commits_cursors() {
        return Ok(());
    }
    let (chain, mut takes, mut bytes) = (channel.chain()?, Vec::new(), 0);
    while bytes < 3 * shared.largest_step_bytes() {
        let mut take = chain.take();
        let events = take.take(usize::MAX)?;
        takes.push(take);
        if events.is_empty() {
            break;
        }
        bytes += events.size() + events.len();
    }
    Ok(())
}

fn own_file(shared: &Shared, cursor: &FileCursor) -> Option<OwnFile> {
    let own = shared.own_files.lock().get(&cursor.id).copied();
    own.filter(|it| it.identity == cursor.identity)
}

fn claim_of(shared: &Shared, cursor: &FileCursor) -> u64 {
    match shared.stores_claims() {
        true => cursor.claim,
        false => own_file(shared, cursor).map_or(0, |it| it.len),
    }
}

impl File {
    fn finish(&mut self, shared: &Shared, has_damage: bool) -> anyhow::Result<()> {
        let (store, cursor, path) = (&shared.setup.store, &self.cursor, self.cursor.path());
        let is_own = own_file(shared, cursor).is_some();
        if !is_own {
            self.owner = ownership::owner(shared, cursor)?;
        }
        let found = match self.owner {
            Owner::Same | Owner::Successor => store.find(cursor, is_own)?,
            Owner::Nobody => return Ok(()),
            Owner::Other(reason) => {
                warn(
                    shared,
                    format_args!("{path:?} is left as it is, since {reason}"),
                );
                return Ok(());
            }
        };
        let Some(len) = found else {
            // With a name to get, it may well have got it just before a crash.
            if cursor.len > 0 && cursor.final_name.is_none() {
                warn(
                    shared,
                    format_args!("{path:?} was moved or replaced while in use"),
                );
            }
            return Ok(());
        };
        let doubt = self.doubt(shared, len, has_damage);
        let keep = match doubt {
            Some(_) => tail::readable_len(shared, cursor, len)?,
            None => len.min(cursor.len),
        };
        if keep <= cursor.len {
            // Once this has begun, the file no longer looks abandoned to a second attempt.
            let identity = cursor.identity;
            (shared.own_files.lock()).insert(cursor.id, OwnFile { identity, len });
        }
        if keep == 0 {
            return Ok(store.remove(path)?);
        }
        let wrapping = cursor.wrapping.filter(|_| !cursor.is_complete);
        store.cut(cursor, len, keep, wrapping.map_or(&[], |it| it.trailer()))?;
        shared.make_final(cursor)?;
        report(shared, cursor, len, keep, doubt);
        Ok(())
    }

    /// Why the bytes past the commit must stay, if they must.
    fn doubt(&self, shared: &Shared, len: u64, has_damage: bool) -> Option<&'static str> {
        // A claim proves something only if it was copied together with the events.
        let is_provable = self.owner == Owner::Same || shared.separate_cursor_channel().is_none();
        let is_claimed = is_provable && len <= claim_of(shared, &self.cursor);
        if len <= self.cursor.len {
            None
        } else if !is_claimed && !fail_point!("pipeline/cut-only-claimed-bytes") {
            Some("the channel has no record of writing them")
        } else {
            has_damage.then_some("the channel has lost events to damage")
        }
    }
}

fn report(shared: &Shared, cursor: &FileCursor, len: u64, keep: u64, doubt: Option<&str>) {
    let (sink, path, committed) = (&shared.context.name, cursor.path(), cursor.len);
    if len > keep {
        let bytes = counted(len - keep, "uncommitted byte", "uncommitted bytes");
        tracing::info!("sink {sink}: cut {bytes} off {path:?}");
    }
    if keep < committed {
        let (has, written) = (
            counted(keep, "byte", "bytes"),
            counted(committed, "was", "were"),
        );
        tracing::warn!("sink {sink}: {path:?} has {has}, but {written} written to it");
    } else if let Some(reason) = doubt.filter(|_| keep > committed) {
        let extra = counted(keep - committed, "byte", "bytes");
        let problem =
            format_args!("{path:?} keeps {extra} past its commit at {committed}, since {reason}");
        warn(shared, problem);
    }
}

fn warn(shared: &Shared, problem: fmt::Arguments<'_>) {
    let sink = &shared.context.name;
    tracing::warn!("sink {sink}: {problem}; its last events may be written again in the next file");
}
