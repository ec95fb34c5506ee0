//! Runs a Lua function on each event.

mod budget;
mod pattern;
mod sandbox;
mod stack;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::edit::apply;
use super::{Interceptor, Rejection, Repeatability};
use crate::component::Dependency;
use crate::component::metrics::Counters;
use crate::config::{Component, Settings, key, keys};
use crate::event::EventBatch;
use sandbox::{Sandbox, Script};

keys! {
    KEYS;
    /// A file of Lua that defines `function intercept(event)`.
    SCRIPT_FILE: Option<PathBuf> = key("scriptFile");
    /// The script itself, in place of `scriptFile`.
    SCRIPT: Option<String> = key("script");
    /// The processor time that one event may take.
    MAX_TIME: Duration = key("maxTime").millis().default("250").at_least(1);
    /// The bytes of memory that the script may hold.
    MAX_MEMORY: usize = key("maxMemory").default("67108864").at_least(1 << 20);
    /// A promise that what the script drops, rejects and routes depends only on the event as it was
    /// read: not on earlier events, the clock or chance. Without it, a crash may repeat events.
    REPEATABLE: bool = key("repeatable").default("false");
}

pub(super) const LUA: Component<Box<dyn Interceptor>> = Component {
    alias: "lua",
    classes: &[],
    help: "Runs a Lua function that can change or drop each event. It has no access to files or processes, and bounded time and memory.",
    keys: &[KEYS],
    configure,
};

const MAX_SCRIPT_BYTES: u64 = 16 << 20;

struct Lua {
    sandbox: Sandbox,
    is_repeatable: bool,
    counters: Counters,
}

fn configure(settings: &Settings) -> Option<Box<dyn Interceptor>> {
    let (max_time, max_memory) = (settings.get(MAX_TIME), settings.get(MAX_MEMORY));
    let is_repeatable = settings.get(REPEATABLE);
    let load = |name: String, source| {
        Sandbox::new(Script {
            name,
            source,
            max_time,
            max_memory,
        })
    };
    let (key, sandbox) = match (settings.get_file(SCRIPT_FILE), settings.get(SCRIPT)) {
        (Some(path), None) => (
            SCRIPT_FILE.declaration.name,
            read(&path).and_then(|source| load(format!("@{}", path.display()), source)),
        ),
        (None, Some(text)) => (
            SCRIPT.declaration.name,
            load("=script".into(), text.into_bytes()),
        ),
        _ => {
            settings.error(
                SCRIPT_FILE,
                "there must be exactly one script",
                "set either scriptFile or script",
            );
            return None;
        }
    };
    let sandbox = sandbox.map_err(|problem| {
        settings.error(
            key,
            format!("{problem:#}"),
            "correct the script, which must define `function intercept(event)`",
        )
    });
    Some(Box::new(Lua {
        sandbox: sandbox.ok()?,
        is_repeatable,
        counters: settings.counters().clone(),
    }))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    ensure!(path.is_file(), "there is no such file");
    let mut source = Vec::new();
    std::fs::File::open(path)?
        .take(MAX_SCRIPT_BYTES + 1)
        .read_to_end(&mut source)?;
    ensure!(
        source.len() as u64 <= MAX_SCRIPT_BYTES,
        "the script has more than {MAX_SCRIPT_BYTES} bytes"
    );
    Ok(source
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&source)
        .to_vec())
}

impl Interceptor for Lua {
    fn intercept(&mut self, batch: &mut EventBatch, rejections: &mut Vec<Rejection>) {
        let _running = self.counters.waiting_on(Dependency::Script);
        apply(batch, rejections, |event, edit| {
            self.sandbox.intercept(event, edit)
        });
    }

    fn repeatability(&self) -> Repeatability<'_> {
        if self.is_repeatable {
            Repeatability::Always
        } else {
            Repeatability::Never
        }
    }

    fn outside_input(&self) -> &[u8] {
        &self.sandbox.script().source
    }
}

#[cfg(test)]
mod tests;
