//! Components, and choosing one by its type.

use super::{Declaration, Diagnostics, Key, Name, Settings, foreign, key, keys};

keys! {
    pub(crate) TYPE_KEYS;
    /// The component's alias or Java class name.
    pub(crate) TYPE: Name = key("type");
}

/// A type of source, sink, interceptor or other part, which configuring turns into a `T`.
pub struct Component<T> {
    /// The short name, matched in any letter case.
    pub alias: &'static str,
    /// Flume's class names for it, in full. A trailing `$Builder` is optional on both sides.
    pub classes: &'static [&'static str],
    /// What it does, in a sentence or two of Markdown.
    pub help: &'static str,
    /// Its lists of keys from [`keys!`]; components may share a list.
    pub keys: &'static [&'static [Declaration]],
    /// Reads the settings. It should read every key before it gives up, and may return `None` only
    /// once an error is recorded.
    pub configure: fn(&Settings) -> Option<T>,
}

impl<T> Component<T> {
    /// Declares the component's keys and configures it. `None` if that recorded an error.
    pub fn build(&self, settings: &Settings) -> Option<T> {
        self.keys.iter().for_each(|keys| settings.declare(keys));
        let errors = settings.error_count();
        let built = (self.configure)(settings);
        let is_sound = settings.error_count() == errors;
        if built.is_none() && !settings.has_errors() && !settings.has_unresolved() {
            settings.error(
                TYPE,
                "the component cannot be configured",
                "compare its keys with `penstock components`",
            );
        }
        built.filter(|_| is_sound)
    }

    /// Configures the component from properties without a prefix. For tests; warnings are dropped,
    /// so use [`Settings::from_text`], [`build`](Self::build) and [`Settings::finish`] to see them.
    pub fn from_text(&self, text: &str) -> Result<T, Diagnostics> {
        from_text(text, |settings| self.build(settings))
    }
}

pub(super) fn is_called(alias: &str, classes: &[&str], name: &str) -> bool {
    let class = |name| str::trim_end_matches(name, "$Builder");
    alias.eq_ignore_ascii_case(name) || classes.iter().any(|known| class(known) == class(name))
}

fn from_text<T>(text: &str, build: impl FnOnce(&Settings) -> Option<T>) -> Result<T, Diagnostics> {
    let settings = Settings::from_text(text);
    let built = build(&settings);
    let diagnostics = settings.finish();
    built.filter(|_| !settings.has_errors()).ok_or(diagnostics)
}

/// All components of one kind.
pub struct Table<T: 'static> {
    /// The kind, as messages name it: "source", "sink", "interceptor", "selector", "serializer",
    /// "deserializer", "sink processor", "path manager".
    pub kind: &'static str,
    /// Its components.
    pub components: &'static [Component<T>],
}

impl<T> Table<T> {
    /// The component with that alias or class name.
    pub fn find(&self, name: &str) -> Option<&'static Component<T>> {
        self.components
            .iter()
            .find(|component| is_called(component.alias, component.classes, name))
    }

    /// The alias of the component that the key `type` names; empty if there is none.
    pub(crate) fn alias_of(&self, settings: &Settings) -> &'static str {
        let name = settings.value(TYPE).and_then(|it| it.split('#').next());
        let component = name.and_then(|name| self.find(name.trim_end()));
        component.map_or("", |component| component.alias)
    }

    /// Configures the component that the key `type` names.
    pub fn build(&self, settings: &Settings) -> Option<T> {
        settings.declare(TYPE_KEYS);
        self.choose(settings, TYPE, settings)
    }

    /// Like [`Component::from_text`], with the component chosen by `type`.
    pub fn from_text(&self, text: &str) -> Result<T, Diagnostics> {
        from_text(text, |settings| self.build(settings))
    }

    /// Configures from `inner` the component that `key` of `outer` names.
    fn choose(&self, outer: &Settings, key: Key<Name>, inner: &Settings) -> Option<T> {
        let name = outer.try_get(key);
        if let Some(component) = name.as_ref().and_then(|name| self.find(name)) {
            return component.build(inner);
        }
        inner.excuse();
        let aliases: Vec<_> = self
            .components
            .iter()
            .map(|component| component.alias)
            .collect();
        let classes: Vec<_> = self
            .components
            .iter()
            .flat_map(|component| component.classes)
            .copied()
            .collect();
        let (problem, remedy) = foreign::explain(self.kind, &name?, &aliases, &classes);
        outer.error(key, problem, remedy);
        // These would be the next obstacle, so name them now.
        for kind in ["serializer", "handler"] {
            if let Some(class) = inner
                .written(kind)
                .filter(|name| foreign::is_custom_part(name))
            {
                let (problem, remedy) = foreign::explain(kind, class, &[], &[]);
                inner.error(kind, problem, remedy);
            }
        }
        None
    }
}

impl Settings {
    /// Configures the part whose type `key` names. Its own keys lie under `key`, less a final
    /// `.type`: `sink.serializer` gives `sink.serializer.*`, and `selector.type` gives `selector.*`.
    pub fn nested<T>(&self, key: Key<Name>, table: &Table<T>) -> Option<T> {
        let name = key.declaration.name;
        table.choose(
            self,
            key,
            &self.under(name.strip_suffix(".type").unwrap_or(name)),
        )
    }

    /// Configures, in order, the parts that `key` lists: for `interceptors = i1 i2`, those of the
    /// types `interceptors.i1.type` and `interceptors.i2.type`. Gives each with its name.
    pub fn nested_list<T>(
        &self,
        key: Key<Option<Vec<String>>>,
        table: &Table<T>,
    ) -> Option<Vec<(String, T)>> {
        let build = |name: String| {
            let part = table.build(&self.under(&format!("{}.{name}", key.declaration.name)));
            part.map(|part| (name, part))
        };
        // Collected twice, so that one bad part does not hide the problems of the next.
        let parts: Vec<_> = self
            .get(key)
            .unwrap_or_default()
            .into_iter()
            .map(build)
            .collect();
        parts.into_iter().collect()
    }
}
