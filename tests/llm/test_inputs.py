"""What an agent reads from an example, and who gets to see it."""

import json

import pytest

from gepa_stoppers import ConfigurationError, EvolutionConfig, evolve, read_run
from gepa_stoppers_llm import Agent, Critic
from tests.meter.provider import Reply

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def sent(server, example, **options):
    agent = Agent(server.model(), "Help.", **options)
    await evolve(agent, [{"expected": "x", **example}], config=EvolutionConfig(max_iterations=0))
    return [(each["role"], each["content"]) for each in server.bodies[0]["messages"]]


async def test_a_template_takes_columns_by_any_name_and_leaves_other_braces(server):
    example = {"ticket id": 7, "a.b": "{body}", "body": None}
    template = '{ticket id} {a.b} [{body}] {{body}} {"as": "JSON"}'
    messages = await sent(server, example, input_template=template)
    assert messages[-1] == ("user", '7 {body} [] {body} {"as": "JSON"}')


async def test_chat_messages_are_sent_as_messages(server):
    chat = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}], "name": "ada"},
        {"role": "assistant", "content": "Hello"},
        {"role": "user", "content": "Bye"},
    ]
    messages = await sent(server, {"input": chat})
    assert sorted(messages[:2]) == [("system", "Be brief."), ("system", "Help.")]
    assert messages[2:] == [("user", "Hi"), ("assistant", "Hello"), ("user", "Bye")]


TALK = [("user", "Capital of Peru?"), ("assistant", "Lima")]
OPENAI = [{"role": role, "content": text} for role, text in TALK]


@pytest.mark.parametrize(
    ("example", "options"),
    [
        ({"messages": OPENAI}, {}),
        (OPENAI, {}),
        ({"input": json.dumps(OPENAI)}, {}),
        ({"input": repr(OPENAI)}, {}),
        ({"input": "{{'messages': array([{}\n {}], dtype=object)}}".format(*OPENAI)}, {}),
        ({"input": {"messages": OPENAI}}, {}),
        ({"input": {"id": 1, "log": [{"chat": repr(OPENAI)}]}, "expected": "Lima"}, {}),
        ({"a": {"id": 1, "chat": OPENAI}, "expected": "Lima"}, {"input_template": "Go on: {a}"}),
        ({"chat": OPENAI}, {"input_key": "chat", "expected_key": "chat"}),
        ({"input": OPENAI, "expected": "Lima"}, {}),
        ({"chat": OPENAI}, {"input_template": "Go on: {chat}"}),
        ({"chat": OPENAI}, {"input_key": "chat", "expected_key": "chat.-1.content"}),
        ({"input": [{"from": "human", "value": "Peru?"}, {"from": "gpt", "value": "Lima"}]}, {}),
        ({"input": [OPENAI[0], {"role": "model", "parts": [{"text": "Lima"}]}]}, {}),
    ],
)
async def test_a_chats_last_message_is_its_answer_and_is_never_sent(server, example, options):
    server.script(Reply("Lima."))
    agent = Agent(server.model(), "Help.", **options)

    result = await evolve(agent, [example], config=EvolutionConfig(max_iterations=0))

    assert result.original_score == 1
    assert "Peru" in str(server.bodies)
    assert "Lima" not in str(server.bodies)


def read(examples, **options):
    agent = Agent("test", "Help.", **options)
    agent.preflight(examples, ())
    return [agent.example_fields(each) for each in examples]


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        ({"text": ["a", "b"]}, {"expected_key": "expected.text"}, ["a", "b"]),
        ([{"text": "a"}, {"text": "b"}], {"expected_key": "expected.text"}, ["a", "b"]),
        ('{"text": ["a", "b"]}', {"expected_key": "expected.text.1"}, "b"),
        ('["a", "b"]', {}, ["a", "b"]),
        ("['a', \"b's\"]", {}, ["a", "b's"]),
        ("['a' 'b']", {}, ["a", "b"]),
        ("[1, 2]", {}, "[1, 2]"),
        ("a | b", {}, "a | b"),
        ("a | b", {"answer_separator": "|"}, ["a", "b"]),
        (True, {"labels": ["ham", "spam"]}, "spam"),
    ],
)
def test_expected_answers_are_found_however_they_are_kept(value, options, expected):
    assert read([{"input": "?", "expected": value}], **options)[0]["expected"] == expected


