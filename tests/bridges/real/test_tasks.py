"""`evolve` on what users of gepa, DSPy, Google ADK and gepa-adk already have."""

import json
import os
import signal
import textwrap
import threading
from contextlib import nullcontext

import dspy
import pytest
from dspy.teleprompt.gepa.gepa_utils import DspyAdapter
from gepa.adapters.default_adapter.default_adapter import DefaultAdapter
from gepa.core.adapter import EvaluationBatch
from gepa_adk import CriticOutput
from gepa_adk.adapters import stoppers
from google.adk.agents import LlmAgent
from google.adk.models.lite_llm import LiteLlm
from google.adk.tools import AgentTool
from google.genai.types import GenerateContentConfig

from gepa_stoppers import (
    ConfigurationError,
    Evaluation,
    EvolutionConfig,
    EvolutionError,
    evolve,
    report_usage,
    run_sync,
)
from gepa_stoppers_bridges.adk import AgentTask
from gepa_stoppers_bridges.dspy import ProgramTask
from gepa_stoppers_bridges.gepa import AdapterTask
from gepa_stoppers_llm import generate_text
from tests.bridges.real import optimizer_hosts as hosts
from tests.bridges.real.adk_agent import EXAMPLES, Adk, Critic, Scorer, look_up
from tests.bridges.real.helpers import names
from tests.bridges.real.optimizer_hosts import ROWS, SEED, Adapter, Problem
from tests.llm.helpers import scripted
from tests.meter.provider import Reply

ONCE = {"max_iterations": 1}


def run(task, examples, policy=None, **settings):
    settings = {"search": "gepa", "max_iterations": 6, **settings}
    config = EvolutionConfig(stop_callbacks=policy, **settings)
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


def test_a_stop_starts_no_other_batch(tmp_path):
    released, entered = threading.Event(), []

    class Hung(Problem):
        def score(self, level):
            entered.append(level)
            (tmp_path / "stop").touch()
            return released.wait(60)

    policy = {"file": {"path": tmp_path / "stop", "grace": 0}}
    result = run(adapter_task(Hung()), ROWS, policy, max_concurrent_evals=2)
    released.set()
    threading.Event().wait(0.2)

    assert (entered, names(result)) == ([1, 1], ["file"])
    assert result.elapsed_seconds < 30


class Batches(Adapter):
    """Scores each example as itself, in tenths, and says that a call costs 1."""

    def __init__(self):
        self.batches, self.records = [], []

    def evaluate(self, batch, candidate, capture_traces=False):
        self.batches.append(batch)
        report_usage(cost=len(batch))
        return EvaluationBatch(batch, [example / 10 for example in batch], batch)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        return {"instruction": [{"Inputs": each} for each in eval_batch.trajectories]}

    def propose_new_texts(self, candidate, reflective_dataset, components_to_update):
        self.records += reflective_dataset["instruction"]
        return {"instruction": "new"}


def run_batches(examples, policy=None, **settings):
    task = AdapterTask(adapter := Batches(), {"instruction": SEED})
    return adapter, run(task, examples, policy, **settings)


def test_an_adapter_gets_the_examples_that_run_at_once_as_one_batch():
    adapter, result = run_batches(range(7), max_iterations=1, max_concurrent_evals=4)

    assert adapter.batches[:2] == [[0, 1, 2, 3], [4, 5, 6]]
    assert [each.seed.score for each in result.examples] == [n / 10 for n in range(7)]
    assert sorted(each["Inputs"] for each in adapter.records) == sorted(adapter.batches[2])
    assert result.cost == result.total_evaluations == 10


def test_a_cost_limit_holds_though_one_evaluation_pays_for_a_batch():
    adapter, result = run_batches([1] * 30, {"max_cost": 20.5})

    assert max(map(len, adapter.batches)) == 5
    assert (result.cost, names(result)) == (20, ["max_cost"])


def test_an_example_that_fails_its_batch_fails_only_itself():
    _, result = run_batches([1, 2, "three", 4], max_iterations=0)

    assert [each.seed.score for each in result.examples] == [0.1, 0.2, 0, 0.4]
    assert "TypeError" in result.last_failure


