"""The rules that crash safety and the following of files rest on, each with the edit that removes it.

An edit quotes code that its file has exactly once. « and » mark the part to change, if that is not
all of it.
"""

from typing import NamedTuple

ENGINE, PIPELINE, THREADS = "simulation::engine", "simulation::pipeline", "channel::interleavings"


class Edit(NamedTuple):
    file: str
    code: str
    # `$` stands for the code, and REMOVED for whether the rule is switched off.
    template: str


class Rule(NamedTuple):
    tests: str
    name: str
    edits: tuple
    # Why no test can notice its removal, if none can.
    redundant: str


RULES = []


def rule(tests, name, *edits, redundant=""):
    RULES.append(Rule(tests, name, edits, redundant))


def skip(file, statements):
    return Edit(file, statements, " if !REMOVED { $ } ")


def swap(file, expression, instead, when="true"):
    return Edit(file, expression, f" (if REMOVED && {when} {{ {instead} }} else {{ $ }}) ")


def precede(file, statement, first):
    return Edit(file, statement, f" if REMOVED {{ {first} }} $")


DISK, APPEND, REPLAY = "disk/mod.rs", "wal/append.rs", "wal/replay.rs"
COMMIT, SHARED, OPEN, SESSION, STATE, UPKEEP, WRITER, ROLL = (
    f"channel/file/{name}.rs"
    for name in ["commit", "engine", "open", "session", "state_file", "upkeep", "writer/mod", "writer/roll"]
)
FAN_OUT, OUTLET, TARGET = (f"ingest/writer/{name}.rs" for name in ["fan_out", "mod", "target"])
SPOOL, RETIRE = (f"connectors/spooldir/{name}.rs" for name in ["mod", "retire"])
ROLLING, LOCAL, OUTPUT, RECOVERY, SITE, STEPS = (
    f"deliver/rolling/{name}.rs" for name in ["mod", "local", "output", "recovery", "site", "pipeline"]
)
OK = "Ok(())"
SEGMENT_SYNC = "«self.file.sync()».doing_at"

# The log
rule(ENGINE, "A group is synced", swap(APPEND, SEGMENT_SYNC, OK, when="offset > 0"))
rule(ENGINE, "A segment is synced before it is named",
     swap(APPEND, SEGMENT_SYNC, OK, when='self.path.ends_with("penstock.new")'))
rule(ENGINE, "A failed sync is not retried",
     swap(APPEND, SEGMENT_SYNC, "self.file.sync().or_else(|_| self.file.sync())"))
rule(ENGINE, "A segment's name is synced", swap(ROLL, "«disk.sync_dir(dir)».doing", OK))
rule(ENGINE, "A segment that may have been named ends the session",
     swap(ROLL, '«disk.sync_dir(dir).doing("sync", dir).map_err(RollError::Failed)»?',
          'disk.sync_dir(dir).doing("sync", dir).map_err(|e| RollError::Refused(e.into()))'))
rule(ENGINE, "A segment is synced before its successor is written",
     skip(COMMIT, "state.session.is_rolling = true; «self.write_group(state, writer)?;»"))
rule(ENGINE, "Each segment has a new salt", swap(ROLL, "salt: «disk.random()»", "7"))
rule(ENGINE, "A segment opens with two checkpoints", swap(APPEND, "for _ in «0..2»", "0..1"),
     swap(APPEND, "SEGMENT_HEADER_BYTES + «2» *", "1"))
rule(ENGINE, "A segment is retired only after a later checkpoint",
     swap(SESSION, "if «self.open.is_some()» && !pairs", "false"),
     swap(SESSION, "let last_end = «self.open.is_none()»", "true"))
rule(ENGINE, "A segment is retired only once its takes are durable",
     swap(SESSION, "let delivered = «self.ledger.acknowledged.first_missing()»",
          "let mut all = self.ledger.acknowledged.clone();"
          "all.extend(self.pending.acknowledged.iter()); all.first_missing()"))
rule(ENGINE, "A quiet log is sealed", swap(UPKEEP, "if «!session.needs_seal»", "true"))
rule(ENGINE, "A group's state frame fits its segment",
     swap(COMMIT, "session.has_room_for(log_bytes(commit.reserved) + «overhead»)", "0"))
rule(ENGINE, "A segment for takes fits their state frame",
     swap(COMMIT, "let bytes = «session.state_bytes(session.pending.cursor_bytes)»", "0"),
     Edit(COMMIT, "state.session.open = None; «break; }»", " $ if REMOVED { break; } "))

