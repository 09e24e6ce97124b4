"""Each reply is scored against every answer that it could have given, and only its own scores 1."""

import re

import pytest

from gepa_stoppers import ConfigurationError
from gepa_stoppers_llm import named_scorer
from gepa_stoppers_llm._scoring.choices import Choice
from gepa_stoppers_llm._scoring.numbers import Number
from gepa_stoppers_llm._scoring.text import Case
from tests.llm import replies


def verdicts(scorer, reply, question, answers):
    """The answers for which it scores 1, and whether it is called undecided."""
    scored = {answer: scorer.score(reply, Case(question, answer)) for answer in answers}
    undecided = all(each.feedback.startswith("Undecided") for each in scored.values())
    return [answer for answer, each in scored.items() if each.score], undecided


@pytest.mark.parametrize(
    ("question", "labels", "table"),
    [
        ("", replies.TEAMS, replies.TEAM_REPLIES),
        ("", replies.SPAM, replies.SPAM_REPLIES),
        ("", replies.TONES, replies.TONE_REPLIES),
        ("", replies.PRIORITIES, replies.PRIORITY_REPLIES),
        ("", replies.YES_NO, replies.YES_NO_REPLIES),
        ("", [True, False], [("Yes.", True), ("That is false.", False), ("Not true.", None)]),
        (replies.QUESTION, replies.LETTERS, replies.LETTER_REPLIES),
    ],
    ids=["teams", "spam", "tones", "priorities", "yes or no", "booleans", "letters"],
)
def test_choice(question, labels, table):
    (scorer := Choice()).prepare([Case(question, label) for label in labels])
    for reply, chosen in table:
        wanted = ([], True) if chosen is None else ([chosen], False)
        assert verdicts(scorer, reply, question, labels) == wanted, reply


def test_number():
    for reply, number in replies.NUMBER_REPLIES:
        answers = {number, *map(int, re.findall(r"[0-9]+", reply)), 7} - {None}
        wanted = ([], True) if number is None else ([number], False)
        assert verdicts(Number(), reply, replies.PROBLEM, answers) == wanted, reply


@pytest.mark.parametrize(
    ("name", "table"), [("exact", replies.EXACT), ("contains", replies.CONTAINS)]
)
def test_texts(name, table):
    for reply, expected, is_right in table:
        assert named_scorer(name)(reply, expected).score == is_right, (reply, expected)


@pytest.mark.parametrize(
    ("answers", "reply", "right"),
    [
        ([1, 4, 4, 5], "**4**/5", [4]),
        ([1, 4, 4, 5], "5/5", [5]),
        ([1, 4, 4, 5], "4/10", []),
        ([1, 4, 4, 5], "20/5 = 4", [4]),
        ([1, 4.5, 7, 7], "I give it 4.5 / 10.", [4.5]),
        ([0.8, 4, 4], "4/5", [0.8]),
        ([4, 4, 250], "4/5", []),
    ],
)
def test_a_fraction_is_a_rating_if_the_answers_are_on_its_scale(answers, reply, right):
    score = named_scorer("number", answers)
    assert [each for each in set(answers) if score(reply, each).score] == right


def test_a_reply_that_runs_on_is_read_at_its_end():
    reply = "Let me think. " + "\n" * 100_000 + "The answer is sales."
    assert named_scorer("choice", replies.TEAMS)(reply, "sales").score == 1


def test_an_unknown_name_is_refused():
    with pytest.raises(ConfigurationError, match=r"no scorer 'exactly'.*\"contains\""):
        named_scorer("exactly")