def test_results_that_leave_an_example_out_are_not_given_to_its_neighbours():
    class Dropping(Batches):
        def evaluate(self, batch, candidate, capture_traces=False):
            return super().evaluate([each for each in batch if each != 2], candidate)

    result = run(AdapterTask(Dropping(), {"instruction": SEED}), [1, 2, 3], max_iterations=0)

    assert [each.seed.score for each in result.examples] == [0.1, 0, 0.3]


def test_an_adapter_is_not_asked_to_reflect_on_perfect_examples():
    task = AdapterTask(adapter := Batches(), {"instruction": SEED})

    result = run_sync(evolve(task, [10, 10, 10], [5, 5]))

    assert (adapter.records, result.total_evaluations) == ([], 5)


def test_a_reflection_model_may_have_litellms_name(provider):
    provider.script(Reply("```\nlevel=7\n```"), Reply("<new_instruction>level=8</new_instruction>"))
    adapter, name = Adapter(Problem()), "openai/gpt-6-luna"
    adapter.propose_new_texts = None
    program, metric, trainset = hosts.dspy_parts(Problem())

    adapted = run(AdapterTask(adapter, {"instruction": SEED}, reflection_lm=name), ROWS, **ONCE)
    with dspy.context(lm=hosts.dspy_lm(hosts.Engine())):
        programmed = run(ProgramTask(program, metric, reflection_lm=name), trainset, **ONCE)

    assert (adapted.final_score, programmed.final_score) == pytest.approx((0.7, 0.8))
    assert [each.body["model"] for each in provider.requests] == ["gpt-6-luna"] * 2
    assert adapted.cost > 0


@pytest.mark.parametrize(
    ("given", "line"),
    [
        (lambda: Adk().agent, "AgentTask(agent, scorer="),
        (lambda: dspy.Predict("question -> answer"), "ProgramTask(program, metric, "),
        (lambda: Adapter(Problem()), "AdapterTask(adapter, seed_candidate)"),
        (lambda: DefaultAdapter(str), "AdapterTask(adapter, seed_candidate, reflection_lm="),
    ],
)
def test_a_frameworks_own_object_is_refused_with_lines_that_make_a_task(given, line):
    with pytest.raises(ConfigurationError) as raised:
        run(own := given(), EXAMPLES)

    code = textwrap.dedent(str(raised.value).split("\n\n", 1)[1].split("\n\nThe ")[0])
    names = dict.fromkeys(("agent", "program", "adapter"), own)
    exec(code, names := names | {"metric": lambda gold, pred: 1, "seed_candidate": {"a": "b"}})
    assert line in code
    assert names["task"].components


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


GRADE = {"feedback": "Thin.", "actionable_guidance": "Cite it.", "dimension_scores": {"depth": 0.1}}
GRADED = 'Thin.\nactionable_guidance: Cite it.\ndimension_scores: {"depth": 0.1}'


def critic(reply, **options):
    model = Critic(reply=reply, requests=[])
    return LlmAgent(name="critic", model=model, instruction="Be strict.", **options)


def test_all_that_a_gepa_adk_scorer_says_reaches_the_reflection():
    scorer = Scorer()
    scorer.score = lambda *_: (0.5, GRADE)

    run((adk := Adk(scorer=scorer)).task, EXAMPLES, **ONCE)

    assert {trial.feedback for trial in adk.trials} == {GRADED}


@pytest.mark.parametrize(("schema", "form"), [(CriticOutput, "{}"), (None, "```json\n{}\n```")])
def test_an_adk_agent_takes_a_critic_agent(schema, form):
    judge = critic(form.format(json.dumps({"score": 0.25, **GRADE})), output_schema=schema)
    adk = Adk(scorer=judge)

    result = run(adk.task, EXAMPLES, **ONCE)

    assert {(trial.score, trial.feedback) for trial in adk.trials} == {(0.25, GRADED)}
    assert result.total_tokens == result.total_evaluations * (2 * 15 + 100)
    asked = judge.model.requests[0].contents[0].parts[0].text
    assert "<agent_output>\n1\n</agent_output>\n<expected_output>\n3\n" in asked
    assert adk.task.perfect_score == (schema and 1)


