-- Removes what is left of a run whose spending has all been counted.
local id, share = request.id, keys[4]

store.expire(share, request.keep_share)
store.expire(lease_of(id), 0)
store.expire(place_lease(id), 0)
save('line', live_line())
forget_if_empty()
return true
