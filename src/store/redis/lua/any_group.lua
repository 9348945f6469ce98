-- Decides each request of any group in turn, and writes each changed bucket once.

local triple_count, limit_count, deadlines_at, triples_at = unpack_struct(TRAILER, input, #input - 11)

local limits, at = {}, limits_at
for index = 1, limit_count do
  -- The limits of a plain group are its runs, all of which have these values.
  local effect, role, share, guard, reporting, extra, void_at = IF_ADMITTED, ENFORCED, 0, 0, 0, 0, math.huge
  local algorithm, rate, size, window, edge_bytes, jitter, _
  if run_count > 0 then
    _, _, algorithm, rate, size, window, edge_bytes, jitter, at = unpack_struct('<HdBdddBd', input, at)
  else
    algorithm, effect, role, share, guard, reporting, extra, void_at, rate, size, window, edge_bytes, jitter, at =
      unpack_struct('<BBHI4BBdddddBd', input, at)
  end

  -- The time that a fresh counter starts with. If none of a calendar's windows holds `now`, the nominal one stands in.
  local fresh_time = algorithm <= SLIDING_WINDOW and now - now % window + window or now
  if edge_bytes > 0 then
    local first, second, third, fourth
    first, second, third, fourth, at = unpack_struct('<dddd', input, at)
    if first <= now and now < fourth then fresh_time = now < second and second or now < third and third or fourth end
  end
  local estimate = 0
  if run_count == 0 then estimate, at = unpack_struct('B', input, at) end
  limits[index] = {
    algorithm = algorithm, effect = effect, role = role, rate = rate, size = size, window = window, extra = extra,
    radix = algorithm == FIXED_WINDOW and 1 or algorithm == SLIDING_WINDOW and 2 ^ 20 or window,
    void = void_at <= now, void_at = void_at < EXACT and void_at, jitter = jitter, fresh_time = fresh_time, share = share,
    reporting = reporting, has_parts = algorithm == CONCURRENCY or share + guard + reporting + estimate > 0,
  }
  if algorithm > SLIDING_WINDOW then limits[index].jitter, limits[index].max_used = 0, jitter end
  if guard > 0 then
    local penalty = { may_start = guard == 2 }
    penalty.first, penalty.factor, penalty.max, penalty.forget_after, at = unpack_struct('<dddd', input, at)
    limits[index].penalty = penalty
  end
  if estimate > 0 then
    local time, released
    time, released, at = unpack_struct('<dd', input, at)
    limits[index].estimate = estimate == 1 and { instant = settled_at(now, time) } or { instant = time, released = released }
  end
end

local words = { unpack_struct('<' .. string.rep('HHd', triple_count), input, triples_at) }
local reports, verdicts = {}, {}
local decide_request = any_request(words, limits, words[#words], reports)

at = 1
for request = 1, request_count do
  local last = at + words[at] * 3
  local is_late = now > earliest_deadline and now > unpack_struct('<d', input, deadlines_at + request * 8 - 8)
  verdicts[request] = decide_request(at + 3, last, is_late, words[at + 1] == 1, words[at + 2])
  at = last + 3
end

for bucket = 1, #stored do
  local limit = changed_under[bucket]
  if not limit then
    -- Only late requests name a bucket that was never opened.
    if not used[bucket] then stored[bucket] = NOTHING end
  elseif limit.algorithm < SLIDING_LOG then
    write_counter(keys[bucket + 1], used[bucket], opened[bucket], limit)
  elseif used[bucket] > 0 then
    expire_at(call, keys[bucket + 1], opened[bucket].fresh_at)
  else
    call('DEL', keys[bucket + 1])
  end
end
for bucket, last in pairs(estimates_end) do
  local key, value = keys[bucket + 1], opened[bucket]
  if value == '' then call('DEL', key) else call('SET', key, value, 'PX', lifetime_until(last)) end
end
for bucket, limit in pairs(refused_under) do
  if not changed_under[bucket] then keep_until_refilled(keys[bucket + 1], used[bucket], opened[bucket], limit) end
end

local head = pack('<dHH', now, damaged, #long_values / 23) .. table.concat(verdicts)
return head .. table.concat(stored) .. long_values .. table.concat(reports)
