//! Components that would get in each other's way in a spool directory.

use std::path::{Path, PathBuf};

use crate::config::Settings;
use crate::config::paths::resolved;
use crate::connectors;
use crate::connectors::channel::{SINK_CHANNEL, SOURCE_CHANNELS};

const SPOOL_DIR: &str = "spoolDir";
const ROLL_DIR: &str = "sink.directory";
const PATTERNS: &[&str] = &["includePattern", "ignorePattern"];

struct Spool<'a> {
    settings: &'a Settings,
    dir: PathBuf,
    is_recursive: bool,
}

impl Spool<'_> {
    /// Whether it lists the files in `dir`. It passes over hidden directories.
    fn lists(&self, dir: &Path) -> bool {
        dir.strip_prefix(&self.dir).is_ok_and(|below| {
            let is_seen = |part: &std::ffi::OsStr| !part.as_encoded_bytes().starts_with(b".");
            below.iter().all(|part| self.is_recursive && is_seen(part))
        })
    }

    fn has_patterns(&self) -> bool {
        PATTERNS.iter().any(|key| self.settings.is_set(*key))
    }
}

/// Records an error where events would surely be repeated, and a warning where patterns or the
/// wiring may keep the two apart.
pub(crate) fn check(sources: &[Settings], sinks: &[Settings]) {
    let directory = |settings: &Settings, key| Some(resolved(Path::new(settings.value(key)?)));
    let mut spools = Vec::<Spool>::new();
    for settings in sources
        .iter()
        .filter(|it| connectors::SOURCES.alias_of(it) == "spooldir")
    {
        let Some(dir) = directory(settings, SPOOL_DIR) else {
            continue;
        };
        let recursive = settings
            .value("recursiveDirectorySearch")
            .unwrap_or_default();
        let spool = Spool {
            settings,
            dir,
            is_recursive: recursive.to_ascii_lowercase().starts_with("true"),
        };
        for other in spools
            .iter()
            .filter(|it| it.lists(&spool.dir) || spool.lists(&it.dir))
        {
            let problem = format!(
                "the source `{}` reads these files too",
                other.settings.name()
            );
            let has_same_patterns =
                settings.fingerprint(PATTERNS) == other.settings.fingerprint(PATTERNS);
            if has_same_patterns && (spool.dir == other.dir || !spool.has_patterns()) {
                let remedy =
                    "give each source a directory of its own, or one source several channels";
                settings.error(SPOOL_DIR, problem, remedy);
            } else {
                let remedy = "make sure that no file matches the patterns of both";
                settings.warn(
                    SPOOL_DIR,
                    format!("{problem}, unless patterns part them"),
                    remedy,
                );
            }
        }
        spools.push(spool);
    }
    for settings in sinks
        .iter()
        .filter(|it| connectors::SINKS.alias_of(it) == "file_roll")
    {
        let Some(dir) = directory(settings, ROLL_DIR) else {
            continue;
        };
        for spool in spools.iter().filter(|spool| spool.lists(&dir)) {
            let (name, remedy) = (
                spool.settings.name(),
                "write to a directory that no source reads",
            );
            let is_loop =
                (spool.settings.get(SOURCE_CHANNELS)).contains(&settings.get(SINK_CHANNEL).0);
            if is_loop && !spool.has_patterns() {
                let problem = format!(
                    "the source `{name}` would read these files back into this sink's channel, for ever"
                );
                settings.error(ROLL_DIR, problem, remedy);
            } else {
                let problem =
                    format!("the source `{name}` may read these files, and rename or delete them");
                settings.warn(ROLL_DIR, problem, remedy);
            }
        }
    }
}
