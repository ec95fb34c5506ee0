//! Cutting files back to their last commits, and finishing them.
//!
//! | A cursor's file | Outcome |
//! |---|---|
//! | may be [another agent's](ownership) | left, with a warning |
//! | is missing, or is another file now | left; a warning if it was in use |
//! | was being created, and is empty | removed |
//! | is no longer than its commit | finished |
//! | has more, which matches events in the channel or which an error gave back | cut, and finished |
//! | has more, and the cursor is from the sink's [own ledger](Site::own_ledger) | the same |
//! | has more that is none of these | finished with a warning, less a torn block |
//!
//! A file that would end up empty is removed.

use std::{fmt, io};

use super::cursor::{self, FileCursor};
use super::ownership::{self, Owner};
use super::site::Written;
use super::tail::{self, Tail};
use super::{Site, jobs, output};
use crate::channel;
use crate::wording::counted;

/// A file to settle.
struct Case {
    cursor: FileCursor,
    owner: Owner,
    /// Its length, if it is there and the sink's.
    len: Option<u64>,
    /// What it has past its commit, unless that is known to be of no worth.
    tail: Option<Tail>,
    is_settled: bool,
}

/// Settles the files that the sink's cursors name, or `only` those, and removes their cursors. No
/// step that writes them may be under way.
///
/// It gives the cursors that are left, if later events may be delivered in the meantime.
pub(crate) fn run(site: &Site, only: Option<&[String]>) -> anyhow::Result<Vec<String>> {
    let mut cases = cases(site, only)?;
    note_void_tails(site, &mut cases)?;
    let mut errors = attempt(site, cases.iter_mut(), examine);
    tail::judge(site, cases.iter_mut().filter_map(|case| case.tail.as_mut()))?;
    errors.extend(attempt(
        site,
        cases.iter_mut().filter(|it| it.is_settled),
        settle,
    ));

    let (settled, left): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.is_settled);
    // This includes missing files, which an earlier recovery may have removed but not durably.
    let own = settled
        .iter()
        .filter(|it| !matches!(it.owner, Owner::Other(_)));
    site.sync_names(own.map(|case| &case.cursor), false)?;
    site.forget(settled.iter().map(|case| &case.cursor))?;
    if let Some(error) = errors.into_iter().next() {
        // Once their events are delivered, unknown bytes could no longer be matched.
        let is_known = |case: &&Case| {
            let FileCursor { id, void_until, .. } = case.cursor;
            void_until > 0 || site.written.lock().contains_key(&id)
        };
        if site.is_serial() || site.own_ledger().is_none() && !left.iter().all(is_known) {
            // The store may be down, and never have made the file.
            if !site.is_serial() && left.iter().all(|case| case.cursor.len == 0) {
                return Err(error);
            }
            return Err(error.context(
                "cannot check an unfinished file (if it is beyond repair, move it away)",
            ));
        }
        output::postpone(site, &error);
    }
    Ok(left
        .iter()
        .map(|it| it.cursor.name(&site.context))
        .collect())
}

fn cases(site: &Site, only: Option<&[String]>) -> anyhow::Result<Vec<Case>> {
    let prefix = cursor::prefix(&site.context);
    let cursors = site.ledger().chain()?.cursors(&prefix)?;
    let is_wanted = |name: &str| match only {
        Some(names) => names.iter().any(|wanted| wanted == name),
        None => name == prefix || name.rsplit_once('/').is_some_and(|it| it.0 == prefix),
    };
    let (mut cases, mut unusable) = (Vec::new(), Vec::new());
    for (name, value) in cursors.iter().filter(|(name, _)| is_wanted(name)) {
        match FileCursor::decode(value) {
            Some(cursor) if cursor.store == site.setup.store.address() => {
                cases.push(Case {
                    cursor,
                    owner: Owner::Same,
                    len: None,
                    tail: None,
                    is_settled: false,
                });
                continue;
            }
            Some(FileCursor { path, store, .. }) => {
                let store = Some(&*store).filter(|it| !it.is_empty());
                let store = store.unwrap_or("this machine");
                warn(
                    site,
                    format_args!(
                        "{path:?} on {store} stays unfinished, since the sink now writes elsewhere"
                    ),
                );
            }
            None => warn(site, format_args!("its cursor is of an unknown format")),
        }
        unusable.push((name.to_owned(), None));
    }
    site.commit(unusable.into_iter())?;
    Ok(cases)
}

