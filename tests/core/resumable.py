"""A run for a child process, which logs what it pays for and may kill itself.

Arguments: a folder, settings as JSON, and optionally the event at which to die.
"""

import json
import os
import random
import signal
import sys
from pathlib import Path

import anyio

from gepa_stoppers import Evaluation, EvolutionConfig, Task, evolve, run_sync

TRAIN = [f"train {n}" for n in range(12)]
VAL = [f"val {n}" for n in range(8)]


def data_for(settings):
    """The adaptive search puts off and gives up validations only if the valset is larger."""
    if settings.get("search") != "adaptive":
        return {"trainset": TRAIN, "valset": VAL}
    valset, testset = [f"val {n}" for n in range(36)], [f"test {n}" for n in range(6)]
    return {"trainset": TRAIN, "valset": valset, "testset": testset}


def make_task(on_call=lambda kind, key: None):
    async def evaluate(candidate, example):
        key = f"{candidate} {example}"
        on_call("evaluate", key)
        rng = random.Random(key)
        await anyio.sleep(rng.random() / 1000)
        if rng.random() < 0.03:
            raise ValueError("an unlucky pair")
        return Evaluation(rng.randrange(5) / 4, key, "feedback", {"n": 1}, tokens=3, cost=0.5)

    async def propose(component, candidate, trials):
        key = f"{component} {candidate} {trials}"
        on_call("propose", key)
        return str(random.Random(key).randrange(10**9))

    return Task({"a": "seed", "b": "seed"}, evaluate, propose)


def main(folder, settings, die_at=-1):
    calls, path = 0, folder / "calls"
    if path.exists():  # A kill can end a write at a page's end, before that call was made.
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)

    def on_call(kind, key):
        nonlocal calls
        with path.open("a") as log:
            log.write(json.dumps([kind, key]) + "\n")
        if calls == die_at:
            os.kill(os.getpid(), signal.SIGKILL)
        calls += 1

    config = EvolutionConfig(run_dir=folder / "run", **settings)
    run_sync(evolve(make_task(on_call), **data_for(settings), config=config))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]), *map(int, sys.argv[3:]))
