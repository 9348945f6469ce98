-- The ledger, in format 2. Each part has two keys that never expire, so that no `volatile-*` policy evicts them. PART
-- stands for `<prefix>w1{<tag>}u2:<series in 16 hex digits>:<page>`, with an `s` added for a window of one second.
--
--   PART:index   a sorted set of each ROW, scored by its position
--   PART         a hash of these fields, whose numbers are little-endian doubles:
--     ROW          5 bytes of the window's end and 16 of the row's id -> used, the window's start, the next one's end;
--                  after a u8 length each, the plan and the split (credits, overage and forgiven, unless all are 0, and
--                  perhaps the three earlier amounts);
--                  after a u16 length each, the estimates and the carried records; and the descriptor
--     h<id>        the ends of the descriptor's windows that a billing day can move, in order
--     #book        the number of writes, the time of the last, and the number of rows
--     #n<node>     the number of that node's writes, the time of its last, and its last batch from the journal
--     #nodes       the 4 bytes of each such node
--
-- Nodes remember the numbers of writes that they have seen, and so learn when Redis has lost some.
-- `store/memory/usage.rs` is the same in Rust, without the book.

local call, pack, unpack_struct, format, sub = redis.call, struct.pack, struct.unpack, string.format, string.sub
local min, max = math.min, math.max
local ROW, POSTING, TERMS = '<dddBc0Bc0Hc0Hc0', '<HHHddc16Hc0', '<BBdddddBc0Bc0'
local MOVABLE_FROM, MAX_USED, ID_POSITIONS = 28 * 86400, 2 ^ 53, 2 ^ 20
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

--include estimates.lua
--include funds.lua

local function open_part(key, index, node, now)
  local writes, time, size = three_numbers(read_or_replace('HGET', key, '#book'))
  local own_field = '#n' .. node
  local own_writes, own_time, batch = three_numbers(call('HGET', key, own_field))
  return {
    key = key, index = index, node = node, own_field = own_field, now = now, values = {}, changed = {},
    writes = writes, time = time, size = size, own_writes = own_writes, own_time = own_time, batch = batch,
  }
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

-- A row's value, its `used` and its window's start, if there is such a row.
local function get_row(part, field)
  local value = get(part, field)
  if not value then return end
  if #value >= 30 then return value, unpack_struct('<dd', value) end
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

local function ends_of(part, id)
  local value = get(part, 'h' .. id)
  return value and #value % 8 == 0 and value or ''
end

