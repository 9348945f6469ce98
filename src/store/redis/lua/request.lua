-- Decides one request: it judges every check, and only then charges. `store/decide.rs` is the same logic in Rust, and
-- the two must change together.
--
-- Counters are written after the group's last request, so until then only a calm bucket has anything in `values`.
-- Lists are written as they change, which is as safe: a Redis that is full or read-only refuses a script's first
-- write, and never a later one.

local DEBT_CAP = 11
-- The limit of a counter of expected reports. See `store/reported_costs.rs`.
local expected_reports
local open_log, open_holders, open_penalty

-- The checks of this request, less the simple ones on calm buckets. Their tables serve later requests under the same limit.
local checks, check_count, checks_of = {}, 0, {}
-- By bucket: what the checks so far would add, and whether they would refund everything, including the fraction of
-- a leaky bucket's turn.
local pending, emptied = by_bucket(), {}

local function report(first, second, third, fourth)
  report_count = report_count + 1
  report_list[report_count] = pack('<dddd', first, second, third, fourth)
end

local function open(bucket, limit)
  if limit.algorithm < SLIDING_LOG then return open_counter(bucket, limit) end
  if limit.algorithm == SLIDING_LOG then
    open_log = open_log or sliding_log()
    opened[bucket] = open_log(keys[bucket + 1], limit)
  else
    open_holders = open_holders or concurrency()
    opened[bucket] = open_holders(keys[bucket + 1])
  end
  stored[bucket], used[bucket] = false, opened[bucket].used
end

-- Reads the check's holder and the numbers of its companions, as far as it has them, and opens those.
local function open_parts(check, limit)
  local bucket
  if limit.algorithm == CONCURRENCY then check.holder, check.is_new, next_part = unpack_struct('c16B', input, next_part) end
  if limit.penalty then
    bucket, next_part = unpack_struct('<H', input, next_part)
    check.penalty, open_penalty = bucket, open_penalty or penalties()
    if not opened[bucket] then opened[bucket], stored[bucket] = open_penalty(keys[bucket + 1], stored[bucket], limit.penalty), false end
  end
  if limit.share > 0 then
    bucket, next_part = unpack_struct('<H', input, next_part)
    check.share = bucket
    if not opened[bucket] then open(bucket, limit) end
  end
  if limit.reporting then
    bucket, next_part = unpack_struct('<H', input, next_part)
    check.expected, expected_reports = bucket, expected_reports
      or { algorithm = TOKEN_BUCKET, rate = 0, window = 600000000, radix = 600000000, max_used = 0, fresh_time = now }
    if not opened[bucket] then open_counter(bucket, expected_reports) end
    if limit.reporting == MAY_BE_REPORT then
      bucket, next_part = unpack_struct('<H', input, next_part)
      check.own_costs = bucket
      if not opened[bucket] then open(bucket, limit) end
    end
  end
  if limit.estimate then
    bucket, next_part = unpack_struct('<H', input, next_part)
    check.estimates = bucket
    if not opened[bucket] then opened[bucket], stored[bucket] = stored[bucket] or '', false end
  end
end

-- Whether the last check adds a holder that is in flight already, or releases one that is not, after the earlier
-- checks of this request have been applied.
local function is_moot(check, bucket)
  for index = check_count - 1, 1, -1 do
    local earlier = checks[index]
    local counts_here = earlier.bucket == bucket or earlier.share == bucket
    if counts_here and earlier.holder == check.holder and earlier.has_room and earlier.cost > 0 then
      return (earlier.limit.effect == REFUND) == (check.limit.effect == REFUND)
    end
  end
  return opened[bucket]:contains(check.holder) ~= (check.limit.effect == REFUND)
end

-- The most that a client may have in use before a check of `cost`, or -1 if the pool has no room for that.
-- `algorithm/fair_share.rs` explains the rule.
local function allowance(limit, pool_used, cost)
  local free = limit.size - pool_used - (cost > 0 and cost or 1)
  if free < 0 then return -1 end
  local whole, rest = divide_product(free, free, limit.size)
  return limit.share == 1 and whole or whole * limit.share + divide_product(limit.share, rest, limit.size)
