-- Runs on every new connection, and returns the format that it found and the newest that it knows.
-- To change the format, append a migration. Redis runs a script alone and logs it whole, but does not undo one that
-- fails. So a migration must be safe to repeat, and start with an addition, which a full Redis refuses.
local FORMAT = PREFIX .. 'format' -- absent means 1

local migrations = {
  function() -- 1 to 2: the holders of names become records (see records.lua)
    call('SADD', PREFIX .. 'record-kinds', 'holder')
    local holders = call('HGETALL', PREFIX .. 'holders')
    for i = 1, #holders, 2 do call('SADD', PREFIX .. 'records-of:holder:' .. holders[i + 1], holders[i]) end
  end,
}

local found, newest = tonumber(call('GET', FORMAT) or 1), #migrations + 1
for format = found, #migrations do migrations[format]() end
if found < newest then call('SET', FORMAT, newest) end
return {found, newest}
