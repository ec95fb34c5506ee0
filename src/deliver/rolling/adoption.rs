//! Taking over the unfinished files of sinks that were renamed or removed.
//!
//! A cursor has all that it takes to finish its file, so any sink on the same store can.

use super::cursor::{self, FileCursor};
use super::ownership;
use super::shared::Shared;
use crate::channel;

/// Moves the cursors of sinks that the agent no longer has to this one.
pub(crate) fn adopt(shared: &Shared) -> channel::Result<()> {
    let (context, channel) = (&shared.context, shared.cursor_channel());
    let Some(sinks) = &context.agent_sinks else {
        return Ok(());
    };
    let find_gone = |names: &[String]| -> channel::Result<_> {
        let mut gone = cursor::sinks_with_files(channel)?;
        gone.retain(|name| *name != context.name && !names.contains(name));
        Ok(gone)
    };
    // A channel that is slow to answer must not keep others from the lock.
    let names = sinks.lock().clone();
    if find_gone(&names)?.is_empty() {
        return Ok(());
    }
    // Elsewhere than in its own directory, a sink finishes no file for a channel that has moved.
    let can_finish = |it: &FileCursor| {
        it.store == shared.setup.store.address()
            && (it.path().starts_with(&shared.setup.root) || ownership::is_unmoved(shared, it))
    };
    // While this is held, no other sink adopts the files, and their own does not come back.
    let (names, mut changes) = (sinks.lock(), Vec::new());
    for sink in &find_gone(&names)? {
        for (name, cursor) in cursor::stored(channel, sink)?.files {
            let Some(mut cursor) = cursor.filter(can_finish) else {
                continue;
            };
            changes.extend([(name, None), (cursor::claim_name(sink, cursor.id), None)]);
            if cursor.id == 0 {
                cursor.id = cursor::new_id(&*context.disk);
            }
            let name = cursor::file_name(&context.name, cursor.id);
            changes.push((name, Some(cursor.encode())));
        }
    }
    shared.commit(changes.into_iter())
}
