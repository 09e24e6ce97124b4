import pickle
import threading
from contextlib import nullcontext

import pytest

from gepa_stoppers import (
    ConfigurationError,
    Evaluation,
    EvolutionConfig,
    EvolutionError,
    Task,
    Trial,
    evolve,
)
from gepa_stoppers_llm import Agent, Critic, ModelError, Proposer
from tests.llm.helpers import STORY, Switch, add, fired, scripted
from tests.meter.provider import KEY, Reply

pytestmark = pytest.mark.anyio
EXAMPLES = [{"input": word, "expected": word[::-1]} for word in ("abc", "def", "ghi", "jkl")]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def pupil(request):
    """Reverses its input once it is told to, and serves as critic and reflection model too."""
    first, last = request.body["messages"][0]["content"], request.body["messages"][-1]["content"]
    if "<new_text>" in last:
        return Reply("Because of the feedback: <new_text>\nReverse it.\n</new_text>")
    if "<output>" in last:
        return Reply('{"feedback": "Try again.", "score": 0.5}')
    return Reply(last[::-1] if first == "Reverse it." else "What?")


async def evaluate(agent, example):
    return await agent.evaluate(agent.components, example)


async def test_an_instruction_is_evolved_and_every_call_is_counted(server):
    server.respond = pupil
    config = EvolutionConfig(max_iterations=3, stop_callbacks={"max_cost": 1})

    result = await evolve(Agent(server.model(), "Help."), EXAMPLES, config=config)

    assert result.evolved_components == {"instruction": "Reverse it."}
    assert (result.original_score, result.final_score) == (0, 1)
    assert result.total_iterations == 1
    assert (result.total_tokens, result.cost) == (server.tokens, pytest.approx(server.cost))


async def test_a_budget_covers_task_critic_and_reflection_calls(server):
    server.respond = pupil
    model = server.model(settings={"max_tokens": 50})
    config = EvolutionConfig(stop_callbacks={"max_tokens": 6000})

    result = await evolve(Agent(model, "Help.", scorer=Critic(model)), EXAMPLES, config=config)

    assert (fired(result), result.final_score) == (["max_tokens"], 0.5)
    assert result.total_iterations > 1
    assert result.total_tokens == server.tokens <= 6000


@pytest.mark.parametrize("role", ["model", "reflection_model", "scorer"])
async def test_an_unpriced_model_in_any_role_is_refused_at_once(server, role):
    unpriced = server.model("my-own-model")
    options = {"model": server.model(), "reflection_model": server.model()}
    options[role] = {"model": unpriced} if role == "scorer" else unpriced
    config = EvolutionConfig(stop_callbacks={"max_cost": 1})

    with pytest.raises(ConfigurationError, match="none is known for my-own-model"):
        await evolve(Agent(instruction="Help.", **options), EXAMPLES, config=config)

    assert not server.bodies


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ({"text": "a", "expected": "b"}, r"no 'input'.*'text', 'expected'.*input_key"),
        ({"input": "a", "expected": " "}, r"no 'expected', or a blank one.*expected_key"),
        ("only an input", "no 'expected'"),
    ],
)
async def test_an_example_that_lacks_a_column_is_refused_at_once(server, example, message):
    with pytest.raises(ConfigurationError, match=message):
        await evolve(Agent(server.model(), "Help."), EXAMPLES, [example])

    assert not server.bodies


@pytest.mark.parametrize("status", [400, 401])
async def test_no_key_reaches_the_journal(server, tmp_path, status):
    refusal = Reply(error=f"Not with {KEY}", status=status)
    server.script(refusal, Reply("Fine."))
    config = EvolutionConfig(max_iterations=1, run_dir=tmp_path)
    running = evolve(Agent(server.model(), "Help."), EXAMPLES, config=config)

    if status == 401:
        with pytest.raises(ConfigurationError, match="refused the API key"):
            await running
    else:
        await running

    journal = (tmp_path / "journal.jsonl").read_text()
    assert f"HTTP {status}" in journal
    assert KEY not in journal


