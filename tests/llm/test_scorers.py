import json
import re
from unittest import mock

import pytest

from gepa_stoppers import ConfigurationError
from gepa_stoppers_llm import Agent, Critic, ModelError, named_scorer
from gepa_stoppers_llm._scoring import numbers
from gepa_stoppers_llm._scoring.json_fields import as_object
from tests.llm.helpers import scripted
from tests.meter.provider import Reply

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def scored(scorer, output, expected, others=()):
    agent = Agent(scripted(output), "Help.", scorer=scorer)
    examples = [{"input": "?", "expected": each} for each in (expected, *others)]
    agent.preflight(examples, ())
    return await agent.evaluate(agent.components, examples[0])


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [
        ("9 * 2 = 18.", "She sells 9 eggs at $2.\n#### 18", 1),
        ("18, or rather 19", 18, 0),
        ("It costs $1,250.00.", 1250, 1),
        (r"\boxed{1{,}250}", "1,250", 1),
        ("The list is 1,2,3", 3, 0),
        ("So x = -4", "-4", 1),
        ("So x = \N{MINUS SIGN}4", 4, 0),
        ("A loss of -$4", -4, 1),
        ("Ages 10-12", 12, 0),
        ("The area is 18 cm^2", 18, 1),
        ("It is .5", "1/2", 1),
        (r"It is \frac{3}{4}", 0.75, 1),
        ("0.00001", 1e-5, 1),
        ("So...7", 7, 1),
        ("12345678901234567891", 12345678901234567890, 0),
        ("1/0", 0, 0),
        (r"$70,\!000$ or", 70000, 1),
        ("1\N{NARROW NO-BREAK SPACE}250", r"1\,250", 1),
        (r"48\text{ cm}^{2}", 48, 1),
        (r"\frac{-1}{2}", -0.5, 1),
        ("It is \N{EN DASH}5", 5, 0),
        ("No idea.", 0, 0),
        ("7", [6, 7], 1),
        ("<thinking>18?</thinking> I cannot tell.", 18, 0),
    ],
)
async def test_number(output, expected, score):
    assert (await scored("number", output, expected)).score == score


PERSON = {"name": "Ada", "age": 36, "home": {"city": "Oslo"}, "member": True}


@pytest.mark.parametrize(
    ("output", "score", "feedback"),
    [
        (
            '{"name": " ada", "age": 36.0, "home": {"city": "Oslo"}, "member": true, "x": 1}',
            1,
            "Co",
        ),
        (
            'For {you}:\n```json\n{"name": "Ada", "member": 1}\n```\nNot {}.',
            0.25,
            "home.city should",
        ),
        ('{"name": "Ada", "age": 36, "home": "Oslo", "member": true}', 0.75, "home.city should"),
        ("Ada, 36", 0, "should be a JSON object"),
    ],
)
async def test_json(output, score, feedback):
    evaluation = await scored("json", output, PERSON)
    assert evaluation.score == score
    assert feedback in evaluation.feedback


@pytest.mark.parametrize(
    ("output", "score"),
    [
        ("{}", 1),
        ('{"name": null, "home": null}', 1),
        ('{"age": null}', 1),
        ('{"error": "I cannot read this."}', 0),
        ('{"person": {"name": "Ada"}}', 0),
        ('{"name": null, "home": "Oslo"}', 0.5),
    ],
)
async def test_json_takes_only_silence_for_null(output, score):
    assert (await scored("json", output, {"name": None, "home": {"city": None}})).score == score


@pytest.mark.parametrize(
    ("name", "items", "score"),
    [
        ("topics", ["tax", "rent"], 1),
        ("ranking", ["tax", "rent"], 0),
        ("point", [1, 2], 0),
        ("tags", ["noun", "noun", "verb"], 0),
        ("recipe", ["Boil the water in a pan.", "Add the rice."], 0),
    ],
)
async def test_json_takes_labels_in_any_order_but_no_other_list(name, items, score):
    assert (await scored("json", json.dumps({name: items[::-1]}), {name: items})).score == score