end

-- Whether the last check has room.
local function judge(check, bucket, limit, max_wait)
  local share, cost = check.share, check.cost
  local ahead = used[bucket] + (pending[bucket] or 0)
  if check.holder and check.is_new == 0 then
    if share and is_moot(check, share) then share = nil end
    if is_moot(check, bucket) then bucket = nil end
  end
  local own = share and used[share] + (pending[share] or 0)
  local effect = limit.effect
  if effect == REFUND then
    if bucket then
      pending[bucket], emptied[bucket] = max(ahead - cost, 0) - used[bucket], emptied[bucket] or cost > ahead
    end
    if share then pending[share] = max(own - cost, 0) - used[share] end
    return true
  end

  local most = check.size - (cost > 0 and cost or 1)
  local has_room = not bucket or ahead <= most
  if limit.algorithm == LEAKY_BUCKET and has_room and cost > 0 then
    has_room = time_to_refill(ahead, emptied[bucket] and 0 or opened[bucket][2], limit) <= max_wait
  end
  if share then has_room = has_room and own <= most and own <= allowance(limit, ahead, cost) end
  if has_room or effect ~= IF_ADMITTED then
    if bucket then pending[bucket] = ahead + cost - used[bucket] end
    if share then pending[share] = own + cost - used[share] end
  end
  return has_room
end

-- Whether the request's costs are a report. Those that do not fit decide, or all if all fit.
local function is_report()
  local all_fit, all_are_expected, unfit_are_expected = true, true, true
  for index = 1, check_count do
    local check = checks[index]
    if check.own_costs then
      local is_expected = used[check.expected] > 0 or used[check.own_costs] < used[check.bucket]
      all_are_expected = all_are_expected and is_expected
      if not check.has_room or check.is_locked_out then
        all_fit, unfit_are_expected = false, unfit_are_expected and is_expected
      end
    end
  end
  return all_are_expected or unfit_are_expected and not all_fit
end

-- Adds to a counter or a log.
local function add(bucket, limit, amount)
  if amount <= 0 then return 0 end
  if limit.algorithm == SLIDING_LOG then opened[bucket]:add(amount) end
  used[bucket], changed_under[bucket] = used[bucket] + amount, limit
  return amount
end

local function refund(bucket, limit, amount)
  if limit.algorithm == SLIDING_LOG then
    local log = opened[bucket]
    if limit.void_at then log:refund_charge(amount, limit.void_at) else log:refund(amount) end
    used[bucket] = log.used
  else
    if limit.void_at and limit.algorithm > SLIDING_WINDOW and limit.rate > 0 then
      -- What has refilled since the charge is back already.
      local unrefilled, rest = divide_product(limit.void_at - now, limit.rate, limit.window)
      amount = min(amount, rest > 0 and unrefilled + 1 or unrefilled)
    end
    refund_counter(bucket, limit, amount)
  end
  changed_under[bucket] = limit
  return 0
end

-- Gives the check's cost an effect on one of the buckets in which it counts. The result is the amount added.
local function apply(check, bucket, effect)
  local limit, cost, list = check.limit, check.cost, opened[bucket]
  if check.holder then
    if check.is_new == 0 and list:contains(check.holder) ~= (effect == REFUND) then return 0 end
    if effect == REFUND then list:release(check.holder) else list:add(check.holder, limit) end
    used[bucket], changed_under[bucket] = list.used, limit
    return effect == REFUND and 0 or 1
  elseif effect == IF_ADMITTED then
    return add(bucket, limit, limit.extra > 0 and min(cost + limit.extra, check.size - used[bucket]) or cost)
  elseif effect == REFUND then
    return refund(bucket, limit, cost)
  elseif effect == ALWAYS and limit.algorithm == SLIDING_LOG then
    local kept = max(check.size, list.used)
    local amount = add(bucket, limit, min(cost, kept))
    if list.used > kept then list:drop_oldest(list.used - kept) end
    used[bucket] = list.used
    return amount
  end
  return add(bucket, limit, min(cost, check.size * DEBT_CAP - used[bucket]))
end

