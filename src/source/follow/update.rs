//! Putting one log's files before [`reconcile`], and carrying out its plan.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::io;
use std::path::Path;
use std::time::Duration;

use super::Follower;
use super::cursor::{Role, State};
use super::names::{self, Name, Relation};
use super::proof::Proof;
use super::reconcile::{self, Answer, File, Plan, Undecided, Verdict, reconcile};
use super::scan::{Member, Scan};
use super::streams::{self, Key, Location, Precedence, Stream};
use crate::disk::{Metadata, parent_of};
use crate::route::Outlet;
use crate::source::file::{Identity, Mark, Place, Stamp};

/// A log that is rotated faster than it is scanned goes on with an unconfirmed plan after so many.
const CONFIRMATIONS: u32 = 8;

/// A log's streams and files, as they are numbered for [`reconcile`].
struct Family {
    /// Each with the file that has its inode.
    streams: Vec<(Key, Option<usize>)>,
    files: Vec<File>,
    metadata: Vec<Metadata>,
}

impl Follower {
    pub(super) fn update(
        &mut self,
        name: &Path,
        mut members: Vec<Member>,
        scan: &mut Scan,
        outlet: &mut Outlet,
    ) {
        let log = &self.streams.logs[name.as_os_str()];
        let is_forgotten = |member: &Member| {
            let modified = Stamp::of(&member.metadata).modified_nanos;
            !member.is_in_group
                && (log.state.forgotten_before).is_some_and(|time| modified < time.into())
        };
        let (mut names, mut ids) = (Vec::new(), HashSet::new());
        members.retain(|member| {
            if scan.claimed.contains(&member.metadata.id) {
                names.push((member.path.clone(), member.name.clone()));
                return false;
            }
            !is_forgotten(member) && ids.insert(member.metadata.id)
        });
        let is_unchanged = |key: &Key| {
            let stream = &self.streams.all[key];
            let Some((path, metadata)) = scan.found.get(key) else {
                return stream.state.is_gone;
            };
            let has_only_grown = stream.state.role == Role::Read && metadata.len >= stream.seen.len;
            stream.location == Location::Named
                && !stream.is_suspect
                && path.as_os_str() == stream.path().as_os_str()
                && (has_only_grown || Stamp::of(metadata) == stream.seen)
        };
        if !log.is_waiting && members.is_empty() && log.streams.iter().all(is_unchanged) {
            let now = self.disk.now();
            let Some(log) = self.streams.logs.get_mut(name.as_os_str()) else {
                return;
            };
            (log.is_stale, log.deadline) = (false, None);
            log.waiting_files.clear();
            for key in &log.streams {
                if let Some(((_, metadata), stream)) =
                    scan.found.get(key).zip(self.streams.all.get_mut(key))
                    && (stream.observe(metadata, now) || stream.has_failed)
                {
                    scan.news.push(*key);
                }
            }
            return;
        }
        let has_files =
            !members.is_empty() || log.streams.iter().any(|key| scan.found.contains_key(key));
        if !has_files && self.wait_for_volume(name) {
            return;
        }
        let mut family = self.family(name, members, &names, scan);
        let outcome = (self.decide(name, &mut family, outlet))
            .and_then(|plan| self.confirm(name, &family, plan))
            .and_then(|plan| self.apply(name, &family, plan, scan));
        self.prober.end_log();
        let now = self.disk.now();
        if let Err(undecided) = outcome {
            tracing::debug!(
                "source {}: {name:?} waits: {undecided:?}",
                self.options.name
            );
            // Or another log could take them meanwhile.
            let related = family.files.iter().zip(&family.metadata);
            scan.claimed
                .extend(related.map(|(_, metadata)| metadata.id));
            family
                .streams
                .iter()
                .for_each(|(key, _)| self.interrupt(*key));
            self.distrust(name);
            self.is_busy |= matches!(undecided, Undecided::Busy);
            if let Some(log) = self.streams.logs.get_mut(name.as_os_str()) {
                log.was_shortened |= matches!(undecided, Undecided::Shortened(_));
                (log.is_waiting, log.is_stale) = (true, true);
                log.deadline = Some(match undecided {
                    Undecided::For(wait) | Undecided::Shortened(wait) => now + wait,
                    Undecided::Busy => now,
                    Undecided::Unreadable(..) => now + Duration::from_millis(100),
                });
            }
        }
        if let Some(log) = self.streams.logs.get_mut(name.as_os_str()) {
            let files = family
                .files
                .iter()
                .filter(|_| family.files.len() > 1 || log.is_stale);
            let since = |file: &File| (now - file.waited.0, file.stamp, now - file.waited.1);
            log.waiting_files = files
                .map(|file| (file.stamp.identity, since(file)))
                .collect();
        }
    }

