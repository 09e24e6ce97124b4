"""Each optimizer, on a problem that improves by a tenth with each iteration."""

import asyncio
import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import dspy
import gepa
import gepa_adk
import optuna
from dspy.lm15 import Message, Response, Usage

from gepa_stoppers_bridges import dspy as dspy_bridge
from gepa_stoppers_bridges import gepa as gepa_bridge
from gepa_stoppers_bridges import gepa_adk as gepa_adk_bridge
from gepa_stoppers_bridges import optuna as optuna_bridge

ROWS = ["a", "b", "c"]
SEED = "level=1"
PRICES = {"input": 500, "output": 1000}
"""At which a call of `Engine` costs a cent."""


def level(text):
    return int(re.search(r"level=(\d+)", text)[1])


@dataclass
class Problem:
    """The host's own limit ends it within `iterations`."""

    iterations: int = 14
    fails_at: int = 0
    highest: int = 99
    evaluations: int = 0

    def score(self, level):
        self.evaluations += 1
        if self.evaluations == self.fails_at:
            raise KeyboardInterrupt
        return (level if level <= self.highest else 0) / 10

    @property
    def metric_calls(self):
        return len(ROWS) * (1 + 3 * self.iterations)


class Adapter:
    def __init__(self, problem):
        self.problem = problem

    def evaluate(self, batch, candidate, capture_traces=False):
        scores = [self.problem.score(level(candidate["instruction"])) for _ in batch]
        return gepa.EvaluationBatch(list(batch), scores, list(batch) if capture_traces else None)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        return {"instruction": [{"Feedback": "Aim higher."} for _ in eval_batch.trajectories]}

    def propose_new_texts(self, candidate, reflective_dataset, components_to_update):
        return {"instruction": f"level={level(candidate['instruction']) + 1}"}


def optimize(stop, problem, **options):
    return gepa.optimize(
        {"instruction": SEED},
        ROWS,
        adapter=Adapter(problem),
        stop_callbacks=stop,
        max_metric_calls=problem.metric_calls,
        skip_perfect_score=False,
        **options,
    )


def run_gepa(stop, problem):
    with stop:
        result = optimize(stop, problem)
    return level(result.best_candidate["instruction"])


class Engine:
    """Answers with the level in its instruction, or proposes the next."""

    def __init__(self, *, measured=True):
        self.usage = (
            Usage(input_tokens=10, output_tokens=5, total_tokens=15) if measured else Usage()
        )
        self.requests = []

    def complete(self, request):
        self.requests.append(request)
        found = level(repr(request))
        if "new_instruction" in repr(request):
            text = json.dumps({"new_instruction": f"level={found + 1}"})
        else:
            text = f"<answer>{found}</answer>"
        return Response(
            id=None,
            model="fake",
            message=Message.assistant(text),
            finish_reason="stop",
            usage=self.usage,
        )

    def stream(self, request):
        raise NotImplementedError

    def close(self):
        pass


def dspy_lm(engine, *, cache=False):
    return dspy.BaseLM("fake", engine=engine, cache=cache)


def dspy_parts(problem):
    def metric(gold, pred, trace=None, pred_name=None, pred_trace=None):
        return int(pred.answer) / 10 if pred_name else problem.score(int(pred.answer))

    program = dspy.Predict(dspy.Signature("question -> answer", SEED))
    return program, metric, [dspy.Example(question=row).with_inputs("question") for row in ROWS]


def run_dspy(stop, problem, lm=None, threads=1):
    lm = lm or dspy_lm(Engine())
    program, metric, trainset = dspy_parts(problem)
    optimizer = dspy.GEPA(
        metric,
        max_metric_calls=problem.metric_calls,
        reflection_lm=lm,
        skip_perfect_score=False,
        use_merge=False,
        num_threads=threads,
        gepa_kwargs={"stop_callbacks": stop},
    )
    compiled = None
    with dspy.context(lm=lm), stop:
        compiled = optimizer.compile(program, trainset=trainset)
    return compiled and level(compiled.signature.instructions)


class AsyncAdapter(Adapter):
    async def evaluate(self, batch, candidate, capture_traces=False):
        done = super().evaluate(batch, candidate, capture_traces)
        return gepa_adk.EvaluationBatch(done.outputs, done.scores, done.trajectories)

    async def make_reflective_dataset(self, *args, **kwargs):
        return super().make_reflective_dataset(*args, **kwargs)

    async def propose_new_texts(self, *args, **kwargs):
        return super().propose_new_texts(*args, **kwargs)


def adk_config(**settings):
    return gepa_adk.EvolutionConfig(**{"acceptance_metric": "mean", "patience": 0, **settings})


def run_gepa_adk(stop, problem):
    seed = gepa_adk.Candidate(components={"instruction": SEED})
    with stop:
        config = stop.config
        config.max_iterations = problem.iterations
        engine = gepa_adk.AsyncGEPAEngine(AsyncAdapter(problem), config, seed, ROWS)
        result = asyncio.run(engine.run())
    if result.stop_reason == "keyboard_interrupt":
        raise KeyboardInterrupt
    return level(result.evolved_components["instruction"])


def run_optuna(stop, problem):
    study = optuna.create_study(direction="maximize")
    with stop:
        study.optimize(
            lambda trial: problem.score(trial.number + 2), problem.iterations, callbacks=[stop]
        )
    return study.best_trial.number + 2


class OptimizerHost(NamedTuple):
    bridge: Any
    run: Any
    """Gives the level of the host's own result, which is one more than its iterations."""


OPTIMIZERS = {
    "gepa": OptimizerHost(gepa_bridge.Bridge, run_gepa),
    "dspy": OptimizerHost(dspy_bridge.Bridge, run_dspy),
    "gepa-adk": OptimizerHost(
        lambda policy, **options: gepa_adk_bridge.Bridge(policy, adk_config(), **options),
        run_gepa_adk,
    ),
    "optuna": OptimizerHost(
        lambda policy, **options: optuna_bridge.Bridge(
            policy, optuna.create_study(direction="maximize"), **options
        ),
        run_optuna,
    ),
}
