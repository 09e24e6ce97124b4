"""Replies as reasoning models give them, and proposals that must not be tried."""

import pytest

from gepa_stoppers import ConfigurationError, EvolutionConfig, EvolutionError, Task, Trial, evolve
from gepa_stoppers_llm import Agent, ModelError, Proposer, generate_text
from tests.llm.helpers import STORY, scripted
from tests.meter.provider import Reply

pytestmark = pytest.mark.anyio
EXAMPLES = [{"input": "Good?", "expected": "up"}, {"input": "Bad?", "expected": "down"}]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>down?</think>\n\nup", "up"),
        ("down?\n</think>\n\nup", "up"),
        ("Say down. </THINK> up", "up"),
        ("<thinking>down?</think>up", "up"),
        ("[THINK]down?[/THINK]up", "up"),
        ("up\n<think>or down", "up"),
        ("<think>down, or perhaps", ""),
        ('I might say "down."</think>up', "up"),
        ("It is not down </think>\nup", "up"),
        ("Use <reasoning> to say down?\n</think>\nup", "up"),
        ("<think>In ``` down</think>```up```", "```up```"),
        ("[Think] first.\n[Answer] up", "[Think] first.\n[Answer] up"),
        ("As in:\n```\n<think>\n```\nup", "As in:\n```\n<think>\n```\nup"),
        ("Close it with </think> or `</think>`.", "Close it with </think> or `</think>`."),
    ],
)
async def test_reasoning_is_never_the_answer(server, reply, answer):
    server.script(Reply(reply))
    agent = Agent(server.model(), "Label it.", scorer="contains")

    scored = await agent.evaluate(agent.components, EXAMPLES[1])

    assert (scored.output.strip(), scored.score) == (answer, 0)


async def test_the_tool_loop_drops_think_tags_and_keeps_those_that_a_caller_may_ask_for(server):
    server.script(Reply("Hm.</think><thinking>a</thinking>b"))
    assert (await generate_text(server.model(), "?")).text == "<thinking>a</thinking>b"


FORMAT = "Use this form:\n<think>\nsteps\n</think>\nanswer"


@pytest.mark.parametrize(
    ("reply", "proposal"),
    [
        ("So <new_text>draft</new_text>?\n</think>\n\nBe brief.", "Be brief."),
        ("<think><new_text>draft</new_text></think><new_text>Be brief.</new_text>", "Be brief."),
        ("<new_text>Be brief.</new_text> It is between <new_text> and </new_text>.", "Be brief."),
        ("<new_text>Be brief.</new_text> I used the <new_text> tag.", "Be brief."),
        ("<new_text>Close with:\n</reasoning>\nGo.</new_text>", "Close with:\n</reasoning>\nGo."),
        ("```text\nBe brief.\n```", "Be brief."),
        (f"<think>Hm.</think><new_text>{FORMAT}</new_text>", FORMAT),
    ],
)
async def test_reasoning_and_prose_are_never_the_proposal(server, reply, proposal):
    server.script(Reply(reply))
    assert await Proposer(server.model())("a", {"a": "Old."}, []) == proposal


@pytest.mark.parametrize("reply", ["", "<think>Say <new_text>this</new_text>? No, but"])
async def test_a_reply_with_no_proposal_is_an_error(server, reply):
    server.script(Reply(reply))
    with pytest.raises(ModelError, match="no proposal, or nothing but reasoning"):
        await Proposer(server.model())("a", {"a": "Old."}, [])


async def test_a_cap_that_reasoning_uses_up_ends_the_run_at_its_baseline(server):
    server.script(Reply(f"<think>{STORY}</think>up"))

    with pytest.raises(EvolutionError, match=r"before any answer.*Raise max_output_tokens"):
        await evolve(Agent(server.model(), "Label it.", max_output_tokens=5), EXAMPLES)

    assert server.billed_calls == len(EXAMPLES)


@pytest.mark.parametrize(("scorer", "score"), [("contains", 1), ("number", 0)])
async def test_a_cut_reply_is_told_and_has_no_last_number(server, caplog, scorer, score):
    server.script(Reply("First 18 and then some more"))
    agent = Agent(server.model(), "Solve it.", scorer=scorer, max_output_tokens=2)

    scored = await agent.evaluate(agent.components, {"input": "?", "expected": "18"})

    assert scored.score == score
    assert scored.feedback.endswith("the reply reached its output cap")
    assert "Raise max_output_tokens" in caplog.text


async def test_an_empty_reply_is_no_answer(server, caplog):
    server.script(Reply("<think>Well"))
    results = [await generate_text(model, "?") for model in [server.model()] * 2]

    assert results[0].explanation == "the reply was empty, or held nothing but reasoning"
    assert caplog.text.count(results[0].explanation) == 1


@pytest.mark.parametrize("keep_examples", [True, False])
async def test_a_baseline_of_nothing_shows_an_output_and_its_answer(caplog, keep_examples):
    config = EvolutionConfig(max_iterations=0, keep_examples=keep_examples)
    await evolve(Agent(scripted("Up!\x1b"), "Label it."), EXAMPLES[:1], config=config)

    assert "The seed scored 0 on 1 example" in caplog.text
    assert (r"'Up!\x1b' where 'up' was expected" in caplog.text) == keep_examples


@pytest.mark.parametrize(
    ("seed", "proposal", "options", "reason"),
    [
        ("Answer {question} for {{ user }}", "Answer.", {}, "the seed's {question}, {{ user }}"),
        ("Answer {question}", "Answer {{question}}", {}, "the seed's {question}"),
        ("Answer {question}", "Do {question} {well}", {}, None),
        ("Question: {question}", "Question:", {}, "the seed's {question}"),
        ("Fix:\nimport os\n{code}", "Fix it.", {}, "the seed's {code}"),
        ("total = 3\nprint(f'{totl}')", "total = 3\nprint(f'{total}')", {}, None),
        ("const a = 1;\nlog(`${b}`);", "const a = 1;\nlog(`${a}`);", {}, None),
        ("Answer {question}", "Answer.", {"keep_placeholders": False}, None),
        (r'End on \boxed{x} or {"a": 1}', "End.", {}, None),
        ("Short.", "Rather long.", {"max_length": 10}, "12 characters, and max_length is 10"),
    ],
)
async def test_proposals_keep_placeholders_and_a_length(seed, proposal, options, reason):
    task = Task({"a": seed}, lambda *_: 0, Proposer(scripted(proposal), **options))

    result = await evolve(task, [1], config=EvolutionConfig(max_iterations=4))

    for record in result.iteration_history:
        assert record.skip_reason == ("proposal_rejected" if reason else "minibatch_rejected")
        assert (record.rejection_reason or "").endswith(reason or "")


async def test_a_template_of_ones_own_is_filled_once_and_keeps_the_rules(server):
    template = "Fix {component} ({unknown}): {current_text} by {trials}"
    propose = Proposer(server.model(), template=template, max_length=50)

    await propose("a", {"a": "See {trials}."}, [Trial("case", 0)])

    prompt = server.bodies[0]["messages"][0]["content"]
    assert prompt.startswith("Fix a ({unknown}): <current_text>\nSee {trials}.\n</current_text> by")
    assert all(
        part in prompt for part in ("case", "as they are: {trials}", "50 char", "<new_text>")
    )
    with pytest.raises(ConfigurationError, match=r"needs \{current_text\} and \{trials\}"):
        Proposer(server.model(), template="Do better.")
