-- How long the missing tokens of a token or leaky bucket take to come back, up to 100 years.
local refill = count + part > 0 and window or 0
if rate > 0 then
  local whole, rest = divide_product(count, window, rate)
  refill = whole + (rest + part + -(rest + part) % rate) / rate
  if refill > 3153600000000000 then refill = 3153600000000000 end
end
