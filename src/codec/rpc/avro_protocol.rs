//! Flume's Avro protocol as text, and whether another text lays its calls out the same way.

use serde_json::Value;

pub(super) type Hash = [u8; 16];

/// Flume's text, less the licence notice that it has for documentation.
pub(super) const TEXT: &str = concat!(
    r#"{"protocol":"AvroSourceProtocol","namespace":"org.apache.flume.source.avro","types":["#,
    r#"{"type":"enum","name":"Status","symbols":["OK","FAILED","UNKNOWN"]},"#,
    r#"{"type":"record","name":"AvroFlumeEvent","fields":["#,
    r#"{"name":"headers","type":{"type":"map","values":"string"}},{"name":"body","type":"bytes"}]}],"#,
    r#""messages":{"append":{"request":[{"name":"event","type":"AvroFlumeEvent"}],"response":"Status"},"#,
    r#""appendBatch":{"request":[{"name":"events","type":{"type":"array","items":"AvroFlumeEvent"}}],"#,
    r#""response":"Status"}}}"#
);
/// The MD5 of [`TEXT`].
pub(super) const HASH: Hash = 0x30da54059df72d9584b867d5202e2069_u128.to_be_bytes();
/// The MD5 of Flume's own text.
pub(super) const FLUME_HASH: Hash = 0x86aadae2c45474c0fe93ffd0f2350a65_u128.to_be_bytes();

const TEXT_BYTES: usize = 64 << 10;

pub(super) fn is_known(hash: &[u8]) -> bool {
    hash == HASH || hash == FLUME_HASH
}

/// Whether the protocol's `append` and `appendBatch`, of which it has at least one, are encoded
/// as Flume's are. Names, documentation and annotations may differ.
pub(super) fn is_compatible(text: &[u8]) -> bool {
    let parsed = (text.len() <= TEXT_BYTES).then(|| serde_json::from_slice(text).ok());
    let Some(protocol) = parsed.flatten().map(Protocol) else {
        return false;
    };
    let message = |name: &str, is_parameter: fn(&Protocol, &Value) -> bool| {
        let message = protocol.0["messages"].get(name)?;
        let fits =
            matches!(list(&message["request"]), [only] if is_parameter(&protocol, &only["type"]));
        Some(fits && protocol.resolve(&message["response"])["symbols"][0] == "OK")
    };
    matches!(
        (
            message("append", Protocol::is_event),
            message("appendBatch", Protocol::is_batch)
        ),
        (Some(true), None | Some(true)) | (None, Some(true))
    )
}

struct Protocol(Value);

impl Protocol {
    /// The definition of a type that may be given by name.
    fn resolve<'a>(&'a self, schema: &'a Value) -> &'a Value {
        let short = |name: &'a Value| name.as_str()?.rsplit('.').next();
        let mut types = list(&self.0["types"]).iter();
        let named =
            short(schema).and_then(|name| types.find(|it| short(&it["name"]) == Some(name)));
        named.unwrap_or(schema)
    }

    fn is_batch(&self, schema: &Value) -> bool {
        is(schema, "array") && self.is_event(&schema["items"])
    }

    fn is_event(&self, schema: &Value) -> bool {
        let [headers, body] = list(&self.resolve(schema)["fields"]) else {
            return false;
        };
        let is_text = |schema| is(schema, "string") || is(schema, "bytes");
        is(&headers["type"], "map") && is_text(&headers["type"]["values"]) && is_text(&body["type"])
    }
}

fn is(schema: &Value, kind: &str) -> bool {
    schema == kind || schema["type"] == kind
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
