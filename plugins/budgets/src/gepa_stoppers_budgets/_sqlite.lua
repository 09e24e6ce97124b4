-- Gives a function that runs a script on rows that have been read, with the `store` that Store.run
-- describes. A row has `fields`, and may have `expires`. Those that it changes are marked `is_changed`.
local source, json = ...
local script = assert(loadstring('local store, json, keys, request = ...\n' .. source, 'rules'))

return function(keys, request, rows, now)
  local store = {}

  local function change(key)
    rows[key].is_changed = true
    return rows[key]
  end

  function store.now() return math.floor(now) end
  function store.all(key) return rows[key].fields end
  function store.get(key, field) return rows[key].fields[field] end
  function store.set(key, field, text) change(key).fields[field] = text end
  function store.unset(key, field) change(key).fields[field] = nil end
  function store.delete(key) rows[key] = {fields = {}, is_changed = true} end

  function store.expire(key, seconds)
    if seconds == 0 then
      store.delete(key)
    else
      change(key).expires = now + seconds
    end
  end

  function store.rename(key, new_key)
    rows[new_key] = change(key)
    store.delete(key)
  end

  return script(store, json, keys, request)
end
