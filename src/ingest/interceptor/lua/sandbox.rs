//! A Lua state that can reach nothing but the events it is given.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mlua::chunk::ChunkMode;
use mlua::{Function, Lua, LuaOptions, LuaString, StdLib, Table};

use super::{budget, stack};
use crate::event::{EventRef, Headers};
use crate::ingest::interceptor::edit::{Edit, Verdict};

const MAX_HEADERS: usize = 4096;
const MAX_PRINTED_BYTES: usize = 1024;

pub(super) struct Script {
    /// What Lua's messages call it, after `@` for a file or else `=`.
    pub name: String,
    pub source: Vec<u8>,
    pub max_time: Duration,
    pub max_memory: usize,
}

pub(super) struct Sandbox {
    script: Script,
    lua: Lua,
    intercept: Function,
    headers: Collected,
}

/// The headers that the script left, in the order of its table, which is random.
#[derive(Default)]
struct Collected {
    text: String,
    /// The place that each had before, and where its name and its value lie in `text`.
    entries: Vec<(usize, Range<usize>, Range<usize>)>,
}

impl Sandbox {
    /// Runs the top level of the script, under the same limits as an event.
    pub fn new(script: Script) -> Result<Self> {
        let (lua, intercept) = script.load().map_err(|error| script.explain(error))?;
        Ok(Self {
            script,
            lua,
            intercept,
            headers: Collected::default(),
        })
    }

    pub fn script(&self) -> &Script {
        &self.script
    }

    #[inline]
    pub fn intercept(&mut self, event: EventRef<'_>, edit: &mut Edit) -> Result<Verdict> {
        budget::start(self.script.max_time);
        self.headers.text.clear();
        self.headers.entries.clear();
        let outcome = stack::intercept(
            &self.lua,
            &self.intercept,
            event,
            &mut |body| edit.body().extend_from_slice(body),
            &mut |name, value| {
                self.headers
                    .add(name, value, event.headers, self.script.max_memory)
            },
        );
        match outcome {
            Ok(verdict) if !budget::is_spent() => {
                self.headers.write(edit);
                Ok(verdict)
            }
            outcome => {
                let error = outcome.err().unwrap_or_else(|| anyhow!("out of time"));
                let is_full = is_out_of_memory(&error);
                let error = self.script.explain(error);
                // What the script has hoarded would make every later event fail too.
                if is_full && let Ok(fresh) = self.script.load() {
                    (self.lua, self.intercept) = fresh;
                }
                Err(error)
            }
        }
    }
}

fn is_out_of_memory(error: &anyhow::Error) -> bool {
    error.to_string().trim_start_matches("memory error: ") == "not enough memory"
}

impl Script {
    fn load(&self) -> Result<(Lua, Function)> {
        budget::start(self.max_time);
        let lua = restricted_state().map_err(stack::plain)?;
        lua.set_memory_limit(self.max_memory)
            .map_err(stack::plain)?;
        let top_level = lua
            .load(&self.source[..])
            .set_name(&self.name)
            .set_mode(ChunkMode::Text)
            .into_function();
        stack::run_watched(&lua, &top_level.map_err(stack::plain)?)?;
        let intercept = lua
            .globals()
            .raw_get("intercept")
            .ok()
            .context("the script defines no function called `intercept`")?;
        Ok((lua, intercept))
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        if budget::is_spent() {
            anyhow!(
                "the script ran for more than its maxTime of {} ms",
                self.max_time.as_millis()
            )
        } else if is_out_of_memory(&error) {
            anyhow!(
                "the script needed more than its maxMemory of {} bytes",
                self.max_memory
            )
        } else {
            error
        }
    }
}

fn restricted_state() -> mlua::Result<Lua> {
    let libraries = StdLib::COROUTINE
        | StdLib::MATH
        | StdLib::OS
        | StdLib::STRING
        | StdLib::TABLE
        | StdLib::UTF8;
    let lua = Lua::new_with(libraries, LuaOptions::new())?;
    let [find, first_match, scan] = stack::pattern_functions(&lua)?;
    let string: Table = lua.globals().get("string")?;
    string.set("find", find)?;
    string.set("match", first_match)?;
    let quote = lua.create_function(|_, text: LuaString| {
        serde_json::to_string(&*text.to_str()?).map_err(mlua::Error::external)
    })?;
    lua.globals().set("json_quote", quote)?;
    let log = lua.create_function(|_, text: LuaString| {
        let text = text.as_bytes();
        log::info!(
            "lua: {}",
            String::from_utf8_lossy(&text[..text.len().min(MAX_PRINTED_BYTES)]).escape_debug()
        );
        Ok(())
    })?;
    lua.load(include_str!("prelude.lua"))
        .set_name("=library")
        .call::<()>((scan, log))?;
    Ok(lua)
}

impl Collected {
    #[inline]
    fn add(
        &mut self,
        name: &[u8],
        value: &[u8],
        before: Headers<'_>,
        max_bytes: usize,
    ) -> Result<()> {
        ensure!(
            self.entries.len() < MAX_HEADERS,
            "the script left more than {MAX_HEADERS} headers"
        );
        ensure!(
            self.text.len() + name.len() + value.len() <= max_bytes,
            "not enough memory"
        );
        let place = before.iter_bytes().position(|(known, _)| known == name);
        let (Ok(name), Ok(value)) = (str::from_utf8(name), str::from_utf8(value)) else {
            bail!(
                "the script set the header {:?}, and it is not UTF-8",
                String::from_utf8_lossy(name)
            );
        };
        let start = self.text.len();
        self.text.extend([name, value]);
        let middle = start + name.len();
        self.entries.push((
            place.unwrap_or(usize::MAX),
            start..middle,
            middle..self.text.len(),
        ));
        Ok(())
    }

    /// Old headers keep their order, and new ones follow by name.
    #[inline]
    fn write(&mut self, edit: &mut Edit) {
        let text = &self.text;
        self.entries
            .sort_unstable_by_key(|(place, name, _)| (*place, &text[name.clone()]));
        let headers = edit.headers(EventRef::from(""));
        for (_, name, value) in &self.entries {
            headers.insert(&text[name.clone()], &text[value.clone()]);
        }
    }
}
