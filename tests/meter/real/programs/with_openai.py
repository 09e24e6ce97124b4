"""Asks questions through the openai SDK. Arguments: [CALLS] [sync|async] [chat|responses]."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from openai import AsyncOpenAI, OpenAI


def chat_request(number):
    messages = [{"role": "user", "content": f"What is {number} squared?"}]
    return {"model": "gpt-4o-mini", "messages": messages, "max_completion_tokens": 50}


def responses_request(number):
    return {"model": "gpt-5-mini", "input": f"What is {number} squared?", "max_output_tokens": 50}


def chat(client, number):
    create = partial(client.chat.completions.create, **chat_request(number))
    if number % 2:
        # Like most programs, it takes for granted that each chunk has a choice.
        return "".join(chunk.choices[0].delta.content or "" for chunk in create(stream=True))
    return create().choices[0].message.content


def respond(client, number):
    if number % 2:
        with client.responses.stream(**responses_request(number)) as events:
            return "".join(e.delta for e in events if e.type == "response.output_text.delta")
    return client.responses.create(**responses_request(number)).output_text


async def chat_async(client, number):
    create = partial(client.chat.completions.create, **chat_request(number))
    if number % 2:
        chunks = await create(stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])
    return (await create()).choices[0].message.content


async def respond_async(client, number):
    if number % 2:
        async with client.responses.stream(**responses_request(number)) as events:
            return "".join(
                [e.delta async for e in events if e.type == "response.output_text.delta"]
            )
    return (await client.responses.create(**responses_request(number))).output_text


def in_threads(numbers, api):
    ask = {"chat": chat, "responses": respond}[api]
    with OpenAI() as client, ThreadPoolExecutor(16) as pool:
        return list(pool.map(partial(ask, client), numbers))


async def in_tasks(numbers, api):
    ask = {"chat": chat_async, "responses": respond_async}[api]
    slots = asyncio.Semaphore(16)

    async def in_turn(number):
        async with slots:
            return await ask(client, number)

    async with AsyncOpenAI() as client:
        return await asyncio.gather(*map(in_turn, numbers))


def main(calls=10_000, mode="sync", api="chat"):
    numbers = range(int(calls))
    return asyncio.run(in_tasks(numbers, api)) if mode == "async" else in_threads(numbers, api)


if __name__ == "__main__":
    print(*main(*sys.argv[1:]), sep="\n")
