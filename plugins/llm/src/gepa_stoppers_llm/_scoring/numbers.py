"""The scorer "number"."""

from __future__ import annotations

import bisect
import math
import re
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from functools import partial

from gepa_stoppers import ConfigurationError, Evaluation

from .._values import parsed
from .text import Case, Exact, Match
from .verdicts import SO, Mention, cue, gives_up, in_one_sentence, only, straightened, verdict

_NUMBER = re.compile(
    r"""(?<![A-Za-z\d.])  # Not the 2 of H2O, nor the dash of 10-12.
    (?P<sign>-[$€£]?|(?i:minus|negative)[ ])?
    (?:(?P<whole>\d{1,100})[ ](?=\d{1,2}/\d{1,2}\b))?
    (?P<value>
        \d{1,100}/0*[1-9]\d{0,100}
        | (?: (?:\d{1,3}(?:,\d{3}){1,30}(?!\d) | \d{1,100}) (?:\.\d{1,100})? | \.\d{1,100} )
          (?:[eE][-+]?\d{1,3}(?!\d))?
    )
    (?P<scale>[ ](?:hundred|thousand|million|billion)\b|k\b)?""",
    re.VERBOSE,
)
_SCALES = {"": 1, "hundred": 100, "k": 10**3, "thousand": 10**3, "million": 10**6, "billion": 10**9}
# How LaTeX and typesetting write parts of a number, and what each means.
_SPELLINGS = {
    r"(?<=\d)(?=\\[dt]?frac|[½¼¾])": " ",
    r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}": r"\1/\2",
    "½": "1/2",
    "¼": "1/4",
    "¾": "3/4",
    r"(?<=\d)(?:\{,\}|,?\\[,!]|[\N{THIN SPACE}\N{NARROW NO-BREAK SPACE}])(?=\d{3})": ",",
    r"(?<=\d) (?=000\b)": ",",
    r"\N{EN DASH}": "-",
    r"([$€£][\d.]{1,20})M\b": r"\1 million",
    r"(?<=\d) ?(?:[x*\N{MULTIPLICATION SIGN}]|\\times) ?10\^\{?(-?\d+)\}?": r"e\1",
    r"(?<=[^\d)])\^\{?-?\d+|\.{3}": " ",  # An exponent of a unit is not the answer.
}
_USUAL_SCALES = [5, 10, 100]
_OUT_OF = re.compile(r"(?<=[\d*]) ?/ ?(\d{1,3})(?![.,/]?\d| ?=)")
_RATES = cue(r"\b(?:rating|rate (?:it|this)|stars?)\b")
_STEP = re.compile(r"\bstep \d+", re.IGNORECASE)
_LIST_ITEM = re.compile(r"^[ #*]*\d{1,2}[.)](?=\** \S)", re.MULTILINE)
_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_UNITS.split())}
_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_WORD = "|".join(_WORDS)
_IN_WORDS = re.compile(
    rf"\b(?:{_WORD})(?:[- ](?:(?<=d )and )?(?:{_WORD}|hundred|thousand))*\b(?!-)", re.IGNORECASE
)
_ONE_AS_A_NUMBER = cue(r"(?:^|\b(?:is|only|just|exactly)|:)\W*one\b(?! of)")

