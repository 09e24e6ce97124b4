-- The runs that are waiting for room, in order of arrival. Each has one place, for its oldest claim.
--
-- A place sets aside what its claim wants, so a later claim is granted only if there is room for both.
-- It lasts while its run keeps asking, so nobody waits long for a run that has died or given up.
local PLACE_SECONDS = 2

local function place_lease(id)
  return lease_of(id .. ':line')
end

local function live_line()
  local line = {}
  for _, place in ipairs(json.decode(store.get(details, 'line') or '{}')) do
    if is_alive(place_lease(place.id)) then
      table.insert(line, place)
    end
  end
  return line
end

-- A run that has no place would join at the end.
local function position(line, id)
  for index, place in ipairs(line) do
    if place.id == id then
      return index
    end
  end
  return #line + 1
end

local function wanted_ahead(line, id, meter)
  local sum = 0
  for index = 1, position(line, id) - 1 do
    sum = sum + tonumber(line[index].wants[meter] or 0)
  end
  return sum
end

local function leave_line(line, id)
  table.remove(line, position(line, id))
end

local function keep_place(line, place, goes_first)
  local index = goes_first and 1 or position(line, place.id)
  leave_line(line, place.id)
  table.insert(line, index, place)
  renew(place_lease(place.id), PLACE_SECONDS)
end
