"""`evolve` on what users of gepa, DSPy, Google ADK and gepa-adk already have."""

import os
import signal
import threading

import dspy
import pytest
from dspy.teleprompt.gepa.gepa_utils import DspyAdapter
from gepa.adapters.default_adapter.default_adapter import DefaultAdapter
from gepa_adk.adapters import stoppers

from gepa_stoppers import (
    ConfigurationError,
    Evaluation,
    EvolutionConfig,
    EvolutionError,
    evolve,
    run_sync,
)
from gepa_stoppers_bridges.gepa import AdapterTask
from gepa_stoppers_llm import generate_text
from tests.bridges.real import optimizer_hosts as hosts
from tests.bridges.real.adk_agent import EXAMPLES, Adk, Scorer
from tests.bridges.real.helpers import names
from tests.bridges.real.optimizer_hosts import ROWS, SEED, Adapter, Problem
from tests.llm.helpers import scripted


def run(task, examples, policy=None, **settings):
    config = EvolutionConfig(stop_callbacks=policy, **{"max_iterations": 6, **settings})
    return run_sync(evolve(task, examples, config=config))


def adapter_task(problem, **options):
    return AdapterTask(Adapter(problem), {"instruction": SEED}, **options)


def test_an_adapter_gets_an_exact_budget_and_resumes(tmp_path):
    problem = Problem()

    first = run(adapter_task(problem), ROWS, {"max_evaluations": 7}, run_dir=tmp_path)
    assert (problem.evaluations, first.evolved_components) == (7, {"instruction": "level=2"})

    second = run(adapter_task(problem), ROWS, {"max_evaluations": 12}, run_dir=tmp_path)
    assert (problem.evaluations, second.evolved_components) == (12, {"instruction": "level=4"})


def test_an_adapter_without_a_proposer_uses_gepas_prompt():
    prompts = []

    def reflect(prompt):
        prompts.append(prompt)
        return "```\nSay yes.\n```"

    adapter = DefaultAdapter(lambda messages: messages[0]["content"])
    rows = [{"input": row, "answer": "yes", "additional_context": {}} for row in ROWS]
    task = AdapterTask(adapter, {"system": "Say no."}, reflection_lm=reflect)

    result = run(task, rows, {"score_threshold": 1})

    assert result.evolved_components == {"system": "Say yes."}
    assert prompts[0].count("The correct answer is 'yes'") == 3


def test_dspys_adapter_resumes_though_its_trajectories_are_not_json(tmp_path):
    lm, problem = hosts.dspy_lm(hosts.Engine()), Problem()
    program, metric, trainset = hosts.dspy_parts(problem)

    def feedback(module_outputs, **others):
        return {"score": int(module_outputs.answer) / 10, "feedback": "Aim higher."}

    adapter = DspyAdapter(program, metric, {"self": feedback}, reflection_lm=lm)
    with dspy.context(lm=lm):
        for cap in (3, 6):
            task = AdapterTask(adapter, {"self": SEED})
            result = run(task, trainset, {"max_evaluations": cap}, run_dir=tmp_path)

    assert (problem.evaluations, result.evolved_components) == (6, {"self": "level=2"})


def test_an_adapter_is_called_serially_and_a_stop_starts_no_more():
    released, entered = threading.Event(), []

    class Hung(Problem):
        def score(self, level):
            entered.append(level)
            return released.wait(60)

    result = run(adapter_task(Hung()), ROWS, {"timeout": 1})
    released.set()
    threading.Event().wait(0.2)

    assert (entered, names(result)) == ([1], ["timeout"])
    assert result.elapsed_seconds < 30


def test_a_thread_safe_adapter_is_called_concurrently():
    together = threading.Barrier(3, timeout=30)

    class Meeting(Problem):
        def score(self, level):
            together.wait()
            return 1.0

    assert run(adapter_task(Meeting(), thread_safe=True), ROWS, max_iterations=0).final_score == 1


def test_an_adapter_that_makes_no_records_says_why():
    adapter = Adapter(Problem())
    adapter.make_reflective_dataset = lambda *args: {}["trajectory"]
    task = AdapterTask(adapter, {"instruction": SEED})

    with pytest.raises(EvolutionError, match=r"no reflective records.*KeyError"):
        run(task, ROWS)


