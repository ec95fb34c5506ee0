//! Sending what a file gains after it was finished, from a writer that could not be seen.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::Spool;
use crate::codec::read::Ending;
use crate::disk::{Open, if_present};
use crate::ingest::file::{Content, Fault, FilePosition, FileRead, Progress, SentPosition, Stamp};
use crate::ingest::{BatchId, ChannelWriter};

/// A renamed file is watched until it has not changed for this long.
pub(super) const WATCH_TIME: Duration = Duration::from_secs(3600);
/// Each has a cursor, so that a restart watches it too.
const WATCHED_FILES: usize = 512;

/// A deleted file is watched by holding it open, which keeps a descriptor and its space.
const HOLD_TIME: Duration = Duration::from_secs(60);
const HELD_FILES: usize = 32;

/// This writer is known to pause, so half a line waits this many times `settleTime`.
const LATE_PATIENCE: u32 = 120;

#[derive(Default)]
pub(super) struct Late {
    quiet: VecDeque<Watched>,
    /// Those to be read, and what their end means.
    due: VecDeque<(Watched, Ending)>,
    turn: Option<Box<ReadSlice>>,
    swept_at: Option<Instant>,
    has_unsaved: bool,
}

struct Watched {
    /// It has the file's finished name, and in `began_nanos` the [`digest`] that it had then.
    place: SentPosition,
    /// The file when it was last read, unless that failed.
    stamp: Option<Stamp>,
    changed_at: Instant,
    has_rest: bool,
    /// The last batch of what it gained.
    last_batch: Option<BatchId>,
    is_deleted: bool,
    held: Option<Content>,
}

struct ReadSlice {
    file: Watched,
    content: Content,
    reading: FileRead,
    ending: Ending,
}

/// Tells a restart that a file is unchanged without reading it, which for gzip would take long.
/// Times are coarse, so the length counts too.
fn digest(stamp: Stamp) -> i64 {
    (stamp.modified_nanos as i64).wrapping_add_unsigned(stamp.len)
}

impl Watched {
    fn new(place: SentPosition, stamp: Option<Stamp>, held: Option<Content>) -> Self {
        Self {
            place,
            stamp,
            changed_at: Instant::now(),
            has_rest: false,
            last_batch: None,
            is_deleted: held.is_some(),
            held,
        }
    }

    fn has_gained(&self) -> bool {
        self.stamp.is_none() || self.has_rest || self.last_batch.is_some()
    }
}

impl Late {
    /// Whether some file's last event will be sent if the file stays as it is.
    pub fn is_settling(&self) -> bool {
        self.quiet.iter().any(|file| file.has_rest)
    }

    /// Gives the newly watched files their cursors.
    pub fn save(&mut self, writer: &mut ChannelWriter) {
        if std::mem::take(&mut self.has_unsaved) {
            for file in self.quiet.iter_mut().filter(|file| !file.is_deleted) {
                file.place.open_stream(writer);
            }
            writer.save_marks();
        }
    }
}

impl Spool {
    /// Watches a file that was read to `end`, and is now at `path` or else `held`.
    pub(super) fn watch(
        &mut self,
        end: &FilePosition,
        stamp: Stamp,
        path: PathBuf,
        held: Option<Content>,
    ) {
        let mark = FilePosition {
            path,
            began_nanos: digest(stamp),
            ..end.clone()
        };
        let limit = held.as_ref().map_or(WATCHED_FILES, |_| HELD_FILES);
        let quiet = &mut self.late.quiet;
        if quiet.len() >= limit
            && let Some(index) = quiet.iter().position(|file| !file.has_gained())
            && let Some(Watched { place, .. }) = quiet.remove(index)
        {
            self.retirer.forget_later(&place.mark.path, place.stream);
        }
        quiet.push_back(Watched::new(
            SentPosition::new(None, mark),
            Some(stamp),
            held,
        ));
        self.late.has_unsaved = true;
    }

    /// Watches a file that an earlier run was watching.
    pub(super) fn watch_again(&mut self, place: SentPosition) {
        let now = self.disk.metadata(&place.mark.path).ok();
        let unchanged = now
            .map(|metadata| Stamp::of(&metadata))
            .filter(|stamp| digest(*stamp) == place.mark.began_nanos);
        let file = Watched::new(place, unchanged, None);
        self.late.quiet.push_back(file);
    }