@pytest.mark.parametrize(
    ("scorer", "output", "expected", "score"),
    [
        ("exact", " Positive\n", "positive", 1),
        ("exact", "It is positive", "positive", 0),
        ("exact", "0", 0, 1),
        ("contains", "It is Positive.", "positive", 1),
        ("contains", "", "positive", 0),
        (lambda output, example: len(output), "four", None, 4),
        (lambda output, example: Evaluation(0.5), "", None, 0.5),
        (Critic(scripted('```json\n{"score": 0.25}\n```')), "", None, 0.25),
    ],
)
async def test_scorers(scorer, output, expected, score):
    agent = Agent(scripted(output), "Help.", scorer=scorer, input_key="q", expected_key="a")

    scored = await evaluate(agent, {"q": "?", "a": expected})

    assert (scored.score, scored.output) == (score, output)
    assert agent.perfect_score == (None if callable(scorer) else 1)


@pytest.mark.parametrize("reply", ["Good!", '{"score": 8}', '{"score": true}', '{"score": NaN}'])
async def test_a_critic_without_a_valid_score_fails_the_evaluation(reply):
    agent = Agent(scripted("Hi."), "Help.", scorer=Critic(scripted(reply)))

    with pytest.raises(ModelError, match="the critic gave no JSON object"):
        await evaluate(agent, "Hello.")


async def test_a_stop_abandons_a_scorer_that_blocks():
    switch, released = Switch(), threading.Event()

    def scorer(output, example):
        switch.on = True
        released.wait()

    agent = Agent(scripted("Hi."), "Help.", scorer=scorer)
    result = await evolve(agent, EXAMPLES, config=EvolutionConfig(stop_callbacks=switch))
    released.set()

    assert fired(result) == ["Switch"]


async def test_the_reflection_model_learns_of_tool_calls_and_stops():
    model = scripted([("add", {"a": 1})])
    agent = Agent(model, "Help.", tools=[add], stop_when={"step_count_is": 1})

    scored = await evaluate(agent, EXAMPLES[0])

    assert scored.trace == [{"tool": "add", "arguments": {"a": 1}, "result": "2"}]
    assert scored.feedback.endswith("step_count_is: 1 of 1 steps taken")


async def test_guidance_reaches_the_reflection_model_alone(server):
    server.respond = pupil
    agent = Agent(server.model(), "Help.", guidance="Write in Norwegian.")

    await evolve(agent, EXAMPLES[:1], config=EvolutionConfig(max_iterations=1))

    guided = ["Write in Norwegian." in str(body["messages"]) for body in server.bodies]
    assert guided == [False, True, False]


async def test_a_loop_that_allows_no_call_is_not_scored(server):
    agent = Agent(server.model(), "Help.", stop_when={"max_tokens": 10})

    with pytest.raises(EvolutionError, match=r"made no call.*for its input"):
        await evolve(agent, EXAMPLES, config=EvolutionConfig(max_iterations=1))

    assert not server.bodies


async def test_an_agent_can_be_sent_to_another_process(server):
    agent = Agent(server.model(), "Reverse it.", tools=[add])
    server.respond = pupil
    agent.preflight(EXAMPLES, ())

    scored = await pickle.loads(pickle.dumps(agent.evaluate))(agent.components, EXAMPLES[0])

    assert scored.score == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scorer": "exactly"}, '"exact", "contains"'),
        ({"scorer": "task.py:score"}, "Only a run file can name a function"),
        ({"scorer": lambda output: 1}, r"a function of \(output, example\)"),
        ({"scorer": {"critic": "test"}}, "unknown option 'critic'"),
        ({"stop_when": {"plateau": 3}}, "needs score"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigurationError, match=message):
        Agent("test", "Help.", **options)


@pytest.mark.parametrize(
    "reply",
    [
        "Use {x} and ```code```.",
        "<new_text>Use {x} and ```code```.",
        "Between <new_text> and </new_text>: <new_text> Use {x} and ```code```.</new_text>!",
    ],
)
async def test_the_proposal_is_taken_from_the_reply(reply):
    assert await Proposer(scripted(reply))("a", {"a": ""}, []) == "Use {x} and ```code```."


