"""The journal, through `read_run`, `read_calls`, `replay` and the report."""

import functools
import json
from pathlib import Path
from random import Random
from typing import Any

import httpx2

from gepa_stoppers import read_calls, read_run, replay
from gepa_stoppers_cli._report import write_report
from gepa_stoppers_meter import meter
from tests.cli.recorded_runs import record_loop, record_merge, record_quiz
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
    _record_calls(folder / "calls")
    places = [ROOT / "tests/core/fixtures", ROOT / "tests/released/fixtures", folder]
    return [
        path.read_bytes() for each in places for path in sorted(each.glob("*/**/journal.jsonl"))
    ]


def _record_calls(run_dir: Path) -> None:
    """One call is answered, one fails, and one is lost."""
    with Provider() as provider, httpx2.Client(trust_env=False) as client:
        provider.script(Reply(), Reply(status=500), Reply(status=504))
        with meter({"max_cost": 1}, run_dir=run_dir, labels={"team": "search"}):
            for _ in range(3):
                asking().post(client, provider.url)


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
