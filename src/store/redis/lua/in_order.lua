-- Decides requests one by one: all of the group, or those from the first to the last that has a check which is not
-- summed.

local min, max = math.min, math.max
local LEAKY_BUCKET, SLIDING_LOG, CONCURRENCY = 4, 5, 6
-- A limit's effects, its roles, and the `reporting` of a cost that may be a report.
local IF_ADMITTED, DEBT, ALWAYS, REFUND = 0, 1, 2, 3
local ENFORCED, FIRST_QUOTA = 0, 2
local MAY_BE_REPORT = 2

local limit_count, deadlines_at, spans_at = unpack_struct('<HI4', input, #input - 33)
local first_request, last_request, triple_count, triples_at, next_part =
  unpack_struct('<HHHI4I4', input, is_all_in_order and spans_at or spans_at + 14)

-- Where many requests are decided here, a table that has a place for each bucket costs less than one that grows.
local function by_bucket()
  return triple_count > bucket_count and { unpack(keys, #keys + 1, #keys + bucket_count) } or {}
end

-- By bucket number: the whole units in use, the rest of the opened state, the limit of the last change, and
-- that of the last check for which a token or leaky bucket had no room.
local used, opened, changed_under, refused_under = by_bucket(), by_bucket(), by_bucket(), {}
-- For a calm bucket of which some request is not charged after all: what is left of its total, and its limit.
local still_charged, charged_under = {}, {}
local report_list, report_count = {}, 0

local function lifetime_until(expiry)
  --include lifetime.lua
  return last_lifetime
end

-- Makes a key expire at an instant, and leaves its value as it is. `send` is `redis.call` or `redis.pcall`.
-- An instant on the node's clock would be wrong on the server's.
local last_instant, last_instant_text
local function expire_at(send, key, instant)
  if has_node_time then return send('PEXPIRE', key, lifetime_until(instant)) end
  if instant ~= last_instant then
    last_instant, last_instant_text = instant, string.format('%d', math.ceil(instant / 1000))
  end
  send('PEXPIREAT', key, last_instant_text)
end

--include counters.lua
--include sliding_log.lua
--include concurrency.lua
--include penalty.lua
--include estimates.lua

local words = { unpack_struct('<' .. string.rep('HHd', triple_count), input, triples_at) }

local limits, at = {}, limits_at
for index = 1, limit_count do
  --include read_limit.lua
  local effect, role, share, guard, reporting, estimate, extra, void_at, more_at = IF_ADMITTED, ENFORCED, 0, 0, 0, 0, 0, EXACT
  if option_bytes > 0 then
    effect, role, share, guard, reporting, estimate, extra, void_at, more_at =
      unpack_struct('<BHI4BBBdd', input, edges_at + edge_bytes)
  end
  local limit = {
    algorithm = algorithm, effect = effect, role = role, rate = rate, size = size, window = window, extra = extra,
    radix = radix, jitter = jitter, max_used = max_used, fresh_time = fresh_time, total = total, share = share,
    is_plain = option_bytes == 0 and algorithm <= TOKEN_BUCKET and not rooms_of,
    part_bytes = (algorithm == CONCURRENCY and 17 or 0)
      + (option_bytes > 0 and 2 * (min(guard, 1) + min(share, 1) + reporting + min(estimate, 1)) or 0),
    -- On a calm bucket, the verdict alone says what becomes of such a check.
    is_simple = effect == IF_ADMITTED and role < FIRST_QUOTA and guard == 0,
  }
  -- The fields above just fill a table of sixteen, so these rare ones are added apart.
  if reporting > 0 then limit.reporting = reporting end
  if void_at < EXACT then limit.void_at, limit.is_void = void_at, void_at <= now end
  if guard > 0 then
    local penalty = { may_start = guard == 2 }
    penalty.first, penalty.factor, penalty.max, penalty.forget_after, more_at = unpack_struct('<dddd', input, more_at)
    limit.penalty = penalty
  end
  if estimate > 0 then
    local time, released = unpack_struct('<dd', input, more_at)
    limit.estimate = estimate == 1 and { instant = settled_at(now, time) } or { instant = time, released = released }
  end
  limits[index] = limit
end

--include request.lua

local decided = {}
at = 1
for request = first_request, last_request do
  local last = at + words[at] * 3
  if now > earliest_deadline and now > unpack_struct('<d', input, deadlines_at + request * 8 - 8) then
    decided[request] = leave_out(at + 3, last)
  elseif is_all_in_order and words[at + 1] == 0 and refuses_plainly(at + 3, last) then
    decided[request] = 'R'
  else
    decided[request] = decide_request(at + 3, last, words[at + 1] == 1, words[at + 2], rooms_of and rooms_of(request, decided, now))
  end
  at = last + 3
end

for bucket, amount in pairs(still_charged) do
  values[bucket], lifetimes[bucket] = false, nil
  if amount > 0 then
    open_counter(bucket, charged_under[bucket])
    add(bucket, charged_under[bucket], amount)
  end
end
for bucket, limit in pairs(changed_under) do
  if limit.algorithm < SLIDING_LOG then
    close_counter(bucket, limit)
  elseif used[bucket] > 0 then
    expire_at(call, keys[bucket + 1], opened[bucket].fresh_at)
  else
    values[bucket] = ''
  end
end

verdicts = string.sub(verdicts, 1, first_request - 1) .. table.concat(decided, '', first_request, last_request)
  .. string.sub(verdicts, last_request + 1)
reports, after_charges = table.concat(report_list), keep_until_refilled
