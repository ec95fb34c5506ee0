//! The records of an Avro container file, each as the bytes that encode it.

use std::collections::HashMap;
use std::fmt::Display;

use apache_avro::Codec;

use super::{BadInput, Deserializer, Ending, Events, Format, Input, Layout};
use crate::codec::avro::binary::{read_long, read_map};
use crate::codec::avro::schema::Schema;
use crate::codec::avro::validate::DEPTH;
use crate::codec::avro::{MAGIC, MARKER_BYTES};
use crate::config::{Component, choices, key, keys};
use crate::event::HeaderMap;

choices! {
    /// How an event names its schema.
    pub(crate) enum SchemaHeader { Hash = "HASH", Literal = "LITERAL" }
}

keys! {
    KEYS;
    /// Whether events get the header `flume.avro.schema.hash` or `flume.avro.schema.literal`.
    SCHEMA_TYPE: SchemaHeader = key("schemaType").default("HASH");
}

pub(crate) const AVRO: Component<Format> = Component {
    alias: "AVRO",
    classes: &["org.apache.flume.serialization.AvroEventDeserializer"],
    help: "One event for each record of an Avro container file, in Avro's binary encoding.",
    keys: &[KEYS],
    configure: |settings| {
        // The library takes its limit on decompression only for the whole process.
        apache_avro::util::max_allocation_bytes(BLOCK_BYTES);
        Some(Format(Layout::Avro(settings.get(SCHEMA_TYPE))))
    },
};

const HEADER_BYTES: usize = 16 << 20;
const BLOCK_BYTES: usize = 128 << 20;

/// A position is the offset of a block, shifted by this, plus the records already read from it.
const RECORD_BITS: u32 = 22;

/// The offset and the position of the block that follows the sync marker at `offset`.
pub(super) fn block_after_marker(offset: u64) -> (u64, u64) {
    let block = offset + MARKER_BYTES as u64;
    (block, block << RECORD_BITS)
}

struct Container {
    schema: Schema,
    codec: Codec,
    marker: Vec<u8>,
    header_bytes: u64,
    schema_header: (&'static str, String),
    block: Option<Block>,
}

/// A block, decompressed and with its records found.
struct Block {
    start: u64,
    end: u64,
    data: Vec<u8>,
    /// Where each record starts, and where the last ends.
    bounds: Vec<usize>,
}

fn bad(offset: u64, problem: impl Display) -> BadInput {
    let problem = format!("not a sound Avro container file: {problem}");
    BadInput { offset, problem }
}

fn read_metadata<'a>(input: &mut &'a [u8]) -> Option<HashMap<&'a [u8], &'a [u8]>> {
    let mut metadata = HashMap::new();
    read_map(input, |name, value| metadata.extend([(name, value)]))?;
    Some(metadata)
}

pub(super) fn open(
    head: &[u8],
    is_all: bool,
    naming: SchemaHeader,
) -> Result<Option<Box<dyn Deserializer>>, BadInput> {
    if head
        .iter()
        .zip(MAGIC)
        .any(|(found, wanted)| found != wanted)
    {
        return Err(bad(0, "it does not start like one"));
    }
    let mut rest = head.get(MAGIC.len()..).unwrap_or_default();
    let Some((metadata, marker)) = read_metadata(&mut rest)
        .and_then(|metadata| Some((metadata, rest.split_off(..MARKER_BYTES)?)))
    else {
        if (is_all && !head.is_empty()) || head.len() > HEADER_BYTES {
            return Err(bad(0, "its header is cut short, or over 16 MiB"));
        }
        return Ok(None);
    };
    let entry = |name: &str| Some(String::from_utf8_lossy(metadata.get(name.as_bytes())?));
    let literal = entry("avro.schema").ok_or_else(|| bad(0, "it has no schema"))?;
    let schema = Schema::parse(&literal)
        .map_err(|error| bad(0, format_args!("its schema is not valid: {error}")))?;
    let codec = entry("avro.codec").unwrap_or("null".into());
    let schema_header = match naming {
        SchemaHeader::Literal => ("flume.avro.schema.literal", literal.into_owned()),
        SchemaHeader::Hash => ("flume.avro.schema.hash", schema.hash.clone()),
    };
    Ok(Some(Box::new(Container {
        schema,
        codec: codec
            .parse()
            .map_err(|_| bad(0, format_args!("its codec {codec:?} is unknown")))?,
        marker: marker.to_vec(),
        header_bytes: (head.len() - rest.len()) as u64,
        schema_header,
        block: None,
    })))
}

impl Deserializer for Container {
    fn split(&mut self, input: Input<'_>, out: &mut Events) -> Result<(), BadInput> {
        out.position = out.position.max(self.header_bytes << RECORD_BITS);
        while !out.is_full() {
            let start = self.byte_of(out.position);
            if self.block.as_ref().is_none_or(|block| block.start != start) {
                self.block = self.read_block(input, start)?;
            }
            let Some(block) = &self.block else { break };
            let index = (out.position - (start << RECORD_BITS)) as usize;
            let next_block = block.end << RECORD_BITS;
            let Some(&[from, to, ref later @ ..]) = block.bounds.get(index..) else {
                out.position = next_block;
                continue;
            };
            let text_start = out.text.len();
            out.text.extend_from_slice(&block.data[from..to]);
            let end = match later {
                [] => next_block,
                _ => out.position + 1,
            };
            out.push_text(text_start, end);
        }
        Ok(())
    }

    fn byte_of(&self, position: u64) -> u64 {
        position >> RECORD_BITS
    }

    fn add_headers(&self, headers: &mut HeaderMap) {
        headers.insert(self.schema_header.0, &self.schema_header.1);
    }
}

impl Container {
    /// The block at `start`, if all of it is there.
    fn read_block(&self, input: Input<'_>, start: u64) -> Result<Option<Block>, BadInput> {
        /// The most bytes that a block's two counts take.
        const COUNTS_BYTES: usize = 20;
        let whole = input.after(start);
        let unfinished = || match input.ending {
            Ending::Closed if !whole.is_empty() => Err(bad(start, "a block is cut short")),
            _ => Ok(None),
        };
        let mut rest = whole;
        let (Some(records), Some(len)) = (read_long(&mut rest), read_long(&mut rest)) else {
            if whole.len() < COUNTS_BYTES {
                return unfinished();
            }
            return Err(bad(start, "a block has no length"));
        };
        if !(0..1 << RECORD_BITS).contains(&records) || !(0..=BLOCK_BYTES as i64).contains(&len) {
            let problem = format_args!(
                "a block claims {records} records in {len} bytes; the limits are {} and {BLOCK_BYTES}",
                (1 << RECORD_BITS) - 1
            );
            return Err(bad(start, problem));
        }
        let Some(data) = rest.split_off(..len as usize + MARKER_BYTES) else {
            return unfinished();
        };
        let data = data.strip_suffix(self.marker.as_slice());
        let mut data = data
            .ok_or_else(|| bad(start, "a block lacks its sync marker"))?
            .to_vec();
        self.codec
            .decompress(&mut data)
            .map_err(|error| bad(start, error))?;
        let bounds = (self.schema.bounds(&data, records as usize)).map_err(|index| {
            let number = index + 1;
            let problem = format_args!(
                "record {number} of a block does not fit the schema, or nests over {DEPTH} deep"
            );
            bad(start, problem)
        })?;
        if bounds.last() != Some(&data.len()) {
            return Err(bad(start, "a block has bytes after its last record"));
        }
        Ok(Some(Block {
            start,
            end: start + (whole.len() - rest.len()) as u64,
            data,
            bounds,
        }))
    }
}
