//! Bodies that are Avro datums already.

use std::path::Path;
use std::sync::Arc;

use super::container::{Blocks, Container};
use crate::codec::avro::schema::Schema;
use crate::codec::serializer::{Format, Serializer};
use crate::component::Need;
use crate::config::{Component, Settings, key, keys};
use crate::disk;
use crate::event::{EventRef, Headers};

const LITERAL_HEADER: &str = "flume.avro.schema.literal";
const URL_HEADER: &str = "flume.avro.schema.url";
const HASH_HEADER: &str = "flume.avro.schema.hash";

const SCHEMA_BYTES: usize = 4 << 20;

keys! {
    KEYS;
    /// The path or `file:` URL of the schema for events that do not carry their own.
    SCHEMA_URL: Option<String> = key("schemaURL");
}

pub(in super::super) const DATUM: Component<Serializer> = Component {
    alias: "avro_datum",
    classes: &[
        "org.apache.flume.sink.hdfs.AvroEventSerializer$Builder",
        "org.apache.flume.serialization.AvroEventSerializer$Builder",
    ],
    help: "Writes bodies that are Avro datums into container files, under the schema in the header \
           `flume.avro.schema.literal` or else at `schemaURL`.",
    keys: &[super::KEYS, KEYS],
    configure: |settings| {
        let blocks = super::blocks(settings);
        let load = |url: &str| load(settings, url, blocks).map(|schema| (url.to_owned(), schema));
        Some(Serializer(Format::AvroDatum(Datums {
            blocks,
            configured: settings.parse(SCHEMA_URL, load),
            last_literal: None,
        })))
    },
};

fn load(settings: &Settings, url: &str, blocks: Blocks) -> Result<Arc<Parsed>, String> {
    let prefixes = ["file://localhost", "file://", "file:"];
    let path = prefixes.iter().find_map(|prefix| url.strip_prefix(prefix));
    if path.is_none() && url.contains("://") {
        return Err("only a local file can hold the schema, so copy it to one".into());
    }
    let path = Path::new(path.unwrap_or(url));
    settings.needs(Need::File(path.into()));
    let text = disk::os().read(path, SCHEMA_BYTES);
    let text = text.map_err(|error| format!("cannot read the schema: {error}"))?;
    Parsed::new(&text, blocks).map_err(|problem| format!("the schema is not valid: {problem}"))
}

struct Parsed {
    schema: Schema,
    container: Arc<Container>,
}

impl Parsed {
    fn new(text: &[u8], blocks: Blocks) -> anyhow::Result<Arc<Self>> {
        anyhow::ensure!(
            text.len() <= SCHEMA_BYTES,
            "it has over {SCHEMA_BYTES} bytes"
        );
        let text = str::from_utf8(text)?.trim_start_matches('\u{feff}').trim();
        let schema = Schema::parse(text)?;
        Ok(Arc::new(Self {
            container: Arc::new(Container::new(&schema.json, blocks)),
            schema,
        }))
    }
}

/// The text of a schema, and what came of parsing it.
type Literal = (Vec<u8>, Result<Arc<Parsed>, String>);

#[derive(Clone)]
pub(in super::super) struct Datums {
    blocks: Blocks,
    /// The value of `schemaURL`, and the schema there.
    configured: Option<(String, Arc<Parsed>)>,
    last_literal: Option<Literal>,
}

impl Datums {
    pub fn write(
        &mut self,
        event: EventRef<'_>,
        out: &mut Vec<u8>,
    ) -> Result<&Arc<Container>, String> {
        let parsed = match event.headers.get_bytes(LITERAL_HEADER) {
            Some(literal) => self.parse_literal(literal)?,
            None => self.configured_for(event.headers)?,
        };
        // Datums have no delimiters, so one bad body would garble the rest of its block.
        if !parsed.schema.accepts(event.body) {
            return Err("the body is not a datum of its Avro schema".into());
        }
        out.extend_from_slice(event.body);
        Ok(&parsed.container)
    }

    fn parse_literal(&mut self, literal: &[u8]) -> Result<&Parsed, String> {
        self.last_literal.take_if(|(text, _)| text != literal);
        let (_, parsed) = self.last_literal.get_or_insert_with(|| {
            let explain =
                |problem| format!("the header {LITERAL_HEADER} is not a schema: {problem}");
            (
                literal.to_vec(),
                Parsed::new(literal, self.blocks).map_err(explain),
            )
        });
        parsed.as_deref().map_err(Clone::clone)
    }

    fn configured_for(&self, headers: Headers<'_>) -> Result<&Parsed, String> {
        let configured_url = self.configured.as_ref().map(|(url, _)| url.as_str());
        if headers
            .get(URL_HEADER)
            .is_some_and(|url| Some(url) != configured_url)
        {
            return Err(format!(
                "the header {URL_HEADER} is not schemaURL, and is never fetched"
            ));
        }
        let Some((_, parsed)) = &self.configured else {
            return Err(format!(
                "the header {LITERAL_HEADER} is missing, and schemaURL is not set"
            ));
        };
        if headers
            .get(HASH_HEADER)
            .is_some_and(|hash| !hash.eq_ignore_ascii_case(&parsed.schema.hash))
        {
            return Err(format!(
                "the header {HASH_HEADER} is not the hash of the schema at schemaURL"
            ));
        }
        Ok(parsed)
    }
}
