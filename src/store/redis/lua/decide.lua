-- Decides a group of requests, in order and each all-or-nothing. `src/algorithm/` is the same arithmetic in Rust.
--
-- KEYS[1]    a constant key of the group's hash tag, by which proxies route the call; never touched
-- KEYS[2..]  each distinct bucket once
-- ARGV[1]    the limits and the requests, packed as `codec.rs` describes
-- Returns    the time, each request's verdict and what each bucket held, packed as `reply.rs` describes
--
-- `summed.lua` charges each bucket that has room for all that the group asks of it. `in_order.lua` decides only
-- the requests that need more than that, so a request pays for what it uses and not for what its neighbours use.
--
-- `source.rs` puts a file's text in place of each `--include`. Redis makes and collects every function anew for each
-- call, so what nearly all calls need is included where it runs.
--
-- Times are microseconds. Every number is a whole one below 2^53, so doubles hold it exactly.

local call, pack, unpack_struct = redis.call, struct.pack, struct.unpack

local FIXED_WINDOW, SLIDING_WINDOW, TOKEN_BUCKET = 1, 2, 3
local EXACT = 2 ^ 52
-- What the reply has for a bucket with no value in the short form.
local NOTHING = '\0\0\0\0\0\0\0\0\0\0\0\0'

local input = ARGV[1]
local now, earliest_deadline, latest_deadline, request_count, run_count, penalty_count, has_steps, limits_at =
  unpack_struct('<dddHHHB', input)

-- The node gives the time only under WEIR_CLOCK=node.
local has_node_time = now > 0
if not has_node_time then
  local clock = call('TIME')
  now = clock[1] * 1000000 + clock[2]
end

-- A request past its deadline has been answered by its failure policy, so it must change nothing.
if now > latest_deadline then return pack('<d', now) end

-- By bucket number: what Redis holds, the new value or '' for none, and the key's lifetime if that changes.
-- MGET gives false for a list, which reads what it needs by itself.
local stored, values, lifetimes = call('MGET', unpack(keys, 2)), { false, false, false, false }, {}
local bucket_count = #stored

-- Formatting a number is slow, and neighbours often have the same lifetime.
local last_millis, last_lifetime

-- The quotient and remainder of a * b / c, for c below 2^49. A product that is too large for a double
-- is worked out three bits of `a` at a time. A quotient beyond 2^53 is only known to be that large.
local function divide_product(a, b, c)
  local product = a * b
  if product < 2 ^ 52 then
    local rest = product % c
    return (product - rest) / c, rest
  end
  local b_rest = b % c
  local b_times = (b - b_rest) / c
  local quotient, rest, place_value = 0, 0, 2 ^ 51
  while place_value >= 1 do
    local digit = math.floor(a / place_value)
    local sum = rest * 8 + digit * b_rest
    rest = sum % c
    quotient = quotient * 8 + digit * b_times + (sum - rest) / c
    a, place_value = a - digit * place_value, place_value / 8
  end
  return quotient, rest
end

-- Whether any request may be refused or late, and not only those that the node has marked.
local is_all_in_order = now > earliest_deadline
--include summed.lua
if short_of_funds then
  for _, bucket in ipairs(short_of_funds(values, now)) do values[bucket], lifetimes[bucket], is_all_in_order = false, nil, true end
end
for bucket = bucket_count - penalty_count + 1, bucket_count do
  if stored[bucket] then is_all_in_order = true end
end

local verdicts, reports, damaged, after_charges = request_count == 1 and 'C' or string.rep('C', request_count), '', 0
if is_all_in_order or has_steps > 0 then
  --include in_order.lua
end

local long_values = ''
for bucket = 1, bucket_count do
  local value, held = values[bucket], stored[bucket]
  if value then
    local lifetime = lifetimes[bucket]
    if lifetime then
      call('SET', keys[bucket + 1], value, 'PX', lifetime)
    elseif value ~= '' then
      call('SET', keys[bucket + 1], value, 'KEEPTTL')
    else
      call('DEL', keys[bucket + 1])
    end
  end
  if not held then
    stored[bucket] = NOTHING
  elseif #held ~= 12 then
    stored[bucket] = NOTHING
    if #held == 21 then long_values = long_values .. pack('<H', bucket) .. held end
  end
end
if after_charges then after_charges() end

return pack('<dHH', now, damaged, #long_values / 23) .. verdicts .. table.concat(stored) .. long_values .. reports
