-- Counts this period from zero again.
local holders = open()
store.delete(budget)
store.delete(details)
carry_over(holders)
return true
