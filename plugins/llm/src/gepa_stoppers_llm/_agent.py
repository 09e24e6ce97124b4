"""A model, an instruction and a scorer, as a task for `evolve`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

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
from ._critic import Critic
from ._errors import ModelError
from ._examples import Columns
from ._generate import generate_text
from ._json_scorer import schema_note
from ._models import Model, as_model
from ._policy import tool_loop_policy
from ._proposer import Proposer
from ._reasoning import last_reply, without_reasoning
from ._request import LONGEST_TOOL_RESULT
from ._results import TextResult
from ._scorers import Scorer, as_scorer
from ._text import as_text
from ._text_scorers import Match, Regex
from ._tools import tools_by_name
from ._usage_range import GROWTH, Tokens, call, reply, tokens_in, total

_DELIVERY_SETTINGS = ("timeout", "extra_headers", "max_tokens", "service_tier")
_TOKENS_AROUND_TOOLS = 1024
_LIKELY_TOOL_STEPS = 4
_LIKELY_TOOL_RESULT_TOKENS = 500


class Agent:
    """Evolves `instruction`, the system prompt under which `model` answers each example's input.

    `scorer` is the name of a built-in one, a regular expression, a `Critic`, or a function of
    `(output, example)` that gives a score or an `Evaluation`. The reflection model sees an
    example's input, its expected answer and the columns in `reflection_keys`, and no others.
    docs/agent.md describes each argument.
    """

    @validated
    def __init__(
        self,
        model: object,
        instruction: str | None = None,
        *,
        instruction_file: Path | None = None,
        input_key: str = "input",
        input_template: str | None = None,
        expected_key: str = "expected",
        scorer: object = "exact",
        output_schema: dict[str, Any] | None = None,
        reflection_model: object = None,
        reflection_keys: Sequence[str] = (),
        reflection_template: str | None = None,
        guidance: str = "",
        max_length: Count | None = None,
        keep_placeholders: bool = True,
        max_reflection_tokens: Count | None = None,
        tools: Any = None,
        stop_when: object = None,
        max_output_tokens: Count | None = None,
        max_tool_result_length: Count | None = LONGEST_TOOL_RESULT,
        final_answer: bool = False,
    ) -> None:
        self.model = as_model(model)
        self.components = {"instruction": _seed(instruction, instruction_file)}
        self._columns = Columns(input_key, input_template, expected_key, reflection_keys)
        self.propose = Proposer(
            reflection_model or self.model,
            guidance=guidance,
            max_output_tokens=max_reflection_tokens,
            template=reflection_template,
            max_length=max_length,
            keep_placeholders=keep_placeholders,
        )
        self.propose._show = self._columns.shown
        self._scorer = as_scorer(scorer)
        self._output_schema = output_schema
        self.perfect_score = None if callable(self._scorer) else 1.0
        named = tools_by_name(tools)
        self._own_needs = tool_loop_policy(stop_when, named).needs
        self.depends_on = {
            "model": _behaviour_of(self.model),
            "scorer": scorer if isinstance(scorer, str) else _identity_of(self._scorer),
            "input_key": input_key,
            "input_template": input_template,
            "expected_key": expected_key,
            "output_schema": output_schema,
            "set of tools": sorted(named),
        }
        """A run_dir whose scores came from other values of these is refused."""
        self._loop_options: dict[str, Any] = {
            "tools": named,
            "stop_when": stop_when,
            "max_output_tokens": max_output_tokens,
            "max_tool_result_length": max_tool_result_length,
            "final_answer": final_answer,
        }

    def preflight(self, examples: Sequence[object], needs: Collection[str]) -> None:
        """Refuse, before anything is spent, a model or an example that could not work."""
        self._columns.check(examples)
        if isinstance(self._scorer, Match):
            self._scorer.prepare([self._expected(example) for example in examples])
        client_of(self.model).require({*needs, *self._own_needs})
        if isinstance(self._scorer, Critic):
            client_of(self._scorer.model).require(needs)

    def example_fields(self, example: object) -> dict[str, Any]:
        return self._columns.shown(example)

    def usage_range(self, examples: Sequence[object]) -> tuple[Usage, Usage]:
        """The least and the most that an evaluation is likely to use, on average."""
        tools, inputs = self._loop_options["tools"], tokens_in(map(self._columns.input, examples))
        written = reply(self.model, self._loop_options["max_output_tokens"])
        schemas = as_text([[name, it.description, it.schema] for name, it in tools.items()])
        described = Tokens(0, _TOKENS_AROUND_TOOLS + len(schemas) if tools else 0)
        system = self._system(self.components["instruction"], examples[0])
        read = total(tokens_in([system]), GROWTH, described, inputs)
        low, high = call(self.model, read, written)
        for _ in range(_LIKELY_TOOL_STEPS if tools else 0):
            read = total(read, written, Tokens(0, _LIKELY_TOOL_RESULT_TOKENS))
            high += call(self.model, read, written)[1]
        if isinstance(self._scorer, Critic):
            expected = tokens_in(as_text(self._expected(each) or "") for each in examples)
            least, most = self._scorer._usage_range(total(inputs, expected, written))
            return low + least, high + most
        return low, high

    async def evaluate(self, candidate: dict[str, str], example: Any) -> Evaluation:
        result = await generate_text(
            self.model,
            messages=self._columns.messages(example),
            system=self._system(candidate["instruction"], example),
            **self._loop_options,
        )
        if not result.total_evaluations:  # A score would say nothing about the instruction.
            raise ModelError(f"the agent made no call: {result.explanation}")
        is_cut = bool(result.steps) and result.steps[-1].truncated
        # A function gets other tags than `<think>`, since they may be the form that it scores.
        answer = result.text if callable(self._scorer) else without_reasoning(result.text)
        if is_cut and not answer.strip() and last_reply(result).finish_reason == "length":
            raise ModelError(
                "the reply reached its output cap before any answer, as a reasoning model's "
                "does if the cap is small. Raise max_output_tokens"
            )
        scored = await self._score(answer, example, is_cut)
        feedback = scored.feedback
        if result.stop_reason != StopReason.COMPLETED or is_cut or not result.text.strip():
            feedback = f"{feedback or ''}\nThe agent's run ended on: {result.explanation}".strip()
        trace = _trace(result) if scored.trace is None else scored.trace
        output = answer if scored.output is None else scored.output
        return replace(scored, output=output, feedback=feedback, trace=trace)

    async def _score(self, answer: str, example: object, is_cut: bool) -> Evaluation:
        scorer, expected = self._scorer, self._expected(example)
        if isinstance(scorer, Match):
            return scorer.score("" if is_cut and scorer.needs_whole_reply else answer, expected)
        if isinstance(scorer, Critic):
            reference = None if expected is None else as_text(expected)
            return await scorer.grade(self._columns.input(example), answer, reference)
        async with Supervisor(kind="scorer") as run:  # So that a stop can abandon one that blocks.
            scored = await run.call(scorer, answer, example)
        return scored if isinstance(scored, Evaluation) else Evaluation(scored)

    def _system(self, instruction: str, example: object) -> str:
        note = ""
        if self._output_schema is not None:
            note = schema_note(self._output_schema)
        elif isinstance(self._scorer, Match):
            note = self._scorer.format_note(self._expected(example))
        return f"{instruction}\n\n{note}" if note else instruction

    def _expected(self, example: object) -> Any:
        if isinstance(self._scorer, Match) and self._scorer.needs_expected:
            return self._columns.required_expected(example)
        return self._columns.expected(example)


def _seed(instruction: str | None, file: Path | None) -> str:
    if instruction is not None and file is None:
        return instruction
    if instruction is not None or file is None:
        raise ConfigurationError("Agent: give instruction or instruction_file, but not both")
    try:
        return file.expanduser().read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise ConfigurationError(f"instruction_file: {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"instruction_file: {file} is not UTF-8 text") from None


def _behaviour_of(model: Model) -> object:
    """Without the address, key, prices and cap, which a resume may have to change."""
    name = model.name.partition(":")[2] if isinstance(model.name, str) else None
    settings = {k: v for k, v in model.settings.items() if not k.endswith(_DELIVERY_SETTINGS)}
    return name or getattr(model.name, "model_name", None), settings


def _identity_of(scorer: Scorer) -> object:
    if isinstance(scorer, Critic):
        return _behaviour_of(scorer.model), scorer.rubric
    if isinstance(scorer, Regex):
        return scorer.pattern.pattern, scorer.pattern.flags
    return getattr(scorer, "__name__", type(scorer).__name__)


def _trace(result: TextResult) -> list[dict[str, object]] | None:
    return [
        {"tool": call.name, "arguments": call.arguments, "result": answer.result}
        for step in result.steps
        for call, answer in zip(step.tool_calls, step.tool_results, strict=True)
    ] or None
