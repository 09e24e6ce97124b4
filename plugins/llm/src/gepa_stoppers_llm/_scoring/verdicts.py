"""Tells which of the values that a reply mentions is its answer. The cues are English.

"choice" and "number" each find their own kind of mention, and then share these steps:

1. Mentions that the reply denies, only asks about or takes back are dropped.
2. An answer that is marked as one wins, as in "Answer: B" or "\\boxed{24}".
3. Failing that, the scorer weighs the mentions that are left.

Where two values have an equal claim the reply is undecided, since a guess could score a wrong one.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

_CONTEXT = 160
# These two keep a model that repeats itself without end from taking long to score.
_READ_AT_EACH_END = 5000
_RUN = re.compile(r"([\W_])\1{4,}")
_EMPHASIS = re.compile(r"[*`]|(?<![^\W_])_+|_+(?![^\W_])|\\(?:text\w*|boxed)|\\[()\[\]]")
_SENTENCE_END = re.compile(r"[.!?]+[*`\"')]*(?:\s|$)|\n|。")


def cue(pattern: str) -> re.Pattern[str]:
    """In `pattern`, ~ stands for any spaces, quotes and opening brackets before a value."""
    return re.compile(pattern.replace("~", r"""[ \t"'(\[{$€£]*"""), re.IGNORECASE)


NOT = r"(?:\b(?:not|cannot|never|neither|nor)|n't)"
SO = r"\b(?:so|therefore|thus|hence|overall|ultimately|on balance|leav(?:es|ing)|in short)\b"
# "not X", "I don't think it's X", "rather than X"
_DENIED_BEFORE = cue(
    rf"(?:{NOT}(?: (?:be|have|equal|to|an?|the|really|actually|exactly|quite|very|option|choice))*"
    rf"|{NOT} (?:think|believe|say)(?: that)? (?:it|this|that|the answer)(?:'s| is)(?: an?)?"
    r"|\bnon-?|\b(?:rather than|instead of|as opposed to|anything but)(?: an?| the)?"
    r"|(?:^|[\n.,{] ?)\W?(?:not|wrong|incorrect)\W?:|≠|!=|\\neq?)~$"
)
# "X is wrong", "X? No"
_DENIED_AFTER = cue(
    r"""^["')\]]*(?:\?\W*(?:no|nope)\b"""
    r"| at first\b|(?:(?:, which)? (?:is|was|would be|seems)| ?[-:(—]) ?"
    r"(?:also |clearly |an? |the )?(?:wrong|incorrect|mistake|ruled out)\b"
    r"|(?: is not| isn't| ?[-:(—] ?not) (?:right|correct|it|the answer)\b| ?[❌✗✘])"
)
_ASKED = cue(r"^[^.!\n,;:—]{0,30}\?")
# "At first I thought X", "One might say X"
_DOUBTED = cue(
    r"\b(?:at first(?: glance)?,?|initially,?|tempt\w+|mistaken\w*|(?:common|wrong|incorrect) "
    r"(?:answer|mistake)|(?:wrong|incorrect|mistake) to"
    r"|(?:(?:one|you) (?:might|may|could)|(?:some|many|people)(?: might| may| would| often)?)"
    r"(?= (?:think|say|guess|expect|assume|pick|choose|answer|argue|call|label|classify)\b))"
    r"(?:(?!\b(?:but|however|actually|really)\b)[^.!?\n;,])*$"
)
_OR = cue(r"^ n?or~$")
# What stands between the two of "X or Y", "X, Y" and "X if so, and Y otherwise".
_ALTERNATIVE = cue(
    r"""^["')\]}%$]*(?:(?: \w+)? \(?|, | \()(?:and/)?or(?: (?:maybe|perhaps|possibly|else|even))?"""
    r"(?: an?| option)?~$"
    r"""|^["')\]%]*(?:,|, and| and| ?[/|&]| to| vs\.?|[,.]? \(?(?:maybe|perhaps|possibly))~$"""
    r"|^ if [^.\n]*\b(?:and|or|else|otherwise)~$"
)

