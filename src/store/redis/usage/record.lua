-- Decides a group that has postings, and applies those that the verdicts call for. `decide` is the whole of the
-- ordinary script, so a group with no posting runs none of this.
--
-- KEYS     those of the ordinary script, then the two of each part, and then the wallets
-- ARGV[1]  as for the ordinary script
-- ARGV[2]  the postings, packed as `mod.rs` describes
-- Returns  the ordinary reply, each funded posting's standing, and each part's book

local function decide(keys, short_of_funds, rooms_of)
  --include decide.lua
end

--include rows.lua

local SERVED_OR_REPORT, ALWAYS, NEVER, VERDICTS_AT = 1, 2, 3, 12
local CALM, ADMITTED, ADMITTED_REPORT, REFUSED_REPORT, LATE = string.byte('CAarL', 1, 5)

local input = ARGV[2]
local node, first_key, part_count, funded_count, at = unpack_struct('<c4HHH', input)
-- `rooms` is by the position of a posting's FUNDS, and `verdicts` has a byte for each request that has been decided.
local parts, rooms, standings, verdicts = {}, {}, {}, {}

local function part_of(number, now)
  local key = first_key + 2 * number
  parts[number] = open_part(KEYS[key - 1], KEYS[key], node, now)
  return parts[number]
end

-- Walks the postings, in `for … in postings, now, at`. The first result is the position of the next posting, and the last
-- that of this one's FUNDS or descriptor.
local function postings(now, from)
  if from > #input then return end
  local request, number, rest, amount, held, id, text, rest_at = unpack_struct(POSTING, input, from)
  return rest_at + rest, request, number, known_terms[text] or read_terms(text, now), amount, held, id, rest_at
end

-- Applies the postings of the requests before this one, as far as they have not been.
local function post_before(next_request, now)
  for next_at, request, number, terms, amount, held, id, rest_at in postings, now, at do
    if request >= next_request then return end
    local verdict, when, row, wallet, granted = verdicts[request] or LATE, terms.when
    if when ~= NEVER and (verdict == CALM or verdict == ADMITTED or verdict == ADMITTED_REPORT
      or when == SERVED_OR_REPORT and verdict == REFUSED_REPORT or when == ALWAYS and verdict ~= LATE) then
      row, wallet, granted = post(parts[number] or part_of(number, now), terms, amount, held, id, input, rest_at)
    end
    if terms.is_funded and unpack_struct('<H', input, rest_at) > 0 then
      if not row then row, wallet, granted = look_at(parts[number] or part_of(number, now), terms, id), wallet_at(input, rest_at) end
      standings[#standings + 1] = pack('<ddddd', rooms[rest_at] or 0, counted(row), row.credits, row.overage, balance_of(wallet, granted))
    end
    at = next_at
  end
end

-- The calm buckets whose funds may not cover all that the group asks of them. The others need no look at any request.
local function short_of_funds(calm, now)
  local buckets = {}
  for _, _, number, terms, _, _, id, rest_at in postings, now, at do
    if terms.is_funded then
      local bucket, demand = unpack_struct('<xxHd', input, rest_at)
      if calm[bucket] then
        local row = look_at(parts[number] or part_of(number, now), terms, id)
        rooms[rest_at] = room_in(row, terms, balance_of(wallet_at(input, rest_at)))
        if rooms[rest_at] < demand then buckets[#buckets + 1] = bucket end
      end
    end
  end
  return buckets
end

-- What is left to each funded check of a request, once the requests before it have been posted.
local function rooms_of(request, decided, now)
  for earlier = #verdicts + 1, request - 1 do verdicts[earlier] = string.byte(decided[earlier] or 'C') end
  post_before(request, now)
  -- `claims` has what the request's earlier postings want of each row and each wallet.
  local of_checks, claims = {}, {}
  for _, its_request, number, terms, amount, _, id, rest_at in postings, now, at do
    if its_request > request then break end
    local check = terms.is_funded and unpack_struct('<H', input, rest_at) or 0
    if check > 0 then
      local row, field = look_at(parts[number] or part_of(number, now), terms, id)
      local wallet, granted = wallet_at(input, rest_at)
      local of_others = claim(row, number .. field, terms, wallet, amount, claims)
      rooms[rest_at] = room_in(row, terms, balance_of(wallet, granted) - of_others)
      of_checks[check] = rooms[rest_at]
    end
  end
  return of_checks
end

local reply = decide({ unpack(KEYS, 1, first_key) }, funded_count > 0 and short_of_funds, funded_count > 0 and rooms_of)
verdicts = { string.byte(reply, VERDICTS_AT + 1, VERDICTS_AT + unpack_struct('<H', ARGV[1], 25)) }
post_before(math.huge, (unpack_struct('<d', reply)))

close_wallets()
for number = 1, part_count do
  local part = parts[number]
  parts[number] = part and close_part(part, next(part.changed) ~= nil) or pack('<BBdddd', 0, 0, 0, 0, 0, 0)
end
return reply .. table.concat(standings) .. table.concat(parts)
