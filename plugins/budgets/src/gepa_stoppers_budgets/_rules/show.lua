local _, period = open()
local terms = recorded_terms()
forget_if_empty()
return {
  stored = stored,
  run_limit = terms.limit or {},
  period = period or false,
  bounds = period and {current_bounds(period)} or false,
  totals = store.all(budget),
  details = store.all(details),
  last = store.all(last),
}
