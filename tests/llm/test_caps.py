"""The output cap that a call is given under a spend limit."""

import pytest

from gepa_stoppers_llm import ModelError, generate_text, stream_text
from gepa_stoppers_meter import meter
from tests.llm.helpers import BOTH_WAYS, STORY, add, fired
from tests.meter.provider import Reply, calling

pytestmark = pytest.mark.anyio
AMPLE = {"max_tokens": 10**6}


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_a_distant_limit_changes_nothing_in_a_request(any_server):
    for policy in (None, {"max_cost": 1000}):
        await generate_text(any_server.model(), "Hi.", stop_when=policy)

    unlimited, limited = any_server.bodies
    assert limited == unlimited


@pytest.mark.parametrize("generate", BOTH_WAYS)
async def test_a_cap_of_ones_own_is_lowered_when_room_is_short(any_server, generate):
    options = {"stop_when": {"max_tokens": 1000}, "max_output_tokens": 4000}

    result = await generate(any_server.model(), "Hi.", **options)

    assert (result.text, result.explanation) == ("Hello there.", "the model gave its answer")
    assert 500 < any_server.caps[0] < 1000


async def test_a_model_remembers_the_cap_that_its_server_takes(server):
    server.max_cap, model = 8192, server.model()
    policy = {"max_tokens": 12_000}

    results = [await generate_text(model, "Hi.", stop_when=policy) for _ in range(2)]

    assert [(each.text, each.total_evaluations) for each in results] == [("Hello there.", 1)] * 2
    assert server.caps[0] > 8192
    assert server.caps[1:] == [8192, 8192]


@pytest.mark.parametrize("rejected", ["max_tokens", "max_completion_tokens"])
async def test_a_server_is_sent_the_field_that_it_takes(server, rejected):
    rejection = Reply(error=f"Unsupported parameter: '{rejected}'", status=400)
    server.respond = lambda request: rejection if rejected in request.body else Reply(STORY)
    model = server.model("local")
    await generate_text(model, "Hi.", max_output_tokens=2)
    assert {"max_tokens", "max_completion_tokens"} <= server.bodies[0].keys()
    server.requests.clear()

    result = await generate_text(model, "Hi.", max_output_tokens=2)

    assert (result.text, server.caps) == ("word0 word1 ", [2])


async def test_a_small_budget_buys_calls_until_a_lowered_cap_cuts_one(server, tmp_path):
    server.script(calling("add", a=1), Reply("word " * 3000))
    options = {"tools": [add], "run_dir": tmp_path}

    cut = await generate_text(server.model(), "Go.", stop_when={"max_tokens": 2500}, **options)
    assert (fired(cut), len(cut.steps), cut.text) == (["max_tokens"], 1, "")
    assert 2000 < cut.total_tokens == cut.usage.total_tokens == server.tokens <= 2500

    whole = await generate_text(server.model(), "Go.", stop_when=AMPLE, **options)
    assert (len(whole.text.split()), server.billed_calls) == (3000, 3)


async def test_a_stream_that_a_lowered_cap_cuts_is_not_passed_off_as_whole(any_server):
    any_server.script(Reply("word " * 1000))

    result = await stream_text(any_server.model(), "Go.", stop_when={"max_tokens": 400}).result()

    assert (fired(result), [step.truncated for step in result.steps]) == (["max_tokens"], [True])
    assert result.total_tokens == any_server.tokens <= 400


@pytest.mark.parametrize("generate", BOTH_WAYS)
async def test_a_reply_that_the_meters_own_cap_cuts_is_charged_and_says_so(server, generate):
    server.script(Reply("a " * 300))

    with pytest.raises(ModelError, match=r"cut at 256 tokens.*Raise max_output_tokens") as raised:
        async with meter(max_output_tokens=256):
            await generate(server.model(), "Go.", stop_when=AMPLE)

    assert (raised.value.partial_result.total_tokens, server.billed_calls) == (server.tokens, 1)


async def test_a_lowered_cap_leaves_room_for_the_final_answer(server):
    step, answer = Reply("word " * 500, [("add", {"a": 1})]), Reply("a " * 4000)
    server.respond = lambda request: answer if server.wire.tools_are_off(request.body) else step

    result = await generate_text(
        server.model(), "Go.", tools=[add], stop_when={"max_tokens": 20000}, final_answer=True
    )

    assert (len(result.text.split()), fired(result)) == (4000, ["max_tokens"])
    assert len(result.steps) > 1
    assert server.tokens <= 20000


async def test_a_small_budget_still_takes_its_steps_before_a_final_answer(server):
    server.script(calling("add", a=1), Reply("Two."))

    result = await generate_text(
        server.model(), "Go.", tools=[add], stop_when={"max_tokens": 10_000}, final_answer=True
    )

    assert (result.text, len(result.steps[0].tool_results), fired(result)) == ("Two.", 1, [])
