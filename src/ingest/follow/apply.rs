//! Carrying out the plan for a log.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::time::Duration;

use super::Follower;
use super::cursor::{Role, State};
use super::names::{self, Relation};
use super::proof::{BANNER_BYTES, Proof};
use super::reconcile::{Answer, Contents, File, Plan, Undecided, Verdict};
use super::scan::Scan;
use super::streams::{self, Key, Location, Precedence, Stream};
use super::update::Family;
use crate::disk::{Metadata, parent_of};
use crate::ingest::file::{FilePosition, Identity, SentPosition};

impl Follower {
    /// The mark at `offset` of a file, or at its last line.
    pub(super) fn mark_in(
        &mut self,
        path: &Path,
        identity: Identity,
        offset: Option<u64>,
    ) -> io::Result<Option<FilePosition>> {
        let opened = streams::open(&*self.disk, path)?;
        let Some((mut content, metadata)) = opened.filter(|(_, now)| Identity::of(now) == identity)
        else {
            return Ok(None);
        };
        let offset = match offset {
            Some(offset) => offset,
            None => self.prober.reader.last_line_start(&mut content)?,
        };
        (self.prober.reader).mark_at(&mut content, &FilePosition::start(path, &metadata), offset)
    }

    pub(super) fn apply(
        &mut self,
        name: &Path,
        family: &Family,
        mut plan: Plan,
        scan: &mut Scan,
    ) -> Answer<()> {
        let log = &self.streams.logs[name.as_os_str()];
        let skips = log.is_first_scan && self.skipping.contains(&log.group);
        // What can fail comes before any change.
        let mut marks = Vec::new();
        for (at, verdict) in &mut plan.verdicts {
            let file = &family.files[*at];
            let offset = match verdict {
                Verdict::New if skips && names::is_archive(&file.path) => {
                    *verdict = Verdict::Remember(
                        Role::Ignored,
                        self.prober.proof(file, Some(BANNER_BYTES))?,
                    );
                    continue;
                }
                Verdict::New if skips => None,
                Verdict::Resumes { offset, .. } => Some(*offset),
                _ => continue,
            };
            let mark = self
                .mark_in(&file.path, file.stamp.identity, offset)
                .map_err(|error| {
                    self.report_unreadable(&file.path, "cannot be read", &error);
                    Undecided::Unreadable(file.path.clone(), error)
                })?;
            marks.push((*at, mark.ok_or(Undecided::For(Duration::ZERO))?));
        }

        let now = self.disk.now();
        // For each file, the next that is being read. A new generation goes before that one.
        let mut successors = vec![None; family.files.len()];
        let mut next = None;
        for (at, verdict) in plan.verdicts.iter().rev() {
            successors[*at] = next;
            if let Verdict::Continues { stream, .. } = verdict {
                let (key, relation) = (family.streams[*stream].0, family.files[*at].name.relation);
                let is_in_order = !matches!(relation, Relation::Unrelated | Relation::Backup);
                next = Some(key)
                    .filter(|key| is_in_order && self.streams.all[key].state.role == Role::Read)
                    .or(next);
            }
        }
        let (mut placed, mut deadline, mut has_unreadable) = (HashSet::new(), None, false);
        let (mut has_pending, mut has_rotated_news, mut current) = (false, false, None);
        let is_renewed = family.streams.iter().any(|(key, file)| {
            let stream = &self.streams.all[key];
            let has_own =
                file.is_some_and(|at| family.files[at].name.relation == Relation::Current);
            stream.state.is_current && !has_own && stream.seen.identity != Identity::default()
        });
        for (at, verdict) in plan.verdicts {
            let (file, metadata) = (&family.files[at], &family.metadata[at]);
            if !matches!(verdict, Verdict::Continues { stream, .. } if family.streams[stream].1 == Some(at))
            {
                tracing::debug!(
                    "source {}: for {name:?}, {:?} is {verdict:?}",
                    self.options.name,
                    file.path
                );
            }
            if matches!(&verdict, Verdict::Remember(Role::Foreign, _)) {
                let (source, path) = (&self.options.name, &file.path);
                tracing::info!(
                    "source {source}: {path:?} is not read, since it does not seem to be rotated from {name:?}"
                );
            }
            let mut mark = || {
                marks
                    .iter()
                    .position(|it| it.0 == at)
                    .map(|index| marks.swap_remove(index).1)
            };
            let mut add = |role, mark: FilePosition, proof| {
                let is_guess = file.name.relation == Relation::Ambiguous
                    && file.is_in_group
                    && family.streams.is_empty();
                let state = State {
                    role,
                    is_guess: is_guess && !names::is_archive(&file.path),
                    ..State::default()
                };
                let key = fail_point!("follow/late-generation-keeps-place", successors[at], None)
                    .filter(|_| role != Role::Copy)
                    .and_then(|key| self.streams.key_before(key));
                self.streams.insert(
                    key,
                    Stream::new(name, SentPosition::new(None, mark), state, proof, now),
                )
            };
            let (key, has_more) = match verdict {
                Verdict::Separate => {
                    scan.claimed.remove(&metadata.id);
                    continue;
                }
                Verdict::Pending(wait) => {
                    deadline = deadline
                        .into_iter()
                        .chain(wait.map(|wait| now + wait))
                        .min();
                    (has_pending, has_unreadable) = (true, has_unreadable || file.is_unreadable);
                    scan.claimed.insert(metadata.id);
                    continue;
                }
                Verdict::Continues { stream, has_more } => {
                    has_rotated_news |= family.streams[stream].1 != Some(at)
                        && file.name.relation != Relation::Current;
                    (family.streams[stream].0, has_more)
                }
                Verdict::Resumes { stream, .. } => {
                    self.move_back(family.streams[stream].0, mark().unwrap_or_default());
                    (family.streams[stream].0, true)
                }
                Verdict::New => {
                    let mark = mark().unwrap_or_else(|| FilePosition::start(&file.path, metadata));
                    has_rotated_news |= file.name.relation != Relation::Current;
                    let proof = Proof::of_samples(mark.fingerprint);
                    (add(Role::Read, mark, proof), true)
                }
                Verdict::Remember(role, proof) => (
                    add(role, FilePosition::start(&file.path, metadata), proof),
                    false,
                ),
            };
            current = (file.name.relation == Relation::Current)
                .then_some(key)
                .or(current);
            scan.claimed.insert(metadata.id);
            placed.insert(key);
            self.attach(key, (file, metadata), has_more, scan);
            // It may be rotated on before its turn comes.
            if let Some(stream) = self
                .streams
                .all
                .get_mut(&key)
                .filter(|it| it.is_active() && it.proof.end() == 0 && family.files.len() > 1)
                && let Some(proof) =
                    fail_point!("follow/prove-unread", self.prober.first_lines(file), None)
            {
                stream.proof = proof;
                self.unsaved.insert(key);
            }
        }
        for (index, &(key, had)) in family.streams.iter().enumerate() {
            let is_copied = plan.copied.contains(&index);
            if !placed.contains(&key) {
                // What was never read cannot be recognised, but will be one of the new files.
                let is_new_now =
                    self.streams.all[&key].proof.len() == 0 && (has_rotated_news || has_pending);
                if let Some(stream) = self
                    .streams
                    .all
                    .get_mut(&key)
                    .filter(|it| !it.state.is_gone)
                {
                    stream.state.is_awaited = has_unreadable;
                }
                self.lose(key, had.is_some(), is_copied, is_new_now);
            }
            if let Some(stream) = self.streams.all.get_mut(&key) {
                let was_current = stream.state.is_current;
                stream.has_copy = is_copied;
                stream.state.is_current &=
                    !(is_copied && stream.state.is_gone) && current.is_none_or(|it| it == key);
                if was_current != stream.state.is_current {
                    self.unsaved.insert(key);
                }
                if has_rotated_news {
                    stream.precedence = Precedence::Unchecked;
                }
            }
        }
        if let Some(log) = self.streams.logs.get_mut(name.as_os_str()) {
            let (before, home) = (
                log.state.clone(),
                log.state.target.as_deref().map_or(name, Path::new),
            );
            if family.files.iter().any(|file| !file.is_deleted) {
                log.state.device = self.neighbours.device(parent_of(home));
            }
            log.state.was_renewed |= is_renewed;
            (log.state.numbering, log.is_stale, log.deadline) =
                (plan.numbering, has_pending, deadline);
            self.unsaved
                .extend(log.streams.last().filter(|_| log.state != before));
            (log.is_reconciled, log.is_waiting, log.is_first_scan) = (true, false, false);
            (log.was_moved_in, log.was_shortened, log.away_since) = (false, false, None);
        }
        self.is_exported = false;
        Ok(())
    }

