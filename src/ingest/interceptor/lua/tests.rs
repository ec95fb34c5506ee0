use super::*;
use crate::Event;

/// What becomes of events with these bodies: `HEADERS BODY`, and the reason if it is rejected.
fn run(script: &str, limits: &str, bodies: &[&str]) -> Vec<String> {
    let script = script.replace('\\', r"\\").replace('\n', r"\n");
    let lua = LUA.from_text(&format!("maxTime = 60000 \n {limits} \n script = {script}"));
    let event = |body: &&str| {
        Event::new(*body)
            .with_header("z", "1")
            .with_header("y", "2")
    };
    let events: Vec<_> = bodies.iter().map(event).collect();
    let (mut batch, mut rejections) = (EventBatch::from_iter(&events), Vec::new());
    lua.unwrap().intercept(&mut batch, &mut rejections);
    let mut shown: Vec<_> = batch
        .iter()
        .map(|event| format!("{:?} {}", event.headers, event.body.escape_ascii()).replace('"', ""))
        .collect();
    for rejection in rejections {
        shown[rejection.index] += &format!(" ! {}", rejection.reason);
    }
    shown
}

/// Runs `code` on one event, and checks that only that event is rejected.
#[track_caller]
fn assert_rejects(code: &str, limits: &str, reason: &str) {
    let script =
        format!("function intercept(e) e.headers.y = nil if e.body == 'bad' then {code} end end");
    let shown = run(&script, limits, &["bad", "good"]);
    assert!(
        shown[0].starts_with("{z: 1, y: 2} bad ! ") && shown[0].contains(reason),
        "{code}: {shown:?}"
    );
    assert_eq!(shown[1], "{z: 1} good", "{code}");
}

#[test]
fn a_script_changes_drops_and_remembers() {
    let script = r"local seen = 0
        function intercept(e)
            seen = seen + 1
            if e.body == 'drop' then return false end
            e.headers.b, e.headers.a, e.headers.z = seen, true, e.headers.y
            e.body = e.body:upper() .. '\xff'
        end";
    assert_eq!(
        run(script, "", &["a", "drop", "c"]),
        [
            r"{z: 2, y: 2, a: true, b: 1} A\xff",
            r"{z: 2, y: 2, a: true, b: 3} C\xff"
        ]
    );
}

#[test]
fn an_error_rejects_only_its_event_and_leaves_it_unchanged() {
    for (code, reason) in [
        ("e.body = 'x' error('no')", "script:1: no"),
        (
            "error(setmetatable({}, {__tostring = function() while true do end end}))",
            "not a string",
        ),
        ("e.body = nil", "body that is not a string"),
        ("e.headers = 1", "not a table"),
        ("e.headers.a = {}", "string, number or boolean"),
        ("e.headers[1] = 'a'", "name must be a string"),
        (r"e.headers.a = '\xff'", "not UTF-8"),
        (
            "for i = 1, 5000 do e.headers['h' .. i] = i end",
            "more than 4096 headers",
        ),
        ("return 'new body'", "in place"),
        ("coroutine.yield()", "yield"),
        (
            "local function f() return ('a'):gsub('a', f) .. 'x' end f()",
            "overflow",
        ),
        ("setmetatable({}, {__gc = print})", "__gc"),
    ] {
        assert_rejects(code, "maxMemory = 1000000000", reason);
    }
}

#[test]
fn nothing_outside_the_event_is_in_reach() {
    let script = "function intercept(e)
        local names = {}
        for name in pairs(e.body == 'os' and os or _G) do table.insert(names, name) end
        table.sort(names)
        e.headers, e.body = {}, table.concat(names, ' ')
    end";
    let globals = "{} _G _VERSION assert coroutine error getmetatable intercept ipairs json_quote math next os pairs \
        pcall print rawequal rawget rawlen rawset select setmetatable string table tonumber tostring type utf8 xpcall";
    assert_eq!(
        run(script, "", &["all", "os"]),
        [globals, "{} date difftime time"]
    );
}

