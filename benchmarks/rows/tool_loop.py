"""Whether a step of the tool loop costs more as the conversation grows."""

import asyncio
import importlib
import time
from argparse import Namespace
from collections.abc import Iterator

from .. import engines
from ..engines import OURS
from ..measuring import isolated, median_run
from ..table import AI_QUERY, Row
from .cpu import growth_row

_LOOPS = {OURS: "gepa_stoppers_llm", AI_QUERY: "ai_query"}


def growth(options: Namespace) -> Iterator[Row]:
    counts = (10, 100) if options.quick else (100, 1_000)
    yield growth_row(
        f"CPU per tool loop step at {counts[0]:,} and {counts[1]:,}, model client aside",
        {name: isolated(_measure, module, counts) for name, module in _LOOPS.items()},
    )


def _measure(module: str, counts: tuple[int, int]) -> list[float]:
    run_steps = importlib.import_module(f".{module}", engines.__name__).run_steps
    calls = []

    async def work() -> str:
        calls.append(None)
        return "done"

    def per_step(steps: int) -> float:
        calls.clear()
        started = time.process_time()
        asyncio.run(run_steps(work, steps))
        seconds = time.process_time() - started
        assert len(calls) == steps, f"{module} called the tool {len(calls)} times"
        return seconds / steps

    per_step(2)  # Lazy imports are not measured.
    return [median_run(lambda count=count: per_step(count)) for count in counts]
