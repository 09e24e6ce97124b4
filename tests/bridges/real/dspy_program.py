"""A DSPy program of two predictors, and a model whose answers depend on their instructions.

Each predictor answers with the level in its instruction, and each reflection raises that by one.
"""

import json
import re

import dspy

from gepa_stoppers import EvolutionConfig, evolve, run_sync
from gepa_stoppers_bridges.dspy import ProgramTask
from tests.meter.provider import Reply

MODEL = "openai/gpt-5-mini"
SEED = "level=1"


class Pipeline(dspy.Module):
    def __init__(self):
        self.draft = dspy.ChainOfThought(dspy.Signature("question -> notes: int", SEED))
        self.finish = dspy.Predict(dspy.Signature("question, notes: int -> answer: int", SEED))

    def forward(self, question):
        notes = self.draft(question=question).notes
        return dspy.Prediction(answer=notes + self.finish(question=question, notes=notes).answer)


def examples(name, count):
    rows = (dspy.Example(question=f"{name} {row}", answer=20) for row in range(count))
    return [row.with_inputs("question") for row in rows]


def metric(gold, pred, trace=None, pred_name=None, pred_trace=None):
    return dspy.Prediction(score=pred.answer / int(gold.answer), feedback="Aim higher.")


def lm(name=MODEL, **options):
    return dspy.LM(name, **{"cache": False, "num_retries": 0, **options})


def is_reflection(request):
    return b"new_instruction" in request.raw


def respond(request, **options):
    text = request.raw.decode()
    level = int(re.search(r"level=(\d+)", text)[1])
    if "<new_instruction>" in text:
        return Reply(f"<new_instruction>level={level + 1}</new_instruction>", **options)
    if is_reflection(request):  # That of dspy.GEPA.
        return Reply(json.dumps({"new_instruction": f"level={level + 1}"}), **options)
    thoughts = "".join(f"<{tag}>Hm.</{tag}>" for tag in ("plan", "reasoning") if f"<{tag}>" in text)
    field = "answer" if "<answer>" in text else "notes"
    return Reply(f"{thoughts}<{field}>{level}</{field}>", **options)


def evolve_and_save(run_dir):
    """Gives the result, and saves the evolved program beside its journal."""
    task = ProgramTask(Pipeline(), metric, reflection_lm=lm())
    config = EvolutionConfig(
        search="adaptive", max_iterations=6, run_dir=run_dir, stop_callbacks={"max_cost": 5}
    )
    with dspy.context(lm=lm()):
        result = run_sync(evolve(task, examples("train", 6), examples("val", 5), config=config))
    task.evolved_program(result).save(f"{run_dir}/program.json")
    return result
