-- Brings a budget up to date with one run's spending, and then grants or refuses its claim.
--
-- A run sends all that it has ever spent, and its share says how much of that is already counted.
-- So a request may be repeated or lost, and the next one still leaves the right totals.
local budget, share = KEYS[1], KEYS[2]
local request = cjson.decode(ARGV[1])
local SHARE_SECONDS = 7 * 24 * 3600

local function read(key, field)
  return tonumber(redis.call('HGET', key, field) or 0)
end

local function text(number)
  return string.format('%.15g', number)
end

-- The run gave up waiting for this request, and a later one has overtaken it.
if request.number < read(share, 'request') then
  return false
end

local fits = true
for _, meter in ipairs(request.meters) do
  -- Not below zero, which the release of a reservation made before a reset would give.
  meter.total = math.max(0, read(budget, meter.name) - read(share, meter.name) + meter.spent)
  -- Ten charges of $0.10 make $1, whichever way they are rounded.
  local slack = meter.name == 'cost' and meter.limit * 1e-9 or 0
  local room = meter.limit - meter.total
  if meter.checked and (room <= slack or meter.claimed > room + slack) then
    fits = false
  end
end

local reply = {fits and 1 or 0}
for _, meter in ipairs(request.meters) do
  local granted = fits and meter.claimed or 0
  local total = text(meter.total + granted)
  redis.call('HSET', budget, meter.name, total)
  redis.call('HSET', share, meter.name, text(meter.spent + granted))
  table.insert(reply, total)
end
redis.call('HSET', share, 'request', request.number)
redis.call('EXPIRE', share, SHARE_SECONDS)
return reply
