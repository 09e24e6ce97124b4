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
_FEW_WORDS = 3
_FOR_BOOLEANS = {"yes": "true", "no": "false"}
_OPPOSITES = ("not ", "non ", "no ", "non", "un", "in", "ir")
# These choices are also words: "a metal", "I think", "no doubt". Each may precede only a link.
_LINK = r"(?:is|was|would|seems|fits|because|since|as|or|and)\b"
_UNLESS_PROSE = {
    "a": rf"(?!'| (?!{_LINK})[*\"]*[a-z\d])",
    "i": r"(?!'| (?!(?:is|because|since|or|and)\b)[a-z])",
    "no": rf"(?! (?!{_LINK}|(?:it|the|this|that|there|i|he|she|they)\b)[a-z])",
    "other": rf"(?! (?!{_LINK}|(?:category|label|class)\b)[a-z])",
    "correct": r"(?! (?:answer|result|value|solution)\b)",
}

_CLAUSE_END = r"""\b(?:but|so|because|since|therefore|thus|hence|which)\b|" | - |[.,;:!?\n—]"""
_CLAUSE = rf"(?:(?!{_CLAUSE_END}).)*"
_NEW_VERB = r"(?:it|th\w+|is|reads|should|needs|belongs|expresses)"
_NEW_SUBJECT = rf"(?<!that )\b(?:(?:it|this|label|intent)(?:'s| is)|and {_NEW_VERB}\b)"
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
# "If it is lost, tell X", "X if it is lost", but not "If I had to choose, X"
_IN_A_CONDITION = cue(
    r"(?:^|[.,;:!?\n(—-] ?|\b(?:but|and) )(?:if(?! I | you ask)|unless|in case|should (?:the|it)"
    rf"|otherwise|else)\b(?:(?!{SO}|answer)[^.!?\n)])*$"
)
_ON_A_CONDITION = cue(r"^(?: \w+)? (?:(?:only )?if(?! I )|otherwise)\b")
# "Confidence: X", "Let me know about X"
_ASIDE_BEFORE = cue(
    r"\b(?:confidence|certainty)(?:[ _](?:level|score))?[\"']?(?::| is| =|\b) ?(?:very )?~$"
    r"|\b(?:let me know|feel free|(?:could|can) you|please (?:provide|share))\b[^.!?:\n]*$"
)
# "X confidence", "X may need to help"
_ASIDE_AFTER = cue(
    r"^ (?:confidence|certainty)\b(?!:)"
    r"|^(?: team| department)? (?:(?:may|might|could|can) (?:also|need|have|want|later|then)"
    r"|(?:should|will) (?:also|then|later))\b"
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
    r"| is the (?:most )?appropriate\b"
    r"| fits (?:it )?b(?:est|etter)\b| ?[-:(—] ?(?:correct|true|yes)\b| ?[✅✓✔])"
)
_TAKES_IT = r" should (?:take|handle|own|get|deal with|look into)\b"
# "The sentiment is mixed." or "Legal should take it", where that is no choice.
_STATES_ANOTHER = cue(
    rf"(?:{_NAME_IS}|\b(?:right|best|correct) (?:team|department) is)"
    rf"~(?!clear|obvious|simple)\w+[\"']?[.,;\n]|{_TAKES_IT}"
)
# "Returns." or "Team: Returns", but not "Sure!" or "Reasoning:"
_SHORT_OPENING = cue(
    r"^[\s*#>`{\"]*(?:[\w ]{1,20}[*\"]*:[ *`\"]*)?"
    r"(?!(?:sure|ok|okay|hm+|well|certainly|absolutely|of course|got it|thanks?|great|good|hi|hello"
    r"|let|i|not?|yes|step|analysis|reasoning|classification|answer)\b)"
    r"[a-z][\w&/-]*(?: [\w&/-]+){0,2}[*`\"]*(?:[.!](?!\w)|\n| [-—(]|(?<=\"),)"
)
_IN_A_REASON = cue(
    r"(?:\b(?:because|since)\b|, as\b)(?:(?!,)[^.!?\n])*$|\b(?:reason\w*|explanation)\"?:[^\n]*$"
)
# "X: 0.85", "X (85%)"
_WEIGHT = cue(r"""^["']?(?::| \(| =| -| \|) ?(\d*\.?\d+)%?(?! ?\w)""")
_STARTS_A_LINE = cue(r"(?:^|\n)[ \t#>•-]*(?:option )?~$")
_ENDS_A_LINE = cue(r"""^["')\]}.!, \t]*(?:\n|$)""")
_STARTS_A_FIELD = cue(r"""(?:^|[\n{,]|[.!] )[\w "#-]{1,30}(?:\([^()]*\))?:\s*~$""")
_ENDS_A_FIELD = cue(r"""^(?:"[,}]|[")\]]*(?:[.!]|[ \t]*(?:\n|$)| \())""")
_STARTS_A_SENTENCE = cue(r"(?:^|\n|[.!?] )[ \t#>•-]*(?:\d\. )?(?:option )?~$")
_STANDS_APART = cue(r"""^["'\]]*(?:[.,!:;)]| ?[-—\u2013(]| because\b| since\b|[ \t]*(?:\n|$))""")
_STARTS_A_CELL, _ENDS_A_CELL = cue(r"\|~$"), cue(r"^ *\|")
# "The review is X", "It should be handled by X", "The X team should take it"
_SAID_OF_THE_WHOLE = cue(
    r"(?:^|[.!] |\n)(?:the|this) (?:review|text|message|e-?mail|tweet|comment|statement|sentiment)"
    rf" (?:is|expresses|conveys|has)(?: mostly| overall| generally)?{_FILLER}"
    rf"|\b(?:best handled by|should be (?:handled by|routed to|sent to)|should go to){_FILLER}"
)
_OF_A_PART = cue(r"^ (?:about|on|at|towards?|regarding)\b")
_GIVEN_THE_TASK = cue(rf"^(?: team| department)?{_TAKES_IT}")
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
# What sets a label apart from the same word in prose: "a X issue", "best described as X."
_BEFORE_ITS_NOUN = cue(
    r"""^["']?[- ](?:issue|problem|matter|question|ticket|request|inquiry|query|concern|case|one"""
    r"|complaint|dispute|sentiment|tone|opinion|review|message|e-?mail|priority|category"
    r"|intent|team|department|experience|related|overall)\b"
)
_AFTER_A_LINK = cue(
    rf"(?:^|[,;:(—-]|'s|\b(?:is|was|be|as|for|is about|under|by|to|\w+ly|{SO})){_FILLER}"
)
_ENDS_A_CLAUSE = cue(r"""^["')\]]*(?:[^\w ]|$| [^a-z\d]| (?:because|since|as|here|does|fits)\b)""")
_ONLY_INVOLVED = cue(r"\b(?:with|keep|inform|notify|cc|loop in|as \w+ as)(?: the)?~$")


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
    before = (_NEGATED, _DISBELIEVED, _IN_PASSING, _IN_A_CONDITION, _ASIDE_BEFORE)
    if any(each.search(mention.before) for each in before):
        return True
    if _CONCEDED.search(mention.after) and "answer" not in mention.before.lower():
        firm = (_is_stated, _is_a_field, _opens, _is_assigned, _is_asserted)
        if not any(claims(mention) for claims in firm):
            return True
    return any(each.search(mention.after) for each in (_DISMISSED, _ON_A_CONDITION, _ASIDE_AFTER))


