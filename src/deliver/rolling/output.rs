//! Creating, writing and finishing files. Each call serves all the files of a step at once.

use std::collections::hash_map::{Entry, HashMap};
use std::io;

use anyhow::ensure;

use super::Site;
use super::cursor::{FileCursor, Head};
use super::jobs;
use super::ownership::Origin;
use super::part::{Load, Part, Serial};
use super::site::Written;
use super::store::OpenFile;
use crate::component::metrics::OpenLink;
use crate::deliver::dead_letters;
use crate::disk;

/// How many names are tried for one file.
const NAMES: u32 = 10_000;

pub(crate) struct Output {
    /// `None` once it is closed, or if that failed.
    file: Option<Box<dyn OpenFile>>,
    is_closed: bool,
    /// Its length is that which is synced.
    pub cursor: FileCursor,
    _counted: OpenLink,
}

/// The open files.
pub(crate) type Outputs = HashMap<Serial, Output>;

/// What a step has made durable.
pub(crate) struct Stored {
    /// The cursors that must commit with its takes.
    pub cursors: Vec<(String, Vec<u8>)>,
    /// The files to finish once that commit is durable.
    pub ended: Vec<Output>,
}

/// A file that is yet to be created.
struct Newcomer<'a> {
    part: &'a Part,
    cursor: FileCursor,
    /// Whether its name is thought to be free.
    has_name: bool,
    /// Whether the store may have created it without saying so.
    is_in_doubt: bool,
    file: Option<Box<dyn OpenFile>>,
}

pub(crate) fn write(site: &Site, outputs: &mut Outputs, load: &mut Load) -> anyhow::Result<Stored> {
    for part in load.parts.iter_mut().filter(|part| part.calls_for_file()) {
        if let Entry::Occupied(output) = outputs.entry(part.file)
            && let Some(file) = &output.get().file
            && file.was_disturbed(&output.get().cursor)?
        {
            leave(site, output.remove())?;
        }
        if !outputs.contains_key(&part.file) {
            part.add_header()?;
        }
    }
    create(site, outputs, &load.parts).inspect_err(|_| site.files.failed.add(1))?;

    let parts = load.parts.iter_mut();
    let mut writes: Vec<_> = parts
        .filter_map(|part| Some((outputs.remove(&part.file)?, part)))
        .collect();
    let appended = jobs::for_each(&mut writes, site.threads(), |(output, part)| {
        output.append(site, part)
    });
    appended.inspect_err(|_| site.files.failed.add(1))?;

    // Until the cursors commit, all of the above can be undone.
    dead_letters::send(&site.context, &mut load.dead_letters)?;
    site.dead_letters.add(load.dead_letters.len() as u64);
    let grown = writes
        .iter()
        .filter(|(_, part)| !part.records.buffer.is_empty());
    let grown = grown.map(|(output, _)| &output.cursor);
    let cursors = if site.own_ledger().is_some() {
        site.remember(grown)?;
        Vec::new()
    } else {
        let named = |cursor: &FileCursor| (cursor.name(&site.context), cursor.encode());
        grown.map(named).collect()
    };
    let mut ended = Vec::new();
    for (output, part) in writes {
        match part.ends_file {
            true => ended.push(output),
            false => drop(outputs.insert(part.file, output)),
        }
    }
    Ok(Stored { cursors, ended })
}

/// Finishes a file that someone has meddled with, as far as it is still the sink's.
fn leave(site: &Site, output: Output) -> anyhow::Result<()> {
    let cursor = &output.cursor;
    let (sink, path) = (&site.context.name, cursor.path());
    tracing::info!("sink {sink}: {path:?} was moved or changed, so a new file follows it");
    // This waits for the commits under way.
    let committed = site.ledger().cursor(&cursor.name(&site.context))?;
    ensure!(committed == Some(cursor.encode()), "a commit has failed");
    if site.setup.store.find(cursor, true)?.is_some() {
        site.make_final(cursor)?;
        site.sync_names([cursor].into_iter(), false)?;
    } else if let (Some(mut file), Some(wrapping)) = (output.file, cursor.wrapping) {
        // Wherever it is now, it must be readable. If it was deleted, this may fail.
        let _ = file.append(cursor, wrapping.trailer());
    }
    Ok(site.forget([cursor].into_iter())?)
}

