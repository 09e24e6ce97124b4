"""Optimizers, and their tasks for `evolve`, against a provider that keeps its own bill."""

from contextlib import nullcontext

import optuna
import pytest

from gepa_stoppers import (
    ConfigurationError,
    EvolutionConfig,
    StopReason,
    Supervisor,
    evolve,
    run_sync,
)
from gepa_stoppers_bridges import optuna as optuna_bridge
from gepa_stoppers_bridges.adk import AgentTask
from gepa_stoppers_bridges.gepa import AdapterTask
from gepa_stoppers_meter import meter
from tests.bridges.real import http_hosts as hosts
from tests.bridges.real import optimizer_hosts as fakes
from tests.bridges.real.helpers import SharedTokens, assert_billed, names, share_used
from tests.bridges.real.http_hosts import HTTP_OPTIMIZERS, adapter_task, adk_task
from tests.bridges.real.optimizer_hosts import OPTIMIZERS, SEED, Problem, level
from tests.meter.provider import Reply

TOKENS = {"gepa": 4000, "dspy": 16_000, "gepa-adk": 7000, "optuna": 600}
"""Enough for a few iterations."""


@pytest.fixture(autouse=True)
def levelling(provider):
    provider.respond = hosts.levelling


@pytest.mark.parametrize("limit", ["max_tokens", "max_cost"])
@pytest.mark.parametrize("name", HTTP_OPTIMIZERS)
def test_a_limit_holds_and_the_best_is_kept(name, limit, provider):
    policy = {limit: TOKENS[name] if limit == "max_tokens" else TOKENS[name] * 0.17e-6}

    stop, best = HTTP_OPTIMIZERS[name](policy)

    assert 0.3 < share_used(policy, provider) <= 1
    assert_billed(stop.result, provider)
    assert (stop.result.stop_reason, names(stop)) == (StopReason.STOPPER_TRIGGERED, [limit])
    assert best > 1
    assert best == pytest.approx(
        stop.result.final_score * {"gepa-adk": 50, "optuna": 1}.get(name, 100)
    )


@pytest.mark.parametrize("name", HTTP_OPTIMIZERS)
def test_a_stop_before_any_score_leaves_no_best(name, provider):
    stop, best = HTTP_OPTIMIZERS[name]({"max_tokens": 5})

    assert (bool(best), provider.requests, names(stop)) == (False, [], ["max_tokens"])


@pytest.mark.parametrize("name", HTTP_OPTIMIZERS)
def test_the_meters_errors_leave_the_block(name, provider, monkeypatch):
    monkeypatch.setattr(hosts, "MODEL", "home-made")

    with pytest.raises(ConfigurationError, match="no known price"):
        HTTP_OPTIMIZERS[name]({"max_cost": 1})

    assert provider.requests == []


@pytest.mark.parametrize("name", HTTP_OPTIMIZERS)
def test_a_meter_around_the_bridge_gives_it_prices(name, provider, monkeypatch):
    monkeypatch.setattr(hosts, "MODEL", "home-made")

    with meter(prices={"input": 1, "output": 1}):
        stop, _ = HTTP_OPTIMIZERS[name]({"max_cost": 1, "max_evaluations": 7})

    assert 0 < stop.result.cost == pytest.approx(provider.tokens / 1e6)


@pytest.mark.parametrize("name", HTTP_OPTIMIZERS)
@pytest.mark.parametrize("whose", ["the house's", "an enclosing run's", "shared"])
def test_a_limit_from_elsewhere_holds(name, whose, provider, house):
    tokens = TOKENS[name]
    if whose == "the house's":
        house(f"[stop]\nmax_tokens = {tokens}")
    around = Supervisor({"max_tokens": tokens}) if whose == "an enclosing run's" else nullcontext()

    with around:
        HTTP_OPTIMIZERS[name](SharedTokens(tokens) if whose == "shared" else None)

    assert 0.3 * tokens < provider.tokens <= tokens


def test_a_budget_alone_ends_dspy_when_every_call_fails(provider):
    provider.script(Reply(status=401))

    with pytest.raises(ConfigurationError, match="25 iterations in a row"):
        hosts.with_dspy({"max_cost": 1})


@pytest.mark.parametrize("name", ["gepa", "gepa-adk", "optuna"])
def test_a_budget_that_sees_no_calls_is_an_error_unless_another_limit_bounds_the_run(name):
    host = OPTIMIZERS[name]

    with pytest.raises(ConfigurationError, match="spent nothing"):
        host.run(host.bridge({"max_cost": 1}), Problem(iterations=40))
    host.run(stop := host.bridge({"max_cost": 1, "timeout": "1h"}), Problem(iterations=40))

    assert stop.result.total_iterations == 40


def test_optuna_leaves_another_workers_trial_running():
    study = optuna.create_study()

    def objective(trial):
        study.add_trial(optuna.create_trial(state=optuna.trial.TrialState.RUNNING))
        return int(hosts.ask(SEED))

    with optuna_bridge.Bridge({"max_tokens": 5}, study) as stop:
        study.optimize(objective, callbacks=[stop])

    assert [trial.state.name for trial in study.trials] == ["FAIL", "RUNNING"]


@pytest.mark.parametrize(
    "make",
    [adapter_task, lambda: adapter_task(thread_safe=True), adk_task],
    ids=["adapter", "thread-safe adapter", "ADK agent"],
)
def test_a_task_holds_a_cost_limit(make, provider):
    policy = {"max_cost": 0.0006}

    config = EvolutionConfig(stop_callbacks=policy, max_iterations=99)
    result = run_sync(evolve(*make(), config=config))

    assert 0.3 < share_used(policy, provider) <= 1
    assert_billed(result, provider)
    assert names(result) == ["max_cost"]
    assert level(*result.evolved_components.values()) > 1


def test_an_adk_agents_scorer_and_proposer_are_counted(provider):
    task = AgentTask(
        hosts.adk_agent(),
        scorer=lambda output, example: int(hosts.ask(f"level={output}")) / 100,
        propose=lambda component, candidate, trials: f"level={hosts.ask('level=2')}",
    )
    config = EvolutionConfig(stop_callbacks={"max_cost": 1}, max_iterations=1)

    result = run_sync(evolve(task, hosts.ADK_ROWS, config=config))

    assert provider.billed_calls == 2 * result.total_evaluations + 1
    assert_billed(result, provider)


def test_an_adapter_whose_evaluation_nothing_counted_is_an_error():
    task = AdapterTask(fakes.Adapter(Problem()), {"instruction": SEED})

    with pytest.raises(ConfigurationError, match="an evaluation reported none"):
        run_sync(evolve(task, fakes.ROWS, config=EvolutionConfig(stop_callbacks={"max_cost": 1})))
