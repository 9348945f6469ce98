-- The algorithms whose state is an instant and two amounts:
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
-- A charge only adds to `used`, which is the count plus the part's weight. `opened` has
-- { time, part, weight }, or false for a fresh bucket.

-- For the reply: the values in the long form, each after its bucket's number.
local long_values = ''

local function weighted_previous(time, previous, window)
  local covered = math.min(time - now, window)
  local weight, rest = divide_product(previous, covered, window)
  return rest > 0 and weight + 1 or weight, covered
end

-- How long the missing tokens take to come back, up to 100 years.
local function time_to_refill(count, part, limit)
  local rate = limit.rate
  if rate == 0 then return count + part > 0 and limit.window or 0 end
  local time, rest = divide_product(count, limit.window, rate)
  time = time + ceil((rest + part) / rate)
  return time < HORIZON and time or HORIZON
end

-- Reads a bucket's stored value into `opened`, and gives its `used`.
local function open_counter(bucket, limit)
  local value, time, count, part = stored[bucket], 0, 0, 0
  if #value == 12 then
    time, count = unpack_struct('>I7I5', value)
    part = count % limit.radix
    count = (count - part) / limit.radix
  elseif #value == 21 then
    time, count, part = unpack_struct('>I7I7I7', value)
  end
  local algorithm, window, weight, most = limit.algorithm, limit.window, 0, limit.max_used
  local is_too_large = count + part >= EXACT
  if most and part >= window then count, part, most = count + 1, part - window, most * 11 end
  if time == 0 or time >= EXACT or is_too_large or algorithm ~= SLIDING_WINDOW and part >= limit.radix then
    stored[bucket], opened[bucket], damaged = NOTHING, false, damaged + 1
    return 0
  elseif #value == 21 then
    stored[bucket], long_values = NOTHING, long_values .. pack('<H', bucket) .. value
  end

  if algorithm == FIXED_WINDOW then
    if now >= time then time = false end
  elseif algorithm == SLIDING_WINDOW then
    if now >= time + window then
      time = false
    else
      if now >= time then time, count, part = time + window, 0, count end
      if part > 0 then weight = weighted_previous(time, part, window) end
    end
  else
    if most and most > 0 and count > most then count, part = most, 0 end
    if now > time then
      local whole, rest = divide_product(now - time, limit.rate, window)
      time, count, part = now, count - whole, part - rest
      if part < 0 then count, part = count - 1, part + window end
      if count < 0 then time = false end
    end
    if algorithm == TOKEN_BUCKET and part > 0 then weight = 1 end
  end
  opened[bucket] = time and { time, part, weight }
  return time and count + weight or 0
end

local function refund_counter(bucket, limit, amount)
  local state, left = opened[bucket], math.max(used[bucket] - amount, 0)
  if state and amount > used[bucket] - state[3] then
    if limit.algorithm == SLIDING_WINDOW then
      local _, covered = weighted_previous(state[1], 0, limit.window)
      state[3], state[2] = left, divide_product(left, limit.window, covered)
    else
      state[3], state[2] = 0, 0
    end
  end
  used[bucket] = left
end

local function write_counter(key, count, state, limit)
  local time, part, algorithm, radix = limit.fresh_time, 0, limit.algorithm, limit.radix
  if state then time, part, count = state[1], state[2], count - state[3] end
  if count + part == 0 then return call('DEL', key) end

  if limit.max_used and limit.max_used > 0 and count > limit.max_used then count, part = count - 1, part + radix end
  local short = count * radix + part
  local value = short < 2 ^ 40 and part < radix and pack('>I7I5', time, short) or pack('>I7I7I7', time, count, part)
  if algorithm == FIXED_WINDOW then
    if state then return call('SET', key, value, 'KEEPTTL') end
  elseif algorithm ~= SLIDING_WINDOW then
    time = time + time_to_refill(count, part, limit)
  elseif count > 0 then
    time = time + limit.window
  end
  call('SET', key, value, 'PX', lifetime_until(time + limit.jitter))
end

-- A token or leaky bucket expires when the rate of its last change would have refilled it. If the rate has been
-- lowered since, a client that is only ever refused would get a full bucket then. So a refusal moves the expiry. This
-- must follow the charges: a full Redis accepts PEXPIREAT, and once a script has written, it accepts all of that
-- script's writes.
-- Its failure is ignored, so that a server which takes no writes still refuses.
local function keep_until_refilled(key, count, state, limit)
  if not state or limit.algorithm ~= TOKEN_BUCKET and limit.algorithm ~= LEAKY_BUCKET then return end
  local refill = time_to_refill(count - state[3], state[2], limit)
  if refill > 0 then expire_at(redis.pcall, key, state[1] + refill) end
end