-- A list of ends without `to`, in two parts: the earlier and the later ones.
local function around(ends, to)
  local at = 1
  while at < #ends and unpack_struct('<d', ends, at) < to do at = at + 8 end
  return sub(ends, 1, at - 1), sub(ends, at < #ends and unpack_struct('<d', ends, at) == to and at + 8 or at)
end

-- The field and the value of the row that ends at `to`, which is made if it is new.
local function row_ending(part, id, descriptor, from, to, next_to)
  local field = field_of(to, id)
  local value = get_row(part, field)
  if value then return field, value end
  check_index(part)
  part.size = part.size + call('ZADD', part.index, format('%d', position_of(field)), field)
  if next_to - to >= MOVABLE_FROM then
    local earlier, later = around(ends_of(part, id), to)
    set(part, 'h' .. id, earlier .. pack('<d', to) .. later)
  end
  return field, pack('<dddBBHH', 0, from, next_to, 0, 0, 0, 0) .. descriptor
end

-- What many postings have in common, by its text.
local known_terms = {}

local function read_terms(text, now)
  local FUNDED, OVERDRAWS, RESETS = 1, 2, 4
  local when, flags, timeout, at, length, allowance, overage, edges, plan = unpack_struct(TERMS, text)
  local time = at == 0 and now or at
  local second = (time - time % 1000000) / 1000000
  local from, to, next_to = window_at(second, length, edges)
  known_terms[text] = {
    when = when, timeout = timeout, time = time, is_live = at == 0, second = second, length = length, from = from, to = to,
    next_to = next_to, field_prefix = field_of(to, ''), plan = plan, allowance = allowance, overage = overage,
    is_funded = flags >= FUNDED, overdraws = flags % RESETS >= OVERDRAWS, resets = flags >= RESETS,
  }
  return known_terms[text]
end

-- The field, the value and the `used` of the row that takes a posting. If there is no such row yet, its window's start
-- and end follow.
local function find_row(part, terms, id)
  local field, second = terms.field_prefix .. id, terms.second
  local value, used, start = get_row(part, field)
  if value and start <= second then return field, value, used end

  local from, to, length = terms.from, terms.to, terms.length
  local ends = terms.next_to - to >= MOVABLE_FROM and ends_of(part, id) or ''
  for at = 1, #ends, 8 do
    local edge = unpack_struct('<d', ends, at)
    if edge <= second then
      from = max(from, edge)
    else
      field = field_of(edge, id)
      value, used, start = get_row(part, field)
      if value and second < start then
        to = min(to, start)
      -- A much longer row is that of a limit whose window has been edited since.
      elseif value and edge - second <= length + (length - length % 8) / 8 then
        return field, value, used
      end
    end
  end
  field = field_of(to, id)
  value, used = get_row(part, field)
  return field, value, used or 0, from, to
end

-- A row's fields. What cannot be read of them is empty.
local function unpack_row(value)
  local is_whole, used, start, next_to, plan, split, estimates, carried = pcall(unpack_struct, ROW, value)
  if not is_whole then
    plan, split, estimates, carried, used, start, next_to = '', '', '', '', three_numbers(sub(value, 1, 24))
  end
  local earlier = NO_EARLIER
  if #split == 48 then split, earlier = sub(split, 1, 24), { three_numbers(sub(split, 25)) } end
  local credits, overage, forgiven = three_numbers(split)
  return {
    used = used, start = start, next_to = next_to, plan = plan, estimates = estimates, carried = carried,
    credits = credits, overage = overage, forgiven = forgiven, earlier = earlier,
  }
end

local function pack_row(row, descriptor)
  local split = row.credits + row.overage + row.forgiven > 0 and pack('<ddd', row.credits, row.overage, row.forgiven) or ''
  if split ~= '' and row.earlier ~= NO_EARLIER then split = split .. pack('<ddd', unpack(row.earlier)) end
  return pack(ROW, row.used, row.start, row.next_to, #row.plan, row.plan, #split, split, #row.estimates, row.estimates,
    #row.carried, row.carried) .. descriptor
end

local function bounded(used)
  return used > MAX_USED and MAX_USED or used < -MAX_USED and -MAX_USED or used
end

-- The rows that have been unpacked and not changed since, by their value.
local unpacked = {}

-- Applies a posting, whose FUNDS and descriptor are at position `at` of `input`. If it is funded, the results are its
-- row and those of `wallet_at`.
local function post(part, terms, amount, held, id, input, at)
  local field, value, used, from, to = find_row(part, terms, id)
  local plan, is_funded = terms.plan, terms.is_funded
  local descriptor_at = is_funded and at + FUNDS_BYTES or at
  if not value then
    field, value = row_ending(part, id, unpack_struct('<Hc0', input, descriptor_at), from, to, terms.next_to)
  end

  local has_news = plan ~= '' and amount > 0 and sub(value, 26, 25 + string.byte(value, 25)) ~= plan
  if held == 0 and not (is_funded or has_news) then
    part.values[field], part.changed[field] = pack('<d', bounded(used + amount)) .. sub(value, 9), true
    return
  end

  local row, wallet, granted = unpacked[value]
  if row then unpacked[value] = false else row = unpack_row(value) end
  if held ~= 0 then row.estimates = change_estimates(row.estimates, settled_at(terms.time, terms.timeout), held, part.now) end
  if is_funded then
    wallet, granted = wallet_at(input, at)
    divide(row, terms, wallet, granted, amount)
  end
  if has_news and (terms.is_live or row.plan == '') then row.plan = plan end
  row.used = bounded(used + amount)
  part.values[field], part.changed[field] = pack_row(row, (unpack_struct('<Hc0', input, descriptor_at))), true
  return row, wallet, granted
end

-- The row that would take a posting, and its field. It changes nothing.
local function look_at(part, terms, id)
  local field, value = find_row(part, terms, id)
  value = value or ''
  unpacked[value] = unpacked[value] or unpack_row(value)
  return unpacked[value], field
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

-- One list serves all parts, since a table grows slowly.
local fields_to_set = {}

-- Writes what has changed, and gives the part's book as it was found. See `witness.rs`.
local function close_part(part, is_write)
  if is_write then
    if part.own_writes == 0 then list_node(part) end
    local count, values = 0, part.values
    for field in pairs(part.changed) do
      count = count + 2
      fields_to_set[count - 1], fields_to_set[count] = field, values[field]
    end
    call('HSET', part.key, '#book', pack('<ddd', part.writes + 1, part.now, part.size),
      part.own_field, pack('<ddd', part.own_writes + 1, part.now, part.batch), unpack(fields_to_set, 1, count))
  end
  return pack('<BBdddd', is_write and 2 or 1, part.has_lost and 1 or 0, part.writes, part.time, part.own_writes, part.own_time)
end

