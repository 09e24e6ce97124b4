"""Asks questions through litellm. Arguments: [CALLS] [sync|async|batch] [a key of MODELS]."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor

# Otherwise litellm fetches these tables from the internet.
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import litellm

litellm.telemetry = False

MODELS = {
    "openai": "openai/gpt-4o-mini",
    "anthropic": "anthropic/claude-sonnet-4-6",
    "gemini": "gemini/gemini-2.5-flash",
}


def question(number):
    return [{"role": "user", "content": f"What is {number} squared?"}]


def in_threads(numbers, model):
    def ask(number):
        reply = litellm.completion(model, question(number), max_tokens=50, stream=bool(number % 2))
        if number % 2:
            return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
        return reply.choices[0].message.content

    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(ask, numbers))


async def in_tasks(numbers, model):
    slots = asyncio.Semaphore(16)

    async def ask(number):
        async with slots:
            reply = await litellm.acompletion(
                model, question(number), max_tokens=50, stream=bool(number % 2)
            )
            if number % 2:
                return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
            return reply.choices[0].message.content

    return await asyncio.gather(*map(ask, numbers))


def in_batches(numbers, model):
    answers = []
    for start in numbers[::16]:
        batch = [question(number) for number in numbers[start : start + 16]]
        for reply in litellm.batch_completion(model, batch, max_tokens=50, max_workers=16):
            if isinstance(reply, Exception):  # It returns a call's failure in place of its reply.
                raise reply
            answers.append(reply.choices[0].message.content)
    return answers


def main(calls=10_000, mode="sync", provider="openai"):
    numbers, model = range(int(calls)), MODELS[provider]
    if mode == "async":
        return asyncio.run(in_tasks(numbers, model))
    return {"sync": in_threads, "batch": in_batches}[mode](numbers, model)


if __name__ == "__main__":
    print(*main(*sys.argv[1:]), sep="\n")
