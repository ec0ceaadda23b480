-- The feed on which nodes post what the others should know. Each topic is a sorted set whose
-- scores are posting times in microseconds, so a node catches up by reading on from its last one.
--
-- KEYS: meta, nodes, change values, then one set for each topic: events, known, changes.
-- ARGV: node id, node description (empty to leave), a new epoch should one be needed, the epoch
--       that the cursors belong to, seconds to keep known marks, one cursor for each topic, then
--       posts as triples of topic number, item and value.
-- Replies {now, epoch, node descriptions, then for each topic {item, time, value, ...}}.
local meta, nodes, values = KEYS[1], KEYS[2], KEYS[3]
local changes, page, node_lifetime = 3, 500, 5e6
local keep_for = {3600e6, ARGV[5] * 1e6}
local keep_most = {100000, 1000000}

local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local function digits(number) return string.format('%d', number) end

-- A new epoch tells the nodes that the server has lost the feed, and that they must post again.
-- A replica that took over may have missed posts too, and its run id is different.
local run = (redis.pcall('INFO', 'server') or '')
run = type(run) == 'string' and run:match('run_id:(%x+)') or ''
if redis.call('HGET', meta, 'run') ~= run then redis.call('HSET', meta, 'run', run, 'epoch', ARGV[3]) end
local epoch = redis.call('HGET', meta, 'epoch')

local function expire_all()
  for i = 1, #KEYS do redis.call('EXPIRE', KEYS[i], 30 * 86400) end
end
expire_all()

-- A change's value is its stamp, a space and its content. The latest stamp wins, and a change that
-- comes without one is new.
local function stamp_of(value) return tonumber(value:match('^%d+')) end
local last = math.max(tonumber(redis.call('HGET', meta, 'last') or 0), now)
for i = 9, #ARGV, 3 do
  local topic, item, value = tonumber(ARGV[i]), ARGV[i + 1], ARGV[i + 2]
  last = last + 1
  local fresh = true
  if topic == changes then
    local before = stamp_of(redis.call('HGET', values, item) or '0')
    if not stamp_of(value) then value = digits(math.max(last, before + 1)) .. value end
    fresh = stamp_of(value) > before
    if fresh then redis.call('HSET', values, item, value) end
  end
  if fresh then redis.call('ZADD', KEYS[3 + topic], digits(last), item) end
end
redis.call('HSET', meta, 'last', digits(last))

if ARGV[2] == '' then
  redis.call('HDEL', nodes, ARGV[1])
else
  redis.call('HSET', nodes, ARGV[1], digits(now) .. ' ' .. ARGV[2])
end
local reply = {now, epoch, {}}
local entries = redis.call('HGETALL', nodes)
for i = 1, #entries, 2 do
  if now - stamp_of(entries[i + 1]) > node_lifetime then
    redis.call('HDEL', nodes, entries[i])
  else
    table.insert(reply[3], entries[i + 1])
  end
end

for topic = 1, changes do
  local key = KEYS[3 + topic]
  if topic ~= changes then
    redis.call('ZREMRANGEBYSCORE', key, '-inf', digits(now - keep_for[topic]))
    redis.call('ZREMRANGEBYRANK', key, 0, -keep_most[topic] - 1)
  end
  local cursor = epoch == ARGV[4] and ARGV[5 + topic] or '0'
  local found = redis.call('ZRANGEBYSCORE', key, '(' .. cursor, '+inf', 'WITHSCORES', 'LIMIT', 0, page)
  local posts = {}
  for i = 1, #found, 2 do
    table.insert(posts, found[i])
    table.insert(posts, tonumber(found[i + 1]))
    table.insert(posts, topic == changes and redis.call('HGET', values, found[i]) or '')
  end
  table.insert(reply, posts)
end
expire_all()
return reply
