"""A budget's options, the flags of `budget set`, and a SQLite file that has been damaged."""

import contextlib
import functools
import sqlite3
from pathlib import Path
from random import Random

from gepa_stoppers import Supervisor, Usage, build_policy, report_usage
from gepa_stoppers_budgets import BudgetStopper

from .mutating import mutated_bytes, mutated_json, mutated_word
from .running import run_command

_OPTIONS = {
    "name": "team",
    "evaluations": 10,
    "tokens": 1000,
    "cost": 5,
    "period": "day",
    "per": "tenant",
    "labels": {"tenant": "acme"},
    "patience": "2s",
    "lease": 30,
    "grace": 1,
}
_FLAGS = {"cost": "2.5", "tokens": "1000", "evaluations": "none", "period": "week"}
_SPENT = Usage(tokens=123, cost=0.25)


def try_one(rng: Random, folder: Path) -> None:
    whole, file = _used_file(folder), folder / "budgets.sqlite"
    url = f"sqlite://{file}"
    for each in folder.glob(f"{file.name}*"):
        each.unlink()
    match rng.choice(["options", "options", "url", "flags", "file", "file", "file"]):
        case "options":
            options = mutated_json(rng, _OPTIONS)
            _spend({"budget": {**options, "url": url} if isinstance(options, dict) else []})
            run_command("budget", "show", "--url", url)
        case "url":  # It is never opened, since it may now name any file.
            build_policy({"budget": {"name": "team", "cost": 1, "url": mutated_word(rng, url)}})
        case "flags":
            flag, name = rng.choice(list(_FLAGS)), rng.choice(["team", mutated_word(rng, "team")])
            setting = f"--{flag}={mutated_word(rng, _FLAGS[flag])}"
            run_command("budget", "set", setting, "--url", url, "--", name)
            run_command("budget", "show", "--url", url, "--", name)
        case "file":
            file.write_bytes(_damaged(rng, whole))
            spent = BudgetStopper("team", url=url).spent()
            assert spent == _SPENT, f"damage went unnoticed, and {spent} is spent"
            _spend({"budget": {"name": "team", "cost": 5, "url": url}})


def _spend(policy: object) -> None:
    with Supervisor(policy) as run, run.work(tokens=200, cost=0.5):
        report_usage(tokens=_SPENT.tokens, cost=_SPENT.cost)


@functools.cache
def _used_file(folder: Path) -> bytes:
    file = folder / "used.sqlite"
    _spend({"budget": {"name": "team", "cost": 5, "tokens": 1000, "url": f"sqlite://{file}"}})
    with contextlib.closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return file.read_bytes()


def _damaged(rng: Random, whole: bytes) -> bytes:
    """Most of the file is zeros that mean nothing, so a change goes near a byte that is not."""
    if rng.random() < 0.2:
        return mutated_bytes(rng, whole)
    used = rng.choice([place for place, byte in enumerate(whole) if byte])
    place, new = max(0, used - rng.randrange(3)), rng.choice([b"\0", b"\1", rng.randbytes(1)])
    return whole[:place] + new + whole[place + 1 :]
