-- Decides a plain group: one in which every check is an enforced cost on a fixed window, a sliding window or
-- a token bucket. `counters.lua` describes their stored values.
--
-- The node has summed each bucket's costs over the group, and sorted the buckets into runs that share a limit
-- and a total. If every bucket has room for its total and no request is late, all are admitted without a look
-- at any one of them. Otherwise the requests are judged in order, against the buckets that lack the room.
--
-- On a damaged value, a marked debt or a product too large for a double, this writes nothing and the general code takes over.
--
-- There are no functions here, and few tables. Redis makes and collects them anew for each call, and they cost a
-- request that travels alone a quarter of its instructions.
if run_count > 0 then
  -- By bucket: its new value or false, and the lifetime of its key if that changes.
  local values, lifetimes = { false, false, false, false }, {}
  -- By bucket, where needed: the room of one that lacks it for its total, the part of its total that is not
  -- charged after all, whether it had no room for a request, and the expiry that a refusal gives a token bucket.
  local rooms, withheld, refusing, new_expiries
  local verdicts, is_unusual, last_millis, last_lifetime

  -- The first pass charges every bucket its total. A second one redoes those from which something is withheld.
  while true do
    local first, at = 1, limits_at
    for _ = 1, run_count do
      local last, total, algorithm, rate, size, window, edge_bytes, jitter_at = unpack_struct('<HdBdddB', input, at)
      local radix = algorithm == FIXED_WINDOW and 1 or algorithm == SLIDING_WINDOW and 2 ^ 20 or window
      -- Buckets of a run that hold the same value get the same new one. This has the first such bucket of each.
      local first_holding, fresh_time, jitter = last > first + 1 and not withheld and {}

      for bucket = first, last do
        local held = stored[bucket]
        local same = first_holding and first_holding[held]
        if same then
          values[bucket], lifetimes[bucket] = values[same], lifetimes[same]
        elseif not withheld or withheld[bucket] then
          local cost, time, count, part, room, expiry = withheld and total - withheld[bucket] or total, 0, 0, 0
          if held then
            if #held == 12 then
              time, count = unpack_struct('>I7I5', held)
              part = count % radix
              count = (count - part) / radix
            elseif #held == 21 then
              time, count, part = unpack_struct('>I7I7I7', held)
            end
            if time == 0 or time >= EXACT or count + part >= EXACT or part >= radix and algorithm ~= SLIDING_WINDOW then
              is_unusual = true
            end
          end

          if algorithm == TOKEN_BUCKET then
            if count > size then
              local max_used = unpack_struct('<d', input, jitter_at)
              if max_used > 0 and count > max_used then count, part = max_used, 0 end
            end
            -- In units of 1/window of a token, `rate` come back each microsecond.
            local missing = count * window + part
            if missing + cost * window >= EXACT then is_unusual = true end
            if now > time then
              time, missing = now, missing - (now - time) * rate
              if missing < 0 then missing = 0 end
            end
            part = missing % window
            count = (missing - part) / window
            room, missing = size - count - (part > 0 and 1 or 0), missing + cost * window
            if missing > 0 then
              local refill = rate > 0 and ceil(missing / rate) or window
              expiry = time + (refill < HORIZON and refill or HORIZON)
            end
          else
            -- A sliding window's count still weighs during the window after its own.
            local overlap = algorithm == SLIDING_WINDOW and window or 0
            if now >= time + overlap then
              if not fresh_time then
                fresh_time = now - now % window + window
                if edge_bytes > 0 then
                  local edge1, edge2, edge3, edge4 = unpack_struct('<dddd', input, jitter_at + 8)
                  if edge1 <= now and now < edge4 then fresh_time = now < edge2 and edge2 or now < edge3 and edge3 or edge4 end
                end
              end
              time, count, part = fresh_time, 0, 0
            elseif now >= time then
              time, count, part = time + window, 0, count
            end
            room = size - count
            if part > 0 then
              local weighted = part * (time - now < window and time - now or window)
              if weighted >= EXACT then is_unusual = true end
              room = room - ceil(weighted / window)
            end
            -- The window's first charge sets the key's expiry.
            if count == 0 then
              jitter = jitter or unpack_struct('<d', input, jitter_at)
              expiry = time + overlap + jitter
            end
          end

          if is_unusual or room < cost or cost == 0 then
            values[bucket] = false
            if not withheld then
              rooms = rooms or {}
              rooms[bucket] = room
            elseif algorithm == TOKEN_BUCKET and refusing[bucket] then
              new_expiries[bucket] = expiry
            end
          else
            count = count + cost
            local short = count * radix + part
            values[bucket] = short < 2 ^ 40 and part < radix and pack('>I7I5', time, short) or pack('>I7I7I7', time, count, part)
            if expiry then
              -- Formatting a number is slow, and neighbours often have the same lifetime.
              local millis = ceil(expiry / 1000) - (now - now % 1000) / 1000
              if millis ~= last_millis then last_millis, last_lifetime = millis, string.format('%d', millis) end
              lifetimes[bucket] = last_lifetime
            end
            if first_holding then first_holding[held] = bucket end
          end
        end
      end
      first, at = last + 1, jitter_at + 8 + edge_bytes
    end
    if is_unusual or withheld or not rooms and now <= earliest_deadline then break end

    -- Judges the requests in order. A bucket that is not in `rooms` has room for all of them.
    local triple_count, _, deadlines_at, triples_at = unpack_struct(TRAILER, input, #input - 11)
    local words = { unpack_struct('<' .. string.rep('HHd', triple_count), input, triples_at) }
    verdicts, withheld, refusing, new_expiries, rooms, at = {}, {}, {}, {}, rooms or {}, 1
    for request = 1, request_count do
      local last, verdict = at + words[at] * 3, 'A'
      if now > earliest_deadline and now > unpack_struct('<d', input, deadlines_at + request * 8 - 8) then
        verdict = 'L'
      else
        for check = at + 3, last, 3 do
          local room = rooms[words[check]]
          if room and room < words[check + 2] then verdict, refusing[words[check]] = 'R', true end
        end
      end
      for check = at + 3, last, 3 do
        local bucket = words[check]
        if verdict ~= 'A' then
          withheld[bucket] = (withheld[bucket] or 0) + words[check + 2]
        elseif rooms[bucket] then
          rooms[bucket] = rooms[bucket] - words[check + 2]
        end
      end
      verdicts[request], at = verdict, last + 3
    end
  end

  if not is_unusual then
    local long_values = ''
    for bucket = 1, #stored do
      local value, held = values[bucket], stored[bucket]
      if value and lifetimes[bucket] then
        call('SET', keys[bucket + 1], value, 'PX', lifetimes[bucket])
      elseif value then
        call('SET', keys[bucket + 1], value, 'KEEPTTL')
      end
      if not held then
        stored[bucket] = NOTHING
      elseif #held == 21 then
        stored[bucket], long_values = NOTHING, long_values .. pack('<H', bucket) .. held
      end
    end

    -- See `keep_until_refilled` in `counters.lua`, also for why this follows the charges.
    if new_expiries then
      for bucket, expiry in pairs(new_expiries) do
        redis.pcall(expire_command, keys[bucket + 1], string.format('%d', ceil(expiry / 1000) - expiry_origin))
      end
    end

    verdicts = verdicts and table.concat(verdicts) or request_count == 1 and 'A' or string.rep('A', request_count)
    return pack('<dHH', now, 0, #long_values / 23) .. verdicts .. table.concat(stored) .. long_values
  end
end
