-- A sliding log is a list of entries, oldest first. Each is three big-endian 7-byte numbers: when it
-- leaves the window, and a running total before and after it. Totals wrap at 2^52.
--
-- This file is wrapped in a function so that a call with no log does not pay for its closures.
local function sliding_log()
  local MAX_ENTRIES_REWRITTEN = 64
  local Log = {}
  Log.__index = Log

  function Log:entry(index)
    local stored = call('LINDEX', self.key, index == 0 and '0' or string.format('%d', index))
    if not stored or #stored ~= 21 then return 0, 0, 0 end
    local leaves_at, from, to = unpack_struct('>I7I7I7', stored)
    return leaves_at % EXACT, from % EXACT, to % EXACT
  end

  -- The first entry from `self.first` on that passes `test`, or the length, and that entry. The answer
  -- is nearly always at the front, so the search gallops from there.
  function Log:search(test)
    local low, high, step = self.first, self.length, 1
    local found_leaves_at, found_from, found_to = 0, 0, 0
    while low < high do
      local probe = math.min(low + step - 1, math.floor((low + high) / 2))
      local leaves_at, from, to = self:entry(probe)
      if test(leaves_at, to) then
        high, found_leaves_at, found_from, found_to = probe, leaves_at, from, to
      else
        low, step = probe + 1, step * 2
      end
    end
    return low, found_leaves_at, found_from, found_to
  end

  -- The entry that holds the nth oldest unit in the window.
  function Log:find_unit(nth)
    local start = self.start
    return self:search(function(_, to) return (to - start) % EXACT >= nth end)
  end

  function Log:drop_before(index)
    if index > 0 then call('LTRIM', self.key, string.format('%d', index), '-1') end
    self.first, self.length = 0, self.length - index
  end

  function Log:add(amount)
    if self.wrong_type then call('DEL', self.key) end
    self:drop_before(self.first)
    local from = (self.start + self.used) % EXACT
    -- Entries stay in order even if the clock steps back.
    self.fresh_at = math.max(self.fresh_at, now + self.window)
    call('RPUSH', self.key, pack('>I7I7I7', self.fresh_at, from, (from + amount) % EXACT))
    if self.used == 0 then self.oldest_leaves_at = self.fresh_at end
    self.length, self.used, self.wrong_type = self.length + 1, self.used + amount, false
  end

  function Log:drop_oldest(amount)
    local index, leaves_at, _, to = self:find_unit(amount + 1)
    if index == self.length then return end
    self:drop_before(index)
    self.start, self.used, self.oldest_leaves_at = (self.start + amount) % EXACT, self.used - amount, leaves_at
    call('LSET', self.key, 0, pack('>I7I7I7', leaves_at, self.start, to))
  end

  function Log:refund(amount)
    local kept = self.used - amount
    local index, leaves_at, from = self.length, 0, 0
    if kept > 0 then index, leaves_at, from = self:find_unit(kept) end
    if index == self.length then
      call('DEL', self.key)
      self.first, self.length, self.used, self.fresh_at = 0, 0, 0, 0
      return
    end
    call('LSET', self.key, index, pack('>I7I7I7', leaves_at, from, (self.start + kept) % EXACT))
    call('LTRIM', self.key, 0, index)
    self.length, self.used, self.fresh_at = index + 1, kept, leaves_at
  end

  -- Takes back units of the charge that leaves at `charge_leaves_at`. `refund_charge` in `algorithm/sliding_log.rs`
  -- has the reasons.
  function Log:refund_charge(amount, charge_leaves_at)
    if amount >= self.used then return self:refund(amount) end
    local index, oldest, tail, rest, total = self.length, math.max(self.length - MAX_ENTRIES_REWRITTEN, self.first), {}, amount, 0
    while rest > 0 and index > oldest do
      index = index - 1
      local leaves_at, from, to = self:entry(index)
      local units = (to - from) % EXACT
      local removed = leaves_at <= charge_leaves_at and math.min(rest, units) or 0
      total, rest = from, rest - removed
      if units > removed then table.insert(tail, 1, { leaves_at, units - removed }) end
    end

    if rest < amount then
      for at, entry in ipairs(tail) do
        tail[at], total = pack('>I7I7I7', entry[1], total, (total + entry[2]) % EXACT), (total + entry[2]) % EXACT
      end
      if index > 0 then call('LTRIM', self.key, 0, index - 1) else call('DEL', self.key) end
      if #tail > 0 then call('RPUSH', self.key, unpack(tail)) end
      self.length, self.used = index + #tail, self.used - (amount - rest)
      self.oldest_leaves_at, self.fresh_at = self:entry(self.first), (self:entry(-1))
    end
    if rest > 0 then self:drop_oldest(rest) end
  end

  function Log:drained_at(target)
    local _, leaves_at = self:find_unit(self.used - target)
    return leaves_at
  end

  local function is_in_window(leaves_at)
    return leaves_at > now
  end

  return function(key, limit)
    local log = setmetatable({
      key = key, first = 0, length = redis.pcall('LLEN', key), start = 0, used = 0, fresh_at = 0,
      oldest_leaves_at = 0, window = limit.window, wrong_type = false,
    }, Log)
    if log.length == 0 then return log end

    local newest = type(log.length) == 'number' and call('LINDEX', key, '-1') or ''
    local leaves_at, _, to = EXACT, 0, 0
    if #newest == 21 then leaves_at, _, to = unpack_struct('>I7I7I7', newest) end
    if leaves_at >= EXACT then
      log.length, log.wrong_type, damaged = 0, true, damaged + 1
      return log
    end

    log.first, log.oldest_leaves_at, log.start = log:search(is_in_window)
    if log.first < log.length then log.used, log.fresh_at = (to - log.start) % EXACT, leaves_at end
    return log
  end
end
