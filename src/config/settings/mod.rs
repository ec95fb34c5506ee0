//! The keys of one component, and the problems found with them.

mod read;
mod recipe;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::path::Path;
use std::rc::Rc;

use super::unknown::{Known, report_unknown};
use super::value::is_separator;
use super::{
    Declaration, Diagnostic, Diagnostics, Environment, KeyName, Origin, Property, Severity,
    parse_properties,
};
use crate::component::Need;
use crate::component::metrics::Counters;
pub(crate) use recipe::Recipe;

/// What a component shares with the parts nested in it.
#[derive(Default)]
struct Shared {
    name: String,
    origin: Origin,
    properties: BTreeMap<String, Property>,
    known: RefCell<Known>,
    diagnostics: RefCell<Diagnostics>,
    reported: RefCell<HashSet<(String, String)>>,
    errors: Cell<usize>,
    /// The keys whose values have turned out to be secret.
    hidden: RefCell<HashSet<String>>,
    batch_limit: Cell<Option<usize>>,
    counters: OnceCell<Counters>,
    needs: RefCell<Vec<Need>>,
    /// The global settings that were asked for and have a value.
    globals: RefCell<BTreeMap<String, String>>,
    environment: OnceCell<Rc<Environment>>,
}

/// The keys of one component, or of a part nested in it, and the problems found with them.
#[derive(Clone)]
pub struct Settings {
    shared: Rc<Shared>,
    /// What all its keys start with: empty, or ending in a dot.
    prefix: String,
    parent: Option<Rc<Settings>>,
}

impl Settings {
    /// The component `name`, declared at `origin`, whose `properties` all start with `prefix`.
    pub fn new(
        name: &str,
        prefix: &str,
        origin: Origin,
        properties: impl IntoIterator<Item = Property>,
    ) -> Self {
        let properties = properties
            .into_iter()
            .map(|property| (property.key.clone(), property))
            .collect();
        let shared = Rc::new(Shared {
            name: name.into(),
            origin,
            properties,
            ..Shared::default()
        });
        let settings = Self {
            shared,
            prefix: prefix.into(),
            parent: None,
        };
        for property in settings.shared.properties.values() {
            for remark in &property.remarks {
                settings.record(property.diagnostic(
                    remark.severity,
                    &remark.problem,
                    &remark.remedy,
                ));
            }
        }
        settings
    }

    /// The settings of a component named `test`, from properties without a prefix. For tests; see
    /// also [`Component::from_text`](super::Component::from_text).
    pub fn from_text(text: &str) -> Self {
        let properties = parse_properties("test", text.as_bytes(), &mut Diagnostics::default());
        Self::new(
            "test",
            "",
            Origin {
                file: "test".into(),
                line: 0,
            },
            properties,
        )
    }

    /// The name of the source, channel, sink or group.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Gives the component the process's global settings. Without this it has none.
    #[must_use]
    pub fn in_environment(self, environment: Rc<Environment>) -> Self {
        self.shared.environment.get_or_init(|| environment);
        self
    }

    /// The process's variables and global settings, if it was given them.
    pub fn environment(&self) -> Option<&Environment> {
        self.shared.environment.get().map(Rc::as_ref)
    }

    /// One of Flume's global settings: the system property, or else the environment variable.
    pub fn global(&self, property: &str, variable: &str) -> Option<String> {
        let environment = self.shared.environment.get()?;
        let mut values = environment
            .system_properties
            .get(property)
            .into_iter()
            .chain(environment.variables.get(variable));
        let value = values.find(|value| !value.is_empty())?;
        self.depends_on(property, value);
        Some(value.clone())
    }

    /// Has a reload restart the component if this value from outside its keys changes.
    pub(crate) fn depends_on(&self, name: &str, value: &str) {
        let mut globals = self.shared.globals.borrow_mut();
        globals.insert(name.into(), value.into());
    }

    /// The counters of the source, channel, sink or group, which the agent reports.
    pub fn counters(&self) -> &Counters {
        self.shared.counters.get_or_init(Counters::default)
    }

    /// The settings that these are nested in, or these if there are none. A selector finds its
    /// source's `channels` there.
    pub fn parent(&self) -> &Self {
        self.parent.as_deref().unwrap_or(self)
    }