    /// Offsets only rise, so a stream that goes back gets another cursor.
    pub(super) fn move_back(&mut self, key: Key, mark: FilePosition) {
        self.interrupt(key);
        let Some(stream) = self.streams.all.get_mut(&key) else {
            return;
        };
        stream
            .proof
            .checkpoints
            .retain(|(end, _)| *end <= mark.offset);
        stream.proof.samples = mark.fingerprint;
        if stream.proof.end() != mark.offset {
            stream.proof = Proof::of_samples(mark.fingerprint);
        }
        let path = stream.path().to_owned();
        let old = std::mem::replace(
            &mut stream.place,
            SentPosition::new(None, FilePosition { path, ..mark }),
        );
        (stream.flush, stream.state.is_finished, stream.joined_to) = (None, false, 0);
        // The former cursor goes before the new one moves, or a restart could go back to it.
        let log = self.streams.logs.get(stream.log.as_os_str());
        match log.is_some_and(|log| log.is_first_scan) {
            true => self.forgotten.extend(old.stream),
            false => self.replaced.extend(old.stream),
        }
        self.unsaved.insert(key);
    }

    /// Notes that `file` has the stream.
    fn attach(
        &mut self,
        key: Key,
        (file, metadata): (&File, &Metadata),
        has_more: bool,
        scan: &mut Scan,
    ) {
        let now = self.disk.now();
        let Some(stream) = self.streams.all.get_mut(&key) else {
            return;
        };
        let is_another_file = stream.id.is_some_and(|id| id != metadata.id) || stream.is_suspect;
        let (state, is_own) = (&mut stream.state, file.name.relation == Relation::Current);
        let is_rotated = state.is_current && !is_own && !file.is_deleted;
        let has_moved = state.is_gone
            || stream.place.mark.path != file.path
            || stream.seen.identity != file.stamp.identity;
        (state.is_gone, state.is_in_group) = (false, file.is_in_group);
        state.is_current = is_own || (state.is_current && file.is_deleted);
        state.is_guess &= stream.place.mark.path == file.path;
        let has_grown =
            state.is_guess && file.stamp.len > state.len && stream.place.stream.is_some();
        (stream.is_suspect, stream.state.is_drained) = (false, false);
        stream.observe(metadata, now);
        stream.verify();
        if !has_more
            && !is_own
            && stream.place.mark.offset >= stream.proof.end()
            && names::is_archive(&file.path)
        {
            stream.state.is_finished = true;
        }
        if is_rotated {
            stream.changed_at = now;
            self.rotations.add(1);
        }
        if has_moved || stream.place.stream.is_none() {
            self.unsaved.insert(key);
            self.reports.clear(&file.path);
        }
        match file.is_deleted {
            true => self.streams.locate(key, Location::Deleted, None),
            false => self.streams.locate(key, Location::Named, Some(&file.path)),
        }
        if has_moved || is_another_file {
            self.interrupt(key);
        }
        if is_another_file && !file.is_deleted {
            self.streams.close(key);
        }
        if has_grown {
            self.adopt_name(key);
        }
        if !self.streams.all[&key].is_active() {
            return self.let_successors_go(key);
        }
        scan.news.push(key);
        if self.streams.spare_descriptors() > 0 {
            // It can then be read even if it is deleted before its turn, which reports any error.
            let _ = self.streams.open(&*self.disk, key);
        }
    }

