//! Replaces `${...}` in values.

use std::collections::{BTreeMap, HashMap};

use super::environment::format_now;
use super::filter::Filter;
use super::properties::{Remark, trim};
use super::secret::{Secrecy, conceal, looks_secret};
use super::{Environment, Property};

/// How deep variables may nest or refer to others.
const MAX_DEPTH: usize = 16;
/// The longest value after substitution.
const MAX_VALUE_BYTES: usize = 1 << 20;
/// How much text the variables of one agent may go through. Each one replaced counts as
/// [`VARIABLE_COST`] bytes more, so that empty values cannot multiply for free.
const MAX_WORK_BYTES: usize = 32 << 20;
const VARIABLE_COST: usize = 256;

/// Why a value could not be completed.
enum Failure {
    /// The variable, as written, has no value.
    Unset(String),
    /// The value is known only when the agent starts, for this reason.
    Deferred(&'static str),
    Filter(String),
    Limit(&'static str),
}

pub(super) struct Substituter<'a> {
    properties: &'a BTreeMap<String, Property>,
    environment: &'a Environment,
    /// `None` for a filter that is misconfigured.
    pub(super) filters: HashMap<String, Option<Filter>>,
    /// What each command gave, so that it runs once for each key.
    answers: HashMap<String, Result<String, String>>,
    work_bytes: usize,
    /// The regex whose named groups the value in hand may refer to.
    search_pattern: &'a str,
    has_read_bare_variable: bool,
}

impl<'a> Substituter<'a> {
    pub(super) fn new(
        properties: &'a BTreeMap<String, Property>,
        environment: &'a Environment,
    ) -> Self {
        Self {
            properties,
            environment,
            filters: HashMap::new(),
            answers: HashMap::new(),
            work_bytes: 0,
            search_pattern: "",
            has_read_bare_variable: false,
        }
    }

    /// The property with its variables replaced, or else with a remark on why not.
    pub(super) fn apply(&mut self, property: &Property) -> Property {
        let mut property = property.clone();
        if !property.value.contains("${") {
            return property;
        }
        let pattern_key = property
            .key
            .strip_suffix(".replaceString")
            .map(|prefix| format!("{prefix}.searchPattern"));
        self.search_pattern = pattern_key
            .and_then(|key| self.properties.get(&key))
            .map_or("", |pattern| &pattern.value);
        self.has_read_bare_variable = false;
        match self.expand(&property.value, 0) {
            Ok(value) => property.value = trim(&value).into(),
            Err(failure) => {
                property.is_unresolved = true;
                property.remarks.push(failure.into());
            }
        }
        if self.has_read_bare_variable
            && !self
                .environment
                .system_properties
                .contains_key("propertiesImplementation")
        {
            property.remarks.push(Remark::warning(
                "`${NAME}` is read from the environment; Flume would leave it as written, unless started with -DpropertiesImplementation",
                "write `${env:NAME}`, or `$${NAME}` for the text itself",
            ));
        }
        property
    }

    fn expand(&mut self, text: &str, depth: usize) -> Result<String, Failure> {
        self.work_bytes += text.len() + VARIABLE_COST;
        if self.work_bytes > MAX_WORK_BYTES {
            return Err(Failure::Limit(
                "the agent's variables expand to more than 32 MiB",
            ));
        }
        if depth > MAX_DEPTH {
            return Err(Failure::Limit(
                "variables nest more than 16 deep, or refer to themselves",
            ));
        }
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            expanded.push_str(before);
            if before.ends_with('$') {
                expanded.push('{');
                rest = after;
                continue;
            }
            let Some(end) = find_unnested(after, "}") else {
                rest = &rest[before.len()..];
                break;
            };
            expanded.push_str(&self.variable(&after[..end], depth + 1)?);
            rest = &after[end + 1..];
            if expanded.len() + rest.len() > MAX_VALUE_BYTES {
                return Err(Failure::Limit("the value expands to more than 1 MiB"));
            }
        }
        Ok(expanded + rest)
    }

    /// The value of `${inside}`.
    fn variable(&mut self, inside: &str, depth: usize) -> Result<String, Failure> {
        let (written, default) = match find_unnested(inside, ":-") {
            Some(at) => (&inside[..at], Some(&inside[at + 2..])),
            None => (inside, None),
        };
        let reference = format!("${{{written}}}");
        if self.search_pattern.contains(&format!("(?<{written}>")) {
            return Ok(reference);
        }
        let name = self.expand(written, depth)?;
        match (self.look_up(&name, &reference, depth)?, default) {
            (Some(value), _) => Ok(value),
            (None, Some(default)) => self.expand(default, depth),
            (None, None) => Err(Failure::Unset(reference)),
        }
    }

