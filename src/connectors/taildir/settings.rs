//! The keys of `TAILDIR`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::positions::PositionFile;
use super::{Phase, Tailer};
use crate::codec::read::{Charset, DecodePolicy, Format, Lines, MULTILINE_KEYS, Multiline};
use crate::component::Need;
use crate::config::{Component, Family, Settings, key, keys};
use crate::ingest::file;
use crate::ingest::file::{FILE_KEYS, Reader};
use crate::ingest::follow::{Follower, Group, Groups, Options};
use crate::ingest::source::SourcePlan;

keys! {
    KEYS;
    /// The files to follow, as globs with commas between them: `/var/log/app/*.log`.
    GLOBS: Option<Vec<PathBuf>> = key("paths");
    /// The same for a group with a name, by which it can have headers.
    NAMED_GLOBS: Family<Vec<PathBuf>> = key("paths.<GROUP>");
    /// The names of the groups of files that are given in Flume's way.
    GROUPS: Option<Vec<String>> = key("filegroups");
    /// Such a group's path. Its last part is a Java pattern for whole names; directories may have wildcards.
    PATHS: Family<PathBuf> = key("filegroups.<GROUP>");
    /// Further directories that logs are rotated into. A log's own and those in it are always searched.
    ROTATED_DIRS: Option<Vec<PathBuf>> = key("rotatedDirs");
    /// A header for every event of a group.
    HEADERS: Family<String> = key("headers.<GROUP>.<NAME>");
    /// Where positions are exported in Flume's format. One changed there applies at the next start.
    POSITION_FILE: PathBuf = key("positionFile").default("~/.flume/taildir_position.json");
    /// The pause between writes of the position file.
    WRITE_INTERVAL: Duration = key("writePosInterval").millis().default("3000");
    /// Whether the files that a group has at its first start are read from their end.
    SKIP_TO_END: bool = key("skipToEnd").default("false");
    /// Whether events get the header `byteoffset`, which says where they start in their file.
    OFFSET_HEADER: bool = key("byteOffsetHeader").default("false");
    /// The most batches from one file before the next has its turn. More than 32 count as 32.
    TURN_BATCHES: usize = key("maxBatchCount").default("32").at_least(1).lenient();
    /// Where writers cannot be seen, how long a rotated file must stay unchanged to count as ended.
    IDLE_TIMEOUT: Duration = key("idleTimeout").millis().default("120000");
    /// Whether inotify announces changes. Without it, they are found every `pollDelay`.
    WATCH: bool = key("inotify").default("true");
    /// The pause between checks for changes that the file system has not announced.
    POLL_DELAY: Duration = key("pollDelay").millis().default("1000").at_least(1);
    /// The longest event, in UTF-16 units. The rest of a longer line goes into further events.
    MAX_LINE_LENGTH: usize = key("maxLineLength").default("8388608").at_least(1).at_most(32 << 20);
    /// Sends a last line that has had no line end for this long. Without it, the line waits.
    PARTIAL_TIMEOUT: Option<Duration> = key("partialLineTimeout").millis();
    /// Sends a joined event when no line has followed for this long.
    MULTILINE_TIMEOUT: Duration = key("multiline.timeout").millis().default("3000");
    /// The charset of the files, which are then converted to UTF-8. Without it, bytes pass unchanged.
    INPUT_CHARSET: Option<Charset> = key("inputCharset");
    /// What becomes of bytes that are not valid in the charset: `REPLACE` if only `inputCharset` is set.
    DECODE_POLICY: Option<DecodePolicy> = key("decodeErrorPolicy");
    /// Directories are listed when they change.
    _CACHE: () = key("cachePatternMatching");
}

pub(crate) const TAILDIR: Component<SourcePlan> = Component {
    alias: "TAILDIR",
    classes: &["org.apache.flume.source.taildir.TaildirSource"],
    help: "Follows growing files, and sends each line exactly once however they are rotated.",
    keys: &[
        KEYS,
        FILE_KEYS,
        MULTILINE_KEYS,
        crate::ingest::source::BACKOFF_KEYS,
    ],
    configure,
};