    /// Whether the file gives the key a value.
    pub fn is_set(&self, key: impl KeyName) -> bool {
        self.find(key.key_name())
            .is_some_and(|property| !property.value.is_empty())
    }

    /// Whether the file has the key with nothing after it, which otherwise counts as absent.
    pub fn is_blank(&self, key: impl KeyName) -> bool {
        self.find(key.key_name())
            .is_some_and(|property| property.value.is_empty())
    }

    /// Records an error. The key and its value are shown with it, so `problem` need not repeat them.
    pub fn error(&self, key: impl KeyName, problem: impl Display, remedy: impl Display) {
        self.report(Severity::Error, key.key_name(), problem, remedy);
    }

    /// Keeps the key's value out of every problem that is shown with it.
    pub(crate) fn hide_value(&self, key: impl KeyName) {
        let key = self.find(key.key_name()).map(|it| it.key.clone());
        self.shared.hidden.borrow_mut().extend(key);
    }

    /// Records a warning.
    pub fn warn(&self, key: impl KeyName, problem: impl Display, remedy: impl Display) {
        self.report(Severity::Warning, key.key_name(), problem, remedy);
    }

    /// Records a problem with a key that nothing reads, without its value, which may be a secret.
    #[cfg(feature = "kafka")]
    pub(crate) fn report_key(&self, severity: Severity, key: &str, problem: &str, remedy: &str) {
        if let Some(property) = self.find(key) {
            self.record(Diagnostic {
                text: None,
                ..property.diagnostic(severity, problem, remedy)
            });
        }
    }

    /// Records something that this machine lacks: an error for an agent, but a warning for a check,
    /// which may run elsewhere.
    pub fn refuse_to_run(&self, key: impl KeyName, problem: impl Display, remedy: impl Display) {
        if self.environment().is_none_or(|it| it.may_run_commands) {
            self.error(key, problem, remedy);
        } else {
            self.warn(
                key,
                format!("{problem}, so an agent would not start here"),
                remedy,
            );
        }
    }

    /// Warns if `path`, which comes from `key`, is not a directory on this machine.
    pub fn expect_directory(&self, key: impl KeyName, path: &Path) {
        if !path.as_os_str().is_empty() && !path.is_dir() {
            let problem = format!("there is no directory {} on this machine", path.display());
            self.warn(key, problem, "create it, or correct the path");
        }
    }

    /// Whether an error has been recorded for the component or any part of it.
    pub fn has_errors(&self) -> bool {
        self.shared.errors.get() > 0
    }

    /// A hash of the named keys and of all keys under them, such as `["selector", "interceptors"]`.
    /// It depends only on those keys and values, and is the same in every version and on every machine.
    pub fn fingerprint(&self, names: &[&str]) -> u64 {
        let is_under = |key: &str, name: &str| {
            key.strip_prefix(name)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        // FNV-1a. No UTF-8 text contains 0xff, so it separates the parts.
        self.properties()
            .filter(|(key, _)| names.iter().any(|name| is_under(key, name)))
            .flat_map(|(key, property)| [key, &property.value])
            .flat_map(|text| text.bytes().chain([0xff]))
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
                (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
            })
    }

    /// Makes keys known, so that they are not reported as unknown and can be suggested.
    /// [`Component`](super::Component) does this for its own.
    pub fn declare(&self, keys: &'static [Declaration]) {
        self.shared.known.borrow_mut().declare(&self.prefix, keys);
    }

    /// Lowers every batch size read from now on.
    pub fn limit_batches(&self, events: usize) {
        self.shared.batch_limit.set(Some(events));
    }

    /// Reports the keys that nothing has declared.
    pub(crate) fn report_unknown_keys(&self) {
        let known = self.shared.known.borrow();
        for property in self.shared.properties.values() {
            if let Some(diagnostic) = report_unknown(property, &self.prefix, &known) {
                self.record(diagnostic);
            }
        }
    }

    /// Reports the keys that nothing declared, and gives every problem found.
    pub fn finish(&self) -> Diagnostics {
        self.report_unknown_keys();
        let known = self.shared.known.borrow();
        let mut diagnostics = self.shared.diagnostics.take();
        let hidden = self.shared.hidden.borrow();
        diagnostics.hide_values(|key| {
            hidden.contains(key) || known.declaration(key).is_some_and(|it| it.secret)
        });
        diagnostics
    }

