"""The work that every engine is given, and the limits that it runs under."""

import asyncio
import itertools
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

COMPONENT = "text"
NEVER = 10**9


class Workload:
    """Evaluations that cost next to nothing, and proposals of which every tenth is a gain.

    With a minibatch of 3 and 50 validation examples, GEPA runs 3 + 3 + 50 / 10 = 11 evaluations
    an iteration. Validation scores are noisy, so the Pareto frontier has several members.
    """

    seed_text = "version 0"

    def __init__(self, train: int = 50, val: int = 50) -> None:
        self.trainset: list[Any] = [{"id": n, "held_out": False} for n in range(train)]
        self.valset: list[Any] = [{"id": n, "held_out": True} for n in range(val)]
        self.proposals = 0
        self._started = itertools.count()  # Unlike `+= 1`, this is safe from several threads.

    def count_evaluations(self) -> int:
        """How many evaluations were started. Ask once, after the run."""
        return next(self._started)

    def score(self, text: str, example: Any) -> float:
        gains, since_gain = divmod(int(text.removeprefix("version ")), 10)
        if since_gain:
            return 0.0
        noise = (gains + 1) * (example["id"] + 1) * 7919 % 97 / 32 if example["held_out"] else 0
        return (1 + gains + noise) / 10_000

    def revise(self, text: str, examples: list[Any]) -> str:
        return f"version {self.proposals}"

    def evaluate(self, text: str, example: Any) -> float:
        if seconds := self._start(text, example):
            time.sleep(seconds)
        return self.score(text, example)

    async def evaluate_async(self, text: str, example: Any) -> float:
        if seconds := self._start(text, example):
            await asyncio.sleep(seconds)
        return self.score(text, example)

    def propose(self, text: str, examples: list[Any]) -> str:
        self.proposals += 1
        return self.revise(text, examples)

    async def propose_async(self, text: str, examples: list[Any]) -> str:
        return self.propose(text, examples)

    def latency(self, text: str, example: Any) -> float:
        """Seconds that this evaluation waits, as for a model."""
        return 0.0

    def _start(self, text: str, example: Any) -> float:
        next(self._started)
        return self.latency(text, example)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every engine runs under four stoppers of its own: evaluations, time, a file and a signal."""

    iterations: int = NEVER
    evaluations: int = NEVER
    timeout: float = NEVER
    stop_file: Path = Path("no-such-stop-file")
    run_dir: Path | None = None
    """Where the journal or the checkpoints go. Without it the run is in memory."""
    blocking: bool = False
    """Whether gepa-stoppers gets blocking functions. gepa's always are, and gepa-adk's never."""
    minibatch: int = 3
    at_once: int | None = None
    """By default, five for gepa-stoppers, and a plain loop over each batch for the peers."""
    seed: int = 0
