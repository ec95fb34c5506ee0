//! Putting one log's files before [`reconcile`], and confirming its plan.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Follower;
use super::cursor::Role;
use super::names::{self, Name, Relation};
use super::reconcile::{self, Answer, File, Plan, Undecided, Verdict, reconcile};
use super::scan::{Member, Scan};
use super::streams::{Key, Location};
use crate::disk::Metadata;
use crate::ingest::ChannelWriter;
use crate::ingest::file::{Identity, Stamp};

/// A log that is rotated faster than it is scanned goes on with an unconfirmed plan after so many.
const CONFIRMATIONS: u32 = 8;

/// A log's streams and files, as they are numbered for [`reconcile`].
pub(super) struct Family {
    /// Each with the file that has its inode.
    pub streams: Vec<(Key, Option<usize>)>,
    pub files: Vec<File>,
    pub metadata: Vec<Metadata>,
}

impl Follower {
    pub(super) fn update(
        &mut self,
        name: &Path,
        mut members: Vec<Member>,
        scan: &mut Scan,
        writer: &mut ChannelWriter,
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
            // No rotator makes a link, and it could lead to anybody's file.
            let is_link = || !member.is_in_group && self.disk.is_link(&member.path);
            !is_forgotten(member) && !is_link() && ids.insert(member.metadata.id)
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
        if !has_files && self.wait_for_volume(name) && !fail_point!("follow/wait-for-volume") {
            return;
        }
        let mut family = self.family(name, members, &names, scan);
        let outcome = (self.decide(name, &mut family, writer))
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
        (self.reports).warn_unreadable(
            name,
            crate::component::ErrorKind::NotFound,
            "is on a volume that is not mounted, and is read on when that is back",
        );
        true
    }

    /// `names` are those of the log's relatives that have streams.
    fn family(
        &mut self,
        name: &Path,
        mut members: Vec<Member>,
        names: &[(PathBuf, Name)],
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

    fn decide(&mut self, name: &Path, family: &mut Family, writer: &ChannelWriter) -> Answer<Plan> {
        loop {
            let stream = |&(key, file): &(Key, Option<usize>)| {
                let stream = &self.streams.all[&key];
                let (sent, secured) = (stream.place.mark.offset, stream.secured(writer));
                reconcile::Stream {
                    state: &stream.state,
                    proof: &stream.proof,
                    stamp: stream.verified,
                    file,
                    secured,
                    is_unsecured: secured < sent,
                    is_suspect: stream.is_suspect,

                    path: stream.path(),
                }
            };
            let log = &self.streams.logs[name.as_os_str()];
            let log = reconcile::Log {
                streams: family.streams.iter().map(stream).collect(),
                files: &family.files,
                numbering: log.state.numbering,
                was_renewed: log.state.was_renewed,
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
        if (is_routine || fail_point!("follow/confirm-plan"))
            || checksum == earlier
            || failures >= CONFIRMATIONS
        {
            return Ok(plan);
        }
        log.unconfirmed = Some((checksum, failures + 1));
        Err(Undecided::For(Duration::ZERO))
    }
}
