"""How exactly the meter holds a budget, and what it costs in time and memory."""

import json
import math
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gepa_stoppers import read_run

from ..engines import OURS
from ..guards import AGENTBUDGET, EXEC, METER, SHEKEL
from ..provider import Remote, serving
from ..questions import AT_ONCE, PLENTY
from ..table import Row, duration

_LATENCY = 0.05
_WORTH = 200
_LIMITED = 124


def overshoot(options: Namespace) -> Iterator[Row]:
    with serving() as provider:
        _call(provider, "spend", "no guard", PLENTY, 1)
        # Half a call more, so that rounding decides nothing.
        budget = (_WORTH + 0.5) * provider.bill().cost
    shares = {
        guard: _billed(guard, budget) / budget for guard in (METER, EXEC, SHEKEL, AGENTBUDGET)
    }

    def describe(*guards: str) -> str:
        return "; ".join(
            f"{name} {max(shares[name] - 1, 0):.1%} (billed {shares[name]:.1%})" for name in guards
        )

    yield Row(
        f"Spend past a budget worth {_WORTH} model calls, {AT_ONCE} at once",
        {OURS: describe(METER, EXEC)},
        describe(SHEKEL, AGENTBUDGET),
        "0",
        max(shares[METER], shares[EXEC]) <= 1,
    )


def latency(options: Namespace) -> Iterator[Row]:
    turns = 3 if options.quick else 20
    targets = (EXEC, "through exec with a journal", 1.1), (METER, "under `meter()`", 1.05)
    for guard, where, most in targets:
        for style in ("blocking", "async", "streamed"):
            with serving(delay=_LATENCY) as provider:
                address = provider.environment()
                direct, guarded = _call(
                    provider,
                    "time_calls",
                    *(guard, style, turns, address["OPENAI_BASE_URL"], address["OPENAI_API_KEY"]),
                    exec_budget=PLENTY if guard == EXEC else None,
                    metered_share=0.5,
                )
            yield Row(
                f"A 50 ms model call, direct and {where}, {style}",
                {OURS: f"{duration(direct)} → {duration(guarded)}"},
                f"{guarded / direct:.3f} times",
                f"at most {most}",
                guarded / direct <= most,
            )


def streams(options: Namespace) -> Iterator[Row]:
    count = 50 if options.quick else 500
    with serving(crowd=count) as provider:
        whole, megabytes = _call(provider, "open_streams", count, exec_budget=PLENTY)
        at_once = provider.bill().most_at_once
    yield Row(
        f"{count} streams open at once through exec",
        {OURS: f"{at_once} open, {whole} whole, {megabytes:.0f} MB"},
        target="all whole",
        met=whole == at_once == count,
    )


def memory(options: Namespace) -> Iterator[Row]:
    counts = (300, 3_000) if options.quick else (10_000, 100_000)
    with serving() as provider:
        small, large = _call(provider, "flood", counts, exec_budget=PLENTY)
        assert provider.bill().calls == counts[1]
    yield Row(
        f"Peak memory of exec with a journal, after {counts[0]:,} and {counts[1]:,} calls",
        {OURS: f"{small:.0f} MB → {large:.0f} MB"},
        f"{large / small:.2f} times",
        "at most 2",
        large / small <= 2,
    )


def _billed(guard: str, budget: float) -> float:
    with serving(delay=_LATENCY) as provider:
        exec_budget = budget if guard == EXEC else None
        _call(provider, "spend", guard, budget, 5 * _WORTH, exec_budget=exec_budget)
        return provider.bill().cost


def _call(
    provider: Remote,
    caller: str,
    *arguments: object,
    exec_budget: float | None = None,
    metered_share: float = 1,
) -> Any:
    """What the caller returns in a process of its own, or None if a limit ended it."""
    command = [sys.executable, "-m", "benchmarks.callers", caller, json.dumps(arguments)]
    providers = ("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")
    environment = {
        name: text for name, text in os.environ.items() if not name.startswith(providers)
    }
    with tempfile.TemporaryDirectory() as folder:
        if exec_budget is not None:
            program = str(Path(sys.executable).with_name("gepa-stoppers"))
            limit = f"max_cost={exec_budget:.9f}"
            command = [program, "exec", "--stop", limit, "--run-dir", folder, "--", *command]
        process = subprocess.run(
            command,
            env=environment | provider.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        assert process.returncode in (0, _LIMITED), process.stderr
        if exec_budget is not None:
            counted, billed = read_run(folder).result.cost, provider.bill().cost
            assert math.isclose(counted, metered_share * billed), "exec did not count the calls"
    return json.loads(process.stdout or "null")
