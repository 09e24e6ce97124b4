"""The scorer "choice", for labels and for lettered options."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache

from .._options import LETTERS, lettered_options
from .text import Case, Match, essence, is_same, whole
from .verdicts import NOT, Mention, cue, gives_up, only, straightened, verdict

_USUAL_LETTERS = LETTERS[:10].lower()
_FOR_BOOLEANS = {"yes": "true", "no": "false"}
# Where these choices are ordinary words: the article, the pronoun, and "no doubt".
_PROSE = {
    "a": r"(?!'| (?!(?:is|was|because|since|as|or|and|seems|fits|would)\b)[*\"]*[a-z\d])",
    "i": r"(?!'| (?!(?:is|because|since|or|and)\b)[a-z])",
    "no": r"(?! (?!(?:it|the|this|that|there|i|he|she|they|is|because|since|as|or|and)\b)[a-z])",
}

_CLAUSE = (
    r"(?:(?!\b(?:but|so|because|since|therefore|thus|hence|which|and (?:so|it|this|is|should))\b"
    r"|\" | - )[^.,;:!?\n—])*"
)
_SET_ASIDE_BEFORE = cue(
    rf"(?:(?<!\w that has)(?<!\w that did)(?<!who has)(?<!who did){NOT}(?! only| just| doubt)"
    r"|\b(?:no(?= \w)(?! doubt| question)|nothing|none|without(?! a doubt| doubt)|than|unlike|unrelated"
    r"|instead of|as opposed to|hardly|far from|except|exclud\w+|eliminat\w+|rul\w+ out|avoid"
    r"|(?:al)?though|while|despite|even if|whether|mention(?:s|ed|ing)?|unlikely|doubt (?:it|th\w+))"
    rf"\b){_CLAUSE}$"
    r"|\b(?:(?:an)?other|second(?:ary)?|alternat\w+|runner.up|rejected|next best|not)"
    r"(?:[ _]\w+){0,2}\"?(?::| is| was| would be)~$|\b(?:over|anything but|less|no)[ ]~$"
)
_SET_ASIDE_AFTER = cue(
    r"""^["')\]]*(?:(?: \w+)? (?:(?:is|was|does|did|would|can|has|seems?|are) ?(?:not|n't|nothing)"""
    r"|can't|won't|(?:is|seems|would be) (?:\w+ )?(?:unlikely|irrelevant|unrelated|tempting|less|too"
    r"|only|secondary|excluded|eliminated|false|a distractor|mentioned)|can be (?:ruled|excl|elim)\w+)\b"
    r"""|\s?[-:=—]\s?["']?(?:no|not|false|0%?)(?![\w.])|-free\b)"""
)
_CONCEDED = cue(r"^[^.!?\n]*(?:\b(?:but|however|yet)\b|\. (?:But|However)\b)")

