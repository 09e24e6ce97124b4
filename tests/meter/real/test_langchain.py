import asyncio

from langchain_openai import ChatOpenAI

from gepa_stoppers_meter import meter
from tests.meter.provider import KEY


def test_a_stop_in_an_async_call_leaves_the_block(provider):
    model = ChatOpenAI(model="gpt-4o-mini", base_url=f"{provider.url}/v1", api_key=KEY)

    async def ask_for_ever():
        while True:
            await model.ainvoke("Hi")

    with meter({"max_evaluations": 2}) as metered:
        asyncio.run(ask_for_ever())

    assert ([each.name for each in metered.result.stopped_by], provider.billed_calls) == (
        ["max_evaluations"],
        2,
    )
