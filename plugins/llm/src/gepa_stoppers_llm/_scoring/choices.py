"""The scorer "choice", for labels and for lettered options."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from .._multiple_choice import LETTERS, lettered_options
from .text import Case, Match, essence, unwrappings, whole
from .verdicts import NOT, SO, Mention, cue, gives_up, only, verdict

_USUAL_LETTERS = LETTERS[:10].lower()
_FOR_BOOLEANS = {"yes": "true", "no": "false"}
_OPPOSITES = ("not ", "non ", "no ", "non", "un", "in", "ir")
# These choices are also words: "a metal", "I think", "no doubt". Each may precede only a link.
_LINK = r"(?:is|was|would|seems|fits|because|since|as|or|and)\b"
_UNLESS_PROSE = {
    "a": rf"(?!'| (?!{_LINK})[*\"]*[a-z\d])",
    "i": r"(?!'| (?!(?:is|because|since|or|and)\b)[a-z])",
    "no": rf"(?! (?!{_LINK}|(?:it|the|this|that|there|i|he|she|they)\b)[a-z])",
}

_CLAUSE_END = r"""\b(?:but|so|because|since|therefore|thus|hence|which)\b|" | - |[.,;:!?\n—]"""
_CLAUSE = rf"(?:(?!{_CLAUSE_END}).)*"
_NEW_SUBJECT = r"(?<!that )\b(?:(?:it|this|label|intent)(?:'s| is)|and (?:it|th\w+|is|reads)\b)"
# "It is not really about X", but not "It never came, so X" or "No problem it's X".
_NEGATED = cue(
    rf"(?:(?<!\w that has )(?<!\w that did )(?<!who has )(?<!who did ){NOT}(?! only| just)"
    r"|\b(?:no(?= \w)|without)(?! a doubt| doubt| question)"
    r"|\b(?:nothing|little to|none|than|unlike|unrelated|instead of|as opposed to|hardly|far from"
    r"|except|exclud\w+|eliminat\w+|rul\w+ out|avoid|lacks?|despite|mention(?:s|ed|ing)?)"
    rf")\b(?:(?!{_CLAUSE_END}|{_NEW_SUBJECT}).)*$"
)
# "I don't think it is X", "Although it is X"
_DISBELIEVED = cue(
    rf"(?:{NOT}(?: \w+)? (?:think|say|believe|sure|certain|convinced|mean|feel|seem|look)"
    rf"|\b(?:(?:al)?though|while|even if|whether|unlikely|(?<!no )(?<!a )doubt))\b{_CLAUSE}$"
)
# "The other option is X", "similar to X"
_IN_PASSING = cue(
    r"\b(?:(?:an)?other|second(?:ary)?|alternat\w+|runner.up|rejected|next best)"
    r"(?:[ _]\w+){0,2}[\"']?(?::| is| was| would be)~$"
    r"|\b(?:over|less(?: about)?|some|few|uses|includes?|considered|such as|touch\w* on"
    r"|(?:similar|close|compared) to|different from|confused with) ~$"
)
# "X does not fit", "X: no"
_DISMISSED = cue(
    r"""^["')\]]*(?:(?: \w+)? (?:"""
    r"(?:is|was|does|did|would|can|has|seems?|are) ?(?:not?|n't|nothing)"
    r"|can't|won't|can be (?:ruled|excl|elim)\w+"
    r"|(?:is|seems|would be) (?:\w+ )?(?:unlikely|irrelevant|unrelated|tempting|less|too|only"
    r"|secondary|excluded|eliminated|false|out|distractor|mentioned))\b"
    r"""|\s?[-:=—]\s?["']?(?:not\b|(?:no|false|0%?)(?! ?\w|\.\d))|-free\b)"""
)
_CONCEDED = cue(r"^[^.!?\n]*(?:\b(?:but|however|yet)\b|\. (?:But|However)\b)")

