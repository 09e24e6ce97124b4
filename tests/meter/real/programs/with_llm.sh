#!/bin/sh
# Holds 16 chats at once in the `llm` command-line tool, every other one streamed.

chat() {
  # Each has a folder of its own, or they would contend for one database.
  seq -f 'What is %g squared?' 1000 |
    LLM_USER_PATH="$PWD/llm-$1" llm chat --model gpt-4o-mini --option max_tokens 50 $2 >/dev/null
}

for number in 1 2 3 4 5 6 7 8; do
  chat "streamed-$number" &
  chat "whole-$number" --no-stream &
done
wait
