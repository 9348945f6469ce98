-- The start of both scripts.
--
-- ARGV[1]  the action, whose own arguments begin at ARGV[3]
-- ARGV[2]  the node's time in microseconds, or '' to read the server's clock
-- Returns  parts of the form LENGTH:BYTES. The first is the time in microseconds.

local call, action = redis.call, ARGV[1]

local reply = {}
local function add(part)
  reply[#reply + 1] = #part .. ':'
  reply[#reply + 1] = part
end

local time = ARGV[2] == '' and call('TIME')
local micros = time and string.format('%d%06d', time[1], time[2]) or ARGV[2]
local now = math.floor(micros / 1000)
add(micros)

local function integer(number)
  return string.format('%d', number)
end

-- An instant on the node's clock would be wrong on the server's, so the expiry is then relative.
local function expire_at(key, millisecond)
  if time then call('PEXPIREAT', key, integer(millisecond)) else call('PEXPIRE', key, integer(millisecond - now)) end
end

-- Whether the key exists. One of another type is damage that would fail every call, so it is deleted.
local function exists_as(key, wanted)
  local found = call('TYPE', key).ok
  if found ~= wanted and found ~= 'none' then call('DEL', key) end
  return found == wanted
end