def test_an_adapter_needs_exactly_one_proposer():
    with pytest.raises(ConfigurationError, match="reflection_lm"):
        adapter_task(Problem(), reflection_lm=str)
    with pytest.raises(ConfigurationError, match="reflection_lm"):
        AdapterTask(DefaultAdapter(str), {"system": "Hello."})


def test_an_adk_agent_gets_an_exact_budget_and_resumes(tmp_path):
    adk = Adk(prices={"input": 1000, "output": 2000})

    run(adk.task, EXAMPLES, {"max_evaluations": 7}, run_dir=tmp_path)
    assert len(adk.requests) == 14
    result = run(adk.task, EXAMPLES, {"max_evaluations": 9}, run_dir=tmp_path)

    assert (len(adk.requests), result.evolved_components) == (18, {"instruction": "level=3"})
    assert (result.total_tokens, result.cost) == pytest.approx((18 * 15, 0.36))
    assert adk.agent.instruction == SEED
    assert adk.trials[0].output == "1"
    assert adk.trials[0].trace == [
        {"tool": "look_up", "arguments": {"word": "level"}, "result": {"found": "level"}}
    ]


def test_an_unpriced_adk_agent_makes_the_cost_unknown_though_a_scorer_has_a_price(tmp_path):
    adk = Adk(scorer=lambda output, example: Evaluation(1.0, cost=0.5))

    result = run(adk.task, EXAMPLES, max_iterations=0, run_dir=tmp_path)

    assert (result.total_tokens, result.cost) == (6 * 15, None)


def test_a_token_limit_refuses_an_adk_agents_call():
    adk = Adk()

    result = run(adk.task, EXAMPLES, {"max_tokens": 10}, max_concurrent_evals=1)

    assert (len(adk.requests), names(result), result.final_score) == (0, ["max_tokens"], None)


def test_an_adk_agent_takes_a_gepa_adk_scorer():
    adk = Adk(scorer=Scorer())

    result = run(adk.task, EXAMPLES, {"score_threshold": 1})

    assert result.evolved_components == {"instruction": "level=3"}
    assert {trial.feedback for trial in adk.trials} == {f"{row}: higher" for row in ROWS}


def test_an_adk_agents_scorer_may_call_a_model():
    critic = scripted("0.5", prices={"input": 1, "output": 1})

    async def scorer(output, example):
        return float((await generate_text(critic, output)).text)

    result = run(Adk(scorer=scorer).task, EXAMPLES, max_iterations=0)

    assert (result.final_score, result.total_tokens) == (0.5, 6 * 15 + 3 * 100)


@pytest.mark.parametrize("scorer", ["exact", lambda output: 1.0])
def test_an_adk_agents_scorer_is_checked_at_once(scorer):
    with pytest.raises(ConfigurationError, match=r"a function of \(output, example\)"):
        Adk(scorer=scorer)


@pytest.mark.parametrize(
    ("examples", "policy", "message"),
    [(EXAMPLES, {"max_cost": 1}, "needs a price"), ([{"question": "a"}], None, "an input")],
)
def test_what_an_adk_agent_cannot_do_is_refused_before_any_call(examples, policy, message):
    adk = Adk()

    with pytest.raises(ConfigurationError, match=message):
        run(adk.task, examples, policy)

    assert adk.requests == []


@pytest.mark.parametrize(
    ("stopper", "iterations"),
    [
        (stoppers.MaxEvaluationsStopper(7), 2),
        (stoppers.ScoreThresholdStopper(0.25), 2),
        (stoppers.TimeoutStopper(0.000001), 0),
        (stoppers.FileStopper(__file__), 0),
        (stoppers.RegressionStopper(window=1), 3),
        (
            stoppers.CompositeStopper(
                [stoppers.ScoreThresholdStopper(0.15), stoppers.MaxEvaluationsStopper(9)], "all"
            ),
            2,
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_gepa_adks_stoppers_work_unchanged(stopper, iterations):
    for _ in range(2):
        result = run(adapter_task(Problem(highest=3)), ROWS, [stopper])

        assert (result.total_iterations, names(result)) == (iterations, [type(stopper).__name__])


def test_gepa_adks_signal_stopper_works_unchanged():
    def terminate(record, candidate_id):
        os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait(0.2)

    result = run(adapter_task(Problem()), ROWS, [stoppers.SignalStopper()], on_iteration=terminate)

    assert (result.total_iterations, names(result)) == (1, ["SignalStopper"])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