async def test_the_proposer_is_shown_the_worst_trials_within_bounds(server):
    trials = [Trial(f"case-{n}-" + "x" * 10**5, score=-n, feedback="{Why}") for n in range(30)]

    await Proposer(server.model(), guidance="Be brief.")("a", {"a": "Old.", "b": "Other."}, trials)

    prompt = server.bodies[0]["messages"][0]["content"]
    assert all(part in prompt for part in ("Old.", "Other.", "case-29-", "{Why}", "Be brief."))
    assert "case-9-" not in prompt
    assert len(prompt) < 45000


async def test_a_truncated_proposal_is_a_reflection_error(server):
    server.script(Reply(STORY))
    task = Task({"a": "Old."}, lambda *_: 0, Proposer(server.model(), max_output_tokens=5))

    result = await evolve(task, [1], config=EvolutionConfig(max_iterations=1))

    [record] = result.iteration_history
    assert record.skip_reason == "reflection_error"
    assert record.rejection_reason.endswith("truncated: the reply reached its output cap")


@pytest.mark.parametrize(
    ("change", "what"),
    [
        ({"model": "gpt-4o"}, "model"),
        ({"scorer": "contains"}, "scorer"),
        ({"input_template": "Say {input}"}, "input_template"),
        ({"tools": [add]}, "set of tools"),
        ({"max_output_tokens": 99}, "max_output_tokens"),
        ({"settings": {"max_tokens": 99}}, "max_output_tokens"),
        ({"stop_when": {"step_count_is": 2}}, "stop_when"),
        ({"settings": {"timeout": 99}}, None),
    ],
)
async def test_a_resume_is_refused_if_the_scores_would_differ(server, change, what, tmp_path):
    async def resume(model=None, settings=(), **options):
        agent = Agent(server.model(model, settings=dict(settings)), "Help.", **options)
        await evolve(agent, EXAMPLES, config=EvolutionConfig(max_iterations=0, run_dir=tmp_path))

    await resume()
    with pytest.raises(ConfigurationError, match=f"another {what}") if what else nullcontext():
        await resume(**change)

    assert server.billed_calls == len(EXAMPLES)


async def test_a_cap_that_let_nothing_be_scored_can_be_raised_in_the_same_run_dir(server, tmp_path):
    server.script(Reply("<think>Let me think about this one.</think>A"))
    config = EvolutionConfig(max_iterations=0, run_dir=tmp_path)

    with pytest.raises(EvolutionError, match="Raise max_output_tokens"):
        await evolve(Agent(server.model(), "Help.", max_output_tokens=3), EXAMPLES, config=config)
    result = await evolve(Agent(server.model(), "Help."), EXAMPLES, config=config)

    assert result.original_score is not None


@pytest.mark.parametrize(
    "trace",
    [
        {"stdout": "a" * 5000, "error": "NameError: totl", "circles": list(range(5000))},
        "line\n" * 900 + "NameError: totl\n" + "line\n" * 900,
        [*["fine"] * 900, {"result": "NameError: totl"}, *["fine"] * 900],
    ],
    ids=["fields", "text", "list"],
)
async def test_an_error_in_the_middle_of_a_long_trace_reaches_the_reflection(server, trace):
    await Proposer(server.model())("a", {"a": "Old."}, [Trial("case", 0, trace=trace)])

    prompt = server.bodies[0]["messages"][0]["content"]
    assert "NameError: totl" in prompt
    assert len(prompt) < 3000


async def test_a_text_that_grows_with_no_max_length_is_told_once_and_asked_to_stop(server, caplog):
    proposer, long = Proposer(server.model()), "rule " * 1200

    assert [proposer.check_proposal("Help.", text) for text in ("Hi.", long, long)] == [None] * 3
    await proposer("a", {"a": long}, [])

    assert caplog.text.count("6,000 characters, where the seed has 5") == 1
    assert "long already" in server.bodies[0]["messages"][0]["content"]
