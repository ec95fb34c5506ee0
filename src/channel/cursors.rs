use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::{DEFAULT_READER, Error, Limits, Result};

/// Cursors to set, or with `None` to remove.
pub type CursorChanges = BTreeMap<String, Option<Vec<u8>>>;

/// What storing a cursor takes beyond its name and value.
const OVERHEAD_BYTES: usize = 16;

/// The names of a named reader's cursors are stored behind this, its name and a slash.
const READERS_PREFIX: &str = "penstock.reader/";

fn prefix_of(reader: &str) -> String {
    format!("{READERS_PREFIX}{reader}/")
}

/// The changes that `reader` asks for, under the names that they are stored with.
pub(super) fn qualify(reader: &str, changes: &mut CursorChanges) {
    if reader != DEFAULT_READER && !changes.is_empty() {
        let (prefix, own) = (prefix_of(reader), std::mem::take(changes).into_iter());
        changes.extend(own.map(|(name, value)| (format!("{prefix}{name}"), value)));
    }
}

fn stored_bytes(name: &str, value: &[u8]) -> usize {
    OVERHEAD_BYTES + name.len() + value.len()
}

pub(super) fn changed_bytes(changes: &CursorChanges) -> u64 {
    let size = |(name, value): (&String, &Option<Vec<u8>>)| {
        stored_bytes(name, value.as_deref().unwrap_or_default()) as u64
    };
    changes.iter().map(size).sum()
}

/// A channel's named values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Cursors {
    values: Stored,
    stored_bytes: usize,
}

type Stored = BTreeMap<String, Vec<u8>>;

impl Cursors {
    /// The value of the cursor called `name`.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.values.get(name).map(Vec::as_slice)
    }

    /// Names and values, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.values
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_slice()))
    }

    pub(crate) fn starting_with(&self, prefix: &str) -> Self {
        self.values
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(|(name, _)| name.starts_with(prefix))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect::<Stored>()
            .into()
    }

    /// Of all that a channel stores, those that a handle of `reader` sees, under the names that it
    /// gave them. Those of the default reader include the producers'.
    pub fn of_reader(&self, reader: &str, prefix: &str) -> Self {
        if reader == DEFAULT_READER {
            let mut values = self.starting_with(prefix).values;
            values.retain(|name, _| !name.starts_with(READERS_PREFIX));
            return values.into();
        }
        let own = prefix_of(reader);
        let values = self.starting_with(&format!("{own}{prefix}")).values;
        let unqualified = |(name, value): (String, _)| (name[own.len()..].to_owned(), value);
        Stored::from_iter(values.into_iter().map(unqualified)).into()
    }

    /// What removes all of a named reader's cursors, when it follows the `earlier` changes.
    pub(super) fn removal_of(&self, reader: &str, earlier: &CursorChanges) -> CursorChanges {
        let (prefix, names) = (prefix_of(reader), self.values.keys().chain(earlier.keys()));
        let own = names.filter(|name| name.starts_with(&prefix));
        own.map(|name| (name.clone(), None)).collect()
    }

    pub(super) fn stored_bytes(&self) -> usize {
        self.stored_bytes
    }

    /// How much `changes` add to the stored size, when they follow `earlier` ones.
    pub(super) fn growth(&self, earlier: &CursorChanges, changes: &CursorChanges) -> u64 {
        let growth = |(name, new): (&String, &Option<Vec<u8>>)| {
            let size = |value: Option<&[u8]>| value.map_or(0, |value| stored_bytes(name, value));
            let old = earlier.get(name).map_or(self.get(name), Option::as_deref);
            size(new.as_deref()).saturating_sub(size(old)) as u64
        };
        changes.iter().map(growth).sum()
    }

    /// Refuses to add names once the limit is passed. Those that exist can still change or go.
    pub(super) fn check_room_for(&self, changes: &CursorChanges) -> Result<()> {
        let is_new = |(name, value): (&String, &Option<_>)| {
            value.is_some() && !self.values.contains_key(name)
        };
        let limit = Limits::ALL_CURSORS_BYTES;
        if self.stored_bytes > limit && changes.iter().any(is_new) {
            let what = "the size in bytes of the channel's cursors";
            return Error::check_limit(what, self.stored_bytes as u64, limit as u64);
        }
        Ok(())
    }

    pub(crate) fn apply(&mut self, changes: CursorChanges) {
        for (name, value) in changes {
            if let Some(old) = self.values.remove(&name) {
                self.stored_bytes -= stored_bytes(&name, &old);
            }
            if let Some(value) = value {
                self.stored_bytes += stored_bytes(&name, &value);
                self.values.insert(name, value);
            }
        }
    }
}

impl From<Stored> for Cursors {
    fn from(values: Stored) -> Self {
        let sizes = values.iter().map(|(name, value)| stored_bytes(name, value));
        Self {
            stored_bytes: sizes.sum(),
            values,
        }
    }
}

impl From<Cursors> for Stored {
    fn from(cursors: Cursors) -> Self {
        cursors.values
    }
}
