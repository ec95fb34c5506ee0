//! The merged properties of all files, and the part of them that belongs to one agent.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::rc::Rc;

use super::filter::FILTERS;
use super::named_file::read_whole;
use super::substitute::Substituter;
use super::unknown::{closest, report_unknown_key};
use super::value::has_quoted_word;
use super::{
    Diagnostic, Diagnostics, Environment, Key, Origin, Property, Settings, Severity, key, keys,
    parse_properties,
};

/// The most components of one kind in an agent.
const MAX_COMPONENTS: usize = 4096;

/// A key that lists an agent's components of one kind.
pub(crate) type List = Key<Option<Vec<String>>>;

keys! {
    pub(crate) AGENT_KEYS;
    /// The agent's sources.
    pub(crate) SOURCES: Option<Vec<String>> = key("sources");
    /// The agent's channels.
    pub(crate) CHANNELS: Option<Vec<String>> = key("channels");
    /// The agent's sinks.
    pub(crate) SINKS: Option<Vec<String>> = key("sinks");
    /// The agent's sink groups.
    pub(crate) SINK_GROUPS: Option<Vec<String>> = key("sinkgroups");
    /// The agent's config filters.
    CONFIG_FILTERS: Option<Vec<String>> = key("configfilters");
}

/// The properties of one or more files. A later key overrides an earlier one.
#[derive(Default)]
pub struct Document {
    properties: BTreeMap<String, Property>,
    /// The first file, for problems that belong to no line.
    origin: Origin,
    texts: Vec<Vec<u8>>,
}

impl Document {
    /// Reads the files in order.
    pub fn read(paths: &[PathBuf], diagnostics: &mut Diagnostics) -> Self {
        let mut document = Self::default();
        for path in paths {
            let file = path.to_string_lossy();
            match read_whole(path) {
                Ok(bytes) => document.add(&file, &bytes, diagnostics),
                Err(error) => diagnostics.push(Diagnostic::new(
                    Severity::Error,
                    &Origin {
                        file: file.into(),
                        line: 0,
                    },
                    format!("cannot read the file: {error}"),
                    "give -f the path of a readable properties file",
                )),
            }
        }
        document
    }

    /// Adds the contents of a file.
    pub fn add(&mut self, file: &str, bytes: &[u8], diagnostics: &mut Diagnostics) {
        self.texts.push(bytes.into());
        if self.origin.file.is_empty() {
            self.origin.file = file.into();
        }
        for mut property in parse_properties(file, bytes, diagnostics) {
            if let Some(earlier) = self.properties.get(&property.key)
                && earlier.origin.file == property.origin.file
                && earlier.value != property.value
            {
                let problem = format!("this overrides line {}, as in Flume", earlier.origin.line);
                property.remarks.push(super::properties::Remark::warning(
                    problem,
                    "remove one of the two",
                ));
            }
            self.properties.insert(property.key.clone(), property);
        }
    }

    /// The contents of each file, as it was read.
    pub fn texts(&self) -> &[Vec<u8>] {
        &self.texts
    }

    /// Whether any key starts with `prefix`.
    pub fn has_keys_under(&self, prefix: &str) -> bool {
        self.under(prefix).next().is_some()
    }

    /// The agents to work on: the one that is `wanted`, or else all that list any components.
    /// Records an error if there is none, and warns of the keys that belong to no agent.
    pub fn agents(&self, wanted: Option<&str>, diagnostics: &mut Diagnostics) -> Vec<&str> {
        let is_list = |name: &str| AGENT_KEYS.iter().any(|list| list.name == name);
        let keys = self.properties.keys().filter_map(|key| key.split_once('.'));
        let agents: BTreeSet<_> = keys
            .filter(|(_, name)| is_list(name))
            .map(|(agent, _)| agent)
            .collect();
        let mut fail = |problem: String, remedy: String| {
            diagnostics.push(Diagnostic::new(
                Severity::Error,
                &self.origin,
                problem,
                remedy,
            ));
            Vec::new()
        };
        if agents.is_empty() {
            let remedy = "list its components, as in `a1.sources = r1`, `a1.channels = c1` and `a1.sinks = k1`";
            return fail("the configuration defines no agent".into(), remedy.into());
        }
        if let Some(wanted) = wanted.filter(|wanted| !agents.contains(wanted)) {
            let names = Vec::from_iter(agents).join(", ");
            return fail(
                format!("there is no agent named `{wanted}`"),
                format!("give -n one of: {names}"),
            );
        }
        let variables = self.variables();
        for property in self
            .properties
            .values()
            .filter(|property| !variables.contains(&*property.key))
        {
            let agent = property.key.split_once('.').map_or("", |(agent, _)| agent);
            if !agents.contains(agent) {
                let remedy =
                    match closest(agent, agents.iter().take(100)).filter(|_| !agent.is_empty()) {
                        Some(meant) => format!("did you mean the agent `{meant}`?"),
                        None => "remove it, or start the line with `#` if it is a comment".into(),
                    };
                diagnostics.push(report_unknown_key(
                    property,
                    "this key belongs to no agent, and is ignored",
                    remedy,
                ));
            }
        }
        agents
            .into_iter()
            .filter(|agent| wanted.is_none_or(|wanted| wanted == *agent))
            .collect()
    }

