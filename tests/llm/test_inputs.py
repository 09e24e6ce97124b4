"""What an agent reads from an example, and who gets to see it."""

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


async def test_records_that_only_have_a_role_are_data(server):
    assert (await sent(server, {"input": [{"role": "cook"}]}))[-1][1] == '[{"role":"cook"}]'


@pytest.mark.parametrize(
    ("example", "options", "message"),
    [
        ({"body": "a"}, {"input_template": "{bdy}"}, r"no 'bdy'.*'body'.*\{\{bdy\}\}"),
        ({"body": " "}, {"input_template": "Do {body}"}, "nothing in the columns"),
        ({"body": "a"}, {"input_template": "body"}, "names no column"),
        ({"input": "a"}, {"reflection_keys": ["note"]}, "no 'note'.*reflection_keys"),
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
