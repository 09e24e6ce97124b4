"""Has a model read a candidate's trials, and write a better text."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter

from gepa_stoppers import Count, Trial, Usage, validated

from ._clients import client_of
from ._errors import ModelError
from ._generate import generate_text
from ._models import as_model
from ._text import as_text, tagged
from ._usage_range import GROWTH, Tokens, call, reply, tokens_in, total

_MOST_TRIALS = 20
_LONGEST_FIELD = 2000

_PROMPT = """\
A program depends on a piece of text called "{component}". Your job is to improve that text.

{current}

The program was tried on some examples with that text. A higher score is better.

{trials}

Work out what the task really is, and why the low scores were low. Then write a replacement that \
would do better on new examples of the same kind. Say exactly what form the output must take. Keep \
what already works, and add any rule or fact that the feedback reveals. The program will see \
neither these trials nor their feedback, so the replacement has to stand alone.
{guidance}
Give the whole replacement, and nothing else, between <new_text> and </new_text>."""


class Proposer:
    """A `propose` function for any `Task`. `guidance` is added to the model's brief."""

    @validated
    def __init__(
        self, model: object, *, guidance: str = "", max_output_tokens: Count | None = None
    ) -> None:
        self.model = as_model(model)
        self.guidance = guidance
        self.max_output_tokens = max_output_tokens

    def preflight(self, examples: Sequence[object], needs: Collection[str]) -> None:
        client_of(self.model).require(needs)

    def usage_range(
        self, components: Mapping[str, str], examples: Sequence[object], trials: int
    ) -> tuple[Usage, Usage]:
        """The least and the most that a reflection on this many trials is likely to use."""
        brief = tokens_in([_PROMPT + self.guidance + "".join(components.values())])
        example = tokens_in(_clipped(as_text(each)) for each in examples)
        trial = total(example, Tokens(0, _LONGEST_FIELD))  # With its output, trace and feedback.
        read = total(brief, *[GROWTH] * len(components), *[trial] * min(trials, _MOST_TRIALS))
        return call(self.model, read, reply(self.model, self.max_output_tokens))

    async def __call__(self, component: str, candidate: dict[str, str], trials: list[Trial]) -> str:
        others = [
            (f"unchanged_{name}", text) for name, text in candidate.items() if name != component
        ]
        worst = sorted(trials, key=attrgetter("score"))[:_MOST_TRIALS]
        prompt = _PROMPT.format(
            component=component,
            current=tagged([("current_text", candidate[component]), *others]),
            trials=tagged(("trial", _shown(trial)) for trial in worst),
            guidance=self.guidance and f"\n{self.guidance}\n",
        )
        result = await generate_text(self.model, prompt, max_output_tokens=self.max_output_tokens)
        if any(step.truncated for step in result.steps):
            raise ModelError(f"the proposal is truncated: {result.explanation}")
        # Both tags are optional, since small models drop them.
        return result.text.rpartition("<new_text>")[2].partition("</new_text>")[0].strip()


def _shown(trial: Trial) -> str:
    fields = ("example", "output", "trace", "feedback", "score")
    values = ((name, getattr(trial, name)) for name in fields)
    return "\n".join(
        f"{name}: {_clipped(as_text(value))}" for name, value in values if value is not None
    )


def _clipped(text: str) -> str:
    """Keeps both ends, as a label or a conclusion tends to come last."""
    half = _LONGEST_FIELD // 2
    return text if len(text) <= _LONGEST_FIELD else f"{text[:half]} [...] {text[-half:]}"