    /// The settings under `name` and a dot.
    pub(crate) fn under(&self, name: &str) -> Self {
        let prefix = format!("{}{name}.", self.prefix);
        Self {
            shared: self.shared.clone(),
            prefix,
            parent: Some(Rc::new(self.clone())),
        }
    }

    /// Keeps quiet about all keys here: their component is unknown, so they cannot be judged.
    pub(crate) fn excuse(&self) {
        self.shared.known.borrow_mut().excuse(&self.prefix);
    }

    /// Whether some value is still unknown, so that the component cannot be judged in full.
    pub(crate) fn has_unresolved(&self) -> bool {
        self.shared
            .properties
            .values()
            .any(|property| property.is_unresolved)
    }

    /// The key's text, if it has any and all its variables are replaced.
    pub(crate) fn value(&self, key: impl KeyName) -> Option<&str> {
        let property = self.find(key.key_name()).filter(|it| !it.is_unresolved)?;
        Some(property.value.as_str()).filter(|value| !value.is_empty())
    }

    /// The names in a key that some other part reads, and reports on.
    pub(crate) fn words<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let text = self.value(key).unwrap_or_default();
        let words = before_comment(text).unwrap_or(text).split(is_separator);
        words.filter(|word| !word.is_empty())
    }

    /// The value as written, for showing it.
    pub(crate) fn written(&self, key: impl KeyName) -> Option<&str> {
        let written = &self.find(key.key_name())?.written;
        Some(before_comment(written).unwrap_or(written))
    }

    pub(crate) fn error_count(&self) -> usize {
        self.shared.errors.get()
    }

    /// The name of every key here, without the prefix.
    pub(crate) fn key_names(&self) -> impl Iterator<Item = &str> {
        self.properties().map(|(name, _)| name)
    }

    /// Every property here, by its name without the prefix.
    fn properties(&self) -> impl Iterator<Item = (&str, &Property)> {
        let from_prefix = self.shared.properties.range(self.prefix.clone()..);
        from_prefix.map_while(|(key, property)| Some((key.strip_prefix(&self.prefix)?, property)))
    }

    /// The property under the key's current name, or else under an old one.
    fn find(&self, name: &str) -> Option<&Property> {
        let declaration = self
            .shared
            .known
            .borrow()
            .declaration(&format!("{}{name}", self.prefix));
        self.find_among(
            name,
            declaration.map_or(&[], |declaration| declaration.old_names),
        )
    }

    fn find_among(&self, name: &str, old_names: &[&str]) -> Option<&Property> {
        let names = std::iter::once(name).chain(old_names.iter().copied());
        let found = names.filter_map(|name| {
            self.shared
                .properties
                .get(&format!("{}{name}", self.prefix))
        });
        found.min_by_key(|property| property.value.is_empty())
    }

    fn report(&self, severity: Severity, name: &str, problem: impl Display, remedy: impl Display) {
        self.record(match self.find(name) {
            Some(property) if property.is_unresolved => return,
            Some(property) => property.diagnostic(severity, problem, remedy),
            None => {
                let nearest = self.declared_at();
                Diagnostic {
                    key: format!("{}{name}", self.prefix),
                    ..Diagnostic::new(severity, nearest, problem, remedy)
                }
            }
        });
    }

    /// The line that best stands for this component or part.
    fn declared_at(&self) -> &Origin {
        let first = || {
            self.properties()
                .map(|(_, property)| &property.origin)
                .min()
        };
        let own = self
            .find("type")
            .map(|property| &property.origin)
            .or_else(first);
        own.unwrap_or_else(|| {
            self.parent
                .as_ref()
                .map_or(&self.shared.origin, |parent| parent.declared_at())
        })
    }

    fn record(&self, diagnostic: Diagnostic) {
        if diagnostic.severity == Severity::Error {
            self.shared.errors.update(|errors| errors + 1);
        }
        // A key may be read more than once.
        if self
            .shared
            .reported
            .borrow_mut()
            .insert((diagnostic.key.clone(), diagnostic.problem.clone()))
        {
            self.shared.diagnostics.borrow_mut().push(diagnostic);
        }
    }
}

fn before_comment(text: &str) -> Option<&str> {
    text.split_once('#').map(|(value, _)| value.trim_end())
}
