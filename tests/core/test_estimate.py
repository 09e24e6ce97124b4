import logging

import pytest

from gepa_stoppers import EvolutionConfig, Usage, estimate, evolve, run_sync
from tests.core.worlds import Skills, examples

SETS = examples("train", 100), examples("val", 30)
TEST = examples("test", 15)


class Priced(Skills):
    def __init__(self):
        super().__init__(forgets=0.2, price=1e-5)

    def usage_range(self, examples):
        return Usage(tokens=100, cost=0.001), Usage(tokens=300, cost=0.003)

    async def propose(self, *arguments):
        return f"{await super().propose(*arguments)} #{len(self.reflections)}"  # Never a repeat.

    propose.usage_range = lambda *_: [Usage(tokens=500, cost=0.005)] * 2


@pytest.mark.parametrize("search", ["gepa", "adaptive"])
@pytest.mark.parametrize("size", [1, 3, 8, None])
@pytest.mark.parametrize(
    "limits",
    [
        {"max_iterations": 12},
        {"stop_callbacks": {"max_evaluations": 400}},
        {"stop_callbacks": {"max_cost": 0.7}},
        {"stop_callbacks": {"max_tokens": 70_000, "max_evaluations": 900}, "max_iterations": 15},
    ],
    ids=["iterations", "evaluations", "cost", "several"],
)
def test_the_ranges_hold_the_real_figures(search, size, limits):
    for seed in range(3):
        config = EvolutionConfig(search=search, reflection_minibatch_size=size, seed=seed, **limits)
        expected = estimate(task := Priced(), *SETS, testset=TEST, config=config)
        assert not task.calls
        result = run_sync(evolve(task, *SETS, testset=TEST, config=config))
        real = {
            "total_evaluations": result.total_evaluations,
            "test_evaluations": sum(example in TEST for _, example in task.calls),
            "proposals": len(task.reflections),
            "cost": result.cost,
        }
        for name, figure in real.items():
            low, high = getattr(expected, name)
            assert low <= figure <= high, name
        assert any(name in result.explanation for name in expected.first_limits)


@pytest.mark.parametrize("search", ["gepa", "adaptive"])
def test_the_ranges_allow_for_minibatches_that_are_perfect(search):
    config = EvolutionConfig(search=search, perfect_score=0, max_iterations=10**400)
    expected = estimate(Priced(), SETS[0], config=config)
    result = run_sync(evolve(Priced(), SETS[0], config=config))
    assert expected.total_evaluations[0] == result.total_evaluations
    assert expected.cost[0] == pytest.approx(result.cost)


def test_it_names_the_limit_that_comes_first_and_those_that_it_cannot_place():
    config = EvolutionConfig(
        search="gepa", max_iterations=50, stop_callbacks={"max_cost": 20, "timeout": "1h"}
    )
    priced, unpriced = (estimate(task, *SETS, config=config) for task in (Priced(), Skills()))
    assert (priced.first_limits, priced.not_estimated) == (("max_iterations",), ("timeout",))
    assert (priced.baseline_evaluations, priced.iteration_evaluations) == (30, (3, 36))
    assert (priced.proposals, priced.warnings) == ((50, 50), ())
    assert priced.cost == pytest.approx((0.43, 5.74))
    assert (unpriced.cost, unpriced.not_estimated) == (None, ("max_cost", "timeout"))


@pytest.mark.parametrize(
    ("limit", "enough"),
    [
        ({"max_evaluations": 20}, "138 evaluations"),
        ({"max_tokens": 9000}, "15,300 to 42,900 tokens"),
        ({"max_cost": 0.05}, "$0.15 to $0.43"),
    ],
)
def test_a_small_budget_is_told_what_would_do(limit, enough, caplog):
    config = EvolutionConfig(search="gepa", stop_callbacks=limit)
    [warning] = estimate(Priced(), *SETS, config=config).warnings
    assert (
        warning
        == f"{next(iter(limit))} may be too small to try 3 proposals. That can take {enough}."
    )
    with caplog.at_level(logging.WARNING):
        run_sync(evolve(Priced(), *SETS, config=config))
    assert caplog.messages == [warning]


def test_for_a_resumed_run_it_is_of_the_rest(tmp_path):
    config = EvolutionConfig(search="gepa", max_iterations=4, run_dir=tmp_path)
    run_sync(evolve(Skills(), *SETS, testset=TEST, config=config))
    journal = (tmp_path / "journal.jsonl").read_bytes()
    config.max_iterations = 10
    rest = estimate(Skills(), *SETS, testset=TEST, config=config)
    assert rest.baseline_evaluations == 0
    assert (rest.proposals, rest.test_evaluations) == ((6, 6), (0, 15))
    assert (tmp_path / "journal.jsonl").read_bytes() == journal