_IS = r"""["']?\s*(?:(?:is|was|would be|should be|must be|will be)\b:?|[:=—]|-\s|\n)"""
# The strongest first.
_MARKS = [
    cue(rf"\b(?:final|short)[ _](?:answer|label|choice|verdict|result|decision)\**(?:{_IS})"
        r"|\\boxed\b|<answer>|(?m:^####(?= *[-$]*\d[\d,./]*(?-i: [a-z]+)? *$))"),
    cue(rf"(?<!each )(?<!every )(?<!other )\banswer\**(?: (?:here|to [^.:\n]{{1,40}}?))?(?:{_IS})"),
]  # fmt: skip
_CONDITION = cue(r"\b(?:if|otherwise|unless|assuming|suppose)\b")
# What follows "The answer is" in "unknown", but not in "as follows".
_SOMETHING_ELSE = cue(
    r"^(?!.*\b(?:not|simple|clear|obvious|easy|straightforward|below|follow\w*)\b)"
    r"(?!(?:in \w|supported|based|found|stated|given|correct|right))"
    r"\W*\w[\w'/-]*(?: [\w'-]+){0,3}[^\w:]*$"
)
# After "No." or "Incorrect.", the answer that a reply speaks of is the one that it has judged.
_JUDGES = cue(r"^\W*(?:yes|no|true|false|(?:in)?correct)\**[.,!\n]")
_SECOND_THOUGHT = cue(
    r"\b(?:wait\b(?=[,.!:—]| -| no\b| actually\b)|actually(?=,| no\b| it\b)|correction\b|oops\b"
    r"|on second thought|on reflection|scratch that|or rather|I mean|I was wrong|my mistake"
    r"|that(?:'s| is) (?:wrong|incorrect|not right)|(?<=[,.] )sorry(?=,)|(?<=hmm, )no\b)"
)
# What follows "Wait" in "Wait, no, it's X".
_CORRECTS_TO = cue(
    r"^(?:\W|\b(?:no|actually|wait|sorry|I|meant?|it|that|this|s|is|should|must|be|make|think)\b)*$"
)
_NEXT_QUESTION = re.compile(r"\n[ *#]*(?:Question|Q|Problem|Input|User|Human)(?: \d+)?\**:")
# "I can't tell", "not enough information"
_GIVES_UP = cue(
    rf"(?:{NOT}|\b(?:unable|impossible|hard|no way)) (?:\w+ ){{0,2}}"
    r"(?:determined?|tell|decide|know|sure|classif\w+|answer\w*|calculated?|solved?)\b"
    r"|\b(?:not enough|insufficient|needs? more) (?:information|context|details?|data)"
    r"|\bunclear\b|\bunsure\b|\bit depends\b|\bnone of (?:these|the|them)\b"
)


@dataclass(frozen=True)
class Mention:
    value: Hashable
    reply: str
    start: int
    end: int

    @cached_property
    def before(self) -> str:
        """What leads up to it, without emphasis."""
        return _EMPHASIS.sub("", self.reply[max(0, self.start - _CONTEXT) : self.start])

    @cached_property
    def after(self) -> str:
        return _EMPHASIS.sub("", self.reply[self.end : self.end + _CONTEXT])

    @property
    def is_emphasised(self) -> bool:
        """Whether bold or code begins right at it."""
        line = self.reply[self.reply.rfind("\n", 0, self.start) + 1 : self.start]
        opener = re.search(r"(\*\*|__|`)[(\"'$€£\\]*$", line)
        return opener is not None and line.count(opener[1]) % 2 == 1

    @property
    def is_denied(self) -> bool:
        """In so many words, as in "not B" or "B is wrong"."""
        is_struck_out = self.before.endswith("~~") and self.after.startswith("~~")
        return is_struck_out or bool(
            _DENIED_BEFORE.search(self.before) or _DENIED_AFTER.search(self.after)
        )

    @property
    def is_a_calculation(self) -> bool:
        return "=" in self.reply[self.start : self.end]

    def is_between(self, before: re.Pattern[str], after: re.Pattern[str]) -> bool:
        return bool(before.search(self.before) and after.search(self.after))

    def gap_to(self, later: Mention) -> str:
        return _EMPHASIS.sub("", self.reply[self.end : later.start])


Find = Callable[[str], list[Mention]]
Weigh = Callable[[Sequence[Mention]], Hashable | None]


