-- credential:ID        its record and when it was revoked, in one key so that Redis cannot evict only the latter
-- credentials          a list of every id
-- credential-labels:N  for searching: a line with the kind, id and name of each in that list, 5000 to a key
-- credentials-labelled how many have their line
-- live-credentials     the ids of those not revoked, by expiry
-- secret:DIGEST        its record, owner and expiry; Redis expires it
-- secrets:KIND:ID      a credential's digests, oldest first
-- revocations          a stream that hosts follow, with an index by subject and one by when to forget
local ALL, LIVE, MARK = PREFIX .. 'credentials', PREFIX .. 'live-credentials', PREFIX .. 'revocation-mark'
local LOG, LOGGED, FORGET = PREFIX .. 'revocations', PREFIX .. 'revocation-entries', PREFIX .. 'revocation-expiry'
local SEALING_KEY = PREFIX .. 'sealing-key'
local SECRET_KINDS = {'token', 'client_secret', 'access_token'}

local function credential_key(id) return PREFIX .. 'credential:' .. id end
local function secret_key(digest) return PREFIX .. 'secret:' .. digest end
local function secrets_key(kind, id) return PREFIX .. 'secrets:' .. kind .. ':' .. id end

local function change_mark()
  call('SET', MARK, redis.sha1hex((call('GET', MARK) or '') .. clock[1] .. clock[2]))
end

-- The `at` and `forget` of the subject's revocation, if it has one.
local function logged(kind, subject)
  local id = call('HGET', LOGGED, kind .. ':' .. subject)
  local entry = id and call('XRANGE', LOG, id, id)[1]
  if entry then return entry[2][6], entry[2][8] end
end

-- The newest entry stays, because hosts take its absence as a sign that Redis has lost data.
local function sweep_log()
  local newest = call('XREVRANGE', LOG, '+', '-', 'COUNT', 1)[1]
  for _, member in ipairs(call('ZRANGEBYSCORE', FORGET, '-inf', now, 'LIMIT', 0, 100)) do
    local id, name = string.match(member, '^(%S+) (.*)$')
    if not newest or id ~= newest[1] then
      call('XDEL', LOG, id)
      call('ZREM', FORGET, member)
      if call('HGET', LOGGED, name) == id then call('HDEL', LOGGED, name) end
    end
  end
end

local function log(kind, subject, at, forget)
  local earlier_at, earlier_forget = logged(kind, subject)
  if earlier_at then
    if tonumber(earlier_at) <= tonumber(at) then return {kind, subject, earlier_at, earlier_forget} end
    if tonumber(earlier_forget) > tonumber(forget) then forget = earlier_forget end
  end
  sweep_log()
  local name = kind .. ':' .. subject
  local id = call('XADD', LOG, '*', 'kind', kind, 'subject', subject, 'at', at, 'forget', forget)
  call('HSET', LOGGED, name, id)
  if forget ~= 'inf' then call('ZADD', FORGET, forget, id .. ' ' .. name) end
  return {kind, subject, at, forget}
end

local function end_credential(id, at)
  if call('EXISTS', credential_key(id)) == 1 then call('HSETNX', credential_key(id), 'revoked', at) end
  call('ZREM', LIVE, id)
  for _, kind in ipairs(SECRET_KINDS) do
    for _, digest in ipairs(call('ZRANGE', secrets_key(kind, id), 0, -1)) do call('DEL', secret_key(digest)) end
    call('DEL', secrets_key(kind, id))
  end
end

local function end_secret(digest, at)
  local expires, kind, id = unpack(call('HMGET', secret_key(digest), 'expires', 'kind', 'credential'))
  if expires and tonumber(at) < tonumber(expires) then
    call('HSET', secret_key(digest), 'expires', at)
    expire_at(secret_key(digest), at)
    if tonumber(at) <= now then call('ZREM', secrets_key(kind, id), digest) end
  end
end

local operations = {}

-- Labels the next few that lack it, since older hosts add none. Returns how many have a label, and how many there are.
function operations.label()
  local counter = PREFIX .. 'credentials-labelled'
  local done = tonumber(call('GET', counter) or 0)
  for _, id in ipairs(call('LRANGE', ALL, done, done + 499)) do
    local record = cjson.decode(call('HGET', credential_key(id), 'record') or '{"kind": "", "name": ""}')
    local line = record.kind .. '\t' .. string.gsub(id, '%c', ' ') .. '\t' .. string.gsub(record.name, '%c', ' ')
    call('APPEND', PREFIX .. 'credential-labels:' .. math.floor(done / 5000), line .. '\n')
    done = call('INCR', counter)
  end
  return {done, call('LLEN', ALL)}
