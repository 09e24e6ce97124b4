"""Asks questions through LangChain. Arguments: [CALLS] [sync|async] [openai|anthropic]."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import langsmith
from langchain.chat_models import init_chat_model

MODELS = {"openai": "openai:gpt-4o-mini", "anthropic": "anthropic:claude-sonnet-4-6"}


def in_threads(numbers, model):
    def ask(number):
        question = f"What is {number} squared?"
        if number % 2:
            return "".join(chunk.text for chunk in model.stream(question))
        return model.invoke(question).text

    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(ask, numbers))


async def in_tasks(numbers, model):
    slots = asyncio.Semaphore(16)

    async def ask(number):
        question = f"What is {number} squared?"
        async with slots:
            if number % 2:
                return "".join([chunk.text async for chunk in model.astream(question)])
            return (await model.ainvoke(question)).text

    return await asyncio.gather(*map(ask, numbers))


def main(calls=10_000, mode="sync", provider="openai"):
    langsmith.configure(enabled=False)
    numbers = range(int(calls))
    model = init_chat_model(MODELS[provider], max_tokens=50, cache=False)
    return asyncio.run(in_tasks(numbers, model)) if mode == "async" else in_threads(numbers, model)


if __name__ == "__main__":
    print(*main(*sys.argv[1:]), sep="\n")
