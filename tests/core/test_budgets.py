import random

import anyio
import pytest

from gepa_stoppers import (
    CompositeStopper,
    ConfigurationError,
    Evaluation,
    EvolutionConfig,
    Stopper,
    Supervisor,
    Task,
    Usage,
    evolve,
    report_usage,
    reserve,
    run_sync,
)
from gepa_stoppers_limits import MaxEvaluationsStopper
from tests.core.helpers import VAL, Ladder, Noisy, evolved, names

pytestmark = pytest.mark.anyio


async def dawdle(rng):
    for _ in range(rng.randrange(3)):
        await anyio.lowlevel.checkpoint()


class AsyncCap(Stopper):
    def __init__(self, cap, rng, live=True):
        self.cap, self.rng, self.live = cap, rng, live

    async def __call__(self, state):
        await dawdle(self.rng)
        return state.total_evaluations >= self.cap


class SharedBudget(Stopper):
    live = True

    def __init__(self, unit, limit):
        self.unit, self.limit, self.spent = unit, limit, 0
        self.needs = () if unit == "evaluations" else (unit,)

    def __call__(self, state):
        return False

    async def claim(self, usage):
        await anyio.lowlevel.checkpoint()
        amount = getattr(usage, self.unit)
        if self.spent >= self.limit or self.spent + amount > self.limit:
            return False
        self.spent += amount
        return True

    async def settle(self, correction):
        self.spent += getattr(correction, self.unit)


@pytest.mark.parametrize("seed", range(60))
async def test_max_evaluations_is_exact(seed):
    rng = random.Random(seed)
    cap = rng.choice([rng.randint(1, len(VAL)), rng.randint(5, 120)])
    policy = rng.choice(
        [MaxEvaluationsStopper(cap), MaxEvaluationsStopper(cap), AsyncCap(cap, rng)]
    )
    for _ in range(rng.randrange(4)):
        mode = rng.choice(["any", "all"])
        neighbour = AsyncCap(
            10**6 if mode == "any" else 0, rng, mode == "all" or rng.random() < 0.5
        )
        policy = CompositeStopper(rng.sample([policy, neighbour], 2), mode)
    noisy, calls = Noisy(), []

    async def asynchronous(candidate, example):
        calls.append(example)
        await dawdle(rng)
        if seed % 3 == 0:
            async with Supervisor() as inner, inner.work():
                await dawdle(rng)
        return await noisy.evaluate(candidate, example)

    def blocking(candidate, example):
        return run_sync(asynchronous(candidate, example))

    task = Task({"level": "0"}, blocking if seed % 4 == 0 else asynchronous, noisy.propose)
    result = await evolved(
        task, max_iterations=10**6, max_concurrent_evals=rng.randint(1, 9), stop_callbacks=policy
    )
    assert len(calls) == len(noisy.evaluations) == result.total_evaluations == cap


async def test_a_cut_baseline_has_no_scores_and_a_cut_candidate_is_never_ranked():
    early = await evolved(stop_callbacks={"max_evaluations": 3})
    assert (early.original_score, early.final_score, early.improvement) == (None, None, None)
    assert early.evolved_components == {"level": "0"}
    late = await evolved(stop_callbacks={"max_evaluations": 13})
    assert (late.iteration_history, late.final_score) == ((), 0)
    assert late.explanation == "max_evaluations: 13 of 13 evaluations used"


async def test_the_last_evaluations_under_a_cap_finish_and_count():
    class Slow(Ladder):
        async def score(self, text, example):
            await anyio.sleep(0.06 if text == "1" and example in VAL else 0)
            return await super().score(text, example)

    result = await evolved(Slow(), stop_callbacks={"max_evaluations": 14})
    assert result.final_score == 0.001


async def test_no_reflection_is_paid_for_once_the_cap_is_reached():
    task = Ladder()
    await evolved(task, stop_callbacks={"max_evaluations": 7})
    assert task.proposals == 0


@pytest.mark.parametrize("limit", [{"max_tokens": 100}, {"max_cost": 1}])
async def test_reported_usage_ends_a_run(limit):
    def evaluate(candidate, example):
        report_usage(tokens=4)
        return Evaluation(int(candidate["level"]), tokens=6, cost=0.1)

    task = Task({"level": "0"}, evaluate, Ladder().propose)
    result = await evolved(task, stop_callbacks=limit, max_concurrent_evals=1)
    assert (result.total_evaluations, result.total_tokens) == (10, 100)
    assert result.cost == pytest.approx(1)


