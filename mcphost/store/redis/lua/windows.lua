-- Arguments: the window's length, the exact entries, the tick (see records.py), then a key and a limit per window.
-- A window is a list of entries: when its hits leave, and the serial numbers of the first and last of them.
local length, exact_entries, tick = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

local function read(entry)
  return struct.unpack('<ddd', entry)
end

-- How many hits the window holds, and its newest two entries.
local function look(key)
  local oldest = call('LINDEX', key, '0')
  while oldest and read(oldest) <= now do
    call('LPOP', key)
    oldest = call('LINDEX', key, '0')
  end
  if not oldest then return 0, {} end
  local newest = call('LRANGE', key, '-2', '-1')
  local _, first = read(oldest)
  local _, _, last = read(newest[#newest])
  return last - first + 1, newest, last
end

local wait, windows = 0, {}
for i = 4, #ARGV, 2 do
  local key, limit = PREFIX .. 'window:' .. ARGV[i], tonumber(ARGV[i + 1])
  local total, newest, serial = look(key)
  if total >= limit then
    for _, entry in ipairs(call('LRANGE', key, 0, total - limit)) do
      local leaves, _, last = read(entry)
      wait = math.max(wait, leaves - now)
      if serial - last < limit then break end
    end
  end
  windows[#windows + 1] = {key, total, newest, serial or 0}
end
if wait > 0 then return math.ceil(wait * 1e6) end

local leaves = now + length
for _, window in ipairs(windows) do
  local key, total, newest, serial = unpack(window)
  if total > exact_entries and leaves - read(newest[1]) < tick and #newest == 2 then
    local _, first = read(newest[2])
    call('LSET', key, '-1', struct.pack('<ddd', leaves, first, serial + 1))
  else
    call('RPUSH', key, struct.pack('<ddd', leaves, serial + 1, serial + 1))
    call('EXPIRE', key, length + 1)
  end
end
return 0
