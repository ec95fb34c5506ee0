//! Choosing the next file, and the place in it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::listing::Order;
use super::retire::Noted;
use super::{Current, Spool};
use crate::codec::read::Ending;
use crate::component::ErrorKind;
use crate::disk::{Kind, Open, if_present};
use crate::ingest::file::{Content, Fault, FilePosition, FileRead, SentPosition, Stamp};
use crate::ingest::source::LAG_INTERVAL;
use crate::ingest::{ChannelWriter, StreamId};

/// A directory of this size with nothing but finished files is listed again only when
/// its time changes, or else after `TRUST`.
const LARGE_DIRECTORY_BYTES: u64 = 64 << 10;
const TRUST: Duration = Duration::from_secs(30);
const COARSEST_TIME: Duration = Duration::from_secs(2);

impl Spool {
    /// Takes over the streams of earlier runs.
    pub(super) fn resume(&mut self, writer: &mut ChannelWriter) {
        for place in SentPosition::take_resumed(writer) {
            match self.unfinished_name(&place.mark.path) {
                Some(_) => self.watch_again(place),
                None => self.keep_place(place),
            }
        }
    }

    pub(super) fn list(&mut self) -> anyhow::Result<()> {
        self.claims.hold_directory()?;
        let (began, directory) = (Instant::now(), self.disk.metadata(&self.listing.dir));
        let directory = directory.ok().map(|metadata| Stamp::of(&metadata));
        if self
            .barren
            .is_some_and(|(stamp, since)| Some(stamp) == directory && since.elapsed() < TRUST)
        {
            (self.listed_at, self.is_listing_stale) = (Some(began), false);
            self.reports.review_unreadable(|_| false);
            return Ok(());
        }
        self.writers.hear();
        let enter = |dir: &Path| self.writers.watch(dir);
        let mut files = self.listing.list(&*self.disk, enter, |path, error| {
            self.reports.warn_unreadable(
                path,
                ErrorKind::of_io(&error),
                format_args!("cannot be examined: {error}"),
            );
        })?;
        self.listed_at = Some(Instant::now());
        self.is_listing_stale = false;
        self.is_settling = false;
        // Times are coarse, so a directory that changed just now could change again unnoticed.
        self.barren = directory
            .filter(|stamp| {
                files.is_empty() && !self.listing.is_recursive && stamp.age() > COARSEST_TIME
            })
            .filter(|stamp| stamp.len >= LARGE_DIRECTORY_BYTES)
            .map(|stamp| (stamp, began));

        self.follow_renamed(&files);
        self.unfinished.retain(|name, places| {
            let path = Path::new(name);
            // One that was listed just now may have been renamed since.
            let is_gone = matches!(if_present(self.disk.metadata(path)), Ok(None))
                && !files.iter().any(|(listed, _)| listed.as_os_str() == name);
            for place in places.iter().filter(|_| is_gone) {
                self.retirer.forget_later(path, place.stream);
            }
            !is_gone
        });
        for path in self.claims.files().collect::<Vec<_>>() {
            self.release_unless_begun(&path);
        }
        if !self.passed_over.is_empty() || !self.growing.is_empty() {
            let names: HashSet<_> = files.iter().map(|(path, _)| path.as_os_str()).collect();
            self.passed_over.retain(|name, _| names.contains(&**name));
            self.growing.retain(|name, _| names.contains(&**name));
        }
        (self.reports).review_unreadable(|path| self.passed_over.contains_key(path.as_os_str()));
        let finished: BTreeSet<_> = (self.finished.iter())
            .map(|file| file.stamp.identity)
            .collect();
        files.retain(|(path, stamp)| {
            let name = path.as_os_str();
            !self.finished_paths.contains(name)
                && !finished.contains(&stamp.identity)
                && self.passed_over.get(name) != Some(stamp)
        });
        // A file that was begun goes on, whatever has come since. But a crash can keep one file's
        // cursor and lose an older one's, in another channel, and the older must still go first.
        if !self.unfinished.is_empty()
            && (self.listing.order != Order::Oldest || fail_point!("pipeline/older-file-first"))
        {
            files.sort_by_cached_key(|(path, _)| !self.unfinished.contains_key(path.as_os_str()));
        }
        self.queue = files.into();
        Ok(())
    }

    /// Shows how much is unread. While a channel is full the queue is not refilled, so the
    /// directory is then listed for this alone.
    pub(super) fn measure_lag(&mut self, is_blocked: bool) {
        let is_done = self.current.is_none() && self.queue.is_empty() && !is_blocked;
        if is_done {
            return self.unread.set(0);
        }
        let began = Instant::now();
        if began < self.next_lag {
            return;
        }
        let is_stale = is_blocked
            && self
                .listed_at
                .is_some_and(|it| it.elapsed() >= LAG_INTERVAL);
        let listed = is_stale.then(|| self.listing.list(&*self.disk, |_| (), |_, _| ()).ok());
        let files = listed
            .flatten()
            .unwrap_or_else(|| self.queue.clone().into());
        let current = self
            .current
            .as_ref()
            .map(|it| (&it.reading.place.mark, it.stamp));
        let unread = files.iter().filter(|(path, stamp)| {
            current.is_none_or(|(mark, _)| mark.path != *path)
                && !self.finished_paths.contains(path.as_os_str())
                && self.passed_over.get(path.as_os_str()) != Some(stamp)
        });
        let rest = current.map_or(0, |(mark, stamp)| stamp.len.saturating_sub(mark.offset));
        self.unread
            .set(unread.map(|it| it.1.len).sum::<u64>() + rest);
        self.next_lag = began + (began.elapsed() * 100).max(LAG_INTERVAL / 2);
    }

