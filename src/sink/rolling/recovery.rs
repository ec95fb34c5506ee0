//! Cutting a file back to its last commit.
//!
//! | The cursor's file | Outcome |
//! |---|---|
//! | is missing, or is another file now | left; a warning if it was in use |
//! | was being created, and is empty | removed |
//! | is no longer than its commit | left |
//! | has more, which matches events in the channel or which this run wrote | cut |
//! | has more that is neither | left with a warning, less a container's torn block |
//!
//! A file that would end up empty is removed.

use std::path::Path;
use std::{fmt, io};

use anyhow::Context as _;

use super::cursor::{self, FileCursor, Identity};
use super::tail;
use crate::channel::record;
use crate::codec::serializer::Serializer;
use crate::disk::{self, Context as _, Kind, Open};
use crate::sink::Context;

/// A file whose bytes are known to be the sink's own, up to `len`.
///
/// Their events went back to the channel in this run, where another sink may have taken them
/// before they can be matched.
pub(super) struct Written {
    identity: Identity,
    pub len: u64,
    /// If the channel has lost events since, the file may hold their only copy.
    damaged_events: u64,
}

impl Written {
    pub fn new(context: &Context, identity: Identity, len: u64) -> Self {
        Self {
            identity,
            len,
            damaged_events: context.channel.stats().damaged_events,
        }
    }

    fn covers(&self, found: &Self) -> bool {
        (self.identity, self.damaged_events) == (found.identity, found.damaged_events)
            && found.len <= self.len
    }
}

/// Settles the file that the sink's cursor names, and removes the cursor.
pub(super) fn run(
    context: &Context,
    serializer: &mut Serializer,
    written: &mut Option<Written>,
) -> anyhow::Result<()> {
    if let Some(value) = context.channel.cursor(&cursor::name(context))? {
        match record::deserialize(&value) {
            Some(cursor) => settle(context, &cursor, serializer, written)
                .context("cannot check the last file (if it is beyond repair, move it away)")?,
            None => warn(context, format_args!("its cursor is of an unknown format")),
        }
        cursor::commit(context, None)?;
    }
    *written = None;
    Ok(())
}

fn settle(
    context: &Context,
    cursor: &FileCursor,
    serializer: &mut Serializer,
    written: &mut Option<Written>,
) -> anyhow::Result<()> {
    let (disk, path) = (&context.disk, cursor.path());
    let found = disk::if_present(disk.metadata(path)).doing("examine", path)?;
    let is_ours = |found: &disk::Metadata| match cursor.identity {
        Some(identity) => identity == Identity::of(found),
        None => found.kind == Kind::File && found.len == 0,
    };
    let Some(found) = found.filter(is_ours) else {
        if cursor.len > 0 {
            warn(
                context,
                format_args!("{path:?} was moved or replaced while in use"),
            );
        }
        // An earlier recovery may have removed the file and failed to make that durable.
        return Ok(sync_dir_of(context, path)?);
    };
    let mut keep = found.len;
    if found.len > cursor.len {
        keep = tail::len_to_keep(context, cursor, found.len, serializer)?;
        let seen = Written::new(context, Identity::of(&found), found.len);
        if keep == cursor.len || written.as_ref().is_some_and(|own| own.covers(&seen)) {
            (keep, *written) = (cursor.len, Some(seen));
        }
    }
    cut(context, path, found.len, keep)?;
    if keep > cursor.len {
        let (extra, len) = (keep - cursor.len, cursor.len);
        let problem = format_args!(
            "{path:?} keeps {extra} bytes from offset {len} that have no commit, and do not \
             match the channel's events"
        );
        warn(context, problem);
    }
    Ok(())
}

/// Makes the file's first `keep` bytes all that it has, durably. It syncs even if there is nothing
/// to cut, because an earlier recovery may have failed to.
fn cut(context: &Context, path: &Path, len: u64, keep: u64) -> Result<(), disk::Error> {
    if keep == 0 {
        context.disk.remove(path).doing("remove", path)?;
        return sync_dir_of(context, path);
    }
    let mut file = match context.disk.open(path, Open::Write) {
        // Someone made a complete file read-only.
        Err(error) if len == keep && error.kind() == io::ErrorKind::PermissionDenied => {
            return Ok(());
        }
        file => file.doing("open", path)?,
    };
    file.set_len(keep).doing("cut back", path)?;
    file.sync().doing("sync", path)?;
    if len > keep {
        let (sink, extra) = (&context.name, len - keep);
        tracing::info!("sink {sink}: cut {extra} uncommitted bytes off {path:?}");
    }
    Ok(())
}

fn sync_dir_of(context: &Context, path: &Path) -> Result<(), disk::Error> {
    let dir = disk::parent_of(path);
    disk::if_present(context.disk.sync_dir(dir))
        .doing("sync", dir)
        .map(drop)
}

fn warn(context: &Context, problem: fmt::Arguments<'_>) {
    let sink = &context.name;
    tracing::warn!("sink {sink}: {problem}; its last events may be written again in the next file");
}
