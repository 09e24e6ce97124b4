"""The output cap that a call is given under a spend limit."""

import pytest

from gepa_stoppers_llm import ModelError, generate_text
from tests.llm.helpers import BOTH_WAYS, add, fired
from tests.llm.server import Reply, Server, calling

pytestmark = pytest.mark.anyio
AMPLE = {"max_tokens": 10**6}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def caps(server):
    return [server.wire.cap(body) for body in server.requests]


async def test_a_rejected_cap_is_lowered_and_remembered(any_server):
    rejection = Reply("max_tokens is too large: at most 8192", status=400)
    any_server.respond = lambda body: rejection if any_server.wire.cap(body) > 8192 else Reply("Hi")
    model = any_server.model()

    results = [await generate_text(model, "Hi.", stop_when=AMPLE) for _ in range(2)]

    assert [(each.text, each.total_evaluations) for each in results] == [("Hi", 1)] * 2
    assert caps(any_server) == [16384, 8192, 8192]


@pytest.mark.parametrize("rejected", ["max_tokens", "max_completion_tokens"])
async def test_a_server_is_sent_the_field_that_it_takes(server, rejected):
    rejection = Reply(f"Unsupported parameter: '{rejected}'", status=400)
    server.respond = lambda body: rejection if rejected in body else Reply("One two three")
    model = server.model()
    await generate_text(model, "Hi.", max_output_tokens=2)
    assert {"max_tokens", "max_completion_tokens"} <= server.requests[0].keys()
    server.requests.clear()

    result = await generate_text(model, "Hi.", max_output_tokens=2)

    assert (result.text, caps(server)) == ("One two ", [2])


async def test_a_small_budget_buys_calls_until_a_shrunk_cap_cuts_one(server, tmp_path):
    server.script(calling("add", a=1), Reply("word " * 3000))
    options = {"tools": [add], "run_dir": tmp_path}

    cut = await generate_text(server.model(), "Go.", stop_when={"max_tokens": 2500}, **options)
    assert (fired(cut), len(cut.steps), cut.text) == (["max_tokens"], 1, "")
    assert 2000 < cut.total_tokens == server.tokens <= 2500

    whole = await generate_text(server.model(), "Go.", stop_when=AMPLE, **options)
    assert (len(whole.text.split()), server.billed_calls) == (3000, 3)


@pytest.mark.parametrize("generate", BOTH_WAYS)
async def test_a_reply_that_the_full_cap_cuts_is_charged_and_names_the_option(server, generate):
    rejection = Reply("max_tokens is at most 256", status=400)
    server.respond = lambda body: rejection if server.wire.cap(body) > 256 else Reply("a " * 300)

    with pytest.raises(ModelError, match=r"cut at 256 tokens.*Raise max_output_tokens") as raised:
        await generate(server.model(), "Go.", stop_when=AMPLE)

    assert raised.value.partial_result.total_tokens == server.tokens


async def test_shrinking_leaves_room_for_the_final_answer(server):
    step = Reply("word " * 500, [("add", {"a": 1})])
    server.respond = lambda body: Reply("a " * 4000) if server.wire.tools_are_off(body) else step

    result = await generate_text(
        server.model(), "Go.", tools=[add], stop_when={"max_tokens": 20000}, final_answer=True
    )

    assert (len(result.text.split()), fired(result)) == (4000, ["max_tokens"])
    assert len(result.steps) > 1
    assert server.tokens <= 20000


async def test_the_cap_stays_above_a_thinking_budget(no_certificates):
    settings = {"anthropic_thinking": {"type": "enabled", "budget_tokens": 16000}}
    with Server("anthropic") as server:
        for limit in (10**6, 15000):
            model = server.model(settings=settings)
            await generate_text(model, "Hi.", stop_when={"max_tokens": limit})

    assert caps(server) == [20096]


@pytest.mark.parametrize(("body", "most"), [({"n": 8}, 800), ({"max_tokens": 5000}, 5000)])
async def test_extra_body_is_reserved(server, body, most):
    model = server.model(settings={"extra_body": body})

    result = await generate_text(model, "Hi.", max_output_tokens=100, stop_when={"max_tokens": 700})

    assert f"and {most:,} for the reply" in result.explanation
    assert not server.requests
