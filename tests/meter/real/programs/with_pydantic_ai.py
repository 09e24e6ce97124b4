"""Asks questions through pydantic-ai. Arguments: [CALLS] [chat|responses|anthropic]."""

import asyncio
import sys

from pydantic_ai import Agent

MODELS = {
    "chat": "openai-chat:gpt-4o-mini",
    "responses": "openai-responses:gpt-5-mini",
    "anthropic": "anthropic:claude-sonnet-4-6",
}


async def in_tasks(numbers, model):
    agent = Agent(model, model_settings={"max_tokens": 50})
    slots = asyncio.Semaphore(16)

    async def ask(number):
        question = f"What is {number} squared?"
        async with slots:
            if number % 2:
                async with agent.run_stream(question) as result:
                    return await result.get_output()
            return (await agent.run(question)).output

    async with agent:
        return await asyncio.gather(*map(ask, numbers))


def main(calls=10_000, api="chat"):
    Agent.instrument_all(False)
    return asyncio.run(in_tasks(range(int(calls)), MODELS[api]))


if __name__ == "__main__":
    print(*main(*sys.argv[1:]), sep="\n")
