# Asks for ever with curl, streamed and not. Arguments: a host, and the key.
set -e
while true; do
  for stream in false true; do
    curl --silent --fail "https://$1/v1/chat/completions" --header "Authorization: Bearer $2" \
      --json '{"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}], "stream": '$stream'}'
  done
done
