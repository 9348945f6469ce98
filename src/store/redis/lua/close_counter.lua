-- Gives `bucket` the new value of a counter that is not empty, and that `had` this count when it was opened.
local expiry
if algorithm > SLIDING_WINDOW then
  --include refill.lua
  expiry = time + refill
  if count > max_used and max_used > 0 then count, part = count - 1, part + radix end
elseif had == 0 or count == 0 then
  -- A window's first charge sets the key's expiry. A sliding window's count still weighs during the next one.
  expiry = time + jitter + (algorithm == SLIDING_WINDOW and count > 0 and window or 0)
end

local short = count * radix + part
values[bucket] = short < 2 ^ 40 and part < radix and pack('>I7I5', time, short) or pack('>I7I7I7', time, count, part)
if expiry then
  --include lifetime.lua
  lifetimes[bucket] = last_lifetime
end
