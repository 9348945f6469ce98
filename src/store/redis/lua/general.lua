-- The state and the arithmetic that the files after this one share. They decide what `plain_group.lua` has not.

local floor = math.floor

-- A limit's effects, its roles, and the `reporting` of a cost that may be a report.
local IF_ADMITTED, DEBT, ALWAYS, REFUND = 0, 1, 2, 3
local ENFORCED, FIRST_QUOTA = 0, 2
local MAY_BE_REPORT = 2

-- An instant as the text that SET takes for PX. Formatting a number is slow, and many buckets share one.
local lifetimes = {}
local function lifetime_until(instant)
  local millis = ceil(instant / 1000) - floor(now / 1000)
  lifetimes[millis] = lifetimes[millis] or string.format('%d', millis)
  return lifetimes[millis]
end

-- Makes a key expire at an instant, and leaves its value as it is.
-- `send` is `redis.call` or `redis.pcall`.
local function expire_at(send, key, instant)
  send(expire_command, key, string.format('%d', ceil(instant / 1000) - expiry_origin))
end

-- By bucket number: the whole units in use, the rest of the opened state, the limit of the last change, and
-- that of the last check without room. A table for each bucket would double the script's own time.
local used, opened, changed_under, refused_under = {}, {}, {}, {}
-- For estimates that have changed, which `opened` has as they are stored: when the last counts as settled.
local estimates_end = {}

-- A key that holds something else counts as a fresh bucket and is replaced. To fail its requests
-- instead would, under Envoy's default, lift that client's limit for as long as the key stays.
local damaged = 0

-- The quotient and remainder of a * b / c, for c below 2^49. A product that is too large for a double
-- is worked out three bits of `a` at a time. A quotient beyond 2^53 is only known to be that large.
local function divide_product(a, b, c)
  local product = a * b
  if product < EXACT then
    local rest = product % c
    return (product - rest) / c, rest
  end
  local b_rest = b % c
  local b_times = (b - b_rest) / c
  local quotient, rest, place_value = 0, 0, 2 ^ 51
  while place_value >= 1 do
    local digit = floor(a / place_value)
    local sum = rest * 8 + digit * b_rest
    rest = sum % c
    quotient = quotient * 8 + digit * b_times + (sum - rest) / c
    a, place_value = a - digit * place_value, place_value / 8
  end
  return quotient, rest
end