    /// Notes that no file has the stream, and reports what that may have cost.
    fn lose(&mut self, key: Key, was_cut: bool, is_copied: bool, is_new_now: bool) {
        let now = self.disk.now();
        let Some(stream) = self.streams.all.get_mut(&key) else {
            return;
        };
        if was_cut {
            stream.seen.identity = Identity::default();
            stream.place.mark.identity = Identity::default();
        }
        if is_new_now || (stream.state.role != Role::Read && (was_cut || stream.proof.len() == 0)) {
            self.let_successors_go(key);
            return self.forget(key);
        } else if stream.state.is_gone {
            return;
        }
        // What was written to it while nobody looked is unknown.
        let was_unwatched = stream.id.is_none()
            && !stream.state.is_drained
            && stream.state.role == Role::Read
            && !stream.state.is_finished
            && (stream.state.is_current || (stream.state.len > 0 && !stream.state.is_guess));
        if was_cut {
            // It may have grown only after the cut.
            stream.seen.len = stream.verified.len;
        }
        let is_measured = stream.place.mark.offset == 0 || !names::is_archive(stream.path());
        let bytes = Some(stream.unread_bytes()).filter(|bytes| *bytes > 0 && is_measured);
        let (path, how) = (
            &stream.place.mark.path,
            if was_cut {
                "was overwritten"
            } else {
                "went away"
            },
        );
        if stream.state.is_awaited {
            // The file that it may be in has been reported.
        } else if let Some(bytes) = bytes {
            self.reports.lose(
                path,
                Some(bytes),
                format_args!("{how} with {bytes} bytes unread"),
            );
        } else if was_unwatched && !is_copied {
            let problem = format_args!(
                "{how} while the source was stopped, so whatever was written to it after byte {} is lost; \
                 if it is rotated into another directory, name that in `rotatedDirs`",
                stream.place.mark.offset
            );
            self.reports.lose(path, None, problem);
        }
        self.rotations
            .add(u64::from(was_cut && stream.state.is_current));
        (stream.state.is_gone, stream.is_suspect, stream.changed_at) = (true, false, now);
        stream.proof = stream.proof.thinned(1);
        self.unsaved.insert(key);
        self.interrupt(key);
        self.let_successors_go(key);
        self.streams.locate(key, Location::Unknown, None);
    }
}
