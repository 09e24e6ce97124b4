"""The scorers that compare texts: "exact", "contains" and a regular expression."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gepa_stoppers import ConfigurationError, Evaluation

from .._text import as_text
from .._values import as_list
from .verdicts import Mention, cue, straightened

UNDECIDED = "Undecided"
"""Starts the feedback on a reply that gave no one answer. The command's summary counts these."""

_WRAPPED = re.compile(
    r"""```(?:\w*\n)?(?P<a>.+)```|(?P<mark>[*_`"'])(?P<b>.+)(?P=mark)|[«„「](?P<c>.+)[»"」]
    |\#{1,6}[ ](?P<d>.+)
    |(?P<e>.*[^\d.!?])[.!?]+|(?P<f>.*[^.])[.,;:。\uff01]  # Not the end of 5! or of 0.33...
    """,
    re.VERBOSE | re.DOTALL,
)
_MOST_WRAPPINGS = 10
# A letter or digit of a script that has spaces between its words, unlike Thai, Chinese or Japanese.
_SPACED = r"[^\W_\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_EITHER = cue(r"\beither(?: [^.\n]{1,40} or)?~$")


class Case(NamedTuple):
    """An example, as a scorer sees it."""

    question: str
    expected: Any

    @property
    def answers(self) -> list[str]:
        """A list means any of its items."""
        items = self.expected if isinstance(self.expected, list | tuple | set | frozenset) else ()
        answers = [as_text(each) for each in items if each is not None]
        return [each for each in answers if each.strip()] or [as_text(self.expected)]


class Match:
    """A built-in scorer that compares with the expected answer."""

    demand = ""
    needs_expected = True
    needs_whole_reply = True
    """Whether a reply that was cut short could pass for a right one."""

    def prepare(self, cases: Sequence[Case]) -> None:
        """Sees every example before the run, and may refuse one."""

    def format_note(self, cases: Sequence[Case]) -> str:
        """What the model is told after its instruction. `cases` serve if none were prepared."""
        return ""

    def score(self, output: str, case: Case) -> Evaluation:
        if accepted := self.accepts(output, case):
            return Evaluation(1.0, feedback="Correct.")
        answers = case.answers
        wanted = answers[0] if len(answers) == 1 else f"one of {as_text(answers)}"
        outcome = f"{UNDECIDED}: it gives no one clear answer" if accepted is None else "Wrong"
        return Evaluation(0.0, feedback=f"{outcome}. The output should {self.demand}: {wanted}")

    def accepts(self, output: str, case: Case) -> bool | None:
        """None if the output is undecided."""
        raise NotImplementedError


class Exact(Match):
    demand = "be exactly"
    needs_whole_reply = False

    def accepts(self, output: str, case: Case) -> bool:
        is_the_whole_list = as_list(output) == case.expected  # Which some tasks do expect.
        answers = [*case.answers, as_text(case.expected)]
        return is_the_whole_list or any(is_same(output, each) for each in answers)


class Contains(Match):
    demand = "contain"
    needs_whole_reply = False

    def accepts(self, output: str, case: Case) -> bool:
        text = " ".join(_folded(output).split())
        answers = (" ".join(essence(a).split()) for a in [*case.answers, as_text(case.expected)])
        mentions = (
            Mention(answer, text, *found.span())
            for answer in answers
            for found in re.finditer(whole(re.escape(answer), answer), text)
        )
        return any(not (each.is_denied or _EITHER.search(each.before)) for each in mentions)


class Regex(Match):
    """The last match, or its first group, is the answer. With none expected, a match will do."""

    def __init__(self, pattern: object) -> None:
        try:
            self.pattern: re.Pattern[str] = re.compile(pattern)  # type: ignore[call-overload]
        except (re.error, TypeError) as error:
            raise ConfigurationError(f"Agent: scorer: the regex is not valid: {error}") from None
        self.needs_expected = self.pattern.groups > 0
        self.demand = f"match the regular expression {self.pattern.pattern}, with the answer"

    def score(self, output: str, case: Case) -> Evaluation:
        if case.expected is not None:
            return super().score(output, case)
        if self.pattern.search(output):
            return Evaluation(1.0, feedback="Correct.")
        return Evaluation(0.0, feedback=f"Wrong. The output should match {self.pattern.pattern}")

    def accepts(self, output: str, case: Case) -> bool:
        if not (matches := list(self.pattern.finditer(output))):
            return False
        found = next((each for each in matches[-1].groups() if each is not None), matches[-1][0])
        return found.strip().casefold() in (each.strip().casefold() for each in case.answers)


def is_same(output: str, answer: str) -> bool:
    """But for case, and for emphasis, quotes and end punctuation around the output."""
    return essence(answer) in unwrappings(output)


def essence(answer: str) -> str:
    """An expected answer loses less than an output, since the ends of __init__ or i++; matter."""
    text = re.sub(r"(?<=[^\W\d])[.!?。]$|(?<=\d)\.$", "", _folded(answer))
    return quoted[2] if (quoted := re.fullmatch(r'(\*\*|")([^*"]+)\1', text)) else text


def whole(pattern: str, text: str) -> str:
    """`pattern`, which spells `text`, where it is no part of a longer word or number."""
    before = after = ""
    if re.match(_SPACED, text):
        before = rf"(?<!{_SPACED})(?<!{_SPACED}[-_'])"
    if re.match(r"[-.]?\d", text):
        before += r"(?<![-\d\u2013^])(?<!\d[,/:])(?<!-[$€£])(?<![^\w.]\.)(?<!\d\.)(?<!^\.)"
    if re.search(r"\d$", text):
        # A unit may follow, as in 40kg, but not the rest of 5th, 5k or 5e3.
        after = r"(?![-.,/:^\u2013]?\d|(?:st|nd|rd|th|[a-z])(?![a-z]))"
    elif re.search(rf"{_SPACED}$", text):
        after = rf"(?!{_SPACED}|[-_]{_SPACED}|'t\b|[+#](?!\w))"
    elif text.endswith("+"):
        after = r"(?!\+)"
    return f"{before}(?:{pattern}){after}"


def unwrappings(output: str) -> Iterator[str]:
    """In lower case, and then without each layer of emphasis, quotes or end punctuation in turn."""
    text = _folded(output)
    for _ in range(_MOST_WRAPPINGS):
        yield text
        if not (wrapped := _WRAPPED.fullmatch(text)):
            return
        text = next(filter(None, map(wrapped.group, "abcdef"))).strip()


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", straightened(text)).strip().casefold()
