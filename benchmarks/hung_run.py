"""A process whose run hangs. It prints the clock at the start, the hang and the result."""

import asyncio
import json
import sys
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from . import engines
from .table import AI_QUERY
from .workload import NEVER, Settings, Workload

TIMEOUT = 1.0


class Scenario(NamedTuple):
    contestant: str
    place: str
    """What hangs: "evaluation", "proposal" or "observer"."""
    blocking: bool
    trigger: str
    """What stops the run: "timeout", "file" or "SIGTERM"."""
    hang_seconds: float


class _HangingWorkload(Workload):
    def __init__(self, scenario: Scenario) -> None:
        super().__init__()
        self._scenario = scenario
        self._first = threading.Lock()

    def hang_at(self, place: str) -> float:
        """The seconds to wait here. Only one call hangs, and only after the baseline."""
        if place != self._scenario.place or not self.proposals or not self._first.acquire(False):
            return 0.0
        _announce()
        return self._scenario.hang_seconds

    def latency(self, text: str, example: Any) -> float:
        return self.hang_at("evaluation")

    def propose(self, text: str, examples: list[Any]) -> str:
        if self._scenario.blocking:
            time.sleep(self.hang_at("proposal"))
        return super().propose(text, examples)

    async def propose_async(self, text: str, examples: list[Any]) -> str:
        await asyncio.sleep(self.hang_at("proposal"))
        return await super().propose_async(text, examples)

    def observe(self, record: object, candidate_id: object) -> None:
        time.sleep(self.hang_at("observer"))

    async def observe_async(self, record: object, candidate_id: object) -> None:
        await asyncio.sleep(self.hang_at("observer"))


def _evolve(scenario: Scenario, stop_file: Path) -> None:
    engine, work = engines.load(scenario.contestant), _HangingWorkload(scenario)
    settings = Settings(
        blocking=scenario.blocking,
        stop_file=stop_file,
        timeout=TIMEOUT if scenario.trigger == "timeout" else NEVER,
    )
    observer = work.observe if scenario.blocking else work.observe_async
    _announce()
    engine(work, settings, *([observer] if scenario.place == "observer" else []))


def _call_a_tool(scenario: Scenario) -> None:
    from .engines import ai_query

    def blocking_tool() -> None:
        _announce()
        time.sleep(scenario.hang_seconds)

    async def async_tool() -> None:
        _announce()
        await asyncio.sleep(scenario.hang_seconds)

    _announce()
    ai_query.run_until_sigterm(blocking_tool if scenario.blocking else async_tool)


def _announce() -> None:
    print(time.monotonic(), flush=True)


if __name__ == "__main__":
    scenario = Scenario(*json.loads(sys.argv[1]))
    if scenario.contestant == AI_QUERY:
        _call_a_tool(scenario)
    else:
        _evolve(scenario, Path(sys.argv[2]))
    _announce()
