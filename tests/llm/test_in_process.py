"""A model that is not on HTTP is checked, bounded, capped and recorded like any other."""

import pytest
from pydantic_ai.exceptions import ModelConnectionError, ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from gepa_stoppers import CallRefused, ConfigurationError
from gepa_stoppers_llm import Model, ModelError, generate_text
from tests.llm.helpers import Calls, add, fired, scripted

pytestmark = pytest.mark.anyio


def writing(words, caps):
    """Notes each cap that it is given, and keeps to it."""

    async def respond(messages, info):
        caps.append(cap := (info.model_settings or {}).get("max_tokens"))
        written = min(words, cap or words)
        return ModelResponse(
            [TextPart("word " * written)],
            usage=RequestUsage(input_tokens=10, cache_read_tokens=4, output_tokens=written),
            finish_reason="length" if written < words else "stop",
        )

    prices = {"input": 2, "cache_read": 1, "output": 10}
    return Model(FunctionModel(respond, model_name="local"), prices=prices)


async def test_it_is_capped_to_the_room_and_recorded():
    caps, calls = [], Calls()

    result = await generate_text(
        writing(100, caps), "Hi.", stop_when={"max_cost": 0.01}, observers=calls
    )

    [cap], [record] = caps, calls.records
    assert 900 < cap < 1000
    assert (record.model, record.outcome, record.estimated) == ("local", "answered", False)
    assert (record.input_tokens, record.cached_tokens, record.output_tokens) == (10, 4, 100)
    assert result.cost == record.cost == pytest.approx((6 * 2 + 4 * 1 + 100 * 10) / 1e6)


async def test_a_reply_that_the_room_cuts_ends_the_run_and_is_not_its_answer():
    result = await generate_text(writing(5000, []), "Hi.", stop_when={"max_tokens": 1000})

    assert (fired(result), result.text) == (["max_tokens"], "")
    assert 700 < result.total_tokens <= 1000


@pytest.mark.parametrize("text", ["plain " * 200, "雪" * 400, "🙂" * 300])
@pytest.mark.parametrize("place", ["prompt", "system"])
async def test_its_bound_has_a_token_for_every_byte(text, place):
    caps, options = [], {"prompt": "Hi.", place: text}

    result = await generate_text(writing(1, caps), stop_when={"max_tokens": 1200}, **options)

    assert (fired(result), caps) == (["max_tokens"], [])


async def test_a_rule_sees_its_tool_calls_and_can_refuse_it():
    seen = []

    class OneStep:
        def before_call(self, request):
            for step in request.steps:
                seen.append((step.tool_calls[0].arguments, step.tool_results[0].result))
                raise CallRefused("one step is enough")

    with pytest.raises(ModelError, match="refused: one step is enough") as raised:
        await generate_text(scripted([("add", {"a": 1})]), "Go.", tools=[add], observers=OneStep())

    error = raised.value
    assert (seen, error.status_code) == ([({"a": 1}, "2")], 403)
    assert error.partial_result.total_tokens == 100
    assert not isinstance(error, ConfigurationError)


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (ModelHTTPError(500, "local"), "failed"),
        (ModelConnectionError("local", "refused", phase="connect"), "failed"),
        (ModelHTTPError(504, "local"), "lost"),
        (ModelConnectionError("local", "reset", phase="read"), "lost"),
    ],
)
async def test_an_error_reply_is_free_and_a_lost_one_is_an_estimate(error, outcome):
    async def respond(messages, info):
        raise error

    model, calls = Model(FunctionModel(respond), retries=1, retry_delay=0.001), Calls()
    with pytest.raises(ModelError) as raised:
        await generate_text(model, "Hi.", observers=calls)

    result = raised.value.partial_result
    assert [each.outcome for each in calls.records] == [outcome] * 2
    assert (result.total_evaluations, result.total_tokens > 0) == (2, outcome == "lost")