fn configure(settings: &Settings) -> Option<SourcePlan> {
    settings.needs(Need::Preflight);
    let groups = configure_groups(settings);
    let mut lines = Lines::new(settings.get(MAX_LINE_LENGTH));
    lines.multiline = Multiline::configure(settings);
    let (charset, policy) = (settings.get(INPUT_CHARSET), settings.get(DECODE_POLICY));
    lines.decode(charset, policy, DecodePolicy::Replace);
    let mut options = Options {
        name: settings.name().into(),
        path_header: file::path_header(settings),
        skips_to_end: settings.get(SKIP_TO_END),
        turn_batches: settings.get(TURN_BATCHES).min(32),
        idle_timeout: settings.get(IDLE_TIMEOUT),
        poll_delay: settings.get(POLL_DELAY),
        watches: settings.get(WATCH),
        rotated_dirs: settings.get(ROTATED_DIRS).unwrap_or_default(),
        partial_timeout: settings.get(PARTIAL_TIMEOUT),
        multiline_timeout: Some(settings.get(MULTILINE_TIMEOUT))
            .filter(|_| lines.multiline.is_some()),
    };
    let mut reader = Reader::new(settings, Some(Format::lines(lines)))?;
    // A limit on batches means little unless their size is limited too.
    reader.batch_size.is_chosen |= settings.is_set(TURN_BATCHES);
    reader.offset_header = settings.get(OFFSET_HEADER).then_some("byteoffset");
    // Flume's default follows `-Duser.home`.
    let position_file = match settings.global("user.home", "HOME") {
        Some(home) if !settings.is_set(POSITION_FILE) => {
            PathBuf::from(home).join(".flume/taildir_position.json")
        }
        _ => settings.get(POSITION_FILE),
    };
    let (counters, write_interval) = (settings.counters().clone(), settings.get(WRITE_INTERVAL));
    Some(SourcePlan::new(move |disk| {
        let path = file::absolute(&position_file)?;
        let (positions, imports) = PositionFile::open(disk.clone(), path, &options.name)?;
        for dir in &mut options.rotated_dirs {
            *dir = file::absolute(dir)?;
        }
        let groups = Groups {
            all: groups,
            excluded: positions.files(),
        };
        Ok(Box::new(Tailer {
            follower: Follower::new(disk.clone(), options, groups, reader, &counters),
            positions,
            phase: Phase::New(imports),
            write_interval,
            next_export: disk.now(),
            disk,
        }))
    }))
}

fn configure_groups(settings: &Settings) -> Vec<Group> {
    let (names, headers) = (
        settings.get(GROUPS).unwrap_or_default(),
        settings.members(HEADERS),
    );
    let mut groups = Vec::new();
    let mut add = |key: String, name: Option<&str>, path: &Path, is_glob: bool| {
        let own = (headers.iter()).filter_map(|(member, value)| {
            Some((member.strip_prefix(name?)?.strip_prefix('.')?, value))
        });
        let remedy = match is_glob {
            true => "end the path with a name or a glob, such as `*.log`",
            false => {
                "end the path with a Java pattern for file names, such as `.*[.]log`, or give a glob such as `*.log` in `paths`"
            }
        };
        match Group::new(path, is_glob, own.collect()) {
            Ok(group) => {
                if let Some(dir) = group.fixed_dir() {
                    settings.expect_directory(key, &dir);
                }
                groups.push(group);
            }
            Err(problem) => settings.error(key, problem, remedy),
        }
    };
    let named_globs = settings.members(NAMED_GLOBS);
    for name in &names {
        match settings.member(PATHS, name) {
            Some(path) => add(PATHS.at(name), Some(name), &path, false),
            None if named_globs.iter().any(|(other, _)| other == name) => {}
            None => settings.warn(
                GROUPS,
                format!("the group {name} has no path"),
                format!("set `{}`", PATHS.at(name)),
            ),
        }
    }
    for (name, globs) in &named_globs {
        globs
            .iter()
            .for_each(|glob| add(NAMED_GLOBS.at(name), Some(name), glob, true));
    }
    for glob in settings.get(GLOBS).unwrap_or_default() {
        add("paths".into(), None, &glob, true);
    }
    for (name, _) in settings.members(PATHS) {
        if !names.contains(&name) {
            let remedy = "add its name to `filegroups`";
            settings.warn(PATHS.at(&name), "this group is not read", remedy);
        }
    }
    if groups.is_empty() && !settings.has_errors() {
        let remedy = "set `paths = /var/log/app/*.log`, or `filegroups` and `filegroups.NAME`";
        settings.error(GROUPS, "no group has a path", remedy);
    }
    groups
}
