"""The programs whose killed runs are in `fixtures/`. Change none of them.

Arguments: a program's name, its run folder, and optionally the paid step at which to die.
"""

import json
import os
import random
import signal
import sys
import urllib.request

from gepa_stoppers import (
    Evaluation,
    EvolutionConfig,
    Supervisor,
    Task,
    evolve,
    report_usage,
    reserve,
    run_sync,
)

SERVER = "http://provider.test/v1"
"""A kept reply is matched by its URL, so the tests reach their server as this one's proxy."""

paid = []
die_at = None


def pay(what):
    if len(paid) == die_at:
        os.kill(os.getpid(), signal.SIGKILL)
    paid.append(what)


def evolution(run_dir, search):
    def evaluate(candidate, example):
        with reserve(tokens=10, cost=1):
            pay(key := f"{candidate} {example}")
            report_usage(tokens=3, cost=0.25)
        return Evaluation(random.Random(key).randrange(5) / 4, key, "feedback")

    def propose(component, candidate, trials):
        pay(key := f"{component} {candidate} {trials}")
        report_usage(tokens=5, cost=0.5)
        return str(random.Random(key).randrange(10**9))

    config = EvolutionConfig(
        run_dir=run_dir,
        search=search,
        max_iterations=12,
        patience=0,
        max_concurrent_evals=1,
        stop_callbacks={"max_cost": 500, "all": [{"timeout": "1h"}, {"max_tokens": 10**6}]},
    )
    sets = [[f"{name} {n}" for n in range(size)] for name, size in [("t", 12), ("v", 20), ("x", 6)]]
    task = Task({"a": "seed", "b": "seed"}, evaluate, propose)
    return run_sync(evolve(task, *sets[:2], testset=sets[2], config=config))


def gepa(run_dir):
    return evolution(run_dir, "gepa")


def adaptive(run_dir):
    return evolution(run_dir, "adaptive")


def batch(run_dir):
    def grade(item):
        pay(item)
        report_usage(tokens=3, cost=0.25)
        return {"grade": item % 3}

    with Supervisor({"max_cost": 500}, run_dir=run_dir, depends_on={"model": "small"}) as run:
        for item in range(10):
            kept = run.once({"item": item}, grade, item, tokens=10, cost=1)
            if item >= run.state.iteration:
                run.record(score=kept["grade"])
    return run.result


def tools(run_dir):
    from gepa_stoppers_llm import generate_text, openai

    def count(number: int):
        """Count one."""
        pay(number)
        return number + 1

    options = {"tools": [count], "stop_when": {"max_cost": 1}, "run_dir": run_dir}
    return run_sync(generate_text(openai("gpt-4o-mini"), "Count to five.", **options))


def command(run_dir):
    """What `exec` wraps. It asks one thing twice, and every third reply is streamed."""
    for number in [0, 1, 1, 2, 3, 4, 5]:
        messages = [{"role": "user", "content": f"Say {number}."}]
        body = {"model": "gpt-4o-mini", "messages": messages, "stream": number % 3 == 0}
        request = urllib.request.Request(
            os.environ["OPENAI_BASE_URL"] + "/chat/completions",
            json.dumps(body).encode(),
            {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]},
        )
        with urllib.request.urlopen(request) as reply:
            print(json.dumps(reply.read().decode()), flush=True)


if __name__ == "__main__":
    die_at = int(sys.argv[3]) if sys.argv[3:] else None
    globals()[sys.argv[1]](sys.argv[2])
