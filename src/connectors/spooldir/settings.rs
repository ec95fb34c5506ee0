//! The keys of `spooldir`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::Spool;
use super::claims::Claims;
use super::listing::{Listing, Order};
use super::retire::{Policy, Retirer};
use crate::codec::read::{Charset, DESERIALIZERS, DecodePolicy, Format, Layout};
use crate::component::Need;
use crate::config::{Component, Name, Settings, choices, key, keys};
use crate::disk::{self, Access, Disk, Purpose};
use crate::flume::java_regex::Pattern;
use crate::ingest::file;
use crate::ingest::file::{FILE_KEYS, Reader};
use crate::ingest::interceptor;
use crate::ingest::source::SourcePlan;

choices! {
    /// Whether a finished file is deleted.
    enum Delete { Never = "never", Immediate = "immediate" }
}

choices! {
    /// How a finished file is marked.
    enum Tracking { Rename = "rename", TrackerDir = "tracker_dir" }
}

/// The limit on lines where an interceptor needs them whole: that of `TAILDIR` and `exec`.
const WHOLE_LINE_LENGTH: usize = 8 << 20;

keys! {
    KEYS;
    /// The directory to read.
    SPOOL_DIR: PathBuf = key("spoolDir");
    /// Added to the name of a finished file. Files with this ending are not read.
    SUFFIX: String = key("fileSuffix").default(".COMPLETED");
    /// Whether a finished file is deleted rather than marked.
    DELETE: Delete = key("deletePolicy").default("never");
    /// Whether a finished file is renamed, or left alone and noted in `trackerDir`.
    TRACKING: Tracking = key("trackingPolicy").default("rename");
    /// Where `tracker_dir` keeps its notes, relative to `spoolDir`.
    TRACKER_DIR: PathBuf = key("trackerDir").default(".flumespool");
    /// Only files whose whole name matches this Java pattern are read.
    INCLUDE: Option<String> = key("includePattern");
    /// Files and directories whose whole name matches this Java pattern are passed over.
    IGNORE: Option<String> = key("ignorePattern");
    /// Whether subdirectories are read too.
    RECURSIVE: bool = key("recursiveDirectorySearch").default("false");
    /// Which file goes first, by the time of its last change.
    ORDER: Order = key("consumeOrder").default("oldest");
    /// Whether events get a header with the name of their file.
    BASENAME_HEADER: bool = key("basenameHeader").default("false");
    /// The name of that header.
    BASENAME_HEADER_KEY: String = key("basenameHeaderKey").default("basename");
    /// The pause between listings of an idle directory.
    POLL_DELAY: Duration = key("pollDelay").millis().default("500");
    /// How long a file that may still be written to must stay unchanged to count as complete.
    SETTLE_TIME: Duration = key("settleTime").millis().default("500");
    /// The charset of the files. Without it or `decodeErrorPolicy`, bytes pass unchanged.
    INPUT_CHARSET: Option<Charset> = key("inputCharset");
    /// What becomes of bytes that are not valid in the charset: `FAIL` if only `inputCharset` is set.
    DECODE_POLICY: Option<DecodePolicy> = key("decodeErrorPolicy");
    /// How a file is split into events: `LINE`, `AVRO` or `BLOB`.
    DESERIALIZER: Name = key("deserializer").default("LINE");
    /// Overrides `deserializer.maxLineLength`.
    MAX_LINE_LENGTH: Option<usize> = key("bufferMaxLineLength").at_least(1);
    /// Lines are never buffered.
    _BUFFER_LINES: () = key("bufferMaxLines");
    /// A full channel wakes the source as soon as it has room.
    _MAX_BACKOFF: () = key("maxBackoff");
}

pub(crate) const SPOOLDIR: Component<SourcePlan> = Component {
    alias: "spooldir",
    classes: &["org.apache.flume.source.SpoolDirectorySource"],
    help: "Reads the files that are dropped into a directory, each exactly once, and then renames \
           or deletes them.",
    keys: &[KEYS, FILE_KEYS],
    configure,
};

