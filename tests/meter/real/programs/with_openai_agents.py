"""Asks questions through OpenAI Agents. Arguments: [CALLS] [responses|chat]."""

import asyncio
import sys

from agents import Agent, ModelSettings, OpenAIProvider, RunConfig, Runner, set_tracing_disabled
from openai import AsyncOpenAI


async def in_tasks(numbers, api):
    agent = Agent("Tutor", model="gpt-4o-mini", model_settings=ModelSettings(max_tokens=50))
    # The default client is shared by the process, and would outlive this event loop.
    client = AsyncOpenAI()
    provider = OpenAIProvider(openai_client=client, use_responses=api == "responses")
    config = RunConfig(model_provider=provider)
    slots = asyncio.Semaphore(16)

    async def ask(number):
        question = f"What is {number} squared?"
        async with slots:
            if number % 2:
                result = Runner.run_streamed(agent, question, run_config=config)
                async for _ in result.stream_events():
                    pass
            else:
                result = await Runner.run(agent, question, run_config=config)
            return result.final_output

    async with client:
        return await asyncio.gather(*map(ask, numbers))


def main(calls=10_000, api="responses"):
    set_tracing_disabled(True)
    return asyncio.run(in_tasks(range(int(calls)), api))


if __name__ == "__main__":
    print(*main(*sys.argv[1:]), sep="\n")
