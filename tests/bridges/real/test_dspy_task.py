"""A DSPy program under `evolve`: the budget, the journal, and the program that comes back."""

import signal
import subprocess
import sys
import threading
from collections import Counter
from functools import partial

import dspy
import pydantic
import pytest

from gepa_stoppers import (
    ConfigurationError,
    EvolutionConfig,
    EvolutionError,
    evolve,
    read_run,
    run_sync,
)
from gepa_stoppers_bridges.dspy import ProgramTask
from gepa_stoppers_meter import meter
from tests.bridges.real import optimizer_hosts as fakes
from tests.bridges.real.dspy_program import (
    SEED,
    Pipeline,
    evolve_and_save,
    examples,
    is_reflection,
    lm,
    metric,
    respond,
)
from tests.bridges.real.helpers import assert_billed, names
from tests.meter.provider import Reply
from tests.samples import ROOT

TRAIN = examples("train", 3)


@pytest.fixture(autouse=True)
def configured(provider):
    provider.respond = respond
    with dspy.context(lm=lm()):
        yield


def task_of(program=None, metric=metric, **options):
    return ProgramTask(program or Pipeline(), metric, **{"reflection_lm": lm(), **options})


def run(task, trainset=TRAIN, valset=None, policy=None, **settings):
    config = EvolutionConfig(stop_callbacks=policy, **{"max_iterations": 2, **settings})
    return run_sync(evolve(task, trainset, valset, config=config))


def reflections(provider):
    """Each reflection's prompt."""
    bodies = [request.body for request in provider.requests if is_reflection(request)]
    contents = [(body.get("messages") or body["input"])[0]["content"] for body in bodies]
    return [each if isinstance(each, str) else each[0]["text"] for each in contents]


def predict(fields="question -> answer: int"):
    return dspy.Predict(dspy.Signature(fields, SEED))


def test_a_killed_run_resumes_and_its_program_is_saved(provider, tmp_path):
    whole = evolve_and_save(tmp_path / "whole")
    needed = Counter(request.raw for request in provider.requests)
    provider.requests.clear()
    hung = threading.Event()

    def hang_in_a_validation(request):
        """Only the third question hangs, and only in its second call."""
        if all(part in request.raw for part in (b"val 2", b"<answer>", b"level=2")):
            hung.set()
            return respond(request, fault="hang")
        return respond(request)

    provider.respond = hang_in_a_validation
    script = f"import sys, {evolve_and_save.__module__} as m; m.evolve_and_save(sys.argv[1])"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "killed"], cwd=ROOT) as child:
        reached = hung.wait(90)
        child.kill()
    killed = read_run(tmp_path / "killed")
    assert (reached, child.returncode, killed.status) == (True, -signal.SIGKILL, "killed")
    assert killed.result.total_iterations > 0

    provider.respond = respond
    resumed = evolve_and_save(tmp_path / "killed")

    assert resumed.iteration_history == whole.iteration_history
    made = Counter(request.raw for request in provider.requests)
    in_flight = resumed.total_evaluations - whole.total_evaluations
    assert 1 <= in_flight <= 5
    assert made.keys() == needed.keys()  # So the reflections' prompts are the same, too.
    assert (made - needed).total() <= 2 * in_flight
    assert all(b"val " in request for request in made - needed)

    loaded = Pipeline()
    loaded.load(tmp_path / "killed/program.json")
    texts = {name: each.signature.instructions for name, each in loaded.named_predictors()}
    assert texts == resumed.evolved_components == {"draft.predict": "level=4", "finish": "level=4"}
    assert loaded(question="new").answer == 8


def test_max_cost_holds_with_concurrent_examples(provider):
    provider.respond = partial(respond, delay=0.02)

    with meter(max_output_tokens=200):
        result = run(task_of(), examples("train", 8), policy={"max_cost": 0.01}, max_iterations=99)

    assert 0.005 < provider.cost <= 0.01
    assert provider.most_at_once > 1
    assert_billed(result, provider)
    assert names(result) == ["max_cost"]
    assert result.improvement > 0


