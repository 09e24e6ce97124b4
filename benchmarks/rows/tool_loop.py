"""Whether a step of the tool loop costs more as the conversation grows."""

import asyncio
import importlib
import time
from argparse import Namespace
from collections.abc import Iterator
from unittest import mock

from .. import engines
from ..engines import OURS
from ..measuring import isolated, median_run
from ..table import AI_QUERY, Row, duration
from .cpu import growth_row

_LOOPS = {OURS: "gepa_stoppers_llm", AI_QUERY: "ai_query"}


def growth(options: Namespace) -> Iterator[Row]:
    counts = (10, 100) if options.quick else (100, 1_000)
    measure = f"CPU per tool loop step at {counts[0]:,} and {counts[1]:,}"
    seconds = {name: isolated(_measure, module, counts) for name, module in _LOOPS.items()}
    yield growth_row(
        f"{measure}, model client aside",
        seconds | {OURS: isolated(_measure_without_client, counts)},
    )
    early, late = seconds[OURS]
    yield Row(
        f"{measure}, with pydantic-ai's request function",
        {OURS: f"{duration(early)} → {duration(late)}"},
        f"{late / early:.2f} times",
    )


def _measure_without_client(counts: tuple[int, int]) -> list[float]:
    """pydantic-ai's `model_request` walks the whole conversation before it calls the model."""

    async def straight_to_model(model, messages, *, model_settings, model_request_parameters):
        return await model.request(messages, model_settings, model_request_parameters)

    with mock.patch("gepa_stoppers_llm._client.model_request", straight_to_model):
        return _measure(_LOOPS[OURS], counts)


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