# What stands between two numbers of a calculation, with any unit of the first.
_OPERATOR = cue(
    r"^[%)}]*(?: ?[a-z/]+){0,2} ?(?:[-+/^:÷·\N{MULTIPLICATION SIGN}]|x|\\(?:times|div|cdot)|times"
    r"|plus|minus|divided by|\}\{)~$|^ ? ?$"
)
_EQUALS = cue(r"^[%)}]*(?: [a-z/]+){0,3}\)? ?(?:[=≈]|\\approx|equals)~$")
_IN_A_FORMULA = cue(
    r"(?:√|\\?sqrt|\\?log|±|\\pm|[<≤≥]|(?<=\w )>|(?:more|less|fewer|greater) than|at most)~$"
)
_TIMES_A_SYMBOL = cue(r"^ ?(?:π|\\pi|√|\\sqrt)|^[²³]")
_NOTHING = cue(r"^\W*$")
# What follows a number that is an answer by itself: "24 pens." or "24, because".
_ALONE = cue(
    r"^[%$]?(?: [a-z]+){0,2}(?:[.!]?[ \t]*(?:\n|$)|[.!] |,? (?:because|since)\b| [-—(] ?[a-z])"
)
# "Check: 24 / 3", "She began with 30", "(3 boxes)", "since it costs 60"
_ASIDE_BEFORE = cue(
    r"\b(?:check\w*|verif\w+|confirm\w*|note|proof|source|let me know)\b[^\n]*$"
    r"|\b(?:started|began|originally|initially|earlier|recall|remember)\b[^.,\n]*$"
    r"|\([^()]*[a-z][^()]*$"
    r"|\b(?:confidence|certainty)\W*(?:\w+\W*)?$|\w \[$"
    r"|\w,? (?:because|since|if|than|(?<=, )as)\b[^.,\n]*$"
)
_ASIDE_AFTER = cue(r"^% (?:sure|certain|confiden)|^ (?:decimal|significant)|^(?: \w+)? if\b")
_STATED = cue(r"\b(?:result|solution|correct value)(?: is|:)~$")
_CONCLUDED = cue(rf"{SO}[^.\n]*$")
# "in the 3 boxes", "after selling 50", but not "a total of 24"
_SETTING = cue(
    r"\b(?:in|for|over|per|across|from|on|among|between|during|within|into|each|every|all"
    r"|(?<!ends )(?<!left )(?<!up )with|about|after(?: \w+ing)?"
    r"|(?<!total )(?<!sum )(?<!average )(?<!profit )of)"
    r"(?: the| those| these| her| his)?~$"
)


class Number(Match):
    demand = "give the number that this gives"
    _top: int | None = None
    """The top of the scale, if the expected answers look like ratings."""

    def prepare(self, cases: Sequence[Case]) -> None:
        numbers = []
        for answer in (answer for case in cases for answer in _answers(case)):
            if not isinstance(number := _expected_number(answer), Fraction):
                raise ConfigurationError(
                    f'the scorer "number" finds no number in the expected answer {answer[-80:]!r}'
                )
            numbers.append(number)
        repeat = len(set(numbers)) < len(numbers)
        if repeat and all(map(_could_be_a_rating, numbers)) and max(numbers) > 1:
            self._top = math.ceil(max(numbers))

    def accepts(self, output: str, case: Case) -> bool | None:
        given = {each.value for each in _numbers(_respelled(case.question))}
        right = list(map(_expected_number, _answers(case)))
        if all(map(_could_be_a_rating, right)):
            output = self._without_scale(output)
        number = verdict(_respelled(output), _mentions, partial(_weigh, given))
        return None if number is None else number in right

    def _without_scale(self, output: str) -> str:
        """A rating of 4/5 is 4. Either the expected answers or the reply show it to be one."""
        if self._top:
            scales = [self._top, *[each for each in _USUAL_SCALES if each >= self._top][:1]]
        else:
            scales = _USUAL_SCALES if _RATES.search(output) else []
        return _OUT_OF.sub(lambda found: "" if int(found[1]) in scales else found[0], output)


class MostlyNumbers(Number):
    """As the default. The few answers that are no plain number are compared exactly."""

    def prepare(self, cases: Sequence[Case]) -> None:
        super().prepare(list(filter(expects_a_number, cases)))

    def score(self, output: str, case: Case) -> Evaluation:
        score = super().score if expects_a_number(case) else Exact().score
        return score(output, case)


def _could_be_a_rating(number: object) -> bool:
    """A half is one only above 1, since 0.5 may be the answer 5/10."""
    if not isinstance(number, Fraction):
        return False
    return 0 <= number <= _USUAL_SCALES[-1] and number.denominator <= (2 if number > 1 else 1)


def expects_a_number(case: Case) -> bool:
    return all(map(_is_number, case.answers))


def _is_number(answer: str) -> bool:
    """Whether an expected answer is a number and no more, or a solution that ends on "#### 24"."""
    last = answer.rpartition("####")[2].strip().lstrip("$€£").rstrip("%")
    return bool(_NUMBER.fullmatch(last)) and not re.match(r"0\d", last)


