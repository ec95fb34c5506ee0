//! What runs once an event or more, written on Lua's C interface: `mlua` locks and protects each
//! step on its own, which would cost more than most scripts.
//!
//! A Lua error is a `longjmp`. So everything here runs in a protected call, and holds no value with
//! a destructor across a Lua function that can fail. Lua grants a C function 20 stack slots.
#![allow(unsafe_code)]

use std::ffi::c_int;

use anyhow::{Result, anyhow, bail};
use mlua::ffi::*;
use mlua::{Function, Lua};

use super::budget;
use super::pattern::{self, Capture, Matcher, OUT_OF_TIME};
use crate::event::EventRef;
use crate::ingest::interceptor::edit::Verdict;

type State = *mut lua_State;

const INSTRUCTIONS_PER_TICK: c_int = 32;

/// The first line of an error, without the traceback.
pub(super) fn plain(error: mlua::Error) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

/// Holds all Lua code to the budget from now on, and calls `function`.
pub(super) fn run_watched(lua: &Lua, function: &Function) -> Result<()> {
    let mut outcome = Ok(());
    // SAFETY: `exec_raw` protects the call, and puts `function` on the stack.
    let protected = unsafe {
        lua.exec_raw::<()>(function, |state| {
            // Calls count too, so that a C function cannot loop over other C functions unseen.
            lua_sethook(
                state,
                Some(hook),
                LUA_MASKCOUNT | LUA_MASKCALL,
                INSTRUCTIONS_PER_TICK,
            );
            outcome = call(state, 0);
        })
    };
    protected.map_err(plain).and(outcome)
}

/// Once the time is up every call fails, so a script cannot go on by catching the error.
unsafe extern "C-unwind" fn hook(state: State, _: *mut lua_Debug) {
    if !budget::tick() {
        // SAFETY: a hook may raise an error.
        unsafe { raise(state, OUT_OF_TIME) }
    }
}

