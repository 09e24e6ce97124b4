"""Has a model read a candidate's trials, and write a better text."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter

from gepa_stoppers import ConfigurationError, Count, Trial, Usage, validated

from ._clients import client_of
from ._errors import ModelError, Warnings
from ._estimate import GROWTH, Tokens, call_usage, reply_tokens, tokens_in, total
from ._generate import generate_text
from ._models import as_model
from ._reasoning import as_written, last_reply, without_reasoning
from ._text import abridged, as_text, tagged

_MOST_TRIALS = 20
_LONGEST_FIELD = 2000
_LONG_TEXT = 5000

_TEMPLATE = """\
A program depends on a piece of text called "{component}". Your job is to improve that text.

{current_text}

The program was tried on some examples with that text. A higher score is better.

{trials}

Work out what the task really is, and why the low scores were low. Then write a replacement that \
would do better on new examples of the same kind. Say exactly what form the output must take. Keep \
what already works, and add any rule or fact that the feedback reveals. The program will see \
neither these trials nor their feedback, so the replacement has to stand alone."""
_LAST_LINE = "Give the whole replacement, and nothing else, between <new_text> and </new_text>."

_NEW_TEXT = r"<new_text>(?:(?!<new_text>).)*?(?:</new_text>|\Z)"
# As str.format, Jinja and the shell write them. A LaTeX command's argument is matched, to skip it.
_PLACEHOLDER = re.compile(
    r"\\(?![nt]\{)[a-zA-Z]+(?:\{[^{}]*\})+|(\{\{ *\w[\w.]* *\}\}|\$?\{\w[\w.]*(?:[!:][^\s{}]+)?\})"
)
_STARTS_AS_CODE = re.compile(
    r"\s*(?:#!|#include\b|package [\w.]+;?$|import [\w{*\"]|from [\w.]+ import |use \w+::"
    r"|(?:export |async |pub |public |static )*(?:(?:def|function|fn|func) \w+ ?[(<]"
    r"|class \w+ ?[({:]|(?:const|let|var) \w+ ?[=:]))",
    re.MULTILINE,
)


class Proposer:
    """A `propose` function for any `Task`. `guidance` is added to the model's brief.

    `template` replaces that brief, and has `{current_text}`, `{trials}` and perhaps `{component}`.
    A proposal is rejected if it drops a `{placeholder}` of the seed's, or has more than
    `max_length` characters. Source code has no placeholders: its braces are its own affair.
    """

    @validated
    def __init__(
        self,
        model: object,
        *,
        guidance: str = "",
        max_output_tokens: Count | None = None,
        template: str | None = None,
        max_length: Count | None = None,
        keep_placeholders: bool = True,
    ) -> None:
        self.model = as_model(model)
        self.guidance = guidance
        self.max_output_tokens = max_output_tokens
        self._template = _TEMPLATE if template is None else template
        self._max_length = max_length
        self._keeps_placeholders = keep_placeholders
        self._warnings = Warnings()
        self._show: Callable[[object], object] = as_text
        """An `Agent` sets this, to hide an example's other columns."""
        if not all(slot in self._template for slot in ("{current_text}", "{trials}")):
            raise ConfigurationError("the reflection template needs {current_text} and {trials}")

    def preflight(self, examples: Sequence[object], needs: Collection[str]) -> None:
        client_of(self.model).require(needs)

    def usage_range(
        self, components: Mapping[str, str], examples: Sequence[object], trials: int
    ) -> tuple[Usage, Usage]:
        """The least and the most that a reflection on this many trials is likely to use."""
        brief = tokens_in([self._template + self.guidance + "".join(components.values())])
        example = tokens_in(_field(self._show(each)) for each in examples)
        trial = total(example, Tokens(0, _LONGEST_FIELD))  # With its output, trace and feedback.
        read = total(brief, *[GROWTH] * len(components), *[trial] * min(trials, _MOST_TRIALS))
        return call_usage(self.model, read, reply_tokens(self.model, self.max_output_tokens))

    def check_proposal(self, seed_text: str, text: str) -> str | None:
        """A reason to reject `text`, or None."""
        kept = _PLACEHOLDER.findall(text)
        if lost := [each for each in self._placeholders(seed_text) if each not in kept]:
            return f"it drops the seed's {', '.join(lost)}"
        if self._max_length and len(text) > self._max_length:
            return f"it has {len(text):,} characters, and max_length is {self._max_length:,}"
        if not self._max_length and len(text) > max(_LONG_TEXT, 2 * len(seed_text)):
            self._warnings.once(
                "length",
                f"A proposal has {len(text):,} characters, where the seed has {len(seed_text):,}. "
                "A longer prompt makes every call dearer. To bound it, set max_length.",
            )
        return None

    async def __call__(self, component: str, candidate: dict[str, str], trials: list[Trial]) -> str:
        prompt = self._prompt(component, candidate, trials)
        result = await generate_text(self.model, prompt, max_output_tokens=self.max_output_tokens)
        if any(step.truncated for step in result.steps):
            raise ModelError(f"the proposal is truncated: {result.explanation}")
        if not (text := _proposal_in(as_written(last_reply(result)))):
            raise ModelError("the reflection model gave no proposal, or nothing but reasoning")
        return text

    def _prompt(self, component: str, candidate: dict[str, str], trials: list[Trial]) -> str:
        current = candidate[component]
        others = [(f"unchanged_{k}", text) for k, text in candidate.items() if k != component]
        worst = sorted(trials, key=attrgetter("score"))[:_MOST_TRIALS]
        slots = {
            "{component}": component,
            "{current_text}": tagged([("current_text", current), *others]),
            "{trials}": tagged(("trial", self._shown(trial)) for trial in worst),
        }
        parts = [re.sub(r"\{\w+\}", lambda slot: slots.get(slot[0], slot[0]), self._template)]
        if placeholders := self._placeholders(current):
            parts.append(f"Keep these placeholders exactly as they are: {', '.join(placeholders)}")
        if self._max_length:
            parts.append(f"The replacement may have {self._max_length} characters at most.")
        elif len(current) > _LONG_TEXT:
            parts.append("The text is long already. Merge or drop rules to make room for new ones.")
        return "\n\n".join(filter(None, [*parts, self.guidance, _LAST_LINE]))

    def _shown(self, trial: Trial) -> str:
        fields = {name: getattr(trial, name) for name in ("output", "trace", "feedback", "score")}
        values = {"example": self._show(trial.example), **fields}.items()
        return "\n".join(f"{name}: {_field(value)}" for name, value in values if value is not None)

    def _placeholders(self, text: str) -> list[str]:
        found = _PLACEHOLDER.findall(text) if self._keeps_placeholders else []
        if found and _is_code(text):
            return []
        return list(dict.fromkeys(filter(None, found)))


def _is_code(text: str) -> bool:
    """A prompt such as "Question: {question}" is valid Python too, but calls nothing."""
    if _STARTS_AS_CODE.match(text):
        return True
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as of a bad escape in a string.
            nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return any(isinstance(node, ast.Call | ast.JoinedStr | ast.FunctionDef) for node in nodes)


def _field(value: object) -> str:
    return abridged(value, _LONGEST_FIELD)


def _proposal_in(written: str) -> str:
    """Both tags are optional, since small models drop them."""
    text = without_reasoning(written)
    text = re.sub(r"<new_text>\W{1,3}and\W{1,3}</new_text>", "", text)  # An echo of the brief.
    blocks = re.findall(_NEW_TEXT, text, re.DOTALL)
    closed = [block for block in blocks if block.endswith("</new_text>")]
    chosen = (closed or blocks or [text])[-1]
    proposal: str = chosen.removeprefix("<new_text>").partition("</new_text>")[0].strip()
    fenced = None if blocks else re.fullmatch(r"```\w*\n((?:(?!```).)*)```", proposal, re.DOTALL)
    return fenced[1].strip() if fenced else proposal