    /// Says whether the log's volume is not mounted. Its streams then stay as they are.
    fn wait_for_volume(&mut self, name: &Path) -> bool {
        let Some(log) = self.streams.logs.get_mut(name.as_os_str()) else {
            return false;
        };
        let home = log.state.target.as_deref().map_or(name, Path::new);
        let nearest = home
            .ancestors()
            .skip(1)
            .find_map(|dir| self.disk.metadata(dir).ok());
        if log
            .state
            .device
            .is_none_or(|device| nearest.is_some_and(|it| it.id.device == device))
        {
            return false;
        }
        log.away_since.get_or_insert(self.disk.now());
        (log.is_waiting, log.deadline) = (true, None);
        for key in log.streams.clone() {
            self.interrupt(key);
            self.streams.locate(key, Location::Unknown, None);
        }
        (self.reports).warn(
            name,
            "is on a volume that is not mounted, and is read on when that is back",
        );
        true
    }

    /// `names` are those of the log's relatives that have streams.
    fn family(
        &mut self,
        name: &Path,
        mut members: Vec<Member>,
        names: &[(std::path::PathBuf, Name)],
        scan: &mut Scan,
    ) -> Family {
        let (log, now) = (&self.streams.logs[name.as_os_str()], self.disk.now());
        let (mut streams, mut deleted) = (Vec::new(), HashSet::new());
        for &key in &log.streams {
            let Some(stream) = self.streams.all.get_mut(&key) else {
                continue;
            };
            let member = if let Some((path, _)) = scan.found.get(&key).cloned() {
                let known = names
                    .iter()
                    .find(|(known, _)| known.as_os_str() == path.as_os_str());
                scan.member(
                    &*self.disk,
                    path,
                    known.map(|it| it.1.clone()).unwrap_or_default(),
                )
            } else if let Some(content) = stream.content()
                && let Ok(metadata) = content.metadata()
            {
                self.prober
                    .deleted
                    .insert(Identity::of(&metadata), content.share());
                deleted.insert(members.len());
                Some(Member {
                    path: stream.path().into(),
                    metadata,
                    name: Name::default(),
                    is_in_group: false,
                })
            } else {
                None
            };
            streams.push((key, member.is_some().then_some(members.len())));
            members.extend(member);
        }
        let metadata = members.iter().map(|member| member.metadata).collect();
        let file = |(index, member): (usize, Member)| {
            let stamp = Stamp::of(&member.metadata);
            let waited = log
                .waiting_files
                .get(&stamp.identity)
                .map(|(first, known, since)| {
                    (now - *first, (now - *since) * u32::from(*known == stamp))
                });
            File {
                path: member.path,
                name: member.name,
                stamp,
                is_in_group: member.is_in_group,
                is_deleted: deleted.contains(&index),
                is_unreadable: false,
                was_moved_in: log.was_moved_in,
                waited: waited.unwrap_or_default(),
            }
        };
        Family {
            streams,
            files: members.into_iter().enumerate().map(file).collect(),
            metadata,
        }
    }

    fn decide(&mut self, name: &Path, family: &mut Family, outlet: &Outlet) -> Answer<Plan> {
        loop {
            let stream = |&(key, file): &(Key, Option<usize>)| {
                let stream = &self.streams.all[&key];
                let (sent, secured) = (stream.place.mark.offset, stream.secured(outlet));
                reconcile::Stream {
                    state: &stream.state,
                    proof: &stream.proof,
                    stamp: stream.verified,
                    file,
                    secured,
                    is_unsecured: secured < sent,
                    is_suspect: stream.is_suspect,
                    is_drained: stream.is_drained,
                    path: stream.path(),
                }
            };
            let log = &self.streams.logs[name.as_os_str()];
            let log = reconcile::Log {
                streams: family.streams.iter().map(stream).collect(),
                files: &family.files,
                numbering: log.state.numbering,
                is_first_scan: log.is_first_scan,
                was_stopped: self.is_starting,
                was_shortened: log.was_shortened,
            };
            let is_first_scan = log.is_first_scan;
            let (path, error) = match reconcile(&log, &mut self.prober) {
                Err(Undecided::Unreadable(path, error)) => (path, error),
                outcome => return outcome,
            };
            let file = family
                .files
                .iter_mut()
                .find(|it| it.path == path && !it.is_unreadable);
            let is_wanted = file.as_ref().is_some_and(|it| {
                it.is_in_group || (!is_first_scan && it.name.relation == Relation::Rotated)
            });
            let is_its_fault = match is_wanted {
                true => self.report_unreadable(&path, "cannot be read", &error),
                false => !self.streams.relieve(&error),
            };
            match file.filter(|_| is_its_fault) {
                Some(file) => file.is_unreadable = true,
                None => return Err(Undecided::Unreadable(path, error)),
            }
        }
    }

