"""Inputs that `nox -s stress -- fuzz` found."""

import math
from decimal import Decimal

import pytest

from gepa_stoppers import ConfigurationError, Supervisor
from gepa_stoppers_meter import Prices, meter
from tests.meter.asking import asking
from tests.meter.provider import Reply


@pytest.mark.parametrize(
    ("format", "usage"),
    [
        ("chat", {"completion_tokens": 10**400}),
        ("messages", {"cache_read_input_tokens": 10**400}),
        ("responses", {"total_tokens": 1e308}),
        ("gemini", {"promptTokensDetails": [{"modality": 0.5, "tokenCount": 3}]}),
    ],
)
def test_impossible_usage_counts_as_none_at_all(provider, client, format, usage):
    def charged(reply):
        provider.script(reply)
        with meter(), Supervisor({"max_cost": 1}) as run:
            assert asking(format).post(client, provider.url).status_code == 200
        return run.result.total_tokens, run.result.cost

    assert charged(Reply(extra_usage=usage)) == charged(Reply(usage=False))


@pytest.mark.parametrize("usd", [10**400, math.inf, math.nan, Decimal("NaN"), -1, True, "1"])
def test_a_price_that_is_no_amount_of_money_is_refused(usd):
    with pytest.raises(ConfigurationError, match="input is a number, 0 or more"):
        Prices({"mine": {"input": usd, "output": 1}})
