-- Says that a node is alive, drops those that have lapsed, and returns the rest. Valkey's clock decides.
-- KEYS: nodes. ARGV: node, its record, its life in ms, channel.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local is_new = redis.call('HSET', KEYS[1], ARGV[1], string.format('%.0f %s', now + ARGV[3], ARGV[2]))
if is_new == 1 then redis.call('PUBLISH', ARGV[4], '"nodes"') end
local all, live = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #all, 2 do
  local until_ms, record = string.match(all[i + 1], '^(%d+) (.*)$')
  if until_ms and tonumber(until_ms) > now then live[#live + 1] = record else redis.call('HDEL', KEYS[1], all[i]) end
end
return {is_new, live}