# Recovery
rule(ENGINE, "A group counts only with its commit frame", swap(REPLAY, "if «frame.is_commit»", "true"))
rule(ENGINE, "A group counts only if it is unbroken",
     swap(REPLAY, "if «frame.offset == next_offset»", "true"),
     Edit(REPLAY, "«_ => break»,", " _ if REMOVED => {} $"))
rule(ENGINE, "A payload's checksum is checked",
     swap("wal/scan.rs", "crc32fast::hash(&bytes[FRAME_HEADER_BYTES..]) == frame.payload_checksum", "true"))
rule(ENGINE, "A later frame is a witness", skip(REPLAY, "result.proven = result.proven.max(frame.synced);"))
rule(ENGINE, "Recovery writes the unproven tail again",
     swap(REPLAY, "file.write_at(&chunk, chunk_offset.0)", OK))
rule(ENGINE, "Recovery syncs the unproven tail", swap(REPLAY, "file.sync()", OK))
rule(ENGINE, "Recovery syncs the data directories", swap(OPEN, "disk.sync_dir(dir)", OK))
rule(ENGINE, "Recovery syncs the way to a new directory", swap(OPEN, "disk.sync_ancestors(dir)", OK))
rule(ENGINE, "Creating a directory syncs its parent", swap(DISK, "Ok(()) => «self.sync_dir(parent)»", OK))
rule(ENGINE, "Opening on a full disk records where the log ends",
     skip(OPEN, "writer.save_state(from.ledger.clone())?;"))
rule(ENGINE, "Directories are claimed before they are counted",
     swap("channel/file/layout.rs", "(«self.claimed()», true)", "self.directories.len() as u32"))

# Small files
rule(ENGINE, "A replacement is synced before its rename", skip(DISK, "file.sync()?;"))
rule(ENGINE, "A replacement's rename is synced", swap(DISK, "result?; «self.sync_dir(parent_of(path))»", OK))
rule(ENGINE, "Each state slot is synced", swap(STATE, "file.sync()", OK))
rule(ENGINE, "The newest state slot is secured before the other is risked",
     swap(STATE, "(newest, «&slots[newest]»)", "const NOTHING: &Vec<u8> = &Vec::new(); NOTHING"))
rule(ENGINE, "The older state slot is overwritten first",
     swap(STATE, "let newest = «usize::from(serial(&slots[1]) > serial(&slots[0]))»",
          "usize::from(serial(&slots[1]) <= serial(&slots[0]))"))
rule(ENGINE, "Both state slots get the state",
     swap(STATE, "(«newest», &bytes)", "1 - newest"))
rule(ENGINE, "Saving the state syncs the state file's name", swap(STATE, "disk.sync_dir(dir)", OK))
rule(ENGINE, "A larger state file starts with the state",
     swap(WRITER, "let content = «is_in_use»", "false"))
rule(ENGINE, "The state file grows before the cursors do", swap(COMMIT, "if «growth == 0»", "true"))

# Transactions
rule(ENGINE, "Takers see only what is durable",
     swap(SESSION, "«self.pending.cached.push(run)»;", "self.queue.offer(run)"))
rule(ENGINE, "A rollback breaks its chain", swap("channel/chain.rs", "Some(index) if «self.has_effect»", "false"))
rule(ENGINE, "A chain commits in order",
     Edit("channel/chain.rs", "Some(0) => None", " Some(_) if REMOVED => None, $"))
rule(ENGINE, "A failure ends every open transaction", skip(SHARED, "self.epoch.0 += 1;"))
rule(ENGINE, "An empty commit waits for those before it",
     swap(COMMIT, "session.pending.outcome.clone().or_else(|| session.writing.clone())", "None"))
rule(ENGINE, "Reading cursors waits for the commits under way",
     skip("channel/file/mod.rs", "self.engine.flush(&mut state)?;"))

# Threads
rule(THREADS, "A commit is confirmed only after its sync",
     precede(COMMIT, "let started = Instant::now();",
             "if let Some(outcome) = &effects.outcome { outcome.finish(Ok(())); }"))
rule(THREADS, "Puts wait while the segment changes", swap(COMMIT, "has_events && «session.is_rolling»", "false"))
rule(THREADS, "A submit wakes the writing thread", swap(COMMIT, "commit.urgency != Urgency::Blocking", "false"))
rule(THREADS, "A writer hands on the commits that came meanwhile",
     swap(COMMIT, "if «was_quiet || state.session.pending.outcome.is_some()»", "false"))
rule(THREADS, "A commit wakes the takers", skip(SESSION, "self.queue.wake_takers();"))
rule(THREADS, "A failure fails the group being gathered",
     swap(SHARED, "std::mem::take(&mut session.pending).outcome", "session.pending = Default::default(); None"))
