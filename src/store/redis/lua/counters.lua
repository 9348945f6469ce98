-- Counters, for requests that are decided in order. A charge only adds to `used`. `opened` has
-- { time, part, weight, the count at first }.

local function time_to_refill(count, part, limit)
  local rate, window = limit.rate, limit.window
  --include refill.lua
  return refill
end

-- A key that holds something else counts as a fresh bucket and is replaced. To fail its requests
-- instead would, under Envoy's default, lift that client's limit for as long as the key stays.
local function open_counter(bucket, limit)
  local held, algorithm, rate, window = stored[bucket], limit.algorithm, limit.rate, limit.window
  local radix, max_used, fresh_time = limit.radix, limit.max_used, limit.fresh_time
  --include open_counter.lua
  if is_damaged then stored[bucket], damaged = false, damaged + 1 end
  opened[bucket], used[bucket] = { time, part, weight, count }, count + weight
end

local function refund_counter(bucket, limit, amount)
  local state, left = opened[bucket], max(used[bucket] - amount, 0)
  if amount > used[bucket] - state[3] then
    if limit.algorithm == SLIDING_WINDOW then
      state[3], state[2] = left, divide_product(left, limit.window, min(state[1] - now, limit.window))
    else
      state[3], state[2] = 0, 0
    end
  end
  used[bucket] = left
end

local function close_counter(bucket, limit)
  local state = opened[bucket]
  local time, part, count, had = state[1], state[2], used[bucket] - state[3], state[4]
  if count + part == 0 then
    values[bucket] = ''
    return
  end
  local algorithm, rate, window = limit.algorithm, limit.rate, limit.window
  local radix, max_used, jitter = limit.radix, limit.max_used, limit.jitter
  --include close_counter.lua
end

-- A token or leaky bucket expires when the rate of its last change would have refilled it. If the rate has been
-- lowered since, a client that is only ever refused would get a full bucket then. So a refusal moves the expiry. This
-- must follow the charges: a full Redis accepts PEXPIREAT, and once a script has written, it accepts all of that
-- script's writes.
-- Its failure is ignored, so that a server which takes no writes still refuses.
local function keep_until_refilled()
  for bucket, limit in pairs(refused_under) do
    if not changed_under[bucket] then
      local state = opened[bucket]
      local refill = time_to_refill(used[bucket] - state[3], state[2], limit)
      if refill > 0 then expire_at(redis.pcall, keys[bucket + 1], state[1] + refill) end
    end
  end
end