@pytest.mark.parametrize("reply", ["Quite good.", '{"feedback": "Fine."}', '{"score": "high"}'])
def test_a_critic_that_gives_no_score_is_a_failure(reply):
    with pytest.raises(EvolutionError, match=r"with a score|should be a number"):
        run(Adk(scorer=critic(reply)).task, EXAMPLES)


def test_an_adk_agent_takes_a_scorers_name():
    result = run(Adk(scorer="number").task, [{"input": "a", "expected": "2.0"}])

    assert (result.evolved_components, result.final_score) == ({"instruction": "level=2"}, 1)
    assert result.total_iterations == 1
    with pytest.raises(ConfigurationError, match="contains"):
        Adk(scorer="exakt")
    with pytest.raises(ConfigurationError, match="example 4 has none"):
        run(Adk(scorer="exact").task, [*EXAMPLES, {"input": "d"}])


def lite(name="openai/gpt-6-luna", **options):
    return {"model": LiteLlm(name, **options)}


@pytest.mark.parametrize(
    ("before", "after", "what"),
    [
        (lite(), lite("openai/gpt-6.1-terra"), "model"),
        (lite(), lite(temperature=0.5), "model"),
        ({}, {"generate_content_config": GenerateContentConfig(temperature=1)}, "model"),
        ({}, {"tools": [look_up, AgentTool(LlmAgent(name="aide", model="gemini-3"))]}, "model"),
        ({}, {"tools": []}, "agent"),
        ({}, {"scorer": "exact"}, "scorer"),
        (lite(), lite(api_key="another", timeout=5), None),
    ],
)
def test_an_adk_agents_scores_are_not_reused_for_another(tmp_path, provider, before, after, what):
    def attempt(changes):
        scorer = changes.get("scorer", "number")
        agent = Adk().agent.clone(update={k: v for k, v in changes.items() if k != "scorer"})
        task = AgentTask(agent, scorer=scorer, propose=lambda *_: "")
        return run(task, EXAMPLES, max_iterations=0, run_dir=tmp_path)

    attempt(before)

    with pytest.raises(ConfigurationError, match=f"another {what}") if what else nullcontext():
        assert attempt(after).total_evaluations == 3


def test_a_folder_that_recorded_no_model_resumes(tmp_path):
    class Silent(AgentTask):
        depends_on = None

    adk = Adk()
    silent = Silent(adk.agent, scorer=lambda *_: 0.1, propose=adk.propose)
    run(silent, EXAMPLES, max_iterations=0, run_dir=tmp_path)

    result = run(adk.task, EXAMPLES, run_dir=tmp_path, **ONCE)

    assert (result.total_evaluations, result.final_score) == (6, pytest.approx(0.2))


def test_a_test_example_that_the_model_has_seen_under_another_id_is_left_out():
    testset = [{"id": 9, "input": text, "expected": "3"} for text in "axy"]
    program, metric, _ = hosts.dspy_parts(Problem())
    [field] = program.predictors()[0].signature.input_fields
    rows = [[{**row, field: row["input"]} for row in each] for each in (EXAMPLES, testset)]
    config = EvolutionConfig(max_iterations=0)

    with dspy.context(lm=(lm := hosts.dspy_lm(hosts.Engine()))):
        for task in (Adk().task, ProgramTask(program, metric, reflection_lm=lm)):
            assert (
                run_sync(evolve(task, rows[0], testset=rows[1], config=config)).test.left_out == 1
            )
            task.use_format(3)
            assert task.input_of(rows[1][0]) == rows[1][0]


def test_an_adk_agents_scorer_may_call_a_model():
    critic = scripted("0.5", prices={"input": 1, "output": 1})

    async def scorer(output, example):
        return float((await generate_text(critic, output)).text)

    result = run(Adk(scorer=scorer).task, EXAMPLES, max_iterations=0)

    assert (result.final_score, result.total_tokens) == (0.5, 6 * 15 + 3 * 100)


@pytest.mark.parametrize("scorer", [3, lambda output: 1.0])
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
