-- The action `lua.weir ADDRESS:PORT PATH TIMEOUT`, which asks Weir about the request. The timeout is in seconds.
-- It sets txn.weir_status, txn.weir_body, and one variable for each header of the answer, such as
-- txn.weir_retry_after. If Weir does not answer, it sets nothing.

-- These describe the client's own connection and body, and are not passed on.
local own = {
  connection = true, ["content-length"] = true, ["transfer-encoding"] = true, expect = true, ["x-forwarded-for"] = true,
}

local function check(txn, path)
  local lines = { "GET " .. path .. " HTTP/1.1", "connection: close" }
  for name, values in pairs(txn.http:req_get_headers()) do
    for index = 0, own[name] and -1 or #values do
      table.insert(lines, name .. ": " .. values[index])
    end
  end
  -- These come last, and so stand over any that the client sent.
  table.insert(lines, "x-forwarded-method: " .. txn.sf:method())
  table.insert(lines, "x-forwarded-host: " .. txn.sf:req_fhdr("host"))
  table.insert(lines, "x-forwarded-uri: " .. txn.sf:url())
  table.insert(lines, "x-forwarded-for: " .. txn.sf:src())
  return table.concat(lines, "\r\n") .. "\r\n\r\n"
end

core.register_action("weir", { "http-req" }, function(txn, address, path, timeout)
  local request = check(txn, path)
  local socket = core.tcp()
  socket:settimeout(tonumber(timeout:match("[%d.]+")))
  local answer = socket:connect(address) and socket:send(request) and socket:receive("*a")
  socket:close()
  local status, headers, body = (answer or ""):match("^HTTP/1%.1 (%d+)(.-\r\n)\r\n(.*)")
  if not status then
    return txn:Warning("Weir did not answer at " .. address)
  end
  txn:set_var("txn.weir_status", tonumber(status))
  txn:set_var("txn.weir_body", body)
  for name, value in headers:gmatch("\n([%w-]+): ([^\r]*)") do
    txn:set_var("txn.weir_" .. name:lower():gsub("-", "_"), value, true)
  end
end, 3)