def test_examples_run_at_once_with_the_callers_settings():
    together = threading.Barrier(3, timeout=30)

    def meeting(gold, pred):
        together.wait()
        return dspy.settings.branch_idx == 7

    with dspy.context(branch_idx=7):
        assert run(task_of(metric=meeting), max_iterations=0).final_score == 1


def test_the_metric_is_called_once_for_each_evaluation(record_property):
    calls = Counter()

    def counted(gold, pred, trace=None, pred_name=None, pred_trace=None):
        calls[optimizer] += 1
        return metric(gold, pred)

    train, val, optimizer = examples("train", 6), examples("val", 6), "evolve"
    budget = {"max_evaluations": 60}
    result = run(task_of(metric=counted), train, val, budget, search="gepa", max_iterations=99)
    optimizer = "dspy.GEPA"
    dspy.GEPA(counted, reflection_lm=lm(), max_metric_calls=60).compile(
        Pipeline(), trainset=train, valset=val
    )

    record_property("metric calls", dict(calls))
    assert calls["evolve"] == result.total_evaluations == 60 < calls["dspy.GEPA"]


class Judge(dspy.Module):
    def forward(self, example, pred, trace=None):
        return dspy.Prediction(score=0.5 if trace is None else 0)


@pytest.mark.parametrize(
    ("shape", "score"),
    [
        (lambda gold, pred: pred.answer == 2, 1),
        (lambda gold, pred, trace: 0.5 if trace is None else False, 0.5),
        (lambda gold, pred, weight=0.25: weight, 0.25),
        (lambda gold, pred, trace, name, steps: dspy.Prediction(score=0.5, feedback=None), 0.5),
        (lambda *arguments: {"score": 0.5, "feedback": "Fine."}, 0.5),
        (partial(metric, trace=None), 0.1),
        (Judge(), 0.5),
    ],
)
def test_a_metric_of_any_shape_scores(shape, score):
    result = run(task_of(metric=shape, perfect_score=None), max_iterations=1)

    assert (result.original_score, result.failed_evaluations) == (pytest.approx(score), 0)
    assert result.iteration_history[0].skip_reason != "reflection_error"


def test_a_predictors_feedback_is_asked_for_only_by_its_reflection(provider, tmp_path):
    asked = []

    def by_predictor(gold, pred, trace=None, pred_name=None, pred_trace=None):
        if pred_name is None:
            return metric(gold, pred)
        ((_, inputs, outputs),) = pred_trace
        asked.append(pred_name)
        feedback = f"{inputs['question']} of {len(trace)} calls gave {outputs.notes}"
        return dspy.Prediction(score=0, feedback=feedback)

    for iterations in (0, 1):  # The second run has the baseline's traces only from the journal.
        run(task_of(metric=by_predictor), run_dir=tmp_path, max_iterations=iterations)

    assert asked == ["draft.predict"] * 3
    assert 'feedback: "train 1 of 2 calls gave 1"' in reflections(provider)[0]


class Place(pydantic.BaseModel):
    city: str


def test_a_predictors_feedback_sees_the_signatures_types(provider):
    class Locate(dspy.Signature):
        question: str = dspy.InputField()
        place: Place = dspy.OutputField()

    def by_predictor(gold, pred, trace=None, pred_name=None, pred_trace=None):
        return dspy.Prediction(score=0, feedback=f"{pred_name} said {pred.place.city}")

    provider.script(Reply('{"place": {"city": "Lima"}}'))
    with dspy.context(adapter=dspy.JSONAdapter()):
        run(task_of(dspy.Predict(Locate), by_predictor), max_iterations=1)

    assert "self said Lima" in reflections(provider)[0]


def test_a_metric_that_fails_for_a_predictor_warns_and_keeps_its_feedback(provider, caplog):
    def by_predictor(gold, pred, trace=None, pred_name=None, pred_trace=None):
        return pred.missing if pred_name else metric(gold, pred)

    run(task_of(metric=by_predictor))

    assert caplog.text.count("when it was asked for feedback on") == 1
    assert all("Aim higher." in prompt for prompt in reflections(provider))