def verdict(reply: str, find: Find, weigh: Weigh) -> Hashable | None:
    """The value that `reply` answers with, or None if it is undecided."""
    if len(reply) > 2 * _READ_AT_EACH_END:
        reply = f"{reply[:_READ_AT_EACH_END]}\n{reply[-_READ_AT_EACH_END:]}"
    reply = _RUN.sub(r"\1" * 4, straightened(reply))
    own, *made_up = _NEXT_QUESTION.split(reply, maxsplit=1)
    if made_up and _marked(own, _standing(find(own)), weigh):
        reply = own
    answer, afterthought = _answer(reply, find, weigh), _SECOND_THOUGHT.split(reply)[-1]
    if afterthought == reply or not (later := _standing(find(afterthought))):
        return answer
    if marked := _marked(afterthought, later, weigh):
        return marked[-1]
    is_retracted = answer is None or _CORRECTS_TO.search(later[0].before)
    if is_retracted and later[0].value == weigh(later):
        return later[0].value
    return answer if answer in (weigh(later), later[-1].value) else None


def _answer(reply: str, find: Find, weigh: Weigh) -> Hashable | None:
    mentions = _standing(find(reply))
    if marked := _marked(reply, mentions, weigh):
        return marked[-1]
    return weigh(mentions) if mentions else None


def _standing(mentions: list[Mention]) -> list[Mention]:
    """Those that the reply puts forward. Values that it offers as alternatives become None."""
    denied = [each for each in mentions if each.is_denied]
    denied += [b for a, b in pairwise(mentions) if a.is_denied and _OR.search(a.gap_to(b))]
    last_denial = {each.value: each.start for each in sorted(denied, key=lambda each: each.start)}
    kept = [
        each
        for each in mentions
        if each.start > last_denial.get(each.value, -1)
        and not (_ASKED.search(each.after) or _DOUBTED.search(each.before))
    ]
    alternatives = {
        each.start
        for first, second in pairwise(kept)
        if first.value != second.value and _ALTERNATIVE.search(first.gap_to(second))
        if not second.is_a_calculation
        for each in (first, second)
    }
    return [replace(each, value=None) if each.start in alternatives else each for each in kept]


def _marked(reply: str, mentions: list[Mention], weigh: Weigh) -> list[Hashable | None]:
    """The values after the strongest kind of mark, in order. None is an unknown answer."""
    for kind in _MARKS:
        firm: list[Hashable | None] = []
        conditional: list[Hashable | None] = []
        for mark in kind.finditer(reply):
            lead = _SENTENCE_END.split(reply[max(0, mark.start() - _CONTEXT) : mark.start()])[-1]
            if not _DOUBTED.search(lead + mark[0]):
                found = conditional if _CONDITION.search(lead) else firm
                found += _value_after(mark, mentions, weigh)
        if firm or conditional:
            return firm or [only(conditional)]
    return []


def _value_after(
    mark: re.Match[str], mentions: list[Mention], weigh: Weigh
) -> list[Hashable | None]:
    """One value, or none if the mark only announces an explanation."""
    reply = mark.string
    start = len(reply) - len(reply[mark.end() :].lstrip(" \t\r\n*:$"))
    end = found.start() if (found := _SENTENCE_END.search(reply, start)) else len(reply)
    inside = [each for each in mentions if mark.end() <= each.start < end]
    if not inside:
        return (
            [None] if _SOMETHING_ELSE.search(reply[start:end]) and not _JUDGES.match(reply) else []
        )
    is_direct = not re.search(r"\w", _EMPHASIS.sub("", reply[start : inside[0].start]))
    return [inside[0].value if is_direct else weigh(inside)]


def only(values: Iterable[Hashable | None]) -> Hashable | None:
    """The value that they all are, if they agree."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def gives_up(reply: str) -> bool:
    """Whether it says that it cannot answer, so that a value in it is only a mention."""
    return bool(_GIVES_UP.search(reply))


def in_one_sentence(first: Mention, second: Mention) -> bool:
    return not _SENTENCE_END.search(first.reply, first.end, second.start + 1)


def straightened(text: str) -> str:
    """With plain quotes and minus signs, and without Markdown's escapes."""
    plain = text.translate(str.maketrans("\u2018\u2019\u201c\u201d\u2212\xa0", "''\"\"- "))
    return re.sub(r"\\(?=[_$%])", "", plain)
