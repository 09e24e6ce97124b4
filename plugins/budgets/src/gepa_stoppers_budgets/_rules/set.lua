-- Changes the fields of a stored limit that are given, where false removes one.
for field, value in pairs(request) do
  if value then
    store.set(keys[1], field, value)
  else
    store.unset(keys[1], field)
  end
end
return true
