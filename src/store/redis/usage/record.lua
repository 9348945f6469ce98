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
-- `rooms` is by the position of a funded posting, and `verdicts` has a byte for each request that has been decided.
local parts, rooms, standings, verdicts = {}, {}, {}, {}

local function part_of(number, now)
  local key = first_key + 2 * number
  parts[number] = open_part(KEYS[key - 1], KEYS[key], node, now)
  return parts[number]
end

-- Applies the postings of the requests before this one, as far as they have not been.
local function post_before(next_request, now)
  while at <= #input do
    local request, number, rest, amount, held, id, text, rest_at = unpack_struct(POSTING, input, at)
    if request >= next_request then return end
    local terms, verdict = known_terms[text] or read_terms(text, now), verdicts[request] or LATE
    local when, row, wallet, granted = terms.when
    if when ~= NEVER and (verdict == CALM or verdict == ADMITTED or verdict == ADMITTED_REPORT
      or when == SERVED_OR_REPORT and verdict == REFUSED_REPORT or when == ALWAYS and verdict ~= LATE) then
      row, wallet, granted = post(parts[number] or part_of(number, now), terms, amount, held, id, input, rest_at)
    end
    if terms.is_funded and unpack_struct('<H', input, rest_at) > 0 then
      if not row then row, wallet, granted = look_at(parts[number] or part_of(number, now), terms, id), wallet_at(input, rest_at) end
      standings[#standings + 1] = pack('<ddddd', rooms[at] or 0, counted(row), row.credits, row.overage, granted - wallet.taken + wallet.returned)
    end
    at = rest_at + rest
  end
end

-- The calm buckets whose funds may not cover all that the group asks of them. The others need no look at any request.
local function short_of_funds(calm, now)
  local buckets, next_at = {}, at
  while next_at <= #input do
    local _, number, rest, _, _, id, text, rest_at = unpack_struct(POSTING, input, next_at)
    local terms = known_terms[text] or read_terms(text, now)
    if terms.is_funded then
      local bucket, demand = unpack_struct('<xxHd', input, rest_at)
      if calm[bucket] then
        local wallet, granted = wallet_at(input, rest_at)
        rooms[next_at] = room_in(look_at(parts[number] or part_of(number, now), terms, id), terms, granted - wallet.taken + wallet.returned)
        if rooms[next_at] < demand then buckets[#buckets + 1] = bucket end
      end
    end
    next_at = rest_at + rest
  end
  return buckets
end

-- What is left to each funded check of a request, once the requests before it have been posted.
local function rooms_of(request, decided, now)
  for earlier = #verdicts + 1, request - 1 do verdicts[earlier] = string.byte(decided[earlier] or 'C') end
  post_before(request, now)
  -- `claims` has what the request's earlier postings want of each row and each wallet.
  local of_checks, claims, next_at = {}, {}, at
  while next_at <= #input do
    local its_request, number, rest, amount, _, id, text, rest_at = unpack_struct(POSTING, input, next_at)
    if its_request > request then break end
    local terms = known_terms[text] or read_terms(text, now)
    local check = terms.is_funded and unpack_struct('<H', input, rest_at) or 0
    if check > 0 then
      local row, field = look_at(parts[number] or part_of(number, now), terms, id)
      local wallet, granted = wallet_at(input, rest_at)
      local of_others = claim(row, number .. field, terms, wallet, amount, claims)
      rooms[next_at] = room_in(row, terms, granted - wallet.taken + wallet.returned - of_others)
      of_checks[check] = rooms[next_at]
    end
    next_at = rest_at + rest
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
