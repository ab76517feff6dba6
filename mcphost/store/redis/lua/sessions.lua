-- session:ID          a hash, which Redis expires
-- sessions            ids by expiry
-- session-holder      each id's holder, which must outlive the session to be cleaned up
-- sessions-of:HOLDER  ids by last use
-- session-holders     holders by how many they have, and among equals by how long they have been idle
-- subscribers         the ids of sessions that are charged for subscriptions, by expiry
-- subscriber-charges  for each of those, its bytes and who pays; this outlives the session, to be given back
-- subscribed-bytes    the sum for each holder, and under '' for all
local SUBSCRIBERS, CHARGES, BYTES = PREFIX .. 'subscribers', PREFIX .. 'subscriber-charges', PREFIX .. 'subscribed-bytes'
local ALL, HOLDER, HOLDERS = PREFIX .. 'sessions', PREFIX .. 'session-holder', PREFIX .. 'session-holders'
local STEP = 100 -- the most sessions that one call clears away, since Redis serves nobody else meanwhile

local function key_of(id) return PREFIX .. 'session:' .. id end
local function held_by(holder) return PREFIX .. 'sessions-of:' .. holder end

local function rank(holder)
  local count = call('ZCARD', held_by(holder))
  if count == 0 then call('ZREM', HOLDERS, holder) else call('ZADD', HOLDERS, count - now / 1e10, holder) end
end

-- As `weight` in subscription_room.py.
local function weight(uri)
  return 100 + #uri * (string.find(uri, '[\128-\255]') and 4 or 1)
end

local function add_bytes(holder, bytes)
  for _, field in ipairs({holder, ''}) do
    if call('HINCRBY', BYTES, field, bytes) <= 0 then call('HDEL', BYTES, field) end
  end
end

-- Give back what a session is charged, and return how much that was.
local function refund(id)
  local bytes, holder = string.match(call('HGET', CHARGES, id) or '', '^(%d+) (.*)$')
  if bytes then
    add_bytes(holder, -bytes)
    call('HDEL', CHARGES, id)
  end
  call('ZREM', SUBSCRIBERS, id)
  return bytes
end

-- Charge a session's holder for its subscriptions, which have just grown by `change`.
-- A session with no charge yet is counted afresh, since it may come from an import or from format 1.
local function charge(id, change)
  local bytes, holder = refund(id), call('HGET', key_of(id), 'holder')
  if bytes then
    bytes = bytes + change
  else
    bytes = 0
    for _, name in ipairs(call('HKEYS', key_of(id))) do
      if string.sub(name, 1, 4) == 'uri:' then bytes = bytes + weight(string.sub(name, 5)) end
    end
  end
  if holder and bytes > 0 then
    add_bytes(holder, bytes)
    call('HSET', CHARGES, id, bytes .. ' ' .. holder)
    call('ZADD', SUBSCRIBERS, now + math.max(1, call('PTTL', key_of(id))) / 1000, id)
  end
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
  call('ZADD', SUBSCRIBERS, 'XX', expires, id)
end

local function remove(id)
  call('DEL', key_of(id))
  call('ZREM', ALL, id)
  refund(id)
  release(id)
end

local function create(id, expires, holder, fields)
  for name, value in pairs(cjson.decode(fields)) do call('HSET', key_of(id), name, value) end
  hold(id, holder)
  keep_until(id, expires)
  refund(id)
  charge(id, 0)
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
    charge(id, 0)
  end
  return call('HGET', key_of(id), 'principal_id') == principal
end

function operations.set(id, name, value)
  if call('EXISTS', key_of(id)) == 1 then call('HSET', key_of(id), name, value) end
end

-- Returns the reason if there is no room, as `lack_of_room` in subscription_room.py does.
function operations.subscribe(id, uri, caller_bytes, total_bytes, kept_back, small_caller)
  local holder = call('HGET', key_of(id), 'holder')
  if not holder or call('HEXISTS', key_of(id), 'uri:' .. uri) == 1 then return end
  local size, held = weight(uri), call('HMGET', BYTES, holder, '')
  local of_caller, of_all = (held[1] or 0) + size, (held[2] or 0) + size
  if of_caller > tonumber(caller_bytes) then return "caller's subscriptions" end
  if of_all > total_bytes - (of_caller > tonumber(small_caller) and kept_back or 0) then return 'all subscriptions' end
  call('HSET', key_of(id), 'uri:' .. uri, '')
  charge(id, size)
end

function operations.unsubscribe(id, uri)
  if call('HDEL', key_of(id), 'uri:' .. uri) == 1 then charge(id, -weight(uri)) end
end

-- Give back the charges of some expired sessions, and return how many were due.
function operations.reclaim()
  local due = call('ZRANGEBYSCORE', SUBSCRIBERS, '-inf', now, 'LIMIT', 0, STEP)
  for _, id in ipairs(due) do charge(id, 0) end
  return #due
end

function operations.read(id)
  return call('HGETALL', key_of(id))
end

return operations[ARGV[1]](unpack(ARGV, 2))