@pytest.mark.parametrize("cost", [None, float("nan")])
async def test_a_cost_cap_that_cannot_see_costs_is_an_error(cost):
    task = Task({"a": ""}, lambda c, e: Evaluation(1, tokens=5, cost=cost), print)
    with pytest.raises(ConfigurationError, match="max_cost needs cost") as caught:
        await evolved(task, stop_callbacks={"max_cost": 1}, max_concurrent_evals=1)
    assert caught.value.partial_result.total_evaluations == 1
    assert caught.value.partial_result.cost is None


async def test_failed_work_and_proposers_count_what_they_reported():
    def evaluate(candidate, example):
        if example == VAL[0]:
            raise TimeoutError
        if example == VAL[1]:
            report_usage(cost=10)
            raise TimeoutError
        return Evaluation(1, cost=0)

    task = Task({"a": ""}, evaluate, lambda *_: report_usage(cost=1))
    result = await evolved(task, stop_callbacks={"max_cost": 99}, max_iterations=2)
    assert result.cost == 10 + 10 + 1 + 1  # The failure, its retry, and two reflections.


@pytest.mark.parametrize("usage", [{"tokens": -1}, {"tokens": 1.5}, {"cost": "1"}, {"cost": True}])
def test_nonsense_usage_is_refused(usage):
    with pytest.raises(ConfigurationError, match="usage"):
        report_usage(**usage)


async def model_call(bill, rng):
    async with Supervisor() as inner, inner.work(tokens=100, cost=0.1):
        await dawdle(rng)
        if rng.random() < 0.9:
            bill.append(tokens := rng.randint(1, 100))
            report_usage(tokens=tokens, cost=tokens / 1000)
        else:
            bill.append(100)


@pytest.mark.parametrize("style", ["async", "blocking"])
@pytest.mark.parametrize("kind", ["tokens", "cost", "shared"])
async def test_reservations_keep_nested_calls_inside_the_budget(kind, style):
    rng, bill, noisy, shared = random.Random(1), [], Noisy(), SharedBudget("tokens", 2000)

    async def evaluate(candidate, example):
        await model_call(bill, rng)
        await model_call(bill, rng)
        return await noisy.evaluate(candidate, example)

    function = evaluate if style == "async" else lambda *args: run_sync(evaluate(*args))
    policy = {"tokens": {"max_tokens": 2000}, "cost": {"max_cost": 2}, "shared": shared}[kind]
    result = await evolved(Task({"level": "0"}, function, noisy.propose), stop_callbacks=policy)
    assert 1900 <= result.total_tokens <= 2000
    assert sum(bill) == result.total_tokens
    assert not any(record.failed_evaluations for record in result.iteration_history)
    assert shared.spent == (result.total_tokens if kind == "shared" else 0)


async def test_an_evaluation_that_swallows_a_refusal_is_still_not_scored():
    async def evaluate(candidate, example):
        try:
            await model_call([], random.Random(0))
        except BaseException:
            return 0

    result = await evolved(Task({"a": ""}, evaluate, print), stop_callbacks={"max_tokens": 50})
    assert result.original_score is None
    assert result.explanation == (
        "max_tokens: 0 of 50 tokens used, "
        "and the next call might not fit (up to 100 tokens and $0.1). "
        "A limit of 100 tokens would let it go on"
    )


async def test_admitted_work_makes_its_nested_calls_after_the_cap():
    bill = []

    async def evaluate(candidate, example):
        await anyio.sleep(0.06)
        await model_call(bill, random.Random(0))
        return 1

    policy = {"max_evaluations": 4, "max_tokens": 10_000}
    result = await evolved(Task({"a": ""}, evaluate, print), stop_callbacks=policy)
    assert (len(bill), result.original_score, names(result)) == (4, 1, ["max_evaluations"])


async def test_an_unpriced_call_is_refused_under_max_cost_and_never_free_without():
    async with Supervisor() as run, run.work(tokens=10):
        report_usage(tokens=5)
    assert (run.result.total_tokens, run.result.cost) == (5, None)
    with pytest.raises(ConfigurationError, match="no known price"):
        async with Supervisor({"max_cost": 1}), Supervisor() as inner, inner.work(tokens=10):
            pytest.fail("the call was admitted")


