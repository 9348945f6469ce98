-- Divides what is posted to a row among the allowance, the client's credits and overage. `store/usage/funding.rs` is
-- the same in Rust, and explains the terms.
--
-- A wallet's key is `<prefix>w1{<tag>}c1:<its id in 32 hex digits>:<its place>`. It
-- never expires, and holds two big-endian 7-byte sums: all that was ever taken, and all that was given back.

local MAX_ROOM, FUNDS_BYTES = 1e14, 38
local NO_EARLIER = { 0, 0, 0 }
-- The wallets that this call has opened, by the number of their key. All clients that have none share an empty one.
local wallets = {}

-- The wallet of the posting whose FUNDS are at position `at`, and all that it has been granted.
local function wallet_at(input, at)
  local key, granted, taken, returned = unpack_struct('<Hddd', input, at + 12)
  local wallet = wallets[key]
  if not wallet then
    local value = key > 0 and read_or_replace('GET', KEYS[key])
    wallet = { taken = 0, returned = 0, exists = key > 0, has_changed = false }
    if value and #value == 14 then wallet.taken, wallet.returned = unpack_struct('>I7I7', value) end
    wallets[key] = wallet
  end
  if taken > wallet.taken then wallet.taken = taken end
  if returned > wallet.returned then wallet.returned = returned end
  return wallet, granted
end

local function balance_of(wallet, granted)
  return granted - wallet.taken + wallet.returned
end

local function counted(row)
  return row.used - row.credits - row.overage - row.forgiven
end

-- `row` does not have the amount yet.
local function divide(row, terms, wallet, granted, amount)
  local earlier, had_credits, had_overage, credits, overage = row.earlier, row.credits, row.overage
  local was_included = row.used - had_credits - had_overage
  if amount >= 0 then
    local left = terms.allowance - was_included + row.forgiven
    local rest = left >= amount and 0 or left > 0 and amount - left or amount
    local balance = balance_of(wallet, granted)
    credits = (terms.overdraws or balance >= rest) and rest or balance > 0 and balance or 0
    overage = rest - credits
    if credits > 0 then wallet.taken = min(wallet.taken + credits, MAX_USED) end
    if (rest < amount or credits > 0) and had_overage > earlier[3] or rest < amount and had_credits > earlier[2] then
      row.earlier = { was_included, had_credits, had_overage }
    end
  else
    overage = max(amount, min(earlier[3] - had_overage, 0))
    credits = wallet.exists and max(amount - overage, min(earlier[2] - had_credits, 0)) or 0
    local rest = min(amount - overage - credits + max(was_included - earlier[1], 0), 0)
    if rest < 0 then
      local more_overage = max(rest, -had_overage - overage)
      if wallet.exists then credits = credits + max(rest - more_overage, -had_credits - credits) end
      overage, row.earlier = overage + more_overage, NO_EARLIER
    end
    wallet.returned = min(wallet.returned - credits, MAX_USED)
  end
  if credits ~= 0 then row.credits, wallet.has_changed = min(had_credits + credits, MAX_USED), true end
  if overage ~= 0 then row.overage = min(had_overage + overage, MAX_USED) end
  if terms.resets or row.forgiven ~= 0 then
    local included = max(row.used + amount - row.credits - row.overage, 0)
    row.forgiven = terms.resets and included or min(row.forgiven, included)
  end
end

-- What may still be taken of a row whose wallet has this balance.
local function room_in(row, terms, balance)
  local left, overage = terms.allowance - counted(row), terms.overage - row.overage
  local room = (left > 0 and left or 0) + (balance > 0 and balance or 0) + (overage > 0 and overage or 0)
  return room < MAX_ROOM and room or MAX_ROOM
end

-- Adds an amount to `claims`, and gives what they want of its wallet for other rows.
local function claim(row, row_key, terms, wallet, amount, claims)
  local left, wanted = max(terms.allowance - counted(row), 0), claims[row_key] or 0
  local of_others = (claims[wallet] or 0) - max(wanted - left, 0)
  claims[row_key] = wanted + max(amount, 0)
  claims[wallet] = of_others + max(claims[row_key] - left, 0)
  return max(of_others, 0)
end

local function close_wallets()
  for key, wallet in pairs(wallets) do
    if wallet.has_changed then call('SET', KEYS[key], pack('>I7I7', wallet.taken, wallet.returned)) end
  end
end
