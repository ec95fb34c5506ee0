//! Reading a key's text as its type.

use std::fmt::Display;

use super::{Settings, before_comment};
use crate::config::properties::NOT_UTF8;
use crate::config::secret::{Secrecy, conceal};
use crate::config::value::{QUOTES_STAY, has_quoted_word};
use crate::config::{Declaration, Family, Key, Value};

impl Settings {
    /// The key's value or default. If it is missing or bad, records that and gives a placeholder.
    pub fn get<T: Value>(&self, key: Key<T>) -> T {
        self.read(key.declaration.name, &key.declaration)
            .unwrap_or_else(T::placeholder)
    }

    /// Like [`get`](Self::get), with `None` in place of a placeholder.
    pub fn try_get<T: Value>(&self, key: Key<T>) -> Option<T> {
        self.read(key.declaration.name, &key.declaration)
    }

    /// The key's text or default as converted by `parse`, whose error is recorded. `None` if that
    /// fails or there is no text.
    pub fn parse<T, U, E: Display>(
        &self,
        key: Key<T>,
        parse: impl FnOnce(&str) -> Result<U, E>,
    ) -> Option<U> {
        let text: String = self.read(key.declaration.name, &key.declaration)?;
        let remedy = format!("correct the value. {}", key.declaration.help);
        parse(&text)
            .map_err(|problem| self.error(key, problem, remedy))
            .ok()
    }

    /// The variable part and value of each member of a family, in the order of the file. For
    /// `headers.<GROUP>.<NAME>` the variable part is `GROUP.NAME`. Empty and bad ones are left out.
    pub fn members<T: Value>(&self, key: Key<Family<T>>) -> Vec<(String, T)> {
        let mut members: Vec<_> = self
            .properties()
            .filter(|(_, property)| !property.value.is_empty())
            .filter_map(|(name, property)| Some((&property.origin, key.declaration.member(name)?)))
            .collect();
        members.sort();
        members
            .into_iter()
            .filter_map(|(_, member)| Some((member.into(), self.member(key, member)?)))
            .collect()
    }

    /// The value or default of one member of a family. `None` if it has neither, or is bad.
    pub fn member<T: Value>(&self, key: Key<Family<T>>, member: &str) -> Option<T> {
        self.read(&key.at(member), &key.declaration)
    }

    pub(crate) fn read<T: Value>(&self, name: &str, declaration: &Declaration) -> Option<T> {
        let property = self.find_among(name, declaration.old_names);
        let mut text = property.map_or("", |property| &property.value);
        if declaration.ends_at_comment
            && let Some(value) = before_comment(text)
        {
            text = value;
            self.warn(
                name,
                "the text from `#` on is a comment here; Flume would take it as part of the value",
                "move the comment to a line of its own",
            );
        }
        if property.is_some_and(|property| property.is_garbled)
            && text.contains(char::REPLACEMENT_CHARACTER)
        {
            self.error(name, NOT_UTF8.problem, NOT_UTF8.remedy);
            return None;
        }
        if declaration.secret {
            conceal(text, "<secret>", Secrecy::Certain);
        }
        if !text.is_empty() {
            let parsed = T::parse(text, declaration);
            // Free text, which no comment ends, may well have quotes in it.
            if T::ENDS_AT_COMMENT && !T::NO_EFFECT && has_quoted_word(text) {
                if parsed.is_err() && !declaration.lenient {
                    self.error(name, QUOTES_STAY, "remove them");
                    return None;
                }
                self.warn(name, QUOTES_STAY, "remove them");
            } else if let Some((problem, remedy)) = T::doubt(text) {
                self.warn(name, problem, remedy);
            }
            match (parsed, declaration.default) {
                (Ok(value), _) => {
                    return Some(self.lowered(name, text, declaration).unwrap_or(value));
                }
                (Err(expected), Some(default)) if declaration.lenient => {
                    let problem = format!(
                        "the value is not valid, so the default of {default} applies, as in Flume"
                    );
                    self.warn(name, problem, format!("write {expected}"));
                }
                (Err(expected), _) => {
                    self.error(name, "the value is not valid", format!("write {expected}"));
                    return None;
                }
            }
        }
        if declaration.is_required() {
            self.error(
                name,
                "a required key has no value",
                format!("set it. {}", declaration.help),
            );
        }
        let default = declaration.default?;
        let value = T::parse(default, declaration).map_err(|expected| {
            self.error(
                name,
                "the default cannot be used",
                format!("write {expected}"),
            )
        });
        self.lowered(name, default, declaration).or(value.ok())
    }

    /// The channels' limit, if `text` is a batch size above it.
    fn lowered<T: Value>(&self, name: &str, text: &str, declaration: &Declaration) -> Option<T> {
        let limit = self
            .shared
            .batch_limit
            .get()
            .filter(|_| declaration.batch_size)?;
        text.parse::<usize>().ok().filter(|&size| size > limit)?;
        self.warn(
            name,
            format!("batches of {text} exceed a channel's transactionCapacity, so they hold {limit}; Flume would drop this component"),
            "lower the batch size, or raise the channel's transactionCapacity",
        );
        T::parse(&limit.to_string(), declaration).ok()
    }
}
