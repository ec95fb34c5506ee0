//! The keys of `TAILDIR`.

use std::path::PathBuf;
use std::time::Duration;

use super::Tailer;
use super::groups::{Group, Groups};
use super::positions::PositionFile;
use crate::codec::read::{Charset, DecodePolicy, Format, Lines, MULTILINE_KEYS, Multiline};
use crate::config::{Component, Family, Settings, key, keys};
use crate::source::SourcePlan;
use crate::source::file::{self, FILE_KEYS, Reader};

keys! {
    KEYS;
    /// The names of the groups of files.
    GROUPS: Vec<String> = key("filegroups");
    /// A group's path. Its last part is a Java pattern for whole names; directories may have wildcards.
    PATHS: Family<PathBuf> = key("filegroups.<GROUP>");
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
    /// How long a file that was rotated out of its group is followed after its last change.
    IDLE_TIMEOUT: Duration = key("idleTimeout").millis().default("120000");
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
    keys: &[KEYS, FILE_KEYS, MULTILINE_KEYS, crate::source::BACKOFF_KEYS],
    configure,
};

pub(super) struct Options {
    pub name: String,
    pub path_header: Option<String>,
    pub skips_to_end: bool,
    pub turn_batches: usize,
    pub idle_timeout: Duration,
    pub poll_delay: Duration,
    pub write_interval: Duration,
    pub partial_timeout: Option<Duration>,
    /// `None` unless lines are joined.
    pub multiline_timeout: Option<Duration>,
}

fn configure(settings: &Settings) -> Option<SourcePlan> {
    let names = settings.get(GROUPS);
    let headers = settings.members(HEADERS);
    let groups: Vec<_> = names
        .iter()
        .filter_map(|name| configure_group(settings, name, &headers))
        .collect();
    for (name, _) in settings.members(PATHS) {
        if !names.contains(&name) {
            let remedy = "add its name to `filegroups`";
            settings.warn(PATHS.at(&name), "this group is not read", remedy);
        }
    }
    if groups.is_empty() && !settings.has_errors() {
        settings.error(GROUPS, "no group has a path", "set `filegroups.NAME`");
    }
    let mut lines = Lines::new(settings.get(MAX_LINE_LENGTH));
    lines.multiline = Multiline::configure(settings);
    let (charset, policy) = (settings.get(INPUT_CHARSET), settings.get(DECODE_POLICY));
    lines.decode(charset, policy, DecodePolicy::Replace);
    let options = Options {
        name: settings.name().into(),
        path_header: file::path_header(settings),
        skips_to_end: settings.get(SKIP_TO_END),
        turn_batches: settings.get(TURN_BATCHES).min(32),
        idle_timeout: settings.get(IDLE_TIMEOUT),
        poll_delay: settings.get(POLL_DELAY),
        write_interval: settings.get(WRITE_INTERVAL),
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
    let counters = settings.counters().clone();
    Some(SourcePlan::new(move |disk| {
        let path = file::absolute(&position_file)?;
        let positions = PositionFile::open(disk.clone(), &path, &options.name)?;
        let groups = Groups::new(groups, path);
        let tailer = Tailer::new(disk, options, groups, reader, positions, &counters);
        Ok(Box::new(tailer))
    }))
}

fn configure_group(settings: &Settings, name: &str, headers: &[(String, String)]) -> Option<Group> {
    let key = PATHS.at(name);
    let Some(path) = settings.member(PATHS, name) else {
        settings.warn(
            GROUPS,
            format!("the group {name} has no path"),
            format!("set `{key}`"),
        );
        return None;
    };
    let headers = headers
        .iter()
        .filter_map(|(member, value)| Some((member.strip_prefix(name)?.strip_prefix('.')?, value)));
    let remedy =
        "end the path with a Java pattern for file names, such as `.*[.]log` rather than `*.log`";
    let group = Group::new(&path, headers.collect())
        .map_err(|problem| settings.error(key.clone(), problem, remedy))
        .ok()?;
    if let Some(dir) = group.fixed_dir() {
        settings.expect_directory(key, &dir);
    }
    Some(group)
}
