-- The ledger, in format 2. Each part has two keys that never expire, so that no `volatile-*` policy evicts them. PART
-- stands for `<prefix>w1{<tag>}u2:<series in 16 hex digits>:<page>`, with an `s` added for a window of one second.
--
--   PART:index   a sorted set of each ROW, scored by its position
--   PART         a hash of these fields, whose numbers are little-endian doubles:
--     ROW          5 bytes of the window's end and 16 of the row's id -> used, the window's start, the next one's end,
--                  u16 bytes of estimates, u16 bytes of carried records, those two, and the descriptor
--     h<id>        the end of the descriptor's head
--     #book        the number of writes, the time of the last, and the number of rows
--     #n<node>     the number of that node's writes, the time of its last, and its last batch from the journal
--     #nodes       the 4 bytes of each such node
--
-- Nodes remember the numbers of writes that they have seen, and so learn when Redis has lost some.
-- `store/memory/usage.rs` is the same in Rust, without the book.

local format, sub = string.format, string.sub
local HAS_HEAD_FROM, MAX_USED, ID_POSITIONS = 28 * 86400, 2 ^ 53, 2 ^ 20
local NODE_LIFETIME = 30 * 86400 * 1000000

-- A read of a key that holds something else replaces the key. The book then shows the loss.
local function read_or_replace(command, key, ...)
  local reply = redis.pcall(command, key, ...)
  if type(reply) ~= 'table' then return reply end
  call('DEL', key)
  return call(command, key, ...)
end

local function three_numbers(value)
  if value and #value == 24 then return unpack_struct('<ddd', value) end
  return 0, 0, 0
end

local function open_part(key, index, node, now)
  local part = { key = key, index = index, node = node, now = now, values = {}, changed = {} }
  part.writes, part.time, part.size = three_numbers(read_or_replace('HGET', key, '#book'))
  part.own_writes, part.own_time, part.batch = three_numbers(call('HGET', key, '#n' .. node))
  return part
end

-- An index that has been evicted no longer lists all rows.
local function check_index(part)
  if part.is_checked then return end
  local size = read_or_replace('ZCARD', part.index)
  part.is_checked, part.has_lost, part.size = true, part.has_lost or size ~= part.size, size
end

local function field_of(to, id)
  return pack('>I5', to) .. id
end

local function position_of(field)
  local to, id = unpack_struct('>I5I3', field)
  return to * ID_POSITIONS + (id - id % 16) / 16
end

local function get(part, field)
  local value = part.values[field]
  if value == nil then
    value = call('HGET', part.key, field)
    part.values[field] = value
  end
  return value
end

local function set(part, field, value)
  part.values[field], part.changed[field] = value, true
end

-- A row's value and its window's start, if there is such a row.
local function get_row(part, field)
  local value = get(part, field)
  if not value then return end
  if #value >= 28 then return value, (unpack_struct('<d', value, 9)) end
  part.has_lost = true
end

local function window_at(second, length, edges)
  for at = 1, #edges - 23, 8 do
    local from, to, next_to = unpack_struct('<ddd', edges, at)
    if from <= second and second < to then return from, to, next_to end
  end
  local from = second - second % length
  return from, from + length, from + 2 * length
end

local function head_of(part, id)
  local value = get(part, 'h' .. id)
  return value and #value == 8 and unpack_struct('<d', value)
end

-- The field and the value of the row that ends at `to`, which is made if it is new.
local function row_ending(part, id, descriptor, from, to, next_to)
  local field = field_of(to, id)
  local value = get_row(part, field)
  if value then return field, value end
  check_index(part)
  part.size = part.size + call('ZADD', part.index, format('%d', position_of(field)), field)
  if next_to - to >= HAS_HEAD_FROM then
    local second = part.now / 1000000
    if (head_of(part, id) or 0) < to or from <= second and second < to then set(part, 'h' .. id, pack('<d', to)) end
  end
  return field, pack('<dddHH', 0, from, next_to, 0, 0) .. descriptor
end

-- The field and the value of the row that takes a posting at this second.
local function row_at(part, id, descriptor, second, length, edges)
  local from, to, next_to = window_at(second, length, edges)
  local field = field_of(to, id)
  local value, start = get_row(part, field)
  if value and start <= second then return field, value end

  local edge = next_to - to >= HAS_HEAD_FROM and head_of(part, id)
  while edge and second < edge do
    field = field_of(edge, id)
    value, start = get_row(part, field)
    if not value or not (start < edge) then break end
    -- A much longer row is that of a limit whose window has been edited since.
    if start <= second and edge - second <= length + (length - length % 8) / 8 then return field, value end
    edge = start > second and start
  end
  if edge and edge <= second then from = math.max(from, edge) elseif edge then to = math.min(to, edge) end
  return row_ending(part, id, descriptor, from, to, next_to)
end

-- A row's estimates, its carried records and its descriptor.
local function texts_of(value)
  local estimates_bytes, carried_bytes = unpack_struct('<HH', value, 25)
  local carried_at = 29 + estimates_bytes
  return sub(value, 29, carried_at - 1), sub(value, carried_at, carried_at + carried_bytes - 1),
    sub(value, carried_at + carried_bytes)
end

local function with_texts(value, estimates, carried, descriptor)
  return sub(value, 1, 24) .. pack('<HH', #estimates, #carried) .. estimates .. carried .. descriptor
end

local function with_used(value, used)
  return pack('<d', used > MAX_USED and MAX_USED or used < -MAX_USED and -MAX_USED or used) .. sub(value, 9)
end

-- Applies the posting at position `at` of `input`.
local function post(part, input, at)
  local amount, held, timeout, time, length, id, edges, descriptor = unpack_struct('<dddddc16Bc0Hc0', input, at)
  if time == 0 then time = part.now end
  local field, value = row_at(part, id, descriptor, (time - time % 1000000) / 1000000, length, edges)
  if held ~= 0 then
    local estimates, carried = texts_of(value)
    estimates = change_estimates(estimates, settled_at(time, timeout), held, part.now)
    value = with_texts(value, estimates, carried, descriptor)
  end
  set(part, field, with_used(value, unpack_struct('<d', value) + amount))
end

-- Lists this node, and drops the counts of those that have long been silent.
local function list_node(part)
  local nodes, kept = call('HGET', part.key, '#nodes') or '', part.node
  for at = 1, #nodes - 3, 4 do
    local node = sub(nodes, at, at + 3)
    local _, time = three_numbers(call('HGET', part.key, '#n' .. node))
    if time + NODE_LIFETIME > part.now then kept = kept .. node else call('HDEL', part.key, '#n' .. node) end
  end
  set(part, '#nodes', kept)
end

-- Writes what has changed, and gives the part's book as it was found. See `witness.rs`.
local function close_part(part, is_write)
  if is_write then
    if part.own_writes == 0 then list_node(part) end
    local fields = {
      '#book', pack('<ddd', part.writes + 1, part.now, part.size),
      '#n' .. part.node, pack('<ddd', part.own_writes + 1, part.now, part.batch),
    }
    for field in pairs(part.changed) do
      fields[#fields + 1] = field
      fields[#fields + 1] = part.values[field]
    end
    call('HSET', part.key, unpack(fields))
  end
  return pack('<BBdddd', is_write and 2 or 1, part.has_lost and 1 or 0, part.writes, part.time, part.own_writes, part.own_time)
end

