-- Brings a budget up to date with one run's spending, and then grants or refuses its claim.
--
-- A run sends all that it has ever spent, and its share says how much of that is already counted.
-- So a request may be repeated or lost, and the next one still leaves the right totals.
local id, share = request.id, keys[4]

-- The run gave up waiting for this request, and a later one has overtaken it.
if request.number < read(share, 'request') then
  return false
end

-- This comes first, since a full server refuses only a script's first write.
store.set(share, 'request', text(request.number))

local holders, period = open()
local line = live_line()
local before = holders[id] or {reserved = {}}
holders[id] = nil

-- A run that asks for another period than the budget's may not spend, and is told so by the reply.
local own_period = json.decode(request.terms).period
local agrees = own_period == period or (has_stored and not own_period)
if agrees then
  store.set(details, 'terms', request.terms)
end

local function take_note(note)
  local amount = read(details, note)
  add(details, note, -amount)
  return amount
end

-- Counts what is new in this run's spending, and takes back any charge for its having lapsed.
local function count(meter, own)
  local news = own.spent - read(share, meter) - take_note('lapsed ' .. id .. meter)
  add(budget, meter, news + own.reserved - tonumber(before.reserved[meter] or 0))
  add(details, meter .. ' ' .. request.labels, news)
  store.set(share, meter, text(own.spent))

  local estimated = tonumber(text(own.estimated)) - read(share, 'estimated ' .. meter)
  add(share, 'estimated ' .. meter, estimated)
  add_estimate(meter, request.labels, estimated - take_note('lapsed estimate ' .. id .. meter))
end

local counted, limits = {}, {}
for _, meter in ipairs(METERS) do
  local own = request.meters[meter]
  local team_limit = stored[meter] and tonumber(stored[meter]) or math.huge
  local limit = math.min(own.limit or math.huge, team_limit)
  limits[meter] = limit < math.huge and limit or nil
  if has_stored or own.limit then
    counted[meter] = own
    count(meter, own)
  end
end

-- Ten charges of $0.10 make $1, whichever way they are rounded.
local function slack_of(meter)
  return meter == 'cost' and limits.cost * 1e-9 or 0
end

-- A run that is waiting for room cannot end its own reservations, so nobody waits for those.
local ending, is_anyone_passing, calls = {}, false, {}
for _, place in ipairs(line) do
  calls[place.id] = place.id ~= id and place.calls or nil
end
for other, holder in pairs(holders) do
  ending[other] = not holder.waiting and holder or nil
  is_anyone_passing = is_anyone_passing or holder.passed
  calls[other] = holder.calls or 0
end
local calls_elsewhere = 0
for _, number in pairs(calls) do  -- Other work that holds or wants room is a caller too.
  calls_elsewhere = calls_elsewhere + math.max(1, number)
end

-- Those in line may be waiting for this run's reservations, which cannot end until its claim is met.
local holds_room = request.meters.tokens.reserved + request.meters.cost.reserved > 0
local goes_first = request.is_waiting and holds_room
-- A holder may also be waiting for this run in a way that the store cannot see. So at a standstill a run
-- may pass a first that does not fit. Only one at a time, or slow calls could keep that out for ever.
local passes = false
if request.is_stalled and not is_anyone_passing and position(line, id) > 1 then
  for meter, limit in pairs(limits) do
    local wanted = tonumber(line[1].wants[meter] or 0)
    passes = passes or wanted > limit - read(budget, meter) + slack_of(meter)
  end
end
-- A call that was sized as if it were alone is sized again before it takes most of the room.
local is_misinformed = request.seems_alone and calls_elsewhere > 0

-- A limit that the store has lost must not read as no limit.
local fits = request.is_claim and agrees and (has_stored or not request.expects_stored)
local may_fit, is_worth_a_place, wants, balances = true, request.is_claim and agrees, {}, {}
for meter, limit in pairs(limits) do
  local own, total = request.meters[meter], read(budget, meter)
  local all_reserved = reserved(holders, meter) + own.reserved
  local spent = math.max(0, total - all_reserved)
  local room, to_come = limit - total, reserved(ending, meter)
  local slack = slack_of(meter)
  local function fits_in(amount)
    return limit - spent > slack and (own.claimed == 0 or own.claimed <= amount + slack)
  end
  if own.checked then
    local free = room
    if meter ~= 'evaluations' and own.claimed > 0 then
      wants[meter] = text(own.claimed)
      free = room - ((goes_first or passes) and 0 or wanted_ahead(line, id, meter))
      free = is_misinformed and free / 2 or free
    end
    fits = fits and fits_in(free)
    may_fit = may_fit and fits_in(room + to_come)
    is_worth_a_place = is_worth_a_place and fits_in(limit - spent)
  end
  balances[meter] = {
    limit = text(limit),
    spent = text(spent),
    estimated = text(math.min(spent, read(details, 'estimated ' .. meter))),
    reserved = text(all_reserved),
    room = text(room + to_come),
  }
end

-- A claim that can never fit leaves the line as it is, since its call may ask again for less.
if fits and next(wants) then
  leave_line(line, id)
elseif is_worth_a_place and next(wants) then
  keep_place(line, {id = id, wants = wants, calls = request.calls}, goes_first)
end
save('line', line)

local holder = {reserved = {}, spare = {}, labels = request.labels, calls = request.calls}
holder.passed = before.passed or (fits and passes) or nil
if request.is_claim then
  holder.waiting = request.is_waiting and not fits and may_fit
else
  holder.waiting = before.waiting and position(line, id) <= #line
end
for meter, own in pairs(counted) do
  local granted = fits and own.claimed or 0
  add(budget, meter, granted)
  if meter == 'evaluations' then  -- These are spent as they are granted.
    add(details, meter .. ' ' .. request.labels, granted)
    add(share, meter, granted)
  elseif own.reserved + granted > 0 then
    holder.reserved[meter], holder.spare[meter] = text(own.reserved + granted), text(own.spare)
    holders[id] = holder
  end
end
save('holders', holders)
if holders[id] then
  renew(lease_of(id), request.lease)
end
store.expire(share, request.keep_share)
forget_if_empty()

local elsewhere = {calls = calls_elsewhere}
for _, meter in ipairs({'tokens', 'cost'}) do
  elsewhere[meter] = text(reserved(ending, meter) + wanted_ahead(line, id, meter))
end
return {
  fits = fits,
  may_fit = may_fit,
  meters = balances,
  elsewhere = elsewhere,
  has_stored = has_stored,
  period = period or false,
  agrees = agrees,
}
