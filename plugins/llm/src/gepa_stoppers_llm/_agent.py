"""A model, an instruction and a scorer, as a task for `evolve`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gepa_stoppers import (
    ConfigurationError,
    Count,
    Evaluation,
    StopReason,
    Supervisor,
    Trial,
    Usage,
    validated,
)

from ._clients import client_of
from ._errors import ModelError, Warnings
from ._estimate import GROWTH, Tokens, call_usage, reply_tokens, tokens_in, total
from ._examples import Columns, ReleasedColumns
from ._generate import generate_text
from ._models import Model, as_model
from ._policy import tool_loop_policy
from ._proposer import Proposer
from ._reasoning import last_reply, without_reasoning
from ._results import TextResult
from ._scoring import released
from ._scoring.baseline import baseline_warning
from ._scoring.choices import Choice
from ._scoring.critic import Critic
from ._scoring.json_fields import schema_note
from ._scoring.numbers import MostlyNumbers, Number
from ._scoring.selection import SCORERS, Scorer, as_scorer, fitting_scorer
from ._scoring.text import Case, Match, Regex
from ._text import as_text
from ._tools import LONGEST_TOOL_RESULT, tools_by_name

_DELIVERY_SETTINGS = ("timeout", "extra_headers", "max_tokens", "service_tier")
_TOKENS_AROUND_TOOLS = 1024
_LIKELY_TOOL_STEPS = 4
_LIKELY_TOOL_RESULT_TOKENS = 500
_LAST_RELEASED_FORMAT = 3


class Agent:
    """Evolves `instruction`, the system prompt under which `model` answers each example's input.

    `scorer` is the name of a built-in one, a regular expression, a `Critic`, or a function of
    `(output, example)` that gives a score or an `Evaluation`. By default it is the built-in one
    that fits the expected answers. The reflection model sees an example's input, its expected
    answer and the columns in `reflection_keys`, and no others. docs/agent.md has each argument.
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
        options_key: str | list[str] | None = None,
        labels: list[str] | None = None,
        answer_separator: str | None = None,
        scorer: object = None,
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
        self._keys = input_key, input_template, expected_key, reflection_keys
        self._data_options: dict[str, Any] = {
            "options_key": options_key,
            "labels": labels,
            "answer_separator": answer_separator,
        }
        self.propose = Proposer(
            reflection_model or self.model,
            guidance=guidance,
            max_output_tokens=max_reflection_tokens,
            template=reflection_template,
            max_length=max_length,
            keep_placeholders=keep_placeholders,
        )
        self.propose._show = self.example_fields
        self._given_scorer = scorer
        self._warnings = Warnings()
        self._output_schema = output_schema
        named = tools_by_name(tools)
        self._own_needs = tool_loop_policy(stop_when, named).needs
        self._kept_scorer: str | None = None
        self.depends_on: dict[str, object] = {
            "model": _behaviour_of(self.model),
            "input_key": input_key,
            "input_template": input_template,
            "expected_key": expected_key,
            **self._data_options,
            "output_schema": output_schema,
            "set of tools": sorted(named),
            # Each of these can cut a reply short, and so change its score.
            "max_output_tokens": _cap(self.model, max_output_tokens),
            "stop_when": [stop_when],  # In a list, so that a stopper's state is not compared.
            "max_tool_result_length": max_tool_result_length,
            "final_answer": final_answer,
        }
        """A run_dir whose scores came from other values of these is refused."""
        self._loop_options: dict[str, Any] = {
            "tools": named,
            "stop_when": stop_when,
            "max_output_tokens": max_output_tokens,
            "max_tool_result_length": max_tool_result_length,
            "final_answer": final_answer,
        }
        self.use_format(_LAST_RELEASED_FORMAT + 1)
        self.perfect_score = None if callable(self._scorer) else 1.0

    def use_format(self, version: int) -> None:
        """A run that an earlier release began keeps that release's rules, so its scores compare."""
        self._is_released = version <= _LAST_RELEASED_FORMAT
        self._columns = Columns(*self._keys, **self._data_options)
        self._use_scorer(self._given_scorer)
        if self._is_released:
            if given := [name for name, value in self._data_options.items() if value is not None]:
                raise ConfigurationError(
                    f"the run was begun without {given[0]}. Remove it, or use a new run_dir."
                )
            self._columns = ReleasedColumns(*self._keys)
            self._warnings.once(
                "released",
                "Release 0.1.0 began this run, so it keeps that release's scorers, and sends chats "
                "whole. For today's rules, use a new run_dir.",
            )

    def _use_scorer(self, given: object) -> None:
        given = "exact" if given is None else given
        self._scorer = as_scorer(given, released.SCORERS if self._is_released else SCORERS)
        if isinstance(self._scorer, Choice):
            self._scorer = Choice(self._columns.labels or ())
        if isinstance(self._scorer, Number) and self._given_scorer is None:
            self._scorer = MostlyNumbers()
        if isinstance(critic := self._scorer, Critic):
            self.depends_on["critic's max_output_tokens"] = _cap(
                critic.model, critic.max_output_tokens
            )
        self.depends_on["scorer"] = given if isinstance(given, str) else _identity_of(self._scorer)

    def preflight(self, examples: Sequence[object], needs: Collection[str]) -> None:
        """Refuse, before anything is spent, a model or an example that could not work."""
        self._columns.check(examples)
        if not self._is_released:
            self._fit(examples)
        if isinstance(self._scorer, Match):
            self._scorer.prepare(list(map(self._case, examples)))
        client_of(self.model).require({*needs, *self._own_needs})
        if isinstance(self._scorer, Critic):
            client_of(self._scorer.model).require(needs)

    def _fit(self, examples: Sequence[object]) -> None:
        """Learns from the data what its numbers stand for and, if none was named, the scorer."""
        columns = self._columns
        if self._given_scorer in (None, "choice") or columns.options_key or columns.labels:
            self._columns = columns.reading_indexes(examples, self._warnings)
        if self._given_scorer is None:
            cases = list(map(self._case, examples))
            self._use_scorer(
                "choice" if columns.labels else fitting_scorer(cases, self._kept_scorer)
            )

    def keep_scorer(self) -> None:
        """From now on, `preflight` keeps the scorer that it last chose, if that can score."""
        self._kept_scorer = str(self.depends_on["scorer"])

    def score_key(self, example: object) -> object:
        """All of the example that its score depends on. A function may read any column."""
        if callable(self._scorer):
            return example
        return self._columns.messages(example), self._columns.expected(example)

    def input_of(self, example: object) -> object:
        """Two examples are the same if the model would be sent the same."""
        return example if self._is_released else self._columns.input(example).strip()

    def example_fields(self, example: object) -> dict[str, Any]:
        return self._columns.shown(example)

    def as_scored(self, candidate: Mapping[str, str]) -> dict[str, str]:
        """The instruction as the model is sent it, with any schema. Call `preflight` first."""
        return {name: self._system(text) for name, text in candidate.items()}

    def check_baseline(self, trials: Sequence[Trial]) -> str | None:
        if callable(self._scorer) or not trials:  # A function's scores may have any scale.
            return None
        return baseline_warning(trials, [self._case(trial.example) for trial in trials])

    def usage_range(self, examples: Sequence[object]) -> tuple[Usage, Usage]:
        """The least and the most that an evaluation is likely to use, on average."""
        tools, inputs = self._loop_options["tools"], tokens_in(map(self._columns.input, examples))
        written = reply_tokens(self.model, self._loop_options["max_output_tokens"])
        schemas = as_text([[name, it.description, it.schema] for name, it in tools.items()])
        described = Tokens(0, _TOKENS_AROUND_TOOLS + len(schemas) if tools else 0)
        system = self._system(self.components["instruction"], self._case(examples[0]))
        read = total(tokens_in([system]), GROWTH, described, inputs)
        low, high = call_usage(self.model, read, written)
        for _ in range(_LIKELY_TOOL_STEPS if tools else 0):
            read = total(read, written, Tokens(0, _LIKELY_TOOL_RESULT_TOKENS))
            high += call_usage(self.model, read, written)[1]
        if isinstance(self._scorer, Critic):
            expected = tokens_in(as_text(self._columns.expected(each) or "") for each in examples)
            least, most = self._scorer._usage_range(total(inputs, expected, written))
            return low + least, high + most
        return low, high

    async def evaluate(self, candidate: dict[str, str], example: Any) -> Evaluation:
        result = await generate_text(
            self.model,
            messages=self._columns.messages(example),
            system=self._system(candidate["instruction"], self._case(example)),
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
        scorer, case = self._scorer, self._case(example)
        if isinstance(scorer, Match):
            return scorer.score("" if is_cut and scorer.needs_whole_reply else answer, case)
        if isinstance(scorer, Critic):
            reference = None if case.expected is None else as_text(case.expected)
            return await scorer.grade(case.question, answer, reference)
        async with Supervisor(kind="scorer") as run:  # So that a stop can abandon one that blocks.
            scored = await run.call(scorer, answer, example)
        return scored if isinstance(scored, Evaluation) else Evaluation(scored)

    def _system(self, instruction: str, *cases: Case) -> str:
        note = ""
        if self._output_schema is not None:
            note = schema_note(self._output_schema)
        elif isinstance(self._scorer, Match):
            note = self._scorer.format_note(cases)
        return f"{instruction}\n\n{note}" if note else instruction

    def _case(self, example: object) -> Case:
        is_needed = isinstance(self._scorer, Match) and self._scorer.needs_expected
        expected = self._columns.required_expected if is_needed else self._columns.expected
        return Case(self._columns.input(example), expected(example))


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
    """Without the address, key, prices and cap, which only affect a reply's delivery."""
    name = model.name.partition(":")[2] if isinstance(model.name, str) else None
    settings = {k: v for k, v in model.settings.items() if not k.endswith(_DELIVERY_SETTINGS)}
    return name or getattr(model.name, "model_name", None), settings


def _cap(model: Model, max_output_tokens: int | None) -> object:
    return max_output_tokens or model.settings.get("max_tokens")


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
