"""A framework's request to a model that may not be on HTTP."""

import pytest

from gepa_stoppers import ConfigurationError
from gepa_stoppers_meter import ModelName, meter
from tests.meter.asking import asking
from tests.meter.provider import Reply

MODEL = ModelName("gpt-4o-mini", "openai")


def test_a_report_is_passed_over_if_the_call_was_seen(client, provider):
    with meter({"max_tokens": 9000}) as metered, metered.step(MODEL) as step:
        asking().post(client, provider.url)
        step.report(1000, 500)
    assert metered.result.total_tokens == provider.tokens


def test_an_unseen_answer_after_a_failed_call_is_counted_and_ends_a_limited_run(client, provider):
    provider.script(Reply(status=500))

    def fall_back(metered):
        with metered, metered.step(MODEL) as step:
            asking().post(client, provider.url)
            step.report(10, 5)

    fall_back(unlimited := meter({"timeout": 60}))
    assert unlimited.result.total_tokens == 15
    with pytest.raises(ConfigurationError, match="did not see the call"):
        fall_back(meter({"max_tokens": 9000}))