def test_a_reflection_sees_each_call_of_its_predictor_and_an_unused_one_is_free(provider):
    class Looping(dspy.Module):
        def __init__(self):
            self.steps = {"twice": predict(), "never": predict()}
            self.best = dspy.BestOfN(predict(), N=1, reward_fn=lambda *_: 1, threshold=1)

        def forward(self, question):
            for turn in ("first", "second"):
                self.steps["twice"](question=f"{turn} {question}")
            return self.best(question=f"copied {question}")

    result = run(task_of(Looping()), max_iterations=3)

    twice, copied = reflections(provider)
    assert [twice.count(word) for word in ("first train", "second train", "copied")] == [3, 3, 0]
    assert copied.count("copied train") == 3
    assert result.iteration_history[1].skip_reason == "empty_proposal"


def test_a_reply_that_cannot_be_parsed_is_scored_and_learned_from(provider):
    def rambling(request):
        at_first = b"level=1" in request.raw and not is_reflection(request)
        return Reply("I would rather chat.") if at_first else respond(request)

    provider.respond = rambling
    result = run(task_of(predict(), format_failure_score=-1), max_iterations=1)

    assert (result.original_score, result.final_score) == (-1, pytest.approx(0.1))
    assert result.failed_evaluations == 0
    assert reflections(provider)[0].count('"unparsed_reply": "I would rather chat."') == 3


def test_demos_and_models_are_kept_and_the_callers_program_is_unchanged(provider):
    program, own = Pipeline(), lm("openai/gpt-5.4-mini")
    program.finish.lm = own
    program.finish.demos = [dspy.Example(question="a demo", notes=1, answer=1)]
    before = program.dump_state()

    task = task_of(program)
    evolved = task.evolved_program(run(task))

    assert program.dump_state() == before
    assert (evolved.finish.signature.instructions, evolved.finish.lm) == ("level=2", own)
    assert evolved.finish.demos == program.finish.demos
    used = {(each.body["model"], b"a demo" in each.raw) for each in provider.requests}
    assert used == {("gpt-5-mini", False), ("gpt-5.4-mini", True)}
    assert task.evolved_program({"finish": "Mine."}).finish.signature.instructions == "Mine."
    with pytest.raises(ConfigurationError, match=r"draft\.predict, finish"):
        task.evolved_program({"draft": "Mine."})


def test_cached_answers_are_free_and_reflections_are_never_cached(provider, monkeypatch):
    monkeypatch.setattr(dspy, "cache", dspy.clients.Cache(False, True, None))
    cached = lm(cache=True)

    with dspy.context(lm=cached):
        run(task_of(reflection_lm=cached), policy={"max_cost": 1})
        provider.requests.clear()
        before = provider.cost
        again = run(task_of(reflection_lm=cached), policy={"max_cost": 1})

    assert len(provider.requests) == len(reflections(provider)) == 2
    assert again.cost == pytest.approx(provider.cost - before)


@pytest.mark.parametrize(
    "reply",
    [
        "<think>Try <new_instruction>level=9</new_instruction></think>level=2",
        "Try <new_instruction>level=9</new_instruction>?</think>\n<new_instruction>level=2",
        "<THINKING>level=9</think> Here: <new_instruction>level=2</new_instruction>",
        "<new_instruction>level=2</new_instruction><think>Or <new_instruction>level=9",
        "<new_instruction><think>level=9</think>level=2</new_instruction>",
    ],
)
def test_reasoning_never_becomes_the_instruction(reply, provider):
    provider.respond = lambda request: Reply(reply) if is_reflection(request) else respond(request)

    assert run(task_of(predict()), max_iterations=1).evolved_components == {"self": "level=2"}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("word " * 200, "cut off at its output cap.*max_tokens"),
        ("", "is empty"),
        ("<think>level=9", "no instruction outside its reasoning"),
    ],
    ids=["capped", "empty", "only reasoning"],
)
def test_a_reflection_with_no_whole_instruction_says_why(reply, cause, provider):
    provider.respond = lambda request: Reply(reply) if is_reflection(request) else respond(request)
    task = task_of(predict(), reflection_lm=lm("openai/gpt-4.1-mini", max_tokens=100))

    with pytest.raises(EvolutionError, match=cause):
        run(task, max_iterations=3)


