//! Telling whether a component has changed, and configuring it again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::Settings;
use crate::component::metrics::Counters;
use crate::config::{Environment, Origin, Property};
use crate::disk;

/// A key with one of these in its name may name a file that the component reads when it starts.
const FILE_WORDS: &[&str] = &[
    "cert",
    "credential",
    "key",
    "login",
    "password",
    "schema",
    "script",
    "secret",
    "ssl",
    "store",
    "token",
];
/// No component reads a larger one.
const FILE_BYTES: usize = 16 << 20;

/// All that went into a component's [`Settings`], with its variables replaced.
#[derive(Clone)]
pub(crate) struct Recipe {
    name: String,
    prefix: String,
    origin: Origin,
    properties: Vec<Property>,
    batch_limit: Option<usize>,
    counters: Counters,
    environment: Arc<Environment>,
}

impl Recipe {
    pub(crate) fn settings(&self) -> Settings {
        let properties = self.properties.iter().cloned();
        let settings = Settings::new(&self.name, &self.prefix, self.origin.clone(), properties);
        settings.shared.batch_limit.set(self.batch_limit);
        settings.count_in(self.counters.clone());
        settings.in_environment(Rc::new((*self.environment).clone()))
    }
}

impl Settings {
    /// Makes `counters` the component's, unless it has been configured already.
    pub(crate) fn count_in(&self, counters: Counters) {
        self.shared.counters.get_or_init(|| counters);
    }

    pub(crate) fn recipe(&self, environment: &Arc<Environment>) -> Recipe {
        Recipe {
            name: self.shared.name.clone(),
            prefix: self.prefix.clone(),
            origin: self.shared.origin.clone(),
            properties: self.shared.properties.values().cloned().collect(),
            batch_limit: self.shared.batch_limit.get(),
            counters: self.counters().clone(),
            environment: Arc::clone(environment),
        }
    }

    /// A hash of a configured component's keys and values, and of the key files, stores and scripts
    /// that they name. It can be compared only within one process.
    pub(crate) fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let globals = self.shared.globals.borrow();
        let own = self.properties().map(|(key, it)| (key, it.value.as_str()));
        for (key, value) in own.chain(globals.iter().map(|(key, value)| (&**key, &**value))) {
            (key, value).hash(&mut hasher);
            let key = key.to_ascii_lowercase();
            let may_name_files = FILE_WORDS.iter().any(|word| key.contains(word));
            if !may_name_files || key.starts_with("filegroups") {
                continue;
            }
            let words = value.split([',', ' ', '"']).filter(|word| *word != value);
            for name in words.chain([value]) {
                let path = Path::new(name.strip_prefix("file:").unwrap_or(name));
                if path.is_file() {
                    disk::os().read(path, FILE_BYTES).ok().hash(&mut hasher);
                }
            }
        }
        hasher.finish()
    }
}
