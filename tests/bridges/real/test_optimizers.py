import signal

import dspy
import gepa_adk
import optuna
import pytest

from gepa_stoppers import ConfigurationError, StopperError, StopReason, Supervisor
from gepa_stoppers_bridges import gepa_adk as gepa_adk_bridge
from gepa_stoppers_bridges import optuna as optuna_bridge
from tests.bridges.real import optimizer_hosts as hosts
from tests.bridges.real.adk_agent import EXAMPLES, Adk, Reflection, Scorer
from tests.bridges.real.helpers import SharedBudget, Watcher, names
from tests.bridges.real.optimizer_hosts import OPTIMIZERS, PRICES, Problem

GEPA, DSPY = OPTIMIZERS["gepa"], OPTIMIZERS["dspy"]


@pytest.fixture(params=OPTIMIZERS)
def host(request):
    return OPTIMIZERS[request.param]


def test_a_threshold_reads_mean_scores(host):
    stop = host.bridge({"score_threshold": 0.35})

    assert host.run(stop, Problem()) == 4
    assert names(stop) == ["score_threshold"]


def test_a_plateau_counts_iterations_without_a_new_best(host):
    watcher = Watcher()
    stop = host.bridge({"plateau": 2}, observers=watcher)

    assert host.run(stop, Problem(highest=3)) == 3
    assert [record.accepted for record in watcher.records] == [True, True, False, False]
    assert [record.score for record in watcher.records[:3]] == pytest.approx([0.2, 0.3, 0])


def test_a_host_that_ends_by_itself_ends_the_run(host):
    watcher, problem, before = Watcher(), Problem(iterations=2), signal.getsignal(signal.SIGTERM)
    stop = host.bridge("signal", observers=watcher)

    host.run(stop, problem)

    assert watcher.results == [stop.result]
    assert (stop.result.stop_reason, stop.stopped_by) == (StopReason.COMPLETED, ())
    assert (len(watcher.records), stop.result.total_evaluations) == (2, problem.evaluations)
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_host_that_raises_ends_the_run(host):
    watcher, before = Watcher(), signal.getsignal(signal.SIGTERM)
    stop = host.bridge({"signal": True, "score_threshold": 0.25}, observers=watcher)

    with pytest.raises(KeyboardInterrupt):
        host.run(stop, Problem(fails_at=1))

    assert [each.stop_reason for each in watcher.results] == [StopReason.KEYBOARD_INTERRUPT]
    assert signal.getsignal(signal.SIGTERM) == before
    assert host.run(stop, Problem()) == 3


@pytest.mark.parametrize("name", ["gepa", "gepa-adk", "optuna"])
def test_a_timeout_keeps_the_result_of_a_host_that_calls_no_model(name):
    host = OPTIMIZERS[name]
    stop = host.bridge({"timeout": 0.000001})

    assert host.run(stop, Problem()) in (1, 2)  # Optuna has no baseline to stop after.
    assert names(stop) == ["timeout"]


def test_a_stop_refuses_the_next_call_of_a_model(tmp_path):
    class Stopping(Problem):
        def score(self, level):
            if level == 3:
                (tmp_path / "stop").touch()
            return super().score(level)

    stop, engine = DSPY.bridge({"file": tmp_path / "stop"}), hosts.Engine()

    hosts.run_dspy(stop, Stopping(), hosts.dspy_lm(engine))

    assert (len(engine.requests), names(stop)) == (18, ["file"])
    assert stop.best.signature.instructions == "level=2"


def test_a_stopper_that_raises_is_not_swallowed(host):
    with pytest.raises(StopperError, match="ZeroDivisionError") as raised:
        host.run(host.bridge(lambda state: state.iteration and 1 / 0), Problem())

    assert raised.value.partial_result.total_iterations == 1


