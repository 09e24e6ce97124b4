-- Gives a script what Store.run describes. The script goes in the last line.
local store = {}

function store.get(key, field) return redis.call('HGET', key, field) end
function store.set(key, field, text) redis.call('HSET', key, field, text) end
function store.unset(key, field) redis.call('HDEL', key, field) end
function store.expire(key, seconds) redis.call('EXPIRE', key, seconds) end
function store.delete(key) redis.call('DEL', key) end
function store.rename(key, new_key) redis.call('RENAME', key, new_key) end

function store.all(key)
  local flat, fields = redis.call('HGETALL', key), {}
  for index = 1, #flat, 2 do
    fields[flat[index]] = flat[index + 1]
  end
  return fields
end

-- Only a period needs the clock. RENAME is checked here, or its lack would show when the period ends.
function store.now()
  if redis.acl_check_cmd and not redis.acl_check_cmd('RENAME', KEYS[1], KEYS[1]) then
    error({err = 'NOPERM a budget with a period needs the permissions +time +rename'})
  end
  return tonumber(redis.call('TIME')[1])
end

local json, keys, request = cjson, KEYS, cjson.decode(ARGV[1])
return json.encode((function() $script end)())
