"""Asks questions through DSPy. Arguments: [CALLS] [sync|async] [a key of MODELS]."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor

# Otherwise litellm, which DSPy may import, fetches a table of prices.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import dspy

MODELS = {
    "chat": ("openai/gpt-4o-mini", "chat"),
    "responses": ("openai/gpt-4o-mini", "responses"),
    "anthropic": ("anthropic/claude-sonnet-4-6", "chat"),
    "gemini": ("gemini/gemini-2.5-flash", "chat"),
}


class Ask(dspy.Module):
    """Calls the model with no adapter, so that a reply needs no particular layout."""

    def __init__(self, api):
        super().__init__()
        model, model_type = MODELS[api]
        self.lm = dspy.LM(model, model_type=model_type, max_tokens=50, cache=False)

    def forward(self, number):
        return prediction(self.lm(f"What is {number} squared?"))

    async def aforward(self, number):
        return prediction(await self.lm.acall(f"What is {number} squared?"))


def prediction(outputs):
    first = outputs[0]
    return dspy.Prediction(answer=first if isinstance(first, str) else first["text"])


def in_threads(numbers, program):
    streamed = dspy.streamify(program, async_streaming=False)

    def ask(number):
        if number % 2:
            # Each stream has its own event loop, and one that queues for a worker never wakes.
            with dspy.context(async_max_workers=16):
                return list(streamed(number=number))[-1].answer
        return program(number=number).answer

    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(ask, numbers))


async def in_tasks(numbers, program):
    streamed = dspy.streamify(program, is_async_program=True)
    slots = asyncio.Semaphore(16)

    async def ask(number):
        async with slots:
            if number % 2:
                return [item async for item in streamed(number=number)][-1].answer
            return (await program.acall(number=number)).answer

    return await asyncio.gather(*map(ask, numbers))


def main(calls=10_000, mode="sync", api="chat"):
    numbers, program = range(int(calls)), Ask(api)
    if mode == "async":
        return asyncio.run(in_tasks(numbers, program))
    return in_threads(numbers, program)


if __name__ == "__main__":
    print(*main(*sys.argv[1:]), sep="\n")
