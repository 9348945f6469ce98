-- Brings the counter whose stored value is `held` up to `now`. A counter is an instant and two amounts:
--
--                   time          count           part
--   fixed window    window's end  count           0
--   sliding window  window's end  current count   previous count
--   token, leaky    last change   tokens missing  and this many 1/window of a token
--
-- Stored big-endian: 7 bytes of time, then count * radix + part in 5 bytes if that fits, else count
-- and part in 7 each. The short form keeps a value within Redis's smallest allocation for a string.
--
-- A token or leaky bucket that is in debt has one of its tokens in `part`. See `algorithm/token_bucket.rs`.
--
-- The units in use are the count and the part's `weight`.
local time, count, part, weight, is_damaged = fresh_time, 0, 0, 0, false
if held then
  if #held == 12 then
    time, count = unpack_struct('>I7I5', held)
    part = count % radix
    count = (count - part) / radix
    is_damaged = time == 0 or time >= EXACT
  elseif #held == 21 then
    time, count, part = unpack_struct('>I7I7I7', held)
    is_damaged = time == 0 or time >= EXACT or count + part >= EXACT
      or algorithm == FIXED_WINDOW and part > 0 or algorithm > SLIDING_WINDOW and part >= 2 * window
  else
    is_damaged = true
  end

  if is_damaged then
    time, count, part = fresh_time, 0, 0
  elseif algorithm == FIXED_WINDOW then
    if now >= time then time, count = fresh_time, 0 end
  elseif algorithm == SLIDING_WINDOW then
    if now >= time + window then
      time, count, part = fresh_time, 0, 0
    elseif now >= time then
      time, count, part = time + window, 0, count
    end
    if part > 0 then
      local whole, rest = divide_product(part, time - now < window and time - now or window, window)
      weight = rest > 0 and whole + 1 or whole
    end
  else
    local most = max_used
    if part >= window then count, part, most = count + 1, part - window, most * 11 end
    if count > most and most > 0 then count, part = most, 0 end
    if now > time then
      local whole, rest = divide_product(now - time, rate, window)
      time, count, part = now, count - whole, part - rest
      if part < 0 then count, part = count - 1, part + window end
      if count < 0 then count, part = 0, 0 end
    end
    if part > 0 and algorithm == TOKEN_BUCKET then weight = 1 end
  end
end
