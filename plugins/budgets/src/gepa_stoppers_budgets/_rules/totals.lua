open()
forget_if_empty()
local totals = {}
for index, meter in ipairs(METERS) do
  totals[index] = text(read(budget, meter))
end
return totals
