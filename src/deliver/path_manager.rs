//! How `file_roll` names its files.

use std::sync::atomic::{AtomicI64, Ordering};

use jiff::{Timestamp, ZonedDateTime};

use crate::config::{Component, Key, Settings, Table, key, keys};

keys! {
    KEYS;
    /// What each name starts with.
    PREFIX: Option<String> = key("prefix");
    /// What each name ends with, after a dot.
    EXTENSION: Option<String> = key("extension");
}

/// Every path manager.
pub const ALL: Table<PathManager> = Table {
    kind: "path manager",
    components: &[
        Component {
            alias: "default",
            classes: &["org.apache.flume.formatter.output.DefaultPathManager$Builder"],
            help: "Names files `T-N`: the sink's start in milliseconds since 1970, and a count from 1.",
            keys: &[KEYS],
            configure: |settings| Some(PathManager::new(settings, Stamp::Start)),
        },
        Component {
            alias: "rolltime",
            classes: &["org.apache.flume.formatter.output.RollTimePathManager$Builder"],
            help: "Names files `yyyyMMddHHmmss-N`: the local time when each is opened, and a count \
                   from 1 within that second.",
            keys: &[KEYS],
            configure: |settings| Some(PathManager::new(settings, Stamp::Opening)),
        },
    ],
};

/// A configured path manager.
#[derive(Clone)]
pub struct PathManager {
    prefix: String,
    suffix: String,
    stamp: Stamp,
}

/// Which time a name shows.
#[derive(Clone, Copy)]
enum Stamp {
    Start,
    Opening,
}

impl PathManager {
    fn new(settings: &Settings, stamp: Stamp) -> Self {
        let part = |key: Key<Option<String>>| {
            let text = settings.get(key)?;
            if text.contains(['/', '\0']) {
                let problem = "a file's name cannot contain `/` or NUL";
                settings.error(key, problem, "put the directories in `sink.directory`");
            }
            Some(text)
        };
        Self {
            prefix: part(PREFIX).unwrap_or_default(),
            suffix: part(EXTENSION).map_or(String::new(), |extension| format!(".{extension}")),
            stamp,
        }
    }

    /// The names for one run of a sink.
    pub(crate) fn start(&self) -> impl FnMut() -> String + Send + use<> {
        let manager = self.clone();
        let (mut stamp, mut count) = (unique_millis(&LAST_STAMP, 0).to_string(), 0u64);
        move || {
            if let Stamp::Opening = manager.stamp {
                let now = ZonedDateTime::now().strftime("%Y%m%d%H%M%S").to_string();
                if now != stamp {
                    (stamp, count) = (now, 0);
                }
            }
            count += 1;
            format!("{}{stamp}-{count}{}", manager.prefix, manager.suffix)
        }
    }
}

/// Sinks that share a directory get a series each.
static LAST_STAMP: AtomicI64 = AtomicI64::new(0);

/// The time, but more than `gap` later than the `last` that was given.
pub(crate) fn unique_millis(last: &AtomicI64, gap: i64) -> i64 {
    last.fetch_max(Timestamp::now().as_millisecond() - 1, Ordering::Relaxed);
    last.fetch_add(gap + 1, Ordering::Relaxed) + gap + 1
}
