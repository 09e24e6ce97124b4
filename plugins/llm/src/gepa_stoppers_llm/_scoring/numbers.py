"""The scorer "number"."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import partial

from gepa_stoppers import ConfigurationError

from .text import Case, Match
from .verdicts import Mention, cue, gives_up, in_one_sentence, only, straightened, verdict

_NUMBER = re.compile(
    r"""(?<![A-Za-z\d.])  # Not the 2 of H2O, nor the dash of 10-12.
    (?P<sign>-[$€£]?|(?i:minus|negative)[ ])?
    (?:(?P<whole>\d{1,100})[ ](?=\d{1,2}/\d{1,2}\b))?
    (?P<value>
        \d{1,100}/0*[1-9]\d{0,100}
        | (?: (?:\d{1,3}(?:,\d{3}){1,30}(?!\d) | \d{1,100}) (?:\.\d{1,100})? | \.\d{1,100} )
          (?:[eE][-+]?\d{1,3}(?!\d))?
    )
    (?:[ ](?P<scale>hundred|thousand|million|billion)\b)?""",
    re.VERBOSE,
)
_SCALES = {None: 1, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
# How LaTeX and typesetting write parts of a number, and what each means.
_SPELLINGS = {
    r"(?<=\d)(?=\\[dt]?frac|[½¼¾])": " ",
    r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}": r"\1/\2",
    "½": "1/2",
    "¼": "1/4",
    "¾": "3/4",
    r"(?<=\d)(?:\{,\}|,?\\[,!]|[\N{THIN SPACE}\N{NARROW NO-BREAK SPACE}])(?=\d{3})": ",",
    r"\N{EN DASH}": "-",
    r"(?<=\d) ?(?:[x*\N{MULTIPLICATION SIGN}]|\\times) ?10\^\{?(-?\d+)\}?": r"e\1",
    r"(?<=[^\d)])\^\{?-?\d+|\.{3}": " ",  # An exponent of a unit is not the answer.
    r"(?im)\bstep \d+|^[ #*]*\d{1,2}[.)](?=\** \S.*\n+(?:.*\n+)*?[ #*]*\d{1,2}[.)]|\** .*\d)": " ",
}
_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_UNITS.split())}
_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_IN_WORDS = re.compile(
    rf"\b(?:(?P<tens>{_TENS.replace(' ', '|')})[- ])?(?P<last>{'|'.join(_WORDS)})\b(?!-)"
    r"(?<!\bone)|(?:^|(?<=is )|(?<=: )|(?<=\*))(?P<one>one)(?=\W*$)"
    rf"|\b(?P<with_one>{_TENS.replace(' ', '|')})[- ]one\b",
    re.IGNORECASE,
)

_OPERATOR = cue(
    r"^[%)}]*(?: ?[a-z/]+){0,2} ?(?:[-+/^:÷·\N{MULTIPLICATION SIGN}]|x|\\(?:times|div|cdot)|times"
    r"|plus|minus|divided by|\}\{)~$|^ ? ?$"
)
_EQUALS = cue(r"^[%)}]*(?: [a-z/]+){0,3}\)? ?(?:[=≈]|\\approx|equals)~(?:\\boxed~)?$")
_IN_A_FORMULA = cue(r"(?:√|\\?sqrt|\\?log|±|\\pm|[<>≤≥]|(?:more|less|fewer|greater) than)~$")
_TIMES_A_SYMBOL = cue(r"^ ?(?:π|\\pi|√|\\sqrt)|^[²³]")
_ALONE = cue(
    r"^[%$]?(?: [a-z]+){0,2}(?:[.!]?[ \t]*(?:\n|$)|[.!] |,? (?:because|since)\b| [-—(] ?[a-z])"
)
_CHECK = cue(r"\b(?:check\w*|verif\w+|confirm\w*|note|proof)\b[^\n]*$|\([^()]*[a-z][^()]*$")
_SETTING = cue(
    r"\b(?:in|for|after|over|per|across|from|on|among|between|during|within|into|each|all|with"
    r"|out of|(?<!total )(?<!sum )(?<!average )(?<!profit )of)(?: the| those| these| her| his)?~$"
)


class Number(Match):
    demand = "give the number that this gives"

    def prepare(self, cases: Sequence[Case]) -> None:
        for answer in (answer for case in cases for answer in case.answers):
            if _expected_number(answer) is None:
                raise ConfigurationError(
                    f'the scorer "number" finds no number in the expected answer {answer[-80:]!r}'
                )

    def accepts(self, output: str, case: Case) -> bool | None:
        given = {each.value for each in _numbers(_respelled(case.question))}
        number = verdict(_respelled(output), _mentions, partial(_weigh, given))
        return None if number is None else number in map(_expected_number, case.answers)


def is_number(answer: str) -> bool:
    """Whether an expected answer is a number and no more, or a solution that ends on "#### 24"."""
    last = answer.rpartition("####")[2].strip().lstrip("$€£").rstrip("%")
    return bool(_NUMBER.fullmatch(last)) and not re.match(r"0\d", last)


def _expected_number(answer: str) -> Hashable | None:
    text = _respelled(answer)
    number = verdict(text, _mentions, partial(_weigh, set()))
    return next((each.value for each in _numbers(text)[-1:]), None) if number is None else number


def _respelled(text: str) -> str:
    text = straightened(text)
    for spelling, meaning in _SPELLINGS.items():
        text = re.sub(spelling, meaning, text)
    return text if re.search(r"\d", text) else _IN_WORDS.sub(_in_digits, text)


def _in_digits(found: re.Match[str]) -> str:
    return str(sum(_WORDS[word] for word in re.split("[- ]", found[0].lower())))


def _numbers(text: str) -> list[Mention]:
    def value(found: re.Match[str]) -> Fraction:
        size = int(found["whole"] or 0) + Fraction(found["value"].replace(",", ""))
        return size * _SCALES[found["scale"]] * (-1 if found["sign"] else 1)

    return [Mention(value(found), text, *found.span()) for found in _NUMBER.finditer(text)]


def _mentions(text: str) -> list[Mention]:
    """A calculation is one mention, of its result. One that has no result has the value None."""
    mentions: list[Mention] = []
    for number in _numbers(text):
        start, value = number.start, number.value
        if _IN_A_FORMULA.search(number.before[-20:].removesuffix("<answer>")):
            value = None
        if _TIMES_A_SYMBOL.search(number.after):
            value = None
        if mentions and _EQUALS.search(gap := mentions[-1].gap_to(number)):
            start = mentions.pop().start
        elif mentions and _OPERATOR.search(gap):
            start, value = mentions.pop().start, None
        mentions.append(Mention(value, text, start, number.end))
    return mentions


def _weigh(given: set[Hashable], mentions: Sequence[Mention]) -> Hashable | None:
    """The number that a reply opens with, or else the one that its last sentence is about."""
    if gives_up(mentions[0].reply[mentions[0].start - len(mentions[0].before) :]):
        return None
    if not re.search(r"\w", mentions[0].before) and _ALONE.search(mentions[0].after):
        if "=" not in mentions[0].reply[mentions[0].start : mentions[0].end]:
            return mentions[0].value
    mentions = [each for each in mentions if not _CHECK.search(each.before)] or mentions
    last = [each for each in mentions if in_one_sentence(each, mentions[-1])]
    if emphasised := [each for each in last if each.is_emphasised]:
        return only(each.value for each in emphasised)
    last = [each for each in last if each.value not in given] or last
    last = [each for each in last if not _SETTING.search(each.before)] or last
    return only(each.value for each in last)