_THE = (
    r"(?: (?:an?|the|option|choice|letter|clearly|definitely|most likely|likely|probably|really))*"
)
_STATED_BEFORE = cue(
    r"(?:\b(?:label|category|class|classification|intent|verdict|choice|option|result|conclusion"
    r"|prediction|decision|sentiment|match|fit|guess)(?: here| for [^.:\n]{1,30})?\"?"
    r"(?::\s*| =| is:?\s*| would be)|<(?:label|category|intent|choice)>\s*"
    r"|\bI(?:'d|'ll| would| will)? (?:choose|chose|pick|select|go with|say|vote)(?: it's| it is)?"
    rf"|\b(?:classif|categori[sz]|label|tag|mark)\w*(?: \w+){{0,3}} (?:as|under):?\s*){_THE}~$"
)
_STATED_AFTER = cue(
    r"""^["')\]]*(?: (?:is|seems|would be) (?:the )?(?:correct|right|best|answer|closest"""
    r"|most \w+)\b| fits (?:it )?b(?:est|etter)\b| ?[-:(—] ?(?:correct|true|yes)\b| ?[✅✓✔])"
)
_STARTS_A_LINE = cue(r"(?:^|\n)[ \t#>•-]*(?:option )?~$")
_ENDS_A_LINE = cue(r"""^["')\]}.!, \t]*(?:\n|$)""")
_IS_A_FIELD = cue(r"""(?:^|[\n{,]|[.!] )[\w "#-]{1,30}:\s*~$""")
_ENDS_A_FIELD = cue(r"""^(?:"[,}]|[")\]]*(?:[.!]|[ \t]*(?:\n|$)| \())""")
_STARTS_A_SENTENCE = cue(r"(?:^|\n|[.!?] )[ \t#>•-]*(?:\d\. )?(?:option )?~$")
_STANDS_APART = cue(r"""^["'\]]*(?:[.,!:;)]| ?[-—\u2013(]| because\b| since\b|[ \t]*(?:\n|$))""")
_CONCLUDED = cue(
    rf"\b(?:so|therefore|thus|hence|overall|ultimately|on balance|leaves|in (?:short|the end))\b"
    rf",?{_CLAUSE}$"
)
_ASSERTED = cue(
    r"(?:(?<!because )(?<!since )(?<!as )\b(?:it|this|that|review|ticket|message|issue|query|request"
    r"|tone|text|one)(?:'s| is| was| must be| has to be)(?: about| an? (?:case|matter) of)?"
    r"|\b(?:belongs?|go(?:es)?|falls?|route\w*|sen[dt]|assign\w*|file)(?: \w+){0,2}"
    rf" (?:to|under|in|with)|=|→|->){_THE}~$"
)
_SUGGESTED = cue(rf"\b(?:looks|sounds|seems|appears)(?: like| to be)?(?: about)?{_THE}~$")


class Choice(Match):
    demand = "choose"

    def __init__(self, labels: Iterable[str] = ()) -> None:
        self._labels = frozenset(map(label_of, labels))

    def prepare(self, cases: Sequence[Case]) -> None:
        self._labels |= {label_of(answer) for case in cases for answer in case.answers}

    def accepts(self, output: str, case: Case) -> bool | None:
        right = set(map(label_of, case.answers))
        names = self._names(case.question, right)
        if chosen := [choice for name, choice in names.items() if is_same(output, name)]:
            return chosen[0] in map(names.get, right)
        choice = verdict(output, lambda text: _mentions(text, names), _weigh)
        return None if choice is None else choice in map(names.get, right)

    def _names(self, question: str, right: set[str]) -> dict[str, str]:
        """Each choice, under each name that a reply may give it."""
        options = {k.lower(): label_of(text) for k, text in lettered_options(question).items()}
        names = {text: letter for letter, text in options.items()} | {k: k for k in options}
        if right <= names.keys():
            return names
        labels = self._labels | right
        if not right.isdisjoint(_USUAL_LETTERS):
            labels |= set(_USUAL_LETTERS)
        return {label: label for label in labels} | (
            _FOR_BOOLEANS if labels == {"true", "false"} else {}
        )


def label_of(answer: str) -> str:
    """So that (B), B) and **B.** are all the choice b, and Card_Arrival is card arrival."""
    text = essence(answer)
    if bracketed := re.fullmatch(r"[(\[]?(\w+)[)\]]", text):
        return bracketed[1]
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", text)


@lru_cache(maxsize=16)
def _pattern(names: frozenset[str]) -> re.Pattern[str]:
    def spelling(name: str) -> str:
        if len(name) == 1 and name in LETTERS.lower():
            # A small letter is prose or a variable, unless it is in brackets or follows a mark.
            small = rf"{name}(?=\))|(?:(?<=: )|(?<=is )|(?<=\*)|(?<=ption )){name}(?![ ]?[\w=+])"
            return whole(rf"(?<![°/.]){name.upper()}{_PROSE.get(name, '')}(?!\.\w)|{small}", name)
        words = r"[\s_-]+".join(map(re.escape, name.split(" ")))
        return f"(?i:{whole(words, name)}{_PROSE.get(name, '')})"

    return re.compile("|".join(map(spelling, sorted(filter(None, names), key=len, reverse=True))))


