-- The audit trail.
--   audit-blocks     hash: a block's id -> its header
--   audit-part:N     hash: a block's id -> its part N, so that one command reads that part of many blocks
--   audit-marks      hash: a writer -> its mark
--   audit-sequences  hash: a writer -> the number of its last write
local BLOCKS, PART = PREFIX .. 'audit-blocks', PREFIX .. 'audit-part:'
local MARKS, SEQUENCES = PREFIX .. 'audit-marks', PREFIX .. 'audit-sequences'

-- From ARGV[at] on, each block is its id, its header, its count of parts, and each part's number and data.
local function insert(at)
  while at <= #ARGV do
    local id, count = ARGV[at], tonumber(ARGV[at + 2])
    call('HSET', BLOCKS, id, ARGV[at + 1])
    for i = at + 3, at + 2 + 2 * count, 2 do call('HSET', PART .. ARGV[i], id, ARGV[i + 1]) end
    at = at + 3 + 2 * count
  end
end

if ARGV[1] == 'append' then
  local before = tonumber(call('HGET', SEQUENCES, ARGV[2]) or 0)
  if before < tonumber(ARGV[3]) then
    call('HSET', SEQUENCES, ARGV[2], ARGV[3]) -- A full Redis refuses a script only at its first write.
    call('HSET', MARKS, ARGV[2], ARGV[4])
    insert(5)
  end
  return before
elseif ARGV[1] == 'replace' then
  local part_numbers, last = tonumber(ARGV[2]), 3 + tonumber(ARGV[3])
  for i = 4, last do
    if call('HEXISTS', BLOCKS, ARGV[i]) == 0 then return 0 end
  end
  if last > 3 then
    call('HDEL', BLOCKS, unpack(ARGV, 4, last))
    for number = 0, part_numbers - 1 do call('HDEL', PART .. number, unpack(ARGV, 4, last)) end
  end
  insert(last + 1)
  return 1
elseif ARGV[1] == 'remove_writer' then
  call('HDEL', SEQUENCES, ARGV[2])
  return call('HDEL', MARKS, ARGV[2])
end
