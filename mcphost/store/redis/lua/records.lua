-- record-owners:KIND     each key's owner
-- record-bodies:KIND     each key's body: its expiry, a space, and its other fields as JSON
-- records-of:KIND:OWNER  an owner's keys
-- record-expiry          'KIND KEY' by expiry
-- record-kinds           every kind that has been stored
-- In arguments and replies, an empty body stands for no record.
local EXPIRY, KINDS = PREFIX .. 'record-expiry', PREFIX .. 'record-kinds'
local STEP = 100 -- the most records that one sweep removes, since Redis serves nobody else meanwhile

-- Format 1 keeps holders as a hash of owners with no bodies. Hosts of both formats share it in a rolling upgrade.
local function owners(kind) return PREFIX .. (kind == 'holder' and 'holders' or 'record-owners:' .. kind) end
local function bodies(kind) return PREFIX .. 'record-bodies:' .. kind end
local function owned_by(kind, owner) return PREFIX .. 'records-of:' .. kind .. ':' .. owner end

local function read(kind, key)
  local owner = call('HGET', owners(kind), key)
  local body = owner and (call('HGET', bodies(kind), key) or kind == 'holder' and 'inf {}')
  if body then return owner, body end
  return '', ''
end

local function expiry_of(body) return string.match(body, '^%S+') end

local function set(kind, key, owner, body)
  -- A full Redis checks only a script's first write, so a put must start with an addition.
  if body ~= '' then call('SADD', KINDS, kind) end
  call('SREM', owned_by(kind, call('HGET', owners(kind), key) or ''), key)
  if body == '' then
    call('HDEL', owners(kind), key)
    call('HDEL', bodies(kind), key)
    call('ZREM', EXPIRY, kind .. ' ' .. key)
  else
    call('HSET', owners(kind), key, owner)
    call('HSET', bodies(kind), key, body)
    call('SADD', owned_by(kind, owner), key)
    call('ZADD', EXPIRY, expiry_of(body), kind .. ' ' .. key)
  end
end

local operations = {}

function operations.get(kind, key) return {key, read(kind, key)} end

-- After the kind come more keys than `unpack` can take.
function operations.get_each(kind)
  local found = {}
  for i = 3, #ARGV do found[i - 2] = operations.get(kind, ARGV[i]) end
  return found
end

function operations.keys(kind, owner)
  return owner and call('SMEMBERS', owned_by(kind, owner)) or call('HKEYS', owners(kind))
end

-- After the kind come a key, an owner and a body for each change: more than `unpack` can take.
function operations.write(kind)
  for i = 3, #ARGV, 3 do set(kind, unpack(ARGV, i, i + 2)) end
end

function operations.swap(kind, key, old_owner, old_body, owner, body)
  local found_owner, found_body = read(kind, key)
  if found_owner ~= old_owner or found_body ~= old_body then return false end
  set(kind, key, owner, body)
  return true
end

function operations.restore(kind, key, owner, body)
  local _, found = read(kind, key)
  if found == '' or tonumber(expiry_of(found)) <= now then set(kind, key, owner, body) end
end

-- Returns whether there may be more.
function operations.sweep()
  local expired = call('ZRANGEBYSCORE', EXPIRY, '-inf', now, 'LIMIT', 0, STEP)
  for _, member in ipairs(expired) do
    local kind, key = string.match(member, '^(%S+) (.*)$')
    set(kind, key, '', '')
  end
  return #expired == STEP
end

return operations[ARGV[1]](unpack(ARGV, 2, math.min(#ARGV, 7)))
