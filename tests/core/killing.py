"""Kills a child's run again and again, and checks what that cost."""

import json
import signal
import subprocess
import sys
import time
from collections import Counter

from gepa_stoppers import EvolutionConfig, evolve, read_run, run_sync
from tests.core import resumable

CONCURRENCY = 3


def kill_until_done(folder, settings, rng, calls_between):
    """Gives the number of kills: from inside a call, from outside at any moment, or mid-line."""
    settings = {
        "search": "gepa",
        **settings,
        "max_concurrent_evals": CONCURRENCY,
        "use_merge": True,
    }
    command = [sys.executable, resumable.__file__, folder, json.dumps(settings)]
    journal, kills = folder / "run" / "journal.jsonl", 0
    while True:
        if kills and rng.random() < 0.5:
            size = journal.stat().st_size + rng.randrange(calls_between * 200)
            with subprocess.Popen(command) as child:
                while child.poll() is None and journal.stat().st_size < size:
                    time.sleep(0.0005)
                child.kill()
            status = child.returncode
        else:
            status = subprocess.call([*command, str(rng.randrange(calls_between if kills else 8))])
        if status == 0:
            break
        assert status == -signal.SIGKILL
        kills += 1
        if rng.random() < 0.3:
            with journal.open("ab") as file:
                file.write(b'{"type":"evaluated","candidate_id":"0a1b'[: rng.randrange(1, 40)])
    check(folder, settings, kills)
    return kills


def check(folder, settings, kills):
    calls = Counter(tuple(json.loads(line)) for line in (folder / "calls").read_text().splitlines())
    evaluations = sum(count for (kind, _), count in calls.items() if kind == "evaluate")
    result = read_run(folder / "run").result
    assert evaluations <= result.total_evaluations
    if "stop_callbacks" in settings:
        assert result.total_evaluations == settings["stop_callbacks"]["max_evaluations"]
        return

    needed = Counter()
    task = resumable.make_task(lambda *call: needed.update([call]))
    config = EvolutionConfig(**settings)
    whole = run_sync(evolve(task, **resumable.data_for(settings), config=config))
    assert result.iteration_history == whole.iteration_history
    assert (result.evolved_components, result.test) == (whole.evolved_components, whole.test)
    assert calls.keys() == needed.keys()
    facts = [json.loads(line) for line in (folder / "run/journal.jsonl").read_text().splitlines()]
    evaluated = [fact for fact in facts if fact["type"] == "evaluated"]
    successes = Counter((f["candidate_id"], f["row"]) for f in evaluated if f["score"] is not None)
    proposals = sum(fact["type"] == "proposal" for fact in facts)
    assert max(successes.values()) == 1
    assert proposals == sum(count for (kind, _), count in needed.items() if kind == "propose")
    # Every other call was in flight at a kill.
    assert calls.total() - len(evaluated) - proposals <= kills * CONCURRENCY
