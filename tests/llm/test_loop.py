import json
import threading

import anyio
import pytest
from pydantic_ai.messages import ModelMessagesTypeAdapter

from gepa_stoppers import ConfigurationError, StopperError, StopReason, Supervisor
from gepa_stoppers_llm import generate_text, step_count_is
from tests.llm.helpers import Switch, add, fired, results_of, scripted
from tests.meter.provider import Reply, calling

pytestmark = pytest.mark.anyio
ADD = [("add", {"a": 1})]


async def test_callbacks_and_stoppers_see_each_step_once():
    events = []

    class Observer:
        def on_run_end(self, result):
            events.append(result.text)

    async def on_step(step):
        events.append(("callback", step.iteration, step.total_tokens))

    await generate_text(
        scripted(ADD, "Two."),
        "Go.",
        tools=[add],
        on_step_finish=on_step,
        observers=Observer(),
        stop_when=lambda step: events.append(("stopper", step.text)),
    )

    assert events == [
        ("callback", 1, 100),
        ("stopper", ""),
        ("callback", 2, 200),
        ("stopper", "Two."),
        "Two.",
    ]


async def test_a_stop_in_a_tool_leaves_a_conversation_that_can_go_on(any_server):
    switch, released = Switch(), threading.Event()

    def block():
        released.wait()

    tools = {"add": add, "block": block, "hang": switch.hang}
    any_server.script(Reply("", calls=[*ADD, ("block", {}), ("hang", {})]), Reply("Back."))
    model = any_server.model()

    stopped = await generate_text(model, "Go.", system="Be brief.", tools=tools, stop_when=switch)
    released.set()
    stored = ModelMessagesTypeAdapter.dump_json(stopped.messages)
    more = await generate_text(
        model, "Carry on.", messages=ModelMessagesTypeAdapter.validate_json(stored), tools=tools
    )

    assert all("the run stopped" in each for each in results_of(stopped.steps[0])[1:])
    assert (fired(stopped), more.text) == (["Switch"], "Back.")
    assert json.dumps(any_server.bodies[1]).count("Be brief.") == 1


async def test_no_tool_starts_after_a_stop():
    ran = []

    result = await generate_text(
        scripted([("pay", {})]),
        "Go.",
        tools={"pay": lambda: ran.append(1)},
        stop_when={"max_evaluations": 1},
    )

    assert not ran
    assert result.messages[-1].parts[0].content.endswith("this tool was not called.")


async def test_a_timeout_abandons_a_call_that_hangs(server):
    server.script(Reply("Late.", delay=100))

    with anyio.fail_after(30):
        result = await generate_text(server.model(), "Go.", stop_when={"timeout": 0.3})

    assert (fired(result), result.steps) == (["timeout"], ())
    assert result.total_tokens >= server.tokens


async def test_a_stopper_that_raises_keeps_the_conversation():
    with pytest.raises(StopperError) as raised:
        await generate_text(scripted(ADD), "Go.", tools=[add], stop_when=lambda step: 1 / 0)

    assert len(raised.value.partial_result.messages) == 3


async def test_messages_may_be_plain_mappings(server):
    roles = ["system", "user", "assistant", "user"]
    messages = [{"role": role, "content": f"From {role}."} for role in roles]

    await generate_text(server.model(), messages=messages)

    assert server.bodies[0]["messages"] == messages


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give a prompt, messages, or both"),
        ({"messages": [{"role": "tool", "content": "1"}]}, r"messages\[0\]"),
        ({"messages": "Hi."}, "messages"),
        ({"prompt": 3}, "prompt"),
        ({"prompt": "Hi.", "max_output_tokens": 0}, "max_output_tokens"),
        ({"prompt": "Hi.", "on_step_finish": 3}, "on_step_finish"),
        ({"prompt": "Hi.", "on_step_finish": lambda: 3}, "on_step_finish"),
        ({"prompt": "Hi.", "stop_whn": 3}, "Did you mean 'stop_when'"),
    ],
)
async def test_bad_arguments(options, message):
    with pytest.raises(ConfigurationError, match=message):
        await generate_text(scripted("Hi."), **options)


async def test_a_model_that_has_answered_is_not_asked_again():
    result = await generate_text(scripted(ADD, "Two."), "Go.", tools=[add], final_answer=True)

    assert (len(result.steps), result.stop_reason) == (2, StopReason.COMPLETED)


async def test_tools_called_in_the_last_answer_are_not_run():
    result = await generate_text(
        scripted(ADD), "Go.", tools=[add], stop_when=step_count_is(1), final_answer=True
    )

    assert [step.tool_results[0].is_error for step in result.steps] == [False, True]


@pytest.mark.parametrize(("limit", "amount"), [("max_tokens", 6000), ("max_cost", 0.001)])
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_last_answer_fits_inside_a_budget(any_server, limit, amount):
    server = any_server
    server.respond = lambda request: (
        Reply("My best.") if server.wire.tools_are_off(request.body) else calling("add", a=1)
    )

    result = await generate_text(
        server.model(prices={"input": 0.15, "output": 0.6}),
        "Go.",
        tools=[add],
        stop_when={limit: amount},
        max_output_tokens=200,
        final_answer=True,
    )

    assert (result.text, fired(result)) == ("My best.", [limit])
    assert len(result.steps) > 3
    assert result.total_tokens == server.tokens
    assert (server.tokens if limit == "max_tokens" else result.cost) <= amount


async def test_a_last_answer_that_is_refused_leaves_no_trace():
    model = scripted(ADD)

    result = await generate_text(model, "Go.", stop_when={"max_tokens": 10}, final_answer=True)

    assert (fired(result), len(result.messages), result.total_tokens) == (["max_tokens"], 1, 0)


async def test_a_loop_in_a_tool_has_its_own_steps_and_shares_the_budget():
    inner_steps = []

    async def delegate():
        inner = await generate_text(
            scripted(ADD), "Go.", tools=[add], stop_when=step_count_is(3), max_output_tokens=10
        )
        inner_steps.append(len(inner.steps))

    result = await generate_text(
        scripted([("delegate", {})]),
        "Go.",
        tools=[delegate],
        stop_when={"max_tokens": 3000},
        max_output_tokens=10,
    )

    assert (fired(result), set(inner_steps)) == (["max_tokens"], {3})
    assert result.usage.total_tokens + 300 * len(inner_steps) <= result.total_tokens <= 3000
    assert len(result.messages[-1].parts) == 1


async def test_a_stop_outside_ends_the_loop_inside():
    switch = Switch()

    async with Supervisor(switch) as run:
        await generate_text(scripted([("hang", {})]), "Go.", tools=[switch.hang])
        pytest.fail("the block should have been left")

    assert (fired(run.result), run.result.total_tokens) == (["Switch"], 100)
