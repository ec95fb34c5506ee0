-- Turns a fresh state into the sandbox. Whatever could loop where the hook cannot interrupt it is
-- removed or written anew here.
local scan, log = ...
local error, pcall, rawget, select, tostring, type = error, pcall, rawget, select, tostring, type
local concat, pack, tointeger = table.concat, table.pack, math.tointeger
local find, sub = string.find, string.sub

collectgarbage, dofile, load, loadfile, require, warn, string.dump = nil
os = { date = os.date, difftime = os.difftime, time = os.time }
getmetatable("").__metatable = false

function print(...)
  local parts = pack(...)
  for index = 1, parts.n do parts[index] = tostring(parts[index]) end
  log(concat(parts, " "))
end

-- Lua switches hooks off in a finalizer, in the message handler of an error that a hook raised, and
-- in a coroutine that such an error ended.
local set_metatable = setmetatable
function setmetatable(object, meta)
  if type(meta) == "table" and rawget(meta, "__gc") ~= nil then error("__gc is not available", 2) end
  return set_metatable(object, meta)
end

local function handled(handler, ok, ...)
  if ok then return true, ... end
  return false, (select(2, pcall(handler, ...)))
end
function xpcall(body, handler, ...) return handled(handler, pcall(body, ...)) end

local function raised(ok, ...)
  if ok then return ... end
  error((...), 0)
end
for _, name in ipairs { "create", "wrap" } do
  local start = coroutine[name]
  coroutine[name] = function(body)
    return start(function(...) return raised(pcall(body, ...)) end)
  end
end

local function integer(value)
  return tointeger(value) or error("bad argument (integer expected, got " .. type(value) .. ")", 3)
end

local function move(from, first, last, to, target)
  first, last, to, target = integer(first), integer(last), integer(to), target or from
  local shift = to - first
  if shift > 0 then
    for index = last, first, -1 do target[index + shift] = from[index] end
  else
    for index = first, last do target[index + shift] = from[index] end
  end
  return target
end
table.move = move

function table.insert(list, ...)
  local count, length = select("#", ...), #list
  if count == 1 then
    list[length + 1] = ...
    return
  end
  if count ~= 2 then error("wrong number of arguments to 'insert'", 2) end
  local position, value = integer((...)), select(2, ...)
  if position < 1 or position > length + 1 then error("position out of bounds", 2) end
  move(list, position, length, position + 1)
  list[position] = value
end

function table.remove(list, position)
  local length = #list
  position = integer(position or length)
  if position ~= length and (position < 1 or position > length + 1) then
    error("position out of bounds", 2)
  end
  local removed = list[position]
  move(list, position + 1, length, position)
  list[position > length and position or length] = nil
  return removed
end

local sort = table.sort
local function less(left, right) return left < right end
function table.sort(list, order) return sort(list, order or less) end

-- `scan(text, pattern, from, previous_end)` gives the first and last index of a match, then its
-- captures or else all of it.
function string.gmatch(text, pattern, from)
  if sub(pattern, 1, 1) == "^" then pattern = "%" .. pattern end
  local previous
  local function advance(first, last, ...)
    if first then from, previous = last + 1, last end
    return ...
  end
  return function() return advance(scan(text, pattern, from, previous)) end
end

local function expand(template, text, first, last, ...)
  local result, from = "", 1
  while true do
    local at = find(template, "%", from, true)
    if not at then return result .. sub(template, from) end
    local code = sub(template, at + 1, at + 1)
    local index = tointeger(code)
    local value = code == "%" and code or index == 0 and sub(text, first, last)
      or index and index <= select("#", ...) and select(index, ...)
    if not value then error("invalid use of '%' in replacement string", 4) end
    result, from = result .. sub(template, from, at - 1) .. value, at + 2
  end
end

local function replace(with, text, first, last, ...)
  if not first then return end
  local kind, value = type(with), nil
  if kind == "table" then value = with[...]
  elseif kind == "function" then value = with(...)
  else value = expand(with, text, first, last, ...) end
  kind = type(value)
  if value and kind ~= "string" and kind ~= "number" then
    error("invalid replacement value (a " .. kind .. ")", 3)
  end
  return first, last, value or sub(text, first, last)
end

function string.gsub(text, pattern, with, most)
  local is_anchored = sub(pattern, 1, 1) == "^"
  local is_fixed = type(with) == "string" and not find(with, "%", 1, true)
  local parts, count, from, previous = {}, 0, 1, nil
  most = most and integer(most)
  while not most or count < most do
    local first, last, value
    if is_fixed then
      value, first, last = with, scan(text, pattern, from, previous)
    else
      first, last, value = replace(with, text, scan(text, pattern, from, previous))
    end
    if not first then break end
    parts[2 * count + 1] = sub(text, from, first - 1)
    parts[2 * count + 2] = value
    count, from, previous = count + 1, last + 1, last
    if is_anchored then break end
  end
  parts[2 * count + 1] = sub(text, from)
  return concat(parts), count
end
