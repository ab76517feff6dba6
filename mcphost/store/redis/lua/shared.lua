-- The start of every script. Scripts find their own keys, so they need one Redis, not a cluster.
local call = redis.call
local PREFIX = 'mcphost:'
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6

-- Times are seconds since the epoch, and 'inf' is never.
local function expire_at(key, time)
  if tonumber(time) < 1e12 then
    call('PEXPIREAT', key, string.format('%.0f', math.ceil(time * 1000)))
  end
end