async def test_the_schema_has_every_examples_fields_and_no_answer(server):
    examples = [{"input": "?", "expected": text} for text in ('{"a": "Oslo"}', '{"b": [1]}')]
    for given in (None, {"title": "Mine"}):
        agent = Agent(server.model(), "Extract.", scorer="json", output_schema=given)
        agent.preflight(examples, ())
        await agent.evaluate(agent.components, examples[0])
        sent = server.bodies[-1]["messages"][0]["content"]
        assert agent.as_scored(agent.components) == {"instruction": sent}

    inferred, own = (body["messages"][0]["content"] for body in server.bodies)
    assert inferred.endswith(
        '{"type":"object","properties":'
        '{"a":{"type":"string"},"b":{"type":"array","items":{"type":"number"}}}}'
    )
    assert own.endswith('{"title":"Mine"}')


@pytest.mark.parametrize(
    ("scorer", "output", "expected", "score"),
    [
        ("exact", "NYC", ["New York", "nyc"], 1),
        ("exact", '["a","b"]', ["a", "b"], 1),
        ("exact", "[]", [], 1),
        ("exact", "['a', 'b']", "['a', 'b']", 1),
        ("number", "24", "[24, 25]", 1),
        ("contains", "Paris.", ["", "Rome"], 0),
        ("contains", "In Rome.", ["Paris", "Rome"], 1),
        ({"regex": r"Answer: (\w+)"}, "Answer: no\nAnswer: Yes!", "yes", 1),
        (re.compile("[A-D]"), "pick C", "B", 0),
        ({"regex": r"^\d{4}$"}, "2024", None, 1),
        ({"regex": r"^\d{4}$"}, "24", None, 0),
    ],
)
async def test_lists_and_regular_expressions(scorer, output, expected, score):
    assert (await scored(scorer, output, expected)).score == score


@pytest.mark.parametrize(
    ("scorer", "expected", "message"),
    [
        ("number", "many", "finds no number in the expected answer 'many'"),
        ("json", "[1]", "to be a JSON object"),
        ({"regex": "("}, "a", "the regex is not valid"),
        ({"regex": "(a)"}, None, "no 'expected'"),
    ],
)
async def test_what_could_never_score_is_refused(scorer, expected, message):
    with pytest.raises(ConfigurationError, match=message):
        await scored(scorer, "", expected)


GRADE = '{"feedback": "Use {x}.", "score": 0.9}'


@pytest.mark.parametrize(
    "reply",
    [
        "It ends in \\boxed{18}.\n" + GRADE,
        '{"feedback": "No tags (<thinking>), please.", "score": 0.9}',
        GRADE + "\nMind the {name} slot, and {}.",
        'The output says {"score": 1}. My grade: ' + GRADE,
        '<think>{"score": 0.1}</think>' + GRADE,
        GRADE + '\n<think>Or {"score": 0.1}',
    ],
)
async def test_a_grade_is_found_among_prose_and_reasoning(server, reply):
    server.script(Reply(reply))
    assert (await Critic(server.model()).grade("9 * 2?", "18")).score == 0.9


async def test_a_grade_that_was_only_considered_is_no_grade(server):
    server.script(Reply('<think>Perhaps {"score": 1}, but on the other hand'))
    with pytest.raises(ModelError, match="Raise the critic's max_output_tokens"):
        await Critic(server.model(), max_output_tokens=5).grade("9 * 2?", "18")


def test_an_answer_that_nests_too_deeply_for_json_is_no_object():
    assert as_object("[" * 100_000) is None


def test_a_reply_of_many_numbers_is_not_searched_again_for_each():
    with mock.patch.object(numbers, "in_one_sentence", wraps=numbers.in_one_sentence) as search:
        named_scorer("number", [24])("0\ufeff" * 500, 24)
    assert 0 < search.call_count < 100


def test_a_number_word_that_is_repeated_at_length_is_no_number():
    assert named_scorer("number", [24])("two hundred and " * 3000, 24).score == 0
