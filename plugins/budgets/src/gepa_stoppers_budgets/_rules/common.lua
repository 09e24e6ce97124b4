-- The start of the scripts: a budget's keys, its period, and its reservations.
--
--   budget   Each meter's total, which is what is spent plus what is reserved.
--   details  The period, who spent in it, how much of that is estimated, who holds the reservations,
--            who is waiting for room, which warnings have been sent, and the last run's own terms.
--   last     The details of the period before, with its totals.
--   share    How much of one run's spending has been counted.
--   lease    Lasts while a run keeps in touch.
--
-- `store` is described at Store.run. A run uses only its get, set and expire, and under a period its
-- now and rename, so that a server can deny runs the rest.
local METERS = {'evaluations', 'tokens', 'cost'}
local HOUR, DAY = 3600, 24 * 3600

local budget, details, last = keys[1], keys[2], keys[3]
local stored = request.stored
local has_stored = (stored.evaluations or stored.tokens or stored.cost) ~= nil

local is_given = {}
for _, key in ipairs(keys) do
  is_given[key] = true
end

local function read(hash, field)
  return tonumber(store.get(hash, field) or 0)
end

local function text(number)
  return string.format('%.15g', number)
end

-- Never below zero, which a correction from before a reset would give.
local function add(hash, field, amount)
  if amount ~= 0 then
    store.set(hash, field, text(math.max(0, read(hash, field) + amount)))
  end
end

local function lease_of(id)
  return 'gepa-stoppers:lease:' .. id
end

local function renew(lease, seconds)
  store.set(lease, 'alive', '1')
  store.expire(lease, seconds)
end

-- One that the script was not given has been taken since the keys were chosen, a moment ago.
local function is_alive(lease)
  return not is_given[lease] or store.get(lease, 'alive')
end

-- The starts of the period that `now` is in and of the next, in UTC. A week starts on Monday.
local function bounds(period, now)
  if period == 'hour' then
    return now - now % HOUR, now - now % HOUR + HOUR
  end
  local today = math.floor(now / DAY)
  local first, length = today, 1
  if period == 'week' then
    first, length = today - (today + 3) % 7, 7
  elseif period == 'month' then
    local year, month = 1970, 1
    first, length = 0, 31
    while first + length <= today do
      first, year, month = first + length, year + math.floor(month / 12), month % 12 + 1
      local is_leap = year % 4 == 0 and (year % 100 ~= 0 or year % 400 == 0)
      length = ({31, is_leap and 29 or 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31})[month]
    end
  end
  return first * DAY, (first + length) * DAY
end

local function save(field, entries)
  if next(entries) or store.get(details, field) then
    store.set(details, field, json.encode(entries))
  end
end

local function reserved(holders, meter)
  local sum = 0
  for _, holder in pairs(holders) do
    sum = sum + tonumber(holder.reserved[meter] or 0)
  end
  return sum
end

local function add_estimate(meter, labels, amount)
  add(details, 'estimated ' .. meter, amount)
  add(details, 'estimated ' .. meter .. ' ' .. labels, amount)
end

-- A run that has not renewed its lease is charged what it reserved, less what it last said was spare.
-- If it turns out to be alive, it gets that back. The notes go with the details, so no later period
-- or reset does. There are two, since release 0.1.0 writes the first and keeps no estimates.
local function live_holders()
  local holders = json.decode(store.get(details, 'holders') or '{}')
  for id, holder in pairs(holders) do
    if not is_alive(lease_of(id)) then
      holders[id] = nil
      save('holders', holders)
      for meter, amount in pairs(holder.reserved) do
        local spare = tonumber(holder.spare and holder.spare[meter] or 0)
        local estimate = tonumber(amount) - spare
        add(budget, meter, -spare)
        add(details, meter .. ' ' .. holder.labels, estimate)
        add_estimate(meter, holder.labels, estimate)
        add(details, 'lapsed ' .. id .. meter, estimate)
        add(details, 'lapsed estimate ' .. id .. meter, estimate)
      end
    end
  end
  return holders
end

-- For a budget whose totals have just been removed. Calls in flight count where they end.
local function carry_over(holders)
  save('holders', holders)
  for _, meter in ipairs(METERS) do
    add(budget, meter, reserved(holders, meter))
  end
end

-- With no totals there is nothing to keep, as after a reset by hand, which deletes only those.
local function forget_if_empty()
  for _, meter in ipairs(METERS) do
    if store.get(budget, meter) then
      return
    end
  end
  store.expire(details, 0)
end

-- A run's own `limit` and `period`. The first to spend in a period settles how long that is.
local function recorded_terms()
  return json.decode(store.get(details, 'terms') or request.terms or store.get(last, 'terms') or '{}')
end

-- No run can shorten a stored limit's period, or give it one.
local function current_period()
  if has_stored then
    return stored.period
  end
  return recorded_terms().period
end

-- A clock that is set back does not lead into a period that has ended.
local function current_bounds(period)
  return bounds(period, math.max(store.now(), read(details, 'start')))
end

local function end_period(holders)
  store.rename(details, last)
  for _, meter in ipairs(METERS) do
    add(last, meter, read(budget, meter) - reserved(holders, meter))
  end
  store.expire(budget, 0)
  carry_over(holders)
end

-- Brings the budget up to the present. Gives the runs that hold reservations, and any period.
local function open()
  forget_if_empty()
  local holders, finish = live_holders(), read(details, 'end')
  if current_period() and finish > 0 and store.now() >= finish then
    end_period(holders)
  end
  -- The period may have been changed or removed. What is spent stays spent.
  local period, start = current_period(), 0
  if period then
    start, finish = current_bounds(period)
  else
    finish = 0
  end
  if start ~= read(details, 'start') or finish ~= read(details, 'end') then
    store.set(details, 'start', text(start))
    store.set(details, 'end', text(finish))
  end
  return holders, period
end