-- When a list that refused a check will have room for it and for the request's earlier checks on the same bucket.
local function room_at(index, bucket)
  local target = checks[index].size - max(checks[index].cost, 1)
  for earlier = 1, index - 1 do
    earlier = checks[earlier]
    if (earlier.bucket == bucket or earlier.share == bucket) and earlier.limit.effect ~= REFUND then
      target = target - earlier.cost
    end
  end
  return target >= 0 and used[bucket] > target and opened[bucket]:drained_at(target) or 0
end

-- Gives one of a check's buckets the effect, if there is one, and reports on a list. The result is the amount added.
local function settle_bucket(check, index, bucket, effect)
  local limit = check.limit
  pending[bucket] = 0
  if emptied[bucket] then emptied[bucket] = false end
  if effect == IF_ADMITTED and limit.algorithm < SLIDING_LOG and limit.extra == 0 then
    used[bucket], changed_under[bucket] = used[bucket] + check.cost, limit
    return check.cost
  end
  local taken = effect and apply(check, bucket, effect) or 0
  if limit.algorithm >= SLIDING_LOG then
    local list = opened[bucket]
    report(check.has_room and taken or -1, list.used, list.fresh_at or list:find_fresh_at(),
      check.has_room and (list.oldest_leaves_at or 0) or room_at(index, bucket))
  end
  return taken
end

-- Holds what the check has taken or releases what it says, and reports on the estimates.
local function settle_estimates(check, taken)
  local limit, bucket = check.limit, check.estimates
  local instant, released = limit.estimate.instant, limit.estimate.released
  if not released and limit.algorithm == FIXED_WINDOW then instant = min(instant, opened[check.bucket][1]) end
  local amount = released and -released or taken
  local value, held, last = change_estimates(opened[bucket], instant, amount, now)
  if amount ~= 0 then
    opened[bucket], values[bucket], lifetimes[bucket] = value, value, value ~= '' and lifetime_until(last)
  end
  report(0, held, 0, 0)
end

-- Whether a check without room would have none without the estimates either.
local function is_breach(check)
  if not check.estimates then return true end
  local _, held = change_estimates(opened[check.estimates], 0, 0, now)
  local most, in_use = check.size - max(check.cost, 1), used[check.bucket]
  return in_use <= most or max(in_use - held, 0) > most
end

-- Starts the check's penalty if settled costs leave no room, reports on the penalty, and says whether it is running.
local function settle_penalty(check)
  local penalty, params = opened[check.penalty], check.limit.penalty
  local is_earned = params.may_start and not check.has_room and now >= penalty.ends_at and is_breach(check)
    and penalty:start(params)
  report(is_earned and 1 or check.is_locked_out and -1 or 0, penalty.breaches, penalty.ends_at, 0)
  return now < penalty.ends_at
end

-- Adds what a check has charged to its own costs, and uses up one expected report. A plain check's unit is used up
-- by counting it among the own costs.
local function note_own_cost(check, taken)
  local has_plain_check = used[check.own_costs] < used[check.bucket] - taken
  add(check.own_costs, check.limit, has_plain_check and taken + 1 or taken)
  if used[check.expected] > 0 then refund(check.expected, expected_reports, 1) end
end

-- Takes a cost that is not charged out of a calm bucket's total.
local function withhold(bucket, limit, cost)
  still_charged[bucket], charged_under[bucket] = (still_charged[bucket] or limit.total) - cost, limit
end

-- Gives the verdict on a late request, whose checks are in `words` from `first` to `last`.
local function leave_out(first, last)
  for at = first, last, 3 do
    local bucket, limit = words[at], limits[words[at + 1]]
    next_part = next_part + limit.part_bytes
    if values[bucket] then withhold(bucket, limit, words[at + 2]) end
  end
  return 'L'
end

