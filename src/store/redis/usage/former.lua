-- Reads usage in format 1, which has these keys for each series and hash tag. SERIES stands for
-- `<prefix>w1{<tag>}u1:<16 hex digits>`, and WINDOW for `<from>-<to>-<next to>-<kept until>` in Unix seconds.
--
--   SERIES                   sorted set   each WINDOW, scored by its end; and `longest`
--   SERIES:WINDOW            string       the number of records in the window
--   SERIES:WINDOW:<page>     hash         up to 128 bucket ids, each with its descriptor
--   SERIES:<to>:<bucket id>  string       the record: `<used>:<page>`
--
-- KEYS     the constant key of the hash tag, and SERIES. The others are not declared, as they were not when written.
-- ARGV     nothing for a line with each WINDOW; else a WINDOW, its end and a page
-- Returns  for a page: a line with 1 if a page follows, one with 1 if a record has been evicted, and a line
--          `<bucket id> <used> <descriptor>` for each record

local PAGE_SIZE = 128

local function read(command, ...)
  local reply = redis.pcall(command, ...)
  return not (type(reply) == 'table' and reply.err) and reply
end

local series, window, to, page = KEYS[2], ARGV[1], ARGV[2], ARGV[3]
if not window then return table.concat(read('ZRANGE', series, 0, -1) or {}, '\n') end

local lines, listed, has_lost, cursor = { '', '' }, 0, false, '0'
repeat
  local scan = read('HSCAN', series .. ':' .. window .. ':' .. page, cursor, 'COUNT', 2 * PAGE_SIZE) or { '0', {} }
  cursor, listed = scan[1], listed + #scan[2] / 2
  for index = 1, #scan[2], 2 do
    local id = scan[2][index]
    local used, listed_in = string.match(read('GET', series .. ':' .. to .. ':' .. id) or '', '^(%d+):(%d+)$')
    -- A record that was evicted and made again is listed twice.
    if listed_in == page then lines[#lines + 1] = id .. ' ' .. used .. ' ' .. scan[2][index + 1] end
    has_lost = has_lost or not used
  end
until cursor == '0'

local from_here = math.min(tonumber(read('GET', series .. ':' .. window)) or 0, 2 ^ 32) - page * PAGE_SIZE
lines[1] = (from_here > PAGE_SIZE or listed >= PAGE_SIZE) and '1' or '0'
lines[2] = (has_lost or listed < math.min(from_here, PAGE_SIZE)) and '1' or '0'
return table.concat(lines, '\n')
