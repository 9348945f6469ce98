-- Keeps a collection and a log of its latest changes in one hash, so that whatever happens to Redis
-- happens to both. A position in the log is 'NUMBER NONCE', and the nonce tells two histories apart.
--
-- KEYS[1]  the hash: '#head' is 'FORMAT POSITION', '#NUMBER' is a line with the position and one with
--          each key that the batch changed, and every other field is a record

local FORMAT, START = '1', '0 -'
local BATCHES_KEPT, PAGE, SCAN_PAGE = 1024, 250, 500
local MOST_WHEN_FULL = 16
local RETIRED_LIFETIME = 24 * 3600 * 1000

-- heads. KEYS: the hashes of several collections.
-- Replies with the head of each. It is '?' for a hash that the other actions must look at.
if action == 'heads' then
  for _, key in ipairs(KEYS) do
    local stored = redis.pcall('HGET', key, '#head')
    add(not stored and START or string.match(tostring(stored), '^' .. FORMAT .. ' (%d+ %x+)$') or '?')
  end
  return table.concat(reply)
end

local hash = KEYS[1]
local exists = exists_as(hash, 'hash')

-- retire. Makes the hash expire a day after the first such call.
if action == 'retire' then
  if exists and call('HSET', hash, '#retired', '') == 1 then expire_at(hash, now + RETIRED_LIFETIME) end
  return table.concat(reply)
end

local format, head = string.match(call('HGET', hash, '#head') or '', '^(%d+) (.*)$')
if format and format ~= FORMAT then
  return redis.error_reply('ERR the records are stored in format ' .. format .. ', which needs a newer Weir')
end
head = string.match(head or '', '^%d+ %x+$') or START

local function number_of(position)
  return tonumber(string.match(position, '^%d+'))
end

local function batch_field(number)
  return '#' .. integer(number)
end

-- append. ARGV[3]: the caller's position. ARGV[4]: a nonce. Then each record's key and value.
-- Replies with the new head. If the caller has not seen every change, nothing is written and the reply is empty.
if action == 'append' then
  if ARGV[3] ~= head then return table.concat(reply) end
  local number = number_of(head) + 1
  local position = integer(number) .. ' ' .. ARGV[4]
  local fields, purged, batch = { '#head', FORMAT .. ' ' .. position }, {}, { position }
  for index = 5, #ARGV, 2 do
    local key, value = ARGV[index], ARGV[index + 1]
    batch[#batch + 1] = key
    if value == '' then
      purged[#purged + 1] = key
    else
      fields[#fields + 1] = key
      fields[#fields + 1] = value
    end
  end
  -- A full Redis accepts HDEL, and then all of the script's writes. So an operator can still block the flood that
  -- filled it, while an import, which would take it far past its limit, fails.
  if #batch - 1 <= MOST_WHEN_FULL then call('HDEL', hash, batch_field(number)) end
  call('HSET', hash, batch_field(number), table.concat(batch, '\n'), unpack(fields))
  call('HDEL', hash, batch_field(number - BATCHES_KEPT), unpack(purged))
  add(position)
  return table.concat(reply)
end

add(head)

-- scan. ARGV[3]: HSCAN's cursor.
-- Replies with the head, the next cursor, the number of records in all, and then each record's key and value.
if action == 'scan' then
  local cursor, fields = unpack(call('HSCAN', hash, ARGV[3], 'COUNT', SCAN_PAGE))
  local records = head == START and 0 or call('HLEN', hash) - 1 - math.min(number_of(head), BATCHES_KEPT)
  add(cursor)
  add(integer(math.max(records, 0)))
  for index = 1, #fields, 2 do
    if string.sub(fields[index], 1, 1) ~= '#' then
      add(fields[index])
      add(fields[index + 1])
    end
  end
  return table.concat(reply)
end

-- read. ARGV[3]: the caller's position.
-- Replies with the head, the key and the value of each record that changed next, and the position that this reaches.
-- That is '' if the log does not have the caller's position.
local position, count = ARGV[3], 0
if position ~= head and position ~= START then
  local batch = call('HGET', hash, batch_field(number_of(position)))
  if string.match(batch or '', '^[^\n]*') ~= position then position = nil end
end
while position and position ~= head and count < PAGE do
  local number = number_of(position) + 1
  local next_line = string.gmatch(call('HGET', hash, batch_field(number)) or '', '[^\n]+')
  position = string.match(next_line() or '', '^' .. integer(number) .. ' %x+$')
  for key in next_line do
    add(key)
    add(call('HGET', hash, key) or '')
    count = count + 1
  end
end
add(position or '')
return table.concat(reply)
