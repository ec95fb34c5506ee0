//! Flume's properties format, the declaration of components and their keys, and diagnostics.
//!
//! A component declares its keys once, with [`keys!`]. Parsing, `penstock check`, suggestions for
//! misspelt keys and the reference pages all come from that declaration. Reading a key never fails:
//! a bad value is recorded as a [`Diagnostic`] and a placeholder returned, so that every problem is
//! reported at once. Whatever `configure` returns after an error is thrown away.
//!
//! Configuring is pure: it may `stat` and read a script, but opens, creates and runs nothing.
//!
//! ```
//! use std::{path::PathBuf, time::Duration};
//! use penstock::internal::config::{Component, Family, Settings, Table, choices, key, keys};
//!
//! choices! {
//!     /// Which file goes first.
//!     enum Order { Oldest = "oldest", Youngest = "youngest" }
//! }
//!
//! keys! {
//!     KEYS;
//!     /// The directory to read.
//!     DIRECTORY: PathBuf = key("spoolDir"); // no default and no `Option`: required
//!     /// Events per transaction.
//!     BATCH_SIZE: usize = key("batchSize").old(&["batch-size"]).default("100").batch_size();
//!     /// The pause between listings.
//!     DELAY: Duration = key("pollDelay").millis().default("500");
//!     /// Which file goes first.
//!     ORDER: Order = key("consumeOrder").default("oldest");
//!     /// Files to skip.
//!     IGNORE: Option<String> = key("ignorePattern");
//!     /// A header for every event.
//!     HEADERS: Family<String> = key("headers.<NAME>");
//!     /// Lines are never buffered.
//!     _BUFFER: () = key("bufferMaxLines"); // `()`: accepted, no effect
//! }
//!
//! struct Spool {
//!     batch_size: usize,
//!     delay: Duration,
//!     order: Order,
//!     ignore: Option<regex::Regex>,
//!     headers: Vec<(String, String)>,
//! }
//!
//! const SPOOL: Component<Spool> = Component {
//!     alias: "spooldir",
//!     classes: &["org.apache.flume.source.SpoolDirectorySource"],
//!     help: "Reads the files dropped into a directory.",
//!     keys: &[KEYS],
//!     configure: |settings| {
//!         settings.expect_directory(DIRECTORY, &settings.get(DIRECTORY));
//!         Some(Spool {
//!             batch_size: settings.get(BATCH_SIZE),
//!             delay: settings.get(DELAY),
//!             order: settings.get(ORDER),
//!             ignore: settings.parse(IGNORE, regex::Regex::new),
//!             headers: settings.members(HEADERS),
//!         })
//!     },
//! };
//!
//! /// Each kind of component lists its own.
//! const ALL: Table<Spool> = Table { kind: "source", components: &[SPOOL] };
//!
//! // In tests:
//! let spool = SPOOL.from_text("spoolDir = /tmp \n headers.dc = prague").unwrap();
//! assert_eq!(spool.batch_size, 100);
//! assert_eq!(spool.headers, [("dc".into(), "prague".into())]);
//!
//! let errors = ALL.from_text("type = SPOOLDIR \n batchSize = ten").err().unwrap();
//! assert_eq!(errors.errors(), 2);
//! ```

mod component;
mod diagnostic;
pub(crate) mod document;
mod environment;
pub(crate) mod filter;
mod foreign;
mod key;
pub(crate) mod named_file;
pub(crate) mod paths;
mod properties;
mod reference;
mod secret;
mod settings;
mod substitute;
#[cfg(test)]
mod tests;
mod unknown;
mod value;

pub use component::{Component, Table};
pub(crate) use component::{TYPE, TYPE_KEYS};
pub(crate) use diagnostic::clip;
pub use diagnostic::{Diagnostic, Diagnostics, Origin, Severity, printable};
pub use document::Document;
pub use environment::Environment;
pub(crate) use environment::command;
pub use key::{Declaration, Family, Key, KeyName, key};
pub use properties::{Property, parse_properties};
pub use reference::Description;
#[cfg(any(feature = "hdfs", feature = "kafka"))]
pub(crate) use secret::conceal;
pub use secret::{Secrecy, redact};
pub(crate) use settings::Recipe;
pub use settings::Settings;
pub use unknown::closest;
pub use value::{Name, Value};

#[doc(inline)]
pub use crate::{__config_choices as choices, __config_keys as keys};