@pytest.mark.parametrize(
    ("options", "answers", "expected", "is_told"),
    [
        (["x", "y", "z"], [0, "2"], ["A", "C"], False),
        (["x", "y", "z"], [1, "3.0"], ["A", "C"], False),
        (["x", "y", "z"], [1, 2], ["B", "C"], True),
        ([2, 0, 1], [0, 1], [0, 1], False),
        ([7, 0, 1], [0, 2], ["A", "C"], False),
    ],
)
def test_numbers_that_index_the_options_become_letters(options, answers, expected, is_told, caplog):
    examples = [{"input": "Pick.", "options": options, "expected": each} for each in answers]

    fields = read(examples, options_key="options")

    assert fields[0]["input"] == "Pick.\n\nA. {}\nB. {}\nC. {}".format(*options)
    assert [each["expected"] for each in fields] == expected
    assert ("taken to count from 0" in caplog.text) == is_told


@pytest.mark.parametrize("text", ["{'a':  [1, 2]}", '["a" "b"]', "['unfinished", "{'a', []}"])
async def test_a_cell_that_holds_no_chat_is_sent_as_written(server, text):
    assert (await sent(server, {"input": text}))[-1][1] == text


async def test_records_that_only_have_a_role_are_data(server):
    assert (await sent(server, {"input": [{"role": "cook"}]}))[-1][1] == '[{"role":"cook"}]'


@pytest.mark.parametrize(
    ("example", "options", "message"),
    [
        ({"body": "a"}, {"input_template": "{bdy}"}, r"no 'bdy'.*'body'.*\{\{bdy\}\}"),
        ({"body": " "}, {"input_template": "Do {body}"}, "nothing in the columns"),
        ({"body": "a"}, {"input_template": "body"}, "names no column"),
        ({"input": "a"}, {"reflection_keys": ["note"]}, "no 'note'.*reflection_keys"),
        ({"What is 2 + 2?": "What is 3 + 3?"}, {}, "the header may be missing"),
        ({"q": {"a": "x"}}, {"input_key": "q", "expected_key": "q.a"}, "holds the expected answer"),
        ({"q": "a"}, {"input_template": "{q} {expected}"}, "holds the expected answer"),
        ({"expected": {"a": "x"}}, {"input_template": "{expected.a}"}, "holds the expected answer"),
        ({}, {"input_key": "expected"}, "holds the expected answer"),
        ({"input": OPENAI[1:]}, {}, "only the assistant's messages"),
        ({"input": "a", "expected": -1}, {"labels": ["no", "yes"]}, "go from -1 to -1"),
        ({"input": "a"}, {"options_key": "choices"}, "no 2 to 26 options in 'choices'"),
        ({"input": [{"role": "tool", "content": "1"}]}, {}, "not text from the system"),
        ({"input": [{"role": "user", "content": [{"image_url": "x"}]}]}, {}, "not text from"),
    ],
)
async def test_a_bad_input_is_refused_before_any_call(server, example, options, message):
    with pytest.raises(ConfigurationError, match=message):
        await sent(server, example, **options)
    assert not server.bodies


async def test_other_columns_reach_no_model_and_no_journal(server, tmp_path):
    server.script(Reply('{"score": 0}'))
    example = {"input": "Hi", "expected": "Hello", "why": "manners", "email": "a@example.com"}
    agent = Agent(server.model(), "Help.", scorer=Critic(server.model()), reflection_keys=["why"])

    await evolve(agent, [example], config=EvolutionConfig(max_iterations=1, run_dir=tmp_path))

    [reflection] = [str(body) for body in server.bodies if "<new_text>" in str(body)]
    assert '{"input":"Hi","expected":"Hello","why":"manners"}' in reflection
    assert "example.com" not in str(server.bodies) + (tmp_path / "journal.jsonl").read_text()
    assert list(read_run(tmp_path).examples[0].fields) == ["input", "expected", "why"]


def test_an_instruction_file_reads_the_same_however_it_was_saved(tmp_path):
    (file := tmp_path / "prompt.md").write_bytes("\ufeffBe brief.\r\nBe kind.\r\n".encode())
    assert Agent("test", instruction_file=file).components == {"instruction": "Be brief.\nBe kind."}
    for options in ({}, {"instruction": "Help.", "instruction_file": file}):
        with pytest.raises(ConfigurationError, match="give instruction or instruction_file"):
            Agent("test", **options)
    with pytest.raises(ConfigurationError, match=r"absent\.md: No such file"):
        Agent("test", instruction_file=tmp_path / "absent.md")
