import pickle
from types import SimpleNamespace

import pytest

from gepa_stoppers import ConfigurationError
from gepa_stoppers_bridges._agent import AgentBridge
from gepa_stoppers_bridges._meter import HostMeter, name_of
from gepa_stoppers_meter import ModelName


class Bridge(AgentBridge):
    _kind = "run"


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("gpt-4o", ("gpt-4o", "")),
        ("litellm/openai/gpt-4o", ("gpt-4o", "openai")),
        ("openrouter/openai/gpt-4o", ("openai/gpt-4o", "openrouter")),
        (SimpleNamespace(model="models/gemini-2.5-pro"), ("gemini-2.5-pro", "")),
        (SimpleNamespace(model_name="gpt-4o", model=object()), ("gpt-4o", "")),
        (SimpleNamespace(), ("SimpleNamespace", "")),
    ],
)
def test_a_model_is_named_as_hosts_name_it(model, expected):
    assert name_of(model) == ModelName(*expected)


def test_a_meter_keeps_its_prices_in_another_process():
    model, meter = ModelName("home-made"), HostMeter({"input": 2, "output": 4})

    (price,) = pickle.loads(pickle.dumps(meter)).prices_of(model)

    assert price.at_most(1_000_000, 1_000_000) == 6
    assert HostMeter().prices_of(model) == []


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
