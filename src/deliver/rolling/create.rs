//! Creating a step's new files, so that recovery would find each of them.

use anyhow::ensure;

use super::batch::Chunk;
use super::cursor::{FileCursor, Head};
use super::output::{OutputFile, OutputFiles};
use super::ownership::Origin;
use super::refusals::{self, Refusals};
use super::shared::{OwnFile, Shared};
use super::store::OpenFile;
use crate::disk;

/// How many names are tried for one file.
const NAMES: u32 = 10_000;
/// Uploads of more than this may take long on a sound store, so they are not taken for a hang.
const QUICK_UPLOAD_BYTES: usize = 4 << 20;

enum Progress {
    NeedsName,
    /// Its name is thought to be free.
    Named,
    /// The store may have created it without saying so.
    InDoubt,
    Refused(disk::Error),
    Created(Box<dyn OpenFile>),
}

struct NewFile<'a> {
    chunk: &'a mut Chunk,
    cursor: FileCursor,
    progress: Progress,
}

/// Creates the files that the chunks lack, or gives a chunk its `refusal`.
pub(crate) fn missing_files(
    shared: &Shared,
    files: &mut OutputFiles,
    chunks: &mut [Chunk],
) -> anyhow::Result<()> {
    let is_new = |chunk: &&mut Chunk| chunk.needs_file() && !files.contains_key(&chunk.file);
    let chunks = chunks.iter_mut().filter(is_new);
    let mut waiting: Vec<_> = chunks.map(|it| NewFile::new(shared, it)).collect();
    let mut done = Vec::new();
    for attempt in 0.. {
        if waiting.is_empty() {
            break;
        }
        ensure!(attempt < NAMES, "every name for a new file is taken");
        choose_names(shared, &mut waiting, attempt)?;
        done.extend(waiting.extract_if(.., |it| it.refusal().is_some()));
        if !waiting.is_empty() && waiting.iter().all(NewFile::has_name) {
            create(shared, &mut waiting)?;
            done.extend(waiting.extract_if(.., |it| !matches!(it.progress, Progress::NeedsName)));
        }
    }
    let refused = done
        .iter()
        .filter_map(|it| Some((&it.chunk.bucket, it.refusal()?)));
    let created = done.iter().filter(|it| it.refusal().is_none());
    Refusals::judge(shared, refused, created.clone().map(|it| &it.chunk.bucket))?;

    let cursors = created.map(|it| &it.cursor);
    shared.sync_names(cursors.clone(), true)?;
    if !fail_point!("pipeline/commit-output-identity") {
        shared.save_cursors(cursors.filter(|it| it.identity.is_some()))?;
    }
    for new in done {
        if let Progress::Created(file) = new.progress {
            files.insert(new.cursor.id, OutputFile::new(shared, file, new.cursor));
        } else if let Progress::Refused(error) = new.progress {
            shared.files.failed.add(1);
            new.chunk.refusal = Some(error.to_string());
        }
    }
    Ok(())
}

fn choose_names(shared: &Shared, files: &mut [NewFile<'_>], attempt: u32) -> anyhow::Result<()> {
    // Those after a name that was taken get new ones too, so that the names stay in order.
    for new in files.iter_mut().skip_while(|it| it.has_name()) {
        let (path, final_name) = (shared.setup.names.lock())(&new.chunk.bucket, attempt);
        (new.cursor.path, new.cursor.final_name) = (path.into(), final_name);
    }
    shared.call_store(files, |new| {
        let final_paths = new.cursor.final_paths();
        let final_path = final_paths.as_ref().map(|[first, _]| &**first);
        new.progress = match shared.setup.store.prepare(new.cursor.path(), final_path) {
            Ok(true) => Progress::Named,
            Ok(false) => Progress::NeedsName,
            Err(error) if refusals::is_refusal(&error) => Progress::Refused(error),
            Err(error) => return Err(error.into()),
        };
        Ok(())
    })
}

fn create(shared: &Shared, files: &mut [NewFile<'_>]) -> anyhow::Result<()> {
    // The names go first, so that a crash straight after the creation leaves no litter.
    if !fail_point!("pipeline/commit-output-name") {
        shared.save_names(files.iter().map(|it| &it.cursor))?;
    }
    let bytes: usize = files.iter().map(|it| it.chunk.records.buffer.len()).sum();
    let result = match shared.setup.store.takes_whole_files() && bytes > QUICK_UPLOAD_BYTES {
        true => shared.pool.for_each(files, |new| new.create(shared)),
        false => shared.call_store(files, |new| new.create(shared)),
    };
    // Recovery must not look at names that are others', or wait for a place that is forbidden.
    let may_exist = |it: &&NewFile| matches!(it.progress, Progress::Created(_) | Progress::InDoubt);
    let absent = files.iter().filter(|it| !may_exist(it));
    let ids: Vec<_> = absent.map(|it| it.cursor.id).collect();
    let removed = shared.remove_cursors(&ids, false);
    result?;
    Ok(removed?)
}

impl<'a> NewFile<'a> {
    fn new(shared: &Shared, chunk: &'a mut Chunk) -> Self {
        let content = chunk.records.buffer.bytes();
        let cursor = FileCursor {
            id: chunk.file,
            store: shared.setup.store.address().into(),
            head: Head::of(content),
            framing: chunk.layout.framing.clone(),
            wrapping: chunk.layout.wrapping,
            claim: if shared.stores_claims() {
                content.len() as u64
            } else {
                0
            },
            origin: Origin::of(shared),
            ..FileCursor::default()
        };
        Self {
            chunk,
            cursor,
            progress: Progress::NeedsName,
        }
    }

    fn has_name(&self) -> bool {
        matches!(self.progress, Progress::Named)
    }

    fn refusal(&self) -> Option<&disk::Error> {
        match &self.progress {
            Progress::Refused(error) => Some(error),
            _ => None,
        }
    }

    fn create(&mut self, shared: &Shared) -> anyhow::Result<()> {
        let (store, content) = (&shared.setup.store, self.chunk.records.buffer.bytes());
        let note_as_own = |cursor: &FileCursor| {
            let (identity, len) = (cursor.identity, content.len() as u64);
            (shared.own_files.lock()).insert(cursor.id, OwnFile { identity, len });
        };
        self.progress = Progress::InDoubt;
        self.progress = match store.create(&self.cursor, content) {
            Ok(Some(file)) => {
                self.cursor.identity = file.identity();
                note_as_own(&self.cursor);
                Progress::Created(file)
            }
            Ok(None) => Progress::NeedsName,
            Err(error) if refusals::is_refusal(&error) => Progress::Refused(error),
            Err(error) => {
                // A whole file carries the cursor's id, so it cannot be taken for another's.
                if store.takes_whole_files() {
                    note_as_own(&self.cursor);
                }
                return Err(error.into());
            }
        };
        Ok(())
    }
}
