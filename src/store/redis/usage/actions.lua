-- What the ledger does with one part between requests.
--
-- KEYS     the constant key of the hash tag, the part's two keys, and any that the action needs
-- ARGV[1]  the action
-- ARGV[2]  the node's time or 0, and the node's id
-- ARGV[3]  the action's input
-- Returns  the time, the action's output, and the part's book

--include rows.lua

local SWEEP_STEP = 200

local action, input, output = ARGV[1], ARGV[3], {}
local now, node = unpack_struct('<dc4', ARGV[2])
if now == 0 then
  local clock = call('TIME')
  now = clock[1] * 1000000 + clock[2]
end
local part = open_part(KEYS[2], KEYS[3], node, now)
check_index(part)
-- A part has a book from the first look at it, so that one without is known to have been lost. A node's first read
-- counts as a write of its own, by which it can tell this book from one that another node makes after a loss.
local is_write = part.writes == 0 or part.has_lost or action == 'read' and part.own_writes == 0

local function rank_of(position)
  return call('ZCOUNT', part.index, '-inf', format('(%d', position))
end

local function fields_at(first, last)
  return first <= last and call('ZRANGE', part.index, first, last) or {}
end

local function put_row(field)
  local value = get_row(part, field)
  if value then output[#output + 1] = field .. pack('<H', #value) .. value end
end

-- post. KEYS[4..] are wallets. The input is a batch's number, and then the postings. A batch that
-- comes again is ignored.
if action == 'post' then
  local batch, at = unpack_struct('<d', input)
  while part.batch < batch and at <= #input do
    local _, _, rest, amount, held, id, text, rest_at = unpack_struct(POSTING, input, at)
    post(part, known_terms[text] or read_terms(text, now), amount, held, id, input, rest_at)
    is_write, at = true, rest_at + rest
  end
  part.batch = max(part.batch, batch)
  close_wallets()

-- read. The input is the first position, the one after the last, the number of rows, and perhaps the one id.
-- The output is the next page's position or 0, and each row's field, u16 length and value.
elseif action == 'read' then
  local first, end_position, count, id_at = unpack_struct('<ddd', input)
  local id, rank, end_rank = sub(input, id_at), rank_of(first), rank_of(end_position)
  output[1] = ''
  if id == '' and rank < end_rank then
    local last = fields_at(min(rank + count, end_rank) - 1, min(rank + count, end_rank) - 1)[1]
    local next_rank = rank_of(position_of(last) + 1)
    for _, field in ipairs(fields_at(rank, next_rank - 1)) do put_row(field) end
    rank = next_rank
  end
  while id ~= '' and rank < end_rank and count > 0 do
    local to = unpack_struct('>I5', fields_at(rank, rank)[1])
    put_row(field_of(to, id))
    rank, count = rank_of((to + 1) * ID_POSITIONS), count - 1
  end
  output[1] = pack('<d', rank < end_rank and position_of(fields_at(rank, rank)[1]) or 0)

-- sweep. The input is the first position and the one after the last. The output is the number of rows removed.
elseif action == 'sweep' then
  local first, end_position = unpack_struct('<dd', input)
  local rank = rank_of(first)
  local fields = fields_at(rank, min(rank + SWEEP_STEP, rank_of(end_position)) - 1)
  output[1] = pack('<d', #fields)
  if #fields > 0 then
    is_write, part.size = true, part.size - call('ZREM', part.index, unpack(fields))
    for index = 1, #fields do
      local to, id = unpack_struct('>I5c16', fields[index])
      local ends, field = ends_of(part, id), 'h' .. id
      if ends ~= '' then
        local earlier, later = around(ends, to)
        set(part, field, earlier .. later)
        if earlier .. later == '' then fields[#fields + 1], part.changed[field] = field, nil end
      end
    end
    call('HDEL', part.key, unpack(fields))
  end

-- carry. KEYS[4..] are the buckets of some records in format 1. The input is their window, and then each one's count,
-- row id and descriptor. A row lists the records that it has, so each counts once. The output is how many were news.
--
-- Such a record was raised to its bucket's count at each charge, so during a rollout it also has what the nodes
-- of format 2 have posted. While the bucket stands, it has the whole of both.
elseif action == 'carry' then
  local from, to, next_to, at = unpack_struct('<ddd', input)
  local news = 0
  for key = 4, #KEYS do
    local count, id, descriptor
    count, id, descriptor, at = unpack_struct('<dc16Hc0', input, at)
    local field, value = row_ending(part, id, descriptor, from, to, next_to)
    local row = unpack_row(value)
    local carried, mark, known, others = row.carried, sub(KEYS[key], -8), 0, ''
    for entry = 1, #carried - 15, 16 do
      local its_mark, its_count = unpack_struct('<c8d', carried, entry)
      if its_mark == mark then known = its_count else others = others .. sub(carried, entry, entry + 15) end
    end
    if count ~= known then
      local used, bucket = unpack_struct('<d', value), call('MGET', KEYS[key])[1] or ''
      local ends_at, in_bucket = 0, 0
      if #bucket == 12 or #bucket == 21 then ends_at, in_bucket = unpack_struct(#bucket == 12 and '>I7I5' or '>I7I7', bucket) end
      local has_all = others == '' and ends_at == to * 1000000 and in_bucket >= count
      row.carried = others .. pack('<c8d', mark, count)
      row.used = bounded(has_all and max(used, in_bucket) or used + count - known)
      set(part, field, pack_row(row, descriptor))
      is_write, news = true, news + 1
    end
  end
  output[1] = pack('<d', news)
end

-- A full Redis refuses a script's first write, unless that removes something. It must still be read.
if is_write and action == 'read' then call('HDEL', part.key, '') end
return pack('<d', now) .. table.concat(output) .. close_part(part, is_write)
