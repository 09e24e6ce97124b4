"""Asks questions through the google-genai SDK. Arguments: [CALLS] [sync|async].

Its async client sends with aiohttp, when that is installed.
"""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

from google import genai


def request(number):
    question = f"What is {number} squared?"
    return {"model": "gemini-2.5-flash", "contents": question, "config": {"max_output_tokens": 50}}


def in_threads(numbers):
    def ask(number):
        if number % 2:
            chunks = client.models.generate_content_stream(**request(number))
            return "".join(chunk.text or "" for chunk in chunks)
        return client.models.generate_content(**request(number)).text

    with genai.Client() as client, ThreadPoolExecutor(16) as pool:
        return list(pool.map(ask, numbers))


async def in_tasks(numbers):
    slots = asyncio.Semaphore(16)

    async def ask(number):
        async with slots:
            if number % 2:
                chunks = await client.aio.models.generate_content_stream(**request(number))
                return "".join([chunk.text or "" async for chunk in chunks])
            return (await client.aio.models.generate_content(**request(number))).text

    with genai.Client() as client:
        async with client.aio:
            return await asyncio.gather(*map(ask, numbers))


def main(calls=10_000, mode="sync"):
    numbers = range(int(calls))
    return asyncio.run(in_tasks(numbers)) if mode == "async" else in_threads(numbers)


if __name__ == "__main__":
    print(*main(*sys.argv[1:]), sep="\n")