rule(THREADS, "Closing writes the last group",
     swap(UPKEEP, "«[Self::write_group, Self::seal, Self::checkpoint]»;", "[Self::seal, Self::seal, Self::checkpoint]"))
rule(THREADS, "A ticket looks again after it adds its waker",
     precede("channel/ticket.rs", "self.waiters.lock().add(Some(waker));",
             "self.waiters.lock().add(Some(waker)); return Poll::Pending;"))

# Fan-out
rule(PIPELINE, "A batch waits for room in every required channel",
     swap(FAN_OUT, "if «share.required»", "false"))
rule(PIPELINE, "The mark waits for every channel's commit", swap(FAN_OUT, "*batch < first_unsecured", "true"))
rule(PIPELINE, "The mark waits for a memory channel's delivery",
     swap(FAN_OUT, "self.first_open(Target::first_unsecured)", "self.first_open(Target::first_uncommitted)"))
rule(PIPELINE, "A batch carries its own mark only if no other channel is behind",
     swap(FAN_OUT, "target.first_unsecured().is_none()", "true"))
rule(PIPELINE, "A channel skips what it holds", swap(OUTLET, "«is_same_routing».then_some(held)", "false"))
rule(PIPELINE, "A new routing skips nothing", swap(OUTLET, "«is_same_routing».then_some(held)", "true"))
rule(PIPELINE, "Routing by chance skips nothing", swap(OUTLET, "routing.is_repeatable()", "true"))
rule(PIPELINE, "Puts that a failure lost are sent again", swap(TARGET, "parcel.batch > batch", "false"))
rule(PIPELINE, "Puts that a failure kept are not sent again", swap(TARGET, "parcel.batch > batch", "true"))
rule(PIPELINE, "Only this run's progress counts", swap(TARGET, "run == sender.run", "true"))
rule(PIPELINE, "A clean stop saves exact marks", skip("ingest/source/runner.rs", "writer.save_marks();"))
rule(PIPELINE, "A memory channel secures a put only once it is delivered",
     swap("channel/memory.rs", "put.end <= delivered", "true"))

# spooldir
rule(PIPELINE, "A file is retired only once its events are secured",
     swap(SPOOL, "writer.is_secured(batch)", "true"))
rule(PIPELINE, "A file waits for a memory channel's delivery",
     swap(SPOOL, "writer.is_secured(batch)", "writer.is_committed(batch)"))
rule(PIPELINE, "A file's retirement is synced before its cursor goes",
     skip(RETIRE, "self.sync_later(parent_of(path));"))
rule(PIPELINE, "A file's note is synced before its cursor goes",
     skip(RETIRE, "take(depth) { «self.sync_later(dir);»"))
rule(PIPELINE, "An older file goes before a begun one",
     swap("connectors/spooldir/opening.rs", "self.listing.order != Order::Oldest", "true"))

# file_roll
rule(PIPELINE, "Output is synced before its take commits", swap(LOCAL, "self.file.sync()", OK))
rule(PIPELINE, "A take commits the output's length", skip(STEPS, "step.set_cursor(&name, value)?;"))
rule(PIPELINE, "A step's takes commit as one",
     swap("deliver/commits.rs", "first.submit_with(takes)",
          "first.commit()?; takes.try_for_each(Take::commit)?; return Ok(())"))
rule(PIPELINE, "An output's name is committed before it is created",
     skip(OUTPUT, "site.remember(waiting.iter().map(|new| &new.cursor))?;"))
rule(PIPELINE, "An output's directory is synced", swap(SITE, "self.setup.store.sync_dir(dir)", OK, when="are_new"))
rule(PIPELINE, "The way to an output's directory is synced", skip(SITE, "self.setup.store.sync_ancestors(dir)?;"))
rule(PIPELINE, "An output's identity is committed before it is written",
     skip(OUTPUT, "site.remember(cursors.filter(|cursor| cursor.identity.is_some()))?;"))
rule(PIPELINE, "An output is finished only once its commits are durable", swap(STEPS, "*commits <= durable", "true"))
rule(PIPELINE, "An output is finished before the next is named",
     swap(STEPS, "self.site.is_serial() && !self.ended.is_empty()", "false"))
rule(PIPELINE, "A sink recovers after an error", swap(ROLLING, "if «activity.is_err()»", "false"))
rule(PIPELINE, "An uncommitted tail is cut", swap(LOCAL, "file.set_len(keep)", OK))
rule(PIPELINE, "The cut is synced before the cursor goes", swap(LOCAL, "} «file.sync()».doing", OK))
rule(PIPELINE, "An output's removal is synced before its cursor goes",
     skip(RECOVERY, "site.sync_names(own.map(|case| &case.cursor), false)?;"))
