-- Requests in flight are a sorted set of holders, each scored by when its hold times out.
--
-- This file is wrapped in a function so that a call with no such bucket does not pay for its closures.
local function concurrency()
  local Holders = {}
  Holders.__index = Holders

  local now_text = string.format('%d', now)
  local after_now = '(' .. now_text
  -- Holders that have timed out count for nothing, so it is enough that one call in four removes them.
  local sweeps = now % 4 == 0

  function Holders:timeout_at(rank)
    return min(tonumber(call('ZRANGE', self.key, rank, rank, 'WITHSCORES')[2]) or 0, EXACT)
  end

  -- `fresh_at` is false until it is needed, since Redis is slow to print a score.
  function Holders:find_fresh_at()
    self.fresh_at = self.used > 0 and self:timeout_at('-1') or 0
    return self.fresh_at
  end

  function Holders:contains(holder)
    if self.used == 0 then return false end
    -- A check asks when it is judged, and again when it is charged.
    if holder ~= self.last_holder then
      local timeout = call('ZSCORE', self.key, holder)
      self.last_holder, self.has_last = holder, timeout and (tonumber(timeout) or 0) > now
    end
    return self.has_last
  end

  function Holders:add(holder, limit)
    if self.wrong_type then call('DEL', self.key) end
    local timeout = now + limit.window
    if not limit.timeout_text then limit.timeout_text, limit.after_timeout = string.format('%d', timeout), string.format('(%d', timeout) end
    if not self.fresh_at and call('ZCOUNT', self.key, limit.after_timeout, '+inf') == 0 then self.fresh_at = timeout end
    call('ZADD', self.key, limit.timeout_text, holder)
    if sweeps and not self.is_swept then call('ZREMRANGEBYSCORE', self.key, '-inf', now_text) end
    self.used, self.fresh_at = self.used + 1, self.fresh_at and max(self.fresh_at, timeout)
    self.wrong_type, self.is_swept, self.last_holder = false, true, false
  end

  function Holders:release(holder)
    call('ZREM', self.key, holder)
    self.used, self.last_holder, self.fresh_at = self.used - 1, false, false
  end

  function Holders:drained_at(target)
    return self:timeout_at(-1 - target)
  end

  return function(key)
    local used = redis.pcall('ZCOUNT', key, after_now, '+inf')
    local holders = setmetatable({
      key = key, used = 0, fresh_at = 0, wrong_type = false, is_swept = false, last_holder = false, has_last = false,
    }, Holders)
    if type(used) ~= 'number' then
      holders.wrong_type, damaged = true, damaged + 1
    elseif used > 0 then
      holders.used, holders.fresh_at = used, false
    end
    return holders
  end
end