_FILLER = r"(?: (?:an?|the|option|choice|letter|clearly|definitely|most|likely|probably|really))*~$"
_NAME_IS = (
    r"\b(?:label|category|class|classification|intent|verdict|choice|option|result|conclusion"
    r"|prediction|decision|sentiment|match|fit|guess)(?: here| (?:for|of) [^.:\n]{1,30})?\"?"
    r"(?::\s*| =| is:?\s*| would be)"
)
# "Label: X", "I pick X", "I'd classify this as X"
_STATED_BEFORE = cue(
    rf"(?:{_NAME_IS}|<(?:label|category|intent|choice)>\s*"
    r"|\bI(?:'d|'ll|'m| would| will| am)? (?:choose|chose|pick|select|go(?:ing)? with|say"
    r"|vote|settle on|call (?:it|this))(?: it's| it is)?"
    rf"|\b(?:classif|categori[sz]|label|tag|mark)\w*(?: \w+){{0,3}} (?:as|under):?\s*){_FILLER}"
)
_STATED_AFTER = cue(
    r"""^["')\]]*(?: (?:is|seems|would be) (?:the )?(?:correct|right|best|answer|closest)\b"""
    r"| fits (?:it )?b(?:est|etter)\b| ?[-:(—] ?(?:correct|true|yes)\b| ?[✅✓✔])"
)
# "The sentiment is mixed.", where that is no choice.
_STATES_ANOTHER = cue(rf"{_NAME_IS}~(?!clear|obvious|simple)\w+[\"']?[.,;\n]")
_STARTS_A_LINE = cue(r"(?:^|\n)[ \t#>•-]*(?:option )?~$")
_ENDS_A_LINE = cue(r"""^["')\]}.!, \t]*(?:\n|$)""")
_STARTS_A_FIELD = cue(r"""(?:^|[\n{,]|[.!] )[\w "#-]{1,30}(?:\([^()]*\))?:\s*~$""")
_ENDS_A_FIELD = cue(r"""^(?:"[,}]|[")\]]*(?:[.!]|[ \t]*(?:\n|$)| \())""")
_STARTS_A_SENTENCE = cue(r"(?:^|\n|[.!?] )[ \t#>•-]*(?:\d\. )?(?:option )?~$")
_STANDS_APART = cue(r"""^["'\]]*(?:[.,!:;)]| ?[-—\u2013(]| because\b| since\b|[ \t]*(?:\n|$))""")
_CONCLUDED = cue(rf"{SO},?{_CLAUSE}$")
# "This is X", "Send it to X"
_ASSERTED = cue(
    r"(?:(?<!because )(?<!since )(?<!as )\b(?:it|this|that|this \w+)"
    r"(?:'s| is| was| must be| has to be)(?: about| an? (?:case|matter) of)?"
    r"|\b(?:belongs?|go(?:es)?|falls?|route\w*|sen[dt]|assign\w*|file)(?: \w+){0,2}"
    rf" (?:to|under|in|with)|=|→|->){_FILLER}"
)
_SUGGESTED = cue(
    rf"\b(?:(?:looks|sounds|seems|appears|reads)(?: like| as| to be)?|the \w+(?: \w+)? is){_FILLER}"
)


class Choice(Match):
    demand = "choose"

    def __init__(self, labels: Iterable[str] = ()) -> None:
        self._labels = frozenset(map(label_of, labels))

    def prepare(self, cases: Sequence[Case]) -> None:
        self._labels |= {label_of(answer) for case in cases for answer in case.answers}

    def accepts(self, output: str, case: Case) -> bool | None:
        right = set(map(label_of, case.answers))
        names = self._names(case.question, right)
        choice: Hashable | None = next((names[a] for a in unwrappings(output) if a in names), None)
        choice = choice or verdict(output, lambda text: _mentions(text, names), _weigh)
        return None if choice is None else choice in {names[each] for each in right}

    def _names(self, question: str, right: set[str]) -> dict[str, str]:
        """The choice that each name stands for. An option has two: its letter and its text."""
        options = {k.lower(): label_of(text) for k, text in lettered_options(question).items()}
        names = {text: letter for letter, text in options.items() if text} | {k: k for k in options}
        if right <= names.keys():
            return names
        labels = self._labels | right
        if not right.isdisjoint(_USUAL_LETTERS):
            labels |= set(_USUAL_LETTERS)
        synonyms = _FOR_BOOLEANS if labels <= {"true", "false"} else {}
        return {label: label for label in labels} | synonyms


