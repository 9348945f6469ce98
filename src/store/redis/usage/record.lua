-- Decides a group that has postings, and applies those that the verdicts call for. `decide` is the whole of the
-- ordinary script, so a group with no posting runs none of this.
--
-- KEYS     those of the ordinary script, then the two of each part, and then the wallets
-- ARGV[1]  as for the ordinary script
-- ARGV[2]  the postings, packed as `mod.rs` describes
-- Returns  the ordinary reply, each funded posting's standing, and each part's book

local function decide(keys, rooms_of)
  --include decide.lua
end

--include rows.lua

local SERVED_OR_REPORT, ALWAYS, NEVER, VERDICTS_AT = 1, 2, 3, 12
local CALM, ADMITTED, ADMITTED_REPORT, REFUSED_REPORT, LATE = string.byte('CAarL', 1, 5)
local HEAD = '<HBHHH'

local input = ARGV[2]
local node, first_key, part_count, funded_count, at = unpack_struct('<c4HHH', input)
-- `rooms` is by the position of a funded posting.
local parts, rooms, standings = {}, {}, {}

local function part_of(number, now)
  local key = first_key + 2 * number
  parts[number] = open_part(KEYS[key - 1], KEYS[key], node, now)
  return parts[number]
end

-- Applies the postings of the requests before this one, as far as they have not been. `verdict_of` gives a byte.
local function post_before(next_request, verdict_of, now)
  while at <= #input do
    local request, when, number, check, length, start = unpack_struct(HEAD, input, at)
    if request >= next_request then return end
    local verdict = verdict_of(request) or LATE
    if when ~= NEVER and (verdict == CALM or verdict == ADMITTED or verdict == ADMITTED_REPORT
      or when == SERVED_OR_REPORT and verdict == REFUSED_REPORT or when == ALWAYS and verdict ~= LATE) then
      post(parts[number] or part_of(number, now), input, start)
    end
    if check > 0 then
      local row, terms = look_at(parts[number] or part_of(number, now), input, start)
      standings[#standings + 1] = pack('<ddddd', rooms[start] or 0, counted(row), row.credits, row.overage, terms.balance)
    end
    at = start + length
  end
end

-- What is left to each funded check of a request, once the requests before it have been posted.
local function rooms_of(request, verdicts, now)
  post_before(request, function(earlier) return string.byte(verdicts[earlier] or 'C') end, now)
  local of_checks, claims, next_at = {}, {}, at
  while next_at <= #input do
    local its_request, _, number, check, length, start = unpack_struct(HEAD, input, next_at)
    if its_request > request then break end
    if check > 0 then
      local row, terms, amount, field = look_at(parts[number] or part_of(number, now), input, start)
      rooms[start] = room_in(row, number .. field, terms, amount, claims)
      of_checks[check] = rooms[start]
    end
    next_at = start + length
  end
  return of_checks
end

local reply = decide({ unpack(KEYS, 1, first_key) }, funded_count > 0 and rooms_of)
local verdicts = { string.byte(reply, VERDICTS_AT + 1, VERDICTS_AT + unpack_struct('<H', ARGV[1], 25)) }
post_before(math.huge, function(request) return verdicts[request] end, (unpack_struct('<d', reply)))

close_wallets()
for number = 1, part_count do
  local part = parts[number]
  parts[number] = part and close_part(part, next(part.changed) ~= nil) or pack('<BBdddd', 0, 0, 0, 0, 0, 0)
end
return reply .. table.concat(standings) .. table.concat(parts)
