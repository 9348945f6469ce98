-- Divides what is posted to a row among the allowance, the client's credits and overage. `store/usage/funding.rs` is
-- the same in Rust, and explains the terms.
--
-- A wallet's key is `<prefix>w1{<tag>}c1:<its id in 32 hex digits>:<its place>`. It
-- never expires, and holds two big-endian 7-byte sums: all that was ever taken, and all that was given back.

local FUNDED, OVERDRAWS, RESETS, MAX_ROOM = 1, 2, 4, 1e14
local NO_EARLIER = { 0, 0, 0 }
-- The wallets that this call has opened, by the number of their key.
local wallets = {}

-- Reads a posting's terms at position `at`.
local function terms_at(input, at, flags)
  local key, allowance, overage, granted, taken, returned = unpack_struct('<Hddddd', input, at)
  local wallet = wallets[key]
  if not wallet then
    local value = key > 0 and read_or_replace('GET', KEYS[key])
    wallet = { taken = 0, returned = 0 }
    if value and #value == 14 then wallet.taken, wallet.returned = unpack_struct('>I7I7', value) end
    if key > 0 then wallets[key] = wallet end
  end
  wallet.taken, wallet.returned = math.max(wallet.taken, taken), math.max(wallet.returned, returned)
  return {
    wallet = wallet, has_wallet = key > 0, allowance = allowance, overage = overage,
    balance = granted - wallet.taken + wallet.returned, overdraws = flags % RESETS >= OVERDRAWS, resets = flags >= RESETS,
  }
end

local function counted(row)
  return row.used - row.credits - row.overage - row.forgiven
end

-- `row` does not have the amount yet.
local function divide(row, terms, amount)
  local wallet, credits, overage = terms.wallet, 0, 0
  local min, max, earlier = math.min, math.max, row.earlier
  local was_included = row.used - row.credits - row.overage
  local since_credits, since_overage = max(row.credits - earlier[2], 0), max(row.overage - earlier[3], 0)
  if amount >= 0 then
    local rest = max(amount - max(terms.allowance - counted(row), 0), 0)
    credits = terms.overdraws and rest or min(rest, max(terms.balance, 0))
    overage, wallet.taken = rest - credits, min(wallet.taken + credits, MAX_USED)
    if rest < amount and since_credits + since_overage > 0 or credits > 0 and since_overage > 0 then
      row.earlier = { was_included, row.credits, row.overage }
    end
  else
    overage = max(amount, -since_overage)
    credits = terms.has_wallet and max(amount - overage, -since_credits) or 0
    local rest = min(amount - overage - credits + max(was_included - earlier[1], 0), 0)
    if rest < 0 then
      local more_overage = max(rest, -row.overage - overage)
      if terms.has_wallet then credits = credits + max(rest - more_overage, -row.credits - credits) end
      overage, row.earlier = overage + more_overage, NO_EARLIER
    end
    wallet.returned = min(wallet.returned - credits, MAX_USED)
  end
  row.credits, row.overage = math.min(row.credits + credits, MAX_USED), math.min(row.overage + overage, MAX_USED)
  local included = math.max(row.used + amount - row.credits - row.overage, 0)
  row.forgiven = terms.resets and included or math.min(row.forgiven, included)
  if credits ~= 0 then wallet.has_changed = true end
end

-- What a request may still take of a row. `claims` has what its earlier postings want of each row and each wallet.
local function room_in(row, row_key, terms, amount, claims)
  local wallet, left = terms.wallet, math.max(terms.allowance - counted(row), 0)
  local wanted = claims[row_key] or 0
  local of_others = (claims[wallet] or 0) - math.max(wanted - left, 0)
  claims[row_key] = wanted + math.max(amount, 0)
  claims[wallet] = of_others + math.max(claims[row_key] - left, 0)
  local credits = math.max(terms.balance - math.max(of_others, 0), 0)
  return math.min(left + credits + math.max(terms.overage - row.overage, 0), MAX_ROOM)
end

local function close_wallets()
  for key, wallet in pairs(wallets) do
    if wallet.has_changed then call('SET', KEYS[key], pack('>I7I7', wallet.taken, wallet.returned)) end
  end
end
