"""What the soak needs to know about a kind of loop."""

import json
from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

Fact = dict[str, Any]
Call = Hashable
"""Names a paid call. One that is paid for again has the same name."""


class Loop(ExitStack, ABC):
    """One run, over all its attempts. Leaving it as a block closes what it has opened."""

    in_flight: ClassVar[int]
    """The most calls that it makes at once, and so the most that one kill may lose."""
    start_seconds: ClassVar[float]
    """An early kill comes within this time of the fork."""
    stride: ClassVar[int]
    """Any other kill waits for the journal to grow by up to this many bytes."""
    jitter_seconds: ClassVar[float] = 0.004
    """It then waits up to this long. Otherwise every kill would closely follow a write."""

    def __init__(self, folder: Path, seed: int) -> None:
        super().__init__()
        self.folder, self.seed = folder, seed
        self.run_dir = folder / "run"
        self.journal = self.run_dir / "journal.jsonl"
        # Lost calls count towards a budget, so only a run without one can match an unkilled run.
        self.has_budget = seed % 2 == 1

    @abstractmethod
    def attempt(self) -> None:
        """Start or resume the run, and take it to its end."""

    @abstractmethod
    def paid(self) -> list[Call]:
        """The calls so far, in order, by a record that owes nothing to the journal."""

    @abstractmethod
    def recorded(self) -> list[Call | None]:
        """The calls whose end the journal holds. None stands for one that may be made again."""

    @abstractmethod
    def check(self, kills: int) -> None:
        """Assert what is particular to this kind of loop, once the run has ended."""

    def facts(self, *types: str) -> list[Fact]:
        starts = tuple(f'{{"type":"{each}"' for each in types)
        return [json.loads(line) for line in whole_lines(self.journal) if line.startswith(starts)]


def whole_lines(path: Path) -> list[str]:
    """A kill may come before a file is made, or in the middle of a line."""
    return path.read_text().split("\n")[:-1] if path.exists() else []
