"""`reserve`, `remaining`, the line of waiting calls, and spend that no limit sees."""

import contextvars
import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import anyio.lowlevel
import pytest

from gepa_stoppers import (
    ConfigurationError,
    Evaluation,
    Record,
    Remaining,
    Supervisor,
    Task,
    read_run,
    report_usage,
    reserve,
)
from tests.core.helpers import Spy, evolved_sync, names


def test_reserve_holds_a_budget_without_a_handle():
    def call():
        with reserve(cost=0.25):
            calls.append(1)

    calls = []
    call()  # Outside a run, it does nothing.
    with Supervisor({"max_cost": 1}) as run:
        while True:
            call()
    assert (len(calls), run.result.cost, run.result.total_evaluations) == (5, 1, 0)


@pytest.mark.anyio
async def test_waiting_calls_are_served_in_turn_and_ask_a_linear_number_of_times():
    async def call(number):
        asked.append(number)
        async with reserve(tokens=10):
            served.append(number)
            await anyio.lowlevel.checkpoint()
            report_usage(tokens=0)

    asked, served = [], []
    spy = Spy(live=True, needs_polling=False)
    async with Supervisor([{"max_tokens": 10}, spy]), anyio.create_task_group() as group:
        for number in range(300):
            group.start_soon(call, number)
    assert served == asked
    assert len(spy.states) < 5 * 300


def test_remaining_is_the_least_that_any_limit_allows():
    with Supervisor({"max_cost": 1, "max_evaluations": 2, "timeout": 60}):
        policy = [{"max_cost": 5}, {"max_evaluations": 7}, {"max_tokens": 100}]
        with Supervisor(policy) as run, run.work(tokens=30, cost=0.25):
            left = run.remaining()
    assert (left.evaluations, left.tokens, left.cost) == (6, 70, 0.75)
    assert 0 < left.seconds < 60
    with Supervisor() as run:
        assert run.remaining() == Remaining(cost=math.inf)


def test_a_limit_under_all_says_what_else_must_fire(tmp_path):
    with Supervisor({"all": {"max_evaluations": 1, "timeout": 60}}, run_dir=tmp_path) as run:
        assert run.remaining().evaluations == math.inf
    assert [each.only_with for each in read_run(tmp_path).limits] == ["timeout", "max_evaluations"]


def test_an_evolutions_own_limits_are_listed(tmp_path):
    evolved_sync(run_dir=tmp_path, max_iterations=2, patience=4)
    used = {each.name: each.used for each in read_run(tmp_path).limits}
    assert used == {"max_iterations": 1, "patience": 0}


def test_counts_are_checked_and_a_record_sets_the_best_score():
    with Supervisor() as run:
        for bad in (-5, 1.5, True):
            with pytest.raises(ConfigurationError, match="whole number"):
                run.work(evaluations=bad)
        run.record(Record(iteration_number=1, score=0.9))
    assert run.result.final_score == 0.9


def test_a_budget_explains_itself_by_the_final_total_and_logs_its_stop(caplog):
    caplog.set_level("INFO", "gepa_stoppers")
    with Supervisor({"max_cost": 1}) as run, run.work():
        report_usage(cost=1)
        run.poll()
        report_usage(cost=2)
    assert run.result.explanation == "max_cost: $3.00 of $1.00 spent"
    assert "is stopping. max_cost" in caplog.text


@pytest.mark.parametrize("with_context", [True, False])
def test_usage_from_a_thread_is_counted_or_warned_of(caplog, with_context):
    with Supervisor({"max_cost": 5}) as run, ThreadPoolExecutor() as pool:
        context = contextvars.copy_context() if with_context else contextvars.Context()
        for _ in range(2):
            pool.submit(context.run, report_usage, cost=1).result()
    warnings = [each for each in caplog.messages if "max_cost cannot see" in each]
    assert (run.result.cost, len(warnings)) == ((2, 0) if with_context else (0, 1))


@pytest.mark.parametrize("reports", [True, False])
def test_a_proposer_that_reports_nothing_gets_one_warning(caplog, reports):
    def propose(component, candidate, trials):
        report_usage(cost=0 if reports else None)
        return candidate[component] + "a"

    task = Task({"text": "a"}, lambda *_: Evaluation(0.5, cost=0.01), propose)
    evolved_sync(task, stop_callbacks={"max_cost": 5}, max_iterations=3)
    assert sum("what propose spends" in each for each in caplog.messages) == (not reports)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_cannot_write_its_parents_journal(tmp_path):
    with Supervisor({"max_evaluations": 2}, run_dir=tmp_path) as run:
        if (child := os.fork()) == 0:
            try:
                report_usage(tokens=5)
                run.work()
            except ConfigurationError:
                os._exit(7)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        with run.work():
            pass
    result = read_run(tmp_path).result
    assert (result.total_evaluations, result.total_tokens) == (1, 0)


def test_only_stoppers_that_need_it_are_polled():
    quiet, polled = Spy(live=True, needs_polling=False), threading.Semaphore(0)
    with Supervisor([quiet, {"timeout": "1h"}]) as idle:
        with Supervisor(Spy(lambda _: polled.release(), live=True)):
            assert all(polled.acquire(timeout=10) for _ in range(20))
        assert len(quiet.states) < 8
    assert names(idle.result) == []