-- Refuses a request of plain checks, if one of them has no room. That is nearly all of a flood, and needs no judging.
local function refuses_plainly(first, last)
  local is_refused = false
  for at = first, last, 3 do
    local bucket, limit = words[at], limits[words[at + 1]]
    if not limit.is_plain then return false end
    if not values[bucket] then
      if not opened[bucket] then open_counter(bucket, limit) end
      if used[bucket] + words[at + 2] > limit.size then
        is_refused = true
        if limit.algorithm == TOKEN_BUCKET then refused_under[bucket] = limit end
      end
    end
  end
  if not is_refused then return false end
  for at = first, last, 3 do
    local bucket = words[at]
    if values[bucket] then
      local left = still_charged[bucket]
      if left then still_charged[bucket] = left - words[at + 2] else withhold(bucket, limits[words[at + 1]], words[at + 2]) end
    end
  end
  return true
end

-- Gives the verdict on a request. `rooms` has what is left to each check that is funded, by its number.
local function decide_request(first, last, is_refused, max_wait, rooms)
  local words, limits, values = words, limits, values
  local admitted, has_costs = not is_refused, false
  local quota_rule, quota_passes, some_quota_passed = false, false, false
  check_count = 0
  for at = first, last, 3 do
    local bucket, limit = words[at], limits[words[at + 1]]
    local is_calm = values[bucket]
    if not (is_calm and limit.is_simple) then
      check_count = check_count + 1
      local check = checks[check_count]
      if not check or check.limit ~= limit then
        checks_of[limit] = checks_of[limit] or {}
        check = checks_of[limit][check_count] or {
          bucket = false, limit = limit, cost = 0, size = 0, has_room = false, is_locked_out = false,
          holder = false, is_new = 0, penalty = false, share = false, expected = false, own_costs = false, estimates = false,
        }
        checks[check_count], checks_of[limit][check_count] = check, check
      end
      if not (is_calm or opened[bucket]) then open(bucket, limit) end
      if limit.part_bytes > 0 then open_parts(check, limit) end
      local room = rooms and not is_calm and rooms[(at - first) / 3 + 1]
      check.bucket, check.cost = bucket, limit.is_void and 0 or words[at + 2]
      check.size = room and min(used[bucket] + room, 1e14) or limit.size

      local fits, role = is_calm and true or judge(check, bucket, limit, max_wait), limit.role
      check.has_room = fits
      if not (fits or is_refused) and (limit.algorithm == TOKEN_BUCKET or limit.algorithm == LEAKY_BUCKET) then
        refused_under[bucket] = limit
      end
      if check.penalty then
        check.is_locked_out = now < opened[check.penalty].ends_at
        fits = fits and not check.is_locked_out
      end
      if check.own_costs then has_costs = true end

      if role == ENFORCED then
        admitted = admitted and fits
      elseif role == quota_rule then
        quota_passes = quota_passes and fits
      elseif role >= FIRST_QUOTA then
        quota_rule, quota_passes, some_quota_passed = role, fits, some_quota_passed or quota_passes
      end
    end
  end
  if quota_rule and not (quota_passes or some_quota_passed) then admitted = false end
  local is_reported = has_costs and is_report()

  if not admitted then
    for at = first, last, 3 do
      local bucket, limit = words[at], limits[words[at + 1]]
      if values[bucket] and limit.is_simple then withhold(bucket, limit, words[at + 2]) end
    end
  end
  for index = 1, check_count do
    local check = checks[index]
    -- An attempt under a penalty spends nothing, but a cost that is reported afterwards has been incurred.
    local is_locked_out = check.penalty and settle_penalty(check)
    local bucket, effect = check.bucket, check.cost > 0 and check.limit.effect
    if effect == IF_ADMITTED and not (admitted and check.has_room and not is_locked_out) then
      effect = is_reported and check.own_costs and DEBT
    elseif is_locked_out and effect ~= DEBT then
      effect = false
    end
    if values[bucket] then
      if not effect then withhold(bucket, check.limit, check.cost) end
    else
      local taken = settle_bucket(check, index, bucket, effect)
      if check.share then settle_bucket(check, index, check.share, effect) end
      if check.estimates then settle_estimates(check, check.has_room and taken or 0) end
      if check.own_costs then
        if effect then note_own_cost(check, taken) end
      elseif check.expected and admitted then
        add(check.expected, expected_reports, 1)
      end
    end
  end
  if is_reported then return admitted and 'a' or 'r' end
  return admitted and 'A' or 'R'
end
