-- Decides a request of any kind: it judges every check, and only then charges. `store/decide.rs` is
-- the same logic in Rust, and the two must change together.
--
-- Counters are written after the group's last request. Lists are written as they change,
-- which is as safe: out of memory or read-only, Redis refuses a script's first write or none.
--
-- `next_part` is the position in the argument of the first holder or companion that has not been read.
local function any_request(words, limits, next_part, reports)
  local DEBT_CAP = 11
  -- The limit of a counter of expected reports. See `store/reported_costs.rs`.
  local expected_reports

  local open_log, open_holders, open_penalty

  local function open(bucket, limit, penalty)
    if used[bucket] then return end
    local value = stored[bucket]
    if value and limit.algorithm < SLIDING_LOG and not penalty then
      used[bucket] = open_counter(bucket, limit)
      return
    end
    stored[bucket], opened[bucket] = NOTHING, false
    if penalty then
      open_penalty = open_penalty or penalties()
      opened[bucket] = open_penalty(KEYS[bucket + 1], value, penalty)
    elseif limit.algorithm == SLIDING_LOG then
      open_log = open_log or sliding_log()
      opened[bucket] = open_log(KEYS[bucket + 1], limit)
    elseif limit.algorithm == CONCURRENCY then
      open_holders = open_holders or concurrency()
      opened[bucket] = open_holders(KEYS[bucket + 1])
    end
    used[bucket] = opened[bucket] and opened[bucket].used or 0
  end

  -- Reads the check's holder and the numbers of its companions, as far as it has them.
  local function read_parts(check)
    local limit = check.limit
    if limit.algorithm == CONCURRENCY then check.holder, next_part = unpack_struct('c16', input, next_part) end
    if limit.penalty then check.penalty, next_part = unpack_struct('<H', input, next_part) end
    if limit.share > 0 then check.share, next_part = unpack_struct('<H', input, next_part) end
    if limit.reporting > 0 then check.expected, next_part = unpack_struct('<H', input, next_part) end
    if limit.reporting == MAY_BE_REPORT then check.own_costs, next_part = unpack_struct('<H', input, next_part) end
    if limit.estimate then check.estimates, next_part = unpack_struct('<H', input, next_part) end
  end

  local function open_companions(check)
    local limit = check.limit
    if check.penalty then open(check.penalty, limit, limit.penalty) end
    if check.share then open(check.share, limit) end
    if check.own_costs then open(check.own_costs, limit) end
    local estimates = check.estimates
    if estimates and not used[estimates] then
      opened[estimates], stored[estimates], used[estimates] = stored[estimates] or '', NOTHING, 0
    end
    if check.expected then
      expected_reports = expected_reports
        or { algorithm = TOKEN_BUCKET, rate = 0, window = 600000000, radix = 600000000, jitter = 0, fresh_time = now }
      open(check.expected, expected_reports)
    end
  end

  -- Whether the last check adds a holder that is in flight already, or releases one that is not, after the earlier
  -- checks of this request have been applied.
  local function is_moot(checks, bucket)
    local check = checks[#checks]
    for index = #checks - 1, 1, -1 do
      local earlier = checks[index]
      local counts_here = earlier.bucket == bucket or earlier.share == bucket
      if counts_here and earlier.holder == check.holder and earlier.has_room and earlier.cost > 0 then
        return (earlier.limit.effect == REFUND) == (check.limit.effect == REFUND)
      end
    end
    return (opened[bucket]:contains(check.holder) or false) ~= (check.limit.effect == REFUND)
  end

  -- The most that a client may have in use before a check of `cost`, or -1 if the pool has no room for that.
  -- `algorithm/fair_share.rs` explains the rule.
  local function allowance(limit, pool_used, cost)
    local free = limit.size - pool_used - (cost > 0 and cost or 1)
    if free < 0 then return -1 end
    local whole, rest = divide_product(free, free, limit.size)
    return whole * limit.share + divide_product(limit.share, rest, limit.size)
  end

  -- Whether the last check has room. `pending` is what the checks before it would add to each bucket, and `emptied`
  -- says where they would refund everything, including the fraction of a leaky bucket's turn.
  local function judge(checks, pending, emptied, max_wait)
    local check = checks[#checks]
    local bucket, share, limit, cost = check.bucket, check.share, check.limit, check.cost
    local ahead = used[bucket] + (pending[bucket] or 0)
    if check.holder then
      if share and is_moot(checks, share) then share = nil end
      if is_moot(checks, bucket) then bucket = nil end
    end
    local own = share and used[share] + (pending[share] or 0)
    if limit.effect == REFUND then
      if bucket then
        pending[bucket], emptied[bucket] = math.max(ahead - cost, 0) - used[bucket], emptied[bucket] or cost > ahead
      end
      if share then pending[share] = math.max(own - cost, 0) - used[share] end
      return true
    end

    local most = limit.size - (cost > 0 and cost or 1)
    local has_room = not bucket or ahead <= most
    if limit.algorithm == LEAKY_BUCKET and has_room and cost > 0 then
      local part = not emptied[bucket] and opened[bucket] and opened[bucket][2] or 0
      has_room = time_to_refill(ahead, part, limit) <= max_wait
    end
    if share then has_room = has_room and own <= most and own <= allowance(limit, ahead, cost) end
    if has_room or limit.effect ~= IF_ADMITTED then
      if bucket then pending[bucket] = ahead + cost - used[bucket] end
      if share then pending[share] = own + cost - used[share] end
    end
    return has_room
  end

  -- Whether the request's costs are a report. Those that do not fit decide, or all if all fit.
  local function is_report(checks)
    local all_fit, all_are_expected, unfit_are_expected = true, true, true
    for _, check in ipairs(checks) do
      if check.own_costs then
        local is_expected = used[check.expected] > 0 or used[check.own_costs] < used[check.bucket]
        all_are_expected = all_are_expected and is_expected
        if not check.fits then all_fit, unfit_are_expected = false, unfit_are_expected and is_expected end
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
      if limit.void_at and (limit.algorithm == TOKEN_BUCKET or limit.algorithm == LEAKY_BUCKET) and limit.rate > 0 then
        -- What has refilled since the charge is back already.
        local unrefilled, rest = divide_product(limit.void_at - now, limit.rate, limit.window)
        amount = math.min(amount, rest > 0 and unrefilled + 1 or unrefilled)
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
      if (list:contains(check.holder) or false) ~= (effect == REFUND) then return 0 end
      if effect == REFUND then list:release(check.holder) else list:add(check.holder, limit) end
      used[bucket], changed_under[bucket] = list.used, limit
      return effect == REFUND and 0 or 1
    elseif effect == IF_ADMITTED then
      return add(bucket, limit, limit.extra > 0 and math.min(cost + limit.extra, limit.size - used[bucket]) or cost)
    elseif effect == REFUND then
      return refund(bucket, limit, cost)
    elseif effect == ALWAYS and limit.algorithm == SLIDING_LOG then
      local kept = math.max(limit.size, list.used)
      local amount = add(bucket, limit, math.min(cost, kept))
      if list.used > kept then list:drop_oldest(list.used - kept) end
      used[bucket] = list.used
      return amount
    end
    return add(bucket, limit, math.min(cost, limit.size * DEBT_CAP - used[bucket]))
  end

  -- When a list that refused a check will have room for it and for the request's earlier checks on the same bucket.
  local function room_at(checks, index, bucket)
    local check = checks[index]
    local target = check.limit.size - math.max(check.cost, 1)
    for earlier = 1, index - 1 do
      earlier = checks[earlier]
      if (earlier.bucket == bucket or earlier.share == bucket) and earlier.limit.effect ~= REFUND then
        target = target - earlier.cost
      end
    end
    return target >= 0 and used[bucket] > target and opened[bucket]:drained_at(target) or 0
  end

  -- Gives one of a check's buckets the effect, if there is one, and reports on a list. The result is the amount added.
  local function settle_bucket(checks, index, bucket, effect)
    local check = checks[index]
    local taken = effect and apply(check, bucket, effect) or 0
    if check.limit.algorithm >= SLIDING_LOG then
      local list = opened[bucket]
      reports[#reports + 1] = pack('<dddd', check.has_room and taken or -1, list.used, list.fresh_at,
        check.has_room and (list.oldest_leaves_at or 0) or room_at(checks, index, bucket))
    end
    return taken
  end

  -- Holds what the check has taken or releases what it says, and reports on the estimates.
  local function settle_estimates(check, taken)
    local limit, bucket = check.limit, check.estimates
    local instant, released = limit.estimate.instant, limit.estimate.released
    if not released and limit.algorithm == FIXED_WINDOW then
      instant = math.min(instant, opened[check.bucket] and opened[check.bucket][1] or limit.fresh_time)
    end
    local amount = released and -released or taken
    local value, held, last = change_estimates(opened[bucket], instant, amount, now)
    if amount ~= 0 then opened[bucket], estimates_end[bucket] = value, last end
    reports[#reports + 1] = pack('<dddd', 0, held, 0, 0)
  end

  -- Whether a check without room would have none without the estimates either.
  local function is_breach(check)
    if not check.estimates then return true end
    local _, held = change_estimates(opened[check.estimates], 0, 0, now)
    local most, in_use = check.limit.size - math.max(check.cost, 1), used[check.bucket]
    return in_use <= most or math.max(in_use - held, 0) > most
  end

  -- Starts the check's penalty if settled costs leave no room, reports on the penalty, and says whether it is running.
  local function settle_penalty(check)
    local penalty, params = opened[check.penalty], check.limit.penalty
    local is_earned = params.may_start and not check.has_room and now >= penalty.ends_at and is_breach(check)
      and penalty:start(params)
    reports[#reports + 1] =
      pack('<dddd', is_earned and 1 or check.is_locked_out and -1 or 0, penalty.breaches, penalty.ends_at, 0)
    return now < penalty.ends_at
  end

  -- Adds what a check has charged to its own costs, and uses up one expected report. A plain check's unit is used up
  -- by counting it among the own costs.
  local function note_own_cost(check, taken)
    local has_plain_check = used[check.own_costs] < used[check.bucket] - taken
    add(check.own_costs, check.limit, has_plain_check and taken + 1 or taken)
    if used[check.expected] > 0 then refund(check.expected, expected_reports, 1) end
  end

  -- Gives the verdict on the request whose checks are in `words`, from `first` to `last`.
  return function(first, last, is_late, is_refused, max_wait)
    if is_late then
      for at = first, last, 3 do read_parts({ limit = limits[words[at + 1]] }) end
      return 'L'
    end

    local admitted, has_costs = not is_refused, false
    local checks, pending, emptied = {}, {}, {}
    local quota_rule, quota_passes, some_quota_passed = false, false, false
    for at = first, last, 3 do
      local bucket, limit = words[at], limits[words[at + 1]]
      local check = { bucket = bucket, limit = limit, cost = limit.void and 0 or words[at + 2], has_room = false }
      open(bucket, limit)
      if limit.has_parts then
        read_parts(check)
        open_companions(check)
      end
      checks[#checks + 1] = check
      local fits, role = judge(checks, pending, emptied, max_wait), limit.role
      check.has_room = fits
      if not (fits or is_refused) then refused_under[bucket] = limit end
      if check.penalty and now < opened[check.penalty].ends_at then check.is_locked_out, fits = true, false end
      if check.own_costs then check.fits, has_costs = fits, true end

      if role == ENFORCED then
        admitted = admitted and fits
      elseif role == quota_rule then
        quota_passes = quota_passes and fits
      elseif role >= FIRST_QUOTA then
        quota_rule, quota_passes, some_quota_passed = role, fits, some_quota_passed or quota_passes
      end
    end
    if quota_rule and not (quota_passes or some_quota_passed) then admitted = false end
    local is_reported = has_costs and is_report(checks)

    for index = 1, #checks do
      local check = checks[index]
      -- An attempt under a penalty spends nothing, but a cost that is reported afterwards has been incurred.
      local is_locked_out = check.penalty and settle_penalty(check)
      local effect = check.cost > 0 and check.limit.effect
      if effect == IF_ADMITTED and not (admitted and check.has_room and not is_locked_out) then
        effect = is_reported and check.own_costs and DEBT
      elseif is_locked_out and effect ~= DEBT then
        effect = false
      end
      local taken = settle_bucket(checks, index, check.bucket, effect)
      if check.share then settle_bucket(checks, index, check.share, effect) end
      if check.estimates then settle_estimates(check, check.has_room and taken or 0) end
      if check.own_costs then
        if effect then note_own_cost(check, taken) end
      elseif check.expected and admitted then
        add(check.expected, expected_reports, 1)
      end
    end
    if is_reported then return admitted and 'a' or 'r' end
    return admitted and 'A' or 'R'
  end
end
