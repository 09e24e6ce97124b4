"""Asks questions through the anthropic SDK. Arguments: [CALLS] [sync|async]."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

from anthropic import Anthropic, AsyncAnthropic


def request(number):
    messages = [{"role": "user", "content": f"What is {number} squared?"}]
    return {"model": "claude-sonnet-4-6", "messages": messages, "max_tokens": 50}


def in_threads(numbers):
    def ask(number):
        if number % 2:
            with client.messages.stream(**request(number)) as stream:
                return "".join(stream.text_stream)
        return client.messages.create(**request(number)).content[0].text

    with Anthropic() as client, ThreadPoolExecutor(16) as pool:
        return list(pool.map(ask, numbers))


async def in_tasks(numbers):
    slots = asyncio.Semaphore(16)

    async def ask(number):
        async with slots:
            if number % 2:
                async with client.messages.stream(**request(number)) as stream:
                    return "".join([text async for text in stream.text_stream])
            return (await client.messages.create(**request(number))).content[0].text

    async with AsyncAnthropic() as client:
        return await asyncio.gather(*map(ask, numbers))


def main(calls=10_000, mode="sync"):
    numbers = range(int(calls))
    return asyncio.run(in_tasks(numbers)) if mode == "async" else in_threads(numbers)


if __name__ == "__main__":
    print(*main(*sys.argv[1:]), sep="\n")
