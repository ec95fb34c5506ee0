//! The hash of an Avro schema, as in the header `flume.avro.schema.hash`.
//!
//! The Avro library's canonical form keeps part of a logical type, so its hash is not Java's.

use serde_json::Value;

/// Both the seed and the polynomial of CRC-64-AVRO.
const EMPTY: u64 = 0xc15d_213a_a4d7_a795;

const PRIMITIVES: [&str; 8] = [
    "null", "boolean", "int", "long", "float", "double", "bytes", "string",
];

/// The CRC-64-AVRO of a valid schema's Parsing Canonical Form, in little-endian hexadecimal.
pub(crate) fn schema_hash(schema: &str) -> serde_json::Result<String> {
    let shift = |crc: u64, _| crc >> 1 ^ (EMPTY * (crc & 1));
    let add = |crc: u64, byte: u8| (0..8).fold(crc ^ u64::from(byte), shift);
    let crc = canonical(&serde_json::from_str(schema)?, "")
        .bytes()
        .fold(EMPTY, add);
    Ok(format!("{:016x}", crc.swap_bytes()))
}

fn canonical(schema: &Value, namespace: &str) -> String {
    match schema {
        Value::String(name) if PRIMITIVES.contains(&name.as_str()) => schema.to_string(),
        Value::String(name) => format!("\"{}\"", full_name(name, namespace)),
        Value::Array(_) => list(schema, |variant| canonical(variant, namespace)),
        _ => match schema["type"].as_str() {
            Some("array") => {
                let items = canonical(&schema["items"], namespace);
                format!(r#"{{"type":"array","items":{items}}}"#)
            }
            Some("map") => {
                let values = canonical(&schema["values"], namespace);
                format!(r#"{{"type":"map","values":{values}}}"#)
            }
            Some(kind @ ("record" | "error" | "enum" | "fixed")) => named(schema, kind, namespace),
            _ => schema
                .get("type")
                .map_or(String::new(), |inner| canonical(inner, namespace)),
        },
    }
}

fn named(schema: &Value, kind: &str, namespace: &str) -> String {
    let namespace = schema["namespace"].as_str().unwrap_or(namespace);
    let name = full_name(schema["name"].as_str().unwrap_or_default(), namespace);
    let namespace = name.rsplit_once('.').unwrap_or_default().0;
    let field = |field: &Value| {
        let (name, kind) = (&field["name"], canonical(&field["type"], namespace));
        format!(r#"{{"name":{name},"type":{kind}}}"#)
    };
    let (kind, key, content) = match kind {
        "enum" => (kind, "symbols", schema["symbols"].to_string()),
        "fixed" => (kind, "size", schema["size"].to_string()),
        _ => ("record", "fields", list(&schema["fields"], field)),
    };
    format!(r#"{{"name":"{name}","type":"{kind}","{key}":{content}}}"#)
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').into()
    } else {
        format!("{namespace}.{name}")
    }
}

fn list(array: &Value, item: impl Fn(&Value) -> String) -> String {
    let items: Vec<_> = array.as_array().into_iter().flatten().map(item).collect();
    format!("[{}]", items.join(","))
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
        assert_eq!(schema_hash(schema).unwrap(), "aff56ac13d2d90b4");
    }
}