    /// Names can shift, and files be truncated, while they are examined. So a plan that changes
    /// anything is carried out only once a second scan has come to the same.
    fn confirm(&mut self, name: &Path, family: &Family, plan: Plan) -> Answer<Plan> {
        let (mut hasher, mut kept, mut is_routine) = (crc32fast::Hasher::new(), 0, true);
        for (at, verdict) in &plan.verdicts {
            let file = &family.files[*at];
            (
                &file.path,
                file.stamp.identity,
                std::mem::discriminant(verdict),
            )
                .hash(&mut hasher);
            match verdict {
                Verdict::Continues { stream, .. } => {
                    let (key, had) = family.streams[*stream];
                    hasher.write_u64(key);
                    let stream = &self.streams.all[&key];
                    let was_deleted = stream.location == Location::Deleted;
                    is_routine &= had == Some(*at)
                        && stream.path() == file.path
                        && was_deleted == file.is_deleted;
                    kept += usize::from(!stream.state.is_gone);
                }
                Verdict::Pending(_) | Verdict::Separate => {}
                _ => {
                    is_routine &= family.streams.is_empty()
                        && family.files.len() == 1
                        && names::origins(name.file_name().unwrap_or_default()).is_empty()
                }
            }
        }
        let streams = family.streams.iter().map(|(key, _)| &self.streams.all[key]);
        is_routine &= kept == streams.filter(|it| !it.state.is_gone).count();
        let Some(log) = self.streams.logs.get_mut(name.as_os_str()) else {
            return Ok(plan);
        };
        let (checksum, (earlier, failures)) = (
            hasher.finalize(),
            log.unconfirmed.take().unwrap_or_default(),
        );
        if is_routine || checksum == earlier || failures >= CONFIRMATIONS {
            return Ok(plan);
        }
        log.unconfirmed = Some((checksum, failures + 1));
        Err(Undecided::For(Duration::ZERO))
    }

    /// The mark at `offset` of a file, or at its last line.
    pub(super) fn mark_in(
        &mut self,
        path: &Path,
        identity: Identity,
        offset: Option<u64>,
    ) -> io::Result<Option<Mark>> {
        let opened = streams::open(&*self.disk, path)?;
        let Some((mut content, metadata)) = opened.filter(|(_, now)| Identity::of(now) == identity)
        else {
            return Ok(None);
        };
        let offset = match offset {
            Some(offset) => offset,
            None => self.prober.reader.last_line_start(&mut content)?,
        };
        (self.prober.reader).mark_at(&mut content, &Mark::start(path, &metadata), offset)
    }

    fn apply(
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
                        reconcile::Contents::proof(
                            &mut self.prober,
                            file,
                            Some(super::proof::BANNER_BYTES),
                        )?,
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
            let mut mark = || {
                marks
                    .iter()
                    .position(|it| it.0 == at)
                    .map(|index| marks.swap_remove(index).1)
            };
            let mut add = |role, mark: Mark, proof| {
                let is_guess = file.name.relation == Relation::Ambiguous
                    && file.is_in_group
                    && family.streams.is_empty();
                let state = State {
                    role,
                    is_guess: is_guess && !names::is_archive(&file.path),
                    ..State::default()
                };
                let key = successors[at]
                    .filter(|_| role != Role::Copy)
                    .and_then(|key| self.streams.key_before(key));
                self.streams.insert(
                    key,
                    Stream::new(name, Place::new(None, mark), state, proof, now),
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
                    let mark = mark().unwrap_or_else(|| Mark::start(&file.path, metadata));
                    has_rotated_news |= file.name.relation != Relation::Current;
                    let proof = Proof::of_samples(mark.fingerprint);
                    (add(Role::Read, mark, proof), true)
                }
                Verdict::Remember(role, proof) => {
                    (add(role, Mark::start(&file.path, metadata), proof), false)
                }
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
                && let Some(proof) = self.prober.first_lines(file)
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
            let home = log.state.target.as_deref().map_or(name, Path::new);
            if family.files.iter().any(|file| !file.is_deleted) {
                log.state.device = self.neighbours.device(parent_of(home));
            }
            (log.state.numbering, log.is_stale, log.deadline) =
                (plan.numbering, has_pending, deadline);
            (log.is_reconciled, log.is_waiting, log.is_first_scan) = (true, false, false);
            (log.was_moved_in, log.was_shortened, log.away_since) = (false, false, None);
        }
        self.is_exported = false;
        Ok(())
    }

    /// Offsets only rise, so a stream that goes back gets another cursor.
    pub(super) fn move_back(&mut self, key: Key, mark: Mark) {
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
        let old = std::mem::replace(&mut stream.place, Place::new(None, Mark { path, ..mark }));
        (stream.flush, stream.state.is_finished, stream.joined_to) = (None, false, 0);
        self.forgotten.extend(old.stream);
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
        (stream.is_suspect, stream.is_drained) = (false, false);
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
            && stream.state.role == Role::Read
            && !stream.state.is_finished
            && (stream.state.is_current || (stream.state.len > 0 && !stream.state.is_guess));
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