/// Records how much this run wrote past each commit. While the store is down, other files or sinks
/// may get those events, and then a later run could no longer match them.
fn note_void_tails(site: &Site, cases: &mut [Case]) -> channel::Result<()> {
    if site.is_serial() || site.own_ledger().is_some() {
        return Ok(());
    }
    let mut changed = Vec::new();
    for Case { cursor, .. } in cases {
        let written = site.written.lock().get(&cursor.id).copied();
        if let Some(own) = written.filter(|own| own.covers(&as_written(site, cursor, own.len)))
            && own.len > cursor.len.max(cursor.void_until)
        {
            cursor.void_until = own.len;
            changed.push(&*cursor);
        }
    }
    site.remember(changed.into_iter())
}

/// Runs `action` on each case, and notes in it whether that worked.
fn attempt<'a>(
    site: &Site,
    cases: impl Iterator<Item = &'a mut Case>,
    action: fn(&Site, &mut Case) -> anyhow::Result<()>,
) -> Vec<anyhow::Error> {
    let mut attempts: Vec<_> = cases.map(|case| (case, None)).collect();
    attempts.iter_mut().for_each(|it| it.0.is_settled = false);
    let outage = jobs::for_each(&mut attempts, site.threads(), |(case, failure)| {
        match action(site, case) {
            Ok(()) => case.is_settled = true,
            // It would take as long with each of the others.
            Err(error) if output::kind_of(&error) == Some(io::ErrorKind::TimedOut) => {
                return Err(error);
            }
            Err(error) => *failure = Some(error),
        }
        Ok(())
    });
    let failures = attempts.into_iter().filter_map(|(_, failure)| failure);
    failures.chain(outage.err()).collect()
}

fn examine(site: &Site, case: &mut Case) -> anyhow::Result<()> {
    let cursor = &case.cursor;
    let written = site.written.lock().get(&cursor.id).copied();
    if !written.is_some_and(|own| own.covers(&as_written(site, cursor, 0))) {
        case.owner = ownership::owner(site, cursor)?;
    }
    if let Owner::Nobody | Owner::Other(_) = case.owner {
        return Ok(());
    }
    case.len = site.setup.store.find(cursor, written.is_some())?;
    if let Some(len) = case
        .len
        .filter(|&len| len > cursor.len.max(cursor.void_until))
    {
        let is_own = written.is_some_and(|own| own.covers(&as_written(site, cursor, len)));
        // A ledger that was restored may be behind what has left the channel.
        if !is_own && (site.own_ledger().is_none() || case.owner == Owner::Successor) {
            case.tail = Some(Tail::read(site, cursor, len)?);
        }
    }
    Ok(())
}

fn as_written(site: &Site, cursor: &FileCursor, len: u64) -> Written {
    Written {
        identity: cursor.identity,
        len,
        losses: site.losses(),
    }
}

fn settle(site: &Site, case: &mut Case) -> anyhow::Result<()> {
    let (store, cursor, path) = (&site.setup.store, &case.cursor, case.cursor.path());
    let Some(len) = case.len else {
        if let Owner::Other(reason) = case.owner {
            warn(
                site,
                format_args!("{path:?} is left as it is, since {reason}"),
            );
        // With a name to get, it may well have got it just before a crash.
        } else if case.owner != Owner::Nobody && cursor.len > 0 && cursor.final_name.is_none() {
            warn(
                site,
                format_args!("{path:?} was moved or replaced while in use"),
            );
        }
        return Ok(());
    };
    let keep = case
        .tail
        .as_ref()
        .map_or(len.min(cursor.len), |it| it.len_to_keep);
    if keep <= cursor.len {
        let judged = as_written(site, cursor, len);
        site.written.lock().insert(cursor.id, judged);
    }
    if keep == 0 {
        return Ok(store.remove(path)?);
    }
    let wrapping = cursor.wrapping.filter(|_| !cursor.is_complete);
    store.cut(cursor, len, keep, wrapping.map_or(&[], |it| it.trailer()))?;
    site.make_final(cursor)?;

    let (sink, committed) = (&site.context.name, cursor.len);
    if len > keep {
        tracing::info!(
            "sink {sink}: cut {} off {path:?}",
            counted(len - keep, "uncommitted byte", "uncommitted bytes")
        );
    }
    if keep < committed {
        tracing::warn!(
            "sink {sink}: {path:?} has {}, but {} written to it",
            counted(keep, "byte", "bytes"),
            counted(committed, "was", "were")
        );
    } else if keep > committed {
        let extra = counted(keep - committed, "byte", "bytes");
        let problem = format_args!(
            "{path:?} keeps {extra} from offset {committed} with no commit, and no match in the \
             channel's events"
        );
        warn(site, problem);
    }
    Ok(())
}

fn warn(site: &Site, problem: fmt::Arguments<'_>) {
    let sink = &site.context.name;
    tracing::warn!("sink {sink}: {problem}; its last events may be written again in the next file");
}