def _mentions(text: str, names: dict[str, str]) -> list[Mention]:
    mentions: list[Mention] = []
    for found in _pattern(frozenset(names)).finditer(text):
        name = label_of(straightened(found[0]))
        mention = Mention(names.get(name), text, *found.span())
        if mentions and re.fullmatch(r"[).:]? [-(\"]? ?", gap := mentions[-1].gap_to(mention)):
            if mentions[-1].value == mention.value:  # A letter and its text, as in "B) Iron".
                mention = Mention(mention.value, text, mentions.pop().start, mention.end)
            elif gap == ") ":  # One option's letter with another's text.
                mention = Mention(None, text, mentions.pop().start, mention.end)
        mentions.append(_as_opposite(mention, names) or mention)
    return [each for each in mentions if each.is_denied or not _is_set_aside(each)]


def _as_opposite(mention: Mention, names: dict[str, str]) -> Mention | None:
    """Where "not spam" is a label, "this isn't spam" chooses it."""
    lead = mention.reply[max(0, mention.start - 20) : mention.start]
    denial = re.search(r"(?i)(?:\bnot|n't) (?:an? )?\**$", lead)
    for prefix in ("not ", "non ", "no ", "non", "un", "in", "ir") if denial else ():
        if denial and (opposite := names.get(f"{prefix}{mention.value}")):
            return Mention(opposite, mention.reply, mention.start - len(denial[0]), mention.end)
    return None


def _is_set_aside(mention: Mention) -> bool:
    if _SET_ASIDE_BEFORE.search(mention.before) or _SET_ASIDE_AFTER.search(mention.after):
        return True
    is_firm = any(claims(mention) for claims in (_is_stated, _is_a_field, _opens, _is_asserted))
    return bool(_CONCEDED.search(mention.after)) and not (is_firm or "answer" in mention.before)


def _is_stated(mention: Mention) -> bool:
    return bool(_STATED_BEFORE.search(mention.before) or _STATED_AFTER.search(mention.after))


def _is_a_line(mention: Mention) -> bool:
    return bool(_STARTS_A_LINE.search(mention.before) and _ENDS_A_LINE.search(mention.after))


def _is_a_field(mention: Mention) -> bool:
    return bool(_IS_A_FIELD.search(mention.before) and _ENDS_A_FIELD.search(mention.after))


def _opens(mention: Mention) -> bool:
    return bool(_STARTS_A_SENTENCE.search(mention.before) and _STANDS_APART.search(mention.after))


def _is_concluded(mention: Mention) -> bool:
    return bool(_CONCLUDED.search(mention.before) and _ENDS_A_LINE.search(mention.after))


def _is_asserted(mention: Mention) -> bool:
    return bool(_ASSERTED.search(mention.before))


def _stands_out(mention: Mention) -> bool:
    """It is in bold or code, or is spelled as only a label would be."""
    return mention.is_emphasised or "_" in mention.reply[mention.start : mention.end]


def _is_put_forward(mention: Mention) -> bool:
    return _is_asserted(mention) or bool(_SUGGESTED.search(mention.before))


_CLAIMS: list[Callable[[Mention], bool]] = [
    _is_a_line,
    _is_a_field,
    _is_concluded,
    _opens,
    lambda mention: _is_put_forward(mention) and _stands_out(mention),
    lambda mention: _is_put_forward(mention) or _stands_out(mention),
]
"""The strongest first. One that several choices have, as in a list of them all, decides nothing."""


def _weigh(mentions: Sequence[Mention]) -> Hashable | None:
    if stated := [each.value for each in mentions if _is_stated(each)]:
        return only(stated)
    for claims in _CLAIMS:
        if (choice := only(each.value for each in mentions if claims(each))) is not None:
            return choice
    return None if gives_up(mentions[0].reply) else only(each.value for each in mentions)