rule(PIPELINE, "A sink's dead letters are durable before their take commits",
     swap("deliver/dead_letters.rs", "put.commit()", "put.submit().map(drop)"))

FOLLOWING = "simulation::follow"
KNOWN, NEW_FILES = "ingest/follow/reconcile/streams.rs", "ingest/follow/reconcile/new_files.rs"
APPLY, ENDING, FOLLOWER, ORDER, SCAN, STORE, TURN, UPDATE = (
    f"ingest/follow/{name}.rs"
    for name in ("apply", "ending", "mod", "order", "scan", "store", "turn", "update"))

rule(FOLLOWING, "A file that changed is checked against its stream",
     swap(KNOWN, "file.stamp == stream.stamp && !stream.is_suspect && !may_be_copied", "true"))
rule(FOLLOWING, "Without times of birth, an inode alone is not trusted", swap(KNOWN, "«is_in_doubt» && !file.stamp", "false"))
rule(FOLLOWING, "A stream is searched for by its content", swap(KNOWN, "self.search(stream)?", "Vec::new()"))
rule(FOLLOWING, "A log that starts as before may have been truncated", skip(KNOWN, "self.notice_truncation()?;"))
rule(FOLLOWING, "A deleted file's copy waits for it", swap(KNOWN, "files[deleted].stamp.len > 0", "false"))
rule(FOLLOWING, "A copy may end before its stream does", swap(KNOWN, "len - known <= known - stream.proof.from", "false"))
rule(FOLLOWING, "A shortened log has nothing new", skip(KNOWN, "self.follow_shortening(index, *at, *likeness)?;"))
rule(FOLLOWING, "A short log under the same name is a new one", swap(KNOWN, "is_distinctive || has_its_time || file.was_moved_in", "true"))
rule(FOLLOWING, "A finished stream cannot grow", swap(KNOWN, "if «!has_more» || is_long", "true"))
rule(FOLLOWING, "A backup is the last candidate", swap(KNOWN, "(«file.name.relation == Relation::Backup», self.is_out_of_order", "false"))
rule(FOLLOWING, "An archive waits while its original is there", swap(NEW_FILES, "self.is_being_compressed(at)?", "false"))
rule(FOLLOWING, "A copy of `app.log.tmp` waits", swap(NEW_FILES, "if «other != at» && name.is_temporary", "false"))
rule(FOLLOWING, "A copy of the log is not read", swap(NEW_FILES, "self.as_copy(at, start.len(), is_generation)?", "None"))
rule(FOLLOWING, "A copy counts as sent only once it is", swap(NEW_FILES, "stream.secured >= proof.end()", "true"))
rule(FOLLOWING, "The generation before a new log is no copy of it", swap(NEW_FILES, "is_own && stream.is_none() && !is_backup", "false"))
rule(FOLLOWING, "Files from before the first start are not read", swap(NEW_FILES, "let is_old = «self.log.is_first_scan»", "false"))
rule(FOLLOWING, "The log is checked again after the comparisons", swap(NEW_FILES, "&& «has_new» &&", "false"))
rule(FOLLOWING, "Numbers order the generations, not times", skip(ORDER, "order[place] = member;"))
rule(FOLLOWING, "The direction of the numbers is learned", swap(ORDER, "(«votes != 0»).then_some", "false"))
rule(FOLLOWING, "A second scan confirms a plan", swap(UPDATE, "if «is_routine» ||", "true"))
rule(FOLLOWING, "A volume that is not mounted is waited for", swap(UPDATE, "self.wait_for_volume(name)", "false"))
rule(FOLLOWING, "A link's target has rotated files too", swap(SCAN, "self.disk.is_link(name)", "false"))
rule(FOLLOWING, "A generation that is found late keeps its place", swap(APPLY, "«successors[at]».filter", "None"))
rule(FOLLOWING, "An unread generation gets a proof", swap(APPLY, "self.prober.first_lines(file)", "None"))
rule(FOLLOWING, "Earlier generations go first", swap(TURN, "stream.precedence != Precedence::Cleared", "false"))
rule(FOLLOWING, "A log's first lines wait for a scan", swap(TURN, "is_doubtful && self.is_stale(key)", "false"))
rule(FOLLOWING, "Zeros are not sent", swap(FOLLOWER, "reader.stops_at_zeros = «true»", "false"))
rule(FOLLOWING, "An event goes on in the next generation", swap(ENDING, "let may_go_on = «!is_live»", "false"))
rule(FOLLOWING, "A joined event is not sent again", skip(STORE, "joins.extend(from.details.state.joined);"))