def test_an_observer_that_raises_is_not_swallowed(host):
    stop = host.bridge(None, observers=lambda record, candidate_id: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        host.run(stop, Problem())

    assert (stop.result.stop_reason, stop.result.total_iterations) == (StopReason.ERROR, 1)


def test_a_bridge_in_use_is_refused(host):
    stop = host.bridge(None, observers=lambda record, candidate_id: host.run(stop, Problem()))

    with pytest.raises(ConfigurationError, match="in use"):
        host.run(stop, Problem())


def test_a_policy_that_the_host_was_not_given_is_an_error():
    study = optuna.create_study()

    with pytest.raises(ConfigurationError, match="never asked"), optuna_bridge.Bridge(None, study):
        study.optimize(lambda trial: 1.0, n_trials=1)
    with (
        pytest.raises(ConfigurationError, match="never asked"),
        OPTIMIZERS["gepa-adk"].bridge(None),
    ):
        pass


@pytest.mark.parametrize(
    ("policy", "message"),
    [({"has_tool_call": "x"}, "needs tool_calls"), (SharedBudget(5), "shared budget")],
)
def test_what_no_optimizer_supplies_is_refused(host, policy, message):
    with pytest.raises(ConfigurationError, match=message):
        host.run(host.bridge(policy), Problem(fails_at=1))


def test_gepa_needs_the_block_and_the_callback():
    stop = GEPA.bridge({"max_evaluations": 10})

    with pytest.raises(ConfigurationError, match="should be inside `with"):
        hosts.optimize(stop, Problem())
    with pytest.raises(ConfigurationError, match="never asked"), stop:
        hosts.optimize(None, Problem(iterations=1))
    with pytest.raises(ConfigurationError, match="one optimization"), stop:
        [hosts.optimize(stop, Problem()) for _ in range(2)]


def test_a_run_inside_the_host_is_stopped_and_leaves_the_block(tmp_path):
    class Nested(Problem):
        def score(self, level):
            (tmp_path / "stop").touch()
            with Supervisor() as inner, inner.work():
                return super().score(level)

    problem = Nested()
    with GEPA.bridge({"file": tmp_path / "stop"}) as stop:
        hosts.optimize(stop, problem)
        pytest.fail("the block should have been left")

    assert (problem.evaluations, names(stop)) == (0, ["file"])


def test_gepa_resumed_keeps_its_count_of_evaluations(tmp_path):
    for cap, best in [(12, "level=2"), (21, "level=3")]:
        with GEPA.bridge({"max_evaluations": cap}) as stop:
            result = hosts.optimize(stop, Problem(), run_dir=str(tmp_path))

        assert (result.best_candidate["instruction"], stop.result.total_iterations) == (best, 1)


def test_dspy_counts_every_call_in_every_thread():
    stop, engine = DSPY.bridge({"max_evaluations": 21}, prices=PRICES), hosts.Engine()

    assert hosts.run_dspy(stop, Problem(), hosts.dspy_lm(engine), threads=3) == 3
    assert len(engine.requests) == 23
    assert (stop.result.total_tokens, stop.result.cost) == pytest.approx((23 * 15, 0.23))


def test_dspy_gives_a_model_in_this_process_the_cap_that_fits():
    stop, engine = DSPY.bridge({"max_tokens": 2000}), hosts.Engine()

    hosts.run_dspy(stop, Problem(), hosts.dspy_lm(engine))

    assert engine.requests
    assert all(0 < request.config.max_tokens < 2000 for request in engine.requests)
    assert (stop.result.total_tokens, names(stop)) == (15 * len(engine.requests), ["max_tokens"])


def test_dspy_answers_from_its_cache_are_free(monkeypatch):
    monkeypatch.setattr(dspy, "cache", dspy.cache)
    dspy.configure_cache(enable_disk_cache=False)
    stop, engine = DSPY.bridge({"max_evaluations": 12}, prices=PRICES), hosts.Engine()

    hosts.run_dspy(stop, Problem(), hosts.dspy_lm(engine, cache=True))

    assert len(engine.requests) == 7
    assert (stop.result.total_tokens, stop.result.cost) == pytest.approx((7 * 15, 0.07))


def test_dspy_says_when_only_its_cache_answers_under_a_budget(monkeypatch, caplog):
    monkeypatch.setattr(dspy, "cache", dspy.cache)
    dspy.configure_cache(enable_disk_cache=False)
    lm = hosts.dspy_lm(hosts.Engine(), cache=True)

    for _ in range(2):
        caplog.clear()
        stop = DSPY.bridge({"max_cost": 99}, prices=PRICES)
        hosts.run_dspy(stop, Problem(iterations=26), lm)

    assert (stop.result.cost, caplog.text.count("come from a cache")) == (0, 1)


def test_dspy_without_a_price_cannot_limit_cost():
    problem = Problem()

    with pytest.raises(ConfigurationError, match="no known price"):
        hosts.run_dspy(DSPY.bridge({"max_cost": 1}), problem, hosts.dspy_lm(hosts.Engine()))

    assert problem.evaluations == 0


def test_dspy_without_usage_is_not_taken_for_its_cache():
    stop, lm = DSPY.bridge(None, prices=PRICES), hosts.dspy_lm(hosts.Engine(measured=False))

    hosts.run_dspy(stop, Problem(iterations=1), lm)

    assert stop.result.estimated_cost == pytest.approx(stop.result.cost)
    assert stop.result.cost > 0


def test_dspy_without_a_price_makes_an_enclosing_cost_unknown():
    with Supervisor() as outer:
        outer.report(cost=0.5)
        hosts.run_dspy(DSPY.bridge(None), Problem(iterations=1), hosts.dspy_lm(hosts.Engine()))

    assert outer.result.cost is None


def test_gepa_adk_counts_models_in_this_process():
    adk, watcher = Adk(), Watcher()
    config = hosts.adk_config(reflection_model=Reflection(), max_iterations=1)

    with gepa_adk_bridge.Bridge(None, config, prices=PRICES, observers=watcher) as stop:
        gepa_adk.run_sync(gepa_adk.evolve(adk.agent, EXAMPLES, scorer=Scorer(), config=stop.config))

    # The reflection model gives no usage.
    assert [call.estimated for call in watcher.calls].count(True) == 1
    assert stop.result.cost - stop.result.estimated_cost == pytest.approx(len(adk.requests) / 100)


def test_gepa_adk_refuses_score_stoppers_under_sums():
    with pytest.raises(ConfigurationError, match='acceptance_metric="mean"'):
        gepa_adk_bridge.Bridge({"score_threshold": 0.9}, hosts.adk_config(acceptance_metric="sum"))


def test_gepa_adk_keeps_the_configs_own_callbacks():
    seen = []

    async def on_iteration(record, candidate_id):
        seen.append(record.component_text)

    config = hosts.adk_config(
        on_iteration=on_iteration, stop_callbacks=[lambda state: state.iteration == 2]
    )
    stop = gepa_adk_bridge.Bridge({"max_evaluations": 100}, config)

    hosts.run_gepa_adk(stop, Problem())

    assert seen == ["level=2", "level=3"]
    assert (stop.result.total_iterations, stop.stopped_by) == (2, ())
    assert config.on_iteration is on_iteration


@pytest.mark.parametrize(("policy", "trials"), [({"score_threshold": -2}, 3), ({"plateau": 2}, 6)])
def test_optuna_minimizing(policy, trials):
    study, losses = optuna.create_study(direction="minimize"), [5, 3, 2, 1, 4, 6, 0]

    with optuna_bridge.Bridge(policy, study) as stop:
        study.optimize(lambda trial: losses[trial.number], callbacks=[stop])

    assert (len(study.trials), names(stop)) == (trials, [*policy])
    assert stop.result.final_score == -study.best_value


def test_optuna_counts_trials_that_have_no_score():
    def objective(trial):
        if trial.number == 0:
            trial.report(0.0, step=1)
            raise optuna.TrialPruned
        return [float("nan"), float("inf"), 1.0][trial.number - 1]

    study, watcher = optuna.create_study(), Watcher()
    with optuna_bridge.Bridge({"max_evaluations": 4}, study, observers=watcher) as stop:
        study.optimize(objective, callbacks=[stop])

    assert [record.score for record in watcher.records] == [None, None, None, -1.0]


def test_optuna_in_threads_counts_every_trial():
    study = optuna.create_study()

    with optuna_bridge.Bridge({"max_evaluations": 10}, study) as stop:
        study.optimize(lambda trial: 1.0, n_trials=100, n_jobs=3, callbacks=[stop])

    assert 10 <= len(study.trials) == stop.result.total_evaluations <= 13


def test_optuna_with_two_objectives_needs_a_score():
    study, policy = optuna.create_study(directions=["minimize", "maximize"]), {"score_threshold": 2}

    with pytest.raises(ConfigurationError, match="several objectives"):
        optuna_bridge.Bridge(policy, study)
    with optuna_bridge.Bridge(policy, study, score=lambda trial: trial.values[1]) as stop:
        study.optimize(lambda trial: (0, trial.number), n_trials=9, callbacks=[stop])

    assert len(study.trials) == 3
