-- Decides a group that has postings, and applies those that the verdicts call for. `decide` is the whole of the
-- ordinary script, so a group with no posting runs none of this.
--
-- KEYS     those of the ordinary script, and then the two of each part
-- ARGV[1]  as for the ordinary script
-- ARGV[2]  the postings, packed as `mod.rs` describes
-- Returns  the ordinary reply, and then each part's book

local SERVED_OR_REPORT, ALWAYS, VERDICTS_AT = 1, 2, 12
local ADMITTED, ADMITTED_REPORT, REFUSED_REPORT, LATE = string.byte('AarL', 1, 4)

local input = ARGV[2]
local node, part_count, at = unpack_struct('<c4H', input)
local first_key = #KEYS - 2 * part_count
local reply = decide({ unpack(KEYS, 1, first_key) })
local now = unpack_struct('<d', reply)

local parts = {}
while at <= #input do
  local request, when, number, length, start = unpack_struct('<HBHH', input, at)
  local verdict = string.byte(reply, VERDICTS_AT + request) or LATE
  if verdict == ADMITTED or verdict == ADMITTED_REPORT or when == SERVED_OR_REPORT and verdict == REFUSED_REPORT
    or when == ALWAYS and verdict ~= LATE then
    local key = first_key + 2 * number
    parts[number] = parts[number] or open_part(KEYS[key - 1], KEYS[key], node, now)
    post(parts[number], input, start)
  end
  at = start + length
end

for number = 1, part_count do
  parts[number] = parts[number] and close_part(parts[number], true) or pack('<BBdddd', 0, 0, 0, 0, 0, 0)
end
return reply .. table.concat(parts)