#[test]
fn no_loop_outlasts_the_time_limit() {
    for code in [
        "spin()",
        "while true do pcall(spin) end",
        "pcall(spin)",
        "xpcall(spin, spin)",
        "while true do coroutine.resume(coroutine.create(spin)) end",
        "coroutine.wrap(function() local c <close> = setmetatable({}, {__close = spin}) spin() end)()",
        "('a'):rep(200):find(('a*'):rep(30) .. 'b')",
        "('a'):rep(200):gsub(('.-'):rep(30) .. 'b', '')",
        "for _ in ('('):rep(1e6):gmatch('%b()') do end",
        "table.move({}, 1, 1 << 62, 2)",
        "table.insert(setmetatable({}, {__len = function() return 1 << 62 end}), 1, 1)",
        "table.concat(setmetatable({}, {__index = table.concat}), '', 1, 1 << 62)",
    ] {
        assert_rejects(
            &format!("local function spin() while true do end end; {code}"),
            "maxTime = 20",
            "maxTime of 20 ms",
        );
    }
}

#[test]
fn memory_is_bounded_and_what_was_hoarded_is_let_go() {
    for code in [
        "local s = ('x'):rep(1 << 40)",
        "local s = 'x' while true do s = s .. s end",
        "while true do hoard = {hoard} end",
        "local s = ('x'):rep(100000) for i = 1, 100 do e.headers['h' .. i] = s end",
    ] {
        assert_rejects(code, "maxMemory = 1048576", "maxMemory of 1048576");
    }
}

#[test]
fn a_script_that_cannot_work_is_a_configuration_error() {
    for (keys, problem) in [
        ("script = function intercept(", "script:1:"),
        ("script = function other() end", "no function called"),
        ("script = while true do end \n maxTime = 5", "maxTime"),
        ("scriptFile = /no/such.lua", "no such file"),
        ("", "exactly one script"),
    ] {
        let errors = LUA.from_text(keys).err().unwrap().to_string();
        assert!(errors.contains(problem), "{keys}: {errors}");
    }
}

#[test]
fn the_rewritten_library_functions_agree_with_luas_own() {
    const SURVEY: &str = r"
        local function survey(seed)
            math.randomseed(seed)
            local lines = {}
            local function note(label, ok, ...)
                local results = table.pack(...)
                for i = 1, results.n do results[i] = tostring(results[i]) end
                lines[1 + rawlen(lines)] = label .. ' ' .. (ok and table.concat(results, '|') or 'error')
            end
            local function some(parts, most)
                local text = ''
                for _ = 1, math.random(0, most) do text = text .. parts[math.random(rawlen(parts))] end
                return text
            end
            for _ = 1, 1500 do
                local s = some({'a', 'a', 'b', '1', ' ', '(', ')', ']', '^', '-'}, 8)
                local p = some({'a', 'b', '.', '.', '%a', '%D', '%', '*', '+', '-', '?', '^', '$', '((a)b?)', ')', '(.)', '(a*)',
                    '()', '[', ']', '[^a]', '[a-c%d]', '%b()', '%f[%w]', '%1'}, 4)
                local n, m, label = math.random(-3, 6), math.random(0, 4), s .. ' ' .. p
                local with = ({'x', '<%0%%>', '%1', '%2', '%', 7, {a = 'A', b = false}, string.upper})[math.random(8)]
                note(label, pcall(string.find, s, p, n, m == 0))
                note(label, pcall(string.match, s, p))
                note(label, pcall(string.gsub, s, p, with, m > 2 and n or nil))
                note(label, pcall(function()
                    local all = ''
                    for a, b in s:gmatch(p, n) do all = all .. a .. ',' .. tostring(b) .. ';' end
                    return all
                end))
                local list = {1, 2, 3}
                note('insert', pcall(table.insert, list, n, 9))
                note('remove', pcall(table.remove, list, m > 0 and m or nil))
                note('move', true, table.unpack(table.move(list, 1, m, n), -3, 9))
            end
            return table.concat(lines, '\n')
        end";
    let expected: String = mlua::Lua::new()
        .load(format!("{SURVEY} return survey(7)"))
        .eval()
        .unwrap();
    let found = run(
        &format!("{SURVEY} function intercept(e) e.headers, e.body = {{}}, survey(7) end"),
        "",
        &[""],
    );
    let found: Vec<_> = found[0]["{} ".len()..].split(r"\n").collect();
    assert_eq!(found.len(), 1500 * 7, "{}", found[0]);
    for (found, expected) in found.into_iter().zip(expected.lines()) {
        assert_eq!(found, expected);
    }
}