    /// The name that a finished file had, if `path` is that of one.
    pub(super) fn unfinished_name<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let bytes = path.as_os_str().as_bytes();
        let name = bytes.strip_suffix(self.listing.suffix.as_bytes())?;
        Some(Path::new(OsStr::from_bytes(name)))
    }

    /// One step, between two other files. Says whether there was one to take.
    pub(super) fn read_late(&mut self, writer: &mut ChannelWriter) -> bool {
        if let Some(turn) = self.late.turn.take() {
            self.continue_late(turn, writer);
            return true;
        }
        let delay = self.options.poll_delay;
        if (self.late.swept_at).is_none_or(|time| time.elapsed() >= delay) {
            self.sweep(writer);
        }
        let Some((mut file, ending)) = self.late.due.pop_front() else {
            return false;
        };
        let opened = file.held.take().map(Ok);
        match opened.unwrap_or_else(|| self.open_content(&file.place.mark.path)) {
            Ok(mut content) => match self.reader.begin(&mut content, file.place.clone()) {
                Ok(mut reading) => {
                    let path = &file.place.mark.path;
                    self.add_headers(&mut reading, self.unfinished_name(path).unwrap_or(path));
                    self.late.turn = Some(Box::new(ReadSlice {
                        file,
                        content,
                        reading,
                        ending,
                    }));
                }
                Err(fault) => self.end_late(file, Some(content), Err(fault)),
            },
            Err(error) => self.end_late(file, None, Err(error.into())),
        }
        true
    }

    pub(super) fn open_content(&self, path: &Path) -> std::io::Result<Content> {
        let file = self.disk.open(path, Open::Read)?;
        Ok(Content::new(file, self.reader.format.unpacks_gzip()))
    }

    /// Finds the files that are to be read, and lets go of those that have gone or stayed quiet.
    fn sweep(&mut self, writer: &ChannelWriter) {
        let patience = self.options.settle_time * LATE_PATIENCE;
        for mut file in std::mem::take(&mut self.late.quiet) {
            let now = match &file.held {
                Some(content) => content.metadata(),
                None => self.disk.metadata(&file.place.mark.path),
            };
            let Ok(now) = if_present(now) else {
                self.late.quiet.push_back(file);
                continue;
            };
            let now = now.map(|metadata| Stamp::of(&metadata));
            let Some(now) = now.filter(|now| now.identity == file.place.mark.identity) else {
                self.unwatch(file);
                continue;
            };
            let is_spent = match file.is_deleted {
                true => file.changed_at.elapsed() >= HOLD_TIME,
                false => file.changed_at.elapsed().max(now.age()) >= WATCH_TIME,
            };
            if file.stamp.replace(now) != Some(now) {
                file.changed_at = Instant::now();
                self.late.due.push_back((file, Ending::Open));
            } else if file.has_rest && (is_spent || file.changed_at.elapsed() >= patience) {
                self.late.due.push_back((file, Ending::Closed));
            } else if is_spent && file.last_batch.is_none_or(|batch| writer.is_secured(batch)) {
                self.unwatch(file);
            } else {
                self.late.quiet.push_back(file);
            }
        }
        self.late.swept_at = Some(Instant::now());
    }

    fn continue_late(&mut self, mut turn: Box<ReadSlice>, writer: &mut ChannelWriter) {
        let (content, reading) = (&mut turn.content, &mut turn.reading);
        let result = match self.send(content, reading, turn.ending, writer) {
            Ok(Progress::Sent(batch)) => {
                turn.file.place = turn.reading.place.clone();
                turn.file.last_batch = Some(batch);
                self.reports.warn(
                    &turn.file.place.mark.path,
                    "was written to after it was finished. What it gains is sent, but a line may be \
                     in two events; better to write it elsewhere and then move it in",
                );
                self.late.turn = Some(turn);
                return;
            }
            Ok(Progress::Dry { has_rest }) => Ok(has_rest && turn.ending != Ending::Closed),
            Err(fault) => Err(fault),
        };
        self.end_late(turn.file, Some(turn.content), result);
    }

    fn end_late(
        &mut self,
        mut file: Watched,
        content: Option<Content>,
        has_rest: Result<bool, Fault>,
    ) {
        file.held = content.filter(|_| file.is_deleted);
        file.has_rest = matches!(has_rest, Ok(true));
        if let Err(fault) = has_rest {
            let problem =
                format_args!("has changed since it was finished, and is not read: {fault}");
            self.reports.warn(&file.place.mark.path, problem);
            match fault {
                Fault::Changed => return self.unwatch(file),
                _ if fault.is_in_content() => {}
                _ => file.stamp = None,
            }
        }
        self.late.quiet.push_back(file);
    }

    fn unwatch(&mut self, Watched { place, .. }: Watched) {
        self.reports.clear(&place.mark.path);
        self.retirer.forget_later(&place.mark.path, place.stream);
    }
}
