"""A model, an instruction and a scorer, as a task for `evolve`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from gepa_stoppers import (
    ConfigurationError,
    Count,
    Evaluation,
    StopReason,
    Supervisor,
    Usage,
    validated,
)

from ._clients import client_of
from ._errors import ModelError, check_arguments
from ._examples import column, required_column
from ._generate import generate_text
from ._models import Model, as_model
from ._policy import tool_loop_policy
from ._proposer import Proposer
from ._results import TextResult
from ._scorers import Critic, Match, match
from ._tools import tools_by_name
from ._usage_range import GROWTH, Tokens, call, reply, tokens_in, total

Scorer = Match | Critic | Callable[[str, Any], Any]
_DELIVERY_SETTINGS = ("timeout", "extra_headers", "max_tokens", "service_tier")
_LIKELY_TOOL_STEPS = 4
_LIKELY_TOOL_RESULT_TOKENS = 500


class Agent:
    """Evolves `instruction`, the system prompt under which `model` answers each example's input.

    `scorer` is `"exact"`, `"contains"`, a `Critic` (or a mapping of its arguments), or a function
    of `(output, example)` that gives a score or an `Evaluation`. `guidance` is added to the
    reflection model's brief. `stop_when`, `max_output_tokens` and `final_answer` govern the tool
    loop of each example.
    """

    @validated
    def __init__(
        self,
        model: object,
        instruction: str,
        *,
        tools: Any = None,
        scorer: object = "exact",
        reflection_model: object = None,
        guidance: str = "",
        input_key: str = "input",
        expected_key: str = "expected",
        stop_when: object = None,
        max_output_tokens: Count | None = None,
        max_reflection_tokens: Count | None = None,
        final_answer: bool = False,
    ) -> None:
        self.model = as_model(model)
        self.components = {"instruction": instruction}
        self.propose = Proposer(
            reflection_model or self.model,
            guidance=guidance,
            max_output_tokens=max_reflection_tokens,
        )
        self._scorer = _scorer(scorer)
        self.perfect_score = None if callable(self._scorer) else 1.0
        self._input_key = input_key
        self._expected_key = expected_key
        named = tools_by_name(tools)
        self._own_needs = tool_loop_policy(stop_when, named).needs
        self.depends_on = {
            "model": _behaviour_of(self.model),
            "scorer": _identity_of(self._scorer),
            "input_key": input_key,
            "expected_key": expected_key,
            "set of tools": sorted(named),
        }
        """A run_dir whose scores came from other values of these is refused."""
        self._loop_options: dict[str, Any] = {
            "tools": named,
            "stop_when": stop_when,
            "max_output_tokens": max_output_tokens,
            "final_answer": final_answer,
        }

    def preflight(self, examples: Sequence[object], needs: Collection[str]) -> None:
        """Refuse, before anything is spent, a model or an example that could not work."""
        for example in examples:
            self._input(example)
            if isinstance(self._scorer, str):
                self._expected(example)
        client_of(self.model).require({*needs, *self._own_needs})
        if isinstance(self._scorer, Critic):
            client_of(self._scorer.model).require(needs)

    def usage_range(self, examples: Sequence[object]) -> tuple[Usage, Usage]:
        """The least and the most that an evaluation is likely to use, on average."""
        from ._token_bounds import preamble_bound  # Slow to import.

        tools, inputs = self._loop_options["tools"], tokens_in(map(self._input, examples))
        written = reply(self.model, self._loop_options["max_output_tokens"])
        described = Tokens(0, preamble_bound(None, tools) if tools else 0)
        read = total(tokens_in(self.components.values()), GROWTH, described, inputs)
        low, high = call(self.model, read, written)
        for _ in range(_LIKELY_TOOL_STEPS if tools else 0):
            read = total(read, written, Tokens(0, _LIKELY_TOOL_RESULT_TOKENS))
            high += call(self.model, read, written)[1]
        if isinstance(self._scorer, Critic):
            expected = tokens_in(column(each, self._expected_key) or "" for each in examples)
            least, most = self._scorer._usage_range(total(inputs, expected, written))
            return low + least, high + most
        return low, high

    async def evaluate(self, candidate: dict[str, str], example: Any) -> Evaluation:
        result = await generate_text(
            self.model, self._input(example), system=candidate["instruction"], **self._loop_options
        )
        if not result.total_evaluations:  # A score would say nothing about the instruction.
            raise ModelError(f"the agent made no call: {result.explanation}")
        scored = await self._score(result.text, example)
        feedback = scored.feedback
        if result.stop_reason != StopReason.COMPLETED or result.steps[-1].truncated:
            feedback = f"{feedback or ''}\nThe agent's run ended on: {result.explanation}".strip()
        trace = _trace(result) if scored.trace is None else scored.trace
        output = result.text if scored.output is None else scored.output
        return replace(scored, output=output, feedback=feedback, trace=trace)

    async def _score(self, output: str, example: object) -> Evaluation:
        if isinstance(self._scorer, str):
            return match(self._scorer, output, self._expected(example))
        if isinstance(self._scorer, Critic):
            expected = column(example, self._expected_key)
            return await self._scorer.grade(self._input(example), output, expected)
        async with Supervisor(kind="scorer") as run:  # So that a stop can abandon one that blocks.
            scored = await run.call(self._scorer, output, example)
        return scored if isinstance(scored, Evaluation) else Evaluation(scored)

    def _input(self, example: object) -> str:
        if isinstance(example, str):
            return example
        return required_column(example, self._input_key, "input_key")

    def _expected(self, example: object) -> str:
        return required_column(example, self._expected_key, "expected_key")


def _scorer(given: Any) -> Scorer:
    scorer: Scorer = Critic(**given) if isinstance(given, Mapping) else given
    if not (isinstance(scorer, Critic) or callable(scorer) or scorer in get_args(Match)):
        raise ConfigurationError(
            'Agent: scorer is "exact", "contains", a Critic, or a function of (output, example). '
            "A run file cannot name a function here: write `agent = Agent(..., scorer=score)` in "
            'task.py, and `use = "task.py:agent"` alone under [task].'
        )
    if callable(scorer):
        check_arguments(scorer, "Agent: scorer", "output", "example")
    return scorer


def _behaviour_of(model: Model) -> object:
    """A new address, key, price or cap is how a run that has failed is put right."""
    name = model.name.partition(":")[2] if isinstance(model.name, str) else None
    settings = {k: v for k, v in model.settings.items() if not k.endswith(_DELIVERY_SETTINGS)}
    return name or getattr(model.name, "model_name", None), settings


def _identity_of(scorer: Scorer) -> object:
    if isinstance(scorer, Critic):
        return _behaviour_of(scorer.model), scorer.rubric
    if isinstance(scorer, str):
        return scorer
    return getattr(scorer, "__name__", type(scorer).__name__)


def _trace(result: TextResult) -> list[dict[str, object]] | None:
    return [
        {"tool": call.name, "arguments": call.arguments, "result": answer.result}
        for step in result.steps
        for call, answer in zip(step.tool_calls, step.tool_results, strict=True)
    ] or None
