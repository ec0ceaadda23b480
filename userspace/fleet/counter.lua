-- One fleet counter. Times are microseconds on this server's clock. The state is written with its
-- expiry in a single SET, so no key can be left without one. Changing its layout needs a new key
-- prefix.
--
-- take    grants `cost` or nothing, and up to `extra` more as a lease that lasts `lease`
-- peek    answers as take would, and changes nothing
-- add     counts `cost` whatever the limit: it was admitted while this server was out of reach
-- refund  gives back `cost` of the grant that returned `mark`
--
-- KEYS: the counter; and if clients choose a value in its key, a list of such counters by the time
--       at which they end. ARGV[12] is the most that the list may hold.
-- Replies {granted, remaining before the grant, retry after, reset, delay, mark, lease time}.
-- A refund's `granted` is 1 if a request had been refused, which nodes should now ask for again.
-- Unless ARGV[13] is 0, no new counter is made once the database has that many keys: the reply is {0}.
local action, kind = ARGV[1], ARGV[2]
local permits, window, cost = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local free_excess, extra, lease = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local sharers, mark = tonumber(ARGV[9]), tonumber(ARGV[10])

local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local stored = redis.call('GET', KEYS[1])
local max_keys = tonumber(ARGV[13])
if not stored and not KEYS[2] and max_keys > 0 and redis.call('DBSIZE') >= max_keys then return {0} end
local state = stored and cmsgpack.unpack(stored) or {window = window, due = {}, count = {}, ends = 0}
local due, count = state.due, state.count

-- A quota's window only tells its periods apart. The node knows the calendar, and says how long the
-- present one has to run.
local function window_end()
  return now + (kind == 'quota' and tonumber(ARGV[11]) or window)
end

-- A reload may have changed the window or the rate.
if state.window ~= window then
  for i = 1, #due do
    due[i] = kind == 'quota' and window_end() or due[i] + window - state.window
  end
  state.ends = now + (state.ends - now) * window / state.window
  state.window = window
end

-- The windowed kinds keep count[i] permits that come back at due[i], soonest first. A fixed window
-- is the case of one entry. A leaky bucket keeps only the time at which it is empty.
while due[1] and due[1] <= now do
  table.remove(due, 1)
  table.remove(count, 1)
end
local spent = 0
for i = 1, #count do spent = spent + count[i] end
if kind == 'leaky' then spent = math.max(state.ends - now, 0) / window end

local function bucket(time)
  return kind == 'sliding' and math.floor(time / (window / 120)) or time
end

local function time_until_free(wanted)
  local owed = spent + wanted - permits
  if kind == 'leaky' then return owed * window end
  for i = 1, #due do
    owed = owed - count[i]
    if owed <= 0 then return due[i] - now end
  end
  return kind == 'sliding' and window or window_end() - now
end

local list = KEYS[2]

-- Only for comparing the counters of one rule.
local function load_of(key)
  local packed = redis.call('GET', key)
  if not packed then return 0 end
  local other, load = cmsgpack.unpack(packed), 0
  if kind == 'leaky' then return other.ends end
  for _, amount in ipairs(other.count) do load = load + amount end
  return load
end

-- Anyone can invent values, so a new one replaces whichever of a few others has spent least. Two may
-- go, so that a list shrinks after its bound has been lowered.
local function make_room()
  local sample = 8
  redis.call('ZREMRANGEBYSCORE', list, '-inf', string.format('%d', now))
  for _ = 1, 2 do
    local size = redis.call('ZCARD', list)
    if size < tonumber(ARGV[12]) then return end
    local from, lightest, least = now % (size - sample + 1), nil, math.huge
    for _, key in ipairs(redis.call('ZRANGE', list, from, from + sample - 1)) do
      local load = load_of(key)
      if load < least then lightest, least = key, load end
    end
    redis.call('DEL', lightest)
    redis.call('ZREM', list, lightest)
  end
end

local function save()
  local ends = kind == 'leaky' and state.ends or due[#due] or now
  if ends <= now then
    if list then redis.call('ZREM', list, KEYS[1]) end
    return redis.call('DEL', KEYS[1])
  end
  local lasts = string.format('%d', math.ceil((ends - now) / 1000))
  redis.call('SET', KEYS[1], cmsgpack.pack(state), 'PX', lasts)
  if not list then return end
  if not stored then make_room() end
  redis.call('ZADD', list, string.format('%d', ends), KEYS[1])
  if redis.call('PTTL', list) < tonumber(lasts) then redis.call('PEXPIRE', list, lasts) end
end

local function charge(amount)
  if kind == 'leaky' then
    state.ends = math.max(state.ends, now) + amount * window
    return state.ends
  end
  -- A leased permit may be used as late as the end of its lease.
  local back = kind == 'sliding' and now + lease + window or due[1] or window_end()
  if kind ~= 'sliding' then lease = math.min(lease, back - now) end
  local at = #due
  while at > 0 and bucket(due[at]) > bucket(back) do at = at - 1 end
  if at > 0 and bucket(due[at]) == bucket(back) then
    due[at], count[at] = math.max(due[at], back), count[at] + amount
  else
    table.insert(due, at + 1, back)
    table.insert(count, at + 1, amount)
  end
  return bucket(back)
end

if action == 'refund' then
  if kind == 'leaky' and mark > now then state.ends = state.ends - cost * window end
  for i = #due, 1, -1 do
    if bucket(due[i]) == mark then
      count[i] = count[i] - cost
      if count[i] <= 0 then
        table.remove(due, i)
        table.remove(count, i)
      end
    end
  end
  local refused = state.refused
  state.refused = nil
  save()
  return {refused and 1 or 0, 0, 0, 0, 0, 0, 0}
end

-- The allowance keeps a rounding error in a leaky level from costing a permit.
local remaining = math.max(math.floor(permits - spent + 1e-6), 0)
local reset = math.ceil(time_until_free(remaining + 1))
if cost > remaining and action ~= 'add' then
  if action == 'take' and stored and not state.refused then
    state.refused = true
    save()
  end
  return {0, remaining, math.ceil(time_until_free(cost)), reset, 0, 0, 0}
end

local delay = kind == 'leaky' and math.max(spent + cost - 1 - free_excess, 0) * window or 0
-- Leases shrink to nothing as the limit comes near.
extra = math.max(math.min(extra, math.floor((remaining - cost) / (2 * sharers))), 0)
if extra == 0 then lease = 0 end
if action ~= 'peek' then
  mark = charge(cost + extra)
  save()
end
return {cost + extra, remaining, 0, reset, delay, mark, lease}
