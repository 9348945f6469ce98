-- Reads and writes one table. Keys and values are opaque here.
--
-- KEYS[1]  the index: a sorted set of the entries' keys, scored by the millisecond at which each ends
-- KEYS[2]  a hash of the values that are not empty

local PAGE, MOST_SWEPT = 200, 1000
-- Under WEIR_CLOCK=node, this covers the differences between the nodes' clocks.
local LEAST_LIFETIME = 10000

local index, values = KEYS[1], KEYS[2]

-- Redis may evict one key without the other, and values with no index would never be swept.
local has_index = exists_as(index, 'zset')
if exists_as(values, 'hash') and not has_index then call('DEL', values) end

local function value_of(key)
  local ends_at = tonumber(call('ZSCORE', index, key))
  return ends_at and ends_at > now and call('HGET', values, key) or ''
end

local function end_at_rank(rank)
  return call('ZRANGE', index, rank, rank, 'WITHSCORES')[2]
end

local function count_ending_by(millisecond)
  return call('ZCOUNT', index, '-inf', millisecond)
end

-- get. ARGV[3..]: keys. Replies with the value of each.
if action == 'get' then
  for position = 3, #ARGV do add(value_of(ARGV[position])) end
  return table.concat(reply)
end

-- list. ARGV[3]: a cursor, or '' for the first page. A cursor is an end and not a rank, so a sweep hides no entry.
-- Replies with each entry's key and value, and then the next cursor, which is '' after the last page.
-- keys. The same, with every value empty.
if action == 'list' or action == 'keys' then
  local first = count_ending_by(ARGV[3] == '' and integer(now) or ARGV[3])
  local cursor = end_at_rank(first + PAGE - 1)
  for _, key in ipairs(call('ZRANGE', index, first, cursor and count_ending_by(cursor) - 1 or -1)) do
    add(key)
    add(action == 'list' and call('HGET', values, key) or '')
  end
  add(cursor or '')
  return table.concat(reply)
end

-- write. ARGV[3]: the most entries to keep. Then four for each entry: its key; '=' and the value that it must have
-- now, or '' if any will do; its new value; and its lifetime in milliseconds, or 0 to delete it.
-- Replies 'written'. If some entry has another value, nothing is written and the reply is empty.
for position = 4, #ARGV, 4 do
  local expected = ARGV[position + 1]
  if expected ~= '' and expected ~= '=' .. value_of(ARGV[position]) then return table.concat(reply) end
end
for position = 4, #ARGV, 4 do
  local key, _, value, lifetime = unpack(ARGV, position, position + 3)
  if lifetime == '0' then call('ZREM', index, key) else call('ZADD', index, integer(now + lifetime), key) end
  if value == '' then call('HDEL', values, key) else call('HSET', values, key, value) end
end

local surplus = math.max(count_ending_by(integer(now)), call('ZCARD', index) - ARGV[3])
if surplus > 0 then
  local swept = call('ZRANGE', index, 0, math.min(surplus, MOST_SWEPT) - 1)
  call('ZREM', index, unpack(swept))
  call('HDEL', values, unpack(swept))
end
local last_end = math.max(tonumber(end_at_rank(-1)) or 0, now + LEAST_LIFETIME)
expire_at(index, last_end)
expire_at(values, last_end)
add('written')
return table.concat(reply)
