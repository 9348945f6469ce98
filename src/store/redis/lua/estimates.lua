-- The estimates that still wait for their reports are pairs of little-endian doubles: the instant at which they count
-- as settled, and their units. `algorithm/estimates.rs` is the same in Rust.

local function settled_at(taken_at, timeout)
  local ends_at = taken_at + timeout
  return ends_at - ends_at % math.max((timeout - timeout % 16) / 16, 1)
end

-- Adds `amount`, which may be negative, to the estimates of one instant. The results are the new value, the units that
-- it holds, and its last instant.
local function change_estimates(value, instant, amount, now)
  local MAX_SUMS, MAX_UNITS = 64, 2e15
  local kept, held, last = '', 0, 0
  if #value < 16 * MAX_SUMS then value = value .. pack('<dd', instant, 0) end
  for at = 1, #value - 15, 16 do
    local ends_at, units = unpack_struct('<dd', value, at)
    if ends_at == instant then units, amount = math.min(units + amount, MAX_UNITS), 0 end
    if ends_at > now and ends_at < 2 ^ 53 and units > 0 and units <= MAX_UNITS then
      kept, held, last = kept .. pack('<dd', ends_at, units), held + units, math.max(last, ends_at)
    end
  end
  return kept, held, last
end