def _answers(case: Case) -> list[str]:
    """Here a cell such as [24, 25] is a list too. For other scorers it may be the answer itself."""
    listed = parsed(case.expected)
    return (case._replace(expected=listed) if isinstance(listed, list) else case).answers


def _expected_number(answer: str) -> Hashable | None:
    text = _respelled(answer)
    number = verdict(text, _mentions, partial(_weigh, set()))
    return next((each.value for each in _numbers(text)[-1:]), None) if number is None else number


def _respelled(text: str) -> str:
    """With each number in plain digits, and without those that only count steps."""
    text = _STEP.sub(" ", straightened(text))
    if len(_LIST_ITEM.findall(text)) > 1:
        text = _LIST_ITEM.sub(" ", text)
    for spelling, meaning in _SPELLINGS.items():
        text = re.sub(spelling, meaning, text)
    return text if re.search(r"\d", text) else _IN_WORDS.sub(_in_digits, text)


def _in_digits(found: re.Match[str]) -> str:
    if found[0].lower() == "one" and not _ONE_AS_A_NUMBER.search(found.string):
        return found[0]
    if len(words := re.split("[- ]", found[0].lower())) > 16:  # More than any number here takes.
        return found[0]
    thousands = rest = 0
    for word in words:
        if word == "thousand":
            thousands, rest = rest * 1000, 0
        else:
            rest = rest * 100 if word == "hundred" else rest + _WORDS.get(word, 0)
    return str(thousands + rest)


def _numbers(text: str) -> list[Mention]:
    def value(found: re.Match[str]) -> Fraction:
        size = int(found["whole"] or 0) + Fraction(found["value"].replace(",", ""))
        return size * _SCALES[(found["scale"] or "").strip()] * (-1 if found["sign"] else 1)

    return [Mention(value(found), text, *found.span()) for found in _NUMBER.finditer(text)]


def _mentions(text: str) -> list[Mention]:
    """A calculation is one mention, of its result. One that has no result has the value None."""
    mentions: list[Mention] = []
    for number in _numbers(text):
        start, value = number.start, number.value
        if _IN_A_FORMULA.search(number.before) or _TIMES_A_SYMBOL.search(number.after):
            value = None
        if mentions and _EQUALS.search(gap := mentions[-1].gap_to(number)):
            start = mentions.pop().start
        elif mentions and _OPERATOR.search(gap):
            start, value = mentions.pop().start, None
        mentions.append(Mention(value, text, start, number.end))
    return mentions


def _weigh(given: set[Hashable], mentions: Sequence[Mention]) -> Hashable | None:
    """The number that a reply opens with or singles out, or else that of its last sentence.

    `given` are the question's numbers, which a reply is likely to repeat.
    """
    first = mentions[0]
    if gives_up(first.before + first.reply[first.start :]):
        return None
    if first.is_between(_NOTHING, _ALONE) and not first.is_a_calculation:
        return first.value
    mentions = _preferably(mentions, lambda each: not _is_an_aside(each))
    start = bisect.bisect_left(mentions, True, key=lambda each: in_one_sentence(each, mentions[-1]))
    last = mentions[start:]
    concluded = [each for each in last if _CONCLUDED.search(each.before)]
    singled_out = {a.value for a in mentions if a.is_emphasised or _STATED.search(a.before)} - given
    if len(singled_out) == 1 and not concluded:
        return singled_out.pop()
    last = _preferably(last, lambda each: each.is_emphasised)
    last = _preferably(last, lambda each: bool(_CONCLUDED.search(each.before)))
    if last[-1].is_a_calculation:
        return last[-1].value
    last = _preferably(last, lambda each: each.value not in given)
    last = _preferably(last, lambda each: not _SETTING.search(each.before))
    is_an_echo = last[0].value in given and _SETTING.search(last[0].before)
    return None if is_an_echo else only(each.value for each in last)


def _preferably(mentions: Sequence[Mention], wanted: Callable[[Mention], bool]) -> list[Mention]:
    return list(filter(wanted, mentions)) or list(mentions)


def _is_an_aside(mention: Mention) -> bool:
    return bool(_ASIDE_BEFORE.search(mention.before) or _ASIDE_AFTER.search(mention.after))
