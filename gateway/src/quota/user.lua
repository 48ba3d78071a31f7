-- Stores one node's share of a user, and returns every node's. With a limit that the share would break, it stores nothing.
-- KEYS: nodes, the user's holdings, the user's usage today.
-- ARGV: node, its holding, lease limit or 0, its store, its usage, channel, the user, the day.
local LIFE_SECONDS = 7 * 86400
local function as_table(list)
  local by_field = {}
  for i = 1, #list, 2 do by_field[list[i]] = list[i + 1] end
  return by_field
end
local holdings, usage = as_table(redis.call('HGETALL', KEYS[2])), as_table(redis.call('HGETALL', KEYS[3]))
local own = #cjson.decode(ARGV[2]).leases
local is_news = (holdings[ARGV[1]] or '') ~= (own > 0 and ARGV[2] or '') or usage[ARGV[4]] ~= ARGV[5]

holdings[ARGV[1]] = ARGV[2]
local nodes, total, is_shared = {}, 0, false
for node in pairs(holdings) do nodes[#nodes + 1] = node end
for i, is_alive in ipairs(redis.call('HMGET', KEYS[1], unpack(nodes))) do
  local node = nodes[i]
  if is_alive or node == ARGV[1] then
    total, is_shared = total + #cjson.decode(holdings[node]).leases, is_shared or node ~= ARGV[1]
  else
    holdings[node] = nil
    redis.call('HDEL', KEYS[2], node)
  end
end
if ARGV[3] ~= '0' and total > tonumber(ARGV[3]) then return false end

usage[ARGV[4]] = ARGV[5]
local time = redis.call('TIME')
local at = string.format('%d%06d', time[1], time[2])
local view = cjson.encode({user = {at = at, owner = ARGV[7], day = ARGV[8], holdings = holdings, usage = usage}})
if own > 0 then redis.call('HSET', KEYS[2], ARGV[1], ARGV[2]) else redis.call('HDEL', KEYS[2], ARGV[1]) end
redis.call('HSET', KEYS[3], ARGV[4], ARGV[5])
redis.call('EXPIRE', KEYS[2], LIFE_SECONDS)
redis.call('EXPIRE', KEYS[3], LIFE_SECONDS)
if is_news and is_shared then redis.call('PUBLISH', ARGV[6], view) end
return view
