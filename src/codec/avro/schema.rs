//! Reading a schema as Java reads that of a container file.
//!
//! Java checks no names or defaults there, and ignores a logical type that it cannot use. The Avro
//! library refuses such schemas, and its canonical form keeps part of a logical type. Only what
//! decides the encoding is read here; the rest need only be JSON.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::config::clip;

/// How deep types may nest.
const DEPTH: usize = 256;
/// Both the seed and the polynomial of CRC-64-AVRO.
const EMPTY: u64 = 0xc15d_213a_a4d7_a795;

/// An index into a schema's types.
pub(super) type TypeId = usize;

/// How a value is encoded.
#[derive(Clone)]
pub(super) enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Bytes,
    String,
    /// This many bytes, as also for `float` and `double`.
    Fixed(usize),
    /// One of this many symbols.
    Enum(usize),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<TypeId>),
}

/// They are the first types of every schema.
const PRIMITIVES: [(&str, Type); 8] = [
    ("null", Type::Null),
    ("boolean", Type::Boolean),
    ("int", Type::Int),
    ("long", Type::Long),
    ("float", Type::Fixed(4)),
    ("double", Type::Fixed(8)),
    ("bytes", Type::Bytes),
    ("string", Type::String),
];

pub(crate) struct Schema {
    pub(super) types: Vec<Type>,
    pub(super) root: TypeId,
    /// The CRC-64-AVRO of its Parsing Canonical Form in little-endian hexadecimal, as in the header
    /// `flume.avro.schema.hash`.
    pub hash: String,
    /// Its text as standard JSON, without comments or anything after it.
    pub json: String,
}

impl Schema {
    pub fn parse(text: &str) -> Result<Self> {
        let text = without_comments(text);
        let json = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(&text))?;
        let mut parser = Parser {
            types: PRIMITIVES.map(|(_, primitive)| primitive).into(),
            named: HashMap::new(),
            canonical: String::new(),
        };
        let root = parser.any(json, "", DEPTH)?;
        let shift = |crc: u64, _| crc >> 1 ^ (EMPTY * (crc & 1));
        let add = |crc: u64, byte: u8| (0..8).fold(crc ^ u64::from(byte), shift);
        let crc = parser.canonical.bytes().fold(EMPTY, add);
        Ok(Self {
            types: parser.types,
            root,
            hash: format!("{:016x}", crc.swap_bytes()),
            json: json.get().into(),
        })
    }
}

/// Java allows `//` and `/* */` between tokens.
fn without_comments(mut text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    let (mut is_quoted, mut is_escaped) = (false, false);
    while let Some(c) = text.chars().next() {
        let closing = match text.get(..2) {
            Some("//") if !is_quoted => "\n",
            Some("/*") if !is_quoted => "*/",
            _ => {
                is_quoted ^= c == '"' && !is_escaped;
                is_escaped = c == '\\' && !is_escaped;
                kept.push(c);
                text = &text[c.len_utf8()..];
                continue;
            }
        };
        kept.push(' ');
        text = text[2..].split_once(closing).unwrap_or_default().1;
    }
    kept
}

/// Its members stay text until they are needed.
#[derive(Deserialize)]
struct Object<'a>(#[serde(borrow)] HashMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    fn get<T: Deserialize<'a>>(&self, name: &str) -> Result<T> {
        (self.0.get(name).and_then(|json| read(json)))
            .with_context(|| format!("a type or field lacks a valid `{name}`"))
    }
}

fn read<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Option<T> {
    serde_json::from_str(json.get()).ok()
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.rsplit_once('.').unwrap_or((namespace, name)) {
        ("", name) => name.into(),
        (namespace, name) => format!("{namespace}.{name}"),
    }
}

struct Parser {
    types: Vec<Type>,
    named: HashMap<String, TypeId>,
    canonical: String,
}