/// Calls `function` on a table for `event`. If the event is kept, reports its body if that changed,
/// and each of its headers.
#[inline]
pub(super) fn intercept(
    lua: &Lua,
    function: &Function,
    event: EventRef<'_>,
    new_body: &mut impl FnMut(&[u8]),
    header: &mut impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<Verdict> {
    const FUNCTION: c_int = 1;
    const EVENT: c_int = 2;
    const OLD_BODY: c_int = 3;
    const RESULT: c_int = 4;
    let mut outcome = Ok(Verdict::Keep);
    // SAFETY: `exec_raw` protects the call, and puts `function` on the stack. Each value's type is
    // checked before it is read, and strings are read while they are on the stack.
    let protected = unsafe {
        let mut exchange = |state| {
            lua_createtable(state, 0, 2);
            push(state, event.body);
            lua_pushvalue(state, OLD_BODY);
            lua_setfield(state, EVENT, c"body".as_ptr());
            lua_createtable(
                state,
                0,
                event.headers.iter_bytes().count().min(64) as c_int + 1,
            );
            for (name, value) in event.headers.iter_bytes() {
                push(state, name);
                push(state, value);
                lua_rawset(state, -3);
            }
            lua_setfield(state, EVENT, c"headers".as_ptr());
            lua_pushvalue(state, FUNCTION);
            lua_pushvalue(state, EVENT);
            call(state, 1)?;

            match lua_type(state, RESULT) {
                LUA_TBOOLEAN if lua_toboolean(state, RESULT) == 0 => return Ok(Verdict::Drop),
                LUA_TBOOLEAN | LUA_TNIL => {}
                _ if lua_rawequal(state, RESULT, EVENT) != 0 => {}
                _ => bail!(
                    "`intercept` must change the event in place, and return nothing to keep it or false to drop it"
                ),
            }
            lua_pushstring(state, c"body".as_ptr());
            lua_rawget(state, EVENT);
            if lua_rawequal(state, -1, OLD_BODY) == 0 {
                let Some(body) = text(state, -1) else {
                    bail!("the script left a body that is not a string");
                };
                new_body(body);
            }
            lua_pushstring(state, c"headers".as_ptr());
            if lua_rawget(state, EVENT) != LUA_TTABLE {
                bail!("the script left headers that are not a table");
            }
            lua_pushnil(state);
            while lua_next(state, -2) != 0 {
                let name = (lua_type(state, -2) == LUA_TSTRING).then(|| text(state, -2));
                let value = match lua_type(state, -1) {
                    LUA_TBOOLEAN => {
                        Some([&b"false"[..], b"true"][usize::from(lua_toboolean(state, -1) != 0)])
                    }
                    _ => text(state, -1),
                };
                let Some((name, value)) = name.flatten().zip(value) else {
                    bail!(
                        "a header's name must be a string, and its value a string, number or boolean"
                    );
                };
                header(name, value)?;
                lua_pop(state, 1);
            }
            Ok(Verdict::Keep)
        };
        lua.exec_raw::<()>(function, |state| {
            outcome = exchange(state);
            lua_settop(state, 0);
        })
    };
    protected.map_err(plain).and(outcome)
}

/// Calls the function under `arguments` on the stack, and leaves one result. There is no message
/// handler, because that would run with the hook off.
#[inline]
unsafe fn call(state: State, arguments: c_int) -> Result<()> {
    // SAFETY: the caller has pushed the function and its arguments.
    unsafe {
        if lua_pcall(state, arguments, 1, 0) == LUA_OK {
            return Ok(());
        }
        let message = text(state, -1).unwrap_or(b"the script raised an error that is not a string");
        bail!(
            "{}",
            String::from_utf8_lossy(&message[..message.len().min(1024)])
        )
    }
}

#[inline]
unsafe fn push(state: State, bytes: &[u8]) {
    // SAFETY: Lua copies the bytes.
    unsafe { lua_pushlstring(state, bytes.as_ptr().cast(), bytes.len()) };
}

/// The string or number at `index`, which is valid while that stays on the stack.
#[inline]
unsafe fn text<'a>(state: State, index: c_int) -> Option<&'a [u8]> {
    let mut length = 0;
    // SAFETY: Lua gives either null or `length` bytes.
    unsafe {
        let start = lua_tolstring(state, index, &mut length);
        (!start.is_null()).then(|| std::slice::from_raw_parts(start.cast(), length))
    }
}

unsafe fn raise(state: State, message: &str) -> ! {
    // SAFETY: the caller holds nothing that needs dropping.
    unsafe {
        luaL_where(state, 1);
        push(state, message.as_bytes());
        lua_concat(state, 2);
        lua_error(state)
    }
}

const FIND: u8 = 0;
const MATCH: u8 = 1;
const SCAN: u8 = 2;

/// `string.find`, `string.match`, and the `scan` on which the prelude builds `gmatch` and `gsub`.
pub(super) fn pattern_functions(lua: &Lua) -> mlua::Result<[Function; 3]> {
    // SAFETY: `search` keeps to the protocol of a Lua C function.
    unsafe {
        Ok([
            lua.create_c_function(search::<FIND>)?,
            lua.create_c_function(search::<MATCH>)?,
            lua.create_c_function(search::<SCAN>)?,
        ])
    }
}

unsafe extern "C-unwind" fn search<const KIND: u8>(state: State) -> c_int {
    // SAFETY: the arguments stay on the stack, and room is made before captures are pushed.
    unsafe {
        let [subject, pattern] = [1, 2].map(|argument| {
            luaL_checklstring(state, argument, std::ptr::null_mut());
            text(state, argument).unwrap_or_default()
        });
        let from = match luaL_optinteger(state, 3, 1) {
            back @ ..0 => subject.len().saturating_sub(back.unsigned_abs() as usize),
            place => (place as usize).saturating_sub(1),
        };
        let push_range = |range: &std::ops::Range<usize>| {
            lua_pushinteger(state, range.start as lua_Integer + 1);
            lua_pushinteger(state, range.end as lua_Integer);
        };
        if KIND == FIND && (lua_toboolean(state, 4) != 0 || pattern::is_plain(pattern)) {
            let Some(skipped) = subject
                .get(from..)
                .and_then(|rest| memchr::memmem::find(rest, pattern))
            else {
                lua_pushnil(state);
                return 1;
            };
            push_range(&(from + skipped..from + skipped + pattern.len()));
            return 2;
        }
        let previous_end = (KIND == SCAN)
            .then(|| luaL_optinteger(state, 4, -1))
            .and_then(|end| usize::try_from(end).ok());
        let mut matcher = Matcher::new(subject);
        let Some(found) = matcher
            .find(pattern, from, previous_end)
            .unwrap_or_else(|message| raise(state, message))
        else {
            lua_pushnil(state);
            return 1;
        };
        let arguments = lua_gettop(state);
        luaL_checkstack(
            state,
            matcher.captures().len() as c_int + 5,
            c"too many captures".as_ptr(),
        );
        if KIND != MATCH {
            push_range(&found);
        }
        if KIND != FIND && matcher.captures().is_empty() {
            push(state, &subject[found]);
        }
        for capture in matcher.captures() {
            match *capture {
                Capture::Text(start, end) => push(state, &subject[start..end]),
                Capture::Position(at) => lua_pushinteger(state, at as lua_Integer + 1),
                Capture::Open(_) => raise(state, "unfinished capture"),
            }
        }
        lua_gettop(state) - arguments
    }
}
