//! How `file_roll` names its files.

use jiff::ZonedDateTime;

use super::rolling::next_number;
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
            help: "Names files `T-N`: when the sink opened its first, in milliseconds since 1970, and a \
                   count from 1.",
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
        let (mut stamp, mut count) = (String::new(), 0u64);
        move || {
            match manager.stamp {
                // Not before now, since recovery has to learn the numbers of earlier runs.
                Stamp::Start if stamp.is_empty() => stamp = next_number(0).to_string(),
                Stamp::Start => {}
                Stamp::Opening => {
                    let now = ZonedDateTime::now().strftime("%Y%m%d%H%M%S").to_string();
                    if now != stamp {
                        (stamp, count) = (now, 0);
                    }
                }
            }
            count += 1;
            format!("{}{stamp}-{count}{}", manager.prefix, manager.suffix)
        }
    }
}