def label_of(answer: str) -> str:
    """So that (B), B) and **B.** are all the choice b, and Card_Arrival is card arrival."""
    text = essence(answer)
    if bracketed := re.fullmatch(r"[(\[]?(\w+)[)\]]", text):
        return bracketed[1]
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", text)


@lru_cache(maxsize=16)
def _pattern(names: frozenset[str]) -> re.Pattern[str]:
    def spelling(name: str) -> str:
        unless_prose = _UNLESS_PROSE.get(name, "")
        if len(name) == 1 and name in LETTERS.lower():
            # A small letter is prose or a variable, unless it is in brackets or follows a mark.
            small = rf"{name}(?=\))|(?:(?<=: )|(?<=is )|(?<=\*)|(?<=ption )){name}(?! ?[\w=+])"
            return whole(rf"(?<![°.]){name.upper()}{unless_prose}(?!\.\w)|{small}", name)
        words = r"[\s_-]+".join(map(re.escape, name.split(" ")))
        return f"(?i:{whole(words, name)}{unless_prose})"

    return re.compile("|".join(map(spelling, sorted(filter(None, names), key=len, reverse=True))))


def _mentions(text: str, names: dict[str, str]) -> list[Mention]:
    """Denied ones are kept, since a denial also takes back what went before."""
    mentions: list[Mention] = []
    for found in _pattern(frozenset(names)).finditer(text):
        mention = Mention(names.get(label_of(found[0])), text, *found.span())
        if mentions and re.fullmatch(r"[).:]? [-(\"]? ?", gap := mentions[-1].gap_to(mention)):
            if mentions[-1].value == mention.value:  # A letter and its text, as in "B) Iron".
                mention = replace(mention, start=mentions.pop().start)
            elif gap == ") ":  # One option's letter with another's text.
                mention = replace(mention, value=None, start=mentions.pop().start)
        mentions.append(_as_opposite(mention, names) or mention)
    return [each for each in mentions if each.is_denied or not _is_set_aside(each)]


def _as_opposite(mention: Mention, names: dict[str, str]) -> Mention | None:
    """Where "not spam" is a label, "this isn't spam" chooses it."""
    lead = mention.reply[max(0, mention.start - 20) : mention.start]
    if denial := re.search(r"(?i)(?:\bnot|n't)\** (?:an? )?\**$", lead):
        for prefix in _OPPOSITES:
            if opposite := names.get(f"{prefix}{mention.value}"):
                return replace(mention, value=opposite, start=mention.start - len(denial[0]))
    return None


def _is_set_aside(mention: Mention) -> bool:
    if any(each.search(mention.before) for each in (_NEGATED, _DISBELIEVED, _IN_PASSING)):
        return True
    if _CONCEDED.search(mention.after) and "answer" not in mention.before.lower():
        firm = (_is_stated, _is_a_field, _opens, _is_asserted)
        if not any(claims(mention) for claims in firm):
            return True
    return bool(_DISMISSED.search(mention.after))


def _is_stated(mention: Mention) -> bool:
    return bool(_STATED_BEFORE.search(mention.before) or _STATED_AFTER.search(mention.after))


def _is_a_line(mention: Mention) -> bool:
    return mention.is_between(_STARTS_A_LINE, _ENDS_A_LINE)


def _is_a_field(mention: Mention) -> bool:
    return mention.is_between(_STARTS_A_FIELD, _ENDS_A_FIELD)


def _is_concluded(mention: Mention) -> bool:
    return mention.is_between(_CONCLUDED, _ENDS_A_LINE)


def _opens(mention: Mention) -> bool:
    return mention.is_between(_STARTS_A_SENTENCE, _STANDS_APART)


def _is_asserted(mention: Mention) -> bool:
    return bool(_ASSERTED.search(mention.before))


def _is_put_forward(mention: Mention) -> bool:
    return _is_asserted(mention) or bool(_SUGGESTED.search(mention.before))


def _stands_out(mention: Mention) -> bool:
    """It is in bold or code, or is spelled as only a label would be."""
    return mention.is_emphasised or "_" in mention.reply[mention.start : mention.end]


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
    if gives_up(reply := mentions[0].reply) or _STATES_ANOTHER.search(reply):
        return None
    return only(each.value for each in mentions)
