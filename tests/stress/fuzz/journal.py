"""The journal, through `read_run`, `read_calls`, `replay` and the report."""

import contextlib
import functools
import itertools
import json
from pathlib import Path
from random import Random
from typing import Any

import httpx2

from gepa_stoppers import EvolutionError, ModelCall, read_calls, read_run, replay
from gepa_stoppers_cli._report import write_report
from gepa_stoppers_meter import meter
from tests.cli.recorded_runs import (
    by_length,
    priced,
    record_adaptive,
    record_agent,
    record_loop,
    record_merge,
    record_quiz,
    record_run,
)
from tests.core.checksums import with_checksums
from tests.meter.asking import asking
from tests.meter.provider import Provider, Reply
from tests.samples import ROOT

from .mutating import mutated_bytes, mutated_json

_POLICIES = [{"max_evaluations": 5}, {"plateau": 2}, {"max_cost": 0.3}, {"timeout": 0.01}]


def try_one(rng: Random, folder: Path) -> None:
    sample, journal = rng.choice(_samples(folder)), folder / "journal.jsonl"
    if rng.random() < 0.2:
        journal.write_bytes(damaged := mutated_bytes(rng, sample))
        read_run(folder)
        whole_lines = damaged.replace(b"\r", b"").rpartition(b"\n")[0]
        assert sample.startswith(whole_lines), "damage went unnoticed"
        return
    journal.write_bytes(with_checksums(_mutated_facts(rng, sample)))
    read_run(folder)
    list(read_calls(folder))
    write_report(folder)
    replay(folder, rng.choice(_POLICIES))


@functools.cache
def _samples(folder: Path) -> list[bytes]:
    """Those of earlier releases, and some that this one writes."""
    record_quiz(folder / "quiz")
    record_merge(folder / "merge")
    record_loop(folder / "loop", 4, {"max_cost": 5})
    record_adaptive(folder / "adaptive")
    record_agent(folder / "agent")
    _record_calls(folder / "calls")
    _record_troubles(folder)
    places = [ROOT / "tests/core/fixtures", ROOT / "tests/released/fixtures", folder]
    return [
        path.read_bytes() for each in places for path in sorted(each.glob("*/**/journal.jsonl"))
    ]


def _record_calls(run_dir: Path) -> None:
    """One call is answered, one fails, and one is lost. A second attempt reuses the answer."""
    with Provider() as provider, httpx2.Client(trust_env=False) as client:
        provider.script(Reply(), Reply(status=500), Reply(status=504))
        for calls in (3, 1):
            with meter({"max_cost": 1}, run_dir=run_dir, labels={"team": "search"}):
                for _ in range(calls):
                    asking().post(client, provider.url)


def _record_troubles(folder: Path) -> None:
    """Evolutions with a failed row, with a call that a limit refuses, and with an outage."""
    evaluations = itertools.count()

    async def fails_at_first(candidate: dict[str, str], example: str) -> float:
        if next(evaluations) in (1, 2):
            raise TimeoutError
        return await by_length(candidate, example)

    async def calls_for_each_word(component: str, candidate: dict[str, str], _: object) -> str:
        for _word in candidate[component].split():
            with (call := ModelCall()).reserve(tokens=10_000):
                call.charge(tokens=10_000, cost=0.25, model="small")
        return f"{candidate[component]} more"

    async def is_down(*_: object) -> str:
        raise TimeoutError

    for failure_score in (0, -1):
        record_run(folder / "retried", evaluate=fails_at_first, failure_score=failure_score)
    limit = {"max_tokens": 49_000}
    record_run(folder / "refused", None, priced, calls_for_each_word, stop_callbacks=limit)
    with contextlib.suppress(EvolutionError):
        record_run(folder / "outage", propose=is_down, max_iterations=20)


def _mutated_facts(rng: Random, sample: bytes) -> list[Any]:
    facts = [json.loads(line) for line in sample.split(b"\n")[:-1]]
    # The type is chosen first, or the common ones would get nearly all the changes.
    kind = rng.choice(sorted({fact["type"] for fact in facts}))
    place = rng.choice([place for place, fact in enumerate(facts) if fact["type"] == kind])
    fact = facts.pop(place)
    if rng.random() < 0.8:
        facts.insert(place, mutated_json(rng, fact))
    else:  # It is lost, moved or repeated.
        for _ in range(rng.randrange(3)):
            facts.insert(rng.randint(1, len(facts)), fact)
    return [fact for fact in facts if isinstance(fact, dict)]
