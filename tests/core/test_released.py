"""What release 0.1.0 stored and did. Never regenerate these fixtures."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gepa_stoppers import EvolutionConfig, EvolutionResult, Task, evolve, read_run, run_sync
from tests.core import resumable
from tests.core.helpers import Noisy

FIXTURES = Path(__file__).parent / "fixtures"
KILLED = FIXTURES / "v1-killed"
KILLED_SETTINGS = {"use_merge": True, "max_iterations": 40, "max_concurrent_evals": 1, "seed": 1}


def stored(name):
    return EvolutionResult.from_dict(json.loads((KILLED / name).read_text()))


def resumed(run_dir):
    config = EvolutionConfig(run_dir=run_dir, **KILLED_SETTINGS)
    return run_sync(evolve(resumable.make_task(), resumable.TRAIN, resumable.VAL, config=config))


def without_retries(result):
    history = [replace(each, failed_evaluations=0) for each in result.iteration_history]
    counts = {"elapsed_seconds": 0, "total_evaluations": 0, "failed_evaluations": 0}
    return replace(result, iteration_history=history, **counts)


def test_a_killed_journal_with_merges_failures_and_usage_reads_and_resumes_as_it_did(tmp_path):
    shutil.copy(KILLED / "journal.jsonl", tmp_path)
    recorded = read_run(tmp_path)
    assert (recorded.status, recorded.result) == ("killed", stored("as-killed.json"))
    assert any(len(record.parent_ids) == 2 for record in recorded.result.iteration_history)
    assert recorded.result.failed_evaluations > 0
    assert recorded.result.cost > 0
    now, then = resumed(tmp_path), stored("resumed.json")
    # That release ranked a candidate on its one failed row without trying it again.
    assert now.total_evaluations - then.total_evaluations == 1
    assert now.failed_evaluations - then.failed_evaluations == 1
    assert without_retries(now) == without_retries(then)


def settings_of(seed):
    return {
        "seed": seed,
        "use_merge": seed % 2 == 0,
        "candidate_selector": "current_best" if seed % 5 == 4 else "pareto",
        "reflection_minibatch_size": [3, 3, 1, None][seed % 4],
        "max_concurrent_evals": 1 + seed % 7,
        "patience": 12 if seed % 3 == 0 else 0,
        "max_iterations": 30,
        "stop_callbacks": {"max_evaluations": 150 + 13 * seed},
    }


def digest_of_run(seed):
    noisy = Noisy()

    async def evaluate(candidate, example):
        return await noisy.score(candidate, example)

    task, config = Task({"a": "", "b": ""}, evaluate, noisy.propose), settings_of(seed)
    result = run_sync(
        evolve(task, resumable.TRAIN, resumable.VAL, config=EvolutionConfig(**config))
    )
    facts = [result.iteration_history, result.evolved_components, result.total_evaluations]
    facts += [result.stop_reason, *as_the_release_said(result)]
    return hashlib.sha256(json.dumps(facts, default=vars).encode()).hexdigest()[:16]


def as_the_release_said(result):
    """The digests took in that release's messages. Today's may be worded in any way."""
    used = f"{result.total_evaluations} of {result.total_evaluations} evaluations used"
    explanations = {
        "stopper_triggered": f"max_evaluations: {used}",
        "max_iterations": "reached max_iterations (30)",
        "patience": "no new best within patience (12)",
    }
    causes = [{"name": cause.name, "reason": used} for cause in result.stopped_by]
    return causes, explanations[result.stop_reason.value]


@pytest.mark.parametrize("seed", range(20))
def test_a_seed_gives_the_history_that_it_did(seed):
    assert digest_of_run(seed) == json.loads((FIXTURES / "histories.json").read_text())[seed]
