-- Takes a topic for this period, or gives it back. The reply is whether it was free.
open()
local field = 'warned ' .. request.topic
local was_free = read(details, field) == 0
store.set(details, field, request.is_taken and '1' or '0')
return was_free