def _is_stated(mention: Mention) -> bool:
    return bool(_STATED_BEFORE.search(mention.before) or _STATED_AFTER.search(mention.after))


def _is_a_line(mention: Mention) -> bool:
    return mention.is_between(_STARTS_A_LINE, _ENDS_A_LINE)


def _is_a_field(mention: Mention) -> bool:
    is_a_cell = mention.is_between(_STARTS_A_CELL, _ENDS_A_CELL)
    return is_a_cell or mention.is_between(_STARTS_A_FIELD, _ENDS_A_FIELD)


def _is_concluded(mention: Mention) -> bool:
    return mention.is_between(_CONCLUDED, _ENDS_A_LINE)


def _opens(mention: Mention) -> bool:
    return mention.is_between(_STARTS_A_SENTENCE, _STANDS_APART)


def _is_assigned(mention: Mention) -> bool:
    is_whole = _SAID_OF_THE_WHOLE.search(mention.before) and not _OF_A_PART.search(mention.after)
    return bool(is_whole or _GIVEN_THE_TASK.search(mention.after))


def _is_asserted(mention: Mention) -> bool:
    return bool(_ASSERTED.search(mention.before))


def _is_put_forward(mention: Mention) -> bool:
    is_suggested = _SUGGESTED.search(mention.before) and not _OF_A_PART.search(mention.after)
    return _is_asserted(mention) or bool(is_suggested)


def _stands_out(mention: Mention) -> bool:
    """It is in bold or code, or is spelled as only a label would be."""
    return mention.is_emphasised or "_" in mention.reply[mention.start : mention.end]


def _is_used_as_a_label(mention: Mention) -> bool:
    """A name of several words, or one in a reply of a few, is seldom there by chance."""
    if _ONLY_INVOLVED.search(mention.before):
        return False
    return (
        " " in mention.reply[mention.start : mention.end]
        or len(f"{mention.before} {mention.after}".split()) <= _FEW_WORDS
        or bool(_BEFORE_ITS_NOUN.search(mention.after))
        or mention.is_between(_AFTER_A_LINK, _ENDS_A_CLAUSE)
    )


_Claim = Callable[[Mention], bool]
_FIRM_CLAIMS: list[_Claim] = [_is_a_line, _is_a_field, _is_concluded, _opens, _is_assigned]
"""The strongest first. One that several choices have, as in a list of them all, decides nothing."""
_WEAK_CLAIMS: list[_Claim] = [
    lambda mention: _is_put_forward(mention) and _stands_out(mention),
    lambda mention: _is_put_forward(mention) or _stands_out(mention),
]


def _weigh(mentions: Sequence[Mention]) -> Hashable | None:
    if stated := [each.value for each in mentions if _is_stated(each)]:
        return only(stated)
    reply, mentions = mentions[0].reply, _without_outweighed(mentions)
    opening = _SHORT_OPENING.match(reply)
    opens_with_another = opening and all(each.start >= opening.end() for each in mentions)
    for claims in _FIRM_CLAIMS + ([_is_asserted] if opens_with_another else _WEAK_CLAIMS):
        if (choice := only(each.value for each in mentions if claims(each))) is not None:
            return choice
    if opens_with_another or gives_up(reply) or _STATES_ANOTHER.search(reply):
        return None
    main = [each for each in mentions if not _IN_A_REASON.search(each.before)]
    return only(each.value for each in main) if any(map(_is_used_as_a_label, main)) else None


def _without_outweighed(mentions: Sequence[Mention]) -> Sequence[Mention]:
    """Of choices that are listed with numbers, only the one with the highest probability stays."""
    weights = {a.start: float(found[1]) for a in mentions if (found := _WEIGHT.search(a.after))}
    if len(weights) < 2:
        return mentions
    *_, second, top = sorted(weights.values())
    are_probabilities = round(total := sum(weights.values()), 1) == 1 or round(total) == 100
    winner = top if are_probabilities and top > second else None
    return [each for each in mentions if weights.get(each.start, winner) == winner]
