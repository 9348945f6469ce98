-- Reads the limit at position `at`, up to its options, and moves `at` past those.
local last, total, algorithm, rate, size, window, jitter, edge_bytes, option_bytes, edges_at =
  unpack_struct('<HdBddddBB', input, at)
at = edges_at + edge_bytes + option_bytes

-- `fresh_time` is the time that a fresh counter starts with.
local radix, max_used, fresh_time = window, jitter, now
if algorithm <= SLIDING_WINDOW then
  radix, max_used, fresh_time = algorithm == FIXED_WINDOW and 1 or 2 ^ 20, 0, now - now % window + window
  if edge_bytes > 0 then
    -- If none of a calendar's windows holds `now`, the nominal one stands in.
    local edge1, edge2, edge3, edge4 = unpack_struct('<dddd', input, edges_at)
    if edge1 <= now and now < edge4 then fresh_time = now < edge2 and edge2 or now < edge3 and edge3 or edge4 end
  end
end
