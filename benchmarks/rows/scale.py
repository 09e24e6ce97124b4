"""What it costs to have many runs, many waiting calls, or large outputs."""

import asyncio
import os
import tempfile
import time
import zlib
from argparse import Namespace
from collections.abc import Iterator

from gepa_stoppers import (
    Evaluation,
    EvolutionConfig,
    Supervisor,
    Task,
    evolve,
    read_run,
    report_usage,
    run_sync,
)

from ..engines import OURS
from ..measuring import in_turns, isolated, peak_megabytes
from ..table import Row, duration

_WATCHED_SECONDS = 20
_FIT_AT_ONCE = 10


def idle_loops(options: Namespace) -> Iterator[Row]:
    count = 100 if options.quick else 1_000
    share = isolated(_idle_share, count)
    yield Row(
        f"CPU of {count:,} tool loops that wait for their model, each with a timeout",
        {OURS: f"{share:.2%} of a core"},
        target="under 10%",
        met=share < 0.1,
    )


def waiting_calls(options: Namespace) -> Iterator[Row]:
    counts = (30, 300) if options.quick else (100, 1_000)
    few, many = in_turns(_cpu_per_call, counts).values()
    yield Row(
        f"CPU per call, when {counts[0]:,} and {counts[1]:,} wait for room under one limit",
        {OURS: f"{duration(few)} → {duration(many)}"},
        f"{many / few:.2f} times",
        "at most 2",
        many / few <= 2,
    )


def memory(options: Namespace) -> Iterator[Row]:
    counts = (200, 2_000) if options.quick else (2_000, 20_000)
    peaks: dict[str, list[float]] = {"run": [], "status": [], "resume": []}
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            for action, megabytes in peaks.items():
                megabytes.append(isolated(_peak_megabytes, action, folder, count))
    for action, (small, large) in peaks.items():
        yield Row(
            f"Peak memory at {counts[0]:,} and {counts[1]:,} evaluations of 50 kB, {action}",
            {OURS: f"{small:.0f} MB → {large:.0f} MB"},
            f"{large / small:.2f} times",
            "at most 2",
            large / small <= 2,
        )


def _idle_share(count: int) -> float:
    from pydantic_ai.messages import ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    from gepa_stoppers_llm import Model, generate_text

    async def main() -> float:
        all_waiting, answer = asyncio.Barrier(count + 1), asyncio.Event()

        async def reply(*_: object) -> ModelResponse:
            await all_waiting.wait()
            await answer.wait()
            return ModelResponse([TextPart("Done.")])

        model = Model(FunctionModel(reply))
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                group.create_task(generate_text(model, "Go.", stop_when={"timeout": "1h"}))
            await all_waiting.wait()
            await asyncio.sleep(1)  # Each run asks its stoppers once more, since work has begun.
            started = time.process_time()
            await asyncio.sleep(_WATCHED_SECONDS)
            share = (time.process_time() - started) / _WATCHED_SECONDS
            answer.set()
        return share

    return asyncio.run(main())


def _cpu_per_call(count: int) -> float:
    async def main() -> float:
        async def call() -> None:
            async with run.work(tokens=10_000):
                await asyncio.sleep(0.005)
                report_usage(tokens=1)

        async with Supervisor({"max_tokens": _FIT_AT_ONCE * 10_000 + count}) as run:
            started = time.process_time()
            await asyncio.gather(*(call() for _ in range(count)))
            seconds = time.process_time() - started
        assert run.result.total_evaluations == count
        return seconds / count

    return asyncio.run(main())


def _peak_megabytes(action: str, folder: str, count: int) -> float:
    def evaluate(candidate: dict[str, str], example: int) -> Evaluation:
        score = zlib.crc32(f"{candidate['text']} {example}".encode()) % 100 / 100
        return Evaluation(score, output=f"{example:10}" * 5_000)

    if action == "status":
        result = read_run(folder).result
    else:
        task = Task({"text": ""}, evaluate, lambda *_: str(time.monotonic_ns()))
        policy = {"max_evaluations": count}
        config = EvolutionConfig(search="gepa", patience=0, run_dir=folder, stop_callbacks=policy)
        result = run_sync(evolve(task, range(500), config=config))
    assert result.total_evaluations == count
    return peak_megabytes(os.getpid())
