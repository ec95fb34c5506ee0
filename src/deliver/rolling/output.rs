//! Writing and finishing files. Each call serves all the files of a step at once.

use std::collections::hash_map::{Entry, HashMap};

use anyhow::ensure;

use super::batch::{Chunk, WriteBatch};
use super::create;
use super::cursor::{self, FileCursor};
use super::recovery::Unfinished;
use super::shared::Shared;
use super::store::OpenFile;
use crate::component::ErrorKind;
use crate::component::metrics::OpenLink;
use crate::deliver::dead_letters;
use crate::disk;

pub(crate) struct OutputFile {
    /// `None` once it is closed, or if that failed.
    file: Option<Box<dyn OpenFile>>,
    is_closed: bool,
    /// Its length is that which is synced.
    cursor: FileCursor,
    _counted: OpenLink,
}

/// The open files, by their ids.
pub(crate) type OutputFiles = HashMap<u64, OutputFile>;

/// What a step has made durable.
pub(crate) struct Written {
    /// The cursors that must commit with its takes.
    pub cursors: Vec<(String, Vec<u8>)>,
    /// The files to finish once that commit is durable.
    pub ended: Vec<OutputFile>,
}

/// Writes a batch that has been claimed.
pub(crate) fn write(
    shared: &Shared,
    files: &mut OutputFiles,
    batch: &mut WriteBatch,
) -> anyhow::Result<Written> {
    for chunk in batch.chunks.iter_mut().filter(|it| it.needs_file()) {
        let _waiting = shared.waiting_on_store();
        if let Entry::Occupied(output) = files.entry(chunk.file)
            && let Some(file) = &output.get().file
            && file.was_disturbed(&output.get().cursor)?
        {
            abandon(shared, output.remove())?;
        }
        if !files.contains_key(&chunk.file) {
            chunk.add_header()?;
        }
    }
    let count_failure = |_: &anyhow::Error| shared.files.failed.add(1);
    create::missing_files(shared, files, &mut batch.chunks).inspect_err(count_failure)?;
    batch.set_refused_events_aside();

    let chunks = batch.chunks.iter_mut();
    let mut writes: Vec<_> = chunks
        .filter_map(|chunk| Some((files.remove(&chunk.file)?, chunk)))
        .collect();
    let appended = shared.call_store(&mut writes, |(file, chunk)| file.append(shared, chunk));
    appended.inspect_err(count_failure)?;

    // Until the cursors commit, all of the above can be undone.
    if !batch.dead_letters.is_empty() {
        let limit = dead_letters::limit(&shared.context.dead_letters)?;
        let mut transactions = batch.dead_letters.chunks_mut(limit);
        transactions.try_for_each(|letters| dead_letters::send(&shared.context, letters))?;
    }
    let grown = writes.iter().filter(|it| !it.1.records.buffer.is_empty());
    let grown = grown.map(|(file, _)| &file.cursor);
    let cursors = if shared.separate_cursor_channel().is_some() {
        shared.save_cursors(grown)?;
        Vec::new()
    } else {
        let sink = &shared.context.name;
        let named = |it: &FileCursor| (cursor::file_name(sink, it.id), it.encode());
        grown.map(named).collect()
    };
    let mut ended = Vec::new();
    for (file, chunk) in writes {
        chunk.file_len = file.cursor.len;
        match chunk.ends_file {
            true => ended.push(file),
            false => drop(files.insert(chunk.file, file)),
        }
    }
    Ok(Written { cursors, ended })
}

/// Finishes a file that someone else has changed, as far as it is still the sink's. The file that
/// follows it gets its id and its claim.
fn abandon(shared: &Shared, output: OutputFile) -> anyhow::Result<()> {
    let cursor = &output.cursor;
    let (sink, path) = (&shared.context.name, cursor.path());
    tracing::info!("sink {sink}: {path:?} was moved or changed, so a new file follows it");
    // This waits for the commits under way.
    let committed = (shared.cursor_channel()).cursor(&cursor::file_name(sink, cursor.id))?;
    ensure!(committed == Some(cursor.encode()), "a commit has failed");
    if shared.setup.store.find(cursor, true)?.is_some() {
        shared.make_final(cursor)?;
        shared.sync_names([cursor].into_iter(), false)?;
    } else if let (Some(mut file), Some(wrapping)) = (output.file, cursor.wrapping) {
        // Wherever it is now, it must be readable. If it was deleted, this may fail.
        let _ = file.append(cursor, wrapping.trailer());
    }
    Ok(shared.remove_cursors(&[cursor.id], false)?)
}

impl OutputFile {
    pub fn new(shared: &Shared, file: Box<dyn OpenFile>, cursor: FileCursor) -> Self {
        Self {
            file: Some(file),
            is_closed: false,
            cursor,
            _counted: shared.files.open(),
        }
    }

    fn append(&mut self, shared: &Shared, chunk: &mut Chunk) -> anyhow::Result<()> {
        let bytes = chunk.records.buffer.aligned_for(self.cursor.len);
        if let Some(file) = self.file.as_mut().filter(|_| !bytes.is_empty()) {
            let len = self.cursor.len + bytes.len() as u64;
            if let Some(own) = shared.own_files.lock().get_mut(&self.cursor.id) {
                own.len = len;
            }
            file.append(&self.cursor, bytes)?;
            (self.cursor.len, self.cursor.is_complete) = (len, chunk.ends_file);
        }
        // All is synced, so a failure here need not keep the step from committing.
        if let Some(file) = self.file.take_if(|_| chunk.ends_file) {
            let closed = file.close(self.cursor.path());
            self.is_closed = closed.map_err(|it| postpone(shared, &it.into())).is_ok();
        }
        Ok(())
    }
}

/// Finishes files, all of whose commits are durable. Gives those for which that failed, which are
/// left to recovery.
pub(crate) fn finish(shared: &Shared, mut ended: Vec<OutputFile>) -> anyhow::Result<Unfinished> {
    shared.call_store(&mut ended, |file| {
        let rename = || shared.make_final(&file.cursor);
        file.is_closed = file.is_closed && rename().map_err(|it| postpone(shared, &it)).is_ok();
        Ok(())
    })?;
    let (finished, left): (Vec<_>, Vec<_>) = ended.iter().partition(|file| file.is_closed);
    let renamed = finished.iter().map(|file| &file.cursor);
    shared.sync_names(renamed.filter(|it| it.final_name.is_some()), false)?;
    let ids = |files: Vec<&OutputFile>| Vec::from_iter(files.iter().map(|it| it.cursor.id));
    shared.remove_cursors(&ids(finished), true)?;
    Ok(Unfinished {
        ids: ids(left),
        cause: None,
    })
}

pub(crate) fn postpone(shared: &Shared, error: &anyhow::Error) {
    shared.files.failed.add(1);
    let (sink, remedy) = (&shared.context.name, ErrorKind::of(error).remedy());
    if error.downcast_ref().is_some_and(disk::Error::is_not_found) {
        tracing::warn!("sink {sink}: {error:#}; it was moved or deleted while in use");
    } else {
        tracing::warn!(remedy, topic = %sink, "sink {sink}: {error:#}; the file will be finished later");
    }
}