end

-- The operations that revoke return a list of the revocations now in force.
function operations.apply(kind, subject, at, forget)
  -- This deletes nothing. A full Redis checks only a script's first write, and allows a deletion.
  call('HDEL', LOGGED, '')
  if kind == 'credential' then end_credential(subject, at) else end_secret(subject, at) end
  change_mark()
  return {log(kind, subject, at, forget)}
end

function operations.revoke_credential(id, at)
  return call('EXISTS', credential_key(id)) == 1 and operations.apply('credential', id, at, 'inf') or {}
end

function operations.remove_secret(digest, at)
  local expires = call('HGET', secret_key(digest), 'expires')
  return expires and operations.apply('secret', digest, at, expires) or {}
end

-- The operations that add return nothing, or the reason for a refusal.
function operations.add_secret(digest, kind, id, expires, record)
  local owner, revoked = unpack(call('HMGET', credential_key(id), 'record', 'revoked'))
  if not owner or revoked then return 'no owner' end
  if call('EXISTS', secret_key(digest)) == 1 then return 'secret exists' end
  local newest = call('ZRANGE', secrets_key(kind, id), -1, -1, 'WITHSCORES')[2] or 0
  call('ZADD', secrets_key(kind, id), newest + 1, digest)
  call('HSET', secret_key(digest), 'record', record, 'expires', expires, 'kind', kind, 'credential', id)
  expire_at(secret_key(digest), expires)
  local ended = logged('secret', digest)
  if ended then end_secret(digest, ended) end
end

function operations.restore_credential(id, expires, record)
  if call('HSETNX', credential_key(id), 'record', record) == 0 then return 'credential exists' end
  call('RPUSH', ALL, id)
  operations.label()
  call('ZADD', LIVE, expires, id)
  local revoked = logged('credential', id)
  if revoked then end_credential(id, revoked) end
end

function operations.add_credential(id, expires, record, digest, ...)
  if call('EXISTS', secret_key(digest)) == 1 then return 'secret exists' end
  return operations.restore_credential(id, expires, record) or operations.add_secret(digest, ...)
end

function operations.add_access_token(keep, digest, kind, id, ...)
  local refusal = operations.add_secret(digest, kind, id, ...)
  if refusal then return refusal end
  for _, old in ipairs(call('ZREVRANGE', secrets_key(kind, id), keep, -1)) do
    call('ZREM', secrets_key(kind, id), old)
    if call('DEL', secret_key(old)) == 1 then change_mark() end
  end
end

function operations.rotate_secret(others_expire, digest, kind, id, ...)
  local others, revocations = call('ZRANGE', secrets_key(kind, id), 0, -1), {}
  local refusal = operations.add_secret(digest, kind, id, ...)
  if refusal then return refusal end
  for _, other in ipairs(others) do
    local revocation = operations.remove_secret(other, others_expire)[1]
    if revocation then table.insert(revocations, revocation) else call('ZREM', secrets_key(kind, id), other) end
  end
  return revocations
end

function operations.credential(id)
  return call('HMGET', credential_key(id), 'record', 'revoked')
end

function operations.credential_at(position)
  return operations.credential(call('LINDEX', ALL, position) or '')
end

function operations.find_secret(digest)
  local record, expires, id = unpack(call('HMGET', secret_key(digest), 'record', 'expires', 'credential'))
  return record and {{record, expires}, operations.credential(id)}
end

function operations.secrets(id)
  local found = {}
  for _, kind in ipairs(SECRET_KINDS) do
    for _, digest in ipairs(call('ZRANGE', secrets_key(kind, id), 0, -1)) do
      local secret = call('HMGET', secret_key(digest), 'record', 'expires')
      if secret[1] then table.insert(found, secret) end
    end
  end
  return found
end

function operations.sealing_key(offer)
  if offer ~= '' and call('EXISTS', SEALING_KEY) == 0 then call('SET', SEALING_KEY, offer) end
  return call('GET', SEALING_KEY)
end

function operations.mark()
  if call('EXISTS', MARK) == 0 then change_mark() end
  return call('GET', MARK)
end

return operations[ARGV[1]](unpack(ARGV, 2))