def test_a_resume_is_refused_if_the_scores_would_differ(provider, tmp_path):
    def resume(task):
        return run(task, run_dir=tmp_path, max_iterations=0)

    resume(task_of())
    with_a_demo, with_a_field = Pipeline(), Pipeline()
    with_a_demo.finish.demos = TRAIN[:1]
    with_a_field.finish = predict("question, notes: int -> answer: float")

    for task, settings, what in [
        (task_of(), {"lm": lm("openai/gpt-5.4-mini")}, "LM"),
        (task_of(), {"lm": lm(reasoning_effort="high")}, "LM"),
        (task_of(), {"adapter": dspy.JSONAdapter()}, "adapter"),
        (task_of(metric=Judge()), {}, "metric"),
        (task_of(with_a_demo), {}, "program"),
        (task_of(with_a_field), {}, "program"),
    ]:
        with dspy.context(**settings), pytest.raises(ConfigurationError, match=f"another {what}"):
            resume(task)
    with dspy.context(lm=lm(api_key="rotated", timeout=5)):
        resume(task_of(reflection_lm=lm("openai/gpt-5.4-mini")))

    assert len(provider.requests) == 6


@pytest.mark.parametrize("program", [Pipeline(), dspy.ChainOfThought(predict().signature)])
def test_plain_rows_are_split_into_inputs_and_labels(program, provider, tmp_path):
    rows = [{"question": "Why?", "answer": "4071"}]

    run(task_of(program), rows, run_dir=tmp_path, max_iterations=0)

    (example,) = read_run(tmp_path).examples
    assert example.fields == {"question": "Why?", "expected": "4071"}
    assert example.seed.feedback == "Aim higher."
    assert not any(b"4071" in request.raw for request in provider.requests)


async def async_metric(gold, pred):
    return 1


def uncopyable():
    program = dspy.BestOfN(predict(), N=1, reward_fn=max, threshold=1)
    program.parts = [predict(), threading.Lock()]
    return program


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: run(task_of(), [dspy.Example(question="a")]), r"with_inputs\('question'\)"),
        (lambda: run(task_of(), [TRAIN[0].with_inputs("answer")]), "takes question"),
        (lambda: run(task_of(predict()), [{"query": "a"}]), "it has no inputs"),
        (lambda: run(task_of(), ["a"]), "not str"),
        (lambda: task_of(Pipeline), "an instance"),
        (lambda: task_of(dspy.Retrieve()), "an instance"),
        (lambda: task_of(Judge()), "no predictor"),
        (lambda: task_of(uncopyable()), "cannot copy"),
        (lambda: task_of(metric=lambda pred: 1), r"\(gold, pred\)"),
        (lambda: task_of(metric=async_metric), "plain function"),
        (lambda: task_of(reflection_lm=print), r"dspy\.LM or a model's name, not builtin"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(attempt, message, provider):
    with pytest.raises(ConfigurationError, match=message):
        attempt()

    assert provider.requests == []


def test_a_predictor_with_no_model_is_refused():
    with dspy.context(lm=None), pytest.raises(ConfigurationError, match=r"dspy\.configure"):
        run(task_of())


def test_usage_is_counted_with_no_limit(provider):
    assert_billed(run(task_of()), provider)


def test_a_model_in_this_process_is_counted_or_refused():
    def baseline():
        with dspy.context(lm=fakes.dspy_lm(fakes.Engine())):
            return run(task_of(predict()), policy={"max_cost": 99}, max_iterations=0)

    with meter(prices=fakes.PRICES):
        assert baseline().cost == pytest.approx(0.03)
    with pytest.raises(ConfigurationError, match="no known price"):
        baseline()
