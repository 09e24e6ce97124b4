"""Takes up a run from its folder: what the earlier attempts did, and whether it is the same run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

from .._errors import ConfigurationError
from .._journal import lines
from .._journal.folder import RunFolder
from .._journal.lines import Fact, Position, Visit
from .._journal.writer import Journal
from .._protocol import StopperState
from .._results import Limit
from .counters import Counters
from .ledger import read_view


@dataclass
class ResumeState:
    """A fold over the facts that every kind of loop writes. Large values stay on disk."""

    counters: Counters = field(default_factory=Counters)
    header: Fact = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    """Of what the kept results depend on."""
    has_results: bool = False
    results: dict[str, int] = field(default_factory=dict)
    """For each key of `once`, the offset of its result."""
    boundaries: list[StopperState] = field(default_factory=list)
    """The states that boundary stoppers were shown, in order."""
    closing: int = 0
    """How many of the last `boundaries` came after a boundary stopper had stopped the run."""
    outages: set[int] = field(default_factory=set)
    """Iterations that failed in an outage. A resumed run does not hold them against itself."""
    limits: tuple[Limit, ...] = ()
    limits_at: float = 0.0
    """The active time at which they stood there."""
    starts: list[Fact] = field(default_factory=list)
    stop: Fact | None = None
    """How the last attempt ended, unless it was killed or is still going."""

    @property
    def kind(self) -> str:
        return str(self.header["kind"])

    def apply(self, fact: Fact, offset: int) -> None:
        self.counters.apply(fact)
        if "limits" in fact:
            self.limits, self.limits_at = _read_limits(fact), fact["t"]
        match fact["type"]:
            case "header":
                self.header = fact
            case "depends_on":
                self.digests = fact["digests"]
            case "start":
                self.starts.append(fact)
                self.stop = None
            case "result":
                self.results[fact["key"]] = offset
                self.has_results = True
            case "forgotten":
                self.results.pop(fact["key"], None)
            case "evaluated" if fact["score"] is not None:
                self.has_results = True
            case "baseline" | "iteration":
                state = self.counters.boundary
                self.boundaries.append(read_view(state, fact["view"]) if "view" in fact else state)
                self.closing = self.closing + 1 if "closing" in fact else 0
                self.has_results = True
            case "outage":
                self.outages.update(fact["iterations"])
            case "stop":
                self.stop = fact

    def correct_best_score(self, score: float) -> None:
        """For a loop that has scored its candidates again, under new settings."""
        self.counters.correct_best_score(score)
        self.boundaries[-1] = replace(self.boundaries[-1], best_score=score)


def limits_as_json(limits: tuple[Limit, ...]) -> Fact:
    return {"limits": [vars(each) for each in limits]}


def _read_limits(fact: Fact) -> tuple[Limit, ...]:
    only_with = iter(fact.get("only_with", ()))  # Before version 4, it was a list of its own.
    return tuple(Limit(**{"only_with": next(only_with, "")} | each) for each in fact["limits"])


class RunDir:
    """A run's folder. A loop that keeps facts of its own opens it, and gives it to `Supervisor`.

    `header` has the run's `kind`, and whatever else may never change. `fingerprints` are of what
    its results depend on, and may change until one is kept. `on_fact` is shown each earlier fact
    and its offset.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._folder = RunFolder(path)
        self._past = ResumeState()
        self._journal: Journal | None = None

    @property
    def header(self) -> Fact | None:
        """That of the run which it holds, if any. It has the journal's `version`."""
        return lines.read_header(self._folder.journal)

    @property
    def state(self) -> StopperState:
        """Of the attempts that have been read."""
        counters = self._past.counters
        return counters.state(counters.seconds, counters.reserved)

    @property
    def has_known_cost(self) -> bool:
        return self._past.counters.total_cost is not None

    def read(self, header: Fact, fingerprints: Mapping[str, str], on_fact: Visit) -> None:
        """Go through the earlier attempts. Nothing is written."""
        self._read(header, fingerprints, on_fact)

    @contextmanager
    def opened(
        self, header: Fact, fingerprints: Mapping[str, str], on_fact: Visit = lambda *_: None
    ) -> Iterator[Self]:
        """`read`, and be the folder's one writer."""
        with self._folder.taken():
            end = self._read(header, fingerprints, on_fact)
            with closing(Journal(self._folder, header, end)) as self._journal:
                if (digests := self._past.digests | dict(fingerprints)) != self._past.digests:
                    self.write({"type": "depends_on", "digests": digests})
                yield self

    def write(self, fact: Fact) -> int:
        """Append a JSON object that has a `type`. Gives its offset."""
        assert self._journal is not None
        return self._journal.append(fact)

    def fact_at(self, offset: int) -> Fact:
        assert self._journal is not None
        return self._journal.read_at(offset)

    def correct_best_score(self, score: float) -> None:
        """For a loop that has scored its candidates again, under new settings."""
        self._past.correct_best_score(score)

    def _read(self, header: Fact, fingerprints: Mapping[str, str], on_fact: Visit) -> Position:
        self._past = past = ResumeState()

        def apply(fact: Fact, offset: int) -> None:
            past.apply(fact, offset)
            if fact["type"] == "header":  # At once, as `on_fact` can't read another kind's facts.
                self._refuse_another_run(header, {})
            on_fact(fact, offset)

        if not os.path.exists(self._folder.journal):
            return Position()
        end = lines.read(self._folder.journal, apply)
        if past.has_results:
            self._refuse_another_run(header, fingerprints)
        return end

    def _refuse_another_run(self, header: Fact, fingerprints: Mapping[str, str]) -> None:
        past, path = self._past, self._folder.path
        if past.kind != header["kind"]:
            raise ConfigurationError(
                f"{path} holds another kind of run ({past.kind}). Use a new run_dir."
            )
        changed = [key for key, value in header.items() if past.header.get(key) != value]
        changed += [key for key, it in fingerprints.items() if past.digests.get(key, it) != it]
        if changed:
            what = "seed candidate" if changed[0] == "components" else changed[0]
            raise ConfigurationError(
                f"{path} holds a run with another {what}. "
                f"Restore the {what} to resume it, or use a new run_dir."
            )
