"""Takes runs to their end through kill after kill, and makes the checks that all loops share."""

import gc
import itertools
import pkgutil
import random
import shutil
import statistics
import sys
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from gepa_stoppers import read_run

from .attempt import is_killed
from .loop import Call, Loop, whole_lines

LOOPS = {
    "gepa": ("evolution:GepaSearch", 0.2),
    "adaptive": ("evolution:AdaptiveSearch", 0.25),
    "batch": ("batch:Batch", 0.35),
    "tool-loop": ("tools:ToolLoop", 0.05),
    "exec": ("command:Exec", 0.05),
    "exec-proxy": ("command:ProxiedExec", 0.1),
}
"""Each with its share of the kills, which is smaller where a kill takes longer.

A loop is imported only by the process that runs it, since each import makes a fork slower.
"""

_MOST_ATTEMPTS = 1000
_EARLY_SHARES = {"start-up": 0.6, "resume": 0.25}
"""How often an attempt is killed soon after its fork, before and after the run's first call."""


@dataclass
class Tally:
    lost: list[int] = field(default_factory=list)
    """For each kill, the calls that were paid for and not recorded."""
    phases: Counter[str] = field(default_factory=Counter)
    runs: int = 0
    paid: int = 0
    failures: int = 0

    def figures(self) -> dict[str, int | str]:
        return {
            "Kills": len(self.lost),
            "In start-up": self.phases["start-up"],
            "In a resume": self.phases["resume"],
            "Runs": self.runs,
            "Paid calls": self.paid,
            "Paid twice per kill, mean": f"{statistics.fmean(self.lost or [0]):.2f}",
            "Most": max(self.lost, default=0),
            "Failures": self.failures,
        }


def soak(name: str, all_kills: int, first_seed: int, lose_lines: int) -> dict[str, int | str]:
    """A run that fails is reported on stderr, and its folder is kept."""
    path, share = LOOPS[name]
    kind, kills = pkgutil.resolve_name(f"{__package__}.{path}"), round(all_kills * share)
    began = time.monotonic()
    _warm_up(kind)
    tally, seeds = Tally(), itertools.count(first_seed)
    # Failures count too, or a loop that always fails before its first kill would never be done.
    while len(tally.lost) < kills and tally.failures < kills:
        folder, seed = Path(tempfile.mkdtemp(prefix="stress-")), next(seeds)
        tally.runs += 1
        try:
            with kind(folder, seed) as loop:
                _run_to_its_end(loop, tally, lose_lines)
        except Exception:
            tally.failures += 1
            print(f"{name} failed with seed {seed}, in {folder}", file=sys.stderr)
            traceback.print_exc(limit=-1)
        else:
            shutil.rmtree(folder)
    return {"Loop": name, **tally.figures(), "Seconds": round(time.monotonic() - began)}


def _warm_up(kind: type[Loop]) -> None:
    """An unkilled run fills the caches that the forks inherit, and must pass the same checks."""
    with tempfile.TemporaryDirectory() as folder, kind(Path(folder), 0) as loop:
        loop.attempt()
        loop.check(kills=0)
    gc.freeze()  # A collection in a fork would otherwise copy every page of these objects.


def _run_to_its_end(loop: Loop, tally: Tally, lose_lines: int) -> None:
    rng = random.Random(loop.seed)
    safe: set[Call | None] = set()
    paid_before = recorded_before = idle_attempts = 0
    phase = "start-up"
    for attempt in range(_MOST_ATTEMPTS):
        killed = is_killed(loop, rng, _EARLY_SHARES[phase], idle_attempts)
        paid, recorded = loop.paid()[paid_before:], loop.recorded()
        lost = len(paid) - (len(recorded) - recorded_before)
        tally.paid += len(paid)
        if killed and not loop.facts("stop"):
            tally.lost.append(lost)
            tally.phases["work" if paid else phase] += 1

        assert safe.isdisjoint(paid), f"recorded, and paid for again: {safe.intersection(paid)}"
        assert 0 <= lost <= (loop.in_flight if killed else 0), f"an attempt lost {lost} calls"
        if not killed:
            assert read_run(loop.run_dir).status == "finished"
            loop.check(kills=attempt)
            return

        safe.update(recorded)
        if lose_lines and len(lines := whole_lines(loop.journal)) > lose_lines:
            loop.journal.write_text("".join(f"{line}\n" for line in lines[:-lose_lines]))
            recorded = loop.recorded()
        paid_before, recorded_before = paid_before + len(paid), len(recorded)
        idle_attempts = 0 if paid else idle_attempts + 1
        phase = "resume" if paid_before else "start-up"
    raise AssertionError(f"the run had not ended after {_MOST_ATTEMPTS} attempts")
