"""A DSPy program as a task for `evolve`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter
from typing import Any

import dspy  # type: ignore[import-untyped]
from dspy.utils.exceptions import AdapterParseError  # type: ignore[import-untyped]

from gepa_stoppers import (
    ConfigurationError,
    Evaluation,
    EvolutionError,
    EvolutionResult,
    Number,
    Trial,
    report_usage,
    validated,
)

from .._inputs import KnowsInputs
from .._meter import HostMeter
from .calls import DSPY_CALLS
from .examples import as_example, check_example
from .identity import dependencies
from .metric import Metric
from .reflection import MOST_CALLS, MOST_TRIALS, reflect
from .trace import Call, Recorder, as_json, restore

_log = logging.getLogger("gepa_stoppers.bridges")


class ProgramTask(KnowsInputs):
    """Evolves the instruction of each predictor in a DSPy program, which is left as it was.

        task = ProgramTask(program, metric, reflection_lm="openai/gpt-6.1-terra")
        result = run_sync(evolve(task, trainset))
        task.evolved_program(result).save("evolved.json")

    `format_failure_score` is the score of an example on which DSPy could not parse a reply.
    """

    @validated
    def __init__(
        self,
        program: Any,
        metric: Callable[..., Any],
        *,
        reflection_lm: Any,
        perfect_score: Number | None = 1.0,
        format_failure_score: Number = 0.0,
    ) -> None:
        if not (isinstance(program, dspy.Module) and hasattr(type(program), "forward")):
            raise ConfigurationError(
                "ProgramTask: program is an instance of a dspy.Module that has a forward method"
            )
        if isinstance(reflection_lm, str):
            reflection_lm = dspy.LM(reflection_lm)
        if not isinstance(reflection_lm, dspy.BaseLM):
            raise ConfigurationError(
                "ProgramTask: reflection_lm is a dspy.LM or a model's name, "
                f"not {type(reflection_lm).__name__}"
            )
        predictors = dict(program.named_predictors())
        if not predictors:
            raise ConfigurationError(
                "ProgramTask: the program has no predictor to evolve. "
                "DSPy hides those of a module that is already compiled."
            )
        self.components = {name: each.signature.instructions for name, each in predictors.items()}
        self.perfect_score = perfect_score
        self._format_failure_score = format_failure_score
        self._metric = Metric(metric)
        self._reflection_lm = reflection_lm
        # Candidates share the models, since a copy of one would take its whole history along.
        self._lms = {name: each.lm for name, each in predictors.items()}
        self._template = _copy_without_lms(program)
        self._latest = self.components, self.evolved_program(self.components)
        self._meter = HostMeter()
        self._warned_of_feedback = False

    def evolved_program(self, result: EvolutionResult | Mapping[str, str]) -> Any:
        """A new copy of the program, with a result's best instructions or with those given."""
        texts = result.evolved_components if isinstance(result, EvolutionResult) else result
        if not isinstance(texts, Mapping) or texts.keys() - self.components.keys():
            raise ConfigurationError(
                "ProgramTask: give a result of this task, or instructions for its predictors, "
                f"which are {', '.join(self.components)}"
            )
        instructions, program = {**self.components, **texts}, self._template.deepcopy()
        for name, predictor in program.named_predictors():
            predictor.signature = predictor.signature.with_instructions(instructions[name])
            predictor.lm = self._lms[name]
        return program

    @property
    def depends_on(self) -> Mapping[str, object]:
        """Read as a run starts, since DSPy's settings may have changed since the task was made."""
        return dependencies(self._program(self.components), self._metric.function)

    def preflight(self, examples: Sequence[object], needs: Collection[str]) -> None:
        """Refuse, before anything is spent, an example or a predictor that could not work."""
        for example in examples:
            check_example(example, self._template)
        for name, lm in self._lms.items():
            if not isinstance(lm or dspy.settings.lm, dspy.BaseLM):
                raise ConfigurationError(
                    f"ProgramTask: the predictor {name} has no model. "
                    "Call dspy.configure(lm=dspy.LM(...)) first."
                )

    def example_fields(self, example: object) -> dict[str, Any]:
        """The inputs, and the labels as `expected`."""
        gold = as_example(example, self._template)
        return {**as_json(gold.inputs()), "expected": _labels(gold)}

    def evaluate(self, candidate: dict[str, str], example: object) -> Evaluation:
        program, gold = self._program(candidate), as_example(example, self._template)
        recorder = Recorder(program)
        report_usage(tokens=0, cost=0)  # An evaluation that the cache answers is free, not unseen.
        with self._meter, DSPY_CALLS.using(self._meter):
            try:
                with recorder.recording():
                    prediction = program(**gold.inputs())
            except AdapterParseError as error:
                # A score and not a failure, since a better instruction can mend it.
                feedback = f"A reply could not be parsed, so the program gave no answer. {error}"
                return Evaluation(self._format_failure_score, None, feedback, recorder.calls)
            score, given = self._metric.score(gold, prediction)
        return Evaluation(score, as_json(prediction), given, recorder.calls)

    def propose(self, component: str, candidate: dict[str, str], trials: list[Trial]) -> str:
        """Gives an empty text, and spends nothing, if no trial reached this predictor."""
        # A trial with no trace raised an error, which any predictor's output may have caused.
        relevant = [t for t in trials if t.trace is None or _calls_of(component, t)]
        if not relevant:
            return ""
        program = self._program(candidate)
        signature = dict(program.named_predictors())[component].signature
        worst = sorted(relevant, key=attrgetter("score"))[:MOST_TRIALS]
        with self._meter, DSPY_CALLS.using(self._meter):
            described = [self._describe(trial, component, program) for trial in worst]
            return reflect(self._reflection_lm, component, signature, described)

    def _inputs(self, example: object) -> object:
        check_example(example, self._template)
        return as_example(example, self._template).inputs()

    def _program(self, candidate: dict[str, str]) -> dspy.Module:
        """One candidate's examples share a copy, as under `dspy.Evaluate`. It may be large."""
        texts, program = self._latest
        if texts != candidate:
            program = self.evolved_program(candidate)
            self._latest = dict(candidate), program
        return program

    def _describe(self, trial: Trial, component: str, program: dspy.Module) -> dict[str, Any]:
        gold = as_example(trial.example, program)
        return {
            "program inputs": as_json(gold.inputs()),
            "calls": _calls_of(component, trial)[-MOST_CALLS:],
            "program output": trial.output,
            "expected": _labels(gold),
            "score": trial.score,
            "feedback": self._predictor_feedback(trial, component, program) or trial.feedback,
        }

    def _predictor_feedback(self, trial: Trial, name: str, program: dspy.Module) -> str | None:
        if not self._metric.has_predictor_feedback or trial.output is None:
            return None
        prediction, trace = restore(program, trial.output, trial.trace)
        predictor = dict(program.named_predictors())[name]
        if not (steps := [step for step in trace if step[0] is predictor]):
            return None
        gold = as_example(trial.example, program)
        try:
            # As under dspy.GEPA, `pred_trace` holds one call. The last is nearest to the output.
            return self._metric.predictor_feedback(gold, prediction, trace, name, steps[-1:])
        except EvolutionError:
            raise
        except Exception as error:
            if not self._warned_of_feedback:
                self._warned_of_feedback = True
                _log.warning(
                    "The metric raised %r when it was asked for feedback on %s, so its feedback "
                    "on the whole program is used. In that call, a value that no signature gives "
                    "a type is in its JSON form.",
                    error,
                    name,
                )
            return None


def _copy_without_lms(program: dspy.Module) -> dspy.Module:
    copied = program.deepcopy()
    for name, predictor in copied.named_predictors():
        # DSPy's copy shares whatever it cannot copy, such as a list that also holds a lock.
        if any(predictor is original for original in program.predictors()):
            raise ConfigurationError(
                f"ProgramTask: DSPy cannot copy the predictor {name}, so evolving it would change "
                "your program. Make it an attribute of its own."
            )
        predictor.lm = None
    return copied


def _calls_of(component: str, trial: Trial) -> list[Call]:
    return [call for call in trial.trace or () if call["predictor"] == component]


def _labels(gold: dspy.Example) -> Any:
    """A lone label needs no name."""
    labels = as_json(gold.labels())
    return labels if len(labels) > 1 else next(iter(labels.values()), None)
