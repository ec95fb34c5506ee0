//! Reference pages, written from the declarations.

use std::fmt::Write;
use std::time::Duration;

use super::{Declaration, Table};

/// What the reference says about one type of component, or about the keys common to a kind.
#[derive(Clone, Debug)]
pub struct Description {
    /// Such as "source".
    pub kind: &'static str,
    /// Its short name; empty for the common keys.
    pub alias: &'static str,
    classes: &'static [&'static str],
    help: String,
    keys: Vec<Declaration>,
}

impl<T> Table<T> {
    /// What the kind's components share, and then each of them.
    pub(crate) fn describe(
        &self,
        prefix: &str,
        common_keys: &[&[Declaration]],
    ) -> Vec<Description> {
        let describe = |component: &super::Component<T>| Description {
            kind: self.kind,
            alias: component.alias,
            classes: component.classes,
            help: component.help.into(),
            keys: component.keys.concat(),
        };
        let common = Description::common(self.kind, prefix, common_keys);
        std::iter::once(common)
            .chain(self.components.iter().map(describe))
            .collect()
    }
}

impl Description {
    pub(crate) fn common(kind: &'static str, prefix: &str, keys: &[&[Declaration]]) -> Self {
        let help = format!("Their keys start with `{prefix}`.");
        Self {
            kind,
            alias: "",
            classes: &[],
            help,
            keys: keys.concat(),
        }
    }

    /// Whether `name` is its alias or one of its Java classes.
    pub fn is_called(&self, name: &str) -> bool {
        super::component::is_called(self.alias, self.classes, name)
    }

    /// The first sentence of its help.
    pub fn summary(&self) -> String {
        let help = self.help.split_whitespace().collect::<Vec<_>>().join(" ");
        help.split_inclusive(". ")
            .next()
            .unwrap_or_default()
            .trim_end()
            .into()
    }

    /// Its section of the reference page.
    pub fn markdown(&self) -> String {
        let mut page = match self.alias {
            "" => format!("## {}\n\n", self.heading()),
            alias => format!("### `{alias}` {}\n\n", self.kind),
        };
        page += &self.introduction();
        if self.effective_keys().next().is_some() {
            page += "\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n";
        }
        for key in self.effective_keys() {
            let default = match key.default {
                Some(default) if !default.is_empty() => format!("`{default}`"),
                _ if key.is_required() => "required".into(),
                _ => String::new(),
            };
            let cells = [
                format!("`{}`", key.name),
                type_of(key),
                default,
                meaning(key),
            ];
            let _ = writeln!(
                page,
                "| {} |",
                cells.map(|cell| cell.replace('|', "\\|")).join(" | ")
            );
        }
        page + &self.ineffective_keys()
    }

    /// The same for a terminal.
    pub fn text(&self) -> String {
        let mut page = match self.alias {
            "" => format!("{}\n\n", self.heading()),
            alias => format!("{alias} ({})\n\n", self.kind),
        };
        page += &self.introduction();
        for key in self.effective_keys() {
            let default = match key.default {
                Some(default) if !default.is_empty() => format!("; default {default}"),
                _ if key.is_required() => "; required".into(),
                _ => String::new(),
            };
            let _ = write!(
                page,
                "\n  {} ({}{default})\n      {}\n",
                key.name,
                type_of(key),
                meaning(key)
            );
        }
        page + &self.ineffective_keys()
    }

    /// The name of its kind, as a heading.
    pub fn heading(&self) -> String {
        let (initial, rest) = self.kind.split_at(1);
        format!("{}{rest}s", initial.to_uppercase())
    }

    fn introduction(&self) -> String {
        match self.classes {
            [] => format!("{}\n", self.help),
            classes => format!(
                "{}\n\nJava class: {}.\n",
                self.help,
                quoted(classes.iter().copied())
            ),
        }
    }

    fn effective_keys(&self) -> impl Iterator<Item = &Declaration> {
        self.keys.iter().filter(|key| !key.no_effect)
    }

    fn ineffective_keys(&self) -> String {
        match quoted(
            self.keys
                .iter()
                .filter(|key| key.no_effect)
                .flat_map(Declaration::names),
        ) {
            names if names.is_empty() => names,
            names => format!("\nAccepted, with no effect: {names}.\n"),
        }
    }
}

fn quoted<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names
        .map(|name| format!("`{name}`"))
        .collect::<Vec<_>>()
        .join(", ")
}

fn type_of(key: &Declaration) -> String {
    match (key.unit, key.choices) {
        (Some(unit), _) if unit == Duration::from_secs(1) => "seconds".into(),
        (Some(_), _) => "milliseconds".into(),
        (None, []) => key.type_name.into(),
        (None, choices) => quoted(choices.iter().copied()),
    }
}

fn meaning(key: &Declaration) -> String {
    match key.old_names {
        [] => key.help.into(),
        old => format!("{} Also {}.", key.help, quoted(old.iter().copied())),
    }
}
