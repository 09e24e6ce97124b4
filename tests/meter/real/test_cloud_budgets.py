"""A budget on Azure, Vertex and Bedrock, through their own SDKs."""

import pytest

from gepa_stoppers_meter import meter
from tests.meter import clouds
from tests.meter.clouds import (
    every_way,
    stopped_by,
    streamed_or_not,
)
from tests.meter.provider import Reply

no_cloud_settings, aws, clients, ask = clouds.FIXTURES


@every_way
@streamed_or_not
def test_a_budget_holds_and_is_mostly_spent(provider, ask, stream):
    provider.script(Reply("word " * 200))

    with meter({"max_tokens": 3000}) as metered:
        while True:
            ask(stream, 250)

    assert stopped_by(metered) == ["max_tokens"]
    assert 2500 < provider.tokens == metered.result.total_tokens <= 3000
    assert metered.result.cost == pytest.approx(provider.cost)
