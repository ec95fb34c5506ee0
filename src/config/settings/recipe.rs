//! What a component needs, whether it has changed, and configuring it again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use super::Settings;
use crate::component::Need;
use crate::component::metrics::Counters;
use crate::config::{Environment, Key, Origin, Property};
use crate::disk;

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
    /// Declares what the component needs.
    pub fn needs(&self, need: Need) {
        self.shared.needs.borrow_mut().push(need);
    }

    /// Reads a port that the component listens on, and declares it.
    pub fn get_port(&self, key: Key<u16>) -> u16 {
        let port = self.get(key);
        self.needs(Need::Port(port));
        port
    }

    /// Reads the path of a file that the component reads when it starts, and declares it.
    pub fn get_file(&self, key: Key<Option<PathBuf>>) -> Option<PathBuf> {
        self.get(key)
            .inspect(|it| self.needs(Need::File(it.clone())))
    }

    pub(crate) fn declared_needs(&self) -> Vec<Need> {
        self.shared.needs.borrow().clone()
    }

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

    /// A hash of a configured component's keys and values, and of the
    /// [files that it needs](Need::File). It can be compared only within one process.
    pub(crate) fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let globals = self.shared.globals.borrow();
        let own = self.properties().map(|(key, it)| (key, it.value.as_str()));
        for property in own.chain(globals.iter().map(|(key, value)| (&**key, &**value))) {
            property.hash(&mut hasher);
        }
        for need in self.declared_needs() {
            // Reading a pipe would wait for its writer.
            if let Need::File(path) = need
                && path.is_file()
            {
                disk::os().read(&path, FILE_BYTES).ok().hash(&mut hasher);
            }
        }
        hasher.finish()
    }
}
