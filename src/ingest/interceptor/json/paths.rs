//! Picks values out of a JSON text in one pass, which also checks all of it.

use std::fmt;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

const MAX_STEPS: usize = 32;

/// The paths wanted, merged into a tree, and where their values lie in the text read last.
#[derive(Default)]
pub(super) struct Paths {
    root: Node,
    found: Vec<Option<Range<usize>>>,
}

#[derive(Default)]
struct Node {
    step: String,
    /// The step as an index into an array.
    index: Option<usize>,
    /// The number of the path that ends here.
    path: Option<usize>,
    children: Vec<Node>,
}

impl Paths {
    /// Adds a path such as `data.items[0].id`, or a JSON Pointer such as `/log.level`, and gives its number.
    pub fn add(&mut self, path: &str) -> Result<usize> {
        let steps: Vec<String> = match path.strip_prefix('/') {
            Some(pointer) => pointer
                .split('/')
                .map(|step| step.replace("~1", "/").replace("~0", "~"))
                .collect(),
            None => dotted_steps(path)?,
        };
        ensure!(
            steps.len() <= MAX_STEPS,
            "the path has more than {MAX_STEPS} steps"
        );
        let mut node = &mut self.root;
        for step in steps {
            let known = node.children.iter().position(|child| child.step == step);
            let child = known.unwrap_or_else(|| {
                node.children.push(Node {
                    index: step.parse().ok(),
                    step,
                    ..Node::default()
                });
                node.children.len() - 1
            });
            node = &mut node.children[child];
        }
        Ok(*node.path.get_or_insert_with(|| {
            self.found.push(None);
            self.found.len() - 1
        }))
    }

    /// Reads `text`, which must be one JSON object or array.
    #[inline]
    pub fn read(&mut self, text: &str) -> serde_json::Result<()> {
        let mut read = |is_hopeful| {
            self.found.fill(None);
            Picker {
                node: &self.root,
                origin: text.as_ptr().addr(),
                is_hopeful,
                found: &mut self.found,
            }
            .read(text)
        };
        read(true).or_else(|_| read(false))
    }

    /// A path's value as written in `text`, which was read last. `None` if it is absent or null.
    #[inline]
    pub fn get<'a>(&self, path: usize, text: &'a str) -> Option<&'a str> {
        text.get(self.found[path].clone()?)
            .filter(|&value| value != "null")
    }
}

fn dotted_steps(path: &str) -> Result<Vec<String>> {
    let mut steps = Vec::new();
    for part in path.strip_prefix("$.").unwrap_or(path).split('.') {
        let mut pieces = part.split('[');
        steps.extend(
            pieces
                .next()
                .filter(|name| !name.is_empty())
                .map(String::from),
        );
        for piece in pieces {
            let index = piece
                .strip_suffix(']')
                .filter(|index| index.parse::<usize>().is_ok());
            ensure!(
                index.is_some(),
                "only a number may stand between square brackets in a path"
            );
            steps.extend(index.map(String::from));
        }
        ensure!(
            !part.is_empty() && part != "*",
            "each step of a path must be a name or a number"
        );
    }
    Ok(steps)
}

/// Visits the object or array that `node` stands for.
struct Picker<'a> {
    node: &'a Node,
    /// The address of the whole text.
    origin: usize,
    /// Whether to expect an object or array wherever a path goes on, which saves scanning it twice.
    is_hopeful: bool,
    found: &'a mut [Option<Range<usize>>],
}

impl Picker<'_> {
    fn read(self, text: &str) -> serde_json::Result<()> {
        let mut reader = serde_json::Deserializer::from_str(text);
        reader.deserialize_any(self)?;
        reader.end()
    }

    fn pick<E: Error>(&mut self, node: &Node, value: &RawValue) -> Result<(), E> {
        let value = value.get();
        if let Some(path) = node.path {
            let start = value.as_ptr().addr() - self.origin;
            self.found[path] = Some(start..start + value.len());
        }
        if node.children.is_empty() || !value.starts_with(['{', '[']) {
            return Ok(());
        }
        self.within(node).read(value).map_err(E::custom)
    }

    fn within<'a>(&'a mut self, node: &'a Node) -> Picker<'a> {
        Picker {
            node,
            origin: self.origin,
            is_hopeful: self.is_hopeful,
            found: self.found,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Picker<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Picker<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<Map: MapAccess<'de>>(mut self, mut map: Map) -> Result<(), Map::Error> {
        while let Some(child) = map.next_key_seed(Child(self.node))? {
            match child {
                Some(child) if self.is_hopeful && child.path.is_none() => {
                    map.next_value_seed(self.within(child))?
                }
                Some(child) => self.pick(child, map.next_value()?)?,
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<Items: SeqAccess<'de>>(mut self, mut items: Items) -> Result<(), Items::Error> {
        let mut index = 0;
        while let Some(value) = items.next_element()? {
            for child in self
                .node
                .children
                .iter()
                .filter(|child| child.index == Some(index))
            {
                self.pick(child, value)?;
            }
            index += 1;
        }
        Ok(())
    }
}

/// Reads a key, and gives the node's child of that name.
struct Child<'a>(&'a Node);

impl<'de, 'a> DeserializeSeed<'de> for Child<'a> {
    type Value = Option<&'a Node>;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<Self::Value, D::Error> {
        key.deserialize_str(self)
    }
}

impl<'a> Visitor<'_> for Child<'a> {
    type Value = Option<&'a Node>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    #[inline]
    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.children.iter().find(|child| child.step == key))
    }
}