/// What the source needs of its settings, beyond listing, reading and retiring.
pub(super) struct Options {
    pub name: String,
    pub path_header: Option<String>,
    pub basename_header: Option<String>,
    pub poll_delay: Duration,
    pub settle_time: Duration,
    /// The key that limits the size of an event, and its value.
    pub size_limit: (&'static str, usize),
}

fn configure(settings: &Settings) -> Option<SourcePlan> {
    settings.needs(Need::Preflight);
    let dir = settings.get(SPOOL_DIR);
    settings.expect_directory(SPOOL_DIR, &dir);
    let suffix = settings.get(SUFFIX);
    if suffix.contains(['/', '\0']) {
        settings.error(SUFFIX, "it is not part of a file name", "remove the `/`");
    }
    let (tracker_dir, tracking) = (settings.get(TRACKER_DIR), settings.get(TRACKING));
    let policy = match (settings.get(DELETE), tracking) {
        (Delete::Immediate, _) => Policy::Delete,
        (Delete::Never, Tracking::Rename) => Policy::Rename,
        (Delete::Never, Tracking::TrackerDir) => Policy::Note,
    };
    let include = settings.parse(INCLUDE, Pattern::whole);
    let ignore = settings.parse(IGNORE, Pattern::whole);
    let (is_recursive, order) = (settings.get(RECURSIVE), settings.get(ORDER));
    let basename_header = settings.get(BASENAME_HEADER_KEY);
    let (charset, on_error) = (settings.get(INPUT_CHARSET), settings.get(DECODE_POLICY));
    let max_length = settings.get(MAX_LINE_LENGTH);
    let mut format = settings.nested(DESERIALIZER, &DESERIALIZERS);
    if let Some(Layout::Lines(lines)) = format.as_mut().map(|format| &mut format.0) {
        let lines = Arc::make_mut(lines);
        lines.decode(charset, on_error, DecodePolicy::Fail);
        let is_chosen = settings.is_set("deserializer.maxLineLength");
        if !is_chosen && interceptor::any_parses_records(settings) {
            lines.max_length = WHOLE_LINE_LENGTH;
        }
        lines.max_length = max_length.unwrap_or(lines.max_length);
    }
    let size_limit = match format.as_ref().map(Format::size_limit).unwrap_or_default() {
        ("deserializer.maxLineLength", limit) if max_length.is_some() => {
            (MAX_LINE_LENGTH.declaration.name, limit)
        }
        other => other,
    };
    let options = Options {
        name: settings.name().into(),
        path_header: file::path_header(settings),
        basename_header: settings.get(BASENAME_HEADER).then_some(basename_header),
        poll_delay: settings.get(POLL_DELAY).max(Duration::from_millis(1)),
        settle_time: settings.get(SETTLE_TIME),
        size_limit,
    };
    let reader = Reader::new(settings, format)?;
    let counters = settings.counters().clone();
    Some(SourcePlan::new(move |disk| {
        let disk = disk::checking_links(&disk, Purpose::Input);
        let dir = file::absolute(&dir)?;
        file::require_directory(&*disk, "spoolDir", &dir)?;
        let tracker_dir = dir.join(tracker_dir);
        let notes = (policy == Policy::Note).then(|| identity(&*disk, &tracker_dir) + &suffix);
        let patterns =
            (include.is_some() || ignore.is_some()).then(|| format!("{include:?} {ignore:?}"));
        let claims = Claims::new(&dir, notes, patterns)?;
        let retirer = Retirer::new(disk.clone(), policy, &suffix, &dir, &tracker_dir);
        let listing = Listing {
            dir,
            tracker_dir,
            suffix,
            include,
            ignore,
            is_recursive,
            order,
        };
        let spool = Spool::new(disk, options, listing, reader, retirer, claims, &counters);
        Ok(Box::new(spool))
    }))
}

/// What a tracker directory is for every process, whatever path leads to it there.
fn identity(disk: &dyn Disk, dir: &Path) -> String {
    // Writing the first note reports a failure.
    let _ = disk.create_dirs(dir, Access::Umask);
    match disk.metadata(dir) {
        Ok(found) => format!("{}:{}", found.id.device, found.id.inode),
        Err(_) => dir.to_string_lossy().into(),
    }
}