    fn look_up(
        &mut self,
        name: &str,
        reference: &str,
        depth: usize,
    ) -> Result<Option<String>, Failure> {
        if let Some((filter, key)) = filter_reference(name) {
            let value = self.filter(filter, key, name)?;
            return Ok(value.inspect(|value| conceal(value, reference, Secrecy::Certain)));
        }
        let is_secret = looks_secret(name) || name.to_ascii_lowercase().ends_with("key");
        if let Some(property) = self.properties.get(name) {
            let value = self.expand(&property.value, depth)?;
            if is_secret {
                conceal(&value, reference, Secrecy::Certain);
            }
            return Ok(Some(value));
        }
        let value = match name
            .split_once(':')
            .map(|(prefix, name)| (prefix.to_ascii_lowercase(), name))
        {
            Some((prefix, name)) if prefix == "env" => self.environment_variable(name)?,
            Some((prefix, name)) if prefix == "sys" => {
                self.external(&self.environment.system_properties, name)?
            }
            Some((prefix, pattern)) if prefix == "date" => return Ok(format_now(pattern)),
            Some(_) => None,
            None => self
                .environment_variable(name)?
                .inspect(|_| self.has_read_bare_variable = true),
        };
        let Some(value) = value else { return Ok(None) };
        let secrecy = if is_secret {
            Secrecy::Certain
        } else {
            Secrecy::Possible
        };
        conceal(&value, reference, secrecy);
        // Flume scans such text again. A password may hold `${` by chance, so that is no error.
        match self.expand(&value, depth) {
            Err(Failure::Unset(_)) => Ok(Some(value)),
            expanded => expanded
                .inspect(|value| conceal(value, reference, secrecy))
                .map(Some),
        }
    }

    fn environment_variable(&self, name: &str) -> Result<Option<String>, Failure> {
        self.external(&self.environment.variables, name)
    }

    fn external(
        &self,
        values: &HashMap<String, String>,
        name: &str,
    ) -> Result<Option<String>, Failure> {
        match values.get(name) {
            None if self
                .environment
                .skipped_script
                .contains(&format!("{name}=")) =>
            {
                Err(Failure::Deferred("it comes from flume-env.sh"))
            }
            value => Ok(value.cloned()),
        }
    }

    fn filter(&mut self, filter: &str, key: &str, name: &str) -> Result<Option<String>, Failure> {
        match self.filters.get(filter) {
            None => Err(Failure::Filter(format!(
                "`{filter}` is not among the agent's configfilters"
            ))),
            Some(None) => Err(Failure::Filter(format!(
                "the config filter `{filter}` has errors"
            ))),
            Some(Some(Filter::Environment)) => self.environment_variable(key),
            Some(Some(Filter::External(_))) if !self.environment.may_run_commands => {
                Err(Failure::Deferred("it comes from a command"))
            }
            Some(Some(Filter::External(command))) => {
                let run = || {
                    command.run(key).map_err(|error| {
                        format!("the command of `{filter}` failed for `{key}`: {error}")
                    })
                };
                self.answers
                    .entry(name.into())
                    .or_insert_with(run)
                    .clone()
                    .map(Some)
                    .map_err(Failure::Filter)
            }
        }
    }
}

impl From<Failure> for Remark {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unset(reference) => Self::error(
                format!("the variable `{reference}` has no value"),
                format!(
                    "set it, add a default as in `${{NAME:-default}}`, or write `${reference}` for the text itself"
                ),
            ),
            Failure::Deferred(reason) => Self::warning(
                format!("the value is not checked, because {reason}"),
                "none is needed: the agent checks it when it starts",
            ),
            Failure::Filter(problem) => {
                Self::error(problem, "correct the config filter or its name")
            }
            Failure::Limit(problem) => Self::error(problem, "simplify the variables"),
        }
    }
}

/// Where `needle` first occurs outside any `${...}`.
fn find_unnested(text: &str, needle: &str) -> Option<usize> {
    let mut open = 0_usize;
    (0..text.len()).find(|&at| {
        let rest = &text.as_bytes()[at..];
        let is_found = open == 0 && rest.starts_with(needle.as_bytes());
        if rest.starts_with(b"${") {
            open += 1;
        } else if rest.starts_with(b"}") {
            open = open.saturating_sub(1);
        }
        is_found
    })
}

/// The filter and key in `f1['KEY']`, `f1["KEY"]` or `f1[KEY]`.
fn filter_reference(name: &str) -> Option<(&str, &str)> {
    let (filter, key) = name.strip_suffix(']')?.split_once('[')?;
    let key = key.trim_matches(['\'', '"']);
    let is_word = |text: &str| {
        !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | '.'))
    };
    (is_word(filter) && is_word(key)).then_some((filter, key))
}
