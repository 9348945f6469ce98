-- The node has summed each bucket's costs over the group, and sorted the buckets into runs that share a limit and a
-- total. A bucket that has room for its total is *calm*: it gets its new value here, with no look at any one request.
do
  local first, at = 1, limits_at
  for _ = 1, run_count do
    --include read_limit.lua
    -- Buckets of a run that hold the same value get the same new one. This has the first such bucket of each.
    local first_holding = last > first + 1 and {}
    for bucket = first, last do
      local held = stored[bucket]
      local same = first_holding and first_holding[held]
      if same then
        values[bucket], lifetimes[bucket] = values[same], lifetimes[same]
      else
        --include open_counter.lua
        if is_damaged or count + weight + total > size then
          values[bucket], is_all_in_order = false, true
        else
          local had = count
          count = count + total
          --include close_counter.lua
          if first_holding then first_holding[held] = bucket end
        end
      end
    end
    first = last + 1
  end
end
