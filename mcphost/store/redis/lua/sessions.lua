-- session:ID          a hash, which Redis expires
-- sessions            ids by expiry
-- session-holder      each id's holder, which must outlive the session to be cleaned up
-- sessions-of:HOLDER  ids by last use
-- session-holders     holders by how many they have, and among equals by how long they have been idle
local ALL, HOLDER, HOLDERS = PREFIX .. 'sessions', PREFIX .. 'session-holder', PREFIX .. 'session-holders'
local STEP = 100 -- the most sessions that one call clears away, since Redis serves nobody else meanwhile

local function key_of(id) return PREFIX .. 'session:' .. id end
local function held_by(holder) return PREFIX .. 'sessions-of:' .. holder end

local function rank(holder)
  local count = call('ZCARD', held_by(holder))
  if count == 0 then call('ZREM', HOLDERS, holder) else call('ZADD', HOLDERS, count - now / 1e10, holder) end
end

local function release(id)
  local holder = call('HGET', HOLDER, id)
  if holder then
    call('HDEL', HOLDER, id)
    call('ZREM', held_by(holder), id)
    rank(holder)
  end
end

local function mark_used(id, holder)
  call('ZADD', held_by(holder), now, id)
  rank(holder)
end

local function hold(id, holder)
  release(id)
  call('HSET', HOLDER, id, holder)
  mark_used(id, holder)
end

local function keep_until(id, expires)
  expire_at(key_of(id), expires)
  call('ZADD', ALL, expires, id)
end

local function remove(id)
  call('DEL', key_of(id))
  call('ZREM', ALL, id)
  release(id)
end

local function create(id, expires, holder, fields)
  for name, value in pairs(cjson.decode(fields)) do call('HSET', key_of(id), name, value) end
  hold(id, holder)
  keep_until(id, expires)
end

local operations = {}

function operations.finish(id, channel)
  remove(id)
  call('PUBLISH', channel, cjson.encode({kind = 'session_ended', session = id}))
end

function operations.add(id, holder, fields, idle, most, channel)
  -- A full Redis checks only a script's first write, so that must be an addition.
  call('HSET', key_of(id), 'holder', holder)
  for _, expired in ipairs(call('ZRANGEBYSCORE', ALL, '-inf', now, 'LIMIT', 0, STEP)) do remove(expired) end
  for _ = 1, math.min(STEP, call('ZCARD', ALL) - most + 1) do
    local greediest = call('ZRANGE', HOLDERS, -1, -1)[1]
    local idlest = greediest and call('ZRANGE', held_by(greediest), 0, 0)[1]
    if greediest and not idlest then rank(greediest) end -- Redis evicted part of the index
    operations.finish(idlest or call('ZRANGE', ALL, 0, 0)[1], channel)
  end
  create(id, now + idle, holder, fields)
end

function operations.restore(id, holder, fields, expires)
  if tonumber(expires) > now and call('EXISTS', key_of(id)) == 0 then create(id, expires, holder, fields) end
end

function operations.touch(id, idle)
  local holder = call('HGET', key_of(id), 'holder')
  if holder then
    keep_until(id, now + idle)
    mark_used(id, holder)
  end
end

function operations.bind(id, principal)
  if call('EXISTS', key_of(id)) == 1 and call('HSETNX', key_of(id), 'principal_id', principal) == 1 then
    call('HSET', key_of(id), 'holder', principal)
    hold(id, principal)
  end
  return call('HGET', key_of(id), 'principal_id') == principal
end

-- With no value, remove the field.
function operations.set(id, name, value)
  if not value then
    call('HDEL', key_of(id), name)
  elseif call('EXISTS', key_of(id)) == 1 then
    call('HSET', key_of(id), name, value)
  end
end

function operations.read(id)
  return call('HGETALL', key_of(id))
end

return operations[ARGV[1]](unpack(ARGV, 2))