    /// Moves the places of files that were renamed after a part was sent, as from `a.tmp` to `a.log`.
    fn follow_renamed(&mut self, files: &[(PathBuf, Stamp)]) {
        if self.unfinished.is_empty() {
            return;
        }
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for (path, stamp) in files {
            names.entry(stamp.identity).or_default().push(path);
        }
        for mut place in std::mem::take(&mut self.unfinished).into_values().flatten() {
            if let Some(names) = names.get(&place.mark.identity)
                && place.mark.identity.is_unique()
                && !names.contains(&&place.mark.path)
            {
                place.mark.path.clone_from(names[0]);
            }
            self.keep_place(place);
        }
    }

    /// Makes the file current, unless it is gone, finished, unreadable or another source's.
    pub(super) fn open(&mut self, path: &Path, listed: Stamp) {
        if !self.claims.take(path) {
            let problem = "is left to another spooldir source, which is reading it; make sure that \
                           no file matches the patterns of both";
            self.reports.warn(path, problem);
        } else {
            match self.try_open(path, listed) {
                Ok(current) => self.current = current,
                Err(fault) => self.refuse(path, listed, &fault),
            }
        }
        if self.current.is_none() {
            self.release_unless_begun(path);
        }
    }

    fn release_unless_begun(&mut self, path: &Path) {
        let name = path.as_os_str();
        if !self.finished_paths.contains(name) && !self.unfinished.contains_key(name) {
            self.claims.release(path);
        }
    }

    fn try_open(&mut self, path: &Path, listed: Stamp) -> Result<Option<Current>, Fault> {
        let mut earlier = None;
        match self.retirer.noted(path, listed)? {
            Noted::No => {}
            Noted::Finished => {
                self.passed_over.insert(path.into(), listed);
                self.drop_places(path, None);
                return Ok(None);
            }
            Noted::Earlier(end) => {
                self.reports
                    .warn(path, "has changed since a file of this name was finished");
                earlier = end;
            }
        }
        let Some(file) = if_present(self.disk.open(path, Open::Read))? else {
            return Ok(None);
        };
        let metadata = file.metadata()?;
        if metadata.kind != Kind::File {
            return Ok(None);
        }
        let stamp = Stamp::of(&metadata);
        if stamp.identity != listed.identity && self.unfinished.contains_key(path.as_os_str()) {
            // A listing must first find out what became of the file that had this name.
            return Ok(None);
        }
        let mut content = Content::new(file, self.reader.format.unpacks_gzip());
        let mut place = SentPosition::new(None, FilePosition::start(path, &metadata));

        let mut known = self
            .unfinished
            .get(path.as_os_str())
            .cloned()
            .unwrap_or_default();
        // Of two streams of one file, the one that is behind belongs to its being put back.
        known.sort_by_key(|place| place.mark.offset);
        known.extend(earlier.map(|end| SentPosition::new(None, end)));
        if let Some((_, offset)) = self.inherited.as_ref().filter(|(file, _)| file == path) {
            let (byte, offset) = self.reader.format.after_flume(*offset);
            if let Some(mark) = self.reader.mark_at(&mut content, &place.mark, byte)? {
                // Flume is ahead of our own places if it has run since.
                let is_ahead = known.iter().all(|own| own.mark.offset < offset);
                let index = if is_ahead { 0 } else { known.len() };
                known.insert(
                    index,
                    SentPosition::new(None, FilePosition { offset, ..mark }),
                );
            }
        }
        for candidate in known {
            if candidate.mark.identity != stamp.identity {
                continue;
            }
            if self.reader.recognises(&mut content, &candidate)? {
                place = candidate;
                break;
            }
            self.reports
                .warn(path, "was rewritten, and is read again from its start");
        }
        let mut reading = self.reader.begin(&mut content, place)?;
        self.drop_places(path, reading.place.stream);
        if self.growing.contains_key(path.as_os_str()) {
            self.note_growth(path, stamp);
        }
        self.add_headers(&mut reading, path);
        let listed_at = self.listed_at.filter(|_| stamp == listed);
        Ok(Some(Current {
            content,
            reading,
            stamp,
            seen_at: listed_at.unwrap_or_else(Instant::now),
            ending: Ending::Open,
        }))
    }

    pub(super) fn add_headers(&self, reading: &mut FileRead, path: &Path) {
        if let Some(name) = &self.options.path_header {
            reading.headers.insert(name, &path.to_string_lossy());
        }
        if let Some(name) = &self.options.basename_header {
            let basename = path.file_name().unwrap_or_default();
            reading.headers.insert(name, &basename.to_string_lossy());
        }
    }

    /// Gives up the streams of a name, but for the one `kept`.
    fn drop_places(&mut self, path: &Path, kept: Option<StreamId>) {
        let places = self.unfinished.remove(path.as_os_str());
        for place in places.into_iter().flatten() {
            if place.stream != kept {
                self.retirer.forget_later(path, place.stream);
            }
        }
    }

    /// Keeps the place in a file until a listing finds it again.
    pub(super) fn keep_place(&mut self, place: SentPosition) {
        if place.stream.is_some() {
            let name = place.mark.path.clone().into();
            self.unfinished.entry(name).or_default().push(place);
        }
    }

    pub(super) fn release_inherited(&mut self, path: &Path) -> io::Result<()> {
        if self
            .inherited
            .as_ref()
            .is_some_and(|(file, _)| file == path)
        {
            self.retirer.remove_flume_position()?;
            self.inherited = None;
        }
        Ok(())
    }
}
