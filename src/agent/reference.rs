//! The reference of every component.

use crate::codec::{read, serializer};
use crate::config::filter::FILTERS;
use crate::config::{Description, TYPE_KEYS};
use crate::connectors;
use crate::connectors::channel::{self, SINK_KEYS, SOURCE_KEYS};
use crate::deliver::{group, path_manager};
use crate::ingest::{Routing, interceptor, selector};

/// Every component, kind by kind. Each kind starts with an entry for what its components share.
pub fn descriptions() -> Vec<Description> {
    [
        connectors::SOURCES.describe(
            "AGENT.sources.NAME.",
            &[TYPE_KEYS, SOURCE_KEYS, Routing::KEYS],
        ),
        read::DESERIALIZERS.describe("AGENT.sources.NAME.deserializer.", &[]),
        #[cfg(feature = "net")]
        connectors::http::source::HANDLERS.describe("AGENT.sources.NAME.handler.", &[]),
        interceptor::ALL.describe("AGENT.sources.NAME.interceptors.NAME.", &[TYPE_KEYS]),
        selector::ALL.describe("AGENT.sources.NAME.selector.", &[]),
        channel::ALL.describe("AGENT.channels.NAME.", &[TYPE_KEYS]),
        connectors::SINKS.describe("AGENT.sinks.NAME.", &[TYPE_KEYS, SINK_KEYS]),
        serializer::ALL.describe("AGENT.sinks.NAME.sink.serializer.", &[]),
        path_manager::ALL.describe("AGENT.sinks.NAME.sink.pathManager.", &[]),
        vec![Description::common(
            "sink group",
            "AGENT.sinkgroups.NAME.",
            &[group::KEYS],
        )],
        group::ALL.describe("AGENT.sinkgroups.NAME.processor.", &[]),
        FILTERS.describe("AGENT.configfilters.NAME.", &[TYPE_KEYS]),
    ]
    .concat()
}

/// The same as a page of Markdown.
pub fn reference_page() -> String {
    const INTRODUCTION: &str = "# Components\n\n\
        <!-- Generated: cargo run -- components --markdown > docs/components.md -->\n\n\
        Every type and key. A type is its alias in any letter case, or its Java class name.\n\
        [configuration.md](configuration.md) explains the syntax, and `penstock components TYPE` prints one entry.\n";
    descriptions()
        .iter()
        .fold(INTRODUCTION.into(), |page, entry| {
            page + "\n" + &entry.markdown()
        })
}
