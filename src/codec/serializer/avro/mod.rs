//! The serializers that write Avro container files.

mod container;
mod datum;

use std::sync::Arc;

pub(crate) use self::container::{Container, Framing};
pub(super) use self::datum::{DATUM, Datums};

use self::container::{Blocks, Compression};
use super::{Format, Serializer};
use crate::config::{Component, Settings, key, keys};

const EVENT_SCHEMA: &str = concat!(
    r#"{"type":"record","name":"Event","fields":["#,
    r#"{"name":"headers","type":{"type":"map","values":"string"}},"#,
    r#"{"name":"body","type":"bytes"}]}"#,
);

keys! {
    KEYS;
    /// About the most bytes in a block before compression. Each write also ends a block.
    BLOCK_BYTES: usize = key("syncIntervalBytes").default("2048000").at_least(32).at_most(1 << 30);
    /// How blocks are compressed.
    COMPRESSION: Compression = key("compressionCodec").default("null").lenient();
}

pub(super) const EVENT: Component<Serializer> = Component {
    alias: "avro_event",
    classes: &["org.apache.flume.serialization.FlumeEventAvroEventSerializer$Builder"],
    help: "Writes Avro container files of records with `headers` and `body`.",
    keys: &[KEYS],
    configure: |settings| {
        let container = Container::new(EVENT_SCHEMA, blocks(settings));
        Some(Serializer(Format::AvroEvent(Arc::new(container))))
    },
};

fn blocks(settings: &Settings) -> Blocks {
    Blocks {
        bytes: settings.get(BLOCK_BYTES),
        compression: settings.get(COMPRESSION),
    }
}
