"""Any loop can resume: `run_dir` and `once`."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import anyio
import pytest

from gepa_stoppers import (
    ConfigurationError,
    JournalError,
    Supervisor,
    read_run,
    replay,
    report_usage,
    request_stop,
)
from tests.core.helpers import evolved_sync, names


def batch(folder, policy, paid, keys=range(10), **options):
    def square(number):
        paid.append(number)
        report_usage(tokens=10, cost=0.25)
        return {"square": number * number}

    results = []
    with Supervisor(policy, run_dir=folder, **options) as run:
        results.extend(run.once(key, square, key, cost=0.25)["square"] for key in keys)
    return results, run.result


def test_a_later_attempt_pays_only_for_what_is_new(tmp_path):
    paid = []
    assert batch(tmp_path, {"max_cost": 1}, paid)[0] == [0, 1, 4, 9]
    results, result = batch(tmp_path, {"max_cost": 100}, paid)
    assert (results, paid) == ([n * n for n in range(10)], list(range(10)))
    assert (result.total_evaluations, result.total_tokens, result.cost) == (10, 100, 2.5)


@pytest.mark.parametrize("policy", [{"max_cost": 1}, {"max_evaluations": 2}, {"timeout": 1e-6}])
def test_kept_results_are_free_while_the_policy_fires(tmp_path, policy):
    batch(tmp_path, {"max_cost": 1}, [])
    results, result = batch(tmp_path, policy, paid := [])
    assert (results, paid, names(result)) == ([0, 1, 4, 9], [], list(policy))


def test_an_exception_is_not_kept(tmp_path):
    with pytest.raises(ZeroDivisionError), Supervisor(run_dir=tmp_path) as run:
        run.once("key", lambda: 1 / 0)
    with Supervisor(run_dir=tmp_path) as run:
        assert run.once("key", lambda: 2) == 2
    assert run.result.total_evaluations == 2


@dataclass
class Label:
    words: tuple


@pytest.mark.parametrize("kept", [True, False])
def test_a_result_has_the_same_form_the_first_time_and_later(tmp_path, kept):
    with Supervisor(run_dir=tmp_path if kept else None) as run:
        first = run.once(("a", 1), Label, ("x", "\ud800"))
        assert first == {"words": ["x", "\ud800"]}
        first["words"].clear()
        assert run.once(["a", 1], pytest.fail) == {"words": ["x", "\ud800"]}
        assert [run.once(key, repr, key) for key in (1, "1")] == ["1", "'1'"]


def test_a_set_in_a_key_is_the_same_in_any_order():
    @dataclass
    class Asked:
        tags: set

    one, other = set(range(0, 24, 8)), set(range(16, -1, -8))
    assert list(one) != list(other)
    with Supervisor() as run:
        for wrap in (set, Asked, lambda tags: {"a": [Asked(tags)]}):
            assert run.once(wrap(one), int, 1) == run.once(wrap(other), int, 2)


def test_a_key_that_json_cannot_hold_is_refused_before_the_work():
    with pytest.raises(ConfigurationError, match="the key is a object"), Supervisor() as run:
        run.once(object(), pytest.fail)
    assert run.result.total_evaluations == 0


@pytest.mark.anyio
async def test_callers_with_one_key_share_one_call():
    async def slow():
        await anyio.sleep(0.01)
        return "answer"

    async def ask():
        answers.append(await run.once("key", slow))

    answers = []
    async with Supervisor() as run, anyio.create_task_group() as group:
        for _ in range(5):
            group.start_soon(ask)
    assert (answers, run.result.total_evaluations) == (["answer"] * 5, 1)


def test_threads_share_a_run_and_its_limit(tmp_path):
    with Supervisor({"max_evaluations": 7}, run_dir=tmp_path) as run, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: run.once(key, abs, key), range(20)))
    assert read_run(tmp_path).result.total_evaluations == 7


def test_iterations_and_boundary_stoppers_carry_on(tmp_path):
    scores = [1, 2, 2, 2, 2, 2]
    for cap in (2, 4, 99):
        with Supervisor({"plateau": 3, "max_evaluations": cap}, run_dir=tmp_path) as run:
            for score in scores[run.state.iteration :]:
                with run.work():
                    pass
                run.record(score=score)
    with Supervisor({"plateau": 3}) as whole:
        assert any(whole.record(score=score) for score in scores)
    assert names(run.result) == ["plateau"]
    assert run.result.total_iterations == whole.result.total_iterations


def test_results_are_refused_once_what_they_depend_on_has_changed(tmp_path):
    batch(tmp_path, None, [], range(2), depends_on={"model": "a"})
    with pytest.raises(ConfigurationError, match="another model"):
        batch(tmp_path, None, [], depends_on={"model": "b"})
    assert batch(tmp_path, None, [], depends_on={"model": "a"})[1].total_evaluations == 10


def test_a_folder_holds_one_kind_of_run(tmp_path):
    batch(tmp_path / "loop", None, [])
    evolved_sync(run_dir=tmp_path / "evolution", max_iterations=1)
    with pytest.raises(ConfigurationError, match=r"another kind of run \(loop\)"):
        evolved_sync(run_dir=tmp_path / "loop")
    with pytest.raises(ConfigurationError, match=r"another kind of run \(evolution\)"):
        batch(tmp_path / "evolution", None, [])


def test_any_run_can_be_read_stopped_and_replayed(tmp_path):
    batch(tmp_path, None, [])
    with Supervisor(run_dir=tmp_path) as run:
        assert read_run(tmp_path).status == "running"
        assert request_stop(tmp_path)
        assert run.wait(10)
    recorded = read_run(tmp_path)
    assert (recorded.kind, recorded.best, names(recorded.result)) == (
        "loop",
        None,
        ["stop_request"],
    )
    assert replay(tmp_path, {"max_evaluations": 4}).saved_cost == 1.5


def test_a_journal_that_is_deleted_is_put_back(tmp_path):
    with pytest.raises(JournalError, match="deleted"), Supervisor(run_dir=tmp_path / "run") as run:  # noqa: PT012
        run.once(0, lambda: {"square": 0})
        shutil.rmtree(tmp_path / "run")
        run.wait(10)
    batch(tmp_path / "run", None, paid := [], range(2))
    assert paid == [1]


def test_a_stored_journal_of_version_2_resumes(tmp_path):
    shutil.copy(Path(__file__).parent / "fixtures/v2/journal.jsonl", tmp_path)
    assert read_run(tmp_path).status == "killed"
    results, result = batch(tmp_path, None, paid := [], depends_on={"model": "a"})
    assert (results, paid) == ([n * n for n in range(10)], list(range(4, 10)))
    # The call that was in flight at the kill counts as what it reserved.
    assert (result.total_evaluations, result.cost) == (11, 2.75)