/// Creates the files that the parts lack, and returns once recovery would find them.
fn create(site: &Site, outputs: &mut Outputs, parts: &[Part]) -> anyhow::Result<()> {
    let is_new = |part: &&Part| part.calls_for_file() && !outputs.contains_key(&part.file);
    let newcomers = parts.iter().filter(is_new);
    let mut waiting: Vec<_> = newcomers.map(|part| Newcomer::new(site, part)).collect();
    let (store, mut created) = (&site.setup.store, Vec::new());
    for attempt in 0.. {
        if waiting.is_empty() {
            break;
        }
        ensure!(attempt < NAMES, "every name for a new file is taken");
        // Those after a refused name get new ones too, so that the names stay in order.
        for new in waiting.iter_mut().skip_while(|new| new.has_name) {
            let (path, final_name) = (site.setup.names.lock())(&new.part.bucket, attempt);
            (new.cursor.path, new.cursor.final_name) = (path.into(), final_name);
        }
        jobs::for_each(&mut waiting, site.threads(), |new| {
            let final_paths = new.cursor.final_paths();
            let final_path = final_paths.as_ref().map(|[first, _]| &**first);
            new.has_name = store.prepare(new.cursor.path(), final_path)?;
            Ok(())
        })?;
        if waiting.iter().any(|new| !new.has_name) {
            continue;
        }
        // The names go first, so that a crash straight after the creation leaves no litter.
        site.remember(waiting.iter().map(|new| &new.cursor))?;
        let result = jobs::for_each(&mut waiting, site.threads(), |new| new.create(site));
        created.extend(waiting.extract_if(.., |new| new.file.is_some()));
        // Recovery must not look at names that are others', or wait for a place that is forbidden.
        let unborn = waiting.iter().filter(|new| !new.is_in_doubt);
        let forgotten = site.forget(unborn.map(|new| &new.cursor));
        result?;
        forgotten?;
    }
    let cursors = created.iter().map(|new| &new.cursor);
    site.sync_names(cursors.clone(), true)?;
    site.remember(cursors.filter(|cursor| cursor.identity.is_some()))?;
    for new in created {
        let output = Output {
            file: new.file,
            is_closed: false,
            cursor: new.cursor,
            _counted: site.files.open(),
        };
        outputs.insert(new.part.file, output);
    }
    Ok(())
}

impl<'a> Newcomer<'a> {
    fn new(site: &Site, part: &'a Part) -> Self {
        let mut cursor = FileCursor {
            framing: part.layout.framing.clone(),
            origin: Origin::of(site),
            ..FileCursor::default()
        };
        if !site.is_serial() {
            cursor.id = site.context.disk.random().max(1);
            cursor.store = site.setup.store.address().into();
            cursor.head = Head::of(part.records.buffer.bytes());
            cursor.wrapping = part.layout.wrapping;
        }
        Self {
            part,
            cursor,
            has_name: false,
            is_in_doubt: false,
            file: None,
        }
    }

    fn create(&mut self, site: &Site) -> anyhow::Result<()> {
        let content = self.part.records.buffer.bytes();
        let created = site.setup.store.create(&self.cursor, content);
        self.has_name = false;
        let is_refused =
            |error: &disk::Error| error.cause.kind() == io::ErrorKind::PermissionDenied;
        self.is_in_doubt = created.as_ref().is_err_and(|error| !is_refused(error));
        let file = created.as_ref().ok().and_then(Option::as_ref);
        self.cursor.identity = file.and_then(|file| file.identity());
        // A whole file carries the cursor's id, so it cannot be taken for another's.
        if file.is_some() || self.is_in_doubt && site.setup.store.takes_whole_files() {
            let written = Written {
                identity: self.cursor.identity,
                len: content.len() as u64,
                losses: site.losses(),
            };
            site.written.lock().insert(self.cursor.id, written);
        }
        self.file = created?;
        Ok(())
    }
}

impl Output {
    fn append(&mut self, site: &Site, part: &mut Part) -> anyhow::Result<()> {
        let bytes = part.records.buffer.aligned_for(self.cursor.len);
        if let Some(file) = self.file.as_mut().filter(|_| !bytes.is_empty()) {
            let len = self.cursor.len + bytes.len() as u64;
            if let Some(written) = site.written.lock().get_mut(&self.cursor.id) {
                written.len = len;
            }
            file.append(&self.cursor, bytes)?;
            (self.cursor.len, self.cursor.is_complete) = (len, part.ends_file);
        }
        // All is synced, so a failure here need not keep the step from committing.
        if let Some(file) = self.file.take_if(|_| part.ends_file) {
            let closed = file.close(self.cursor.path());
            self.is_closed = closed
                .map_err(|error| postpone(site, &error.into()))
                .is_ok();
        }
        Ok(())
    }
}

/// Finishes files, all of whose commits are durable. Gives the cursors of those for which that
/// failed, which are left to recovery.
pub(crate) fn finish(site: &Site, mut ended: Vec<Output>) -> anyhow::Result<Vec<String>> {
    jobs::for_each(&mut ended, site.threads(), |output| {
        let rename = || site.make_final(&output.cursor);
        output.is_closed = output.is_closed && rename().map_err(|it| postpone(site, &it)).is_ok();
        Ok(())
    })?;
    let (finished, left): (Vec<_>, Vec<_>) = ended.iter().partition(|output| output.is_closed);
    let cursors = finished.iter().map(|output| &output.cursor);
    let renamed = cursors.clone().filter(|it| it.final_name.is_some());
    site.sync_names(renamed, false)?;
    site.forget(cursors)?;
    Ok(left
        .iter()
        .map(|it| it.cursor.name(&site.context))
        .collect())
}

/// The kind of a store's error.
pub(crate) fn kind_of(error: &anyhow::Error) -> Option<io::ErrorKind> {
    Some(error.downcast_ref::<disk::Error>()?.cause.kind())
}

pub(crate) fn postpone(site: &Site, error: &anyhow::Error) {
    site.files.failed.add(1);
    let sink = &site.context.name;
    let outlook = match kind_of(error) {
        Some(io::ErrorKind::NotFound) => "it was moved or deleted while in use",
        _ => "the file will be finished later",
    };
    tracing::warn!("sink {sink}: {error:#}; {outlook}");
}
