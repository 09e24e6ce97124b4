"""How long a stop takes while one call hangs, seen from outside the process."""

import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from .. import hung_run
from ..engines import ADK, GEPA, OURS
from ..hung_run import Scenario
from ..table import AI_QUERY, Row, duration

_STYLES = {"async": False, "blocking": True}
_TRIGGERS = ("timeout", "file", "SIGTERM")
_PROMPT = 0.1


class Delay(NamedTuple):
    """Seconds from the moment that the stop was due."""

    result: float
    exit: float


def beside_peers(options: Namespace) -> Iterator[Row]:
    """The engines are stopped by a file. ai-query has none, so SIGTERM sets its abort signal."""
    hang, repeats = _sizes(options)
    peers = [
        Scenario(GEPA, "evaluation", True, "file", hang),
        Scenario(ADK, "evaluation", False, "file", hang),
        *(Scenario(AI_QUERY, "evaluation", each, "SIGTERM", hang) for each in _STYLES.values()),
    ]
    with ThreadPoolExecutor(len(peers)) as threads:  # They mostly sleep.
        gepa, adk, *ai_query = (delay.result for delay in threads.map(_measure, peers))
    for (style, blocking), aborted in zip(_STYLES.items(), ai_query, strict=True):
        ours = _slowest(Scenario(OURS, "evaluation", blocking, "file", hang), repeats).result
        speedup = min(gepa, adk) / ours
        seconds = {OURS: ours, GEPA: gepa, ADK: adk, AI_QUERY: aborted}
        yield Row(
            f"Time to stop with a call hung for {hang} s, {style}",
            {name: duration(each) for name, each in seconds.items()},
            f"{speedup:,.0f} times faster than either engine",
            "under 100 ms, and 300 times",
            ours < _PROMPT and speedup >= 300,
        )


def everywhere(options: Namespace) -> Iterator[Row]:
    hang, repeats = _sizes(options)
    for place, style in itertools.product(("evaluation", "proposal", "observer"), _STYLES):
        delays = [
            _slowest(Scenario(OURS, place, _STYLES[style], trigger, hang), repeats)
            for trigger in _TRIGGERS
        ]
        results, exits = zip(*delays, strict=True)
        figure = "; ".join(
            f"{event} {' / '.join(map(duration, seconds))}"
            for event, seconds in (("result", results), ("exit", exits))
        )
        yield Row(
            f"Hung {style} {place}, stopped by {' / '.join(_TRIGGERS)}",
            {OURS: figure},
            target="result under 100 ms, exit under 1 s",
            met=max(results) < _PROMPT and max(exits) < 1,
        )


def _sizes(options: Namespace) -> tuple[int, int]:
    return (3, 1) if options.quick else (30, 3)


def _slowest(scenario: Scenario, repeats: int) -> Delay:
    delays = [_measure(scenario) for _ in range(repeats)]
    return Delay(*map(max, zip(*delays, strict=True)))


def _measure(scenario: Scenario) -> Delay:
    with tempfile.TemporaryDirectory() as folder:
        stop_file = Path(folder, "stop")
        command = [sys.executable, "-m", hung_run.__name__, json.dumps(scenario), stop_file]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            clock = map(float, child.stdout)  # The monotonic clock is the same in every process.
            started, hung = next(clock), next(clock)
            if scenario.trigger == "timeout":
                due = started + hung_run.TIMEOUT
            else:
                time.sleep(random.uniform(0.05, 0.1))  # At any point between two polls.
                due = time.monotonic()
                (stop_file.touch if scenario.trigger == "file" else child.terminate)()
            returned = next(clock)
            child.wait()
            exited = time.monotonic()
    assert child.returncode == 0, f"{scenario} failed"
    assert hung < due < returned, f"{scenario} was not stopped while it hung"
    return Delay(returned - due, exited - due)
