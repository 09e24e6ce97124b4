-- The start of every script: a budget's keys, its period, and its reservations.
--
-- The budget's hash has each meter's total, which is what is spent plus what is reserved. Its details
-- are the period, who spent it, how much of that is estimated, who holds the reservations, who is
-- waiting for room, and which warnings have been sent.
--
-- Unless a period is stored, a run uses only HGET, HSET and EXPIRE, and no clock.
local request = cjson.decode(ARGV[1])
local METERS = {'evaluations', 'tokens', 'cost'}
local DAY = 24 * 3600

local function key(kind, name)
  return 'gepa-stoppers:' .. kind .. ':' .. name
end

local budget, stored = KEYS[1], key('limit', request.name)
local details, last = key('details', request.name), key('last', request.name)

local function read(hash, field)
  return tonumber(redis.call('HGET', hash, field) or 0)
end

local function text(number)
  return string.format('%.15g', number)
end

-- Never below zero, which a correction from before a reset would give.
local function add(hash, field, amount)
  if amount ~= 0 then
    redis.call('HSET', hash, field, text(math.max(0, read(hash, field) + amount)))
  end
end

-- Runs may not use DEL.
local function remove(hash)
  redis.call('EXPIRE', hash, 0)
end

local function renew(lease, seconds)
  redis.call('HSET', lease, 'alive', 1)
  redis.call('EXPIRE', lease, seconds)
end

-- The starts of the period that `now` is in and of the next, in UTC. A week starts on Monday.
local function bounds(period, now)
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

local function save(holders)
  if next(holders) or redis.call('HGET', details, 'holders') then
    redis.call('HSET', details, 'holders', cjson.encode(holders))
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
  local holders = cjson.decode(redis.call('HGET', details, 'holders') or '{}')
  for id, holder in pairs(holders) do
    if not redis.call('HGET', key('lease', id), 'alive') then
      holders[id] = nil
      save(holders)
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
  save(holders)
  for _, meter in ipairs(METERS) do
    add(budget, meter, reserved(holders, meter))
  end
end

local function begin_period(period)
  local start, finish = bounds(period, tonumber(redis.call('TIME')[1]))
  redis.call('HSET', details, 'start', text(start), 'end', text(finish))
end

-- Brings the budget up to the present. Gives the runs that hold reservations, and any period.
local function open()
  local period = redis.call('HGET', stored, 'period')
  local is_empty = true
  for _, meter in ipairs(METERS) do
    is_empty = is_empty and not redis.call('HGET', budget, meter)
  end
  if is_empty then  -- As after a reset by hand, which deletes only the totals.
    remove(details)
  end
  local holders = live_holders()
  if period then
    -- Checked on every day, or a missing permission would stop all runs on the first of the month.
    if redis.acl_check_cmd and not redis.acl_check_cmd('RENAME', details, last) then
      error({err = 'NOPERM a budget with a period needs the permissions +time +rename'})
    end
    local finish = read(details, 'end')
    if tonumber(redis.call('TIME')[1]) >= finish then
      if finish > 0 then
        redis.call('RENAME', details, last)
        for _, meter in ipairs(METERS) do
          add(last, meter, read(budget, meter) - reserved(holders, meter))
        end
        remove(budget)
        carry_over(holders)
      end
      begin_period(period)
    end
  end
  return holders, period
end