async def test_a_reservation_does_not_wait_for_the_work_around_it():
    async def job():
        async with run.work(tokens=40):
            await anyio.sleep(0.01)
            async with run.work(evaluations=0, tokens=40):
                pytest.fail("the call was admitted")

    with anyio.fail_after(10):
        async with Supervisor({"max_tokens": 100}) as run, anyio.create_task_group() as group:
            group.start_soon(job)
            group.start_soon(job)
    assert names(run) == ["max_tokens"]


async def test_runs_that_claim_from_one_budget_use_it_exactly():
    budget, tasks = SharedBudget("evaluations", 101), [Noisy() for _ in range(3)]
    async with anyio.create_task_group() as group:
        for task in tasks:
            group.start_soon(lambda task=task: evolved(task, stop_callbacks=budget))
    assert sum(len(task.evaluations) for task in tasks) == budget.spent == 101


async def test_a_claim_is_given_back_when_another_budget_refuses():
    roomy, tight = SharedBudget("evaluations", 100), SharedBudget("evaluations", 5)
    await evolved(stop_callbacks=[roomy, tight])
    assert roomy.spent == tight.spent == 5


def test_usage_adds_up():
    assert Usage(1, 2, 3.0) + -Usage(1, 1, 1.0) == Usage(0, 1, 2.0)


async def test_a_batch_starts_only_if_all_of_it_fits():
    for cap, expected in ((25, 20), (30, 30)):
        async with Supervisor({"max_evaluations": cap}) as run:
            while True:
                async with run.work(evaluations=10):
                    pass
        assert run.result.total_evaluations == expected
    with pytest.raises(ConfigurationError, match="0 or more"):
        run.work(evaluations=-3)


async def test_an_enclosing_cost_cap_that_cannot_see_costs_is_an_error():
    with pytest.raises(ConfigurationError, match="max_cost needs cost"):
        async with Supervisor({"max_cost": 1}):
            await evolved()


async def test_a_cost_that_is_partly_unknown_is_unknown(tmp_path):
    def evaluate(candidate, example):
        report_usage(cost=0.25)
        return Evaluation(1, cost=float("nan"))

    task = Task({"a": ""}, evaluate, print)
    assert (await evolved(task, max_iterations=0)).cost is None
    with pytest.raises(ConfigurationError, match="max_cost needs cost"):
        await evolved(task, stop_callbacks={"max_cost": 99})
    for cap, cost in ((2, None), (4, 0.5)):
        task = Task({"a": ""}, lambda c, e, cost=cost: Evaluation(1, tokens=5, cost=cost), print)
        result = await evolved(task, run_dir=tmp_path, stop_callbacks={"max_evaluations": cap})
    assert (result.total_tokens, result.cost) == (20, None)


@pytest.mark.parametrize("at_once", [1, 32])
@pytest.mark.parametrize("cap", [4000, 4150, 4250, 4350])
async def test_little_goes_on_evaluations_that_cannot_finish_and_none_in_a_rerun(
    at_once, cap, tmp_path
):
    bill, finished = [], []

    async def evaluate(candidate, example):
        for worst_case in (100, 200, 300):
            async with reserve(tokens=worst_case):
                await anyio.lowlevel.checkpoint()
                bill.append(100)
                report_usage(tokens=100)
        finished.append(example)
        return 1

    settings = {"max_concurrent_evals": at_once, "stop_callbacks": {"max_tokens": cap}}
    config, task = EvolutionConfig(run_dir=tmp_path, **settings), Task({"a": ""}, evaluate, print)
    first = await evolve(task, range(40), config=config)
    assert len(finished) == (cap - 200) // 300
    again = await evolve(task, range(40), config=config)
    assert sum(bill) == again.total_tokens == first.total_tokens
    assert names(again) == names(first) == ["max_tokens"]


async def test_what_a_refused_evaluation_needed_is_remembered(tmp_path):
    bill = []

    async def evaluate(candidate, example):
        for worst_case in (10, 1000):
            async with reserve(tokens=worst_case):
                bill.append(worst_case)
        return 1

    task = Task({"a": ""}, evaluate, print)
    for cap, calls in [(500, 1), (500, 1), (1020, 3)]:
        await evolved(task, stop_callbacks={"max_tokens": cap}, run_dir=tmp_path)
        assert len(bill) == calls