impl Parser {
    fn any(&mut self, json: &RawValue, namespace: &str, depth: usize) -> Result<TypeId> {
        ensure!(depth > 0, "its types nest over {DEPTH} deep");
        let depth = depth - 1;
        if let Some(name) = read::<String>(json) {
            return self.reference(&name, namespace);
        }
        if let Some(variants) = read::<Vec<&RawValue>>(json) {
            return self.union(&variants, namespace, depth);
        }
        let object: Object<'_> = read(json).context("a type is no name, array or object")?;
        let kind = object.get("type")?;
        let (kind, member, make): (_, _, fn(_) -> _) = match read::<String>(kind).as_deref() {
            Some("array") => ("array", "items", Type::Array),
            Some("map") => ("map", "values", Type::Map),
            Some("record" | "error") => return self.define("record", &object, namespace, depth),
            Some(kind @ ("enum" | "fixed")) => return self.define(kind, &object, namespace, depth),
            _ => return self.any(kind, namespace, depth),
        };
        self.canonical += &format!(r#"{{"type":"{kind}","{member}":"#);
        let inner = self.any(object.get(member)?, namespace, depth)?;
        self.canonical.push('}');
        Ok(self.add(make(inner)))
    }

    fn add(&mut self, new: Type) -> TypeId {
        self.types.push(new);
        self.types.len() - 1
    }

    /// A name is looked for in the namespace, and then outside any.
    fn reference(&mut self, name: &str, namespace: &str) -> Result<TypeId> {
        let primitive = PRIMITIVES.iter().position(|(known, _)| *known == name);
        let mut names = [namespace, ""]
            .into_iter()
            .map(|space| full_name(name, space));
        let (id, name) = (primitive.map(|id| (id, name.into())))
            .or_else(|| names.find_map(|name| Some((*self.named.get(&name)?, name))))
            .with_context(|| format!("the type {:?} is not defined", clip(name, 100)))?;
        self.canonical += &format!("\"{name}\"");
        Ok(id)
    }

    fn union(&mut self, variants: &[&RawValue], namespace: &str, depth: usize) -> Result<TypeId> {
        let (mut ids, mut seen) = (Vec::new(), HashSet::new());
        self.canonical.push('[');
        for variant in variants {
            self.canonical += if ids.is_empty() { "" } else { "," };
            let id = self.any(variant, namespace, depth)?;
            let kind = match self.types[id] {
                Type::Union(_) => bail!("a union holds a union"),
                Type::Array(_) => Err("array"),
                Type::Map(_) => Err("map"),
                _ => Ok(id),
            };
            ensure!(seen.insert(kind), "a union holds a type twice");
            ids.push(id);
        }
        self.canonical.push(']');
        Ok(self.add(Type::Union(ids)))
    }

    fn define(
        &mut self,
        kind: &str,
        object: &Object<'_>,
        namespace: &str,
        depth: usize,
    ) -> Result<TypeId> {
        let own_namespace = object.get::<String>("namespace").ok();
        let name: String = object.get("name")?;
        let name = full_name(&name, own_namespace.as_deref().unwrap_or(namespace));
        // A record may refer to itself, so it has its place before its fields are read.
        let id = self.add(Type::Null);
        let is_new = self.named.insert(name.clone(), id).is_none();
        ensure!(is_new, "the type {:?} is defined twice", clip(&name, 100));
        self.canonical += &format!(r#"{{"name":"{name}","type":"{kind}","#);
        self.types[id] = match kind {
            "fixed" => {
                let size = object.get("size")?;
                self.canonical += &format!(r#""size":{size}"#);
                Type::Fixed(size)
            }
            "enum" => {
                let symbols: Vec<String> = object.get("symbols")?;
                let distinct = HashSet::<_>::from_iter(&symbols).len();
                ensure!(distinct == symbols.len(), "an enum has a symbol twice");
                let quoted: Vec<_> = symbols.iter().map(|it| format!("\"{it}\"")).collect();
                self.canonical += &format!(r#""symbols":[{}]"#, quoted.join(","));
                Type::Enum(symbols.len())
            }
            _ => {
                let namespace = name.rsplit_once('.').unwrap_or_default().0;
                Type::Record(self.fields(object.get("fields")?, namespace, depth)?)
            }
        };
        self.canonical.push('}');
        Ok(id)
    }

    fn fields(
        &mut self,
        fields: Vec<Object<'_>>,
        namespace: &str,
        depth: usize,
    ) -> Result<Vec<TypeId>> {
        let (mut ids, mut seen) = (Vec::new(), HashSet::new());
        self.canonical += r#""fields":["#;
        for field in fields {
            let name: String = field.get("name")?;
            self.canonical += if ids.is_empty() { "" } else { "," };
            self.canonical += &format!(r#"{{"name":"{name}","type":"#);
            ensure!(seen.insert(name), "a record has a field twice");
            ids.push(self.any(field.get("type")?, namespace, depth)?);
            self.canonical.push('}');
        }
        self.canonical.push(']');
        Ok(ids)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_with_logical_types_and_namespaces_has_the_hash_that_java_gives() {
        let schema = r#"{"type":"record","name":"R","namespace":"a.b","doc":"ž","fields":[
            {"name":"s","type":"string"},
            {"name":"ts","type":{"type":"long","logicalType":"timestamp-millis"}},
            {"name":"d","type":{"type":"int","logicalType":"date"}},
            {"name":"dec","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
            {"name":"js","type":{"type":"string","avro.java.string":"CharSequence"}},
            {"name":"e","type":{"type":"enum","name":"E","symbols":["A","B"]}},
            {"name":"e2","type":["null","E"],"default":null},
            {"name":"f","type":{"type":"fixed","name":"F","namespace":"c","size":5}},
            {"name":"f2","type":"c.F"},
            {"name":"m","type":{"type":"map","values":{"type":"array","items":"double"}}},
            {"name":"b","type":"boolean"},
            {"name":"fl","type":"float"},
            {"name":"in","type":{"type":"record","name":"I","fields":[{"name":"e","type":"E"}]}}]}"#;
        assert_eq!(Schema::parse(schema).unwrap().hash, "aff56ac13d2d90b4");
    }

    /// Avro 1.11 for Java read each datum from a container file, and gave the hash.
    #[test]
    fn what_java_reads_is_read_and_has_the_same_hash() {
        let cases: &[(&str, &[u8], &str)] = &[
            (
                r#"{"type":"record","name":"A$B","namespace":"a.Events$","fields":[{"name":"1 st-é","type":"int"}]}"#,
                b"\x02",
                "4149179f51a30c25",
            ),
            (
                r#"{"type":"error","name":"E","fields":[{"name":"cause","type":["null",{"type":"E"}]}]}"#,
                b"\x02\x00",
                "da87ebf7555a7fd4",
            ),
            (
                r#"{"type":"record","name":"R","doc":7,"fields":[{"name":"a","type":["null","int"],"default":"x","order":"Ignore"}]}"#,
                b"\x00",
                "745478fd051f5c2d",
            ),
            (
                r#"{"type":"record","name":"R","fields":[{"name":"a","type":"int","default":1e999,"doc":"\ud800"}]}"#,
                b"\x02",
                "3715a01bf361b035",
            ),
            (
                r#"{"type":"fixed","name":"F","size":1,"logicalType":"decimal","precision":99,"scale":-1}"#,
                b"\x07",
                "a29a0c69937c5bd8",
            ),
            (
                r#"[{"type":"int","logicalType":"uuid"},{"type":"bytes","logicalType":7}]"#,
                b"\x00\x02",
                "e4f8fa42e3f2385f",
            ),
            (
                r#"[{"type":"fixed","name":"F","size":0},{"type":"record","name":"a.R","fields":[{"name":"f","type":"F"}]}]"#,
                b"\x02",
                "84c7f3285543ae8a",
            ),
            (
                r#"/* a " */ {"type":"map","values":"boolean","doc":"\\\" // b"} more // c"#,
                b"\x02\x00\x02\x00",
                "3a478026b5470416",
            ),
            (
                r#"{"type":"array","items":"int"}"#,
                b"\x01\x00\x02\x00",
                "beb463c94f812b52",
            ),
        ];
        for (text, datum, hash) in cases {
            let schema = Schema::parse(text).unwrap();
            assert_eq!(schema.bounds(datum, 1), Ok(vec![0, datum.len()]), "{text}");
            assert_eq!(schema.hash, *hash, "{text}");
            assert!(serde_json::from_str::<&RawValue>(&schema.json).is_ok());
        }
    }

    #[test]
    fn what_java_refuses_is_refused_with_the_reason() {
        let nested = |depth| {
            let open = |level| {
                format!(r#"{{"type":"record","name":"R{level}","fields":[{{"name":"a","type":"#)
            };
            (0..depth).map(open).collect::<String>() + r#""int""# + &"}]}".repeat(depth)
        };
        assert!(Schema::parse(&nested(DEPTH - 1)).is_ok());
        for (text, reason) in [
            (
                r#"["int",{"type":"int","logicalType":"date"}]"#,
                "a type twice",
            ),
            (r#"["int",["long"]]"#, "holds a union"),
            (
                r#"{"type":"enum","name":"E","symbols":["a","a"]}"#,
                "a symbol twice",
            ),
            (r#"{"type":"array","items":"R"}"#, r#""R" is not defined"#),
            (r#"{"type":"fixed","name":"F","size":-1}"#, "a valid `size`"),
            ("{", "EOF"),
            (&nested(DEPTH), "nest over"),
        ] {
            let problem = Schema::parse(text).err().unwrap().to_string();
            assert!(problem.contains(reason), "{text}: {problem}");
        }
    }
}