    /// The names that values use as variables.
    fn variables(&self) -> HashSet<&str> {
        let references = self
            .properties
            .values()
            .flat_map(|property| property.value.split("${").skip(1));
        references
            .filter_map(|reference| reference.split(['}', ':']).next())
            .collect()
    }

    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Property> {
        let from_prefix = self
            .properties
            .range(prefix.to_owned()..)
            .map(|(_, property)| property);
        from_prefix.take_while(move |property| property.key.starts_with(prefix))
    }
}

/// One agent's part of a document, which hands out the settings of its components.
pub(crate) struct Section<'a> {
    document: &'a Document,
    agent: &'a str,
    substituter: Substituter<'a>,
    environment: Rc<Environment>,
    /// The lists of components.
    pub(crate) lists: Settings,
    components: Vec<Settings>,
    claimed: HashSet<String>,
}

impl<'a> Section<'a> {
    pub(crate) fn new(
        document: &'a Document,
        agent: &'a str,
        environment: &'a Environment,
    ) -> Self {
        let mut substituter = Substituter::new(&document.properties, environment);
        let prefix = format!("{agent}.");
        let lists = AGENT_KEYS
            .iter()
            .filter_map(|list| document.properties.get(&format!("{prefix}{}", list.name)));
        let lists: Vec<_> = lists.map(|property| substituter.apply(property)).collect();
        let claimed = lists.iter().map(|property| property.key.clone()).collect();
        let origin = lists
            .first()
            .map_or(&document.origin, |property| &property.origin)
            .clone();
        let lists = Settings::new(agent, &prefix, origin, lists);
        lists.declare(AGENT_KEYS);

        let mut section = Self {
            document,
            agent,
            substituter,
            environment: Rc::new(environment.clone()),
            lists,
            components: Vec::new(),
            claimed,
        };
        for settings in section.components(CONFIG_FILTERS) {
            section
                .substituter
                .filters
                .insert(settings.name().into(), FILTERS.build(&settings));
        }
        section
    }

    /// The settings of each component that `list` names, with variables replaced.
    pub(crate) fn components(&mut self, list: List) -> Vec<Settings> {
        let mut names = self.lists.get(list).unwrap_or_default();
        if names.len() > MAX_COMPONENTS {
            self.lists.error(
                list,
                format!("more than {MAX_COMPONENTS} names"),
                "divide them among several agents",
            );
            names.clear();
        }
        let list_key = format!("{}.{}", self.agent, list.declaration.name);
        let origin = self
            .document
            .properties
            .get(&list_key)
            .map_or(&self.document.origin, |list| &list.origin);
        let mut components = Vec::new();
        for name in names {
            if has_quoted_word(&name) {
                let problem = format!("no component is called {name}, with its quotes");
                self.lists.error(list, problem, "remove the quotes");
                continue;
            }
            if name.contains('.') {
                self.lists.error(
                    list,
                    format!("the name `{name}` contains a dot"),
                    "rename the component",
                );
                continue;
            }
            let prefix = format!("{list_key}.{name}.");
            let properties: Vec<_> = self
                .document
                .under(&prefix)
                .map(|property| self.substituter.apply(property))
                .collect();
            self.claimed
                .extend(properties.iter().map(|property| property.key.clone()));
            let settings = Settings::new(&name, &prefix, origin.clone(), properties);
            components.push(settings.in_environment(self.environment.clone()));
        }
        self.components.extend(components.iter().cloned());
        components
    }

    /// Records the problems of all components, and the keys that belong to none.
    pub(crate) fn finish(self, diagnostics: &mut Diagnostics) {
        for settings in self.components.iter().chain([&self.lists]) {
            diagnostics.extend(settings.finish());
        }
        let variables = self.document.variables();
        let agent = self.agent;
        let prefix = format!("{agent}.");
        let mut unlisted = HashSet::new();
        let mut ignored: Vec<_> = self.document.under(&prefix).collect();
        ignored.retain(|property| {
            !self.claimed.contains(&property.key) && !variables.contains(&*property.key)
        });
        ignored.sort_by_key(|property| &property.origin);
        for property in ignored {
            let mut parts = property.key[prefix.len()..].splitn(3, '.');
            let (list, name) = (
                parts.next().unwrap_or_default(),
                parts.next().unwrap_or_default(),
            );
            let lists = AGENT_KEYS.iter().map(|list| list.name);
            let (problem, remedy) = if !lists.clone().any(|known| known == list) {
                let remedy = match closest(list, lists) {
                    Some(meant) => format!("did you mean `{agent}.{meant}`?"),
                    None => {
                        "an agent has only sources, channels, sinks, sinkgroups and configfilters"
                            .into()
                    }
                };
                ("unknown key, ignored".into(), remedy)
            } else if parts.next().is_none() {
                (
                    "this key lacks the name of a component or of its setting, and is ignored"
                        .into(),
                    format!("write `{agent}.{list}.NAME.KEY`"),
                )
            } else if unlisted.insert((list, name)) {
                (
                    format!("`{name}` is not listed in `{agent}.{list}`, so its keys are ignored"),
                    "add it to the list, correct the name, or remove its keys".into(),
                )
            } else {
                continue;
            };
            let problem: String = problem;
            diagnostics.push(report_unknown_key(property, &problem, remedy));
        }
    }
}
