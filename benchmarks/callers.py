"""Programs that call a model. Arguments: a function's name, and its arguments as JSON."""

import asyncio
import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import aiohttp
from openai import AsyncOpenAI, OpenAI, OpenAIError

from .guards import guarded
from .measuring import peak_megabytes
from .questions import ANSWER, AT_ONCE, PLENTY, ask, ask_async, question

_CALLS_IN_A_TURN = 10


def spend(guard: str, dollars: float, most_calls: int) -> None:
    """Each of 16 tasks asks until it is stopped. The peers would lose sight of plain threads."""
    numbers = iter(range(most_calls))

    async def work(client: AsyncOpenAI, refusals: tuple[type[Exception], ...]) -> None:
        with suppress(*refusals):
            for number in numbers:
                await ask_async(client, number)

    async def main(refusals: tuple[type[Exception], ...]) -> None:
        async with AsyncOpenAI() as client:
            await asyncio.gather(*(work(client, refusals) for _ in range(AT_ONCE)))

    with guarded(guard, dollars) as refusals:
        asyncio.run(main(refusals))


def time_calls(guard: str, style: str, turns: int, url: str, key: str) -> list[float]:
    """Median seconds for a call straight to `url`, and for a guarded one. They take turns."""
    numbers, loop = itertools.count(), asyncio.new_event_loop()
    make = AsyncOpenAI if style == "async" else OpenAI
    clients = make(base_url=url, api_key=key), make()
    seconds: tuple[list[float], list[float]] = [], []

    async def take_turn(client: object, times: list[float]) -> None:
        for number in itertools.islice(numbers, _CALLS_IN_A_TURN):
            started = time.perf_counter()
            if style == "async":
                answer = await ask_async(client, number)
            else:
                answer = ask(client, number, stream=style == "streamed")
            times.append(time.perf_counter() - started)
            assert answer == ANSWER

    def run(turn: object) -> None:
        if style == "async":
            loop.run_until_complete(turn)
        else:  # A blocking program has no event loop, and this turn never waits for one.
            next(turn.__await__(), None)

    for _ in range(turns):
        run(take_turn(clients[0], seconds[0]))
        with guarded(guard, PLENTY):
            run(take_turn(clients[1], seconds[1]))
    return [statistics.median(each) for each in seconds]


def open_streams(count: int) -> tuple[int, float]:
    """How many arrived whole, and exec's peak memory."""

    async def is_whole(client: AsyncOpenAI, number: int) -> bool:
        with suppress(OpenAIError):
            return await ask_async(client, number, stream=True) == ANSWER
        return False

    async def main() -> int:
        async with AsyncOpenAI(timeout=60, max_retries=0) as client:
            return sum(await asyncio.gather(*(is_whole(client, n) for n in range(count))))

    return asyncio.run(main()), peak_megabytes(os.getppid())


def flood(counts: list[int]) -> list[float]:
    """exec's peak memory after each count of calls. It uses no SDK, which would be the slowest."""
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}

    async def work(session: aiohttp.ClientSession, numbers: Iterator[int]) -> None:
        for number in numbers:
            async with session.post(url, json=question(number)) as response:
                await response.read()

    async def peak_after(numbers: Iterator[int]) -> float:
        async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
            await asyncio.gather(*(work(session, numbers) for _ in range(AT_ONCE)))
        return peak_megabytes(os.getppid())

    return [
        asyncio.run(peak_after(iter(range(*span)))) for span in itertools.pairwise([0, *counts])
    ]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
