-- Makes `last_lifetime` the text that SET takes for PX, for a key that must last until `expiry`.
local millis = (expiry + -expiry % 1000 - now + now % 1000) / 1000
if millis ~= last_millis then last_millis, last_lifetime = millis, string.format('%d', millis) end
