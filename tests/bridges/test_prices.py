from types import SimpleNamespace

import pytest

from gepa_stoppers import ConfigurationError
from gepa_stoppers_bridges._agent import AgentBridge
from gepa_stoppers_bridges._prices import ModelName, counts
from gepa_stoppers_meter import Prices

MILLION = counts(1_000_000, 1_000_000)


class Bridge(AgentBridge):
    _kind = "run"


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("gpt-4o", ("gpt-4o", None)),
        ("litellm/openai/gpt-4o", ("gpt-4o", "openai")),
        ("openrouter/openai/gpt-4o", ("openai/gpt-4o", "openrouter")),
        (SimpleNamespace(model="models/gemini-2.5-pro"), ("gemini-2.5-pro", None)),
        (SimpleNamespace(model_name="gpt-4o", model=object()), ("gpt-4o", None)),
        (None, ("the model", None)),
    ],
)
def test_a_model_is_named_as_hosts_name_it(model, expected):
    assert ModelName.of(model) == expected


def test_a_listed_model_has_its_listed_price():
    assert ModelName("gpt-4o", "openai").price(Prices()).of(MILLION) == pytest.approx(12.5)


def test_an_unknown_price_is_not_zero():
    with pytest.raises(ConfigurationError, match="no known price"):
        ModelName("home-made").require_price(Prices())


def test_given_prices_replace_listed_ones_and_cover_the_cache():
    price = ModelName("gpt-4o").price(Prices({"input": 2, "output": 4, "cache_read": 1}))

    assert price.of(counts(1_000_000, 1_000_000, cache_read=500_000)) == 5.5


@pytest.mark.parametrize(
    "prices",
    [
        {"input": 1},
        {"input": 1, "output": -1},
        {"input": 1, "output": float("nan")},
        {"input": 1, "output": 1, "thinking": 1},
        3,
    ],
)
def test_bad_prices_are_refused(prices):
    with pytest.raises(ConfigurationError, match="prices"):
        Bridge(None, prices=prices)
